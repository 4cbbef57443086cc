"""Sums over an index, and substitution that never captures a bound index."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count
from typing import Any

from sympy import Add, Basic, Expr, Mul, S, Symbol

from chalknet.ir.axes import Axis, AxisLength, Index
from chalknet.ir.nodes import ExpressionNode


class IndexSum(ExpressionNode):
    """IndexSum(u[j], j) is Σ_j u[j], along the whole of j's axis."""

    __slots__ = ()

    @property
    def body(self) -> Expr:
        return self.args[0]

    @property
    def index(self) -> Index:
        index: Index = self.args[1]
        return index

    @property
    def bound_indices(self) -> tuple[Index, ...]:
        return (self.index,)

    @property
    def free_symbols(self) -> set[Symbol]:
        return set(self.body.free_symbols - {self.index})

    def _sympystr(self, printer: Any) -> str:
        return f"Σ_{self.index.name}({printer.doprint(self.body)})"


class UnrolledSum(ExpressionNode):
    """An unrolled sum, whose terms keep their order and never merge."""

    __slots__ = ()


class ElidedTerms(ExpressionNode):
    """ElidedTerms(u[j], j, first, last): the terms of an unrolled sum that print as dots."""

    __slots__ = ()


class KroneckerDelta(ExpressionNode):
    """KroneckerDelta(p, i) is 1 where p = i, else 0."""

    __slots__ = ()

    def __new__(cls, left: Expr, right: Expr) -> Any:
        if left.is_Integer and right.is_Integer:
            return S.One if left == right else S.Zero
        if isinstance(left, Index) and left == right:
            return S.One
        return Basic.__new__(cls, left, right)

    def _eval_power(self, exponent: Expr) -> Expr | None:
        return self if exponent.is_positive else None


class PaddedEntry(ExpressionNode):
    """PaddedEntry(c, u[j], j) is c where j = 0, else u[j]."""

    __slots__ = ()


def build_sum(body: Expr, index: Index) -> Expr:
    """Return Σ body over `index`, with constants factored out and Kronecker deltas contracted."""
    factors = Mul.make_args(body)
    varying = [factor for factor in factors if index in factor.free_symbols]
    if not varying:
        return body * AxisLength.from_axis(index.axis)
    for factor in varying:
        deltas = factor.atoms(KroneckerDelta) if isinstance(factor, Add) else [factor]
        if not any(_is_contractible(delta, index) for delta in deltas):
            continue
        cofactor = Mul(*(other for other in factors if other is not factor))
        if isinstance(factor, Add):
            return Add(*(build_sum(term * cofactor, index) for term in factor.args))
        (other_index,) = set(factor.args) - {index}
        return substitute_indices(cofactor, {index: other_index})
    constant = Mul(*(factor for factor in factors if factor not in varying))
    return constant * IndexSum(Mul(*varying), index)


def _is_contractible(factor: Expr, index: Index) -> bool:
    """Whether `factor` is a Kronecker delta between `index` and another index."""
    if not isinstance(factor, KroneckerDelta) or index not in factor.args:
        return False
    return all(isinstance(side, Index) for side in factor.args)


def build_nested_sum(body: Expr, *indices: Index) -> Expr:
    """Return Σ body over several indices, the first outermost."""
    for index in reversed(indices):
        body = build_sum(body, index)
    return body


def create_fresh_index(letter: str, axis: Axis, *expressions: Basic) -> Index:
    """Return an index along `axis` that is free in none of `expressions`."""
    taken = set().union(*(expression.free_symbols for expression in expressions))
    candidates = (Index(letter + "'" * primes, axis) for primes in count())
    return next(index for index in candidates if index not in taken)


def substitute_indices(expression: Basic, values: Mapping[Basic, Basic]) -> Basic:
    """Replace indices or entries, renaming a bound index where it would capture a free one."""
    if expression in values:
        return values[expression]
    if not expression.args:
        return expression
    arguments = expression.args
    bound = expression.bound_indices if isinstance(expression, ExpressionNode) else ()
    if not bound:
        return expression.func(*(substitute_indices(argument, values) for argument in arguments))
    # The arguments up to the last bound index are in its scope; any after it are not.
    scope_end = arguments.index(bound[-1]) + 1
    scoped_values = {old: new for old, new in values.items() if old not in bound}
    for index in bound:
        if any(index in new.free_symbols for new in scoped_values.values()):
            scoped_values[index] = create_fresh_index(
                "k", index.axis, *arguments, *scoped_values.values()
            )
    return expression.func(
        *(substitute_indices(argument, scoped_values) for argument in arguments[:scope_end]),
        *(substitute_indices(argument, values) for argument in arguments[scope_end:]),
    )
