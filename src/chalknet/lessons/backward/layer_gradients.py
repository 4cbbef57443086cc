"""The backward pass of each layer type, of the whole network, and of a batch."""

from __future__ import annotations

from collections.abc import Iterator

from chalknet.ir.axes import Size
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor, TensorKind
from chalknet.lessons.backward.backpropagation import (
    describe_weight_decay,
    explain_ones_and_identity,
    select_equations,
)
from chalknet.lessons.components.conventions import (
    display_with_conventions,
    explain_new_conventions,
    mark_conventions_explained,
    to_matrix_form,
)
from chalknet.lessons.components.isolated_layers import (
    filter_by_roles,
    for_first_attention,
    for_layer_types,
    introduce_layer,
    is_cross_attention,
)
from chalknet.lessons.document.blocks import Block, Prose
from chalknet.lessons.layers.layer_assembly import display_layer_equations
from chalknet.lessons.layers.recurrence import RECURRENT_LAYER_TYPES, build_recurrence_slots
from chalknet.lessons.lesson import Lesson
from chalknet.model.node import Node
from chalknet.model.structure import get_layer_kind
from chalknet.passes.differentiation.training import get_output_cotangent
from chalknet.passes.textbook.representative_layers import (
    derive_layer_backward,
    find_representative_layers,
    has_only_vector_layers,
    is_typed,
)
from chalknet.typesetting.layout.boxes import EQUALS, build_row
from chalknet.typesetting.layout.line_breaking import ELIDED_STATEMENTS


def introduce_cotangent(lesson: Lesson, node: Node, names_layer: bool = True) -> Prose:
    """Return the sentences that name the layer and the cotangent of its output."""
    gradient = get_output_cotangent(node.equations)
    name = lesson.typeset_tensor(gradient)
    if lesson.notation.gradients == "d" and not lesson.section_state.get("gradient_defined"):
        lesson.section_state["gradient_defined"] = True
        partials = lesson.with_notation(gradients="partial").for_isolated_node(node)
        name = build_row(name, EQUALS, partials.typeset_tensor(gradient))
    is_decayed = lesson.model.weight_decay and any(tensor.is_weight for tensor in node.parameters)
    return lesson.join_sentences(
        introduce_layer(lesson, node) if names_layer else (),
        lesson.wording("alone.marked" if gradient.part == "out" else "alone.arriving", name=name),
        lesson.wording("alone.no_decay") if is_decayed else (),
    ).prose


def _partition_gradients(node: Node) -> tuple[Equations, Equations, Equations]:
    """Return the gradients inside the layer, those of its parameters, and that of its input."""
    gradients = derive_layer_backward(node)
    parameter_gradients = tuple(e for e in gradients if e.tensor.is_parameter)
    input_gradient = tuple(e for e in gradients if e.tensor.base in node.inputs)
    internal = tuple(e for e in gradients if e not in (*parameter_gradients, *input_gradient))
    return internal, parameter_gradients, input_gradient


def _display_packed_matrices(lesson: Lesson, equations: Equations) -> Iterator[Block]:
    return display_with_conventions(lesson, to_matrix_form(lesson, equations), dense=True)


@for_layer_types("convolution")
def build_convolution_gradients_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    internal, parameter_gradients, input_gradient = _partition_gradients(node)
    yield lesson.join_sentences(introduce_cotangent(lesson, node), lesson.wording("flip.weights"))
    yield from display_with_conventions(lesson, (*internal, *parameter_gradients))
    yield lesson.build_paragraph("flip.input")
    yield from display_with_conventions(lesson, input_gradient)
    yield lesson.build_paragraph("flip.why")
    matrix_forms = to_matrix_form(lesson, (parameter_gradients[0], *input_gradient))
    yield from lesson.display_framed(matrix_forms)
    yield from explain_new_conventions(lesson, matrix_forms)


@for_layer_types("max_pool", "avg_pool")
def build_unpooling_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    gradients = derive_layer_backward(node)
    yield lesson.join_sentences(
        introduce_cotangent(lesson, node), lesson.wording(f"unpooling.{get_layer_kind(node)}")
    )
    mark_conventions_explained(lesson, "argmax")
    yield from display_with_conventions(lesson, gradients)
    yield lesson.build_paragraph("unpooling.matrices")
    yield from _display_packed_matrices(lesson, gradients)


@for_layer_types(*RECURRENT_LAYER_TYPES)
def build_recurrent_gradients_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    internal, parameter_gradients, input_gradient = (
        to_matrix_form(lesson, part) for part in _partition_gradients(node)
    )
    slots = build_recurrence_slots(lesson, node)
    yield lesson.join_sentences(
        introduce_cotangent(lesson, node),
        lesson.wording("time.text", **slots),
        lesson.wording("time.cell") if get_layer_kind(node) == "lstm" else (),
    )
    yield from display_with_conventions(lesson, internal)
    first_part = parameter_gradients[0].tensor.part
    first_gate = tuple(e for e in parameter_gradients if e.tensor.part == first_part)
    yield lesson.join_sentences(
        lesson.wording("time.shared"),
        lesson.wording("time.one_gate") if first_gate != parameter_gradients else (),
    )
    yield from lesson.display_framed(first_gate)
    if reset_gradients := tuple(
        e
        for e in parameter_gradients
        if Role.RECURRENT_TERM in (tensor.root.role for tensor in e.operands)
    ):
        yield lesson.build_paragraph("time.recalled")
        yield from display_with_conventions(lesson, reset_gradients, dense=True)
    elif first_gate != parameter_gradients:
        yield lesson.build_paragraph("time.alike")
    yield lesson.build_paragraph("time.input")
    yield from display_with_conventions(lesson, input_gradient)
    if get_layer_kind(node) == "rnn":
        yield lesson.build_paragraph("time.vanishing", **slots)


def build_attention_gradients_section(lesson: Lesson) -> Iterator[Block]:
    yield from _derive_attention_gradients(lesson)
    nodes = find_representative_layers(lesson.model)
    if "attention" in nodes and (node := nodes.get("cross_attention")):
        *_, input_gradients = _partition_gradients(node)
        yield lesson.build_paragraph(
            "attention-gradients.cross", layer=lesson.get_layer_number(node)
        )
        isolated = lesson.for_isolated_node(node)
        yield from display_with_conventions(isolated, to_matrix_form(isolated, input_gradients))


@for_first_attention
def _derive_attention_gradients(lesson: Lesson, node: Node) -> Iterator[Block]:
    internal, parameter_gradients, input_gradient = _partition_gradients(node)
    weights = filter_by_roles(parameter_gradients, Role.WEIGHT)
    projection = tuple(e for e in weights if e.tensor.part == "o")
    head_outputs = filter_by_roles(internal, Role.CONCATENATED_HEADS, Role.HEAD_OUTPUT)
    head_gradients = (*projection, *head_outputs)
    yield lesson.join_sentences(
        introduce_cotangent(lesson, node),
        lesson.wording("attention-gradients.heads") if head_gradients else (),
    )
    if head_gradients:
        yield from _display_packed_matrices(lesson, head_gradients)
    yield lesson.build_paragraph("attention-gradients.mix")
    mixture = filter_by_roles(internal, Role.ATTENTION_WEIGHT, Role.VALUE)
    yield from _display_packed_matrices(lesson, mixture)
    yield lesson.build_paragraph("attention-gradients.softmax")
    scores = filter_by_roles(internal, Role.SCORE)
    yield from display_with_conventions(lesson, (*scores, *to_matrix_form(lesson, scores)))
    yield lesson.build_paragraph("attention-gradients.scores")
    query_and_key = to_matrix_form(lesson, filter_by_roles(internal, Role.QUERY, Role.KEY)[::-1])
    yield from lesson.display_framed(query_and_key)
    key = "cross_projections" if is_cross_attention(node) else "projections"
    yield lesson.build_paragraph(f"attention-gradients.{key}")
    input_projections = tuple(e for e in reversed(weights) if e not in projection)
    yield from _display_packed_matrices(lesson, input_projections)
    yield from display_with_conventions(lesson, to_matrix_form(lesson, input_gradient))


@for_layer_types("layer_norm")
def build_layer_norm_gradients_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    internal, parameter_gradients, input_gradient = _partition_gradients(node)
    yield lesson.join_sentences(
        introduce_cotangent(lesson, node), lesson.wording("norm-gradients.text")
    )
    yield from lesson.display_equations((*internal, *input_gradient, *parameter_gradients))


def _select_node_gradients(lesson: Lesson, node: Node, equations: Equations) -> list[Equation]:
    """Return the gradients that `node` computes: its input's is among them, its output's is not."""
    # The backward pass reaches a tensor's first reader last, and then has every term of its sum.
    readers: dict[Tensor | None, Size] = {
        tensor: reader.number
        for reader in reversed(lesson.model.nodes)
        for tensor in reader.inputs
        if tensor.kind is not TensorKind.STATE
    }

    gradients = (e for e in equations if e.tensor.role in (Role.GRADIENT, Role.ARGMAX))
    return [e for e in gradients if readers.get(e.tensor.base, e.tensor.layer) == node.number]


def build_gradients_section(lesson: Lesson) -> Iterator[Block]:
    """List every gradient, unless the general rule for dense layers already covers all layers."""
    if lesson.topology.is_dense_chain:
        return
    equations = lesson.training_forms.vectors
    decay_remark = describe_weight_decay(lesson, "outer.decay")
    key = "gradients.typed" if lesson.is_single_typed_layer else "gradients.text"
    yield lesson.join_sentences(decay_remark, lesson.wording(key))
    in_loss = tuple(e for e in select_equations(equations, Role.GRADIENT) if e.tensor.layer is None)
    if in_loss:
        yield from display_with_conventions(lesson, in_loss)
    yield from display_layer_equations(
        lesson,
        lesson.model.nodes[::-1],
        lambda node: _select_node_gradients(lesson, node, equations),
    )


def _define_batch_gradient(lesson: Lesson) -> Prose:
    """Return the sentence that says what dW is for a batch, since dW doesn't name its objective."""
    if lesson.notation.gradients != "d":
        return ()
    gradient = lesson.parameterized_nodes[0].parameters[0].derive_tensor(Role.GRADIENT)
    derivative = lesson.with_notation(gradients="partial").for_batch().typeset_tensor(gradient)
    fact = build_row(lesson.typeset_tensor(gradient), EQUALS, derivative)
    return lesson.wording("batch-gradients.objective", fact=fact)


def build_batch_gradients_section(lesson: Lesson) -> Iterator[Block]:
    """Show all layers if each has a matrix form for a batch, and else the first parameters."""
    wording = lesson.wording
    forms = lesson.training_forms
    example_count = forms.batch_axis.last
    gradients = select_equations(forms.matrices, Role.GRADIENT)
    if not has_only_vector_layers(lesson.model):
        key = "single_layer" if lesson.is_single_typed_layer else "mean"
        mean = wording(f"batch-gradients.{key}", m=lesson.typeset_expression(example_count))
        yield lesson.join_sentences(_define_batch_gradient(lesson), mean)
        first_node = lesson.parameterized_nodes[0]
        first = [e for p in first_node.parameters for e in gradients if e.tensor.root == p]
        first = first if is_typed(first_node) else first[:2]
        yield from display_with_conventions(lesson, tuple(first), of_a_batch=True)
        return
    has_bias = any(equation.tensor.root.role is Role.BIAS for equation in gradients)
    yield lesson.join_sentences(
        wording(
            "batch-gradients.text" if lesson.has_only_unitwise_layers else "batch-gradients.typed",
            line=lesson.get_orientation_noun(lesson.notation.examples),
            mean=lesson.typeset_expression(1 / example_count),
        ),
        _define_batch_gradient(lesson),
        wording("batch-gradients.bias") if has_bias else (),
    )
    in_loss = (equation for equation in gradients if equation.tensor.layer is None)
    statements = lesson.typeset_equations(in_loss, of_a_batch=True)
    for visible in lesson.elide_layers(lesson.model.nodes[::-1], 5, 2, 1):
        if visible is None:
            statements.append(ELIDED_STATEMENTS)
        else:
            equations = select_equations(gradients, Role.GRADIENT, visible)
            statements += lesson.typeset_equations(equations, of_a_batch=True)
    yield from lesson.display_aligned(statements)
    yield from explain_ones_and_identity(lesson, statements)
