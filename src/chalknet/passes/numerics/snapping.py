"""Snapping: a value within its rounding error of a non-differentiable point is on that point.

Floats give 0.1 + 0.2 − 0.3 = 5.6e-17, which would make a ReLU's derivative 1 instead of 0. So

    z[i] = Σ_j w[i, j] x[j] + b[i]        a[i] = relu(z[i])

becomes, with u the unit roundoff and n the number of roundings behind z,

    z[i] = Σ_j w[i, j] x[j] + b[i]
    bound_z[i] = Σ_j |w[i, j]| |x[j]| + |b[i]|
    snapped_z[i] = 0 if |z[i]| < n u bound_z[i] else z[i]
    a[i] = relu(snapped_z[i])

Likewise an output snaps to its target under the absolute error, and max pooling selects the first
entry within the rounding error of the maximum. Every float route gets the rule from this pass.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from sympy import Abs, Expr, Float, sign

from chalknet.ir.branches import find_branch_tests
from chalknet.ir.equations import Equation, Equations, eliminate_dead_code
from chalknet.ir.functions import Call
from chalknet.ir.nodes import find_nodes, rewrite_bottom_up
from chalknet.ir.roles import Role
from chalknet.ir.scans import group_scans
from chalknet.ir.selection import Capped, IndexArgMax, IndexMax, Snap, TolerantArgMax
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Entry, Tensor
from chalknet.passes.numerics.breakpoints import find_breakpoints, pin_breakpoint_values
from chalknet.passes.numerics.error_bounds import derive_error_bounds
from chalknet.passes.unroll import count_expression_terms

UNIT_ROUNDOFF = 2.0**-53
#: Roundings in one equation besides its sum: of two factors, and of adding the bias.
_ROUNDINGS_PER_EQUATION = 3
#: Bounds grow exponentially with depth and real errors don't. So after this many sums, and in a
#: recurrence, a bound is at most `_MAX_AMPLIFICATION` times the absolute value. A pre-activation's
#: bound stays uncapped, since its terms may cancel.
_UNCAPPED_DEPTH = 2
_MAX_AMPLIFICATION = 1_000


class Decisions(NamedTuple):
    """The computed tensors whose rounding errors can change a branch."""

    #: For each tensor, the numbers, or the entry of the targets, that it is compared with.
    points: dict[Tensor, tuple[Expr, ...]]
    #: For each max-pooling layer's argmax, the layer's forward equation.
    pools: dict[Tensor, Equation]

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.points, *(pool.tensor for pool in self.pools.values())]


def find_jumps(equations: Equations) -> dict[Tensor, tuple[Expr, ...]]:
    """Return the tensors, computed or not, at some values of which a result is discontinuous."""
    return _collect_points(equations, jumps_only=True)


def _collect_points(equations: Equations, jumps_only: bool) -> dict[Tensor, tuple[Expr, ...]]:
    definitions = {equation.tensor: equation for equation in equations}
    points: dict[Tensor, tuple[Expr, ...]] = {}
    for equation in (e for e in equations if e.tensor.role is not Role.PEAK):
        for tensor, values in _find_comparisons(equation.value, definitions, jumps_only):
            points[tensor] = tuple(dict.fromkeys((*points.get(tensor, ()), *values)))
    return {tensor: values for tensor, values in points.items() if values}


def find_decisions(equations: Equations, jumps_only: bool = False) -> Decisions:
    """With `jumps_only`, omit the points where only a derivative is discontinuous."""
    definitions = {equation.tensor for equation in equations}
    points = {t: p for t, p in _collect_points(equations, jumps_only).items() if t in definitions}
    if jumps_only:
        return Decisions(points, {})
    maxima = {
        e.value.args: e
        for e in equations
        if type(e.value) is IndexMax and e.tensor.role is not Role.PEAK
    }
    pools = {
        equation.tensor: maxima[equation.value.args]
        for equation in equations
        if isinstance(equation.value, IndexArgMax)
        and equation.value.args in maxima
        and equation.operands[0] in definitions
        and equation.indices == maxima[equation.value.args].indices
    }
    return Decisions(points, pools)


def _find_comparisons(
    expression: Expr, definitions: Mapping[Tensor, Equation], jumps_only: bool
) -> Iterator[tuple[Tensor, tuple[Expr, ...]]]:
    """Yield each tensor that selects a branch of `expression`, with the values at which it does."""
    for call in find_nodes(expression, Call):
        if isinstance(call.argument, Entry):
            function = call.function.antiderivative or call.function
            points = function.discontinuities if jumps_only else find_breakpoints(function)
            yield call.argument.tensor, points
    for operand, points in find_branch_tests(expression, jumps_only):
        if isinstance(operand, Entry):
            yield operand.tensor, points
    if jumps_only:
        return
    # The absolute error's derivative is sign(a − y).
    for node in find_nodes(expression, sign):
        tensors = [entry.tensor for entry in find_nodes(node, Entry)]
        targets = [tensor for tensor in tensors if tensor.role is Role.TARGET]
        outputs = [tensor for tensor in tensors if tensor.role is not Role.TARGET]
        if targets and outputs and outputs[-1] in definitions:
            yield outputs[-1], (targets[-1][definitions[outputs[-1]].target.subscripts],)


def apply_snapping(
    equations: Equations, prior_roundings: int = 0, jumps_only: bool = False
) -> Equations:
    """Insert the bound and the snapped value of each tensor in `find_decisions`, for float64.

    `prior_roundings` is the number of roundings that the parameters have been through.
    """
    decisions = find_decisions(equations, jumps_only)
    if not decisions.tensors:
        return pin_breakpoint_values(equations)
    upstream = eliminate_dead_code(equations, (tensor.id for tensor in decisions.tensors))
    bounds = _derive_bounds(upstream, decisions)
    rounding_counts = count_roundings(upstream)
    snapped: dict[Tensor, Tensor] = {}

    def read_snapped(node: Expr) -> Expr | None:
        if isinstance(node, Entry) and node.tensor in snapped:
            return snapped[node.tensor][node.subscripts]
        return None

    def get_margin(entry: Entry) -> Expr:
        rounding_count = prior_roundings + rounding_counts[entry.tensor]
        factor = Float(f"{rounding_count * UNIT_ROUNDOFF:.0e}")
        return factor * entry.tensor.derive_tensor(Role.ERROR_BOUND)[entry.subscripts]

    result: list[Equation] = []
    for equation in equations:
        tensor = equation.tensor
        target = equation.target
        value = rewrite_bottom_up(equation.value, read_snapped)
        if pool := decisions.pools.get(tensor):
            value = TolerantArgMax(value, pool.target - get_margin(pool.target))
        result.append(Equation(target, value))
        if bound := bounds.get(tensor):
            result.append(bound._replace(value=rewrite_bottom_up(bound.value, read_snapped)))
        if tensor in decisions.points:
            value = target
            for point in decisions.points[tensor]:
                value = Snap(value, point, get_margin(target))
            snapped[tensor] = tensor.derive_tensor(Role.SNAPPED)
            result.append(Equation(snapped[tensor][target.subscripts], value))
    return pin_breakpoint_values(tuple(result))


def get_snapping_source(tensor: Tensor) -> Tensor:
    """Return the tensor that `tensor` is the bound or the snapped value of, or else `tensor`."""
    if tensor.base and tensor.role in (Role.ERROR_BOUND, Role.SNAPPED):
        return tensor.base
    return tensor


def count_roundings(equations: Equations) -> dict[Tensor, int]:
    """Return the number of roundings on the longest path to each tensor."""
    return _sum_along_paths(
        equations, lambda e: count_expression_terms(e.value) + _ROUNDINGS_PER_EQUATION
    )


def _sum_along_paths(equations: Equations, cost: Callable[[Equation], int]) -> dict[Tensor, int]:
    totals: dict[Tensor, int] = {}
    for equation in equations:
        before = max((totals.get(tensor, 0) for tensor in equation.operands), default=0)
        is_copy = isinstance(equation.value, Entry) or equation.tensor.role is Role.AUGMENTED
        totals[equation.tensor] = before + (0 if is_copy else cost(equation))
    return totals


def _derive_bounds(equations: Equations, decisions: Decisions) -> dict[Tensor, Equation]:
    depths = _sum_along_paths(equations, lambda e: int(e.value.has(IndexSum)))
    recurrent = {e.tensor for scan in group_scans(equations) if scan.step for e in scan.equations}
    # A cap would remove the margin of a tie at 0.
    compared = {*decisions.points, *(pool.operands[0] for pool in decisions.pools.values())}
    result = {}
    for bound in derive_error_bounds(equations, relative=True):
        tensor = bound.tensor.base
        assert tensor is not None
        is_deep = depths[tensor] > _UNCAPPED_DEPTH or tensor in recurrent
        is_exempt = tensor.role in (Role.PRE_ACTIVATION, Role.AUGMENTED) or tensor in compared
        if is_deep and not is_exempt:
            cap = _MAX_AMPLIFICATION * Abs(tensor[bound.target.subscripts])
            bound = bound._replace(value=Capped(bound.value, cap))
        result[tensor] = bound
    return result
