"""The types and converters of the layers' fields."""

from __future__ import annotations

import re
from collections.abc import Mapping
from numbers import Integral
from typing import TypeAlias

from sympy import Symbol

from chalknet import limits
from chalknet.errors import ChalknetError, error_context, quote_value
from chalknet.ir.axes import Size, create_size_symbol
from chalknet.ir.tensors import Entry
from chalknet.model.data.frozen_mapping import FrozenMapping
from chalknet.model.data.values import ExactArray, ExactNumber, parse_array, parse_positive

#: The values of a parameter that always exists. None leaves it symbolic.
Weights: TypeAlias = ExactArray | FrozenMapping[ExactArray] | None
#: The values of a parameter that may be absent. True leaves it symbolic, and False removes it.
OptionalParameter: TypeAlias = ExactArray | FrozenMapping[ExactArray] | bool


def parse_weights(value: object, name: str = "weights") -> Weights:
    if value is False:
        raise ChalknetError(f"{name}: they can't be switched off. Give numbers, or none.")
    return None if value is None or value is True else _parse_values(value, name)


def parse_optional_parameter(value: object, name: str = "bias") -> OptionalParameter:
    return bool(value) if value is None or isinstance(value, bool) else _parse_values(value, name)


def _parse_values(value: object, name: str) -> ExactArray | FrozenMapping[ExactArray]:
    if not isinstance(value, Mapping):
        return parse_array(value, name)
    with error_context(name):
        return FrozenMapping({part: parse_array(data, part) for part, data in value.items()})


def parse_flag(value: object, name: str = "the flag") -> bool:
    if not isinstance(value, bool):
        raise ChalknetError(f"{name} is {quote_value(value)}. Give true or false.")
    return value


def parse_epsilon(value: object) -> ExactNumber:
    epsilon: ExactNumber = parse_positive(value or 0, "epsilon")
    return epsilon


def coerce_integer(value: object) -> int | None:
    """Return the integer that `value` equals or spells in digits, if there is one."""
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"\s*\d{1,30}\s*", value, re.ASCII) else None
    if isinstance(value, float):
        return int(value) if value.is_integer() else None
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else None


def parse_size(value: object, name: str = "the size") -> Size:
    """Return a positive integer, or the symbol for a letter."""
    if isinstance(value, Entry):
        return value
    text = value.name if isinstance(value, Symbol) else value
    if isinstance(text, str) and re.fullmatch(r"[A-Za-z](_?\d{1,3})?", text.strip()):
        return create_size_symbol(text.strip())
    size = coerce_integer(value)
    if size is None or size < 1:
        raise ChalknetError(
            f"{name} is {quote_value(value if size is None else size)}. "
            "Give a whole number from 1, or a letter such as n."
        )
    limits.UNITS.enforce(size)
    return size


def parse_count(value: object, name: str = "the count") -> int:
    """Return a size that may not be a letter."""
    count = parse_size(value, name)
    if not isinstance(count, int):
        raise ChalknetError(f"{name} is a letter. Give a number.")
    return count
