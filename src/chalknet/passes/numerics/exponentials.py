"""Rewrites logarithms and quotients of exponentials in typed equations so that they don't overflow.

    log(1 + exp(z))        becomes   softplus(z)
    1 / (1 + exp(−z))      becomes   sigmoid(z)
    log(a), a = softmax(z) becomes   log_softmax(z)

Any other sum of exponentials is shifted by its largest exponent, as in the log-sum-exp trick:

    log Σ_k exp(s[k])      becomes   peak + log Σ_k exp(s[k] − peak)

The result doesn't depend on the peak, so differentiation treats it as a constant. `log_scaling`
does the same for a formula in one variable.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from sympy import Add, And, Eq, Expr, Integer, Max, Mul, Ne, Not, Piecewise, Pow, S, exp, log

from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call, VectorCall
from chalknet.ir.nodes import Payload, find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.scans import group_scans
from chalknet.ir.selection import IndexMax
from chalknet.ir.subscripts import is_always_in_range
from chalknet.ir.sums import IndexSum, create_fresh_index, substitute_indices
from chalknet.ir.tensors import Entry, Tensor, TensorKind
from chalknet.model.activations import log_softmax, sigmoid, softmax, softplus
from chalknet.passes.numerics.log_scaling import Scaled
from chalknet.passes.optimization.auxiliaries import (
    Auxiliaries,
    Context,
    rewrite_equations,
    rewrite_operands,
)

#: The scale of a term that is 0. Unlike −∞, it can be subtracted from itself, and float32 holds it.
_ZERO_SCALE = -(Integer(10) ** 30)


def stabilize_exponentials(equations: Equations, preceding: Equations = ()) -> Equations:
    """`preceding` defines tensors that `equations` read, such as the softmax before a loss."""
    if not any(_has_exponential_or_logarithm(equation.value) for equation in equations):
        return equations
    scans = group_scans((*preceding, *equations))
    definitions = {e.tensor: e for scan in scans if scan.step is None for e in scan.equations}
    return rewrite_equations(equations, partial(_Stabilizer, definitions), "peak", Role.PEAK)


def _has_exponential_or_logarithm(expression: Expr) -> bool:
    powers = find_nodes(expression, Pow)
    return expression.has(exp, log) or any(not power.exp.is_number for power in powers)


class _Stabilizer:
    """With `in_logarithm`, a sigmoid or a softmax counts as an exponential: it underflows to 0."""

    def __init__(self, definitions: Mapping[Tensor, Equation], peaks: Auxiliaries) -> None:
        self._definitions = definitions
        self._peaks = peaks

    def __call__(self, node: Expr, context: Context) -> Expr:
        if isinstance(node, log) and self._is_exponential(node.args[0], in_logarithm=True):
            mantissa, scale = self._to_scaled(node.args[0], context, in_logarithm=True)
            return log(mantissa) + scale
        if not (node.is_Mul or node.is_Pow) or not self._has_exponential_divisor(node):
            return rewrite_operands(node, context, self)
        power, *others = (f for f in Mul.make_args(node) if self._is_exponential(f, False))
        if not others and (exponent := self._match_softplus(power.base, False)) is not None:
            cofactor = Mul(*(factor for factor in Mul.make_args(node) if factor != power))
            return self(cofactor, context) * sigmoid()(-self(exponent, context)) ** -power.exp
        mantissa, scale = self._to_scaled(node, context, in_logarithm=False)
        return mantissa * exp(scale)

    def _has_exponential_divisor(self, product: Expr) -> bool:
        powers = (factor for factor in Mul.make_args(product) if factor.is_Pow)
        divisors = (p.base for p in powers if p.exp.is_number and p.exp.is_negative)
        return any(self._is_exponential(divisor, False) for divisor in divisors)

    def _resolve_entry(self, node: Expr, in_logarithm: bool) -> Expr:
        """Return the definition of an entry. Only a logarithm looks into other layers."""
        while isinstance(node, Entry) and node.tensor in self._definitions:
            is_visible = in_logarithm or node.tensor.layer == self._peaks.owner.layer
            equation = self._definitions[node.tensor]
            is_plain = equation.indices == equation.target.subscripts
            is_inside = all(map(is_always_in_range, node.subscripts, node.tensor.axes))
            if not (is_visible and is_plain and is_inside):
                break
            node = equation.get_value_at(node)
        return node

    def _match_softplus(self, node: Expr, in_logarithm: bool) -> Expr | None:
        """Return the u of 1 + exp(u)."""
        node = self._resolve_entry(node, in_logarithm)
        rest = self._resolve_entry(node - 1, in_logarithm)
        return rest.exp if isinstance(rest, exp) else None

    def _match_probability(self, node: Expr) -> Call | VectorCall | None:
        """Return `node` as a call of the sigmoid or the softmax."""
        node = self._resolve_entry(node, True)
        if isinstance(node, Call | VectorCall):
            return node if node.function in (sigmoid(), softmax()) else None
        is_reciprocal = node.is_Pow and node.exp == -1
        if is_reciprocal and (exponent := self._match_softplus(node.base, True)) is not None:
            return Call(Payload(sigmoid()), -exponent)
        return None

    def _is_exponential(self, node: Expr, in_logarithm: bool) -> bool:
        node = self._resolve_entry(node, in_logarithm)
        if not node.has(Entry):
            return False
        match node:
            case exp():
                return True
            case Call() | VectorCall():
                return in_logarithm and self._match_probability(node) is not None
            case Add() if in_logarithm and self._match_probability(1 - node) is not None:
                return True
            case Add():
                return any(self._is_exponential(term, False) for term in node.args) or all(
                    self._is_exponential(term, in_logarithm) for term in node.args
                )
            case Mul():
                return any(self._is_exponential(factor, in_logarithm) for factor in node.args)
            case IndexSum():
                return self._is_exponential(node.body, in_logarithm)
            case Piecewise():
                return any(self._is_exponential(value, in_logarithm) for value, _ in node.args)
        if node.is_Pow and node.exp.is_number:
            return self._is_exponential(node.base, in_logarithm)
        return bool(node.is_Pow and node.base.is_number and node.base.is_positive)

    def _to_scaled(self, node: Expr, context: Context, in_logarithm: bool) -> Scaled:
        if not self._is_exponential(node, in_logarithm):
            return Scaled(self(node, context))
        node = self._resolve_entry(node, in_logarithm)
        match node:
            case exp():
                return Scaled(S.One, self(node.exp, context))
            case Call():
                return Scaled(S.One, -softplus()(-self(node.argument, context)))
            case VectorCall():
                call = self(node, context)
                return Scaled(S.One, VectorCall(Payload(log_softmax()), *call.args[1:]))
            case Add():
                return self._scale_terms(node, context, in_logarithm)
            case Mul():
                return self._scale_product(node, context, in_logarithm)
            case IndexSum():
                return self._scale_sum(node, context, in_logarithm)
            case Piecewise():
                return self._scale_cases(node, context, in_logarithm)
        if node.base.is_number:
            return Scaled(S.One, log(node.base) * self(node.exp, context))
        mantissa, scale = self._to_scaled(node.base, context, in_logarithm)
        return Scaled(mantissa**node.exp, scale * node.exp)

    def _scale_terms(self, node: Add, context: Context, in_logarithm: bool) -> Scaled:
        if (exponent := self._match_softplus(node, in_logarithm)) is not None:
            return Scaled(S.One, softplus()(self(exponent, context)))
        if in_logarithm and (probability := self._match_probability(1 - node)) is not None:
            return self._to_scaled(_build_complement(probability, context), context, True)
        in_logarithm = in_logarithm and all(self._is_exponential(t, True) for t in node.args)
        terms = [self._to_scaled(term, context, in_logarithm) for term in node.args]
        peak = self._define_peak(Max(*(term.scale for term in terms)), context)
        return Scaled(Add(*(mantissa * exp(scale - peak) for mantissa, scale in terms)), peak)

    def _scale_product(self, node: Mul, context: Context, in_logarithm: bool) -> Scaled:
        factors = [self._to_scaled(factor, context, in_logarithm) for factor in node.args]
        scale = Add(*(factor.scale for factor in factors))
        is_unmasked = And(*(Ne(factor, 0) for factor in node.args if _can_be_mask(factor)))
        mantissa = Mul(*(factor.mantissa for factor in factors))
        return Scaled(mantissa, Piecewise((scale, is_unmasked), (_ZERO_SCALE, True)))

    def _scale_sum(self, node: IndexSum, context: Context, in_logarithm: bool) -> Scaled:
        # A definition that was substituted may sum over an index that is bound here too.
        index = create_fresh_index(node.index.name, node.index.axis, *context.indices)
        body = substitute_indices(node.body, {node.index: index})
        mantissa, scale = self._to_scaled(body, context.bind_indices(index), in_logarithm)
        if index not in scale.free_symbols:
            return Scaled(IndexSum(mantissa, index), scale)
        peak = self._define_peak(IndexMax(scale, index), context)
        return Scaled(IndexSum(mantissa * exp(scale - peak), index), peak)

    def _scale_cases(self, node: Piecewise, context: Context, in_logarithm: bool) -> Scaled:
        cases = []
        for value, condition in node.args:
            scaled = self._to_scaled(value, context.require_condition(condition), in_logarithm)
            cases.append(Scaled(S.Zero, _ZERO_SCALE) if value == 0 else scaled)
            context = context.require_condition(Not(condition))
        conditions = [condition for _, condition in node.args]
        return Scaled(*(_build_cases(parts, conditions) for parts in zip(*cases, strict=True)))

    def _define_peak(self, maximum: Expr, context: Context) -> Expr:
        return self._peaks.define_entry(maximum, context) if maximum.has(Entry) else maximum


def _build_cases(values: Sequence[Expr], conditions: Sequence[Expr]) -> Expr:
    return Piecewise(*zip(values, conditions, strict=True))


def _build_complement(probability: Call | VectorCall, context: Context) -> Expr:
    """Return 1 − `probability` without a subtraction."""
    if isinstance(probability, Call):
        return sigmoid()(-probability.argument)
    other = create_fresh_index("k", probability.index.axis, *context.indices, *probability.args[1:])
    term = probability.func(*probability.args[:-1], other)
    return IndexSum(Piecewise((0, Eq(other, probability.output_index)), (term, True)), other)


def _can_be_mask(factor: Expr) -> bool:
    """Whether `factor` is data such as an adjacency matrix or a one-hot target: it has no gradient.

    An exponent that it multiplies by 0 must not become the peak.
    """
    if not isinstance(factor, Entry) or not factor.subscripts:
        return False
    return factor.tensor.kind is TensorKind.CONSTANT or factor.tensor.role is Role.TARGET
