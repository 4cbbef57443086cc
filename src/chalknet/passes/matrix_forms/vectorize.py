"""Vectorization: from an index equation to its matrix form.

Each free index becomes an axis. A sum over an index that two factors share is a matrix product,
an entry whose indices are in another order is a transpose, and a missing index is a broadcast. With
more than two indices a product is an einsum, and an affine or repeated subscript is a gather.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import combinations
from typing import NamedTuple

from sympy import Add, Basic, Expr, Integer, Mul, Tuple

from chalknet.ir.array_nodes import (
    ArgMax,
    CausalMaskMatrix,
    Einsum,
    EinsumPattern,
    Gather,
    GatherMap,
    Iota,
    Lookup,
    ReduceMax,
    Reshape,
)
from chalknet.ir.axes import Axis, Index, estimate_element_count
from chalknet.ir.concatenation import (
    Concatenate,
    Shift,
    find_padded_factor,
    is_slice_or_padding,
    split_concatenation,
)
from chalknet.ir.equations import Equation, assign_index_letters
from chalknet.ir.functions import Call, VectorCall
from chalknet.ir.layout import Layout
from chalknet.ir.matrices import (
    AxisCall,
    Broadcast,
    IdentityMatrix,
    MatMul,
    OuterProduct,
    Prepend,
    ReduceSum,
    Slice,
    Transpose,
    get_axes,
)
from chalknet.ir.nodes import Payload, find_nodes, require_known_node
from chalknet.ir.selection import Capped, CausalMask, IndexArgMax, IndexMax, Snap, TolerantArgMax
from chalknet.ir.subscripts import FlatIndex, ShiftedIndex, collect_indices, is_affine, parse_affine
from chalknet.ir.sums import (
    IndexSum,
    KroneckerDelta,
    PaddedEntry,
    build_nested_sum,
    create_fresh_index,
    substitute_indices,
)
from chalknet.ir.tensors import Entry

#: The indices that become an array's axes, in the order of those axes.
IndexOrder = tuple[Index, ...]
IndexPredicate = Callable[[Index], bool]

_ELEMENTWISE_NODES = (
    Call,
    KroneckerDelta,
    CausalMask,
    FlatIndex,
    PaddedEntry,
    Snap,
    Capped,
    TolerantArgMax,
)


def vectorize_equation(
    equation: Equation, layout: Layout, keep: IndexPredicate = lambda index: False
) -> Equation:
    """Return the matrix form. Indices that `keep` selects stay: keeping i gives dot products."""
    indices = (index for side in equation for index in find_nodes(side, Index))
    return _vectorize_cached(equation, _Vectorizer(layout, frozenset(filter(keep, indices))))


@lru_cache(maxsize=1 << 12)
def _vectorize_cached(equation: Equation, vectorizer: _Vectorizer) -> Equation:
    """The printed form and the code often keep the same indices."""
    target = _merge_flat_indices(equation.target)
    order = vectorizer.drop_kept(vectorizer.get_index_order(target))
    if target is equation.target:
        value = vectorizer.vectorize_full(equation.value, order)
    else:
        storage_order = tuple(index for index in target.subscripts if index in order)
        unflattened = vectorizer.vectorize_node(
            equation.value, vectorizer.drop_kept(equation.indices)
        )
        value = _permute_axes(_build_reshape(unflattened, storage_order), storage_order, order)
    return Equation(vectorizer.vectorize_node(target, order), value)


@dataclass(frozen=True)
class _Vectorizer:
    layout: Layout
    #: The indices that stay indices instead of becoming axes.
    kept: frozenset[Index]

    def drop_kept(self, indices: IndexOrder) -> IndexOrder:
        return tuple(index for index in indices if index not in self.kept)

    def get_index_order(self, entry: Entry) -> IndexOrder:
        """Return the indices of `entry` in printed order, with those of a window last."""
        subscripts = [entry.subscripts[axis] for axis in self.layout.get_axis_order(entry.tensor)]
        indices = dict.fromkeys(index for s in subscripts for index in find_nodes(s, Index))
        if any(map(is_affine, subscripts)):
            return tuple(sorted(indices, key=lambda index: index.axis.kind == "window"))
        return tuple(indices)

    def vectorize_node(self, node: Expr, order: IndexOrder) -> Expr:
        """Return an array with the axes of `order`, or a scalar if `node` has none of them."""
        if not isinstance(node, Expr):  # A condition has no axes of its own to broadcast along.
            return self._vectorize_operands(node, order)
        coefficient, rest = node.as_coeff_Mul() if node.is_Mul else (1, node)
        if coefficient != 1:  # Signs and reciprocals stay outside a broadcast: X − μ, X ⊘ s.
            return coefficient * self.vectorize_node(rest, order)
        if node.is_Pow and node.exp == -1:
            return 1 / self.vectorize_node(node.base, order)
        free_symbols = node.free_symbols
        present = tuple(index for index in order if index in free_symbols)
        array = self._dispatch_node(node, present)
        return _broadcast_missing(array, present, order) if present else array

    def vectorize_full(self, node: Expr, order: IndexOrder) -> Expr:
        """As `vectorize_node`, but a scalar is broadcast too."""
        array = self.vectorize_node(node, order)
        return array if get_axes(array) else _broadcast_missing(array, (), order)

    def _dispatch_node(self, node: Expr, order: IndexOrder) -> Expr:
        """Vectorize a `node` in which every index of `order` is free."""
        match node:
            case Entry():
                return self._vectorize_entry(node, order)
            case Add() if (split := split_concatenation(node)) and split[0] in order:
                return self._vectorize_concatenation(*split, order)
            case Mul() if padded := find_padded_factor(node, order):
                return self._vectorize_padded_product(node, *padded, order)
            case ShiftedIndex():
                return self.vectorize_node(node.index + node.offset, order)
            case IndexSum():
                return self._vectorize_sums(node, order)
            case IndexMax():
                candidates = self.vectorize_full(node.body, (*order, *node.indices))
                reduction = ArgMax if isinstance(node, IndexArgMax) else ReduceMax
                return reduction(candidates, Integer(len(node.indices)))
            case VectorCall():
                return self._vectorize_vector_call(node, order)
            case Index() if order:
                return Iota(Payload(node.axis))
            case FlatIndex() if order:
                positions = Reshape(Iota(Payload(node.axis)), *map(Payload, node.axis.parts))
                return _permute_axes(positions, node.parts, order)
            case KroneckerDelta() if order and set(node.args) == set(order):
                return IdentityMatrix(*(Payload(index.axis) for index in order))
            case CausalMask() if len(order) == 2:
                return _permute_axes(CausalMaskMatrix(Payload(order[0].axis)), node.args, order)
            case PaddedEntry() if node.args[2] in order:
                return self._vectorize_padded_entry(node, order)
            case Mul() if (
                len(order) == 2 and (factors := _partition_factors(node, *order)).both == 1
            ):
                column = self.vectorize_node(factors.first, order[:1])
                row = self.vectorize_node(factors.second, order[1:])
                return self.vectorize_node(factors.neither, ()) * OuterProduct(column, row)
        require_known_node(node, _ELEMENTWISE_NODES, "vectorization")
        return self._vectorize_operands(node, order)

    def _vectorize_operands(self, node: Basic, order: IndexOrder) -> Basic:
        if not node.args:
            return node
        return node.func(*(self.vectorize_node(argument, order) for argument in node.args))

    def _vectorize_vector_call(self, node: VectorCall, order: IndexOrder) -> Expr:
        position = node.output_index
        if position in self.kept:
            return self._dispatch_node(node.inline_formula(), order)
        if position in order and position not in node.argument.free_symbols - {node.index}:
            argument = self.vectorize_full(node.argument_at_output, order)
            return AxisCall(node.args[0], argument, Integer(order.index(position)))
        # One entry of each vector is read, such as the first, or that on the diagonal.
        whole = create_fresh_index("k", node.index.axis, node, *self.kept)
        entries = self.vectorize_node(node.func(*node.args[:-1], whole), (*order, whole))
        is_read = self.vectorize_node(KroneckerDelta(whole, position), (*order, whole))
        return ReduceSum(is_read * entries, Integer(len(order)))

    def _vectorize_padded_entry(self, node: PaddedEntry, order: IndexOrder) -> Expr:
        constant, entry, index = node.args
        from_one = Index(index.name, replace(index.axis, first=1))
        inner_order = tuple(from_one if other == index else other for other in order)
        array = self.vectorize_node(substitute_indices(entry, {index: from_one}), inner_order)
        return Prepend(array, Integer(order.index(index)), constant)

    def _vectorize_concatenation(self, index: Index, terms: list[Entry], order: IndexOrder) -> Expr:
        blocks = []
        for term in terms:
            axis = next(n for n, subscript in enumerate(term.subscripts) if subscript.has(index))
            blocks.append(self._vectorize_whole_axis(term, axis, order))
        return Concatenate(*_locate_index(index, order), *blocks)

    def _vectorize_padded_product(
        self, product: Expr, shifted: ShiftedIndex, axis: Axis, order: IndexOrder
    ) -> Expr:
        """Compute the product only within `axis`, which its padded factor reads at `shifted`."""
        inner = create_fresh_index(shifted.index.name, axis, *order, product)
        product = substitute_indices(product, {shifted.index: ShiftedIndex(inner, -shifted.offset)})
        array = self.vectorize_node(
            product, tuple(inner if i == shifted.index else i for i in order)
        )
        return Shift(*_locate_index(shifted.index, order), array, shifted.offset)

    def _vectorize_whole_axis(self, entry: Entry, axis: int, order: IndexOrder) -> Expr:
        """Vectorize `entry` with an index along all of its `axis`, in place of the shifted one."""
        shifted = entry.subscripts[axis]
        whole = create_fresh_index(shifted.index.name, entry.tensor.axes[axis], *order, entry)
        inner_order = tuple(whole if index == shifted.index else index for index in order)
        return self.vectorize_node(entry.xreplace({shifted: whole}), inner_order)

    def _vectorize_entry(self, entry: Entry, order: IndexOrder) -> Expr:
        if not order:
            return entry
        subscripts = entry.subscripts
        for axis, shifted in enumerate(subscripts):
            if not is_slice_or_padding(shifted, entry.tensor.axes[axis]):
                continue
            if shifted.index in order and sum(s.has(shifted.index) for s in subscripts) == 1:
                array = self._vectorize_whole_axis(entry, axis, order)
                if shifted.index.axis.size == entry.tensor.axes[axis].size:
                    return array
                return Shift(*_locate_index(shifted.index, order), array, shifted.offset)
        if (merged := _merge_flat_indices(entry)) is not entry:
            parts = tuple(index for index in collect_indices(subscripts) if index in order)
            storage_order = tuple(s for s in merged.subscripts if s in order or s not in subscripts)
            array = _build_reshape(self._vectorize_entry(merged, storage_order), parts)
            return _permute_axes(array, parts, order)
        entry_order = tuple(index for index in self.get_index_order(entry) if index in order)
        if isinstance(ids := subscripts[0], Entry) and ids.has(*order):
            table = Slice.from_tensor(entry.tensor, tuple(range(len(subscripts))))
            rows = Lookup(table, self._vectorize_entry(ids, entry_order[:-1]))
            return _permute_axes(rows, entry_order, order)
        return _permute_axes(*self._slice_entry(entry, entry_order), order)

    def _slice_entry(self, entry: Entry, entry_order: IndexOrder) -> tuple[Expr, IndexOrder]:
        """Return a slice of the tensor, gathered if need be, and the order of its axes."""
        subscripts, axes = entry.subscripts, entry.tensor.axes
        varying = [axis for axis, subscript in enumerate(subscripts) if subscript.has(*entry_order)]
        gathered = _find_gathered_axes(subscripts, varying)
        slots = list(subscripts)
        for axis in varying:
            slots[axis] = Payload(axes[axis] if axis in gathered else subscripts[axis].axis)
        printed = [axis for axis in self.layout.get_axis_order(entry.tensor) if axis in varying]
        array = Slice(entry.tensor[tuple(slots)], Tuple(*printed))
        if not gathered:
            return array, entry_order

        # A gather reads the last axes in storage order.
        placeholders = {axis: Index("k" + "'" * axis, axes[axis]) for axis in varying}
        array = _permute_axes(
            array, tuple(placeholders[axis] for axis in printed), tuple(placeholders.values())
        )
        leading = tuple(subscripts[axis] for axis in varying if axis not in gathered)
        trailing = tuple(index for index in entry_order if index not in leading)
        gather_map = _build_gather_map([subscripts[axis] for axis in gathered], trailing)
        return Gather(array, Payload(gather_map)), (*leading, *trailing)

    def _vectorize_sums(self, node: IndexSum, order: IndexOrder) -> Expr:
        """Vectorize `node` together with the sums that are directly nested in it."""
        summed: list[Index] = []
        body = node
        while isinstance(body, IndexSum):
            summed.append(body.index)
            body = body.body
        if kept := next((index for index in summed if index in self.kept), None):
            inner = reduce(IndexSum, (index for index in reversed(summed) if index != kept), body)
            return IndexSum(self.vectorize_node(inner, order), kept)
        if (factored := _nest_sums_by_cost(body, summed)) != node:
            return self.vectorize_node(factored, order)
        has_window = any(index.axis.kind == "window" for index in (*order, *summed))
        if has_window or len(order) > 2 or len(summed) > (1 if order else 2):
            return self._build_einsum(body, tuple(summed), order)
        if (product := self._build_matmul(node.body, node.index, order)) is not None:
            return product
        body_order = self._insert_index(order, node.index, node.body)
        array = self.vectorize_node(node.body, body_order)
        return ReduceSum(array, Integer(body_order.index(node.index)))

    def _build_matmul(self, body: Expr, index: Index, order: IndexOrder) -> Expr | None:
        """Return Σ body over `index` as a matrix product, or None if it isn't one."""
        if len(order) == 2:
            factors = _partition_factors(body, *order)
            if factors.both != 1:
                return None
            left = self.vectorize_node(factors.first * factors.neither, (order[0], index))
            return MatMul(left, self.vectorize_node(factors.second, (index, order[1])))
        has_column_vectors = self.layout.vectors == "columns"
        if len(order) == 1:
            factors = _partition_factors(body, order[0], None)
            if factors.neither == 1:
                return None
            vector = self.vectorize_node(factors.neither, (index,))
            if has_column_vectors:
                return MatMul(self.vectorize_node(factors.first, (*order, index)), vector)
            return MatMul(vector, self.vectorize_node(factors.first, (index, *order)))
        if not _is_dot_product(body, index):
            return None
        entries = sorted(body.args, key=lambda entry: not entry.tensor.is_parameter)
        vectors = [self.vectorize_node(entry, (index,)) for entry in entries]
        return MatMul(*(vectors if has_column_vectors else reversed(vectors)))

    def _build_einsum(self, body: Expr, summed: IndexOrder, order: IndexOrder) -> Expr:
        indices = (*order, *summed)
        groups: dict[frozenset[Index], Expr] = {}
        for factor in Mul.make_args(body):
            free_indices = frozenset(factor.free_symbols.intersection(indices))
            groups[free_indices] = groups.get(free_indices, 1) * factor
        scalar = groups.pop(frozenset(), Integer(1))
        products = _merge_smallest_groups(groups)
        operands = [(product, self._choose_index_order(product, indices)) for product in products]
        # The operand with the result's first index comes first, as in a matrix product.
        operands.sort(key=lambda operand: [index not in operand[1] for index in order])
        pattern = _build_pattern([operand_order for _, operand_order in operands], order, indices)
        arrays = (self.vectorize_node(*operand) for operand in operands)
        return self.vectorize_node(scalar, ()) * Einsum(Payload(pattern), *arrays)

    def _choose_index_order(self, operand: Expr, indices: IndexOrder) -> IndexOrder:
        """Return the `indices` that are free in `operand`, ordered as in its largest entry."""
        present = [index for index in indices if index in operand.free_symbols]
        entry_orders = (
            [index for index in self.get_index_order(entry) if index in present]
            for entry in find_nodes(operand, Entry)
        )
        return tuple(dict.fromkeys([*max(entry_orders, key=len, default=[]), *present]))

    def _insert_index(self, order: IndexOrder, index: Index, body: Expr) -> IndexOrder:
        """Insert `index` into `order` where an entry of `body` has it, to avoid a transpose."""
        for entry in sorted(body.atoms(Entry), key=lambda entry: entry.tensor.key):
            entry_order = tuple(i for i in self.get_index_order(entry) if i in (*order, index))
            if index in entry_order and tuple(i for i in entry_order if i != index) == order:
                return entry_order
        return (*order, index)


def _merge_flat_indices(entry: Entry) -> Entry:
    """Replace each `FlatIndex` by one plain index along its flattened axis."""
    merged = {s: Index("position", s.axis) for s in entry.subscripts if isinstance(s, FlatIndex)}
    return entry.xreplace(merged) if merged else entry


def _locate_index(index: Index, order: IndexOrder) -> tuple[Tuple, Integer]:
    """Return the axes of `order`, and the position of `index` among them."""
    return Tuple(*(Payload(other.axis) for other in order)), Integer(order.index(index))


def _build_reshape(array: Expr, order: IndexOrder) -> Expr:
    return Reshape(array, *(Payload(index.axis) for index in order))


def _broadcast_missing(array: Expr, present: IndexOrder, order: IndexOrder) -> Expr:
    for position, index in enumerate(order):
        if index not in present:
            array = Broadcast(array, Integer(position), Payload(index.axis))
    return array


def _build_gather_map(subscripts: list[Expr], indices: IndexOrder) -> GatherMap:
    letters = assign_index_letters(indices)
    lettered = tuple(
        affine._replace(coefficients=tuple((letters[i], n) for i, n in affine.coefficients))
        for affine in map(parse_affine, subscripts)
    )
    return GatherMap("".join(letters.values()), tuple(index.axis for index in indices), lettered)


def _nest_sums_by_cost(body: Expr, indices: list[Index]) -> Expr:
    """Nest the sums so that the one with the smallest intermediate result is innermost.

    Σ_u Σ_j A[t, u] x[u, j] w[i, j] becomes Σ_u A[t, u] Σ_j x[u, j] w[i, j]: two matrix products.
    """

    def estimate_cost(index: Index) -> tuple[int, int]:
        factors = [factor for factor in Mul.make_args(body) if index in factor.free_symbols]
        symbols = {symbol for factor in factors for symbol in factor.free_symbols}
        axes = (symbol.axis for symbol in symbols if isinstance(symbol, Index))
        return estimate_element_count(axes), len(factors)

    return build_nested_sum(body, *sorted(indices, key=estimate_cost, reverse=True))


def _merge_smallest_groups(groups: dict[frozenset[Index], Expr]) -> list[Expr]:
    """Multiply factors, grouped by their free indices, until two remain: the smallest first."""

    def estimate_size(pair: tuple[frozenset[Index], frozenset[Index]]) -> int:
        return estimate_element_count(index.axis for index in pair[0] | pair[1])

    groups = dict(groups)
    while len(groups) > 2:
        left, right = min(combinations(groups, 2), key=estimate_size)
        product = groups.pop(left) * groups.pop(right)
        groups[left | right] = groups.get(left | right, 1) * product
    return list(groups.values())


def _find_gathered_axes(subscripts: tuple[Expr, ...], varying: list[int]) -> list[int]:
    """Return the trailing axes of `varying` that a slice can't express.

    They start at the first subscript that is affine, or whose index occurs on a later axis too.
    """
    for position, axis in enumerate(varying):
        subscript, later = subscripts[axis], varying[position + 1 :]
        if not isinstance(subscript, Index) or any(subscripts[a].has(subscript) for a in later):
            return varying[position:]
    return []


def _permute_axes(array: Expr, current: IndexOrder, requested: IndexOrder) -> Expr:
    if current == requested:
        return array
    if len(requested) == 2:
        return Transpose(array)
    return Einsum(Payload(_build_pattern([current], requested, current)), array)


def _build_pattern(
    operands: list[IndexOrder], result: IndexOrder, indices: IndexOrder
) -> EinsumPattern:
    """Letters are assigned in the order of `indices`."""
    letters = assign_index_letters(indices)

    def format_order(order: IndexOrder) -> str:
        return "".join(letters[index] for index in order)

    return EinsumPattern(tuple(map(format_order, operands)), format_order(result))


def _is_dot_product(body: Expr, index: Index) -> bool:
    if not isinstance(body, Mul) or len(body.args) != 2:
        return False
    return all(isinstance(factor, Entry) and index in factor.subscripts for factor in body.args)


class _Factors(NamedTuple):
    """A product's factors, grouped by which of two indices are free in them."""

    neither: Expr
    first: Expr
    second: Expr
    both: Expr


def _partition_factors(product: Expr, first: Index, second: Index | None) -> _Factors:
    groups: list[list[Expr]] = [[], [], [], []]
    for factor in Mul.make_args(product):
        free_symbols = factor.free_symbols
        groups[(first in free_symbols) + 2 * (second in free_symbols)].append(factor)
    return _Factors(*(Mul(*group) for group in groups))
