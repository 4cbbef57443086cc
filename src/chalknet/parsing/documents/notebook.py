"""The Markdown cells of a Jupyter notebook, with their lines in the JSON file."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import accumulate
from json.decoder import scanstring  # type: ignore[attr-defined]
from json.scanner import py_make_scanner  # type: ignore[attr-defined]

from chalknet.errors import ChalknetError
from chalknet.parsing.documents.items import Source


class _LocatedString(str):
    #: Where its literal starts in the JSON text.
    offset: int


def _scan_located_string(text: str, offset: int, is_strict: bool) -> tuple[str, int]:
    value, end = scanstring(text, offset, is_strict)
    located = _LocatedString(value)
    located.offset = offset
    return located, end


def _parse_json(text: str) -> object:
    """Only the scanner that is written in Python calls a decoder's own `parse_string`."""
    decoder = json.JSONDecoder()
    vars(decoder)["parse_string"] = _scan_located_string
    vars(decoder)["scan_once"] = py_make_scanner(decoder)
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno}: {error.msg}"
    except (RecursionError, ValueError):
        cause = "it is nested too deeply, or a number is too long"
    raise ChalknetError(f"is not valid JSON ({cause}). Save it again from Jupyter.")


def list_markdown_cells(notebook: Source) -> Iterator[Source]:
    content = _parse_json(notebook.text)
    cells = content.get("cells") if isinstance(content, dict) else None
    if not isinstance(cells, list) or not all(isinstance(cell, dict) for cell in cells):
        raise ChalknetError("has no list of cells. Save it from Jupyter, in format 4.")
    for number, cell in enumerate(cells, 1):
        if cell.get("cell_type") != "markdown":
            continue
        source = cell.get("source", [])
        parts = source if isinstance(source, list) else [source]
        if not all(isinstance(part, _LocatedString) for part in parts):
            raise ChalknetError(f"the source of cell {number} is not text. Save it from Jupyter.")
        lines = [notebook.get_location(part.offset).line for part in parts]
        texts = [part.replace("\r\n", "\n").replace("\r", "\n") for part in parts]
        offsets = [0, *accumulate(map(len, texts[:-1]))]
        yield Source(notebook.file, "".join(texts), offsets, lines, number)
