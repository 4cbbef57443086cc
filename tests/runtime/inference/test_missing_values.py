"""NaN stays NaN in every implementation, and the masked entries of a masked array are unused."""

import numpy as np
import pytest
from support.generated_code import load_module

from chalknet import Activation, ChalknetError, Conv1D, Dense, Flatten, MaxPool, Network
from chalknet.codegen.listing import LISTING_STYLES
from chalknet.model.activations import ACTIVATIONS

FORMULAS = [
    "0 if z <= 0 else z if z < 6 else 6",
    "1 if -1 < z < 1 else 0",
    "max(-1, min(1, z))",
    "z if z > 0.5 else 0",
    "sign(z) + 2",
    "sign(z) * sqrt(abs(z) + 1)",
]
MASKED = np.ma.array([[1.0, 2], [-3, 4], [5, 6]], mask=[[0, 0], [1, 0], [0, 0]])


def create_predictors(net):
    return {"net": net} | {style: load_module(net, style)["predict"] for style in LISTING_STYLES}


@pytest.mark.parametrize("name", [*ACTIVATIONS, *FORMULAS])
def test_every_activation_keeps_nan(name):
    net = Network(2, [Activation(name)])
    x = np.array([[1, np.nan], [1, 2]])
    expected = [[name.endswith("softmax"), True], [False, False]]
    for implementation, predict in create_predictors(net).items():
        assert np.isnan(predict(x)).tolist() == expected, implementation


@pytest.mark.parametrize("name", ["identity", "step"])
def test_max_pooling_keeps_nan_at_every_index_of_a_window(name):
    first = Conv1D(1, 1, "relu", weights=[[[1]]], bias=False)
    net = Network([1, 4], [first, MaxPool(2), Flatten(), Activation(name)])
    x = np.array([[[np.nan, 2, 3, 1]], [[2, np.nan, 3, 1]]])
    for implementation, predict in create_predictors(net).items():
        expected = [[np.nan, 3 if name == "identity" else 1]] * 2
        np.testing.assert_array_equal(predict(x), expected, implementation)


def test_a_nan_row_leaves_the_ties_of_other_rows_exact():
    net = Network(2, [Dense(1, "step", [[0.1, 0.2]], [-0.3])])
    x = np.ones((100, 2))
    x[0, 0] = np.nan
    for implementation, predict in create_predictors(net).items():
        np.testing.assert_array_equal(predict(x), [[np.nan]] + [[0]] * 99, implementation)


@pytest.mark.parametrize("loss", ["mse", "absolute_error"])
def test_derivatives_keep_nan(loss):
    net = Network(2, [Dense(2, FORMULAS[0]), Dense(1, "relu")], loss=loss).initialized(0)
    x, y = np.array([[1, np.nan], [1, 2]]), [[0], [1]]
    assert np.isnan(net.jacobian(x)).tolist() == [[[True, True]], [[False, False]]]
    with pytest.raises(ChalknetError, match="nan is not a finite number"):
        net.gradients(x, y)
    for style in LISTING_STYLES:
        cost, gradients = load_module(net, style, backward=True)["gradients"](x, y)
        assert np.isnan(cost) and all(np.isnan(array).all() for array in gradients.values()), style


def test_inference_masks_the_affected_rows_without_evaluating_them():
    net = Network(2, [Activation("log(z)")])  # The masked −3 would raise.
    output = net(MASKED)
    assert output.mask.tolist() == [[False, False], [True, True], [False, False]]
    np.testing.assert_allclose(output.data, np.log([[1, 2], [np.nan, np.nan], [5, 6]]))
    assert net(MASKED[1]).mask.all() and not net(MASKED[0]).mask.any()
    assert net(MASKED.astype(np.float32)).dtype == np.float32


def test_generated_code_reads_masked_entries_as_nan():
    net = Network(2, [Dense(1, "relu", [[1, 1]], False)])
    for style in LISTING_STYLES:
        output = load_module(net, style)["predict"](MASKED)
        np.testing.assert_array_equal(output, [[3], [np.nan], [11]])


def test_everything_else_refuses_masked_entries():
    net, unmasked = Network(2, [Dense(2)]).initialized(0), MASKED.data
    for call in (
        lambda: net(list(MASKED)),
        lambda: net.trace(MASKED),
        lambda: net.jacobian(MASKED),
        lambda: net.gradients(MASKED, unmasked),
        lambda: net.train(unmasked, MASKED, steps=1),
        lambda: net.with_examples(MASKED),
        lambda: Dense(3, weights=MASKED),
    ):
        with pytest.raises(ChalknetError, match="masked array"):
            call()
    assert (
        net.gradients(np.ma.array(unmasked), unmasked).loss
        == net.gradients(unmasked, unmasked).loss
    )
