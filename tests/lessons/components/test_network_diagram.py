"""The colours, labels and edges of the network diagram."""

import itertools
import re

import pytest
from support.dense_networks import create_seeded_network
from support.rendered_notes import list_drawings

import chalknet
from chalknet import ChalknetError, Dense, Network
from chalknet.figures.shapes import Circle, Label, Polyline


def test_one_colour_follows_a_neuron_and_can_be_turned_off():
    net = chalknet.load("2-3-1")
    for section in ("neurons", "stack"):
        text = net.notes(section, colour=True).latex()
        coloured = set(re.findall(r"\\textcolor\{chalk(\w)\}\{[zwb]\^\{\[1\]\}_\{(\d)", text))
        assert coloured == {("A", "1"), ("B", "2"), ("C", "3")}
    (drawing,) = list_drawings(net, sections="network")
    strokes = [shape.stroke for shape in drawing.shapes if isinstance(shape, Circle)]
    assert strokes[2:5] == ["0072B2", "D55E00", "009E73"]
    plain = create_seeded_network("2-3-1").notes(colour=False, backward=True).latex()
    assert not re.search(r"textcolor|=chalk", plain)


@pytest.mark.parametrize("layout", ["article", "two-column", "slides"])
@pytest.mark.parametrize("shape", ["1-1", "3-4-2", "6-6-6", "784-128-10", "3-3-3-3-3-3-3-3-3-3-3"])
def test_no_label_lies_on_another_or_outside_the_figure(shape, layout):
    net = create_seeded_network(shape, "relu")
    net = net.replace(inputs=[f"a long name, {n}" for n in range(net.model.sizes[0])])
    for options in ({}, {"diagram": "values", "bias_units": True}, {"notation": "prince"}):
        for drawing in list_drawings(net, sections="network,chain", layout=layout, **options):
            boxes = [shape.bounds for shape in drawing.shapes if isinstance(shape, Label)]
            for a, b in itertools.combinations(boxes, 2):
                assert min(a[2], b[2]) <= max(a[0], b[0]) or min(a[3], b[3]) <= max(a[1], b[1])
            assert all(box[0] >= -1 and box[2] <= drawing.width + 1 for box in boxes)


def test_an_edge_shows_its_weights_size_and_sign():
    net = Network(3, [Dense(1, weights=[[2, -1, 0.1]], bias=[0.5])])
    (drawing,) = list_drawings(net, sections="network", diagram="values", bias_units=True)
    edges = [shape for shape in drawing.shapes if isinstance(shape, Polyline)]
    bias, large, negative, small = sorted(edges, key=lambda edge: edge.points[0][1])
    assert large.line_width > negative.line_width > bias.line_width > small.line_width
    assert [edge.is_dashed for edge in (bias, large, negative, small)] == [
        False,
        False,
        True,
        False,
    ]


def test_a_chosen_weights_paths_are_bold():
    (drawing,) = list_drawings(chalknet.load("2-3-4-2"), sections="chain", weight="1,2,1")
    assert sum(s.line_width > 0.8 for s in drawing.shapes if isinstance(s, Polyline)) == 1 + 4 + 8
    with pytest.raises(ChalknetError, match="layer 1 has 3 units"):
        chalknet.load("2-3-1").notes("chain", weight="1,4,1")
