"""A notation: the layout of arrays, which the check runs in, and the choice of symbols."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from chalknet.errors import ChalknetError, build_unknown_name_error, quote_value
from chalknet.ir.layout import Layout
from chalknet.model.text_fields import parse_text
from chalknet.typesetting.layout.boxes import FontFace

#: The Greek letters that look like no Latin one, with their names in LaTeX and in code.
GREEK_LETTER_NAMES = {
    letter: name if letter.islower() else name.capitalize()
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}
_GREEK_LETTERS_BY_NAME = {name: letter for letter, name in GREEK_LETTER_NAMES.items()}
#: The Greek letters whose capital is a Latin letter.
_LATIN_CAPITALS = dict(zip("αβεζηικμνρτχℓ", "ABEZHIKMNPTXL", strict=True))

#: The keys whose letter is capitalized for a batch.
BATCHED_KEYS = ("input", "before", "after", "target", "last_before", "last_after")
#: All keys that are letters, in groups. Only the keys of one group may have the same letter.
LETTER_KEY_GROUPS = (
    *((key,) for key in BATCHED_KEYS),
    ("weight", "matrix", "bias"),
    ("activation",),
    ("loss", "cost"),
    ("rate",),
)


def capitalize_letter(letter: str) -> str:
    upper = letter.upper()
    if upper.isascii() or upper in GREEK_LETTER_NAMES or upper == "Ŷ":
        return upper
    return _LATIN_CAPITALS.get(letter, letter)


@dataclass(frozen=True)
class Notation:
    """The fields are the keys of a table of overrides. docs/notations.md explains each."""

    name: str = "ng"

    weights: Literal["rows", "columns"] = "rows"
    vectors: Literal["rows", "columns"] = "columns"
    examples: Literal["rows", "columns"] = "columns"
    absorbed: bool = False

    input: str = "x"
    before: str = "z"
    after: str = "a"
    weight: str = "w"
    matrix: str = "W"
    bias: str = "b"
    target: str = "y"
    last_before: str = ""
    last_after: str = ""
    activation: str = "g"
    loss: str = "L"
    cost: str = "J"
    rate: str = "α"
    #: The letters for a unit, a unit that feeds it, another unit, and an example.
    indices: str = "ijki"

    mark: str = "[l]"
    #: The layer numbers of the first layer's weights, z and a.
    first_weight: int = 1
    first_before: int = 1
    first_after: int = 1
    face: FontFace = "italic"
    brackets: str = "()"
    #: Whether `activation` stands for the network's first activation, instead of its name.
    lettered: bool = False
    bias_first: bool = False
    gradients: str = "d"

    @property
    def layout(self) -> Layout:
        return Layout(self.weights, self.vectors, self.examples, self.absorbed)

    @property
    def has_bias_as_weight_zero(self) -> bool:
        """Whether the bias has the weights' letter, and so needs the subscript 0."""
        return self.bias in (self.weight, self.matrix)


_ALLOWED_VALUES = {
    "weights": ("rows", "columns"),
    "vectors": ("rows", "columns"),
    "examples": ("rows", "columns"),
    "mark": ("[l]", "(l)", "l", "_l", "none"),
    "face": ("italic", "bold", "bold italic"),
    "brackets": ("()", "[]"),
    "gradients": ("d", "delta", "partial", "nabla"),
}
#: The pattern and the description of each text value that is not one letter.
_TEXT_FORMATS = {
    "name": (r"[\w .-]{1,40}", "1 to 40 letters, digits, spaces, dots or hyphens"),
    "indices": (r"(?!(.).?\1)(?!.(.)\2)[a-z]{4}", "four letters, such as ijki"),
}

_PARENTHESIZED = Notation(mark="(l)", examples="rows", gradients="delta", rate="η")

NOTATION_PRESETS = {
    notation.name: notation
    for notation in (
        Notation(),
        Notation("ng-delta", gradients="delta"),
        replace(
            _PARENTHESIZED, name="theta", absorbed=True, weight="Θ", matrix="Θ", rate="α",
            first_before=2, first_after=2, lettered=True,
        ),
        Notation(
            "nielsen", matrix="w", mark="l", first_weight=2, first_before=2, first_after=2,
            indices="jkri", activation="f", loss="C", cost="C", rate="η",
            gradients="delta",
        ),
        replace(
            _PARENTHESIZED, name="goodfellow", weights="columns", before="a", after="h",
            weight="W", face="bold italic", rate="ε", gradients="nabla",
        ),
        replace(
            _PARENTHESIZED, name="bishop", before="a", after="z", bias="w", target="t",
            last_after="y", activation="h", lettered=True, indices="jikn", face="bold",
            loss="E", cost="E",
        ),
        replace(
            _PARENTHESIZED, name="d2l", weights="columns", vectors="rows", after="h",
            last_before="o", last_after="ŷ", activation="φ", face="bold", gradients="partial",
        ),
        replace(
            _PARENTHESIZED, name="pytorch", vectors="rows", before="y", after="h", weight="A",
            matrix="A", target="t", mark="none", indices="ijkn", rate="γ", gradients="partial",
        ),
        Notation(
            "prince", before="f", after="h", weight="Ω", matrix="Ω", bias="β", last_after="ŷ",
            activation="a", lettered=True, brackets="[]", bias_first=True, mark="_l",
            first_weight=0, first_before=0, face="bold", loss="ℓ", cost="L", gradients="partial",
        ),
    )
}  # fmt: skip


def parse_notation(source: str | Mapping[str, Any] | Notation) -> Notation:
    """Parse a preset's name, or a table of overrides whose key `like` names the base preset."""
    if isinstance(source, Notation):
        return source
    if not isinstance(source, Mapping):
        if str(source).lower() not in NOTATION_PRESETS:
            raise build_unknown_name_error(
                "notation", source, NOTATION_PRESETS, ", or give a .toml file of overrides"
            )
        return NOTATION_PRESETS[source.lower()]
    overrides = {"name": "custom", **source}
    preset = parse_notation(str(overrides.pop("like", "ng")))
    defaults = {field.name: field.default for field in fields(Notation)}
    for key, value in overrides.items():
        if key not in defaults:
            raise build_unknown_name_error("notation key", key, ["like", *defaults])
        overrides[key] = _parse_override(key, value, defaults[key])
    notation = replace(preset, **overrides)
    _validate_tensor_letters(notation)
    _validate_override_letters(overrides)
    return notation


def _parse_override(key: str, value: object, default: object) -> object:
    if type(value) is not type(default) or (type(value) is int and not 0 <= value <= 9):
        expected = {bool: "true or false", int: "a whole number from 0 to 9", str: "text"}
        raise ChalknetError(
            f"the notation's {key} is {quote_value(value)}. Give {expected[type(default)]}."
        )
    if not isinstance(value, str):
        return value
    value = parse_text(value, f"the notation's {key}")
    if key in _ALLOWED_VALUES:
        if value not in _ALLOWED_VALUES[key]:
            raise build_unknown_name_error(
                f"value for the notation's {key}:", value, _ALLOWED_VALUES[key]
            )
        return value
    value = _GREEK_LETTERS_BY_NAME.get(value.lstrip("\\"), value)
    if not value and not default:
        return value
    letter_format = f"[A-Za-zŷℓ{''.join(GREEK_LETTER_NAMES)}]", "one Latin or Greek letter"
    pattern, description = _TEXT_FORMATS.get(key, letter_format)
    if not re.fullmatch(pattern, value):
        raise ChalknetError(f"the notation's {key} is {quote_value(value)}. Give {description}.")
    return value


def _validate_tensor_letters(notation: Notation) -> None:
    """A batch is written in capitals, so letters must differ in more than their case."""
    meanings = {"n": "a layer's size", "m": "the number of examples"}
    parameter_keys = {"weight", "matrix", "bias"}
    for key in (*BATCHED_KEYS, "weight", "matrix", "bias", "activation"):
        letter = getattr(notation, key)
        if not letter:
            continue
        other = meanings.get(letter.lower())
        if other and not {key, other} <= parameter_keys:
            raise ChalknetError(
                f"the notation uses {letter} for both {other} and {key}. Change one of them."
            )
        meanings[letter.lower()] = key


def _validate_override_letters(overrides: Mapping[str, Any]) -> None:
    """Refuse two overrides that print the same letter. An inherited letter is replaced instead."""
    groups_by_letter: dict[str, tuple[str, ...]] = {}
    for group in LETTER_KEY_GROUPS:
        for key in filter(overrides.get, group):
            letters = [overrides[key]]
            if key in BATCHED_KEYS:
                letters.append(capitalize_letter(overrides[key]))
            for letter in letters:
                if (other_group := groups_by_letter.setdefault(letter, group)) != group:
                    other = next(filter(overrides.get, other_group))
                    raise ChalknetError(
                        f"the notation prints {letter} for both {other} and {key}. "
                        "Change one of them."
                    )
