"""Training where some paths from the parameters to the loss carry no gradient, or share one."""

import tracemalloc

import numpy as np
import pytest

from chalknet import ChalknetError, Concat, Dense, EquationLayer, Network, StopGradient


def create_two_heads(activation, **settings):
    layers = [
        Dense(2, activation, name="hidden"),
        Dense(1, "identity", name="left"),
        Dense(1, "identity", name="right", inputs="hidden"),
    ]
    return Network(2, layers, output_layers=["left", "right"], **settings).initialized(0)


def test_parameters_before_a_step_must_be_frozen_to_train_a_graph():
    net = create_two_heads("step", weight_decay=0.1)
    with pytest.raises(ChalknetError, match=r"no gradient reaches W1, b1: .* flat on both sides"):
        net.train([1, 2], ([1], [1]), steps=1)
    losses = net.train([1, 2], ([1], [1]), steps=1, freeze="W1,b1").losses
    assert losses[1] < losses[0]


def test_a_straight_through_estimator_trains():
    text = "a = sum[j]((w[j] + stop_gradient(sign(w[j]) - w[j])) * x[j])"
    net = Network(2, [EquationLayer(text, parameters={"w": [0.5, -0.5]})], loss="(a - y)^2 / 2")
    trained, _ = net.train([1, 2], 0, steps=1, learning_rate=0.1)
    np.testing.assert_allclose(trained.parameters["w1"], [0.6, -0.3])


def test_training_is_refused_if_no_parameter_gets_a_gradient():
    net = Network(2, [Dense(1), StopGradient()]).initialized(0)
    with pytest.raises(ChalknetError, match="no gradient reaches any trainable parameter"):
        net.train([1, 2], [1], steps=1)


def test_a_loss_weight_of_zero_removes_its_term():
    net = create_two_heads("tanh", loss_weights={"right": 0})
    result = net.gradients([1, 2], ([1], [5]))
    error = net([1, 2])[0] - 1
    np.testing.assert_allclose(result.loss, error**2 / 2)
    np.testing.assert_allclose(result.gradients["b2"], error)
    assert not result.gradients["W3"].any()
    with pytest.raises(ChalknetError, match="0 for every output"):
        create_two_heads("tanh", loss_weights={"left": 0, "right": 0})


def test_concat_joins_scalars():
    dense = Dense(1, "identity", weights=[[1, 10, 100, 1000]], bias=[0])
    net = Network({"x": [], "v": 2, "t": []}, [Concat(), dense])
    np.testing.assert_array_equal(net([1, 5], [[2, 3], [6, 7]], [4, 8]), [[4321], [8765]])
    gradients = net.gradients((1, [2, 3], 4), [4320]).gradients
    np.testing.assert_array_equal(gradients["W2"], [[1, 2, 3, 4]])
    assert net.check()


def test_a_named_function_of_parameters_is_not_copied_for_each_example():
    generator = np.random.default_rng(0)
    W, B, A, X = (generator.normal(size=s) for s in [(64, 64), (64, 2), (2, 64), (256, 64)])
    text = "V[i, j] = W[i, j] + sum[k](B[i, k] * A[k, j]); h[i] = sum[j](V[i, j] * x[j])"
    net = Network(64, [EquationLayer(text, parameters={"W": W, "B": B, "A": A})])
    by_V = (X @ (W + B @ A).T - X).T @ X / len(X)
    expected = {"W1": by_V, "B1": by_V @ A.T, "A1": B.T @ by_V}
    for name, gradient in net.gradients(X, X).gradients.items():
        np.testing.assert_allclose(gradient, expected[name])
    tracemalloc.start()
    net.gradients(X, X)
    trained, _ = net.train(X, X, steps=1, learning_rate=1e-4)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < len(X) * W.nbytes / 2
    np.testing.assert_allclose(trained.parameters["B1"], B - 1e-4 * expected["B1"])
    assert net.check()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a[i] = x[i]", "layer 1: parameters: the equations don't depend on c"),
        ("a[i] = x[i] + c - c", "line 1, column 15: the equations don't depend on c, since it"),
    ],
)
def test_an_unused_parameter_is_located(text, expected):
    with pytest.raises(ChalknetError, match=expected):
        Network(2, [EquationLayer(text, parameters=["c"])])
