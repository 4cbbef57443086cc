"""Table layout: text wraps, and a table that is still too wide or too long is split."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from chalknet.lessons.document.blocks import Emphasis, Prose, Table, measure_prose_width
from chalknet.lessons.document.page_geometry import TABLE_MARGIN, PageGeometry, measure_row_height
from chalknet.typesetting.layout.metrics import measure_text_width, measure_width
from chalknet.typesetting.layout.word_breaking import split_unbreakable_segments

#: The space between two columns, in em.
COLUMN_GAP = 1.25


def lay_out_table(
    header: Sequence[Prose], rows: Sequence[Sequence[Prose]], alignment: str, page: PageGeometry
) -> Iterator[Table]:
    """Yield tables that fit on `page`. Each repeats the first column and `header`, if any."""
    columns = _list_columns(header, rows)
    minimum = [max(map(_measure_unbreakable_width, column)) + 0.2 for column in columns]
    natural = [max(map(measure_prose_width, column)) + 0.2 for column in columns]
    groups = [[0]]
    for column in range(1, len(columns)):
        width = sum(max(minimum[c], min(natural[c], 6)) + COLUMN_GAP for c in (*groups[-1], column))
        if width > page.width_em and len(groups[-1]) > 1:
            groups.append([0])
        groups[-1].append(column)
    if len(groups) > 1 and len(groups[-1]) == 2 and len(groups[-2]) > 3 and natural[-1] < 4:
        groups[-1].insert(1, groups[-2].pop())  # A narrow last column isn't left on its own.
    for group in groups:
        widths = _allocate_widths([(minimum[c], natural[c]) for c in group], page.width_em)
        titles = [header[c] for c in group] if header else []
        table = Table(titles, [], "".join(alignment[c] for c in group), widths)
        yield from _paginate_rows(table, [[row[c] for c in group] for row in rows], page)


def lay_out_folded_table(
    header: Sequence[Prose], rows: Sequence[Sequence[Prose]], alignment: str, page: PageGeometry
) -> Iterator[Table]:
    """Lay out a long, narrow table in as many strips side by side as fit."""
    columns = _list_columns(header, rows)
    width = sum(max(map(measure_prose_width, column)) + 0.2 + COLUMN_GAP for column in columns)
    strip_count = max(1, min(4, int(page.width_em // width), len(rows) // 4))
    row_count = math.ceil(len(rows) / strip_count)
    strips = [rows[start : start + row_count] for start in range(0, len(rows), row_count)]
    lines = zip_longest(*strips, fillvalue=[()] * len(alignment))
    folded_rows = [[cell for row in line for cell in row] for line in lines]
    return lay_out_table([*header] * len(strips), folded_rows, alignment * len(strips), page)


def _list_columns(
    header: Sequence[Prose], rows: Sequence[Sequence[Prose]]
) -> list[tuple[Prose, ...]]:
    all_rows = [header, *rows] if header else rows
    return list(zip(*all_rows, strict=True))


def _measure_unbreakable_width(prose: Prose) -> float:
    """Return the width of the widest word or formula."""
    punctuation_width = 0.7 if len(prose) > 1 else 0
    widths = [0.0]
    for part in prose:
        if isinstance(part, str | Emphasis):
            words = (part if isinstance(part, str) else part.text).split()
            for word in words:
                widths += map(measure_text_width, split_unbreakable_segments(word))
        else:
            widths.append(measure_width(part) + punctuation_width)
    return max(widths)


def _allocate_widths(bounds: list[tuple[float, float]], table_width: float) -> list[float | None]:
    """Narrow the widest columns to a common width; None for a column that needn't wrap.

    `bounds` has the minimum and the natural width of each column.
    """
    available = table_width - COLUMN_GAP * len(bounds)
    cap = max(natural for _, natural in bounds)
    while cap > 1 and sum(max(low, min(natural, cap)) for low, natural in bounds) > available:
        cap = min(cap - 0.25, available)
    return [max(low, cap) if natural > max(low, cap) else None for low, natural in bounds]


def _paginate_rows(table: Table, rows: list[list[Prose]], page: PageGeometry) -> Iterator[Table]:
    header_height = measure_row_height(table, table.header) if table.header else 0
    available = page.height_em - TABLE_MARGIN - header_height
    pages: list[list[list[Prose]]] = [[]]
    height = 0.0
    for row in rows:
        row_height = measure_row_height(table, row)
        if pages[-1] and height + row_height > available:
            pages.append([])
            height = 0.0
        pages[-1].append(row)
        height += row_height
    # Move rows to the last page, so that one or two rows don't stand alone.
    while len(pages) > 1 and len(pages[-1]) < 3 < len(pages[-2]):
        height += measure_row_height(table, pages[-2][-1])
        if height > available:
            break
        pages[-1].insert(0, pages[-2].pop())
    for page_rows in pages:
        yield table._replace(rows=page_rows)
