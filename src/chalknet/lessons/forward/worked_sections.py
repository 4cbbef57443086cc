"""The forward pass with numbers: layer by layer, as matrices, and as a table of all examples."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from sympy import Expr

from chalknet.interpreter.arbitrary_precision import ValueTable
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.matrices import ArrayNode
from chalknet.ir.tensors import Tensor
from chalknet.lessons.components.network_diagram import NetworkDiagram
from chalknet.lessons.components.rounding_corrections import display_true_values
from chalknet.lessons.components.worked_steps import display_worked_matrices, typeset_worked_lines
from chalknet.lessons.document.blocks import Block, Emphasis, Paragraph, Prose
from chalknet.lessons.document.wording import ProseLike, join_prose
from chalknet.lessons.forward.architecture_overview import build_layer_heading
from chalknet.lessons.forward.vectorization import display_side_by_side
from chalknet.lessons.forward.worked_example import (
    build_closing_blocks,
    compute_forward_values,
    describe_rounding_policy,
    evaluate_examples,
    find_forward_results,
    get_class_names,
    get_visible_forward_nodes,
    has_vector_outputs,
    has_worked_example,
    list_skipped_nodes,
    predict_example_class,
    predict_true_class,
    select_worked_example,
)
from chalknet.lessons.layers.worked_arrays import (
    display_tensor_values,
    display_worked_arrays,
    is_worked_entry_by_entry,
)
from chalknet.lessons.lesson import Lesson, group_equations_by_layer
from chalknet.lessons.rounded_evaluation import RoundedEvaluation
from chalknet.model.data.classification import get_decision_threshold, is_classifier
from chalknet.model.data.examples import stack_examples
from chalknet.model.data.named_values import list_values
from chalknet.model.data.values import ExactArray
from chalknet.model.node import Node, count_elements
from chalknet.passes.matrix_forms.forms import Forms, vectorize_for_display
from chalknet.passes.textbook.representative_layers import find_representative_layers
from chalknet.typesetting.layout.boxes import HORIZONTAL_ELLIPSIS
from chalknet.typesetting.layout.numerals import PrintedNumber


def _display_layer_by_layer(
    lesson: Lesson,
    equations: Equations,
    display_layer: Callable[[Node | None, Equations], Iterator[Block]],
) -> Iterator[Block]:
    """Call `display_layer` for each visible layer, and with None for each scaling."""
    input_scaling, output_scaling = lesson.select_scaling_equations(equations)
    nodes = get_visible_forward_nodes(lesson)
    forward_ids = {e.tensor.id for node in lesson.model.nodes for e in node.equations}
    groups = group_equations_by_layer(tuple(e for e in equations if e.tensor.id in forward_ids))
    if input_scaling:
        yield from display_layer(None, input_scaling)
    for node in nodes:
        if node is None:
            yield lesson.describe_skipped_layers(list_skipped_nodes(lesson, nodes))
        else:
            yield from display_layer(node, groups[node.number])
    if output_scaling:
        yield from display_layer(None, output_scaling)


def display_forward_pass(
    lesson: Lesson, evaluation: RoundedEvaluation, brief: bool
) -> Iterator[Block]:
    """Work one example: a line for each unit of a unitwise layer, and arrays for other layers.

    Unless `brief`, the first layer of each other type also has single entries worked out.
    """
    representatives = {node.number for node in find_representative_layers(lesson.model).values()}

    def display_layer(node: Node | None, equations: Equations) -> Iterator[Block]:
        if node and not lesson.has_only_unitwise_layers:
            yield from build_layer_heading(lesson, node)
        if lesson.has_only_unitwise_layers or (node and lesson.is_unitwise_layer(node.number)):
            lines = [typeset_worked_lines(lesson, evaluation, equation) for equation in equations]
            yield from display_side_by_side(lesson, lines)
        elif node and is_worked_entry_by_entry(lesson, node):
            for equation in equations:
                yield from lesson.display_packed(typeset_worked_lines(lesson, evaluation, equation))
        else:
            is_sampled = not brief and node is not None and node.number in representatives
            sampled_node = node if is_sampled else None
            yield from display_worked_arrays(lesson, evaluation, equations, brief, sampled_node)

    return _display_layer_by_layer(lesson, lesson.forms.single, display_layer)


def display_forward_matrices(
    lesson: Lesson, evaluation: RoundedEvaluation, forms: Forms, batch: bool
) -> Iterator[Block]:
    index_forms = {e.tensor: e for e in (forms.batch if batch else forms.single)}

    def display_layer(node: Node | None, equations: Equations) -> Iterator[Block]:
        for equation in equations:
            index_form = index_forms[equation.tensor]
            yield from display_worked_matrices(lesson, evaluation, equation, index_form)

    return _display_layer_by_layer(
        lesson, forms.matrices if batch else forms.vectors, display_layer
    )


def _fits_value_diagram(lesson: Lesson) -> bool:
    """Return whether a diagram has room for a number on every unit and edge."""
    if not lesson.has_unit_diagram or not lesson.dense_nodes:
        return False
    sizes = lesson.model.sizes
    is_small = len(sizes) <= 4 and max(sizes) <= min(4, lesson.page.max_shown_units)
    return is_small and all(
        sum(map(count_elements, n.parameters)) <= 12 for n in lesson.dense_nodes
    )


def build_worked_section(lesson: Lesson) -> Iterator[Block]:
    if not has_worked_example(lesson):
        return
    example, evaluation = select_worked_example(lesson)
    introduction = lesson.wording(
        "worked.named" if example.name else "worked.text", name=example.name
    )
    yield lesson.join_sentences(describe_rounding_policy(lesson, evaluation), introduction)
    yield from display_tensor_values(lesson, evaluation, lesson.model.input_tensors)
    if lesson.has_only_unitwise_layers:  # Otherwise each layer has a heading.
        yield lesson.build_paragraph("worked.layers")
    yield from display_forward_pass(lesson, evaluation, brief=False)
    yield from build_closing_blocks(lesson, evaluation)
    if lesson.options.diagram != "values" and _fits_value_diagram(lesson):
        yield lesson.build_paragraph("worked.diagram")
        yield NetworkDiagram(lesson, evaluation.round_true_value).build_figure()


def _display_worked_typed_matrices(lesson: Lesson) -> Iterator[Block]:
    """Repeat the worked example as matrices, if it has worked a typed layer entry by entry.

    An equation whose result is no array would repeat its lines, so it is left out.
    """

    def select_array_equations(equations: Equations) -> list[Equation]:
        forms = (vectorize_for_display(equation, lesson.notation.layout) for equation in equations)
        pairs = zip(equations, forms, strict=True)
        return [equation for equation, form in pairs if isinstance(form.target, ArrayNode)]

    def display_layer(_: Node | None, equations: Equations) -> Iterator[Block]:
        return display_worked_arrays(lesson, evaluation, select_array_equations(equations))

    nodes = (node for node in lesson.model.nodes if is_worked_entry_by_entry(lesson, node))
    if not any(select_array_equations(node.equations) for node in nodes):
        return
    _, evaluation = select_worked_example(lesson)
    yield lesson.build_paragraph("matrices.typed")
    yield from _display_layer_by_layer(lesson, lesson.forms.single, display_layer)


def build_worked_matrices_section(lesson: Lesson) -> Iterator[Block]:
    if not has_worked_example(lesson):
        return
    if not lesson.has_only_unitwise_layers:
        yield from _display_worked_typed_matrices(lesson)
        return
    evaluations = evaluate_examples(lesson)
    examples = lesson.model.examples[: len(evaluations)]
    if len(examples) == 1:
        yield lesson.build_paragraph("matrices.text")
        yield from display_forward_matrices(lesson, evaluations[0], lesson.forms, batch=False)
        results = find_forward_results(lesson, lesson.forms.single)
        yield from display_true_values(lesson, evaluations[0], results)
        return
    forms = Forms(lesson.model.equations, lesson.notation.layout, len(examples))

    def evaluate_batch() -> RoundedEvaluation:
        table = compute_forward_values(lesson, stack_examples(examples)[0])
        decimals = max(evaluation.decimals for evaluation in evaluations)
        span = lesson.get_visible_indices
        return RoundedEvaluation(forms.batch, table, span, decimals, lesson.options.exact)

    batch = lesson.get_displayed_evaluation("batch", lesson.compute_cached("batch", evaluate_batch))
    line = lesson.get_orientation_noun(lesson.notation.examples)
    yield lesson.build_paragraph("matrices.batch", count=len(examples), line=line)
    yield from display_forward_matrices(lesson, batch, forms, batch=True)
    yield from display_true_values(lesson, batch, find_forward_results(lesson, forms.batch))


def _format_vector(
    lesson: Lesson, format_entry: Callable[[Expr], PrintedNumber], tensor: Tensor
) -> Prose:
    """Return (3, 5) as separate parts, so that a narrow column can break it at the commas."""
    if not tensor.axes:
        return (format_entry(tensor[()]).to_box(),)
    items = [
        (HORIZONTAL_ELLIPSIS if index is None else format_entry(tensor[index]).to_box(),)
        for index in lesson.get_visible_indices(tensor.axes[0])
    ]
    return items[0] if len(items) == 1 else ("(", *join_prose(", ", items), ")")


def _list_tabulated_tensors(lesson: Lesson) -> list[Tensor]:
    model = lesson.model
    nodes = lesson.elide_middle(model.nodes, 5 if lesson.width_em > 30 else 3, 1, 1)
    if len(model.input_tensors) > 1 or (None in nodes and not lesson.topology.is_chain):
        nodes = list(model.graph.output_nodes)
    outputs = [node.output for node in nodes if node]
    outputs += [equation.tensor for equation in model.output_scaling_equations]
    return [tensor for tensor in (*model.input_tensors, *outputs) if len(tensor.axes) <= 1]


def _format_target(lesson: Lesson, target: Tensor, y: ExactArray) -> tuple[Prose, int | None]:
    """Return the table cell for the target `y`, and its class if the network is a classifier."""
    model = lesson.model
    table = ValueTable({target.id: y})
    numbers = RoundedEvaluation((), table, lesson.get_visible_indices, lesson.options.digits)
    cell = _format_vector(lesson, numbers.format_result, target)
    if not is_classifier(model):
        return cell, None
    index = predict_example_class(lesson, table.__getitem__, target)
    names = get_class_names(lesson)
    if names and (count_elements(model.output) == 1 or y.floats.max() == 1):
        cell = (names[index],)
    return cell, index


def _introduce_examples(lesson: Lesson, shown_count: int) -> Paragraph:
    model, wording = lesson.model, lesson.wording
    has_only_outputs = len(model.input_tensors) > 1 or lesson.is_single_typed_layer
    sentences = [wording("examples.outputs" if has_only_outputs else "examples.text")]
    if get_class_names(lesson) and not model.classes:
        sentences.append(wording("examples.numbered"))
    if shown_count < len(model.examples):
        sentences.append(wording("examples.first", count=shown_count, all=len(model.examples)))
    is_binary = is_classifier(model) and count_elements(model.output) == 1
    if is_binary and (model.labelled_examples or model.classes):
        threshold = lesson.typeset_expression(get_decision_threshold(model))
        sentences.append(wording("examples.cut", cut=threshold))
    return lesson.join_sentences(*sentences)


def build_examples_section(lesson: Lesson) -> Iterator[Block]:
    """Tabulate each layer's output for each example, beside the example's target."""
    model, wording = lesson.model, lesson.wording
    targets = model.target_tensors
    has_targets = bool(targets and model.labelled_examples) and all(not t.axes[1:] for t in targets)
    is_informative = len(model.examples) > 1 or has_targets or "examples" in lesson.options.sections
    if not (is_informative and has_worked_example(lesson) and has_vector_outputs(lesson)):
        return
    tensors = _list_tabulated_tensors(lesson)
    class_names = get_class_names(lesson)
    has_verdicts = has_targets and is_classifier(model)
    header: list[ProseLike] = [wording("examples.example"), *map(lesson.typeset_tensor, tensors)]
    if class_names:
        header.append(wording("examples.class"))
    if has_targets:
        symbols = map(lesson.typeset_tensor, targets)
        header += symbols if len(model.output_tensors) > 1 else [wording("examples.expected")]
    if has_verdicts:
        header.append("")
    rows = []
    misclassified = []
    for index, evaluation in enumerate(evaluate_examples(lesson)):
        example = model.examples[index]
        name = example.name or str(index + 1)
        row: list[ProseLike] = [name]
        row += [_format_vector(lesson, evaluation.round_true_value, tensor) for tensor in tensors]
        predicted = predict_true_class(lesson, evaluation) if is_classifier(model) else None
        if class_names and predicted is not None:
            row.append(class_names[predicted])
        if has_targets and example.y is not None:
            for target, y in zip(targets, list_values(example.y), strict=True):
                cell, expected = _format_target(lesson, target, y)
                row.append(cell)
            if expected != predicted:
                row.append((Emphasis(wording.text("examples.wrong")),))
                misclassified.append(name)
            elif has_verdicts:
                row.append(wording.text("examples.right"))
        elif has_targets:
            row += ["–", ""] if has_verdicts else ["–"] * len(targets)
        rows.append(row)
    yield _introduce_examples(lesson, len(rows))
    yield from lesson.build_tables(header, rows, "l" + "c" * (len(header) - 1))
    if misclassified:
        names = lesson.format_list(misclassified)
        yield lesson.build_paragraph("examples.some_wrong", count=len(misclassified), names=names)
    elif has_verdicts:
        yield lesson.build_paragraph("examples.all_right")
