"""Tables with a row for each student: a roster, or the answers."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from chalknet import limits
from chalknet.errors import ChalknetError, error_context, format_count, quote_value
from chalknet.io.tables.columns import format_name_list, normalize_name
from chalknet.io.tables.headers import Row, count_nonempty_cells, resize_row, validate_head
from chalknet.io.tables.number_parsing import parse_number_candidates
from chalknet.io.tables.row_sources import NumericCell, RowSource, TableOptions, open_row_source
from chalknet.io.tables.summary_rows import is_summary_label
from chalknet.model.text_fields import parse_text

#: The headings of a column of ids, the likeliest first.
_ID_HEADINGS = (
    "id", "student id", "id number", "student number", "student no", "sis user id", "user id",
    "candidate number", "matriculation number", "matrikelnummer", "username", "login",
    "email", "email address",
)  # fmt: skip
_NAME_HEADINGS = (
    ("name",), ("full name",), ("student name",), ("first name", "last name"),
    ("first name", "surname"), ("given name", "family name"), ("vorname", "nachname"), ("student",),
)  # fmt: skip


def normalize_heading(cell: str) -> str:
    """Student_ID, student id and StudentID are one heading."""
    return re.sub(r"[\s_.:-]", "", normalize_name(cell))


class StudentRow(NamedTuple):
    #: From 1, as in a spreadsheet.
    number: int
    cells: list[str]


class StudentTable(NamedTuple):
    header: list[str]
    #: By student id.
    rows: dict[str, StudentRow]
    id_column: int
    #: What was assumed about the file, to report to the user.
    assumptions: tuple[str, ...] = ()

    def extract_names(self) -> dict[str, str]:
        """Return the students' names by id. They are empty if no column holds names."""
        headings = list(map(normalize_heading, self.header))
        groups = (list(map(normalize_heading, group)) for group in _NAME_HEADINGS)
        candidates = (list(map(headings.index, g)) for g in groups if set(g) <= set(headings))
        columns = next((indices for indices in candidates if indices != [self.id_column]), [])
        names = {}
        for student_id, (number, cells) in self.rows.items():
            with error_context(f"row {number}"):
                names[student_id] = _clean_text(" ".join(cells[n] for n in columns), "the name")
        return names


def _clean_text(cell: str, description: str) -> str:
    """Remove format characters, and the apostrophe that escapes a spreadsheet formula."""
    visible = "".join(c for c in cell if unicodedata.category(c) != "Cf" or c in "\u200c\u200d")
    return re.sub(r"^'(?=[-=+@])", "", parse_text(visible, description))


def read_student_table(
    path: Path, options: TableOptions, id_column: str | None = None
) -> StudentTable:
    source = open_row_source(path, options)
    rows = _read_rows(source)
    with source.add_option_hint():
        header_index, id_index = _locate_ids(rows, options.header_row, id_column)
    header = rows[header_index] if header_index >= 0 else [""] * max(map(len, rows))
    headings = list(map(normalize_heading, header))
    students: dict[str, StudentRow] = {}
    row_numbers: dict[str, int] = {}
    for number, row in enumerate(rows[header_index + 1 :], header_index + 2):
        if not count_nonempty_cells(row) or list(map(normalize_heading, row)) == headings:
            continue
        with error_context(f"row {number}"):
            if source.separator and count_nonempty_cells(row[len(header) :]):
                raise ChalknetError(
                    f"has {format_count(len(row), 'cell')}, but the table has "
                    f"{format_count(len(header), 'column')}. Put quotes around a cell with a "
                    f"{quote_value(source.separator)} in it."
                )
            cells = resize_row(row, max(len(header), id_index + 1))
            student_id = _parse_student_id(cells[id_index])
            if (other := row_numbers.setdefault(normalize_name(student_id), number)) != number:
                raise ChalknetError(
                    f"has the id {quote_value(student_id)}, as row {other} does. Keep one."
                )
        students[student_id] = StudentRow(number, cells)
    if not students:
        raise ChalknetError("there are no rows below the header. Give one student per row.")
    limits.STUDENTS.enforce(len(students))
    return StudentTable(header, students, id_index, source.assumptions)


def _parse_student_id(cell: str) -> str:
    student_id = _clean_text(cell, "the id")
    if isinstance(cell, NumericCell):
        student_id = student_id.removesuffix(".0")
    if (
        not re.search(r"\w", student_id)
        or normalize_name(student_id) == "points possible"
        # A short id such as "avg" may be a student's initials.
        or (len(student_id) > 3 and is_summary_label(student_id))
        or student_id.startswith("#")
    ):
        cause = f"is marked {quote_value(student_id)}" if student_id else "has no id"
        raise ChalknetError(f"{cause}. Give it a student's id, or delete it.")
    return student_id


def _read_rows(source: RowSource) -> list[list[str]]:
    rows = []
    cell_count = nonempty_count = 0
    with closing(source.rows):
        for row in source.rows:
            rows.append(row)
            cell_count += max(1, len(row))
            nonempty_count += any(row)
            limits.ROSTER_COLUMNS.enforce(len(row))
            limits.ROSTER_CELLS.enforce(cell_count)
            # Titles and repeated headers are not students, so the caller checks a small excess.
            if nonempty_count > 2 * limits.STUDENTS.maximum:
                limits.STUDENTS.enforce(nonempty_count + sum(map(any, source.rows)) - 1)
    return rows


def _locate_ids(rows: Sequence[Row], header_row: int | None, column: str | None) -> tuple[int, int]:
    """Return the index of the header, or −1 if there is none, and that of the column of ids."""
    validate_head(rows, header_row, "student")
    widths = list(map(count_nonempty_cells, rows))
    min_width = min(max(widths[:60]), 2)
    first_index = next(index for index, width in enumerate(widths) if width >= min_width)
    is_number = re.fullmatch(r"\d{1,9}", column or "")
    if header_row == 0 or is_number:
        header_index = first_index if header_row is None else header_row - 1
        number = column or "1"
        column_count = len(rows[max(header_index, first_index)])
        if (column and not is_number) or not 1 <= int(number) <= column_count:
            raise ChalknetError(
                f"there is no column {quote_value(number)}. Give its number from 1."
            )
        return header_index, int(number) - 1
    for index in range(min(60, len(rows))) if header_row is None else [header_row - 1]:
        headings = list(map(normalize_heading, rows[index]))
        for heading in map(normalize_heading, [column] if column else _ID_HEADINGS):
            if headings.count(heading) > 1:
                raise ChalknetError(f"two columns are called {quote_value(heading)}. Rename one.")
            if heading in headings:
                return index, headings.index(heading)
    raise ChalknetError(
        f"no column is called {quote_value(column or 'id')}; row {first_index + 1} has "
        f"{format_name_list(rows[first_index])}. Name the ids' column with --id-column, or for a "
        "bare list of ids add --header-row 0."
    )


def parse_answer_number(cell: str) -> float | None:
    """Parse 0.75, 0,75 or 3/4. Answers are small, so a lone mark is never a thousands separator."""
    if isinstance(cell, NumericCell):
        return None if normalize_name(cell) in ("true", "false") else float(cell)
    text = cell.strip().removeprefix("'").lstrip("=≈~ ").replace("–", "-")
    # In accounting (3) is −3, so brackets are accepted only around a sign.
    text = re.sub(r"^\(([-−].*)\)$", r"\1", text)
    if re.search(r"\d\s*[¼-¾⅐-⅞]", text):  # 1½ would be normalized to 11/2.
        return None
    text = re.sub(r"^([-+−])\s+", r"\1", text)
    text = re.sub(r"[¼-¾⅐-⅞]", lambda match: unicodedata.normalize("NFKC", match[0]), text)
    numerator, *denominators = map(_parse_decimal, re.split("[/⁄]", text))
    if numerator is None or not denominators:
        return numerator
    return numerator / denominators[0] if len(denominators) == 1 and denominators[0] else None


def _parse_decimal(text: str) -> float | None:
    if not re.search(r"\d", text) or re.search(r"\d\s+\d", text):
        return None
    value = parse_number_candidates(text).get("," if "," in text and "." not in text else ".")
    return value if not value or 1e-100 < abs(value) < 1e100 else None
