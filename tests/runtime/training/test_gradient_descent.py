"""Gradients, Jacobians and training of dense networks, against PyTorch."""

import numpy as np
import pandas as pd
import pytest
import sympy
import torch
from support import torch_oracle
from support.dense_networks import (
    DISCONTINUOUS_ACTIVATIONS,
    NONSMOOTH_ACTIVATIONS,
    SMOOTH_ACTIVATIONS,
    create_random_network,
)
from support.external_tools import EXAMPLES_DIRECTORY
from support.generated_code import load_module
from torch.autograd.functional import jacobian

import chalknet
from chalknet import Activation, ChalknetError, Dense, Network, Scaling

DIFFERENTIABLE_ACTIVATIONS = [
    name for name in torch_oracle.ACTIVATIONS if name not in DISCONTINUOUS_ACTIVATIONS
]
REQUIRED_ACTIVATIONS = {"binary_cross_entropy": "sigmoid", "cross_entropy": "softmax"}
#: One notation for each layout.
LAYOUTS = ["ng", "theta", "goodfellow", "bishop", "d2l", "pytorch"]


def generate_batch(net, row_count=5, seed=0):
    generator = np.random.default_rng(seed)
    sizes = net.model.sizes
    y = generator.dirichlet(np.ones(sizes[-1]), row_count)
    return generator.normal(size=(row_count, sizes[0])), y


def assert_gradients_close(loss, gradients, expected):
    assert loss == pytest.approx(expected[0], rel=1e-10, abs=1e-10)
    assert gradients.keys() == expected[1].keys()
    for name, array in expected[1].items():
        assert np.shape(gradients[name]) == array.shape
        np.testing.assert_allclose(gradients[name], array, 1e-10, 1e-10, err_msg=name)


@pytest.mark.parametrize("case_index", range(2 * len(DIFFERENTIABLE_ACTIVATIONS)))
def test_activations_losses_and_layouts_agree_with_autograd(case_index):
    """Each activation occurs twice, and each pair of a loss and a layout at least once."""
    activation = DIFFERENTIABLE_ACTIVATIONS[case_index % len(DIFFERENTIABLE_ACTIVATIONS)]
    layout_index, loss_index = divmod(case_index, len(torch_oracle.LOSSES))
    loss = list(torch_oracle.LOSSES)[loss_index]
    layers = [Dense(4, activation), Dense(2, REQUIRED_ACTIVATIONS.get(loss, activation))]
    net = Network(3, layers, loss=loss).initialized(3)
    x, y = generate_batch(net)
    expected = torch_oracle.compute_gradients(net, x, y)
    assert_gradients_close(*net.gradients(x, y)[:2], expected)
    module = load_module(net, notation=LAYOUTS[layout_index % len(LAYOUTS)], backward=True)
    assert_gradients_close(*module["gradients"](x, y), expected)


@pytest.mark.parametrize("seed", range(6))
def test_random_networks_with_weight_decay(seed):
    net = create_random_network(
        seed, SMOOTH_ACTIVATIONS + NONSMOOTH_ACTIVATIONS, max_width=6, max_depth=4
    ).replace(weight_decay=0.03)
    x, y = generate_batch(net, seed=seed)
    x /= 3  # PyTorch's GELU is exactly 0 in its far tail, which would put a ReLU on its breakpoint.
    expected = torch_oracle.compute_gradients(net, x, y)
    assert_gradients_close(*net.gradients(x, y)[:2], expected)
    for style in ("loops", "vector", "batch"):
        module = load_module(net, style, notation=LAYOUTS[seed], backward=True)
        assert_gradients_close(*module["gradients"](x.tolist(), y.tolist()), expected)


@pytest.mark.parametrize("seed", range(6))
def test_the_jacobian_agrees_with_autograd(seed):
    net = create_random_network(seed, SMOOTH_ACTIVATIONS + NONSMOOTH_ACTIVATIONS)
    if seed % 3 == 0:
        net = net.replace(input_scaling=Scaling(1, 2), output_scaling=Scaling(3, -4))
    x = generate_batch(net, 2)[0]
    for row, actual in zip(x, net.jacobian(x), strict=True):
        expected = jacobian(
            lambda v: torch_oracle.run_forward(net, v)[1], torch_oracle.to_torch_tensor(row)
        )
        np.testing.assert_allclose(actual, expected.detach(), 1e-10, 1e-12)


def test_gradients_pass_through_scalings():
    scalings = {"input_scaling": Scaling([1, 2], [3, 4]), "output_scaling": Scaling([5, 6], [7, 8])}
    net = Network(2, [Dense(3), Dense(2, "identity")], **scalings).initialized(0)
    x, y = generate_batch(net)
    assert_gradients_close(*net.gradients(x, y)[:2], torch_oracle.compute_gradients(net, x, y))


@pytest.mark.parametrize(
    "name", [*NONSMOOTH_ACTIVATIONS, "max(0, z)", "max(-1, min(1, z))", "z / (1 + abs(z))"]
)
def test_derivatives_at_breakpoints_follow_pytorch(name):
    net = Network(1, [Dense(3, name, [[1], [1], [1]], [0, 1, -1])], loss="absolute_error")
    for y in ([[5, 5, 5]], net([[0]])):
        assert_gradients_close(
            *net.gradients([[0]], y)[:2], torch_oracle.compute_gradients(net, [[0]], y)
        )


@pytest.mark.parametrize(("loss", "activation"), REQUIRED_ACTIVATIONS.items())
def test_cross_entropies_stay_finite_when_saturated(loss, activation):
    net = Network(1, [Dense(2, "identity", [[1], [-1]], False), Activation(activation)], loss=loss)
    x, y = [[1000], [-1000]], [[0, 1], [0, 1]]
    assert_gradients_close(*net.gradients(x, y)[:2], torch_oracle.compute_gradients(net, x, y))


def test_float32_stays_float32():
    net = chalknet.load("3-4-2", activation="gelu,softmax").replace(weight_decay=0.1).initialized(0)
    x, y = generate_batch(net)
    actual = net.gradients(x.astype(np.float32), y)
    arrays = (actual.loss, *actual.gradients.values(), net.jacobian(x.astype(np.float32)))
    assert {array.dtype for array in arrays} == {np.dtype(np.float32)}


def test_a_flat_list_holds_one_target_for_each_example():
    net = Network(1, [Dense(1, "identity", [[1]], False)])
    assert net.gradients([[1], [2]], [1, 2]).loss == 0
    assert net.gradients(np.array([[1], [2]]), np.array([1, 2])).loss == 0


@pytest.mark.parametrize("y", [["b", "c"], [1, 2], np.array([1, 2]), [[0, 1, 0], "c"]])
def test_targets_may_be_classes(y):
    net = Network(2, [Dense(3, "softmax")], classes=["a", "b", "c"]).initialized(0)
    x = [[1, 2], [3, -4]]
    assert_gradients_close(
        *net.gradients(x, y)[:2], torch_oracle.compute_gradients(net, x, [[0, 1, 0], [0, 0, 1]])
    )


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[0, 1, 0]], "2 rows of 3"),
        ([0, 1, 0], "2 rows of 3"),
        ([[0], [1]], "3 outputs"),
        ([0, 3], "from 0 to 2"),
        ([[1, 1, 0], [0, 0, 1]], "add up to 1"),
        ([0, float("nan")], "not a finite"),
    ],
)
def test_targets_never_broadcast(y, message):
    with pytest.raises(ChalknetError, match=message):
        Network(2, [Dense(3, "softmax")]).initialized(0).gradients([[1, 2], [3, 4]], y)


def test_exact_gradients():
    net = Network(2, [Dense(1, "identity", [["1/3", 0.5]], [0])], loss="squared_error")
    actual = net.gradients([[1, 2], [0, 1]], [1, 0], exact=True)
    assert actual.loss == sympy.Rational(13, 72)
    assert actual.gradients["W1"].tolist() == [[sympy.Rational(1, 3), sympy.Rational(7, 6)]]


@pytest.mark.parametrize("freeze", [(), ("W1", "b2")])
def test_training_agrees_with_pytorchs_sgd(freeze):
    net = (
        chalknet.load("3-4-2", activation="tanh,softmax").replace(weight_decay=0.01).initialized(0)
    )
    x, y = generate_batch(net)
    values = torch_oracle.to_torch_parameters(net)
    losses = []
    optimizer = torch.optim.SGD([v for name, v in values.items() if name not in freeze], 0.3)
    for _ in range(20):
        optimizer.zero_grad()
        (loss := torch_oracle.compute_cost(net, x, y, values)).backward()
        optimizer.step()
        losses.append(loss.item())
    trained = net.train(x, y, steps=20, learning_rate=0.3, freeze=freeze)
    np.testing.assert_allclose(trained.losses[:-1], losses, 1e-10)
    for name, array in trained.network.parameters.items():
        np.testing.assert_allclose(array, values[name].detach(), 1e-10)
    assert trained.network.model.dtype == "float64"


@pytest.mark.parametrize("seed", range(2))
def test_xor_trains_from_a_seed(seed):
    net = (
        chalknet.load(EXAMPLES_DIRECTORY / "xor-untrained.toml")
        .initialized(seed)
        .train(steps=2000)
        .network
    )
    assert net([[0, 0], [0, 1], [1, 0], [1, 1]])[:, 0] == pytest.approx([0, 1, 1, 0], abs=0.05)


def test_divergence_stops_with_a_message():
    net = chalknet.load("1-1", activation="linear").initialized(0)
    with pytest.raises(ChalknetError, match=r"diverged.*Lower the learning rate"):
        net.train([[10]], [1], steps=1000, learning_rate=1)


def test_the_perceptron_rule_by_hand():
    """Only (1, 1) is wrong, so each parameter gains 0.2 · 1 / 4."""
    trained = chalknet.load(EXAMPLES_DIRECTORY / "perceptron.toml").train(steps=1).network
    assert trained.parameters["W1"].tolist() == [[0.15, 0.25]]
    assert trained.parameters["b1"].tolist() == [-0.25]


@pytest.mark.parametrize("dtype", [None, "float64"])
@pytest.mark.parametrize(("name", "low"), [("step", 0), ("threshold", 0), ("sign", -1)])
def test_a_perceptron_learns_and(name, low, dtype):
    x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [low, low, low, 1]
    net = chalknet.load("2-1", activation=name).replace(dtype=dtype).initialized(0)
    assert net.train(x, y, steps=200).network(x)[:, 0].tolist() == y


def test_deeper_threshold_networks_say_why_they_cannot_learn():
    net = chalknet.load("2-2-1", activation="step,sigmoid").initialized(0)
    with pytest.raises(ChalknetError, match=r"layer 1's activation step is flat.*single layer"):
        net.train([[1, 1]], [1], steps=1)


def test_an_exact_tie_at_a_breakpoint_has_pytorchs_derivative_in_every_command():
    """Floats would put 0.1 + 0.2 − 0.3 above the breakpoint."""
    net = Network(2, [Dense(1, "relu", [[0.1, 0.2]], [-0.3])])
    assert net.gradients([1, 1], [1]).gradients["W1"].tolist() == [[0, 0]]
    assert net.jacobian([1, 1]).tolist() == [[0, 0]]
    assert net.train([1, 1], [1], steps=1).network.parameters["W1"].tolist() == [[0.1, 0.2]]
    linear = Network(2, [Dense(1, "identity", [[0.1, 0.2]], False)], loss="absolute_error")
    assert linear.gradients([1, 1], [0.3]).gradients["W1"].tolist() == [[0, 0]]


@pytest.mark.parametrize("name", ["exp(z) / (1 + exp(z))", "z * tanh(softplus(z))"])
def test_a_users_formula_has_its_derivative_in_the_tails(name):
    net = Network(1, [Dense(1, name, [[1]], [0])])
    x = [[-1000], [1000]]
    assert_gradients_close(
        *net.gradients(x, [0, 0])[:2], torch_oracle.compute_gradients(net, x, [[0], [0]])
    )


def test_exact_gradients_keep_a_fraction_among_the_inputs():
    net = Network(1, [Dense(1, "identity", [[3]], [-1])])
    assert net.gradients(["1/3"], [0], exact=True).gradients["b1"].tolist() == [0]


def test_a_number_is_not_a_class_for_a_regressor():
    with pytest.raises(ChalknetError, match="3 outputs"):
        chalknet.load("2-3", activation="linear").initialized(0).gradients([[1, 2]], [2])


def test_targets_from_a_data_frame_are_matched_by_name():
    net = Network(1, [Dense(2, "identity", [[1], [2]], False)], outputs=["a", "b"])
    assert net.gradients([[1], [3]], pd.DataFrame({"b": [2, 6], "a": [1, 3]})).loss == 0


@pytest.mark.parametrize(
    ("activation", "x", "y", "message"),
    [
        ("linear", [[5]], [1], "diverged"),
        ("linear", np.array([[1], [np.nan]]), [1, 0], "row 2, entry 1: nan"),
        ("sign", [[1], [2]], [1, 0], "outputs -1 or 1"),
    ],
)
def test_training_errors_name_the_cause(activation, x, y, message):
    with pytest.raises(ChalknetError, match=message):
        chalknet.load("1-1", activation=activation).initialized(0).train(x, y, steps=8)


def test_freezing_for_one_run_is_not_saved():
    net = chalknet.load("1-1").initialized(0)
    assert net.train([1], [1], steps=1, freeze="W1").network.model.frozen == ()
