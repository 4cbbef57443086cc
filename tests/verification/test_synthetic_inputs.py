"""Reduced sizes keep the behaviour of constant, repeated and shifted subscripts."""

from collections.abc import Callable

import pytest
from attrs import frozen
from support.equation_check import check_equations

from chalknet import Dense, Flatten, Network
from chalknet.ir.axes import Axis, Index
from chalknet.ir.equations import Equation
from chalknet.ir.tensors import Tensor, TensorKind
from chalknet.model.layers.base import Layer
from chalknet.verification.synthetic_inputs import AxisSizes


@frozen
class Formula(Layer):
    """a[i] = build_value(x, i), on the input's axis or on a new one of `unit_count`."""

    type = "formula"

    build_value: Callable
    unit_count: int | None = None

    def build_equations(self, inputs, scope):
        (x,) = inputs
        axis = Axis("outputs", self.unit_count) if self.unit_count else x.axes[0]
        return (build_equation(scope.create_output((axis,)), x, self.build_value),)


def build_equation(output, x, build_value):
    i = Index("i", output.axes[0])
    return Equation(output[i], build_value(x, i))


LAYERS = {
    "constant": Formula(lambda x, i: x[i] * x[7]),
    "forward shift": Formula(lambda x, i: x[i] * x[i + 5]),
    "backward shift": Formula(lambda x, i: x[i] * x[i - 4]),
    "difference": Formula(lambda x, i: x[i + 2] - x[i + 1], unit_count=10),
    "stride": Formula(lambda x, i: x[2 * i], unit_count=6),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_custom_layer_on_a_long_axis_passes_the_check(name):
    net = Network(2, [Dense(12, "tanh"), LAYERS[name]])
    report = net.check() if name == "stride" else check_equations(net)
    assert report, report
    assert "at the sizes" in repr(report)


def test_a_constant_subscript_on_a_flattened_axis_passes_the_check():
    report = Network([1, 6, 6], [Flatten(), LAYERS["constant"]]).check(backward=False)
    assert report, report


def compute_reduced_lengths(build_value, input_length, output_length):
    x = Tensor.from_name("x", 0, [Axis("n0", input_length)], TensorKind.INPUT)
    axes = [Axis("n1", output_length)] if output_length else x.axes
    equation = build_equation(Tensor.from_name("a", 1, axes), x, build_value)
    sizes = AxisSizes((equation,), 2)
    return sizes.get_shape(x)[0], sizes.get_shape(equation.tensor)[0]


def test_a_shifted_subscript_reads_an_existing_entry():
    input_length, _ = compute_reduced_lengths(lambda x, i: x[i + 5], 100, None)
    assert 6 <= input_length < 100
    _, output_length = compute_reduced_lengths(lambda x, i: x[i - 4], 100, 100)
    assert 5 <= output_length < 100


def test_a_subscript_that_is_always_in_range_stays_in_range():
    input_length, output_length = compute_reduced_lengths(lambda x, i: x[3 * i + 1], 100, 33)
    assert 3 * output_length + 1 <= input_length < 100


def test_a_repeated_subscript_ties_both_axes():
    gain = Tensor.from_name("g", 1, [Axis("p", 9), Axis("q", 9)], TensorKind.PARAMETER)
    x = Tensor.from_name("x", 0, [Axis("n0", 9)], TensorKind.INPUT)
    equation = build_equation(Tensor.from_name("a", 1, x.axes), x, lambda x, i: gain[i, i] * x[i])
    sizes = AxisSizes((equation,), 2)
    assert sizes.get_shape(gain) == sizes.get_shape(x) * 2
    assert sizes.get_shape(x) < (9,)
