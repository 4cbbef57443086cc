"""The conversion of what users pass as x and y: arrays, lists, mappings and data frames."""

from __future__ import annotations

from typing import Any, NamedTuple

from chalknet.ir.tensors import Tensor
from chalknet.model.data.examples import ExampleValues
from chalknet.model.data.named_values import NamedValues, map_values, parse_values
from chalknet.model.data.values import ExactArray, is_masked_array
from chalknet.model.model import Model
from chalknet.runtime.execution.backends import get_array_backend
from chalknet.runtime.execution.executor import is_batch_shape, to_float_array
from chalknet.runtime.execution.inputs import count_rows


class ArrayArguments(NamedTuple):
    model: Model
    #: One example's shape in the model that the network was imported from, if it has one.
    source_shape: tuple[int, ...] | None

    def align_inputs(self, x: Any) -> NamedValues[Any]:
        """Return the only input, or several by name, with data frames converted to arrays."""
        if _is_data_frame(x):
            from chalknet.io.tables.data_frames import extract_frame_inputs

            return extract_frame_inputs(x, self.model)
        return parse_values(x, self.model.input_tensors_by_name, "input", self._align_input)

    def _align_input(self, x: Any, tensor: Tensor) -> Any:
        """Order a data frame's columns by name, or reshape an input of the source's shape."""
        if _is_data_frame(x):
            from chalknet.io.tables.data_frames import extract_frame_inputs

            return extract_frame_inputs(x, self.model, {tensor.symbol: tensor})
        model_shape, source_shape = tensor.shape, self.source_shape
        if source_shape and source_shape != model_shape:
            array = x if is_masked_array(x) else to_float_array(x)
            example_shapes = (array.shape, array.shape[1:])
            if model_shape not in example_shapes and source_shape in example_shapes:
                return array.reshape(*array.shape[: -len(source_shape)], *model_shape)
        return x

    def align_targets(self, y: Any) -> Any:
        """Split one data frame into the arrays of several targets."""
        if not hasattr(y, "columns") or len(self.model.target_tensors) < 2:
            return y
        from chalknet.io.tables.data_frames import extract_frame_targets

        return extract_frame_targets(y, self.model)

    def parse_exact_rows(self, x: Any) -> tuple[ExampleValues, int | None]:
        """Return `x` as a batch, and its size, which is None if `x` is one example."""

        def parse_rows(data: Any, tensor: Tensor) -> ExactArray:
            data = get_array_backend(data).to_host(data)
            is_batch_shape(to_float_array(data).shape, tensor)
            return ExactArray.from_data(data)

        tensors = self.model.input_tensors_by_name
        arrays = parse_values(self.align_inputs(x), tensors, "input", parse_rows)
        row_count = count_rows(arrays, self.model)
        if row_count is None:
            arrays = map_values(lambda array: array.reshape((1, *array.shape)), arrays)
        return arrays, row_count

    def parse_batch(self, x: Any, y: Any) -> tuple[Any, ExampleValues | None]:
        """Return the batch `x` and its targets `y`, or by default the network's examples."""
        from chalknet.runtime.training.targets import parse_batch

        x = None if x is None else self.align_inputs(x)
        return parse_batch(self.model, x, self.align_targets(y))


def _is_data_frame(data: object) -> bool:
    return hasattr(data, "columns") or type(data).__name__ == "Series"
