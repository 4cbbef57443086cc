"""Conversion of arrays between storage order and a layout's axis order."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from chalknet.ir.layout import Layout
from chalknet.ir.matrices import ShapeMismatchError
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.data.values import Floats


def to_layout_order(tensor: Tensor, arrays: Mapping[str, Floats], layout: Layout) -> Floats:
    """Return the array of `tensor` in `layout`, from `arrays` by id in storage order."""
    if tensor.role is Role.AUGMENTED and tensor.base and tensor.front:
        array = np.column_stack([arrays[tensor.front.id], arrays[tensor.base.id]])
    else:
        array = arrays[tensor.id]
    return array.transpose(layout.get_axis_order(tensor)) if tensor.axes else array


def to_storage_order(tensor: Tensor, array: Floats, layout: Layout) -> Floats:
    """Undo the transposition of `to_layout_order`."""
    order = layout.get_axis_order(tensor)
    if array.ndim != len(order):
        raise ShapeMismatchError(f"{tensor.id} has {array.ndim} axes, not {len(order)}")
    return array.transpose([order.index(n) for n in range(len(order))]) if order else array
