"""The factory of a layer's axes and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from chalknet.ir.axes import Axis, AxisKind, Size
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor, TensorKind


class Scope(NamedTuple):
    """Creates axes and tensors whose ids differ from those of every other scope.

    A tensor is named by a `Role`, which gives it the textbook's letter, or by any string.
    """

    #: The printed layer number, or a symbol for it.
    number: Size
    #: The sublayer of a block that this scope belongs to.
    part: str = ""
    output_role: Role = Role.ACTIVATION
    output_part: str = ""

    def nest(self, part: str, output_role: Role = Role.ACTIVATION) -> Scope:
        """Return the scope of a sublayer, whose axes and tensors all carry `part`."""
        nested_part = self._qualify_part(part)
        return Scope(self.number, nested_part, output_role, nested_part)

    def with_output(self, role: Role, part: str = "") -> Scope:
        """Return this scope with another role and part for the output alone."""
        return self._replace(output_role=role, output_part=self._qualify_part(part))

    def with_output_of(self, block: Scope) -> Scope:
        """Return this scope for the sublayer that defines the output of `block`."""
        return self._replace(output_role=block.output_role, output_part=block.output_part)

    def create_axis(self, name: str, size: Size, kind: AxisKind = "feature") -> Axis:
        return Axis(self._qualify_axis_name(name), size, kind)

    def merge_axes(self, name: str, axes: Sequence[Axis]) -> Axis:
        """Return the axis that runs through `axes` in row-major order."""
        return Axis.from_parts(self._qualify_axis_name(name), axes)

    def concatenate_axes(self, name: str, axes: Sequence[Axis]) -> Axis:
        """Return the axis that runs through `axes` one after the other."""
        return Axis.from_segments(self._qualify_axis_name(name), axes)

    def create_tensor(
        self, name: Role | str, axes: Sequence[Axis], part: str = "", is_stepwise: bool = False
    ) -> Tensor:
        """Return an intermediate tensor, which an equation must define."""
        return self._create(name, axes, part, False, is_stepwise)

    def create_parameter(self, name: Role | str, axes: Sequence[Axis], part: str = "") -> Tensor:
        """Return a parameter. The layer's `parameter_fields` must have `name` as a key."""
        return self._create(name, axes, part, True, False)

    def create_output(self, axes: Sequence[Axis], is_stepwise: bool = False) -> Tensor:
        return Tensor.from_role(
            self.output_role, self.number, axes, part=self.output_part, is_stepwise=is_stepwise
        )

    def _create(
        self,
        name: Role | str,
        axes: Sequence[Axis],
        part: str,
        is_parameter: bool,
        is_stepwise: bool,
    ) -> Tensor:
        part = self._qualify_part(part)
        if isinstance(name, Role):
            return Tensor.from_role(name, self.number, axes, is_parameter, part, is_stepwise)
        kind = TensorKind.PARAMETER if is_parameter else TensorKind.INTERMEDIATE
        tensor = Tensor.from_name(name, self.number, axes, kind, is_stepwise)
        return tensor.with_part(part) if part else tensor

    def _qualify_part(self, part: str) -> str:
        return "_".join(filter(None, (self.part, part)))

    def _qualify_axis_name(self, name: str) -> str:
        return f"{name}_{self.part}{self.number}" if self.part else f"{name}{self.number}"
