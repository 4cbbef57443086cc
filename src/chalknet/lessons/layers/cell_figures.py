"""The figures of one output cell and the cells that it reads: a window, or an attention score."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from operator import contains

from sympy import Expr, S

from chalknet.figures.grids import CellGrid, draw_grids
from chalknet.ir.axes import Index, Size, get_full_range
from chalknet.ir.equations import Equation
from chalknet.ir.roles import Role
from chalknet.ir.subscripts import is_in_range
from chalknet.ir.tensors import Tensor
from chalknet.lessons.components.isolated_layers import build_slice, filter_by_roles
from chalknet.lessons.document.blocks import Figure
from chalknet.lessons.forward.architecture_overview import get_stroke_colour
from chalknet.lessons.lesson import Lesson
from chalknet.model.layers.convolution import Convolution
from chalknet.model.layers.pooling import MaxPool, Pooling
from chalknet.model.layers.windows import SlidingWindow
from chalknet.model.node import Node
from chalknet.typesetting.layout.boxes import DOT, EMPTY_BOX, Box, Numeral, Operator, get_ellipsis
from chalknet.typesetting.layout.numerals import PrintedNumber
from chalknet.typesetting.writers.named_operations import CROSS_CORRELATION
from chalknet.typesetting.writers.scalar_writer import return_none

#: The longest row or column that is drawn whole.
MAX_UNELIDED_CELLS = 7
#: The most cells drawn of the start of a longer one.
MAX_LEADING_CELLS = 14
_ARROW = Operator("→")


def get_sliding_window(node: Node) -> SlidingWindow:
    assert isinstance(node.layer, Convolution | Pooling)
    return node.layer.build_window(node.input, node.number)


def select_output_position(node: Node) -> dict[Index, int]:
    """Return the first output cell whose window avoids the padding, after 1 to show the stride."""
    channel, *spatial_indices = node.equations[0].indices
    position = {channel: 1}
    for index, axis in zip(spatial_indices, get_sliding_window(node).window_axes, strict=True):
        first_unpadded = 1 - (-axis.padding_before // axis.stride)
        position[index] = min(max(2, first_unpadded), index.axis.last)
    return position


def select_score_position(equation: Equation) -> dict[Index, int]:
    """Return the position of head 1, query 2 and key 1, which a causal mask keeps."""
    query = equation.indices[-2]
    return dict.fromkeys(equation.indices, 1) | {query: 1 if query.axis.last == 1 else 2}


def build_score_figure(lesson: Lesson, node: Node) -> Figure:
    """Draw the rows of the queries and the keys whose dot product is one score."""
    queries, keys, scores = filter_by_roles(node.equations, Role.QUERY, Role.KEY, Role.SCORE)
    *_, query, key = select_score_position(scores).values()

    def build_grid(tensor: Tensor, colour_index: int, row: int, *column: int) -> CellGrid:
        """Highlight one cell, or the whole `row` without a `column`."""
        rows, columns = (lesson.limit_visible_indices(4, axis) for axis in tensor.axes[-2:])
        highlighted = [row], column or columns
        return _build_cell_grid(lesson, tensor, (rows, columns), highlighted, colour_index)

    factors = build_grid(queries.tensor, 0, query), DOT, build_grid(keys.tensor, 2, key)
    items = *factors, _ARROW, build_grid(scores.tensor, 1, query, key)
    drawing = draw_grids(items, lesson.page.width - 2, 120)
    return Figure(drawing, lesson.wording.text("score.description"))


def build_window_figure(
    lesson: Lesson, node: Node, value: Callable[[Expr], PrintedNumber | None] = return_none
) -> Figure:
    """Draw the first channel of each array, with the numbers that `value` gives."""
    window = get_sliding_window(node)
    _, *output_position = select_output_position(node).values()
    padding = EMPTY_BOX if isinstance(node.layer, MaxPool) else Numeral("0")

    def build_grid(
        tensor: Tensor, ranges: Sequence[range], highlighted: Sequence[Sequence[int]], colour: int
    ) -> CellGrid:
        indices = list(map(_truncate_indices, ranges, map(max, highlighted)))
        return _build_cell_grid(lesson, tensor, indices, highlighted, colour, value, padding)

    offsets, padded_input, covered_input = [], [], []
    for axis, index in zip(window.window_axes, output_position, strict=True):
        offsets.append(range(1, axis.kernel_size + 1))
        last_padded = axis.input_length + axis.padding_after
        padded_input.append(range(1 - axis.padding_before, last_padded + 1))
        covered_input.append([axis.get_input_index(index, offset) for offset in offsets[-1]])
    items: list[CellGrid | Box] = [build_grid(node.input, padded_input, covered_input, 0)]
    if kernel := node.find_tensor(Role.WEIGHT):
        items = [build_grid(kernel, offsets, offsets, 0), CROSS_CORRELATION, *items]
    output_ranges = [get_full_range(axis) for axis in window.output_axes]
    output_cell = [[index] for index in output_position]
    items += [_ARROW, build_grid(node.equations[0].tensor, output_ranges, output_cell, 1)]
    drawing = draw_grids(items, lesson.page.width - 2, min(170, lesson.page.height - 30))
    return Figure(drawing, lesson.wording.text("cell.description"))


def _build_cell_grid(
    lesson: Lesson,
    tensor: Tensor,
    indices: Sequence[Sequence[Size | None]],
    highlighted: Sequence[Sequence[Size | None]],
    colour_index: int,
    value: Callable[[Expr], PrintedNumber | None] = return_none,
    padding: Box = EMPTY_BOX,
) -> CellGrid:
    """`indices` and `highlighted` have one sequence per trailing axis. A 1D signal is one row."""
    writer = lesson.create_writer(value=value)
    leading = (1,) * (len(tensor.axes) - len(indices))
    cells: list[list[Box]] = []
    highlighted_cells, padding_cells = set(), set()
    for row, row_position in enumerate(product(*indices[:-1])):
        cells.append([])
        for column, index in enumerate(indices[-1]):
            position = *row_position, index
            if all(map(contains, highlighted, position)):
                highlighted_cells.add((row, column))
            if None in position:
                cells[-1].append(get_ellipsis(None in row_position, index is None))
            elif all(map(is_in_range, map(S, position), tensor.axes[len(leading) :])):
                cells[-1].append(writer.typeset_expression(tensor[(*leading, *position)]))
            else:
                cells[-1].append(padding)
                padding_cells.add((row, column))
    caption = lesson.typeset_expression(build_slice(lesson, tensor, leading))
    colour = get_stroke_colour(lesson, colour_index)
    return CellGrid(cells, caption, colour, highlighted_cells, padding_cells)


def _truncate_indices(indices: Sequence[int], last_required: int) -> list[int | None]:
    """Return a short sequence whole, and a long one up to `last_required`, followed by None."""
    last_kept = max(last_required, indices[0] + 3)
    kept = [index for index in indices[:MAX_LEADING_CELLS] if index <= last_kept]
    if len(indices) <= max(MAX_UNELIDED_CELLS, len(kept)):
        return list(indices)
    return [*kept, None]
