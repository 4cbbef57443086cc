"""A cursor over LaTeX source, with a stack of pending tokens for the results of macros."""

from __future__ import annotations

import re
from collections.abc import Sequence

from chalknet import limits
from chalknet.parsing.latex.tokens import LatexError, Token, Tokenizer

SPACE = " "
PARAGRAPH_BREAK = "\n\n"

_SPACE_OR_COMMENT = re.compile(r"\s+|%[^\n]*")
_PROSE = re.compile(r"[^\\$%{}]*")
_INTERNAL_MACRO = re.compile(r"\\[A-Za-z]*@[A-Za-z@]*")


def is_blank(token: Token) -> bool:
    return token.kind == "comment" or token.text == SPACE


class TokenBudget:
    """Counts the tokens that macros read and produce, in one use and in the whole document."""

    def __init__(self) -> None:
        self._use_count = 0
        self._total_count = 0

    def start_use(self) -> None:
        self._use_count = 0

    @property
    def is_use_exhausted(self) -> bool:
        return self._use_count > limits.MACRO_TOKENS.maximum

    def charge_tokens(self, count: int) -> None:
        self._use_count += count
        self._total_count += count
        if self.is_use_exhausted:
            raise LatexError(limits.MACRO_TOKENS.describe_excess(self._use_count))
        if self._total_count > limits.TOTAL_MACRO_TOKENS.maximum:
            raise LatexError(limits.TOTAL_MACRO_TOKENS.describe_excess(self._total_count))


class Cursor:
    """Unlike `tokenize_latex`, it yields spaces, which \\text needs after expansion."""

    def __init__(self, text: str, budget: TokenBudget, is_package: bool = False) -> None:
        self.text = text
        self.offset = 0
        self.budget = budget
        #: Whether @ is a letter in a macro's name, as after \makeatletter.
        self.is_at_letter = is_package
        #: Read before the rest of the text. The last one is next.
        self.pending: list[Token] = []
        self._tokenizer = Tokenizer(text)

    def read_token(self) -> Token | None:
        if self.pending:
            return self.pending.pop()
        token = self._scan_token()
        self.offset = token.end if token else len(self.text)
        return token

    def _scan_token(self) -> Token | None:
        if match := _SPACE_OR_COMMENT.match(self.text, self.offset):
            if match[0].startswith("%"):
                return Token("comment", match[0][1:], *match.span())
            is_break = match[0].count("\n") > 1
            return Token("character", PARAGRAPH_BREAK if is_break else SPACE, *match.span())
        if self.is_at_letter and (match := _INTERNAL_MACRO.match(self.text, self.offset)):
            return Token("macro", match[0], *match.span())
        try:
            return self._tokenizer.read_token(self.offset)
        except LatexError:
            return Token("character", "\\", self.offset, self.offset + 1)

    def push_tokens(self, tokens: Sequence[Token]) -> None:
        self.pending.extend(reversed(tokens))

    def skip_pattern(self, pattern: re.Pattern[str]) -> None:
        """Skip source text without tokenizing it. Pending tokens are already tokenized."""
        if not self.pending and (match := pattern.match(self.text, self.offset)):
            self.offset = match.end()

    def skip_prose(self) -> None:
        self.skip_pattern(_PROSE)

    def read_required_token(self) -> Token:
        self.budget.charge_tokens(1)
        token = self.read_token()
        if token is None:
            raise LatexError("an argument is missing or not closed")
        return token

    def read_visible_token(self) -> Token:
        while is_blank(token := self.read_required_token()):
            pass
        return token

    def accept_text(self, text: str) -> bool:
        """Read the next token that is not blank if it is `text`."""
        offset = self.offset
        pending_tokens = []
        while True:
            is_pending = bool(self.pending)
            token = self.read_token()
            if token and is_pending:
                pending_tokens.append(token)
            if token is None or not is_blank(token):
                break
        if token and token.text == text:
            return True
        self.offset = offset
        self.push_tokens(pending_tokens)
        return False

    def read_argument(self) -> tuple[list[Token], Token]:
        """Return a group without its braces, or else one token, and the last token read."""
        first = self.read_visible_token()
        if first.kind in ("close", "shift") and first.text in ("}", "$", "$$"):
            raise LatexError("an argument is missing")
        return self.read_until(["}"]) if first.kind == "open" else ([first], first)

    def read_optional_argument(self) -> list[Token] | None:
        return self.read_until(["]"])[0] if self.accept_text("[") else None

    def read_name(self) -> str:
        """Read an argument that is plain text, such as the name of a file."""
        tokens, _ = self.read_argument()
        return "".join(token.text for token in tokens if token.kind != "comment").strip()

    def read_until(self, delimiter: Sequence[str]) -> tuple[list[Token], Token]:
        """Return the tokens before `delimiter` outside any group, and the last token read."""
        tokens: list[Token] = []
        depth = 0
        while True:
            token = self.read_required_token()
            tokens.append(token)
            if not depth and token.text == delimiter[-1] and token.kind != "comment":
                start = len(tokens) - len(delimiter)
                if start >= 0 and [last.text for last in tokens[start:]] == list(delimiter):
                    return tokens[:start], token
            depth += (token.kind == "open") - (token.kind == "close")
            if depth < 0:
                raise LatexError(f"{''.join(delimiter)} is missing after an argument")
