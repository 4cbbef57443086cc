"""Values of a formula that are known to be free of cancellation error.

Stochastic arithmetic: the formula is evaluated twice with random rounding errors, and the result
counts only if both runs agree. Otherwise the precision is raised. The second run uses the next
float, so that an ill-conditioned value, such as sin(z / 3) at 10²⁰, has no reference.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache
from random import Random

from sympy import Expr

from chalknet.interpreter.arbitrary_precision import (
    Number,
    PreciseInterpreter,
    UndefinedValueError,
    to_float,
)
from chalknet.interpreter.scalar_interpreter import ScalarInterpreter

_PRECISIONS = (30, 900)
_MIN_SIGNAL_TO_NOISE = 10**10


class _DivisionByNoiseError(Exception):
    """Both runs of tiny / noise are near 0, so they would agree whatever the true quotient is."""


class _StochasticInterpreter(PreciseInterpreter):
    """Multiplies every inexact number by a random factor within its rounding error."""

    def __init__(self, digits: int) -> None:
        super().__init__(digits)
        self.random = Random()
        #: The sums and logarithms that have cancelled to little more than rounding error.
        self.cancelled_values: list[Number] = []

    def evaluate_formula(self, formula: Expr, z: Number) -> Number:
        """Skip the base class's retry in higher precision, which would hide a cancellation."""
        return ScalarInterpreter.evaluate_formula(self, formula, z)

    def sum_terms(self, terms: list[Number]) -> Number:
        """Unlike the base class, this keeps the rounding error that a cancellation leaves."""
        first, *rest = self._promote_numbers(terms)
        return sum(rest, first)

    def apply_operation(self, operation: str, operands: list[Number], node: Expr) -> Number:
        is_division = operation == "power" and operands[1] < 0
        if is_division and any(operands[0] is value for value in self.cancelled_values):
            raise _DivisionByNoiseError
        result = super().apply_operation(operation, operands, node)
        if isinstance(result, Fraction | bool):
            return result
        result = self.to_mpf(result)
        if operation in ("add", "log"):
            scale = max(abs(PreciseInterpreter.to_mpf(self, operand)) for operand in operands)
            noise = self._relative_tolerance * (scale if operation == "add" else 1)
            if abs(result) < noise * _MIN_SIGNAL_TO_NOISE:
                self.cancelled_values.append(result)
        return result

    def to_mpf(self, number: Number) -> Number:
        return super().to_mpf(number) * (1 + self._relative_tolerance * self.random.uniform(-1, 1))


_get_stochastic_interpreter = cache(_StochasticInterpreter)


def is_close(actual: float, expected: float) -> bool:
    return math.isclose(actual, expected, rel_tol=1e-9, abs_tol=1e-12)


def compute_reference_value(formula: Expr, z: float) -> float | None:
    """Return `formula` at `z`: NaN if it is undefined, and None if no precision resolves it."""
    # exp(z) loses as many digits as z has before its decimal point.
    guard_digits = math.ceil(math.log10(1 + abs(z)) / 20) * 20
    reference = None
    for digits in _PRECISIONS:
        try:
            first = _evaluate_with_noise(formula, z, digits + guard_digits, seed=1)
            second = _evaluate_with_noise(
                formula, math.nextafter(z, 0), digits + guard_digits, seed=2
            )
        except _DivisionByNoiseError:
            reference = None
            continue
        if math.isfinite(first) and is_close(first, second):
            return first
        # Noise that overflows, or has the wrong sign for a logarithm, looks undefined too.
        reference = None if math.isfinite(first) and math.isfinite(second) else math.nan
    return reference


def _evaluate_with_noise(formula: Expr, z: float, digits: int, seed: int) -> float:
    interpreter = _get_stochastic_interpreter(digits)
    interpreter.random.seed(seed)
    interpreter.cancelled_values.clear()
    try:
        return to_float(interpreter.evaluate_formula(formula, Fraction(z)))
    except UndefinedValueError:
        return math.nan
