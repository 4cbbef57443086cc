"""A table's rows as a network's examples."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from chalknet import limits
from chalknet.errors import ChalknetError, error_context
from chalknet.io.tables.data_table import RowChunk, open_data_table
from chalknet.io.tables.row_sources import TableOptions
from chalknet.model.data.examples import Example, split_examples
from chalknet.model.data.named_values import map_values
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model


def collect_examples(chunks: Iterable[RowChunk], location: str) -> tuple[Example, ...]:
    """Past the limit, rows are only counted, so that the error can state their number."""
    examples: list[Example] = []
    row_count = 0
    for chunk in chunks:
        row_count += len(chunk.row_numbers)
        if row_count <= limits.EXAMPLES.maximum:
            y = None if chunk.y is None else map_values(ExactArray, chunk.y)
            x = map_values(lambda array: ExactArray(np.ascontiguousarray(array)), chunk.x)
            examples += split_examples(x, y)
    with error_context(location):
        limits.EXAMPLES.enforce(row_count)
    return tuple(examples)


def read_examples(path: object, model: Model, **options: Any) -> tuple[Example, ...]:
    """Read a table for the Python API, which reports the reader's assumptions as a warning."""
    if not isinstance(path, str | os.PathLike):
        raise ChalknetError("data is not a file's path. Give an array or a frame as input=.")
    for key in options.keys() & {"columns", "target_column"}:
        names = options[key] if isinstance(options[key], list | tuple) else [options[key]]
        options[key] = ",".join(map(str, names))
    with open_data_table(Path(path), model, TableOptions(**options), "optional") as table:
        examples = collect_examples(table, table.location)
    if table.assumptions:
        warnings.warn(table.describe_assumptions(), stacklevel=5)
    return examples
