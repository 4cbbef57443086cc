"""Converters of ONNX's image operators. Inputs are positional, and attributes are keywords."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chalknet.importers.tracing import image_operations, sequence_operations
from chalknet.importers.tracing.arithmetic import Converter
from chalknet.importers.tracing.image_operations import Reduction, WindowSpec
from chalknet.importers.tracing.steps import Array
from chalknet.importers.tracing.traced_tensor import TracedTensor, require_constant

_AUTO_PAD_MODES = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def _pair_pad_widths(pads: ArrayLike) -> Array:
    """Return a row [before, after] per axis. ONNX lists all the befores, then all the afters."""
    return require_constant(pads).reshape(2, -1).T


def _build_window(
    kernel_shape: Sequence[int],
    strides: ArrayLike = 1,
    pads: ArrayLike = (0, 0),
    dilations: ArrayLike = 1,
    auto_pad: str = "NOTSET",
) -> WindowSpec:
    padding = _pair_pad_widths(pads) if auto_pad == "NOTSET" else _AUTO_PAD_MODES[auto_pad]
    return WindowSpec(kernel_shape, strides, padding, dilations)


def _convert_convolution(
    x: TracedTensor, weights: Array, bias: Array | None = None, group: int = 1, **window: Any
) -> TracedTensor:
    window["kernel_shape"] = require_constant(weights).shape[2:]
    return image_operations.apply_convolution(x, weights, bias, _build_window(**window), group)


def _convert_pooling(
    reduction: Reduction,
    x: TracedTensor,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    **window: Any,
) -> TracedTensor:
    return image_operations.apply_pooling(
        x, reduction, _build_window(**window), bool(ceil_mode), bool(count_include_pad)
    )


def _convert_reduction(
    reduction: Reduction,
    x: TracedTensor,
    axes: Array | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> TracedTensor:
    axis_list = [] if axes is None else require_constant(axes).tolist()
    if not axis_list and noop_with_empty_axes:
        return x
    return sequence_operations.apply_reduction(x, reduction, axis_list, bool(keepdims))


def _convert_pad(
    x: TracedTensor,
    pads: ArrayLike,
    value: float = 0,
    axes: Array | None = None,
    mode: str = "constant",
) -> TracedTensor:
    widths = np.zeros((len(x.shape), 2), int)
    widths[slice(None) if axes is None else axes] = _pair_pad_widths(pads)
    return image_operations.apply_padding(x, widths, mode, value)


IMAGE_CONVERTERS: dict[str, Converter] = {
    "Conv": _convert_convolution,
    "MaxPool": partial(_convert_pooling, "max"),
    "AveragePool": partial(_convert_pooling, "mean"),
    "GlobalMaxPool": partial(image_operations.apply_global_pooling, "max"),
    "GlobalAveragePool": partial(image_operations.apply_global_pooling, "mean"),
    "ReduceMax": partial(_convert_reduction, "max"),
    "ReduceMean": partial(_convert_reduction, "mean"),
    "Pad": _convert_pad,
}
