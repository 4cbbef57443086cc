import json
import tomllib
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from support.dense_networks import create_random_network
from support.external_tools import EXAMPLES_DIRECTORY

import chalknet
from chalknet import Activation, ChalknetError, Dense, Example, Network, Scaling

DENSE_NETWORK = Network(
    ['a "b" \\ c', "größe"],
    [
        Dense(2, "leaky_relu(0.2)", [["1/3", 1e-30], ["0.12345678901234567890123", 2**70]], False),
        Activation("z if z > 1 else z/2"),
        Dense(2, "softmax", bias=[0, -0.5]),
    ],
    title="Title # not a comment",
    description="Two lines\nbecome one.",
    classes=["no", "yes"],
    learning_rate="1/3",
    weight_decay=0.01,
    frozen=["biases"],
    input_scaling=Scaling([1, "2/3"], 5),
    examples=[Example([1, "1/7"], "yes", "first"), Example([0, 0])],
)
WEIGHTS = np.random.default_rng(0).normal(size=(3, 2))
FLOATS = [
    Network(2, [Dense(3, weights=WEIGHTS.astype(dtype), bias=False)], dtype=dtype)
    for dtype in ("float32", "float64")
]


@pytest.mark.parametrize("suffix", [".toml", ".json"])
@pytest.mark.parametrize(
    "net", [DENSE_NETWORK, chalknet.load("n-h_1-1"), *FLOATS, *map(create_random_network, range(6))]
)
def test_saving_loses_nothing(net, suffix, tmp_path):
    net.save(path := tmp_path / f"net{suffix}")
    assert chalknet.load(path) == net
    assert (json.loads if suffix == ".json" else tomllib.loads)(path.read_text("utf-8"))[
        "format"
    ] == 1


@pytest.mark.parametrize("name", ["format-1.toml", "format-1.json"])
def test_stored_files_load_completely(name):
    """Users keep files like these, so they are never rewritten."""
    assert chalknet.load(Path(__file__).parent / "stored" / name) == DENSE_NETWORK


#: Every other kind of layer, with every key off its default.
LAYER_NETWORKS = {
    "image": Network(
        [1, 5, 4],
        [
            chalknet.Conv2D(
                1, [2, 1], "relu", [2, 1], [[1, 0], [0, 0]], [1, 2], [[0.5], ["1/3"]], [1]
            ),
            chalknet.MaxPool([2, 1], 1, [1, 0]),
            chalknet.AvgPool(2, [1, 2], "same"),
            chalknet.Flatten(),
        ],
    ),
    "signal": Network([2, 4], [chalknet.Conv1D(1, 1, weights=[2, 3], bias=False)]),
    "sequence": Network(
        2,
        [
            chalknet.Embedding(2, 2, [[1, 2], [3, 4]]),
            chalknet.Positions([[0, 1], [1, 0]]),
            chalknet.Attention(2, 1, True, 0.5, False, {"key": [[1, 2], [3, 4]]}, True),
            chalknet.Residual(2),
            chalknet.LayerNorm(0.1, [1, 2], False),
            chalknet.Transformer(
                1, 2, "gelu", True, True, 0.2, {"up": [1, 2]}, False, {"attention": [1, 2]}
            ),
            chalknet.RNN(1, "relu", [1, 2], 3, 4, 5),
            chalknet.GRU(1, {"reset": 1}, {"update": 2}, {"candidate": 3}, True),
            chalknet.LSTM(1, [1, 2, 3, 4], bias=False),
            chalknet.LastStep(),
        ],
    ),
    "letters": Network(["T", "n"], [chalknet.MeanStep()]),
}


@pytest.mark.parametrize("suffix", [".toml", ".json"])
@pytest.mark.parametrize("name", LAYER_NETWORKS)
def test_saving_the_other_layers_loses_nothing(name, suffix, tmp_path):
    LAYER_NETWORKS[name].save(path := tmp_path / f"net{suffix}")
    assert chalknet.load(path) == LAYER_NETWORKS[name]


def test_toml_has_one_line_per_matrix_row_and_keeps_brackets_in_strings(tmp_path):
    layers = [Dense(2, "relu", [[1, "1/3"], [0.5, -4]], [0, 1]), Dense(1)]
    net = Network(["], [", "a,"], layers, title="[")
    net.save(path := tmp_path / "net.toml")
    assert path.read_text("utf-8").splitlines()[:15] == [
        *("format = 1", 'title = "["', 'inputs = ["], [", "a,"]', ""),
        *("[[layers]]", "units = 2", 'activation = "relu"'),
        *("weights = [", '  [1, "1/3"],', "  [0.5, -4],", "]"),
        *("bias = [0, 1]", "", "[[layers]]", "units = 1"),
    ]
    assert chalknet.load(path) == net


@pytest.mark.parametrize("name", LAYER_NETWORKS)
def test_stored_files_of_the_other_layers_load_completely(name):
    assert (
        chalknet.load(Path(__file__).parent / "stored" / f"format-1-{name}.toml")
        == LAYER_NETWORKS[name]
    )


def test_float32_parameters_round_trip(tmp_path):
    FLOATS[0].save(path := tmp_path / "net.toml")
    assert (chalknet.load(path).parameters["W1"] == WEIGHTS.astype(np.float32)).all()


def load_text(tmp_path, text, name="net.toml", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return chalknet.load(tmp_path / name)


def test_a_decimal_literal_is_exact(tmp_path):
    weights = '[[0.1, "1/4", 0.1000000000000000055511, 1_000.5, " −2 "]]'
    net = load_text(tmp_path, f"inputs = 5\n[[layers]]\nunits = 1\nweights = {weights}")
    assert net.layers[0].weights.to_fractions().tolist() == [
        [Fraction(1, 10), Fraction(1, 4), Fraction("0.1000000000000000055511"), 1000.5, -2]
    ]
    assert net.layers[0].activation.text == "sigmoid"
    assert net.parameters["b1"] is None


def test_a_file_saved_on_windows(tmp_path):
    text = (EXAMPLES_DIRECTORY / "exam-score.toml").read_text("utf-8").replace("\n", "\r\n")
    assert load_text(tmp_path, text, "NET.TOML", "utf-8-sig") == chalknet.load(
        EXAMPLES_DIRECTORY / "exam-score.toml"
    )


def test_a_single_unit_needs_no_outer_brackets(tmp_path):
    net = load_text(tmp_path, "inputs = 2\n[[layers]]\nunits = 1\nweights = [1, 2]\nbias = 3")
    assert net == Network(2, [Dense(1, weights=[[1, 2]], bias=[3])])


LAYER = "inputs = 2\n[[layers]]\nunits = 1\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            LAYER + "weights = [[1], [2]]",
            "layer 1 has 1 unit and 2 inputs, so its weights need 1 row of 2; found 2 rows of 1. "
            r"Is the matrix transposed\?",
        ),
        (
            LAYER + "weights = [[1, 2], [3]]",
            "layer 1: weights: row 2 has 1 number, but row 1 has 2",
        ),
        (LAYER + "weights = [[1, nan]]", "layer 1: weights: row 1, entry 2: .*not a finite number"),
        (LAYER + "weights = [[1, 1e999999999]]", "outside the range"),
        (LAYER + 'weights = [[1, "0,5"]]', "Use a decimal point"),
        (LAYER + 'weights = [[1, "1/0"]]', "divides by zero"),
        (LAYER + "weights = [[1, true]]", "not a number"),
        (LAYER + "bias = [1, 2]", "its bias needs 1 number; found 2"),
        (LAYER + "wieghts = 1", "layer 1: unknown key 'wieghts'. Did you mean 'weights'"),
        (LAYER + 'activation = "rleu"', "Did you mean 'relu'"),
        (LAYER + 'loss = "mse"', "Move it above"),
        (LAYER + 'type = "dence"', "Did you mean 'dense'"),
        (LAYER + "[[examples]]\nx = [1]", "example 1: x: the network has 2 inputs"),
        (LAYER.replace("1", "0"), "units is 0"),
        ('loss = "cross_entropy"\n' + LAYER, "the loss to binary_cross_entropy"),
        ('outputs = ["a", "b"]\n' + LAYER, "2 names"),
        ("format = 3\nsomething_new = 1\n" + LAYER, "Upgrade chalknet"),
        ("inputs = 2", "'layers' is missing"),
        ("title = “x”\n" + LAYER, "straight quotes"),
        ("inputs = [", "not valid TOML"),
    ],
)
def test_bad_files_get_one_line_with_the_location(text, message, tmp_path):
    with pytest.raises(ChalknetError, match=message) as caught:
        load_text(tmp_path, text)
    assert "net.toml: " in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "table of keys"),
        ('{"inputs": 1, "inputs": 2}', "twice"),
        ("[" * 10**5, "not valid JSON"),
        ('// exported\n{"inputs": 1}', "line 1 .*Remove the comment"),
        ('{"inputs": 1,\n}', "trailing comma"),
        ('{"title": "https://a, ]" 1}', "Correct it there"),
    ],
    ids=["list", "repeated key", "deep", "comment", "trailing comma", "slashes in a string"],
)
def test_bad_json(text, message, tmp_path):
    with pytest.raises(ChalknetError, match=message):
        load_text(tmp_path, text, "net.json")


def test_a_shorthand_splits_activations_outside_brackets():
    net = chalknet.load("3-4-2", activation="max(z, 0.1*z), softmax")
    assert net == Network(3, [Dense(4, "max(z, 0.1*z)"), Dense(2, "softmax")])
    with pytest.raises(ChalknetError, match="3 activations for 2 layers"):
        chalknet.load("3-4-2", activation="relu,relu,relu")


def test_a_seed_draws_only_what_is_missing():
    net = Network(2, [Dense(2, weights=[[1, 2], [3, 4]]), Dense(1)])
    parameters = net.initialized(seed=1).parameters
    assert parameters["W1"].tolist() == [[1, 2], [3, 4]]
    assert (parameters["W2"] == chalknet.load("2-2-1").initialized(1).parameters["W2"]).all()
    assert net.initialized(1) != net.initialized(2)
    with pytest.raises(ChalknetError, match="parameters to draw"):
        chalknet.load("1000000-1000000-1000000").initialized(0)


GRAPH_NETWORK = Network(
    {"state": 2, "time": []},
    [
        chalknet.EquationLayer(
            'd[i] = sum[j]((state[j] - c[i, j])^2)  # "\\n" [\na[i] = exp(-g * d[i]) + k * time\n',
            {"c": {"shape": [2, 2]}, "g": "1/3"},
            {"k": 0.5},
            name="hidden",
        ),
        Dense(2, "softmax", [[1, 2], [3, 4]], False, name="policy"),
        chalknet.Tied("policy", name="again", inputs="policy"),
    ],
    output_layers=["policy", "again"],
    loss={"policy": "cross_entropy", "again": "e[i] = a[i] - y\nL = sum[i](e[i]^2)"},
    loss_weights={"again": "1/3"},
    examples=[chalknet.Example({"state": [1, 2], "time": 3}, {"policy": 1, "again": 0.5})],
)


def test_a_stored_file_of_format_2_loads_completely():
    """Users keep files like this, so it is never rewritten."""
    assert chalknet.load(Path(__file__).parent / "stored" / "format-2.toml") == GRAPH_NETWORK


@pytest.mark.parametrize("suffix", [".toml", ".json"])
def test_saving_a_graph_with_typed_equations_loses_nothing(suffix, tmp_path):
    for net in (GRAPH_NETWORK, GRAPH_NETWORK.initialized(0).replace(dtype="float32")):
        net.save(path := tmp_path / f"net{suffix}")
        assert chalknet.load(path) == net


def test_typed_equations_are_saved_with_a_line_each(tmp_path):
    equations = "h[i] = x[\n  i,\n]\r\na[i] = 2 * h[i]"  # Its start looks like a TOML array.
    net = Network(2, [chalknet.EquationLayer(equations)])
    net.save(path := tmp_path / "net.toml")
    assert 'equations = """\nh[i] = x[\n  i,\n]\\r\na[i] = 2 * h[i]"""' in path.read_text("utf-8")
    assert chalknet.load(path) == net


@pytest.mark.parametrize(
    ("version", "net"),
    [
        *((1, net) for net in (DENSE_NETWORK, *LAYER_NETWORKS.values())),
        (2, Network({"state": 2}, [Dense(1)])),
        (2, Network(2, [Dense(1, name="only")])),
        (2, Network(2, [Dense(1)], loss="sum[i](a[i]^2)")),
        (2, Network(2, [chalknet.StopGradient()])),
    ],
)
def test_a_file_has_the_oldest_format_that_fits(version, net, tmp_path):
    net.save(path := tmp_path / "net.toml")
    assert path.read_text("utf-8").startswith(f"format = {version}\n")
