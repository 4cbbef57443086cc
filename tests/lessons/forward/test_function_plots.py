"""The plots of the forward pass."""

import numpy as np
from support.external_tools import EXAMPLES_DIRECTORY
from support.rendered_notes import list_drawings

import chalknet
from chalknet.figures.shapes import Circle, Polygon


def is_inside(point, rings):
    """Return whether `point` is inside the polygon `rings`, by the even-odd rule."""
    x, y = point
    edges = (edge for ring in rings for edge in zip(ring, ring[1:] + ring[:1], strict=True))
    return (
        sum((b > y) != (d > y) and x < a + (y - b) * (c - a) / (d - b) for (a, b), (c, d) in edges)
        % 2
    )


def test_the_learned_boundary_puts_each_xor_example_in_its_own_shade():
    net = (
        chalknet.load(EXAMPLES_DIRECTORY / "xor-untrained.toml")
        .initialized(0)
        .train(steps=2000)
        .network
    )
    (drawing,) = list_drawings(net, sections="boundary")
    regions = [s for s in drawing.shapes if isinstance(s, Polygon) and s.fill != "D55E00"]
    markers = [s for s in drawing.shapes if isinstance(s, Polygon | Circle) and s not in regions][
        :4
    ]
    centres = [
        m.centre if isinstance(m, Circle) else np.mean(m.rings[0], axis=0).tolist() for m in markers
    ]
    shades = [next(r.fill for r in regions if is_inside(centre, r.rings)) for centre in centres]
    assert shades[0] == shades[3] != shades[1] == shades[2]
