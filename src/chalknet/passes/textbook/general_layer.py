"""The general rule: a layer's equations, with symbols for its number and its sizes."""

from __future__ import annotations

from sympy import Symbol

from chalknet.ir.axes import Axis, Size
from chalknet.ir.equations import Equations
from chalknet.ir.functions import Function
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.layers.dense import Dense
from chalknet.model.layers.residual import Residual
from chalknet.model.layers.scope import Scope
from chalknet.model.model import Model
from chalknet.model.structure import get_skip_source, is_dense, is_sequential_unitwise
from chalknet.passes.differentiation.autodiff import derive_gradients
from chalknet.passes.rewrites import inline_equations

LAYER = Symbol("l", integer=True, positive=True)
#: In a graph, the layer whose output layer l reads.
SOURCE_LAYER = Symbol("p", integer=True, positive=True)


def get_width_symbol(layer: Size) -> Size:
    return Tensor.from_role(Role.LAYER_SIZE, layer)[()]


def _create_width_axis(layer: Size) -> Axis:
    return Axis(f"n{layer}", get_width_symbol(layer))


def build_general_layer(
    model: Model,
    number: Size = LAYER,
    function: Function | None = None,
    source_number: Size | None = None,
) -> Equations:
    """Return layer `number`, with the dense layers' activation if they share one, and else g.

    It reads the output of layer `source_number`, by default the layer before.
    """
    dense = [node for node in model.nodes if is_dense(node)]
    functions = {node.activation for node in dense}
    if function is None:
        function = functions.pop() if len(functions) == 1 else create_symbolic_activation(number)
    bias = any(node.find_tensor(Role.BIAS) for node in dense)
    source_number = number - 1 if source_number is None else source_number
    source = Tensor.from_role(Role.ACTIVATION, source_number, [_create_width_axis(source_number)])
    layer = Dense(get_width_symbol(number), function, bias=bias)
    return layer.build_equations([source], Scope(number))


def build_general_residuals(model: Model, number: Size = LAYER) -> dict[int, Equations]:
    """Return layer `number` as a residual sum, for each count of layers that `model` skips."""
    sources = ((node, get_skip_source(node)) for node in model.nodes)
    skip_counts = {node.number - 1 - (source.layer or 0) for node, source in sources if source}
    axes = [_create_width_axis(number)]
    rules = {}
    for skip_count in sorted(skip_counts):
        branch = Tensor.from_role(Role.ACTIVATION, number - 1, axes)
        source = Tensor.from_role(Role.ACTIVATION, number - 1 - skip_count, axes)
        rules[skip_count] = Residual(skip_count).build_equations([branch, source], Scope(number))
    return rules


def create_symbolic_activation(number: Size) -> Function:
    return Function("g", None, f"g of layer {number}", subscript=number)


def derive_general_backward(model: Model, number: Size = LAYER) -> tuple[Equations, Equations]:
    """Return layer `number` with the next layer's z, and the backward pass through those."""
    hidden_nodes = (n for n in model.nodes[:-1] if is_dense(n) or is_sequential_unitwise(n))
    activations = {node.activation for node in hidden_nodes}
    function = activations.pop() if len(activations) == 1 else None
    if function is None or function.is_vector_valued or function.name == "identity":
        function = create_symbolic_activation(number)
    layer = build_general_layer(model, number, function)
    forward = (*layer, build_general_layer(model, number + 1)[0])
    parameters = [operand for operand in layer[0].operands if operand.is_parameter]
    chain = derive_gradients(forward, parameters)[1:]
    return forward, inline_equations(chain, lambda e: e.tensor.root.role is Role.ACTIVATION)
