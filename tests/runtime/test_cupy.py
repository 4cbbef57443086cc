"""These need a GPU. A stand-in for CuPy would prove nothing, so there is none."""

import importlib.util

import numpy as np
import pytest
from support import layer_families, torch_oracle
from support.dense_networks import DISCONTINUOUS_ACTIVATIONS
from support.tie_cases import CASES

import chalknet
from chalknet import ChalknetError, Dense, Network


@pytest.fixture
def cupy():
    module = pytest.importorskip("cupy", reason="needs CuPy and a GPU")
    if not module.is_available():
        pytest.skip("needs a GPU")
    return module


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_on_a_gpu_every_activation_agrees_with_pytorch(cupy, dtype):
    x = np.random.default_rng(0).normal(size=(5, 3)).astype(dtype)
    y = np.eye(2)[[0, 1, 1, 0, 1]]
    tolerance = 1e-10 if dtype is np.float64 else 1e-4
    for name in torch_oracle.ACTIVATIONS:
        net = Network(3, [Dense(4, name), Dense(2, "softmax")]).initialized(0)
        for rows in (x, x[0], 1000 * x):
            actual = net(cupy.asarray(rows))
            assert isinstance(actual, cupy.ndarray) and actual.dtype == dtype
            np.testing.assert_allclose(
                actual.get(), torch_oracle.compute_output(net, rows), 0, 100 * tolerance
            )
        assert net.check(backend="cupy")
        if name not in DISCONTINUOUS_ACTIVATIONS:
            actual = net.gradients(cupy.asarray(x), y).gradients
            for key, expected in torch_oracle.compute_gradients(net, x, y)[1].items():
                np.testing.assert_allclose(actual[key].get(), expected, 0, tolerance)


def test_on_a_gpu_ties_training_and_generated_code(cupy):
    gate = Network(2, [Dense(1, "step", [[0.1, 0.2]], [-0.3])])
    assert gate(cupy.ones(2)).tolist() == gate(cupy.ones(2, int)).tolist() == [0]
    assert gate.with_examples(cupy.ones(2, "float32")) == gate.with_examples([1, 1])
    net = chalknet.load("2-3-1", activation="gelu,sigmoid").initialized(0)
    x, y = np.array([[0.0, 1], [1, 1]]), [[1], [0]]
    losses = net.train(cupy.asarray(x), y, steps=5).losses
    assert losses == pytest.approx(net.train(x, y, steps=5).losses)
    namespace = {}
    exec(net.code(backend="cupy", backward=True), namespace)
    assert float(namespace["gradients"](x, y)[0]) == pytest.approx(
        torch_oracle.compute_gradients(net, x, y)[0]
    )


@pytest.mark.parametrize("name", CASES)
def test_on_a_gpu_every_implementation_gives_the_derivative_at_a_tie(cupy, name):
    net, x, y, expected = CASES[name]
    results = {}
    for dtype in (np.float64, np.float32):
        inputs = cupy.asarray([x] * 3, dtype)
        results[dtype] = net.gradients(inputs, [y] * 3).gradients
        trained = net.train(inputs, [y] * 3, steps=3).network
        assert (trained == net) == (not any(expected))
    for style in ("vector", "batch"):
        exec(net.code(style, backend="cupy", backward=True), namespace := {})
        results[style] = namespace["gradients"](x, y)[1]
    for implementation, gradients in results.items():
        np.testing.assert_allclose(
            gradients["W1"].get().ravel(), expected, 1e-6, err_msg=str(implementation)
        )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_on_a_gpu_overflow_cancels_and_nan_stays_nan(cupy, dtype):
    z = np.array([[-1e30], [-800], [0.75], [800], [np.nan]])
    softplus = np.append(np.logaddexp(0, z[:-1]), np.nan)[:, None]
    expected_outputs = {
        "log(1+exp(z))": softplus,
        "sinh(z)/cosh(z)": np.tanh(z),
        "z*tanh(log(1+exp(z)))": z * np.tanh(softplus),
        "z/sqrt(1+z**2)": z / np.hypot(1, z),
        "0 if z <= 0 else z if z < 6 else 6": z.clip(0, 6),
        "relu": z.clip(0),
        "sigmoid": np.exp(z - softplus),
        "step": np.heaviside(z, 0),
        "sign": np.sign(z),
    }
    for formula, expected in expected_outputs.items():
        net = Network(1, [Dense(1, formula, [[1]], False)])
        actual = net(cupy.asarray(z, dtype)).get()
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-30, err_msg=formula)
        exec(
            net.code(backend="cupy", backward=formula not in DISCONTINUOUS_ACTIVATIONS),
            namespace := {},
        )
        actual = namespace["predict"](cupy.asarray(z)).get()
        np.testing.assert_allclose(actual, expected, 1e-12, 1e-30, err_msg=formula)
        if formula not in DISCONTINUOUS_ACTIVATIONS:
            x, y = z[1:-1], np.zeros((3, 1))
            actual = namespace["gradients"](x, y)[1]["W1"].get()
            np.testing.assert_allclose(actual, net.gradients(x, y).gradients["W1"], 1e-12)


def test_on_a_gpu_log_softmax_and_max_pooling(cupy):
    net = Network(3, [Dense(3, "log_softmax", np.eye(3), False)])
    actual = net(cupy.asarray([[50, 1, -50], [500, 0, -500]], "float32")).get()
    np.testing.assert_allclose(actual, [[0, -49, -100], [0, -500, -1000]], atol=1e-20)
    pool = Network([1, 4], [chalknet.MaxPool(2)])
    actual = pool(cupy.asarray([[1, np.nan, 3, 2]])).get()
    np.testing.assert_array_equal(actual, [[np.nan, 3]])


@pytest.mark.parametrize("family", layer_families.FAMILIES)
def test_on_a_gpu_images_and_sequences_agree_with_pytorch(cupy, family):
    for seed in range(10):
        net = layer_families.FAMILIES[family](seed).initialized(0)
        x, y = layer_families.generate_data(net, 3)
        output, _, expected = layer_families.compute_torch_results(net, x, y)
        np.testing.assert_allclose(net(cupy.asarray(x)).get(), output, 0, 1e-10)
        np.testing.assert_allclose(net(cupy.asarray(x[0])).get(), output[0], 0, 1e-10)
        for key, actual in net.gradients(cupy.asarray(x), y).gradients.items():
            np.testing.assert_allclose(actual.get(), expected[key], 0, 1e-10)


@pytest.mark.skipif(importlib.util.find_spec("cupy") is not None, reason="a GPU is set up")
def test_without_cupy_the_message_names_the_extra():
    with pytest.raises(
        ChalknetError, match=r"needs the package cupy.*\[cupy-cuda12\].*\[cupy-cuda13\]"
    ):
        chalknet.load("2-1").check(backend="cupy")
