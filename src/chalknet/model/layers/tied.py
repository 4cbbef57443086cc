"""Another application of an earlier layer."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from chalknet.errors import ChalknetError
from chalknet.ir.equations import Equations
from chalknet.ir.tensors import Tensor
from chalknet.model.layers.base import Layer
from chalknet.model.layers.scope import Scope
from chalknet.model.named_field import named_field
from chalknet.model.text_fields import parse_text


@frozen
class Tied(Layer):
    """Applies the layer named `tied_to` again, with the same parameters."""

    type = "tied"

    tied_to: str = named_field(converter=parse_text)

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        # In a graph, the named layer builds the equations.
        raise ChalknetError("tied_to is empty. Give the name of an earlier layer.")
