"""The cells that a tensor occupies. Rows and columns count from 0."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from chalknet import limits
from chalknet.export.workbook.plan import SheetPlan
from chalknet.ir.tensors import Tensor

#: A row and a column, or a step in both.
Cell = tuple[int, int]
DOWN = (1, 0)
ACROSS = (0, 1)
#: The first row below a sheet's title, caption and status cell.
FIRST_ROW = 3


class Placement(NamedTuple):
    sheet_name: str
    origin: Cell
    shape: tuple[int, ...]
    #: For each axis, the step from one entry's cell to the next one's.
    strides: tuple[Cell, ...]

    def locate_cell(self, offsets: Sequence[int]) -> Cell:
        """Return an entry's cell. Offsets that are omitted at the end are 0."""
        row, column = self.origin
        for offset, (row_step, column_step) in zip(offsets, self.strides, strict=False):
            row += offset * row_step
            column += offset * column_step
        return row, column

    def list_addresses(self) -> list[tuple[str, int, int]]:
        """Return the sheet's name, the row and the column of each entry, in row-major order."""
        entries = product(*map(range, self.shape))
        return [(self.sheet_name, *self.locate_cell(offsets)) for offsets in entries]

    def locate_range(self, leading_offsets: Sequence[int] = ()) -> tuple[Cell, Cell]:
        """Return the first and the last cell of the entries that start with `leading_offsets`."""
        last_offsets = [size - 1 for size in self.shape[len(leading_offsets) :]]
        last = self.locate_cell([*leading_offsets, *last_offsets])
        return self.locate_cell(leading_offsets), last

    def format_reference(
        self, first: Sequence[int], last: Sequence[int], from_sheet: str, is_absolute: bool
    ) -> str:
        """Return the reference to the range between the entries at offsets `first` and `last`."""
        cells = format_range(self.locate_cell(first), self.locate_cell(last), is_absolute)
        return cells if self.sheet_name == from_sheet else f"'{self.sheet_name}'!{cells}"

    @property
    def end_row(self) -> int:
        """The first free row, after one empty row."""
        return self.locate_range()[1][0] + 2


#: By tensor id.
Placements = dict[str, Placement]


def place_in_column(sheet_name: str, first: Cell, tensors: Iterable[Tensor]) -> Placements:
    """Stack vectors and scalars in one column, without gaps."""
    row, column = first
    placements = {}
    for tensor in tensors:
        strides = (DOWN,) * len(tensor.shape)
        placements[tensor.id] = Placement(sheet_name, (row, column), tensor.shape, strides)
        row += math.prod(tensor.shape)
    return placements


def place_table_columns(sheet: SheetPlan) -> dict[str, Placement]:
    """Give each unit a row: a vector takes one column, and the matrix takes the last ones."""
    first_row = FIRST_ROW + len(sheet.weighted_vectors) + 1
    placements = {}
    for column, tensor in enumerate(sheet.tensors, 1):
        limits.WORKBOOK_INPUTS.enforce(math.prod(tensor.shape[1:]))
        strides = (DOWN, ACROSS)[: len(tensor.shape)]
        placements[tensor.id] = Placement(sheet.name, (first_row, column), tensor.shape, strides)
    return placements


def place_vector_copies(sheet: SheetPlan) -> dict[str, Placement]:
    """Repeat each weighted vector above a table's matrix, as `SUMPRODUCT` needs equal shapes."""
    return {
        vector.id: Placement(sheet.name, (row, len(sheet.tensors)), vector.shape, (ACROSS,))
        for row, vector in enumerate(sheet.weighted_vectors, FIRST_ROW)
    }


def place_grids(sheet_name: str, top_row: int, tensors: Iterable[Tensor]) -> dict[str, Placement]:
    """Stack `tensors` vertically, each as a title and a grid for each index of its leading axes.

    The last axis runs across, and the one before it down. A grid has a row of headings above it,
    and an empty row below it.
    """
    placements = {}
    for tensor in tensors:
        shape = tensor.shape
        limits.WORKBOOK_INPUTS.enforce(math.prod(shape[-1:]))
        grid_height = math.prod(shape[-2:-1]) + 2
        strides = [(grid_height * math.prod(shape[n + 1 : -2]), 0) for n in range(len(shape) - 2)]
        strides += [DOWN, ACROSS][max(0, 2 - len(shape)) :]
        placements[tensor.id] = Placement(sheet_name, (top_row + 2, 1), shape, tuple(strides))
        top_row = placements[tensor.id].end_row
    limits.SHEET_ROWS.enforce(top_row)
    return placements


def format_range(first: Cell, last: Cell, is_absolute: bool = True) -> str:
    """Return A1 notation, such as $B$5:$B$7, or B5 for one relative cell."""
    from xlsxwriter.utility import xl_rowcol_to_cell  # type: ignore[import-untyped]

    corners = dict.fromkeys((first, last))
    return ":".join(xl_rowcol_to_cell(*cell, is_absolute, is_absolute) for cell in corners)
