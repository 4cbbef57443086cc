"""Nested sums of products as one contraction, whose sums may be taken in any order."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from sympy import Expr, Mul

from chalknet.ir.axes import Index
from chalknet.ir.nodes import find_nodes
from chalknet.ir.sums import IndexSum, build_nested_sum, create_fresh_index, substitute_indices


class Contraction(NamedTuple):
    """The product of `factors`, summed over the indices `summed`. No factor is an `IndexSum`."""

    factors: tuple[Expr, ...]
    summed: tuple[Index, ...]

    @staticmethod
    def from_expression(expression: Expr) -> Contraction:
        """Σ_u A[v, u] Σ_j x[u, j] w[j] becomes Σ_u Σ_j A[v, u] x[u, j] w[j]."""
        factors: list[Expr] = []
        summed: list[Index] = []
        pending = [expression]
        while pending:
            node = pending.pop()
            if isinstance(node, Mul):
                pending += reversed(node.args)
            elif isinstance(node, IndexSum):
                index = node.index
                if index in summed or index in expression.free_symbols:
                    taken = (*summed, *find_nodes(expression, Index))
                    index = create_fresh_index("k", index.axis, *taken)
                summed.append(index)
                pending.append(substitute_indices(node.body, {node.index: index}))
            else:
                factors.append(node)
        return Contraction(tuple(factors), tuple(summed))

    def to_expression(self) -> Expr:
        """Return the nested sums, each over only the factors that it needs."""
        return build_nested_sum(Mul(*self.factors), *self.summed)

    def without_sum(self, index: Index) -> Contraction:
        """Return the summand of the sum over `index`, in which that index is free."""
        return self._replace(summed=tuple(other for other in self.summed if other != index))

    def split_components(self) -> list[Contraction]:
        """Return the groups of factors that summed indices connect. Their product is the whole."""
        groups = [[factor] for factor in self.factors]
        for index in self.summed:
            connected = [group for group in groups if _has_free_index(group, index)]
            others = [group for group in groups if not _has_free_index(group, index)]
            groups = [*others, [factor for group in connected for factor in group]]
        return [
            Contraction(tuple(group), tuple(i for i in self.summed if _has_free_index(group, i)))
            for group in groups
        ]


def _has_free_index(factors: Iterable[Expr], index: Index) -> bool:
    return any(index in factor.free_symbols for factor in factors)
