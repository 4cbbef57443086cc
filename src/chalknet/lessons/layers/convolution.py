"""Convolution, from one output cell to one matrix product; and pooling."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from chalknet.ir.axes import get_full_range
from chalknet.ir.equations import Equation
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry
from chalknet.lessons.components.conventions import (
    display_with_conventions,
    explain_new_conventions,
    mark_conventions_explained,
    to_matrix_form,
)
from chalknet.lessons.components.isolated_layers import for_layer_types, introduce_layer
from chalknet.lessons.document.blocks import Block
from chalknet.lessons.forward.architecture_overview import typeset_dimensions
from chalknet.lessons.layers.cell_figures import (
    build_window_figure,
    get_sliding_window,
    select_output_position,
)
from chalknet.lessons.layers.layer_assembly import display_index_and_matrix_forms
from chalknet.lessons.lesson import Lesson
from chalknet.model.node import Node, count_elements
from chalknet.model.structure import get_layer_kind
from chalknet.passes.textbook.im2col import ConvolutionProduct, lower_to_im2col, lower_to_toeplitz
from chalknet.passes.unroll import count_expression_terms, unroll_at
from chalknet.typesetting.layout.boxes import (
    DOT,
    EMPTY_BOX,
    EQUALS,
    MINUS,
    PLUS,
    Box,
    FractionBox,
    Letter,
    Numeral,
    OperatorName,
    Space,
    Text,
    Underbrace,
    build_row,
    join_boxes,
)
from chalknet.typesetting.layout.line_breaking import (
    Statement,
    align_statements,
    measure_line_height,
    measure_lines_width,
)
from chalknet.typesetting.layout.metrics import enclose_in_sized_delimiters
from chalknet.typesetting.writers.named_operations import CROSS_CORRELATION

T = TypeVar("T")

#: The attempts to fit a matrix product: the most rows and columns shown, and the most lines.
_PRODUCT_LAYOUTS = ((16, 1), (12, 1), (9, 1), (8, 1), (6, 1), (6, 2), (5, 2), (4, 2), (3, 2))


@for_layer_types("convolution")
def build_output_cell_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    wording = lesson.wording
    axes = get_sliding_window(node).window_axes
    channel_count = node.input.shape[0]
    is_short = channel_count in (1, 2, 3) and count_expression_terms(node.equations[0].value) <= 27
    span = get_full_range if is_short else lesson.get_visible_indices
    z, a = (unroll_at(equation, select_output_position(node), span) for equation in node.equations)
    channels = wording("cell.channels", count=lesson.format_size(channel_count))
    is_padded = any(axis.padding_before or axis.padding_after for axis in axes)
    yield lesson.join_sentences(
        introduce_layer(lesson, node),
        wording(
            "cell.text" if node.find_tensor(Role.BIAS) else "cell.no_bias",
            window=typeset_dimensions(lesson, [axis.kernel_size for axis in axes]),
            z=lesson.typeset_expression(z.target),
        ),
        channels if channel_count != 1 else (),
        wording("cell.padding") if is_padded else (),
    )
    yield build_window_figure(lesson, node)
    yield from lesson.display_aligned(lesson.typeset_equations([z, a]))


@for_layer_types("convolution")
def build_filters_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    wording = lesson.wording
    z, a = node.equations
    axes = get_sliding_window(node).window_axes
    weight = next(entry for entry in find_nodes(z.value, Entry) if entry.tensor.role is Role.WEIGHT)
    writer = lesson.create_writer()
    writer.assign_index_letters(z)
    output_channel, *output_position = map(writer.typeset_expression, z.indices)
    input_channel, *offsets = map(writer.typeset_expression, weight.subscripts[1:])
    slots = {
        "i": output_channel,
        "j": input_channel,
        "stops": lesson.format_list(output_position),
        "offsets": lesson.format_list(offsets),
    }
    yield lesson.join_sentences(
        wording("filters.text", **slots),
        wording("filters.channels", count=node.input.shape[0], **slots),
        wording("filters.outputs", count=node.output.shape[0], **slots),
        wording("filters.stride", **slots) if any(axis.stride > 1 for axis in axes) else (),
        wording("filters.dilation", **slots) if any(axis.dilation > 1 for axis in axes) else (),
    )
    yield from display_with_conventions(lesson, (z,))
    yield lesson.build_paragraph("filters.star", star=CROSS_CORRELATION, **slots)
    mark_conventions_explained(lesson, "star")
    matrix_form = to_matrix_form(lesson, (z, a))
    yield from lesson.display_framed(matrix_form)
    yield from explain_new_conventions(lesson, matrix_form)


@for_layer_types("convolution")
def build_output_size_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    axes = get_sliding_window(node).window_axes
    is_asymmetric = any(axis.padding_before != axis.padding_after for axis in axes)
    is_dilated = any(axis.dilation > 1 for axis in axes)
    one = Numeral("1")

    def typeset_formula(sizes: Iterable[Box], *times: Box) -> Box:
        """Return ⌊(N + 2P − F) / S⌋ + 1, with `times` between the factors of a product."""
        length, kernel, stride, padding, dilation = sizes
        if not is_asymmetric:
            padding = build_row(Numeral("2"), *times, padding)
        if is_dilated:
            gap_count = enclose_in_sized_delimiters(build_row(kernel, MINUS, one))
            kernel = build_row(dilation, *times, gap_count, MINUS, one)
        quotient = FractionBox(build_row(length, PLUS, padding, MINUS, kernel), stride)
        return build_row(enclose_in_sized_delimiters(quotient, "⌊⌋"), PLUS, one)

    def build_statement(name: str, *right: Box) -> Statement:
        label = Text(lesson.wording.text(f"output-size.{name}"))
        return Statement(label, build_row(EQUALS, *right))

    letters = n, k, s, p, d = list(map(Letter, "NFSPD"))
    yield lesson.join_sentences(
        lesson.wording("output-size.text", n=n, k=k, s=s),
        lesson.wording("output-size.uneven" if is_asymmetric else "output-size.even", p=p),
        lesson.wording("output-size.dilation", d=d) if is_dilated else (),
    )
    names = ["rows", "columns"]
    if len(set(axes)) == 1:
        names = ["length" if len(axes) == 1 else "both"]
    statements = [build_statement("stops", typeset_formula(letters))]
    for name, axis in zip(names, axes, strict=False):
        padding = axis.padding_before + (axis.padding_after if is_asymmetric else 0)
        sizes = axis.input_length, axis.kernel_size, axis.stride, padding, axis.dilation
        formula = typeset_formula(map(lesson.typeset_expression, sizes), DOT)
        result = lesson.typeset_expression(axis.output_length)
        statements.append(build_statement(name, formula, EQUALS, result))
    yield from lesson.display_aligned(statements)


def _elide_items(max_count: int, items: Sequence[T]) -> list[T | None]:
    """Return at most `max_count` items: the first few, None for an ellipsis, and the last."""
    if len(items) <= max_count:
        return list(items)
    return [*(items[index] for index in range(max_count - 2)), None, items[-1]]


def _display_matrix_product(
    lesson: Lesson,
    lower: Callable[..., ConvolutionProduct],
    equation: Equation,
    label_keys: Sequence[str],
    result_name: Box | None = None,
) -> Iterator[Block]:
    """Display `equation` as lowered by `lower`, with as many rows and columns as fit."""
    writer = lesson.create_writer()
    labels = [Text(lesson.wording.text(key)) for key in label_keys]
    for max_count, max_lines in _PRODUCT_LAYOUTS:
        elide = partial(_elide_items, max_count)
        result, left, right, bias = lower(equation, get_full_range, elide)
        factors = map(Underbrace, map(writer.typeset_grid, (left, right)), labels)
        terms: list[Box] = [join_boxes(Space(0.3, True), factors)]
        if any(bias.flat):
            terms.append(writer.typeset_grid(bias))
        row = build_row(result_name or writer.typeset_grid(result), EQUALS, join_boxes(PLUS, terms))
        lines = align_statements([Statement(EMPTY_BOX, row)], lesson.width_em)
        fits_height = sum(map(measure_line_height, lines)) <= lesson.page.height_em - 1
        fits_width = measure_lines_width(lines) <= lesson.width_em
        if fits_height and fits_width and len(lines) <= max_lines:
            break
    yield from lesson.build_displays(lines)


@for_layer_types("convolution")
def build_im2col_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    kernel = node.parameters[0]
    if not all(isinstance(size, int) for size in kernel.shape):
        return
    patch_size = count_elements(kernel) // kernel.shape[0]
    patch_count = count_elements(node.output) // kernel.shape[0]
    yield lesson.join_sentences(
        lesson.wording("patches.text", inside=patch_size, stops=patch_count),
        lesson.wording("patches.bias") if node.find_tensor(Role.BIAS) else (),
    )
    label_keys = "patches.filters", "patches.windows"
    yield from _display_matrix_product(lesson, lower_to_im2col, node.equations[0], label_keys)


@for_layer_types("convolution")
def build_toeplitz_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    input_count = count_elements(node.input)
    output_count = count_elements(node.output)
    if not isinstance(input_count, int) or not isinstance(output_count, int) or input_count > 36:
        return
    yield lesson.build_paragraph(
        "sparse.text",
        shape=typeset_dimensions(lesson, (output_count, input_count)),
        all=input_count * output_count,
        own=count_elements(node.parameters[0]),
    )
    z = node.equations[0]
    argument = enclose_in_sized_delimiters(lesson.typeset_tensor(z.tensor))
    result_name = build_row(OperatorName("flatten"), argument)
    label_keys = "sparse.weights", "sparse.input"
    yield from _display_matrix_product(lesson, lower_to_toeplitz, z, label_keys, result_name)


def is_short_enough_to_unroll(lesson: Lesson, equation: Equation) -> bool:
    """Return whether to unroll one cell. A maximum can't be elided, and may run to pages."""
    if lesson.options.full:
        return True
    return count_expression_terms(equation.value, lesson.get_visible_indices) <= 256


@for_layer_types("max_pool", "avg_pool")
def build_pooling_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    (equation,) = node.equations
    axes = get_sliding_window(node).window_axes
    window = typeset_dimensions(lesson, [axis.kernel_size for axis in axes])
    stride = lesson.format_list(dict.fromkeys(axis.stride for axis in axes))
    text = lesson.wording(f"pooling.{get_layer_kind(node)}", window=window, stride=stride)
    yield lesson.join_sentences(introduce_layer(lesson, node), text)
    yield build_window_figure(lesson, node)
    if is_short_enough_to_unroll(lesson, equation):
        cell = unroll_at(equation, select_output_position(node), lesson.get_visible_indices)
        yield from lesson.display_aligned(lesson.typeset_equations([cell]))
    yield lesson.build_paragraph("pooling.general")
    mark_conventions_explained(lesson, "maxpool")
    yield from display_index_and_matrix_forms(lesson, node)
