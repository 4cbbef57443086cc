"""A drawing as SVG. Formulas become outlines, so that they need no font."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from html import escape
from importlib import import_module
from xml.etree import ElementTree

from chalknet.figures.shapes import Circle, Drawing, Label, Point, Polygon, Polyline, Shape
from chalknet.typesetting.layout.metrics import measure_text_width
from chalknet.typesetting.printers import mathml

_ANCHORS = {"left": "start", "centre": "middle", "right": "end"}
#: CSS pixels per point: more than 4/3, since screens are read at a larger type size.
_ZOOM = 1.55


def render_svg(
    drawing: Drawing, description: str, render_shape: Callable[[Shape], str] | None = None
) -> str:
    width, height = drawing.width + 8, drawing.height + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="-4 -4 {width:.1f} {height:.1f}" '
        f'width="{width * _ZOOM:.0f}" height="{height * _ZOOM:.0f}" role="img" '
        'font-family="STIX Two Text, Times New Roman, Liberation Serif, serif" '
        'stroke-linejoin="round">',
        f"<title>{escape(description)}</title>",
        f'<rect x="-4" y="-4" width="{width:.1f}" height="{height:.1f}" rx="3" fill="#FFF"/>',
        *map(render_shape or render_svg_shape, drawing.shapes),
        "</svg>",
    ]
    return "\n".join(lines)


def _render_path(points: Iterable[Point]) -> str:
    return "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def render_svg_shape(shape: Shape) -> str:
    match shape:
        case Circle((x, y), radius, stroke, fill, line_width):
            return (
                f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius:.1f}" stroke="#{stroke}" '
                f'fill="#{fill}" stroke-width="{line_width:.2f}"/>'
            )
        case Polyline(points, stroke, line_width, is_dashed):
            style = f'stroke-width="{line_width:.2f}"'
            if is_dashed:
                style += ' stroke-dasharray="3"'
            return f'<path d="{_render_path(points)}" fill="none" stroke="#{stroke}" {style}/>'
        case Polygon(rings, fill):
            outline = "".join(_render_path(ring) + "Z" for ring in rings)
            return f'<path d="{outline}" fill="#{fill}" fill-rule="evenodd"/>'
        case Label((x, y), str(text), size, anchor, colour):
            # The viewer's font may be wider than the width reserved for the text.
            length = f'textLength="{0.95 * size * measure_text_width(text):.1f}"'
            return (
                f'<text x="{x:.1f}" y="{y + 0.3 * size:.1f}" font-size="{size:.1f}" '
                f'{length} lengthAdjust="spacingAndGlyphs" '
                f'text-anchor="{_ANCHORS[anchor]}" fill="#{colour}">{escape(text)}</text>'
            )
    return _render_formula_label(shape)


def _render_formula_label(label: Label) -> str:
    assert not isinstance(label.content, str)
    formula = mathml.render_inline_mathml(label.content)
    outlines, (left, top, width, height) = _render_outlines(formula)
    scale = label.font_size / 24
    x = label.position[0] - scale * width * label.anchor_fraction - scale * left
    y = label.position[1] - scale * (top + height / 2)
    if label.has_background:
        background = f'<rect x="{left}" y="{top}" width="{width}" height="{height}" fill="#FFF"/>'
        outlines = background + outlines
    return (
        f'<g transform="translate({x:.1f} {y:.1f}) scale({scale:.3f})" fill="#{label.colour}">'
        f"{outlines}</g>"
    )


def render_mathml_label(label: Label, formula: str) -> str:
    """Render a label as MathML for the browser to set, which works only inside a web page."""
    x, y = label.position
    width, height = 16 * label.font_size, 4 * label.font_size
    css_class = f"{label.anchor} backdrop" if label.has_background else label.anchor
    x -= width * label.anchor_fraction
    return (
        f'<foreignObject x="{x:.1f}" y="{y - height / 2:.1f}" width="{width:.1f}" '
        f'height="{height:.1f}" font-size="{label.font_size:.1f}" color="#{label.colour}">'
        f'<div class="{css_class}">{formula}</div></foreignObject>'
    )


@lru_cache(maxsize=1024)
def _render_outlines(formula: str) -> tuple[str, tuple[float, ...]]:
    """Return the glyphs at 24 units to the em, and their bounding box."""
    ziamath = import_module("ziamath")
    saved_config = ziamath.config.svg2, ziamath.config.precision
    ziamath.config.svg2, ziamath.config.precision = False, 1
    try:
        root = ziamath.Math(formula, size=24).svgxml()
    finally:
        ziamath.config.svg2, ziamath.config.precision = saved_config
    outlines = "".join(ElementTree.tostring(child, encoding="unicode") for child in root)
    outlines = outlines.replace(' fill="black"', "")  # They take the label's colour.
    return outlines, tuple(map(float, root.attrib["viewBox"].split()))
