"""A directed acyclic graph as shapes: boxes, circles and labelled arrows, fitted to the page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from chalknet.figures.graph_layout import (
    Direction,
    Extent,
    GraphLayout,
    LayeredGraph,
    LayoutEdge,
    LayoutNode,
)
from chalknet.figures.shapes import (
    BLACK,
    WHITE,
    Circle,
    Drawing,
    Label,
    LabelContent,
    Point,
    Shape,
    draw_bent_arrow,
    draw_rectangle,
    scale_drawing,
)

FONT_SIZE = 9.0
#: The distance between an edge and its labels.
_LABEL_OFFSET = 2.0
_MAX_ROW_COUNT = 12


class Caption(NamedTuple):
    content: LabelContent
    colour: str = BLACK
    font_size: float = FONT_SIZE

    @property
    def extent(self) -> Extent:
        left, top, right, bottom = Label((0, 0), self.content, self.font_size).bounds
        return right - left, bottom - top


#: The captions above and below an edge. If the edge runs down, they are left and right of it.
CaptionPair = tuple[Caption | None, Caption | None]


class GraphNode(NamedTuple):
    lines: Sequence[Caption]
    outline: Literal["box", "circle", "none"] = "box"
    stroke: str = BLACK
    fill: str = WHITE
    #: Written once, where the outgoing edges have not yet forked.
    output_captions: CaptionPair = (None, None)


class GraphEdge(NamedTuple):
    #: Indices into the nodes.
    source: int
    target: int
    captions: CaptionPair = (None, None)
    stroke: str = BLACK
    is_dashed: bool = False


def draw_graph(
    nodes: Sequence[GraphNode],
    edges: Sequence[GraphEdge],
    max_width: float,
    max_height: float,
    directions: Sequence[Direction] = ("right", "down"),
    aligns_sources: bool = False,
) -> Drawing:
    """Draw the graph in one of `directions`, on as many rows as keep its text largest.

    One row, and an earlier direction, are preferred if they cost little size. The result is scaled
    down to fit, so a caller with a large graph should check the labels' `font_size`.
    """
    candidates = []
    for direction in directions:
        graph = LayeredGraph(
            [_measure_node(node, direction) for node in nodes],
            [LayoutEdge(e.source, e.target, _measure_pair(e.captions, direction)) for e in edges],
            direction,
            aligns_sources,
        )
        preference = 1.0 if direction == directions[0] else 0.75
        for row_count in range(1, _MAX_ROW_COUNT + 1 if direction == "right" else 2):
            layout = graph.arrange(row_count)
            scale = min(1, max_width / layout.width, max_height / layout.height)
            score = scale * preference * (1 if row_count == 1 else 0.88 - 0.04 * min(row_count, 5))
            candidates.append((score, scale, graph, row_count, direction))
            if layout.width * scale < max_width - 1 or scale == 1:
                break  # The width no longer limits the scale, so more rows can't help.
    _, scale, graph, row_count, direction = max(candidates, key=lambda candidate: candidate[0])
    for padding in (12, 8, 4, 0):
        layout = graph.arrange(row_count, padding)
        if max(layout.width / max_width, layout.height / max_height) * scale <= 1:
            break
    shapes = tuple(_draw_shapes(nodes, edges, layout, direction))
    return scale_drawing(Drawing(layout.width, layout.height, shapes), scale)


def _measure_pair(captions: CaptionPair, direction: Direction) -> Extent:
    extents = [caption.extent for caption in captions if caption]
    if not extents:
        return 0, 0
    width, height = map(max, zip(*extents, strict=True))
    if direction == "right":
        return width + 7, 2 * (height + _LABEL_OFFSET)
    return 2 * (width + 2 * _LABEL_OFFSET), height + 2


def _measure_outline(node: GraphNode) -> Extent:
    width = max((line.extent[0] for line in node.lines), default=0)
    height = sum(line.extent[1] + 1 for line in node.lines)
    if node.outline == "circle":
        diameter = max(14, abs(complex(width, 0.6 * height)) + 3)
        return diameter, diameter
    return (width + 9, height + 6) if node.outline == "box" else (width + 4, height + 2)


def _measure_node(node: GraphNode, direction: Direction) -> LayoutNode:
    label_extent = _measure_pair(node.output_captions, direction)
    return LayoutNode(_measure_outline(node), node.outline == "circle", label_extent)


def _draw_shapes(
    nodes: Sequence[GraphNode],
    edges: Sequence[GraphEdge],
    layout: GraphLayout,
    direction: Direction,
) -> Iterator[Shape]:
    for edge, route in zip(edges, layout.routes, strict=True):
        yield from draw_bent_arrow(route, edge.stroke, 0.6, edge.is_dashed)
    for node, centre in zip(nodes, layout.node_centres, strict=True):
        yield from _draw_node(node, centre)
    pairs = (*(node.output_captions for node in nodes), *(edge.captions for edge in edges))
    centres = (*layout.node_label_centres, *layout.edge_label_centres)
    for pair, (x, y) in zip(pairs, centres, strict=True):
        for side, caption in zip((-1, 1), pair, strict=True):
            if caption:
                width, height = caption.extent
                position = x, y + side * (height / 2 + _LABEL_OFFSET)
                if direction == "down":
                    position = x + side * (width / 2 + 2 * _LABEL_OFFSET), y
                yield Label(position, caption.content, caption.font_size, colour=caption.colour)


def _draw_node(node: GraphNode, centre: Point) -> Iterator[Shape]:
    (x, y), (width, height) = centre, _measure_outline(node)
    if node.outline == "circle":
        yield Circle(centre, width / 2, node.stroke, node.fill, 0.7)
    elif node.outline == "box":
        top_left = x - width / 2, y - height / 2
        yield from draw_rectangle(top_left, width, height, node.stroke, node.fill, 0.7)
    y -= sum(line.extent[1] + 1 for line in node.lines) / 2
    for line in node.lines:
        pitch = line.extent[1] + 1
        yield Label((x, y + pitch / 2), line.content, line.font_size, colour=line.colour)
        y += pitch
