"""Which layers the sections of this package describe, and how a section runs through them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps

from chalknet.lessons.components.isolated_layers import NodeSectionBuilder
from chalknet.lessons.document.blocks import Block, Paragraph
from chalknet.lessons.forward.architecture_overview import build_layer_heading
from chalknet.lessons.lesson import Lesson
from chalknet.model.node import Node
from chalknet.passes.textbook.representative_layers import find_representative_layers, is_typed


def list_typed_nodes(lesson: Lesson) -> list[Node]:
    """Return the typed layers, without those that repeat an earlier one's equations."""
    return list(filter(is_typed, find_representative_layers(lesson.model).values()))


def for_typed_layers(build_node_section: NodeSectionBuilder) -> Callable[[Lesson], Iterator[Block]]:
    """Decorate a section so that it is built for each typed layer in isolation.

    An opening paragraph that an earlier layer has had is left out.
    """

    @wraps(build_node_section)
    def build_section(lesson: Lesson) -> Iterator[Block]:
        introductions: list[Block] = []
        for node in list_typed_nodes(lesson):
            if blocks := list(build_node_section(lesson.for_isolated_node(node), node)):
                yield from build_layer_heading(lesson, node)
                is_repeated = isinstance(blocks[0], Paragraph) and blocks[0] in introductions
                yield from blocks[1:] if is_repeated else blocks
                introductions.append(blocks[0])

    return build_section
