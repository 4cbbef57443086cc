"""Imported activations against their sources, for negative, zero and reversed parameters."""

import math
from functools import partial

import keras
import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper, save
from torch import nn
from torch.nn import functional

import chalknet

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

#: One example per row. Every bound and threshold below is among them.
Z = np.array([-30, -6, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 6, 30, np.nan])[:, None]
LOGITS = np.array([[50, 1, -50], [500, 0, -500]], np.float32)
LOG_PROBABILITIES = [[0, -49, -100], [0, -500, -1000]]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def assert_matches_autograd(net, function, tolerance):
    z = torch.tensor(Z, requires_grad=True)
    expected = function(z)
    expected.sum().backward()
    np.testing.assert_allclose(net(Z), expected.detach(), tolerance, tolerance)
    np.testing.assert_allclose(net.jacobian(Z[:-1])[:, 0], z.grad[:-1], tolerance, tolerance)


def save_onnx(directory, nodes, unit_count, constants=None):
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", unit_count]) for n in "xy")
    tensors = [numpy_helper.from_array(np.float32(v), k) for k, v in (constants or {}).items()]
    graph = helper.make_graph(nodes, "graph", [x], [y], tensors)
    path = directory / "model.onnx"
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    return path


TORCH_FUNCTIONS = {
    **{f"celu({a})": partial(functional.celu, alpha=a) for a in (-2, 0.5)},
    **{f"elu({a})": partial(functional.elu, alpha=a) for a in (-2, 0, math.sqrt(2))},
    **{
        f"leaky_relu({a})": partial(functional.leaky_relu, negative_slope=a)
        for a in (-2, 1, math.sqrt(2))
    },
    **{
        f"softplus({beta}, {threshold})": partial(
            functional.softplus, beta=beta, threshold=threshold
        )
        for beta, threshold in ((-2, 20), (-2, 1), (0.5, -1))
    },
    **{
        f"clamp({low}, {high})": partial(torch.clamp, min=low, max=high)
        for low, high in ((-1, 2), (0, None), (None, 0), (1, 1), (2, -1))
    },
    "hardtanh": partial(functional.hardtanh, min_val=-1, max_val=2),
    "threshold": partial(functional.threshold, threshold=-1, value=2),
    "relu6": functional.relu6,
    "hardswish": functional.hardswish,
    "hardsigmoid": functional.hardsigmoid,
    "maximum": lambda z: torch.maximum(z, torch.tensor(0.0)),
    "minimum": lambda z: torch.minimum(z, z * 0.5),
}


@pytest.mark.parametrize("name", TORCH_FUNCTIONS)
def test_torch_values_and_derivatives(name):
    function = TORCH_FUNCTIONS[name]
    assert_matches_autograd(chalknet.load(Apply(function), inputs=1), function, 1e-7)


@pytest.mark.parametrize("extremum", [torch.maximum, torch.minimum])
def test_nonlinear_extremum_has_values_but_no_derivatives(extremum):
    def function(z):
        return extremum(z, z**3)

    z = torch.ones(1, requires_grad=True)
    # The operands tie at z = 1, with the derivatives 1 and 3.
    assert torch.autograd.grad(function(z), z)[0] == 2
    net = chalknet.load(nn.Sequential(Apply(function), nn.Linear(1, 1)).double(), inputs=1)
    with pytest.raises(chalknet.ChalknetError, match=f"layer 1 applies torch.{extremum.__name__}"):
        net.gradients([1], [0])
    net = chalknet.load(Apply(function), inputs=1)
    np.testing.assert_allclose(net(Z), function(torch.tensor(Z)))
    with pytest.raises(chalknet.ChalknetError, match="averages at a tie"):
        net.jacobian([1])


KERAS_LAYERS = {
    **{
        f"ReLU{options}": partial(keras.layers.ReLU, *options)
        for options in ((2, 0, 0), (6, 0.5, 0), (6, 0, 1), (1, 2, 2), (0, 0.5, 0), (None, 0.5, 1))
    },
    "ELU(-2)": partial(keras.layers.ELU, -2.0),
    **{
        name: partial(keras.layers.Activation, name)
        for name in ("hard_tanh", "hard_sigmoid", "hard_silu")
    },
}


@pytest.mark.parametrize("name", KERAS_LAYERS)
def test_keras_values_and_derivatives(name, tmp_path):
    model = keras.Sequential([keras.Input((1,)), KERAS_LAYERS[name]()])
    model.save(tmp_path / "model.keras")
    net = chalknet.load(tmp_path / "model.keras")
    # Keras's own threshold turns NaN into 0. Adding 0 * z restores it.
    assert_matches_autograd(net, lambda z: model(z) + 0 * z, 1e-6)


@pytest.mark.parametrize(
    ("operator", "attributes", "constants"),
    [
        ("Celu", {"alpha": -2.0}, {}),
        ("Elu", {"alpha": -2.0}, {}),
        ("LeakyRelu", {"alpha": -2.0}, {}),
        ("Selu", {"alpha": 2.0, "gamma": -0.5}, {}),
        ("HardSigmoid", {"alpha": -0.5, "beta": 2.0}, {}),
        ("ThresholdedRelu", {"alpha": -1.0}, {}),
        ("Clip", {}, {"low": 2, "high": -1}),
    ],
)
def test_onnx_values(operator, attributes, constants, tmp_path):
    node = helper.make_node(operator, ["x", *constants], ["y"], **attributes)
    path, z = save_onnx(tmp_path, [node], 1, constants), Z[:-1].astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": z})
    np.testing.assert_allclose(chalknet.load(path)(z), expected, 1e-6, 1e-6)


def test_a_zero_divisor_is_refused_by_name(get_load_error):
    assert "Softplus's beta is 0" in get_load_error(nn.Sequential(nn.Linear(1, 1), nn.Softplus(0)))


def test_every_form_of_log_softmax_becomes_the_activation(tmp_path):
    keras_model = keras.Sequential([keras.Input((3,)), keras.layers.Activation("log_softmax")])
    keras_model.save(tmp_path / "model.keras")
    nets = [
        chalknet.load(nn.LogSoftmax(1), inputs=3),
        chalknet.load(Apply(lambda z: z.softmax(-1).log()), inputs=3),
        chalknet.load(tmp_path / "model.keras"),
    ]
    separate = [helper.make_node("Softmax", ["x"], ["p"]), helper.make_node("Log", ["p"], ["y"])]
    for nodes in ([helper.make_node("LogSoftmax", ["x"], ["y"])], separate):
        nets.append(chalknet.load(save_onnx(tmp_path, nodes, 3)))
    for net in nets:
        assert [layer.activation.text for layer in net.layers] == ["log_softmax"]
        np.testing.assert_allclose(net(LOGITS), LOG_PROBABILITIES, atol=1e-20)
