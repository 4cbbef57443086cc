"""Nodes that select among values: maxima, their positions, snapping and the causal mask."""

from __future__ import annotations

from sympy import Expr, Symbol

from chalknet.ir.axes import Index
from chalknet.ir.nodes import ExpressionNode


class IndexMax(ExpressionNode):
    """IndexMax(x[r + u, s + v], u, v): the maximum over all values of the indices."""

    __slots__ = ()

    @property
    def body(self) -> Expr:
        return self.args[0]

    @property
    def indices(self) -> tuple[Index, ...]:
        indices: tuple[Index, ...] = self.args[1:]
        return indices

    @property
    def bound_indices(self) -> tuple[Index, ...]:
        return self.indices

    @property
    def ignores_padding(self) -> bool:
        """Whether out-of-range entries are skipped, as in max pooling, rather than read as 0."""
        return all(index.axis.kind == "window" for index in self.indices)

    @property
    def free_symbols(self) -> set[Symbol]:
        return set(self.body.free_symbols - set(self.indices))


class IndexArgMax(IndexMax):
    """The one-based, row-major position of that maximum. Of equal values, the first is chosen."""

    __slots__ = ()


class TolerantArgMax(ExpressionNode):
    """TolerantArgMax(argmax, level): `argmax`, with all candidates above `level` tied."""

    __slots__ = ()


class Snap(ExpressionNode):
    """Snap(z, point, margin) is `point` where |z − point| < margin, and z elsewhere."""

    __slots__ = ()


class Capped(ExpressionNode):
    """Capped(value, cap) is their minimum. SymPy's `Min` is slow, since it tries to order them."""

    __slots__ = ()


class UnrolledMax(ExpressionNode):
    """An unrolled `IndexMax`: its candidates, in order."""

    __slots__ = ()


class UnrolledArgMax(ExpressionNode):
    """An unrolled `IndexArgMax`: the candidates, followed by their positions."""

    __slots__ = ()

    @property
    def candidates(self) -> tuple[Expr, ...]:
        candidates: tuple[Expr, ...] = self.args[: len(self.args) // 2]
        return candidates


class CausalMask(ExpressionNode):
    """CausalMask(t, u) is 0 where u ≤ t, and −∞ where u > t."""

    __slots__ = ()
