"""A node of the model's graph: a layer applied to tensors of known shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sympy import Expr

from chalknet.errors import ChalknetError, build_unknown_name_error, error_context
from chalknet.ir.axes import Size
from chalknet.ir.equations import Equation, Equations, get_free_tensors
from chalknet.ir.functions import Application, Function
from chalknet.ir.nodes import find_nodes, rewrite_bottom_up
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor, TensorKind
from chalknet.model.activations import identity
from chalknet.model.layers.base import Layer, ParameterSlot
from chalknet.model.layers.equations import EquationLayer
from chalknet.model.layers.scope import Scope
from chalknet.model.shapes import format_shape

_INTERMEDIATE_NAMES = {
    Role.QUERY: "queries",
    Role.KEY: "keys",
    Role.VALUE: "values",
    Role.SCORE: "scores",
    Role.ATTENTION_WEIGHT: "attention",
    Role.HEAD_OUTPUT: "heads",
    Role.CELL_STATE: "cell",
    Role.GATE: "",
}


class ParameterBinding(NamedTuple):
    slot: ParameterSlot
    parameter: Tensor


class Node(NamedTuple):
    id: str
    layer: Layer
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    #: Its parameters and constants, in the order of `Layer.get_sort_key`.
    #: Two nodes that bind one parameter id are tied.
    parameter_bindings: tuple[ParameterBinding, ...]
    equations: Equations
    #: The printed layer number.
    number: Size

    @property
    def input(self) -> Tensor:
        """The first input, which in a chain is the previous node's output."""
        return self.inputs[0]

    @property
    def output(self) -> Tensor:
        """The last output, which in a chain is the only one."""
        return self.outputs[-1]

    @property
    def parameters(self) -> list[Tensor]:
        return [tensor for _, tensor in self.parameter_bindings if tensor.is_parameter]

    @property
    def function(self) -> Function:
        """The activation that the node ends in."""
        value = self.equations[-1].value
        if isinstance(value, Application) and isinstance(value.argument, Entry):
            is_hidden_state = self.output.kind is TensorKind.STATE
            return identity() if is_hidden_state else value.function
        return self.layer.function

    @property
    def activation(self) -> Function:
        """The layer's activation setting. A typed layer has none, so its equations decide."""
        return self.function if isinstance(self.layer, EquationLayer) else self.layer.function

    @property
    def functions(self) -> list[Function]:
        """Every function that the equations apply, including a gate's sigmoid."""
        calls = (call for _, value in self.equations for call in find_nodes(value, Application))
        return list(dict.fromkeys(call.function for call in calls))

    def find_tensor(self, role: Role, part: str = "") -> Tensor | None:
        """Return the parameter or the defined tensor that has this role and part."""
        tensors = (*(equation.tensor for equation in self.equations), *self.parameters)
        return next((t for t in tensors if t.role is role and t.part == part), None)

    def extract_sublayer(self, equations: Equations) -> Node:
        """Return the node that consists of `equations`, a contiguous slice of this node's."""
        operands = get_free_tensors(equations)
        return self._replace(
            inputs=tuple(tensor for tensor in operands if not tensor.is_parameter),
            outputs=(equations[-1].tensor,),
            parameter_bindings=tuple(b for b in self.parameter_bindings if b.parameter in operands),
            equations=equations,
        )


def create_node(
    number: int,
    layer: Layer,
    inputs: Sequence[Tensor],
    shared_parameters: Mapping[str, Tensor] | None = None,
) -> Node:
    """Apply `layer` to `inputs`.

    `shared_parameters` binds slots, such as "weights" or "weights.forget", to the parameters of
    other nodes. Every other slot gets a new parameter.
    """
    with error_context(f"layer {number}"):
        equations = layer.build_equations(inputs, Scope(number))
        if len(equations) < layer.output_count:
            raise ChalknetError("an output has no equation. Return one from build_equations.")
        outputs = tuple(equation.tensor for equation in equations[-layer.output_count :])
        bindings = _bind_new_parameters(layer, equations)
        node_id = f"{layer.type}{number}"
        node = Node(node_id, layer, tuple(inputs), outputs, bindings, equations, number)
        for slot_name, parameter in (shared_parameters or {}).items():
            node = rebind_slot(node, slot_name, parameter)
    return node


def _bind_new_parameters(layer: Layer, equations: Equations) -> tuple[ParameterBinding, ...]:
    kinds = (TensorKind.PARAMETER, TensorKind.CONSTANT)
    parameters = [tensor for tensor in get_free_tensors(equations) if tensor.kind in kinds]
    bindings = [ParameterBinding(layer.get_slot(parameter), parameter) for parameter in parameters]
    bindings.sort(key=lambda binding: layer.get_sort_key(binding.parameter))
    if len(dict(bindings)) < len(bindings):
        raise ChalknetError("two parameters have the same field. List their parts in parts.")
    return tuple(bindings)


def rebind_slot(node: Node, slot_name: str, shared: Tensor) -> Node:
    parameters = {str(slot): parameter for slot, parameter in node.parameter_bindings}
    if slot_name not in parameters:
        raise build_unknown_name_error("parameter slot", slot_name, parameters)
    replaced = parameters[slot_name]
    if replaced.shape != shared.shape:
        raise ChalknetError(
            f"{slot_name} has the shape {format_shape(replaced.shape)}, but "
            f"{get_parameter_label(shared)} has {format_shape(shared.shape)}. "
            "Tie parameters of the same shape."
        )

    def replace_entry(expression: Expr) -> Expr | None:
        if isinstance(expression, Entry) and expression.tensor == replaced:
            return shared[expression.subscripts]
        return None

    return node._replace(
        equations=tuple(
            Equation(target, rewrite_bottom_up(value, replace_entry))
            for target, value in node.equations
        ),
        parameter_bindings=tuple(
            ParameterBinding(slot, shared if parameter == replaced else parameter)
            for slot, parameter in node.parameter_bindings
        ),
    )


def get_parameter_label(parameter: Tensor) -> str:
    """Return the name by which users know `parameter`: W1, b1, U_f2."""
    if parameter.symbol:
        return f"{parameter.symbol}{parameter.layer}"
    if parameter.role is Role.CUSTOM:
        part_suffix = f"_{parameter.part}" if parameter.part else ""
        return f"{parameter.stem}{part_suffix}{parameter.layer}"
    if parameter.role is Role.WEIGHT:
        return parameter.id[0].upper() + parameter.id[1:]
    return parameter.id


def get_intermediate_name(node: Node, tensor: Tensor) -> str:
    """Return the name by which users know `tensor`: "forget", "scores", "mean_attention"."""
    role_name = _INTERMEDIATE_NAMES.get(tensor.role, tensor.stem)
    return "_".join(filter(None, (role_name, node.layer.parts.get(tensor.part, ""))))


def find_softmax_nodes(nodes: Iterable[Node]) -> list[Node]:
    """Return the last node with a softmax, and the last with a log-softmax, where they exist."""
    last_by_function = {node.activation: node for node in nodes}
    return [node for function, node in last_by_function.items() if function.is_vector_valued]


def count_elements(tensor: Tensor) -> Size:
    return math.prod(tensor.shape)
