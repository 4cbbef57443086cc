"""The layer that cuts the gradient's path."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import stop_gradient
from chalknet.ir.tensors import Tensor
from chalknet.model.layers.base import Layer
from chalknet.model.layers.scope import Scope


@frozen
class StopGradient(Layer):
    """a[i] = sg(x[i]): the value of x, which backpropagation treats as a constant."""

    type = "stop_gradient"

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        a = scope.create_output(x.axes).get_generic_entry()
        return (Equation(a, stop_gradient()(x[a.subscripts])),)
