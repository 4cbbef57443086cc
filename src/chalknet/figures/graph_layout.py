"""The geometry of a layered drawing of a directed acyclic graph.

Each layer has a band of its own, which edges cross in straight lines, and edges bend only between
bands. So no edge passes through a node or a label. "Along" is the direction of flow.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from typing import Literal, NamedTuple

from chalknet.figures.layering import (
    Vertex,
    assign_offsets,
    assign_ranks,
    compute_depths,
    order_layers,
)
from chalknet.figures.shapes import CORNER_RADIUS, Point, round_corner, to_point

Direction = Literal["right", "down"]
#: A width and a height.
Extent = tuple[float, float]

#: The distance between the vertices of a layer, and between rows.
_SPACING = 7.0
#: The straight length before a node, which holds the arrowhead.
_ARROW_LENGTH = 7.0
_PORT_PITCH = 6.0
_CURVE_SEGMENTS = 10


class LayoutNode(NamedTuple):
    extent: Extent
    is_round: bool = False
    #: The space for a label that all outgoing edges share, centred on them before they fork.
    label_extent: Extent = (0, 0)


class LayoutEdge(NamedTuple):
    source: int
    target: int
    #: The space for a label, centred on a straight part of the edge.
    label_extent: Extent = (0, 0)


class GraphLayout(NamedTuple):
    width: float
    height: float
    node_centres: list[Point]
    node_label_centres: list[Point]
    #: For each edge, a polyline from the source's outline to the target's.
    routes: list[tuple[Point, ...]]
    edge_label_centres: list[Point]


class _Row(NamedTuple):
    """Maps along + across · i to the page. Odd rows run backwards, so that turns don't cross."""

    origin: complex
    sign: int

    def transform_point(self, along: float, across: float) -> complex:
        return self.origin + self.sign * complex(along, across)


class LayeredGraph:
    """A graph whose layers are ordered, and which `arrange` positions on one or more rows."""

    def __init__(
        self,
        nodes: Sequence[LayoutNode],
        edges: Sequence[LayoutEdge],
        direction: Direction = "right",
        aligns_sources: bool = False,
    ) -> None:
        """With `aligns_sources`, all nodes without predecessors are in the first layer."""
        self._is_transposed = direction == "down"
        self._nodes = [
            LayoutNode(self._orient(n.extent), n.is_round, self._orient(n.label_extent))
            for n in nodes
        ]
        self._edges = [e._replace(label_extent=self._orient(e.label_extent)) for e in edges]
        self._build_layers(aligns_sources)
        order_layers(self._layers)
        assign_offsets(self._layers, _SPACING)
        self._assign_ports()
        self._measure_bands()

    def _orient(self, pair: tuple[float, float]) -> tuple[float, float]:
        return (pair[1], pair[0]) if self._is_transposed else pair

    def _build_layers(self, aligns_sources: bool) -> None:
        """The labels of edges get a layer of their own, before that of their targets."""
        count, ends = len(self._nodes), [(edge.source, edge.target) for edge in self._edges]
        depths = compute_depths(count, ends)
        heights = compute_depths(count, [(target, source) for source, target in ends])
        ranks = depths if aligns_sources else assign_ranks(count, ends)
        labelled = {ranks[edge.target] for edge in self._edges if any(edge.label_extent)}
        self._vertices = [
            Vertex(rank + sum(r <= rank for r in labelled), max(n.extent[1], n.label_extent[1]))
            for rank, n in zip(ranks, self._nodes, strict=True)
        ]
        self._layers: list[list[Vertex]] = [[] for _ in range(max(ranks) + len(labelled) + 1)]
        self._paths: list[list[Vertex]] = []
        # The unlabelled edges of one source run as one line until each branches off.
        bundles: dict[int, dict[int, Vertex]] = {}
        for edge in self._edges:
            source, target = self._vertices[edge.source], self._vertices[edge.target]
            dummies = {} if any(edge.label_extent) else bundles.setdefault(edge.source, {})
            passed = range(source.layer + 1, target.layer)
            path = [source, *(dummies.setdefault(n, Vertex(n)) for n in passed), target]
            path[-2].thickness = max(path[-2].thickness, edge.label_extent[1])
            for first, second in pairwise(path):
                first.successors.append((second, heights[edge.target]))
                second.predecessors.append((first, depths[edge.source]))
            self._paths.append(path)
        # The initial order decides ties: skip connections pass above, and the longest is outermost.
        paths = sorted(zip(self._edges, self._paths, strict=True), key=lambda pair: -len(pair[1]))
        skips = (
            path
            for edge, path in paths
            if depths[edge.target] - depths[edge.source] > 1 and len(path[0].successors) > 1
        )
        skip_dummies = (vertex for path in skips for vertex in path[1:-1])
        all_dummies = (vertex for path in self._paths for vertex in path[1:-1])
        for vertex in dict.fromkeys((*skip_dummies, *self._vertices, *all_dummies)):
            self._layers[vertex.layer].append(vertex)

    def _assign_ports(self) -> None:
        """Choose where each edge meets its target: at an offset in front, or None for a side."""
        self._ports: dict[int, float | None] = {}
        indices = sorted(
            range(len(self._edges)),
            key=lambda index: (self._edges[index].target, self._paths[index][-2].offset),
        )
        for target, group in groupby(indices, lambda index: self._edges[index].target):
            incoming, vertex = list(group), self._vertices[target]
            half_thickness = self._nodes[target].extent[1] / 2
            for index, side in ((incoming[0], -1), (incoming[-1], 1)) if incoming[1:] else ():
                previous = self._paths[index][-2]
                distance = side * (previous.offset - vertex.offset)
                has_room = distance > half_thickness + _ARROW_LENGTH - 0.1
                if has_room and self._is_side_free(vertex, previous):
                    self._ports[index] = None
            front = [index for index in incoming if index not in self._ports]
            pitch = min(_PORT_PITCH, 1.7 * half_thickness / max(1, len(front)))
            for order, index in enumerate(front):
                self._ports[index] = vertex.offset + pitch * (order - (len(front) - 1) / 2)

    def _is_side_free(self, vertex: Vertex, previous: Vertex) -> bool:
        """Whether an edge from `previous` can turn in. Its own bundle may run straight on."""
        low, high = sorted((vertex.offset, previous.offset))
        bundle = [
            other
            for other, _ in previous.successors
            if not other.thickness and other.offset == previous.offset
        ]
        return not any(
            low - 3 < other.offset + other.thickness / 2
            and other.offset - other.thickness / 2 < high + 3
            for other in self._layers[vertex.layer]
            if other is not vertex and other not in bundle
        )

    def _measure_bands(self) -> None:
        """A layer's band is a gap for curves, then the nodes, then their labels."""
        self._gaps, self._bodies, self._tails = ([0.0] * len(self._layers) for _ in range(3))
        for node, vertex in zip(self._nodes, self._vertices, strict=True):
            layer = vertex.layer
            self._bodies[layer] = max(self._bodies[layer], node.extent[0])
            self._tails[layer] = max(self._tails[layer], node.label_extent[0])
        for index, (edge, path) in enumerate(zip(self._edges, self._paths, strict=True)):
            layer = path[-2].layer
            self._bodies[layer] = max(self._bodies[layer], edge.label_extent[0])
            for first, second in pairwise(path):
                is_last = second is path[-1]
                end = self._ports[index] if is_last else second.offset
                shift = 0 if end is None else abs(end - first.offset)
                gap = min(36, 9 + 0.3 * shift) if shift > 0.5 else 2
                gap += _ARROW_LENGTH if is_last else 0
                self._gaps[second.layer] = max(self._gaps[second.layer], gap)

    def _split_into_rows(self, lengths: Sequence[float], row_count: int) -> list[list[int]]:
        """Return the layers of each row, such that the longest row is nearly the shortest."""
        limit = max(*lengths, sum(lengths) / row_count)
        while True:
            rows: list[list[int]] = [[]]
            for layer, length in enumerate(lengths):
                if sum(lengths[other] for other in rows[-1]) + length > limit + 1e-6:
                    rows.append([])
                rows[-1].append(layer)
            if len(rows) <= row_count:
                return rows
            limit *= 1.02

    def arrange(self, row_count: int = 1, padding: float = 0) -> GraphLayout:
        """Return the layout on at most `row_count` rows. `padding` lengthens every gap."""
        gaps = [gap + padding if gap else 0 for gap in self._gaps]
        lengths = list(map(sum, zip(gaps, self._bodies, self._tails, strict=True)))
        rows = self._split_into_rows(lengths, row_count)
        row_length = max(sum(lengths[layer] for layer in layers) for layers in rows)
        #: For each layer: its row, and where along that its gap starts and ends.
        self._bands: list[tuple[_Row, float, float]] = []
        top = 0.0
        for number, layers in enumerate(rows):
            vertices = [vertex for layer in layers for vertex in self._layers[layer]]
            spans = [(v.offset - v.thickness / 2, v.offset + v.thickness / 2) for v in vertices]
            entering = (v for u in self._layers[layers[0]] for v, _ in u.predecessors)
            offsets = [*(end for span in spans for end in span), *(v.offset for v in entering)]
            low, high = min(offsets), max(offsets)
            is_reversed = number % 2 == 1
            origin = complex(row_length, top + high) if is_reversed else complex(0, top - low)
            row = _Row(origin, -1 if is_reversed else 1)
            slack = row_length - sum(lengths[layer] for layer in layers)
            stretch = 0 if layers is rows[-1] else min(16, slack / len(layers))
            stretches = [stretch if gaps[layer] else 0 for layer in layers]
            steps = (lengths[layer] + extra for layer, extra in zip(layers, stretches, strict=True))
            starts = accumulate(steps, initial=0.0)
            for layer, start, extra in zip(layers, starts, stretches, strict=False):
                self._bands.append((row, start, start + gaps[layer] + extra))
            top += high - low + 1.5 * _SPACING
        return self._build_layout(row_length, top - 1.5 * _SPACING)

    def _locate(self, vertex: Vertex, shift: float = 0) -> complex:
        """Return the point `shift` after the centre of `vertex`."""
        row, _, body_start = self._bands[vertex.layer]
        return row.transform_point(
            body_start + self._bodies[vertex.layer] / 2 + shift, vertex.offset
        )

    def _build_layout(self, length: float, thickness: float) -> GraphLayout:
        routes = [self._route_edge(index) for index in range(len(self._edges))]
        positions = [0, length, *(point.real for route in routes for point in route)]
        margin = complex(1 - min(positions), 1)

        def to_page(point: complex) -> Point:
            return self._orient(to_point(point + margin))

        label_centres = [
            self._locate(vertex, (self._bodies[vertex.layer] + self._tails[vertex.layer]) / 2)
            for vertex in self._vertices
        ]
        return GraphLayout(
            *self._orient((max(positions) - min(positions) + 2, thickness + 2)),
            [to_page(self._locate(vertex)) for vertex in self._vertices],
            list(map(to_page, label_centres)),
            [tuple(map(to_page, _drop_collinear_points(route))) for route in routes],
            [to_page(self._locate(path[-2])) for path in self._paths],
        )

    def _route_edge(self, index: int) -> list[complex]:
        edge, path, port = self._edges[index], self._paths[index], self._ports[index]
        points = [self._locate(path[0], self._nodes[edge.source].extent[0] / 2)]
        for first, second in pairwise(path):
            row, start, end = self._bands[second.layer]
            if row != self._bands[first.layer][0]:
                points += self._route_turn(
                    first, points[-1], row.transform_point(start, first.offset)
                )
            offset = port if second is path[-1] else second.offset
            if offset is not None:
                end -= _ARROW_LENGTH if second is path[-1] else 0
                ends = row.transform_point(start, first.offset), row.transform_point(end, offset)
                points += _sample_s_curve(*ends)
        target, centre = self._nodes[edge.target], self._locate(path[-1])
        length, thickness = target.extent
        row = self._bands[path[-1].layer][0]
        if port is None:
            shift = path[-2].offset - path[-1].offset
            tip = centre + row.sign * 1j * math.copysign(thickness / 2, shift)
            return [*points, *round_corner(points[-1], centre + row.sign * 1j * shift, tip), tip]
        shift = port - path[-1].offset
        inset = math.sqrt(length**2 / 4 - shift**2) if target.is_round else length / 2
        return [*points, centre + row.sign * complex(-inset, shift)]

    def _route_turn(self, vertex: Vertex, start: complex, end: complex) -> list[complex]:
        """Return a U-turn into the next row, outside those of the lower edges."""
        sign = self._bands[vertex.layer][0].sign
        layer = self._layers[vertex.layer]
        nesting = sum(sign * (other.offset - vertex.offset) > 0 for other in layer)
        x = end.real + sign * (CORNER_RADIUS + _PORT_PITCH * nesting)
        upper, lower = complex(x, start.imag), complex(x, end.imag)
        return [*round_corner(start, upper, lower), *round_corner(upper, lower, end), end]


def _sample_s_curve(start: complex, end: complex) -> list[complex]:
    """Return a curve that is horizontal at both ends."""
    delta = end - start
    fractions = (step / _CURVE_SEGMENTS for step in range(_CURVE_SEGMENTS + 1))
    return [
        start + complex(delta.real * t * (1.5 - 1.5 * t + t * t), delta.imag * t * t * (3 - 2 * t))
        for t in fractions
    ]


def _drop_collinear_points(points: Sequence[complex]) -> list[complex]:
    kept = [points[0]]
    for point, following in pairwise(points[1:]):
        if abs(((point - kept[-1]) * (following - point).conjugate()).imag) > 1e-3:
            kept.append(point)
    return [*kept, points[-1]]
