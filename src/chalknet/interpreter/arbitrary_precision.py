"""The reference domain: fractions, and mpmath floats where a value is not rational."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import cache, lru_cache, reduce
from itertools import product
from typing import Any, TypeAlias

import mpmath
import sympy
from mpmath.libmp import from_rational
from sympy import Expr

from chalknet.errors import ChalknetError
from chalknet.interpreter.scalar_interpreter import CONNECTIVES, RELATIONS, ScalarInterpreter
from chalknet.ir.axes import Span, get_full_range
from chalknet.ir.equations import Equation
from chalknet.ir.functions import Call
from chalknet.ir.scans import group_scans
from chalknet.ir.sums import ElidedTerms
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.data.values import ExactArray
from chalknet.passes.unroll import enumerate_indices, restore_elided_terms, unroll_at

#: A Fraction or an mpmath float. mpmath has no type annotations.
Number: TypeAlias = Any

#: Enough to distinguish tanh(1000) from 1, so that a branch after a saturated unit is correct.
COMPARISON_DIGITS = 1_000

_ZERO = Fraction(0)
_ONE = Fraction(1)
#: The only rational arguments at which these functions have rational values.
_RATIONAL_VALUES = {
    **{(name, _ZERO): _ONE for name in ("exp", "cos", "cosh")},
    **{(name, _ZERO): _ZERO for name in ("tanh", "erf", "sin", "tan", "atan", "sinh", "asinh")},
    ("log", _ONE): _ZERO,
}
_SATURATING_NODES = (sympy.exp, sympy.erfc, sympy.tanh, Call)
#: Beyond this argument, erfc is within 10 to the power −400,000,000,000 of its limit.
_MAX_ERFC_ARGUMENT = 10**6
_MAX_EXACT_POWER_BITS = 20_000
_MAX_EXACT_ROOT_DEGREE = 100


class UndefinedValueError(ChalknetError):
    """A formula has no real value at some argument."""


class PreciseInterpreter(ScalarInterpreter[Number]):
    """Computes exactly while values are rational, and otherwise in `digits` significant digits."""

    def __init__(self, digits: int) -> None:
        self.context = mpmath.MPContext()
        self.context.dps = digits
        self._relative_tolerance = self.context.mpf(10) ** (5 - digits)
        self._max_argument = self.context.mpf(10) ** 400
        # Each form, notation and section evaluates the same activations at the same arguments.
        self._call_cached = lru_cache(maxsize=1 << 12)(self._call_mpmath)

    def to_mpf(self, number: Number) -> Number:
        context = self.context
        if type(number) is Fraction:
            rounded = from_rational(number.numerator, number.denominator, context.prec, "n")
            return context.make_mpf(rounded)
        return number if type(number) is context.mpf else context.mpf(number)

    def convert_constant(self, constant: Expr) -> Number:
        if constant.is_Boolean:
            return bool(constant)
        if constant.is_Rational:
            return Fraction(constant.p, constant.q)
        if not constant.is_real:
            raise UndefinedValueError(f"the constant {constant} has no finite real value")
        return self.context.mpf(constant._to_mpmath(self.context.prec))

    def evaluate_formula(self, formula: Expr, z: Number) -> Number:
        result = super().evaluate_formula(formula, z)
        # For a large |z|, a formula such as 1 + erf(z) cancels every digit.
        if abs(z) <= 5 or self.to_mpf(abs(result)) >= self._relative_tolerance * 10**15:
            return result
        if formula.has(sympy.erf):
            return self.evaluate_formula(rewrite_erf_tail(formula, 1 if z > 0 else -1), z)
        if self.context.dps < COMPARISON_DIGITS and formula.has(*_SATURATING_NODES):
            result = get_interpreter(COMPARISON_DIGITS).evaluate_formula(formula, z)
            return result if isinstance(result, Fraction) else self.to_mpf(result)
        return result

    def apply_operation(self, operation: str, operands: list[Number], node: Expr) -> Number:
        match operation:
            case "add":
                return self.sum_terms(operands)
            case "multiply":
                return reduce(operator.mul, self._promote_numbers(operands)) or _ZERO
            case "power":
                return self._compute_power(*operands)
            case "abs":
                return abs(operands[0])
            case "sign":
                return Fraction((operands[0] > 0) - (operands[0] < 0))
            case "max":
                return max(operands, key=self.to_mpf)
            case "min":
                return min(operands, key=self.to_mpf)
            case "window_max":
                return operands[self.find_first_maximum(operands)]
            case "argmax":
                count = len(node.candidates)
                return operands[count + self.find_first_maximum(operands[:count])]
            case "delta":
                return _ZERO if self.compare_numbers(*operands) else _ONE
        if operation in RELATIONS:
            return RELATIONS[operation](self.compare_numbers(*operands), 0)
        if operation in CONNECTIVES:
            return CONNECTIVES[operation](*operands)
        return self._apply_elementary_function(operation, *operands)

    def sum_terms(self, terms: list[Number]) -> Number:
        """Return the sum. One of floats that cancels down to its last digits is exactly 0."""
        terms = self._promote_numbers(terms)
        if type(terms[0]) is Fraction:
            return sum(terms, _ZERO)
        total = self.context.fsum(terms)
        return total if abs(total) > self._relative_tolerance * max(map(abs, terms)) else _ZERO

    def compare_numbers(self, left: Number, right: Number) -> int:
        """Return the sign of left − right."""
        difference = self.sum_terms([left, -right])
        return int(difference > 0) - int(difference < 0)

    def find_first_maximum(self, candidates: list[Number]) -> int:
        best = 0
        for index in range(1, len(candidates)):
            if self.compare_numbers(candidates[index], candidates[best]) > 0:
                best = index
        return best

    def _promote_numbers(self, numbers: list[Number]) -> list[Number]:
        if all(type(number) is Fraction for number in numbers):
            return numbers
        return [self.to_mpf(number) for number in numbers]

    def _apply_elementary_function(self, name: str, operand: Number) -> Number:
        if type(operand) is Fraction and (name, operand) in _RATIONAL_VALUES:
            return _RATIONAL_VALUES[name, operand]
        argument = self.to_mpf(operand)
        if name == "erfc" and abs(argument) > _MAX_ERFC_ARGUMENT:
            return self.to_mpf(0 if argument > 0 else 2)
        if name == "exp" and argument < -self._max_argument:
            return self.to_mpf(0)
        if name in ("tanh", "erf") and abs(argument) > self._max_argument:
            argument = self._max_argument * self.context.sign(argument)
        is_too_large = name not in ("log", "atan", "asinh") and abs(argument) > self._max_argument
        if is_too_large or (name == "log" and argument <= 0):
            raise UndefinedValueError(
                f"{name}({self.context.nstr(argument, 6)}) has no finite real value"
            )
        return self._call_cached(name, argument._mpf_)

    def _call_mpmath(self, name: str, raw_argument: tuple[int, ...]) -> Number:
        return getattr(self.context, name)(self.context.make_mpf(raw_argument))

    def _compute_power(self, base: Number, exponent: Number) -> Number:
        is_integer = type(exponent) is Fraction and exponent.denominator == 1
        if not base and exponent < 0:
            raise UndefinedValueError("a formula divides by zero")
        if (base < 0 and not is_integer) or abs(self.to_mpf(exponent)) > self._max_argument:
            raise UndefinedValueError("a power has no finite real value")
        if type(base) is Fraction and type(exponent) is Fraction:
            power = _compute_rational_power(base, exponent)
            if power is not None:
                return power
        return self.to_mpf(base) ** (int(exponent) if is_integer else self.to_mpf(exponent))


def _compute_rational_power(base: Fraction, exponent: Fraction) -> Fraction | None:
    """Return None if the power is irrational, or too large to compute exactly."""
    bit_count = (base.numerator * base.denominator).bit_length() * abs(exponent)
    if bit_count >= _MAX_EXACT_POWER_BITS or exponent.denominator > _MAX_EXACT_ROOT_DEGREE:
        return None
    if exponent.denominator == 1:
        return base**exponent.numerator
    roots = [sympy.integer_nthroot(part, exponent.denominator) for part in base.as_integer_ratio()]
    if not all(is_exact for _, is_exact in roots):
        return None
    return Fraction(*(int(root) for root, _ in roots)) ** exponent.numerator


@cache
def get_interpreter(digits: int = 50) -> PreciseInterpreter:
    return PreciseInterpreter(digits)


@cache
def rewrite_erf_tail(formula: Expr, side: int) -> Expr:
    """Rewrite erf as erfc for a large z of sign `side`, so that 1 + erf(z) cancels symbolically."""
    return formula.replace(sympy.erf, lambda u: side - side * sympy.erfc(side * u, evaluate=False))


def to_float(number: Number) -> float:
    """Return ±∞ where `float` would raise an OverflowError."""
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


class ValueTable(dict[Entry, Number]):
    """The values of computed entries. Any other entry is read from `arrays`, by tensor id."""

    def __init__(
        self, arrays: Mapping[str, ExactArray], known: Mapping[Expr, Number] | None = None
    ) -> None:
        super().__init__(known or {})
        self.arrays = arrays

    def __missing__(self, entry: Entry) -> Number:
        if isinstance(entry, ElidedTerms):
            terms = restore_elided_terms(entry)
            self[entry] = get_interpreter().evaluate_expression(terms, self.__getitem__)
            return self[entry]
        resolved = self.resolve_lookup(entry).resolve_padding()
        if resolved is not entry:
            return self[resolved] if isinstance(resolved, Entry) else Fraction(int(resolved))
        return self.arrays[entry.tensor.id][entry.offsets]

    def resolve_lookup(self, entry: Entry) -> Entry:
        """Replace the token x[1] in E[x[1], i] by its value."""
        if not entry.subscripts or not isinstance(entry.subscripts[0], Entry):
            return entry
        return entry.tensor[int(self[entry.subscripts[0]]), *entry.subscripts[1:]]

    def list_tensor_values(self, tensor: Tensor) -> list[Number]:
        """Return the values in row-major order."""
        return [self[tensor[index]] for index in product(*map(get_full_range, tensor.axes))]

    def evaluate_equations(self, equations: Iterable[Equation], digits: int = 50) -> ValueTable:
        """Evaluate the unrolled `equations` in order, store the results, and return this table."""
        interpreter = get_interpreter(digits)
        for target, expression in equations:
            self[target] = interpreter.evaluate_expression(expression, self.__getitem__)
        return self


def unroll_in_evaluation_order(
    equations: Iterable[Equation], span: Span = get_full_range
) -> list[Equation]:
    """Return one equation per entry, each after those it reads. A scan is ordered by time step."""
    unrolled: list[Equation] = []
    for scan in group_scans(list(equations)):
        instances = [
            (indices, equation)
            for equation in scan.equations
            for indices in enumerate_indices(equation, span)
        ]
        if step := scan.step:
            times = reversed(span(step.axis)) if scan.is_reversed else span(step.axis)
            ranks = {time: rank for rank, time in enumerate(times)}
            instances.sort(key=lambda instance: ranks[instance[0][step]])
        unrolled += (unroll_at(equation, indices, span) for indices, equation in instances)
    return unrolled
