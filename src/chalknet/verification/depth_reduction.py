"""A shallower model with the same kinds of layers and connections, for the check's proofs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from attrs import evolve

from chalknet.ir.tensors import Tensor
from chalknet.model.layers.base import Layer
from chalknet.model.model import Model
from chalknet.model.node import Node
from chalknet.model.structure import is_unitwise
from chalknet.model.topology import Topology

MAX_TRUE_DEPTH = 8

#: Consecutive layers. They read only each other and the previous block's last layer.
_Block = list[Node]


def reduce_depth(model: Model) -> Model:
    """Shorten each run of similar blocks in a deep `model` to its first two and its last.

    So one block of the run still has similar blocks on both sides. In a chain, a block is a layer.
    """
    topology = Topology(model)
    if topology.shared_parameters or len(model.equations) <= 2 * MAX_TRUE_DEPTH:
        return model
    layers: list[Layer] = []
    for _, group in groupby(_split_into_blocks(model, topology), _get_signature):
        run = [[node.layer.without_values() for node in block] for block in group]
        if len(run) > 3:
            # The last block may read its predecessor by name.
            run[1][-1] = evolve(run[1][-1], name=run[-2][-1].name)
            del run[2:-1]
        layers += (layer for block in run for layer in block)
    if len(layers) == len(model.nodes):
        return model
    return evolve(model, layers=tuple(layers), examples=(), frozen=(), tied=(), output_shape=())


def _split_into_blocks(model: Model, topology: Topology) -> Iterator[_Block]:
    """End a block where no later layer, and no loss, reads an earlier result than its last."""

    def find_last_read(tensor: Tensor) -> int:
        if tensor in topology.loss_operands and tensor.layer:
            return len(model.nodes) + 1
        return max((int(node.number) for node in topology.get_readers(tensor)), default=0)

    block: _Block = []
    last_read = max(map(find_last_read, model.input_tensors))
    for node in model.nodes:
        block.append(node)
        if last_read <= node.number or node is model.nodes[-1]:
            yield block
            block = []
        last_read = max(last_read, find_last_read(node.output))


def _get_signature(block: _Block) -> list[tuple[object, ...]]:
    def describe_node(node: Node) -> tuple[object, ...]:
        offsets = [node.number - (tensor.layer or 0) for tensor in node.inputs]
        # A skip connection needs equal sizes at its ends, but a chain of dense layers doesn't.
        shapes = [tensor.shape for tensor in (*node.inputs, node.output)]
        if not is_unitwise(node):
            return evolve(node.layer.without_values(), name="", inputs=()), offsets, shapes
        roles = [tensor.role for tensor in node.parameters]
        return node.layer.type, node.activation, roles, offsets, shapes if block[1:] else None

    return list(map(describe_node, block))
