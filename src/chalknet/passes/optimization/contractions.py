"""Rewrites of sums that spare compiled code a large intermediate array."""

from __future__ import annotations

from collections.abc import Iterator

from sympy import Add, Expr, Mul

from chalknet.ir.axes import Index, estimate_element_count
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import VectorCall
from chalknet.ir.nodes import ExpressionNode, find_nodes, rewrite_bottom_up, walk_preorder
from chalknet.ir.scans import group_scans
from chalknet.ir.sums import IndexSum, build_sum, create_fresh_index, substitute_indices
from chalknet.ir.tensors import Entry, Tensor
from chalknet.passes.batch import is_batch_invariant

#: An array with fewer elements for each example is cheaper to build than to avoid.
_LARGE_ELEMENT_COUNT = 1 << 12
#: The name of an index whose sum is compiled to a loop.
_LOOP_INDEX_NAME = "term"


def inline_shared_arrays(equations: Equations) -> Equations:
    """Substitute each large tensor that is the same for all examples, such as W + B A.

    A batch would otherwise hold a copy of it for each example. Its own equation remains.
    """
    shared: dict[Tensor, Equation] = {}
    result = []
    for scan in group_scans(equations):
        for equation in scan.equations:
            value = equation.value
            for operand in equation.operands:
                if operand in shared and _has_plain_subscripts(value, operand):
                    value = shared[operand].substitute_into(value)
            equation = Equation(equation.target, value)
            is_candidate = not scan.step and not is_batch_invariant(equation.tensor)
            if is_candidate and _is_shared(value) and equation.operands:
                shared[equation.tensor] = equation
            result.append(equation)
    is_worthwhile = any(_is_large(equation.target) for equation in shared.values())
    return tuple(result) if is_worthwhile else equations


def _has_plain_subscripts(expression: Expr, tensor: Tensor) -> bool:
    entries = (entry for entry in find_nodes(expression, Entry) if entry.tensor == tensor)
    return all(isinstance(s, Index) for entry in entries for s in entry.subscripts)


def _is_shared(expression: Expr) -> bool:
    return all(is_batch_invariant(entry.tensor) for entry in find_nodes(expression, Entry))


def _get_free_indices(expression: Expr) -> set[Index]:
    return {symbol for symbol in expression.free_symbols if isinstance(symbol, Index)}


def _is_large(expression: Expr) -> bool:
    axes = (index.axis for index in _get_free_indices(expression) if index.axis.kind != "example")
    return estimate_element_count(axes) >= _LARGE_ELEMENT_COUNT


def distribute_large_factors(equation: Equation) -> Equation:
    """Multiply out the large factors of each sum that needn't be built, such as B A or x − c.

    Σ_j (W[i, j] + Σ_k B[i, k] A[k, j]) x[j] becomes W x + B (A x), since vectorization chooses the
    order of directly nested sums.
    """

    def distribute_sum(node: Expr) -> Expr | None:
        if not isinstance(node, IndexSum):
            return None
        factors = Mul.make_args(node.body)
        factor = next(filter(_is_avoidable, factors), None) if len(factors) > 1 else None
        if factor is None:
            return None
        cofactor = Mul(*(other for other in factors if other is not factor))
        terms = (_merge_into_sum(term, cofactor, node.index) for term in Add.make_args(factor))
        return Add(*(build_sum(term, node.index) for term in terms))

    return equation._replace(value=rewrite_bottom_up(equation.value, distribute_sum))


def _is_avoidable(factor: Expr) -> bool:
    if not isinstance(factor, Add | IndexSum) or not _is_large(factor):
        return False
    is_product = _is_shared(factor) and factor.has(IndexSum)
    return is_product or (isinstance(factor, Add) and _is_outer(factor))


def _merge_into_sum(term: Expr, cofactor: Expr, outer_index: Index) -> Expr:
    """Return term · cofactor, with `cofactor` inside the sum if `term` is a multiple of one."""
    factors = Mul.make_args(term)
    inner = next((factor for factor in factors if isinstance(factor, IndexSum)), None)
    if inner is None:
        return term * cofactor
    others = Mul(*(factor for factor in factors if factor is not inner)) * cofactor
    index = create_fresh_index(inner.index.name, inner.index.axis, others, inner, outer_index)
    body = substitute_indices(inner.body, {inner.index: index})
    return IndexSum(_merge_into_sum(body, others, index), index)


def _is_outer(expression: Expr) -> bool:
    """Whether it has more indices than any array that it is computed from, as x[j] − c[i] does."""
    indices = _get_free_indices(expression)
    return all(_get_free_indices(array) != indices for array in _iterate_arrays(expression))


def _iterate_arrays(node: Expr) -> Iterator[Expr]:
    if isinstance(node, Entry) or (isinstance(node, ExpressionNode) and node.bound_indices):
        yield node
    else:
        for argument in node.args:
            yield from _iterate_arrays(argument)


def mark_looped_sums(equation: Equation) -> Equation:
    """Rename the index of each sum that should add one term at a time. See `is_loop_index`.

    In a batch, Σ_j (x[e, j] − c[i, j])² would otherwise build an array with all three axes.
    Expanding the square would avoid that too, but loses digits where x is near c.
    """

    def mark_sum(node: Expr) -> Expr | None:
        if not isinstance(node, IndexSum) or node.index.axis.kind == "example":
            return None
        factors = (f for f in Mul.make_args(node.body) if node.index in f.free_symbols)
        if not any(_is_large(f) and _is_outer(f) for f in factors) or not _can_loop(node):
            return None
        index = Index(_LOOP_INDEX_NAME, node.index.axis)
        return IndexSum(substitute_indices(node.body, {node.index: index}), index)

    return equation._replace(value=rewrite_bottom_up(equation.value, mark_sum))


def _can_loop(node: IndexSum) -> bool:
    """Whether its index occurs only as a whole subscript, and no sum inside it is a loop."""
    parents = (parent for parent in walk_preorder(node.body) if node.index in parent.args)
    has_loop = any(map(is_loop_index, find_nodes(node.body, Index)))
    is_whole = all(isinstance(parent, Entry) for parent in parents)
    return is_whole and not has_loop and not node.has(VectorCall)


def is_loop_index(index: Index) -> bool:
    return bool(index.name == _LOOP_INDEX_NAME)
