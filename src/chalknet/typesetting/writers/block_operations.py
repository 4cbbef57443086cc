"""Concatenations as block matrices, and their slices."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import S

from chalknet.ir.concatenation import Concatenate, Shift
from chalknet.ir.subscripts import substitute_axis_sizes
from chalknet.typesetting.layout.boxes import (
    COMMA,
    Box,
    EntryBox,
    Grid,
    Letter,
    Operator,
    Row,
    Scripts,
    build_row,
    join_boxes,
)
from chalknet.typesetting.layout.metrics import enclose_in_sized_delimiters
from chalknet.typesetting.writers.grid_writer import GridWriter
from chalknet.typesetting.writers.scalar_writer import BoxFragment

_COLON = Operator(":")
_ZERO_BLOCK = Letter("0", "bold")


def typeset_concatenation(writer: GridWriter, node: Concatenate) -> BoxFragment:
    blocks = [_ZERO_BLOCK if u == 0 else writer.typeset_expression(u) for u in node.operands]
    return _arrange_blocks(writer, node, blocks)


def typeset_shift(writer: GridWriter, node: Shift) -> BoxFragment:
    """Typeset a slice as u₄:₅, with both ends included, and a padding with blocks of zeros."""
    offset = substitute_axis_sizes(node.offset)
    operand = writer.typeset_expression(node.operand)
    if not node.is_slice:
        before = [] if offset == 0 else [_ZERO_BLOCK]
        after = [] if node.source_axis.size - offset == node.axis.size else [_ZERO_BLOCK]
        return _arrange_blocks(writer, node, [*before, operand, *after])
    ranges: list[Box] = [_COLON] * len(node.axes)
    ranges[node.position] = writer.typeset_list((offset + 1, S(offset + node.axis.size)), _COLON)
    subscript = join_boxes(COMMA, ranges)
    symbol = operand.body if isinstance(operand, EntryBox) else operand
    if isinstance(symbol, Grid | Letter):
        return BoxFragment(Scripts(operand, subscript))
    enclosed: Row = enclose_in_sized_delimiters(operand)
    *items, closing = enclosed.items
    return BoxFragment(build_row(*items, Scripts(closing, subscript)))


def _arrange_blocks(
    writer: GridWriter, node: Concatenate | Shift, blocks: Sequence[Box]
) -> BoxFragment:
    is_row_vector = len(node.axes) == 1 and writer.symbols.notation.vectors == "rows"
    if node.position == 0 and not is_row_vector:
        return BoxFragment(Grid(tuple((block,) for block in blocks)))
    return BoxFragment(Grid((tuple(blocks),)))
