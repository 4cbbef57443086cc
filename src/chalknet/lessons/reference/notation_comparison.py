"""A table of one layer's symbols and equations in two notations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from chalknet.ir.roles import Role
from chalknet.lessons.document.blocks import Block, Prose
from chalknet.lessons.forward.overview import format_tensor_shape
from chalknet.lessons.lesson import Lesson
from chalknet.typesetting.layout.boxes import Box
from chalknet.typesetting.writers.scalar_writer import return_none


def build_notation_comparison_section(lesson: Lesson) -> Iterator[Block]:
    if not lesson.options.compare or not lesson.focus_node:
        return
    other = Lesson(lesson.model, replace(lesson.options, notation=lesson.options.compare))
    names = lesson.notation.name, other.notation.name
    layer = lesson.get_layer_number(lesson.focus_node)
    yield lesson.build_paragraph("translate.text", here=names[0], there=names[1], layer=layer)
    # Unit 2, if there is one, shows the order of a weight's indices.
    unit = 1 if lesson.focus_node.output.shape == (1,) else 2
    left, right = (_typeset_column(side, unit) for side in (lesson, other))
    rows = [[lesson.wording(f"translate.{key}", unit=unit), left[key], right[key]] for key in left]
    yield from lesson.build_tables(["", *names], rows, "lcc")


def _typeset_column(lesson: Lesson, unit: int) -> dict[str, Box | Prose]:
    """Return the cells of one notation, by the wording key of their row."""
    node = lesson.focus_node
    assert node is not None
    z, a = lesson.select_node_equations(node, lesson.forms.single)[-2:]
    vector_form = lesson.select_node_equations(node, lesson.forms.vectors)[-2]
    batch_form = lesson.select_node_equations(node, lesson.forms.matrices)[-2]
    weights = next(tensor for tensor in z.operands if tensor.root.role is Role.WEIGHT)
    entries = {"weight": weights[unit, 1]}
    if bias := node.find_tensor(Role.BIAS):
        entries["bias"] = weights[unit, 0] if weights.front else bias[unit]
    entries |= {"before": z.tensor[unit], "after": a.tensor[unit]}
    writer = replace(lesson.create_writer(), colour=return_none)
    return {
        **{key: writer.typeset_expression(entry) for key, entry in entries.items()},
        "shape": (lesson.typeset_tensor(weights), ": ", format_tensor_shape(lesson, weights)),
        "layer": lesson.typeset_equations([vector_form])[0].box,
        "examples": lesson.get_orientation_noun(lesson.notation.examples),
        "batch": lesson.typeset_equations([batch_form])[0].box,
    }
