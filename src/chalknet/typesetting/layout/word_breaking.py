"""Break points inside names that could overflow a column. Ordinary words get none."""

from __future__ import annotations

import re

from chalknet.typesetting.layout.metrics import measure_text_width

#: A word is overlong if it exceeds both limits. The width is in em, and is about 20 letters.
_MAX_WORD_LENGTH = 16
_MAX_WORD_WIDTH = 10
_SEGMENT_LENGTH = 6
#: The position after a hyphen between two letters, where TeX and Typst break without a mark.
_AFTER_HYPHEN = re.compile(r"(?<=[^\W\d_]-)(?=[^\W\d_])")


def split_unbreakable_segments(word: str) -> list[str]:
    """Return the segments of `word` that a column must be wide enough for."""
    if len(word) <= _MAX_WORD_LENGTH:
        return [word]
    return [segment for part in _AFTER_HYPHEN.split(word) for segment in _split_if_overlong(part)]


def insert_word_breaks(text: str, mark: str) -> str:
    """Insert `mark`, a break without a hyphen, between the segments of each overlong word."""
    words = text.split(" ")
    for index, word in enumerate(words):
        if len(word) > _MAX_WORD_LENGTH:
            parts = _AFTER_HYPHEN.split(word)
            words[index] = "".join(mark.join(_split_if_overlong(part)) for part in parts)
    return " ".join(words)


def _split_if_overlong(word: str) -> list[str]:
    if len(word) <= _MAX_WORD_LENGTH or measure_text_width(word) <= _MAX_WORD_WIDTH:
        return [word]
    return [word[start : start + _SEGMENT_LENGTH] for start in range(0, len(word), _SEGMENT_LENGTH)]
