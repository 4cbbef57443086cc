"""The sections on a computational graph with a scalar result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from chalknet import limits
from chalknet.errors import ChalknetError
from chalknet.figures.circuit_diagram import WireLabel
from chalknet.interpreter.arbitrary_precision import (
    UndefinedValueError,
    ValueTable,
    unroll_in_evaluation_order,
)
from chalknet.ir.equations import Equation
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.circuits.circuit_figures import CircuitFigures
from chalknet.lessons.circuits.circuit_writer import CircuitWriter
from chalknet.lessons.circuits.worked_gates import CircuitNumbers, WorkedGates
from chalknet.lessons.components.worked_steps import REFERENCE_DIGITS, get_relation
from chalknet.lessons.document.blocks import Block, Figure
from chalknet.lessons.forward.function_plots import typeset_activation_definitions
from chalknet.lessons.forward.worked_example import describe_rounding_policy
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.rounded_evaluation import RoundedEvaluation
from chalknet.lessons.section_registry import has_backward_sections
from chalknet.model.computational_graph import EXAMPLE_SIZE
from chalknet.model.data.named_values import bind_values
from chalknet.model.node import count_elements
from chalknet.passes.circuit import Circuit, build_circuit
from chalknet.passes.rewrites import inline_equations
from chalknet.passes.unroll import count_equation_terms
from chalknet.typesetting.layout.boxes import EQUALS, Lines, Numeral, build_row
from chalknet.typesetting.layout.line_breaking import (
    ELIDED_STATEMENTS,
    Statement,
    align_statements,
    measure_lines_width,
    pack_statements,
)


def evaluate_circuit_example(lesson: Lesson) -> RoundedEvaluation | None:
    """Return the numbers of the circuit or, if it is too large, of the model's own equations."""
    model, options = lesson.model, lesson.options
    if not model.examples:
        return None

    def evaluate() -> RoundedEvaluation:
        circuit = build_circuit(model)
        equations = circuit.forward if circuit else model.equations
        if has_backward_sections(lesson):
            equations += circuit.backward if circuit else lesson.training.backward
        limits.EXACT_TERMS.enforce(sum(map(count_equation_terms, equations)))
        table = ValueTable(bind_values(model.input_tensors, model.examples[0].x))
        try:
            table.evaluate_equations(unroll_in_evaluation_order(equations), REFERENCE_DIGITS)
        except UndefinedValueError as error:
            raise ChalknetError(
                f"at these values, a gate or its derivative is undefined: {error}. Change --value."
            ) from None
        settings = lesson.get_visible_indices, options.digits, options.exact
        if circuit:
            return RoundedEvaluation(equations, table, *settings)
        return RoundedEvaluation((), table, *settings, spare=-1)

    return lesson.compute_cached("circuit", evaluate, any_bias=True)


def _create_worked_gates(lesson: Lesson, circuit: Circuit) -> WorkedGates:
    evaluation = evaluate_circuit_example(lesson)
    if not evaluation:
        return WorkedGates(lesson, circuit, None)
    numbers = CircuitNumbers(
        evaluation.format_result,
        evaluation.format_operand,
        evaluation.get_true_value,
        evaluation.is_exact,
        evaluation.unrounded_entries.__contains__,
    )
    return WorkedGates(lesson, circuit, numbers)


def _create_figures(lesson: Lesson, circuit: Circuit) -> CircuitFigures:
    evaluation = evaluate_circuit_example(lesson)

    def get_label(entry: Entry) -> WireLabel:
        if not evaluation or not (entry in circuit.names or has_backward_sections(lesson)):
            return None
        return evaluation.format_result(entry).to_box()

    return CircuitFigures(lesson, circuit, get_label)


def build_circuit_figure(lesson: Lesson) -> Figure:
    circuit = build_circuit(lesson.model)
    if not circuit:
        limit = limits.CIRCUIT_GATES
        raise ChalknetError(f"the circuit has more than {limit.maximum} gates. {limit.remedy}")
    return _create_figures(lesson, circuit).draw_whole()


def _typeset_typed_equations(lesson: Lesson, circuit: Circuit | None) -> list[Statement]:
    """Scalar equations are put together from their gates, since SymPy rearranges them."""
    writer = CircuitWriter.for_lesson(lesson, circuit)
    tensors = (*lesson.model.input_tensors, *(e.tensor for e in lesson.model.equations))
    if not circuit or any(tensor.axes for tensor in tensors):
        return list(map(writer.typeset_equation, lesson.model.equations))
    unnamed = {g.output: g for g in circuit.unbranched_gates if g.output not in circuit.typed_wires}
    writer = replace(writer, inlined_gates=unnamed)
    named = (gate for gate in circuit.unbranched_gates if gate.output not in unnamed)
    return list(map(writer.typeset_gate_equation, named))


def _display_if_fitting(
    lesson: Lesson,
    statements: Sequence[Statement],
    arrange: Callable[[Sequence[Statement], float], Lines] = align_statements,
) -> list[Block]:
    """A fraction can't be broken, so a long one may not fit."""
    lines = arrange(statements, lesson.width_em)
    return (
        list(lesson.build_displays(lines)) if measure_lines_width(lines) <= lesson.width_em else []
    )


def describe_branches(lesson: Lesson, circuit: Circuit) -> Iterator[Block]:
    if stem := next(iter(circuit.branches), None):
        typeset = CircuitWriter.for_lesson(lesson, circuit).typeset_symbol
        branches = lesson.format_list(map(typeset, circuit.branches[stem]))
        yield lesson.build_paragraph("circuit.branches", wire=typeset(stem), branches=branches)


def describe_gates(lesson: Lesson, circuit: Circuit) -> Iterator[Block]:
    """Yield the equations as typed, and then the equation of each gate."""
    model, wording = lesson.model, lesson.wording
    typed = _typeset_typed_equations(lesson, circuit)
    writer = CircuitWriter.for_lesson(lesson, circuit)
    gates = list(map(writer.typeset_gate_equation, circuit.unbranched_gates))
    if gates != typed and (displays := _display_if_fitting(lesson, typed)):
        yield lesson.build_paragraph("circuit.text")
        yield from displays
    sentences = [wording("circuit.gates")]
    if not model.has_numeric_sizes:
        sizes = dict.fromkeys(s for t in model.input_tensors for s in t.shape)
        letters = (lesson.typeset_expression(s) for s in sizes if not isinstance(s, int))
        facts = (build_row(letter, EQUALS, Numeral(str(EXAMPLE_SIZE))) for letter in letters)
        sentences.insert(0, wording("circuit.sizes", sizes=lesson.format_list(facts)))
    yield lesson.join_sentences(*sentences)
    yield from lesson.display_packed(gates)
    if definitions := typeset_activation_definitions(lesson):
        yield lesson.build_paragraph("circuit.functions")
        yield from lesson.display_packed(definitions)


def build_circuit_section(lesson: Lesson) -> Iterator[Block]:
    model, wording = lesson.model, lesson.wording
    circuit = build_circuit(model)
    if not circuit:
        yield lesson.build_paragraph("circuit.text")
        yield from lesson.display_aligned(_typeset_typed_equations(lesson, circuit))
        yield lesson.build_paragraph("circuit.too_large", count=limits.CIRCUIT_GATES.maximum)
        return
    writer = CircuitWriter.for_lesson(lesson, circuit)
    yield from describe_gates(lesson, circuit)
    yield from describe_branches(lesson, circuit)
    figures = list(_create_figures(lesson, circuit).draw_parts())
    key = "circuit.gradients" if has_backward_sections(lesson) else "circuit.values"
    caption = wording(key, result=writer.typeset_symbol(circuit.output))
    yield lesson.join_sentences(
        caption if model.examples else wording("circuit.figure"),
        wording("circuit.parts", count=len(figures)) if figures[1:] else (),
    )
    yield from figures


def _typeset_true_values(
    lesson: Lesson, evaluation: RoundedEvaluation, entries: Sequence[Entry]
) -> list[Statement]:
    writer = CircuitWriter.for_lesson(lesson, build_circuit(lesson.model))
    statements = []
    for entry in entries:
        number = evaluation.round_true_value(entry)
        relation = get_relation(number.value == evaluation.true_values[entry])
        statements.append(
            Statement(writer.typeset_symbol(entry), build_row(relation, number.to_box()))
        )
    return statements


def build_forward_section(lesson: Lesson) -> Iterator[Block]:
    circuit, evaluation = build_circuit(lesson.model), evaluate_circuit_example(lesson)
    if not evaluation:
        return
    if not circuit:
        yield lesson.build_paragraph("gates.result")
        result = _typeset_true_values(lesson, evaluation, [lesson.model.output[()]])
        yield from lesson.display_aligned(result)
        return
    worked = _create_worked_gates(lesson, circuit)
    values = lesson.format_list(statement.box for statement in worked.typeset_inputs())
    inputs = lesson.wording("gates.inputs", count=len(circuit.inputs), values=values)
    is_rounded = not all(map(evaluation.is_exact, evaluation.printed_numbers.copy()))
    policy = describe_rounding_policy(lesson, evaluation) if is_rounded else ()
    yield lesson.join_sentences(inputs, policy, lesson.wording("gates.text"))
    yield from lesson.display_aligned(list(map(worked.typeset_forward_line, circuit.gates)))
    if any(evaluation.has_residue(gate.output) for gate in circuit.gates):
        yield lesson.build_paragraph("worked.residue")
    if evaluation.get_correction(circuit.output) is not None:
        (fact,) = _typeset_true_values(lesson, evaluation, [circuit.output])
        yield lesson.build_paragraph("worked.full_precision", facts=fact.box)


def build_backward_section(lesson: Lesson) -> Iterator[Block]:
    if circuit := build_circuit(lesson.model):
        writer = CircuitWriter.for_lesson(lesson, circuit)
        seed = writer.typeset_equation(circuit.backward[0]).box
        result = writer.typeset_symbol(circuit.output)
        yield lesson.build_paragraph("gate-gradients.text", seed=seed, result=result)
        yield from _create_worked_gates(lesson, circuit).build_backward_blocks(explains_gates=True)
        evaluation = evaluate_circuit_example(lesson)
        if evaluation and any(evaluation.has_residue(e.target) for e in circuit.backward):
            yield lesson.build_paragraph("worked.residue")


def _derive_gradient_formulas(lesson: Lesson) -> list[Equation]:
    """Return those of the intermediates, last first, and then those of the inputs, in order."""
    model = lesson.model
    equations = inline_equations(lesson.training.backward, lambda e: e.tensor.base == model.output)
    positions = {tensor: position for position, tensor in enumerate(model.input_tensors)}
    return sorted(equations, key=lambda e: positions.get(e.tensor.root, -1))


def _display_gradient_array(
    lesson: Lesson, evaluation: RoundedEvaluation, gradient: Tensor
) -> Iterator[Block]:
    entries = [gradient[subscripts] for subscripts in lesson.list_visible_subscripts(gradient.axes)]
    statements = _typeset_true_values(lesson, evaluation, entries)
    if len(entries) < count_elements(gradient):
        statements.insert(-1, ELIDED_STATEMENTS)
    return lesson.display_packed(statements)


def build_gradient_section(lesson: Lesson) -> Iterator[Block]:
    circuit, evaluation = build_circuit(lesson.model), evaluate_circuit_example(lesson)
    writer = CircuitWriter.for_lesson(lesson, circuit)
    formulas = list(map(writer.typeset_equation, _derive_gradient_formulas(lesson)))
    if displays := _display_if_fitting(lesson, formulas, pack_statements):
        yield lesson.build_paragraph("input-gradients.text")
        yield from displays
    if evaluation and circuit:
        entries = [circuit.gradients[wire] for wire in circuit.inputs]
        is_corrected = any(evaluation.get_correction(entry) is not None for entry in entries)
        yield lesson.build_paragraph(f"input-gradients.{'corrected' if is_corrected else 'values'}")
        yield from lesson.display_packed(_typeset_true_values(lesson, evaluation, entries))
    elif evaluation:
        yield lesson.build_paragraph("input-gradients.values")
        for tensor in lesson.model.input_tensors:
            yield from _display_gradient_array(
                lesson, evaluation, tensor.derive_tensor(Role.GRADIENT)
            )
