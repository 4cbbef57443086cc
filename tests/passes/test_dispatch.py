"""A pass raises on a node type that it has no case for, instead of guessing."""

import pytest
from support.sample_equations import b, i, z

from chalknet.ir.equations import Equation
from chalknet.ir.layout import Layout
from chalknet.ir.nodes import ExpressionNode, UnknownNodeError
from chalknet.passes.differentiation.autodiff import derive_gradients
from chalknet.passes.expand import expand_entries
from chalknet.passes.matrix_forms.vectorize import vectorize_equation
from chalknet.passes.sympy_export import export_scalar_equation
from chalknet.passes.unroll import unroll_at


class NewNode(ExpressionNode):
    __slots__ = ()


@pytest.mark.parametrize(
    "run_pass",
    [
        lambda equation: derive_gradients((equation,), [b]),
        lambda equation: vectorize_equation(equation, Layout()),
        lambda equation: unroll_at(equation, {i: 1}),
        lambda equation: expand_entries(equation.value),
        export_scalar_equation,
    ],
)
def test_an_unknown_node_is_an_error(run_pass):
    with pytest.raises(UnknownNodeError, match="NewNode"):
        run_pass(Equation(z[i], 2 * NewNode(b[i])))
