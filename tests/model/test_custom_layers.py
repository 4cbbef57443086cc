"""A layer that is only index equations gets correct values, gradients, code and notes."""

from contextlib import nullcontext
from typing import ClassVar

import numpy as np
import pytest
import torch
from attrs import frozen
from support.rendered_notes import skip_readback

from chalknet import ChalknetError, Dense, Network, Scaling
from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation
from chalknet.ir.roles import Role
from chalknet.ir.selection import IndexMax
from chalknet.ir.sums import IndexSum
from chalknet.model.layers.base import Layer
from chalknet.model.layers.fields import Weights, parse_weights
from chalknet.model.named_field import named_field


@frozen
class TimesFirst(Layer):
    type = "times_first"

    def build_equations(self, inputs, scope):
        (x,) = inputs
        (i,) = x.get_generic_entry().subscripts
        return (Equation(scope.create_output(x.axes)[i], x[i] * x[1]),)

    def evaluate_in_torch(self, x, parameters):
        return x * x[..., :1]


@frozen
class MinusMaximum(Layer):
    type = "minus_maximum"

    def build_equations(self, inputs, scope):
        (x,) = inputs
        (i,) = x.get_generic_entry().subscripts
        j = Index("j", i.axis)
        return (Equation(scope.create_output(x.axes)[i], x[i] - IndexMax(x[j], j)),)

    def evaluate_in_torch(self, x, parameters):
        return x - x.max(-1, keepdim=True).values


@frozen
class DiagonalGain(Layer):
    type = "diagonal_gain"
    parameter_fields: ClassVar = {"g": "weights"}

    weights: Weights = named_field(default=None, converter=parse_weights)

    def build_equations(self, inputs, scope):
        (x,) = inputs
        (i,) = x.get_generic_entry().subscripts
        g = scope.create_parameter("g", (i.axis, i.axis))
        return (Equation(scope.create_output(x.axes)[i], g[i, i] * x[i]),)

    def evaluate_in_torch(self, x, parameters):
        return parameters["g2"].diagonal() * x


@frozen
class GraphConvolution(Layer):
    type = "graph_convolution"
    parameter_fields: ClassVar = {"A": "adjacency", Role.WEIGHT: "weights"}

    adjacency: Weights = named_field(default=None, converter=parse_weights)
    weights: Weights = named_field(default=None, converter=parse_weights)

    def build_equations(self, inputs, scope):
        (x,) = inputs
        t, i = x.get_generic_entry().subscripts
        u, j = Index("u", t.axis), Index("j", i.axis)
        adjacency = scope.create_parameter("A", (t.axis, t.axis))
        w = scope.create_parameter(Role.WEIGHT, (i.axis, i.axis))
        value = IndexSum(IndexSum(adjacency[t, u] * x[u, j] * w[i, j], j), u)
        return (Equation(scope.create_output(x.axes)[t, i], value),)

    def evaluate_in_torch(self, x, parameters):
        return parameters["A2"] @ x @ parameters["W2"].T


@frozen
class Cubic(Layer):
    """a = v ⊙ x + x, with an intermediate v = x² that is called `name`."""

    type = "cubic"

    stem: str

    def build_equations(self, inputs, scope):
        (x,) = inputs
        (i,) = x.get_generic_entry().subscripts
        square = scope.create_tensor(self.stem, x.axes)
        return (
            Equation(square[i], x[i] ** 2),
            Equation(scope.create_output(x.axes)[i], square[i] * x[i] + x[i]),
        )

    def evaluate_in_torch(self, x, parameters):
        return x**3 + x


@frozen
class Bottleneck(Layer):
    """A block that nests two dense layers, and two layers that both define `u`."""

    type = "bottleneck"
    parameter_fields: ClassVar = {Role.WEIGHT: "weights"}
    parts: ClassVar = {"down": "down", "up": "up"}

    weights: Weights = named_field(default=None, converter=parse_weights)

    def build_equations(self, inputs, scope):
        sublayers = [
            (Dense(2, "tanh", bias=False), scope.nest("down")),
            (Cubic("u"), scope.nest("first")),
            (Dense(3, "tanh", bias=False), scope.nest("up")),
            (Cubic("u"), scope.nest("second").with_output_of(scope)),
        ]
        equations = ()
        for layer, nested_scope in sublayers:
            equations += layer.build_equations(inputs, nested_scope)
            inputs = [equations[-1].tensor]
        return equations

    def evaluate_in_torch(self, x, parameters):
        for name in ("W_down2", "W_up2"):
            x = torch.tanh(x @ parameters[name].T)
            x = x**3 + x
        return x


def build_network(layers, input_shape):
    scaling = Scaling(offset=1, scale=2)
    return Network(input_shape, [Dense(3, "tanh"), *layers], input_scaling=scaling).initialized(0)


@pytest.mark.parametrize(
    ("layers", "input_shape"),
    [
        pytest.param([TimesFirst()], [2], id="constant subscript"),
        pytest.param([MinusMaximum()], [2], id="maximum"),
        pytest.param([DiagonalGain()], [2], id="repeated subscript"),
        pytest.param([GraphConvolution()], [4, 2], id="double sum"),
        pytest.param([Cubic("scale"), Cubic("z"), Cubic("dz")], [2], id="names of roles"),
        pytest.param([Cubic("u"), Cubic("u")], [2], id="one name in two layers"),
        pytest.param([Bottleneck()], [2], id="nested scopes"),
    ],
)
def test_values_gradients_check_and_notes_agree_with_pytorch(layers, input_shape):
    net = build_network(layers, input_shape)
    generator = np.random.default_rng(0)
    x = generator.normal(size=(5, *input_shape)).round(1)
    y = generator.normal(size=(5, *input_shape[:-1], 3)).round(1)
    parameters = {name: torch.tensor(a, requires_grad=True) for name, a in net.parameters.items()}
    expected = torch.tanh((torch.tensor(x) - 1) / 2 @ parameters["W1"].T + parameters["b1"])
    for layer in layers:
        expected = layer.evaluate_in_torch(expected, parameters)
    loss = ((expected - torch.tensor(y)) ** 2).sum() / 2 / len(x)
    loss.backward()

    np.testing.assert_allclose(net(x), expected.detach(), 1e-12)
    result = net.gradients(x, y)
    assert result.loss == pytest.approx(loss.item(), rel=1e-12)
    for name, parameter in parameters.items():
        np.testing.assert_allclose(result.gradients[name], parameter.grad, 1e-10, 1e-14)
    # `notes` runs the check, and raises if it fails.
    has_readback = isinstance(layers[0], (MinusMaximum, DiagonalGain))
    with nullcontext() if has_readback else skip_readback():
        notes = net.notes(backward=True, input=x[0], target=y[0])
        latex = notes.latex()
    assert layers[0].type.replace("_", " ") in latex
    true_values = [float(equation.rhs) for equation in notes.sympy[-expected[0].numel() :]]
    np.testing.assert_allclose(true_values, expected[0].detach().ravel(), 1e-12, 1e-14)


def test_constant_subscript_reads_that_entry():
    assert Network(3, [TimesFirst()])([2, 3, 5]).tolist() == [4, 6, 10]


def test_double_sum_prints_as_two_matrix_products():
    latex = build_network([GraphConvolution()], [4, 2]).forward().layer(2).matrices().latex()
    assert latex.endswith(r"^{[2]}\,A^{[1]}\bigl(W^{[2]}\bigr)^{\top}")


@pytest.mark.parametrize(
    ("build_value", "message"),
    [
        (lambda x, i, scope: x[4], "out of range"),
        (lambda x, i, scope: x[Index("j", i.axis)], "index j"),
        (lambda x, i, scope: scope.create_tensor("u", x.axes)[i], "never defined"),
        (lambda x, i, scope: scope.create_parameter("g", x.axes)[i], "parameter_fields"),
    ],
)
def test_invalid_equation_raises_an_error_that_names_the_layer(build_value, message):
    @frozen
    class Invalid(Layer):
        type = "invalid"

        def build_equations(self, inputs, scope):
            (x,) = inputs
            (i,) = x.get_generic_entry().subscripts
            return (Equation(scope.create_output(x.axes)[i], build_value(x, i, scope)),)

    with pytest.raises(ChalknetError, match=f"^layer 2: .*{message}"):
        Network(2, [Dense(3), Invalid()])
