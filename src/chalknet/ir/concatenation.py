"""Concatenation, and the slices that are its gradient.

In index form a concatenation is a sum, a[k] = u[k + 0] + v[k − n], in which the out-of-range rule
leaves one term for each k.
"""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Add, Dummy, Expr, S

from chalknet.ir.axes import Axis, AxisLength, Index
from chalknet.ir.matrices import ArrayNode, Axes, Slice, get_axes
from chalknet.ir.nodes import find_nodes
from chalknet.ir.subscripts import ShiftedIndex, substitute_axis_sizes
from chalknet.ir.tensors import Entry


def list_segment_subscripts(index: Index) -> list[Expr]:
    """Return, for each segment of the axis of `index`, the position of `index` in that segment."""
    lengths = [AxisLength.from_axis(segment) for segment in index.axis.segments]
    return [ShiftedIndex(index, -Add(*lengths[:count])) for count in range(len(lengths))]


def split_concatenation(node: Expr) -> tuple[Index, list[Expr]] | None:
    """If `node` is a concatenation in index form, return its index and its terms in order."""
    terms: dict[Expr, Expr] = {}
    for term in node.args if node.is_Add else ():
        entry = term.entry if isinstance(term, Slice) else term
        subscripts: Sequence[Expr] = entry.subscripts if isinstance(entry, Entry) else ()
        shifted = (s for s in subscripts if isinstance(s, ShiftedIndex))
        terms |= {s: term for s in shifted if isinstance(s.index, Index) and s.index.axis.segments}
    if not terms or len(terms) != len(node.args):
        return None
    index = next(iter(terms)).index
    expected = list_segment_subscripts(index)
    return (index, [terms[s] for s in expected]) if terms.keys() == set(expected) else None


def is_slice_or_padding(subscript: Expr, axis: Axis) -> bool:
    """Whether `subscript` shifts an index so that its range is inside `axis`, or contains it."""
    if not isinstance(subscript, ShiftedIndex) or not isinstance(subscript.index, Index):
        return False
    before = substitute_axis_sizes(subscript.offset)
    after = axis.size - subscript.index.axis.size - before
    is_slice = before.is_nonnegative and after.is_nonnegative
    return bool(is_slice or (before.is_nonpositive and after.is_nonpositive))


def find_padded_factor(product: Expr, indices: Sequence[Index]) -> tuple[ShiftedIndex, Axis] | None:
    """Return the subscript and the axis of a factor that is padded along one of `indices`.

    The product is then 0 outside that factor's range, and is itself a padded array.
    """
    entries = find_nodes(product, Entry)
    for factor in (entry for entry in entries if entry in product.args):
        for subscript, axis in zip(factor.subscripts, factor.tensor.axes, strict=True):
            if not is_slice_or_padding(subscript, axis) or subscript.index not in indices:
                continue
            index = subscript.index
            uses = (s for entry in entries for s in entry.subscripts if s.has(index))
            is_whole = all(s == index or isinstance(s, ShiftedIndex) for s in uses)
            is_operand = product.xreplace({entry: Dummy() for entry in entries}).has(index)
            is_padded = S(index.axis.size - axis.size).is_positive
            if is_padded and is_whole and not is_operand and subscript.offset.is_Integer:
                return subscript, axis
    return None


class _AlongAxis(ArrayNode):
    """A node whose first arguments are the result's axes, and the position of one of them."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        return tuple(axis.value for axis in self.args[0])

    @property
    def position(self) -> int:
        return int(self.args[1])

    @property
    def axis(self) -> Axis:
        return self.axes[self.position]


class Concatenate(_AlongAxis):
    """Concatenate(axes, position, u, v, ...). An operand may be 0, as an initial state is."""

    __slots__ = ()

    @property
    def operands(self) -> tuple[Expr, ...]:
        operands: tuple[Expr, ...] = self.args[2:]
        return operands


class Shift(_AlongAxis):
    """Shift(axes, position, u, offset): entry k is u[k + offset], so it is a slice or a padding."""

    __slots__ = ()

    @property
    def operand(self) -> Expr:
        return self.args[2]

    @property
    def offset(self) -> Expr:
        return self.args[3]

    @property
    def source_axis(self) -> Axis:
        return get_axes(self.operand)[self.position]

    @property
    def is_slice(self) -> bool:
        return bool(S(self.source_axis.size - self.axis.size).is_nonnegative)
