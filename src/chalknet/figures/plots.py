"""Plots: curves, regions and points inside a frame with ticks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import ArrayLike

from chalknet.figures.shapes import (
    BLACK,
    GREY,
    WHITE,
    Circle,
    Drawing,
    Label,
    LabelContent,
    PlotFrame,
    Point,
    Polygon,
    Polyline,
    Shape,
    tint_colour,
    to_point,
    truncate_to_width,
)
from chalknet.typesetting.layout.boxes import Box
from chalknet.typesetting.layout.metrics import measure_width
from chalknet.typesetting.layout.numerals import format_exact_number

AxisRange = tuple[float, float]
FONT_SIZE = 8.0
#: Each class marker's corner count (0 for a circle), and its rotation in turns.
_MARKERS = ((0, 0), (4, 0.125), (3, 0), (4, 0), (3, 0.5), (5, 0))


def compute_axis_range(values: ArrayLike, relative_margin: float = 0.08) -> AxisRange:
    """Return the range of the finite `values`, with a margin."""
    finite = np.asarray(values)[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    is_constant = high - low <= 1e-9 * abs(high)
    margin = max(1.0, abs(high) / 2) if is_constant else (high - low) * relative_margin
    return low - margin, high + margin


def _compute_ticks(axis_range: AxisRange, max_intervals: int) -> dict[float, Box]:
    """Return the position and label of each tick, at multiples of 1, 2 or 5 times a power of 10."""
    low, high = axis_range
    power = Fraction(10) ** math.floor(math.log10((high - low) / max_intervals))
    step = next(power * k for k in (1, 2, 5, 10) if (high - low) / (power * k) <= max_intervals)
    ticks = (step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1))
    return {float(tick): format_exact_number(tick).to_box() for tick in ticks}


class Plot:
    def __init__(
        self,
        x_range: AxisRange,
        y_range: AxisRange,
        size: Point,
        x_name: LabelContent,
        y_name: LabelContent,
    ) -> None:
        self.x_range, self.y_range = x_range, y_range
        self.width, self.height = size
        y_ticks = _compute_ticks(y_range, 5)
        self.left = 7 + FONT_SIZE * max(map(measure_width, y_ticks.values()), default=0)
        self.top = 16.0
        self.right = self.width - 10
        self.bottom = self.height - 27
        self.shapes: list[Shape] = []
        self.foreground: list[Shape] = []
        self.markers: list[Shape] = []
        self._add_x_ticks()
        for tick, box in y_ticks.items():
            _, y = self.to_page_coordinates(0, tick)
            self._add_frame_line((self.left - 2.5, y), (self.left, y))
            self.foreground.append(Label((self.left - 4.5, y), box, FONT_SIZE, "right"))
        frame_width = self.right - self.left
        x_name, y_name = (
            truncate_to_width(name, frame_width, 9) if isinstance(name, str) else name
            for name in (x_name, y_name)
        )
        self.axis_labels = (
            Label((self.left + frame_width / 2, self.bottom + 21), x_name, 9),
            Label((self.left, 7), y_name, 9, "left"),
        )
        self.foreground += self.axis_labels
        corners = (self.left, self.top), (self.right, self.top), (self.right, self.bottom)
        self._add_frame_line(*corners, (self.left, self.bottom), corners[0])

    def _add_x_ticks(self) -> None:
        label_width = max(map(measure_width, _compute_ticks(self.x_range, 6).values()), default=1)
        max_intervals = max(2, min(6, int(self.width / (FONT_SIZE * label_width + 22))))
        for tick, box in _compute_ticks(self.x_range, max_intervals).items():
            x, _ = self.to_page_coordinates(tick, 0)
            self._add_frame_line((x, self.bottom), (x, self.bottom + 2.5))
            label = Label((x, self.bottom + 9), box, FONT_SIZE)
            left, _, right, _ = label.bounds
            if left >= 0 and right <= self.width:
                self.foreground.append(label)

    def _add_frame_line(self, *points: Point) -> None:
        self.foreground.append(Polyline(points, GREY, 0.4))

    def to_page_coordinates(self, x: float, y: float) -> Point:
        x_min, x_max = self.x_range
        y_min, y_max = self.y_range
        return (
            self.left + (float(x) - x_min) / (x_max - x_min) * (self.right - self.left),
            self.bottom - (float(y) - y_min) / (y_max - y_min) * (self.bottom - self.top),
        )

    def add_origin_lines(self) -> None:
        if self.x_range[0] < 0 < self.x_range[1]:
            self.add_curve([0, 0], self.y_range, tint_colour(GREY, 0.4), 0.4)
        if self.y_range[0] < 0 < self.y_range[1]:
            self.add_curve(self.x_range, [0, 0], tint_colour(GREY, 0.4), 0.4)

    def add_curve(
        self,
        x: Iterable[float],
        y: Iterable[float],
        stroke: str,
        line_width: float = 1.1,
        dashed: bool = False,
    ) -> None:
        """Add a curve that is interrupted where `y` is NaN or outside the frame."""
        y_min, y_max = self.y_range
        points = zip(map(float, x), map(float, y), strict=True)
        for is_inside, run in groupby(points, lambda point: y_min <= point[1] <= y_max):
            if is_inside and len(path := self._simplify_path(run)) > 1:
                self.shapes.append(Polyline(path, stroke, line_width, dashed))

    def add_region(self, rings: Iterable[Iterable[Point]], fill: str) -> None:
        self.shapes.append(Polygon(tuple(map(self._simplify_path, rings)), fill))

    def add_dot(self, x: float, y: float, stroke: str = BLACK, filled: bool = True) -> None:
        dot = Circle((0, 0), 2.3, stroke, stroke if filled else WHITE, 0.8)
        self.markers.append(dot)
        self.foreground.append(dot._replace(centre=self.to_page_coordinates(x, y)))

    def add_marker(self, x: float, y: float, class_index: int, stroke: str) -> None:
        """Add a point whose shape shows its class, so that colour is not the only difference."""
        self.markers.append(_draw_marker((0, 0), class_index, stroke))
        self.foreground.append(_draw_marker(self.to_page_coordinates(x, y), class_index, stroke))

    def _simplify_path(self, points: Iterable[Point]) -> tuple[Point, ...]:
        """Return `points` in page coordinates, without those that are nearly collinear."""
        path = [complex(*self.to_page_coordinates(x, y)) for x, y in points]
        kept = path[:1]
        skipped = []
        for point, following in pairwise(path[1:]):
            chord = following - kept[-1]
            skipped.append(point)
            if not chord or any(abs(((p - kept[-1]) / chord).imag * chord) > 0.06 for p in skipped):
                kept.append(point)
                skipped = []
        if len(path) > 1:
            kept.append(path[-1])
        return tuple(map(to_point, kept))

    def to_drawing(self, legend: Sequence[tuple[str, int, str]] = ()) -> Drawing:
        """`legend` has the name, index and colour of each class. It goes under the plot."""
        legend_shapes: list[Shape] = []
        x, y = self.left, self.height + 6
        for name, class_index, stroke in legend:
            text = truncate_to_width(name, self.right - self.left - 10, FONT_SIZE)
            label = Label((x + 9, y), text, FONT_SIZE, "left")
            if label.bounds[2] > self.width:
                x, y = self.left, y + 11
                label = label._replace(position=(x + 9, y))
            legend_shapes += [_draw_marker((x + 3, y), class_index, stroke), label]
            x = label.bounds[2] + 9
        captions = (*self.axis_labels, *legend_shapes)
        frame = PlotFrame(
            self.left, self.top, self.right, self.bottom, captions, tuple(self.markers)
        )
        height = y + 6 if legend else self.height
        return Drawing(self.width, height, (*self.shapes, *self.foreground, *legend_shapes), frame)


def _draw_marker(centre: Point, class_index: int, stroke: str) -> Shape:
    corner_count, rotation = _MARKERS[class_index % len(_MARKERS)]
    if not corner_count:
        return Circle(centre, 2.6, stroke, stroke)
    x, y = centre
    angles = (2 * math.pi * (rotation + n / corner_count) for n in range(corner_count))
    ring = tuple((x + 3.8 * math.sin(angle), y - 3.8 * math.cos(angle)) for angle in angles)
    return Polygon((ring,), stroke)


def _shift_shape(shape: Shape, offset: float) -> Shape:
    def shift_point(point: Point) -> Point:
        return point[0] + offset, point[1]

    match shape:
        case Circle(centre):
            return shape._replace(centre=shift_point(centre))
        case Label(position):
            return shape._replace(position=shift_point(position))
        case Polyline(points):
            return shape._replace(points=tuple(map(shift_point, points)))
        case Polygon(rings):
            return shape._replace(rings=tuple(tuple(map(shift_point, ring)) for ring in rings))


def stack_horizontally(drawings: Sequence[Drawing], gap: float = 14) -> Drawing:
    shapes: list[Shape] = []
    offset = 0.0
    for drawing in drawings:
        shapes += (_shift_shape(shape, offset) for shape in drawing.shapes)
        offset += drawing.width + gap
    return Drawing(offset - gap, max(drawing.height for drawing in drawings), tuple(shapes))
