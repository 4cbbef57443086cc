"""Max and average pooling, along a signal or over an image."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence

from attrs import field, frozen
from sympy import Expr

from chalknet.errors import ChalknetError
from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.selection import IndexMax
from chalknet.ir.sums import build_nested_sum
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.layers.scope import Scope
from chalknet.model.layers.windows import (
    AxisSizes,
    Padding,
    SlidingWindow,
    WindowLayer,
    build_sliding_window,
    parse_axis_sizes,
    parse_padding,
)
from chalknet.model.named_field import named_field
from chalknet.model.shapes import require_data_kind


def _parse_stride(value: object) -> AxisSizes | None:
    return None if value is None else parse_axis_sizes(value, "stride")


@frozen
class Pooling(WindowLayer):
    """Reduces each window of each channel. The `stride` defaults to the window's size."""

    window: AxisSizes = named_field(default=2, converter=parse_axis_sizes)
    stride: AxisSizes | None = field(default=None, converter=_parse_stride)
    padding: Padding = field(default=0, converter=parse_padding)

    def __attrs_post_init__(self) -> None:
        # Equivalent layers must compare equal, and be saved alike.
        if self.stride == self.window:
            object.__setattr__(self, "stride", None)

    def build_scoped_window(self, x: Tensor, scope: Scope) -> SlidingWindow:
        requirement = f"{self.type} takes the channels of a signal or an image"
        remedy = "Put it before the flatten layer, after a convolution."
        require_data_kind(x, ["image"], requirement, remedy)
        stride = self.stride or self.window
        window = build_sliding_window(x, scope, self.window, stride, self.padding)
        for axis in window.window_axes:
            if max(axis.padding_before, axis.padding_after) >= axis.kernel_size:
                raise ChalknetError("a window would hold nothing but padding. Use less padding.")
        return window

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        window = self.build_scoped_window(x, scope)
        i = Index("i", x.axes[0])
        a = scope.create_output((i.axis, *window.output_axes))
        value = self.reduce_window(window.get_input_entry(x, i), window.kernel_indices)
        return (Equation(a[i, *window.output_indices], value),)

    @abstractmethod
    def reduce_window(self, entry: Entry, kernel_indices: tuple[Index, ...]) -> Expr: ...


@frozen
class MaxPool(Pooling):
    """a[i, r, s] = max_{u, v} x[i, 2r + u − 2, 2s + v − 2]. Padding counts as −∞."""

    type = "max_pool"

    def reduce_window(self, entry: Entry, kernel_indices: tuple[Index, ...]) -> Expr:
        return IndexMax(entry, *kernel_indices)


@frozen
class AvgPool(Pooling):
    """a[i, r, s] = ¼ Σ_u Σ_v x[i, 2r + u − 2, 2s + v − 2]. Padding counts as 0."""

    type = "avg_pool"

    def reduce_window(self, entry: Entry, kernel_indices: tuple[Index, ...]) -> Expr:
        entry_count = math.prod(index.axis.size for index in kernel_indices)
        return build_nested_sum(entry, *kernel_indices) / entry_count
