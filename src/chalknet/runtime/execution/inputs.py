"""A user's arrays for a model's inputs, with one back end, one dtype and one batch size."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from chalknet.errors import ChalknetError, format_count
from chalknet.ir.tensors import Tensor
from chalknet.model.data.named_values import NamedValues, bind_values, list_values, parse_values
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.runtime.execution.backends import Array, get_array_backend
from chalknet.runtime.execution.batch import Batch, get_floats
from chalknet.runtime.execution.executor import is_batch_shape, parse_input


class ModelInputs(NamedTuple):
    #: By tensor id, in the order of the model's inputs.
    arrays: dict[str, ExactArray | Array]
    #: None for one example without a batch axis.
    row_count: int | None

    @property
    def floats(self) -> dict[str, Array]:
        return {key: get_floats(x) for key, x in self.arrays.items()}

    def to_batch(self) -> Batch:
        """One example becomes a batch of one row."""
        if self.row_count is not None:
            return Batch(self.arrays)
        return Batch({key: x.reshape((1, *x.shape)) for key, x in self.arrays.items()})


def parse_model_inputs(data: object, model: Model) -> ModelInputs:
    """`data` is one array, or for several inputs a sequence or a mapping by name."""

    def parse_array(value: object, tensor: Tensor) -> ExactArray | Array:
        array = parse_input(value)
        is_batch_shape(array.shape, tensor)
        return array

    arrays = parse_values(data, model.input_tensors_by_name, "input", parse_array)
    row_count = count_rows(arrays, model)
    return ModelInputs(unify_arrays(bind_values(model.input_tensors, arrays)), row_count)


def count_rows(arrays: NamedValues[ExactArray | Array], model: Model) -> int | None:
    """Return the batch size that all inputs share, or None if each is one example."""
    pairs = zip(model.input_tensors, list_values(arrays), strict=True)
    counts = {t.symbol: x.shape[0] if is_batch_shape(x.shape, t) else None for t, x in pairs}
    (first_name, first_count), *others = counts.items()
    for name, count in others:
        if count != first_count:
            raise ChalknetError(
                f"{first_name} is {_describe_rows(first_count)}, but {name} is "
                f"{_describe_rows(count)}. Give every input the same batch size."
            )
    return first_count


def _describe_rows(count: int | None) -> str:
    return "one example" if count is None else f"a batch of {format_count(count, 'example')}"


def unify_arrays(arrays: Mapping[str, ExactArray | Array]) -> dict[str, ExactArray | Array]:
    """Convert to float64 unless all are float32, and to CuPy if one is a CuPy array."""
    floats = {key: get_floats(x) for key, x in arrays.items()}
    kinds = {(get_array_backend(x).module, x.dtype) for x in floats.values()}
    if len(kinds) == 1:
        return dict(arrays)
    xp = next((module for module, _ in kinds if module is not np), np)
    dtype = np.result_type(*(dtype for _, dtype in kinds))
    return {
        key: x if xp is np and isinstance(x, ExactArray) else xp.asarray(floats[key], dtype)
        for key, x in arrays.items()
    }
