"""Recurrences: equations that read each other's adjacent steps share one loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.nodes import find_nodes
from chalknet.ir.subscripts import is_affine, parse_affine
from chalknet.ir.sums import substitute_indices
from chalknet.ir.tensors import Entry


class Scan(NamedTuple):
    """Equations that share a loop over `step`, or a single equation if `step` is None."""

    equations: Equations
    step: Index | None = None
    #: Whether the loop runs from the last step to the first, as gradients do.
    is_reversed: bool = False


def group_scans(equations: Sequence[Equation]) -> Iterator[Scan]:
    for group, is_cyclic in group_mutually_dependent(equations):
        yield _build_scan(group) if is_cyclic else Scan(group)


def group_mutually_dependent(equations: Sequence[Equation]) -> Iterator[tuple[Equations, bool]]:
    """Yield consecutive groups, each with whether it is cyclic.

    An equation that reads itself, or a later equation, is grouped with all up to that one.
    """
    line_numbers = {equation.tensor.id: line for line, equation in enumerate(equations)}
    start, last_read = 0, -1
    for line, equation in enumerate(equations):
        for operand in equation.operands:
            last_read = max(last_read, line_numbers.get(operand.id, -1))
        if last_read <= line:
            yield tuple(equations[start : line + 1]), last_read == line
            start = line + 1


def _build_scan(group: Equations) -> Scan:
    """Take the step index and the direction from the first shifted read of a state."""
    state_ids = {equation.tensor.id for equation in group}
    subscripts = (
        subscript
        for equation in group
        for entry in find_nodes(equation.value, Entry)
        if entry.tensor.id in state_ids
        for subscript, axis in zip(entry.subscripts, entry.tensor.axes, strict=True)
        if axis.kind == "step"
    )
    shift = parse_affine(next(filter(is_affine, subscripts)))
    step, _ = shift.coefficients[0]
    equations = tuple(_rename_step(equation, step) for equation in group)
    return Scan(equations, step, is_reversed=shift.constant > 0)


def _rename_step(equation: Equation, step: Index) -> Equation:
    """Each typed equation may have its own letter for the step."""
    own_step = next((index for index in equation.indices if index.axis == step.axis), step)
    if step in equation.indices or own_step == step:
        return equation
    return Equation(*(substitute_indices(side, {own_step: step}) for side in equation))
