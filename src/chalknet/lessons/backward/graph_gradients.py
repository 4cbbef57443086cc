"""Backpropagation through a graph: merges, forks, tied parameters and stop-gradients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from sympy import Add, Expr

from chalknet.ir.equations import Equation, Equations
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.components.conventions import (
    explain_new_conventions,
    mark_conventions_explained,
    to_matrix_form,
)
from chalknet.lessons.document.blocks import Block, Prose
from chalknet.lessons.layers.merges import find_first_merges
from chalknet.lessons.lesson import Lesson
from chalknet.model import layers
from chalknet.model.model import Model
from chalknet.model.node import Node
from chalknet.model.shapes import get_data_kind
from chalknet.model.structure import get_layer_kind
from chalknet.passes.differentiation.autodiff import derive_gradients
from chalknet.passes.differentiation.training import derive_vjp
from chalknet.typesetting.layout.boxes import (
    EQUALS,
    PLUS,
    Box,
    EntryBox,
    Row,
    Text,
    Underbrace,
    build_row,
    join_boxes,
)
from chalknet.typesetting.layout.line_breaking import Statement
from chalknet.typesetting.layout.metrics import measure_width

_MERGE_LAYERS = {"add": layers.Add(), "multiply": layers.Multiply(), "concat": layers.Concat()}
#: The names of the inputs of a merge on its own.
_OPERAND_NAMES = "xuv"
#: The most forks, and the most tied arrays, whose sums are shown without --full.
_MAX_SUMS = 3


def _isolate_merge(lesson: Lesson, kind: str, node: Node) -> tuple[Lesson, Node]:
    """Return a merge of vectors like `node` as a network, in which nothing else reads them."""
    axis = int(get_data_kind(node.output) == "sequence")
    sizes = [tensor.shape[axis] if tensor.axes else 1 for tensor in node.inputs]
    inputs = dict(zip(_OPERAND_NAMES, sizes, strict=False))
    model = Model(inputs=inputs, layers=[_MERGE_LAYERS[kind]])
    notation = replace(lesson.options.notation, gradients=lesson.notation.gradients)
    isolated = Lesson(model, replace(lesson.options, notation=notation))
    isolated.section_state = lesson.section_state
    return isolated.for_isolated_node(model.nodes[0]), model.nodes[0]


def _strip_entries(item: Any) -> Any:
    """Return a block or a box without `EntryBox`es, by which a page links equal tensor ids."""
    if isinstance(item, EntryBox):
        return _strip_entries(item.body)
    if isinstance(item, list) or type(item) is tuple:
        return type(item)(map(_strip_entries, item))
    return type(item)(*map(_strip_entries, item)) if isinstance(item, tuple) else item


def build_merge_gradients_section(lesson: Lesson) -> Iterator[Block]:
    """The tensors of an isolated merge are not the network's, though their ids may be equal."""
    return map(_strip_entries, _explain_merge_gradients(lesson))


def _explain_merge_gradients(lesson: Lesson) -> Iterator[Block]:
    for kind, original in find_first_merges(lesson).items():
        isolated, node = _isolate_merge(lesson, kind, original)
        (forward,) = isolated.typeset_equations(to_matrix_form(isolated, node.equations))
        is_array = bool(original.output.axes[1:])
        yield lesson.join_sentences(
            lesson.wording(
                f"merge-gradients.{kind}", layer=lesson.get_layer_number(original), fact=forward.box
            ),
            lesson.wording(f"merge-gradients.{kind}_arrays") if is_array else (),
        )
        by_input = {e.tensor.base: e for e in derive_vjp(node.equations, node.inputs)}
        gradients = tuple(by_input[tensor] for tensor in node.inputs)
        matrix_forms = to_matrix_form(isolated, gradients)
        yield from isolated.display_in_row(isolated.typeset_equations(gradients))
        yield from isolated.display_framed(matrix_forms)
        yield from explain_new_conventions(isolated, matrix_forms)


def _group_terms(lesson: Lesson, gradient: Equation) -> dict[str, Expr]:
    """Split the value of `gradient` by the layer whose gradient each term reads, under a label."""
    terms: dict[int, list[Expr]] = {}
    for term in Add.make_args(gradient.value):
        entries = (e for e in find_nodes(term, Entry) if e.tensor.role is Role.GRADIENT)
        number = next((entry.tensor.layer for entry in entries), None)
        terms.setdefault(number or len(lesson.model.nodes) + 1, []).append(term)
    groups = {}
    for number in sorted(terms):
        if number <= len(lesson.model.nodes):
            layer = lesson.get_layer_number(lesson.model.nodes[number - 1])
            label = lesson.wording.text("forks.from_layer", layer=layer)
        else:
            is_penalty = gradient.tensor.is_parameter
            label = lesson.wording.text("forks.from_penalty" if is_penalty else "forks.from_loss")
        groups[label] = Add(*terms[number])
    return groups


def _display_labelled_sum(lesson: Lesson, gradient: Equation) -> Iterator[Block]:
    """Display `gradient` with a brace under the terms that each layer contributes."""
    groups = _group_terms(lesson, gradient)
    parts = tuple(gradient._replace(value=value) for value in groups.values())
    forms: Equations = tuple(to_matrix_form(lesson, (part,))[0] for part in parts)
    if len({form.target for form in forms}) > 1:
        forms = parts
    statements = lesson.typeset_equations(forms)
    braces: list[Box] = []
    for label, statement in zip(groups, statements, strict=True):
        assert isinstance(statement.right, Row)
        braces.append(Underbrace(build_row(*statement.right.items[1:]), Text(label)))
    left = statements[0].left
    # A line can't break inside a brace.
    if measure_width(left) + max(map(measure_width, braces)) + 3 > lesson.width_em:
        forms = to_matrix_form(lesson, (gradient,))
        yield from lesson.display_equations(forms)
    else:
        right = build_row(EQUALS, join_boxes(PLUS, braces))
        yield from lesson.display_aligned([Statement(left, right)])
    yield from explain_new_conventions(lesson, forms)


def _select_sums(lesson: Lesson, gradients: Equations, variables: Sequence[Tensor]) -> Equations:
    """Return the gradients of those `variables` that get terms from several layers."""
    by_variable = {equation.tensor.base: equation for equation in gradients}
    candidates = (by_variable[tensor] for tensor in variables if tensor in by_variable)
    sums = tuple(e for e in candidates if len(_group_terms(lesson, e)) > 1)
    return sums if lesson.options.full else sums[:_MAX_SUMS]


def build_forks_section(lesson: Lesson) -> Iterator[Block]:
    model, topology = lesson.model, lesson.topology
    outputs = [node.output for node in model.nodes[::-1] if topology.count_reads(node.output) > 1]
    sums = _select_sums(lesson, lesson.training.chain_rule, outputs)
    inputs = [
        tensor
        for tensor in dict.fromkeys(t for node in model.nodes for t in node.inputs if not t.layer)
        if len(topology.get_readers(tensor)) > 1 and not model.get_vocabulary_size(tensor)
    ]
    remark: Prose = ()
    if not sums and inputs:
        gradients = derive_gradients((*model.equations, *lesson.training.costs), inputs)
        sums, remark = _select_sums(lesson, gradients, inputs), lesson.wording("forks.input")
    if not sums:
        return
    lesson, bias_remark = lesson.with_separate_bias()
    yield lesson.join_sentences(lesson.wording("forks.text"), remark, bias_remark)
    for gradient in sums:
        tensor = gradient.tensor.root
        yield lesson.build_paragraph(
            "forks.and_loss" if tensor in topology.loss_operands else "forks.readers",
            x=lesson.typeset_tensor(tensor),
            layers=lesson.describe_layers(topology.get_readers(tensor)),
        )
        yield from _display_labelled_sum(lesson, gradient)


def build_tied_gradients_section(lesson: Lesson) -> Iterator[Block]:
    sums = _select_sums(lesson, lesson.training.chain_rule, lesson.topology.shared_parameters)
    if not sums:
        return
    lesson, bias_remark = lesson.with_separate_bias()
    original = lesson.model.nodes[(sums[0].tensor.layer or 1) - 1]
    users = lesson.describe_layers(lesson.topology.get_parameter_users(original))
    yield lesson.join_sentences(bias_remark, lesson.wording("tied-gradients.text", layers=users))
    for gradient in (e for e in sums if e.tensor.layer == original.number):
        yield from _display_labelled_sum(lesson, gradient)
    yield lesson.build_paragraph("tied-gradients.update")


def build_stop_gradient_section(lesson: Lesson) -> Iterator[Block]:
    model = lesson.model
    nodes = [node for node in model.nodes if get_layer_kind(node) == "stop_gradient"]
    if not nodes:
        return
    mark_conventions_explained(lesson, "sg")
    node = nodes[0]
    (forward,) = lesson.typeset_equations(to_matrix_form(lesson, node.equations))
    x = lesson.typeset_tensor(node.input)
    number = lesson.get_layer_number(node)
    yield lesson.build_paragraph("stop-gradient.text", layer=number, fact=forward.box, x=x)
    gradients = {equation.tensor.base: equation for equation in lesson.training.chain_rule}
    if node.input in gradients and gradients[node.input].value != 0:
        lesson, bias_remark = lesson.with_separate_bias()
        remaining = lesson.wording("stop-gradient.remaining", layer=number, x=x)
        yield lesson.join_sentences(bias_remark, remaining)
        yield from _display_labelled_sum(lesson, gradients[node.input])
    unreached = [
        other
        for other in lesson.parameterized_nodes
        if not any(gradients[p].value.has(Entry) for p in other.parameters if p in gradients)
    ]
    if unreached:
        yield lesson.build_paragraph(
            "stop-gradient.unreached", layers=lesson.describe_layers(unreached)
        )
