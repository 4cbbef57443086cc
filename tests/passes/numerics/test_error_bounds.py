"""The error bound of each node type, against values computed by hand."""

import math
from fractions import Fraction

import pytest
import sympy

from chalknet.interpreter.arbitrary_precision import get_interpreter
from chalknet.ir.equations import Equation
from chalknet.ir.nodes import UnknownNodeError
from chalknet.ir.selection import Capped
from chalknet.ir.tensors import Tensor
from chalknet.passes.numerics.error_bounds import derive_error_bounds

X, U, A = (Tensor.from_name(name, 1)[()] for name in "xua")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (U - 3 * X, 11),
        (sympy.exp(U), 6 * math.exp(-1)),
        (sympy.sin(U), 5 * math.cos(1) + math.sin(1)),
        (sympy.Min(U, X), 7),
        (sympy.Abs(U), 5),
        (sympy.sign(U), 1),
        (sympy.Piecewise((X, U > 0), (2 * U, True)), 10),
        (2**U, 1 + 2.5 * math.log(2)),
    ],
    ids=str,
)
def test_the_bound_of_a_node(value, expected):
    """At x = 2, u = x − 3 is −1, and its bound is 5."""
    first, second = derive_error_bounds((Equation(U, X - 3), Equation(A, value)))
    values = {X: Fraction(2), U: Fraction(-1), first.target: Fraction(5)}
    actual = get_interpreter().evaluate_expression(second.value, values.__getitem__)
    assert float(actual) == pytest.approx(expected)


def test_an_unknown_node_raises():
    with pytest.raises(UnknownNodeError, match="Capped"):
        derive_error_bounds((Equation(A, Capped(X, U)),))
