"""From a typed layer's index equations to its matrix and batch forms, one rule at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from chalknet.ir.equations import Equation, Equations
from chalknet.ir.matrices import MatMul, Slice
from chalknet.ir.nodes import find_nodes
from chalknet.lessons.components.conventions import explain_new_conventions, to_matrix_form
from chalknet.lessons.components.matrix_displays import display_expanded_matrices
from chalknet.lessons.document.blocks import Block, Code, Prose
from chalknet.lessons.forward.vectorization import typeset_stacked_examples
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.typed.layer_selection import for_typed_layers
from chalknet.model.node import Node
from chalknet.passes.matrix_forms.derivation import (
    EinsumCall,
    FormStep,
    derive_form_steps,
    get_einsum_calls,
)
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.rewrites import restore_typed_equations
from chalknet.passes.textbook.representative_layers import derive_layer_backward
from chalknet.typesetting.layout.boxes import EMPTY_BOX, QUAD_SPACE, Text, build_row
from chalknet.typesetting.layout.line_breaking import Statement, arrange_in_columns

#: The most arrays in an equation that is also shown with every entry.
MAX_EXPANDED_ARRAYS = 3


def _explain_new_rules(lesson: Lesson, steps: Iterable[FormStep]) -> Iterator[Prose]:
    explained = lesson.section_state.setdefault("rules", set())
    for rule in (rule for step in steps for rule in (step.rule, *step.other_rules)):
        if rule not in explained:
            explained.add(rule)
            yield lesson.wording(f"rules.{rule}_text")


def _display_steps(
    lesson: Lesson, equation: Equation, steps: Iterable[FormStep]
) -> Iterator[Block]:
    """Display `equation`, and under it each step with the name of its rule."""
    statements = lesson.typeset_equations([equation])
    rule_names: list[list[str]] = [[]]
    for step in steps:
        (statement,) = lesson.typeset_equations([step.equation])
        name = lesson.wording.text(f"rules.{step.rule}")
        if statement == statements[-1]:
            rule_names[-1].append(name)
        else:
            statements.append(statement)
            rule_names.append([name])
    labels = [Text(f"({', '.join(names)})") if names else EMPTY_BOX for names in rule_names]
    label_column = [Statement(EMPTY_BOX, label) for label in labels]
    if lines := arrange_in_columns([statements, label_column], lesson.width_em):
        return lesson.build_displays(lines)
    return lesson.display_aligned(
        [
            statement._replace(right=build_row(statement.right, QUAD_SPACE, label))
            for statement, label in zip(statements, labels, strict=True)
        ]
    )


def _display_index_forms(lesson: Lesson, equations: Equations) -> Iterator[Block]:
    """Display equations that have no matrix form, with the einsum of each sum of products."""
    has_arrays = any(tensor.axes for e in equations for tensor in (e.tensor, *e.operands))
    yield lesson.build_paragraph(
        "matrix-form.none" if has_arrays else "matrix-form.scalar",
        count=len(equations),
        name=lesson.list_tensors(equation.tensor for equation in equations),
    )
    yield from lesson.display_equations(equations)
    calls = [call for e in equations for call in get_einsum_calls(e) if len(call.operands) > 1]
    if calls:
        yield lesson.build_paragraph("matrix-form.einsum", count=len(calls))
        rows = [(_format_einsum(lesson, call),) for call in calls]
        yield Code([lesson.wording("code.vector")], rows)


def _format_einsum(lesson: Lesson, call: EinsumCall) -> str:
    names = ", ".join(lesson.symbols.get_identifier(operand.tensor) for operand in call.operands)
    return f'np.einsum("{call.pattern}", {names})'


def _display_derivations(lesson: Lesson, equations: Equations) -> Iterator[Block]:
    layout = lesson.notation.layout.with_separate_bias()
    steps_by_equation = {equation: derive_form_steps(equation, layout) for equation in equations}
    for has_steps, group in groupby(equations, lambda e: bool(steps_by_equation[e])):
        if not has_steps:
            yield from _display_index_forms(lesson, tuple(group))
            continue
        for equation in group:
            steps = steps_by_equation[equation]
            if sentences := list(_explain_new_rules(lesson, steps)):
                yield lesson.join_sentences(*sentences)
            yield from _display_steps(lesson, equation, steps)
            yield from explain_new_conventions(lesson, [step.equation for step in steps])


def _is_worth_expanding(form: Equation) -> bool:
    arrays = find_nodes(form.value, Slice)
    is_small = len(arrays) <= MAX_EXPANDED_ARRAYS and all(len(a.axes) <= 2 for a in arrays)
    return is_small and form.value.has(MatMul) and not form.indices


def _select_compact_equations(lesson: Lesson, node: Node) -> Equations:
    """Return the equations as typed, unless naming the pre-activations gives more matrix forms."""

    def count_index_forms(equations: Equations) -> int:
        return len(set(equations) & set(to_matrix_form(lesson, equations)))

    return min(restore_typed_equations(node.equations), node.equations, key=count_index_forms)


def _has_arrays(node: Node) -> bool:
    return any(tensor.axes for e in node.equations for tensor in (e.tensor, *e.operands))


@for_typed_layers
def build_matrix_form_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    if not _has_arrays(node):
        return
    yield lesson.build_paragraph("matrix-form.text")
    yield from _display_derivations(lesson, node.equations)
    if expanded := next(filter(_is_worth_expanding, to_matrix_form(lesson, node.equations)), None):
        yield lesson.build_paragraph("matrix-form.entries")
        yield from display_expanded_matrices(lesson, expanded)
    equations = _select_compact_equations(lesson, node)
    if (forms := to_matrix_form(lesson, equations)) != equations:
        yield lesson.build_paragraph("matrix-form.summary")
        yield from lesson.display_framed(forms)


@for_typed_layers
def build_layer_gradients_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    if _has_arrays(node):
        yield lesson.build_paragraph("layer-gradients.text")
        yield from _display_derivations(lesson, derive_layer_backward(node))


@for_typed_layers
def build_layer_batch_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    wording = lesson.wording
    forms = Forms(
        _select_compact_equations(lesson, node), lesson.notation.layout.with_separate_bias()
    )
    batches = [tensor.with_leading_axis(forms.batch_axis) for tensor in dict.fromkeys(node.inputs)]
    example_count = lesson.typeset_expression(forms.batch_axis.last)
    yield lesson.join_sentences(
        wording("layer-batch.text", m=example_count),
        wording("layer-batch.shared") if node.parameter_bindings else (),
    )
    yield from lesson.display_equations(forms.batch)
    if forms.matrices == forms.batch:
        return
    stacked = [e for e in forms.matrices if isinstance(e.target, Slice) and not e.indices]
    if not stacked:
        yield lesson.build_paragraph("layer-batch.loop")
        yield from lesson.display_equations(forms.matrices)
        return
    line = lesson.get_orientation_noun(lesson.notation.examples)
    if vectors := [batch for batch in batches if len(batch.axes) == 2]:
        names = lesson.format_list(map(lesson.typeset_tensor, vectors))
        yield lesson.build_paragraph("batch.text", line=line, X=names)
        yield from lesson.build_displays([typeset_stacked_examples(lesson, vectors[0])])
    # The mean of an image's channel keeps the examples in its rows, whatever the notation.
    results = (equation.target.axes for equation in stacked)
    positions = {[axis.kind for axis in axes].index("example") for axes in results if axes[1:]}
    orientations = [("rows", "columns")[position > 0] for position in positions]
    if len(orientations) == 1:
        line = lesson.get_orientation_noun(orientations[0])
    has_scalars = any(len(equation.tensor.axes) == 1 for equation in stacked)
    yield lesson.join_sentences(
        wording("layer-batch.matrices", line=line),
        wording("layer-batch.scalars") if has_scalars else (),
        wording("layer-batch.partly") if len(stacked) < len(forms.matrices) else (),
    )
    yield from lesson.display_equations(forms.matrices)
    yield from explain_new_conventions(lesson, forms.matrices)
