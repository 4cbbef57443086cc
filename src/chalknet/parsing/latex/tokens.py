"""LaTeX text as tokens with their offsets. TeX is never run."""

from __future__ import annotations

import string
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pylatexenc import latexwalker, macrospec

from chalknet.errors import ChalknetError

TokenKind = Literal["character", "macro", "open", "close", "begin", "end", "shift", "comment"]

_KINDS: dict[str, TokenKind] = {
    "char": "character",
    "macro": "macro",
    "brace_open": "open",
    "brace_close": "close",
    "begin_environment": "begin",
    "end_environment": "end",
    "mathmode_inline": "shift",
    "mathmode_display": "shift",
    "comment": "comment",
}
_SINGLE_CHARACTER_KINDS: dict[str, TokenKind] = {
    **dict.fromkeys(string.ascii_letters + string.digits + "_^+-=,.()[]", "character"),
    "{": "open",
    "}": "close",
}


class Token(NamedTuple):
    kind: TokenKind
    #: A character, a macro with its backslash, an environment's name, or a delimiter such as $$.
    text: str
    #: Offsets into the text.
    start: int
    end: int


class LatexError(ChalknetError):
    """LaTeX that is malformed, or outside what the reader supports."""

    def __init__(self, message: str, offset: int = 0) -> None:
        super().__init__(message)
        self.offset = offset


class Tokenizer:
    """Reads the token at any offset, so that a caller can skip prose and verbatim text."""

    def __init__(self, text: str) -> None:
        context = macrospec.LatexContextDb()
        self._walker = latexwalker.LatexWalker(text, context, tolerant_parsing=True)
        self._state = self._walker.make_parsing_state()

    def read_token(self, offset: int) -> Token | None:
        """Return the first token from `offset` that is not a space, or None at the end."""
        # Most tokens are one plain character, for which the walker is slow.
        character = self._walker.s[offset : offset + 1]
        if kind := _SINGLE_CHARACTER_KINDS.get(character):
            return Token(kind, character, offset, offset + 1)
        try:
            token = self._walker.get_token(offset, parsing_state=self._state)
        except latexwalker.LatexWalkerEndOfStream:
            return None
        except (latexwalker.LatexWalkerError, IndexError):
            raise LatexError("a backslash starts no complete command", offset) from None
        spelling = "\\" + token.arg if token.tok == "macro" else token.arg
        length = len(spelling) if token.tok == "macro" else token.len
        return Token(_KINDS[token.tok], spelling, token.pos, token.pos + length)


def tokenize_latex(text: str) -> Iterator[Token]:
    """Yield the tokens of `text`, without spaces. A blank line is the character "\\n\\n"."""
    tokenizer = Tokenizer(text)
    offset = 0
    while token := tokenizer.read_token(offset):
        offset = token.end
        yield token


class TokenStream:
    """A cursor that reads a macro's arguments as TeX does."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens = tokens
        self.position = 0

    def peek_token(self, distance: int = 0) -> Token | None:
        position = self.position + distance
        return self._tokens[position] if position < len(self._tokens) else None

    def peek_text(self, distance: int = 0) -> str:
        token = self.peek_token(distance)
        return token.text if token else ""

    @property
    def offset(self) -> int:
        """The end of the last token that was read."""
        return self._tokens[self.position - 1].end if self.position else 0

    def read_token(self) -> Token:
        token = self.peek_token()
        if token is None:
            raise LatexError("the formula ends too early", self.offset)
        self.position += 1
        return token

    def read_argument(self) -> list[Token]:
        """Read a group without its braces, or else one token."""
        first = self.read_token()
        return self._read_until("}") if first.kind == "open" else [first]

    def read_optional_argument(self) -> list[Token] | None:
        if self.peek_text() != "[":
            return None
        self.read_token()
        return self._read_until("]")

    def _read_until(self, closing: str) -> list[Token]:
        tokens = []
        depth = 0
        while (token := self.read_token()).text != closing or depth:
            depth += (token.kind == "open") - (token.kind == "close")
            tokens.append(token)
        return tokens
