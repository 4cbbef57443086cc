"""Detection of where a table starts: below any title, with or without a header."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from chalknet.errors import ChalknetError, quote_value
from chalknet.io.tables.columns import is_default_header, normalize_name
from chalknet.io.tables.number_parsing import parse_number_candidates

Row = Sequence[str]
#: These make a header of a row whose other names are numbers, such as years.
_HEADER_WORDS = {"id", "name", "target", "label", "class"}


class TableStart(NamedTuple):
    #: Indices among the rows.
    header_index: int | None
    data_index: int


def count_nonempty_cells(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def resize_row(row: Row, width: int) -> list[str]:
    return [*row[:width], *[""] * (width - len(row))]


def validate_head(head: Sequence[Row], header_row: int | None, row_noun: str) -> None:
    """Raise if every row is empty, or if `header_row` is out of range."""
    if not any(map(count_nonempty_cells, head)):
        raise ChalknetError(f"there are no rows. Give one {row_noun} per row.")
    if header_row is not None and not 0 <= header_row <= len(head):
        raise ChalknetError(f"there is no row {header_row}. Correct --header-row.")


def detect_table_start(
    head: Sequence[Row], input_names: Sequence[str], header_row: int | None
) -> TableStart:
    """A row that could be data is never skipped: it is read, and its errors are reported."""
    if header_row:
        return _start_below(header_row - 1)
    if input_names and header_row is None:
        expected = set(map(normalize_name, input_names))
        match_counts = [len(expected.intersection(map(normalize_name, row))) for row in head]
        if max(match_counts):
            return _start_below(match_counts.index(max(match_counts)))
    numeric = [index for index, row in enumerate(head) if any(map(parse_number_candidates, row))]
    if not numeric and header_row == 0:
        return TableStart(None, 0)
    if not numeric:
        raise ChalknetError("there are no rows of numbers. Give one example per row.")
    widths = list(map(count_nonempty_cells, head))
    width = Counter(widths[index] for index in reversed(numeric)).most_common(1)[0][0]
    # A header may lack the name of its first column, as pandas writes it.
    min_width = max(width - 1, min(width, 2))
    header = next((index for index in range(numeric[0]) if widths[index] >= min_width), None)
    if header_row == 0:
        return TableStart(None, numeric[0] if header is None else header)
    first, *others = (head[index] for index in numeric)
    if header is None and _is_numeric_header(first, others):
        header = numeric[0]
    if header is not None:
        return _start_below(header)
    if _is_ambiguous_header(first, others):
        numbers = ", ".join(cell.strip() for cell in first if parse_number_candidates(cell))
        raise ChalknetError(
            f"row {numeric[0] + 1} is {quote_value(numbers)}, which may be an example or pandas's "
            f"default column names. Add --header-row {numeric[0] + 1} if it holds the names, or "
            "--header-row 0 if it is an example."
        )
    return TableStart(None, numeric[0])


def _start_below(header_index: int) -> TableStart:
    return TableStart(header_index, header_index + 1)


def _is_numeric_header(row: Row, others: Sequence[Row]) -> bool:
    """Whether `row` is a header although some of its names are numbers."""
    if _HEADER_WORDS & set(map(normalize_name, row)):
        return True
    # DataFrame.to_csv leaves the name of the index column empty.
    if not row[0].strip() and is_default_header(row[1:]):
        return bool(others) and all(other[0].strip() for other in others)
    # Quantiles, as in `group,25%,75%`.
    percentages = all("%" in cell for cell in row if parse_number_candidates(cell))
    return percentages and bool(others) and not any("%" in "".join(other) for other in others)


def _is_ambiguous_header(row: Row, others: Sequence[Row]) -> bool:
    """Whether the numbers in `row` are 0, 1, 2, ..., as pandas names unnamed columns.

    A word of `row` that recurs in its column is a class label, so `row` is an example.
    """
    words = [
        (index, cell)
        for index, cell in enumerate(row)
        if cell.strip() and not parse_number_candidates(cell)
    ]
    if any(cell in other[index : index + 1] for index, cell in words for other in others):
        return False
    return bool(others) and is_default_header(
        [cell for cell in row if parse_number_candidates(cell)]
    )
