"""The results of `Network.trace` and `Network.gradients`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from chalknet.ir.roles import Role
from chalknet.model.data.named_values import pack_results
from chalknet.model.model import Model
from chalknet.model.node import Node, get_intermediate_name
from chalknet.model.training.losses import COST
from chalknet.runtime.execution.backends import Array


class LayerValues(NamedTuple):
    #: None for a layer without a pre-activation.
    z: Array | None
    a: Array
    #: The layer's other intermediate results, such as "forget" or "scores".
    inner: dict[str, Array]

    @staticmethod
    def from_arrays(node: Node, arrays: Mapping[str, Array]) -> LayerValues:
        z = None
        inner = {}
        for tensor in (equation.tensor for equation in node.equations[:-1]):
            if tensor.role is Role.PRE_ACTIVATION and not tensor.part:
                z = arrays[tensor.id]
            else:
                inner[get_intermediate_name(node, tensor)] = arrays[tensor.id]
        return LayerValues(z, arrays[node.output.id], inner)


class Trace(NamedTuple):
    #: A tuple if the network has several outputs.
    output: Array
    layers: list[LayerValues]

    @staticmethod
    def from_arrays(model: Model, arrays: Mapping[str, Array]) -> Trace:
        layers = [LayerValues.from_arrays(node, arrays) for node in model.nodes]
        return Trace(pack_results([arrays[t.id] for t in model.output_tensors]), layers)


class Gradients(NamedTuple):
    #: The mean over the examples, plus the weight decay penalty.
    loss: Array
    #: By "W1", "b1" and so on, with one row per unit.
    gradients: dict[str, Array]
    #: Each example's ∂loss/∂z, by "z1" and so on.
    deltas: dict[str, Array]

    @staticmethod
    def from_arrays(model: Model, arrays: Mapping[str, Array]) -> Gradients:
        gradients = {
            key: arrays[tensor.derive_tensor(Role.GRADIENT).id]
            for key, tensor in model.differentiated_tensors.items()
        }
        deltas = {}
        for tensor in (equation.tensor for equation in model.equations):
            gradient_id = tensor.derive_tensor(Role.GRADIENT).id
            if tensor.role is Role.PRE_ACTIVATION and gradient_id in arrays:
                deltas[tensor.id] = arrays[gradient_id]
        return Gradients(arrays[COST.id][()], gradients, deltas)
