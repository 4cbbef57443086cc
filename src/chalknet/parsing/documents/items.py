"""What a reader finds in a document, and where."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from chalknet.parsing.latex.statements import Statement


class Location(NamedTuple):
    file: str
    line: int
    #: In a notebook, the number of the cell, from 1.
    cell: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f": cell {self.cell}" if self.cell else "")


class Source(NamedTuple):
    """The text of a file or of a notebook's cell."""

    file: str
    text: str
    #: The ascending offsets at which the line of the file changes, and the line from each.
    line_offsets: Sequence[int]
    line_numbers: Sequence[int]
    cell: int | None = None

    @staticmethod
    def from_text(file: str, text: str) -> Source:
        offsets = [0, *(match.end() for match in re.finditer("\n", text))]
        return Source(file, text, offsets, range(1, len(offsets) + 1))

    def get_location(self, offset: int) -> Location:
        line = self.line_numbers[bisect_right(self.line_offsets, offset) - 1]
        return Location(self.file, line, self.cell)


class LocatedStatement(NamedTuple):
    location: Location
    #: As the author wrote it, on one line.
    latex: str
    #: None if the formula is malformed, and then `error` says why.
    statement: Statement | None
    #: The formula with its macros expanded. The offsets of `statement` are into this text.
    text: str = ""
    error: str = ""
    #: Each use of a macro in the statement: its expansion, and its source text.
    macro_uses: tuple[tuple[str, str], ...] = ()
    #: Whether it is a later statement of a display, with no directive since the one before.
    continues_display: bool = False


class Directive(NamedTuple):
    location: Location
    #: "skip", "off", "on", or "set" for one that changes the `settings`.
    action: str
    settings: Mapping[str, str]
    is_in_display: bool = False


class Omission(NamedTuple):
    """A part of the document that could not be read, such as a missing file."""

    location: Location
    message: str


Item: TypeAlias = LocatedStatement | Directive | Omission
