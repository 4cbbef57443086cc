"""`net.hessian` and `net.laplacian` against `torch.func.hessian`."""

import numpy as np
import pytest
import torch
from support.layer_families import generate_data, run_torch_forward
from support.torch_oracle import to_torch_tensor
from torch.autograd.functional import jacobian
from torch.func import hessian

import chalknet as cn


def get_torch_parameters(net):
    return {name: to_torch_tensor(array) for name, array in net.parameters.items()}


def differentiate_twice(function):
    """For a function that creates modules, which `torch.func` forbids."""
    return lambda x: jacobian(lambda u: jacobian(function, u, create_graph=True), x)


def assert_hessians_match(net, function, x, transform=hessian):
    expected = np.array([transform(function)(to_torch_tensor(row)).numpy() for row in x])
    np.testing.assert_allclose(net.hessian(x), expected, atol=1e-11)
    size = x[0].size
    traces = np.trace(expected.reshape(*net(x).shape, size, size), axis1=-2, axis2=-1)
    np.testing.assert_allclose(net.laplacian(x), traces, atol=1e-11)


def assert_chain_matches(net, transform=hessian):
    net = net.initialized(0)
    values = get_torch_parameters(net)
    x, _ = generate_data(net, 2)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        assert_hessians_match(
            net, lambda x: run_torch_forward(net, x[None], values)[0], x, transform
        )


@pytest.mark.parametrize(
    "activation",
    ["sigmoid", "relu", "elu", "gelu", "silu", "softplus", "log_softmax", "z * tanh(softplus(z))"],
)
def test_dense_layers(activation):
    layers = [cn.Dense(4, "tanh"), cn.Dense(3, activation), cn.Dense(2, "softmax")]
    assert_chain_matches(cn.Network(3, layers))


@pytest.mark.parametrize(
    ("inputs", "layers"),
    [
        ([2, 4, 4], [cn.Conv2D(2, 2, "tanh", stride=2, padding=1), cn.MaxPool(2, 1), cn.Flatten()]),
        ([1, 6], [cn.Conv1D(2, 2, "tanh", dilation=2), cn.AvgPool(2)]),
        ([3, 2], [cn.LSTM(2), cn.RNN(3), cn.LastStep()]),
        ([3, 2], [cn.GRU(2), cn.MeanStep()]),
        ([3, 4], [cn.Positions(), cn.Attention(2, causal=True), cn.Residual(), cn.LayerNorm()]),
        ([2, 3], [cn.Transformer(3, 1, "gelu")]),
    ],
)
def test_images_and_sequences(inputs, layers):
    assert_chain_matches(cn.Network(inputs, layers), differentiate_twice)


@pytest.mark.parametrize(
    ("equations", "function"),
    [
        ("a[i] = x[i] / sqrt(mean[j](x[j]^2))", lambda x: x / x.square().mean().sqrt()),
        ("a = logsumexp[j](x[j]^2) * max[j](x[j])", lambda x: (x**2).logsumexp(0) * x.max()),
        ("a = sum[k](softmax[k](x[k] * x[1]) * x[k])", lambda x: (x * x[0]).softmax(0) @ x),
        (
            "a[i] = max(x[i], 0)^3 + (x[i]^2 * x[2] if x[i] < 0 else abs(x[i] - 9)^1.5)",
            lambda x: x.relu() ** 3 + torch.where(x < 0, x**2 * x[1], (x - 9).abs() ** 1.5),
        ),
        (
            "h[t] = sin(h[t - 1] * x[t] + x[t]); a = h[3]",
            lambda x: torch.sin(torch.sin(torch.sin(x[0]) * x[1] + x[1]) * x[2] + x[2]),
        ),
        ("a[i] = 2 * x[i]", lambda x: 2 * x),
    ],
)
def test_typed_layers(equations, function):
    x = np.array([[0.3, -1.2, 0.8], [-0.5, 0.4, 2.0]])
    assert_hessians_match(cn.Network(3, [cn.EquationLayer(equations)]), function, x)


def test_several_inputs_and_outputs_nest_as_in_torch():
    layers = [
        cn.EquationLayer("a[i] = sin(u[i] * t)", name="wave", inputs=["u", "t"]),
        cn.StopGradient(name="constant"),
        cn.EquationLayer("a = sum[i](constant[i] * u[i]^3)", name="sum", inputs=["constant", "u"]),
    ]
    net = cn.Network({"u": 2, "t": []}, layers, output_layers=["wave", "sum"])
    functions = (lambda u, t: (u * t).sin(), lambda u, t: (u * t).sin().detach() @ u**3)
    point = [0.5, -2.0], 0.7
    for blocks, function in zip(net.hessian(point), functions, strict=True):
        expected = hessian(function, argnums=(0, 1))(*map(to_torch_tensor, point))
        for row, column in np.ndindex(2, 2):
            assert blocks[row][column].shape == expected[row][column].shape
            np.testing.assert_allclose(blocks[row][column], expected[row][column], atol=1e-13)


def test_a_batch_of_any_size_gives_each_example_its_own_hessian():
    net = cn.Network(2, [cn.Dense(300, "tanh"), cn.Dense(2, "identity")]).initialized(0)
    x = np.random.default_rng(0).normal(size=(1500, 2))
    hessians = net.hessian(x)
    for row in (0, 700, 1499):
        np.testing.assert_allclose(hessians[row], net.hessian(x[row]), atol=1e-13)
    assert net.hessian(x[:0]).shape == (0, 2, 2, 2)
    assert net.hessian(x[:3].astype(np.float32)).dtype == np.float32


def test_equations_take_their_sizes_from_the_input():
    np.testing.assert_allclose(cn.load("f = sum[i](x[i]^3)").hessian([1, 2]), [[6, 0], [0, 12]])


def test_a_typed_logsumexp_does_not_overflow():
    net = cn.Network(3, [cn.EquationLayer("a = logsumexp[j](x[j])")])
    np.testing.assert_allclose(net.hessian([800, 800, -800])[0], [0.25, -0.25, 0])


def test_nan_stays_nan_and_token_ids_are_refused():
    net = cn.Network(2, [cn.Dense(2, "relu")]).initialized(0)
    assert np.isnan(net.hessian([np.nan, 1])).all()
    with pytest.raises(cn.ChalknetError, match="token ids"):
        cn.Network(3, [cn.Embedding(5, 2)]).initialized(0).hessian([0, 1, 2])
