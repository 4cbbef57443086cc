"""The sliding window that convolution and pooling share."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from attrs import frozen
from sympy import Expr

from chalknet import limits
from chalknet.errors import ChalknetError, error_context, format_count, quote_value
from chalknet.ir.axes import Axis, Index, Size, create_indices
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.layers.base import Layer
from chalknet.model.layers.fields import coerce_integer
from chalknet.model.layers.scope import Scope
from chalknet.model.shapes import POSITION_AXIS_NAMES, format_shape

#: One size for all spatial axes, or one for each.
AxisSizes: TypeAlias = int | tuple[int, ...]
#: Along one axis: the zeros on both sides, or those before and those after.
AxisPadding: TypeAlias = AxisSizes | Literal["same"]
Padding: TypeAlias = int | Literal["same"] | tuple[AxisSizes, ...]

T = TypeVar("T")

KERNEL_AXIS_NAMES = {1: ("width",), 2: ("height", "width")}


class WindowAxis(NamedTuple):
    """The geometry of a sliding window along one spatial axis."""

    input_length: int
    kernel_size: int
    stride: int
    padding_before: int
    padding_after: int
    dilation: int

    @property
    def dilated_kernel_size(self) -> int:
        return self.dilation * (self.kernel_size - 1) + 1

    @property
    def output_length(self) -> int:
        padded_length = self.padding_before + self.input_length + self.padding_after
        return (padded_length - self.dilated_kernel_size) // self.stride + 1

    def get_input_index(self, output_index: Size, kernel_index: Size) -> Size:
        """Return the input index that `kernel_index` covers at `output_index`. All are 1-based."""
        offset = self.stride * (output_index - 1) + self.dilation * (kernel_index - 1)
        return offset + 1 - self.padding_before


class SlidingWindow(NamedTuple):
    window_axes: tuple[WindowAxis, ...]
    output_indices: tuple[Index, ...]
    kernel_indices: tuple[Index, ...]

    @property
    def output_axes(self) -> tuple[Axis, ...]:
        return tuple(index.axis for index in self.output_indices)

    @property
    def kernel_axes(self) -> tuple[Axis, ...]:
        return tuple(index.axis for index in self.kernel_indices)

    def get_input_entry(self, x: Tensor, channel: Expr) -> Entry:
        """Return the entry of `x` under the window."""
        position = map(
            WindowAxis.get_input_index, self.window_axes, self.output_indices, self.kernel_indices
        )
        return x[channel, *position]


@frozen
class WindowLayer(Layer):
    """A layer that slides a window over a signal or an image."""

    input_kind = "image"

    @abstractmethod
    def build_scoped_window(self, x: Tensor, scope: Scope) -> SlidingWindow: ...

    def build_window(self, x: Tensor, number: Size) -> SlidingWindow:
        """Return the window that the layer numbered `number` slides over its input `x`."""
        return self.build_scoped_window(x, Scope(number))


def build_sliding_window(
    x: Tensor,
    scope: Scope,
    kernel_size: AxisSizes,
    stride: AxisSizes,
    padding: Padding,
    dilation: AxisSizes = 1,
) -> SlidingWindow:
    lengths = x.shape[1:]
    rank = len(lengths)
    if not all(isinstance(length, int) for length in lengths):
        raise ChalknetError("a window can't slide over a size that is a letter. Give a number.")
    kernel_sizes = broadcast_setting(kernel_size, rank, "window")
    strides = broadcast_setting(stride, rank, "stride")
    dilations = broadcast_setting(dilation, rank, "dilation")
    paddings: Sequence[AxisPadding] = broadcast_setting(padding, rank, "padding")
    axes = tuple(map(build_window_axis, lengths, kernel_sizes, strides, paddings, dilations))
    if any(axis.output_length < 1 for axis in axes):
        raise ChalknetError(
            f"the window spans {format_shape([axis.dilated_kernel_size for axis in axes])}, but "
            f"its input is only {format_shape(lengths)}. Use a smaller window, more padding or a "
            "larger input."
        )
    limits.WINDOW_SIZE.enforce(math.prod(kernel_sizes))
    output_axes = [
        scope.create_axis(name, axis.output_length, "position")
        for name, axis in zip(POSITION_AXIS_NAMES[rank], axes, strict=True)
    ]
    kernel_axes = [
        scope.create_axis(name, size, "window")
        for name, size in zip(KERNEL_AXIS_NAMES[rank], kernel_sizes, strict=True)
    ]
    return SlidingWindow(axes, create_indices(output_axes), create_indices(kernel_axes))


def build_window_axis(
    length: int, kernel_size: int, stride: int, padding: AxisPadding, dilation: int
) -> WindowAxis:
    axis = WindowAxis(length, kernel_size, stride, 0, 0, dilation)
    if padding == "same":
        # As in Keras and PyTorch, the extra zero of an odd total goes at the end.
        last_start = (length - 1) // stride * stride
        total = max(0, last_start + axis.dilated_kernel_size - length)
        padding = total // 2, total - total // 2
    before, after = padding if isinstance(padding, tuple) else (padding, padding)
    return axis._replace(padding_before=before, padding_after=after)


def broadcast_setting(setting: T | tuple[T, ...], rank: int, name: str) -> tuple[T, ...]:
    if not isinstance(setting, tuple):
        return (setting,) * rank
    if len(setting) != rank:
        raise ChalknetError(
            f"the {name} has {format_count(len(setting), 'number')}, but the input has "
            f"{format_count(rank, 'direction')} to slide in. Give one number, or one for each."
        )
    return setting


def parse_axis_sizes(value: object, name: str = "the size", minimum: int = 1) -> AxisSizes:
    """Parse one integer or a pair. A pair of equal integers becomes one."""
    if isinstance(value, list | tuple) and 1 <= len(value) <= 2:
        sizes = tuple(_parse_axis_size(item, name, minimum) for item in value)
        return sizes[0] if len(set(sizes)) == 1 else sizes
    return _parse_axis_size(value, name, minimum)


def parse_padding(value: object) -> Padding:
    """Parse axis sizes, "same", "valid", or a pair [before, after] for each axis."""
    keyword = value.strip().lower() if isinstance(value, str) else None
    if keyword == "same":
        return "same"
    if keyword == "valid":
        return 0
    if isinstance(value, list | tuple) and 1 <= len(value) <= 2:
        paddings = tuple(parse_axis_sizes(item, "padding", 0) for item in value)
        if any(isinstance(padding, tuple) for padding in paddings):
            return paddings
        value = paddings
    return parse_axis_sizes(value, "padding", 0)


def _parse_axis_size(value: object, name: str, minimum: int) -> int:
    size = coerce_integer(value)
    if size is None or size < minimum:
        keyword_hint = ', or "same"' if name == "padding" else ""
        raise ChalknetError(
            f"{name} is {quote_value(value if size is None else size)}. Give a whole number from "
            f"{minimum}, or one for the rows and one for the columns{keyword_hint}."
        )
    limit = limits.WINDOW_SIZE if name in ("kernel", "window") else limits.STRIDE
    with error_context(name):
        limit.enforce(size)
    return size
