"""Matrix nodes. Each knows its axes, and refuses operands whose sizes don't fit.

Between these nodes SymPy's own `+`, `*` and functions act elementwise, so `*` is ⊙. A vector
has one axis; the layout decides whether it prints as a row or a column.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from sympy import Basic, Expr, Tuple

from chalknet.ir.axes import Axis
from chalknet.ir.functions import Application
from chalknet.ir.nodes import ExpressionNode, Payload
from chalknet.ir.tensors import Entry, Tensor

Axes = tuple[Axis, ...]


class ShapeMismatchError(ArithmeticError):
    """Operand shapes differ. In a validated program, this is a fault in a pass."""


class ArrayNode(ExpressionNode):
    """A node whose value is an array with the given `axes`."""

    __slots__ = ("axes",)
    axes: Axes

    def __new__(cls, *arguments: Basic) -> Any:
        node: ArrayNode = Basic.__new__(cls, *arguments)
        node.axes = node.infer_axes()
        return node

    def infer_axes(self) -> Axes:
        raise NotImplementedError


@lru_cache(maxsize=1 << 12)
def get_axes(expression: Basic) -> Axes:
    """Return the axes of an array expression. A scalar has none."""
    if isinstance(expression, ArrayNode):
        return expression.axes
    shapes = [axes for argument in expression.args if (axes := get_axes(argument))]
    for axes in shapes[1:]:
        _require_same_shape(shapes[0], axes)
    return shapes[0] if shapes else ()


def _require_same_shape(left: Axes, right: Axes) -> None:
    left_shape, right_shape = (tuple(axis.size for axis in axes) for axes in (left, right))
    if left_shape != right_shape:
        raise ShapeMismatchError(f"the shapes {left_shape} and {right_shape} don't fit")


class Slice(ArrayNode):
    """Slice(entry, order): a whole tensor, or a part such as the row w[i, :].

    In `entry`, each `:` is a `Payload` with the axis. `order` lists the numbers of those axes, rows
    first and then columns.
    """

    __slots__ = ()

    @property
    def entry(self) -> Entry:
        entry: Entry = self.args[0]
        return entry

    @property
    def tensor(self) -> Tensor:
        return self.entry.tensor

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(map(int, self.args[1]))

    def infer_axes(self) -> Axes:
        return tuple(self.entry.subscripts[axis].value for axis in self.order)

    @staticmethod
    def from_tensor(tensor: Tensor, order: tuple[int, ...]) -> Expr:
        entry = tensor[tuple(map(Payload, tensor.axes))]
        return Slice(entry, Tuple(*order)) if order else entry


class Transpose(ArrayNode):
    """The transpose of a matrix."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        return get_axes(self.args[0])[::-1]


class MatMul(ArrayNode):
    """The matrix product: the last axis of the left against the first of the right."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        left, right = map(get_axes, self.args)
        _require_same_shape(left[-1:], right[:1])
        return left[:-1] + right[1:]


class OuterProduct(ArrayNode):
    """The outer product of two vectors."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        return get_axes(self.args[0]) + get_axes(self.args[1])


class Broadcast(ArrayNode):
    """Broadcast(u, position, axis): u repeated along a new axis, inserted at `position`."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        axes, position = get_axes(self.args[0]), int(self.args[1])
        return (*axes[:position], self.args[2].value, *axes[position:])


class ReduceSum(ArrayNode):
    """ReduceSum(u, position): u summed along its axis at `position`."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        axes, position = get_axes(self.args[0]), int(self.args[1])
        return axes[:position] + axes[position + 1 :]


class NormPower(ReduceSum):
    """A sum of squares or of absolute values, printed as ‖u‖² or ‖u‖₁. Two nested give ‖U‖_F²."""

    __slots__ = ()


class TraceProduct(ReduceSum):
    """Two nested ones sum the entries of A ⊙ B, which is printed as tr(AᵀB)."""

    __slots__ = ()


class Prepend(ArrayNode):
    """Prepend(u, position, c): u with an entry 0, of value c, on its axis at `position`."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        axes, position = get_axes(self.args[0]), int(self.args[1])
        return (*axes[:position], axes[position].with_zero_index(), *axes[position + 1 :])


class IdentityMatrix(ArrayNode):
    """IdentityMatrix(row_axis, column_axis)."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        return tuple(axis.value for axis in self.args)


class AxisCall(ArrayNode, Application):
    """AxisCall(g, u, position): a vector-valued function, such as softmax, along one axis."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        return get_axes(self.argument)
