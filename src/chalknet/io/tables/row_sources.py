"""A data file as rows of text. Libraries do the decoding and the splitting."""

from __future__ import annotations

import math
import warnings
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from chalknet import limits
from chalknet.errors import (
    ChalknetError,
    build_unknown_name_error,
    import_extra,
    quote_value,
    translate_read_errors,
)
from chalknet.io.tables import delimited
from chalknet.model.data.values import describe_shape
from chalknet.model.shapes import format_shape, squeeze_shape
from chalknet.text_files import DecodingError, open_text

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".npy")

#: The cells of one column: text, or the numbers of a .npy file.
Column = Sequence[str] | NDArray[np.number]


@dataclass(frozen=True)
class TableOptions:
    """The command-line options that override what is detected from a file."""

    columns: str | None = None
    target_column: str | None = None
    #: Counted from 1; 0 means that there is none.
    header_row: int | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None


class NumericCell(str):
    """A number that the file holds as a number, so that its decimal mark is unambiguous."""

    __slots__ = ()


class RowSource(NamedTuple):
    rows: Generator[list[str], None, None]
    #: None if the file isn't text, in which case no cell can be in the wrong column.
    separator: str | None = None
    #: The same rows as numbers, where the file is an array.
    array: NDArray[np.number] | None = None
    #: The worksheet that is read, where there are several.
    sheet: str | None = None
    #: An option that might resolve an error about the header or the columns, as a sentence.
    option_hint: str = ""
    #: What was assumed about the file, for the user to see.
    assumptions: tuple[str, ...] = ()

    @contextmanager
    def add_option_hint(self) -> Iterator[None]:
        try:
            yield
        except ChalknetError as error:
            raise ChalknetError(f"{error} {self.option_hint}".rstrip()) from None


def open_row_source(
    path: Path, options: TableOptions, shape: tuple[int, ...] | None = None
) -> RowSource:
    """`shape` is that of one example, or None for a table of text such as a roster."""
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise ChalknetError(
            f"can't be read as data. Save it as one of {', '.join(TABLE_SUFFIXES)}."
        )
    with translate_read_errors():
        if suffix == ".xlsx":
            return _open_workbook(path, options)
        if suffix != ".npy":
            return _open_text_table(path, options, shape)
        array = _open_array(path, shape or (1,))
        return RowSource(([NumericCell(cell) for cell in row] for row in array), array=array)


def _open_text_table(path: Path, options: TableOptions, shape: tuple[int, ...] | None) -> RowSource:
    lines = _read_lines(path, options.encoding)
    encoding = next(lines)
    head = list(islice(lines, 30))
    if options.separator is not None:
        separator = delimited.parse_separator(options.separator)
    elif shape is not None and delimited.is_space_separated(head, math.prod(shape)):
        separator = " "
    else:
        separator = delimited.detect_separator(head)
    is_unsplit = options.separator is None and not any(separator in line for line in head)
    has_spaces = is_unsplit and any(len(line.split()) > 1 for line in head)
    hint = "If spaces separate the columns, add --separator space." if has_spaces else ""
    rows = delimited.split_lines(chain(head, lines), separator)
    if shape is not None:
        rows = delimited.resolve_comments(rows, separator)
    assumptions: tuple[str, ...] = ()
    # The bytes of any other single-byte code page are valid cp1252 too.
    if options.encoding is None and encoding == "cp1252":
        assumptions = ("decoded as cp1252 (for another code page, add --encoding)",)
    return RowSource(rows, separator, option_hint=hint, assumptions=assumptions)


def _read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """Yield the name of the encoding, and then the lines."""
    try:
        with open_text(path, encoding) as file:
            yield file.encoding
            yield from file
    except DecodingError as error:
        raise ChalknetError(f"{error} Or add --encoding NAME, such as cp1252.") from None


def _open_workbook(path: Path, options: TableOptions) -> RowSource:
    openpyxl = import_extra("openpyxl", "reading a workbook", "xlsx")
    with _translate_workbook_errors(), ZipFile(path) as archive:
        # Worksheets are read a row at a time. The other parts are loaded whole.
        sizes = [
            part.file_size for part in archive.infolist() if "worksheets/" not in part.filename
        ]
    limits.UNCOMPRESSED_SIZE.enforce(sum(sizes))
    with _translate_workbook_errors(), warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    visible = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible"]
    name = options.sheet or next(iter(visible), "")
    if name not in sheets:
        book.close()
        raise build_unknown_name_error("sheet", name, sheets)
    rows = _read_sheet_rows(book, sheets[name])
    if len(sheets) == 1:
        return RowSource(rows)
    return RowSource(rows, sheet=name, option_hint="Or choose another sheet with --sheet.")


def _read_sheet_rows(book: Any, sheet: Any) -> Generator[list[str], None, None]:
    # Some programs record too small a size, and the rows past it would be lost.
    sheet.reset_dimensions()
    with _translate_workbook_errors(), closing(book):
        for row in sheet.iter_rows(values_only=True):
            yield [_format_cell(value) for value in row]


def _format_cell(value: object) -> str:
    if isinstance(value, int | float):
        return NumericCell(value)
    return "" if value is None else str(value).removesuffix(" 00:00:00")


@contextmanager
def _translate_workbook_errors() -> Iterator[None]:
    try:
        yield
    except (BadZipFile, zlib.error, EOFError, KeyError, ParseError, ValueError, TypeError):
        raise ChalknetError(
            "is not an .xlsx workbook, or is damaged or has a password. Save it again."
        ) from None


def _open_array(path: Path, shape: tuple[int, ...]) -> NDArray[np.number]:
    """Return one row per example of `shape`, whose axes of length 1 the file may omit."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError:
        raise ChalknetError(
            "is not a .npy array of numbers. Write it with np.save(name, array.astype(float))."
        ) from None
    if array.dtype.kind not in "fiub":
        raise ChalknetError(f"holds {quote_value(str(array.dtype))}. Save an array of floats.")
    if squeeze_shape(shape) in (squeeze_shape(array.shape), squeeze_shape(array.shape[1:])):
        return np.asarray(array.reshape(-1, math.prod(shape)))
    if array.ndim > 2:
        fix = "Reshape it to one row per example"
        if len(shape) > 1:
            fix += f", or to examples × {format_shape(shape)}"
        if len(shape) > 2:
            fix += " (channels first)"
        raise ChalknetError(f"holds {describe_shape(array.shape)}. {fix}.")
    return np.asarray(np.atleast_2d(array))
