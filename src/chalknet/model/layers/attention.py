"""Scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from attrs import field, frozen
from sympy import Rational, sqrt

from chalknet.errors import ChalknetError
from chalknet.ir.axes import AxisLength, Index, Size
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.roles import Role
from chalknet.ir.selection import CausalMask
from chalknet.ir.subscripts import FlatIndex
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Tensor
from chalknet.model.activations import softmax
from chalknet.model.data.frozen_mapping import FrozenMapping
from chalknet.model.data.values import ExactNumber, parse_optional_positive, to_fraction
from chalknet.model.layers.base import Layer
from chalknet.model.layers.dense import build_affine_map
from chalknet.model.layers.fields import (
    OptionalParameter,
    Weights,
    parse_count,
    parse_flag,
    parse_optional_parameter,
    parse_size,
    parse_weights,
)
from chalknet.model.layers.scope import Scope
from chalknet.model.named_field import named_field
from chalknet.model.shapes import require_sequence


def _parse_head_size(value: object) -> Size | None:
    return None if value is None else parse_size(value, "size")


def _parse_projected(value: object) -> bool | None:
    return None if value is None else parse_flag(value, "projected")


@frozen
class Attention(Layer):
    """For each head, softmax(Q Kᵀ / √d) V, where Q, K and V are projections of the input.

    `size` is d; by default the heads divide the input's features. `scale` replaces 1/√d.
    Several heads are concatenated, and by default `projected` back to the input's width.
    With two inputs, the second gives the keys and the values. With three, the third the values.
    """

    type = "attention"
    parameter_fields: ClassVar[dict[str, str]] = {Role.WEIGHT: "weights", Role.BIAS: "bias"}
    parts: ClassVar[dict[str, str]] = {"q": "query", "k": "key", "v": "value", "o": "output"}
    input_kind = "sequence"
    max_input_count = 3

    heads: int = named_field(default=1, converter=parse_count)
    size: Size | None = field(default=None, converter=_parse_head_size)
    causal: bool = named_field(default=False, converter=parse_flag)
    scale: ExactNumber | None = named_field(default=None, converter=parse_optional_positive)
    projected: bool | None = field(default=None, converter=_parse_projected)
    weights: Weights = named_field(default=None, converter=parse_weights)
    bias: OptionalParameter = named_field(default=False, converter=parse_optional_parameter)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        # Equivalent layers must compare equal, and be saved alike.
        has_output_weights = isinstance(self.weights, FrozenMapping) and "output" in self.weights
        if self.projected is None and (self.heads > 1 or has_output_weights):
            object.__setattr__(self, "projected", True)
        elif self.projected is False and self.heads == 1:
            object.__setattr__(self, "projected", None)

    def _get_head_size(self, feature_count: Size) -> Size:
        if self.size or self.heads == 1:
            return self.size or feature_count
        if not isinstance(feature_count, int) or feature_count % self.heads:
            raise ChalknetError(
                f"{self.heads} heads can't share {feature_count} features evenly. "
                "Choose a number of heads that divides them."
            )
        return feature_count // self.heads

    def assign_inputs(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sequences that the queries, the keys and the values are projections of."""
        for x in inputs:
            require_sequence(x, self.type)
        queries, keys, values = inputs[0], inputs[:2][-1], inputs[-1]
        if keys.shape[0] != values.shape[0]:
            raise ChalknetError(
                f"the keys have {keys.shape[0]} steps, but the values have {values.shape[0]}. "
                "Give the inputs in the order query, key, value, with a value for each key."
            )
        if self.causal and queries.shape[0] != keys.shape[0]:
            raise ChalknetError(
                f"causal needs a key for each query, but the queries have {queries.shape[0]} "
                f"steps and the keys have {keys.shape[0]}. Remove causal."
            )
        return queries, keys, values

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        x, key_source, value_source = self.assign_inputs(inputs)
        steps, features = x.axes
        t, u = Index("t", steps), Index("u", key_source.axes[0])
        key_step = Index("t", u.axis)
        i = Index("i", scope.create_axis("size", self._get_head_size(features.last)))
        # A single head has no head axis.
        head_axes = (scope.create_axis("heads", self.heads, "head"),) if self.heads > 1 else ()
        h = [Index("h", axis) for axis in head_axes]
        has_bias = self.bias is not False

        q = scope.create_tensor(Role.QUERY, (*head_axes, steps, i.axis))
        k = scope.create_tensor(Role.KEY, (*head_axes, u.axis, i.axis))
        v = scope.create_tensor(Role.VALUE, k.axes)
        s = scope.create_tensor(Role.SCORE, (*head_axes, steps, u.axis))
        p = scope.create_tensor(Role.ATTENTION_WEIGHT, s.axes)
        scale = 1 / sqrt(AxisLength.from_axis(i.axis))
        if self.scale:
            scale = Rational(to_fraction(self.scale))
        mask = CausalMask(t, u) if self.causal else 0

        def build_projection(target: Tensor, source: Tensor, step: Index, part: str) -> Equation:
            value = build_affine_map(source, (step,), (*h, i), scope, has_bias, part)
            return Equation(target[*h, step, i], value)

        equations = [
            build_projection(q, x, t, "q"),
            build_projection(k, key_source, key_step, "k"),
            build_projection(v, value_source, key_step, "v"),
            Equation(s[*h, t, u], scale * IndexSum(q[*h, t, i] * k[*h, u, i], i)),
            Equation(p[*h, t, u], softmax()(s[*h, t, u] + mask, along=u)),
        ]

        is_output = not h and not self.projected
        o = (
            scope.create_output(q.axes)
            if is_output
            else scope.create_tensor(Role.HEAD_OUTPUT, q.axes)
        )
        equations.append(Equation(o[*h, t, i], IndexSum(p[*h, t, u] * v[*h, u, i], u)))
        if h:
            merged = scope.merge_axes("all_heads", (*head_axes, i.axis))
            if self.projected:
                joined = scope.create_tensor(Role.CONCATENATED_HEADS, (steps, merged))
            else:
                joined = scope.create_output((steps, merged))
            equations.append(Equation(joined[t, FlatIndex.from_parts(merged, *h, i)], o[*h, t, i]))
        if self.projected:
            unit = Index("i", features)
            projection = build_affine_map(equations[-1].tensor, (t,), (unit,), scope, has_bias, "o")
            equations.append(Equation(scope.create_output(x.axes)[t, unit], projection))
        return tuple(equations)
