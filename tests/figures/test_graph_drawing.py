import random
from itertools import combinations, pairwise

import pytest

from chalknet.figures.graph_drawing import Caption, GraphEdge, GraphNode, draw_graph
from chalknet.figures.graph_layout import LayeredGraph, LayoutEdge, LayoutNode
from chalknet.figures.shapes import Label


def sample_graph(seed):
    rng = random.Random(seed)
    count = rng.randint(2, 14)

    def sample_extent(probability):
        return (rng.uniform(14, 50), rng.uniform(14, 30)) if rng.random() < probability else (0, 0)

    nodes = [LayoutNode(sample_extent(1), False, sample_extent(0.5)) for _ in range(count)]
    edges = [
        LayoutEdge(rng.randrange(max(0, target - 5), target), target, sample_extent(seed % 2 / 2))
        for target in range(1, count)
        for _ in range(rng.choice([0, 1, 1, 1, 2, 3]))
    ]
    return nodes, edges


def get_bounds(centre, extent, inset=0.2):
    (x, y), (width, height) = centre, extent
    dx, dy = width / 2 - inset, height / 2 - inset
    return x - dx, y - dy, x + dx, y + dy


def are_overlapping(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def get_segment_bounds(route):
    for (x1, y1), (x2, y2) in pairwise(route):
        yield min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


@pytest.mark.parametrize(("direction", "row_count"), [("right", 1), ("right", 3), ("down", 1)])
def test_no_edge_crosses_a_node_or_another_label(direction, row_count):
    for seed in range(40):
        nodes, edges = sample_graph(seed)
        layout = LayeredGraph(nodes, edges, direction).arrange(row_count)
        # Each rectangle has the edges that may run through it.
        rectangles = []
        for index, node in enumerate(nodes):
            rectangles.append((get_bounds(layout.node_centres[index], node.extent), []))
            if any(node.label_extent):
                bounds = get_bounds(layout.node_label_centres[index], node.label_extent)
                rectangles.append((bounds, [i for i, e in enumerate(edges) if e.source == index]))
        for index, edge in enumerate(edges):
            if any(edge.label_extent):
                bounds = get_bounds(layout.edge_label_centres[index], edge.label_extent)
                rectangles.append((bounds, [index]))
        for (first, _), (second, _) in combinations(rectangles, 2):
            assert not are_overlapping(first, second), seed
        for bounds, own_edges in rectangles:
            assert min(bounds) > 0 and bounds[2] < layout.width and bounds[3] < layout.height
            for index, route in enumerate(layout.routes):
                is_hit = any(are_overlapping(bounds, s) for s in get_segment_bounds(route))
                assert is_hit == (index in own_edges), seed
        for edge, route in zip(edges, layout.routes, strict=True):
            for index, point in ((edge.source, route[0]), (edge.target, route[-1])):
                outline = get_bounds(layout.node_centres[index], nodes[index].extent, -0.1)
                assert are_overlapping(outline, (*point, *point)), seed


def test_the_main_path_is_straight_and_a_skip_connection_passes_above():
    edges = [LayoutEdge(*ends) for ends in [(0, 1), (1, 2), (2, 3), (0, 3), (3, 4)]]
    layout = LayeredGraph([LayoutNode((20, 20))] * 5, edges).arrange()
    (y,) = {y for _, y in layout.node_centres}
    assert min(y for _, y in layout.routes[3]) < y - 10
    assert layout.routes[3][-1] == pytest.approx((layout.node_centres[3][0], y - 10))


def test_a_long_graph_wraps_onto_rows_instead_of_shrinking():
    nodes = [GraphNode([Caption(f"layer {number}")]) for number in range(20)]
    drawing = draw_graph(nodes, [GraphEdge(*ends) for ends in pairwise(range(20))], 400, 150)
    assert drawing.width <= 400 and drawing.height <= 150
    assert {shape.font_size for shape in drawing.shapes if isinstance(shape, Label)} == {9}
