"""The sections with plots: the activations, the decision boundary, and a sum of steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import cast

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, exp, tanh

from chalknet.figures.plots import Plot, compute_axis_range, stack_horizontally
from chalknet.figures.shapes import BLACK, GREY, Drawing, get_palette_colour, tint_colour
from chalknet.interpreter.arbitrary_precision import UndefinedValueError, get_interpreter
from chalknet.ir.functions import Function, Z, collect_functions
from chalknet.ir.tensors import Tensor
from chalknet.lessons.document.blocks import Block, Figure
from chalknet.lessons.forward.architecture_overview import get_stroke_colour
from chalknet.lessons.forward.worked_example import typeset_with_parameters
from chalknet.lessons.lesson import Lesson
from chalknet.model.data.classification import get_decision_threshold, is_classifier, predict_class
from chalknet.model.layers.activation import Activation
from chalknet.model.model import Model
from chalknet.model.node import count_elements, find_softmax_nodes
from chalknet.passes.textbook.closed_form import build_closed_form
from chalknet.passes.unroll import unroll_at
from chalknet.runtime.execution.executor import Executor
from chalknet.typesetting.layout.boxes import EQUALS, Box, Numeral, build_row
from chalknet.typesetting.layout.line_breaking import Statement

FloatArray = NDArray[np.float64]
#: Each polygon's points, and the offsets at which its outline and its holes start.
_Polygons = tuple[list[FloatArray], list[NDArray[np.uint32]]]
#: These rise from 0 to 1, and pass the decision threshold where their argument is 0.
_STEP_LIKE_FUNCTIONS = ("sigmoid", "step", "threshold")


def list_elementwise_functions(lesson: Lesson) -> list[Function]:
    """Return the elementwise functions that the model calls, directly or in a kernel."""
    functions = (f for e in lesson.model.equations for f in collect_functions(e.value))
    return [f for f in dict.fromkeys(functions) if not f.is_vector_valued and not f.stops_gradient]


def typeset_activation_definitions(lesson: Lesson) -> list[Statement]:
    """Return σ(z) = 1 / (1 + e⁻ᶻ), and the like, for each elementwise activation."""
    return [
        Statement(
            lesson.typeset_expression(function(Z)),
            build_row(EQUALS, lesson.typeset_expression(_get_defining_formula(function))),
        )
        for function in list_elementwise_functions(lesson)
    ]


def _get_defining_formula(function: Function) -> Expr:
    formula: Expr = function.formula
    # tanh(z) = tanh(z) would define nothing.
    return formula.rewrite(exp) if formula == tanh(Z) else formula


def _compute_floats(model: Model, x: FloatArray, *tensors: Tensor) -> list[FloatArray]:
    """Return `tensors` at the batch `x`, with NaN where undefined and without resolving ties."""
    ids = [tensor.id for tensor in tensors]
    with np.errstate(all="ignore"):
        results = Executor(model.equations, model.require_values())({model.input.id: x}, ids)
    return [results[tensor_id] for tensor_id in ids]


def build_activations_section(lesson: Lesson) -> Iterator[Block]:
    if functions := list_elementwise_functions(lesson):
        yield lesson.build_paragraph("activations.text", count=len(functions))
        yield from lesson.display_packed(typeset_activation_definitions(lesson))
        plots_per_row = max(1, int(lesson.page.width // 165))
        drawings = [_plot_activation(lesson, function) for function in functions]
        description = lesson.wording.text("activations.description")
        for start in range(0, len(drawings), plots_per_row):
            yield Figure(stack_horizontally(drawings[start : start + plots_per_row]), description)
    for node in find_softmax_nodes(lesson.model.nodes):
        yield lesson.build_paragraph(f"activations.{node.activation.name}")
        yield from lesson.display_equations(node.equations[-1:])


def _plot_activation(lesson: Lesson, function: Function) -> Drawing:
    breakpoints = [float(point) for point in function.breakpoints]
    radius = max([4.0, *(1.5 * abs(point) for point in breakpoints)])
    neighbours = [point + side * radius * 1e-9 for point in breakpoints for side in (-1, 1)]
    z = np.sort([*np.linspace(-radius, radius, 160), *(neighbours or [0.0])])
    model = Model(inputs=1, layers=(Activation(function),))
    a = _compute_floats(model, z[:, None], model.output)[0][:, 0]
    labels = lesson.typeset_expression(Z), lesson.typeset_expression(function(Z))
    plot = Plot((-radius, radius), compute_axis_range(a), (150, 105), *labels)
    plot.add_origin_lines()
    colour = get_stroke_colour(lesson)
    jumps = np.searchsorted(z, [float(point) for point in function.discontinuities])
    plot.add_curve(np.insert(z, jumps, np.nan), np.insert(a, jumps, np.nan), colour)
    interpreter = get_interpreter()
    for point, index in zip(function.discontinuities, jumps, strict=True):
        for limit in filter(np.isfinite, a[index - 1 : index + 1]):
            plot.add_dot(float(point), limit, colour, filled=False)
        with suppress(UndefinedValueError):
            argument = interpreter.evaluate_expression(point, {}.__getitem__)
            value = interpreter.evaluate_formula(function.formula, argument)
            plot.add_dot(float(point), float(value), colour)
    return plot.to_drawing()


def _label_input(lesson: Lesson, index: int) -> Box | str:
    names = lesson.model.input_names
    return names[index - 1] if names else lesson.typeset_expression(lesson.model.input[index])


def get_decision_variable(model: Model) -> tuple[Tensor, float]:
    """Return the tensor whose largest entry is the class, and the threshold for a single entry."""
    function = model.nodes[-1].activation
    threshold = get_decision_threshold(model)
    decides_at_zero = (
        function.is_vector_valued
        or function.name in _STEP_LIKE_FUNCTIONS
        or (function.name in ("tanh", "sign") and threshold == 0)
    )
    if decides_at_zero and not model.output_scaling_equations:
        # The activation's argument is continuous across the boundary, which contours need.
        return model.nodes[-1].equations[-1].operands[0], 0.0
    return model.output, float(threshold)


def _compute_class_scores(model: Model, x: FloatArray) -> FloatArray:
    """Return a column for each class, which is the largest where that class is predicted."""
    tensor, threshold = get_decision_variable(model)
    values = x if tensor == model.input else _compute_floats(model, x, tensor)[0]
    if values.shape[1] > 1:
        return values
    margin = values - threshold
    return np.hstack([-margin, margin])


def _has_decision_plane(lesson: Lesson) -> bool:
    model = lesson.model
    if len(model.input_tensors) > 1 or len(model.output_tensors) > 1:
        return False
    has_two_inputs = model.input.shape == (2,) and not model.vocabulary_size
    if not (has_two_inputs and lesson.is_unitwise_layer(len(model.nodes)) and model.has_all_values):
        return False
    return is_classifier(model) and count_elements(model.output) <= 8


def _add_class_regions(
    lesson: Lesson, plot: Plot, x: FloatArray, y: FloatArray, scores: FloatArray
) -> int:
    """Shade and outline the region of each class, and return how many regions are not empty."""
    import contourpy

    outlines: list[FloatArray] = []
    region_count = 0
    for index in range(scores.shape[1]):
        margin = scores[:, index] - np.delete(scores, index, 1).max(axis=1)
        contours = contourpy.contour_generator(
            x, y, margin.reshape(len(y), len(x)), line_type="Separate", fill_type="OuterOffset"
        )
        if lesson.options.colour:
            fill = tint_colour(get_palette_colour(index), 0.16)
        else:
            fill = tint_colour(BLACK, 0.06 * index)
        polygons, ring_offsets = cast(_Polygons, contours.filled(0, np.inf))
        for points, offsets in zip(polygons, ring_offsets, strict=True):
            plot.add_region(np.split(points, offsets[1:-1]), fill)
        region_count += bool(polygons)
        if index:  # The other classes' outlines already enclose the first class.
            outlines += cast(list[FloatArray], contours.lines(0))
    for outline in outlines:
        plot.add_curve(outline[:, 0], np.clip(outline[:, 1], y[0], y[-1]), BLACK, 0.9)
    return region_count


def _list_class_labels(lesson: Lesson) -> Sequence[str]:
    model = lesson.model
    if model.classes:
        return model.classes
    names = [str(index) for index in range(max(2, count_elements(model.output)))]
    if count_elements(model.output) == 1 and not get_decision_threshold(model):
        names[0] = "−1"
    return [lesson.wording.text("boundary.class", name=name) for name in names]


def build_boundary_section(lesson: Lesson) -> Iterator[Block]:
    model, wording = lesson.model, lesson.wording
    if not _has_decision_plane(lesson):
        return
    points = np.array([example.only_input.floats for example in model.examples]).reshape(-1, 2)
    x_range, y_range = (
        compute_axis_range(column, 0.3) if len(points) > 1 else compute_axis_range([*column, -3, 3])
        for column in points.T
    )
    x, y = np.linspace(*x_range, 141), np.linspace(*y_range, 141)
    scores = _compute_class_scores(model, np.stack(np.meshgrid(x, y), -1).reshape(-1, 2))
    side = min(215, lesson.page.height - 28)
    plot = Plot(
        x_range, y_range, (side + 15, side), _label_input(lesson, 1), _label_input(lesson, 2)
    )
    region_count = _add_class_regions(lesson, plot, x, y, scores)
    for example, (x1, x2) in zip(model.examples, points[:300], strict=False):
        if example.y is None:
            plot.add_dot(x1, x2, filled=False)
        else:
            index = predict_class(example.y.floats.tolist(), get_decision_threshold(model))
            plot.add_marker(x1, x2, index, get_stroke_colour(lesson, index))
    is_one_neuron = len(lesson.dense_nodes) == len(model.nodes) == model.sizes[-1] == 1
    is_linear = is_one_neuron and model.layers[0].function.name in (*_STEP_LIKE_FUNCTIONS, "sign")
    yield lesson.join_sentences(
        wording("boundary.text" if region_count > 1 else "boundary.none"),
        wording("boundary.examples") if model.labelled_examples else (),
        wording("boundary.straight") if is_linear else (),
    )
    if is_linear:
        z = build_closed_form((*model.input_scaling_equations, model.nodes[0].equations[0]))
        left, right, *_ = typeset_with_parameters(lesson, unroll_at(z, {z.indices[0]: 1}))
        yield from lesson.display_aligned([Statement(left, build_row(right, EQUALS, Numeral("0")))])
    labels = enumerate(_list_class_labels(lesson))
    legend = [(label, index, get_stroke_colour(lesson, index)) for index, label in labels]
    yield Figure(plot.to_drawing(legend), wording.text("boundary.description"))


def _compute_transition_range(model: Model) -> tuple[float, float]:
    """Return a range of the single input that covers the examples and the units' transitions."""
    values = model.require_values()
    weights, *bias = (values[tensor.id].floats.ravel() for tensor in model.nodes[0].parameters)
    biases = bias[0] if bias else 0 * weights
    is_active = weights != 0
    centres = -biases[is_active] / weights[is_active]
    points = [
        *np.percentile([*centres, 0], [5, 95]),
        *(e.only_input.floats[0] for e in model.examples),
    ]
    if is_active.any():
        width = np.median(3 / abs(weights[is_active]))
        points += [np.median(centres) - width, np.median(centres) + width]
    return compute_axis_range(points, 0.2)


def build_steps_section(lesson: Lesson) -> Iterator[Block]:
    """With one input, each hidden unit adds one shifted and scaled copy of its activation."""
    model = lesson.model
    if not len(lesson.dense_nodes) == len(model.nodes) == 2 or not model.has_all_values:
        return
    if not lesson.topology.is_dense_chain:
        return
    hidden, last = model.nodes
    function = hidden.activation
    is_scalar_map = model.sizes[0] == model.sizes[2] == 1 and not model.input_scaling_equations
    if not is_scalar_map or function.is_vector_valued or function.name == "identity":
        return
    x_range = _compute_transition_range(model)
    x = np.linspace(*x_range, 241)
    output_sum = last.equations[0]
    activations, totals = _compute_floats(model, x[:, None], hidden.output, output_sum.tensor)
    terms = (activations * model.require_values()[last.parameters[0].id].floats[0]).T[:24]
    plot = Plot(
        x_range,
        compute_axis_range([*terms.ravel(), *totals.ravel()]),
        (min(300, lesson.page.width - 2), min(170, lesson.page.height - 15)),
        _label_input(lesson, 1),
        lesson.typeset_expression(output_sum.tensor[1]),
    )
    plot.add_origin_lines()
    for unit, term in enumerate(terms, 1):
        index = lesson.get_entry_colour(hidden.output[unit])
        colour = GREY if index is None else get_palette_colour(index)
        plot.add_curve(x, term, colour, 0.7, dashed=True)
    plot.add_curve(x, totals[:, 0], BLACK, 1.3)
    yield lesson.build_paragraph("steps.text", g=lesson.typeset_function(function))
    closed_form = build_closed_form((*hidden.equations, output_sum))
    unrolled = unroll_at(closed_form, {closed_form.indices[0]: 1}, lesson.get_visible_indices)
    yield from lesson.display_aligned([typeset_with_parameters(lesson, unrolled)])
    yield Figure(plot.to_drawing(), lesson.wording.text("steps.description"))


def plot_loss_curve(lesson: Lesson, costs: Sequence[float]) -> Figure:
    stride = max(1, len(costs) // 600)
    steps = [*range(0, len(costs) - 1, stride), len(costs) - 1]
    names = lesson.wording.text("training.step"), lesson.wording.text("training.loss")
    plot = Plot((0, max(1, steps[-1])), (0, 1.05 * max(costs) or 1), (300, 180), *names)
    plot.add_curve(steps, [costs[step] for step in steps], get_palette_colour(0))
    return Figure(plot.to_drawing(), lesson.wording.text("training.description"))
