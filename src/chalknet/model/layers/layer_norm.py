"""Layer normalization, of a vector or of each step of a sequence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from attrs import field, frozen
from sympy import Rational, sqrt

from chalknet.ir.axes import AxisLength, Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Tensor
from chalknet.model.data.values import ExactArray, ExactNumber, to_fraction
from chalknet.model.layers.base import Layer
from chalknet.model.layers.fields import parse_epsilon, parse_optional_parameter
from chalknet.model.layers.scope import Scope
from chalknet.model.named_field import named_field
from chalknet.model.shapes import require_features


@frozen
class LayerNorm(Layer):
    """a[i] = γ[i] · (x[i] − μ) / σ + β[i], with the features' mean μ and σ = √(variance + ε)."""

    type = "layer_norm"
    parameter_fields: ClassVar[dict[str, str]] = {Role.GAIN: "gain", Role.SHIFT: "shift"}
    input_kind = "sequence"

    epsilon: ExactNumber = field(default=1e-5, converter=parse_epsilon)
    gain: ExactArray | bool = named_field(default=True, converter=parse_optional_parameter)
    shift: ExactArray | bool = named_field(default=True, converter=parse_optional_parameter)

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        require_features(x, self.type)
        *t, i = x.get_generic_entry().subscripts
        j, n = Index("j", i.axis), AxisLength.from_axis(i.axis)
        mean = scope.create_tensor(Role.MEAN, x.axes[:-1], is_stepwise=True)[*t]
        deviation = scope.create_tensor(Role.DEVIATION, x.axes[:-1], is_stepwise=True)[*t]
        normalized = scope.create_tensor(Role.NORMALIZED, x.axes, is_stepwise=True)[*t, i]
        gamma = 1 if self.gain is False else scope.create_parameter(Role.GAIN, (i.axis,))[i]
        beta = 0 if self.shift is False else scope.create_parameter(Role.SHIFT, (i.axis,))[i]
        variance = IndexSum((x[*t, j] - mean) ** 2, j) / n
        return (
            Equation(mean, IndexSum(x[*t, j], j) / n),
            Equation(deviation, sqrt(variance + Rational(to_fraction(self.epsilon)))),
            Equation(normalized, (x[*t, i] - mean) / deviation),
            Equation(scope.create_output(x.axes)[*t, i], normalized * gamma + beta),
        )
