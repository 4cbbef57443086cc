"""The sizes at which formulas are evaluated: the true ones, or those of a small instance."""

from __future__ import annotations

import math
from itertools import count

from sympy import Expr, S

from chalknet.ir.axes import Axis, Index, Size
from chalknet.ir.equations import Equation, Equations, collect_axes
from chalknet.ir.nodes import find_nodes
from chalknet.ir.tensors import Entry

#: With more terms than this in a forward pass, the long axes are shortened.
MAX_TRUE_TERMS = 2_000
#: Shorter axes keep their length, so that a small numeral is never taken for a size.
_MIN_SHORTENED_LENGTH = 32
_EXAMPLE_COUNT = 3


class InstanceSizes:
    """Symbolic and shortened sizes are pairwise distinct, and longer than what precedes dots."""

    def __init__(self, equations: Equations) -> None:
        self._symbol_values: dict[Expr, int] = {}
        self._unused_lengths = count(5)
        #: The length that stands for each true one, in an axis or in a formula.
        self.shortened: dict[int, int] = {}
        is_large = sum(map(self.count_terms, equations)) > MAX_TRUE_TERMS
        # A typed equation may have a size inside any constant, as in x[i + 50].
        if is_large and not any(equation.tensor.is_typed for equation in equations):
            self._shorten_axes(list(collect_axes(equations).values()))

    def _shorten_axes(self, axes: list[Axis]) -> None:
        """Shorten all long axes, or none if one numeral would then stand for two lengths."""
        axes = [axis for axis in axes if isinstance(axis.last, int)]
        kept = {axis.last for axis in axes if axis.kind in ("position", "window")}
        merged = [axis for axis in axes if axis.parts or axis.segments]
        for last in sorted({axis.last for axis in axes} - kept - {axis.last for axis in merged}):
            if last >= _MIN_SHORTENED_LENGTH:
                self.shortened[last] = next(self._unused_lengths)
        for axis in merged:
            self.shortened.setdefault(axis.last, self._combine_components(axis))
        is_consistent = all(self.shortened[a.last] == self._combine_components(a) for a in merged)
        if not is_consistent or any(self.shortened.get(last, last) != last for last in kept):
            self.shortened = {}
        self.shortened = {true: short for true, short in self.shortened.items() if true != short}
        # An axis with an absorbed bias has one more position.
        lasts = {axis.last for axis in axes}
        self.shortened |= {n + 1: k + 1 for n, k in self.shortened.items() if n + 1 not in lasts}

    def _combine_components(self, axis: Axis) -> int:
        if axis.parts:
            return math.prod(map(self.get_size, axis.parts))
        return sum(map(self.get_size, axis.segments))

    def get_size(self, size: Axis | Size) -> int:
        """Return the last position of an axis, or the value of a size."""
        if isinstance(size, Axis):
            if size.kind == "example" and not isinstance(size.last, int):
                return self._symbol_values.setdefault(size.last, _EXAMPLE_COUNT)
            if size.kind == "example":
                return int(size.last)
            size = size.last
        if isinstance(size, int):
            return self.shortened.get(size, size)
        if not (size.is_Symbol or isinstance(size, Entry)):
            return int(size.xreplace({s: S(self.get_size(s)) for s in size.free_symbols}))
        if size not in self._symbol_values:
            self._symbol_values[size] = next(self._unused_lengths)
        return self._symbol_values[size]

    def get_shape(self, axes: tuple[Axis, ...]) -> tuple[int, ...]:
        return tuple(self.get_size(axis) + 1 - axis.first for axis in axes)

    def count_terms(self, equation: Equation) -> int:
        """Return the largest number of terms that one sum or entry of `equation` takes."""
        free = set(equation.indices)
        scopes = (set(find_nodes(e, Index)) for e in find_nodes(equation.value, Entry))
        axes = (tuple(index.axis for index in free | scope) for scope in (free, *scopes))
        return max(math.prod(self.get_shape(scope_axes)) for scope_axes in axes)
