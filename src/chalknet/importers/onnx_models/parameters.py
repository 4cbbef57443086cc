"""Which constants of an ONNX graph are weights and biases. The format does not mark them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from chalknet.importers.tracing.parameter_mapping import NamedArrays
from chalknet.importers.tracing.steps import Array, LinearStep
from chalknet.importers.tracing.traced_tensor import TracedTensor


class ParameterTracker:
    """Collects the stored tensors from which a layer's weights or bias are computed."""

    def __init__(self, replacements: NamedArrays) -> None:
        self.parameters: dict[str, Array] = {}
        self._replacements = replacements
        #: For each constant, the stored tensors that it is computed from, by their descriptions.
        self._dependencies: dict[str, dict[str, Array]] = {}

    def register_constant(self, name: str, array: Array) -> Array:
        """Return the value to use for the stored tensor `name`: `array`, or its replacement."""
        if not array.ndim or not _is_floating(array):
            return array
        description = f"the tensor {name!r}"
        widened = array if array.dtype == np.float64 else array.astype(np.float32)
        self._dependencies[name] = {description: widened}
        if description in self._replacements:
            return self._replacements[description].astype(widened.dtype)
        return array

    def record_node(self, node: NodeProto, inputs: Sequence[object], output: object) -> None:
        """Propagate dependencies through `node`, or record its constant inputs as parameters."""
        names = node.input[:1] if node.op_type == "CastLike" else node.input
        used = {k: array for name in names for k, array in self._dependencies.get(name, {}).items()}
        if isinstance(output, np.ndarray):
            if used and _is_floating(output):
                self._dependencies[node.output[0]] = used
        elif node.op_type in ("Gemm", "MatMul", "Conv") or _adds_bias(node, inputs):
            self.parameters |= used


def _is_floating(array: Array) -> bool:
    """bfloat16 and the 8-bit floats are extension types, whose `dtype.kind` is not "f"."""
    return "float" in array.dtype.name


def _adds_bias(node: NodeProto, inputs: Sequence[object]) -> bool:
    last_steps = (x.steps[-1] for x in inputs if isinstance(x, TracedTensor) and x.steps)
    return node.op_type == "Add" and any(isinstance(step, LinearStep) for step in last_steps)
