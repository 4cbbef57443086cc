"""The statements of a display: its lines and columns, joined where one continues another."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from chalknet import limits
from chalknet.parsing.latex import vocabulary
from chalknet.parsing.latex.nodes import Formula
from chalknet.parsing.latex.normalization import normalize_tokens
from chalknet.parsing.latex.parser import parse_formula, spell_text, strip_punctuation
from chalknet.parsing.latex.tokens import Token, TokenStream

_INFIXES = vocabulary.RELATIONS | vocabulary.SIGNS | vocabulary.PRODUCT_OPERATORS
#: Outside brackets, one of these may end a statement.
_SEPARATORS = (*vocabulary.WIDE_SPACES, "&", ",", ";", "⇒", "∀")
#: After a statement on the same line, an inequality or i = j is its condition.
_INEQUALITIES = frozenset("≤≥≠<>")
_INDEX_CONDITION = re.compile("[ijk]=[ijk]")
#: Words that only connect two statements, and put no condition on either.
_CONNECTIVES = ("and", "so", "then", "hence", "thus", "therefore", "or", "i.e.")
#: Words that start a remark even without a space before them.
_REMARK_WORDS = (*_CONNECTIVES, "for", "if", "where", "with", "when", "since", "because", "by")


class Statement(NamedTuple):
    """A chain of relations, or a lone expression."""

    tokens: list[Token]
    #: What follows it without being a statement, such as "for i ≠ j". That may restrict it.
    remark: list[Token]

    @property
    def span(self) -> tuple[int, int]:
        return self.tokens[0].start, self.tokens[-1].end

    @property
    def has_relation(self) -> bool:
        return _has_relation(self.tokens)

    def parse_formula(self) -> Formula:
        """Raises `LatexError`."""
        return parse_formula(strip_punctuation(self.tokens))


def split_statements(tokens: Sequence[Token]) -> list[Statement]:
    """Return the statements of one display or inline formula. Raises `LatexError`."""
    statements: list[_Piece] = []
    #: The last statement in each pair of alignment columns.
    last_by_column: dict[int, _Piece] = {}
    for line in _split_lines(_unwrap_system(_unwrap_alignments(normalize_tokens(tokens)))):
        current = None
        is_remark = False
        for clause in _join_pieces(_split_pieces(line)):
            previous = last_by_column.get(clause.column) or last_by_column.get(0)
            starts_column = current is None or current is not previous
            if previous and starts_column and not is_remark and _continues(previous, clause):
                previous.append_tokens(clause.tokens)
                current = previous
            elif current and (is_remark or clause.is_remark):
                current.remark.extend(clause.tokens)
                is_remark = True
            else:
                current = last_by_column[clause.column] = clause
                statements.append(current)
    return [Statement(piece.tokens, piece.remark) for piece in statements]


class _Piece:
    """A part of a line between separators, with the parts that have been joined to it."""

    def __init__(self, separator: Token | None, column: int) -> None:
        #: The token before it, unless it starts the line.
        self.separator = separator
        self.column = column
        self.tokens: list[Token] = []
        self.remark: list[Token] = []
        #: These two are updated for each token, so that joining many pieces takes linear time.
        self.open_bracket_count = 0
        self.has_relation = False

    def append_tokens(self, tokens: Iterable[Token]) -> None:
        for token in tokens:
            self.tokens.append(token)
            self.open_bracket_count += _get_depth_change(token)
            self.has_relation |= self.open_bracket_count <= 0 and token.text in vocabulary.RELATIONS

    @property
    def separator_text(self) -> str:
        return self.separator.text if self.separator else ""

    @property
    def is_remark(self) -> bool:
        is_prose = self.tokens[0].text in vocabulary.TEXTS and _starts_remark(self.tokens)
        if self.separator_text == "∀" or is_prose or not self.has_relation:
            return True
        texts = [token.text for token in strip_punctuation(self.tokens)]
        is_inequality = "=" not in texts and not _INEQUALITIES.isdisjoint(texts)
        return is_inequality or bool(_INDEX_CONDITION.fullmatch("".join(texts)))


def _join_pieces(pieces: Iterable[_Piece]) -> list[_Piece]:
    """Join the pieces of one line that belong together, such as `a` and `= b`."""
    joined: list[_Piece] = []
    for piece in pieces:
        if not joined:
            joined.append(piece)
            continue
        previous = joined[-1]
        is_listed = piece.separator_text in (",", ";") and not previous.has_relation
        # In an eqnarray, the right side is in the next pair of columns: a &=& b.
        is_adjacent = piece.column == previous.column or previous.tokens[-1].text == "="
        if piece.separator and is_listed:
            previous.append_tokens((piece.separator, *piece.tokens))
        elif is_adjacent and _continues(previous, piece):
            previous.append_tokens(piece.tokens)
        else:
            joined.append(piece)
    return joined


def _continues(previous: _Piece, piece: _Piece) -> bool:
    if previous.open_bracket_count > 0 or previous.tokens[-1].text in _INFIXES:
        return True
    if piece.tokens[0].text == "-" and piece.separator_text not in ("&", "\\quad"):
        # −x = y starts a statement, and − x continues one.
        return not (piece.has_relation and previous.has_relation)
    return piece.tokens[0].text in _INFIXES


def _has_relation(tokens: Sequence[Token]) -> bool:
    return any(not depth and token.text in vocabulary.RELATIONS for token, depth in _nest(tokens))


def _get_depth_change(token: Token) -> int:
    if token.kind in ("open", "begin") or token.text in vocabulary.CLOSING_DELIMITERS:
        return 1
    is_closing = token.text in vocabulary.CLOSING_DELIMITERS.values()
    return -1 if token.kind in ("close", "end") or is_closing else 0


def _nest(tokens: Sequence[Token]) -> Iterator[tuple[Token, int]]:
    """Yield each token with the number of brackets, groups and environments around it."""
    depth = 0
    for token in tokens:
        change = _get_depth_change(token)
        yield token, max(0, min(depth, depth + change))
        depth = max(0, depth + change)


def _unwrap_alignments(tokens: Sequence[Token]) -> list[Token]:
    """Drop the \\begin and \\end of align and its relatives, keeping their lines."""
    stream = TokenStream(tokens)
    result = []
    while stream.peek_token():
        token = stream.read_token()
        name = token.text.removesuffix("*")
        if token.kind not in ("begin", "end") or name not in vocabulary.ALIGNMENT_ENVIRONMENTS:
            result.append(token)
        elif token.kind == "begin":
            if name in ("empheq", "dmath") or _has_position_option(name, stream):
                stream.read_optional_argument()
            for _ in range(vocabulary.ALIGNMENT_ENVIRONMENTS[name]):
                stream.read_argument()
    return result


def _has_position_option(environment: str, stream: TokenStream) -> bool:
    """Whether the [t] of \\begin{aligned}[t] is next."""
    option = "".join(map(stream.peek_text, range(3)))
    return environment.endswith(("ed", "edat")) and option in ("[t]", "[b]", "[c]")


def _unwrap_system(tokens: list[Token]) -> list[Token]:
    """Drop the braces or the array around a whole display, which would hide its relations."""
    for _ in range(limits.LATEX_DEPTH.maximum):
        inner = strip_punctuation(tokens)
        if inner and inner[0].text == "\\{" and all(token.text != "\\}" for token in inner):
            tokens = inner[1:]
            continue
        depths = [depth for _, depth in _nest(inner)]
        if len(inner) < 3 or not all(depths[1:-1]) or inner[-1].kind not in ("close", "end"):
            break
        stream = TokenStream(inner[:-1])
        opening = stream.read_token()
        if opening.text != "{" and opening.text not in vocabulary.SYSTEM_ENVIRONMENTS:
            break
        for _ in range(vocabulary.SYSTEM_ENVIRONMENTS.get(opening.text, 0)):
            stream.read_argument()
        if not _has_relation(inner[stream.position : -1]) and stream.peek_text() != "{":
            break
        tokens = inner[stream.position : -1]
    return tokens


def _split_lines(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    """A line may break inside brackets, but not inside a group or a matrix."""
    line: list[Token] = []
    depth = 0
    for token in tokens:
        if token.text not in vocabulary.BARS:
            depth += (token.kind in ("open", "begin")) - (token.kind in ("close", "end"))
        if token.text == "\\\\" and not depth:
            yield line
            line = []
        else:
            line.append(token)
    yield line


def _split_pieces(line: list[Token]) -> Iterator[_Piece]:
    piece = _Piece(None, 0)
    tab_count = environment_depth = 0
    skipped_until = 0
    for position, (token, depth) in enumerate(_nest(line)):
        environment_depth += (token.kind == "begin") - (token.kind == "end")
        is_tab = token.text == "&" and not environment_depth
        tab_count += is_tab
        is_prose = not depth and token.text in vocabulary.TEXTS and _starts_remark(line[position:])
        if position < skipped_until:
            continue
        if not (is_tab or is_prose or (not depth and token.text in _SEPARATORS)):
            piece.append_tokens([token])
            continue
        if piece.tokens:
            yield piece
        piece = _Piece(token, tab_count // 2)
        if is_prose:
            stream = TokenStream(line[position + 1 :])
            is_connective = spell_text(stream.read_argument()).strip(" ,") in _CONNECTIVES
            if is_connective:
                skipped_until = position + 1 + stream.position
            else:
                piece.append_tokens([token])
    if piece.tokens:
        yield piece


def _starts_remark(tokens: Sequence[Token]) -> bool:
    """Whether the \\text that `tokens` start with is prose, rather than a name such as softmax."""
    words = spell_text(TokenStream(tokens[1:]).read_argument()).lower().strip(" ,(").split()
    return len(words) != 1 or words[0].strip(",:") in _REMARK_WORDS
