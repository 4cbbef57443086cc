"""The fully connected layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from attrs import field, frozen
from sympy import Expr

from chalknet.ir.axes import Index, Size
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Function
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Tensor
from chalknet.model.activation_formulas import parse_activation
from chalknet.model.data.values import ExactArray
from chalknet.model.layers.base import Layer
from chalknet.model.layers.fields import parse_optional_parameter, parse_size, parse_weights
from chalknet.model.layers.scope import Scope
from chalknet.model.named_field import named_field
from chalknet.model.shapes import require_features


@frozen
class Dense(Layer):
    """z[i] = Σ_j w[i, j] · x[j] + b[i] and a[i] = g(z[i]), applied to each step of a sequence.

    `weights` has one row per unit; without it the weights are symbols. `bias` is a list of
    numbers, True for symbols, or False or None for no bias.
    """

    type = "dense"
    parameter_fields: ClassVar[dict[str, str]] = {Role.WEIGHT: "weights", Role.BIAS: "bias"}
    input_kind = "sequence"

    units: Size = named_field(converter=parse_size)
    activation: Function = field(default="sigmoid", converter=parse_activation)  # type: ignore[assignment]
    weights: ExactArray | None = named_field(default=None, converter=parse_weights)
    bias: ExactArray | bool = named_field(default=True, converter=parse_optional_parameter)

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        require_features(x, "a dense layer")
        *t, _ = x.get_generic_entry().subscripts
        i = Index("i", scope.create_axis("n", self.units))
        axes = (*x.axes[:-1], i.axis)
        z = scope.create_tensor(Role.PRE_ACTIVATION, axes, is_stepwise=x.is_stepwise)
        a = scope.create_output(axes, x.is_stepwise)
        return (
            Equation(z[*t, i], build_affine_map(x, t, (i,), scope, self.bias is not False)),
            Equation(a[*t, i], self.activation(z[*t, i], along=i)),
        )


def build_affine_map(
    x: Tensor,
    steps: Sequence[Index],
    units: Sequence[Index],
    scope: Scope,
    has_bias: bool,
    part: str = "",
) -> Expr:
    """Return Σ_j w[i, j] · x[t, j] + b[i], with `units` for i, and `steps`, if any, for t."""
    j = Index("j", x.axes[-1])
    unit_axes = tuple(unit.axis for unit in units)
    w = scope.create_parameter(Role.WEIGHT, (*unit_axes, j.axis), part)
    b = scope.create_parameter(Role.BIAS, unit_axes, part)
    product = IndexSum(w[*units, j] * x[*steps, j], j)
    return product + b[*units] if has_bias else product
