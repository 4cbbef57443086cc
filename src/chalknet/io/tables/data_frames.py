"""A pandas or Polars data frame's columns as arrays. Neither library is imported."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chalknet.errors import ChalknetError, quote_value
from chalknet.io.tables.columns import ColumnResolver, format_name_list, split_columns
from chalknet.io.tables.number_parsing import (
    InvalidCellError,
    NumberParser,
    parse_number_candidates,
)
from chalknet.io.tables.row_sources import NumericCell
from chalknet.ir.tensors import Tensor
from chalknet.model.data.column_names import list_entry_names
from chalknet.model.data.named_values import NamedValues, map_values
from chalknet.model.model import Model
from chalknet.model.node import count_elements


def _read_columns(frame: Any) -> tuple[list[Any], list[NDArray[Any]]]:
    """Return the labels and the columns. A Series is one row."""
    if not hasattr(frame, "columns"):
        return list(getattr(frame, "index", range(len(frame)))), list(np.asarray(frame)[:, None])
    labels, indexer = list(frame.columns), getattr(frame, "iloc", frame)
    return labels, [np.asarray(indexer[:, index]) for index in range(len(labels))]


def extract_frame_targets(frame: Any, model: Model) -> list[NDArray[Any]]:
    """Return a batch of each of several targets: numbers, or classes. Columns match by name."""
    labels, arrays = _read_columns(frame)
    groups = ColumnResolver(list(map(str, labels)), (), model).find_target_columns(())
    if len(groups) != len(model.target_tensors):
        names = format_name_list(list_entry_names(model.targets_by_name))
        raise ChalknetError(
            f"the targets' columns are {format_name_list(labels)}. Call them {names}, or give a "
            "tuple with an array for each target."
        )
    batches = []
    for target, indices in zip(model.target_tensors, groups, strict=True):
        shape = target.shape if len(indices) == count_elements(target) else target.shape[:-1]
        batches.append(np.column_stack([arrays[index] for index in indices]).reshape(-1, *shape))
    return batches


def extract_frame_inputs(
    frame: Any, model: Model, tensors: Mapping[str, Tensor] | None = None
) -> NamedValues[NDArray[np.floating]]:
    """Return the inputs `tensors`, by default all, as batches. A Series is one example."""
    tensors = tensors or model.input_tensors_by_name
    is_series = not hasattr(frame, "columns")
    if is_series and [tensor.shape for tensor in tensors.values()] == [()]:
        return np.asarray(frame)  # For a scalar input, it is a column.
    labels, arrays = _read_columns(frame)
    # pandas numbers the columns that have no names.
    is_unnamed = all(isinstance(label, int | np.integer) for label in labels)
    names = ["" if is_unnamed else str(label) for label in labels]
    numeric_columns = [index for index, array in enumerate(arrays) if _contains_numbers(array)]
    columns = ColumnResolver(names, numeric_columns, model, tensors)
    indices = columns.find_input_columns((), "pass the inputs' columns alone, as an array")
    is_float32 = all(arrays[index].dtype == np.float32 for index in indices)
    x = np.empty((len(indices), len(arrays[indices[0]])), np.float32 if is_float32 else np.float64)
    parser = NumberParser()
    for input_index, index in enumerate(indices):
        try:
            x[input_index] = _parse_column(arrays[index], parser)
        except InvalidCellError as error:
            location = f"column {quote_value(labels[index])}"
            if not is_series:
                location = f"row {quote_value(_get_row_label(frame, error.row_index))}, {location}"
            raise ChalknetError(f"{location}: {error}") from None
    inputs = split_columns(x.T, tensors)
    return map_values(lambda rows: rows[0], inputs) if is_series else inputs


def _contains_numbers(array: NDArray[np.generic]) -> bool:
    return array.dtype.kind in "fiub" or any(map(parse_number_candidates, _to_cells(array[:60])))


def _parse_column(array: NDArray[np.generic], parser: NumberParser) -> NDArray[np.generic]:
    if array.dtype.kind in "fiub" and np.isfinite(array).all():
        return array
    cells = _to_cells(array)
    parser.infer_decimal_mark([cells])
    return parser.parse_column(cells)


def _to_cells(array: NDArray[np.generic]) -> list[str]:
    """Missing values become empty cells."""
    number_type = int | float | np.integer | np.floating
    cells = (NumericCell(item) if isinstance(item, number_type) else str(item) for item in array)
    return ["" if cell in ("nan", "None", "<NA>") else cell for cell in cells]


def _get_row_label(frame: Any, index: int) -> object:
    return frame.index[index : index + 1].tolist()[0] if hasattr(frame, "index") else index
