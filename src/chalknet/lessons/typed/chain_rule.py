"""The gradients of a typed layer or loss in index form, each from the chain rule."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import VectorCall
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.sums import KroneckerDelta, build_nested_sum
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.backward.layer_gradients import introduce_cotangent
from chalknet.lessons.components.conventions import explain_new_conventions
from chalknet.lessons.document.blocks import Block, Prose
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.typed.layer_selection import for_typed_layers
from chalknet.model.node import Node
from chalknet.passes.differentiation.autodiff import derive_gradients
from chalknet.passes.differentiation.training import append_external_output
from chalknet.passes.textbook.representative_layers import (
    derive_layer_backward,
    get_differentiable_inputs,
)
from chalknet.typesetting.layout.boxes import EQUALS, PLUS, THIN_SPACE, Box, build_row, join_boxes
from chalknet.typesetting.layout.line_breaking import Statement
from chalknet.typesetting.notations.symbol_table import build_partial_derivative
from chalknet.typesetting.writers.array_writer import ArrayWriter
from chalknet.typesetting.writers.scalar_writer import PRODUCT_BINDING, BoxFragment


class ChainLink(NamedTuple):
    """The term Σ ∂L/∂result · ∂result/∂variable, for one equation that reads the variable."""

    result: Entry
    summed_indices: tuple[Index, ...]


def find_chain_link(reader: Equation, variable: Entry) -> ChainLink:
    """Sum over each index of `reader`, unless it is the same subscript in every read of `variable`.

    For u[i] = Σ_j W[i, j] x[j], only u[i] depends on W[i, j], but every u[k] depends on x[j].
    """
    reads = [entry for entry in find_nodes(reader.value, Entry) if entry.tensor == variable.tensor]
    # A softmax along an index reads the variable at every value of that index.
    normalized = {call.output_index for call in find_nodes(reader.value, VectorCall)}
    subscripts, summed_indices = [], []
    for index in reader.indices:
        shared = (
            subscript
            for axis, subscript in enumerate(variable.subscripts)
            if index not in normalized and all(read.subscripts[axis] == index for read in reads)
        )
        subscript = next(shared, None)
        if subscript is None:
            is_taken = any(other.name == index.name for other in variable.subscripts)
            subscript = Index(index.name + "''" * is_taken, index.axis)
            summed_indices.append(subscript)
        subscripts.append(subscript)
    return ChainLink(reader.tensor[tuple(subscripts)], tuple(summed_indices))


def _typeset_link(writer: ArrayWriter, link: ChainLink, variable: Entry) -> Box:
    result = link.result
    derivative = build_partial_derivative(*map(writer.typeset_symbol, (result, variable)))
    gradient = writer.typeset_symbol(result.tensor.derive_tensor(Role.GRADIENT)[result.subscripts])
    term = BoxFragment(build_row(gradient, THIN_SPACE, derivative), PRODUCT_BINDING)
    for index in reversed(link.summed_indices):
        term = writer.typeset_index_sum(index, term)
    return term.box


def _typeset_chain_rule(lesson: Lesson, gradient: Equation, readers: Equations) -> Statement:
    """Return gradient = the chain rule through `readers` = its value."""
    variable = gradient.tensor.root[gradient.target.subscripts]
    links = [find_chain_link(reader, variable) for reader in readers]
    writer = lesson.create_writer()
    sums = (build_nested_sum(link.result, *link.summed_indices) for link in links)
    writer.assign_index_letters([*gradient, *sums])
    terms = join_boxes(PLUS, (_typeset_link(writer, link, variable) for link in links))
    right = build_row(EQUALS, terms, EQUALS, writer.typeset_expression(gradient.value))
    return Statement(writer.typeset_symbol(gradient.target), right)


def _describe_readers(lesson: Lesson, variable: Tensor, readers: Equations) -> Prose:
    if not readers:
        return ()
    names = lesson.format_list(lesson.typeset_tensor(reader.tensor) for reader in readers)
    name = lesson.typeset_tensor(variable)
    return lesson.wording("layer-chain.readers", count=len(readers), variable=name, names=names)


def _define_delta(lesson: Lesson, delta: Entry) -> Iterator[Block]:
    node = lesson.symbols.isolated_node
    if node is None or lesson.section_state.get("delta_defined"):
        return
    lesson.section_state["delta_defined"] = True
    partials = lesson.with_notation(gradients="partial").for_isolated_node(node)
    name, derivative = (each.typeset_expression(delta) for each in (lesson, partials))
    yield lesson.build_paragraph("layer-chain.delta", fact=build_row(name, EQUALS, derivative))


def display_chain_rule(
    lesson: Lesson, forward: Sequence[Equation], gradients: Equations, names_readers: bool = True
) -> Iterator[Block]:
    """Derive each of `gradients` from those equations of `forward` that read its variable."""
    for gradient in gradients:
        variable = gradient.tensor.root
        is_gradient = gradient.tensor.role is Role.GRADIENT
        readers = tuple(e for e in forward if is_gradient and variable in e.operands)
        if variable == forward[-1].tensor:
            # A state that is the output also gets a gradient from outside these equations.
            yield lesson.build_paragraph("layer-chain.state", state=lesson.typeset_tensor(variable))
            readers = ()
        if names_readers and (sentence := _describe_readers(lesson, variable, readers)):
            yield lesson.join_sentences(sentence)
        statements = lesson.typeset_equations([gradient])
        if readers and all(reader.tensor.role is not Role.LOSS for reader in readers):
            statements = [_typeset_chain_rule(lesson, gradient, readers)]
        yield from lesson.display_aligned(statements)
        if is_gradient and lesson.symbols.uses_delta_for(variable):
            yield from _define_delta(lesson, gradient.target)
        yield from explain_new_conventions(lesson, [gradient])
        if gradient.value.has(KroneckerDelta) and not lesson.section_state.get("bracket_explained"):
            lesson.section_state["bracket_explained"] = True
            yield lesson.build_paragraph("symbols.bracket")


@for_typed_layers
def build_layer_chain_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    is_first = not lesson.section_state.get("chain_rule_stated")
    lesson.section_state["chain_rule_stated"] = True
    yield lesson.join_sentences(
        introduce_cotangent(lesson, node, names_layer=False),
        lesson.wording("layer-chain.text") if is_first else (),
    )
    yield from display_chain_rule(lesson, node.equations, _list_every_gradient(node))


def _list_every_gradient(node: Node) -> Equations:
    """Return the layer's gradients, with those that a later one has absorbed put back before it."""
    gradients = derive_layer_backward(node)
    listed = {equation.tensor.id for equation in gradients}
    forward = append_external_output(node.equations)
    unmerged = derive_gradients(forward, get_differentiable_inputs(node))[1:]
    absorbed = {e.tensor.base: e for e in unmerged if e.tensor.id not in listed}

    def list_with_absorbed(gradient: Equation) -> Iterator[Equation]:
        for reader in node.equations:
            if gradient.tensor.base in reader.operands and reader.tensor in absorbed:
                definition = absorbed.pop(reader.tensor)
                entry = definition.tensor[reader.target.subscripts]
                yield from list_with_absorbed(Equation(entry, definition.get_value_at(entry)))
        yield gradient

    return tuple(equation for gradient in gradients for equation in list_with_absorbed(gradient))
