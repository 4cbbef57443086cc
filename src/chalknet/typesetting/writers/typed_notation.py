"""The notation of typed equations where the IR, or SymPy, has an equivalent one of its own."""

from __future__ import annotations

from sympy import Add, Expr, Integer, Mul, Pow, S, exp, log
from sympy.core.relational import Relational

from chalknet.ir.nodes import rebuild_unevaluated
from chalknet.ir.ordering import strip_minus_sign
from chalknet.ir.selection import IndexArgMax, IndexMax, UnrolledMax
from chalknet.ir.sums import IndexSum, UnrolledSum
from chalknet.ir.tensors import Entry


class IndexMin(IndexMax):
    """For printing only: the minimum, which the IR holds as −max(−u)."""

    __slots__ = ()


class IndexArgMin(IndexArgMax):
    """For printing only: the position of a minimum."""

    __slots__ = ()


class UnrolledMin(UnrolledMax):
    """For printing only: an unrolled minimum."""

    __slots__ = ()


def restore_minima(node: Expr) -> Expr:
    """−max_j(−u[j]) becomes min_j u[j], in `node` or in its terms."""
    if isinstance(node, Add | UnrolledSum):
        terms = tuple(map(restore_minima, node.args))
        return node if terms == node.args else rebuild_unevaluated(node, terms)
    if type(node) is IndexArgMax and _is_negated(node.body):
        return IndexArgMin(-node.body, *node.indices)
    factors = Mul.make_args(node)
    is_negative = strip_minus_sign(node) is not None
    for factor in factors:
        if type(factor) is IndexMax and (is_negative or _is_negated(factor.body)):
            minimum: Expr = IndexMin(-factor.body, *factor.indices)
        elif type(factor) is UnrolledMax and (is_negative or all(map(_is_negated, factor.args))):
            minimum = UnrolledMin(*(-candidate for candidate in factor.args))
        else:
            continue
        return Mul(S.NegativeOne, minimum, *(other for other in factors if other is not factor))
    return node


def _is_negated(node: Expr) -> bool:
    return all(strip_minus_sign(term) is not None for term in Add.make_args(node))


def restore_root_divisor(node: Expr) -> Expr:
    """SymPy's √2 u / 4 becomes the u / √8 that was typed."""
    coefficient, rest = node.as_coeff_Mul()
    for factor in Mul.make_args(rest):
        if isinstance(factor, Pow) and factor.base.is_Integer and factor.exp is S.Half:
            radicand = 1 / (coefficient**2 * factor.base)
            if radicand.is_Integer:
                divisor = Pow(Integer(radicand), -S.Half, evaluate=False)
                others = (other for other in Mul.make_args(rest) if other is not factor)
                sign = (S.NegativeOne,) if coefficient < 0 else ()
                return Mul._from_args((*sign, divisor, *others), True)
    return node


def isolate_constant(relation: Relational) -> Relational:
    """1 − u > 0, and u − 1 < 0, become u < 1."""
    if relation.lhs.is_number:
        relation = relation.reversed
    if not relation.rhs.is_number or not relation.lhs.has(Entry):
        return relation
    constant, variable = relation.lhs.as_coeff_Add()
    bound = relation.rhs - constant
    if _is_negated(variable):
        return relation.reversed.func(-variable, -bound, evaluate=False)
    return relation.func(variable, bound, evaluate=False)


def split_log_sum_exp(node: Expr) -> tuple[Expr, list[Expr]] | None:
    """Return u and the indices of ln Σ exp(u), or None for any other node."""
    if not isinstance(node, log):
        return None
    body, indices = node.args[0], []
    while isinstance(body, IndexSum):
        indices.append(body.index)
        body = body.body
    return (body.exp, indices) if indices and isinstance(body, exp) else None
