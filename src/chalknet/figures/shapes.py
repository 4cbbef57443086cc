"""The shapes of a figure. Lengths are in points, and y runs down."""

from __future__ import annotations

from typing import Literal, NamedTuple

from chalknet.ir.tensors import Entry
from chalknet.typesetting.layout.boxes import PALETTE, Box
from chalknet.typesetting.layout.metrics import measure_height, measure_text_width, measure_width

Point = tuple[float, float]
#: Left, top, right and bottom.
Bounds = tuple[float, float, float, float]
#: A formula, or plain text.
LabelContent = Box | str

BLACK, GREY, WHITE = "000000", "6E6E6E", "FFFFFF"
CORNER_RADIUS = 6.0


def get_palette_colour(index: int | None) -> str:
    return BLACK if index is None else PALETTE[index % len(PALETTE)]


def measure_label_width(content: LabelContent) -> float:
    """Return the width in em."""
    return measure_text_width(content) if isinstance(content, str) else measure_width(content)


def to_point(number: complex) -> Point:
    return number.real, number.imag


def tint_colour(rgb: str, strength: float) -> str:
    """Mix `rgb` with white; a `strength` of 1 leaves it unchanged."""
    channels = (255 - round((255 - channel) * strength) for channel in bytes.fromhex(rgb))
    return bytes(channels).hex().upper()


class Circle(NamedTuple):
    centre: Point
    radius: float
    stroke: str = BLACK
    fill: str = WHITE
    line_width: float = 0.5
    #: The entry that the shape stands for: a unit's output, or an edge's weight.
    entry: Entry | None = None


class Polyline(NamedTuple):
    points: tuple[Point, ...]
    stroke: str = BLACK
    line_width: float = 0.5
    is_dashed: bool = False
    entry: Entry | None = None


class Polygon(NamedTuple):
    """Closed rings, filled by the even-odd rule, so that a ring inside another is a hole."""

    rings: tuple[tuple[Point, ...], ...]
    fill: str
    entry: Entry | None = None


class Label(NamedTuple):
    position: Point
    content: LabelContent
    font_size: float = 9
    #: Which side of the label is at `position`. It is always centred vertically.
    anchor: Literal["left", "centre", "right"] = "centre"
    colour: str = BLACK
    #: Whether it has a white background, which hides the lines behind it.
    has_background: bool = False

    @property
    def anchor_fraction(self) -> float:
        """The fraction of the label's width that is left of `position`."""
        return {"left": 0, "centre": 0.5, "right": 1}[self.anchor]

    @property
    def bounds(self) -> Bounds:
        width = self.font_size * measure_label_width(self.content)
        height = self.font_size * (
            1.0 if isinstance(self.content, str) else measure_height(self.content)
        )
        x, y = self.position
        left = x - width * self.anchor_fraction
        return left, y - height / 2, left + width, y + height / 2


def is_overlapping(bounds: Bounds, other: Bounds | Circle) -> bool:
    """Return whether the two are less than a point apart."""
    left, top, right, bottom = bounds
    if isinstance(other, Circle):
        x, y = other.centre
        offset = complex(min(max(x, left), right) - x, min(max(y, top), bottom) - y)
        return abs(offset) < other.radius + 1
    other_left, other_top, other_right, other_bottom = other
    overlaps_horizontally = left < other_right + 1 and other_left < right + 1
    return overlaps_horizontally and top < other_bottom + 1 and other_top < bottom + 1


Shape = Circle | Polyline | Polygon | Label


class PlotFrame(NamedTuple):
    """A plot's data area, and the shapes that don't depend on the data's values."""

    left: float
    top: float
    right: float
    bottom: float
    captions: tuple[Shape, ...]
    #: The marker of each data point, centred on the origin.
    markers: tuple[Shape, ...]


class Drawing(NamedTuple):
    width: float
    height: float
    shapes: tuple[Shape, ...]
    frame: PlotFrame | None = None


def scale_drawing(drawing: Drawing, factor: float) -> Drawing:
    """Scale the positions, radii and font sizes. Line widths are kept."""

    def scale_points(*points: Point) -> tuple[Point, ...]:
        return tuple((factor * x, factor * y) for x, y in points)

    def scale_shape(shape: Shape) -> Shape:
        match shape:
            case Circle(centre, radius):
                return shape._replace(centre=scale_points(centre)[0], radius=factor * radius)
            case Polyline(points):
                return shape._replace(points=scale_points(*points))
            case Polygon(rings):
                return shape._replace(rings=tuple(scale_points(*ring) for ring in rings))
            case Label(position, _, size):
                return shape._replace(position=scale_points(position)[0], font_size=factor * size)

    shapes = tuple(map(scale_shape, drawing.shapes))
    return Drawing(factor * drawing.width, factor * drawing.height, shapes)


def draw_arrow(
    start: Point,
    end: Point,
    stroke: str,
    line_width: float,
    entry: Entry | None = None,
    is_dashed: bool = False,
) -> list[Shape]:
    tail, tip = complex(*start), complex(*end)
    head = (tip - tail) / abs(tip - tail) * (3.6 + 1.3 * line_width)
    notch = tip - head * 0.72
    ring = tuple(map(to_point, (tip, tip - head * (1 + 0.36j), notch, tip - head * (1 - 0.36j))))
    shaft = Polyline((start, to_point(notch)), stroke, line_width, is_dashed, entry)
    return [shaft, Polygon((ring,), stroke, entry)]


def draw_bent_arrow(
    route: tuple[Point, ...], stroke: str, line_width: float, is_dashed: bool = False
) -> list[Shape]:
    shaft, head = draw_arrow(route[-2], route[-1], stroke, line_width, is_dashed=is_dashed)
    assert isinstance(shaft, Polyline)
    return [shaft._replace(points=(*route[:-2], *shaft.points)), head]


def round_corner(start: complex, corner: complex, end: complex) -> list[complex]:
    """Return the points that replace `corner` on the path from `start` to `end`."""
    radius = min(CORNER_RADIUS, abs(start - corner), abs(end - corner) / 2)
    before, after = ((point - corner) / abs(point - corner) * radius for point in (start, end))
    return [corner + before * (1 - t) ** 2 + after * t**2 for t in (0, 0.25, 0.5, 0.75, 1)]


def draw_rectangle(
    top_left: Point,
    width: float,
    height: float,
    stroke: str,
    fill: str,
    line_width: float,
    entry: Entry | None = None,
) -> list[Shape]:
    x, y = top_left
    ring = (x, y), (x + width, y), (x + width, y + height), (x, y + height)
    return [Polygon((ring,), fill, entry), Polyline((*ring, *ring[:2]), stroke, line_width)]


def truncate_to_width(text: str, max_width: float, font_size: float) -> str:
    """Return `text`, shortened with an ellipsis if it is wider than `max_width`."""
    if measure_text_width(text) * font_size <= max_width:
        return text
    while text and measure_text_width(text + "…") * font_size > max_width:
        text = text[:-1]
    return text.rstrip() + "…"
