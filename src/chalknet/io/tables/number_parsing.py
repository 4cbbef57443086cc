"""A table's cells as numbers, with decimal points or decimal commas."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import TypeVar

import numpy as np

from chalknet.errors import ChalknetError, build_unknown_name_error, quote_value
from chalknet.io.tables.row_sources import Column, NumericCell
from chalknet.model.data.values import ExactArray, Floats

DECIMAL_MARKS = {"point": ".", "comma": ","}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+]?(?=[.,]?\d)(\d*|[1-9]\d{{0,2}}([{other} '’])\d{{3}}(\2\d{{3}})*)"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}

T = TypeVar("T")


class InvalidCellError(ChalknetError):
    """An error in one cell of a column. The caller adds the row number and the column's name."""

    def __init__(self, message: str, row_index: int = 0) -> None:
        super().__init__(message)
        self.row_index = row_index


def parse_cells(cells: Column, parse_cell: Callable[[str], T]) -> list[T]:
    """Apply `parse_cell` to each cell, and add the cell's index to the error that it raises."""
    results = []
    for cell in map(NumericCell, cells) if isinstance(cells, np.ndarray) else cells:
        try:
            results.append(parse_cell(cell))
        except ChalknetError as error:
            raise InvalidCellError(str(error), len(results)) from None
    return results


def parse_number_candidates(cell: str) -> dict[str, float]:
    """Return the cell's value for each decimal mark with which it is a valid number."""
    text = unicodedata.normalize("NFKC", cell.replace("²", "?").replace("³", "?"))
    text = text.strip().replace("−", "-")
    if text.lower() in _BOOLEANS:
        return dict.fromkeys(_NUMBER_PATTERNS, _BOOLEANS[text.lower()])
    if isinstance(cell, NumericCell):
        return dict.fromkeys(_NUMBER_PATTERNS, float(cell))
    is_percentage = text.endswith("%")
    text = text.removesuffix("%").rstrip()
    return {
        mark: _parse_float(text.replace(match[2] or " ", "").replace(",", "."), is_percentage)
        for mark, pattern in _NUMBER_PATTERNS.items()
        if (match := pattern.fullmatch(text))
    }


def _parse_float(text: str, is_percentage: bool) -> float:
    """A percentage shifts the decimal point: dividing the float by 100 would round twice."""
    if not is_percentage:
        return float(text)
    mantissa, _, exponent = text.lower().partition("e")
    return float(f"{Decimal(mantissa + 'e-2'):f}e{exponent or 0}")


class NumberParser:
    """Parses one file's numbers. The first unambiguous one determines the decimal mark."""

    def __init__(self, decimal: str | None = None, separator: str | None = None) -> None:
        if decimal is not None and decimal not in (*DECIMAL_MARKS, *DECIMAL_MARKS.values()):
            raise build_unknown_name_error("decimal mark", decimal, DECIMAL_MARKS)
        self.decimal_mark = decimal and DECIMAL_MARKS.get(decimal, decimal)
        self.is_mark_explicit = decimal is not None
        # In the locales that separate cells by semicolons, 1.500 may be fifteen hundred.
        self.default_mark = None if separator == ";" else "."

    def infer_decimal_mark(self, columns: Iterable[Column]) -> None:
        texts = [] if self.decimal_mark else [c for c in columns if not isinstance(c, np.ndarray)]
        marks = {mark for text in map("".join, texts) for mark in _NUMBER_PATTERNS if mark in text}
        if marks == {self.default_mark}:
            self.decimal_mark = self.default_mark
        elif marks:
            parsed = (parse_number_candidates(cell) for column in texts for cell in column)
            self.decimal_mark = next((min(each) for each in parsed if len(each) == 1), None)

    def is_locale_independent(self, column: Sequence[str]) -> bool:
        """Whether cells that are known to be numbers mean the same to any program."""
        characters = b"0123456789eE+-" if self.decimal_mark == "," else b"0123456789eE+-."
        return not "".join(column).encode().translate(None, characters)

    def parse_column(self, cells: Column) -> Floats:
        if isinstance(cells, np.ndarray):
            if np.isfinite(cells).all():
                is_float32 = cells.dtype == np.float32
                return ExactArray.from_data(cells).floats if is_float32 else cells.astype(float)
        elif (values := self._parse_plain_numbers(cells)) is not None and np.isfinite(values).all():
            return values
        return np.array(parse_cells(cells, self.parse_cell), dtype=np.float64)

    def _parse_plain_numbers(self, cells: Sequence[str]) -> Floats | None:
        """The fast path. Return None if a cell needs more than `float`."""
        text = "".join(cells)
        mark = self.decimal_mark or self.default_mark
        if "_" in text or (mark != "." and "." in text):
            return None
        with_points = (cell.replace(",", ".") for cell in cells) if mark == "," else cells
        with suppress(ValueError):
            return np.fromiter(map(float, with_points), np.float64, len(cells))
        return None

    def parse_cell(self, cell: str) -> float:
        candidates = parse_number_candidates(cell)
        if not cell.strip():
            raise ChalknetError("the cell is empty. Fill it in, or delete the row.")
        if not candidates or not all(map(math.isfinite, candidates.values())):
            raise ChalknetError(
                f"{quote_value(cell)} is not a number. Write a plain one, such as -1250.5."
            )
        if len(set(candidates.values())) == 1 and len(candidates) == 2:
            return candidates["."]
        mark = self.decimal_mark or self.default_mark
        # A lone mark is a thousands separator only if --decimal says so.
        if len(candidates) == 2 and not (self.is_mark_explicit or (mark and mark in cell)):
            raise ChalknetError(
                f"{quote_value(cell)} is {candidates['.']:g} with a decimal point and "
                f"{candidates[',']:g} with a decimal comma. Add --decimal point or --decimal comma."
            )
        if mark not in candidates:
            actual, expected = ("comma", "point") if mark == "." else ("point", "comma")
            alternative = ", or change --decimal" if self.is_mark_explicit else ""
            raise ChalknetError(
                f"{quote_value(cell)} has a decimal {actual}, but the file's numbers have a "
                f"decimal {expected}. Write them all alike{alternative}."
            )
        return candidates[mark]
