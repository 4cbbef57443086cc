"""Workbooks of images and sequences, recalculated by LibreOffice and compared with PyTorch."""

import numpy as np
import openpyxl
import pytest
from support import layer_families
from support.generated_code import INPUT_FILL, RESULT_FILL, list_cells, load_workbook

import chalknet as cn

NETWORKS = {
    f"{family} {seed}": layer_families.FAMILIES[family](seed)
    for family, seed in layer_families.COVERING_SAMPLE
} | {
    "tokens": cn.Network(3, [cn.Embedding(5, 4), cn.Transformer(3, 2, "gelu", causal=True)]),
    "vector": cn.Network(3, [cn.Dense(3), cn.Residual(), cn.LayerNorm()]),
    "lstm": cn.Network([3, 2], [cn.LSTM(2), cn.GRU(2), cn.RNN(2), cn.LastStep()]),
    "only padding": cn.Network([1, 2, 2], [cn.Conv2D(1, 1, padding=1), cn.AvgPool(3)]),
}


def enter_inputs(net, x):
    book = load_workbook(net)
    cells = list_cells(book["Predict"], INPUT_FILL)
    for cell, value in zip(cells, np.ravel(x).tolist(), strict=True):
        cell.value = value
    return book


def read_results(book):
    return [cell.value for cell in list_cells(book["Predict"], RESULT_FILL)]


def create_classifier(**settings):
    layers = [cn.MaxPool(2), cn.Flatten(), cn.Dense(2, "identity", np.eye(2), False)]
    return cn.Network([2, 2, 2], layers, classes=["=1+1", "second"], **settings)


def test_changed_inputs_give_the_right_results(recalculate):
    """One test, so that LibreOffice starts once."""
    books, expected = {}, {}
    for name, net in NETWORKS.items():
        net = net.initialized(0)
        x, y = layer_families.generate_data(net, 1)
        books[name] = enter_inputs(net, x)
        output = layer_families.compute_torch_results(net, x, y)[0]
        expected[name] = pytest.approx(output.ravel().tolist(), rel=1e-11, abs=1e-12)
    tie = cn.Network([1, 3], [cn.Conv1D(1, 2, "step", weights=[0.1, 0.2], bias=[-0.3])])
    doubled = cn.Dense(2, "identity", 2 * np.eye(2), False, name="h")
    joined = cn.Network(2, [doubled, cn.StopGradient(name="s"), cn.Concat(inputs=["x", "s", "h"])])
    levels = [cn.MaxPool(2), cn.Upsample(2, name="up"), cn.Concat(inputs=["x", "up"])]
    text = """
    u = sum[k](w[k] * x[k + 1] + 1) - 2.3
    h[t] = 2 * h[t - 1] + max[j](x[j - t] - 5) + (10 if u > 0 else 0)
    a[t] = h[t] + logsumexp[j](1000 * x[j]) + softmax[t](t - t * x[1])
    """
    typed = cn.Network(3, [cn.EquationLayer(text, parameters={"w": [0.1, 0.2]}, sizes={"t": 2})])
    for name, net, x, results in (
        ("typed", typed, [1, 1, 1], pytest.approx([996.5 + np.log(3), 988.5 + np.log(3)])),
        ("concat", joined, [1, 3], [1, 3, 2, 6, 2, 6]),
        ("u-net", cn.Network([1, 2, 4], levels), range(8), [*range(8), 5, 5, 7, 7, 5, 5, 7, 7]),
        ("tie", tie, [1, 1, 1.001], [0, 1]),
        ("class", create_classifier(input_scaling=cn.Scaling(1, 2)), range(8), [1, 3, "second"]),
        ("names", create_classifier(outputs=["p", "q"]), range(8, 0, -1), [8, 4, "=1+1"]),
    ):
        books[name] = enter_inputs(net, x)
        expected[name] = results
    for name, path in recalculate(books).items():
        assert read_results(openpyxl.load_workbook(path, data_only=True)) == expected[name], name


def test_each_sheet_is_laid_out_by_the_structure_of_its_layer():
    layers = [cn.Conv1D(1, 2), cn.Flatten(), cn.Dense(2), cn.Residual(), cn.LayerNorm()]
    book = load_workbook(cn.Network([1, 3], layers).initialized(0))
    assert book["Layer 1"]["A4"].value == "z (1 × 2)"
    headings = ["unit", "sum z", "activation a", "bias", "weight of unit 1", "weight of unit 2"]
    assert [cell.value for cell in book["Layer 3"][5]] == headings
    assert [cell.value for cell in book["Layer 4"][4]] == ["unit", "activation a"]
    assert book["Layer 5"]["A4"].value == "mean (1)"


def test_results_are_stored_and_names_stay_text():
    net = create_classifier(examples=[cn.Example([9, 0, 0, 0, 1, 2, 3, 4])])
    assert read_results(load_workbook(net, data_only=True)) == [9, 4, "=1+1"]
    cells = [cell for cell in list_cells(load_workbook(net)["Predict"]) if cell.value == "=1+1"]
    assert {cell.data_type for cell in cells} == {"s"}


def test_a_window_is_a_range_that_leaves_out_the_padding():
    net = cn.Network([1, 3, 3], [cn.Conv2D(1, 3, padding=1, bias=False)]).initialized(0)
    sheet = load_workbook(net)["Layer 1"]
    guarded = '=IF($A$3="",{},NA())'
    assert sheet["B6"].value == guarded.format("SUMPRODUCT($C$19:$D$20*'Predict'!B12:C13)")
    assert sheet["C7"].value == guarded.format("SUMPRODUCT($B$18:$D$20*'Predict'!B12:D14)")


@pytest.mark.parametrize(
    ("inputs", "layer", "cause"),
    [
        ([1, 200, 200], cn.Conv2D(2, 3), "too many formulas for a workbook"),
        ([300, 3, 3], cn.Conv2D(1, 3), "layer 1: too many characters in a cell's formula"),
        ([1, 17_000], cn.MaxPool(2), "the limit is 16,000"),
    ],
)
def test_networks_beyond_the_limits_raise(inputs, layer, cause):
    with pytest.raises(cn.ChalknetError, match=cause):
        load_workbook(cn.Network(inputs, [layer]).initialized(0))
