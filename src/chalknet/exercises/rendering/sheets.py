"""A variant's sheet and answer key, as format-independent blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from chalknet.exercises.generation.exercise import NETWORK_CALCULATIONS, TRAINING_QUESTIONS
from chalknet.exercises.generation.questions import Question, list_displayed_parameters
from chalknet.exercises.generation.variants import Student, Variant, VariantGenerator, select_inputs
from chalknet.exercises.rendering import question_rendering, structural_question_rendering
from chalknet.exercises.rendering.network_description import (
    describe_network,
    format_worksheet_title,
)
from chalknet.exercises.rendering.question_rendering import QuestionRenderer, RenderedQuestion
from chalknet.exercises.rendering.rounded_solution import RoundedSolution
from chalknet.exercises.rendering.worksheet_renderer import WorksheetRenderer
from chalknet.exercises.wording import load_worksheet_wording
from chalknet.ir.equations import Equation
from chalknet.ir.functions import VectorCall
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.lessons.components.network_diagram import NetworkDiagram
from chalknet.lessons.document.blocks import Block, Display, Paragraph, Prose
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.document.page_geometry import PageGeometry, measure_block_height
from chalknet.lessons.forward.function_plots import typeset_activation_definitions
from chalknet.lessons.forward.graph_diagram import build_graph_figure
from chalknet.lessons.lesson import Lesson
from chalknet.model.layers.equations import EquationLayer
from chalknet.passes.rewrites import remove_unit_sums
from chalknet.typesetting.layout.boxes import APPROXIMATELY_EQUALS
from chalknet.typesetting.layout.numerals import PrintedNumber

#: In em. A shorter question moves to the next page instead of breaking.
_MAX_UNBROKEN_HEIGHT = 50
_ARRAY_QUESTIONS = ("forward", "batch", *TRAINING_QUESTIONS)
_RENDERER_TYPES: dict[str, type[QuestionRenderer]] = {
    "shapes": structural_question_rendering.ShapesRenderer,
    "neuron": structural_question_rendering.NeuronRenderer,
    "stack": structural_question_rendering.StackRenderer,
    **dict.fromkeys(_ARRAY_QUESTIONS, question_rendering.ArrayQuestionRenderer),
    "blanks": question_rendering.BlanksRenderer,
    "wrong-line": question_rendering.WrongLineRenderer,
}


class SheetSection(NamedTuple):
    """One section of a sheet or a key. The field names are template keys."""

    title: Prose
    blocks: Sequence[Block]
    #: The question's number of marks, in words.
    marks: Prose = ()
    #: The height in em of the empty workspace.
    room: float = 0
    #: Whether page breaks inside it are avoided.
    whole: bool = False


class Worksheet(NamedTuple):
    """A sheet or a key. The field names are template keys."""

    student: Student
    is_key: bool
    tasks: Sequence[SheetSection]


class RenderedVariant(NamedTuple):
    """The blocks from which both the sheet and the key are assembled."""

    student: Student
    network_blocks: Sequence[Block]
    rendered_questions: Sequence[RenderedQuestion]
    #: By column name, as the key's solution prints them.
    answers: dict[str, PrintedNumber]
    #: By column name, without intermediate rounding.
    true_answers: dict[str, PrintedNumber]


class WorksheetBuilder:
    """Builds the sheets and keys of one exercise."""

    #: The wording of the first section's title.
    title_key = "network.title"

    def __init__(
        self, generator: VariantGenerator, options: NotesOptions, page: PageGeometry | None = None
    ) -> None:
        self.variant_generator = generator
        self.exercise = exercise = generator.exercise
        self.wording = load_worksheet_wording(options.templates)
        self.title = format_worksheet_title(exercise.model, self.wording)
        options = replace(options, notation=exercise.notation, colour=False, full=True)
        self.lesson = Lesson(exercise.model, options)
        # A display may continue on the next page, so none is split in advance.
        self.lesson.page = (page or self.lesson.page)._replace(height=math.inf)
        self._renderer = WorksheetRenderer(self.lesson)
        self._question_renderers = [
            self._get_renderer_type(question)(self.lesson, self.wording, generator, question)
            for question in generator.questions
        ]
        self._network_calculations = [n for n in exercise.calculations if n in NETWORK_CALCULATIONS]
        self._heights: dict[tuple[str, tuple[int, ...]], float] = {}

    def _get_renderer_type(self, question: Question) -> type[QuestionRenderer]:
        return _RENDERER_TYPES[question.name]

    @cached_property
    def _stated_tensors(self) -> list[Tensor]:
        model = self.exercise.model
        constants = (tensor for tensor in model.graph.bound_tensors if not tensor.is_parameter)
        parameters = list_displayed_parameters(self.exercise, model.equations)
        return [*parameters, *dict.fromkeys([*model.constants, *constants])]

    def _state_values(self, solution: RoundedSolution) -> Iterator[Block]:
        yield Paragraph(self.wording("network.parameters"))
        yield from self._renderer.display_values(self._stated_tensors, solution)

    @cached_property
    def _architecture_blocks(self) -> list[Block]:
        lesson, wording, model = self.lesson, self.wording, self.exercise.model
        sentences = list(describe_network(lesson, wording))
        if self._network_calculations:
            sentences.append(wording("sheet.rounding", count=self.variant_generator.digits))
        blocks: list[Block] = [lesson.join_sentences(*sentences)]
        diagram_lesson = Lesson(model, replace(lesson.options, full=False))
        diagram_lesson.page = lesson.page._replace(height=200)
        if lesson.has_unit_diagram:
            blocks.append(NetworkDiagram(diagram_lesson).build_figure())
        elif not lesson.topology.is_chain:
            blocks.append(build_graph_figure(diagram_lesson))
        blocks.append(Paragraph(wording("network.equations")))
        forward = self._select_forward_forms()
        blocks += self._renderer.display_flowed(lesson.typeset_equations(forward))
        softmaxes = {
            e.value.function: e
            for e in model.equations
            if isinstance(e.value, VectorCall) and e not in forward
        }
        definitions = list(typeset_activation_definitions(lesson))
        definitions += lesson.typeset_equations(softmaxes.values())
        if definitions:
            blocks.append(Paragraph(wording("network.functions")))
            blocks += self._renderer.display_flowed(definitions)
        if self._needs_loss():
            targets = list(map(lesson.typeset_tensor, model.target_tensors))
            key = ("loss_without_target", "loss", "loss_with_targets")[min(len(targets), 2)]
            names = lesson.format_list(targets) if targets else ()
            blocks.append(Paragraph(wording(f"network.{key}", y=names)))
            losses = map(remove_unit_sums, self.exercise.training_equations.costs[:-1])
            blocks += lesson.display_packed(lesson.typeset_equations(losses))
        return blocks

    def _select_forward_forms(self) -> list[Equation]:
        """Return matrix forms, but a typed layer's equations as typed, as the key works them."""
        nodes = (node for node in self.lesson.model.nodes if isinstance(node.layer, EquationLayer))
        typed = {equation.tensor: equation for node in nodes for equation in node.equations}
        return [typed.get(equation.tensor, equation) for equation in self.lesson.forms.vectors]

    def _needs_loss(self) -> bool:
        roles = self.exercise.computed_roles
        if Role.LOSS in roles:
            return True
        return Role.GRADIENT in roles and not self.exercise.training_equations.is_perceptron

    def render_variant(self, variant: Variant) -> RenderedVariant:
        exercise, generator = self.exercise, self.variant_generator
        solutions = {}
        inputs: dict[str, float | Fraction]
        for name, calculation in exercise.calculations.items():
            inputs = select_inputs(name, exercise.fixed_values, variant.sampled_values)
            solutions[name] = RoundedSolution(calculation.steps, inputs, generator.digits)
        blocks = list(self._architecture_blocks)
        if self._network_calculations:
            blocks += self._state_values(solutions[self._network_calculations[0]])
        rendered_questions = []
        answers, true_answers = {}, {}
        for question, renderer in zip(generator.questions, self._question_renderers, strict=True):
            instance = variant.question_instances[question.name]
            solution = solutions[question.calculation_name]
            rendered_questions.append(renderer.render_instance(instance, solution))
            for column, entry_name in question.map_columns(instance).items():
                if entry_name:
                    answers[column] = solution.printed_numbers[entry_name]
                    true_answers[column] = solution.round_true_value(entry_name)
                else:
                    line_number = PrintedNumber(instance.wrong_line_number, 0)
                    answers[column] = true_answers[column] = line_number
        return RenderedVariant(variant.student, blocks, rendered_questions, answers, true_answers)

    def build_sheet(self, variant: RenderedVariant, is_key: bool = False) -> Worksheet:
        wording, questions = self.wording, self.variant_generator.questions
        blocks = list(variant.network_blocks)
        if is_key and self._network_calculations:
            blocks.append(Paragraph(wording("sheet.carried", about=APPROXIMATELY_EQUALS)))
        sections = [SheetSection(wording(self.title_key), blocks)]
        for question, rendered in zip(questions, variant.rendered_questions, strict=True):
            title = (f"{question.number}. ", *wording(f"{question.name}.title"))
            marks = wording("sheet.marks", count=len(question.column_names))
            if is_key:
                sections.append(SheetSection(title, [*rendered.problem, *rendered.solution], marks))
            else:
                blocks = [*rendered.problem, *rendered.answer_form]
                workspace = rendered.workspace_height
                height = workspace + self._measure_height(question.name, blocks)
                is_short = height < _MAX_UNBROKEN_HEIGHT
                sections.append(SheetSection(title, blocks, marks, workspace, is_short))
        return Worksheet(variant.student, is_key, sections)

    def _measure_height(self, question_name: str, blocks: Sequence[Block]) -> float:
        """Variants with the same line counts have the same height, which is measured once."""
        key = question_name, tuple(len(each.lines) for each in blocks if isinstance(each, Display))
        if key not in self._heights:
            self._heights[key] = sum(measure_block_height(b, self.lesson.page) for b in blocks)
        return self._heights[key]
