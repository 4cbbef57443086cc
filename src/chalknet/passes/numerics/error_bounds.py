"""Running error bounds: the magnitude of the terms behind a result limits its rounding error."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from sympy import Abs, Add, Expr, Function, Max, Min, Mul, Piecewise, Pow, S, log, sign

from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call, VectorCall, Z
from chalknet.ir.nodes import UnknownNodeError, find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.selection import CausalMask, IndexMax
from chalknet.ir.sums import IndexSum, KroneckerDelta, PaddedEntry, build_nested_sum, build_sum
from chalknet.ir.tensors import Entry, Tensor


def derive_error_bounds(equations: Equations, relative: bool = False) -> Equations:
    """Return for each result r a bound B with |computed r − true r| ≤ (operations so far) · ε · B.

    A sum of products is bounded by the same sum of the factors' bounds, and a function multiplies
    its argument's bound by its derivative. This holds until a discontinuity is misjudged.

    A `relative` bound has no constant terms, so it scales with small values. It assumes that every
    argument at a breakpoint has been snapped to it.
    """
    computed = {equation.tensor for equation in equations}
    # Prepending a 1 to an input adds no rounding error.
    equations = tuple(
        e for e in equations if not e.value.has(PaddedEntry) or e.operands[0] in computed
    )
    bounds = {e.tensor: e.tensor.derive_tensor(Role.ERROR_BOUND) for e in equations}
    return tuple(
        Equation(
            bounds[target.tensor][target.subscripts],
            _BoundRules(bounds, target, relative).derive_bound(value),
        )
        for target, value in equations
    )


@dataclass(frozen=True)
class _BoundRules:
    """The rule for each node type, in the equation for `target`."""

    #: The bound of each computed tensor. Any other tensor is bounded by its absolute value.
    bounds: Mapping[Tensor, Tensor]
    target: Entry
    is_relative: bool

    def derive_bound(self, node: Expr) -> Expr:
        if isinstance(node, Entry) and node.tensor in self.bounds:
            return self.bounds[node.tensor][node.subscripts]
        if isinstance(node, CausalMask):
            return S.Zero
        if isinstance(node, Entry | KroneckerDelta) or not node.has(Entry):
            return Abs(node)
        if isinstance(node, Add | Abs | Max | Min):
            return Add(*map(self.derive_bound, node.args))
        if isinstance(node, Mul):
            return self._bound_product(node.args)
        if isinstance(node, Pow):
            return self._bound_power(node)
        if isinstance(node, PaddedEntry):
            constant, entry, index = node.args
            return PaddedEntry(constant, self.derive_bound(entry), index)
        if isinstance(node, IndexSum | IndexMax):
            return build_nested_sum(self.derive_bound(node.body), *node.bound_indices)
        if isinstance(node, VectorCall):
            return build_sum(self.derive_bound(node.argument), node.index) + Abs(self.target) + 1
        if isinstance(node, Call):
            return self._bound_call(node)
        if isinstance(node, sign):
            return S.One
        if isinstance(node, Piecewise):
            return Piecewise(*((self.derive_bound(value), test) for value, test in node.args))
        if isinstance(node, Function) and len(node.args) == 1:
            (argument,) = node.args
            derivative = node.func(Z).diff(Z).xreplace({Z: argument})
            gain = Abs(derivative, evaluate=False)
            return gain * self.derive_bound(argument) + Abs(node, evaluate=False)
        raise UnknownNodeError(node, "derive_error_bounds")

    def _bound_product(self, factors: tuple[Expr, ...]) -> Expr:
        inexact_factors = [
            factor
            for factor in factors
            if any(entry.tensor in self.bounds for entry in find_nodes(factor, Entry))
        ]
        if not self.is_relative or len(inexact_factors) < 2:
            return Mul(*map(self.derive_bound, factors))
        # The product rule. A product of the bounds would square them.
        terms = []
        for factor in inexact_factors:
            cofactor = Mul(*(Abs(other, evaluate=False) for other in factors if other != factor))
            terms.append(self.derive_bound(factor) * cofactor)
        return Add(*terms)

    def _bound_power(self, power: Expr) -> Expr:
        base, exponent = power.args
        has_constant_exponent = not exponent.has(Entry)
        if has_constant_exponent and isinstance(base, Entry) and base.tensor not in self.bounds:
            return Abs(base) ** exponent
        magnitude = Abs(power, evaluate=False)
        derivative = abs(exponent) * Abs(base, evaluate=False) ** (exponent - 1)
        bound = derivative * self.derive_bound(base) + magnitude
        if has_constant_exponent:
            return bound
        return bound + magnitude * Abs(log(base), evaluate=False) * self.derive_bound(exponent)

    def _bound_call(self, call: Call) -> Expr:
        # The offset covers an argument that rounding has moved to the flat side of a breakpoint.
        offset = 0 if self.is_relative else 1
        derivative = call.function.derivative
        gain = 0 if derivative.formula == 0 else offset + Abs(derivative(call.argument))
        return gain * self.derive_bound(call.argument) + Abs(self.target) + offset
