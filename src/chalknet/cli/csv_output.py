"""CSV output that a spreadsheet opens as data, and never evaluates."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Literal

_FORMULA_START = re.compile(r"\s*[-=+@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"\s*[-+](\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)


def escape_formulas(cells: Sequence[str]) -> Sequence[str]:
    """Prefix an apostrophe to each cell that a spreadsheet would evaluate."""
    text = "".join(cells)
    if not any(character in text for character in "-=+@\t\r"):
        return cells
    return [
        f"'{cell}" if _FORMULA_START.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell
        for cell in cells
    ]


def format_csv_columns(columns: Sequence[Sequence[str]], line_terminator: str) -> str:
    lines = _format_lines(columns, csv.QUOTE_MINIMAL)
    # Testing all lines at once is much faster than testing each.
    if _has_other_separator("".join(lines)):
        pairs = zip(lines, _format_lines(columns, csv.QUOTE_ALL), strict=True)
        lines = [quoted if _has_other_separator(line) else line for line, quoted in pairs]
    return line_terminator.join(lines) + line_terminator


def _format_lines(columns: Sequence[Sequence[str]], quoting: Literal[0, 1]) -> list[str]:
    """`csv.writer` is faster without a terminator, which it searches for every character."""
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="", quoting=quoting)
    writer.writerows(zip(*columns, strict=True))
    return lines


def _has_other_separator(text: str) -> bool:
    """Spreadsheets also split at these characters, which `csv.writer` may leave unquoted."""
    return any(character in text for character in ";\t\r\n")


def encode_csv_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    """Excel decodes non-ASCII text as UTF-8 only after a byte order mark."""
    text = format_csv_columns(list(map(escape_formulas, zip(header, *rows, strict=True))), "\n")
    return text.encode("ascii" if text.isascii() else "utf-8-sig")
