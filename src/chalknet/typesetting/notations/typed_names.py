"""The symbol that a typed name stands for: gamma is γ, W_q has a subscript, x_hat an accent."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from chalknet.typesetting.layout.boxes import (
    COMMA,
    PRIME,
    Accent,
    AccentMark,
    Box,
    FontFace,
    Letter,
    Numeral,
    OperatorName,
    Row,
    Scripts,
    Text,
    enclose_in_delimiters,
    join_boxes,
)
from chalknet.typesetting.notations.notation import GREEK_LETTER_NAMES

_LETTERS_BY_NAME = {name: letter for letter, name in GREEK_LETTER_NAMES.items()}
_LETTERS_BY_NAME |= {"eps": "ε", "varepsilon": "ε", "varphi": "φ", "ell": "ℓ"}
_ACCENTS_BY_WORD: dict[str, AccentMark] = {"hat": "hat", "tilde": "tilde", "bar": "bar"}
_WORDS_BY_COMBINING_MARK = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar"}


class TypedSymbol(NamedTuple):
    #: One letter, or a word.
    stem: str
    accents: tuple[AccentMark, ...] = ()
    #: The subscripts that belong to the name, and precede the indices.
    labels: tuple[str, ...] = ()
    prime_count: int = 0

    @property
    def letter(self) -> str:
        """The letter of a notation that looks the same as this symbol, or else ""."""
        if self.labels or self.prime_count or not is_letter(self.stem):
            return ""
        if self.accents == ("hat",) and self.stem in "yY":
            return "ŷ" if self.stem == "y" else "Ŷ"
        return "" if self.accents else self.stem

    def capitalize(self) -> TypedSymbol | None:
        """Return None unless the stem is a lower-case letter with a capital of its alphabet."""
        capital = self.stem.upper()
        has_capital = capital != self.stem and is_letter(capital)
        return self._replace(stem=capital) if has_capital else None

    def build_base_box(self, face: FontFace) -> Box:
        box: Box = Letter(self.stem, face) if is_letter(self.stem) else Text(self.stem)
        for accent in self.accents:
            box = Accent(box, accent)
        return box

    def build_label_boxes(self, encloses_numbers: bool) -> list[Box]:
        """A label is upright, unlike an index. `encloses_numbers` tells b1 from the entry b₁."""
        return [_build_label_box(label, encloses_numbers) for label in self.labels]

    def build_box(self, subscripts: Sequence[Box] = ()) -> Box:
        """Return the symbol outside any network, so without a layer number."""
        lower = [*self.build_label_boxes(encloses_numbers=False), *subscripts]
        upper = Row((PRIME,) * self.prime_count) if self.prime_count else None
        base = self.build_base_box("italic")
        if not lower and not upper:
            return base
        return Scripts(base, join_boxes(COMMA, lower) if lower else None, upper)


def _build_label_box(label: str, encloses_number: bool) -> Box:
    if re.fullmatch("[0-9]+", label):
        return enclose_in_delimiters(Numeral(label)) if encloses_number else Numeral(label)
    if label.isascii():
        return OperatorName(label)
    return Letter(label) if is_letter(label) else Text(label)


def is_letter(text: str) -> bool:
    """Return whether `text` is one letter that every format has in its mathematics fonts."""
    return bool(re.fullmatch("[A-Za-zℓ]", text)) or text in GREEK_LETTER_NAMES


@lru_cache(maxsize=1 << 10)
def parse_typed_name(name: str) -> TypedSymbol:
    stem, *suffixes = [part for part in name.split("_") if part] or ["–"]
    if match := re.fullmatch("(.*[^0-9])([0-9]+)", stem):
        stem, suffixes = match[1], [match[2], *suffixes]
    if stem not in _LETTERS_BY_NAME and re.fullmatch("[A-Z][a-z]", stem):  # Wq
        stem, suffixes = stem[0], [stem[1], *suffixes]
    decomposed = unicodedata.normalize("NFD", stem)
    base, marks = decomposed[0], decomposed[1:]
    if is_letter(base) and all(mark in _WORDS_BY_COMBINING_MARK for mark in marks):
        stem, suffixes = base, [*(_WORDS_BY_COMBINING_MARK[mark] for mark in marks), *suffixes]
    labels = (s for s in suffixes if s not in _ACCENTS_BY_WORD and s != "prime")
    return TypedSymbol(
        _LETTERS_BY_NAME.get(stem, stem),
        tuple(_ACCENTS_BY_WORD[suffix] for suffix in suffixes if suffix in _ACCENTS_BY_WORD),
        tuple(_LETTERS_BY_NAME.get(label, label) for label in labels),
        suffixes.count("prime"),
    )
