"""Generated modules and workbooks with several inputs, outputs and targets, against PyTorch."""

import inspect

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose
from support.generated_code import INPUT_FILL, RESULT_FILL, list_cells, load_module, load_workbook
from support.graph_cases import ACTOR_CRITIC, GRAPH_CASES, to_tuple

from chalknet import Add, Network, load


@pytest.mark.parametrize("style", ["loops", "vector", "batch"])
@pytest.mark.parametrize("case", GRAPH_CASES.values(), ids=GRAPH_CASES)
def test_a_module_matches_pytorch(case, style):
    module = load_module(case.network, style, backward=True)
    outputs, expected_loss, expected_gradients = case.compute_reference()
    batch = to_tuple(module["predict"](*case.inputs))
    single = to_tuple(module["predict"](*(x[2].tolist() for x in case.inputs)))
    for rows, row, expected in zip(batch, single, outputs, strict=True):
        assert (np.shape(rows), np.shape(row)) == (expected.shape, expected.shape[1:])
        assert_allclose(rows, expected)
        assert_allclose(row, expected[2])
    loss, gradients = module["gradients"](*case.inputs, *case.targets)
    assert loss == pytest.approx(expected_loss)
    for name, expected in expected_gradients.items():
        assert_allclose(gradients[name], expected, atol=1e-12)


def test_a_module_names_its_parameters_and_compares_batch_sizes():
    module = load_module(ACTOR_CRITIC.network, backward=True)
    names = list(inspect.signature(module["gradients"]).parameters)
    assert names == ["state", "action", "Y_policy", "Y_value"]
    state, action = ACTOR_CRITIC.inputs
    with pytest.raises(ValueError, match="same number of examples"):
        module["predict"](state, action[:1])


@pytest.mark.parametrize("style", ["loops", "vector", "batch"])
def test_the_module_of_a_computational_graph_has_gradients_by_its_inputs(style):
    net = load("f = sum[i](w[i]^2) * z", values={"w": [1, 2, 3], "z": 1})
    compute_gradients = load_module(net, style, backward=True)["gradients"]
    value, gradients = compute_gradients([1, 2, 3], 2)
    assert (value, list(gradients["w"]), gradients["z"]) == (28, [4, 8, 12], 14)
    _, gradients = compute_gradients([[1, 2, 3], [0, 1, 0]], [2, -1])
    assert np.array_equal(gradients["w"], [[4, 8, 12], [0, -2, 0]])
    assert list(gradients["z"]) == [14, 1]


def test_any_input_name_is_a_safe_parameter():
    net = Network(dict.fromkeys(["lambda", "forward", "rows", "n0_1"], 1), [Add()])
    exec(net.code(), module := {})
    assert module["predict"]([1], [2], [4], [8]).tolist() == [15]


def test_workbooks_recalculate_and_a_tied_parameter_has_one_set_of_cells(recalculate):
    books, expected = {}, {}
    for name, case in GRAPH_CASES.items():
        books[name] = load_workbook(case.network)
        values = np.concatenate([np.ravel(x[1]) for x in case.inputs]).tolist()
        for cell, value in zip(list_cells(books[name]["Predict"], INPUT_FILL), values, strict=True):
            cell.value = value
        expected[name] = np.concatenate([np.ravel(a[1]) for a in case.compute_reference()[0]])
    books["tied"] = load_workbook(GRAPH_CASES["one scalar target for two outputs"].network)
    for cell in list_cells(books["tied"]["Layer 1"]):
        if isinstance(cell.value, float):
            cell.value = 0.25
    expected["tied"] = np.tanh([1, 1, 1, 1])
    for name, path in recalculate(books).items():
        sheet = openpyxl.load_workbook(path, data_only=True)["Predict"]
        assert_allclose([cell.value for cell in list_cells(sheet, RESULT_FILL)], expected[name])
