"""Refuses training that would leave parameters unchanged without the user's having chosen so."""

from __future__ import annotations

from sympy import Expr

from chalknet.errors import ChalknetError, abbreviate_list
from chalknet.ir.functions import Call
from chalknet.ir.nodes import find_nodes
from chalknet.model.layers.equations import EquationLayer
from chalknet.model.node import get_parameter_label
from chalknet.passes.differentiation.autodiff import (
    find_reachable_tensors,
    has_zero_derivative,
    is_stop_gradient,
)
from chalknet.passes.differentiation.training import TrainingEquations


def require_nonzero_gradients(training: TrainingEquations) -> None:
    """Raise if a built-in layer's flat activation cuts off a trainable parameter, or none learns.

    Typed equations may have a step or a condition on purpose, as a hard gate does.
    """
    if training.is_perceptron:
        return
    model = training.model
    forward = (*model.equations, *training.costs[:-1])  # Without the weight decay.
    built_in = (node for node in model.nodes if not isinstance(node.layer, EquationLayer))
    calls = (c for node in built_in for e in node.equations for c in find_nodes(e.value, Call))
    flat_calls = set(filter(has_zero_derivative, calls))

    def is_barrier(node: Expr) -> bool:
        return node in flat_calls or is_stop_gradient(node)

    blocked = find_reachable_tensors(forward, is_stop_gradient)
    blocked -= find_reachable_tensors(forward, is_barrier)
    if labels := [get_parameter_label(p) for p in model.trainable_parameters if p in blocked]:
        raise ChalknetError(
            f"no gradient reaches {abbreviate_list(labels)}: each path to the loss passes through "
            "an activation that is flat on both sides of its jump. Use a sigmoid or tanh instead, "
            "or freeze those parameters."
        )
    if find_reachable_tensors(forward, has_zero_derivative).isdisjoint(model.trainable_parameters):
        raise ChalknetError(
            "no gradient reaches any trainable parameter, so nothing can learn. Look for a "
            "stop-gradient, a step or a condition between the parameters and the loss."
        )
