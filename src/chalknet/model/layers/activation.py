"""An activation as a layer of its own."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import field, frozen

from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Function
from chalknet.ir.tensors import Tensor
from chalknet.model.activation_formulas import parse_activation
from chalknet.model.layers.base import Layer
from chalknet.model.layers.scope import Scope
from chalknet.model.shapes import require_features


@frozen
class Activation(Layer):
    """a[i] = g(x[i]), with no parameters."""

    type = "activation"

    activation: Function = field(converter=parse_activation)

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        if self.activation.is_vector_valued:
            require_features(x, "a softmax")
        a = scope.create_output(x.axes, x.is_stepwise).get_generic_entry()
        last_index = a.subscripts[-1] if a.subscripts else None
        return (Equation(a, self.activation(x[a.subscripts], along=last_index)),)
