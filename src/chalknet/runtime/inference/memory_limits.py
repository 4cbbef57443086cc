"""The limits on one example's forward pass, enforced before anything is allocated."""

from __future__ import annotations

import math

from chalknet import limits
from chalknet.ir.axes import Index
from chalknet.ir.nodes import find_nodes
from chalknet.ir.tensors import Entry
from chalknet.model.model import Model
from chalknet.model.node import count_elements
from chalknet.passes.unroll import count_expression_terms


def enforce_memory_limits(model: Model) -> None:
    """A trace keeps every result, and one layer at a time holds a copy of all its windows."""
    tensors = [equation.tensor for equation in model.equations]
    values = [equation.value for equation in model.equations]
    entries = (entry for value in values for entry in find_nodes(value, Entry))
    gathered_count = max((_count_reads(e) for e in entries if not e.tensor.is_parameter), default=0)
    stored_count = sum(map(count_elements, (*model.program.inputs, *tensors)))
    limits.FORWARD_PASS_ELEMENTS.enforce(stored_count + gathered_count)
    limits.NEURON_TERMS.enforce(max(map(count_expression_terms, values)))
    step_counts = (axis.last for tensor in tensors for axis in tensor.axes if axis.kind == "step")
    limits.SEQUENCE_LENGTH.enforce(max(step_counts, default=0))


def _count_reads(entry: Entry) -> int:
    """Return the number of combinations of the indices in `entry`."""
    return int(math.prod(index.axis.size for index in find_nodes(entry, Index)))
