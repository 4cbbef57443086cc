"""Axes, and the indices that run along them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

from sympy import Expr, Symbol

from chalknet.errors import ChalknetError

Size: TypeAlias = "int | Expr"
AxisKind = Literal["feature", "example", "channel", "position", "window", "step", "head", "token"]


def create_size_symbol(name: str) -> Symbol:
    return Symbol(name, integer=True, positive=True)


@dataclass(frozen=True)
class Axis:
    """The positions `first` to `last`. Two axes of one size still differ by name.

    `name` is also the variable that holds the size in generated code: n0, n1, m.
    """

    name: str
    last: Size
    kind: AxisKind = "feature"
    first: int = 1
    #: For a flattened axis, the axes that it merges in row-major order.
    parts: tuple[Axis, ...] = ()
    #: For a concatenated axis, the axes that it joins end to end.
    segments: tuple[Axis, ...] = ()

    @staticmethod
    def from_parts(name: str, parts: Sequence[Axis]) -> Axis:
        return Axis(name, math.prod(part.size for part in parts), parts=tuple(parts))

    @staticmethod
    def from_segments(name: str, segments: Sequence[Axis]) -> Axis:
        size = sum(segment.size for segment in segments)
        return Axis(name, size, segments[0].kind, segments=tuple(segments))

    @property
    def size(self) -> Size:
        return self.last + (1 - self.first)

    @cached_property
    def key(self) -> str:
        part_keys = "".join(part.key for part in self.parts)
        part_keys += "".join(f"+{segment.name}:{segment.last}" for segment in self.segments)
        return f"{self.name}[{self.first}:{self.last}{self.kind[0]}{self.kind[-1]}{part_keys}]"

    def with_zero_index(self) -> Axis:
        """Return this axis with a position 0, for the constant 1 that absorbs a bias."""
        return replace(self, first=0)


def estimate_element_count(axes: Iterable[Axis]) -> int:
    """Return the product of the sizes, with a typical batch size for each symbolic one."""
    return math.prod(axis.size if isinstance(axis.size, int) else 256 for axis in axes)


class _AxisSymbol(Symbol):  # type: ignore[misc]
    __slots__ = ("axis",)
    axis: Axis

    def __new__(cls, name: str, axis: Axis) -> Self:
        symbol: Self = Symbol.__xnew__(cls, name, integer=True, positive=cls is AxisLength or None)
        symbol.axis = axis
        return symbol

    def __eq__(self, other: Any) -> bool:
        """Equivalent to SymPy's comparison, which is several times slower."""
        return type(other) is type(self) and (
            self.name == other.name and self.axis.key == other.axis.key
        )

    __hash__ = Symbol.__hash__

    def __getnewargs_ex__(self) -> tuple[tuple[str, Axis], dict[str, Any]]:
        return (self.name, self.axis), {}

    def _hashable_content(self) -> tuple[str, str]:
        return self.name, self.axis.key


class Index(_AxisSymbol):
    """An index variable that ranges over an axis. A notation may print another letter for it.

    By convention i is a unit, j a unit that feeds it, k another unit of the same layer,
    e an example and p an output.
    """

    __slots__ = ()


class AxisLength(_AxisSymbol):
    """An axis's size where an equation depends on it, as a mean does. The check may shorten it."""

    __slots__ = ()

    @staticmethod
    def from_axis(axis: Axis) -> AxisLength:
        return AxisLength(axis.name, axis)


_LETTERS_BY_KIND = {
    "example": "e",
    "step": "tu",
    "position": "rs",
    "window": "uv",
    "head": "h",
    "token": "v",
}


def create_indices(axes: Sequence[Axis]) -> tuple[Index, ...]:
    """Return an index for each axis, with conventional letters: w[i, j], x[e, i, r, s]."""
    indices: dict[str, Index] = {}
    for axis in axes:
        candidates = _LETTERS_BY_KIND.get(axis.kind, "") + "ijkpq"
        letter = next(letter for letter in candidates if letter not in indices)
        indices[letter] = Index(letter, axis)
    return tuple(indices.values())


#: Which positions of an axis to visit. None stands for an elided range.
Span: TypeAlias = Callable[[Axis], Sequence[Any]]


def get_full_range(axis: Axis) -> range:
    if not isinstance(axis.last, int):
        raise ChalknetError(
            f"the size {axis.last} is a symbol, so its terms can't all be written. Give a number."
        )
    return range(axis.first, axis.last + 1)


def get_last_index(axis: Axis, span: Span) -> Any:
    """Return the last position. Elision keeps it, and the check's synthetic sizes lower it."""
    return axis.last if span is get_full_range else span(axis)[-1]


def create_elided_span(count: int) -> Span:
    """Return a span that keeps an axis of up to `count` positions, and elides a longer one."""

    def select_positions(axis: Axis) -> Sequence[int | Expr | None]:
        is_numeric = isinstance(axis.last, int)
        if is_numeric and (axis.last if count > 2 else axis.size) <= count:
            return get_full_range(axis)
        last_leading = 3 if count > 5 and is_numeric else min(2, count - 2)
        return [*range(axis.first, max(axis.first, last_leading) + 1), None, axis.last]

    return select_positions
