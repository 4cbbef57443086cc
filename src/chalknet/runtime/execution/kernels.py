"""Array kernels for windows, contractions and scans, which are planned once and reused.

NumPy's `einsum` and `sliding_window_view` spend tens of microseconds on each call, which is more
than a whole small network takes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from chalknet.ir.array_nodes import EinsumPattern, GatherMap
from chalknet.model.data.examples import validate_token_ids
from chalknet.runtime.execution.backends import Array, get_array_backend

Shape = tuple[int, ...]
_MAX_CACHED_PLANS = 64


class GatherKernel:
    """Gathers through a table of offsets.

    The result has the window axes first in memory and the batch axis last, so that the copied
    runs are long, and the following product or maximum needs no further copy.
    """

    def __init__(
        self,
        xp: ModuleType,
        gather_map: GatherMap,
        source_shape: Sequence[int],
        new_sizes: Sequence[int],
        is_batched: bool,
        fill_value: float,
    ) -> None:
        """`source_shape` is that of one example, and `new_sizes` are those of `gather_map.axes`."""
        self.xp = xp
        self.is_batched = is_batched
        self.fill_value = fill_value
        leading_rank = len(source_shape) - len(gather_map.subscripts)
        self.leading_shape = source_shape[:leading_rank]
        gathered_shape = source_shape[leading_rank:]
        self.flat_length = math.prod(gathered_shape)

        new_axes = range(len(new_sizes))
        memory_order = sorted(new_axes, key=lambda n: gather_map.axes[n].kind != "window")
        offsets = gather_map.build_offset_table(gathered_shape, new_sizes).transpose(memory_order)
        self.has_padding = bool((offsets == self.flat_length).any())
        self.offset_table = xp.asarray(np.ascontiguousarray(offsets))

        self.input_permutation = (*range(1, len(source_shape) + 1), 0)
        self.output_permutation = (
            *([leading_rank + len(new_sizes)] if is_batched else []),
            *range(leading_rank),
            *(leading_rank + memory_order.index(n) for n in new_axes),
        )

    def __call__(self, x: Array) -> Array:
        batch_shape = ()
        if self.is_batched:
            batch_shape = x.shape[:1]
            x = x.transpose(self.input_permutation)
        flat = x.reshape((*self.leading_shape, self.flat_length, *batch_shape))
        if self.has_padding:
            padded_shape = (*self.leading_shape, self.flat_length + 1, *batch_shape)
            padded = self.xp.empty(padded_shape, x.dtype)
            leading = (slice(None),) * len(self.leading_shape)
            padded[*leading, -1] = self.fill_value
            padded[*leading, :-1] = flat
            flat = padded
        gathered = flat.take(self.offset_table, len(self.leading_shape))
        return gathered.transpose(self.output_permutation)


class _MatmulPlan(NamedTuple):
    swaps_operands: bool
    left_permutation: Shape
    left_shape: Shape
    right_permutation: Shape
    right_shape: Shape
    result_shape: Shape
    result_permutation: Shape


class EinsumKernel:
    """A two-operand `einsum` as one matrix product, with axes merged in their memory order."""

    def __init__(self, pattern: EinsumPattern) -> None:
        self.pattern = pattern
        self._plans: dict[tuple[Shape, ...], _MatmulPlan] = {}

    def __call__(self, left: Array, right: Array) -> Array:
        key = left.shape, left.strides, right.shape, right.strides
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) > _MAX_CACHED_PLANS:
                self._plans.clear()
            plan = self._plans[key] = self._create_plan(left, right)
        if plan.swaps_operands:
            left, right = right, left
        left = left.transpose(plan.left_permutation).reshape(plan.left_shape)
        right = right.transpose(plan.right_permutation).reshape(plan.right_shape)
        return (left @ right).reshape(plan.result_shape).transpose(plan.result_permutation)

    def _create_plan(self, *arrays: Array) -> _MatmulPlan:
        letters, result = self.pattern.operands, self.pattern.result
        sizes: dict[str, int] = {}
        for operand_letters, array in zip(letters, arrays, strict=True):
            sizes.update(zip(operand_letters, array.shape, strict=True))
        memory_orders = list(map(_sort_by_stride, letters, arrays))
        larger = int(arrays[1].size > arrays[0].size)
        common = [letter for letter in memory_orders[larger] if letter in letters[1 - larger]]
        stacked = [letter for letter in common if letter in result]
        summed = [letter for letter in common if letter not in result]
        # The fastest axis of the larger operand stays the fastest.
        left = larger if memory_orders[larger][-1] in common else 1 - larger
        right = 1 - left
        rows = [letter for letter in memory_orders[left] if letter not in common]
        columns = [letter for letter in memory_orders[right] if letter not in common]

        def merge_axes(*groups: list[str]) -> Shape:
            merged = (math.prod(sizes[letter] for letter in group) for group in groups)
            return (*(sizes[letter] for letter in stacked), *merged)

        product_letters = [*stacked, *rows, *columns]
        return _MatmulPlan(
            swaps_operands=left == 1,
            left_permutation=tuple(map(letters[left].index, (*stacked, *rows, *summed))),
            left_shape=merge_axes(rows, summed),
            right_permutation=tuple(map(letters[right].index, (*stacked, *summed, *columns))),
            right_shape=merge_axes(summed, columns),
            result_shape=tuple(sizes[letter] for letter in product_letters),
            result_permutation=tuple(map(product_letters.index, result)),
        )


def _sort_by_stride(letters: str, array: Array) -> list[str]:
    """Return the axis letters from the slowest to the fastest. Axes of size 1 come first."""
    axes = zip(letters, array.shape, array.strides, strict=True)
    strides = {letter: stride if size > 1 else math.inf for letter, size, stride in axes}
    return sorted(letters, key=lambda letter: -strides[letter])


class ClampKernel:
    """`maximum` or `minimum` with a constant. NumPy takes a third of the time against an array."""

    def __init__(self, function: Callable[..., Array], constant: Array) -> None:
        self.function = function
        self.constant = constant
        self._repeated = constant.reshape(1)

    def __call__(self, z: Array) -> Array:
        if not 512 <= z.size <= 1 << 18 or (result := np.empty_like(z)).strides != z.strides:
            return self.function(z, self.constant)
        if len(repeated := self._repeated) < z.size:
            repeated = self._repeated = np.full(z.size, self.constant)
        self.function(z.ravel("K"), repeated[: z.size], out=result.ravel("K"))
        return result


def lookup_rows(table: Array, ids: Array) -> Array:
    validate_token_ids(ids, len(table))
    return table.take(ids.astype(np.intp), 0)


def compute_window_argmax(windows: Array, axis_count: int) -> Array:
    """Return the one-based, row-major index of the maximum along the last `axis_count` axes."""
    shape = windows.shape
    indices = windows.reshape((*shape[:-axis_count], math.prod(shape[-axis_count:]))).argmax(-1)
    return (indices + 1).astype(windows.dtype)


def snap_to_point(z: Array, point: Array, margin: Array) -> Array:
    return get_array_backend(z).module.where(abs(z - point) < margin, point, z)


def broadcast_to_batch(array: Array, batch_size: int) -> Array:
    return get_array_backend(array).module.broadcast_to(array, (batch_size, *array.shape))


def sum_terms(compute_term: Callable[[int], Array], term_count: int) -> Array:
    total = compute_term(0) + 0
    for position in range(1, term_count):
        total += compute_term(position)
    return total


class ScanInput(NamedTuple):
    """An argument of a scan, of which the step function reads step t + `shift` along `axis`."""

    argument_index: int
    axis: int
    shift: int


class ScanOutput(NamedTuple):
    """One of a step function's results. `shape` is that of one example's step."""

    result_index: int
    #: The position of the step axis in the whole array.
    axis: int
    shape: Shape


class ScanKernel(NamedTuple):
    """Runs a scan. The step function takes the constants, the scanned inputs and the carry.

    The kernel's first argument is the batch size, or None for one example.
    """

    xp: ModuleType
    dtype: DTypeLike
    step_function: Callable[..., tuple[Array, ...]]
    constant_indices: Sequence[int]
    scanned_inputs: Sequence[ScanInput]
    carries: Sequence[ScanOutput]
    outputs: Sequence[ScanOutput]
    is_reversed: bool

    def __call__(self, *arrays: Array) -> list[Array]:
        batch_shape = () if arrays[0] is None else (arrays[0],)
        sequences = [self._split_steps(arrays[s.argument_index], s) for s in self.scanned_inputs]
        step_function = partial(self.step_function, *[arrays[n] for n in self.constant_indices])
        carry_indices = [state.result_index for state in self.carries]
        carry = [self.xp.zeros(batch_shape + state.shape, self.dtype) for state in self.carries]
        history = []
        for inputs in zip(*sequences):  # noqa: B905 (strict would cost each sequence an exception)
            history.append(results := step_function(*inputs, *carry))
            carry = [results[n] for n in carry_indices]
        if self.is_reversed:
            history.reverse()
        outputs = []
        for index, axis, shape in self.outputs:
            steps = [results[index] for results in history]
            step_shape = batch_shape + shape
            flat = self.xp.concatenate(steps) if step_shape else self.xp.array(steps, self.dtype)
            stacked = flat.reshape((len(steps), *step_shape))
            if axis:
                stacked = (
                    stacked.swapaxes(0, 1) if axis == 1 else self.xp.moveaxis(stacked, 0, axis)
                )
            outputs.append(stacked)
        return outputs

    def _split_steps(self, array: Array, scanned: ScanInput) -> Sequence[Array]:
        """Return the slices of `array` in the order of the steps. A slice out of range is 0."""
        steps: Sequence[Array] = array
        if scanned.axis == 1:
            steps = array.swapaxes(0, 1)
        elif scanned.axis > 1:
            steps = self.xp.moveaxis(array, scanned.axis, 0)
        if scanned.shift:
            zero = self.xp.zeros_like(steps[0])
            steps = [*steps[1:], zero] if scanned.shift > 0 else [zero, *steps[:-1]]
        return steps[::-1] if self.is_reversed else steps


#: The implementation of each routine of `codegen.routines` that compiled code calls.
ROUTINES: dict[str, Callable[..., Array]] = {
    "lookup_rows": lookup_rows,
    "window_argmax": compute_window_argmax,
    "snap": snap_to_point,
}
