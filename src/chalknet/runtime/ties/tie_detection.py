"""A cheap test that no value is near a breakpoint, so that snapping would change nothing."""

from __future__ import annotations

import math
from collections.abc import Mapping

from sympy import Add, Expr, Mul

from chalknet.ir.equations import Equations, eliminate_dead_code, get_free_tensors
from chalknet.ir.functions import Call
from chalknet.ir.roles import Role
from chalknet.ir.selection import IndexMax
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Entry
from chalknet.passes.numerics.snapping import UNIT_ROUNDOFF, Decisions, count_roundings
from chalknet.runtime.execution.backends import Array
from chalknet.runtime.ties.precision_fallback import measure_magnitude

#: The largest |entry ** exponent| of a tensor, by (tensor id, exponent). The exponent is 1 or −1.
Magnitudes = dict[tuple[str, int], float]


class TieDetector:
    def __init__(self, equations: Equations, decisions: Decisions) -> None:
        self.decisions = decisions
        self._upstream = eliminate_dead_code(equations, (tensor.id for tensor in decisions.tensors))
        self._rounding_count = max(count_roundings(self._upstream).values())
        self._divisor_ids = [t.id for t in get_free_tensors(self._upstream) if t.role is Role.SCALE]
        #: Each tensor id with a breakpoint: a number, or the id of the targets.
        self._breakpoints: list[tuple[str, float | str]] = [
            (tensor.id, point.tensor.id if isinstance(point, Entry) else float(point))
            for tensor, points in decisions.points.items()
            for point in points
        ]

    def measure_magnitudes(self, arrays: Mapping[str, Array]) -> Magnitudes:
        magnitudes = {(key, 1): measure_magnitude(array) for key, array in arrays.items()}
        for key in arrays.keys() & self._divisor_ids:
            magnitudes[key, -1] = 1 / float(abs(arrays[key]).min())
        return magnitudes

    def compute_threshold(self, magnitudes: Magnitudes, prior_roundings: int = 0) -> float:
        """Return an upper limit on every snapping margin, or inf if none is known."""
        if self.decisions.pools:  # Windows of equal values are too common to be worth a test.
            return math.inf
        magnitudes = dict(magnitudes)
        for equation in self._upstream:
            magnitudes[equation.tensor.id, 1] = _bound_magnitude(equation.value, magnitudes)
        largest = max(magnitudes[tensor.id, 1] for tensor in self.decisions.points)
        return 2 * (prior_roundings + self._rounding_count) * UNIT_ROUNDOFF * largest

    def is_tie_free(
        self, arrays: Mapping[str, Array], targets: Mapping[str, Array], threshold: float
    ) -> bool:
        """Whether every value is farther than `threshold` from its breakpoints."""
        for tensor_id, point in self._breakpoints:
            distance = arrays[tensor_id]
            if point:
                distance = distance - (targets[point] if isinstance(point, str) else point)
            if not abs(distance).min() > threshold:
                return False
        return True


def _bound_magnitude(node: Expr, magnitudes: Magnitudes) -> float:
    """Return an upper limit on both |node| and its relative bound from `derive_error_bounds`.

    For a node type without a rule, the limit is inf, which is always valid.
    """
    if node.is_number:
        return abs(float(node))
    if isinstance(node, Entry):  # A recurrent state is read before it has a limit.
        return magnitudes.get((node.tensor.id, 1), math.inf)
    if isinstance(node, Add | Mul):
        operands = [_bound_magnitude(argument, magnitudes) for argument in node.args]
        return sum(operands) if isinstance(node, Add) else math.prod(operands)
    if isinstance(node, IndexSum | IndexMax):
        term_count = math.prod(index.axis.size for index in node.bound_indices)
        return float(term_count * _bound_magnitude(node.body, magnitudes))
    if isinstance(node, Call) and not node.function.is_custom:
        # No built-in derivative exceeds 1.2, or the constant of leaky_relu or elu.
        gain = max(1.2, abs(float(node.function.subscript or 0)))
        return 2 * gain * _bound_magnitude(node.argument, magnitudes) + 1
    if node.is_Pow and node.exp == -1 and isinstance(node.base, Entry):
        return magnitudes.get((node.base.tensor.id, -1), math.inf)
    return math.inf
