"""Figures in which data flows from left to right: tensors and layers, a block, a recurrence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from chalknet.figures.shapes import (
    BLACK,
    GREY,
    WHITE,
    Circle,
    Drawing,
    Label,
    LabelContent,
    Polyline,
    Shape,
    draw_arrow,
    draw_rectangle,
    measure_label_width,
    tint_colour,
)
from chalknet.typesetting.layout.boxes import HORIZONTAL_ELLIPSIS, PLUS, Box
from chalknet.typesetting.layout.metrics import measure_text_width, measure_width


class TensorGlyph(NamedTuple):
    """A tensor drawn as a stack of rectangles. One with no slices is drawn as an ellipsis."""

    slice_count: int
    height: float
    width: float
    captions: Sequence[LabelContent]
    #: The labels of the incoming arrow: one above it, and up to two below.
    arrow_labels: Sequence[LabelContent] = ()


def draw_tensor_flow(glyphs: Sequence[TensorGlyph], max_width: float, colour: str) -> Drawing:
    """Draw `glyphs` joined by arrows, on as many lines as they need."""
    caption_size = 8.0
    arrow_label_size = 7.2
    line_height = 78.0
    shapes: list[Shape] = []
    x = y = total_width = 0.0
    for index, glyph in enumerate(glyphs):
        stack_width = glyph.width + 3 * max(0, glyph.slice_count - 1)
        caption_widths = (caption_size * measure_label_width(caption) for caption in glyph.captions)
        width = max([stack_width, *caption_widths]) + 2
        margin = (width - stack_width) / 2
        label_widths = (arrow_label_size * measure_label_width(text) for text in glyph.arrow_labels)
        gap = max([12, *(label_width - margin for label_width in label_widths)]) + 8 if index else 0
        if x + gap + width > max_width:
            x = 0.0
            y += line_height
        centre_x, centre_y = x + gap + width / 2, y + 24
        if gap:
            start, end = x + 1, centre_x - stack_width / 2 - 3
            shapes += draw_arrow((start, centre_y), (end, centre_y), GREY, 0.6)
            for offset, text in zip((-7, 8, 17), glyph.arrow_labels, strict=False):
                shapes.append(Label(((start + end) / 2, centre_y + offset), text, arrow_label_size))
        fill = tint_colour(colour, 0.12)
        for depth in reversed(range(glyph.slice_count)):
            shift = 3 * (depth - (glyph.slice_count - 1) / 2)
            top_left = centre_x - glyph.width / 2 + shift, centre_y - glyph.height / 2 - shift
            shapes += draw_rectangle(top_left, glyph.width, glyph.height, colour, fill, 0.6)
        if not glyph.slice_count:
            shapes.append(Label((centre_x, centre_y), HORIZONTAL_ELLIPSIS, 10))
        for line, caption in enumerate(glyph.captions):
            position = centre_x, y + 55 + 11 * line
            shapes.append(Label(position, caption, caption_size, colour=GREY if line else BLACK))
        x += gap + width
        total_width = max(total_width, x)
    return Drawing(total_width, y + line_height - 4, tuple(shapes))


def draw_block_diagram(
    ends: tuple[Box, Box],
    steps: Sequence[str | None],
    skips: Sequence[tuple[int, int]],
    max_width: float,
) -> Drawing:
    """Draw `steps` in a row between the input and output `ends`, with ⊕ for None.

    A skip connection (start, end) forks before `steps[start]` and joins at `steps[end]`.
    """
    step_widths = [measure_text_width(step) + 1.2 if step else 1.6 for step in steps]
    width_em = sum(step_widths) + 2.4 * (len(steps) + 1) + sum(map(measure_width, ends)) + 1
    em = min(9.0, max_width / width_em)
    arrow_length = 2.4 * em
    x, y = em * (measure_width(ends[0]) + 0.3), 3.6 * em
    shapes: list[Shape] = [Label((0, y), ends[0], em, "left")]
    forks, centres = [], []
    for step, step_width in zip(steps, step_widths, strict=True):
        shapes += draw_arrow((x, y), (x + arrow_length, y), BLACK, 0.6)
        forks.append(x + 0.35 * arrow_length)
        x += arrow_length
        width = em * step_width
        centres.append(x + width / 2)
        if step is None:
            shapes.append(Circle((centres[-1], y), width / 2))
        else:
            fill = tint_colour(GREY, 0.1)
            shapes += draw_rectangle((x, y - 1.1 * em), width, 2.2 * em, BLACK, fill, 0.6)
        shapes.append(Label((centres[-1], y), step or PLUS, em))
        x += width
    shapes += draw_arrow((x, y), (x + arrow_length, y), BLACK, 0.6)
    x += arrow_length
    for start, end in skips:
        fork = forks[start], y
        corners = (forks[start], 0.6 * em), (centres[end], 0.6 * em)
        shapes += [Circle(fork, 1.1, BLACK, BLACK), Polyline((fork, *corners), BLACK, 0.6)]
        shapes += draw_arrow(corners[1], (centres[end], y - 0.8 * em), BLACK, 0.6)
    shapes.append(Label((x + 0.3 * em, y), ends[1], em, "left"))
    return Drawing(x + em * (measure_width(ends[1]) + 0.5), y + 1.4 * em, tuple(shapes))


class TimeStep(NamedTuple):
    """One step of a recurrence: its input, and its new states. The last state is its output."""

    input: Box
    states: Sequence[Box]


def draw_unrolled_recurrence(
    name: str,
    initial_states: Sequence[Box],
    steps: Sequence[TimeStep | None],
    max_width: float,
    colour: str,
) -> Drawing:
    """Draw a cell called `name` for each of `steps`, and an ellipsis for None."""
    state_labels = [*initial_states, *(state for step in steps if step for state in step.states)]
    gap = 9.0 * max(map(measure_width, state_labels)) + 16
    cell_width = min(
        46.0, max(8 * measure_text_width(name) + 6, (max_width - gap) / len(steps) - gap)
    )
    scale = min(1.0, max_width / (gap + len(steps) * (cell_width + gap)))
    font_size = 9.0 * scale
    gap *= scale
    cell_width *= scale
    state_count = len(initial_states)
    top = 32.0
    cell_height = 22.0 + 14 * (state_count - 1)
    bottom = top + cell_height
    centre_y = top + cell_height / 2
    state_ys = [centre_y + 18 * (index - (state_count - 1) / 2) for index in range(state_count)]

    def draw_state_arrows(x: float, states: Sequence[Box]) -> list[Shape]:
        drawn = [part for y in state_ys for part in draw_arrow((x, y), (x + gap, y), colour, 0.8)]
        for y, state in zip(state_ys, states, strict=False):
            drawn.append(Label((x + gap / 2 - 1, y - 7), state, font_size))
        return drawn

    shapes = draw_state_arrows(0, initial_states)
    x = gap
    for step in steps:
        centre_x = x + cell_width / 2
        if step is None:
            shapes.append(Label((centre_x, centre_y), HORIZONTAL_ELLIPSIS, font_size))
            shapes += draw_state_arrows(x + cell_width, ())
        else:
            shapes += draw_rectangle((x, top), cell_width, cell_height, BLACK, WHITE, 0.7)
            shapes.append(Label((centre_x, centre_y), name, 8 * scale))
            shapes += draw_arrow((centre_x, bottom + 17), (centre_x, bottom), BLACK, 0.6)
            shapes += draw_arrow((centre_x, top), (centre_x, top - 17), BLACK, 0.6)
            shapes.append(Label((centre_x, bottom + 25), step.input, font_size))
            shapes.append(Label((centre_x, top - 25), step.states[-1], font_size))
            if step is not steps[-1]:
                shapes += draw_state_arrows(x + cell_width, step.states)
        x += cell_width + gap
    return Drawing(x - gap + 2, bottom + 33, tuple(shapes))
