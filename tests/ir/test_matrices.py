import pytest
from support.sample_equations import EXAMPLES, INPUTS, UNITS, b, w, x
from sympy import Integer

from chalknet.ir.array_nodes import Einsum, EinsumPattern
from chalknet.ir.layout import Layout
from chalknet.ir.matrices import (
    Broadcast,
    MatMul,
    OuterProduct,
    ReduceSum,
    ShapeMismatchError,
    Slice,
    Transpose,
    get_axes,
)
from chalknet.ir.nodes import Payload

W, X, B = Slice.from_tensor(w, (0, 1)), Slice.from_tensor(x, (0,)), Slice.from_tensor(b, (0,))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (Transpose(W), (INPUTS, UNITS)),
        (MatMul(W, X) + B, (UNITS,)),
        (MatMul(X, X), ()),
        (OuterProduct(B, X) * W, (UNITS, INPUTS)),
        (ReduceSum(W, Integer(0)), (INPUTS,)),
        (Broadcast(B, Integer(0), Payload(EXAMPLES)), (EXAMPLES, UNITS)),
        (Einsum(Payload(EinsumPattern(("ij", "j"), "ji")), W, X), (INPUTS, UNITS)),
    ],
)
def test_axes_are_inferred(expression, expected):
    assert get_axes(expression) == expected


@pytest.mark.parametrize(
    "build",
    [
        lambda: MatMul(W, B),
        lambda: get_axes(X + B),
        lambda: Einsum(Payload(EinsumPattern(("ij", "j"), "i")), W, B),
    ],
)
def test_mismatched_sizes_are_rejected(build):
    with pytest.raises(ShapeMismatchError):
        build()


@pytest.mark.parametrize(
    ("layout", "tensor", "expected"),
    [
        (Layout(), w, (0, 1)),
        (Layout(weights="columns"), w, (1, 0)),
        (Layout(), x.with_leading_axis(EXAMPLES), (1, 0)),
        (Layout(examples="rows"), x.with_leading_axis(EXAMPLES), (0, 1)),
    ],
)
def test_a_layout_orders_the_axes(layout, tensor, expected):
    assert layout.get_axis_order(tensor) == expected
