"""Runs equations, with their parameters bound, on one example or on a batch."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from chalknet.errors import ChalknetError, error_context
from chalknet.ir.equations import Equations, collect_axes, get_free_tensors
from chalknet.ir.scans import Scan, group_scans
from chalknet.ir.tensors import Tensor
from chalknet.model.data.values import ExactArray, describe_shape, reject_masked
from chalknet.model.shapes import format_shape
from chalknet.passes.batch import is_batch_invariant
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.matrix_forms.vectorize import vectorize_equation
from chalknet.passes.optimization.contractions import (
    distribute_large_factors,
    inline_shared_arrays,
    is_loop_index,
    mark_looped_sums,
)
from chalknet.passes.optimization.hoisting import hoist_irregular_reads, hoist_loop_invariants
from chalknet.runtime.execution.backends import Array, Backend, get_array_backend
from chalknet.runtime.execution.batch import get_floats
from chalknet.runtime.execution.compiled_program import RUNTIME_LAYOUT, CompiledProgram


class Executor:
    """Takes and returns arrays by tensor id, in storage order. It compiles on first use."""

    def __init__(
        self,
        equations: Equations,
        values: Mapping[str, ExactArray],
        lengths: Mapping[str, int] | None = None,
    ) -> None:
        """`lengths` overrides the size of every axis, by name."""
        self.forms = Forms(equations, RUNTIME_LAYOUT)
        self.values = values
        self._lengths = lengths or {n: axis.size for n, axis in collect_axes(equations).items()}
        self._programs: dict[Hashable, CompiledProgram] = {}
        self._parameter_arrays: dict[Hashable, dict[str, Array]] = {}

    @cached_property
    def _optimized_forms(self) -> Forms:
        equations = inline_shared_arrays(self.forms.source)
        equations = hoist_irregular_reads(hoist_loop_invariants(equations))
        return self.forms if equations == self.forms.source else Forms(equations, RUNTIME_LAYOUT)

    def _vectorize_scans(self, is_batched: bool) -> list[Scan]:
        forms = self._optimized_forms
        scans = []
        for scan in group_scans(forms.batch if is_batched else forms.single):
            equations = map(distribute_large_factors, scan.equations)
            keep = is_loop_index if scan.step is None else scan.step.__eq__
            if is_batched and scan.step is None:
                equations = map(mark_looped_sums, equations)
            arrays = tuple(vectorize_equation(e, RUNTIME_LAYOUT, keep) for e in equations)
            scans.append(scan._replace(equations=arrays))
        return scans

    @cached_property
    def input_ids(self) -> list[str]:
        """The ids of the free tensors that have a value for each example."""
        return [t.id for t in get_free_tensors(self.forms.source) if not is_batch_invariant(t)]

    def compile_program(
        self, result_ids: Sequence[str], batch: bool, backend: Backend, dtype: DTypeLike
    ) -> CompiledProgram:
        key = (tuple(result_ids), batch, backend, np.dtype(dtype))
        if key not in self._programs:
            scans = self._vectorize_scans(batch)
            self._programs[key] = CompiledProgram(scans, result_ids, backend, dtype, self._lengths)
        return self._programs[key]

    def get_parameter_arrays(self, backend: Backend, dtype: DTypeLike) -> dict[str, Array]:
        key = (backend, np.dtype(dtype))
        if key not in self._parameter_arrays:
            self._parameter_arrays[key] = {
                tensor_id: backend.to_device(values.floats, dtype)
                for tensor_id, values in self.values.items()
            }
        return self._parameter_arrays[key]

    def __call__(
        self, inputs: Mapping[str, Array], result_ids: Sequence[str], batch: bool = True
    ) -> dict[str, Array]:
        """Compute `result_ids`. The first input sets the back end, dtype and batch size."""
        first = next(inputs[key] for key in (*self.input_ids, *inputs) if key in inputs)
        backend = get_array_backend(first)
        program = self.compile_program(result_ids, batch, backend, first.dtype)
        arrays = {**self.get_parameter_arrays(backend, first.dtype), **inputs}
        return program(arrays, len(first) if batch else 1)


def parse_input(data: object) -> ExactArray | Array:
    """Return text and fractions as an `ExactArray`, float32 as it is, and all else in float64."""
    if isinstance(data, ExactArray):
        return data
    reject_masked(data)
    xp = get_array_backend(data).module
    try:
        array = xp.asarray(data)
    except (ValueError, TypeError, RuntimeError):
        array = None
    if array is None or array.dtype.kind not in "fiub":
        with error_context("the input"):
            return ExactArray.from_data(data)
    is_float32 = array.dtype.kind == "f" and array.dtype.itemsize == 4
    return array.astype(np.float32 if is_float32 else np.float64, copy=False)


def to_float_array(data: object) -> Array:
    return get_floats(parse_input(data))


def is_batch_shape(shape: tuple[int, ...], tensor: Tensor) -> bool:
    """Return whether `shape` is a batch of `tensor` or one example. Raise if it is neither."""
    if tensor.shape in (shape, shape[1:]):
        return shape != tensor.shape
    fix = "Reshape it."
    if len(tensor.axes) > 1:
        expected = (
            f"the shape {format_shape(tensor.shape)} for one example, with one more axis in front "
            "for a batch"
        )
        if tensor.shape[1:] + tensor.shape[:1] in (shape, shape[1:]):
            fix = f"Put the {'channels' if tensor.axes[0].kind == 'channel' else 'steps'} first."
    else:
        expected = (
            f"{describe_shape(tensor.shape)} for one example, or one such row for each example"
        )
        if len(shape) == 2 and shape[:1] == tensor.shape:
            fix = "Is it transposed?"
    raise ChalknetError(f"the network takes {expected}; found {describe_shape(shape)}. {fix}")
