"""The main lesson: from one neuron to the layer equation, the general rule and the batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import wraps

from sympy import Expr, Tuple

from chalknet.ir.axes import Size, Span
from chalknet.ir.equations import Equations
from chalknet.ir.functions import Application
from chalknet.ir.matrices import AxisCall, MatMul, Slice
from chalknet.ir.nodes import Payload, find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.lessons.components.isolated_layers import NodeSectionBuilder
from chalknet.lessons.components.matrix_displays import display_expanded_matrices
from chalknet.lessons.document.blocks import Block, Paragraph, Prose
from chalknet.lessons.document.wording import ProseLike
from chalknet.lessons.forward.architecture_overview import get_layer_type_name
from chalknet.lessons.layers.merges import describe_parameterless_layer, describe_tied_layer
from chalknet.lessons.lesson import Lesson, drop_augmentations, group_equations_by_layer
from chalknet.model.layers.scope import Scope
from chalknet.model.node import Node, count_elements
from chalknet.model.structure import get_layer_kind, is_dense, is_sequential_unitwise
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.textbook.closed_form import build_closed_form
from chalknet.passes.textbook.general_layer import LAYER, SOURCE_LAYER
from chalknet.passes.unroll import unroll_at
from chalknet.typesetting.layout.boxes import (
    EQUALS,
    HORIZONTAL_ELLIPSIS,
    VERTICAL_ELLIPSIS,
    Box,
    Grid,
    Line,
    Lines,
    Operator,
    build_row,
)
from chalknet.typesetting.layout.line_breaking import (
    ELIDED_STATEMENTS,
    Statement,
    align_statements,
    arrange_in_columns,
)

_ACTIVATION_KEYS = {"softmax": "across", "log_softmax": "log_softmax", "identity": "plain"}


def _get_activation_key(node: Node) -> str:
    """Return the suffix of the wording keys that describe the activation of `node`."""
    return _ACTIVATION_KEYS.get(node.activation.name, "each")


def _select_equations(lesson: Lesson, node: Node, form: Equations) -> Equations:
    return drop_augmentations(lesson.select_node_equations(node, form))


def _describe_constant_input(lesson: Lesson, equations: Equations) -> Prose:
    """Return the sentence about the constant input 1, if `equations` absorb a bias."""
    augmentations = [equation for equation in equations if equation.tensor.role is Role.AUGMENTED]
    if not augmentations:
        return ()
    return lesson.wording("neuron.constant", fact=lesson.typeset_equations(augmentations)[0].box)


def _display_unrolled(lesson: Lesson, node: Node) -> Iterator[Block]:
    equations = _select_equations(lesson, node, lesson.forms.single)
    return display_side_by_side(lesson, list(map(lesson.typeset_unrolled, equations)))


def display_side_by_side(lesson: Lesson, groups: Sequence[Sequence[Statement]]) -> Iterator[Block]:
    """Display each neuron's z and a on one line if they fit; else all the z, then all the a."""
    if len(groups) > 1 and (lines := arrange_in_columns(groups, lesson.width_em)):
        yield from lesson.build_displays(lines)
        return
    for group in groups[:-1]:
        yield from lesson.display_aligned(group)
    yield from lesson.display_packed(groups[-1])


def _display_equations(lesson: Lesson, equations: Equations) -> Iterator[Block]:
    return lesson.display_in_row(lesson.typeset_equations(drop_augmentations(equations)))


def _build_slots(lesson: Lesson, node: Node) -> dict[str, ProseLike]:
    """Return the symbols that sentences about a unitwise layer refer to, by slot name."""
    matrix_forms = _select_equations(lesson, node, lesson.forms.vectors)
    tensors = {"z": matrix_forms[0].tensor, "a": matrix_forms[-1].tensor}
    for array in find_nodes(matrix_forms[0].value, Slice):
        if array.tensor.root.role is Role.WEIGHT:
            tensors["W"] = array.tensor
        elif not array.tensor.is_parameter:
            tensors["x"] = array.tensor
    writer = lesson.create_writer()
    writer.assign_index_letters(_select_equations(lesson, node, lesson.forms.single)[0])
    return {
        **{name: lesson.typeset_tensor(tensor) for name, tensor in tensors.items()},
        **dict(zip("ij", map(writer.typeset_expression, writer.index_letters), strict=False)),
        "layer": lesson.get_layer_number(node),
        "g": lesson.typeset_function(node.activation),
        "count": lesson.format_size(count_elements(node.output)),
        "line": lesson.get_orientation_noun(lesson.notation.weights),
    }


def _for_focus_node(build_node_section: NodeSectionBuilder) -> Callable[[Lesson], Iterator[Block]]:
    """Decorate a section so that it is built for the first dense layer, if there is one."""

    @wraps(build_node_section)
    def build_section(lesson: Lesson) -> Iterator[Block]:
        if lesson.focus_node:
            yield from build_node_section(lesson, lesson.focus_node)

    return build_section


def build_scaling_section(lesson: Lesson) -> Iterator[Block]:
    index_forms = lesson.select_scaling_equations(lesson.forms.single)
    matrix_forms = lesson.select_scaling_equations(lesson.forms.vectors)
    for key, entries, arrays in zip(("inputs", "outputs"), index_forms, matrix_forms, strict=True):
        if entries:
            yield lesson.build_paragraph(f"scaling.{key}")
            yield from _display_equations(lesson, entries + arrays)


@_for_focus_node
def build_neuron_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    earlier_nodes = lesson.model.nodes[: node.number - 1]
    slots = _build_slots(lesson, node)
    introduction: Prose = ()
    if all(lesson.is_unitwise_layer(earlier.number) for earlier in earlier_nodes):
        for earlier in earlier_nodes[:4]:
            yield from _explain_parameterless_layer(lesson, earlier)
    else:
        introduction = lesson.wording("neuron.first_dense", **slots)
    equations = lesson.select_node_equations(node, lesson.forms.single)
    yield lesson.join_sentences(
        introduction,
        lesson.wording("neuron.text" if node.find_tensor(Role.BIAS) else "neuron.no_bias", **slots),
        _describe_constant_input(lesson, equations),
        lesson.wording(f"neuron.{_get_activation_key(node)}", **slots),
    )
    first_unit = tuple(
        unroll_at(equation, {equation.indices[0]: 1}, lesson.get_visible_indices)
        for equation in drop_augmentations(equations)
    )
    yield from _display_equations(lesson, first_unit)


@_for_focus_node
def build_neurons_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    if count_elements(node.output) != 1 or "neurons" in lesson.options.sections:
        yield lesson.build_paragraph("neurons.text", **_build_slots(lesson, node))
        yield from _display_unrolled(lesson, node)


@_for_focus_node
def build_sum_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    key = "sum.lone" if count_elements(node.input) == 1 else "sum.text"
    yield lesson.build_paragraph(key, **_build_slots(lesson, node))
    yield from _display_equations(lesson, lesson.select_node_equations(node, lesson.forms.single))


@_for_focus_node
def build_dot_product_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    equation = _select_equations(lesson, node, lesson.forms.dot_products)[0]
    weights = next(a for a in find_nodes(equation.value, Slice) if a.tensor.is_parameter)
    (compact,) = lesson.typeset_equations([equation])
    slots = _build_slots(lesson, node)
    yield lesson.build_paragraph("dot.text", w=lesson.typeset_expression(weights), **slots)

    def lay_out(span: Span) -> Lines:
        (expanded,) = lesson.typeset_equations([equation], span=span)
        statement = Statement(expanded.left, build_row(expanded.right, compact.right))
        return align_statements([statement], lesson.width_em)

    yield from lesson.build_displays(lesson.fit_to_page(lay_out)[0])


@_for_focus_node
def build_stack_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    is_transposed = lesson.notation.weights == lesson.notation.vectors
    slots = _build_slots(lesson, node)
    yield lesson.join_sentences(
        lesson.wording("stack.text", **slots),
        lesson.wording("stack.turned", **slots) if is_transposed else (),
    )
    equation = _select_equations(lesson, node, lesson.forms.vectors)[0]
    yield from display_expanded_matrices(lesson, equation)


@_for_focus_node
def build_layer_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    yield lesson.build_paragraph(f"layer.{_get_activation_key(node)}", **_build_slots(lesson, node))
    equations = _select_equations(lesson, node, lesson.forms.vectors)
    yield from lesson.display_framed(equations)


def build_later_layers_section(lesson: Lesson) -> Iterator[Block]:
    """Explain what is new in each layer after the first dense one, up to the last unitwise one."""
    if not lesson.focus_node and not lesson.has_only_unitwise_layers:
        return
    start = lesson.focus_node.number if lesson.focus_node else 0
    nodes = lesson.model.nodes[start : lesson.unitwise_nodes[-1].number]
    groups = lesson.select_visible_groups(nodes)
    visible_numbers = {node.number for group in groups if group for node in group}
    for index, group in enumerate(groups):
        if group is None:
            skipped_nodes = [node for node in nodes if node.number not in visible_numbers]
            yield lesson.describe_skipped_layers(skipped_nodes)
        elif not lesson.is_unitwise_layer(group[0].number):
            for node in group:
                number, name = lesson.get_layer_number(node), get_layer_type_name(lesson, node)
                yield lesson.build_paragraph("layers.other", layer=number, type=name)
        elif len(group) == 1 and not is_dense(group[0]):
            yield from _explain_parameterless_layer(lesson, group[0])
        elif len(group) > 1:
            yield from _explain_repeated_layers(lesson, group)
        else:
            is_unrolled = index == 0 or group[0] is nodes[-1] or lesson.options.full
            is_unrolled = is_unrolled or not lesson.topology.is_chain
            yield from _explain_dense_layer(lesson, group[0], is_unrolled)


def _explain_parameterless_layer(lesson: Lesson, node: Node) -> Iterator[Block]:
    if get_layer_kind(node) == "activation":
        key = f"layers.only_{_get_activation_key(node)}"
        yield lesson.build_paragraph(key, **_build_slots(lesson, node))
        yield from _display_unrolled(lesson, node)
        return
    yield Paragraph(describe_parameterless_layer(lesson, node))
    yield from _display_unrolled(lesson, node)
    yield lesson.build_paragraph("layers.as_matrices")
    yield from _display_equations(lesson, lesson.select_node_equations(node, lesson.forms.vectors))


def _explain_dense_layer(lesson: Lesson, node: Node, is_unrolled: bool) -> Iterator[Block]:
    slots = _build_slots(lesson, node)
    previous = [other for other in lesson.dense_nodes if other.number < node.number][-1]
    has_new_activation = node.activation != previous.activation
    drops_bias = previous.find_tensor(Role.BIAS) and not node.find_tensor(Role.BIAS)
    predecessor = lesson.model.nodes[node.number - 2]
    follows_dense_lesson = is_dense(predecessor) or is_sequential_unitwise(predecessor)
    activation_key = f"layers.{_get_activation_key(node)}"
    key = "layers.text" if follows_dense_lesson else "layers.dense_again"
    yield lesson.join_sentences(
        describe_tied_layer(lesson, node) if node.layer.tied_to else lesson.wording(key, **slots),
        _describe_constant_input(lesson, lesson.select_node_equations(node, lesson.forms.single)),
        lesson.wording("layers.no_bias") if drops_bias else (),
        lesson.wording(activation_key, **slots) if has_new_activation else (),
    )
    if is_unrolled:
        yield from _display_unrolled(lesson, node)
        yield lesson.build_paragraph("layers.as_matrices")
    yield from _display_equations(lesson, lesson.select_node_equations(node, lesson.forms.vectors))


def _explain_repeated_layers(lesson: Lesson, group: list[Node]) -> Iterator[Block]:
    node = group[0]
    number = LAYER + 1 - lesson.notation.first_after
    source = Tensor.from_role(Role.ACTIVATION, number - 1, node.input.axes)
    forms = Forms(node.layer.build_equations([source], Scope(number)), lesson.notation.layout)
    yield lesson.build_paragraph(
        "layers.repeated",
        first=lesson.get_layer_number(node),
        last=lesson.get_layer_number(group[-1]),
        units=lesson.wording("count.units", count=lesson.format_size(count_elements(node.output))),
        l=lesson.typeset_expression(LAYER),
    )
    yield from _display_equations(lesson, forms.vectors)


def build_general_rule_section(lesson: Lesson) -> Iterator[Block]:
    nodes, wording = lesson.dense_nodes, lesson.wording
    if not nodes:
        return
    forms = lesson.build_general_dense_forms(lesson.notation.first_weight)
    z, a = drop_augmentations(forms.single)
    source = next(tensor for tensor in forms.source[0].operands if not tensor.is_parameter)
    first_input = lesson.model.nodes[0].input
    layer_zero = Tensor.from_role(Role.ACTIVATION, 0, first_input.axes)
    function = a.value.function if isinstance(a.value, Application) else None
    is_symbolic = function is not None and function.formula is None
    has_mixed_biases = len({bool(node.find_tensor(Role.BIAS)) for node in nodes}) > 1
    key = "general.text" if lesson.is_unitwise_layer(1) else "general.later"
    yield lesson.join_sentences(
        wording(
            key if lesson.topology.has_sequential_dense_layers else "general.graph",
            source=lesson.typeset_expression(SOURCE_LAYER),
            x=lesson.typeset_tensor(source),
            layer=lesson.typeset_expression(lesson.general_layer_number),
            n=lesson.typeset_expression(count_elements(a.tensor)),
            before=lesson.typeset_expression(count_elements(source)),
            fact=build_row(
                lesson.typeset_tensor(layer_zero), EQUALS, lesson.typeset_tensor(first_input)
            ),
        ),
        _describe_constant_input(lesson, forms.single),
        wording("general.mixed", g=lesson.typeset_function(function))
        if function and is_symbolic
        else (),
        wording("general.no_bias") if has_mixed_biases else (),
        wording("general.tied") if lesson.topology.shared_parameters else (),
    )
    index_forms: Equations = z, a
    if not (function and function.is_vector_valued):
        index_forms = (build_closed_form(index_forms),)
    yield from _display_equations(lesson, index_forms)
    softmaxes = [node.activation for node in nodes if node.activation.is_vector_valued]
    if is_symbolic and softmaxes:
        yield lesson.build_paragraph(f"general.{softmaxes[-1].name}")
    yield from lesson.display_framed(drop_augmentations(forms.vectors))


def _list_batch_sources(lesson: Lesson) -> list[Tensor]:
    """Return the batched vectors that the unitwise layers start from."""
    sources = lesson.model.input_tensors
    is_mixed = len(sources) > 1 and not lesson.has_only_unitwise_layers
    if lesson.focus_node and (is_mixed or not lesson.is_unitwise_layer(1)):
        sources = (lesson.focus_node.input,)
    return [source.with_leading_axis(lesson.forms.batch_axis) for source in sources]


def _select_example(batch: Tensor, example: Size) -> Expr:
    return Slice(batch[example, Payload(batch.axes[1])], Tuple(1))


@_for_focus_node
def build_loop_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    form = lesson.forms.per_example_vectors
    equations = _select_equations(lesson, node, form)
    starts_at_input = lesson.is_unitwise_layer(1) and len(lesson.model.input_tensors) == 1
    source = lesson.model.input if starts_at_input else node.input
    if starts_at_input:
        equations = lesson.select_scaling_equations(form)[0] + equations
    batch = source.with_leading_axis(lesson.forms.batch_axis)
    example = equations[0].target.entry.subscripts[0]
    yield lesson.build_paragraph(
        "loop.text" if starts_at_input else "loop.later",
        m=lesson.typeset_expression(lesson.forms.batch_axis.last),
        e=lesson.typeset_expression(example),
        x=lesson.typeset_expression(_select_example(batch, example)),
    )
    yield from _display_equations(lesson, equations)


def typeset_stacked_examples(lesson: Lesson, batch: Tensor) -> Line:
    """Return X = [x⁽¹⁾ ⋯ x⁽ᵐ⁾], with rules that show the examples' orientation."""
    orientation = lesson.notation.examples
    first, last = (
        lesson.create_writer().typeset_oriented(_select_example(batch, example), orientation).box
        for example in (1, lesson.forms.batch_axis.last)
    )
    blank: Box = build_row()
    if orientation == "columns":
        rules = (Operator("|"), blank, Operator("|"))
        grid = Grid((rules, (first, HORIZONTAL_ELLIPSIS, last), rules))
    else:
        rule = Operator("−")
        grid = Grid(((rule, first, rule), (blank, VERTICAL_ELLIPSIS, blank), (rule, last, rule)))
    matrix = Slice.from_tensor(batch, lesson.notation.layout.get_axis_order(batch))
    name = lesson.create_writer(labelled=True).typeset_expression(matrix)
    return Line((name, build_row(EQUALS, grid)))


def _list_batch_rows(lesson: Lesson, nodes: Sequence[Node]) -> list[Equations]:
    """Return the batch forms of each visible layer, with an empty tuple for elided layers."""
    matrices = lesson.forms.matrices
    input_scaling, output_scaling = lesson.select_scaling_equations(matrices)
    rows = [input_scaling] if input_scaling and nodes[0].number == 1 else []
    for group in lesson.select_visible_groups(nodes):
        if group and lesson.is_unitwise_layer(group[0].number):
            rows.append(_select_equations(lesson, group[0], matrices))
            if len(group) == 1:
                continue
        rows.append(())
    if output_scaling and nodes[-1] is lesson.model.nodes[-1]:
        rows.append(output_scaling)
    return rows


def build_batch_section(lesson: Lesson) -> Iterator[Block]:
    forms, wording = lesson.forms, lesson.wording
    if not lesson.focus_node and not lesson.has_only_unitwise_layers:
        return
    batches = _list_batch_sources(lesson)
    start = batches[0].layer or 0
    nodes = lesson.model.nodes[start : lesson.unitwise_nodes[-1].number]
    line = lesson.get_orientation_noun(lesson.notation.examples)
    key = "batch.later" if start else "batch.text"
    yield lesson.build_paragraph(key, line=line, X=lesson.list_tensors(batches))
    yield from lesson.build_displays([typeset_stacked_examples(lesson, b) for b in batches])
    by_layer = group_equations_by_layer(forms.matrices)
    equations = [e for node in lesson.unitwise_nodes for e in by_layer[node.number]]
    softmaxes = {call.function.name for e in equations for call in find_nodes(e.value, AxisCall)}
    has_bias = any(tensor.role is Role.BIAS for e in equations for tensor in e.operands)
    yield lesson.join_sentences(
        wording("batch.product", line=line),
        wording("batch.bias", line=line) if has_bias else (),
        wording("batch.constant") if len(drop_augmentations(equations)) < len(equations) else (),
        *(wording(f"batch.{name}", line=line) for name in sorted(softmaxes)),
    )
    rows = [
        [lesson.typeset_equations([e], labelled=e.value.has(MatMul))[0] for e in row]
        or [ELIDED_STATEMENTS]
        for row in _list_batch_rows(lesson, nodes)
    ]
    blank = Statement(build_row(), build_row())
    columns = [[row[0] for row in rows], [row[1] if len(row) > 1 else blank for row in rows]]
    if lines := arrange_in_columns(columns, lesson.width_em):
        yield from lesson.build_displays(lines)
    else:
        yield from lesson.display_aligned([statement for row in rows for statement in row])
