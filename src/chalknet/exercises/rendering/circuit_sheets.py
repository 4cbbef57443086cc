"""The sheet and the key of an exercise on a circuit, whose answer boxes are on its wires."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

from chalknet.exercises.calculations.vectorized_evaluation import get_entry_name
from chalknet.exercises.generation.circuit_exercise import CircuitExercise
from chalknet.exercises.generation.questions import Question, QuestionInstance
from chalknet.exercises.generation.variants import VariantGenerator
from chalknet.exercises.rendering.question_rendering import QuestionRenderer, RenderedQuestion
from chalknet.exercises.rendering.rounded_solution import RoundedSolution
from chalknet.exercises.rendering.sheets import WorksheetBuilder
from chalknet.figures.circuit_diagram import WireLabel
from chalknet.ir.tensors import Entry
from chalknet.lessons.circuits.circuit_figures import CircuitFigures
from chalknet.lessons.circuits.circuit_writer import CircuitWriter
from chalknet.lessons.circuits.sections import describe_branches, describe_gates
from chalknet.lessons.circuits.worked_gates import CircuitNumbers, WorkedGates
from chalknet.lessons.document.blocks import Block, Paragraph
from chalknet.lessons.document.wording import Wording
from chalknet.lessons.lesson import Lesson
from chalknet.typesetting.layout.numerals import PrintedNumber

#: In em.
_MAX_WORKSPACE_HEIGHT = 12
#: Smaller boxes would be too small to write in.
_MIN_BLANK_SCALE = 0.9


def _create_worked_gates(
    lesson: Lesson, exercise: CircuitExercise, solution: RoundedSolution
) -> WorkedGates:
    def get_result(entry: Entry) -> PrintedNumber:
        return solution.printed_numbers[get_entry_name(entry)]

    numbers = CircuitNumbers(
        get_result,
        get_result,
        lambda entry: solution.get_true_value(get_entry_name(entry)),
        lambda entry: get_entry_name(entry) in solution.exact_entries,
        lambda entry: get_entry_name(entry) in solution.unrounded_entries,
    )
    return WorkedGates(lesson, exercise.circuit, numbers)


class _CircuitQuestionRenderer(QuestionRenderer):
    """The first question has the drawing, with the boxes of both."""

    exercise: CircuitExercise

    def __init__(
        self, lesson: Lesson, wording: Wording, generator: VariantGenerator, question: Question
    ) -> None:
        super().__init__(lesson, wording, generator, question)
        self._writer = CircuitWriter.for_lesson(lesson, self.exercise.circuit)
        self.typeset_symbol = self._writer.typeset_symbol  # type: ignore[assignment]
        self._entries = list(self.exercise.list_asked_entries(question.name).values())
        self._blanks = {name for q in generator.questions for name in q.instances[0].entry_names}

    def render_instance(
        self, instance: QuestionInstance, solution: RoundedSolution
    ) -> RenderedQuestion:
        circuit, name = self.exercise.circuit, self.question.name
        worked = _create_worked_gates(self.lesson, self.exercise, solution)
        result = self.typeset_symbol(circuit.output)
        if name == "forward":
            blocks = self.display_aligned(list(map(worked.typeset_forward_line, circuit.gates)))
        else:
            blocks = list(worked.build_backward_blocks(explains_gates=False))
        steps = [self.calculation.steps[entry_name] for entry_name in instance.entry_names]
        blocks += self.display_true_values(steps, solution)
        return RenderedQuestion(
            [Paragraph(self.wording(f"circuit.{name}", result=result))],
            list(self._draw_circuit(solution, self._blanks)),
            [*self._draw_circuit(solution, ()), *blocks],
            [(self.typeset_symbol(entry),) for entry in self._entries],
            min(_MAX_WORKSPACE_HEIGHT, 2.0 + len(steps)) if name == "gradients" else 1,
        )

    def _draw_circuit(self, solution: RoundedSolution, blanks: Collection[str]) -> Iterator[Block]:
        def get_label(entry: Entry) -> WireLabel:
            if get_entry_name(entry) in blanks:
                return "blank"
            number = solution.get_printed_number(entry)
            return None if number is None else number.to_box()

        if self.earlier_questions:
            return
        figures = CircuitFigures(self.lesson, self.exercise.circuit, get_label)
        figures = replace(figures, min_scale=_MIN_BLANK_SCALE) if blanks else figures
        parts = list(figures.draw_parts())
        if len(parts) > 1:
            yield self.lesson.build_paragraph("circuit.parts", count=len(parts))
        yield from parts


class CircuitWorksheetBuilder(WorksheetBuilder):
    exercise: CircuitExercise
    title_key = "circuit.title"

    def _get_renderer_type(self, question: Question) -> type[QuestionRenderer]:
        return _CircuitQuestionRenderer

    @cached_property
    def _architecture_blocks(self) -> list[Block]:
        lesson, circuit = self.lesson, self.exercise.circuit
        rounding = self.wording("sheet.rounding", count=self.variant_generator.digits)
        description = (lesson.model.description,) if lesson.model.description else ()
        blocks: list[Block] = [lesson.join_sentences(description, rounding)]
        blocks += describe_gates(lesson, circuit)
        blocks += describe_branches(lesson, circuit)
        return blocks

    def _state_values(self, solution: RoundedSolution) -> Iterator[Block]:
        yield Paragraph(self.wording("given.data"))
        inputs = _create_worked_gates(self.lesson, self.exercise, solution).typeset_inputs()
        yield from self._renderer.display_flowed(inputs)
