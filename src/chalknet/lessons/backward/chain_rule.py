"""The chain rule for one weight, link by link."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from attrs import evolve
from sympy import Add, Expr, Integer

from chalknet.errors import ChalknetError
from chalknet.ir.equations import Equation, Equations, eliminate_dead_code
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.subscripts import ShiftedIndex
from chalknet.ir.sums import IndexSum, substitute_indices
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.backward.dense_errors import list_trailing_dense_nodes
from chalknet.lessons.components.network_diagram import NetworkDiagram, resolve_selection
from chalknet.lessons.document.blocks import Block
from chalknet.lessons.lesson import Lesson
from chalknet.model.model import Model
from chalknet.passes.differentiation.training import TrainingEquations
from chalknet.passes.differentiation.typed_gradients import TypedGradientRewriter
from chalknet.passes.rewrites import inline_equations, remove_unit_sums, reuse_softmax_output
from chalknet.passes.unroll import unroll_at
from chalknet.typesetting.layout.boxes import (
    EQUALS,
    PLUS,
    THIN_SPACE,
    Box,
    FractionBox,
    build_row,
    join_boxes,
)
from chalknet.typesetting.layout.line_breaking import ELIDED_STATEMENTS, Statement
from chalknet.typesetting.notations.symbol_table import PARTIAL
from chalknet.typesetting.writers.array_writer import ArrayWriter
from chalknet.typesetting.writers.scalar_writer import PRODUCT_BINDING, BoxFragment


def build_chain_rule_section(lesson: Lesson) -> Iterator[Block]:
    nodes = list_trailing_dense_nodes(lesson)
    if not nodes:
        return
    selection = tuple(lesson.options.weight) or (int(nodes[0].number), 1, 1)
    node, (unit, source) = resolve_selection(lesson, selection, "weight")
    if node not in nodes and not lesson.topology.is_chain:
        numbers = ", ".join(str(other.number) for other in nodes)
        raise ChalknetError(
            f"weight: layer {node.number} doesn't reach the loss through layers with an equation "
            f"for each unit alone. Choose one of the layers {numbers}."
        )
    if node not in nodes:
        raise ChalknetError(
            f"weight: layer {node.number} is followed by a layer that has no equation for each "
            f"unit. Choose a dense layer from {nodes[0].number} on."
        )
    notation = replace(lesson.notation, gradients="partial")
    partials = Lesson(
        evolve(lesson.model, weight_decay=0), replace(lesson.options, notation=notation)
    )
    weights = node.parameters[0]
    links = _derive_links(partials.model, weights)
    weight = partials.typeset_expression(weights[unit, source])
    if lesson.has_unit_diagram:
        yield lesson.build_paragraph("chain.text", w=weight)
        yield NetworkDiagram(lesson, selection=selection).build_figure()
        yield lesson.build_paragraph("chain.links")
    else:
        users = lesson.topology.get_parameter_users(node)
        key = "chain.tied" if users[1:] else "chain.without_diagram"
        question = lesson.wording(key, w=weight, layers=lesson.describe_layers(users))
        yield lesson.join_sentences(question, lesson.wording("chain.links"))
    statements = list(_typeset_links(partials, links, unit, source))
    if len(statements) > (7 if lesson.topology.is_chain else 12) and not lesson.options.full:
        statements[4:-2] = [ELIDED_STATEMENTS]
    yield from lesson.display_aligned(statements)
    later_nodes = [node, *lesson.topology.find_descendants(node.output)]
    if len(links) > 5 or any(later.activation.is_vector_valued for later in later_nodes):
        return
    if any(link.tensor.layer is None for link in links):  # A typed loss would be copied to each.
        return
    (inlined,) = inline_equations(links, lambda link: not link.tensor.is_parameter)
    has_branches = remove_unit_sums(inlined).value.has(IndexSum) or any(
        len(_find_cotangents(link.value)) > 1 for link in links
    )
    yield lesson.build_paragraph("chain.paths" if has_branches else "chain.path")
    indices = dict(zip(inlined.indices, (unit, source), strict=True))
    unrolled = unroll_at(inlined, indices, lesson.get_visible_indices)
    yield from partials.display_equations([unrolled])


def _derive_links(model: Model, weights: Tensor) -> Equations:
    """Return the links of the chain rule from the loss to `weights`."""
    gradient = weights.derive_tensor(Role.GRADIENT)
    training = TrainingEquations.for_model(model)
    links = eliminate_dead_code(training.chain_rule, [gradient.id])
    typed = TypedGradientRewriter(training.costs)
    in_loss = {tensor for tensor in (e.tensor for e in training.costs) if tensor.is_typed}

    def rewrite_link(link: Equation) -> Equation:
        tensors = (link.tensor, *link.operands)
        is_in_loss = any(t.role is Role.GRADIENT and t.root in in_loss for t in tensors)
        return typed.rewrite_gradient(link) if is_in_loss else link

    links = tuple(map(rewrite_link, links))
    for node in model.nodes:
        output = node.equations[-1]
        links = tuple(e._replace(value=reuse_softmax_output(e.value, output)) for e in links)
    return links


def _typeset_links(lesson: Lesson, links: Equations, unit: int, source: int) -> Iterator[Statement]:
    """Yield the links from the weight [unit, source] to the loss.

    A link is shown for one entry if the links before it read no other, and else for any entry.
    """
    read_subscripts = {links[-1].tensor: {(Integer(unit), Integer(source))}}
    for link in map(remove_unit_sums, reversed(links)):
        subscripts, *others = read_subscripts.get(link.tensor, {link.indices})
        is_fixed = not others and all(subscript.is_Integer for subscript in subscripts)
        if is_fixed and not link.value.has(ShiftedIndex):
            values = dict(zip(link.indices, subscripts, strict=True))
            link = Equation(*(substitute_indices(side, values) for side in link))
        for entry in find_nodes(link.value, Entry):
            read_subscripts.setdefault(entry.tensor, set()).add(entry.subscripts)
        yield _typeset_link(lesson, link)


def _find_cotangents(value: Expr) -> list[Entry]:
    """Return the gradient entries that `value` reads. There are several where paths merge.

    An entry under a sum stands for all of its tensor's. Without a sum each entry is a path of its
    own, as when a concatenation reads one vector twice.
    """
    summed: dict[Tensor, Entry] = {}
    for index_sum in find_nodes(value, IndexSum):
        for entry in find_nodes(index_sum, Entry):
            summed.setdefault(entry.tensor, entry)
    others = (entry for entry in find_nodes(value, Entry) if entry.tensor not in summed)
    entries = dict.fromkeys((*summed.values(), *others))
    return [entry for entry in entries if entry.tensor.role is Role.GRADIENT]


def _group_by_cotangent(value: Expr) -> dict[Tensor | None, Expr]:
    """Return the sum of the terms that read each gradient, and under None those that read none."""
    groups: dict[Tensor | None, Expr] = {}
    for term in Add.make_args(value):
        tensor = next((entry.tensor for entry in _find_cotangents(term)), None)
        groups[tensor] = groups.get(tensor, 0) + term
    return groups


def _typeset_rule_term(writer: ArrayWriter, link: Equation, cotangent: Entry) -> Box:
    """Return ∂L/∂v · ∂v/∂u, summed over v if `link` sums over `cotangent`."""
    numerator, denominator = (
        build_row(PARTIAL, writer.typeset_symbol(entry.tensor.root[entry.subscripts]))
        for entry in (cotangent, link.target)
    )
    term = build_row(
        writer.typeset_symbol(cotangent), THIN_SPACE, FractionBox(numerator, denominator)
    )
    for index_sum in find_nodes(link.value, IndexSum):
        if index_sum.has(cotangent):
            return writer.typeset_index_sum(index_sum.index, BoxFragment(term, PRODUCT_BINDING)).box
    return term


def _typeset_link(lesson: Lesson, link: Equation) -> Statement:
    """Return ∂L/∂u = Σ ∂L/∂v · ∂v/∂u = the same with ∂v/∂u evaluated."""
    writer = lesson.create_writer()
    writer.assign_index_letters(link)
    value = writer.typeset_expression(link.value)
    terms_by_path = _group_by_cotangent(link.value)
    # A term that comes straight from the loss has no ∂L/∂v.
    if None in terms_by_path:
        return Statement(writer.typeset_symbol(link.target), build_row(EQUALS, value))
    cotangents = sorted(_find_cotangents(link.value), key=lambda entry: -(entry.tensor.layer or 0))
    paths = list(map(terms_by_path.get, dict.fromkeys(entry.tensor for entry in cotangents)))
    if len(paths) > 1 and all(
        path is not None and not path.could_extract_minus_sign() for path in paths
    ):
        value = join_boxes(PLUS, map(writer.typeset_expression, paths))  # In the order of the rule.
    rule = join_boxes(PLUS, (_typeset_rule_term(writer, link, entry) for entry in cotangents))
    right = build_row(EQUALS, rule, build_row(EQUALS, value))
    return Statement(writer.typeset_symbol(link.target), right)
