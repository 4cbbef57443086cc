"""Whether plain floats could decide one of a network's examples wrongly."""

from __future__ import annotations

import numpy as np

from chalknet.ir.equations import Equations
from chalknet.model.data.examples import stack_examples
from chalknet.model.data.named_values import bind_values, list_values
from chalknet.model.model import Model
from chalknet.passes.differentiation.executed_training import ExecutedTraining
from chalknet.passes.numerics.executed_form import get_executed_forward
from chalknet.passes.numerics.snapping import find_decisions
from chalknet.runtime.execution.batch import Batch
from chalknet.runtime.execution.executor import Executor
from chalknet.runtime.ties.tie_resolution import TieResolver, evaluate_breakpoint


def has_rounded_tie(model: Model, backward: bool) -> bool:
    """Whether an example is exactly on a discontinuity, and floats may miss it.

    With `backward`, every non-differentiable point counts.
    """
    examples = model.labelled_examples if backward else list(model.examples)
    if model.dtype or not model.has_all_values or not examples:
        return False
    backward_equations: Equations = ()
    if backward:
        backward_equations = ExecutedTraining.for_model(model).backward
    equations = (*get_executed_forward(model), *backward_equations)
    decisions = find_decisions(equations, jumps_only=not backward)
    if not decisions.tensors:
        return False
    x, y = stack_examples(examples)
    batch = Batch(bind_values(model.input_tensors, x), bind_values(model.target_tensors, y))
    executor = Executor(equations, model.require_values())
    decision_ids = [tensor.id for tensor in (*decisions.points, *decisions.pools)]
    with np.errstate(all="ignore"):
        plain = executor(batch.floats | batch.target_floats, decision_ids)
        resolved = TieResolver(model, executor, backward_equations)(batch)
    if any((plain[argmax.id] != resolved[argmax.id]).any() for argmax in decisions.pools):
        return True
    # Sums of short binary fractions are exact in any order; other sums depend on the order.
    operands = (*list_values(x), *executor.values.values())
    is_dyadic = all((v.floats * 1024 % 1 == 0).all() for v in operands)
    for tensor, points in decisions.points.items():
        for point in points:
            value = evaluate_breakpoint(point, batch.target_floats)
            is_tie = resolved[tensor.id] == value
            if is_dyadic:
                is_tie &= plain[tensor.id] != value
            if is_tie.any():
                return True
    return False
