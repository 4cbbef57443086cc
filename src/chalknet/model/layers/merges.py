"""The layers that join branches of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import sympy
from attrs import frozen

from chalknet.errors import ChalknetError
from chalknet.ir.concatenation import list_segment_subscripts
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.layers.base import Layer
from chalknet.model.layers.scope import Scope
from chalknet.model.shapes import format_shape, get_data_kind, require_data_kind


@frozen
class Merge(Layer):
    min_input_count = 2
    max_input_count = None


@frozen
class Add(Merge):
    """a[i] = x[i] + y[i] + …"""

    type = "add"

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        a, operands = _align_entries(inputs, scope)
        return (Equation(a, sympy.Add(*operands)),)


@frozen
class Multiply(Merge):
    """a[i] = x[i] · y[i] · …"""

    type = "multiply"

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        a, operands = _align_entries(inputs, scope)
        return (Equation(a, sympy.Mul(*operands)),)


@frozen
class Concat(Merge):
    """a = [x; y; …], along the features of vectors and sequences, or the channels of images."""

    type = "concat"

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        # A scalar is joined as a vector of one entry.
        promotions = {
            x: _promote_scalar(x, number, scope) for number, x in enumerate(inputs, 1) if not x.axes
        }
        inputs = [promotions[x].tensor if x in promotions else x for x in inputs]
        for x in inputs:
            requirement = "concat takes scalars, vectors, sequences or the channels of images"
            require_data_kind(x, ["vector", "sequence", "image"], requirement, "Give it an axis.")
        n = int(get_data_kind(inputs[0]) == "sequence")
        if len({(get_data_kind(x), x.shape[:n], x.shape[n + 1 :]) for x in inputs}) > 1:
            raise ChalknetError(
                f"the inputs have the shapes {_describe_shapes(inputs)}. They may differ only in "
                "their numbers of features or channels."
            )
        axes = list(inputs[0].axes)
        axes[n] = scope.concatenate_axes("n", [x.axes[n] for x in inputs])
        a = scope.create_output(axes).get_generic_entry()
        before, index, after = a.subscripts[:n], a.subscripts[n], a.subscripts[n + 1 :]
        pairs = zip(inputs, list_segment_subscripts(index), strict=True)
        value = sympy.Add(*(x[*before, k, *after] for x, k in pairs))
        return (*promotions.values(), Equation(a, value))


def _promote_scalar(scalar: Tensor, number: int, scope: Scope) -> Equation:
    vector = scope.create_tensor(f"vector{number}", [scope.create_axis(f"n_part{number}_", 1)])
    vector = replace(vector, symbol=f"{scalar.symbol or 'u'}_tilde")
    return Equation(vector.get_generic_entry(), scalar[()])


def _describe_shapes(tensors: Sequence[Tensor]) -> str:
    return " and ".join(f"{format_shape(t.shape)} ({get_data_kind(t)})" for t in tensors)


def _align_entries(inputs: Sequence[Tensor], scope: Scope) -> tuple[Entry, list[Entry]]:
    """Return an entry of the output, and the entry of each input at the same position."""
    if len({(tensor.shape, get_data_kind(tensor)) for tensor in inputs}) > 1:
        shapes = _describe_shapes(inputs)
        raise ChalknetError(f"the inputs have the shapes {shapes}. Give them the same shape.")
    a = scope.create_output(inputs[0].axes).get_generic_entry()
    return a, [tensor[a.subscripts] for tensor in inputs]
