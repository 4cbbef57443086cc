"""The code that goes with the equations: loops and vectorized NumPy, side by side."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeAlias

from chalknet.codegen.listing import Listing, ListingStyle
from chalknet.ir.equations import Equation, Equations, eliminate_dead_code
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.lessons.document.blocks import Block, Code
from chalknet.lessons.document.page_geometry import CODE_FONT_SIZE
from chalknet.lessons.lesson import Lesson
from chalknet.model.node import Node
from chalknet.passes.differentiation.executed_training import ExecutedTraining
from chalknet.passes.differentiation.training import TrainingEquations, is_trainable
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.numerics.executed_form import get_listing_forms
from chalknet.passes.numerics.snapping import get_snapping_source
from chalknet.passes.textbook.representative_layers import has_only_vector_layers
from chalknet.runtime.ties.example_ties import has_rounded_tie

#: The ids of the tensors of each paragraph of a listing; None for an ellipsis.
TensorGroups: TypeAlias = Sequence[list[str] | None]
_STYLES: tuple[ListingStyle, ...] = ("loops", "vector", "batch")


def build_code_section(lesson: Lesson) -> Iterator[Block]:
    model = lesson.model
    nodes = [group[0] for group in lesson.select_visible_groups(model.nodes) if group]
    limit = 4 if lesson.topology.is_dense_chain else 8
    nodes = [node for node in lesson.elide_layers(nodes, limit, 2, 1) if node]
    loops, vector, batch = (_create_forward_listing(lesson, style) for style in _STYLES)
    unbatched = [loops, vector] if _shows_loops(lesson) else [vector]
    groups = _group_forward_tensors(lesson, nodes, loops.forms.single)

    tensors = [*model.input_tensors, *(node.output for node in nodes[:2])]
    tensors += (e.tensor for node in nodes[:2] for e in node.equations if e.tensor.is_typed)
    tensors += (t for node in nodes[:2] for _, t in node.parameter_bindings if t.is_typed)
    sizes = {axis.name: axis.size for tensor in tensors for axis in tensor.axes}
    size_names = list(sizes)
    if lesson.has_typed_layers:  # A name such as n_k1 doesn't tell which axis it is.
        size_names = [f"{name} = {size}" for name, size in sizes.items()]
    if len(nodes) > 2:
        size_names.append("…")
    key = "code.arrays" if _shows_loops(lesson) else "code.no_loops"
    yield lesson.build_paragraph(
        "code.text" if lesson.has_only_unitwise_layers else key, sizes=", ".join(size_names)
    )
    yield from _display_listings(lesson, unbatched, groups)
    key = "code.batch_arrays" if lesson.symbols.has_plain_arrays else "code.batch_axis"
    yield lesson.build_paragraph(
        "code.batch_text" if has_only_vector_layers(model) else key,
        line=lesson.get_orientation_noun(lesson.notation.examples),
    )
    yield from _display_listings(lesson, [batch], groups)
    definitions = {listing.style: listing.definitions for listing in unbatched}
    yield from _display_definitions(lesson, definitions)


def _group_forward_tensors(
    lesson: Lesson, nodes: Sequence[Node], listed: Equations
) -> TensorGroups:
    """Group the tensors of `listed` by layer, each snapped value with its source."""
    input_scaling, output_scaling = lesson.select_scaling_equations(lesson.forms.single)

    def select_ids(equations: Equations) -> list[str]:
        source_ids = {equation.tensor.id for equation in equations}
        return [e.tensor.id for e in listed if get_snapping_source(e.tensor).id in source_ids]

    groups: list[list[str] | None] = [select_ids(input_scaling)] if input_scaling else []
    for index, node in enumerate(nodes):
        if index and nodes[index - 1].number + 1 != node.number:
            groups.append(None)
        groups.append(select_ids(lesson.select_node_equations(node, lesson.forms.single)))
    if nodes[-1] is not lesson.model.nodes[-1]:
        groups.append(None)
    if output_scaling:
        groups.append(select_ids(output_scaling))
    return groups


def build_backward_code_section(lesson: Lesson) -> Iterator[Block]:
    model = lesson.model
    loops, vector, batch = (_create_backward_listing(lesson, style) for style in _STYLES)
    unbatched = [loops, vector] if _shows_loops(lesson) else [vector]
    equations = loops.forms.single
    gradients = [e.tensor for e in equations if e.tensor.role in (Role.GRADIENT, Role.ARGMAX)]
    groups: list[list[str] | None] = [
        [e.tensor.id for e in equations if e.tensor.role is Role.SNAPPED and _reads_targets(e)]
    ]
    groups.append(_list_loss_tensor_ids(lesson, equations, gradients))
    limit = 3 if lesson.topology.is_dense_chain else 8
    for node in lesson.elide_layers(model.nodes[::-1], limit, 2, 1):
        groups.append([t.id for t in gradients if t.layer == node.number] if node else None)
    groups = [group for group in groups if group != []]

    is_perceptron = TrainingEquations.for_model(model).is_perceptron
    has_d_name = any(tensor.symbol.startswith("d") for tensor in lesson.symbols.typed.tensors)
    key = "backward-code.typed_d" if has_d_name else "backward-code.text"
    yield lesson.build_paragraph("backward-code.perceptron" if is_perceptron else key)
    yield from _display_listings(lesson, unbatched, groups)
    yield lesson.build_paragraph("backward-code.batch")
    yield from _display_listings(lesson, [batch], groups)

    shown_ids = [tensor_id for group in groups if group for tensor_id in group]
    code = "\n".join(loops.print_statements(shown_ids) + vector.print_statements(shown_ids))
    new_definitions = {}
    for listing in unbatched:
        known = _create_forward_listing(lesson, listing.style).definitions
        called = (text for text in listing.definitions if _get_defined_name(text) in code)
        new_definitions[listing.style] = [text for text in called if text not in known]
    yield from _display_definitions(lesson, new_definitions)


def _list_loss_tensor_ids(
    lesson: Lesson, equations: Equations, gradients: Sequence[Tensor]
) -> list[str]:
    """Return the gradients inside a typed loss, and its intermediates that any gradient needs."""
    in_loss = {e.tensor.id for term in lesson.model.loss_terms for e in term.equations}
    needed = eliminate_dead_code(equations, [gradient.id for gradient in gradients])
    intermediates = [equation.tensor.id for equation in needed if equation.tensor.id in in_loss]
    return [*intermediates, *(gradient.id for gradient in gradients if gradient.layer is None)]


def _get_defined_name(definition: str) -> str:
    return definition.removeprefix("def ").partition("(")[0].partition(" =")[0]


def _shows_loops(lesson: Lesson) -> bool:
    """Omit the loops of a large network: those of a transformer block would fill pages."""
    is_small = lesson.has_only_unitwise_layers or len(lesson.model.equations) <= 12
    return is_small or lesson.options.full


def _needs_snapping(lesson: Lesson, backward: bool) -> bool:
    """Return whether snapping decides one of the examples; only then do the listings show it."""
    return lesson.compute_cached(
        f"ties, {backward=}", lambda: has_rounded_tie(lesson.model, backward), any_bias=True
    )


def _reads_targets(equation: Equation) -> bool:
    return any(tensor.role is Role.TARGET for tensor in equation.operands)


def _create_backward_listing(lesson: Lesson, style: ListingStyle) -> Listing:
    """Return the listing of the forward pass, the loss and the backward pass."""
    equations = ExecutedTraining.for_model(lesson.model).equations
    forms = Forms(equations, lesson.notation.layout)
    listing = Listing(forms, style, lesson.symbols.get_identifier)
    return listing.with_snapping() if _needs_snapping(lesson, backward=True) else listing


def _create_forward_listing(lesson: Lesson, style: ListingStyle) -> Listing:
    """Return the forward listing, with the bounds and snapped values of the backward one."""
    forms = get_listing_forms(lesson.model, lesson.forms)
    has_backward = lesson.options.backward and is_trainable(lesson.model)
    if has_backward and _needs_snapping(lesson, backward=True):
        listing = _create_backward_listing(lesson, style)
        forward_tensors = {equation.tensor for equation in forms.single}
        equations = tuple(
            e
            for e in listing.forms.single
            if get_snapping_source(e.tensor) in forward_tensors and not _reads_targets(e)
        )
        return replace(listing, forms=Forms(equations, listing.layout))
    listing = Listing(forms, style, lesson.symbols.get_identifier)
    if _needs_snapping(lesson, backward=False):
        return listing.with_snapping(jumps_only=True)
    return listing


def _display_definitions(
    lesson: Lesson, definitions: dict[ListingStyle, list[str]]
) -> Iterator[Block]:
    """Display the functions that the listings of each style call."""
    columns = {
        style: ["\n\n".join(code).splitlines()] for style, code in definitions.items() if code
    }
    if columns:
        yield lesson.build_paragraph("code.functions")
        yield from _lay_out_code_columns(lesson, columns)


def _display_listings(
    lesson: Lesson, listings: Sequence[Listing], groups: TensorGroups
) -> Iterator[Block]:
    columns = {
        listing.style: [listing.print_statements(group) if group else ["..."] for group in groups]
        for listing in listings
    }
    return _lay_out_code_columns(lesson, columns)


def _lay_out_code_columns(
    lesson: Lesson, columns: dict[ListingStyle, list[list[str]]]
) -> Iterator[Block]:
    """Lay out columns of code paragraphs: side by side with aligned paragraphs, if they fit."""
    max_width = lesson.page.code_column_count
    widths = [max(len(line) for lines in column for line in lines) for column in columns.values()]
    if sum(widths) + 4 > max_width and len(columns) > 1:
        for style, column in columns.items():
            yield from _lay_out_code_columns(lesson, {style: column})
        return
    rows: list[tuple[str, ...]] = []
    for paragraphs in zip(*columns.values(), strict=True):
        if rows and len(columns) > 1:
            rows.append(("",) * len(columns))
        wrapped = (
            [part for line in lines for part in _wrap_line(line, max_width)] for lines in paragraphs
        )
        rows += zip_longest(*wrapped, fillvalue="")
    titles = [lesson.wording(f"code.{style}") for style in columns]
    max_row_count = int((min(lesson.page.height, 330) - 24) / (1.23 * CODE_FONT_SIZE))
    while rows:
        end = _find_page_break(rows, max_row_count)
        yield Code(titles, rows[:end])
        rows = rows[end:]
        if rows and not any(rows[0]):
            del rows[0]


def _find_page_break(rows: Sequence[tuple[str, ...]], max_row_count: int) -> int:
    """Return the row count of the next block. Prefer a blank row, then a top-level statement."""
    if len(rows) <= max_row_count:
        return len(rows)
    top_level = [n for n in range(max_row_count + 1) if not rows[n][0].startswith((" ", "for"))]
    blank = [n for n in top_level if not any(rows[n]) and n > max_row_count // 2]
    return max(blank or top_level, default=0) or max_row_count


def _wrap_line(line: str, max_width: int) -> list[str]:
    """Wrap a line of Python with backslash continuations."""
    if len(line) <= max_width:
        return [line]
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    *continued, last = textwrap.wrap(
        line,
        max_width - 2,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [*(part + " \\" for part in continued), last]
