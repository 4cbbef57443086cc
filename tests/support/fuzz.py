"""Seeded mutation of valid input. Each case returns arguments, and writes the files they name."""

import copy
import json
from pathlib import Path

TEXT_MUTATIONS = [
    *"0159-+.,;/()[]{}^*_ \t\n\"'=#eExz%\\\0²٣½−é\ufeff\u200b\xa0",
    *("**", "1e400", "1e-400", "9" * 30, "9" * 5000, "nan", "inf", "0/0", "1/3", " if ", " else "),
    *("max(", "exp(", "sqrt(", "log(", "pi", "1j", "True", "z>0", "\r\n", "1_0", "0x1", "1,5"),
]
REPLACEMENT_VALUES = [
    *(None, True, False, 0, 1, 2, 3, -1, 0.5, 2.0, 1e300, 10**30, "", " ", "n", "²", "٣", "1/0"),
    *("2", "1/3", "same", "softmax", "step", "lstm", "flatten", "W1"),
    *([], [[]], [None], [1], [0, 0]),
    *([1, 2], [1, 2, 3], [[1, 2], [3]], [[1, 1], [0, 2]], ["a", "b"], ["a", 1], [[[[[[[[1]]]]]]]]),
    *({}, {"a": 1}, [{}], {"forget": 1}, {"query": [[1]]}, {"offset": 1, "scale": 0}, float("nan")),
]
NETWORKS = [
    {
        "title": "T", "inputs": ["a", "b"], "classes": ["no", "yes"], "loss": "mse",
        "learning_rate": 0.5, "weight_decay": 0.1, "frozen": ["b1"], "dtype": "float32",
        "input_scaling": {"offset": [1, 2], "scale": [2, 2]}, "format": 1,
        "layers": [{"units": 1, "activation": "sigmoid", "weights": [[1, 2]], "bias": [0]}],
        "examples": [{"x": [1, 2], "y": "no", "name": "one"}],
    },
    {
        "inputs": [1, 4, 4],
        "layers": [
            {"type": "conv2d", "filters": 2, "kernel": 2, "stride": 1, "padding": [1, 0],
             "dilation": 1, "activation": "relu", "bias": [0, 1]},
            {"type": "max_pool", "window": 2, "stride": 1, "padding": 0},
            {"type": "avg_pool", "window": [1, 2], "padding": 0},
            {"type": "flatten"},
        ],
        "examples": [{"x": list(range(16))}],
    },
    {
        "inputs": [2, 1],
        "layers": [
            {"type": "lstm", "units": 1, "weights": {"forget": [[1]]}, "bias": [1, 2, 3, 4]},
            {"type": "gru", "units": 1, "recurrent_bias": False, "recurrent_weights": [1, 2, 3]},
            {"type": "rnn", "units": 2, "activation": "tanh"},
            {"type": "last_step"},
        ],
        "examples": [{"x": [[1], [2]], "y": [0, 1]}],
    },
    {
        "inputs": 2,
        "layers": [
            {"type": "embedding", "tokens": 3, "units": 2},
            {"type": "positions", "weights": [[0, 1], [1, 0]]},
            {"type": "attention", "heads": 2, "size": 1, "causal": True, "scale": 1,
             "projected": True},
            {"type": "residual", "skips": 1},
            {"type": "layer_norm", "epsilon": 0.1, "gain": [1, 1], "shift": False},
            {"type": "transformer", "hidden": 2, "heads": 1, "norm_first": True, "epsilon": 0.1},
        ],
        "examples": [{"x": [0, 2]}],
    },
]  # fmt: skip
NOTATION = {"like": "d2l", "name": "ours", "matrix": "V", "bias": "gamma", "mark": "[l]",
            "absorbed": False, "indices": "ijki", "first_after": 1, "last_after": ""}  # fmt: skip


def mutate_text(rng, text):
    for _ in range(rng.choice((1, 1, 2, 3))):
        start = rng.randrange(len(text) + 1)
        text = text[:start] + rng.choice(TEXT_MUTATIONS) + text[start + rng.choice((0, 0, 1, 3)) :]
    return text


def mutate_value(rng, table):
    """Return a copy with one value, at any depth, replaced by one of any type."""
    table = node = copy.deepcopy(table)
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        key = "layers" if "layers" in node and rng.random() < 0.6 else key
        if not isinstance(node[key], dict | list) or rng.random() < 0.2:
            node[key] = rng.choice(REPLACEMENT_VALUES)
            return table
        node = node[key]


def _write_file(name, text):
    Path(name).write_text(text, "utf-8", newline="")
    return name


def _mutate_argument(rng, *texts):
    return mutate_text(rng, rng.choice(texts)).replace("\0", "")


def _generate_formula(rng, depth):
    if not depth:
        return rng.choice(("z", "z", "z", "0", "1", "-1", "2", "0.5", "99", "1e300", "pi", "e"))
    form = rng.choice((
        "({}+{})", "({}-{})", "({}*{})", "({}/{})", "({}**{})", "max({},{})", "min({},{})",
        "({} if {}>0 else z)", "exp({})", "log({})", "sqrt({})", "abs({})", "tan({})", "sign({})",
        "relu({})", "sigmoid({})", "step({})", "cosh({})",
    ))  # fmt: skip
    return form.format(*(_generate_formula(rng, rng.randrange(depth)) for _ in "ab"))


def fuzz_shorthand(rng):
    return ["summary", "--", _mutate_argument(rng, "3-4-2", "n-h_1-1")]


def fuzz_formula(rng):
    mutated = _mutate_argument(
        rng, "max(z, z/10)", "leaky_relu(0.2)", "z^2 if abs(z) > 1 else e**z"
    )
    text = rng.choice((mutated, _generate_formula(rng, 3)))
    return ["eval", "1-1", "--seed=0", "--input=1", f"--activation={text}"]


def fuzz_number(rng):
    option = rng.choice(("input", "target", "weight-decay"))
    value = _mutate_argument(rng, "0.25", "1/4", "1e-3")
    return ["eval", "1-1", "--seed=0", "--input=1", f"--{option}={value}"]


def fuzz_example(rng):
    values = {"input": "[[1], [2]]", "target": "0,1", "inputs": "2,1"}
    key = rng.choice(list(values))
    mutated = f"--{key}={_mutate_argument(rng, values[key])}"
    rest = [f"--{k}={values[k]}" for k in ("input", "target") if k != key]
    name = _write_file("net.json", json.dumps(NETWORKS[2] | {"layers": [{"type": "flatten"}]}))
    return ["eval", name, mutated, *rest]


def fuzz_network(rng):
    text = json.dumps(mutate_value(rng, rng.choice(NETWORKS)))
    return ["eval", _write_file("net.json", text), "--seed=0"]


def fuzz_network_text(rng):
    return [
        "eval",
        _write_file("net.toml", mutate_text(rng, Path("mazur.toml").read_text("utf-8"))),
    ]


def fuzz_notation(rng):
    notation = mutate_value(rng, NOTATION)
    name = _write_file("ours.json", json.dumps(notation))
    return ["eval", "1-1", "--seed=0", "--input=1", f"--notation={name}"]


def fuzz_table(rng):
    text = rng.choice(("width,height,price\n1,2,3\n4.5,6,7\n", "1;2,5;3\n4;5;6\n", "1\t2\n3\t4"))
    option = rng.choice(("columns=1-2", "target-column=3", "header-row=1", "digits=3"))
    key, _, value = option.partition("=")
    value = _mutate_argument(rng, value) if rng.random() < 0.2 else value
    return [
        "eval",
        "line.toml",
        "--data",
        _write_file("t.csv", mutate_text(rng, text)),
        f"--{key}={value}",
    ]


def fuzz_roster(rng):
    name = _write_file("roster.csv", mutate_text(rng, "id,name\n17,Ada Lovelace\nb2,Alan\n"))
    column = _mutate_argument(rng, "1") if rng.random() < 0.2 else "id"
    options = ["--force", "--questions=shapes", f"--id-column={column}"]
    return ["worksheet", "1-1", "--students", name, "-o", "class", *options]


def fuzz_answers(rng):
    """It needs a worksheet in the directory `quiz`."""
    header, rows = Path("quiz/keys/answers.csv").read_text("utf-8-sig").split("\n", 1)
    text = rng.choice(
        (f"{header}\n{mutate_text(rng, rows)}", mutate_text(rng, f"{header}\n{rows}"))
    )
    return ["mark", "quiz", _write_file("answers.csv", text)]


CASES = [
    fuzz_shorthand, fuzz_formula, fuzz_number, fuzz_example, fuzz_network, fuzz_network_text,
    fuzz_notation, fuzz_table, fuzz_roster, fuzz_answers,
]  # fmt: skip
