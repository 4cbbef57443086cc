"""The formulas and directives of Markdown, as GitHub, Jupyter, Pandoc and Quarto write them.

markdown-it finds the code blocks and the block quotes. Its inline tokens have no offsets, and it
would split a display at a line that starts with + or =, so the delimiters are found here.
"""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from markdown_it import MarkdownIt

from chalknet import limits
from chalknet.errors import ChalknetError
from chalknet.parsing.documents.cursor import Cursor
from chalknet.parsing.documents.definitions import DEFINITION_READERS
from chalknet.parsing.documents.directives import parse_directive
from chalknet.parsing.documents.files import DocumentFiles, resolve_inside
from chalknet.parsing.documents.formulas import locate_statements
from chalknet.parsing.documents.items import Item, Location, Omission, Source
from chalknet.parsing.documents.macros import MacroExpander
from chalknet.parsing.documents.tex import MATH_ENVIRONMENTS
from chalknet.parsing.latex.tokens import LatexError, Token

_MATH_FENCES = ("math", "{math}")
#: Pandoc passes these through, so their content is read like the text around them.
_RAW_FENCES = ("{=latex}", "{=tex}")
_FENCE_OPTIONS = re.compile(r"(?:[ \t]*:\w+:.*\n)*")
_QUOTE_PREFIX = re.compile(r"^[ \t>]*>", re.MULTILINE)
_OPENING = re.compile(
    rf"""(?P<code>`+|<(?:code|pre|script|style)\b)
    |(?P<comment><!--)
    |\{{\{{<\s*include\s+(?P<include>[^\n>]+)>\}}\}}
    |(?P<environment>\\begin\{{(?:{"|".join(MATH_ENVIRONMENTS)}|aligned)\*?\}})
    |(?P<definition>{"|".join(map(re.escape, DEFINITION_READERS))})(?=\*?\s*\{{?\s*\\)
    |(?P<delimiter>\$`|\$\$?|\\\\?[(\[])
    |\\.""",
    re.VERBOSE,
)
_CLOSINGS = {
    "$": "$", "$$": "$$", "$`": "`$",
    "\\(": "\\)", "\\[": "\\]", "\\\\(": "\\\\)", "\\\\[": "\\\\]",
}  # fmt: skip
#: How far a closing delimiter is searched for, so that many unclosed ones take linear time.
_SEARCH_LENGTH = limits.MARKDOWN_FORMULA_LENGTH.maximum
_BLANK_LINE = re.compile(r"\n[ \t]*\n")
#: After a blank line, a heading, a fence or a sentence shows that a display was not closed.
_PROSE_PARAGRAPH = re.compile(r"\n[ \t]*\n[ \t]*(?:#|```|[^\W\d_]{2,}[ ,:]+[^\W\d_]|[^\W\d_]{4})")
#: An inline formula may have others in its \text.
_INLINE_BODY = re.compile(r"(?:\\(?:text|mbox)\{[^{}]*\}|\\.|[^\\$`])++(?=\$)", re.DOTALL)


class _CodeBlock(NamedTuple):
    start: int
    end: int
    #: The span of the content of a `math` fence.
    math_span: tuple[int, int] | None


@cache
def _create_block_parser() -> MarkdownIt:
    return MarkdownIt("commonmark", {"html": False}).disable("inline")


def _find_code_blocks(text: str) -> tuple[str, list[_CodeBlock]]:
    """Also return `text` with spaces for the markers of block quotes."""
    lines = text.split("\n")
    offsets = [0]
    for line in lines:
        offsets.append(min(len(text), offsets[-1] + len(line) + 1))
    blocks = []
    for token in _create_block_parser().parse(text):
        first, last = token.map or (0, 0)
        language = token.info.strip()
        if token.type == "blockquote_open":
            for index in range(first, last):
                lines[index] = _QUOTE_PREFIX.sub(lambda match: " " * len(match[0]), lines[index])
        elif token.type == "fence" and language in _MATH_FENCES:
            content_end = min(last, first + 1 + len(token.content.splitlines()))
            math_span = offsets[first + 1], offsets[content_end]
            blocks.append(_CodeBlock(offsets[first], offsets[last], math_span))
        elif token.type in ("fence", "code_block") and language not in _RAW_FENCES:
            blocks.append(_CodeBlock(offsets[first], offsets[last], None))
        elif token.type == "fence":
            for index in (first, last - 1):
                lines[index] = lines[index].replace("`", " ")
    return "\n".join(lines), blocks


class MarkdownReader:
    def __init__(self, files: DocumentFiles, macros: MacroExpander) -> None:
        self._files = files
        self._macros = macros

    def read_items(self, source: Source) -> Iterator[Item]:
        text, blocks = _find_code_blocks(source.text)
        source = source._replace(text=text)
        offset = 0
        for block in (*blocks, _CodeBlock(len(text), len(text), None)):
            while match := _OPENING.search(text, offset, block.start):
                offset = yield from self._read_construct(match, source)
            # Otherwise it is an indented part of a formula or a comment.
            if offset <= block.start:
                offset = block.end
                if block.math_span:
                    options = _FENCE_OPTIONS.match(text, *block.math_span)
                    assert options
                    yield from self._read_formula(source, options.end(), block.math_span[1])

    def _read_construct(self, match: re.Match[str], source: Source) -> Generator[Item, None, int]:
        """Read what starts at `match`, and return the offset after it."""
        text, start = source.text, match.end()
        location = source.get_location(match.start())
        if match["code"]:
            return _skip_code(text, match[0], start)
        if match["comment"] and (end := text.find("-->", start)) >= 0:
            if directive := parse_directive(text[start:end].strip("-"), location):
                yield directive
            return end
        if match["include"]:
            yield from self._read_include(match["include"].strip(" \"'"), location)
        elif match["definition"]:
            return self._read_definition(match[0], text, start)
        elif match[0] in ("$", "$`", "\\(", "\\\\("):
            if (end := _find_inline_end(text, match[0], start)) >= 0:
                yield from self._read_formula(source, start, end)
                return end + len(_CLOSINGS[match[0]])
        elif match["delimiter"] or match["environment"]:
            return (yield from self._read_display(match, source))
        return start

    def _read_display(self, match: re.Match[str], source: Source) -> Generator[Item, None, int]:
        text, opening = source.text, match[0]
        closing = _CLOSINGS.get(opening) or opening.replace("begin", "end", 1)
        end = text.find(closing, match.end(), match.end() + _SEARCH_LENGTH)
        if end < 0 or _PROSE_PARAGRAPH.search(text, match.end(), end):
            if "[" not in opening:  # That is also Markdown's escape for a bracket.
                end = _find_paragraph_end(text, match.end())
                error = f"{opening} is not closed by {closing}"
                yield from self._read_formula(source, match.end(), end, error)
                return end
            return match.end()
        if match["environment"]:
            yield from self._read_formula(source, match.start(), end + len(closing))
        else:
            yield from self._read_formula(source, match.end(), end)
        return end + len(closing)

    def _read_formula(
        self, source: Source, start: int, end: int, error: str = ""
    ) -> Iterator[Item]:
        cursor = Cursor(source.text[start:end], self._macros.budget)
        tokens = []
        while True:
            try:
                token = self._macros.read_expanded_token(cursor)
            except LatexError as failure:
                error = error or str(failure)
                token = Token("macro", "\\relax", failure.offset, cursor.offset)
            if token is None:
                break
            tokens.append(Token(token.kind, token.text, token.start + start, token.end + start))
        return locate_statements(source, tokens, error)

    def _read_definition(self, command: str, text: str, start: int) -> int:
        """Pandoc applies a definition outside mathematics too. A malformed one is only text."""
        cursor = Cursor(text[start : _find_paragraph_end(text, start)], self._macros.budget)
        self._macros.budget.start_use()
        with suppress(LatexError):
            self._macros.read_definition(command, cursor)
            return start + cursor.offset
        return start

    def _read_include(self, name: str, location: Location) -> Iterator[Item]:
        """Quarto resolves every include against the directory of the main file."""
        try:
            path = resolve_inside(self._files.directory, name)
            source = self._files.read_source(path)
        except ChalknetError as error:
            yield Omission(location, f"{name}: {error}")
            return
        with self._files.enter_file(path):
            yield from self.read_items(source)


def _find_paragraph_end(text: str, start: int) -> int:
    limit = min(len(text), start + _SEARCH_LENGTH)
    match = _BLANK_LINE.search(text, start, limit)
    return match.start() if match else limit


def _skip_code(text: str, opening: str, start: int) -> int:
    """Return the offset after a code span or HTML element, or `start` if it is not closed."""
    if opening.startswith("<"):
        return max(start, text.find(f"</{opening[1:]}>", start, start + _SEARCH_LENGTH))
    closing = re.compile(f"(?<!`){opening}(?!`)")
    match = closing.search(text, start, _find_paragraph_end(text, start))
    return match.end() if match else start


def _find_inline_end(text: str, opening: str, start: int) -> int:
    """Return the offset of the closing delimiter, or -1 if `opening` starts no formula."""
    limit = _find_paragraph_end(text, start)
    if opening != "$":
        return text.find(_CLOSINGS[opening], start, limit)
    body = _INLINE_BODY.match(text, start, limit)
    if not body:
        return -1
    before, after = text[start - 2 : start - 1], text[body.end() + 1 : body.end() + 2]
    has_leading_space, has_trailing_space = body[0][0].isspace(), body[0][-1].isspace()
    # As in "$5 and $6" and "5$ and 6$".
    is_price = after.isdigit() or (before.isdigit() and has_leading_space)
    # As in "$5, so $x = 1$". Jupyter allows the spaces of "$ x = 1 $".
    opens_another = (
        has_trailing_space and not has_leading_space and (after.isalpha() or after == "\\")
    )
    return -1 if is_price or opens_another else body.end()
