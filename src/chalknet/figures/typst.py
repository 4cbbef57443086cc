"""A drawing as Typst, for the functions of the template `drawing.typ.j2`."""

from __future__ import annotations

from collections.abc import Iterable

from chalknet.figures.shapes import Circle, Drawing, Label, Point, Polygon, Polyline, Shape
from chalknet.typesetting.printers.typst import quote_typst_string, render_typst_box


def render_typst_drawing(drawing: Drawing) -> str:
    body = "\n  ".join(map(_render_shape, drawing.shapes))
    return f"box(width: {drawing.width:.1f}pt, height: {drawing.height:.1f}pt, {{\n  {body}\n}})"


def _render_point(point: Point) -> str:
    return f"({point[0]:.1f}, {point[1]:.1f})"


def _render_points(points: Iterable[Point]) -> str:
    return f"({', '.join(map(_render_point, points))},)"


def _render_shape(shape: Shape) -> str:
    match shape:
        case Circle(centre, radius, stroke, fill, line_width):
            style = f'"{stroke}", "{fill}", {line_width:.2f}'
            return f"disc({_render_point(centre)}, {radius:.1f}, {style})"
        case Polyline(points, stroke, line_width, is_dashed):
            style = f'"{stroke}", {line_width:.2f}, {str(is_dashed).lower()}'
            return f"trace({_render_points(points)}, {style})"
        case Polygon(rings, fill):
            return f'area(({", ".join(map(_render_points, rings))},), "{fill}")'
        case Label(position, content, font_size, _, colour, has_background):
            if isinstance(content, str):
                body = quote_typst_string(content)
            else:
                body = f"${render_typst_box(content)}$"
            style = f'{font_size:.1f}, {shape.anchor_fraction}, "{colour}"'
            return f"tag({_render_point(position)}, {style}, {str(has_background).lower()}, {body})"
