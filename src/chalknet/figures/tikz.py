"""A drawing as plain TikZ, with no libraries."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from chalknet.figures.shapes import (
    BLACK,
    WHITE,
    Circle,
    Drawing,
    Label,
    Point,
    Polygon,
    Polyline,
    Shape,
)
from chalknet.typesetting.layout.boxes import PALETTE
from chalknet.typesetting.printers.latex import LatexPrinter, get_colour_name

_COLOUR_NAMES = {rgb: get_colour_name(index) for index, rgb in enumerate(PALETTE)}
_COLOUR_NAMES |= {BLACK: "black", WHITE: "white"}
_ANCHOR_OPTIONS = {"left": "anchor=west,", "centre": "", "right": "anchor=east,"}


def render_tikz(drawing: Drawing, escape_text: Callable[[str], str]) -> str:
    lines = [
        r"\begin{tikzpicture}[x=1pt,y=-1pt,inner sep=0pt,line join=round]",
        f"\\useasboundingbox (0,0) rectangle {_render_point((drawing.width, drawing.height))};",
        *(_render_shape(shape, escape_text) for shape in drawing.shapes),
        r"\end{tikzpicture}",
    ]
    return "\n".join(lines)


def _render_point(point: Point) -> str:
    return f"({point[0]:.1f},{point[1]:.1f})"


def _render_path(points: Iterable[Point]) -> str:
    return "--".join(map(_render_point, points))


def _render_colour(rgb: str) -> str:
    red, green, blue = bytes.fromhex(rgb)
    return _COLOUR_NAMES.get(rgb) or f"{{rgb,255:red,{red};green,{green};blue,{blue}}}"


def _render_shape(shape: Shape, escape_text: Callable[[str], str]) -> str:
    match shape:
        case Circle(centre, radius, stroke, fill, line_width):
            style = f"draw={_render_colour(stroke)},fill={_render_colour(fill)}"
            style += f",line width={line_width:.2f}pt"
            return f"\\path[{style}] {_render_point(centre)} circle[radius={radius:.1f}pt];"
        case Polyline(points, stroke, line_width, is_dashed):
            style = f"draw={_render_colour(stroke)},line width={line_width:.2f}pt"
            return f"\\path[{style}{',dashed' if is_dashed else ''}] {_render_path(points)};"
        case Polygon(rings, fill):
            outline = " ".join(_render_path(ring) + "--cycle" for ring in rings)
            fill_rule = ",even odd rule" if len(rings) > 1 else ""
            return f"\\path[fill={_render_colour(fill)}{fill_rule}] {outline};"
        case Label():
            return _render_label(shape, escape_text)


def _render_label(label: Label, escape_text: Callable[[str], str]) -> str:
    style = _ANCHOR_OPTIONS[label.anchor]
    if label.colour != BLACK:
        style += f"text={_render_colour(label.colour)},"
    if label.has_background:
        style += "fill=white,inner xsep=1.5pt,inner ysep=0.6pt,"
    if isinstance(label.content, str):
        body = escape_text(label.content)
        style += "text height=1.6ex,text depth=0.4ex,"  # This keeps adjacent words on one baseline.
    else:
        body = f"${LatexPrinter(has_colours=True).render_box(label.content)}$"
    style += f"font=\\fontsize{{{label.font_size:.1f}}}{{{label.font_size:.1f}}}\\selectfont"
    return f"\\node[{style}] at {_render_point(label.position)} {{{body}}};"
