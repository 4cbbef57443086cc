"""The combinatorial steps of a layered drawing, after Sugiyama, Tagawa and Toda (1981).

Nodes get ranks, a long edge gets a dummy vertex in each layer that it passes, each layer is ordered
to reduce crossings, and each vertex gets an offset across the direction of flow.
"""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import combinations, pairwise
from statistics import fmean

_ORDERING_SWEEPS = 4
_MAX_RESTARTS = 8
#: The most vertices that all restarts together may order.
_RESTART_BUDGET = 600
_BALANCING_SWEEPS = 30


@dataclass(eq=False)
class Vertex:
    """A node, or a dummy vertex on an edge."""

    layer: int
    #: The extent across the direction of flow, which is centred on `offset`.
    thickness: float = 0.0
    #: The index within its layer.
    order: int = 0
    offset: float = 0.0
    #: The vertices in the adjacent layers that share an edge with it, each with its priority.
    predecessors: list[tuple[Vertex, int]] = field(default_factory=list, repr=False)
    successors: list[tuple[Vertex, int]] = field(default_factory=list, repr=False)


def compute_depths(node_count: int, edges: Iterable[tuple[int, int]]) -> list[int]:
    """Return the length of the longest path that ends at each node."""
    predecessors: dict[int, list[int]] = {node: [] for node in range(node_count)}
    for source, target in edges:
        predecessors[target].append(source)
    depths = [0] * node_count
    for node in TopologicalSorter(predecessors).static_order():
        depths[node] = max((depths[source] + 1 for source in predecessors[node]), default=0)
    return depths


def assign_ranks(node_count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """Return the depths, but with each tree of nodes that feeds one branch moved up to it."""
    ranks = compute_depths(node_count, edges)
    sources: list[set[int]] = [set() for _ in ranks]
    targets: list[set[int]] = [set() for _ in ranks]
    for source, target in edges:
        sources[target].add(source)
        targets[source].add(target)
    movable: dict[int, None] = {}
    for node in sorted(range(node_count), key=ranks.__getitem__):
        if all(source in movable and len(targets[source]) == 1 for source in sources[node]):
            movable[node] = None
    for node in reversed(movable):
        ranks[node] = min((ranks[target] - 1 for target in targets[node]), default=ranks[node])
    return ranks


def order_layers(layers: list[list[Vertex]]) -> None:
    """Reduce the crossings. While any remain, start again from seeded random orders."""
    generator = random.Random(0)
    fewest = _sweep_layers(layers)
    for _ in range(min(_MAX_RESTARTS, _RESTART_BUDGET // sum(map(len, layers)))):
        if not fewest:
            break
        shuffled = [sorted(layer, key=lambda _: generator.random()) for layer in layers]
        if (count := _sweep_layers(shuffled)) < fewest:
            layers[:], fewest = shuffled, count
    for layer in layers:
        _renumber(layer)


def _sweep_layers(layers: list[list[Vertex]]) -> float:
    """Sort by the barycentres of neighbours, keep the best order seen, and count its crossings."""
    for layer in layers:
        _renumber(layer)
    best, fewest = [list(layer) for layer in layers], float("inf")
    for sweep in range(2 * _ORDERING_SWEEPS):
        is_forward = sweep % 2 == 0
        for layer in layers if is_forward else layers[::-1]:
            layer.sort(key=lambda vertex: _compute_barycentre(vertex, is_forward))
            _renumber(layer)
        if sweep > 1:
            _transpose_neighbours(layers)
        count = sum(
            _count_crossings(upper.successors, lower.successors)
            for layer in layers
            for upper, lower in combinations(layer, 2)
        )
        if count < fewest:
            best, fewest = [list(layer) for layer in layers], count
        if not count:
            break
    layers[:] = best
    return fewest


def _renumber(layer: Sequence[Vertex]) -> None:
    for order, vertex in enumerate(layer):
        vertex.order = order


def _compute_barycentre(vertex: Vertex, is_forward: bool) -> float:
    neighbours = vertex.predecessors if is_forward else vertex.successors
    return fmean(other.order for other, _ in neighbours) if neighbours else vertex.order


def _count_crossings(upper: list[tuple[Vertex, int]], lower: list[tuple[Vertex, int]]) -> int:
    return sum(first.order > second.order for first, _ in upper for second, _ in lower)


def _transpose_neighbours(layers: Sequence[list[Vertex]]) -> None:
    def count(upper: Vertex, lower: Vertex) -> int:
        incoming = _count_crossings(upper.predecessors, lower.predecessors)
        return incoming + _count_crossings(upper.successors, lower.successors)

    for layer in layers:
        for index in range(len(layer) - 1):
            upper, lower = layer[index : index + 2]
            if count(lower, upper) < count(upper, lower):
                layer[index : index + 2] = lower, upper
                upper.order, lower.order = lower.order, upper.order


def assign_offsets(layers: Sequence[Sequence[Vertex]], spacing: float) -> None:
    """Keep long edges and main paths straight, and centre the rest on their neighbours."""
    roots = _align_vertices(layers)
    above: dict[Vertex, dict[Vertex, float]] = {root: {} for root in roots.values()}
    below: dict[Vertex, dict[Vertex, float]] = {root: {} for root in roots.values()}
    for layer in layers:
        for upper, lower in pairwise(layer):
            first, second = roots[upper], roots[lower]
            distance = (upper.thickness + lower.thickness) / 2 + spacing
            distance = max(distance, above[second].get(first, 0))
            above[second][first] = below[first][second] = distance
    blocks = list(TopologicalSorter(above).static_order())
    from_top: dict[Vertex, float] = {}
    from_bottom: dict[Vertex, float] = {}
    for block in blocks:
        from_top[block] = max((from_top[b] + d for b, d in above[block].items()), default=0)
    for block in reversed(blocks):
        from_bottom[block] = min((from_bottom[b] - d for b, d in below[block].items()), default=0)
    offsets = {block: (from_top[block] + from_bottom[block]) / 2 for block in blocks}

    neighbours: dict[Vertex, list[Vertex]] = {block: [] for block in blocks}
    for vertex, root in roots.items():
        adjacent = (roots[other] for other, _ in (*vertex.predecessors, *vertex.successors))
        neighbours[root] += [other for other in adjacent if other is not root]
    for _ in range(_BALANCING_SWEEPS):
        for block in filter(neighbours.get, blocks):
            ideal = fmean(offsets[other] for other in neighbours[block])
            ideal = max([ideal, *(offsets[b] + d for b, d in above[block].items())])
            offsets[block] = min([ideal, *(offsets[b] - d for b, d in below[block].items())])
    for vertex, root in roots.items():
        vertex.offset = offsets[root]


def _align_vertices(layers: Sequence[Sequence[Vertex]]) -> dict[Vertex, Vertex]:
    """Return the first vertex of the straight run that each vertex is in. No two runs cross."""
    roots = {vertex: vertex for layer in layers for vertex in layer}
    for layer in layers:
        last_order = -1
        for vertex in layer:
            source = _select_main_neighbour(vertex.predecessors)
            is_mutual = source and _select_main_neighbour(source.successors) is vertex
            if source and is_mutual and source.order > last_order:
                roots[vertex], last_order = roots[source], source.order
    return roots


def _select_main_neighbour(neighbours: Sequence[tuple[Vertex, int]]) -> Vertex | None:
    """Return the median of those with the highest priority, or None if there are two medians."""
    highest = max((priority for _, priority in neighbours), default=0)
    candidates = {vertex.order: vertex for vertex, priority in neighbours if priority == highest}
    orders = sorted(candidates)
    return candidates[orders[len(orders) // 2]] if len(orders) % 2 else None
