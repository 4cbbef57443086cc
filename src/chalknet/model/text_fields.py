"""Validation of titles, and of the names of inputs, outputs, classes and examples."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable
from numbers import Real

from chalknet import limits
from chalknet.errors import ChalknetError, quote_value


def parse_text(
    value: object, field_name: str = "the text", limit: limits.Limit = limits.NAME_LENGTH
) -> str:
    """Return `value` as one line in Unicode's composed form (NFC)."""
    if not isinstance(value, str | Real):
        raise ChalknetError(f"{field_name} is {quote_value(value)}. Write it as text, in quotes.")
    limit.enforce(len(str(value)))
    line = " ".join(unicodedata.normalize("NFC", str(value)).split())
    for character in line:
        if unicodedata.category(character) in ("Cc", "Cs", "Co", "Cn"):
            raise ChalknetError(
                f"{field_name} contains the unprintable character {character!a}. Remove it; "
                "a backslash in a quoted string is written \\\\."
            )
    return line


def parse_names(values: object, field_name: str = "the names") -> tuple[str, ...]:
    if isinstance(values, str):
        values = [values]
    if not isinstance(values, Iterable) or isinstance(values, dict):
        raise ChalknetError(
            f'{field_name} is {quote_value(values)}. Give a list of names: ["a", "b"].'
        )
    names = tuple(parse_text(value, f"a name in {field_name}") for value in values)
    for name, count in Counter(names).items():
        if not name or count > 1:
            problem = f"has {quote_value(name)} twice" if name else "has an empty name"
            raise ChalknetError(f"{field_name} {problem}. Give distinct names.")
    return names
