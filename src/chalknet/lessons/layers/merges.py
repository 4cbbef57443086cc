"""The layers that only a graph has, going forward: merges, tied layers and stop-gradients."""

from __future__ import annotations

from collections.abc import Iterator

from chalknet.lessons.components.conventions import (
    explain_new_conventions,
    mark_conventions_explained,
    to_matrix_form,
)
from chalknet.lessons.document.blocks import Block, Paragraph, Prose
from chalknet.lessons.lesson import Lesson
from chalknet.model.node import Node
from chalknet.model.shapes import get_data_kind
from chalknet.model.structure import get_layer_kind, get_merge_kind, get_skip_source


def find_first_merges(lesson: Lesson) -> dict[str, Node]:
    """Return the first layer of each kind of merge."""
    nodes: dict[str, Node] = {}
    for node in lesson.model.nodes:
        if kind := get_merge_kind(node):
            nodes.setdefault(kind, node)
    return nodes


def describe_parameterless_layer(lesson: Lesson, node: Node) -> Prose:
    """Return the sentence on a merge or a stop-gradient."""
    number, inputs = lesson.get_layer_number(node), lesson.list_tensors(node.inputs)
    kind = get_merge_kind(node)
    if kind is None:
        mark_conventions_explained(lesson, "sg")
        return lesson.wording("layers.stop_gradient", layer=number, x=inputs)
    if get_layer_kind(node) == "residual" and (source := get_skip_source(node)):
        (branch,) = (tensor for tensor in node.inputs if tensor != source)
        x, skip = map(lesson.typeset_tensor, (branch, source))
        if lesson.is_unitwise_layer(node.number):
            return lesson.wording("layers.residual", layer=number, x=x, skip=skip)
    if kind == "concat":
        kind = f"concat_{get_data_kind(node.output)}"
    return lesson.wording(f"merges.{kind}", layer=number, inputs=inputs)


def describe_tied_layer(lesson: Lesson, node: Node) -> Prose:
    return lesson.wording(
        "tied.text",
        layer=lesson.get_layer_number(node),
        original=lesson.get_layer_number(lesson.topology.get_original(node)),
        x=lesson.list_tensors(node.inputs),
    )


def _is_new(lesson: Lesson, node: Node, section: str) -> bool:
    """The sections on dense layers already explain each layer on vectors."""
    is_explained = lesson.is_unitwise_layer(node.number) and lesson.has_only_unitwise_layers
    return not is_explained or section in lesson.options.sections


def build_merges_section(lesson: Lesson) -> Iterator[Block]:
    for node in find_first_merges(lesson).values():
        # A residual layer has a section of its own.
        if _is_new(lesson, node, "merges") and get_layer_kind(node) != "residual":
            yield Paragraph(describe_parameterless_layer(lesson, node))
            equations = dict.fromkeys((*node.equations, *to_matrix_form(lesson, node.equations)))
            yield from lesson.display_in_row(lesson.typeset_equations(equations))
            yield from explain_new_conventions(lesson, equations)


def build_tied_section(lesson: Lesson) -> Iterator[Block]:
    node = next((node for node in lesson.parameterized_nodes if node.layer.tied_to), None)
    if node is None or not _is_new(lesson, node, "tied"):
        return
    yield lesson.join_sentences(describe_tied_layer(lesson, node), lesson.wording("tied.compare"))
    users = lesson.topology.get_original(node), node
    parameters = set(node.parameters)
    equations = tuple(
        next(e for e in user.equations if parameters.intersection(e.operands)) for user in users
    )
    yield from lesson.display_equations(to_matrix_form(lesson, equations))
