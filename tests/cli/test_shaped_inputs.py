"""The commands on images, sequences and token ids."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from support import layer_families

import chalknet as cn

IMAGE = "[[1,2,3],[4,5,6],[7,8,10]]"


@pytest.fixture
def nets(chalknet):
    kernels = [[[[1, 0], [0, -1]]], [[[1, 1], [1, 1]]]]
    nets = {
        "edges": cn.Network([1, 3, 3], [cn.Conv2D(2, 2, weights=kernels, bias=False)]),
        "tagger": cn.Network(3, [cn.Embedding(4, 2), cn.LSTM(2), cn.Dense(2, "softmax")]),
        "reader": cn.Network([2, 4], [cn.Transformer(3, 2), cn.MeanStep(), cn.Dense(2, "softmax")]),
    }
    for name, net in nets.items():
        nets[name] = net.initialized(0)
        nets[name].save(f"{name}.toml")
    return nets


@pytest.mark.parametrize(
    "text",
    [
        *(IMAGE, f"[{IMAGE}]", "1,2,3,4,5,6,7,8,10", "[[1 2 3]\n [4 5 6]\n [7 8 10]]"),
        *("(1,2,3), (4,5,6), (7,8,10,)", "[[1,2,3],[4,5,6],[7,8,20/2],]"),
    ],
)
def test_an_image_in_each_syntax(text, chalknet, nets):
    result = chalknet.run_json(f"eval edges.toml --input '{text}'")
    assert result["output"] == [[[[-4, -4], [-4, -5]], [[12, 16], [24, 29]]]]


def test_channels_are_printed_as_grids(chalknet, nets):
    assert chalknet(f"eval edges.toml --input {IMAGE}").splitlines() == [
        *("input:", "    channel 1:", "       1   2   3", "       4   5   6", "       7   8  10"),
        *("  output =", "    channel 1:", "      -4  -4", "      -4  -5"),
        *("    channel 2:", "      12  16", "      24  29"),
    ]


def test_exact_values_gradients_and_the_jacobian(chalknet, nets):
    line = "eval edges.toml --input 1/3,0,0,0,0,0,0,0,0"
    exact = chalknet(f"{line} --target 0,0,0,0,0,0,0,0 --exact --gradients")
    assert "dW1 =\n  filter 1, channel 1:\n    1/9    0\n      0    0\n" in exact
    jacobian = np.array(chalknet.run_json(f"{line} --jacobian")["jacobian"])
    assert jacobian.shape == (1, 2, 2, 2, 1, 3, 3)
    assert jacobian[0, 0, 0, 1, 0].tolist() == [[0, 1, 0], [0, 0, -1], [0, 0, 0]]
    title = "output channel 1, output row 1, output column 2, channel 1:"
    assert f"{title}\n       0   1   0\n       0   0  -1\n" in chalknet(f"{line} --jacobian")


def test_tokens_with_a_class_for_each_step(chalknet, nets):
    x, y = np.array([[3.0, 0, 1], [2, 2, 0]]), np.eye(2)[[[1, 0, 1], [0, 0, 1]]]
    output, loss, gradients = layer_families.compute_torch_results(nets["tagger"], x, y)
    Path("ids.csv").write_text("a,b,c,y1,y2,y3\n3,0,1,1,0,1\n2,2,0,0,0,1\n")
    np.save("all.npy", np.c_[x, y.reshape(2, -1)])
    inline = "--input 3,0,1 --target 1,0,1 --input 2,2,0 --target [[1,0],[1,0],[0,1]]"
    for source in (inline, "--data ids.csv", "--data all.npy --target-column 4-9"):
        result = chalknet.run_json(f"eval tagger.toml {source} --gradients")
        np.testing.assert_allclose(result["output"], output, atol=1e-12)
        np.testing.assert_allclose(result["gradients"]["E1"], gradients["E1"], atol=1e-12)
        assert result["loss"] == pytest.approx(loss)
    inner = {name: np.array(array) for name, array in result["layers"][1]["inner"].items()}
    np.testing.assert_allclose(inner["output"] * np.tanh(inner["cell"]), result["layers"][1]["a"])
    assert "  forget2 =\n    step 1: " in chalknet("eval tagger.toml --input 3,0,1 --layers")
    chalknet("train tagger.toml --data ids.csv --steps 1 --learning-rate 1 -o new.toml")
    update = nets["tagger"].parameters["E1"] - cn.load("new.toml").parameters["E1"]
    np.testing.assert_allclose(update, gradients["E1"], atol=1e-12)


def test_arrays_and_the_table_of_results(chalknet, nets):
    x, y = layer_families.generate_data(nets["reader"], 3)
    expected = layer_families.compute_torch_results(nets["reader"], x, y)[0]
    for array, rows in ((x, 3), (x.reshape(3, -1), 3), (x[0], 1)):
        np.save("x.npy", array)
        chalknet("eval reader.toml --data x.npy --layers -o out.csv")
        table = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
        assert [float(row["output 2"]) for row in table] == pytest.approx(expected[:rows, 1])
        assert float(table[0]["x7"]) == x[0, 1, 2]
        attention_weights = [float(table[0][f"attention1_2_1_{step}"]) for step in (1, 2)]
        assert sum(attention_weights) == pytest.approx(1)
    chalknet(f"eval edges.toml --input {IMAGE} -o out.csv")
    assert next(csv.DictReader(Path("out.csv").read_text().splitlines()))["output_2_1_2"] == "16.0"


def test_check_and_the_workbook(chalknet, nets):
    chalknet(f"code edges.toml --input {IMAGE} -o edges.xlsx")
    sheet = openpyxl.load_workbook("edges.xlsx", data_only=True)["Predict"]
    assert [cell.value for cell in sheet[7][:3]] == ["row 2", -4, -5]
    np.save("ids.npy", [[3, 0, 1]])
    cn.Network(3, [cn.Embedding(4, 2)]).initialized(0).save("embedding.toml")
    assert "its examples" in chalknet("check embedding.toml --data ids.npy")


def test_the_shape_option(chalknet, nets):
    assert chalknet.run_json("summary edges.toml --inputs 1x3x3")["input_shape"] == [1, 3, 3]
    assert "has the shape 1 × 3 × 3" in chalknet.run_failing("summary edges.toml --inputs 3,3,1")
    assert "go with --input" in chalknet.run_failing("eval edges.toml --inputs 0.5,2")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("eval edges.toml --input [[1,2],[3,4]]", "has the shape 1 × 3 × 3"),
        ("eval edges.toml --input [[1,2,3],[4,5]]", "row 2 has 2 numbers"),
        ("eval edges.toml --input [[1,2],[3,4]", "brackets don't make rows"),
        ("eval edges.toml --data last.npy", "examples × 1 × 3 × 3 (channels first)"),
        ("eval tagger.toml --input 0,1,4", "4 is not an id"),
        ("eval tagger.toml --input 0,1,2 --jacobian", "no Jacobian"),
        ("eval tagger.toml --data ids.csv", "row 3: 1.5 is not an id"),
        ("eval tagger.toml --data ids.csv --gradients", "y1 to y6"),
        ("eval tagger.toml --data ids.csv --target-column y", "classes for each step"),
    ],
)
def test_bad_input(line, cause, chalknet, nets):
    np.save("last.npy", np.zeros((2, 3, 3, 2)))
    Path("ids.csv").write_text("a,b,c,y\n3,0,1,1\n2,1.5,0,0\n")
    assert cause in chalknet.run_failing(line)
