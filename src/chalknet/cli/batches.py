"""The inputs of `eval` and `train`, in one form for examples and for tables, and the results."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chalknet.errors import ChalknetError
from chalknet.model.data.classification import get_decision_threshold
from chalknet.model.data.column_names import get_input_names
from chalknet.model.data.examples import ExampleValues, stack_examples
from chalknet.model.data.named_values import (
    NamedValues,
    join_values,
    list_values,
    map_values,
    unpack_results,
)
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.network import Network
from chalknet.runtime.execution.backends import Array, get_array_backend, load_backend
from chalknet.runtime.execution.batch import get_floats

if TYPE_CHECKING:
    from chalknet.io.tables.data_table import DataTable, RowChunk, TargetRequirement


#: Of floats, or of strings if the values are exact.
PrintableArray = NDArray[Any]


class CsvColumn(NamedTuple):
    name: str
    cells: PrintableArray | Sequence[str]
    #: Whether the cells come from users, and so may look like formulas.
    is_user_text: bool = False


class InputBatch(NamedTuple):
    x: ExampleValues
    y: ExampleValues | None
    #: Takes an example's index in the batch.
    get_example_title: Callable[[int], str]
    #: Returns the input columns that a table of results repeats.
    build_csv_columns: Callable[[], list[CsvColumn]]


class BatchResults(NamedTuple):
    """Arrays on the host, with one row per example."""

    outputs: list[PrintableArray]
    #: For each layer, by name: its inner values, its z (or None) and its a.
    layers: list[dict[str, PrintableArray | None]]
    classes: list[str] | None
    #: For each output, by each input. None for token ids.
    jacobians: list[list[PrintableArray | None]]


def split_into_columns(*arrays: PrintableArray) -> list[PrintableArray]:
    """Return one array per entry of an example, holding that entry of all examples."""
    return [column for array in arrays for column in array.reshape(len(array), -1).T]


@contextmanager
def open_batches(
    model: Model, arguments: Namespace, targets: TargetRequirement, with_progress: bool = True
) -> Iterator[Iterable[InputBatch]]:
    """Yield the chunks of --data, or else the network's examples as one batch."""
    model.require_values()
    if arguments.data is None:
        yield [_build_example_batch(model)]
        return
    from chalknet.cli.data_option import iterate_with_progress, open_data_option

    with open_data_option(model, arguments, targets) as table:
        chunks = iterate_with_progress(table) if with_progress else table
        yield (_build_table_batch(table, chunk) for chunk in chunks)


def _build_example_batch(model: Model) -> InputBatch:
    examples = model.examples
    if not examples:
        raise ChalknetError(
            "there is no input. Give --input or --data, or [[examples]] in the file."
        )
    x, y = stack_examples(examples)

    def build_columns() -> list[CsvColumn]:
        names = [example.name for example in examples]
        cells = split_into_columns(*(array.floats for array in list_values(x)))
        columns = list(map(CsvColumn, get_input_names(model), cells))
        return [CsvColumn("name", names, is_user_text=True), *columns] if any(names) else columns

    return InputBatch(x, y, lambda index: examples[index].name or "input", build_columns)


def _build_table_batch(table: DataTable, chunk: RowChunk) -> InputBatch:
    input_names = dict(zip(table.input_columns, get_input_names(table.model), strict=True))
    inputs = dict(zip(table.input_columns, split_into_columns(*list_values(chunk.x)), strict=True))
    parser = table.number_parser

    def build_column(index: int) -> CsvColumn:
        """Numbers are repeated as they were typed, unless that form depends on the locale."""
        default_name = "" if table.columns.has_header else f"column {index + 1}"
        name = table.columns.names[index].strip() or input_names.get(index, default_name)
        cells = chunk.columns[index]
        if isinstance(cells, np.ndarray):
            return CsvColumn(name, cells.astype(str).tolist())
        if index in inputs:
            return CsvColumn(name, cells if parser.is_locale_independent(cells) else inputs[index])
        if index in table.target_columns and parser.decimal_mark == "," and not table.model.classes:
            with suppress(ChalknetError):
                return CsvColumn(name, parser.parse_column(cells))
        return CsvColumn(name, cells, is_user_text=True)

    return InputBatch(
        map_values(ExactArray, chunk.x),
        None if chunk.y is None else map_values(ExactArray, chunk.y),
        lambda index: f"row {chunk.row_numbers[index]}",
        lambda: list(map(build_column, range(len(chunk.columns)))),
    )


def _move_to_backend(x: ExampleValues, backend: str) -> NamedValues[Array]:
    """Return `x` as arrays of `backend`. NumPy's backend takes an `ExactArray` unchanged."""
    if backend == "numpy":
        return x
    return map_values(lambda array: load_backend(backend).module.asarray(array.floats), x)


def join_training_data(
    pairs: Sequence[tuple[ExampleValues, ExampleValues | None]], backend: str
) -> tuple[NamedValues[Array], ExampleValues | None]:
    """Concatenate the batches' (x, y) pairs. Only tables have several, and they hold floats."""
    x, y = pairs[0]
    if len(pairs) > 1:
        x = _concatenate_batches([inputs for inputs, _ in pairs])
        y = y and _concatenate_batches([targets for _, targets in pairs if targets])
    return _move_to_backend(x, backend), y


def _concatenate_batches(batches: Sequence[ExampleValues]) -> ExampleValues:
    parts = zip(*map(list_values, batches), strict=True)
    arrays = [ExactArray(np.concatenate([array.floats for array in part])) for part in parts]
    return join_values(batches[0] if isinstance(batches[0], Mapping) else (), arrays)


def evaluate_batch(net: Network, batch: InputBatch, arguments: Namespace) -> BatchResults:
    model, x = net.model, _move_to_backend(batch.x, arguments.backend)
    needs_layers = arguments.layers or arguments.json

    def convert(array: object) -> PrintableArray | None:
        return None if array is None else to_printable_array(array, batch.get_example_title)

    with np.errstate(all="ignore"):
        if needs_layers or arguments.exact or any(a.fractions for a in list_values(batch.x)):
            output, traces = net.trace(x, arguments.exact)
        else:
            output, traces = net.compiled(map_values(get_floats, x)), []
        jacobians = []
        if arguments.jacobian:
            blocks = unpack_results(net.jacobian(x), len(model.output_tensors))
            jacobians = [unpack_results(block, len(model.input_tensors)) for block in blocks]
    outputs = unpack_results(output, len(model.output_tensors))
    return BatchResults(
        [to_printable_array(array, batch.get_example_title) for array in outputs],
        [
            {name: convert(array) for name, array in {**inner, "z": z, "a": a}.items()}
            for z, a, inner in (traces if needs_layers else ())
        ],
        _predict_classes(model, output) if model.classes else None,
        [list(map(convert, blocks)) for blocks in jacobians],
    )


def _predict_classes(model: Model, output: Array) -> list[str]:
    output = get_array_backend(output).to_host(output).reshape(len(output), -1)
    if output.shape[1] == 1:
        threshold = get_decision_threshold(model)
        indices = output[:, 0] > (threshold if output.dtype == object else float(threshold))
    else:
        indices = output.argmax(axis=1)
    return list(map(model.classes.__getitem__, indices.astype(int).tolist()))


def to_printable_array(
    values: object, get_example_title: Callable[[int], str] | None = None
) -> PrintableArray:
    """Copy `values` to the host, and raise if one of them is not finite."""
    array: PrintableArray = np.asarray(get_array_backend(values).to_host(values))
    if array.dtype == object:
        from chalknet.interpreter.symbolic_evaluation import format_python_expression

        return np.asarray(np.frompyfunc(format_python_expression, 1, 1)(array), dtype=object)
    if not np.isfinite(array).all():
        message = (
            "a value is too large for floats, or undefined, as log(-1) and 1/0 are. "
            "Scale the inputs down, or use --exact."
        )
        if get_example_title:
            message = f"{get_example_title(int(np.argwhere(~np.isfinite(array))[0, 0]))}: {message}"
        raise ChalknetError(message)
    return np.asarray(array + 0.0)  # Adding zero turns -0.0 into 0.0.
