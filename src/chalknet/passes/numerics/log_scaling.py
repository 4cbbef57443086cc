"""Rewrite a formula so that its exponentials cancel symbolically instead of overflowing.

Every subexpression is held as mantissa · exp(scale). A product adds the scales, a logarithm turns
its scale into a term, and a sum factors out its largest scale, as the log-sum-exp trick does:

    1 + exp(z) = (1 + exp(−|z|)) · exp(max(z, 0))

Scales are linear in the parts max(u, 0) and min(u, 0) of a few exponents u, so they cancel exactly.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import sympy
from sympy import Add, Expr, Max, Min, Mul, Piecewise, S, Symbol, exp, log
from sympy.codegen.cfunctions import expm1, log1p

from chalknet.ir.functions import Z
from chalknet.ir.nodes import rebuild_unevaluated, rewrite_bottom_up, walk_preorder

#: Assignments in evaluation order. The last one is the result.
Steps = tuple[tuple[Symbol, Expr], ...]

RESULT = Symbol("a", real=True)
#: An argument of exp(300) saturates every bounded function, and its square is still finite.
_MAX_SCALE = 300
#: Below exp(−40), f(x) / x equals f′(0) to the last bit for each f in `_LINEAR_AT_ZERO`.
_MIN_SCALE = -40
_LINEAR_AT_ZERO = (sympy.tanh, sympy.erf, sympy.atan, sympy.sin, sympy.tan)
_MAX_CONSTANT_EXPONENT = 30
_MAX_BRANCH_COUNT = 16
_MAX_EXPANDED_OPERATION_COUNT = 60


class RewriteTooLargeError(Exception):
    """The rewritten formula would exceed a size limit."""


class Scaled(NamedTuple):
    """mantissa · exp(scale)."""

    mantissa: Expr
    scale: Expr = S.Zero


class Strategy(NamedTuple):
    """Each option handles more formulas, at the cost of a longer result."""

    #: Scale the terms of the outermost sum jointly, for terms that overflow but cancel.
    joint_terms: bool = False
    #: Put sums over one denominator, so that 1 − tanh(z)² cancels to a small numerator.
    common_denominator: bool = False
    #: Let f(x) keep the scale of a tiny x, as exp(−z) · tanh(exp(z)) needs.
    track_underflow: bool = False


class LogScaler:
    """Rewrites formulas, and collects the assignments that the results read."""

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy
        self.definitions: dict[Symbol, Expr] = {}
        #: For each exponent u, the symbols for max(u, 0) and min(u, 0).
        self._parts: dict[Expr, tuple[Symbol, Symbol]] = {}
        self._branch_count = 1

    def define_symbol(self, name: str, value: Expr, **assumptions: bool) -> Symbol:
        """Return a symbol that stands for `value`. SymPy can't simplify through it."""
        for symbol, definition in self.definitions.items():
            if definition == value:
                return symbol
        count = sum(symbol.name.rstrip("0123456789") == name for symbol in self.definitions)
        symbol = Symbol(f"{name}{count + 1 if count else ''}", real=True, **assumptions)
        self.definitions[symbol] = value
        return symbol

    def rewrite(self, formula: Expr) -> Expr:
        """Each branch is scaled separately: a branch that is 0 has no meaningful scale."""
        choices = [
            node for node in walk_preorder(formula) if isinstance(node, Piecewise | Max | Min)
        ]
        if not choices:
            terms = (formula,) if self.strategy.joint_terms else Add.make_args(formula)
            return Add(*map(self._rewrite_term, terms))
        choice = choices[-1]
        cases = _list_cases(choice)
        self._branch_count += len(cases) - 1
        if self._branch_count > _MAX_BRANCH_COUNT:
            raise RewriteTooLargeError
        branches = (
            (self.rewrite(formula.xreplace({choice: value})), self._rewrite_condition(condition))
            for value, condition in cases
        )
        return Piecewise(*branches, evaluate=False)

    def _rewrite_term(self, term: Expr) -> Expr:
        combined = _combine_fractions(term) if self.strategy.common_denominator else term
        mantissa, scale = self._to_scaled(combined)
        exponent = self._evaluate_scale(scale)
        is_logarithm = exponent.is_Symbol and exponent.is_positive
        if scale.is_nonpositive or mantissa == 1 or is_logarithm:
            return mantissa * exp(exponent)
        # exp(scale) may overflow where its product with a small mantissa doesn't.
        root = self.define_symbol("root", exp(exponent / 2))
        return self.define_symbol("product", mantissa * root) * root

    def _rewrite_condition(self, condition: sympy.Basic) -> sympy.Basic:
        if not condition.is_Relational:
            parts = [self._rewrite_condition(part) for part in condition.args]
            return condition.func(*parts) if parts else condition
        mantissa, scale = self._to_scaled(condition.lhs - condition.rhs)
        return condition.func(mantissa, 0) if scale or mantissa.has(exp) else condition

    def _to_scaled(self, node: Expr) -> Scaled:
        if node.is_number or not node.args:
            return Scaled(node)
        if isinstance(node, Add):
            return self._add_terms([self._to_scaled(term) for term in node.args])
        if isinstance(node, Mul):
            mantissas, scales = zip(*map(self._to_scaled, node.args), strict=True)
            return Scaled(Mul(*mantissas), Add(*scales))
        if isinstance(node, exp):
            return self._exponentiate(node.exp)
        if node.is_Pow and node.exp.is_number:
            mantissa, scale = self._to_scaled(node.base)
            return Scaled(mantissa**node.exp, sympy.expand_mul(scale * node.exp))
        if node.is_Pow and node.base.is_positive:
            return self._exponentiate(node.exp * log(node.base))
        if isinstance(node, sympy.sinh | sympy.cosh):
            return self._to_scaled(node.rewrite(exp, deep=False))
        if isinstance(node, log):
            return self._take_logarithm(node.args[0])
        if isinstance(node, sympy.Abs | sympy.sign):
            mantissa, scale = self._to_scaled(node.args[0])
            return Scaled(node.func(mantissa), scale if isinstance(node, sympy.Abs) else S.Zero)
        if isinstance(node, sympy.asinh):
            return self._take_asinh(self._to_scaled(node.args[0]))
        if isinstance(node, _LINEAR_AT_ZERO) and self.strategy.track_underflow:
            mantissa, scale = self._to_scaled(node.args[0])
            positive, negative = self._split_scale(scale)
            floor = self._clamp_below(negative)
            argument = self._saturate_value(Scaled(mantissa * exp(floor), positive))
            return Scaled(node.func(argument) * exp(-floor), negative)
        arguments = (self._saturate_value(self._to_scaled(argument)) for argument in node.args)
        return Scaled(node.func(*arguments))

    def _exponentiate(self, exponent: Expr) -> Scaled:
        constant, variable = sympy.expand_mul(exponent).as_independent(
            *exponent.free_symbols, as_Add=True
        )
        if abs(constant) > _MAX_CONSTANT_EXPONENT:
            return Scaled(S.One, Add(*self._split_scale(exponent)))
        return Scaled(exp(constant), Add(*self._split_scale(variable)))

    def _add_terms(self, terms: Sequence[Scaled]) -> Scaled:
        mantissas: dict[Expr, Expr] = {}
        for mantissa, scale in terms:
            mantissas[scale] = mantissas.get(scale, S.Zero) + mantissa
        groups = [Scaled(mantissa, scale) for scale, mantissa in mantissas.items() if mantissa != 0]
        groups.sort(key=lambda group: group.scale.has(exp))
        return reduce(self._add_pair, groups) if groups else Scaled(S.Zero)

    def _add_pair(self, left: Scaled, right: Scaled) -> Scaled:
        """One of the two parts is always 0, which the first two forms rely on."""
        positive, negative = self._split_scale(right.scale - left.scale)
        left_exponent = self._evaluate_scale(-positive)
        right_exponent = self._evaluate_scale(negative)
        if left.mantissa == right.mantissa:
            mantissa = left.mantissa * (1 + exp(left_exponent + right_exponent))
        elif left.mantissa == -right.mantissa:
            mantissa = left.mantissa * (expm1(left_exponent) - expm1(right_exponent))
        else:
            mantissa = left.mantissa * exp(left_exponent) + right.mantissa * exp(right_exponent)
        return Scaled(mantissa, left.scale + positive)

    def _take_logarithm(self, argument: Expr) -> Scaled:
        if self.strategy.track_underflow and S.One in Add.make_args(argument):
            mantissa, scale = self._to_scaled(argument - 1)
            positive, negative = self._split_scale(scale)
            floor = self._clamp_below(negative)
            rest = log1p(expm1(self._evaluate_scale(-positive)) + mantissa * exp(floor))
            total = self._add_terms([Scaled(rest), self._to_scaled(positive)])
            return Scaled(total.mantissa * exp(-floor), total.scale + negative)
        mantissa, scale = self._to_scaled(argument)
        factor, rest = sympy.factor_terms(mantissa).as_content_primitive()
        if S.One in Add.make_args(rest) and rest != 1:
            logarithm = log(factor) + log1p(rest - 1)
        else:
            logarithm = log(mantissa)
        return self._add_terms([Scaled(logarithm), self._to_scaled(self._merge_parts(scale))])

    def _take_asinh(self, argument: Scaled) -> Scaled:
        """Past exp(`_MAX_SCALE`), asinh grows by exactly the increase in the scale."""
        value = Scaled(sympy.asinh(self._saturate_value(argument)))
        if argument.scale.is_nonpositive:
            return value
        excess = self._split_scale(argument.scale - _MAX_SCALE)[0]
        return self._add_terms([value, self._to_scaled(sympy.sign(argument.mantissa) * excess)])

    def _split_scale(self, scale: Expr) -> tuple[Expr, Expr]:
        """Return max(scale, 0) and min(scale, 0), in terms of known parts where possible."""
        scale = sympy.expand_mul(scale)
        merged = self._merge_parts(scale)
        for form in (scale, merged):
            if form.is_nonnegative:
                return scale, S.Zero
            if form.is_nonpositive:
                return S.Zero, scale
        for parts in self._parts.values():
            terms = [scale.coeff(part) * part for part in parts]
            if Add(*terms) == scale and all(scale.coeff(part).is_number for part in parts):
                positive = Add(*(term for term in terms if term.is_nonnegative))
                return positive, scale - positive
        factor, exponent = sympy.factor_terms(merged).as_independent(
            *merged.free_symbols, as_Add=False
        )
        if exponent.could_extract_minus_sign():
            factor, exponent = -factor, -exponent
        if exponent not in self._parts:
            value = self._saturate_value(self._to_scaled(exponent))
            self._parts[exponent] = (
                self.define_symbol("plus", Max(value, 0, evaluate=False), nonnegative=True),
                self.define_symbol("minus", Min(value, 0, evaluate=False), nonpositive=True),
            )
        positive, negative = self._parts[exponent]
        if factor > 0:
            return factor * positive, factor * negative
        return factor * negative, factor * positive

    def _merge_parts(self, scale: Expr) -> Expr:
        """max(u, 0) + min(u, 0) = u, which may then cancel against other terms."""
        for exponent, (positive, negative) in reversed(self._parts.items()):
            factor = scale.coeff(positive)
            if factor != 0 and factor.is_number and factor == scale.coeff(negative):
                scale = sympy.expand_mul(scale + factor * (exponent - positive - negative))
        return scale

    def _evaluate_scale(self, scale: Expr) -> Expr:
        """A scale may hold exponentials itself, as that of exp(−exp(z)) does."""
        return self._saturate_value(self._to_scaled(self._merge_parts(scale)))

    def _saturate_value(self, value: Scaled) -> Expr:
        """Return `value` as a plain number, with its scale limited to `_MAX_SCALE`."""
        if value.scale == 0:
            return value.mantissa
        exponent = self._evaluate_scale(value.scale)
        if not value.scale.is_nonpositive:
            exponent = self.define_symbol("capped", Min(exponent, _MAX_SCALE, evaluate=False))
        return value.mantissa * exp(exponent)

    def _clamp_below(self, scale: Expr) -> Expr:
        if scale == 0:
            return scale
        return self.define_symbol(
            "floored", Max(self._evaluate_scale(scale), _MIN_SCALE, evaluate=False)
        )

    def _eliminate_subexpressions(self, result: Expr) -> Expr:
        """Eliminate common subexpressions, innermost first, for shorter and faster code."""
        counts = Counter(node for node in walk_preorder(result) if isinstance(node, sympy.Function))
        repeated = [node for node, count in counts.items() if count > 1 and not node.is_number]
        if not repeated:
            return result
        node = min(repeated, key=sympy.count_ops)
        return self._eliminate_subexpressions(
            result.xreplace({node: self.define_symbol("term", node)})
        )

    def build_steps(self, result: Expr) -> Steps:
        """Steps run unconditionally, so a result with branches has its definitions inlined."""
        if isinstance(result, Piecewise):
            return ((RESULT, inline_steps((*self.definitions.items(), (RESULT, result)))),)
        result = self._eliminate_subexpressions(result)
        steps = [(RESULT, result)]
        live = set(result.free_symbols)
        for symbol, value in reversed(self.definitions.items()):
            if symbol in live:
                steps.append((symbol, value))
                live |= value.free_symbols
        return tuple(reversed(steps))


def _list_cases(choice: Expr) -> list[tuple[Expr, sympy.Basic]]:
    if isinstance(choice, Piecewise):
        return [(value, condition) for value, condition in choice.args]
    first, rest = choice.args[0], choice.func(*choice.args[1:])
    return [(first, first > rest if isinstance(choice, Max) else first < rest), (rest, S.true)]


def inline_steps(steps: Steps) -> Expr:
    """Return the result as one expression. SymPy would undo the rewrite if it re-evaluated it."""
    values: dict[Symbol, Expr] = {}

    def substitute_symbols(node: Expr) -> Expr:
        if not node.args or node.free_symbols.isdisjoint(values):
            return values.get(node, node)
        arguments = [substitute_symbols(argument) for argument in node.args]
        if node.is_Relational:
            return node.func(*arguments, evaluate=False)
        return rebuild_unevaluated(node, arguments)

    for symbol, value in steps:
        values[symbol] = substitute_symbols(value)
    return values[steps[-1][0]]


def _combine_fractions(formula: Expr) -> Expr:
    def combine_node(node: Expr) -> Expr | None:
        if isinstance(node, sympy.tanh):
            growth = exp(2 * node.args[0])
            return (growth - 1) / (growth + 1)
        if isinstance(node, sympy.sinh | sympy.cosh):
            return node.rewrite(exp, deep=False)
        if not isinstance(node, Add) or not node.has(exp):
            return None
        numerator, denominator = sympy.fraction(sympy.together(node))
        if not denominator.has(Add):
            return None
        exponents = [abs(power.exp) for power in numerator.atoms(sympy.Pow) if power.exp.is_number]
        if sympy.count_ops(numerator) > _MAX_EXPANDED_OPERATION_COUNT or sum(exponents) > 12:
            raise RewriteTooLargeError
        return sympy.expand(numerator, power_exp=False, log=False) / denominator

    return rewrite_bottom_up(formula, combine_node)


def rewrite_tail(scaler: LogScaler, formula: Expr, side: int) -> Expr:
    """Rewrite `formula` for side · z > 1. With z = ±exp(t), powers of z are exponentials too."""
    logarithm = scaler.define_symbol("logarithm", log(side * Z), positive=True)
    result = scaler.rewrite(formula.xreplace({Z: side * exp(logarithm)}))
    return result.xreplace({exp(logarithm): side * Z, exp(-logarithm): side / Z})
