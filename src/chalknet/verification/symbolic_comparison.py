"""Proof that a matrix form equals the per-neuron equations: expand it to entries, and subtract."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, lru_cache

import numpy as np
import sympy
from sympy import Expr
from sympy.core.relational import Relational

from chalknet.ir.equations import Equation, Equations
from chalknet.ir.layout import Layout
from chalknet.ir.matrices import get_axes
from chalknet.ir.nodes import rebuild_unevaluated, rewrite_bottom_up
from chalknet.ir.roles import Role
from chalknet.ir.sums import UnrolledSum
from chalknet.ir.tensors import Entry
from chalknet.model.node import Node
from chalknet.passes.batch import is_batch_invariant
from chalknet.passes.expand import expand_equation
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.textbook.im2col import lower_to_im2col, lower_to_toeplitz
from chalknet.passes.unroll import unroll_at, unroll_equation
from chalknet.verification.report import Comparison
from chalknet.verification.synthetic_inputs import AxisSizes

_SYMBOLIC_REFERENCE = "the per-neuron equations"


class ReferenceEquations:
    """The unrolled expression of each entry, for one example or for a batch.

    It adds the example axis and the mean itself, to be independent of the batching pass.
    """

    def __init__(self, forms: Forms, sizes: AxisSizes) -> None:
        self.sizes = sizes
        self.batch_axis = forms.batch_axis
        self._definitions = {equation.tensor.id: equation for equation in forms.source}
        self._unroll_cached = cache(self._unroll_entry)
        self._unroll_batch_cached = cache(self._unroll_batch_entry)
        self._add_batch_axis = cache(lambda tensor: tensor.with_leading_axis(self.batch_axis))

    def get_expression(self, target: Entry, is_batched: bool) -> Expr:
        entry = target.resolve_padding()
        if target.tensor.role is Role.AUGMENTED:
            return entry
        if is_batched:
            return self._unroll_batch_cached(entry)
        return self._unroll_cached(entry.tensor.id, entry.subscripts)

    def _unroll_entry(self, tensor_id: str, subscripts: tuple[Expr, ...]) -> Expr:
        equation = self._definitions[tensor_id]
        indices = equation.bind_indices(equation.tensor[subscripts], self.sizes)
        return unroll_at(equation, indices, self.sizes).value

    def _unroll_batch_entry(self, target: Entry) -> Expr:
        if not is_batch_invariant(target.tensor):
            value = self._unroll_cached(target.tensor.id, target.subscripts[1:])
            return self._select_example(value, target.subscripts[0])
        value = self._unroll_cached(target.tensor.id, target.subscripts)
        terms = [self._select_example(value, example) for example in self.sizes(self.batch_axis)]
        return UnrolledSum(*terms) / len(terms)

    def _select_example(self, node: Expr, example: Expr | int) -> Expr:
        """Prepend the subscript `example` to each entry that depends on the example."""
        if not node.args:
            return node
        arguments = [self._select_example(argument, example) for argument in node.args]
        if isinstance(node, Entry) and not is_batch_invariant(node.tensor):
            return self._add_batch_axis(node.tensor)[(example, *arguments[1:])]
        return rebuild_unevaluated(node, arguments)


def compare_expansion(
    subject: str, equations: Equations, reference: ReferenceEquations
) -> Comparison:
    """Expand the matrix `equations` to entries, and compare each with `reference`."""
    sizes = reference.sizes
    is_batched = any(equation.tensor.is_batched for equation in equations)
    batch_size = (
        {reference.batch_axis.last: sympy.Integer(sizes.lengths["m"])} if is_batched else {}
    )
    count = 0
    failure = None
    for equation in equations:
        try:
            for target, value in _expand_to_entries(equation, sizes):
                count += 1
                expected = reference.get_expression(target, is_batched)
                if not _are_equal(value.xreplace(batch_size), expected):
                    failure = f"{target} expands to {value}, but its equation gives {expected}"
                    break
        except (ArithmeticError, ValueError) as error:
            failure = f"the shapes in the equation for {equation.tensor.id} don't match ({error})"
        if failure:
            break
    return Comparison(subject, _SYMBOLIC_REFERENCE, f"symbolically, {sizes}", count, None, failure)


def verify_convolution_lowerings(node: Node, sizes: AxisSizes) -> Iterator[Comparison]:
    """Multiply out a convolution's im2col and Toeplitz forms with NumPy, and compare each entry."""
    reference = ReferenceEquations(Forms(node.equations, Layout()), sizes)
    lowerings = {"unrolled patches": lower_to_im2col, "sparse matrix": lower_to_toeplitz}
    for subject, lower in lowerings.items():
        z, left, right, bias = lower(node.equations[0], sizes)
        failures = (
            f"{entry} differs from its equation"
            for entry, value in zip(z.flat, (left @ right + bias).flat, strict=True)
            if not _are_equal(value, reference.get_expression(entry, is_batched=False))
        )
        scope = f"symbolically, {sizes}"
        yield Comparison(subject, _SYMBOLIC_REFERENCE, scope, z.size, None, next(failures, None))


def _expand_to_entries(equation: Equation, sizes: AxisSizes) -> Iterator[tuple[Entry, Expr]]:
    """Yield (target, value) for each entry, at each value of the indices that the form keeps."""
    for row in unroll_equation(equation, sizes):
        left, right = expand_equation(row, sizes)
        if get_axes(equation.value) and not get_axes(row.value):
            right = np.broadcast_to(right, left.shape)  # Every array in this row is out of range.
        if left.shape != right.shape:
            raise ArithmeticError(f"{left.shape} against {right.shape}")
        yield from zip(left.flat, right.flat, strict=True)


# Several forms share each reference expression, and its entries share their sums.
@lru_cache(maxsize=1 << 14, typed=True)
def _canonicalize_sums(expression: Expr) -> Expr:
    if isinstance(expression, Entry):
        return expression.resolve_padding()
    if isinstance(expression, sympy.Max | sympy.Min):
        return rebuild_unevaluated(expression, list(map(_canonicalize_sums, expression.args)))
    node_type = sympy.Add if isinstance(expression, UnrolledSum) else expression.func
    return node_type(*map(_canonicalize_sums, expression.args)) if expression.args else expression


def _are_equal(actual: Expr, expected: Expr) -> bool:
    if actual == expected:
        return True
    actual = _canonicalize_sums(actual)
    expected = _canonicalize_sums(expected)
    if actual == expected or sympy.expand(actual - expected) == 0:
        return True
    difference = _name_conditions(actual) - _name_conditions(expected)
    return bool(sympy.expand(difference) == 0)


def _name_conditions(expression: Expr) -> Expr:
    """Replace each inequality by a symbol that its multiples share: u < 2 and u / 2 < 1."""

    def name_condition(node: Expr) -> Expr | None:
        if not isinstance(node, Relational) or node.rel_op in ("==", "!="):
            return None
        _, margin = sympy.expand(node.gts - node.lts).primitive()
        return sympy.Symbol(f"{margin} >{node.rel_op[1:]} 0")

    return rewrite_bottom_up(expression, name_condition)
