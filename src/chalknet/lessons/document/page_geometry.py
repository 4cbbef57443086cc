"""The dimensions of each page layout, which the templates must match, and the heights of blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from chalknet.lessons.document.blocks import (
    Block,
    Code,
    Display,
    Emphasis,
    Figure,
    Paragraph,
    Prose,
    Table,
    measure_prose_width,
)
from chalknet.typesetting.layout.boxes import Row
from chalknet.typesetting.layout.line_breaking import measure_line_height
from chalknet.typesetting.layout.metrics import measure_ascent_descent


class PageGeometry(NamedTuple):
    #: The font size, the width of a line, and the height that one block may take, in points.
    #: The height is half a page, so that a block that moves to the next page leaves a small gap.
    font_size: float
    width: float
    height: float
    #: Layers of up to this many units are shown whole.
    max_shown_units: int

    @property
    def width_em(self) -> float:
        """The width in em, less a margin for error in the estimates."""
        return 0.98 * self.width / self.font_size

    @property
    def height_em(self) -> float:
        return self.height / self.font_size

    @property
    def frame_height_em(self) -> float:
        """On a slide, the height in em for a block and two lines that introduce it."""
        return self.height_em + 3

    @property
    def code_column_count(self) -> int:
        """How many characters of code fit on a line."""
        return int(self.width / (0.53 * CODE_FONT_SIZE))


CODE_FONT_SIZE = 9
#: The vertical space around a display, a figure or a listing, in em.
DISPLAY_MARGIN = 0.9
#: Likewise for a table, with its rules.
TABLE_MARGIN = 1.8

PAGE_GEOMETRIES = {
    "article": PageGeometry(10.95, 472, 340, 6),
    "two-column": PageGeometry(10, 238, 350, 5),
    "slides": PageGeometry(10, 409, 172, 4),
    # The narrowest line of the standard classes: 390 pt at 12 pt.
    "fragment": PageGeometry(10.5, 341, 260, 6),
}


def measure_prose_height(prose: Prose, width: float) -> float:
    formulas = Row(tuple(part for part in prose if not isinstance(part, str | Emphasis)))
    line_count = math.ceil(1.06 * measure_prose_width(prose) / width) or 1
    return line_count * max(1.25, sum(measure_ascent_descent(formulas)) + 0.1)


def measure_row_height(table: Table, cells: Sequence[Prose]) -> float:
    pairs = zip(cells, table.widths, strict=True)
    return 0.45 + max(
        measure_prose_height(cell, 0.85 * width if width else math.inf) for cell, width in pairs
    )


def measure_block_height(block: Block, page: PageGeometry) -> float:
    """Return the height of `block` with its margins, in em."""
    match block:
        case Paragraph(prose):
            return measure_prose_height(prose, page.width_em) + 0.5
        case Display(lines):
            return sum(map(measure_line_height, lines)) + DISPLAY_MARGIN
        case Table(header, rows):
            heights = (measure_row_height(block, cells) for cells in (header, *rows) if cells)
            return sum(heights) + TABLE_MARGIN
        case Figure(drawing):
            return drawing.height / page.font_size + DISPLAY_MARGIN
        case Code(_, lines):
            return (len(lines) + 1.5) * 1.23 * CODE_FONT_SIZE / page.font_size + DISPLAY_MARGIN
