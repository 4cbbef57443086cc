"""The side panel: the network diagram and the input fields."""

from __future__ import annotations

from copy import copy

from chalknet.export.page.editable_lesson import EditableLesson
from chalknet.export.page.editing import load_page_wording
from chalknet.export.page.links import format_entry_key, list_tensor_entries
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.components.network_diagram import NetworkDiagram
from chalknet.lessons.forward.overview import build_network_figure
from chalknet.lessons.forward.worked_example import create_diagram_formatter
from chalknet.lessons.layers.cell_figures import build_window_figure
from chalknet.lessons.lesson import Lesson
from chalknet.model.layers.convolution import Convolution
from chalknet.model.layers.pooling import Pooling
from chalknet.model.node import Node

#: In points. A graph is laid out for this width, since scaling it down would shrink its text.
_GRAPH_WIDTH = 270


def _fit_to_panel(lesson: Lesson) -> Lesson:
    if lesson.has_unit_diagram or lesson.topology.is_chain:
        return lesson
    narrow = copy(lesson)
    narrow.page = lesson.page._replace(width=_GRAPH_WIDTH, height=200)
    return narrow


def build_panel_context(lesson: Lesson) -> dict[str, object]:
    """Return the variables of `panel.html.j2`."""
    model = lesson.model
    if not isinstance(lesson, EditableLesson):
        figures = [build_network_figure(_fit_to_panel(lesson))]
        if model.has_numeric_sizes:
            nodes = [node for node in model.nodes if isinstance(node.layer, Convolution | Pooling)]
            figures += [build_window_figure(lesson, node) for node in nodes[:2]]
        return {"figures": figures, "layers": [], "examples": []}
    field_lesson, _ = lesson.with_separate_bias()
    lesson.bind_example_placeholders(per_example=False)
    input_names = model.input_names or [""] * model.input.shape[0]
    return {
        "figures": [NetworkDiagram(lesson, create_diagram_formatter(lesson)).build_figure()],
        "layers": [
            [_build_field_grid(field_lesson, node, parameter) for parameter in node.parameters]
            for node in lesson.parameterized_nodes
        ],
        "inputs": [
            (format_entry_key(entry), (lesson.typeset_expression(entry),), name)
            for entry, name in zip(list_tensor_entries(model.input), input_names, strict=True)
        ],
        "examples": [
            example.name or str(number) for number, example in enumerate(model.examples, 1)
        ],
    }


def _build_field_grid(lesson: Lesson, node: Node, parameter: Tensor) -> dict[str, object]:
    """Return the input fields of `parameter`, arranged as the notation prints it."""
    axis_order = lesson.notation.layout.get_axis_order(parameter)
    entries = sorted(
        list_tensor_entries(parameter),
        key=lambda entry: [entry.offsets[axis] for axis in axis_order],
    )
    is_column_vector = len(axis_order) == 1 and lesson.notation.weights != "columns"
    wording = load_page_wording(lesson)

    def format_label(entry: Entry) -> str:
        indices = dict(zip(("unit", "source"), map(int, entry.subscripts), strict=False))
        return wording.text(parameter.role.value, layer=lesson.get_layer_number(node), **indices)

    return {
        "name": (lesson.typeset_tensor(parameter),),
        "across": 1 if is_column_vector else parameter.shape[axis_order[-1]],
        "cells": [(format_entry_key(entry), format_label(entry)) for entry in entries],
    }
