"""The commands on a network with two inputs and two outputs. Expected values are by hand."""

import csv
import math
from pathlib import Path

import numpy as np
import pytest

from chalknet import load

# value = s₁ + 2 s₂ − 3 t, and policy = softmax(s₁, 0).
NETWORK = """
inputs = { state = 2, time = 1 }
output_layers = ["policy", "value"]
loss_weights = { value = 0.5 }
[[layers]]
name = "policy"
inputs = ["state"]
units = 2
activation = "softmax"
weights = [[1, 0], [0, 0]]
bias = false
[[layers]]
type = "concat"
inputs = ["state", "time"]
[[layers]]
name = "value"
units = 1
activation = "identity"
weights = [[1, 2, -3]]
bias = false
"""
OUTPUTS = {"policy": [[0.5, 0.5], [0.5, 0.5]], "value": [[1], [-5]]}
LOSS = math.log(2) + 0.5 * (0.5 * 1**2 + 0.5 * 2**2) / 2
EVAL = "eval net.toml --gradients"


@pytest.fixture(autouse=True)
def network_file(chalknet):
    Path("net.toml").write_text(NETWORK)


@pytest.mark.parametrize(
    "options",
    [
        "--input state=0,2 --input time=1 --target policy=1 --target value=0 "
        "--input time=1 --input state=0,-1 --target value=-3 --target policy=1,0",
        "--input 'state=[0, 2] time=1' --input state=0,-1,time=1 --target 1,0 --target 1,0,-3",
        "--input 0,2,1 --input 0,-1,1 --target 'value=0; policy=1' --target value=-3,policy=0",
    ],
)
def test_examples_are_given_by_name_or_in_one_row(chalknet, options):
    result = chalknet.run_json(f"{EVAL} {options}")
    assert result["output"] == OUTPUTS
    assert result["loss"] == pytest.approx(LOSS)
    assert result["gradients"]["W3"] == [[0, 1, -0.25]]


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("time,state_2,state_1,value,policy", ""),
        ("Time_1, State 2, State 1,value_1,POLICY", ""),
        ("time,state[1],state[0],value,policy", ""),
        ("a,b,c,d,e", "--columns c,b,a --target-column e,d"),
    ],
)
def test_columns_are_matched_by_name(chalknet, header, options):
    Path("data.csv").write_text(f"{header}\n1,2,0,0,1\n1,-1,0,-3,0\n")
    result = chalknet.run_json(f"{EVAL} --data data.csv {options}")
    assert (result["output"], result["loss"]) == (OUTPUTS, pytest.approx(LOSS))


def test_a_table_of_results_reads_back_with_its_targets(chalknet):
    Path("data.csv").write_text("time,state_2,state_1,value,policy\n1,2,0,0,1\n1,-1,0,-3,0\n")
    chalknet("eval net.toml --data data.csv -o out.csv")
    assert "predicted policy_1,predicted policy_2,predicted value" in Path("out.csv").read_text()
    assert chalknet.run_json(f"{EVAL} --data out.csv")["loss"] == pytest.approx(LOSS)


def test_columns_without_names_go_by_position(chalknet):
    Path("data.csv").write_text("0,2,1\n0,-1,1\n")
    np.save("data.npy", [[0, 2, 1], [0, -1, 1]])
    for name in ("data.csv", "data.npy"):
        chalknet(f"eval net.toml --data {name} -o out.csv")
        assert list(csv.reader(Path("out.csv").read_text().splitlines()))[::2] == [
            ["state_1", "state_2", "time", "policy_1", "policy_2", "value"],
            ["0", "-1", "1", "0.5", "0.5", "-5.0"],
        ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("state_1,stat_2,time\n1,2,3", "no column 'state_2'; the nearest is 'stat_2'"),
        ("state_0,state_1,state_2,time\n1,2,3,4", "could start at 'state_1' or at 'state_0'"),
        ("state_1,state_2,time,a,b\n1,2,3,1,5", "call them 'policy_1', 'policy_2', 'value'"),
        ("state_1,state_2,time,policy,policy_1,policy_2,value\n1,2,3,0,0,1,5", "--target-column"),
        ("state_1,state_2,time,policy,value\n1,2,3,2,5", "row 2, column 'policy'"),
    ],
)
def test_an_ambiguous_or_wrong_table_is_refused(chalknet, table, message):
    Path("data.csv").write_text(table)
    assert message in chalknet.run_failing(f"{EVAL} --data data.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--input 1,2", "3 numbers in all (state: 2, time: 1), but found 2"),
        ("--input state=1,2", "time is missing"),
        ("--input state=1,2 --input tim=1", "'tim'"),
        ("--input state=1,2 --input 1", "has no name"),
        ("--input 1,2,3 --target value=1", "policy is missing"),
    ],
)
def test_wrong_options_are_named(chalknet, options, message):
    assert message in chalknet.run_failing(f"eval net.toml {options}")


def test_results_are_labelled_with_their_names(chalknet):
    line = "eval net.toml --input 0,2,1 --jacobian"
    assert chalknet(line).splitlines()[:3] == [
        "input: state = [0, 2], time = [1]",
        "  policy = [0.5, 0.5]",
        "  value = [1]",
    ]
    assert chalknet.run_json(line)["jacobian"] == {
        "policy": {"state": [[[0.25, 0], [-0.25, 0]]], "time": [[[0], [0]]]},
        "value": {"state": [[[1, 2]]], "time": [[[-3]]]},
    }


def test_train_saves_a_step_on_both_losses(chalknet):
    chalknet("train net.toml --input 0,2,1 --target 1,0 --steps 1 --learning-rate 1 -o new.toml")
    parameters = load("new.toml").parameters
    assert parameters["W1"].tolist() == [[1, -1], [0, 1]]
    assert parameters["W3"].tolist() == [[1, 1, -3.5]]


def test_a_formula_without_a_target_needs_no_target_column(chalknet):
    Path("data.csv").write_text("width,height\n1,2\n2,2\n")
    line = "eval line.toml --data data.csv --gradients --loss -sum[i](a[i]^2)"
    assert chalknet.run_json(line)["loss"] == -(2**2 + 4**2) / 2


def test_the_summary_counts_a_tied_layer_once(chalknet):
    layers = (
        '{ name = "f", inputs = ["u"], units = 2 }, { name = "g", inputs = "v", tied_to = "f" }'
    )
    text = f'inputs = {{ u = 3, v = 3 }}\noutput_layers = ["f", "g"]\nlayers = [{layers}]'
    Path("tied.toml").write_text(text)
    summary = chalknet.run_json("summary tied.toml")
    assert (summary["parameters"], summary["input_shape"]) == (8, {"u": [3], "v": [3]})
    assert [layer["parameters"] for layer in summary["layers"]] == [8, 0]
    row = chalknet("summary tied.toml").splitlines()[4]
    assert " ".join(row.split()) == "2 g dense v sigmoid 2 tied to f 0"
