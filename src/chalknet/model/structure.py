"""Structural properties of a layer, which select the forms that are printed and verified for it.

A section's sentences hold only for the exact equations that they describe. So a layer has the kind
of a built-in layer if it has that layer's equations, whatever it calls itself, its indices and its
axes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import lru_cache

from attrs import fields
from sympy import Add, Basic, Mul

from chalknet.errors import ChalknetError
from chalknet.ir.axes import Axis, Index
from chalknet.ir.equations import Equations, get_free_tensors
from chalknet.ir.functions import Call, Function
from chalknet.ir.nodes import ExpressionNode, Payload, find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model import layers
from chalknet.model.activations import identity
from chalknet.model.layers.base import Layer
from chalknet.model.layers.scope import Scope
from chalknet.model.model import Model
from chalknet.model.node import Node

#: The layers that sections describe. Any other layer is compared with these.
_REFERENCE_CLASSES: set[type[Layer]] = {
    *(layers.Dense, layers.Activation, layers.Residual, layers.LayerNorm),
    *(layers.Conv1D, layers.Conv2D, layers.MaxPool, layers.AvgPool),
    *(layers.RNN, layers.GRU, layers.LSTM, layers.Attention, layers.Transformer),
    *(layers.Embedding, layers.Positions, layers.Flatten, layers.LastStep, layers.MeanStep),
    *(layers.Add, layers.Multiply, layers.Concat, layers.StopGradient, layers.Upsample),
}


def get_layer_kind(node: Node) -> str | None:
    """Return the `type` of the built-in layer that has the equations of `node`, or else None."""
    if type(node.layer) in _REFERENCE_CLASSES:
        return node.layer.type
    if len(set(node.inputs)) < len(node.inputs):
        return None
    base_layer = _convert_to_built_in_base(node.layer)
    return _match_equations(node.equations, node.inputs, node.function, base_layer)


def is_dense(node: Node) -> bool:
    """Return whether `node` computes z = W x + b and a = g(z) on a vector."""
    return get_layer_kind(node) == "dense" and len(node.input.axes) == 1


def is_unitwise(node: Node) -> bool:
    """Return whether `node` maps vectors to a vector, with one equation for each unit."""
    has_unit_equations = get_layer_kind(node) in ("dense", "activation", "stop_gradient")
    return bool(has_unit_equations or get_merge_kind(node)) and len(node.input.axes) == 1


def get_merge_kind(node: Node) -> str | None:
    """Return "add", "multiply" or "concat" if `node` joins branches. A residual layer adds."""
    kind = get_layer_kind(node)
    if kind == "residual":
        return "add"
    return kind if kind in ("add", "multiply", "concat") else None


def get_skip_source(node: Node) -> Tensor | None:
    """Return what `node` adds to the previous layer's output, if it is such a sum of two."""
    if get_merge_kind(node) != "add" or len(node.inputs) != 2:
        return None
    source, branch = sorted(node.inputs, key=lambda tensor: tensor.layer or 0)
    return source if source.layer != branch.layer == node.number - 1 else None


def is_sequential_unitwise(node: Node) -> bool:
    """Return whether `node` is a dense layer or an activation on the previous layer's vector."""
    is_unary = is_unitwise(node) and get_layer_kind(node) in ("dense", "activation")
    return is_unary and node.input.layer == node.number - 1


def has_only_unitwise_layers(model: Model) -> bool:
    """Return whether every result of `model` is a vector with one equation for each unit."""
    return all(map(is_unitwise, model.nodes))


def reads_input_as_subscript(node: Node) -> bool:
    """Return whether `node` looks up entries by its input, as in E[x[t], i]."""
    entries = (entry for _, value in node.equations for entry in find_nodes(value, Entry))
    subscripts = (subscript for entry in entries for subscript in entry.subscripts)
    return any(isinstance(s, Entry) and s.tensor == node.input for s in subscripts)


def _convert_to_built_in_base(layer: Layer) -> Layer | None:
    """Return an instance of the built-in class that `layer` extends, with the same settings."""
    base = next((cls for cls in type(layer).__mro__ if cls in _REFERENCE_CLASSES), None)
    if base is None:
        return None
    symbolic = layer.without_values()
    base_layer: Layer = base(**{f.alias: getattr(symbolic, f.name) for f in fields(base)})
    return base_layer


def _list_candidate_layers(equations: Equations, function: Function) -> Iterator[Layer]:
    """Yield the built-in layers whose settings follow from `equations` and the final `function`.

    The sections on the other layers print settings, such as a stride, from the layer's fields. So
    only a subclass can be of their kinds.
    """
    roles = {tensor.role for tensor in get_free_tensors(equations) if tensor.is_parameter}
    has_bias, has_recurrent_bias = Role.BIAS in roles, Role.RECURRENT_BIAS in roles
    output = equations[-1].tensor
    if not output.axes:
        return
    units = output.shape[-1]
    yield layers.Dense(units, function, bias=has_bias)
    yield layers.Activation(function)
    if function != identity():
        return
    yield from (layers.Residual(), layers.Positions())
    yield from (layers.Flatten(), layers.LastStep(), layers.MeanStep())
    if output.role is Role.HIDDEN_STATE:
        yield layers.GRU(units, bias=has_bias, recurrent_bias=has_recurrent_bias)
        yield layers.LSTM(units, bias=has_bias, recurrent_bias=has_recurrent_bias)
        value = equations[-1].value
        activation = value.function if isinstance(value, Call) else identity()
        yield layers.RNN(units, activation, bias=has_bias, recurrent_bias=has_recurrent_bias)


@lru_cache(maxsize=1 << 12)
def _match_equations(
    equations: Equations, inputs: tuple[Tensor, ...], function: Function, base_layer: Layer | None
) -> str | None:
    pattern = _build_pattern(equations, inputs)
    scope = Scope(equations[-1].tensor.layer)
    for candidate in filter(None, (base_layer, *_list_candidate_layers(equations, function))):
        if len(inputs) != (2 if isinstance(candidate, layers.Residual) else 1):
            continue
        try:
            candidate_equations = candidate.build_equations(inputs, scope)
        except ChalknetError:  # The candidate takes no inputs of these shapes.
            continue
        if _build_pattern(candidate_equations, inputs) == pattern:
            return candidate.type
    return None


def _build_pattern(equations: Equations, inputs: tuple[Tensor, ...]) -> list[Hashable]:
    """Return `equations` without the names of indices and axes, and without the order of terms."""

    def describe_value(value: object) -> object:
        if isinstance(value, Axis):
            return value.kind, value.first, value.size
        if isinstance(value, Tensor) and value not in inputs:
            axes = tuple(map(describe_value, value.axes))
            return value.role, value.part, value.kind, value.is_stepwise, axes
        return value

    def describe_expression(expression: Basic, indices: tuple[Index, ...]) -> Hashable:
        """`indices` are those in scope, innermost first. An index is known by its position."""
        if isinstance(expression, Index):
            position = indices.index(expression) if expression in indices else None
            return Index, position, describe_value(expression.axis)
        if isinstance(expression, Payload):
            return Payload, describe_value(expression.value)
        if isinstance(expression, ExpressionNode):
            indices = (*expression.bound_indices, *indices)
        arguments = [describe_expression(argument, indices) for argument in expression.args]
        if isinstance(expression, Add | Mul):
            return expression.func, frozenset(Counter(arguments).items())
        return (expression.func, *arguments) if arguments else expression

    return [describe_expression(side, e.indices) for e in equations for side in e]
