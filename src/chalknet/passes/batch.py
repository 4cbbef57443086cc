"""Batching: the same equations for all examples at once."""

from __future__ import annotations

from sympy import Add, Expr

from chalknet.ir.axes import Axis, Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.nodes import rewrite_bottom_up
from chalknet.ir.roles import Role
from chalknet.ir.sums import build_sum
from chalknet.ir.tensors import Entry, Tensor, TensorKind


def is_batch_invariant(tensor: Tensor) -> bool:
    """Whether a batch has one value of `tensor`, rather than one for each example."""
    return tensor.is_parameter or tensor.kind is TensorKind.CONSTANT or tensor.role is Role.COST


def batch_equations(equations: Equations, batch_axis: Axis) -> Equations:
    """Add `batch_axis` to every tensor that has a value for each example.

    A batch-invariant result (the cost, or its gradient by a parameter) becomes the mean over the
    examples, which is the only source of a factor 1/m.
    """
    example = Index("e", batch_axis)

    def add_example_index(node: Expr) -> Expr | None:
        if isinstance(node, Entry) and not is_batch_invariant(node.tensor):
            return node.tensor.with_leading_axis(batch_axis)[(example, *node.subscripts)]
        return None

    def batch_equation(equation: Equation) -> Equation:
        target, value = (rewrite_bottom_up(side, add_example_index) for side in equation)
        if is_batch_invariant(equation.tensor) and example in value.free_symbols:
            varying = [term for term in Add.make_args(value) if example in term.free_symbols]
            # A tied parameter has a term for each use, and each sum is a matrix product of its own.
            total = Add(*(build_sum(term, example) for term in varying))
            value = total / batch_axis.size + (value - Add(*varying))
        return Equation(target, value)

    return tuple(map(batch_equation, equations))
