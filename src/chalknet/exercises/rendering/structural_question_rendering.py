"""The questions on shapes, on one neuron's equation and on stacking, as blocks."""

from __future__ import annotations

from functools import cached_property

from sympy import Add, Expr, Mul

from chalknet.exercises.calculations.calculation import CalculationStep, compile_equation_steps
from chalknet.exercises.calculations.structural_calculations import get_variable_sizes
from chalknet.exercises.calculations.vectorized_evaluation import get_entry_name, list_entries
from chalknet.exercises.generation.questions import QuestionInstance, list_displayed_parameters
from chalknet.exercises.rendering.question_rendering import QuestionRenderer, RenderedQuestion
from chalknet.exercises.rendering.rounded_solution import RoundedSolution
from chalknet.exercises.rendering.worksheet_renderer import ANSWER_BOX
from chalknet.ir.equations import Equation
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry
from chalknet.lessons.document.blocks import Paragraph, Prose
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.typesetting.layout import boxes
from chalknet.typesetting.layout.boxes import EQUALS, PLUS, TIMES, Box, Text, build_row, join_boxes
from chalknet.typesetting.layout.line_breaking import Statement


class ShapesRenderer(QuestionRenderer):
    def render_instance(
        self, instance: QuestionInstance, solution: RoundedSolution
    ) -> RenderedQuestion:
        lesson, wording, numbers = self.lesson, self.wording, solution.printed_numbers
        parameters = list_displayed_parameters(self.exercise, lesson.model.equations)
        displayed = {tensor.root: tensor for tensor in parameters}
        entry_names = iter(instance.entry_names)
        form, worked = [], []
        labels: list[Prose] = []
        for tensor in self.question.tensors:
            if tensor.axes:  # A shape is asked for.
                symbol = lesson.typeset_tensor(displayed.get(tensor, tensor))
                sizes = [numbers[next(entry_names)].to_box() for _ in tensor.axes]
                keys = ["rows", "columns"] if len(sizes) == 2 else ["size"] * len(sizes)
                for number, key in enumerate(keys, 1):
                    labels.append(wording(f"shapes.{key}", number=number, array=symbol))
                left: Box = build_row(Text(wording.text("shapes.of") + " "), symbol)
                blank: Box = join_boxes(TIMES, [ANSWER_BOX] * len(sizes))
                answer: list[Box] = [join_boxes(TIMES, sizes)]
            else:  # A parameter count is asked for.
                step = self.calculation.steps[next(entry_names)]
                if tensor.layer:
                    number = int(tensor.layer + lesson.notation.first_after - 1)
                    labels.append(wording("shapes.layer", number=number))
                else:
                    labels.append(wording("shapes.total"))
                left = Text(str(labels[-1][0]))
                blank = ANSWER_BOX
                answer = [_typeset_count(step, solution), EQUALS] if step.operand_names else []
                answer.append(numbers[step.entry_name].to_box())
            form.append(Statement(left, build_row(EQUALS, blank)))
            worked.append(Statement(left, build_row(EQUALS, *answer)))
        problem = [Paragraph(self._phrase_task(solution))]
        return RenderedQuestion(
            problem, self.display_aligned(form), self.display_aligned(worked), labels
        )

    def _phrase_task(self, solution: RoundedSolution) -> Prose:
        names = map(get_entry_name, get_variable_sizes(self.lesson.model).values())
        sizes = [int(solution.inputs[name]) for name in names]
        if not sizes:
            return self.wording("shapes.text")
        unit_counts = self.lesson.format_list(sizes[1:])
        return self.wording("shapes.own", count=len(sizes) - 1, inputs=sizes[0], sizes=unit_counts)


class NeuronRenderer(QuestionRenderer):
    def render_instance(
        self, instance: QuestionInstance, solution: RoundedSolution
    ) -> RenderedQuestion:
        wording, node = self.wording, self.exercise.focus_node
        unit_index = self.question.instances.index(instance)
        parameters = list_displayed_parameters(self.exercise, node.equations)
        problem = [
            Paragraph(wording("neuron.text", layer=self.lesson.get_layer_number(node))),
            *self.display_values(parameters, solution),
            Paragraph(wording("neuron.ask", unit=unit_index + 1)),
        ]
        sources = list(map(self.typeset_symbol, list_entries(node.input)))
        terms: list[Box] = [build_row(ANSWER_BOX, boxes.THIN_SPACE, source) for source in sources]
        labels = [wording("neuron.weight", source=source) for source in sources]
        if node.find_tensor(Role.BIAS):
            terms.append(ANSWER_BOX)
            labels.append(wording("neuron.bias"))
        equation = _typeset_neuron_equations(self, solution)[unit_index]
        blank = equation._replace(right=build_row(EQUALS, join_boxes(PLUS, terms)))
        form, worked = self.display_aligned([blank]), self.display_aligned([equation])
        return RenderedQuestion(problem, form, worked, labels)


class StackRenderer(QuestionRenderer):
    def render_instance(
        self, instance: QuestionInstance, solution: RoundedSolution
    ) -> RenderedQuestion:
        layer_number = self.lesson.get_layer_number(self.exercise.focus_node)
        problem = [
            Paragraph(self.wording("stack.text", layer=layer_number)),
            *self.display_aligned(_typeset_neuron_equations(self, solution)),
            Paragraph(self.wording("stack.ask", equation=self._matrix_form)),
        ]
        worked = self.display_values(self.question.tensors, solution)
        return RenderedQuestion(problem, self.answer_boxes, worked, self.entry_labels)

    @cached_property
    def _matrix_form(self) -> Box:
        forms = Forms(self.exercise.focus_node.equations[:1], self.lesson.notation.layout)
        return self.lesson.typeset_equations(forms.vectors[-1:])[0].box


def _typeset_count(step: CalculationStep, solution: RoundedSolution) -> Box:
    """Return a box such as 4 · 3 + 4, with the products first."""

    def typeset_factor(factor: Expr) -> Box:
        printed = solution.get_printed_number(factor) if isinstance(factor, Entry) else None
        return printed.to_box() if printed else Text(str(factor))

    terms = sorted(map(Mul.make_args, Add.make_args(step.value)), key=len, reverse=True)
    return join_boxes(PLUS, (join_boxes(boxes.DOT, map(typeset_factor, term)) for term in terms))


def _typeset_neuron_equations(
    renderer: QuestionRenderer, solution: RoundedSolution
) -> list[Statement]:
    """Return a statement such as z₁ = 2 x₁ − 3 x₂ + 4 for each unit."""
    steps = compile_equation_steps(renderer.exercise.focus_node.equations[0])
    return renderer.lesson.typeset_equations(
        (Equation(step.target, step.value) for step in steps),
        value=lambda e: solution.get_printed_number(e) if e.tensor.is_parameter else None,
    )
