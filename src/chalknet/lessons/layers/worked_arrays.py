"""The worked example for images and sequences: one entry, then each channel or time step."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from math import prod

from sympy import Expr

from chalknet.ir.array_nodes import Lookup, ReduceMax, Reshape
from chalknet.ir.axes import Index, Span
from chalknet.ir.equations import Equation
from chalknet.ir.matrices import ArrayNode
from chalknet.ir.roles import Role
from chalknet.ir.scans import group_scans
from chalknet.ir.sums import ElidedTerms, IndexSum
from chalknet.ir.tensors import Tensor
from chalknet.lessons.components.conventions import explain_new_conventions
from chalknet.lessons.components.isolated_layers import bind_indices, filter_by_roles
from chalknet.lessons.components.matrix_displays import display_fitted, split_tensor
from chalknet.lessons.components.worked_steps import (
    display_worked_matrices,
    get_relation,
    typeset_worked_lines,
)
from chalknet.lessons.document.blocks import Block
from chalknet.lessons.forward.worked_example import typeset_vector_values
from chalknet.lessons.layers.cell_figures import (
    build_window_figure,
    select_output_position,
    select_score_position,
)
from chalknet.lessons.layers.convolution import is_short_enough_to_unroll
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.rounded_evaluation import RoundedEvaluation
from chalknet.model.layers.convolution import Convolution
from chalknet.model.layers.pooling import Pooling
from chalknet.model.node import Node
from chalknet.passes.matrix_forms.forms import vectorize_for_display
from chalknet.passes.textbook.representative_layers import is_typed
from chalknet.passes.unroll import count_expression_terms, enumerate_indices, unroll_at
from chalknet.typesetting.layout.boxes import Box, build_row
from chalknet.typesetting.layout.line_breaking import Statement

#: The most time steps of a recurrence that are all worked.
MAX_WORKED_TIME_STEPS = 4
#: The most entries of a typed array that get a line each; the most terms in a line, and in all.
MAX_WRITTEN_ENTRIES = 8
MAX_WRITTEN_TERMS = 16
MAX_TOTAL_WRITTEN_TERMS = 48


def has_few_terms(lesson: Lesson, equation: Equation) -> bool:
    """Return whether every visible entry of `equation` can have a short line of its own."""
    entry_count = prod(len(lesson.get_visible_indices(index.axis)) for index in equation.indices)
    term_count = count_expression_terms(equation.value, lesson.get_visible_indices)
    is_short = entry_count <= MAX_WRITTEN_ENTRIES and term_count <= MAX_WRITTEN_TERMS
    return is_short and entry_count * term_count <= MAX_TOTAL_WRITTEN_TERMS


def is_worked_entry_by_entry(lesson: Lesson, node: Node) -> bool:
    """Return whether `node` is typed, has no recurrence, and needs only a few short lines."""
    return is_typed(node) and all(
        not e.tensor.is_stepwise and has_few_terms(lesson, e) for e in node.equations
    )


def display_tensor_values(
    lesson: Lesson, evaluation: RoundedEvaluation, tensors: Sequence[Tensor]
) -> Iterator[Block]:
    """Display tensors of rank 2 or more as matrices, and then the vectors entry by entry."""
    entries: list[Statement] = []
    for tensor in tensors:
        if len(tensor.axes) > 1:
            yield from _display_matrix_values(lesson, evaluation, tensor)
        else:
            entries += typeset_vector_values(lesson, evaluation, tensor)
    if entries:
        yield from lesson.display_packed(entries)


def _display_matrix_values(
    lesson: Lesson, evaluation: RoundedEvaluation, tensor: Tensor
) -> Iterator[Block]:
    """Display the values of `tensor`, as one matrix per channel or head."""

    def typeset_matrix(matrix: Expr, relation: Box, span: Span) -> Statement:
        writer = lesson.create_writer(value=evaluation.format_result, span=span)
        values = build_row(relation, writer.typeset_expression(matrix))
        return Statement(lesson.typeset_expression(matrix), values)

    for matrix, _, entries in split_tensor(lesson, tensor):
        relation = get_relation(all(map(evaluation.is_exact, entries)))
        yield from display_fitted(lesson, partial(typeset_matrix, matrix, relation))


def display_worked_arrays(
    lesson: Lesson,
    evaluation: RoundedEvaluation,
    equations: Sequence[Equation],
    brief: bool = False,
    sampled: Node | None = None,
) -> Iterator[Block]:
    """Work `equations` as matrices. If they are those of `sampled`, work one entry first."""
    for group, time_index, _ in group_scans(equations):
        if time_index is not None:
            yield from _display_worked_scan(lesson, evaluation, group, time_index, brief)
            continue
        if sampled:
            yield from _display_sample_entry(lesson, evaluation, group[0], sampled)
        yield from _display_worked_equation(lesson, evaluation, group[0], {}, brief)
    matrix_forms = (vectorize_for_display(e, lesson.notation.layout) for e in equations)
    yield from explain_new_conventions(lesson, matrix_forms)


def _display_worked_scan(
    lesson: Lesson,
    evaluation: RoundedEvaluation,
    equations: Sequence[Equation],
    time_index: Index,
    brief: bool,
) -> Iterator[Block]:
    """Work every time step of a short scan, or two of a long one followed by all its results."""
    steps = list(lesson.get_visible_indices(time_index.axis))
    if equations[0].tensor.role is Role.GRADIENT:
        steps.reverse()
    is_complete = None not in steps and (len(steps) <= MAX_WORKED_TIME_STEPS or lesson.options.full)
    for step in steps if is_complete else takewhile(bool, steps[:2]):
        yield lesson.build_paragraph("worked.step", t=step)
        position = {time_index: step}
        if equations[0].tensor.shape[-1] == 1:  # One unit needs no matrices.
            bound = (bind_indices(equation, position) for equation in equations)
            lines = [line for e in bound for line in typeset_worked_lines(lesson, evaluation, e)]
            yield from lesson.display_aligned(lines)
        else:
            for equation in equations:
                yield from _display_worked_equation(lesson, evaluation, equation, position, brief)
    if not is_complete:
        states = filter_by_roles(equations, Role.HIDDEN_STATE)
        result = states[0] if states else equations[-1]
        yield lesson.build_paragraph("worked.steps")
        yield from _display_matrix_values(lesson, evaluation, result.tensor)


def _display_worked_equation(
    lesson: Lesson,
    evaluation: RoundedEvaluation,
    equation: Equation,
    bound_indices: Mapping[Index, int],
    brief: bool,
) -> Iterator[Block]:
    """Work the matrix form of `equation` at each visible position that matches `bound_indices`."""
    matrix_form = vectorize_for_display(equation, lesson.notation.layout)
    if not isinstance(matrix_form.target, ArrayNode):  # One number per channel or time step.
        yield from lesson.display_packed(typeset_worked_lines(lesson, evaluation, equation))
        return
    if len(matrix_form.target.axes) > 2:
        yield from lesson.display_aligned(lesson.typeset_equations([matrix_form]))
        yield from _display_matrix_values(lesson, evaluation, equation.tensor)
        return
    positions = (
        position
        for position in enumerate_indices(matrix_form, lesson.get_visible_indices)
        if all(position[index] == value for index, value in bound_indices.items())
    )
    for count, position in enumerate(positions):
        matrix = unroll_at(matrix_form, position, lesson.get_visible_indices)
        is_brief = brief or count >= 2 or matrix.value.has(ElidedTerms, Reshape, ReduceMax, Lookup)
        entry = bind_indices(equation, position)
        yield from display_worked_matrices(lesson, evaluation, matrix, entry, brief=is_brief)


def _display_sample_entry(
    lesson: Lesson, evaluation: RoundedEvaluation, equation: Equation, node: Node
) -> Iterator[Block]:
    """Work one entry of a window, a score or an attention weight, with every term."""
    if isinstance(node.layer, Convolution | Pooling) and equation is node.equations[0]:
        position = select_output_position(node)
        yield build_window_figure(lesson, node, evaluation.format_result)
    elif equation.tensor.role in (Role.SCORE, Role.ATTENTION_WEIGHT):
        position = select_score_position(equation)
    elif is_typed(node) and equation.indices and equation.value.has(IndexSum):
        position = {index: index.axis.first for index in equation.indices}
    else:
        return
    if is_short_enough_to_unroll(lesson, equation):
        lines = typeset_worked_lines(lesson, evaluation, bind_indices(equation, position))
        yield from lesson.display_aligned(lines)
