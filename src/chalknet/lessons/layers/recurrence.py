"""Recurrence: the cell at any time step, its gates, and the cell unrolled over the sequence."""

from __future__ import annotations

from collections.abc import Iterator

from chalknet.figures import dataflow
from chalknet.ir.axes import create_elided_span
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.lessons.components.conventions import mark_conventions_explained, to_matrix_form
from chalknet.lessons.components.isolated_layers import (
    bind_indices,
    build_slice,
    filter_by_roles,
    for_layer_types,
    introduce_layer,
)
from chalknet.lessons.document.blocks import Block, Figure
from chalknet.lessons.forward.architecture_overview import get_stroke_colour
from chalknet.lessons.lesson import Lesson
from chalknet.model.node import Node
from chalknet.model.structure import get_layer_kind
from chalknet.passes.textbook.representative_layers import inline_intermediates
from chalknet.typesetting.layout.boxes import EQUALS, Box, Numeral, build_row
from chalknet.typesetting.layout.line_breaking import ELIDED_STATEMENTS

RECURRENT_LAYER_TYPES = ("rnn", "gru", "lstm")


def _typeset_at_step(lesson: Lesson, tensor: Tensor, step: int) -> Box:
    return lesson.typeset_expression(build_slice(lesson, tensor, (step,)))


def build_recurrence_slots(lesson: Lesson, node: Node) -> dict[str, Box | int]:
    """Return the symbols that the wording about a recurrence refers to."""
    t = node.equations[0].indices[0]
    writer = lesson.create_writer()
    writer.assign_index_letters(node.equations[0])
    vectors = {"x": (node.input, t), "h": (node.output, t), "before": (node.output, t - 1)}
    slots: dict[str, Box | int] = {
        key: writer.typeset_expression(build_slice(lesson, tensor, (step,)))
        for key, (tensor, step) in vectors.items()
    }
    roles = {"W": Role.WEIGHT, "U": Role.RECURRENT_WEIGHT, "second": Role.RECURRENT_BIAS}
    for key, role in roles.items():
        if parameter := next((tensor for tensor in node.parameters if tensor.role is role), None):
            slots[key] = lesson.typeset_tensor(parameter.with_part(""))
    slots["t"] = writer.typeset_expression(t)
    slots["count"] = lesson.format_size(node.output.shape[1])
    return slots


@for_layer_types(*RECURRENT_LAYER_TYPES)
def build_recurrence_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    wording = lesson.wording
    kind = get_layer_kind(node)
    is_gated = kind != "rnn"
    slots = build_recurrence_slots(lesson, node)
    yield lesson.join_sentences(
        introduce_layer(lesson, node),
        wording("recurrence.text", **slots),
        wording("recurrence.second", **slots) if "second" in slots else (),
        wording("recurrence.gate" if is_gated else "recurrence.unit"),
    )
    yield from lesson.display_aligned(lesson.typeset_equations(node.equations[:2]))
    yield lesson.build_paragraph(f"recurrence.{kind}")
    cell = to_matrix_form(lesson, inline_intermediates(node))
    yield from lesson.display_framed(cell)
    if not is_gated:
        return
    mark_conventions_explained(lesson, "hadamard")
    matrix_form = to_matrix_form(lesson, node.equations)
    for statement in lesson.typeset_equations(filter_by_roles(matrix_form, Role.RECURRENT_TERM)):
        yield lesson.build_paragraph("recurrence.recalled", fact=statement.box)
    rows = []
    for equation in filter_by_roles(matrix_form, Role.GATE, Role.CELL_STATE, Role.HIDDEN_STATE):
        key = f"gates.{kind}_{_get_gate_key(equation.tensor)}"
        (statement,) = lesson.typeset_equations([equation])
        rows.append([statement.left, wording(key), wording(f"{key}_does")])
    yield from lesson.build_tables([], rows, "cll")


def _get_gate_key(tensor: Tensor) -> str:
    """Return the end of the wording key of a gate or a state."""
    if tensor.role is not Role.GATE:
        return "cell" if tensor.role is Role.CELL_STATE else "hidden"
    return "candidate" if tensor.part in ("c", "h") else tensor.part


@for_layer_types(*RECURRENT_LAYER_TYPES)
def build_unrolled_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    states = [e.tensor for e in filter_by_roles(node.equations, Role.CELL_STATE, Role.HIDDEN_STATE)]
    initial_states = [_typeset_at_step(lesson, state, 0) for state in states]
    facts = lesson.format_list(build_row(box, EQUALS, Numeral("0")) for box in initial_states)
    slots = build_recurrence_slots(lesson, node)
    yield lesson.build_paragraph("unrolled.text", facts=facts, **slots)
    mark_conventions_explained(lesson, "first")

    cell = to_matrix_form(lesson, inline_intermediates(node))
    (state_update,) = (equation for equation in cell if equation.tensor == states[0])
    time_steps: list[dataflow.TimeStep | None] = []
    statements = []
    for step in create_elided_span(4 if lesson.width_em > 30 else 3)(node.output.axes[0]):
        if step is None:
            time_steps.append(None)
            statements.append(ELIDED_STATEMENTS)
            continue
        outputs = [_typeset_at_step(lesson, state, step) for state in states]
        time_steps.append(dataflow.TimeStep(_typeset_at_step(lesson, node.input, step), outputs))
        update = bind_indices(state_update, {state_update.indices[0]: step})
        statements += lesson.typeset_equations([update])
    name = lesson.wording.text(f"types.{get_layer_kind(node)}")
    drawing = dataflow.draw_unrolled_recurrence(
        name, initial_states, time_steps, lesson.page.width - 2, get_stroke_colour(lesson)
    )
    yield Figure(drawing, lesson.wording.text("unrolled.description"))
    yield lesson.build_paragraph("unrolled.lines")
    yield from lesson.display_aligned(statements)
