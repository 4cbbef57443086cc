"""Matrix equations with their entries written out, as large as the page allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import product, takewhile
from typing import NamedTuple

from sympy import Expr

from chalknet import limits
from chalknet.ir.axes import Axis, Span, get_full_range
from chalknet.ir.equations import Equation
from chalknet.ir.matrices import Slice
from chalknet.ir.nodes import find_nodes
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.components.isolated_layers import build_slice
from chalknet.lessons.document.blocks import Block
from chalknet.lessons.lesson import Lesson
from chalknet.passes.expand import expand_slice
from chalknet.typesetting.layout.boxes import Grid, Line, Lines, Row
from chalknet.typesetting.layout.line_breaking import (
    Statement,
    align_statements,
    measure_lines_width,
)
from chalknet.typesetting.layout.metrics import measure_ascent_descent, measure_width
from chalknet.typesetting.writers.array_writer import ArrayWriter
from chalknet.typesetting.writers.scalar_writer import return_none


class VisibleSlice(NamedTuple):
    """A scalar, vector or matrix within a tensor, and its entries that the page shows."""

    array: Expr
    axes: tuple[Axis, ...]
    entries: list[Entry]


def split_tensor(lesson: Lesson, tensor: Tensor) -> Iterator[VisibleSlice]:
    """Yield one slice for each channel or head, with at most two axes."""
    channels = list(takewhile(lambda axis: axis.kind in ("channel", "head"), tensor.axes[:-1]))
    leading_count = max(len(channels), len(tensor.axes) - 2)
    axes = tensor.axes[leading_count:]
    trailing = lesson.list_visible_subscripts(axes)
    for leading in lesson.list_visible_subscripts(tensor.axes[:leading_count]):
        entries = [tensor[(*leading, *rest)] for rest in trailing]
        yield VisibleSlice(build_slice(lesson, tensor, leading), axes, entries)


def display_expanded_matrices(
    lesson: Lesson, equation: Equation, unpadded: bool = False
) -> Iterator[Block]:
    """Display `equation` with every array as a grid, labelled with its name and shape."""

    def typeset(span: Span) -> Statement:
        writer = lesson.create_writer(span=span, labelled=True, unpadded=unpadded)
        return writer.typeset_equation(equation)

    arrays = find_nodes(equation.value, Slice)
    return display_fitted(lesson, typeset, arrays, lesson.create_writer(unpadded=unpadded))


def display_fitted(
    lesson: Lesson,
    typeset: Callable[[Span], Statement],
    arrays: Sequence[Slice] = (),
    cell_writer: ArrayWriter | None = None,
) -> Iterator[Block]:
    """Display a statement, elided until it fits. With --full, elided `arrays` follow whole."""
    width = lesson.width_em

    def lay_out(span: Span) -> Lines:
        statement = typeset(span)
        lines = align_statements([statement], width)
        has_wide_left = measure_width(statement.left) > width / 4
        if measure_lines_width(lines) > width or (has_wide_left and len(lines) > 1):
            # The left side gets a line of its own.
            return align_statements([Statement(Row(()), statement.box)], width)
        return lines

    lines, span = lesson.fit_to_page(lay_out)
    yield from lesson.build_displays(lines)
    if not lesson.options.full:
        return
    for array in arrays:
        is_matrix = len(array.axes) == 2 and all(isinstance(axis.last, int) for axis in array.axes)
        if is_matrix and any(None in span(axis) for axis in array.axes):
            yield from _display_tiles(lesson, array, cell_writer or lesson.create_writer())


def _format_range(indices: Sequence[int]) -> str:
    return f"{indices[0]}–{indices[-1]}" if len(indices) > 1 else str(indices[0])


def _display_tiles(lesson: Lesson, array: Slice, writer: ArrayWriter) -> Iterator[Block]:
    """Display a matrix that is too large for the page as submatrices that fit."""
    limits.UNROLLED_TERMS.enforce(array.axes[0].size * array.axes[1].size)
    cells = [
        list(map(writer.typeset_expression, row)) for row in expand_slice(array, get_full_range)
    ]
    # Without numbers, the last row has the longest subscripts.
    measured_rows = cells[-1:] if writer.value is return_none else cells
    cell_width = max(measure_width(cell) for row in measured_rows for cell in row) + 1
    cell_height = max(1.6, sum(measure_ascent_descent(cells[-1][-1])) + 0.25)
    column_count = max(1, int((lesson.width_em - 1) // cell_width))
    row_count = max(1, int((min(lesson.page.height_em, 36) - 3) // cell_height))
    rows, columns = map(get_full_range, array.axes)
    name = lesson.create_writer().typeset_expression(array)
    for top, left in product(range(0, len(rows), row_count), range(0, len(columns), column_count)):
        row_slice = slice(top, top + row_count)
        column_slice = slice(left, left + column_count)
        yield lesson.build_paragraph(
            "stack.tile",
            matrix=name,
            rows=_format_range(rows[row_slice]),
            columns=_format_range(columns[column_slice]),
        )
        grid = Grid(tuple(tuple(row[column_slice]) for row in cells[row_slice]))
        yield from lesson.build_displays([Line((grid,))])
