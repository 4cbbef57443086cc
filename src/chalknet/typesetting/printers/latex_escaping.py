"""Escaping of users' text, so that LaTeX prints every character literally."""

from __future__ import annotations

import re
from functools import lru_cache

from chalknet.errors import ChalknetError, quote_value
from chalknet.typesetting.layout.word_breaking import insert_word_breaks
from chalknet.typesetting.notations.notation import GREEK_LETTER_NAMES

_WORD_BREAK = "\0"
_ESCAPES = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}", "[": "{[}", "]": "{]}", "*": "{*}", "\xa0": "~",
    _WORD_BREAK: r"\allowbreak{}",
}  # fmt: skip
#: The symbols that have the same command in a formula and in prose.
SYMBOL_COMMANDS = {letter: f"\\{name}" for letter, name in GREEK_LETTER_NAMES.items()} | {
    "−": "-", "≤": r"\le", "≥": r"\ge", "≈": r"\approx", "≠": r"\ne", "→": r"\to",
    "⋯": r"\cdots", "⋮": r"\vdots", "∞": r"\infty", "⊙": r"\odot", "⊘": r"\oslash",
}  # fmt: skip
_MATH_COMMANDS = SYMBOL_COMMANDS | {"√": r"\surd"}
_MATH_COMMANDS |= {digit: f"{{}}_{n}" for n, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")}
_MATH_COMMANDS |= {sign: f"{{}}^{n}" for sign, n in zip("⁰⁴⁵⁶⁷⁸⁹⁺⁻", "0456789+-", strict=True)}
#: What pdflatex sets with the T1 encoding and Latin Modern. A test compiles all of it.
PDFLATEX_CHARACTER_PATTERN = "[ -~\xa0-\xac\xae-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-žȘ-ț–—‘’‚“”„†‡•…‰‹›€™]"


@lru_cache(maxsize=1024)
def escape_latex(text: str, unicode: bool = False, breaks: bool = True) -> str:
    """Escape `text`. With `unicode`, the engine sets any character; with `breaks`, words break."""
    parts = []
    for character in insert_word_breaks(text, _WORD_BREAK) if breaks else text:
        if character in _ESCAPES:
            parts.append(_ESCAPES[character])
        elif character in _MATH_COMMANDS and not (unicode and character.isalpha()):
            parts.append(f"\\ensuremath{{{_MATH_COMMANDS[character]}}}")
        elif unicode or re.match(PDFLATEX_CHARACTER_PATTERN, character):
            parts.append(character)
        else:
            raise ChalknetError(
                f"pdflatex can't set {character!r} in {quote_value(text)}. Write a .pdf instead, "
                "or add --font with a font that has it, and compile with lualatex or xelatex."
            )
    # -- and '' and ,, would form ligatures.
    return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(parts))
