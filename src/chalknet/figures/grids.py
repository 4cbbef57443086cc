"""Arrays drawn as grids of cells, some highlighted, with operators between the grids."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from chalknet.figures.shapes import (
    BLACK,
    GREY,
    WHITE,
    Drawing,
    Label,
    Point,
    Shape,
    draw_rectangle,
    tint_colour,
)
from chalknet.typesetting.layout.boxes import Box, EntryBox
from chalknet.typesetting.layout.metrics import measure_width

#: In points. Cells that would need smaller type are drawn empty.
_MIN_FONT_SIZE = 5.0
_MAX_FONT_SIZE = 9.0
#: In em.
_CELL_HEIGHT = 1.9
#: In points.
_OPERATOR_WIDTH = 22.0
_CAPTION_HEIGHT = 22
_GRID_COLOUR = tint_colour(GREY, 0.6)


class CellGrid(NamedTuple):
    cells: Sequence[Sequence[Box]]
    caption: Box
    colour: str = BLACK
    #: These two hold (row, column), counted from 0.
    highlighted_cells: Collection[tuple[int, int]] = ()
    padding_cells: Collection[tuple[int, int]] = ()


def draw_grids(items: Sequence[CellGrid | Box], max_width: float, max_height: float) -> Drawing:
    """Draw grids and operators side by side, as large as the limits allow."""
    grids = [item for item in items if isinstance(item, CellGrid)]
    cell_widths = {
        id(grid): max(1.7, *(measure_width(cell) + 0.45 for row in grid.cells for cell in row))
        for grid in grids
    }
    row_count = max(len(grid.cells) for grid in grids)

    def fit_font_size() -> float:
        free_width = max_width - _OPERATOR_WIDTH * (len(items) - len(grids)) - 4
        width_em = sum(cell_widths[id(grid)] * len(grid.cells[0]) for grid in grids)
        free_height = max_height - _CAPTION_HEIGHT
        return min(_MAX_FONT_SIZE, free_width / width_em, free_height / (_CELL_HEIGHT * row_count))

    font_size = fit_font_size()
    has_labels = font_size >= _MIN_FONT_SIZE
    if not has_labels:
        cell_widths = dict.fromkeys(cell_widths, _CELL_HEIGHT)
        font_size = min(fit_font_size(), font_size * 3)
    cell_height = _CELL_HEIGHT * font_size
    height = row_count * cell_height
    left = 1.0
    shapes: list[Shape] = []
    for item in items:
        if not isinstance(item, CellGrid):
            shapes.append(Label((left + _OPERATOR_WIDTH / 2, 1 + height / 2), item, 11))
            left += _OPERATOR_WIDTH
            continue
        cell_width = cell_widths[id(item)] * font_size
        grid_width = cell_width * len(item.cells[0])
        width = max(grid_width, 9 * measure_width(item.caption))
        top = 1 + (row_count - len(item.cells)) * cell_height / 2
        top_left = left + (width - grid_width) / 2, top
        label_size = font_size if has_labels else None
        shapes += _draw_cells(item, top_left, cell_width, cell_height, label_size)
        shapes.append(Label((left + width / 2, height + 12), item.caption, 9))
        left += width
    return Drawing(left + 1, height + _CAPTION_HEIGHT, tuple(shapes))


def _draw_cells(
    grid: CellGrid, top_left: Point, width: float, height: float, font_size: float | None
) -> list[Shape]:
    """Draw cells of `width` × `height`, the highlighted ones on top; empty without `font_size`."""
    plain: list[Shape] = []
    highlighted: list[Shape] = []
    labels: list[Shape] = []
    for row, cells in enumerate(grid.cells):
        for column, content in enumerate(cells):
            x, y = top_left[0] + column * width, top_left[1] + row * height
            is_padding = (row, column) in grid.padding_cells
            entry = content.entry if isinstance(content, EntryBox) else None
            if (row, column) in grid.highlighted_cells:
                fill = tint_colour(grid.colour, 0.16)
                highlighted += draw_rectangle((x, y), width, height, grid.colour, fill, 0.9, entry)
            else:
                fill = tint_colour(GREY, 0.1) if is_padding else WHITE
                plain += draw_rectangle((x, y), width, height, _GRID_COLOUR, fill, 0.4, entry)
            if font_size:
                colour = GREY if is_padding else BLACK
                centre = x + width / 2, y + height / 2
                labels.append(Label(centre, content, font_size, colour=colour))
    return plain + highlighted + labels
