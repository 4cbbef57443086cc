"""Exact parsing of decimals and fractions."""

from __future__ import annotations

import math
import re
from decimal import Decimal
from fractions import Fraction

from chalknet import limits
from chalknet.errors import ChalknetError, quote_value

_DECIMAL_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_MAX_BINARY_EXPONENT = 1020


def parse_rational(text: str) -> Fraction:
    """Return the exact value of a decimal such as "0.25", or of a quotient such as "1/4"."""
    limits.NUMBER_LENGTH.enforce(len(text))
    literals = [literal.strip() for literal in text.replace("−", "-").split("/")]
    if len(literals) > 2 or not all(map(_DECIMAL_PATTERN.fullmatch, literals)):
        remedy = "Use a decimal point." if "," in text else 'Write one such as 0.25 or "1/4".'
        raise ChalknetError(f"{quote_value(text)} is not a finite number. {remedy}")
    if len(literals) == 1:
        return _parse_decimal(literals[0])
    numerator, denominator = map(_parse_decimal, literals)
    if not denominator:
        raise ChalknetError(f"{quote_value(text)} divides by zero. Correct the denominator.")
    return require_float_range(numerator / denominator)


def _parse_decimal(literal: str) -> Fraction:
    # The range is checked first, since the Fraction of 1e999999999 would exhaust the memory.
    significand = literal.lower().partition("e")[0]
    if not re.search("[1-9]", significand):
        return Fraction(0)
    if not 0 < abs(float(literal)) < math.inf:
        raise ChalknetError(f"{quote_value(literal)} is outside the range of floats. Rescale it.")
    return Fraction(Decimal(literal))


def require_float_range(value: Fraction) -> Fraction:
    """Return `value`, or raise if it would overflow or underflow as a float64."""
    binary_exponent = value.numerator.bit_length() - value.denominator.bit_length()
    if value and abs(binary_exponent) >= _MAX_BINARY_EXPONENT:
        raise ChalknetError("a number is outside the range of floats. Rescale it.")
    return value
