"""Removal of what only changes a formula's appearance, and one spelling for each symbol."""

from __future__ import annotations

import re
from collections.abc import Sequence

from chalknet import limits
from chalknet.parsing.latex import vocabulary
from chalknet.parsing.latex.tokens import LatexError, Token, TokenStream

#: Pairs of characters that are one operator.
_DIGRAPHS = {
    (":", "="): "=", (".", "*"): ".*", (".", "/"): "./", ("<", "="): "≤", (">", "="): "≥",
    ("\\not", "="): "≠",
}  # fmt: skip
_LINE_SPACING = re.compile(r"\[[-+]?([\d.]+(em|ex|pt|mm|cm|in)|[\d.]*\\(jot|\w*skip\w*))\]")
_LINE_SPACING_TOKEN_COUNT = 12


def normalize_tokens(tokens: Sequence[Token], depth: int = 0) -> list[Token]:
    """A bar that `\\left` or `\\right` sizes becomes a token of the kind "open" or "close"."""
    if depth > limits.LATEX_DEPTH.maximum:
        raise LatexError(limits.LATEX_DEPTH.describe_excess(depth))
    stream = TokenStream([token for token in tokens if token.kind != "comment"])
    result: list[Token] = []
    while stream.peek_token():
        token = stream.read_token()
        text = vocabulary.SYNONYMS.get(token.text, token.text)
        if text in vocabulary.IGNORED:
            _skip_arguments(stream, vocabulary.IGNORED[text])
        elif text in vocabulary.WRAPPERS:
            _skip_arguments(stream, vocabulary.WRAPPERS[text])
            if text == "\\bbox":
                stream.read_optional_argument()
            result += normalize_tokens(stream.read_argument(), depth + 1)
        elif text in vocabulary.TEXTS and (stream.peek_text(), stream.peek_text(1)) == ("{", "}"):
            stream.read_argument()  # \text{ } is a space.
        elif text in vocabulary.INTERTEXTS:
            stream.read_argument()
            result.append(token._replace(kind="character", text="\\\\"))
        elif text in vocabulary.SIZES:
            result += _read_sized_delimiter(stream, token)
        elif (text, stream.peek_text()) in _DIGRAPHS:
            second = stream.read_token()
            result.append(token._replace(text=_DIGRAPHS[text, second.text], end=second.end))
        elif text == "{" and stream.peek_text() == "}" and not _takes_argument(result):
            stream.read_token()
        elif text == "}" and _is_grouped_operator(result) and stream.peek_text() != "_":
            result[-2:] = result[-1:]
        elif text == token.text:
            result.append(token)
        else:
            result.append(token._replace(kind="character", text=text))
        if text == "\\\\":
            _skip_line_spacing(stream)
    return result


def _is_grouped_operator(preceding: Sequence[Token]) -> bool:
    """Whether a closing brace would end {=} or {\\odot}, where braces only change the spacing."""
    if len(preceding) < 2 or preceding[-2].text != "{" or _takes_argument(preceding[-3:-2]):
        return False
    operator = preceding[-1].text
    return operator in vocabulary.RELATIONS | vocabulary.SIGNS | vocabulary.PRODUCT_OPERATORS


def _takes_argument(preceding: Sequence[Token]) -> bool:
    if not preceding or preceding[-1].text in (*vocabulary.WIDE_SPACES, "\\\\"):
        return False
    return preceding[-1].kind == "macro" or preceding[-1].text in "^_"


def _skip_arguments(stream: TokenStream, count: int) -> None:
    if count and stream.peek_text() == "*":
        stream.read_token()
    if count:
        stream.read_optional_argument()
    for _ in range(count):
        stream.read_argument()


def _read_sized_delimiter(stream: TokenStream, macro: Token) -> list[Token]:
    delimiter = stream.read_token()
    text = vocabulary.SYNONYMS.get(delimiter.text, delimiter.text)
    if text == ".":
        return []
    token = Token("character", text, macro.start, delimiter.end)
    if text in vocabulary.BARS and (side := vocabulary.SIZES[macro.text]):
        return [token._replace(kind="open" if side == "open" else "close")]
    return [token]


def _skip_line_spacing(stream: TokenStream) -> None:
    """Skip the [2pt] after a line break, but not a bracket that starts the next line."""
    if stream.peek_text() == "*":
        stream.read_token()
    following = "".join(map(stream.peek_text, range(_LINE_SPACING_TOKEN_COUNT)))
    if _LINE_SPACING.match(following):
        stream.read_optional_argument()
