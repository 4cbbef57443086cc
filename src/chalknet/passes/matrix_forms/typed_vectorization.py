"""The matrix form that a textbook would print for a typed equation.

`vectorize` turns every index into an axis, at the price of broadcasts and einsums. This pass knows
only the notation of textbooks. Where an index can't become an axis in that notation it stays an
index, as in ‖x − c_i‖² and Σ_k g_k E_k. Of the forms that remain, it returns the cheapest.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from sympy import Abs, Add, Expr, Integer, Mul, Piecewise, Pow, Tuple
from sympy.core.function import Application
from sympy.logic.boolalg import Boolean

from chalknet.ir.axes import AxisLength, Index
from chalknet.ir.contractions import Contraction
from chalknet.ir.equations import Equation
from chalknet.ir.functions import Call, VectorCall
from chalknet.ir.layout import Layout
from chalknet.ir.matrices import (
    ArrayNode,
    AxisCall,
    Broadcast,
    IdentityMatrix,
    MatMul,
    NormPower,
    OuterProduct,
    Slice,
    TraceProduct,
    Transpose,
)
from chalknet.ir.nodes import ExpressionNode, Payload, find_nodes, walk_preorder
from chalknet.ir.roles import Role
from chalknet.ir.selection import IndexArgMax, IndexMax
from chalknet.ir.sums import IndexSum, KroneckerDelta
from chalknet.ir.tensors import Entry, Tensor, TensorKind
from chalknet.passes.matrix_forms.vectorize import IndexOrder

# The cost of each construct, in tenths of a transpose.
_TRANSPOSE_COST = 10
_DIAGONAL_COST = 20
_INDEX_COST = 30
_COLUMN_COST = 10
_PARAMETER_ROW_COST = 10
_ROW_COST = 2
#: The search is exponential in the number of sums of one contraction.
_MAX_SUMMED_INDICES = 6


class _NoMatrixFormError(Exception):
    """Textbooks have no notation for an expression with the requested indices as axes."""


@lru_cache(maxsize=1 << 10)
def vectorize_typed_equation(
    equation: Equation, layout: Layout, kept: frozenset[Index], allows_columns: bool = False
) -> Equation:
    """Return the cheapest form in which `kept` stay indices, which may be `equation` itself.

    A slice fixes the first subscripts of a tensor, or with `allows_columns` any of them.
    """
    vectorizer = _TypedVectorizer(layout, kept, allows_columns)
    subscripts = equation.target.subscripts
    candidates = []
    for rank in range(min(2, len(subscripts)), -1, -1):
        indices = set(subscripts[len(subscripts) - rank :])
        if indices & kept or not indices <= equation.value.free_symbols:
            continue
        order = vectorizer.get_index_order(equation.target, indices)
        try:
            form = Equation(*(vectorizer.vectorize_node(side, order) for side in equation))
        except _NoMatrixFormError:
            continue
        if any(side.has(ArrayNode) for side in form):
            candidates.append((_measure_cost(form.value) - rank * _INDEX_COST, form))
    return min(candidates, key=lambda pair: pair[0])[1] if candidates else equation


@dataclass
class _TypedVectorizer:
    layout: Layout
    kept: frozenset[Index]
    allows_columns: bool
    _results: dict[tuple[Expr, IndexOrder], Expr | None] = field(default_factory=dict)

    def get_index_order(self, entry: Entry, indices: Iterable[Index]) -> IndexOrder:
        """Return those of `indices` that are subscripts of `entry`, rows first."""
        subscripts = (entry.subscripts[axis] for axis in self.layout.get_axis_order(entry.tensor))
        return tuple(subscript for subscript in subscripts if subscript in indices)

    def vectorize_node(self, node: Expr, order: IndexOrder) -> Expr:
        """Return an array with an axis for each index of `order` that is free in `node`."""
        order = _select_free(order, node)
        array = self._find_cheapest(node, order)
        if array is None:
            raise _NoMatrixFormError
        return array

    def _find_cheapest(self, node: Expr, order: IndexOrder) -> Expr | None:
        if (node, order) not in self._results:
            candidates = list(self._list_candidates(node, order))
            is_compound = isinstance(node, Expr) and not isinstance(node, Entry)
            if len(order) == 2 and is_compound:  # (A X)ᵀ, not Xᵀ Aᵀ
                candidates += map(Transpose, self._list_candidates(node, order[::-1]))
            self._results[node, order] = min(candidates, key=_measure_cost, default=None)
        return self._results[node, order]

    def _list_candidates(self, node: Expr, order: IndexOrder) -> Iterator[Expr]:
        if isinstance(node, IndexSum):
            yield from self._list_contractions(node, order)
            return
        try:
            yield self._dispatch_node(node, order)
        except _NoMatrixFormError:
            return

    def _dispatch_node(self, node: Expr, order: IndexOrder) -> Expr:
        if not order and not node.has(IndexSum):
            return node
        match node:
            case Entry():
                return self._slice_entry(node, order)
            case Mul():
                return self._vectorize_product(node, order)
            case VectorCall() if node.output_index in order:
                others = [index for index in order if index != node.output_index]
                # The softmax of a matrix acts on each row, or on each example.
                if others and order[0] == node.output_index and not _is_example(others[0]):
                    raise _NoMatrixFormError
                argument = self.vectorize_node(node.argument_at_output, order)
                return AxisCall(node.args[0], argument, Integer(order.index(node.output_index)))
            case VectorCall() if not order:
                return node
            case IndexMax() if not (order and isinstance(node, IndexArgMax)):
                return node.func(self.vectorize_node(node.body, order), *node.indices)
            case KroneckerDelta() if len(order) == 2 and set(node.args) == set(order):
                return IdentityMatrix(*(Payload(index.axis) for index in order))
            case Piecewise() if order and not is_indicator(node):
                raise _NoMatrixFormError
            case ExpressionNode() | Index() if not isinstance(node, Call):
                raise _NoMatrixFormError
        return node.func(*(self._vectorize_operand(argument, order) for argument in node.args))

    def _vectorize_operand(self, node: Expr, order: IndexOrder) -> Expr:
        """Of an elementwise operation. Only a bias or a vector shared by a batch is broadcast."""
        present = _select_free(order, node)
        if len(present) != 1 or len(order) != 2:
            return self.vectorize_node(node, order)
        if isinstance(node, Boolean) or not isinstance(node, Expr):
            raise _NoMatrixFormError
        coefficient, vector = node.as_coeff_Mul()
        position = 1 - order.index(present[0])
        is_bias = isinstance(vector, Entry) and _is_shared(vector.tensor) and position == 0
        if not ((is_bias and len(vector.subscripts) == 1) or _is_example(order[position])):
            raise _NoMatrixFormError
        return coefficient * _broadcast_vector(self.vectorize_node(vector, order), position, order)

    def _slice_entry(self, entry: Entry, order: IndexOrder) -> Expr:
        subscripts, tensor = entry.subscripts, entry.tensor
        varying = [axis for axis, subscript in enumerate(subscripts) if subscript.has(*order)]
        entry_order = self.get_index_order(entry, order)
        if not len(varying) == len(entry_order) == len(order):  # x[t + u], or A[i, i]
            raise _NoMatrixFormError
        is_row = varying[0] == len(subscripts) - len(order)
        has_example = tensor.is_batched and varying[0] == 0
        if not is_row and (has_example or not self.allows_columns):
            raise _NoMatrixFormError
        if has_example and len(order) == 1:  # A scalar of each example is written r⁽ⁱ⁾.
            raise _NoMatrixFormError
        slots = (Payload(s.axis) if axis in varying else s for axis, s in enumerate(subscripts))
        array = Slice(tensor[tuple(slots)], Tuple(*map(subscripts.index, entry_order)))
        return array if entry_order == order else Transpose(array)

    def _vectorize_product(self, node: Mul, order: IndexOrder) -> Expr:
        """Two vectors give an outer product. A vector scales the rows or columns of a matrix."""
        groups: dict[IndexOrder, Expr] = {}
        for factor in node.args:
            present = _select_free(order, factor)
            groups[present] = groups.get(present, 1) * self.vectorize_node(factor, order)
        if len(order) < 2:
            return Mul(*groups.values())
        scalar = groups.get((), 1)
        if order not in groups:
            return scalar * OuterProduct(groups[order[:1]], groups[order[1:]])
        scales = (
            _broadcast_vector(groups[index,], 1 - position, order)
            for position, index in enumerate(order)
            if (index,) in groups
        )
        return Mul(scalar, groups[order], *scales)

    def _list_contractions(self, node: IndexSum, order: IndexOrder) -> Iterator[Expr]:
        """Take each sum last in turn: as a matrix product, and as a sum sign."""
        contraction = Contraction.from_expression(node)
        if len(contraction.summed) > _MAX_SUMMED_INDICES:
            return
        components = contraction.split_components()
        if len(components) > 1:
            product = Mul(*(component.to_expression() for component in components))
            yield from self._list_candidates(product, order)
            return
        if len(contraction.factors) == 1 and contraction.factors[0].is_Add:
            terms = (
                Contraction((term,), contraction.summed) for term in contraction.factors[0].args
            )
            total = Add(*(term.to_expression() for term in terms))
            if not total.has(AxisLength):
                yield from self._list_candidates(total, order)
        if not order and self.kept.isdisjoint(contraction.summed):
            yield from self._list_norms(contraction)
            yield from self._list_traces(contraction)
        for index in contraction.summed:
            summand = contraction.without_sum(index)
            operands = [component.to_expression() for component in summand.split_components()]
            if index not in self.kept:
                yield from self._list_matmuls(operands, index, order)
            if (body := self._find_cheapest(Mul(*operands), order)) is not None:
                yield IndexSum(body, index)

    def _list_norms(self, contraction: Contraction) -> Iterator[Expr]:
        """Σ_j u[j]² is ‖u‖², and Σ_j |u[j]| is ‖u‖₁. With two indices, the first is ‖U‖_F²."""
        (term, *others), indices = contraction
        is_square = isinstance(term, Pow) and term.exp == 2 and len(indices) <= 2
        if others or not (is_square or (isinstance(term, Abs) and len(indices) == 1)):
            return
        for order in (indices, indices[::-1]):
            array = self._find_cheapest(term, order)
            if isinstance(array, type(term)):
                for _ in order:
                    array = NormPower(array, Integer(0))
                yield array

    def _list_traces(self, contraction: Contraction) -> Iterator[Expr]:
        """Σ_i Σ_j A[i, j] B[i, j] is tr(AᵀB)."""
        factors, indices = contraction
        if len(factors) != 2 or len(indices) != 2 or any(map(_is_example, indices)):
            return
        if all(factor.free_symbols.issuperset(indices) for factor in factors):
            for order in (indices, indices[::-1]):
                left, right = (self._find_cheapest(factor, order) for factor in factors)
                if left is not None and right is not None and _is_matrix_pair(left * right):
                    yield TraceProduct(TraceProduct(left * right, Integer(0)), Integer(0))

    def _list_matmuls(
        self, operands: list[Expr], index: Index, order: IndexOrder
    ) -> Iterator[Expr]:
        """Yield the sum over `index` of the product of `operands`, as a product of two arrays."""
        for left, left_order, right, right_order in self._split_operands(operands, index, order):
            if left and right:
                left_array = self._find_cheapest(Mul(*left), (*left_order, index))
                right_array = self._find_cheapest(Mul(*right), (index, *right_order))
                if left_array is not None and right_array is not None:
                    yield MatMul(left_array, right_array)

    def _split_operands(
        self, operands: list[Expr], index: Index, order: IndexOrder
    ) -> Iterator[tuple[list[Expr], IndexOrder, list[Expr], IndexOrder]]:
        """Yield the operands on the left and on the right, each with its axes besides `index`."""
        groups = [[part for part in operands if free in part.free_symbols] for free in order]
        vectors = [operand for operand in operands if not _select_free(order, operand)]
        if len(order) == 2:
            rows, columns = groups
            if set(rows).isdisjoint(columns):
                yield [*rows, *vectors], order[:1], columns, order[1:]
                yield rows, order[:1], [*vectors, *columns], order[1:]
        elif order:
            (matrices,) = groups
            is_gradient_step = len(matrices) == 1 and isinstance(matrices[0], Entry)
            is_gradient_step &= any(map(_has_gradient, vectors))  # Sᵀ δ
            if not is_gradient_step and _combines_rows(matrices, index, order[0]):
                return
            is_column = self.layout.vectors == "columns"
            yield (matrices, order, vectors, ()) if is_column else (vectors, (), matrices, order)
        elif len(vectors) == 2 or all(isinstance(vector, Entry) for vector in vectors):
            for single in sorted(vectors, key=_rank_transposed_vector)[:1]:
                others = [vector for vector in vectors if vector is not single]
                is_column = self.layout.vectors == "columns"
                yield ([single], (), others, ()) if is_column else (others, (), [single], ())


def is_indicator(node: Expr) -> bool:
    """Whether `node` is 1 where a condition holds, and otherwise 0."""
    return isinstance(node, Piecewise) and [case.expr for case in node.args] == [1, 0]


def _is_matrix_pair(product: Expr) -> bool:
    is_pair = product.is_Mul and len(product.args) == 2
    return bool(is_pair) and all(isinstance(factor, ArrayNode) for factor in product.args)


def _select_free(order: IndexOrder, node: Expr) -> IndexOrder:
    free_symbols = node.free_symbols
    return tuple(index for index in order if index in free_symbols)


def _is_example(index: Index) -> bool:
    return index.axis.kind == "example"


def _is_shared(tensor: Tensor) -> bool:
    return tensor.kind in (TensorKind.PARAMETER, TensorKind.CONSTANT)


def _has_gradient(node: Expr) -> bool:
    return any(entry.tensor.role is Role.GRADIENT for entry in find_nodes(node, Entry))


def _broadcast_vector(vector: Expr, position: int, order: IndexOrder) -> Expr:
    return Broadcast(vector, Integer(position), Payload(order[position].axis))


def _combines_rows(matrices: list[Expr], summed: Index, free: Index) -> bool:
    """Whether a sum weights the rows of a computed matrix, as Σ_t α_t h_t does. Books keep it."""
    entries = [entry for matrix in matrices for entry in find_nodes(matrix, Entry)]
    return not _is_example(summed) and all(
        not _is_shared(entry.tensor) and entry.subscripts[-2:] == (summed, free)
        for entry in entries
    )


def _rank_transposed_vector(vector: Expr) -> tuple[bool, bool, bool]:
    """A plain vector gets a dot product's transpose: first wᵀ or yᵀ, last a gradient."""
    if not isinstance(vector, Entry):
        return True, True, True
    is_coefficient = _is_shared(vector.tensor) or vector.tensor.role is Role.TARGET
    return False, not is_coefficient, vector.tensor.base is not None


def _measure_cost(array: Expr) -> int:
    return sum(map(_measure_node_cost, walk_preorder(array)))


def _measure_node_cost(node: Expr) -> int:
    match node:
        case Transpose() if node.args[0].is_Add and not _has_gradient(node):
            return _TRANSPOSE_COST - 1  # A sum stays as typed: (X − U Vᵀ)ᵀ, not Xᵀ − V Uᵀ.
        case Transpose():
            return _TRANSPOSE_COST + (not isinstance(node.args[0], Slice))
        case IndexSum():  # Wᵀ Σ_t δ_t, not Σ_t Wᵀ δ_t
            return _INDEX_COST + len(find_nodes(node.body, MatMul))
        case Broadcast():
            return 0 if node.args[2].value.kind == "example" else _DIAGONAL_COST
        case MatMul() if not node.axes:  # xᵀ W x, not (Wᵀ x)ᵀ x
            return 0 if any(isinstance(side, Slice) for side in node.args) else _TRANSPOSE_COST
        case Call() | Application():  # σ(Z)ᵀ, not σ(Zᵀ)
            return 2 * any(isinstance(argument, Transpose) for argument in node.args)
        case Entry():
            is_fixed = [not isinstance(subscript, Payload) for subscript in node.subscripts]
            row_cost = _PARAMETER_ROW_COST if _is_shared(node.tensor) else _ROW_COST
            is_column = is_fixed != sorted(is_fixed, reverse=True)
            return sum(is_fixed) * row_cost + is_column * _COLUMN_COST
    return 0
