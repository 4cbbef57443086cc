"""Numbers as they are printed. A `PrintedNumber` is exactly the number that the reader sees."""

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from chalknet.interpreter.arbitrary_precision import Number, get_interpreter, to_float
from chalknet.typesetting.layout.boxes import (
    TIMES,
    UNARY_MINUS,
    Box,
    FractionBox,
    Numeral,
    Scripts,
    build_row,
)

#: A number whose decimal exponent is outside this range is printed in scientific notation.
MIN_FIXED_POINT_EXPONENT = -6
MAX_FIXED_POINT_EXPONENT = 12


class PrintedNumber(NamedTuple):
    """digits × 10^exponent; or, if `exponent` is None, the fraction `digits`."""

    digits: int | Fraction
    exponent: int | None = None

    @property
    def value(self) -> Number:
        if self.exponent is None:
            return self.digits
        if abs(self.exponent) > 2_000:
            return self.digits * get_interpreter().to_mpf(10) ** self.exponent
        return self.digits * Fraction(10) ** self.exponent

    @property
    def is_negative(self) -> bool:
        return self.digits < 0

    @property
    def is_scientific(self) -> bool:
        if self.exponent is None or not self.digits:
            return False
        return not MIN_FIXED_POINT_EXPONENT <= self._leading_exponent <= MAX_FIXED_POINT_EXPONENT

    @property
    def _leading_exponent(self) -> int:
        """The power of ten of the first digit."""
        return len(str(abs(self.digits))) - 1 + (self.exponent or 0)

    def to_unsigned_box(self) -> Box:
        digits = -self.digits if self.is_negative else self.digits
        if self.exponent is None:
            numerator, denominator = (Numeral(str(part)) for part in digits.as_integer_ratio())
            if digits.denominator == 1:
                return numerator
            return FractionBox(numerator, denominator, is_small=True)
        if not self.is_scientific:
            return Numeral(f"{Decimal(f'{digits}e{self.exponent}'):f}")
        text = str(digits)
        mantissa = Numeral(f"{text[0]}.{text[1:].rstrip('0')}".rstrip("."))
        exponent = PrintedNumber(self._leading_exponent, 0).to_box()
        return build_row(mantissa, TIMES, Scripts(Numeral("10"), None, exponent))

    def to_box(self) -> Box:
        box = self.to_unsigned_box()
        return build_row(UNARY_MINUS, box) if self.is_negative else box


def format_exact_number(value: Fraction, fraction: bool = False) -> PrintedNumber:
    """Return a terminating decimal in full; otherwise, or with `fraction`, return a fraction."""
    denominator = value.denominator
    decimals = 0
    while not fraction and (denominator % 2 == 0 or denominator % 5 == 0):
        denominator //= math.gcd(denominator, 10)
        decimals += 1
    if denominator != 1:
        return PrintedNumber(value)
    return PrintedNumber(int(value * 10**decimals), -decimals)


def _find_leading_exponent(value: Number) -> int:
    """Return ⌊log₁₀ |value|⌋. A float decides it, unless `value` is near a power of 10."""
    magnitude = abs(to_float(value))
    if 1e-300 < magnitude < 1e300 and 1e-9 < (logarithm := math.log10(magnitude)) % 1 < 1 - 1e-9:
        return math.floor(logarithm)
    context = get_interpreter().context
    return int(context.floor(context.log10(abs(get_interpreter().to_mpf(value)))))


def format_rounded_number(value: Number, decimals: int, significant: int = 1) -> PrintedNumber:
    """Round half away from zero, to `decimals` decimals and at least `significant` digits.

    So a nonzero value never prints as zero. An exact result has no trailing zeros.
    """
    if not value:
        return PrintedNumber(0, 0)
    context = get_interpreter().context
    leading_exponent = _find_leading_exponent(value)
    is_large = leading_exponent > MAX_FIXED_POINT_EXPONENT
    if leading_exponent < -decimals or is_large:
        significant = max(significant, 2 if leading_exponent < 0 else decimals + 1)
    exponent = min(leading_exponent if is_large else -decimals, leading_exponent - significant + 1)
    if isinstance(value, Fraction):
        digits = int(abs(value) / Fraction(10) ** exponent + Fraction(1, 2))
    else:
        # softplus(200.5) is a tie to 80 digits, which binary noise must not decide.
        digits = int(context.floor(abs(value) / context.mpf(10) ** exponent + 0.5 + 1e-40))
    rounded = PrintedNumber(digits if value > 0 else -digits, exponent)
    if isinstance(value, Fraction) and rounded.value == value:
        return format_exact_number(value)
    return rounded
