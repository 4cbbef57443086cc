"""The results of `eval` as lines of text, and as the rows of a CSV file."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from chalknet import limits
from chalknet.cli.batches import (
    BatchResults,
    CsvColumn,
    InputBatch,
    PrintableArray,
    split_into_columns,
)
from chalknet.cli.csv_output import escape_formulas, format_csv_columns
from chalknet.errors import ChalknetError
from chalknet.model.data.column_names import (
    Labels,
    build_axis_labels,
    build_entry_names,
    format_grid_title,
    get_named_outputs,
    get_output_names,
    get_result_name,
    list_entry_names,
)
from chalknet.model.data.named_values import list_values
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.model.structure import is_unitwise

#: A string is an exact value.
Value: TypeAlias = "float | str | list[Value] | PrintableArray"
#: A name, an array with one row per example, and the labels of its other axes.
_Result: TypeAlias = tuple[str, PrintableArray, Sequence[Labels]]


class ResultFormatter:
    def __init__(self, model: Model, digits: int | None) -> None:
        self.model = model
        self._has_inline_arrays = model.is_computational_graph or all(map(is_unitwise, model.nodes))
        self.decimals = 6 if digits is None else digits
        if self.decimals < 0:
            raise ChalknetError(f"--digits is {digits}. Give a whole number from 0.")
        limits.DIGITS.enforce(self.decimals)

    def format_value(self, value: Value) -> str:
        if isinstance(value, list | np.ndarray):
            return f"[{', '.join(map(self.format_value, value))}]"
        if isinstance(value, str):
            return value
        if not value:
            return "0"
        if not 1e-4 <= abs(value) < 1e15:
            return f"{value:.{max(self.decimals, 2)}g}"
        text = f"{value:.{max(self.decimals, 1 - math.floor(math.log10(abs(value))))}f}"
        return text.rstrip("0").rstrip(".") if "." in text else text

    def _format_array(self, name: str, value: Value, labels: Sequence[Labels]) -> Iterator[str]:
        """In a network of vectors, matrices stay on one line."""
        if len(labels) < 2 or self._has_inline_arrays:
            yield f"{name} = {self.format_value(value)}"
        else:
            yield f"{name} ="
            yield from _format_grids(value, labels, self.format_value)

    @cached_property
    def _axis_labels(self) -> dict[str, list[Labels]]:
        model = self.model
        tensors = {
            f"{get_result_name(node, equation.tensor)}{node.number}": equation.tensor
            for node in model.nodes
            for equation in node.equations
        }
        tensors |= {f"d{key}": tensor for key, tensor in model.differentiated_tensors.items()}
        return {name: build_axis_labels(tensor) for name, tensor in tensors.items()}

    def format_examples(self, batch: InputBatch, results: BatchResults) -> Iterator[str]:
        labels = self._axis_labels
        items: list[_Result] = []
        items += [(name, array, labels[name]) for name, array in _iterate_layers(results)]
        items += self._iterate_outputs(results)
        if results.classes:
            items.append(("class", np.array(results.classes, dtype=object), []))
        items += self._iterate_jacobians(results)
        examples = zip(*(x.split_rows() for x in list_values(batch.x)), strict=True)
        for row, inputs in enumerate(examples):
            yield from self._format_inputs(batch.get_example_title(row), inputs)
            for name, array, axis_labels in items:
                yield from _indent_lines(self._format_array(name, array[row], axis_labels))

    def _iterate_outputs(self, results: BatchResults) -> Iterator[_Result]:
        """The only output gets a line for each entry if it is a vector."""
        outputs = get_named_outputs(self.model)
        if len(outputs) == 1 and len(self.model.output.axes) <= 1:
            columns = zip(
                get_output_names(self.model), split_into_columns(*results.outputs), strict=True
            )
            yield from ((name, column, []) for name, column in columns)
            return
        for (name, tensor), array in zip(outputs.items(), results.outputs, strict=True):
            yield name, array, build_axis_labels(tensor)

    def _iterate_jacobians(self, results: BatchResults) -> Iterator[_Result]:
        outputs, inputs = get_named_outputs(self.model), self.model.input_tensors_by_name
        for (output_name, output), blocks in zip(outputs.items(), results.jacobians, strict=False):
            rows = [[f"output {label}" for label in axis] for axis in build_axis_labels(output)]
            prefix = f"jacobian of {output_name}" if len(outputs) > 1 else "jacobian"
            for (input_name, x), block in zip(inputs.items(), blocks, strict=True):
                if block is not None:
                    name = f"{prefix} by {input_name}" if len(inputs) > 1 else prefix
                    yield name, block, [*rows, *build_axis_labels(x)]

    def _format_inputs(self, title: str, inputs: Sequence[ExactArray]) -> Iterator[str]:
        tensors = self.model.input_tensors
        pairs = list(zip(tensors, map(_format_exact_entries, inputs), strict=True))
        if self.model.is_computational_graph or all(len(t.axes) <= 1 for t in tensors):
            texts = [f"{t.symbol} = {self.format_value(x.tolist())}" for t, x in pairs]
            has_names = texts[1:] or self.model.is_computational_graph
            yield f"{title}: {', '.join(texts if has_names else pairs[0][1].flat)}"
            return
        yield f"{title}:"
        for tensor, cells in pairs:
            labels = build_axis_labels(tensor)
            if len(pairs) == 1:
                yield from _indent_lines(_format_grids(cells, labels, str))
            else:
                yield from _indent_lines(self._format_array(tensor.symbol, cells.tolist(), labels))

    def format_gradients(self, loss: float | str, gradients: Mapping[str, Value]) -> Iterator[str]:
        if not self.model.has_circuit:
            description = f"{self._describe_loss()}, mean over the examples"
            yield f"loss = {self.format_value(loss)}  ({description})"
        for name, array in gradients.items():
            yield from self._format_array(f"d{name}", array, self._axis_labels[f"d{name}"])

    def _describe_loss(self) -> str:
        """Return a name, a formula on one line, or the weighted sum of several outputs' losses."""
        terms = []
        for term in self.model.loss_terms:
            text = "; ".join(filter(None, map(str.strip, term.text.splitlines())))
            terms.append(text if term.weight == 1 else f"{float(term.weight):g} × {text}")
        if len(terms) == 1:
            return terms[0]
        pairs = zip(terms, self.model.output_layers, strict=True)
        return " + ".join(f"{text} of {name}" for text, name in pairs)


def _indent_lines(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _format_exact_entries(x: ExactArray) -> PrintableArray:
    entries = zip(np.ndindex(x.shape), x.floats.ravel().tolist(), strict=True)
    texts = [str(x.fractions.get(index, f"{value:.15g}")) for index, value in entries]
    return np.reshape(texts, x.shape)


def _format_grids(
    array: Value, labels: Sequence[Labels], format_cell: Callable[[Value], str]
) -> Iterator[str]:
    """Yield the lines of one aligned grid per index of the axes before the last two."""
    cells = np.asarray(np.frompyfunc(format_cell, 1, 1)(np.asarray(array, dtype=object)))
    # An image's rows need no labels.
    prefixes = ["" if label.startswith("row") else f"{label}: " for label in labels[-2]]
    width, margin = max(map(len, cells.flat)), max(map(len, prefixes))
    indent = "    " if cells.ndim > 2 else "  "
    for index in np.ndindex(cells.shape[:-2]):
        if index:
            yield f"  {format_grid_title(labels, index)}:"
        for prefix, row in zip(prefixes, cells[index], strict=True):
            yield indent + prefix.ljust(margin) + "  ".join(cell.rjust(width) for cell in row)


def _iterate_layers(results: BatchResults) -> Iterator[tuple[str, PrintableArray]]:
    for number, layer in enumerate(results.layers, 1):
        yield from ((f"{key}{number}", array) for key, array in layer.items() if array is not None)


def encode_result_rows(
    model: Model, batch: InputBatch, results: BatchResults, with_header: bool
) -> bytes:
    inputs = batch.build_csv_columns()
    outputs: list[CsvColumn] = []
    for name, array in _iterate_layers(results):
        names = build_entry_names(name, array.shape[1:])
        outputs += map(CsvColumn, names, split_into_columns(array))
    outputs += map(CsvColumn, get_output_names(model), split_into_columns(*results.outputs))
    if results.classes:
        outputs.append(CsvColumn("class", results.classes, is_user_text=True))
    columns = list(map(_format_cells, (*inputs, *outputs)))
    if with_header:
        header = escape_formulas(_build_header(model, inputs, outputs))
        columns = [[name, *cells] for name, cells in zip(header, columns, strict=True)]
    return format_csv_columns(columns, "\r\n").encode()


def _build_header(
    model: Model, inputs: Sequence[CsvColumn], outputs: Sequence[CsvColumn]
) -> list[str]:
    """If an input column is named "score", the output "score" becomes "predicted score"."""
    names = [column.name for column in inputs]
    used_names = {name.casefold() for name in names}
    for name, tensor in get_named_outputs(model).items() if model.output_tensors[1:] else ():
        # Beside a column of classes, policy_1 would be read back as a target too.
        if name.casefold() in used_names:
            used_names.update(map(str.casefold, list_entry_names({name: tensor})))
    for name, *_ in outputs:
        while name.casefold() in used_names:
            name = f"predicted {name}"
        names.append(name)
        used_names.add(name.casefold())
    return names


def _format_cells(column: CsvColumn) -> Sequence[str]:
    if isinstance(column.cells, np.ndarray):
        return list(map(str if column.cells.dtype == object else repr, column.cells.tolist()))
    return escape_formulas(column.cells) if column.is_user_text else column.cells
