"""Rounded evaluation for notes and worksheets: each result is computed from printed numbers.

Rounding each true value separately would give lines that a calculator contradicts. So the rounded
values propagate, and a result can differ from its true value in the last digits. A result whose
true value is 0 is printed as 0, even if its rounded operands leave a residue.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

import sympy
from sympy import Expr

from chalknet.interpreter.arbitrary_precision import Number, get_interpreter
from chalknet.interpreter.symbolic_evaluation import evaluate_symbolically
from chalknet.typesetting.layout.numerals import (
    PrintedNumber,
    format_exact_number,
    format_rounded_number,
)

#: What identifies a number: an entry in the notes, and an entry's name in a worksheet.
Key = TypeVar("Key")


class RoundingPolicy(NamedTuple):
    """How one result is computed and printed."""

    decimals: int
    min_significant_digits: int = 1
    #: Whether a terminating decimal is printed in full if that takes only one more digit.
    allows_extra_digit: bool = False
    #: Whether a number with a power of ten keeps all its digits, if it has at most `decimals`.
    keeps_large_numbers: bool = False
    #: Whether closed forms decide between = and ≈. Otherwise only a rational result gets =.
    proves_equality: bool = False
    working_digits: int = 50

    def round_value(self, value: Number) -> PrintedNumber:
        is_rational = isinstance(value, Fraction)
        if is_rational and self.keeps_large_numbers and 10**self.decimals % value.denominator == 0:
            return format_exact_number(value)
        rounded = format_rounded_number(value, self.decimals, self.min_significant_digits)
        if is_rational and self.allows_extra_digit and rounded.exponent is not None:
            exact = format_exact_number(value)
            if exact.exponent is not None and exact.exponent >= rounded.exponent - 1:
                return exact
        return rounded


class RoundedResult(NamedTuple):
    #: The value of the expression on the printed operands, before rounding.
    value: Number
    rounded: PrintedNumber
    #: Whether `rounded` equals `value`.
    is_unrounded: bool


class RoundedEvaluator(ABC, Generic[Key]):
    """Propagates printed numbers. A subclass supplies the policy and the true values."""

    def __init__(self, printed_numbers: Mapping[Key, PrintedNumber]) -> None:
        self.printed_numbers = dict(printed_numbers)
        #: The results that equal their expression on the printed operands.
        self.unrounded_entries: set[Key] = set()
        #: The results whose true value is 0, although their rounded operands don't cancel.
        self.residue_entries: set[Key] = set()

    @abstractmethod
    def get_policy(self, key: Key) -> RoundingPolicy: ...

    @abstractmethod
    def get_true_value(self, key: Key) -> Number: ...

    def format_result(self, key: Key) -> PrintedNumber:
        return self.printed_numbers[key]

    def has_residue(self, key: Key) -> bool:
        return key in self.residue_entries

    def evaluate_step(
        self, key: Key, expression: Expr, leaves: tuple[Expr, ...], operand_keys: tuple[Key, ...]
    ) -> RoundedResult:
        """Evaluate `expression`, whose `leaves` stand for `operand_keys`, and print it as `key`."""
        operands = tuple(map(self.format_result, operand_keys))
        result = evaluate_and_round(expression, leaves, operands, self.get_policy(key))
        if result.value and not self.get_true_value(key):
            self.printed_numbers[key] = PrintedNumber(0, 0)
            self.residue_entries.add(key)
        elif result.is_unrounded:
            self.printed_numbers[key] = _remove_trailing_zeros(result.rounded)
            self.unrounded_entries.add(key)
        else:
            self.printed_numbers[key] = result.rounded
        return result


@lru_cache(maxsize=1 << 12)
def get_printed_value(printed: PrintedNumber) -> Number:
    return printed.value


@lru_cache(maxsize=1 << 12)
def _remove_trailing_zeros(printed: PrintedNumber) -> PrintedNumber:
    return format_exact_number(printed.value)


@lru_cache(maxsize=1 << 14)
def evaluate_and_round(
    expression: Expr,
    leaves: tuple[Expr, ...],
    operands: tuple[PrintedNumber, ...],
    policy: RoundingPolicy,
) -> RoundedResult:
    """Cached, since the variants of a worksheet repeat many steps."""
    values = dict(zip(leaves, map(get_printed_value, operands), strict=True))
    interpreter = get_interpreter(policy.working_digits)
    value = interpreter.evaluate_expression(expression, values.__getitem__)
    rounded = policy.round_value(value)
    rounded_value = get_printed_value(rounded)
    if policy.proves_equality:
        is_equal = _prove_equality(expression, values, value, rounded_value, policy.working_digits)
    else:
        is_equal = isinstance(value, Fraction) and value == rounded_value
    return RoundedResult(value, rounded, is_equal)


def _prove_equality(
    expression: Expr, operands: Mapping[Expr, Number], value: Number, rounded: Number, digits: int
) -> bool:
    """σ(200) agrees with 1 in 86 decimals, so only exact arithmetic can show equality."""
    if not all(isinstance(number, Fraction) for number in (rounded, *operands.values())):
        return False
    if isinstance(value, Fraction) and value:
        return bool(value == rounded)
    to_mpf = get_interpreter(digits).to_mpf
    if abs(to_mpf(value) - to_mpf(rounded)) > 10.0 ** (20 - digits) * abs(to_mpf(value)):
        return False
    closed_form = evaluate_symbolically(expression, lambda leaf: sympy.Rational(operands[leaf]))
    return bool(closed_form == rounded)
