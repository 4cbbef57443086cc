"""The simple RNN, the GRU and the LSTM, as PyTorch defines them. The first state is 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from attrs import field, frozen
from sympy import Expr

from chalknet.errors import ChalknetError
from chalknet.ir.axes import Index, Size
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Function
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.activation_formulas import parse_activation
from chalknet.model.activations import hyperbolic_tangent, identity, sigmoid
from chalknet.model.data.values import ExactArray
from chalknet.model.layers.base import Layer
from chalknet.model.layers.dense import build_affine_map
from chalknet.model.layers.fields import (
    OptionalParameter,
    Weights,
    parse_optional_parameter,
    parse_size,
    parse_weights,
)
from chalknet.model.layers.scope import Scope
from chalknet.model.named_field import named_field
from chalknet.model.shapes import require_sequence


@frozen
class Recurrent(Layer):
    """Maps a sequence to the hidden state h at every step.

    `weights` multiply the input, and `recurrent_weights` the previous state. `recurrent_bias` is
    PyTorch's second bias.
    """

    parameter_fields: ClassVar[dict[str, str]] = {
        Role.WEIGHT: "weights",
        Role.RECURRENT_WEIGHT: "recurrent_weights",
        Role.BIAS: "bias",
        Role.RECURRENT_BIAS: "recurrent_bias",
    }
    input_kind = "sequence"

    units: Size = named_field(converter=parse_size)

    @property
    def function(self) -> Function:
        return identity()


@frozen
class RNN(Recurrent):
    """h[t] = g(W x[t] + U h[t − 1] + b)"""

    type = "rnn"

    activation: Function = field(default="tanh", converter=parse_activation)  # type: ignore[assignment]
    weights: ExactArray | None = named_field(default=None, converter=parse_weights)
    recurrent_weights: ExactArray | None = named_field(default=None, converter=parse_weights)
    bias: ExactArray | bool = named_field(default=True, converter=parse_optional_parameter)
    recurrent_bias: ExactArray | bool = named_field(
        default=False, converter=parse_optional_parameter
    )

    @activation.validator
    def _require_elementwise(self, attribute: object, activation: Function) -> None:
        if activation.is_vector_valued:
            raise ChalknetError("a softmax can't be a state. Put it in a dense layer after this.")

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        cell = _Cell(self, inputs, scope)
        z = cell.get_entry(Role.PRE_ACTIVATION)
        return (
            Equation(z, cell.build_input_term() + cell.build_state_term()),
            Equation(cell.get_entry(Role.HIDDEN_STATE), self.activation(z)),
        )


@frozen
class GatedRecurrent(Recurrent):
    """Each parameter is a table with an entry for each gate, or PyTorch's stack of them all."""

    weights: Weights = named_field(default=None, converter=parse_weights)
    recurrent_weights: Weights = named_field(default=None, converter=parse_weights)
    bias: OptionalParameter = named_field(default=True, converter=parse_optional_parameter)
    recurrent_bias: OptionalParameter = named_field(
        default=False, converter=parse_optional_parameter
    )


@frozen
class GRU(GatedRecurrent):
    """h[t] = (1 − u) ⊙ h̃ + u ⊙ h[t − 1], where h̃ = tanh(W x[t] + b + r ⊙ U h[t − 1])."""

    type = "gru"
    parts: ClassVar[dict[str, str]] = {"r": "reset", "u": "update", "h": "candidate"}

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        cell = _Cell(self, inputs, scope)
        reset, update, candidate = (cell.get_entry(Role.GATE, part) for part in self.parts)
        recurrent_term = cell.get_entry(Role.RECURRENT_TERM)
        previous = cell.get_previous_entry(Role.HIDDEN_STATE)
        return (
            *cell.build_gate("r", sigmoid()),
            *cell.build_gate("u", sigmoid()),
            Equation(recurrent_term, cell.build_state_term("h")),
            *cell.build_gate("h", hyperbolic_tangent(), reset * recurrent_term),
            Equation(
                cell.get_entry(Role.HIDDEN_STATE), (1 - update) * candidate + update * previous
            ),
        )


@frozen
class LSTM(GatedRecurrent):
    """c[t] = f ⊙ c[t − 1] + i ⊙ c̃ and h[t] = o ⊙ tanh(c[t])."""

    type = "lstm"
    parts: ClassVar[dict[str, str]] = {"i": "input", "f": "forget", "c": "candidate", "o": "output"}

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        cell = _Cell(self, inputs, scope)
        tanh = hyperbolic_tangent()
        i, f, candidate, o = (cell.get_entry(Role.GATE, part) for part in self.parts)
        c = cell.get_entry(Role.CELL_STATE)
        return (
            *cell.build_gate("i", sigmoid()),
            *cell.build_gate("f", sigmoid()),
            *cell.build_gate("c", tanh),
            *cell.build_gate("o", sigmoid()),
            Equation(c, f * cell.get_previous_entry(Role.CELL_STATE) + i * candidate),
            Equation(cell.get_entry(Role.HIDDEN_STATE), o * tanh(c)),
        )


class _Cell:
    """Builds the entries and terms of a recurrent layer at step t and unit i."""

    def __init__(self, layer: RNN | GatedRecurrent, inputs: Sequence[Tensor], scope: Scope) -> None:
        (self.x,) = inputs
        require_sequence(self.x, layer.type)
        self.layer = layer
        self.scope = scope
        self.t = Index("t", self.x.axes[0])
        self.i = Index("i", scope.create_axis("n", layer.units))

    def get_entry(self, role: Role, part: str = "") -> Entry:
        tensor = self.scope.create_tensor(role, (self.t.axis, self.i.axis), part, is_stepwise=True)
        return tensor[self.t, self.i]

    def get_previous_entry(self, role: Role, unit: Index | None = None) -> Entry:
        return self.get_entry(role).tensor[self.t - 1, unit or self.i]

    def build_input_term(self, part: str = "") -> Expr:
        """Σ_j w[i, j] x[t, j] + b[i]"""
        has_bias = self.layer.bias is not False
        return build_affine_map(self.x, (self.t,), (self.i,), self.scope, has_bias, part)

    def build_state_term(self, part: str = "") -> Expr:
        """Σ_k U[i, k] h[t − 1, k] + b′[i]"""
        i, k = self.i, Index("k", self.i.axis)
        U = self.scope.create_parameter(Role.RECURRENT_WEIGHT, (i.axis, k.axis), part)
        b = self.scope.create_parameter(Role.RECURRENT_BIAS, (i.axis,), part)
        product = IndexSum(U[i, k] * self.get_previous_entry(Role.HIDDEN_STATE, k), k)
        return product if self.layer.recurrent_bias is False else product + b[i]

    def build_gate(
        self, part: str, function: Function, state_term: Expr | None = None
    ) -> Equations:
        if state_term is None:
            state_term = self.build_state_term(part)
        z = self.get_entry(Role.PRE_ACTIVATION, part)
        return (
            Equation(z, self.build_input_term(part) + state_term),
            Equation(self.get_entry(Role.GATE, part), function(z)),
        )
