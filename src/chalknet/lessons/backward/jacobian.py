"""The Jacobian of the outputs with respect to the inputs."""

from __future__ import annotations

from collections.abc import Iterator

from chalknet.ir.equations import Equations
from chalknet.ir.matrices import ArrayNode
from chalknet.ir.roles import Role
from chalknet.ir.sums import KroneckerDelta
from chalknet.ir.tensors import Tensor
from chalknet.lessons.backward.backpropagation import explain_ones_and_identity, select_equations
from chalknet.lessons.components.rounding_corrections import (
    display_true_values,
    find_printed_tensors,
)
from chalknet.lessons.components.worked_steps import (
    compute_true_values,
    display_worked_matrices,
    typeset_worked_lines,
)
from chalknet.lessons.document.blocks import Block
from chalknet.lessons.forward.worked_example import has_worked_example, select_worked_example
from chalknet.lessons.layers.worked_arrays import display_tensor_values, display_worked_arrays
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.rounded_evaluation import RoundedEvaluation
from chalknet.model.data.named_values import bind_values
from chalknet.passes.differentiation.training import derive_output_jacobian
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.rewrites import remove_unit_sums
from chalknet.runtime.execution.backends import Array
from chalknet.runtime.execution.executor import Executor
from chalknet.typesetting.layout.line_breaking import ELIDED_STATEMENTS, Statement


def _typeset_jacobians(lesson: Lesson, form: Equations) -> list[Statement]:
    equations = map(remove_unit_sums, select_equations(form, Role.JACOBIAN))
    statements = lesson.elide_layers(lesson.typeset_equations(equations), 6, 2, 1)
    return [statement or ELIDED_STATEMENTS for statement in statements]


def build_jacobian_section(lesson: Lesson) -> Iterator[Block]:
    """Behind a stop-gradient, the backward pass doesn't give the output's true rate of change."""
    model = lesson.model
    detached = {n.output for n in model.nodes if any(f.stops_gradient for f in n.functions)}
    pairs = zip(model.graph.output_nodes, model.output_tensors, strict=True)
    outputs = [t for n, t in pairs if detached.isdisjoint(lesson.topology.find_ancestors(n.output))]
    for output in outputs:
        yield from _display_jacobian(lesson, output, is_first=output is outputs[0])


def _display_jacobian(lesson: Lesson, output: Tensor, is_first: bool) -> Iterator[Block]:
    model, wording = lesson.model, lesson.wording
    jacobians = derive_output_jacobian(model, output)
    forms = lesson.extend_forms(jacobians)
    has_delta = any(equation.value.has(KroneckerDelta) for equation in jacobians)
    entry = lesson.typeset_expression(jacobians[-1].target)
    has_several = len(model.input_tensors) + len(model.output_tensors) > 2
    yield lesson.join_sentences(
        wording("jacobian.text", entry=entry) if is_first else (),
        wording("jacobian.several") if is_first and has_several else (),
        wording("symbols.bracket") if has_delta else (),
        wording("jacobian.output", a=lesson.typeset_tensor(output)) if has_several else (),
    )
    yield from lesson.display_aligned(_typeset_jacobians(lesson, forms.single))
    is_nonlinear = any(node.activation.name != "identity" for node in model.nodes)
    has_single_rows = any(
        form.indices and isinstance(form.target, ArrayNode)
        for form in select_equations(forms.vectors, Role.JACOBIAN)
    )
    yield lesson.join_sentences(
        wording("jacobian.matrices"),
        wording("symbols.diagonal") if is_nonlinear and is_first else (),
        wording("jacobian.rows") if has_single_rows and lesson.has_typed_layers else (),
    )
    statements = _typeset_jacobians(lesson, forms.vectors)
    yield from lesson.display_aligned(statements)
    yield from explain_ones_and_identity(lesson, statements)
    if has_worked_example(lesson):
        yield from _display_worked_jacobian(lesson, forms, output)


def _display_worked_jacobian(lesson: Lesson, forms: Forms, output: Tensor) -> Iterator[Block]:
    model = lesson.model
    example, forward = select_worked_example(lesson)
    index_forms = select_equations(forms.single, Role.JACOBIAN)
    x = bind_values(model.input_tensors, example.x)

    def compute_floats() -> dict[str, Array]:
        ids = [equation.tensor.id for equation in forms.source]
        executor = Executor(forms.source, model.require_values())
        return executor({key: array.floats for key, array in x.items()}, ids, batch=False)

    def evaluate_jacobian() -> RoundedEvaluation:
        inputs = {**model.require_values(), **x}
        return RoundedEvaluation(
            index_forms,
            compute_true_values(lesson, forms.source, inputs, compute_floats),
            lesson.get_visible_indices,
            forward.decimals,
            lesson.options.exact,
            forward.printed_numbers,
        )

    evaluation = lesson.get_displayed_evaluation(
        "jacobian", lesson.compute_cached(f"jacobian of {output.id}", evaluate_jacobian)
    )
    yield lesson.build_paragraph("jacobian.numbers")
    yield from display_tensor_values(lesson, forward, model.input_tensors)
    is_elided = None in lesson.elide_layers(index_forms, 6, 2, 1)
    start = -1 if is_elided else 0
    matrix_forms = select_equations(forms.vectors, Role.JACOBIAN)
    for matrix_form, index_form in zip(matrix_forms[start:], index_forms[start:], strict=True):
        if isinstance(matrix_form.target, ArrayNode) and matrix_form.indices:
            yield from display_worked_arrays(lesson, evaluation, [index_form])
        elif isinstance(matrix_form.target, ArrayNode):
            yield from display_worked_matrices(lesson, evaluation, matrix_form, index_form)
        else:  # The columns of the identity that a concatenation selects have no matrix notation.
            yield from lesson.display_packed(typeset_worked_lines(lesson, evaluation, index_form))
    results = find_printed_tensors(index_forms[start:], forms.single)
    yield from display_true_values(lesson, evaluation, results)
