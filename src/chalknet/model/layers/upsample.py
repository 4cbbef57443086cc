"""Nearest-neighbour upsampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from attrs import frozen

from chalknet import limits
from chalknet.ir.axes import create_indices
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.subscripts import FlatIndex
from chalknet.ir.tensors import Tensor
from chalknet.model.layers.base import Layer
from chalknet.model.layers.scope import Scope
from chalknet.model.layers.windows import (
    KERNEL_AXIS_NAMES,
    AxisSizes,
    broadcast_setting,
    parse_axis_sizes,
)
from chalknet.model.named_field import named_field
from chalknet.model.shapes import POSITION_AXIS_NAMES, require_data_kind


@frozen
class Upsample(Layer):
    """a[i, 2(r − 1) + u, 2(s − 1) + v] = x[i, r, s]: each entry fills a block of size `scale`."""

    type = "upsample"
    input_kind = "image"

    scale: AxisSizes = named_field(default=2, converter=parse_axis_sizes)

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        requirement = "upsample takes the channels of a signal or an image"
        require_data_kind(x, ["image"], requirement, "Put it before the flatten layer.")
        entry = x.get_generic_entry()
        channel, *positions = entry.subscripts
        rank = len(positions)
        scales = broadcast_setting(self.scale, rank, "scale")
        limits.WINDOW_SIZE.enforce(math.prod(scales))
        block = zip(KERNEL_AXIS_NAMES[rank], scales, strict=True)
        offsets = create_indices([scope.create_axis(name, size, "window") for name, size in block])
        subscripts = []
        for name, r, u in zip(POSITION_AXIS_NAMES[rank], positions, offsets, strict=True):
            axis = replace(scope.merge_axes(name, (r.axis, u.axis)), kind="position")
            subscripts.append(FlatIndex.from_parts(axis, r, u))
        a = scope.create_output((channel.axis, *(subscript.axis for subscript in subscripts)))
        return (Equation(a[channel, *subscripts], entry),)
