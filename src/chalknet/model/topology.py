"""How a model's layers are connected, which decides what the notes may say about them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from chalknet.ir.equations import get_free_tensors
from chalknet.ir.tensors import Tensor
from chalknet.model.model import Model
from chalknet.model.node import Node
from chalknet.model.structure import get_layer_kind, get_merge_kind, is_dense, is_unitwise


class ResidualBlock(NamedTuple):
    """A sum of two paths from `source`: a branch, and a shortcut."""

    source: Tensor
    #: The last layer of the branch.
    branch: Node
    #: The linear layer on the shortcut, or None if the shortcut is the identity.
    projection: Node | None
    total: Node


def reads_previous_layer(node: Node) -> bool:
    """Return whether the previous layer's output, or in layer 1 an input, is all that it reads."""
    return [tensor.layer for tensor in node.inputs] == [node.number - 1]


class Topology:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._producers = {node.output: node for node in model.nodes}
        self._readers: dict[Tensor, list[Node]] = {}
        self._users: dict[Tensor, list[Node]] = {}
        for node in model.nodes:
            for tensor in dict.fromkeys(node.inputs):
                self._readers.setdefault(tensor, []).append(node)
            for parameter in node.parameters:
                self._users.setdefault(parameter, []).append(node)

    def get_readers(self, tensor: Tensor) -> list[Node]:
        """Return the layers that have `tensor` as an input."""
        return self._readers.get(tensor, [])

    def get_parameter_users(self, node: Node) -> list[Node]:
        """Return the layers that use any parameter of `node`, in order and with `node`."""
        users = {user.number: user for p in node.parameters for user in self._users[p]}
        return [users[number] for number in sorted(users)] or [node]

    def get_original(self, node: Node) -> Node:
        """Return the layer that `node` is tied to, or else `node`."""
        name = node.layer.tied_to
        return next(n for n in self._model.nodes if n.layer.name == name) if name else node

    @property
    def shared_parameters(self) -> list[Tensor]:
        """An imported layer may share only some of its parameters, without `tied_to`."""
        return [parameter for parameter, users in self._users.items() if len(users) > 1]

    @cached_property
    def loss_operands(self) -> set[Tensor]:
        """The layers' results that the loss reads, directly or through the output scaling."""
        equations = (e for term in self._model.loss_terms for e in term.equations)
        outputs = (node.output for node in self._model.graph.output_nodes)
        return {*get_free_tensors(equations), *outputs}

    def count_reads(self, tensor: Tensor) -> int:
        """Return the number of layers that read `tensor`, plus 1 if the loss does."""
        return len(self.get_readers(tensor)) + (tensor in self.loss_operands)

    @cached_property
    def is_chain(self) -> bool:
        """Whether one path leads from one input to the loss, and no two layers are tied."""
        model = self._model
        if len(model.input_tensors) > 1 or self.shared_parameters:
            return False
        if any(function.stops_gradient for function in model.functions):
            return False
        return all(reads_previous_layer(n) and self.count_reads(n.output) == 1 for n in model.nodes)

    @cached_property
    def is_dense_chain(self) -> bool:
        """Whether it is a chain of dense layers and activations on vectors."""
        return self.is_chain and all(map(is_unitwise, self._model.nodes))

    @cached_property
    def has_sequential_dense_layers(self) -> bool:
        """Whether each dense layer l reads a[l − 1], where a[0] is the only input."""
        dense_nodes = filter(is_dense, self._model.nodes)
        return len(self._model.input_tensors) == 1 and all(map(reads_previous_layer, dense_nodes))

    def find_descendants(self, tensor: Tensor) -> list[Node]:
        """Return the layers that depend on `tensor`, in order."""
        reached, descendants = {tensor}, []
        for node in self._model.nodes:
            if not reached.isdisjoint(node.inputs):
                reached.add(node.output)
                descendants.append(node)
        return descendants

    def find_ancestors(self, tensor: Tensor) -> set[Tensor]:
        """Return the inputs and the layers' outputs that `tensor` depends on, and itself."""
        ancestors, pending = set(), [tensor]
        while pending:
            if (current := pending.pop()) not in ancestors:
                ancestors.add(current)
                pending += self._producers[current].inputs if current in self._producers else ()
        return ancestors

    def select_nodes_before_only(self, predicate: Callable[[Node], bool]) -> list[Node]:
        """Return the layers that satisfy `predicate`, as do all layers that depend on them."""
        selected: dict[Tensor, Node] = {}
        for node in reversed(self._model.nodes):
            if predicate(node) and all(r.output in selected for r in self.get_readers(node.output)):
                selected[node.output] = node
        return list(selected.values())[::-1]

    def find_residual_blocks(self) -> Iterator[ResidualBlock]:
        for node in self._model.nodes:
            if get_merge_kind(node) != "add" or len(set(node.inputs)) != 2 or node.inputs[2:]:
                continue
            candidates = self._match_blocks(node)
            if block := min(candidates, key=lambda b: b.projection is not None, default=None):
                yield block

    def _match_blocks(self, total: Node) -> Iterator[ResidualBlock]:
        for shortcut, branch_output in (total.inputs, total.inputs[::-1]):
            if (branch := self._producers.get(branch_output)) is None:
                continue
            ancestors = self.find_ancestors(branch_output)
            projection = self._producers.get(shortcut)
            if shortcut in ancestors:
                yield ResidualBlock(shortcut, branch, None, total)
            elif projection and _is_linear(projection) and projection.input in ancestors:
                # Of two parallel linear layers, neither is a shortcut.
                is_parallel = _is_linear(branch) and branch.input == projection.input
                if not is_parallel:
                    yield ResidualBlock(projection.input, branch, projection, total)


def _is_linear(node: Node) -> bool:
    is_affine = get_layer_kind(node) in ("dense", "conv1d", "conv2d")
    return is_affine and node.function.name == "identity"
