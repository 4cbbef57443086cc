"""One layer of each type in isolation, which a lesson explains before it assembles the network."""

from __future__ import annotations

from chalknet.ir.equations import Equations
from chalknet.ir.roles import Role
from chalknet.ir.selection import IndexMax
from chalknet.ir.tensors import Tensor, TensorKind
from chalknet.model.layers.equations import EquationLayer
from chalknet.model.model import Model
from chalknet.model.node import Node
from chalknet.model.structure import get_layer_kind, is_unitwise, reads_input_as_subscript
from chalknet.passes.differentiation.training import derive_vjp
from chalknet.passes.rewrites import inline_equations

_CONVOLUTION_TYPES = {"conv1d", "conv2d"}
_RECURRENT_TYPES = {"rnn", "gru", "lstm"}
#: The layer types whose own sections print all their equations.
TYPES_WITH_SECTIONS = {
    *_CONVOLUTION_TYPES,
    *_RECURRENT_TYPES,
    *("max_pool", "avg_pool", "attention", "layer_norm", "embedding", "positions"),
    *("residual", "flatten", "last_step", "mean_step"),
}
#: The first family that has one of a network's layer types names its architecture.
_TYPES_BY_FAMILY = {
    "transformer": {"transformer"},
    "attention": {"attention"},
    "recurrent": _RECURRENT_TYPES,
    "convolutional": _CONVOLUTION_TYPES,
}
_INLINED_ROLES = (Role.PRE_ACTIVATION, Role.RECURRENT_TERM, Role.SCORE, Role.ATTENTION_WEIGHT)


def find_representative_layers(model: Model) -> dict[str, Node]:
    """Return the first node of each kind. A transformer block counts as its sublayers."""
    nodes: dict[str, Node] = {}
    for node in model.nodes:
        kind = get_layer_kind(node) or f"{node.layer.type} layer"
        if kind == "transformer":
            nodes.setdefault("attention", _extract_sublayer(node, Role.QUERY, {Role.ACTIVATION}))
            norm_outputs = {Role.NORM_OUTPUT, Role.ACTIVATION}
            nodes.setdefault("layer_norm", _extract_sublayer(node, Role.MEAN, norm_outputs))
        elif kind == "attention" and len(set(node.inputs)) > 1:
            nodes.setdefault("cross_attention", node)
        elif is_typed(node):
            if find_layers_like(model, node)[0] is node:
                nodes[f"{kind} {node.number}"] = node
        elif kind not in ("dense", "activation", "residual", "add", "multiply"):
            nodes.setdefault("convolution" if kind in _CONVOLUTION_TYPES else kind, node)
    return nodes


def is_typed(node: Node) -> bool:
    """Return whether a user wrote the equations of `node`, and they are no built-in layer's."""
    tensors = (*(t for _, t in node.parameter_bindings), *(e.tensor for e in node.equations))
    has_own_names = any(tensor.role is Role.CUSTOM for tensor in tensors)
    return (has_own_names or isinstance(node.layer, EquationLayer)) and not get_layer_kind(node)


def has_printed_jacobian(model: Model) -> bool:
    """Return whether every layer is unitwise, or typed with only vectors and scalars as results.

    A recurrence has no Jacobian in closed form, and a maximum along an index has no matrix form.
    """
    return has_only_vector_layers(model) and all(
        len(equation.tensor.axes) <= 1
        and equation.tensor.kind is not TensorKind.STATE
        and not equation.value.has(IndexMax)
        for node in filter(is_typed, model.nodes)
        for equation in node.equations
    )


def has_only_vector_layers(model: Model) -> bool:
    """Return whether every layer is unitwise or typed, and reads and gives only vectors."""
    return all(
        is_unitwise(node)
        or (is_typed(node) and all(len(t.axes) == 1 for t in (*node.inputs, node.output)))
        for node in model.nodes
    )


def find_layers_like(model: Model, node: Node) -> list[Node]:
    """Return the nodes with the definition of `node`, which is among them, at whatever sizes."""

    def get_definition(other: Node) -> tuple[object, ...]:
        layer = other.layer
        text = layer.equations if isinstance(layer, EquationLayer) else type(layer)
        return text, [(slot, len(t.axes)) for slot, t in other.parameter_bindings]

    definition = get_definition(node)
    return [other for other in model.nodes if get_definition(other) == definition]


def get_architecture_family(model: Model) -> str:
    types = set(map(get_layer_kind, model.nodes))
    return next((name for name, members in _TYPES_BY_FAMILY.items() if members & types), "other")


def _extract_sublayer(node: Node, first_role: Role, last_roles: set[Role]) -> Node:
    """Return `node` with only its equations from `first_role` to the next of `last_roles`."""
    roles = [equation.tensor.role for equation in node.equations]
    start = roles.index(first_role)
    end = next(line for line in range(start, len(roles)) if roles[line] in last_roles)
    equations = node.equations[start : end + 1]
    return node.extract_sublayer(equations)


def inline_intermediates(node: Node) -> Equations:
    """Return each gate as one equation, and attention as softmax(Q Kᵀ / √d) V."""
    return inline_equations(node.equations, lambda equation: equation.tensor.role in _INLINED_ROLES)


def get_differentiable_inputs(node: Node) -> list[Tensor]:
    """Return the parameters, and the inputs unless they hold token ids."""
    if reads_input_as_subscript(node):
        return list(node.parameters)
    return [*node.parameters, *dict.fromkeys(node.inputs)]


def derive_layer_backward(node: Node) -> Equations:
    return derive_vjp(node.equations, get_differentiable_inputs(node))
