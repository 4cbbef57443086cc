"""A statement's LaTeX, and the edits to it that a correction consists of."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from chalknet.parsing.latex import vocabulary
from chalknet.parsing.latex.nodes import Formula
from chalknet.parsing.latex.normalization import normalize_tokens
from chalknet.parsing.latex.parser import parse_formula, strip_punctuation
from chalknet.parsing.latex.statements import Statement
from chalknet.parsing.latex.tokens import LatexError, Token, tokenize_latex

_MACROS = {
    character: macro
    for macro, character in reversed(vocabulary.SYNONYMS.items())
    if macro.startswith("\\") and not character.isascii()
}


class Replacement(NamedTuple):
    start: int
    end: int
    text: str


def spell_letter(letter: str) -> str:
    return _MACROS[letter] + " " if letter in _MACROS else letter


@lru_cache(maxsize=1024)
def _tokenize_text(text: str) -> tuple[Token, ...]:
    return tuple(tokenize_latex(text))


def _parse_tokens(tokens: Sequence[Token]) -> Formula | None:
    """Alignment marks outside an environment are dropped."""
    kept, depth = [], 0
    try:
        for token in normalize_tokens(tokens):
            depth += (token.kind == "begin") - (token.kind == "end")
            if depth or token.text not in ("&", "\\\\"):
                kept.append(token)
        return parse_formula(strip_punctuation(kept))
    except LatexError:
        return None


class SourceText:
    """The spans of `formula` are offsets into `text`."""

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self._tokens = _tokenize_text(text)
        except LatexError:
            self._tokens = ()
        self.formula = _parse_tokens(self._tokens)

    @staticmethod
    def from_statement(statement: Statement, source: str) -> SourceText:
        """Keep the author's spelling, unless `source` has other statements in between."""
        start, end = statement.span
        original = SourceText(source[start:end])
        if original.formula == statement.parse_formula():
            return original
        spellings = (
            f"\\{token.kind}{{{token.text}}}"
            if token.kind in ("begin", "end")
            else spell_letter(token.text) + " " * (token.kind == "macro")
            for token in strip_punctuation(statement.tokens)
        )
        return SourceText("".join(spellings))

    def get_text(self, node: Formula) -> str:
        return self.text[node.span[0] : node.span[1]]

    def parse_edited(self, replacements: Sequence[Replacement]) -> Formula | None:
        """Only the new text is tokenized, since most edits are rejected."""
        tokens: list[Token] = []
        offset = 0
        for start, end, text in sorted(replacements, key=lambda r: r[:2]):
            tokens += (token for token in self._tokens if offset <= token.start < start)
            tokens += _tokenize_text(text)
            offset = end
        return _parse_tokens([*tokens, *(token for token in self._tokens if token.start >= offset)])

    def apply_edits(self, replacements: Sequence[Replacement]) -> str:
        result, offset = "", 0
        for start, end, text in sorted(replacements, key=lambda r: r[:2]):
            result += self.text[offset:start]
            ends_in_macro = result.rpartition("\\")[2].isalpha() and "\\" in result
            result += " " * (ends_in_macro and text[:1].isalpha()) + text
            offset = end
        return " ".join((result + self.text[offset:]).split())
