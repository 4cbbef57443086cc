"""One worksheet's cells: their styles, their validation, and the limits on a formula."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from chalknet import limits
from chalknet.export.workbook.placement import Cell, Placement, format_range
from chalknet.model.data.values import Floats

if TYPE_CHECKING:
    from xlsxwriter.format import Format  # type: ignore[import-untyped]
    from xlsxwriter.worksheet import Worksheet  # type: ignore[import-untyped]

_BORDER = {"border": 1, "border_color": "#D0D0D0"}
STYLES: dict[str, Mapping[str, object]] = {
    "title": {"bold": True, "font_size": 14},
    "subtitle": {"bold": True},
    "caption": {"font_color": "#595959"},
    "error": {"bold": True, "font_color": "#C00000"},
    "annotation": {"font_color": "#595959", "align": "right"},
    "corner": {"bold": True, "bg_color": "#E7E6E6", **_BORDER},
    "heading": {"bold": True, "bg_color": "#E7E6E6", "align": "right", **_BORDER},
    "name": _BORDER,
    "input": {"bg_color": "#FFF2CC", **_BORDER},
    "parameter": {"font_color": "#1F4E9E", **_BORDER},
    "formula": _BORDER,
    "result": {"bold": True, "bg_color": "#E2EFDA", "align": "right", **_BORDER},
}
#: On each sheet, the cell that is empty, or names the first sheet up to it with an invalid cell.
STATUS_CELL = "$A$3"


class _RoundTripFloat(float):
    """XlsxWriter formats a number to 16 digits, and a float needs up to 17."""

    def __format__(self, specification: str) -> str:
        return repr(float(self)).upper()


class Sheet:
    def __init__(
        self, worksheet: Worksheet, formats: Mapping[str, Format], title: str, caption: str
    ) -> None:
        self.worksheet = worksheet
        self.name: str = worksheet.name
        self._formats = formats
        #: The conditions under which the sheet's input or parameter cells are valid.
        self._conditions: list[str] = []
        worksheet.hide_gridlines(2)
        worksheet.set_landscape()
        self.write_text((0, 0), title, "title")
        self.write_text((1, 0), caption, "caption")

    def write_text(self, cell: Cell, text: str, style: str) -> None:
        if text.endswith("</r>"):  # XlsxWriter would treat text between <r> and </r> as raw XML.
            text += " "
        self.worksheet.write_string(*cell, text, self._formats[style])

    def write_text_row(self, first: Cell, texts: Iterable[str], style: str) -> None:
        for column, text in enumerate(texts, first[1]):
            self.write_text((first[0], column), text, style)

    def write_name_column(self, heading_cell: Cell, heading: str, names: Sequence[str]) -> None:
        heading_row, column = heading_cell
        self.write_text(heading_cell, heading, "corner")
        for row, name in enumerate(names, heading_row + 1):
            self.write_text((row, column), name, "name")
        self.fit_column(column, names, 12)

    def fit_column(self, column: int, texts: Iterable[str], min_width: int) -> None:
        self.worksheet.set_column(column, column, compute_column_width(texts, min_width))

    def write_numbers(self, placement: Placement, array: Floats, style: str) -> None:
        """Write editable cells. The status cell reports an error unless all are numbers."""
        cell_format = self._formats[style]
        row_step, column_step = placement.strides[-1] if placement.strides else (0, 0)
        for offsets in np.ndindex(placement.shape[:-1]):
            row, column = placement.locate_cell(offsets)
            for value in np.atleast_1d(array[offsets]).tolist():
                self.worksheet.write_number(row, column, _RoundTripFloat(value), cell_format)
                row += row_step
                column += column_step
        # One range spans all grids, since the headings between them are text.
        self._conditions.append(f"COUNT({self._format_cells(placement)})={array.size}")

    def restrict_inputs(self, placement: Placement, vocabulary_size: int | None) -> None:
        """Accept only numbers in the cells of `placement`, or only valid token ids."""
        rule = {"validate": "decimal", "minimum": -1e300, "maximum": 1e300}
        rule["error_message"] = "Type a number."
        if vocabulary_size:
            rule = {"validate": "integer", "minimum": 0, "maximum": vocabulary_size - 1}
            rule["error_message"] = f"Type an id from 0 to {vocabulary_size - 1}."
            # INDEX would truncate a fraction, and return the whole column for row 0.
            cells = self._format_cells(placement)
            is_id = f"({cells}=INT({cells}))*({cells}>=0)*({cells}<{vocabulary_size})"
            size = math.prod(placement.shape)
            self._conditions.append(f"IFERROR(SUMPRODUCT({is_id})={size},FALSE)")
        for grid_offsets in np.ndindex(placement.shape[:-2]):
            first, last = placement.locate_range(grid_offsets)
            self.worksheet.data_validation(*first, *last, {"criteria": "between", **rule})

    def _format_cells(self, placement: Placement) -> str:
        return f"'{self.name}'!{format_range(*placement.locate_range())}"

    def write_formula(
        self, cell: Cell, formula: str, value: float | str, style: str = "formula"
    ) -> None:
        """Write `formula` behind the status guard, with `value` as its stored result."""
        formula = f'IF({STATUS_CELL}="",{formula},NA())'
        limits.CELL_LENGTH.enforce(len(formula))
        limits.CELL_DEPTH.enforce(max(accumulate((c == "(") - (c == ")") for c in formula)))
        if not isinstance(value, str):
            value = float(value) + 0.0  # Adding 0.0 turns −0.0 into 0.0.
        self.worksheet.write_formula(*cell, f"={formula}", self._formats[style], value)

    def format_status(self, cause: str, if_valid: str) -> str:
        """Return a formula that reports `cause` if a cell is invalid, and else gives `if_valid`."""
        if not self._conditions:
            return if_valid
        message = f'"Error: on the sheet {self.name}, {cause}."'
        return f"IF(AND({','.join(self._conditions)}),{if_valid},{message})"

    def write_status(self, formula: str) -> None:
        self.worksheet.write_formula(STATUS_CELL, f"={formula}", self._formats["error"], "")


def compute_column_width(texts: Iterable[str], min_width: int) -> int:
    return min(50, max(min_width, 2 + max(map(len, texts), default=0)))
