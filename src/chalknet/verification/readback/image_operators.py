"""⋆, pad, crop, spread and the like, from their definitions in the notes.

An operand's last axes are the image's, and any before them are carried along. A setting has one
number for each of those axes, or one for all.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np

from chalknet.interpreter.index_grids import FloatArray
from chalknet.model.layers.windows import WindowAxis
from chalknet.verification.proofreading.evaluation.errors import ShapeError


def _index_last_axes(slices: Iterable[slice]) -> tuple[Any, ...]:
    return (..., *slices)


def correlate_arrays(kernel: FloatArray, image: FloatArray, strides: Sequence[int]) -> FloatArray:
    """The valid cross-correlation."""
    rank = len(strides)
    window = kernel.shape[-rank:]
    sizes = zip(image.shape[-rank:], window, strides, strict=True)
    counts = [(size - width) // stride + 1 for size, width, stride in sizes]
    if min(counts) < 1:
        raise ShapeError(f"a kernel of the shape {window} doesn't fit in its image")
    windows = np.lib.stride_tricks.sliding_window_view(image, window, tuple(range(-rank, 0)))
    windows = windows[_index_last_axes(slice(None, None, s) for s in (*strides, *[1] * rank))]
    positions, offsets = "rst"[:rank], "uvw"[:rank]
    pattern = f"...{offsets},...{positions}{offsets}->...{positions}"
    return np.asarray(np.einsum(pattern, kernel, windows))


def pad_array(
    image: FloatArray, widths: Sequence[tuple[int, int]], padding: float = 0
) -> FloatArray:
    leading = [(0, 0)] * (image.ndim - len(widths))
    return np.pad(image, [*leading, *widths], constant_values=padding)


def crop_array(image: FloatArray, ranges: Sequence[tuple[int, int]]) -> FloatArray:
    """Each range counts from 1, and includes both ends."""
    return np.asarray(image[_index_last_axes(slice(first - 1, last) for first, last in ranges)])


def spread_array(image: FloatArray, steps: Sequence[int]) -> FloatArray:
    """Put step − 1 zeros between adjacent entries."""
    rank = len(steps)
    sizes = ((n - 1) * step + 1 for n, step in zip(image.shape[-rank:], steps, strict=True))
    spread = np.zeros((*image.shape[:-rank], *sizes))
    spread[_index_last_axes(slice(None, None, step) for step in steps)] = image
    return spread


def upsample_array(image: FloatArray, scales: Sequence[int]) -> FloatArray:
    for axis, scale in enumerate(scales, -len(scales)):
        image = np.repeat(image, scale, axis)
    return image


def sum_blocks(image: FloatArray, scales: Sequence[int]) -> FloatArray:
    return correlate_arrays(np.ones(scales), image, scales)


def _list_window_slices(axes: Sequence[WindowAxis]) -> list[tuple[Any, ...]]:
    """For each offset in a window, in row-major order: what all windows read of a padded image."""
    slices = [
        [slice(u, u + a.stride * (a.output_length - 1) + 1, a.stride) for u in range(a.kernel_size)]
        for a in axes
    ]
    return list(map(_index_last_axes, product(*slices)))


def _require_shape(image: FloatArray, shape: Sequence[int]) -> None:
    if list(image.shape[-len(shape) :]) != shape:
        raise ShapeError("an image doesn't have the shape that its pooling needs")


def stack_windows(image: FloatArray, axes: Sequence[WindowAxis]) -> FloatArray:
    """Return the candidates of each window's maximum along a new first axis."""
    _require_shape(image, [axis.input_length for axis in axes])
    padded = pad_array(image, [(a.padding_before, a.padding_after) for a in axes], -np.inf)
    return np.stack([padded[window] for window in _list_window_slices(axes)])


def unpool(gradient: FloatArray, argmax: FloatArray, axes: Sequence[WindowAxis]) -> FloatArray:
    """Add each entry of `gradient` at the position in its window that `argmax` gives."""
    for operand in (gradient, argmax):
        _require_shape(operand, [axis.output_length for axis in axes])
    leading = np.broadcast_shapes(gradient.shape, argmax.shape)[: -len(axes)]
    image = np.zeros((*leading, *(axis.input_length for axis in axes)))
    padded = pad_array(image, [(axis.padding_before, axis.padding_after) for axis in axes])
    for position, window in enumerate(_list_window_slices(axes), 1):
        padded[window] += gradient * (argmax == position)
    ranges = [(a.padding_before + 1, a.padding_before + a.input_length) for a in axes]
    return crop_array(padded, ranges)
