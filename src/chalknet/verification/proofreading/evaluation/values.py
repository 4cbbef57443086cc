"""Arrays with one named axis for each free index, and the matrix algebra on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chalknet.verification.proofreading.evaluation.errors import ShapeError, UnsupportedError

Array: TypeAlias = NDArray[np.float64]
MAXIMUM_ELEMENT_COUNT = 4_000_000


class Value(NamedTuple):
    """The leading axes of `array` belong to `indices`. A vector has the shape n×1 or 1×n."""

    array: Array
    indices: tuple[str, ...] = ()

    @staticmethod
    def from_array(array: ArrayLike, indices: tuple[str, ...] = ()) -> Value:
        return Value(np.asarray(array, float), indices)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape for one value of the indices."""
        return self.array.shape[len(self.indices) :]

    @property
    def is_scalar(self) -> bool:
        return math.prod(self.shape) == 1

    @property
    def is_vector(self) -> bool:
        return len(self.shape) == 2 and 1 in self.shape

    def map_array(self, function: Callable[[Array], ArrayLike]) -> Value:
        return Value.from_array(function(self.array), self.indices)

    def with_shape(self, shape: Sequence[int]) -> Value:
        index_sizes = self.array.shape[: len(self.indices)]
        return Value(self.array.reshape((*index_sizes, *shape)), self.indices)

    def permute_axes(self, order: Sequence[int]) -> Value:
        count = len(self.indices)
        axes = (*range(count), *(count + axis for axis in order))
        return Value(self.array.transpose(axes), self.indices)

    def transpose_matrix(self) -> Value:
        if len(self.shape) > 2:
            raise UnsupportedError(f"the transpose of a {format_shape(self.shape)} is undefined")
        return self.permute_axes(range(len(self.shape))[::-1])

    def align_indices(self, indices: Sequence[str]) -> Array:
        """Return the array with an axis for each of `indices`, of size 1 where it has none."""
        if self.indices == indices:
            return self.array
        order = [self.indices.index(name) for name in indices if name in self.indices]
        array = self.array.transpose((*order, *range(len(order), self.array.ndim)))
        return array[tuple(slice(None) if name in self.indices else None for name in indices)]

    def move_index_to_shape(self, name: str) -> Value:
        """Return the value with the index `name` as the first axis of its shape."""
        others = tuple(index for index in self.indices if index != name)
        return Value(self.align_indices((*others, name)), others)

    def reduce_index(self, name: str, reduction: Callable[..., ArrayLike], count: int) -> Value:
        """Reduce over the `count` values of the index `name`, even if it does not depend on it."""
        moved = self.move_index_to_shape(name)
        axis = len(moved.indices)
        array = moved.array if moved.shape[0] == count else moved.array.repeat(count, axis)
        return Value.from_array(reduction(array, axis=axis), moved.indices)

    def reduce_entries(self, reduction: Callable[..., ArrayLike]) -> Value:
        axes = tuple(range(len(self.indices), self.array.ndim))
        return Value.from_array(reduction(self.array, axis=axes), self.indices)


def format_shape(shape: Sequence[int]) -> str:
    if not shape:
        return "scalar"
    return "×".join(map(str, shape)) + (" matrix" if len(shape) == 2 else " array")


def merge_indices(values: Sequence[Value]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for value in values for name in value.indices))


def require_small_result(shapes: Sequence[Sequence[int]]) -> None:
    """`shapes` have one length, and are broadcast against each other."""
    if math.prod(map(max, zip(*shapes, strict=True))) > MAXIMUM_ELEMENT_COUNT:
        raise UnsupportedError(
            f"its evaluation needs more than {MAXIMUM_ELEMENT_COUNT:,} numbers at once; "
            "give a smaller network"
        )


def combine_values(
    function: Callable[..., ArrayLike], *values: Value, verb: str = "combined"
) -> Value:
    """Apply `function` elementwise. A scalar is broadcast, and so is a vector over a matrix."""
    shape = max((value.shape for value in values), key=lambda s: (math.prod(s), len(s)))
    indices = merge_indices(values)
    arrays = []
    for value in values:
        if value.shape != shape:
            fits = len(value.shape) == len(shape) and all(
                size in (1, full) for size, full in zip(value.shape, shape, strict=True)
            )
            if not fits and not value.is_scalar:
                first, second = (v.shape for v in (values[0], values[-1]))
                raise ShapeError(
                    f"a {format_shape(first)} and a {format_shape(second)} can't be {verb}"
                )
            value = value if fits else value.with_shape((1,) * len(shape))
        arrays.append(value.align_indices(indices))
    if indices:
        require_small_result([array.shape for array in arrays])
    return Value.from_array(function(*arrays), indices)


def can_multiply(left: Value, right: Value) -> bool:
    return len(left.shape) == len(right.shape) == 2 and left.shape[1] == right.shape[0]


def multiply_matrices(left: Value, right: Value) -> Value:
    if left.is_scalar or right.is_scalar:
        return combine_values(np.multiply, left, right)
    if max(len(left.shape), len(right.shape)) > 2:
        raise UnsupportedError("a product of arrays with more than two axes is ambiguous")
    if not can_multiply(left, right):
        shapes = format_shape(left.shape), format_shape(right.shape)
        raise ShapeError(f"a {shapes[0]} can't be multiplied by a {shapes[1]}")
    indices = merge_indices((left, right))
    first, second = left.align_indices(indices), right.align_indices(indices)
    require_small_result([(*first.shape[:-1], 1), (*second.shape[:-2], 1, second.shape[-1])])
    return Value(first @ second, indices)


def _rename_axes(value: Value, positions: Sequence[Value], kept: Sequence[int]) -> Value | None:
    """The common case of `gather_entries`: each leading axis has a new index of its own."""
    names = tuple(name for position in positions for name in position.indices)
    indices = (*value.indices, *names)
    if len(set(indices)) < len(indices) or (kept and kept[0] < len(positions)):
        return None
    pairs = zip(positions, value.shape, strict=False)
    is_whole = all(position.array.tolist() == list(range(size)) for position, size in pairs)
    return Value(value.array, indices) if is_whole else None


def gather_entries(value: Value, positions: Sequence[Value | None]) -> Value:
    """Select by zero-based `positions` on the first axes. None keeps an axis.

    An entry that is out of range is 0.
    """
    selected = {axis: p for axis, p in enumerate(positions) if p is not None}
    kept = [axis for axis in range(len(value.shape)) if axis not in selected]
    indices = merge_indices((value, *selected.values()))
    if renamed := _rename_axes(value, list(selected.values()), kept):
        return renamed
    selectors = [
        Value.from_array(np.arange(size), (name,)).align_indices(indices).astype(int)
        for name, size in zip(value.indices, value.array.shape, strict=False)
    ]
    is_inside: NDArray[np.bool_] = np.array(True)
    for axis, position in selected.items():
        offsets = position.align_indices(indices)
        is_valid = (offsets >= 0) & (offsets < value.shape[axis]) & (offsets % 1 == 0)
        selectors.append(np.where(is_valid, offsets, 0).astype(int))
        is_inside = is_inside & is_valid
    if selectors:
        kept_shape = [value.shape[axis] for axis in kept]
        require_small_result([(*selector.shape, *kept_shape) for selector in selectors])
    array = value.permute_axes((*selected, *kept)).array[tuple(selectors)]
    if not is_inside.all():
        array = np.where(is_inside[(..., *[None] * len(kept))], array, 0)
    return Value.from_array(array, indices)


def concatenate_values(values: Sequence[Value], axis: int) -> Value:
    """Join blocks along `axis` of their shapes. A scalar is a 1×1 block."""
    blocks = [value if value.shape else value.with_shape((1, 1)) for value in values]
    if len({block.shape[:axis] + block.shape[axis + 1 :] for block in blocks}) > 1:
        raise ShapeError("the blocks of a matrix have different sizes")
    indices = merge_indices(blocks)
    arrays = [block.align_indices(indices) for block in blocks]
    index_sizes = np.broadcast_shapes(*(array.shape[: len(indices)] for array in arrays))
    arrays = [np.broadcast_to(a, index_sizes + a.shape[len(indices) :]) for a in arrays]
    return Value(np.concatenate(arrays, len(indices) + axis), indices)
