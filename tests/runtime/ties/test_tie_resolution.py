"""An exact tie has PyTorch's derivative in every implementation, batch size and training step."""

import re

import numpy as np
import pytest
from support import layer_families, torch_oracle
from support.generated_code import load_module
from support.tie_cases import CASES, create_unit

import chalknet
from chalknet import Dense, Network
from chalknet.runtime.ties import tie_resolution


@pytest.fixture
def without_fractions(monkeypatch):
    """Leave every tie to snapping, as in a batch of many distinct ties."""
    monkeypatch.setattr(tie_resolution, "_MAX_CONFIRMED_TERMS", 0)


@pytest.mark.parametrize("name", CASES)
def test_every_implementation_gives_the_derivative_at_the_point(name, without_fractions):
    net, x, y, expected = CASES[name]
    results = {"gradients": net.gradients(x, y).gradients}
    batch_x, batch_y = (np.array([row] * 3_000, float) for row in (x, y))
    results["batch"] = net.gradients(batch_x, batch_y).gradients
    for style, notation in (("loops", "theta"), ("vector", "bishop"), ("batch", "ng")):
        results[style] = load_module(net, style, notation=notation, backward=True)["gradients"](
            x, y
        )[1]
    for implementation, gradients in results.items():
        np.testing.assert_allclose(
            np.array(gradients["W1"], float).ravel(), expected, 1e-12, 0, err_msg=implementation
        )
    if not any(expected):
        for batch in ((x, y), (batch_x, batch_y)):
            assert net.train(*batch, steps=3).network == net


@pytest.mark.parametrize("name", ["relu", "abs with a factor", "after tanh", "recurrence"])
def test_the_jacobian_is_zero_on_the_flat_side(name, without_fractions):
    net, x, *_ = CASES[name]
    assert not net.replace().jacobian(x).any()


def test_the_jacobian_of_max_pooling_follows_the_first_maximum():
    net, x, *_ = CASES["max pooling"]
    assert net.jacobian(x).ravel().tolist() == [0.3, 0.1, 0, 0]


@pytest.mark.parametrize("name", ["cancellation in an earlier layer", "max pooling"])
def test_check_accepts_snapped_ties(name, without_fractions):
    net, x, y, _ = CASES[name]
    assert net.with_examples(x, y).check()


def test_check_accepts_a_tie_at_a_jump_that_no_float_represents():
    net = Network(1, [Dense(1, "z if z >= 1/3 else 0", [["1/3"]], False)]).with_examples([1], [1])
    assert net([1]).tolist() == [1 / 3]
    assert net.check()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_thirty_thousand_distinct_ties(dtype):
    """0.1 k + 0.2 k − 0.3 k"""
    net = Network(3, [Dense(1, "relu", [[0.1, 0.2, -0.3]], False)])
    x = np.arange(1, 30_001, dtype=dtype).repeat(3).reshape(-1, 3)
    y = np.ones((len(x), 1))
    assert (x @ np.array([0.1, 0.2, -0.3], dtype)).any()
    assert not net.trace(x).layers[0].z.any()
    assert not net.gradients(x, y).gradients["W1"].any()
    assert net.train(x, y, steps=3).network == net


@pytest.mark.parametrize(
    "net",
    [
        create_unit("relu", -0.299999999999999),
        Network(2, [Dense(1, "relu", [[1e-30, 2e-30]], [-2.9e-30])]),
        Network(2, [Dense(1, "sigmoid", [[-30, -30]], False), Dense(1, "relu", [[1]], False)]),
    ],
)
def test_small_values_are_not_ties(net, without_fractions):
    x, y = [[1, 1]], [[1]]
    name = f"W{len(net.layers)}"
    expected = torch_oracle.compute_gradients(net, x, y)[1][name]
    assert expected.all()
    np.testing.assert_allclose(net.gradients(x, y).gradients[name], expected)
    np.testing.assert_allclose(
        load_module(net, backward=True)["gradients"](x, y)[1][name], expected
    )


@pytest.mark.parametrize("row_count", [1, 30_000])
def test_fractions_tell_a_miss_in_the_last_digit_from_a_tie(row_count):
    net = create_unit("relu", "-0.29999999999999999999")
    gradients = net.gradients(np.ones((row_count, 2)), np.ones((row_count, 1))).gradients
    assert gradients["W1"].tolist() == [[-1, -1]]


def test_a_network_with_a_dtype_keeps_its_float_behaviour():
    net = create_unit("relu", dtype="float64")
    expected = torch_oracle.compute_gradients(net, [[1, 1]], [[1]])[1]["W1"]
    assert expected.all()
    np.testing.assert_allclose(net.gradients([1, 1], [1]).gradients["W1"], expected)
    np.testing.assert_allclose(
        load_module(net, backward=True)["gradients"]([1, 1], [1])[1]["W1"], expected
    )


@pytest.mark.parametrize(
    ("activation", "start", "target", "expected"),
    [("identity", 0, 0.3, 0.3), ("identity", 0, 14.3, 14.3), ("relu", 0.4, -1, 0)],
)
def test_training_stops_on_a_tie_that_it_reaches(activation, start, target, expected):
    """Under the absolute error, each step moves the weight by the learning rate."""
    net = Network(1, [Dense(1, activation, [[start]], False)], loss="absolute_error")
    for steps in (150, 151):
        trained = net.train([1], [target], steps=steps, learning_rate=0.1).network
        assert trained.parameters["W1"].item() == pytest.approx(expected, abs=1e-12)


def test_a_unit_on_its_breakpoint_stays_while_others_train():
    net = Network(2, [Dense(2, "relu", [[0.1, 0.2], [1, 1]], [-0.3, 0])])
    weights = net.train([1, 1], [1, 1], steps=200).network.parameters["W1"]
    assert weights[0].tolist() == [0.1, 0.2]
    np.testing.assert_allclose(weights[1], [2 / 3, 2 / 3])


@pytest.mark.parametrize(
    "net",
    [
        chalknet.load("-".join(["100"] * 10), activation="relu"),
        Network([3, 4], [chalknet.Transformer(8, 2, norm_first=True)]),
        Network([60, 3], [chalknet.RNN(16, "relu"), chalknet.LastStep()]),
    ],
)
def test_error_bounds_do_not_snap_ordinary_values_of_a_deep_network(net, without_fractions):
    net = net.initialized(0)
    x, y = layer_families.generate_data(net, 4)
    name, expected = next(iter(layer_families.compute_torch_results(net, x, y)[2].items()))
    assert expected.any()
    for dtype, tolerance in ((np.float64, 1e-10), (np.float32, 1e-4)):
        gradient = net.gradients(x.astype(dtype), y).gradients[name]
        np.testing.assert_allclose(gradient, expected, 0, tolerance * abs(expected).max())


@pytest.mark.parametrize("style", ["loops", "vector", "batch"])
def test_generated_code_decides_a_jump_after_an_irrational_function(style):
    """0.1 t + 0.2 t − 0.3 t for t = tanh(x)"""
    layers = [Dense(3, "tanh", [[1], [1], [1]], False), Dense(1, "sign", [[0.1, 0.2, -0.3]], False)]
    predict = load_module(Network(1, layers), style)["predict"]
    assert not np.any(predict([[k / 10] for k in range(1, 30)]))


def run_numpy_listings(net, x, y):
    """Execute the NumPy listings of the notes, and return their variables."""
    notes = net.with_examples(x, y).notes("code", "backward-code", backward=True)._repr_markdown_()
    blocks = re.findall(r"\*With NumPy\*\s+```python\n(.*?)```", notes, re.DOTALL)
    namespace = {"np": np, "x": np.array(x), "y": np.array(y), **net.parameters}
    for block in sorted(blocks, key=lambda block: not block.startswith("def")):
        exec(block, namespace)
    return namespace


@pytest.mark.parametrize("name", ["relu", "absolute error"])
def test_the_listings_in_the_notes_snap_their_example(name):
    net, x, y, expected = CASES[name]
    assert run_numpy_listings(net, x, y)["dW1"].tolist() == [expected]


def test_the_listings_stay_plain_for_an_example_without_a_tie():
    namespace = run_numpy_listings(create_unit("relu"), [1, 2], [1])
    assert "snap" not in namespace
    np.testing.assert_allclose(namespace["dW1"], [[-0.8, -1.6]])
