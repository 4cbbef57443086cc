"""From the expanded tokens of one display or inline formula to its located statements."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from chalknet.parsing.documents.cursor import PARAGRAPH_BREAK, SPACE
from chalknet.parsing.documents.definitions import spell_token
from chalknet.parsing.documents.directives import parse_directive
from chalknet.parsing.documents.items import Item, LocatedStatement, Source
from chalknet.parsing.latex.statements import Statement, split_statements
from chalknet.parsing.latex.tokens import LatexError, Token
from chalknet.parsing.latex.vocabulary import RELATIONS

_SPACES = (SPACE, PARAGRAPH_BREAK)
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_COMMENT = re.compile(r"(\\.)|%[^\n]*", re.DOTALL)
#: A macro and its earlier arguments, at the end of the text before a brace.
_MACRO_BEFORE_GROUP = re.compile(r"\\[A-Za-z]+\s*(\[[^\[\]]*\]|\{[^{}]*\})*$")
_MACRO_SEARCH_LENGTH = 80
_EQUALITY = re.compile(r"[=≈]|\\approx")


def locate_statements(source: Source, tokens: Sequence[Token], error: str = "") -> Iterator[Item]:
    """Yield the statements that have a relation, and the directives between them.

    With `error`, the formula is already known to be malformed.
    """
    directives = [
        (token.start, directive)
        for token in tokens
        if token.kind == "comment"
        and (directive := parse_directive(token.text, source.get_location(token.start)))
    ][::-1]
    continues_display = False
    for offset, statement in _ExpandedFormula(source, tokens).list_statements(error):
        while directives and directives[-1][0] < offset:
            yield directives.pop()[1]._replace(is_in_display=True)
        yield statement._replace(continues_display=continues_display)
        continues_display = True
    yield from (directive for _, directive in reversed(directives))


def join_tokens(tokens: Sequence[Token]) -> tuple[str, list[Token]]:
    """Return the text of `tokens`, and those that are not spaces, with offsets into that text."""
    parts = []
    located: list[Token] = []
    length = 0
    has_space = False
    for token in tokens:
        if token.text in _SPACES:
            has_space = True
            continue
        spelling = spell_token(token)
        if located:
            is_after_word = located[-1].kind == "macro" and located[-1].text[-1].isalpha()
            if has_space or (is_after_word and spelling[:1].isalpha()):
                parts.append(SPACE)
                length += 1
        has_space = False
        parts.append(spelling)
        located.append(Token(token.kind, token.text, length, length + len(spelling)))
        length += len(spelling)
    return "".join(parts), located


class _ExpandedFormula:
    def __init__(self, source: Source, tokens: Sequence[Token]) -> None:
        self._source = source
        tokens = [token for token in tokens if token.kind != "comment"]
        self._text, self._tokens = join_tokens(tokens)
        #: The same tokens, with their offsets into the source.
        self._origins = [token for token in tokens if token.text not in _SPACES]
        self._starts = [token.start for token in self._tokens]

    def list_statements(self, error: str) -> list[tuple[int, LocatedStatement]]:
        """Return each statement with its offset into the source."""
        if not error:
            try:
                statements = filter(_is_reportable, split_statements(self._tokens))
                return [self._locate_statement(statement) for statement in statements]
            except LatexError as malformation:
                error = str(malformation)
        if not self._origins:
            return []
        start, latex = self._quote_source(self._origins)
        if not _EQUALITY.search(latex + self._text):
            return []
        return [(start, LocatedStatement(self._source.get_location(start), latex, None, "", error))]

    def _locate_statement(self, statement: Statement) -> tuple[int, LocatedStatement]:
        first, last = (bisect_left(self._starts, offset) for offset in statement.span)
        start, latex = self._quote_source(self._origins[first:last])
        location = self._source.get_location(start)
        uses = self._list_macro_uses(first, last)
        return start, LocatedStatement(location, latex, statement, self._text, macro_uses=uses)

    def _quote_source(self, origins: Sequence[Token]) -> tuple[int, str]:
        text = self._source.text
        start, end = min(token.start for token in origins), max(token.end for token in origins)
        start, end = _balance_braces(text, start, end)
        return start, " ".join(_COMMENT.sub(r"\1", text[start:end]).split())

    def _list_macro_uses(self, first: int, last: int) -> tuple[tuple[str, str], ...]:
        """Return the expansion and the source of each use that lies wholly in the statement."""
        origins = self._origins
        #: The source offsets of each outermost use, and the index of its first and last token.
        groups: list[tuple[int, int, int, int]] = []
        for index in range(max(first - 1, 0), min(last + 1, len(origins))):
            start, end, first_index = origins[index].start, origins[index].end, index
            while groups and start < groups[-1][1]:
                other_start, other_end, first_index, _ = groups.pop()
                start, end = min(start, other_start), max(end, other_end)
            groups.append((start, end, first_index, index))
        uses = {}
        for start, end, first_index, last_index in groups:
            expansion = self._text[self._tokens[first_index].start : self._tokens[last_index].end]
            use = self._source.text[start:end]
            is_inside = first <= first_index and last_index < last
            if is_inside and use != expansion and use.count("{") == use.count("}"):
                uses[expansion] = " ".join(use.split())
        return tuple(uses.items())


def _is_reportable(statement: Statement) -> bool:
    """An unclosed bracket hides the relation after it, but that formula needs its verdict."""
    texts = [token.text for token in statement.tokens]
    if statement.has_relation:
        # A sentence may use a relation as a word: "is $\le 1$".
        return len(texts) > 1 and (texts[0] == "=" or texts[0] not in RELATIONS)
    return "=" in texts and sum(map(texts.count, "([{")) != sum(map(texts.count, ")]}"))


def _balance_braces(text: str, start: int, end: int) -> tuple[int, int]:
    """Widen a span that starts or ends inside a group, as in \\textcolor{red}{a} = b."""
    depth = lowest_depth = 0
    for match in _BRACE.finditer(text, start, end):
        depth += (match[0] == "{") - (match[0] == "}")
        lowest_depth = min(lowest_depth, depth)
    for _ in range(-lowest_depth):
        window = max(0, start - _MACRO_SEARCH_LENGTH)
        before = text[window:start].rstrip()
        if before.endswith("{"):
            macro = _MACRO_BEFORE_GROUP.search(before[:-1])
            start = window + (macro.start() if macro else len(before) - 1)
    for _ in range(depth - lowest_depth):
        after = text[end : end + _MACRO_SEARCH_LENGTH]
        if after.lstrip().startswith("}"):
            end += after.index("}") + 1
    return start, end
