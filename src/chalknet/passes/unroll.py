"""Unrolling: substitute values for the indices, and write out each sum term by term."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import product, repeat
from math import prod
from typing import Any

from sympy import Add, Expr, Integer, Mul, Rational, S

from chalknet.ir.axes import AxisLength, Index, Span, get_full_range, get_last_index
from chalknet.ir.concatenation import Shift
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call, VectorCall
from chalknet.ir.matrices import (
    ArrayNode,
    Broadcast,
    MatMul,
    OuterProduct,
    ReduceSum,
    Slice,
    TraceProduct,
    Transpose,
    get_axes,
)
from chalknet.ir.nodes import Payload, rebuild_unevaluated, require_known_node
from chalknet.ir.selection import (
    Capped,
    CausalMask,
    IndexArgMax,
    IndexMax,
    Snap,
    TolerantArgMax,
    UnrolledArgMax,
    UnrolledMax,
)
from chalknet.ir.subscripts import (
    FlatIndex,
    ShiftedIndex,
    is_in_range,
    parse_affine,
    substitute_axis_sizes,
)
from chalknet.ir.sums import ElidedTerms, IndexSum, KroneckerDelta, PaddedEntry, UnrolledSum
from chalknet.ir.tensors import Entry

IndexValues = Mapping[Index, Any]

#: Nodes whose arguments are unrolled one by one.
_TRANSPARENT_NODES = (
    ArrayNode,
    Call,
    Capped,
    CausalMask,
    ElidedTerms,
    KroneckerDelta,
    Snap,
    TolerantArgMax,
    UnrolledArgMax,
    UnrolledMax,
    UnrolledSum,
)
#: Nodes that are 0 if any argument is.
_MULTILINEAR_NODES = (Mul, ElidedTerms, MatMul, OuterProduct, Shift, TraceProduct, Transpose)


def unroll_expression(
    expression: Expr, index_values: IndexValues, span: Span = get_full_range
) -> Expr:
    """Substitute `index_values`, and unroll each sum over the positions that `span` selects.

    Terms with an out-of-range entry are dropped.
    """
    result = _unroll_node(expression, index_values, span)
    return S.Zero if result is None else result


def _unroll_node(node: Expr, values: IndexValues, span: Span) -> Expr | None:
    """Return None for a structural zero, which unlike the number 0 is not printed."""
    if isinstance(node, Entry):
        return _unroll_entry(node, values, span)
    if not node.args or isinstance(node, FlatIndex | ShiftedIndex):
        return _evaluate_subscript(node, values, span)
    if isinstance(node, Slice):
        subscripts = [_evaluate_subscript(s, values, span) for s in node.entry.subscripts]
        if not all(map(is_in_range, subscripts, node.tensor.axes, repeat(span))):
            return None
        return Slice(Entry(node.tensor.payload, *subscripts), node.args[1])
    if isinstance(node, VectorCall):
        return _unroll_node(node.inline_formula(), values, span)
    if isinstance(node, IndexSum):
        return _unroll_sum(node, values, span)
    if isinstance(node, IndexMax):
        return _unroll_maximum(node, values, span)
    if isinstance(node, PaddedEntry):
        constant, entry, index = node.args
        return _unroll_node(
            constant if unroll_expression(index, values) == 0 else entry, values, span
        )
    require_known_node(node, _TRANSPARENT_NODES, "unrolling")
    arguments = [_unroll_node(argument, values, span) for argument in node.args]
    if isinstance(node, KroneckerDelta | CausalMask) and all(map(_is_position, arguments)):
        return _compare_positions(node, *arguments)
    return _rebuild_node(node, arguments)


def _unroll_entry(entry: Entry, values: IndexValues, span: Span) -> Entry | None:
    positions = []
    for subscript, axis in zip(entry.subscripts, entry.tensor.axes, strict=True):
        position = _evaluate_subscript(subscript, values, span)
        # After r = 1, x[r + u − 1] is x[u], whose plain index can still pass the image's end.
        is_bounded = isinstance(subscript, Index) and (
            axis.kind != "position" or subscript.axis is axis
        )
        if not is_bounded and not is_in_range(position, axis, span):
            return None
        positions.append(position)
    return Entry(entry.args[0], *positions)


def _evaluate_subscript(node: Expr, values: IndexValues, span: Span) -> Expr:
    if isinstance(node, Index):
        position = values.get(node, node)
        return Integer(position) if isinstance(position, int) else position
    if isinstance(node, AxisLength):
        return S(get_last_index(node.axis, span))
    if not node.args:
        return node
    if isinstance(node, Entry):
        return unroll_expression(node, values, span)
    if isinstance(node, FlatIndex):
        parts = (_evaluate_subscript(part, values, span) for part in node.parts)
        flat_index = FlatIndex.from_parts(node.axis, *parts)
        return flat_index if flat_index.has(Index) else flat_index.to_affine(span)
    if isinstance(node, ShiftedIndex):
        return _evaluate_shifted_index(node, values, span)
    affine = parse_affine(node)
    positions = {index: values.get(index, index) for index, _ in affine.coefficients}
    numerator = affine.evaluate_numerator(positions)
    if isinstance(numerator, int):
        return Rational(numerator, affine.divisor)
    return numerator / affine.divisor


def _evaluate_shifted_index(node: ShiftedIndex, values: IndexValues, span: Span) -> Expr:
    index = _evaluate_subscript(node.index, values, span)
    if index.has(Index):
        return ShiftedIndex(index, node.offset)
    offset = substitute_axis_sizes(node.offset, span)
    # A symbolic size counts as greater than every integer, so 2 − n is before the first position.
    is_before_first = index.is_Integer and not offset.is_Integer and offset.is_negative
    return S.Zero if is_before_first else index + offset


def _is_position(node: Expr | None) -> bool:
    """Whether `node` is an integer, or an axis's symbolic last position."""
    return node is not None and not node.args and not isinstance(node, Index)


def _compare_positions(node: KroneckerDelta | CausalMask, left: Expr, right: Expr) -> Expr | None:
    """Evaluate `node`. A symbolic position counts as greater than every integer."""
    if isinstance(node, CausalMask):
        is_masked = right > left if left.is_Integer and right.is_Integer else left.is_Integer
        return S.NegativeInfinity if is_masked else None
    if left == right:
        return S.One
    return None if node.has(AxisLength) else S.Zero


def _rebuild_node(node: Expr, arguments: list[Expr | None]) -> Expr | None:
    """Propagate structural zeros, and the −∞ of a mask, through `node`."""
    present = [argument for argument in arguments if argument is not None]
    is_masked = any(argument is S.NegativeInfinity for argument in arguments)
    if isinstance(node, Add | UnrolledSum):
        if is_masked:
            return S.NegativeInfinity
        return rebuild_unevaluated(node, present) if len(present) > 1 else next(iter(present), None)
    is_complete = len(present) == len(arguments)
    if is_complete and isinstance(node, Mul) and node.has(AxisLength):
        # The indicator [t = T] has become 1.
        return rebuild_unevaluated(node, [factor for factor in present if factor is not S.One])
    is_identity = isinstance(node, Call) and node.function.stops_gradient
    if is_masked or (not is_complete and (is_identity or isinstance(node, _MULTILINEAR_NODES))):
        return None
    operands = [S.Zero if operand is None else operand for operand in arguments]
    if isinstance(node, MatMul | OuterProduct | ReduceSum | Transpose):
        operands = list(map(_restore_axes, operands, node.args))
    return rebuild_unevaluated(node, operands)


def _restore_axes(unrolled: Expr, original: Expr) -> Expr:
    """At the first step σ(h[t − 1]) has become the scalar σ(0), but a product needs the array."""
    if get_axes(unrolled):
        return unrolled
    for position, axis in enumerate(get_axes(original)):
        unrolled = Broadcast(unrolled, Integer(position), Payload(axis))
    return unrolled


def _unroll_sum(node: IndexSum, values: IndexValues, span: Span) -> Expr | None:
    positions = span(node.index.axis)
    terms = []
    for offset, position in enumerate(positions):
        term_values = values if position is None else {**values, node.index: position}
        term = _unroll_node(node.body, term_values, span)
        if term is None:
            continue
        if position is None:
            first, last = S(positions[offset - 1] + 1), S(positions[offset + 1] - 1)
            terms.append(ElidedTerms(term, node.index, first, last))
        else:
            terms += term.args if isinstance(term, UnrolledSum) else [term]
    return UnrolledSum(*terms) if len(terms) > 1 else next(iter(terms), None)


def _unroll_maximum(node: IndexMax, values: IndexValues, span: Span) -> Expr:
    """A maximum has no subtotals, so no candidate is elided."""
    ranges = (range(1, get_last_index(index.axis, span) + 1) for index in node.indices)
    candidates = {}
    for flat_position, positions in enumerate(product(*ranges), 1):
        candidate_values = {**values, **dict(zip(node.indices, positions, strict=True))}
        candidate = _unroll_node(node.body, candidate_values, span)
        if candidate is not None or not node.ignores_padding:
            candidates[flat_position] = S.Zero if candidate is None else candidate
    if isinstance(node, IndexArgMax):
        return UnrolledArgMax(*candidates.values(), *map(Integer, candidates))
    return UnrolledMax(*candidates.values())


def restore_elided_terms(elided: ElidedTerms) -> Expr:
    body, index, first, last = elided.args
    terms = (unroll_expression(body, {index: position}) for position in range(first, last + 1))
    return UnrolledSum(*terms)


def unroll_at(
    equation: Equation, index_values: IndexValues, span: Span = get_full_range
) -> Equation:
    """Return the equation of the one entry at `index_values`."""
    return Equation(*(unroll_expression(side, index_values, span) for side in equation))


def enumerate_indices(equation: Equation, span: Span = get_full_range) -> Iterator[IndexValues]:
    """Yield the values of the target's indices that `span` selects, in row-major order."""
    indices = equation.indices
    ranges = ([p for p in span(index.axis) if p is not None] for index in indices)
    return (dict(zip(indices, positions, strict=True)) for positions in product(*ranges))


def unroll_equation(equation: Equation, span: Span = get_full_range) -> Iterator[Equation]:
    """Lazily yield the equation of each entry."""
    return (unroll_at(equation, values, span) for values in enumerate_indices(equation, span))


def unroll_matrix_equations(
    equations: Iterable[Equation], span: Span = get_full_range
) -> Equations:
    """Return a matrix form for each value of the kept indices: each channel, head or step."""
    return tuple(matrix for equation in equations for matrix in unroll_equation(equation, span))


def count_equation_terms(equation: Equation, span: Span = get_full_range) -> int:
    """Return the number of terms that unrolling all entries would produce."""
    entry_count = prod(len(span(index.axis)) for index in equation.indices)
    return entry_count * count_expression_terms(equation.value, span)


def count_expression_terms(expression: Expr, span: Span = get_full_range) -> int:
    """Return the number of terms in the longest unrolled sum or maximum of `expression`."""
    if isinstance(expression, Entry):
        return 1
    if isinstance(expression, VectorCall):
        return count_expression_terms(expression.inline_formula(), span)
    if isinstance(expression, IndexSum):
        return len(span(expression.index.axis)) * count_expression_terms(expression.body, span)
    if isinstance(expression, IndexMax):
        candidate_count: int = prod(get_last_index(i.axis, span) for i in expression.indices)
        return candidate_count * count_expression_terms(expression.body, span)
    return max((count_expression_terms(argument, span) for argument in expression.args), default=1)
