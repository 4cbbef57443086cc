"""Residual blocks, and why the identity term in their Jacobian keeps the gradient alive."""

from __future__ import annotations

from collections.abc import Iterator

from chalknet.ir.roles import Role
from chalknet.ir.sums import KroneckerDelta
from chalknet.ir.tensors import Tensor
from chalknet.lessons.components.conventions import display_with_conventions, to_matrix_form
from chalknet.lessons.document.blocks import Block
from chalknet.lessons.lesson import Lesson
from chalknet.model.structure import get_layer_kind, is_unitwise
from chalknet.model.topology import ResidualBlock
from chalknet.passes.differentiation.autodiff import derive_jacobians
from chalknet.passes.rewrites import inline_equations
from chalknet.typesetting.layout.boxes import (
    EQUALS,
    HORIZONTAL_ELLIPSIS,
    PLUS,
    THIN_SPACE,
    Box,
    FractionBox,
    Letter,
    Numeral,
    Scripts,
    Text,
    Underbrace,
    build_row,
    enclose_in_delimiters,
    join_boxes,
)
from chalknet.typesetting.layout.line_breaking import Statement
from chalknet.typesetting.notations.symbol_table import PARTIAL

#: The most layers in a block whose Jacobian is written out.
_MAX_DERIVED_LAYERS = 5


def build_residual_section(lesson: Lesson) -> Iterator[Block]:
    """Explain the first block with an identity shortcut, and the first with a projection."""
    blocks = list(lesson.topology.find_residual_blocks())
    plain = next((block for block in blocks if block.projection is None), None)
    projected = next((block for block in blocks if block.projection), None)
    if plain:
        yield from _display_block(lesson, plain)
        yield from _explain_product(lesson, plain)
    if projected:
        yield from _display_block(lesson, projected)
        if not plain:
            yield from _explain_product(lesson, projected)
        yield lesson.build_paragraph("residual.projection_effect", I=_typeset_identity(lesson))


def _typeset_identity(lesson: Lesson) -> Box:
    return Letter(lesson.symbols.allocation.identity_letter, lesson.notation.face)


def _typeset_jacobian(lesson: Lesson, result: Tensor, variable: Tensor) -> Box:
    upper, lower = (build_row(PARTIAL, lesson.typeset_tensor(t)) for t in (result, variable))
    return FractionBox(upper, lower)


def _display_block(lesson: Lesson, block: ResidualBlock) -> Iterator[Block]:
    wording, (source, branch, projection, total) = lesson.wording, block
    slots = {"layer": lesson.get_layer_number(total), "x": lesson.typeset_tensor(source)}
    identity = shortcut = _typeset_identity(lesson)
    if projection:
        number = lesson.get_layer_number(projection)
        yield lesson.build_paragraph("residual.projection", projection=number, **slots)
        shortcut = _typeset_jacobian(lesson, projection.output, source)
    else:
        yield lesson.build_paragraph("residual.text", **slots)
    yield from display_with_conventions(lesson, to_matrix_form(lesson, total.equations))
    yield lesson.join_sentences(
        wording("residual.jacobian", **slots),
        wording("residual.flattened") if source.axes[1:] else (),
        () if projection else wording("symbols.identity", symbol=identity),
    )
    terms = (
        Underbrace(shortcut, Text(wording.text("residual.shortcut"))),
        Underbrace(
            _typeset_jacobian(lesson, branch.output, source), Text(wording.text("residual.branch"))
        ),
    )
    left = _typeset_jacobian(lesson, total.output, source)
    yield from lesson.display_aligned([Statement(left, build_row(EQUALS, join_boxes(PLUS, terms)))])
    yield from _display_derived_jacobian(lesson, block)


def _display_derived_jacobian(lesson: Lesson, block: ResidualBlock) -> Iterator[Block]:
    """For a short block of dense layers, derive the Jacobian from its equations."""
    ancestors = lesson.topology.find_ancestors(block.total.output)
    nodes = [n for n in lesson.topology.find_descendants(block.source) if n.output in ancestors]
    has_softmax = any(node.function.is_vector_valued for node in nodes)
    if len(nodes) > _MAX_DERIVED_LAYERS or has_softmax or not all(map(is_unitwise, nodes)):
        return
    if {"concat", "stop_gradient"}.intersection(map(get_layer_kind, nodes)):
        return
    forward = tuple(equation for node in nodes for equation in node.equations)
    jacobians = inline_equations(
        derive_jacobians(forward, {block.source}),
        lambda e: (
            e.tensor.base != block.source
            and (e.tensor.root.role is Role.ACTIVATION or isinstance(e.value, KroneckerDelta))
        ),
    )
    lesson, bias_remark = lesson.with_separate_bias()
    yield lesson.join_sentences(bias_remark, lesson.wording("residual.derived"))
    yield from lesson.display_equations(to_matrix_form(lesson, jacobians))


def _explain_product(lesson: Lesson, block: ResidualBlock) -> Iterator[Block]:
    """Multiply out (I + F_k) ⋯ (I + F_1)."""
    assigned = lesson.symbols.allocation.assigned_letters
    letter = next((letter for letter in "FGBR" if letter not in assigned), "Φ")
    identity, count = _typeset_identity(lesson), Letter("k")
    first, last = (Scripts(Letter(letter, lesson.notation.face), n) for n in (Numeral("1"), count))
    factors = [enclose_in_delimiters(build_row(identity, PLUS, f)) for f in (last, first)]
    dots = build_row(THIN_SPACE, HORIZONTAL_ELLIPSIS, THIN_SPACE)
    product = build_row(last, dots, first)
    singles = enclose_in_delimiters(join_boxes(PLUS, (first, HORIZONTAL_ELLIPSIS, last)))
    expanded = join_boxes(PLUS, (identity, singles, HORIZONTAL_ELLIPSIS, product))
    key = "residual.product_without_projection" if block.projection else "residual.product"
    yield lesson.build_paragraph(key, k=count, first=first, last=last, I=identity)
    left = join_boxes(dots, factors)
    yield from lesson.display_aligned([Statement(left, build_row(EQUALS, expanded))])
    readers = lesson.topology.get_readers(block.total.output)
    is_activated = any(get_layer_kind(reader) == "activation" for reader in readers)
    yield lesson.join_sentences(
        lesson.wording("residual.moral", product=product, I=identity),
        lesson.wording("residual.activated") if is_activated else (),
    )
