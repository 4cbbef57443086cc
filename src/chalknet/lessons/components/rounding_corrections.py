"""The note after a worked pass: the true values of results that propagated rounding has changed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from chalknet.ir.axes import Span
from chalknet.ir.equations import Equation
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.components.matrix_displays import VisibleSlice, split_tensor
from chalknet.lessons.components.worked_steps import get_relation
from chalknet.lessons.document.blocks import Block
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.rounded_evaluation import RoundedEvaluation
from chalknet.typesetting.layout.boxes import Box, Line, build_row
from chalknet.typesetting.layout.line_breaking import Statement, flow_statements


def find_printed_tensors(
    printed: Iterable[Equation], equations: Iterable[Equation]
) -> list[Tensor]:
    """Return the results of `equations` that are targets or operands of the `printed` equations."""
    names = {
        (tensor.root if tensor.role is Role.AUGMENTED else tensor).id
        for equation in printed
        for tensor in (equation.tensor, *equation.operands)
    }
    return [equation.tensor for equation in equations if equation.tensor.id in names]


def display_true_values(
    lesson: Lesson,
    evaluation: RoundedEvaluation,
    tensors: Sequence[Tensor],
    of_a_batch: bool = False,
) -> Iterator[Block]:
    """State the corrections in a sentence, or in displays if any of `tensors` is a matrix."""
    slices = [part for tensor in tensors for part in split_tensor(lesson, tensor)]
    entries = [entry for part in slices for entry in part.entries]
    if any(map(evaluation.has_residue, entries)):
        remark = lesson.build_paragraph("worked.residue")
        yield from evaluation.make_conditional([remark], "residue", entries)
    if all(len(tensor.axes) <= 1 for tensor in tensors):
        names = lesson.create_writer(of_a_batch)
        facts = [
            build_row(
                names.typeset_symbol(entry),
                _get_true_relation(evaluation, [entry]),
                correction.to_box(),
            )
            for entry in entries
            if (correction := evaluation.get_correction(entry)) is not None
        ]
        if facts:
            yield lesson.build_paragraph("worked.full_precision", facts=lesson.format_list(facts))
        return
    corrected = [
        s for s in slices if any(evaluation.get_correction(e) is not None for e in s.entries)
    ]
    if not corrected:
        return
    heading = lesson.build_paragraph("worked.full_precision_arrays")
    yield from evaluation.make_conditional([heading], "moved", entries)
    # After an edit each array is shown or hidden on its own, so it needs its own display.
    for group in [[part] for part in corrected] if evaluation.is_editable else [corrected]:
        statements = [
            s for part in group for s in _typeset_slice(lesson, evaluation, part, of_a_batch)
        ]
        rows = flow_statements(statements, lesson.width_em)
        displays = (block for lines in rows for block in lesson.build_displays(lines))
        group_entries = [entry for part in group for entry in part.entries]
        yield from evaluation.make_conditional(displays, "moved", group_entries)


def _get_true_relation(evaluation: RoundedEvaluation, entries: Iterable[Entry]) -> Box:
    is_exact = all(
        evaluation.round_true_value(e).value == evaluation.true_values[e] for e in entries
    )
    return get_relation(is_exact)


def _typeset_slice(
    lesson: Lesson, evaluation: RoundedEvaluation, part: VisibleSlice, of_a_batch: bool
) -> list[Statement]:
    """Typeset the whole array or, if it is too large for the page, the entries that differ."""
    names = lesson.create_writer(of_a_batch)
    name = names.typeset_expression(part.array)
    relation = _get_true_relation(evaluation, part.entries)

    def typeset_array(span: Span) -> Statement:
        numbers = lesson.create_writer(of_a_batch, value=evaluation.round_true_value, span=span)
        return Statement(name, build_row(relation, numbers.typeset_expression(part.array)))

    _, span = lesson.fit_to_page(lambda span: [Line((typeset_array(span).box,))])
    if all(list(span(axis)) == list(lesson.get_visible_indices(axis)) for axis in part.axes):
        return [typeset_array(span)]
    numbers = lesson.create_writer(of_a_batch, value=evaluation.round_true_value)
    return [
        Statement(
            names.typeset_symbol(entry),
            build_row(_get_true_relation(evaluation, [entry]), numbers.typeset_expression(entry)),
        )
        for entry in part.entries
        if evaluation.get_correction(entry) is not None
    ]
