"""Reads the cells of an .xlsx file, and recalculates its formulas."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np

from chalknet.verification.artifacts.cell_formulas import (
    Formula,
    FormulaEvaluator,
    Range,
    Value,
    parse_cell_name,
)
from chalknet.verification.artifacts.sample import ArtifactError

#: A sheet's name, a row and a column. Rows and columns count from 0.
Address = tuple[str, int, int]

_NAMESPACE = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"


class Spreadsheet:
    def __init__(self, content: bytes) -> None:
        #: Each cell's constant, or the result that is stored with its formula.
        self.stored_values: dict[Address, Value] = {}
        self._formulas: dict[Address, Formula] = {}
        with ZipFile(io.BytesIO(content)) as archive:
            items = ElementTree.parse(archive.open("xl/sharedStrings.xml")).getroot()
            strings = ["".join(item.itertext()) for item in items]
            sheets = ElementTree.parse(archive.open("xl/workbook.xml")).getroot()
            for number, sheet in enumerate(sheets.iter(f"{_NAMESPACE}sheet"), 1):
                file = archive.open(f"xl/worksheets/sheet{number}.xml")
                self._read_sheet(sheet.attrib["name"], file, strings)
        self._evaluation_order = self._sort_formulas()

    def _read_sheet(self, sheet_name: str, file: IO[bytes], strings: list[str]) -> None:
        for _, element in ElementTree.iterparse(file):
            if element.tag != f"{_NAMESPACE}c":
                continue
            address = (sheet_name, *parse_cell_name(element.attrib["r"]))
            text, cell_type = element.findtext(f"{_NAMESPACE}v"), element.get("t")
            if cell_type == "s":
                self.stored_values[address] = strings[int(text or "")]
            elif text:
                self.stored_values[address] = text if cell_type else float(text)
            if formula := element.findtext(f"{_NAMESPACE}f"):
                try:
                    self._formulas[address] = Formula(formula, sheet_name)
                except ArtifactError as error:
                    raise ArtifactError(f"in {format_address(address)}, {error}") from None
            element.clear()

    def _sort_formulas(self) -> list[Address]:
        """A range is a node of the graph too, since many formulas may read the same one."""
        graph: dict[Address | Range, list[Address] | list[Range]] = {}
        for address, formula in self._formulas.items():
            graph[address] = formula.ranges
            for cells in formula.ranges:
                if cells not in graph:
                    graph[cells] = [a for a in _iterate_addresses(cells) if a in self._formulas]
        try:
            nodes = list(TopologicalSorter(graph).static_order())
        except CycleError:
            raise ArtifactError("the formulas have a circular reference") from None
        return [node for node in nodes if not isinstance(node, Range)]

    def recalculate_cells(self, changes: Mapping[Address, float]) -> dict[Address, Value]:
        """Return every cell's value, after `changes` are typed in."""
        values = {**self.stored_values, **changes}
        arrays: dict[Range, Value] = {}

        def read_range(cells: Range) -> Value:
            if cells.first == cells.last:
                return values.get((cells.sheet_name, *cells.first))
            if cells not in arrays:
                items = list(map(values.get, _iterate_addresses(cells)))
                dtype = float if set(map(type, items)) == {float} else object
                arrays[cells] = np.array(items, dtype).reshape(
                    cells.last[0] - cells.first[0] + 1, -1
                )
            return arrays[cells]

        evaluator = FormulaEvaluator(read_range)
        for address in self._evaluation_order:
            try:
                with np.errstate(all="ignore"):
                    value = evaluator.evaluate_node(self._formulas[address].root)
                values[address] = value if isinstance(value, str) else float(value or 0)
            except (ArtifactError, TypeError, ValueError) as error:
                raise ArtifactError(f"{format_address(address)} gives an error: {error}") from None
        return values


def _iterate_addresses(cells: Range) -> Iterator[Address]:
    (top, left), (bottom, right) = cells.first, cells.last
    return product([cells.sheet_name], range(top, bottom + 1), range(left, right + 1))


def format_address(address: Address) -> str:
    sheet_name, row, column = address
    return f"row {row + 1}, column {column + 1} of the sheet {sheet_name}"
