"""The residual connection."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from chalknet.errors import ChalknetError, format_count
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.tensors import Tensor
from chalknet.model.layers.base import Layer, T
from chalknet.model.layers.fields import parse_count
from chalknet.model.layers.scope import Scope
from chalknet.model.named_field import named_field
from chalknet.model.shapes import format_shape, get_data_kind


@frozen
class Residual(Layer):
    """a = x + f(x), where f is the `skips` layers before this one. The inputs are f(x) and x."""

    type = "residual"
    min_input_count = max_input_count = 2

    skips: int = named_field(default=1, converter=parse_count)

    def __attrs_post_init__(self) -> None:
        if self.inputs and self.skips != 1:
            raise ChalknetError("both inputs and skips say what to add. Give only one of them.")

    def select_inputs(self, available: Sequence[T]) -> tuple[T, ...]:
        if self.skips >= len(available):
            raise ChalknetError(
                f"skips is {self.skips}, but {format_count(len(available) - 1, 'layer')} come "
                "before. Put it after the layers that it skips, and give their number."
            )
        return available[-1], available[-1 - self.skips]

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        branch, x = inputs
        if x.shape != branch.shape or get_data_kind(x) != get_data_kind(branch):
            raise ChalknetError(
                f"the skipped layers turn the shape {format_shape(x.shape)} into "
                f"{format_shape(branch.shape)}, and the two can't be added. "
                "Make them keep the shape."
            )
        a = scope.create_output(branch.axes).get_generic_entry()
        return (Equation(a, x[a.subscripts] + branch[a.subscripts]),)
