"""The keys that identify entries on the page, and the dependencies between them.

A key is `w1:2,3`, or `a1:2@4` for example 4 of a batch. The wildcard `*` matches a whole axis, so
`w1:2,*` is a row, and `w1:*,*` the matrix. The script compares tensor ids but never interprets one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product
from math import prod
from operator import attrgetter

from sympy import Expr, S

from chalknet.ir.axes import AxisLength, Index, get_full_range
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import VectorCall
from chalknet.ir.nodes import Payload, find_nodes, rewrite_bottom_up
from chalknet.ir.roles import Role
from chalknet.ir.subscripts import FlatIndex, ShiftedIndex, is_in_range
from chalknet.ir.sums import substitute_indices
from chalknet.ir.tensors import Entry, Tensor
from chalknet.typesetting.layout.boxes import INDEX_PLACEHOLDER
from chalknet.typesetting.writers.scalar_writer import PLACEHOLDER_SYMBOL

#: A larger window's dependencies are given by a wildcard instead of entry by entry.
MAX_WINDOW_SIZE = 256
WILDCARD = "*"


@lru_cache(maxsize=4096)
def format_entry_key(entry: Entry) -> str:
    """Return the key of `entry`, or "" for the constant 1 that multiplies an absorbed bias."""
    resolved = entry.resolve_padding()
    if not isinstance(resolved, Entry):
        return ""
    subscripts = _format_subscripts(resolved)
    example = subscripts.pop(0) if resolved.tensor.is_batched else WILDCARD
    key = f"{resolved.tensor.id}:{','.join(subscripts)}"
    return key if example == WILDCARD else f"{key}@{example}"


def _format_subscripts(entry: Entry) -> list[str]:
    return list(map(_format_subscript, entry.subscripts))


def _format_subscript(subscript: Expr) -> str:
    if subscript == PLACEHOLDER_SYMBOL:
        return INDEX_PLACEHOLDER
    if isinstance(subscript, FlatIndex):
        subscript = subscript.to_affine()
    if isinstance(subscript, Payload) or subscript.has(Index, Entry):
        return WILDCARD
    return str(subscript).replace(" ", "").replace("*", "·").replace(",", ";")


def create_wildcard_entry(tensor: Tensor) -> Entry:
    return tensor[tuple(map(Payload, tensor.axes))]


def list_tensor_entries(tensor: Tensor) -> list[Entry]:
    return [tensor[subscripts] for subscripts in product(*map(get_full_range, tensor.axes))]


def map_to_diagram_tensors(entries: Iterable[Entry]) -> dict[str, str]:
    """Map the id of each tensor that has no shape in the diagram to that of one that represents it.

    A tensor represents its gradient and its update, and an activation its pre-activation.
    """
    diagram_ids = {}
    for entry in _resolve_entries(entries):
        tensor = entry.tensor
        if tensor.base and tensor.role in (Role.GRADIENT, Role.UPDATED):
            tensor = tensor.base
        if tensor.role is Role.PRE_ACTIVATION:
            tensor = Tensor.from_role(Role.ACTIVATION, tensor.layer, part=tensor.part)
        if tensor.id != entry.tensor.id:
            diagram_ids[entry.tensor.id] = tensor.id
    return diagram_ids


def build_dependency_links(equations: Equations, entries: Iterable[Entry]) -> dict[str, list[str]]:
    """Map the key of each of `entries` that `equations` define to the keys it is computed from."""
    definitions = {equation.tensor.id: equation for equation in equations}
    links = {}
    for entry in _resolve_entries(entries):
        if equation := definitions.get(entry.tensor.id):
            for target in _list_unbatched_entries(entry, equation.tensor):
                key = format_entry_key(target)
                if key not in links:
                    links[key] = sorted(set(_find_dependencies(target, definitions)))
    return dict(sorted(links.items()))


def _resolve_entries(entries: Iterable[Entry]) -> Iterator[Entry]:
    resolved = (entry.resolve_padding() for entry in entries)
    return (entry for entry in resolved if isinstance(entry, Entry))


def _list_unbatched_entries(entry: Entry, tensor: Tensor) -> list[Entry]:
    """Return `entry` as an entry of the unbatched `tensor`; for a row template, one per row."""
    subscripts = entry.subscripts[1:] if entry.tensor.is_batched else entry.subscripts
    if len(subscripts) != len(tensor.axes):
        return []
    if PLACEHOLDER_SYMBOL not in subscripts:
        return [tensor[subscripts]]
    rows = get_full_range(tensor.axes[subscripts.index(PLACEHOLDER_SYMBOL)])
    return [tensor[subscripts].xreplace({PLACEHOLDER_SYMBOL: S(row)}) for row in rows]


def _find_dependencies(
    target: Entry, definitions: dict[str, Equation], visited: tuple[str, ...] = ()
) -> Iterator[str]:
    """Yield the keys that `target` reads, following elementwise operands within its layer.

    An activation thus depends on its pre-activation, and also on that one's weights and inputs.
    """
    visited = (*visited, target.tensor.id)
    value = _substitute_target(definitions[target.tensor.id], target)
    operands = list(find_nodes(value, Entry))
    for operand in operands:
        yield from map(format_entry_key, _expand_window(operand))
    for call in find_nodes(value, VectorCall):
        operands += find_nodes(call.argument_at_output, Entry)
    for operand in operands:
        is_pending = operand.tensor.id in definitions and operand.tensor.id not in visited
        if is_pending and _is_same_unit(operand, target):
            yield from _find_dependencies(operand.tensor[target.subscripts], definitions, visited)


def _substitute_target(equation: Equation, target: Entry) -> Expr:
    """Return the right side of `equation` with the non-wildcard subscripts of `target`."""
    bindings: dict[Expr, Expr] = {}
    for index, subscript in zip(equation.target.subscripts, target.subscripts, strict=True):
        if isinstance(index, FlatIndex) and subscript.is_Integer:
            bindings |= zip(index.parts, index.unravel_index(int(subscript)), strict=True)
        elif isinstance(index, Index) and _format_subscript(subscript) != WILDCARD:
            bindings[index] = subscript
    value = substitute_indices(equation.value, bindings)
    return rewrite_bottom_up(value, _resolve_shift) if value.has(ShiftedIndex) else value


def _resolve_shift(node: Expr) -> Expr | None:
    """Evaluate a concatenation's subscripts, and replace the entries that it doesn't read by 0."""
    if isinstance(node, ShiftedIndex):
        sizes = {length: S(length.axis.size) for length in find_nodes(node.offset, AxisLength)}
        return node.index + node.offset.xreplace(sizes)
    if not isinstance(node, Entry):
        return None
    pairs = zip(node.subscripts, node.tensor.axes, strict=True)
    is_outside = any(s.is_Integer and not is_in_range(s, axis) for s, axis in pairs)
    return S.Zero if is_outside else None


def _is_same_unit(first: Entry, second: Entry) -> bool:
    get_position = attrgetter("layer", "base", "axes")
    is_parallel = get_position(first.tensor) == get_position(second.tensor)
    return is_parallel and _format_subscripts(first) == _format_subscripts(second)


def _expand_window(entry: Entry) -> Iterator[Entry]:
    """Yield `entry` at each window offset. An index over a whole axis stays a wildcard."""
    indices: dict[Index, None] = {}
    for subscript, axis in zip(entry.subscripts, entry.tensor.axes, strict=True):
        spans_axis = isinstance(subscript, Index) and subscript.axis == axis
        if not spans_axis and not subscript.has(Entry):
            indices |= dict.fromkeys(find_nodes(subscript, Index))
    window_size = prod(index.axis.size for index in indices)
    if not isinstance(window_size, int) or window_size > MAX_WINDOW_SIZE:
        indices = {}
    for offsets in product(*(get_full_range(index.axis) for index in indices)):
        bindings: dict[Expr, Expr] = dict(zip(indices, map(S, offsets), strict=True))
        yield substitute_indices(entry, bindings)
