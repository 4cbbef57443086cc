"""Convolution in one and two dimensions. As in every library, the kernel is not flipped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from attrs import field, frozen

from chalknet.errors import ChalknetError
from chalknet.ir.axes import Index, Size
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Function
from chalknet.ir.roles import Role
from chalknet.ir.sums import build_nested_sum
from chalknet.ir.tensors import Tensor
from chalknet.model.activation_formulas import parse_activation
from chalknet.model.data.values import ExactArray
from chalknet.model.layers.fields import parse_optional_parameter, parse_size, parse_weights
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
from chalknet.model.shapes import POSITION_AXIS_NAMES, format_shape, get_data_kind


@frozen
class Convolution(WindowLayer):
    """z[i, r, s] = Σ_j Σ_u Σ_v w[i, j, u, v] · x[j, r + u − 1, s + v − 1] + b[i] and a = g(z).

    A stride multiplies r and s, a dilation multiplies u and v, and padding is subtracted.
    `weights` has one kernel for each filter and input channel.
    """

    parameter_fields: ClassVar[dict[str, str]] = {Role.WEIGHT: "weights", Role.BIAS: "bias"}
    spatial_rank: ClassVar[int]

    filters: Size = named_field(converter=parse_size)
    kernel: AxisSizes = named_field(converter=parse_axis_sizes)
    activation: Function = field(default="identity", converter=parse_activation)  # type: ignore[assignment]
    stride: AxisSizes = named_field(default=1, converter=parse_axis_sizes)
    padding: Padding = field(default=0, converter=parse_padding)
    dilation: AxisSizes = named_field(default=1, converter=parse_axis_sizes)
    weights: ExactArray | None = named_field(default=None, converter=parse_weights)
    bias: ExactArray | bool = named_field(default=True, converter=parse_optional_parameter)

    @activation.validator
    def _require_elementwise(self, attribute: object, activation: Function) -> None:
        if activation.is_vector_valued:
            raise ChalknetError("a softmax needs a vector. Put it after a flatten layer.")

    def build_scoped_window(self, x: Tensor, scope: Scope) -> SlidingWindow:
        kind = get_data_kind(x)
        if kind != "image" or len(x.axes) != self.spatial_rank + 1:
            axis_names = ", ".join(POSITION_AXIS_NAMES[self.spatial_rank])
            interpretation = " as steps × features" if kind == "sequence" else ""
            raise ChalknetError(
                f"{self.type} takes the shape [channels, {axis_names}], but gets "
                f"{format_shape(x.shape)}{interpretation}. "
                "Give the channels first, even if there is only 1."
            )
        return build_sliding_window(x, scope, self.kernel, self.stride, self.padding, self.dilation)

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        window = self.build_scoped_window(x, scope)
        i = Index("i", scope.create_axis("n", self.filters, "channel"))
        j = Index("j", x.axes[0])
        r, u = window.output_indices, window.kernel_indices
        w = scope.create_parameter(Role.WEIGHT, (i.axis, j.axis, *window.kernel_axes))
        b = scope.create_parameter(Role.BIAS, (i.axis,))
        z = scope.create_tensor(Role.PRE_ACTIVATION, (i.axis, *window.output_axes))
        a = scope.create_output(z.axes)
        correlation = build_nested_sum(w[i, j, *u] * window.get_input_entry(x, j), j, *u)
        return (
            Equation(z[i, *r], correlation if self.bias is False else correlation + b[i]),
            Equation(a[i, *r], self.activation(z[i, *r])),
        )


@frozen
class Conv1D(Convolution):
    """A convolution along a signal of shape (channels, length)."""

    type = "conv1d"
    spatial_rank = 1


@frozen
class Conv2D(Convolution):
    """A convolution over an image of shape (channels, rows, columns)."""

    type = "conv2d"
    spatial_rank = 2
