"""The layers that turn an image or a sequence into one vector."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from chalknet.ir.axes import AxisLength
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.subscripts import FlatIndex
from chalknet.ir.sums import build_sum
from chalknet.ir.tensors import Tensor
from chalknet.model.layers.base import Layer
from chalknet.model.layers.scope import Scope
from chalknet.model.shapes import require_sequence


@frozen
class Flatten(Layer):
    """a[(i, r, s)] = x[i, r, s], in row-major order."""

    type = "flatten"
    input_kind = "grid"

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        entry = x.get_generic_entry()
        if len(x.axes) == 1:
            return (Equation(scope.create_output(x.axes)[entry.subscripts], entry),)
        units = scope.merge_axes("n", x.axes)
        a = scope.create_output((units,))
        return (Equation(a[FlatIndex.from_parts(units, *entry.subscripts)], entry),)


@frozen
class LastStep(Layer):
    """a[i] = x[T, i]"""

    type = "last_step"
    input_kind = "sequence"

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        require_sequence(x, self.type)
        t, i = x.get_generic_entry().subscripts
        return (Equation(scope.create_output((i.axis,))[i], x[AxisLength.from_axis(t.axis), i]),)


@frozen
class MeanStep(Layer):
    """a[i] = (1 / T) Σ_t x[t, i]"""

    type = "mean_step"
    input_kind = "sequence"

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        (x,) = inputs
        require_sequence(x, self.type)
        t, i = x.get_generic_entry().subscripts
        mean = build_sum(x[t, i], t) / AxisLength.from_axis(t.axis)
        return (Equation(scope.create_output((i.axis,))[i], mean),)
