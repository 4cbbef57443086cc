"""A layer's kind follows from its equations, not from its `type` or the names that it uses."""

from typing import ClassVar

import pytest
from attrs import field, frozen
from support.equation_check import check_equations
from support.rendered_notes import list_section_names, render_latex

import chalknet
from chalknet import Dense, Network
from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum
from chalknet.model.activation_formulas import parse_activation
from chalknet.model.layers.base import Layer
from chalknet.model.layers.fields import parse_weights
from chalknet.model.named_field import named_field
from chalknet.model.structure import get_layer_kind


@frozen
class Affine(Layer):
    """A dense layer with its own type, fields, field order and axis name, or a `variant` of one."""

    type = "affine"
    parameter_fields: ClassVar = {Role.BIAS: "offsets", Role.WEIGHT: "matrix"}

    width: int
    activation: object = field(converter=parse_activation)
    variant: str = ""
    letters: str = "ij"
    offsets: object = named_field(default=None, converter=parse_weights)
    matrix: object = named_field(default=None, converter=parse_weights)

    def build_equations(self, inputs, scope):
        (x,) = inputs
        i = Index(self.letters[0], scope.create_axis("width", self.width))
        j = Index(self.letters[1], x.axes[0])
        is_transposed = self.variant == "transposed"
        subscripts = (j, i) if is_transposed else (i, j)
        w = scope.create_parameter(Role.WEIGHT, [index.axis for index in subscripts])
        b = scope.create_parameter(Role.BIAS, [i.axis])
        z = scope.create_tensor(Role.PRE_ACTIVATION, [i.axis])
        power = 2 if self.variant == "squared input" else 1
        sign = -1 if self.variant == "subtracted bias" else 1
        gain = 2 if self.variant == "scaled output" else 1
        return (
            Equation(z[i], sign * b[i] + IndexSum(x[j] ** power * w[subscripts], j)),
            Equation(scope.create_output(z.axes)[i], gain * self.activation(z[i], along=i)),
        )


def wrap_layer(layer):
    """Return a layer of an unrelated class that has the equations of `layer`."""

    class Wrapper(Layer):
        type = "wrapper"
        parameter_fields, parts = layer.parameter_fields, layer.parts
        weights = recurrent_weights = bias = recurrent_bias = None
        input_kind, function = layer.input_kind, layer.function
        build_equations, select_inputs = layer.build_equations, layer.select_inputs

    return Wrapper()


def get_last_kind(inputs, layers):
    return get_layer_kind(Network(inputs, layers).model.nodes[-1])


@pytest.mark.parametrize("last_activation", ["sigmoid", "softmax"])
def test_a_custom_layer_with_dense_equations_gets_the_whole_dense_lesson(last_activation):
    weights, biases = [[[1, -2], [0.5, 1]], [[2, 1], [-1, 0.5]]], [[0.5, -1], [1, 0.25]]
    settings = list(zip(["tanh", last_activation], weights, biases, strict=True))
    built_in, custom = (
        Network(2, layers).with_examples([[1, -0.5], [2, 1]], [[1, 0], [0, 1]])
        for layers in (
            [Dense(2, g, w, b) for g, w, b in settings],
            [Affine(2, g, matrix=w, offsets=b) for g, w, b in settings],
        )
    )
    names = list_section_names(built_in, backward=True)
    assert list_section_names(custom, backward=True) == names
    assert {"neuron", "stack", "general", "chain", "transpose", "training"} <= set(names)
    # The code listings name their sizes after the axes.
    names = [name for name in names if name not in ("code", "backward-code")]
    assert render_latex(custom, names) == render_latex(built_in, names)
    assert custom.check() if last_activation == "softmax" else check_equations(custom)


def test_the_letters_of_indices_do_not_matter():
    assert get_last_kind(2, [Affine(2, "softmax", letters="ji")]) == "dense"


@pytest.mark.parametrize(
    "variant", ["transposed", "squared input", "subtracted bias", "scaled output"]
)
def test_other_equations_are_not_dense(variant):
    assert get_last_kind(2, [Dense(2), Affine(2, "tanh", variant)]) is None


def test_an_inherited_type_does_not_select_sections():
    class Doubled(Dense):
        def build_equations(self, inputs, scope):
            z, a = super().build_equations(inputs, scope)
            return z, a._replace(value=2 * a.value)

    names = list_section_names(Network(2, [Doubled(2)]))
    assert "neuron" not in names
    assert "forward" in names


@pytest.mark.parametrize(
    "layer",
    [
        chalknet.Dense(3, "relu", bias=False),
        chalknet.Activation("softmax"),
        chalknet.Residual(),
        chalknet.Positions(),
        chalknet.Flatten(),
        chalknet.LastStep(),
        chalknet.MeanStep(),
        chalknet.RNN(2, "relu"),
        chalknet.GRU(2, recurrent_bias=True),
        chalknet.LSTM(2, bias=False),
    ],
    ids=lambda layer: layer.type,
)
def test_a_wrapped_layer_has_the_kind_of_its_equations(layer):
    assert get_last_kind([3, 2], [Dense(2), wrap_layer(layer)]) == layer.type


@pytest.mark.parametrize(
    ("layer", "sections"),
    [(chalknet.LSTM(2), "recurrence,unrolled,time"), (chalknet.Flatten(), "flatten")],
    ids=["lstm", "flatten"],
)
def test_a_wrapped_layer_gets_the_sections_of_its_kind(layer, sections):
    expected = render_latex(Network([3, 2], [layer]), sections)
    assert render_latex(Network([3, 2], [wrap_layer(layer)]), sections) == expected


def test_a_subclass_has_the_kind_of_its_base_only_with_its_equations():
    class Renamed(chalknet.MaxPool):
        type = "renamed"

    class Negated(chalknet.MaxPool):
        def reduce_window(self, entry, kernel_indices):
            return -super().reduce_window(entry, kernel_indices)

    assert get_last_kind([1, 4, 4], [Renamed(3, stride=1)]) == "max_pool"
    assert get_last_kind([1, 4, 4], [Negated()]) is None
