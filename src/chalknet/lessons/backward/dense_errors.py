"""Backpropagation through dense layers: δ, the transpose and the outer product."""

from __future__ import annotations

from collections.abc import Iterator

from sympy import Add

from chalknet.ir.equations import Equations, eliminate_dead_code
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.lessons.backward.backpropagation import describe_weight_decay, select_equations
from chalknet.lessons.components.matrix_displays import display_expanded_matrices
from chalknet.lessons.document.blocks import Block, Prose
from chalknet.lessons.lesson import Lesson
from chalknet.model.node import Node
from chalknet.model.structure import get_layer_kind, get_merge_kind, is_dense, is_unitwise
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.rewrites import remove_unit_sums
from chalknet.passes.textbook.general_layer import LAYER, derive_general_backward
from chalknet.typesetting.layout.boxes import EQUALS, build_row


def _get_error(node: Node) -> Tensor:
    return node.equations[0].tensor.derive_tensor(Role.GRADIENT)


def list_trailing_dense_nodes(lesson: Lesson) -> list[Node]:
    """Return the dense layers that reach the loss, and through unitwise layers only."""
    nodes = filter(is_dense, lesson.topology.select_nodes_before_only(is_unitwise))
    reached = {equation.tensor for equation in lesson.training.chain_rule if equation.value != 0}
    return [node for node in nodes if _get_error(node) in reached]


def _select_errors(lesson: Lesson, node: Node) -> Equations:
    """Return the error of `node`, after the gradients that it is computed from."""
    errors = select_equations(lesson.training_forms.single, Role.GRADIENT, parameter=False)
    return eliminate_dead_code(errors, [_get_error(node).id])


def _find_sole_dense_reader(lesson: Lesson, node: Node) -> Node | None:
    """Return the dense layer that is all that `node` feeds, perhaps through activations."""
    while lesson.topology.count_reads(node.output) == 1:
        readers = lesson.topology.get_readers(node.output)
        if not readers or get_layer_kind(readers[0]) != "activation":
            return next(filter(is_dense, readers), None)
        node = readers[0]
    return None


def _describe_connections(lesson: Lesson, node: Node, errors: Equations) -> Iterator[Prose]:
    """Yield a sentence on each kind of merge, and each fork, between `node` and the `errors`."""
    topology, wording = lesson.topology, lesson.wording
    last_number = max(equation.tensor.layer or 0 for equation in errors)
    nodes = [node, *topology.find_descendants(node.output)]
    nodes = [other for other in nodes if other.number <= last_number]
    merges = (get_merge_kind(r) for other in nodes for r in topology.get_readers(other.output))
    yield from (wording(f"delta.{kind}") for kind in dict.fromkeys(filter(None, merges)))
    for tensor in (other.output for other in nodes if topology.count_reads(other.output) > 1):
        readers = topology.get_readers(tensor)
        x, layers = lesson.typeset_tensor(tensor), lesson.describe_layers(readers)
        if "stop_gradient" in map(get_layer_kind, readers):
            yield wording("delta.stopped", x=x)
        else:
            key = "delta.fork_and_loss" if tensor in topology.loss_operands else "delta.fork"
            yield wording(key, x=x, layers=layers)


def _describe_last_error(lesson: Lesson, node: Node) -> Prose:
    topology = lesson.topology
    key = "delta.last"
    if not topology.is_chain:
        key = "delta.last_dense" if topology.get_readers(node.output) else "delta.output"
    return lesson.wording(key, layer=lesson.get_layer_number(node))


def build_delta_section(lesson: Lesson) -> Iterator[Block]:
    wording = lesson.wording
    nodes = list_trailing_dense_nodes(lesson)
    if not nodes:
        return
    last = nodes[-1]
    error = _get_error(last).get_generic_entry()
    name = lesson.with_notation(gradients="partial").typeset_expression(error)
    if lesson.notation.gradients in ("d", "delta"):
        name = build_row(lesson.typeset_expression(error), EQUALS, name)
    delta = lesson.with_notation(gradients="delta").typeset_expression(error)
    last_errors = _select_errors(lesson, last)
    yield lesson.join_sentences(
        wording("delta.text", name=name),
        wording("delta.also", delta=delta) if lesson.notation.gradients != "delta" else (),
        *_describe_connections(lesson, last, last_errors),
        _describe_last_error(lesson, last),
    )
    for equation in last_errors:
        yield from lesson.display_packed(lesson.typeset_unrolled(equation))
    hidden_nodes = (
        node
        for node in reversed(nodes[:-1])
        if any(other in nodes for other in lesson.topology.find_descendants(node.output))
    )
    if (hidden := next(hidden_nodes, None)) is None:
        return
    equations = tuple(e for e in _select_errors(lesson, hidden) if e not in last_errors)
    number = lesson.get_layer_number(hidden)
    if reader := _find_sole_dense_reader(lesson, hidden):
        next_number = lesson.get_layer_number(reader)
        yield lesson.build_paragraph("delta.hidden", layer=number, next=next_number)
    else:
        connections = _describe_connections(lesson, hidden, equations)
        yield lesson.join_sentences(*connections, wording("delta.branches", layer=number))
    for equation in equations:
        yield from lesson.display_aligned(lesson.typeset_unrolled(equation))
    yield lesson.build_paragraph("delta.sum")
    yield from lesson.display_equations(map(remove_unit_sums, equations))


def build_transpose_section(lesson: Lesson) -> Iterator[Block]:
    model, notation, wording = lesson.model, lesson.notation, lesson.wording
    topology = lesson.topology
    nodes = list_trailing_dense_nodes(lesson)
    links = {equation.tensor.base: equation for equation in lesson.training.chain_rule}
    detached = {node.output for node in model.nodes if get_layer_kind(node) == "stop_gradient"}
    sources = links.keys() - detached
    readers = [
        node
        for node in reversed(nodes)
        if node.input in sources and all(map(is_unitwise, topology.get_readers(node.input)))
    ]
    if len(nodes) < 2 or not readers:
        return
    last = min(readers, key=lambda node: topology.count_reads(node.input))
    link = links[last.input]
    has_other_terms = len(Add.make_args(link.value)) > 1
    yield lesson.join_sentences(
        wording(
            "transpose.text",
            W=lesson.typeset_tensor(last.parameters[0]),
            forward=lesson.get_orientation_noun(notation.weights),
            back=lesson.get_orientation_noun("columns" if notation.weights == "rows" else "rows"),
        ),
        wording("transpose.loses" if notation.weights == notation.vectors else "transpose.gains"),
        wording("transpose.no_bias") if notation.absorbed and last.find_tensor(Role.BIAS) else (),
        wording("transpose.residual", x=lesson.typeset_tensor(last.input))
        if has_other_terms
        else (),
    )
    yield from display_expanded_matrices(lesson, lesson.extend_forms((link,)).vectors[-1])
    hidden_nodes = (node for node in model.nodes if topology.get_readers(node.output))
    if any(node.activation.is_vector_valued for node in hidden_nodes):
        return
    key = "transpose.dense_rule" if topology.is_chain else "transpose.graph_rule"
    yield lesson.build_paragraph("transpose.rule" if topology.is_dense_chain else key)
    forward, backward = derive_general_backward(model, LAYER + 1 - notation.first_after)
    forms = Forms((*forward, *backward), notation.layout)
    rule = select_equations(forms.vectors, Role.GRADIENT, parameter=False)
    yield from lesson.display_framed(rule)


def _owns_parameters(node: Node) -> bool:
    return all(parameter.layer == node.number for parameter in node.parameters)


def build_outer_product_section(lesson: Lesson) -> Iterator[Block]:
    wording, topology = lesson.wording, lesson.topology
    nodes = [node for node in list_trailing_dense_nodes(lesson) if _owns_parameters(node)]
    if not nodes:
        return
    node = min(nodes, key=lambda node: len(topology.get_parameter_users(node)))
    users = topology.get_parameter_users(node)
    forms = lesson.training_forms
    is_absorbed = lesson.notation.absorbed
    yield lesson.join_sentences(
        wording("outer.text"),
        wording("outer.bias") if node.find_tensor(Role.BIAS) and not is_absorbed else (),
        wording("outer.tied", layers=lesson.describe_layers(users)) if users[1:] else (),
        describe_weight_decay(lesson, "outer.decay_absorbed" if is_absorbed else "outer.decay"),
    )
    index_forms = select_equations(forms.single, Role.GRADIENT, node, parameter=True)
    yield from lesson.display_in_row(lesson.typeset_equations(index_forms))
    others_key = "outer.others" if topology.is_dense_chain else "outer.other_dense"
    if topology.shared_parameters:
        others_key = "outer.others_tied"
    has_others = len(lesson.dense_nodes) > len(users)
    yield lesson.join_sentences(wording("outer.stack"), wording(others_key) if has_others else ())
    matrix_forms = select_equations(forms.vectors, Role.GRADIENT, node, parameter=True)
    yield from display_expanded_matrices(lesson, matrix_forms[0])
    yield from lesson.display_framed(matrix_forms)
