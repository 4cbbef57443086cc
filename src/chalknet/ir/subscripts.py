"""Affine subscripts, such as x[2r + u − 3] and h[t − 1], and indices into a flattened axis.

An out-of-range entry is 0. That one rule gives a convolution its padding, a recurrence its initial
state, and their gradients their boundary conditions.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from sympy import Basic, Expr, Integer, S, expand_mul

from chalknet.ir.axes import Axis, AxisLength, Index, Size, Span, get_full_range, get_last_index
from chalknet.ir.nodes import ExpressionNode, Payload


class Affine(NamedTuple):
    """(Σ coefficient · index + constant) / divisor, in integers."""

    #: Each index, or its letter, with its coefficient.
    coefficients: tuple[tuple[Any, int], ...]
    constant: int
    divisor: int = 1

    def evaluate_numerator(self, index_values: Mapping[Any, Any]) -> Any:
        """The values may be integers, SymPy expressions or NumPy arrays."""
        terms = (coefficient * index_values[index] for index, coefficient in self.coefficients)
        return sum(terms, self.constant)


@cache
def parse_affine(subscript: Expr) -> Affine:
    """Return the coefficients in printed order, with a window's index last, as in x[2r + u]."""

    def get_sort_key(symbol: Expr) -> tuple[bool, str]:
        return isinstance(symbol, Index) and symbol.axis.kind == "window", str(symbol)

    if isinstance(subscript, ShiftedIndex):
        affine, offset = parse_affine(subscript.index), substitute_axis_sizes(subscript.offset)
        constant = affine.constant + affine.divisor * offset
        return affine._replace(constant=int(constant) if constant.is_Integer else constant)
    # Inside `Abs` or a condition, SymPy may have turned 4 − t into −(t − 4).
    terms = dict(expand_mul(subscript).as_coefficients_dict())
    divisor = math.lcm(*(S(coefficient).q for coefficient in terms.values()))
    constant = int(terms.pop(S.One, 0) * divisor)
    symbols = sorted(terms, key=get_sort_key)
    return Affine(tuple((s, int(terms[s] * divisor)) for s in symbols), constant, divisor)


def is_affine(subscript: Basic) -> bool:
    """Whether `subscript` is arithmetic on indices, rather than a plain index or a constant."""
    is_arithmetic = subscript.is_Add or subscript.is_Mul or isinstance(subscript, ShiftedIndex)
    return bool(is_arithmetic) and bool(subscript.atoms(Index))


def is_in_range(position: Expr, axis: Axis, span: Span = get_full_range) -> bool:
    """False only where that is certain: for 0, 3/2 or n + 1, but not for t − 1."""
    if position.is_Rational:
        last = get_last_index(axis, span)
        is_past_end = isinstance(last, int) and position.p > last
        return position.q == 1 and position.p >= axis.first and not is_past_end
    excess = position - axis.last if position.is_Add else S.Zero
    return not (excess.is_positive or (position.is_Add and position.is_nonpositive))


def is_always_in_range(subscript: Expr, axis: Axis) -> bool:
    """Whether `subscript` is known to be in range for all values of its indices."""
    if not is_affine(subscript):
        return True
    affine = parse_affine(subscript)
    if affine.divisor != 1 or any(coefficient < 0 for _, coefficient in affine.coefficients):
        return False
    indices = [index for index, _ in affine.coefficients]
    lowest = affine.evaluate_numerator(dict.fromkeys(indices, 1))
    highest = affine.evaluate_numerator({index: index.axis.last for index in indices})
    return is_in_range(S(lowest), axis) and is_in_range(S(highest), axis)


def substitute_axis_sizes(expression: Expr, span: Span = get_full_range) -> Expr:
    """Replace each `AxisLength` by the size of its axis."""
    lengths = expression.atoms(AxisLength)
    return expression.xreplace({length: S(get_last_index(length.axis, span)) for length in lengths})


class ShiftedIndex(ExpressionNode):
    """ShiftedIndex(k, offset): the position k + offset, on an axis of another size than k's.

    Unlike in k + 2, the offset may be 0, or consist of `AxisLength`s, which the check can shorten.
    """

    __slots__ = ()

    def __new__(cls, index: Expr, offset: Expr) -> Any:
        if isinstance(index, ShiftedIndex):
            index, offset = index.index, index.offset + offset
        return Basic.__new__(cls, index, offset)

    @property
    def index(self) -> Expr:
        """k: an index, or what has been substituted for it."""
        return self.args[0]

    @property
    def offset(self) -> Expr:
        return self.args[1]

    def _sympystr(self, printer: Any) -> str:
        return str(printer.doprint(self.index + self.offset))


class FlatIndex(ExpressionNode):
    """FlatIndex(axis, c, r, s): the row-major position of (c, r, s) on the flattened `axis`."""

    __slots__ = ()

    @staticmethod
    def from_parts(axis: Axis, *indices: Expr) -> FlatIndex:
        return FlatIndex(Payload(axis), *indices)

    @property
    def axis(self) -> Axis:
        axis: Axis = self.args[0].value
        return axis

    @property
    def parts(self) -> tuple[Expr, ...]:
        parts: tuple[Expr, ...] = self.args[1:]
        return parts

    def get_strides(self, span: Span = get_full_range) -> list[Size]:
        lengths = [get_last_index(part, span) for part in self.axis.parts]
        return [math.prod(lengths[n + 1 :]) for n in range(len(lengths))]

    def to_affine(self, span: Span = get_full_range) -> Expr:
        pairs = zip(self.parts, self.get_strides(span), strict=True)
        return 1 + sum((part - 1) * stride for part, stride in pairs)

    def unravel_index(self, flat_position: int, span: Span = get_full_range) -> list[Integer]:
        """Return the position along each part of the flattened axis."""
        positions = []
        remainder = flat_position - 1
        for stride in self.get_strides(span):
            quotient, remainder = divmod(remainder, stride)
            positions.append(Integer(quotient + 1))
        return positions

    def _sympystr(self, printer: Any) -> str:
        return f"({', '.join(map(printer.doprint, self.parts))})"


def collect_indices(subscripts: tuple[Expr, ...]) -> tuple[Index, ...]:
    """Return the plain indices among `subscripts`, including the parts of a `FlatIndex`."""
    parts: list[Expr] = []
    for subscript in subscripts:
        parts += subscript.parts if isinstance(subscript, FlatIndex) else [subscript]
    return tuple(part for part in parts if isinstance(part, Index))
