"""An author's own symbols, macros and conventions, as a TOML table gives them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from chalknet.errors import ChalknetError, build_unknown_name_error, error_context, quote_value
from chalknet.parsing.latex.nodes import Symbol
from chalknet.parsing.latex.normalization import normalize_tokens
from chalknet.parsing.latex.parser import parse_formula
from chalknet.parsing.latex.tokens import tokenize_latex
from chalknet.verification.proofreading.evaluation.syntax import Decorated, split_scripts

_MEANING = re.compile(
    r"(?P<name>\w+)(?:\[(?:(?P<number>\d{1,4})|(?P<letter>[lL])(?P<offset>[+-]\d{1,4})?)\])?"
)
#: The notation keys that a symbols file may set. Letters are set in [symbols].
_NOTATION_KEYS = (
    *("weights", "vectors", "examples", "absorbed", "mark"),
    *("first_weight", "first_before", "first_after"),
)
_CONVENTIONS = {"cost": ("mean", "sum"), "derivatives": ("denominator", "numerator")}


class Meaning(NamedTuple):
    """A quantity in the default notation, such as dz[l-1]."""

    name: str
    #: "l" for the symbol's own layer mark, "L" for the last layer, "" for 0, None for no layer.
    origin: str | None = None
    offset: int = 0


@dataclass(frozen=True)
class AuthorSymbols:
    meanings: tuple[tuple[Decorated, Meaning], ...] = ()
    #: The LaTeX of each macro, by its name with the backslash. Its arguments are #1, #2, ...
    macros: Mapping[str, str] = field(default_factory=dict)
    notation_overrides: Mapping[str, object] = field(default_factory=dict)
    #: How a batch's cost combines the examples' losses. "" is the notation's way.
    cost: Literal["", "mean", "sum"] = ""
    #: The layout of ∂J/∂W. "denominator" gives it the shape of W.
    derivatives: Literal["", "numerator", "denominator"] = ""


def parse_symbols(table: Mapping[str, object]) -> AuthorSymbols:
    """Raises `ChalknetError`. The values of the notation's keys are validated with the notation."""
    keys = ("symbols", "macros", *_CONVENTIONS, "first_layer", *_NOTATION_KEYS)
    for key, value in table.items():
        if key not in keys:
            raise build_unknown_name_error("key", key, keys, ". A symbol goes under [symbols]")
        if key in _CONVENTIONS and value not in _CONVENTIONS[key]:
            raise build_unknown_name_error(f"value for {key}:", value, _CONVENTIONS[key])
    overrides = {key: table[key] for key in _NOTATION_KEYS if key in table}
    if "first_layer" in table:
        overrides = dict.fromkeys(_NOTATION_KEYS[-3:], table["first_layer"]) | overrides
    macros = {"\\" + name.lstrip("\\"): body for name, body in _read_texts(table, "macros").items()}
    meanings = tuple(_parse_entry(*entry) for entry in _read_texts(table, "symbols").items())
    conventions = {key: table[key] for key in _CONVENTIONS if key in table}
    return AuthorSymbols(meanings, macros, overrides, **conventions)  # type: ignore[arg-type]


def _read_texts(table: Mapping[str, object], key: str) -> Mapping[str, str]:
    entries = table.get(key, {})
    if not isinstance(entries, Mapping):
        raise ChalknetError(f"{key} is {quote_value(entries)}. Give a table: [{key}].")
    for name, value in entries.items():
        if not isinstance(value, str):
            raise ChalknetError(f"in [{key}], {name} is {quote_value(value)}. Give text in quotes.")
        if not (name + value).replace("\n", "").isprintable():
            raise ChalknetError(
                f"in [{key}], {name!r} has a control character. Put LaTeX in single quotes."
            )
    return entries


def _parse_entry(key: str, text: str) -> tuple[Decorated, Meaning]:
    with error_context(f"the symbol {key}"):
        is_word = key.isalpha() and len(key) > 1
        tokens = normalize_tokens(list(tokenize_latex(key)))
        symbol = Decorated(Symbol(key)) if is_word else split_scripts(parse_formula(tokens))
        if not symbol.name:
            raise ChalknetError("give one symbol, with or without scripts.")
        match = _MEANING.fullmatch(re.sub(r"[\s^{}\\]", "", text))
        if not match:
            raise ChalknetError(
                f"its meaning is {quote_value(text)}. Give a name such as z, dW[2] or a[l-1]."
            )
    origin = "" if match["number"] else match["letter"]
    return symbol, Meaning(match["name"], origin, int(match["number"] or match["offset"] or 0))
