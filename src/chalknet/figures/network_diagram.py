"""The network's diagram: a column of units for each layer, and the edges between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from chalknet.figures.shapes import (
    BLACK,
    GREY,
    WHITE,
    Bounds,
    Circle,
    Drawing,
    Label,
    LabelContent,
    Point,
    Shape,
    draw_arrow,
    draw_bent_arrow,
    is_overlapping,
    measure_label_width,
    round_corner,
    to_point,
    truncate_to_width,
)
from chalknet.ir.tensors import Entry
from chalknet.typesetting.layout.boxes import HORIZONTAL_ELLIPSIS, Box
from chalknet.typesetting.layout.metrics import measure_text_width, measure_width


class DiagramUnit(NamedTuple):
    label: Box
    colour: str = BLACK
    is_highlighted: bool = False
    #: Written beside the unit, in the first and the last column.
    name: str = ""
    entry: Entry | None = None


class DiagramEdge(NamedTuple):
    #: The indices of a unit in the previous column, and of one in this edge's column.
    source: int
    target: int
    colour: str
    line_width: float = 0.5
    label: Box | None = None
    is_dashed: bool = False
    #: Edges of higher `z_order` are drawn on top, and labelled first.
    z_order: int = 0
    entry: Entry | None = None


class DiagramColumn(NamedTuple):
    """A unit of None stands for elided units, and a column without units for elided layers."""

    units: Sequence[DiagramUnit | None]
    edges: Sequence[DiagramEdge] = ()
    captions: Sequence[LabelContent] = ()


class SkipArc(NamedTuple):
    """A connection from each unit of one column to the same unit of a later one."""

    #: The indices of the two columns.
    source: int
    target: int
    label: str
    colour: str = BLACK
    line_width: float = 0.7


class _Segment(NamedTuple):
    """An edge with the centres of its two units."""

    edge: DiagramEdge
    start: complex
    end: complex


_MAX_FONT_SIZE = 10
#: The distance between nested arcs.
_ARC_PITCH = 12.0
#: The fractions of an edge's length at which its label may be, in order of preference.
_LABEL_POSITIONS = (0.45, 0.38, 0.52, 0.31, 0.59, 0.66, 0.24, 0.73, 0.19, 0.79)


def draw_network_diagram(
    columns: Sequence[DiagramColumn],
    max_width: float,
    max_height: float,
    arcs: Sequence[SkipArc] = (),
) -> Drawing:
    levels = _assign_arc_levels(arcs)
    header_height = _ARC_PITCH * (max(levels.values(), default=-1) + 1)
    max_height -= header_height
    row_count = max(len(column.units) for column in columns)
    caption_size = 0.78 * _MAX_FONT_SIZE
    name_size = caption_size * 1.09
    footer_height = 1.35 * caption_size * max(len(column.captions) for column in columns) + 4
    outer_columns = columns[0], columns[-1]
    name_widths = [_measure_name_width(c, max_width, 0.85 * _MAX_FONT_SIZE) for c in outer_columns]
    has_edge_labels = any(edge.label for column in columns for edge in column.edges)
    row_pitch = min(
        (4.3 if has_edge_labels else 3.5) * _MAX_FONT_SIZE, (max_height - footer_height) / row_count
    )
    label_width = max(measure_width(u.label) for column in columns for u in column.units if u)
    radius = min(
        max(1.25, label_width / 2 + 0.3) * _MAX_FONT_SIZE,
        0.43 * row_pitch,
        (max_width - name_widths[0] - name_widths[1]) / len(columns) / 3.4,
    )
    font_size = min(_MAX_FONT_SIZE, 1.8 * radius / label_width, radius / 1.05)
    left, right = (
        max(name_width + radius + 1, _measure_caption_width(column, caption_size) / 2)
        for name_width, column in zip(name_widths, outer_columns, strict=True)
    )
    column_pitch = min(125.0, (max_width - left - right) / (len(columns) - 1))
    body_height = (row_count - 1) * row_pitch + 2 * radius + 2
    middle_y = header_height + body_height / 2

    def get_centre(column: int, row: int) -> Point:
        middle_row = max(0, len(columns[column].units) - 1) / 2
        return left + column * column_pitch, middle_y + (row - middle_row) * row_pitch

    circles, labels, segments = [], [], []
    for index, column in enumerate(columns):
        x, _ = get_centre(index, 0)
        for row, unit in enumerate(column.units):
            _, y = get_centre(index, row)
            if unit is None:
                circles += [Circle((x, y + offset), 0.6, BLACK, BLACK) for offset in (-4, 0, 4)]
                continue
            line_width = 1.1 if unit.is_highlighted or unit.colour not in (BLACK, GREY) else 0.55
            circles.append(Circle((x, y), radius, unit.colour, WHITE, line_width, unit.entry))
            labels.append(Label((x, y), unit.label, font_size, colour=unit.colour))
            if unit.name:
                available_width = (right if index else left) - radius - 5
                name = truncate_to_width(unit.name, available_width, name_size)
                offset = radius + 4 if index else -(radius + 4)
                labels.append(Label((x + offset, y), name, name_size, "left" if index else "right"))
        if not column.units:
            labels.append(Label((x, middle_y), HORIZONTAL_ELLIPSIS, font_size))
        caption_width = _measure_caption_width(column, caption_size) or 1
        scaled_size = min(caption_size, caption_size * (column_pitch - 4) / caption_width)
        for line, caption in enumerate(column.captions):
            y = header_height + body_height + 4 + (line + 0.5) * 1.35 * caption_size
            labels.append(Label((x, y), caption, scaled_size, colour=GREY))
        for edge in column.edges:
            start, end = get_centre(index - 1, edge.source), get_centre(index, edge.target)
            segments.append(_Segment(edge, complex(*start), complex(*end)))

    arrows = _draw_edges(segments, radius)
    labels += _position_edge_labels(segments, [*circles, *labels], 0.76 * font_size)
    for arc, level in levels.items():
        # An arc leaves right of a unit's top and arrives left of it, so that two can share a unit.
        tail = complex(*get_centre(arc.source, 0)) + radius * (0.28 - 0.96j)
        tip = complex(*get_centre(arc.target, 0)) - radius * (0.28 + 0.96j)
        arrows += _draw_arc(arc, tail, tip, header_height - _ARC_PITCH * level, caption_size)
    width = left + right + column_pitch * (len(columns) - 1)
    height = header_height + body_height + footer_height
    return Drawing(width, height, (*arrows, *circles, *labels))


def _assign_arc_levels(arcs: Sequence[SkipArc]) -> dict[SkipArc, int]:
    """Number the arcs from 1 outwards, each above the shorter ones that it overlaps."""
    levels: dict[SkipArc, int] = {}
    for arc in sorted(arcs, key=lambda arc: arc.target - arc.source):
        below = (n for a, n in levels.items() if a.source < arc.target and arc.source < a.target)
        levels[arc] = 1 + max(below, default=0)
    return levels


def _draw_arc(arc: SkipArc, tail: complex, tip: complex, y: float, font_size: float) -> list[Shape]:
    first, second = complex(tail.real, y - 2), complex(tip.real, y - 2)
    corners = *round_corner(tail, first, second), *round_corner(first, second, tip)
    route = tuple(map(to_point, (tail, *corners, tip)))
    label = Label(to_point((first + second) / 2 - 5j), arc.label, font_size, colour=GREY)
    return [*draw_bent_arrow(route, arc.colour, arc.line_width), label]


def _measure_name_width(column: DiagramColumn, diagram_width: float, font_size: float) -> float:
    longest = max((measure_text_width(unit.name) for unit in column.units if unit), default=0)
    return min(0.22 * diagram_width, longest * font_size + 6) if longest else 0.0


def _measure_caption_width(column: DiagramColumn, font_size: float) -> float:
    return font_size * max(map(measure_label_width, column.captions), default=0)


def _draw_edges(segments: Sequence[_Segment], unit_radius: float) -> list[Shape]:
    shapes = []
    for edge, start, end in sorted(segments, key=lambda segment: segment.edge.z_order):
        inset = (end - start) / abs(end - start) * unit_radius
        tail, tip = to_point(start + inset), to_point(end - inset)
        shapes += draw_arrow(tail, tip, edge.colour, edge.line_width, edge.entry, edge.is_dashed)
    return shapes


def _position_edge_labels(
    segments: Sequence[_Segment], shapes: Sequence[Circle | Label], font_size: float
) -> list[Label]:
    """Move each label along its edge until it overlaps no shape and the fewest other edges.

    Labels of one `z_order` between two columns are drawn all or none, since a subset would mislead.
    """
    labelled = [segment for segment in segments if segment.edge.label is not None]
    groups: dict[tuple[int, float], list[_Segment]] = {}
    for segment in labelled:
        groups.setdefault((-segment.edge.z_order, segment.start.real), []).append(segment)
    labels: list[Label] = []
    for (_, x), group in sorted(groups.items()):
        neighbours = [segment for segment in labelled if segment.start.real == x]
        count_crossings = partial(_count_crossings, neighbours)
        obstacles = [s if isinstance(s, Circle) else s.bounds for s in (*shapes, *labels)]
        group_labels = []
        for segment in group:
            candidates = _find_free_labels(segment, obstacles, font_size)
            best = min(candidates, key=count_crossings, default=None)
            # With every edge labelled, a label that two of them cross could belong to either.
            if best is None or (not segment.edge.z_order and count_crossings(best) > 1):
                break
            group_labels.append(best)
            obstacles.append(best.bounds)
        else:
            labels += group_labels
    return labels


def _find_free_labels(
    segment: _Segment, obstacles: Sequence[Circle | Bounds], font_size: float
) -> Iterator[Label]:
    """Yield the edge's label at each position where it overlaps none of `obstacles`."""
    edge, start, end = segment
    assert edge.label is not None
    for fraction in _LABEL_POSITIONS:
        position = to_point(start + fraction * (end - start))
        label = Label(position, edge.label, font_size, has_background=True)
        bounds = label.bounds
        if not any(is_overlapping(bounds, obstacle) for obstacle in obstacles):
            yield label


def _count_crossings(segments: Sequence[_Segment], label: Label) -> int:
    left, top, right, bottom = label.bounds
    count = 0
    for _, start, end in segments:
        gradient = (end.imag - start.imag) / (end.real - start.real)
        min_y, max_y = sorted(start.imag + gradient * (x - start.real) for x in (left, right))
        if min_y < bottom and max_y > top:
            count += 1
    return count
