"""A circuit of gates, from left to right, with a label above and below each wire."""

from __future__ import annotations

import cmath
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from chalknet.figures.layering import Vertex, assign_offsets, assign_ranks, order_layers
from chalknet.figures.shapes import (
    BLACK,
    GREY,
    WHITE,
    Circle,
    Drawing,
    Label,
    Point,
    Polygon,
    Polyline,
    Shape,
    draw_arrow,
    draw_rectangle,
    tint_colour,
    to_point,
)
from chalknet.typesetting.layout.boxes import Box
from chalknet.typesetting.layout.metrics import measure_width

#: In points, at the scale 1.
_NAME_SIZE, _GATE_SIZE, _LABEL_SIZE = 10.0, 9.0, 8.5
_GATE_RADIUS = 10.0
_BLANK_WIDTH, _BLANK_HEIGHT = 40.0, 15.0
_LINE_WIDTH = 0.6

#: A formula, an empty box to write in, or nothing.
WireLabel = Box | Literal["blank"] | None


class CircuitNode(NamedTuple):
    """An input, a gate or a branch, with the wire that leaves it."""

    kind: Literal["input", "gate", "branch"]
    name: Box
    #: Indices of earlier nodes, in the order of the operands.
    sources: tuple[int, ...] = ()
    #: The symbol inside a gate.
    symbol: Box | None = None
    #: Replaces `symbol` if the order of the operands matters, and they are not drawn in it.
    formula: Box | None = None
    value: WireLabel = None
    gradient: WireLabel = None


def _measure_label(label: WireLabel) -> float:
    if label is None:
        return 0
    return _BLANK_WIDTH if isinstance(label, str) else _LABEL_SIZE * measure_width(label)


class CircuitLayout:
    """Each column has the nodes' symbols, their labelled wires, and the slopes to the next one."""

    def __init__(self, nodes: Sequence[CircuitNode]) -> None:
        edges = [(source, target) for target, node in enumerate(nodes) for source in node.sources]
        ranks = assign_ranks(len(nodes), edges)
        self._vertices = [
            Vertex(r, self._get_thickness(n)) for r, n in zip(ranks, nodes, strict=True)
        ]
        #: For each edge, the vertices from its source to its target.
        self._paths = {edge: self._route_edge(*edge) for edge in edges}
        layers = self._list_layers(nodes, max(ranks) + 1)
        order_layers(layers)
        assign_offsets(layers, 3)
        self._nodes = [self._clarify_order(index, node) for index, node in enumerate(nodes)]
        top = min(v.offset - v.thickness / 2 for layer in layers for v in layer)
        for vertex in (vertex for layer in layers for vertex in layer):
            vertex.offset -= top
        pairs = list(zip(self._nodes, self._vertices, strict=True))
        self.height = max(
            v.offset + (v.thickness / 2 if n.gradient else _GATE_RADIUS + 1) for n, v in pairs
        )
        #: For each column, where its symbols start, and where its wires start and end.
        self._columns: list[tuple[float, float, float]] = []
        x = 0.0
        for rank, layer in enumerate(layers):
            members = [node for node, vertex in pairs if vertex.layer == rank]
            start = x + max(map(self._measure_symbol, members), default=0)
            end = start + max(map(self._measure_wire, members), default=0)
            self._columns.append((x, start, end))
            rises = [abs(v.offset - other.offset) for v in layer for other, _ in v.successors]
            rise = max(rises, default=0)
            x = end + (min(12 + 0.3 * rise, 36) if rise > 1 else 5)
        self.width = x + 1

    @staticmethod
    def _get_thickness(node: CircuitNode) -> float:
        if node.kind == "gate":
            return 2 * _GATE_RADIUS + 22
        return 2 * _BLANK_HEIGHT + 6 if "blank" in (node.value, node.gradient) else 26

    @staticmethod
    def _measure_symbol(node: CircuitNode) -> float:
        if node.symbol is not None:
            return max(2 * _GATE_RADIUS, _GATE_SIZE * measure_width(node.symbol) + 7)
        return _NAME_SIZE * measure_width(node.name) + 3 if node.kind == "input" else 0

    def _measure_wire(self, node: CircuitNode) -> float:
        width = max(_measure_label(node.value), _measure_label(node.gradient), 8) + 6
        if node.kind == "input":
            return width
        name_width = _LABEL_SIZE * measure_width(node.name)
        return max(width, name_width + 4 - self._measure_symbol(node))

    def _route_edge(self, source: int, target: int) -> list[Vertex]:
        first, last = self._vertices[source], self._vertices[target]
        path = [first, *(Vertex(rank, 6) for rank in range(first.layer + 1, last.layer)), last]
        for left, right in pairwise(path):
            priority = 1 if right is last else 2
            left.successors.append((right, priority))
            right.predecessors.append((left, priority))
        return path

    def _list_layers(self, nodes: Sequence[CircuitNode], count: int) -> list[list[Vertex]]:
        """Order depth-first from the outputs, which puts the operands of a tree in their order."""
        layers: list[list[Vertex]] = [[] for _ in range(count)]

        def visit_vertex(vertex: Vertex) -> None:
            if vertex not in layers[vertex.layer]:
                layers[vertex.layer].append(vertex)
                for source, _ in vertex.predecessors:
                    visit_vertex(source)

        for vertex in self._vertices:
            if not vertex.successors:
                visit_vertex(vertex)
        return layers

    def _clarify_order(self, index: int, node: CircuitNode) -> CircuitNode:
        orders = [self._paths[source, index][-2].order for source in node.sources]
        is_ambiguous = node.formula is not None and orders != sorted(orders)
        return node._replace(symbol=node.formula) if is_ambiguous else node

    def draw(self, scale: float, value_colour: str, gradient_colour: str) -> Drawing:
        shapes: list[Shape] = []
        for (_, target), path in self._paths.items():
            shapes += self._draw_edge(path, self._nodes[target].kind == "gate")
        for node, vertex in zip(self._nodes, self._vertices, strict=True):
            shapes += self._draw_node(node, vertex)
            _, start, end = self._columns[vertex.layer]
            x, y = (start + end) / 2, vertex.offset
            above = node.name if node.kind == "branch" else node.value
            shapes += _draw_label(above, (x, y), -1, BLACK if above is node.name else value_colour)
            shapes += _draw_label(node.gradient, (x, y), 1, gradient_colour)
        scaled = tuple(_scale_shape(shape, scale) for shape in shapes)
        return Drawing(scale * self.width, scale * self.height, scaled)

    def _draw_edge(self, path: Sequence[Vertex], ends_at_gate: bool) -> list[Shape]:
        points = [(self._columns[path[0].layer][2], path[0].offset)]
        for vertex in path[1:-1]:
            left, _, right = self._columns[vertex.layer]
            points += [(left, vertex.offset), (right, vertex.offset)]
        left, y = self._columns[path[-1].layer][0], path[-1].offset
        if not ends_at_gate:
            return [Polyline((*points, (left, y)), BLACK, _LINE_WIDTH)]
        centre = complex(left + _GATE_RADIUS, y)
        # A steep wire ends nearer the gate's left side, so that it misses the name above the gate.
        angle = cmath.phase(centre - complex(*points[-1]))
        tip = centre - cmath.rect(_GATE_RADIUS, max(-0.75, min(angle, 0.75)))
        arrow = draw_arrow(points[-1], to_point(tip), BLACK, _LINE_WIDTH)
        return [Polyline(tuple(points), BLACK, _LINE_WIDTH), *arrow] if points[1:] else arrow

    def _draw_node(self, node: CircuitNode, vertex: Vertex) -> Iterator[Shape]:
        (left, start, end), y = self._columns[vertex.layer], vertex.offset
        width = self._measure_symbol(node)
        if node.kind == "input":
            yield Label((start - 3, y), node.name, _NAME_SIZE, "right")
        wire_start = (start if node.kind == "input" else left + width), y
        if vertex.successors:
            yield Polyline((wire_start, (end, y)), BLACK, _LINE_WIDTH)
        else:
            yield from draw_arrow(wire_start, (end + 5, y), BLACK, _LINE_WIDTH)
        if len(vertex.successors) > 1:
            yield Circle((end, y), 1.3, BLACK, BLACK)
        if node.symbol is not None:
            yield from _draw_stadium(left, y, width)
            yield Label((left + width / 2, y), node.symbol, _GATE_SIZE)
            name_width = _LABEL_SIZE * measure_width(node.name)
            x = left + max(width, name_width) / 2
            yield Label((x, y - _GATE_RADIUS - 6.5), node.name, _LABEL_SIZE)


def _draw_stadium(left: float, y: float, width: float) -> list[Shape]:
    """Draw a rectangle with semicircular ends, or a circle if `width` is the gate's diameter."""
    fill = tint_colour(GREY, 0.1)
    centres = complex(left + width - _GATE_RADIUS, y), complex(left + _GATE_RADIUS, y)
    if width == 2 * _GATE_RADIUS:
        return [Circle(to_point(centres[0]), _GATE_RADIUS, BLACK, fill, _LINE_WIDTH)]
    ring = tuple(
        to_point(centre + cmath.rect(_GATE_RADIUS, cmath.pi * (side + step / 12 - 0.5)))
        for side, centre in enumerate(centres)
        for step in range(13)
    )
    return [Polygon((ring,), fill), Polyline((*ring, *ring[:2]), BLACK, _LINE_WIDTH)]


def _draw_label(label: WireLabel, position: Point, side: int, colour: str) -> list[Shape]:
    """`side` is −1 above the wire at `position`, and 1 below it."""
    x, y = position
    if label is None:
        return []
    if isinstance(label, str):
        top_left = x - _BLANK_WIDTH / 2, y + side * (2 + _BLANK_HEIGHT / 2) - _BLANK_HEIGHT / 2
        return draw_rectangle(top_left, _BLANK_WIDTH, _BLANK_HEIGHT, GREY, WHITE, 0.4)
    return [Label((x, y + side * 7), label, _LABEL_SIZE, colour=colour)]


def _scale_shape(shape: Shape, scale: float) -> Shape:
    def scale_point(point: Point) -> Point:
        return point[0] * scale, point[1] * scale

    match shape:
        case Circle(centre, radius):
            return shape._replace(centre=scale_point(centre), radius=radius * scale)
        case Polyline(points):
            return shape._replace(points=tuple(map(scale_point, points)))
        case Polygon(rings):
            return shape._replace(rings=tuple(tuple(map(scale_point, ring)) for ring in rings))
        case Label(position, _, font_size):
            return shape._replace(position=scale_point(position), font_size=font_size * scale)
