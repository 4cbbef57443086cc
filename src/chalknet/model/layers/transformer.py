"""The transformer block, composed from attention, two dense layers, residuals and norms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar

from attrs import field, frozen

from chalknet.errors import ChalknetError
from chalknet.ir.axes import Index, Size
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Function
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.activation_formulas import parse_activation
from chalknet.model.activations import identity
from chalknet.model.data.values import ExactNumber
from chalknet.model.layers.attention import Attention
from chalknet.model.layers.base import Layer
from chalknet.model.layers.dense import build_affine_map
from chalknet.model.layers.fields import (
    OptionalParameter,
    Weights,
    parse_count,
    parse_epsilon,
    parse_flag,
    parse_optional_parameter,
    parse_size,
    parse_weights,
)
from chalknet.model.layers.layer_norm import LayerNorm
from chalknet.model.layers.residual import Residual
from chalknet.model.layers.scope import Scope
from chalknet.model.named_field import named_field
from chalknet.model.shapes import require_sequence


@frozen
class Transformer(Layer):
    """y = norm(x + attention(x)) and a = norm(y + dense(g(dense(y)))), with `hidden` units.

    With `norm_first`, each norm precedes its sublayer instead: y = x + attention(norm(x)).
    """

    type = "transformer"
    parameter_fields: ClassVar[dict[str, str]] = (
        Attention.parameter_fields | LayerNorm.parameter_fields
    )
    parts: ClassVar[dict[str, str]] = Attention.parts | {
        "up": "up",
        "down": "down",
        "att": "attention",
        "ff": "feed_forward",
    }
    input_kind = "sequence"

    hidden: Size = named_field(converter=parse_size)
    heads: int = named_field(default=1, converter=parse_count)
    activation: Function = field(default="relu", converter=parse_activation)  # type: ignore[assignment]
    causal: bool = named_field(default=False, converter=parse_flag)
    norm_first: bool = named_field(default=False, converter=parse_flag)
    epsilon: ExactNumber = field(default=1e-5, converter=parse_epsilon)
    weights: Weights = named_field(default=None, converter=parse_weights)
    bias: OptionalParameter = named_field(default=True, converter=parse_optional_parameter)
    gain: OptionalParameter = named_field(default=True, converter=parse_optional_parameter)
    shift: OptionalParameter = named_field(default=True, converter=parse_optional_parameter)

    @activation.validator
    def _require_elementwise(self, attribute: object, activation: Function) -> None:
        if activation.is_vector_valued:
            raise ChalknetError("a block's activation acts entry by entry. Use relu or gelu.")

    @property
    def function(self) -> Function:
        return identity()

    @property
    def attention(self) -> Attention:
        has_bias = self.bias is not False
        return Attention(self.heads, causal=self.causal, projected=True, bias=has_bias)

    @property
    def norm(self) -> LayerNorm:
        return LayerNorm(self.epsilon, self.gain is not False, self.shift is not False)

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        require_sequence(x, self.type)
        first = self._build_sublayer(self.attention.build_equations, x, scope, "att", False)
        second = self._build_sublayer(self._build_feed_forward, first[-1].tensor, scope, "ff", True)
        return (*first, *second)

    def _build_sublayer(
        self,
        build_branch: Callable[[Sequence[Tensor], Scope], Equations],
        x: Tensor,
        scope: Scope,
        part: str,
        defines_output: bool,
    ) -> Equations:
        """Return the equations of a branch, with its residual connection and its norm."""
        branch_scope = scope.with_output(Role.ACTIVATION, part)
        sum_scope = scope.nest(part, Role.RESIDUAL_SUM)
        norm_scope = scope.nest(part, Role.NORM_OUTPUT)
        if self.norm_first:
            norm = self.norm.build_equations([x], norm_scope)
            branch = build_branch([norm[-1].tensor], branch_scope)
            sum_scope = scope if defines_output else sum_scope
            return (*norm, *branch, *Residual().build_equations([branch[-1].tensor, x], sum_scope))
        branch = build_branch([x], branch_scope)
        residual = Residual().build_equations([branch[-1].tensor, x], sum_scope)
        norm_scope = norm_scope.with_output_of(scope) if defines_output else norm_scope
        return (*branch, *residual, *self.norm.build_equations([residual[-1].tensor], norm_scope))

    def _build_feed_forward(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        t, i = x.get_generic_entry().subscripts
        unit = Index("i", scope.create_axis("hidden", self.hidden))
        has_bias = self.bias is not False
        z = scope.create_tensor(Role.PRE_ACTIVATION, (t.axis, unit.axis), "up")
        a = scope.create_tensor(Role.ACTIVATION, z.axes, "up")
        output = scope.create_output(x.axes)
        return (
            Equation(z[t, unit], build_affine_map(x, (t,), (unit,), scope, has_bias, "up")),
            Equation(a[t, unit], self.activation(z[t, unit])),
            Equation(output[t, i], build_affine_map(a, (t,), (i,), scope, has_bias, "down")),
        )
