"""From the text of typed equations to syntax trees whose nodes know their line and column.

The text is translated token by token to Python's syntax, and parsed by `ast.parse`. It is never
run. Placeholders stand for the names meanwhile, so that `lambda` is a name like any other.
"""

from __future__ import annotations

import ast
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from chalknet import limits
from chalknet.errors import ChalknetError, quote_value
from chalknet.parsing.equations.diagnostics import diagnose_character, diagnose_missing_operator

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<name>[^\W\d²³¼½¾][^\W²³]*|∑\w*|√(?=\())"
    r"|(?P<newline>\r\n?|\n)"
    r"|(?P<space>[^\S\r\n]+|[\u200b\ufeff]|#[^\r\n]*)"
    r"|(?P<symbol>\*\*|[<>=!:]=|.)"
)
#: What follows a Σ that is a sum, rather than a matrix.
_REDUCTION_BRACKETS = re.compile(r"\s*\[[^][]*\][ \t]*\(")
_SYMBOLS = {*"+-*/<>,()[]=;:.", "**", "<=", ">=", "==", "!="}
_SYMBOL_SYNONYMS = {"^": "**", "−": "-", "–": "-", "·": "*", "×": "*", "≤": "<=", "≥": ">="}
_SYMBOL_SYNONYMS |= {"²": "**2", "³": "**3", "⋅": "*", "∗": "*", "÷": "/", ":=": "="}
_SYMBOL_SYNONYMS |= dict.fromkeys("‐‑‒—", "-")
_KEYWORDS = ("if", "else", "and", "or")
#: A line that ends or starts with one of these continues an equation.
_CONTINUATIONS = ("+", "-", "*", "/", "**", "=", *_KEYWORDS)
_CLOSING_BRACKETS = {"(": ")", "[": "]"}


class _Token(NamedTuple):
    #: "number", "name", "symbol" or "newline".
    kind: str
    #: A name, or the spelling of any other token in Python.
    text: str
    #: Offsets into the source.
    start: int
    end: int


class Statement(NamedTuple):
    #: None for a bare formula.
    target: ast.expr | None
    value: ast.expr


class Source(NamedTuple):
    """Typed text. In its syntax trees, `col_offset` and `end_col_offset` are offsets into it."""

    text: str

    def get_segment(self, node: ast.expr) -> str:
        return self.text[node.col_offset : node.end_col_offset]

    def describe_offset(self, offset: int) -> str:
        lines = re.split(r"\r\n?|\n", self.text[:offset])
        return f"line {len(lines)}, column {len(lines[-1]) + 1}"

    def build_error(self, location: ast.expr | int, message: object) -> LocatedError:
        offset = location if isinstance(location, int) else location.col_offset
        return LocatedError(f"{self.describe_offset(offset)}: {message}")


class LocatedError(ChalknetError):
    """An error whose message has its line and column."""


@lru_cache(maxsize=256)
def parse_statements(source: Source) -> tuple[Statement, ...]:
    """Parse equations that are separated by line breaks or semicolons."""
    limits.EQUATIONS_LENGTH.enforce(len(source.text))
    groups = [tokens for tokens in _split_statements(source, list(_tokenize(source))) if tokens]
    if not groups:
        raise ChalknetError("there are no equations. Write one such as a[i] = 2 * x[i].")
    limits.EQUATIONS.enforce(len(groups))
    return tuple(_parse_statement(source, tokens) for tokens in groups)


def normalize_name(name: str) -> str:
    """Return the spelling under which `name` is looked up: µ is μ, and W₁ is W1."""
    return unicodedata.normalize("NFKC", name)


def _tokenize(source: Source) -> Iterator[_Token]:
    for match in _TOKEN.finditer(source.text):
        kind, text = str(match.lastgroup), match.group()
        if kind == "symbol":
            if text not in _SYMBOLS and text not in _SYMBOL_SYNONYMS:
                raise source.build_error(match.start(), diagnose_character(text))
            text = _SYMBOL_SYNONYMS.get(text, text)
        elif kind == "name":
            text = normalize_name(text.replace("∑", "sum").replace("√", "sqrt"))
            if text == "Σ" and _REDUCTION_BRACKETS.match(source.text, match.end()):
                text = "sum"
            if not text.isidentifier():
                raise source.build_error(match.start(), f"{quote_value(text)} is not a name.")
            kind = "symbol" if text in _KEYWORDS else kind
        if kind != "space":
            yield _Token(kind, text, *match.span())


def _split_statements(source: Source, tokens: Sequence[_Token]) -> Iterator[list[_Token]]:
    statement: list[_Token] = []
    open_brackets: list[_Token] = []
    follows_line_break = False
    for token in tokens:
        if token.kind == "newline":
            follows_line_break = True
            continue
        neighbors = (token, *statement[-1:])
        is_continued = open_brackets or any(t.text in _CONTINUATIONS for t in neighbors)
        if token.text == "=" and open_brackets and _is_closed_on_its_line(source, token):
            message = "= can't be inside brackets. Write sum[j](…), and arguments without names."
            raise source.build_error(token.start, message)
        if token.text in (";", "=") and open_brackets:
            break
        if token.text == ";" or (follows_line_break and not is_continued):
            yield statement
            statement = []
        follows_line_break = False
        if token.text in _CLOSING_BRACKETS:
            open_brackets.append(token)
        elif token.text in _CLOSING_BRACKETS.values():
            expected = _CLOSING_BRACKETS[open_brackets.pop().text] if open_brackets else None
            if token.text != expected:
                raise source.build_error(token.start, f"this {token.text} closes no bracket.")
        if token.text != ";":
            statement.append(token)
    if open_brackets:
        bracket = open_brackets[-1]
        raise source.build_error(bracket.start, f"this {bracket.text} is never closed.")
    yield statement


def _is_closed_on_its_line(source: Source, token: _Token) -> bool:
    rest = re.split(r"[\r\n;]", source.text[token.end :], maxsplit=1)[0]
    return sum(map(rest.count, ")]")) > sum(map(rest.count, "(["))


def _parse_statement(source: Source, tokens: list[_Token]) -> Statement:
    if len(tokens) > 1 and tokens[-1].text in (".", ","):  # The punctuation of a sentence.
        tokens = tokens[:-1]
    if dot := next((token for token in tokens if token.text == "."), None):
        raise source.build_error(dot.start, diagnose_character("."))
    signs = [position for position, token in enumerate(tokens) if token.text == "="]
    if not signs:
        texts = [token.text for token in tokens]
        if "if" not in texts and (sign := next((t for t in tokens if t.text in ("==", "<")), None)):
            raise source.build_error(sign.start, "expected =, as in a[i] = 2 * x[i].")
        return Statement(None, _parse_expression(source, tokens))
    if len(signs) > 1:
        message = "an equation has one =. Separate equations by a line break or a semicolon."
        raise source.build_error(tokens[signs[1]].start, message)
    left, right = tokens[: signs[0]], tokens[signs[0] + 1 :]
    if not left or not right:
        side = "right" if left else "left"
        raise source.build_error(tokens[signs[0]].start, f"the = has no {side} side.")
    if left[-1].text in ("+", "-", "*", "/"):
        message = "each name is defined once, so it can't be updated. Write =, and use sum[j](…)."
        raise source.build_error(left[-1].start, message)
    return Statement(_parse_expression(source, left), _parse_expression(source, right))


def _parse_expression(source: Source, tokens: list[_Token]) -> ast.expr:
    """Each token gets a line to itself, so that a node's line numbers identify its tokens."""
    if len(tokens) > limits.EQUATION_TOKENS.maximum:
        raise source.build_error(
            tokens[0].start, limits.EQUATION_TOKENS.describe_excess(len(tokens))
        )
    placeholders = {"name": "_", "number": "0"}
    lines = "\n".join(placeholders.get(token.kind, token.text) for token in tokens)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(f"({lines})", mode="eval").body
    except (SyntaxError, MemoryError, RecursionError) as error:
        raise _build_syntax_error(source, tokens, getattr(error, "lineno", None) or 1) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.expr):
            first, last = tokens[node.lineno - 1], tokens[(node.end_lineno or node.lineno) - 1]
            node.col_offset, node.end_col_offset = first.start, last.end
            if isinstance(node, ast.Name):
                node.id = first.text
            elif isinstance(node, ast.Constant):
                node.value = first.text.removeprefix("**")
    return tree


def _build_syntax_error(source: Source, tokens: list[_Token], token_number: int) -> ChalknetError:
    texts = [token.text for token in tokens]
    for position, (left, right) in enumerate(pairwise(tokens), 1):
        if right.kind != "symbol" and (left.kind != "symbol" or left.text in (")", "]")):
            message = diagnose_missing_operator(texts[:position], right.text)
            return source.build_error(right.start, message)
    if texts.count("if") > texts.count("else"):
        message = "this if has no else. Write x[i] if x[i] > 0 else 0."
        return source.build_error(tokens[texts.index("if")].start, message)
    token = tokens[min(token_number, len(tokens)) - 1]
    return source.build_error(
        token.start,
        f"the equation can't be read at {quote_value(source.text[token.start : token.end])}. "
        "Write it as in z[i] = sum[j](W[i, j] * x[j]) + b[i].",
    )
