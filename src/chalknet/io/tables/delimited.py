"""Splitting lines of text into cells: CSV and its dialects, and the output of `np.savetxt`."""

from __future__ import annotations

import csv
import re
from collections.abc import Generator, Iterator, Sequence

from chalknet.errors import ChalknetError, build_unknown_name_error

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " "}
_DELIMITERS = ",;\t|"
_COMMENT = re.compile(r"#(\s|$)")
_NUMBER = re.compile(r"[-+−]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?%?")
#: One number that contains a space: `1 234.5`, or `75 %`.
_SPACED_NUMBER = re.compile(r"[-+−]?\d{1,3}( \d{3})*(\.\d*)?( ?%)?")


def parse_separator(name: str) -> str:
    if name not in SEPARATORS and (len(name) != 1 or name in '"\r\n'):
        raise build_unknown_name_error("separator", name, SEPARATORS, ", or give one character")
    return SEPARATORS.get(name, name)


def is_space_separated(head: Sequence[str], input_count: int) -> bool:
    """Whether most lines are several cells, some of them numbers, with only spaces in between."""
    lines = [line.strip() for line in head if line.strip() and not _COMMENT.match(line)]
    spaced = [
        line
        for line in lines
        if " " in line
        and not any(delimiter in line for delimiter in _DELIMITERS)
        and any(map(_NUMBER.fullmatch, line.split()))
    ]
    # A title such as "Results for 2024" qualifies too, but is not the last line.
    if not spaced or spaced[-1] != lines[-1] or 2 * len(spaced) < len(lines) - 1:
        return False
    return input_count > 1 or not all(map(_SPACED_NUMBER.fullmatch, spaced[1:] or spaced))


def detect_separator(head: Sequence[str]) -> str:
    import clevercsv

    sample = "".join(line for line in head if not _COMMENT.match(line)) or "".join(head)
    sample = sample[:100_000].replace("\0", "")  # CleverCSV rejects NUL, which `csv` reads.
    try:
        dialect = clevercsv.Detector().detect(sample, list(_DELIMITERS))
    except clevercsv.Error:
        dialect = None
    if dialect is None:
        raise ChalknetError(
            "the columns can't be told apart. Check that it is text, and add --separator comma, "
            "semicolon, tab or space."
        )
    return dialect.delimiter or ","


def split_lines(lines: Iterator[str], separator: str) -> Generator[list[str], None, None]:
    # Without `strict`, a quote that never closes would swallow the rows below it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield from reader
    except csv.Error as error:
        raise ChalknetError(
            f"line {reader.line_num} can't be split: {error}. Check the quotes (\") up to there."
        ) from None


def resolve_comments(rows: Iterator[list[str]], separator: str) -> Generator[list[str], None, None]:
    """Replace `# ` comments by empty rows, which keeps the row numbers.

    The last comment above the table is its header if it has one name per column. A row that
    starts with `# ` and contains a delimiter, such as `# of rooms,price`, is not a comment.
    """

    def is_comment(row: list[str]) -> bool:
        return bool(row and _COMMENT.match(row[0]) and (len(row) == 1 or separator == " "))

    comments: list[str] = []
    first: list[str] = []
    for row in rows:
        if not is_comment(row):
            first = row
            break
        comments.append(" ".join(row).removeprefix("#").strip())
    if comments:
        yield from ([] for _ in comments[1:])
        yield _parse_header(comments[-1], first)
    yield first
    for row in rows:
        yield [] if row and row[0][:1] == "#" and is_comment(row) else row


def _parse_header(comment: str, first_row: Sequence[str]) -> list[str]:
    """Return the column names in `comment`, or nothing if it is free text.

    `np.savetxt` writes its `header` unchanged, so the names may have another separator.
    """
    cells = [cell for cell in first_row if cell.strip()]
    if not any(map(_NUMBER.fullmatch, cells)):
        return []
    candidates = (re.split(f"[{_DELIMITERS}]", comment), comment.split())
    return next((names for names in candidates if len(names) == len(cells)), [])
