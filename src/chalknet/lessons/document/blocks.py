"""The blocks of a document, independent of the output format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from chalknet.figures.shapes import Drawing
from chalknet.typesetting.layout.boxes import Box, Grid, Lines
from chalknet.typesetting.layout.line_breaking import measure_line_height
from chalknet.typesetting.layout.metrics import measure_text_width, measure_width


class Emphasis(NamedTuple):
    text: str


#: Running text: plain strings, emphasized words, and formulas.
Prose: TypeAlias = tuple[str | Emphasis | Box, ...]


def measure_prose_width(prose: Prose) -> float:
    """Return the width of `prose` on a single line, in em."""
    texts = (part.text if isinstance(part, Emphasis) else part for part in prose)
    return sum(
        measure_text_width(part) if isinstance(part, str) else measure_width(part) for part in texts
    )


class Paragraph(NamedTuple):
    prose: Prose


class Display(NamedTuple):
    lines: Lines

    @property
    def tall(self) -> bool:
        """Whether its lines hold fractions or sums, and need more space between them."""
        sample = (*self.lines[:3], self.lines[-1])
        # A page-sized matrix is tall without each of its entries being measured.
        has_matrix = any(
            isinstance(c, Grid) and len(c.rows) > 1 for line in sample for c in line.cells
        )
        return has_matrix or any(measure_line_height(line) > 2.2 for line in sample)


class Table(NamedTuple):
    header: Sequence[Prose]
    rows: Sequence[Sequence[Prose]]
    #: A letter for each column: l, c or r.
    alignment: str
    #: In em, for a column whose text must wrap.
    widths: Sequence[float | None]


class Figure(NamedTuple):
    drawing: Drawing
    #: The alternative text.
    description: str
    #: Whether the widths of its edges show the weights.
    shows_weights: bool = False


class Code(NamedTuple):
    """Listings side by side, each with a title."""

    titles: Sequence[Prose]
    rows: Sequence[Sequence[str]]

    @property
    def columns(self) -> list[tuple[str, ...]]:
        return list(zip(*self.rows, strict=True))


Block: TypeAlias = Paragraph | Display | Table | Figure | Code


class Section(NamedTuple):
    #: Its name in `--sections` and in labels.
    name: str
    #: The title of the part that it belongs to.
    part: Prose
    title: Prose
    blocks: Sequence[Block]
