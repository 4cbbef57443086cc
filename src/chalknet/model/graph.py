"""The computation graph: nodes that may branch, join and share parameters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from chalknet.errors import ChalknetError
from chalknet.ir.equations import Equations
from chalknet.ir.program import Program
from chalknet.ir.tensors import Tensor
from chalknet.model.data.values import ExactArray
from chalknet.model.node import Node, get_parameter_label


@dataclass(frozen=True)
class Graph:
    """Nodes in evaluation order. An edge is a tensor that one node outputs and another reads."""

    inputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Tensor, ...]
    #: Equations that belong to no node, such as scalings, before and after those of the nodes.
    preprocessing: Equations = ()
    postprocessing: Equations = ()

    @cached_property
    def output_nodes(self) -> tuple[Node, ...]:
        """The node that computes each output, before any postprocessing."""
        sources = {e.tensor: e.operands for e in self.postprocessing}
        producers = {output: node for node in self.nodes for output in node.outputs}
        return tuple(
            next(producers[t] for t in sources.get(output, [output]) if t in producers)
            for output in self.outputs
        )

    @cached_property
    def parameters(self) -> tuple[Tensor, ...]:
        """Every parameter once, in order of first use."""
        return tuple(dict.fromkeys(p for node in self.nodes for p in node.parameters))

    def shares_parameters(self, node: Node) -> bool:
        """Whether another node binds one of the parameters of `node`."""
        others = (other for other in self.nodes if other is not node)
        return not set(node.parameters).isdisjoint(p for other in others for p in other.parameters)

    @cached_property
    def bound_tensors(self) -> tuple[Tensor, ...]:
        """The parameters, and the layers' constants."""
        return tuple(dict.fromkeys(t for node in self.nodes for _, t in node.parameter_bindings))

    @cached_property
    def parameter_values(self) -> dict[str, ExactArray]:
        """The values that the layers' fields give, by id. A symbolic array is absent."""
        values_by_id: dict[str, ExactArray] = {}
        for node in self.nodes:
            for slot, parameter in node.parameter_bindings:
                values = node.layer.get_values(slot)
                if values is None:
                    continue
                first_values = values_by_id.setdefault(parameter.id, values)
                if first_values is not values and first_values != values:
                    raise ChalknetError(
                        f"layer {node.number}: {slot} is tied to {get_parameter_label(parameter)}, "
                        "but has other values. Give the values once."
                    )
        return values_by_id

    @cached_property
    def program(self) -> Program:
        node_equations = (equation for node in self.nodes for equation in node.equations)
        equations = (*self.preprocessing, *node_equations, *self.postprocessing)
        return Program(self.inputs, self.parameters, equations, self.outputs)
