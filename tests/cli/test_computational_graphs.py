"""Equations in place of a network. The numbers of f = (x + y) z are those of CS231n's notes."""

import csv
import json
import runpy
from pathlib import Path

import pytest

from chalknet import load

GRAPH = '"f = (x + y) * z"'
VALUES = "--value x=-2 --value y=5 --value z=-4"


def test_gradients_are_keyed_by_name(chalknet):
    result = chalknet.run_json(f"eval {GRAPH} {VALUES} --gradients")
    assert (result["output"], result["gradients"]) == ([-12], {"x": -4, "y": -4, "z": 3})


def test_lists_give_the_sizes(chalknet):
    line = 'eval "L = sum[i, j](W[i, j] * x[j])^2" --value W=[[1,2]] --value x=1/3,2 --gradients'
    gradients = chalknet.run_json(f"{line} --exact")["gradients"]
    assert gradients == {"W": [["26/9", "52/3"]], "x": ["26/3", "52/3"]}


def test_a_named_number_with_a_value_is_an_input(chalknet):
    result = chalknet.run_json('eval "f = e * pi * x" --value e=2 --value x=1 --gradients')
    assert result["gradients"] == pytest.approx({"e": 3.14159265, "x": 6.28318531})


def test_python_calls_give_the_sizes():
    graph = load("L = sum[i](w[i] * x[i])")
    assert graph(w=[1, 2, 3], x=[4, 5, 6]) == 32
    assert graph.gradients(w=[1, 2], x=[3, 4]).gradients["w"].tolist() == [3, 4]


def test_a_saved_graph_and_its_module_give_the_same_gradients(chalknet):
    load("f = (x + y) * z", values={"x": -2, "y": 5, "z": -4}).save("graph.toml")
    assert "dz = 3" in chalknet("eval graph.toml --gradients")
    assert "dz = 7" in chalknet("eval graph.toml --value x=2 --value y=5 --value z=1 --gradients")
    chalknet("code graph.toml --backward -o graph.py")
    _, gradients = runpy.run_path("graph.py")["gradients"]([-2], [5], [-4])
    assert {name: list(rows) for name, rows in gradients.items()} == {
        "x": [-4],
        "y": [-4],
        "z": [3],
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"eval {GRAPH}", "no value for x, y"),
        (f"notes {GRAPH} --value x=1 --value y=2", "no value for z"),
        (f"eval {GRAPH} {VALUES} --value w=1", "unknown input 'w'"),
        (f"eval {GRAPH} {VALUES} --value f=1", "an equation defines f"),
        (f"eval {GRAPH} {VALUES} --value x=1", "x has a value already"),
        (f"eval {GRAPH} --value 3", "as in x=-2"),
        (f"eval {GRAPH} --value x=1,2", "x is a list"),
        ('eval "u[i] = 2 * x[i]" --value x=1,2 --gradients', "need one number"),
        ('notes "f = sqrt(x)" --value x=0 --backward', "undefined"),
        ("eval runs/lr=0.1.toml", "runs/lr=0.1.toml"),
        ("eval lr=0.1", "is no file"),
        ("eval xor.toml --value x=1", "--input"),
        (f"worksheet {GRAPH} --count 1 --questions stack -o out", "forward and gradients"),
    ],
)
def test_bad_input_names_its_cause(chalknet, line, message):
    assert message in chalknet.run_failing(line)


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def test_marking_names_the_mistakes_of_backpropagation(chalknet):
    chalknet('worksheet "f = (x * y + x) * z" --value z=-4 --backward --count 4 -o out')
    rows = read_rows("out/keys/answers.csv")
    inputs = [json.loads(Path(f"out/variants/{r['id']}.json").read_text()) for r in rows]
    inputs = [variant["examples"][0]["x"] for variant in inputs]
    assert len({tuple(values.values()) for values in inputs}) == 4
    for row, values in zip(rows, inputs, strict=True):
        x, y, z = values.values()
        assert z == -4
        assert [float(row[key]) for key in ("q1_f", "q2_dx", "q2_dy")] == [
            (x * y + x) * z,
            (y + 1) * z,
            x * z,
        ]
    rows[1]["q2_dy"] = -4 * inputs[1]["y"]
    rows[2]["q2_dy"] = inputs[2]["x"]
    rows[3]["q2_dx"] = rows[3]["q2_dx_branch1"]
    with Path("answers.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    chalknet("mark out answers.csv -o marks.csv")
    mistakes = [row["mistakes"] for row in read_rows("marks.csv")]
    assert mistakes == ["", "not-swapped", "no-upstream", "paths-not-added"]


@pytest.mark.parametrize(
    ("arguments", "output", "gradients"),
    [
        ('"f = x - x" --value x=3', 0, {"x": 0}),
        ('"f = x[2] / x[2]" --value x=3,4', 1, {"x": [0, 0]}),
        ('"f = x[2] - x[2] + y" --value x=3,4 --value y=5', 5, {"x": [0, 0], "y": 1}),
    ],
)
def test_an_input_that_cancels_has_a_gradient_of_zero(chalknet, arguments, output, gradients):
    result = chalknet.run_json(f"eval {arguments} --gradients")
    assert (result["output"], result["gradients"]) == ([output], gradients)
    assert chalknet.run(f"notes {arguments} --backward -o circuit.tex") == 0


@pytest.mark.parametrize(("x", "y"), [(800, 1e-300), (-800, 1e300)])
def test_a_factor_outside_the_range_of_floats_is_no_failure_of_the_check(x, y):
    assert load("f = exp(x) * y", values={"x": x, "y": y}).check()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('"f = log(x)" --value x=-1', "or undefined, as log(-1)"),
        ('"f = sqrt(x) + y" --value x=0 --value y=1', "the gradient by x is undefined"),
        ('"x * y" --value x=0 --value y=1', "equations, such as 'f = x * y'"),
    ],
)
def test_an_error_names_its_cause(chalknet, arguments, expected):
    assert chalknet.run(f"eval {arguments} --gradients") == 2
    assert expected in chalknet.stderr
