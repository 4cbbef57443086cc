"""Attention: from one score q · k to softmax(Q Kᵀ / √d) V, and then to several heads."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from chalknet.ir.array_nodes import CausalMaskMatrix
from chalknet.ir.axes import AxisLength, Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.nodes import Payload
from chalknet.ir.roles import Role
from chalknet.ir.selection import CausalMask
from chalknet.lessons.components.conventions import (
    display_with_conventions,
    mark_conventions_explained,
    to_matrix_form,
)
from chalknet.lessons.components.isolated_layers import (
    build_slice,
    filter_by_roles,
    for_first_attention,
    for_layer_types,
    introduce_layer,
    is_cross_attention,
)
from chalknet.lessons.document.blocks import Block, Prose
from chalknet.lessons.layers.cell_figures import build_score_figure, select_score_position
from chalknet.lessons.lesson import Lesson
from chalknet.model.node import Node
from chalknet.passes.textbook.representative_layers import inline_intermediates
from chalknet.passes.unroll import unroll_at
from chalknet.typesetting.layout.boxes import EQUALS, TIMES, Box, Letter, Line, build_row
from chalknet.typesetting.writers.scalar_writer import HEAD_SIZE_BOX


def _find_head_indices(node: Node) -> list[Index]:
    """Return the head index, or nothing for single-head attention."""
    return [index for index in node.equations[0].indices if index.axis.kind == "head"]


def _find_value_sum(node: Node) -> Equation:
    """Return the equation that sums the values, weighted by the attention weights."""
    return next(e for e in node.equations if Role.ATTENTION_WEIGHT in (t.role for t in e.operands))


def _name_sources(lesson: Lesson, node: Node) -> dict[str, Box]:
    """Return the symbols of the inputs that the queries, the keys and the values come from."""
    projections = filter_by_roles(node.equations, Role.QUERY, Role.KEY, Role.VALUE)
    sources = (next(t for t in e.operands if t in node.inputs) for e in projections)
    return dict(zip(("Xq", "Xk", "Xv"), map(lesson.typeset_tensor, sources), strict=True))


def _describe_sources(lesson: Lesson, node: Node) -> Prose:
    sources = _name_sources(lesson, node)
    key = "two" if sources["Xk"] == sources["Xv"] else "three"
    return lesson.wording(f"cross-attention.{key}", **sources)


@for_first_attention
def build_score_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    wording = lesson.wording
    (score,) = filter_by_roles(node.equations, Role.SCORE)
    query_shape = node.equations[0].tensor.shape
    head_size = build_row(HEAD_SIZE_BOX, EQUALS, lesson.typeset_expression(query_shape[-1]))
    is_cross = is_cross_attention(node)
    sentences = [introduce_layer(lesson, node), wording("score.text", d=head_size)]
    if is_cross:
        sentences[1:] = _describe_sources(lesson, node), wording("score.cross", d=head_size)
    if _find_head_indices(node):
        writer = lesson.create_writer()
        writer.assign_index_letters(score)
        head_letter = writer.typeset_expression(score.indices[0])
        sentences.append(wording("score.heads", count=query_shape[0], h=head_letter))
    yield lesson.join_sentences(*sentences)
    projections = filter_by_roles(node.equations, Role.QUERY, Role.KEY, Role.VALUE)
    yield from display_with_conventions(lesson, projections)

    position = select_score_position(score)
    *_, query, key = position.values()
    if score.value.has(AxisLength):
        scaling = "root"
    else:
        scaling = "scale" if score.value.is_Mul else "unscaled"
    dot_key = "score.cross_dot" if is_cross else "score.dot"
    question = wording(dot_key, t=query, u=key, **_name_sources(lesson, node))
    yield lesson.join_sentences(question, wording(f"score.{scaling}"))
    yield build_score_figure(lesson, node)
    statements = lesson.typeset_equations([unroll_at(score, position, lesson.get_visible_indices)])
    yield from lesson.display_aligned(statements)
    yield lesson.build_paragraph("score.general")
    yield from display_with_conventions(lesson, (score,))


@for_first_attention
def build_attention_weights_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    (equation,) = filter_by_roles(node.equations, Role.ATTENTION_WEIGHT)
    writer = lesson.create_writer()
    writer.assign_index_letters(equation)
    query, key = map(writer.typeset_expression, equation.indices[-2:])
    is_masked = equation.value.has(CausalMask)
    mask_letter = Letter(lesson.symbols.allocation.mask_letter)
    yield lesson.join_sentences(
        lesson.wording("shares.text", t=query, u=key),
        lesson.wording("shares.mask", M=mask_letter) if is_masked else (),
    )
    if is_masked:
        mark_conventions_explained(lesson, "mask")
    yield from display_with_conventions(lesson, (equation,))
    if is_masked and isinstance(equation.tensor.shape[-1], int):
        mask = CausalMaskMatrix(Payload(equation.indices[-1].axis))
        grid_writer = lesson.create_writer(span=partial(lesson.limit_visible_indices, 5))
        grid = build_row(EQUALS, grid_writer.typeset_expression(mask))
        yield from lesson.build_displays([Line((lesson.typeset_expression(mask), grid))])
    yield lesson.build_paragraph("shares.mix", t=query)
    yield from display_with_conventions(lesson, (_find_value_sum(node),))


def _split_after_value_sum(
    lesson: Lesson, node: Node, equations: Equations
) -> tuple[Equations, Equations]:
    """Return the matrix forms of `equations` up to the sum of the values, and those after it."""
    matrix_form = to_matrix_form(lesson, equations)
    end = [equation.tensor for equation in matrix_form].index(_find_value_sum(node).tensor) + 1
    return matrix_form[:end], matrix_form[end:]


@for_layer_types("attention")
def build_attention_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    equations, _ = _split_after_value_sum(lesson, node, node.equations)
    head = _find_head_indices(node)
    slots = {
        e.tensor.role.value: lesson.typeset_expression(build_slice(lesson, e.tensor, head))
        for e in equations[:5]
    }
    has_bias = any(parameter.role is Role.BIAS for parameter in node.parameters)
    yield lesson.join_sentences(
        lesson.wording("attention.text", X=lesson.typeset_tensor(node.input)),
        lesson.wording("attention.bias") if has_bias else (),
    )
    yield from display_with_conventions(lesson, equations[:3], dense=True)
    yield lesson.build_paragraph("attention.products", **slots)
    yield from display_with_conventions(lesson, equations[3:], dense=True)
    yield lesson.build_paragraph("attention.together")
    inlined, _ = _split_after_value_sum(lesson, node, inline_intermediates(node))
    yield from lesson.display_framed(inlined[-1:])


@for_layer_types("attention")
def build_heads_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    _, equations = _split_after_value_sum(lesson, node, node.equations)
    if not equations:
        return
    head_count = node.equations[0].tensor.shape[0] if _find_head_indices(node) else 1
    yield lesson.join_sentences(
        lesson.wording("heads.text", count=head_count),
        lesson.wording("heads.projected") if node.find_tensor(Role.WEIGHT, "o") else (),
    )
    yield from display_with_conventions(lesson, equations, dense=True)


@for_layer_types("cross_attention")
def build_cross_attention_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    equations, after_heads = _split_after_value_sum(lesson, node, node.equations)
    has_bias = any(parameter.role is Role.BIAS for parameter in node.parameters)
    head = _find_head_indices(node)
    yield lesson.join_sentences(
        introduce_layer(lesson, node),
        _describe_sources(lesson, node),
        lesson.wording("cross-attention.rows"),
        lesson.wording("attention.bias") if has_bias else (),
    )
    yield from display_with_conventions(lesson, equations[:3], dense=True)
    scores = equations[3].tensor
    query_count, key_count = map(lesson.typeset_expression, scores.shape[-2:])
    yield lesson.build_paragraph(
        "cross-attention.scores",
        S=lesson.typeset_expression(build_slice(lesson, scores, head)),
        shape=build_row(query_count, TIMES, key_count),
        **_name_sources(lesson, node),
    )
    yield from display_with_conventions(lesson, equations[3:], dense=True)
    yield lesson.build_paragraph("attention.together")
    inlined, _ = _split_after_value_sum(lesson, node, inline_intermediates(node))
    yield from lesson.display_framed(inlined[-1:])
    if after_heads:
        head_count = scores.shape[0] if head else 1
        is_projected = node.find_tensor(Role.WEIGHT, "o")
        yield lesson.join_sentences(
            lesson.wording("heads.text", count=head_count),
            lesson.wording("cross-attention.projected", **_name_sources(lesson, node))
            if is_projected
            else (),
        )
        yield from display_with_conventions(lesson, after_heads, dense=True)
