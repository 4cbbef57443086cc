"""The notes of an editable network: the usual sections, with placeholders for their numbers.

Where the values select one of several sentences, all are written, each with its condition.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import starmap
from typing import Any, cast

from chalknet.export.page.editing import EditorState, get_target_class, load_page_wording
from chalknet.export.page.placeholders import (
    ConditionalBlock,
    ConditionalList,
    ConditionalProse,
    Placeholder,
    PlaceholderValues,
    format_value_key,
)
from chalknet.ir.axes import Span
from chalknet.lessons.backward.training_step import WorkedTrainingStep
from chalknet.lessons.document.blocks import Block, Emphasis, Figure, Paragraph, Prose, Table
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.document.wording import ProseLike, Wording
from chalknet.lessons.forward.worked_example import (
    describe_predicted_class,
    evaluate_examples,
    get_class_names,
)
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.rounded_evaluation import RoundedEvaluation
from chalknet.lessons.section_registry import build_section_blocks
from chalknet.model.data.classification import is_classifier
from chalknet.model.model import Model
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.typesetting.layout.boxes import Lines, Numeral, Row

#: These describe the values in the network file, and are hidden once those are edited.
STATIC_SECTIONS = ("hessian", "weights", "accuracy")
_PLOTTED_SECTIONS = ("boundary", "steps")
_LOSS_CHANGES = ("fell", "same", "rose", "slight")


class EditableLesson(Lesson):
    def __init__(self, editor_state: EditorState, options: NotesOptions) -> None:
        super().__init__(editor_state.model, options)
        self.editor_state = editor_state
        self.wording = _ConditionalWording(self)
        #: The evaluation that the sentences being written describe.
        self.evaluation_name = "worked"
        self._examples: list[RoundedEvaluation] = []

    def get_displayed_evaluation(
        self, name: str, evaluation: RoundedEvaluation
    ) -> RoundedEvaluation:
        return PlaceholderValues(name, self.editor_state.evaluations[name])

    def get_displayed_examples(
        self, compute: Callable[[], list[RoundedEvaluation]]
    ) -> list[RoundedEvaluation]:
        return list(self._examples) or super().get_displayed_examples(compute)

    def fit_to_page(self, lay_out: Callable[[Span], Lines]) -> tuple[Lines, Span]:
        """Elide nothing: any entry may be edited, so a wide matrix scrolls instead."""
        return lay_out(self.get_visible_indices), self.get_visible_indices

    @cached_property
    def static_lesson(self) -> Lesson:
        """The same lesson with the values of the network file in place of placeholders."""
        return Lesson(self.model, self.options)

    def bind_example_placeholders(self, per_example: bool) -> None:
        """Bind the placeholders to each example, or else all to the script's worked example."""
        self._examples = [
            PlaceholderValues(f"example{index}" if per_example else "worked", evaluation)
            for index, evaluation in enumerate(self.editor_state.example_evaluations)
        ]

    def build_section_blocks(self, name: str) -> Sequence[Block | ConditionalBlock]:
        self.bind_example_placeholders(per_example=name == "examples")
        if name in STATIC_SECTIONS:
            return self._build_static_section(name)
        if name == "training" and (step := self.editor_state.training_step):
            lesson, remark = self.with_separate_bias() if self.model.frozen else (self, ())
            editable_lesson = EditableLesson(self.editor_state, lesson.options)
            return list(_EditableTrainingStep(editable_lesson, step).build_blocks(remark))
        blocks = build_section_blocks(self, name)
        if name not in _PLOTTED_SECTIONS:
            return blocks
        return [
            ConditionalBlock(block, plot=name) if isinstance(block, Figure) else block
            for block in blocks
        ]

    def _build_static_section(self, name: str) -> list[ConditionalBlock]:
        blocks = build_section_blocks(self.static_lesson, name)
        if not blocks:
            return []
        notice = ConditionalBlock(Paragraph(load_page_wording(self)("withheld")), ("edited",))
        return [*(ConditionalBlock(block, ("!edited",)) for block in blocks), notice]

    def build_tables(
        self,
        header: Iterable[ProseLike],
        rows: Iterable[Iterable[ProseLike]],
        alignment: str,
        fold: bool = False,
    ) -> Iterator[Block]:
        """The table of examples stays unsplit, and gets every class and both verdicts."""
        header = list(header)
        if header[:1] != [self.wording("examples.example")]:
            yield from super().build_tables(header, rows, alignment, fold)
            return
        unbounded_lesson = Lesson(self.model, self.options)
        unbounded_lesson.page = self.page._replace(width=1e6, height=1e6)
        (table,) = unbounded_lesson.build_tables(header, rows, alignment)
        assert isinstance(table, Table)
        cells: list[list[Any]] = [list(row) for row in table.rows]
        class_names = get_class_names(self)
        for index, (row, example) in enumerate(zip(cells, self.model.examples, strict=True)):
            if class_names:
                row[header.index(self.wording("examples.class"))] = tuple(
                    ConditionalProse(f"predicted example{index} {class_index}", (class_name,))
                    for class_index, class_name in enumerate(class_names)
                )
            if example.y is not None and is_classifier(self.model):
                is_correct = _format_correctness_condition(self.model, index)
                right = ConditionalProse(is_correct, self.wording("examples.right"))
                wrong = Emphasis(self.wording.text("examples.wrong"))
                row[-1] = right, ConditionalProse(f"!{is_correct}", (wrong,))
        yield table._replace(rows=cells)


def _format_correctness_condition(model: Model, example_index: int) -> str:
    target_class = get_target_class(model, model.examples[example_index].y)
    return f"predicted example{example_index} {target_class}"


class _ConditionalWording(Wording):
    """Replaces a sentence that depends on the values by all of its alternatives."""

    def __init__(self, lesson: EditableLesson) -> None:
        super().__init__(lesson.options.templates)
        self._lesson = lesson

    def __call__(self, key: str, /, **slots: object) -> Prose:
        alternatives = self._build_alternatives(key, slots)
        if not alternatives:
            return super().__call__(key, **slots)
        return cast(Prose, tuple(starmap(ConditionalProse, alternatives.items())))

    def _build_alternatives(self, key: str, slots: dict[str, object]) -> dict[str, Prose]:
        """Return each alternative of the phrase `key` by its condition; none for a fixed phrase."""
        phrase = super().__call__
        lesson = self._lesson
        examples = lesson.model.examples
        match key:
            case "worked.carried" | "worked.exact":
                condition = f"propagates {lesson.evaluation_name}"
                return {
                    condition: phrase("worked.carried", **slots),
                    f"!{condition}": phrase("worked.exact", **slots),
                }
            case "worked.text" | "worked.named":
                return {
                    f"worked {index}": phrase(
                        "worked.named" if example.name else "worked.text", name=example.name
                    )
                    for index, example in enumerate(examples)
                }
            case "worked.full_precision":
                condition, facts = _make_corrections_conditional(cast(Prose, slots["facts"]))
                return {condition: phrase(key, facts=facts)}
            case "worked.class":
                evaluation = evaluate_examples(lesson)[0]
                return {
                    f"predicted worked {index}": describe_predicted_class(
                        lesson.static_lesson, evaluation, index
                    )
                    for index in range(len(lesson.model.classes))
                }
            case "examples.all_right" | "examples.some_wrong":
                names = _list_misclassified_examples(lesson.model)
                return {
                    "misclassified 0": phrase("examples.all_right"),
                    "misclassified 1": phrase("examples.some_wrong", count=1, names=names),
                    "misclassified 2": phrase("examples.some_wrong", count=2, names=names),
                }
            case "boundary.text" | "boundary.none":
                return {"boundary": phrase("boundary.text"), "!boundary": phrase("boundary.none")}
            case "training.kink":
                return {"breakpoint": phrase(key)}
            case "training.fell" | "training.same" | "training.rose" | "training.slight":
                return {
                    f"loss {change}": phrase(f"training.{change}", **slots)
                    for change in _LOSS_CHANGES
                }
        return {}


def _make_corrections_conditional(facts: Prose) -> tuple[str, ConditionalList]:
    """Return the condition that any of `facts` corrects a printed result, and the list of them.

    Each fact is a formula that ends in the placeholder of a true value.
    """
    items = []
    keys = []
    for fact in facts:
        match fact:
            case Row([*_, Numeral(Placeholder() as placeholder)]):
                prefix = f"moved {placeholder.evaluation_name}"
                keys.append(format_value_key(placeholder.node))
                items.append(ConditionalProse(f"{prefix} {keys[-1]}", (fact,)))
    return " ".join([prefix, *keys]), ConditionalList(items)


def _list_misclassified_examples(model: Model) -> ConditionalList:
    items = [
        ConditionalProse(
            "!" + _format_correctness_condition(model, index), (example.name or str(index + 1),)
        )
        for index, example in enumerate(model.examples)
        if example.y is not None
    ]
    return ConditionalList(items)


class _EditableTrainingStep(WorkedTrainingStep):
    """A copy of an evaluated step, with placeholders for its numbers and with every ending."""

    def __init__(self, lesson: EditableLesson, step: WorkedTrainingStep) -> None:
        vars(self).update(vars(step))
        lesson.evaluation_name = "before"
        self.lesson = lesson.for_batch() if step.is_batched else lesson
        self.forms = Forms(step.forms.source, lesson.notation.layout, self.example_count)
        self.before_update = PlaceholderValues("before", step.before_update)
        self.after_update = PlaceholderValues("after", step.after_update)

    def _is_on_breakpoint(self) -> bool:
        return True

    def _build_ending(self) -> Iterator[Any]:
        for outcome in ("perfect", "stuck"):
            paragraph = self.lesson.build_paragraph(f"training.{outcome}")
            yield ConditionalBlock(paragraph, (f"step {outcome}",))
        yield from (ConditionalBlock(block, ("step moves",)) for block in self._display_update())
