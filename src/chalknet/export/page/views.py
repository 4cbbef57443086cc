"""The sections in one notation, including the blocks that only the script shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from chalknet.export.page.editable_lesson import EditableLesson
from chalknet.export.page.editing import EditorState, load_page_wording
from chalknet.export.page.placeholders import ConditionalBlock
from chalknet.export.page.substituted_lesson import SubstitutedLesson
from chalknet.ir.matrices import MatMul
from chalknet.ir.nodes import find_nodes
from chalknet.lessons.components.matrix_displays import display_expanded_matrices
from chalknet.lessons.document.blocks import Block, Paragraph, Section
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.section_registry import (
    SECTION_BUILDERS_BY_PART,
    build_section_blocks,
    get_requested_sections,
)
from chalknet.typesetting.notations.notation import Notation

#: The symbolic sections that can also be shown with the parameters' values substituted.
SUBSTITUTABLE_SECTIONS = (
    "network",
    *SECTION_BUILDERS_BY_PART["vectorizing"],
    *SECTION_BUILDERS_BY_PART["convolution"],
    "absorb",
)
#: The symbolic sections of two of the stepper's chapters, in the order of the notes.
_VECTORIZING_SECTIONS = (
    "sum", "stack", "batch", "cell", "filters", "patches", "recurrence", "unrolled",
    "score", "shares", "attention", "heads",
)  # fmt: skip
_BACKWARD_SECTIONS = (
    "loss", "delta", "transpose", "outer", "flip", "unpooling", "time", "attention-gradients",
    "merge-gradients", "forks", "tied-gradients", "gradients", "update", "perceptron",
)  # fmt: skip


class _EditableSubstitutedLesson(SubstitutedLesson, EditableLesson):
    pass


def build_view_lessons(
    base_lesson: Lesson, notation: Notation, editor_state: EditorState | None
) -> tuple[Lesson, Lesson]:
    """Return `base_lesson` in `notation`: as requested, and with the parameters substituted."""
    model = base_lesson.model
    options = replace(base_lesson.options, notation=notation)
    diagram = "values" if base_lesson.has_unit_diagram else options.diagram
    substituted_options = replace(options, diagram=diagram)
    if editor_state:
        lesson: Lesson = EditableLesson(editor_state, options)
        substituted: Lesson = _EditableSubstitutedLesson(editor_state, substituted_options)
    else:
        lesson = Lesson(model, options, stem=base_lesson.file_stem)
        substituted = SubstitutedLesson(model, substituted_options)
        # A large network's evaluations are slow, and are the same in every notation.
        lesson.evaluation_cache = substituted.evaluation_cache = base_lesson.evaluation_cache
    # The import source selects the default sections.
    lesson.source = substituted.source = base_lesson.source
    return lesson, substituted


def build_view_sections(lesson: Lesson, substituted_lesson: Lesson | None) -> Iterator[Section]:
    requested_names = get_requested_sections(lesson)
    for part, names in SECTION_BUILDERS_BY_PART.items():
        for name in (name for name in names if name in requested_names):
            blocks = _build_blocks(lesson, name)
            if substituted_lesson and name in SUBSTITUTABLE_SECTIONS:
                substituted_blocks = _build_blocks(substituted_lesson, name)
                if substituted_blocks != blocks:
                    blocks = [
                        *_add_condition(blocks, "!numbers"),
                        *_add_condition(substituted_blocks, "numbers"),
                    ]
            if name == "batch":
                blocks = [*_add_condition(_build_expanded_batch(lesson), "stepping"), *blocks]
            if blocks:
                title = lesson.wording(f"{name}.title")
                yield Section(name, lesson.wording(f"parts.{part}"), title, blocks)


def list_stepper_sections(section_names: Sequence[str]) -> dict[str, list[str]]:
    """Return, for each chapter of the stepper, the sections whose formulas it shows."""
    neurons = "neurons" if "neurons" in section_names else "neuron"
    return {
        "vectorizing": [neurons, *_VECTORIZING_SECTIONS],
        "forward": ["worked"] if "worked" in section_names else [neurons, "layers", "forward"],
        "backward": ["training"] if "training" in section_names else list(_BACKWARD_SECTIONS),
    }


def _add_condition(blocks: Iterable[Block], condition: str) -> list[ConditionalBlock]:
    return [ConditionalBlock(block, (condition,)) for block in blocks]


def _build_blocks(lesson: Lesson, name: str) -> Sequence[Any]:
    """Return a section's blocks. The page's templates also accept a `ConditionalBlock` as one."""
    if isinstance(lesson, EditableLesson):
        return lesson.build_section_blocks(name)
    return build_section_blocks(lesson, name)


def _build_expanded_batch(lesson: Lesson) -> Iterator[Block]:
    """Yield the first layer's batch equation entry by entry, as a target for the animation."""
    if lesson.focus_node is None:
        return
    equations = lesson.select_node_equations(lesson.focus_node, lesson.forms.matrices)
    equation = next(equation for equation in equations if find_nodes(equation.value, MatMul))
    row_or_column = lesson.get_orientation_noun(lesson.notation.examples)
    yield Paragraph(load_page_wording(lesson)("batch", line=row_or_column))
    yield from display_expanded_matrices(lesson, equation)
