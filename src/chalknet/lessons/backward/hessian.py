"""First and second derivatives by the inputs, layer by layer, and the Laplacian."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from sympy import Expr, S

from chalknet.ir.axes import Span
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call, Function, Z
from chalknet.ir.nodes import Payload, find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.sums import KroneckerDelta, substitute_indices
from chalknet.ir.tangents import get_variable_subscripts, list_variables
from chalknet.ir.tensors import Entry
from chalknet.lessons.components.conventions import explain_new_conventions
from chalknet.lessons.components.matrix_displays import display_fitted
from chalknet.lessons.components.worked_steps import (
    compute_true_values,
    get_relation,
    typeset_worked_lines,
)
from chalknet.lessons.document.blocks import Block
from chalknet.lessons.forward.worked_example import (
    has_worked_example,
    select_worked_example,
    typeset_vector_values,
)
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.rounded_evaluation import RoundedEvaluation
from chalknet.model.data.named_values import bind_values
from chalknet.passes.differentiation.input_derivatives import InputDerivatives
from chalknet.passes.matrix_forms.forms import vectorize_for_display
from chalknet.passes.rewrites import factor_common_terms, remove_unit_sums
from chalknet.passes.unroll import count_equation_terms
from chalknet.runtime.execution.backends import Array
from chalknet.runtime.execution.executor import Executor
from chalknet.typesetting.layout.boxes import EQUALS, Box, build_row
from chalknet.typesetting.layout.line_breaking import ELIDED_STATEMENTS, Statement
from chalknet.typesetting.writers.array_writer import ArrayWriter

#: A network whose derivatives along one input have more terms gets only its results.
_MAX_WORKED_TERMS = 60
_MAX_SHOWN_OUTPUTS = 4


def build_hessian_section(lesson: Lesson) -> Iterator[Block]:
    derivatives = InputDerivatives.for_model(lesson.model)
    lesson, remark = lesson.with_separate_bias()
    wording = lesson.wording
    x, output = derivatives.inputs[0], lesson.model.output_tensors[0]
    variable = lesson.typeset_expression(derivatives.get_variable(x))
    yield lesson.join_sentences(remark, wording("hessian.first", x=variable))
    yield from _display_layers(lesson, derivatives.first)
    if any(function.stops_gradient for function in lesson.model.functions):
        yield lesson.build_paragraph("hessian.stopped")
    yield lesson.build_paragraph("hessian.second")
    yield from _display_layers(lesson, derivatives.second)
    yield from _display_activation_derivatives(lesson, (*derivatives.first, *derivatives.second))
    yield lesson.build_paragraph("hessian.laplacian")
    yield from lesson.display_equations([derivatives.define_laplacian(output)])
    yield lesson.build_paragraph("hessian.laplacian_layers")
    yield from _display_layers(lesson, derivatives.laplacian)
    if has_worked_example(lesson):
        yield from _display_worked_derivatives(lesson, derivatives)


def _display_layers(lesson: Lesson, equations: Equations) -> Iterator[Block]:
    """A dense chain repeats two equations, so the middle of a deep one is elided."""
    shown: Sequence[Equation | None] = equations
    if lesson.has_unit_diagram:
        shown = lesson.elide_middle(equations, 10, 4, 4)
    layout = lesson.notation.layout
    forms = [e and remove_unit_sums(vectorize_for_display(e, layout)) for e in shown]
    statements = [lesson.typeset_equations([e])[0] if e else ELIDED_STATEMENTS for e in forms]
    yield from lesson.display_aligned(statements)
    yield from explain_new_conventions(lesson, filter(None, forms))
    has_delta = any(e.value.has(KroneckerDelta) for e in forms if e)
    if has_delta and not lesson.section_state.get("hessian_bracket"):
        lesson.section_state["hessian_bracket"] = True
        yield lesson.build_paragraph("symbols.bracket")


def _display_activation_derivatives(lesson: Lesson, equations: Equations) -> Iterator[Block]:
    calls = (call for equation in equations for call in find_nodes(equation.value, Call))
    functions = list(dict.fromkeys(c.function for c in calls if c.function.antiderivative))
    if not functions:
        return
    functions.sort(key=lambda function: function.name)
    yield lesson.build_paragraph("hessian.activations")
    yield from lesson.display_aligned([_typeset_definition(lesson, f) for f in functions])
    if any(function.breakpoints for function in functions):
        yield lesson.build_paragraph("hessian.kink")


def _typeset_definition(lesson: Lesson, function: Function) -> Statement:
    formula: Expr = function.formula
    if formula.has(Call):  # σ′ (1 − σ) − σ σ′ becomes σ′ (1 − 2σ).
        formula = factor_common_terms(formula)
    name = lesson.typeset_expression(Call(Payload(function), Z))
    return Statement(name, build_row(EQUALS, lesson.typeset_expression(formula)))


def _display_worked_derivatives(lesson: Lesson, derivatives: InputDerivatives) -> Iterator[Block]:
    """A small network is worked along the first input. Every network gets its outputs' results."""
    model = lesson.model
    example, forward = select_worked_example(lesson)
    equations = (*derivatives.first, *derivatives.second, *derivatives.laplacian)
    inputs = {**model.require_values(), **bind_values(model.input_tensors, example.x)}
    all_equations = (*model.equations, *equations)

    def compute_floats() -> dict[str, Array]:
        executor = Executor(all_equations, model.require_values())
        floats = {tensor.id: inputs[tensor.id].floats for tensor in model.input_tensors}
        return executor(floats, [e.tensor.id for e in all_equations], batch=False)

    true_values = compute_true_values(lesson, all_equations, inputs, compute_floats)
    steps = _select_worked_steps(derivatives)
    is_worked = sum(map(count_equation_terms, steps)) <= _MAX_WORKED_TERMS
    evaluation = RoundedEvaluation(
        equations if is_worked else (),
        true_values,
        lesson.get_visible_indices,
        forward.decimals,
        lesson.options.exact,
        forward.printed_numbers if is_worked else None,
    )
    yield lesson.build_paragraph("hessian.numbers")
    values = (s for x in derivatives.inputs for s in typeset_vector_values(lesson, forward, x))
    yield from lesson.display_packed(list(values))
    if is_worked:
        variable = derivatives.inputs[0][(1,) * len(derivatives.inputs[0].axes)]
        yield lesson.build_paragraph("hessian.worked", x=lesson.typeset_expression(variable))
        lines = [line for e in steps for line in typeset_worked_lines(lesson, evaluation, e)]
        yield from lesson.display_aligned(lines)
    yield lesson.build_paragraph("hessian.results")
    for output in model.output_tensors:
        for subscripts in lesson.list_visible_subscripts(output.axes)[:_MAX_SHOWN_OUTPUTS]:
            yield from _display_results(lesson, derivatives, evaluation, output[subscripts])


def _select_worked_steps(derivatives: InputDerivatives) -> list[Equation]:
    """Return the first and second derivatives by the first entry of the first input."""
    x = derivatives.inputs[0]
    steps = []
    for equation in (*derivatives.first, *derivatives.second):
        if set(list_variables(equation.tensor)) == {x}:
            directions = get_variable_subscripts(equation.target)
            positions = dict.fromkeys(directions, S.One)
            steps.append(Equation(*(substitute_indices(side, positions) for side in equation)))
    return steps


def _display_results(
    lesson: Lesson, derivatives: InputDerivatives, evaluation: RoundedEvaluation, output: Entry
) -> Iterator[Block]:
    """Display the true Hessian and Laplacian of one output."""
    names = lesson.create_writer()
    numbers = lesson.create_writer(value=evaluation.round_true_value)

    def build_relation(entries: Sequence[Entry]) -> Box:
        exact = (evaluation.round_true_value(e).value == evaluation.true_values[e] for e in entries)
        return get_relation(all(exact))

    def typeset_hessian(span: Span) -> Statement:
        variables = [
            None if None in positions else x[positions]
            for x in derivatives.inputs
            for positions in product(*map(span, x.axes))
        ]
        rows = [
            [u and v and derivatives.get_second_derivative(output, u, v) for v in variables]
            for u in variables
        ]

        def build_grid(writer: ArrayWriter) -> Box:
            return writer.typeset_grid(np.array(rows, dtype=object))

        relation = build_relation([entry for row in rows for entry in row if entry])
        return Statement(build_grid(names), build_row(relation, build_grid(numbers)))

    yield from display_fitted(lesson, typeset_hessian)
    laplacian = output.tensor.derive_tensor(Role.LAPLACIAN)[output.subscripts]
    right = build_row(build_relation([laplacian]), numbers.typeset_expression(laplacian))
    yield from lesson.display_aligned([Statement(names.typeset_symbol(laplacian), right)])
