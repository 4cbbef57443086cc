"""The fixed scalings of a network's input and output. They have no layer number or gradient."""

from __future__ import annotations

import numpy as np
from attrs import frozen

from chalknet.errors import ChalknetError
from chalknet.ir.equations import Equation
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.data.values import ExactArray, describe_shape, parse_array
from chalknet.model.named_field import named_field

SCALING_ROLES = (Role.OFFSET, Role.SCALE)


@frozen
class Scaling:
    """Before the first layer, (x − offset) / scale. After the last, scale · a + offset.

    Each is one number per input or output, or one number for all.
    """

    offset: ExactArray = named_field(default=0, converter=parse_array)  # type: ignore[assignment]
    scale: ExactArray = named_field(default=1, converter=parse_array)  # type: ignore[assignment]

    def broadcast_to(self, tensor: Tensor) -> Scaling:
        """Return the scaling with arrays of `tensor`'s shape."""
        if not all(isinstance(size, int) for size in tensor.shape):
            raise ChalknetError("a size is a letter, so it can't be scaled. Give a number.")
        offset = _broadcast_values(self.offset, tensor.shape, "offset")
        scale = _broadcast_values(self.scale, tensor.shape, "scale")
        if not np.all(scale.floats):
            raise ChalknetError("a scale is 0. Use 1 for a value that never varies.")
        return Scaling(offset, scale)

    def bind_constants(self, unscaled: Tensor) -> dict[Tensor, ExactArray]:
        """Return the offset and the scale of `unscaled`, which is the input or the prediction."""
        return {
            unscaled.derive_tensor(Role.OFFSET): self.offset,
            unscaled.derive_tensor(Role.SCALE): self.scale,
        }


def _broadcast_values(values: ExactArray, shape: tuple[int, ...], name: str) -> ExactArray:
    if not values.shape:
        for length in reversed(shape):
            values = ExactArray.stack_rows([values] * length)
    if values.shape != shape:
        raise ChalknetError(
            f"{name}: found {describe_shape(values.shape)}. "
            f"Give {describe_shape(shape)}, or just one."
        )
    return values


def build_input_scaling(x: Tensor) -> Equation:
    i = x.get_generic_entry().subscripts
    offset, scale = (x.derive_tensor(role)[i] for role in SCALING_ROLES)
    return Equation(Tensor.from_role(Role.SCALED_INPUT, 0, x.axes)[i], (x[i] - offset) / scale)


def build_output_scaling(a: Tensor) -> Equation:
    i = a.get_generic_entry().subscripts
    prediction = Tensor.from_role(Role.PREDICTION, None, a.axes)
    offset, scale = (prediction.derive_tensor(role)[i] for role in SCALING_ROLES)
    return Equation(prediction[i], scale * a[i] + offset)
