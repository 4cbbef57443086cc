"""Convolution, pooling and padding of traced tensors whose channels come first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from chalknet.errors import ChalknetError, format_count
from chalknet.importers.import_errors import build_unsupported_error
from chalknet.importers.tracing.steps import (
    Array,
    ExampleSpec,
    LayerStep,
    LinearStep,
    PaddingStep,
    WindowSettings,
)
from chalknet.importers.tracing.traced_tensor import (
    TracedTensor,
    create_flat_indices,
    require_constant,
)
from chalknet.model.layers.pooling import AvgPool, MaxPool
from chalknet.model.layers.windows import WindowAxis, build_window_axis
from chalknet.model.shapes import format_shape

Reduction = Literal["max", "mean"]

_LAYOUT_FIX = "Give the inputs as (channels, rows, columns), or (channels, length)."


class WindowSpec(NamedTuple):
    """`kernel_size` has an entry per spatial axis; the other fields may have one for all."""

    kernel_size: Sequence[int]
    stride: ArrayLike = 1
    #: Also [before, after] for each axis; or "valid", "same", "same_lower" or "causal".
    padding: ArrayLike = 0
    dilation: ArrayLike = 1

    def build_window_axes(self, lengths: Sequence[int]) -> list[WindowAxis]:
        settings = (np.atleast_1d(setting).tolist() for setting in self)
        per_axis = (values * len(lengths) if len(values) == 1 else values for values in settings)
        return list(map(_build_axis, lengths, *per_axis))


def _build_axis(
    length: int, size: int, stride: int, padding: ArrayLike, dilation: int
) -> WindowAxis:
    if not isinstance(padding, str):
        widths = tuple(np.broadcast_to(padding, 2).tolist())
        return build_window_axis(length, size, stride, widths, dilation)
    axis = build_window_axis(length, size, stride, "same", dilation)
    before, after = {
        "same": (axis.padding_before, axis.padding_after),
        "same_lower": (axis.padding_after, axis.padding_before),
        "valid": (0, 0),
        "causal": (axis.dilated_kernel_size - 1, 0),
    }[padding]
    return axis._replace(padding_before=before, padding_after=after)


def _require_image(x: TracedTensor, operation: str, spatial_rank: int) -> TracedTensor:
    """Return `x` as a batch of images. A single image may lack the batch axis."""
    if spatial_rank not in (1, 2):
        raise build_unsupported_error(operation, f"in {format_count(spatial_rank, 'dimension')}")
    batch = x.with_shape((-1, *x.shape[-spatial_rank - 1 :]))
    return batch.require_layout("image", operation, _LAYOUT_FIX)


def _merge_padding(
    x: TracedTensor, axes: list[WindowAxis]
) -> tuple[TracedTensor, list[WindowAxis]]:
    """Move a trailing `PaddingStep` of `x` into the padding of `axes`."""
    if not x.steps or not isinstance(step := x.steps[-1], PaddingStep):
        return x, axes
    return replace(x, steps=x.steps[:-1]), [
        axis._replace(
            input_length=axis.input_length - before - after,
            padding_before=axis.padding_before + before,
            padding_after=axis.padding_after + after,
        )
        for axis, (before, after) in zip(axes, step.pad_widths.tolist(), strict=True)
    ]


def _get_layer_settings(axes: Sequence[WindowAxis]) -> WindowSettings:
    return {
        "stride": [axis.stride for axis in axes],
        "padding": [[axis.padding_before, axis.padding_after] for axis in axes],
    }


def _infer_output_spec(channel_count: int, axes: Sequence[WindowAxis]) -> ExampleSpec:
    if any(axis.output_length < 1 for axis in axes):
        lengths = format_shape([axis.input_length for axis in axes])
        raise ChalknetError(f"a window is larger than its input of {lengths}. Give larger inputs.")
    return ExampleSpec("image", (channel_count, *(axis.output_length for axis in axes)))


def _restore_leading_axes(output: TracedTensor, x: TracedTensor) -> TracedTensor:
    return output.with_shape((*x.shape[: -len(output.spec.shape)], *output.spec.shape))


def apply_convolution(
    x: TracedTensor, weights: ArrayLike, bias: ArrayLike | None, window: WindowSpec, groups: int = 1
) -> TracedTensor:
    """Convolve `x` with `weights` of shape (filters, channels, *kernel_size)."""
    if groups != 1:
        raise build_unsupported_error("a convolution", f"with groups={groups}", "Use one group.")
    kernels = require_constant(weights)
    image = _require_image(x, "a convolution", len(window.kernel_size))
    if kernels.shape[1] != image.spec.feature_count:
        raise ChalknetError(
            f"a convolution takes {format_count(kernels.shape[1], 'channel')}, but gets "
            f"{image.spec.feature_count}. {_LAYOUT_FIX}"
        )
    image, axes = _merge_padding(image, window.build_window_axes(image.shape[2:]))
    settings = _get_layer_settings(axes) | {"dilation": [axis.dilation for axis in axes]}
    step = LinearStep(kernels, _infer_output_spec(len(kernels), axes), settings)
    z = _restore_leading_axes(image.append_layer_step(step), x)
    if bias is None:
        return z
    return z.apply_affine("+", require_constant(bias).reshape(-1, *[1] * len(axes)))


def apply_pooling(
    x: TracedTensor,
    reduction: Reduction,
    window: WindowSpec,
    ceil_mode: bool = False,
    counts_padding: bool = True,
) -> TracedTensor:
    """Pool `x`. With `ceil_mode`, the last window may extend past the input."""
    image = _require_image(x, "pooling", len(window.kernel_size))
    axes = window.build_window_axes(image.shape[2:])
    if any(axis.dilated_kernel_size != axis.kernel_size for axis in axes):
        raise build_unsupported_error("pooling", "with a dilation", "Leave it at 1.")
    extended_axes = list(map(_pad_for_ceil_mode, axes)) if ceil_mode else axes
    if reduction == "max":
        axes = extended_axes
    elif extended_axes != axes:
        usage = "whose ceil_mode adds a smaller window"
        fix = "Use ceil_mode=False, or a size that the windows fit."
        raise build_unsupported_error("average pooling", usage, fix)
    elif not counts_padding and any(map(_reads_padding, axes)):
        usage = "that leaves its padding out of the count"
        fix = 'Use no padding ("valid"), or count_include_pad=True.'
        raise build_unsupported_error("average pooling", usage, fix)
    else:
        image, axes = _merge_padding(image, axes)
    layer_type = MaxPool if reduction == "max" else AvgPool
    layer = layer_type([axis.kernel_size for axis in axes], **_get_layer_settings(axes))
    step = LayerStep(layer, _infer_output_spec(image.spec.feature_count, axes))
    return _restore_leading_axes(image.append_layer_step(step), x)


def _pad_for_ceil_mode(axis: WindowAxis) -> WindowAxis:
    """Pad for one more window, if the stride leaves a remainder and it starts inside the input."""
    padded_length = axis.input_length + axis.padding_before + axis.padding_after
    remainder = (padded_length - axis.dilated_kernel_size) % axis.stride
    if not remainder or axis.get_input_index(axis.output_length + 1, 1) > axis.input_length:
        return axis
    return axis._replace(padding_after=axis.padding_after + axis.stride - remainder)


def _reads_padding(axis: WindowAxis) -> bool:
    last_index = axis.get_input_index(axis.output_length, axis.kernel_size)
    return bool(axis.padding_before or last_index > axis.input_length)


def apply_adaptive_pooling(
    x: TracedTensor, reduction: Reduction, output_sizes: Sequence[int | None]
) -> TracedTensor:
    """Pool `x` such that window r of n spans ⌊r · length / n⌋ to ⌈(r + 1) · length / n⌉."""
    kernel_sizes, strides = [], []
    for length, size in zip(x.shape[-len(output_sizes) :], output_sizes, strict=True):
        window_count = size or length
        edges = np.arange(window_count + 1) * length
        starts = edges[:-1] // window_count
        ends = -(-edges[1:] // window_count)
        widths = set((ends - starts).tolist())
        gaps = set(np.diff(starts).tolist())
        if len(widths) > 1 or len(gaps) > 1 or 0 in gaps:
            usage = f"from {length} to {size}, which takes uneven windows,"
            fix = "Choose sizes that divide evenly."
            raise build_unsupported_error("adaptive pooling", usage, fix)
        kernel_sizes.append(min(widths))
        strides.append(min(gaps or widths))
    return apply_pooling(x, reduction, WindowSpec(kernel_sizes, strides))


def apply_global_pooling(reduction: Reduction, x: TracedTensor) -> TracedTensor:
    return apply_adaptive_pooling(x, reduction, [1] * len(x.shape[2:]))


def apply_padding(x: TracedTensor, widths: Array, mode: str, value: float | None) -> TracedTensor:
    """Pad `x`. `widths` has a row [before, after] for each of its axes."""
    if not widths.any():
        return x
    if mode != "constant" or (value is not None and np.any(value)):
        usage = f"in the mode {mode!r}" if mode != "constant" else "with another value than 0"
        raise build_unsupported_error("padding", usage, "Pad with zeros.")
    if widths[:2].any():
        raise build_unsupported_error("padding", "of anything but an image's positions")
    return apply_spatial_padding(x, widths[2:])


def apply_spatial_padding(x: TracedTensor, widths: Array) -> TracedTensor:
    if (widths < 0).any():
        raise build_unsupported_error("padding", "that crops")
    image = _require_image(x, "padding", len(widths))
    lengths = (image.shape[2:] + widths.sum(1)).tolist()
    spec = ExampleSpec("image", (image.spec.feature_count, *lengths))
    flat_indices = create_flat_indices((image.batch_size, *spec.shape))
    return replace(image.append_step(PaddingStep(widths)), spec=spec, flat_indices=flat_indices)
