"""Embeddings: a row of a table for each token, and one for each position in the sequence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from attrs import frozen

from chalknet.errors import ChalknetError
from chalknet.ir.axes import Axis, Index, Size
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.data.values import ExactArray
from chalknet.model.layers.base import Layer
from chalknet.model.layers.fields import parse_count, parse_size, parse_weights
from chalknet.model.layers.scope import Scope
from chalknet.model.named_field import named_field
from chalknet.model.shapes import get_data_kind, require_sequence


@frozen
class Embedding(Layer):
    """a[t, i] = E[x[t], i]. The ids x[t] count from 0, and `weights` has a row for each."""

    type = "embedding"
    parameter_fields: ClassVar[dict[str, str]] = {Role.EMBEDDING: "weights"}
    input_kind = "tokens"

    tokens: int = named_field(converter=parse_count)
    units: Size = named_field(converter=parse_size)
    weights: ExactArray | None = named_field(default=None, converter=parse_weights)

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        if x.role is not Role.INPUT or get_data_kind(x) != "tokens":
            raise ChalknetError(
                "an embedding reads the input's token ids as they are. Make it the first layer, "
                "with inputs as the number of tokens in one example, and no input_scaling."
            )
        t, i = Index("t", x.axes[0]), Index("i", scope.create_axis("n", self.units))
        # An axis is known by its name, and a graph may have several vocabularies.
        axis_name = "last_id" if scope.number == 1 else f"last_id{scope.number}"
        token_ids = Axis(axis_name, self.tokens - 1, "token", first=0)
        table = scope.create_parameter(Role.EMBEDDING, (token_ids, i.axis))
        return (Equation(scope.create_output((t.axis, i.axis))[t, i], table[x[t], i]),)


@frozen
class Positions(Layer):
    """a[t, i] = x[t, i] + E[t, i]: a positional encoding, with a row of `weights` for each step."""

    type = "positions"
    parameter_fields: ClassVar[dict[str, str]] = {Role.EMBEDDING: "weights"}
    input_kind = "sequence"

    weights: ExactArray | None = named_field(default=None, converter=parse_weights)

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        require_sequence(x, self.type)
        t, i = x.get_generic_entry().subscripts
        table = scope.create_parameter(Role.EMBEDDING, x.axes, part="pos")
        return (Equation(scope.create_output(x.axes)[t, i], x[t, i] + table[t, i]),)
