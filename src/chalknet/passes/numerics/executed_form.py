"""The equations that run in floats. They equal the printed ones in exact arithmetic."""

from __future__ import annotations

from chalknet.ir.equations import Equations, eliminate_dead_code
from chalknet.model.model import Model
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.numerics.branch_operands import extract_branch_operands
from chalknet.passes.numerics.exponentials import stabilize_exponentials


def derive_executed_form(equations: Equations, preceding: Equations = ()) -> Equations:
    """Prepare `equations` for snapping, and avoid overflow. Built-in layers need neither.

    `preceding` is the executed form of the equations that they read.
    """
    return stabilize_exponentials(extract_branch_operands(equations), preceding)


def get_executed_forward(model: Model) -> Equations:
    """Return the executed form of `model.equations`, which defines each of their tensors."""
    return model.run_pass(_derive_executed_forward)


def _derive_executed_forward(model: Model) -> Equations:
    return derive_executed_form(model.equations)


def get_live_forward(model: Model) -> Equations:
    """Omit the results that the rewrites have left unread, since those may overflow."""
    executed = get_executed_forward(model)
    if executed == model.equations:
        return executed
    return eliminate_dead_code(executed, (tensor.id for tensor in model.output_tensors))


def get_listing_forms(model: Model, printed: Forms) -> Forms:
    """Return the forms of the forward pass's code, given those of `model.equations`."""
    live = get_live_forward(model)
    if live == model.equations:
        return printed
    return Forms(live, printed.layout, printed.batch_axis.last)
