"""Seeded initialization of the parameters that have no values."""

from __future__ import annotations

import math
from numbers import Integral

import numpy as np

from chalknet import limits
from chalknet.errors import ChalknetError, quote_value
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.data.values import ExactArray
from chalknet.model.graph import Graph
from chalknet.model.node import Node, count_elements


def sample_missing_parameters(graph: Graph, seed: int) -> dict[str, ExactArray]:
    """Return values, by id, for each parameter of `graph` that has none."""
    if isinstance(seed, bool) or not isinstance(seed, Integral) or seed < 0:
        raise ChalknetError(f"the seed is {quote_value(seed)}. Give a whole number from 0.")
    missing = {
        parameter: node
        for node in reversed(graph.nodes)  # A tied parameter follows its first layer.
        for _, parameter in node.parameter_bindings
        if parameter.id not in graph.parameter_values
    }
    counts = (count_elements(p) for node in missing.values() for _, p in node.parameter_bindings)
    if not all(isinstance(count, int) for count in counts):
        raise ChalknetError("a size is a letter, so no numbers can be drawn. Give a number.")
    limits.INITIALIZED_PARAMETERS.enforce(sum(map(count_elements, missing)))
    return {p.id: _sample_parameter(p, node, int(seed)) for p, node in missing.items()}


def _sample_parameter(parameter: Tensor, node: Node, seed: int) -> ExactArray:
    """Sample short, nonzero decimals within ±min(1, √(6 / fan-in)); half of that for a bias."""
    weights = parameter if parameter.is_weight else node.find_tensor(Role.WEIGHT, parameter.part)
    bound = min(1, math.sqrt(6 / _get_fan_in(weights)))
    if not parameter.is_weight:
        bound /= 2
    denominator = 10 ** math.ceil(math.log10(20 / bound))
    # Each parameter has its own stream, so that giving one's values doesn't change the others.
    generator = np.random.default_rng([seed, *parameter.id.encode()])
    uniform = generator.uniform(-bound * denominator, bound * denominator, parameter.shape)
    numerators = np.copysign(np.ceil(abs(uniform)), uniform)
    if parameter.role is Role.GAIN:
        numerators += denominator
    return ExactArray(np.asarray(numerators / denominator))


def _get_fan_in(weights: Tensor | None) -> int:
    if weights is None or weights.role is Role.EMBEDDING:
        return 1
    output_rank = 2 if weights.axes[0].kind == "head" else 1
    return int(math.prod(weights.shape[output_rank:]))
