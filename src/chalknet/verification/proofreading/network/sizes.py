"""Small sizes for a network's axes, so that shapes can be told apart and evaluation is fast."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable
from typing import Literal

from chalknet.ir.axes import Axis, Index
from chalknet.ir.equations import Equations
from chalknet.ir.nodes import find_nodes
from chalknet.ir.tensors import Entry, Tensor

#: "actual" keeps the network's own sizes.
SizeScheme = Literal["distinct", "equal", "actual"]
_EQUAL_SIZE = 3
#: For a symbolic size that other sizes depend on.
_SYMBOLIC_SIZE = 6


def get_actual_size(axis: Axis) -> int:
    size = axis.size
    if isinstance(size, int):
        return size
    return int(size.subs(dict.fromkeys(size.free_symbols, _SYMBOLIC_SIZE)))


def group_resizable_axes(equations: Equations, constants: Iterable[Tensor]) -> list[set[str]]:
    """Return the names of the axes that may have any size, grouped where they must have the same.

    An axis of size 1 is not among them, since a formula may treat its tensor as a scalar.
    """
    fixed = {axis.name for tensor in constants for axis in tensor.axes}
    groups: dict[str, set[str]] = {}
    for entry in (
        e for equation in equations for side in equation for e in find_nodes(side, Entry)
    ):
        for subscript, axis in zip(entry.subscripts, entry.tensor.axes, strict=True):
            axes = [axis, *(index.axis for index in find_nodes(subscript, Index))]
            merged = set().union(*(groups.get(a.name, {a.name}) for a in axes))
            groups |= dict.fromkeys(merged, merged)
            is_plain = isinstance(subscript, Index) or all(a.kind == "step" for a in axes)
            for each in axes:
                components = (*each.parts, *each.segments)
                fixed.update(component.name for component in components)
                is_rigid = each.kind in ("position", "window", "token") or each.size == 1
                if components or is_rigid or not is_plain or each.size != axis.size:
                    fixed.add(each.name)
    distinct = {min(group): group for group in groups.values() if fixed.isdisjoint(group)}
    return list(distinct.values())


def assign_sizes(groups: Collection[set[str]], scheme: SizeScheme) -> tuple[dict[str, int], int]:
    """Return the size of each resized axis, and the number of examples in a batch."""
    if scheme == "actual":
        return {}, _EQUAL_SIZE
    counter = itertools.count(2) if scheme == "distinct" else itertools.repeat(_EQUAL_SIZE)
    sizes = {name: size for group, size in zip(groups, counter, strict=False) for name in group}
    return sizes, next(counter)
