"""Statements laid out in lines that fit a width, in em. Lines break only before operators."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from chalknet.typesetting.layout.boxes import (
    DOT,
    EMPTY_BOX,
    HORIZONTAL_ELLIPSIS,
    QUAD_SPACE,
    TIMES,
    VERTICAL_ELLIPSIS,
    Box,
    Delimiter,
    FractionBox,
    Line,
    Lines,
    Numeral,
    Operator,
    Radical,
    Row,
    Scripts,
    Space,
    build_row,
    flatten_rows,
    join_boxes,
)
from chalknet.typesetting.layout.metrics import (
    enclose_in_sized_delimiters,
    measure_height,
    measure_width,
)

#: The minimum space between two statements on a line.
STATEMENT_GAP = 2.0
#: Added to a break inside a short group, which is then chosen only if no other break fits.
_SHORT_GROUP_PENALTY = 100
#: In em. A wider group in running text may break, so that it cannot overflow a narrow column.
_MAX_INLINE_GROUP_WIDTH = 10
_TEN = Numeral("10")


class Statement(NamedTuple):
    left: Box
    #: From the first relation on: `= a + b = 3`.
    right: Box
    #: The statement is repeated with each of these for `INDEX_PLACEHOLDER`.
    placeholder_values: Sequence[str] = ("",)

    @property
    def box(self) -> Row:
        return build_row(self.left, self.right)


#: Stands for statements that are left out.
ELIDED_STATEMENTS = Statement(EMPTY_BOX, build_row(Space(0.55), VERTICAL_ELLIPSIS))


def align_statements(statements: Sequence[Statement], max_width: float) -> Lines:
    """Stack `statements`, aligned at their first relation."""
    indent = max(measure_width(statement.left) for statement in statements)
    lines: list[Line] = []
    for left, right, placeholder_values in statements:
        first, *continued = break_into_lines(right, max_width - indent)
        rows = [(left, first), *((EMPTY_BOX, part) for part in continued)]
        lines += [Line(cells, value) for value in placeholder_values for cells in rows]
    return lines


def arrange_in_columns(columns: Sequence[Sequence[Statement]], max_width: float) -> Lines | None:
    """Return `columns` of statements side by side, or None if they don't fit."""
    lines = []
    for index in range(max(map(len, columns))):
        row = [column[index] for column in columns if index < len(column)]
        cells = tuple(cell for statement in row for cell in (statement.left, statement.right))
        lines += [Line(cells, value) for value in row[0].placeholder_values]
    return lines if measure_lines_width(lines) <= max_width else None


def pack_statements(statements: Sequence[Statement], max_width: float) -> Lines:
    """Arrange `statements` in reading order, in as few lines of equal length as fit."""
    if ELIDED_STATEMENTS in statements:
        boxes = (HORIZONTAL_ELLIPSIS if s is ELIDED_STATEMENTS else s.box for s in statements)
        return _try_single_line(join_boxes(QUAD_SPACE, boxes), statements, max_width)
    if len(statements) > 1 and all(len(s.placeholder_values) == 1 for s in statements):
        for max_column_count in (4, 3, 2):
            row_count = math.ceil(len(statements) / max_column_count)
            column_count = math.ceil(len(statements) / row_count)
            columns = [statements[index::column_count] for index in range(column_count)]
            if lines := arrange_in_columns(columns, max_width):
                return lines
    return align_statements(statements, max_width)


def arrange_side_by_side(statements: Sequence[Statement], max_width: float) -> Lines:
    """Put `statements` on one line if they fit, and otherwise stack them."""
    line = join_boxes(Space(STATEMENT_GAP), (statement.box for statement in statements))
    return _try_single_line(line, statements, max_width)


def _try_single_line(line: Box, statements: Sequence[Statement], max_width: float) -> Lines:
    if measure_width(line) <= max_width:
        return [Line((line,))]
    return align_statements(statements, max_width)


def flow_statements(statements: Sequence[Statement], max_width: float) -> list[Lines]:
    """Put `statements` side by side, in as many displays as they need."""
    rows: list[list[Statement]] = []
    row_width = max_width
    for statement in statements:
        width = measure_width(statement.box)
        row_width += STATEMENT_GAP + width
        if row_width > max_width:
            rows.append([])
            row_width = width
        rows[-1].append(statement)
    return [
        arrange_in_columns([[s] for s in row], max_width) or align_statements(row, max_width)
        for row in rows
    ]


def measure_lines_width(lines: Lines) -> float:
    rows = {id(line.cells): line.cells for line in lines}.values()
    column_count = max(map(len, rows))
    widths = [
        max(measure_width(row[n]) for row in rows if n < len(row)) for n in range(column_count)
    ]
    return sum(widths) + STATEMENT_GAP * ((column_count - 1) // 2)


def measure_line_height(line: Line) -> float:
    """Return the height of `line`, including the space after it."""
    return max(1.25, measure_height(Row(line.cells)) + 0.1) + 0.45


def break_into_lines(box: Box, max_width: float) -> list[Box]:
    """Break a chain of relations. Each step of it stays on one line if it can."""
    steps = _split_at_relations(_linearize_wide_tokens(box, max_width))
    token_widths = [list(map(measure_width, step)) for step in steps]
    required_widths = list(map(sum, token_widths))
    if len(steps) > 2 and required_widths[-2] + required_widths[-1] <= max_width:
        required_widths[-2] += required_widths[-1]  # Avoid a line with only the result.
    lines: list[list[Box]] = []
    line_width = max_width
    for step, widths, required_width in zip(steps, token_widths, required_widths, strict=True):
        if lines and line_width + required_width <= max_width:
            lines[-1] += step
            line_width += sum(widths)
        else:
            lines += _fill_lines(step, widths, max_width)
            line_width = sum(map(measure_width, lines[-1]))
    return [Row(tuple(line)) for line in lines] or [box]


def _linearize_wide_tokens(box: Box, max_width: float) -> list[Box]:
    """Return the tokens of `box`, with an overwide fraction as (a)/(b), and root as a power."""
    tokens: list[Box] = []
    for token in flatten_rows(box):
        if isinstance(token, FractionBox) and measure_width(token) > max_width - 5:
            numerator = token.numerator
            if len(flatten_rows(numerator)) > 1:
                numerator = enclose_in_sized_delimiters(numerator)
            denominator = enclose_in_sized_delimiters(token.denominator)
            quotient = build_row(numerator, Operator("/", "binary"), denominator)
            tokens += _linearize_wide_tokens(quotient, max_width)
        elif isinstance(token, Radical) and measure_width(token) > max_width - 2:
            *items, closing = enclose_in_sized_delimiters(token.body).items
            half = build_row(Numeral("1"), Operator("/"), Numeral("2"))
            power = build_row(*items, Scripts(closing, None, half))
            tokens += _linearize_wide_tokens(power, max_width)
        else:
            tokens.append(token)
    return tokens


def _split_at_relations(tokens: list[Box]) -> list[list[Box]]:
    """Split `tokens` before each relation that is outside all brackets."""
    steps: list[list[Box]] = []
    depth = 0
    for token in tokens:
        if not steps or (not depth and _is_relation(token)):
            steps.append([])
        steps[-1].append(token)
        depth += _get_depth_change(token)
    return steps


def _is_relation(token: Box) -> bool:
    return isinstance(token, Operator) and token.kind == "relation"


def _get_depth_change(token: Box) -> int:
    """Return 1 for an opening delimiter, −1 for a closing one (even with scripts), or else 0."""
    while isinstance(token, Scripts):
        token = token.base
    if not isinstance(token, Delimiter):
        return 0
    return 1 if token.is_opening else -1


def _find_groups(tokens: Sequence[Box]) -> Iterator[slice]:
    """Yield the bracketed groups with their delimiters, and the numbers in scientific notation."""
    openings: list[int] = []
    for index, token in enumerate(tokens):
        if (change := _get_depth_change(token)) > 0:
            openings.append(index)
        elif change < 0 and openings:
            yield slice(openings.pop(), index + 1)
        elif isinstance(token, Scripts) and token.base == _TEN and tokens[index - 1] == TIMES:
            yield slice(index - 2, index + 1)


def split_at_inline_breaks(box: Box) -> list[list[Box]]:
    """Return the tokens of an inline formula, in runs that TeX and Typst must not break.

    Both break at any operator or relation, even inside brackets. A run of several tokens is a
    short group that contains one. Every other token is a run by itself.
    """
    tokens = flatten_rows(box)
    ends = {
        group.start: group.stop
        for group in _find_groups(tokens)
        if any(isinstance(token, Operator) and token.kind != "plain" for token in tokens[group])
        and sum(map(measure_width, tokens[group])) <= _MAX_INLINE_GROUP_WIDTH
    }
    runs = []
    start = 0
    while start < len(tokens):
        runs.append(tokens[start : ends.get(start, start + 1)])
        start += len(runs[-1])
    return runs


def _fill_lines(tokens: list[Box], widths: list[float], max_width: float) -> list[list[Box]]:
    """Fill each line greedily, and then back up to the cheapest break: the outermost sum."""
    penalties = _compute_break_penalties(tokens)
    for group in _find_groups(tokens):
        if sum(widths[group]) <= max_width / 2 or any(map(_is_relation, tokens[group])):
            for index in range(group.start + 1, group.stop):
                if index in penalties:
                    penalties[index] += _SHORT_GROUP_PENALTY
    lines: list[list[Box]] = []
    start = 0
    while start < len(tokens):
        line_width = QUAD_SPACE.em + 0.5 if lines else 0.0
        best_break = None
        best_cost = math.inf
        end = start
        while end < len(tokens) and (best_break is None or line_width + widths[end] <= max_width):
            line_width += widths[end]
            end += 1
            if end in penalties and end > start + 1:
                cost = penalties[end] + 4 * max(0.0, 1 - line_width / max_width)
                if cost <= best_cost:
                    best_break, best_cost = end, cost
        if best_break is not None and (end < len(tokens) or line_width > max_width):
            end = best_break
        line = tokens[start:end]
        if lines:
            if isinstance(line[0], Space) and 0 < line[0].em < 1:
                line[0] = DOT  # Without a sign, the second factor would read as a new statement.
            line.insert(0, QUAD_SPACE)
        lines.append(line)
        start = end
    return lines


def _compute_break_penalties(tokens: list[Box]) -> dict[int, float]:
    """Return the cost of a break before each token that may start a line, by the token's index."""
    penalties: dict[int, float] = {}
    nesting_penalty = 0
    last_opening = -3
    for index, (previous, token) in enumerate(pairwise([EMPTY_BOX, *tokens])):
        if isinstance(token, Operator) and token.kind == "binary":
            penalties[index] = nesting_penalty + (0 if token.text in "+−∘" else 2.5)
            if index == last_opening + 2 and previous == Numeral("1"):
                penalties[index] += 3  # (1 − a) stays together.
        elif isinstance(previous, Operator) and previous.kind == "comma":
            penalties[index] = nesting_penalty
        elif isinstance(token, Space) and token.is_breakable:
            # A space of no width separates a function's name from its bracket.
            penalties[index] = nesting_penalty + (2.5 if token.em else 9)
        change = _get_depth_change(token)
        nesting_penalty += 2 * change
        if change > 0:
            last_opening = index
    return penalties
