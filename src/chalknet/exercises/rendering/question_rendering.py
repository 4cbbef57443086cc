"""The questions that evaluate the network, as blocks: problem, answer form and solution."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from chalknet.exercises.calculations.calculation import CalculationStep, compile_step
from chalknet.exercises.generation.questions import (
    Question,
    QuestionInstance,
    get_displayed_equations,
    list_entries_in_reading_order,
)
from chalknet.exercises.generation.variants import VariantGenerator
from chalknet.exercises.rendering.rounded_solution import RoundedSolution
from chalknet.exercises.rendering.worksheet_renderer import ANSWER_BOX, WorksheetRenderer
from chalknet.interpreter.arbitrary_precision import unroll_in_evaluation_order
from chalknet.ir.equations import Equations, eliminate_dead_code
from chalknet.ir.tensors import Tensor
from chalknet.lessons.document.blocks import Block, Paragraph, Prose
from chalknet.lessons.document.wording import Wording
from chalknet.lessons.lesson import Lesson
from chalknet.model.training.losses import COST, DECAY, RATE
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.typesetting.layout.boxes import EQUALS, Box, FramedBox, Row, Text, build_row
from chalknet.typesetting.layout.line_breaking import Statement, align_statements
from chalknet.typesetting.layout.numerals import format_exact_number

#: In em. A workspace is 2 em high, plus 1 em per line of the solution.
_MAX_WORKSPACE_HEIGHT = 18


class RenderedQuestion(NamedTuple):
    problem: Sequence[Block]
    answer_form: Sequence[Block]
    solution: Sequence[Block]
    answer_labels: Sequence[Prose]
    workspace_height: float = 0


class QuestionRenderer(WorksheetRenderer, ABC):
    """Renders one question for each variant. What the variants share is a cached property."""

    def __init__(
        self, lesson: Lesson, wording: Wording, generator: VariantGenerator, question: Question
    ) -> None:
        self.is_batched = question.calculation_name == "batch"
        super().__init__(lesson.for_batch() if self.is_batched else lesson)
        self.wording = wording
        self.question = question
        self.earlier_questions = generator.questions[: question.number - 1]
        self.exercise = generator.exercise
        self.calculation = self.exercise.calculations[question.calculation_name]

    @abstractmethod
    def render_instance(
        self, instance: QuestionInstance, solution: RoundedSolution
    ) -> RenderedQuestion: ...

    @cached_property
    def answer_boxes(self) -> list[Block]:
        return self.display_arrays(self.question.tensors, lambda entry: ANSWER_BOX)

    @cached_property
    def entry_labels(self) -> list[Prose]:
        entries = list_entries_in_reading_order(self.question.tensors, self.lesson.notation.layout)
        prefix = (*self.wording("update.new"), " ") if self.question.name == "update" else ()
        return [(*prefix, self.typeset_symbol(entry)) for entry in entries]

    def typeset_constant(self, tensor: Tensor) -> Box:
        """Return a box such as η = 0.1."""
        value = format_exact_number(self.exercise.fixed_values[tensor.id])
        return build_row(self.lesson.typeset_expression(tensor[()]), EQUALS, value.to_box())

    def find_data_tensors(self, equations: Equations) -> list[Tensor]:
        """Return the inputs and the targets, if `equations` read them."""
        model = self.exercise.model
        operand_ids = {tensor.root.id for equation in equations for tensor in equation.operands}
        candidates = (*model.input_tensors, *model.target_tensors)
        tensors = [tensor for tensor in candidates if tensor.id in operand_ids]
        if self.is_batched:
            return [tensor.with_leading_axis(self.exercise.batch_axis) for tensor in tensors]
        return tensors


class ArrayQuestionRenderer(QuestionRenderer):
    """The forward pass, a batch, the loss, the gradients or the update."""

    def render_instance(
        self, instance: QuestionInstance, solution: RoundedSolution
    ) -> RenderedQuestion:
        problem = [*self._instructions, *self.display_values(self._data_tensors, solution)]
        groups = groupby(self._steps, lambda step: step.target.tensor)
        worked = [self.display_worked_steps(list(steps), solution) for _, steps in groups]
        worked += self.display_true_values(self._steps, solution)
        height = min(_MAX_WORKSPACE_HEIGHT, 2.0 + len(self._steps))
        return RenderedQuestion(problem, self.answer_boxes, worked, self.entry_labels, height)

    def _select_needed_equations(self, questions: Sequence[Question]) -> Equations:
        """Return the equations of this calculation that `questions` evaluate."""
        name = self.question.calculation_name
        result_ids = [t.id for q in questions if q.calculation_name == name for t in q.tensors]
        if not result_ids:
            return ()
        # The augmented vectors of an absorbed bias hide which forward equations are needed.
        result_ids += [equation.tensor.id for equation in self.exercise.model.equations]
        return eliminate_dead_code(get_displayed_equations(self.exercise, name), result_ids)

    @cached_property
    def _earlier_equations(self) -> Equations:
        return self._select_needed_equations(self.earlier_questions)

    @cached_property
    def _new_equations(self) -> Equations:
        evaluated = {equation.tensor for equation in self._earlier_equations}
        needed = self._select_needed_equations([self.question])
        return tuple(equation for equation in needed if equation.tensor not in evaluated)

    @cached_property
    def _steps(self) -> list[CalculationStep]:
        return list(map(compile_step, unroll_in_evaluation_order(self._new_equations)))

    @cached_property
    def _data_tensors(self) -> list[Tensor]:
        stated = self.find_data_tensors(self._earlier_equations)
        return [t for t in self.find_data_tensors(self._new_equations) if t not in stated]

    @cached_property
    def _instructions(self) -> list[Block]:
        exercise, lesson, wording = self.exercise, self.lesson, self.wording
        has_decay = any(DECAY in equation.operands for equation in self._new_equations)
        sentences = []
        if has_decay:
            sentences.append(wording("given.decay", decay=self.typeset_constant(DECAY)))
        if self.question.name == "update" and self.is_batched:
            sentences.append(wording("given.mean"))
        sentences.append(self._phrase_task())
        data_sentences = [wording("given.data")] if self._data_tensors else []
        if COST in self.question.tensors or (has_decay and "loss" not in exercise.question_names):
            equations = (*exercise.model.equations, *exercise.training_equations.costs)
            forms = Forms(equations, lesson.notation.layout, exercise.batch_axis.last)
            cost = lesson.typeset_equations((forms.batch if self.is_batched else forms.single)[-1:])
            task = lesson.join_sentences(*sentences)
            return [task, *lesson.display_aligned(cost), *map(Paragraph, data_sentences)]
        return [lesson.join_sentences(*sentences, *data_sentences)]

    def _phrase_task(self) -> Prose:
        exercise, lesson, wording = self.exercise, self.lesson, self.wording
        name, tensors = self.question.name, self.question.tensors
        if name == "batch":
            key = (
                "batch.deep"
                if any(x.axes[1:] for x in exercise.model.input_tensors)
                else "batch.text"
            )
            line = lesson.get_orientation_noun(lesson.notation.examples)
            return wording(key, count=exercise.batch_axis.last, line=line)
        if name == "loss" and COST in tensors:
            return wording("loss.batch" if self.is_batched else "loss.cost")
        if name == "gradients":
            key = "gradients.batch" if self.is_batched else "gradients.text"
            if exercise.training_equations.is_perceptron:
                key = "gradients.perceptron"
            deltas = [tensor for tensor in tensors if not tensor.is_parameter]
            if exercise.has_typed_equations:
                key = "gradients.typed_batch" if self.is_batched else "gradients.typed"
            delta = (deltas or tensors)[-1]
            cost = lesson.typeset_expression(COST[()])
            return wording(key, delta=lesson.typeset_tensor(delta), cost=cost)
        if name == "update":
            return wording("update.text", rate=self.typeset_constant(RATE))
        return wording(f"{name}.text")


class BlanksRenderer(QuestionRenderer):
    def render_instance(
        self, instance: QuestionInstance, solution: RoundedSolution
    ) -> RenderedQuestion:
        steps, blanks = self.calculation.printed_steps, instance.entry_names
        with_blanks = [self.typeset_step(step, solution, hidden=blanks) for step in steps]
        completed = []
        for step in steps:
            statement = self.typeset_step(step, solution)
            completed.append(_frame_result(statement) if step.entry_name in blanks else statement)
        width = self.lesson.width_em
        worked = self.build_cached_display("solution", align_statements(completed, width))
        return RenderedQuestion(
            list(_introduce_calculation(self, solution)),
            [self.build_cached_display("form", align_statements(with_blanks, width))],
            [worked, *self.display_true_values(steps, solution)],
            [(self.typeset_symbol(step.target),) for step in steps if step.entry_name in blanks],
            workspace_height=3,
        )


class WrongLineRenderer(QuestionRenderer):
    def render_instance(
        self, instance: QuestionInstance, solution: RoundedSolution
    ) -> RenderedQuestion:
        wording, steps = self.wording, self.calculation.printed_steps
        _, line_number, mistake = instance
        assert mistake
        mistaken_steps = self.calculation.steps | mistake.steps
        mistaken = RoundedSolution(mistaken_steps, solution.inputs, solution.decimals)
        lines = [self.typeset_step(mistaken_steps[step.entry_name], mistaken) for step in steps]
        problem = [
            *_introduce_calculation(self, mistaken),
            *self.display_numbered(lines),
            Paragraph(wording("wrong-line.ask")),
        ]
        labels = [wording("wrong-line.line"), wording("wrong-line.value")]
        form = self.display_flowed([Statement(Text(f"{text[0]} "), ANSWER_BOX) for text in labels])
        description = wording(f"mistakes.{mistake.mistake_name}")
        show_formula = not self.lesson.notation.absorbed
        corrected = self.typeset_step(steps[line_number - 1], solution, show_formula)
        worked = [
            Paragraph(wording("wrong-line.answer", line=line_number, mistake=description)),
            *self.lesson.display_aligned([_frame_result(corrected)]),
            *self.display_true_values(steps[:line_number], solution),
        ]
        return RenderedQuestion(problem, form, worked, labels)


def _introduce_calculation(
    renderer: QuestionRenderer, solution: RoundedSolution
) -> Iterator[Block]:
    """Yield the text and the data above a calculation that is printed line by line."""
    wording, calculation = renderer.wording, renderer.calculation
    sentences = [wording(f"{renderer.question.name}.text")]
    for key, tensor in (("decay", DECAY), ("rate", RATE)):
        if tensor.id in calculation.input_entries:
            sentences.append(wording(f"given.{key}", **{key: renderer.typeset_constant(tensor)}))
    yield renderer.lesson.join_sentences(*sentences, wording("given.data"))
    yield from renderer.display_values(renderer.find_data_tensors(calculation.equations), solution)


def _frame_result(statement: Statement) -> Statement:
    assert isinstance(statement.right, Row)
    *sides, result = statement.right.items
    return statement._replace(right=build_row(*sides, FramedBox(result)))
