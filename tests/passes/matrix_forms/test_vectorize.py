import pytest
from support.sample_equations import (
    AFFINE,
    INPUTS,
    STEPS,
    UNITS,
    b,
    create_parameter,
    create_variable,
    g,
    h,
    i,
    j,
    p,
    s,
    t,
    u,
    v,
    w,
    x,
    z,
)
from sympy import Integer

from chalknet.ir.equations import Equation
from chalknet.ir.layout import Layout
from chalknet.ir.matrices import Broadcast, MatMul, OuterProduct, ReduceSum, Slice, Transpose
from chalknet.ir.nodes import Payload
from chalknet.ir.selection import IndexMax
from chalknet.ir.sums import IndexSum
from chalknet.passes.matrix_forms.forms import vectorize_for_display
from chalknet.passes.matrix_forms.vectorize import vectorize_equation

y = create_variable("y", UNITS, INPUTS)
adjacency, sequence = create_parameter("A", STEPS, STEPS), create_variable("X", STEPS, INPUTS)


def slice_whole(tensor):
    return Slice.from_tensor(tensor, tuple(range(len(tensor.axes))))


W, X, B, Z = map(slice_whole, (w, x, b, z))


@pytest.mark.parametrize(
    ("equation", "expected"),
    [
        (AFFINE, MatMul(W, X) + B),
        (Equation(v[j], IndexSum(w[i, j] * z[i], i)), MatMul(Transpose(W), Z)),
        (Equation(y[i, j], z[i] * x[j]), OuterProduct(Z, X)),
        (Equation(y[i, j], w[i, j] + b[i]), W + Broadcast(B, Integer(1), Payload(INPUTS))),
        (Equation(z[i], IndexSum(w[i, j], j)), ReduceSum(W, Integer(1))),
        (Equation(z[i], IndexSum(b[i] * w[i, j] * x[j], j)), B * MatMul(W, X)),
        (Equation(s[()], IndexSum(x[j] ** 3, j)), ReduceSum(X**3, Integer(0))),
    ],
)
def test_an_index_equation_becomes_its_matrix_form(equation, expected):
    assert vectorize_equation(equation, Layout()).value == expected


def test_row_vectors_multiply_from_the_left():
    layout = Layout(weights="columns", vectors="rows")
    assert vectorize_equation(AFFINE, layout).value == MatMul(X, Slice.from_tensor(w, (1, 0))) + B


def test_a_double_sum_of_three_factors_is_two_matrix_products():
    value = IndexSum(IndexSum(adjacency[t, u] * sequence[u, j] * w[i, j], j), u)
    expected = MatMul(slice_whole(adjacency), MatMul(slice_whole(sequence), Transpose(W)))
    assert vectorize_for_display(Equation(h[t, i], value), Layout()).value == expected


@pytest.mark.parametrize(
    "equation",
    [
        Equation(v[j], g[j, j] * x[j]),
        Equation(v[j], x[j + 1]),
        Equation(v[j], x[j] - IndexMax(x[p], p)),
        Equation(z[i], IndexSum((w[i, j] - IndexSum(g[j, p] * (w[i, p] - x[j]) ** 2, p)) ** 2, j)),
    ],
)
def test_without_a_matrix_notation_the_page_keeps_the_index_form(equation):
    assert vectorize_for_display(equation, Layout()) == equation
