"""A trained network as a formula: its equations, its parameters, and their rounding error."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import product

import numpy as np
from sympy import Expr

from chalknet import limits
from chalknet.interpreter.arbitrary_precision import ValueTable, to_float
from chalknet.ir.axes import get_full_range
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.components.conventions import explain_new_conventions
from chalknet.lessons.components.worked_steps import MAX_FLOAT_RESIDUE, compute_true_values
from chalknet.lessons.document.blocks import Block, Paragraph, Prose
from chalknet.lessons.forward.function_plots import typeset_activation_definitions
from chalknet.lessons.layers.merges import describe_tied_layer
from chalknet.lessons.lesson import Lesson
from chalknet.model.data.classification import get_decision_threshold, is_classifier
from chalknet.model.data.named_values import bind_values, join_values
from chalknet.model.data.values import ExactArray, Floats, to_shortest_fraction
from chalknet.model.model import Model
from chalknet.model.node import Node, count_elements, get_parameter_label
from chalknet.model.structure import is_dense
from chalknet.passes.unroll import unroll_equation, unroll_expression
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.runtime.inference.parameter_rounding import (
    RoundingResult,
    compute_decimal_places,
    predict_rows,
    round_parameters,
)
from chalknet.typesetting.layout.boxes import EQUALS, Box, build_row
from chalknet.typesetting.layout.line_breaking import Statement
from chalknet.typesetting.layout.numerals import (
    PrintedNumber,
    format_exact_number,
    format_rounded_number,
)
from chalknet.typesetting.writers.array_writer import ArrayWriter
from chalknet.typesetting.writers.scalar_writer import return_none

#: The most parameters that are written into the neurons' equations.
MAX_INLINE_PARAMETERS = 150
#: The most parameters that are printed in tables.
MAX_TABULATED_PARAMETERS = 1_500


def _count_values(lesson: Lesson) -> int:
    return sum(values.floats.size for values in lesson.model.require_values().values())


def _prints_parameters(lesson: Lesson) -> bool:
    return _count_values(lesson) <= MAX_TABULATED_PARAMETERS or lesson.options.full


def _inlines_parameters(lesson: Lesson) -> bool:
    """Shared weights would each appear in many equations, so they go in tables."""
    return _count_values(lesson) <= MAX_INLINE_PARAMETERS and lesson.has_only_unitwise_layers


def _get_rounding(lesson: Lesson) -> RoundingResult:
    def compute_rounding() -> RoundingResult:
        limits.UNROLLED_TERMS.enforce(_count_values(lesson))
        is_aligned = not _inlines_parameters(lesson)
        return round_parameters(lesson.model, lesson.options.tolerance, is_aligned)

    return lesson.compute_cached("rounding", compute_rounding, any_bias=True)


def build_formula_section(lesson: Lesson) -> Iterator[Block]:
    model = lesson.model
    if not model.has_all_values:
        return
    yield lesson.join_sentences(
        lesson.wording("formula.text"),
        lesson.wording("formula.inputs") if model.input_scaling_equations else (),
        lesson.wording("formula.outputs") if model.output_scaling_equations else (),
    )
    yield from lesson.display_aligned(lesson.typeset_equations(lesson.forms.single))
    yield from explain_new_conventions(lesson, lesson.forms.single)
    if definitions := typeset_activation_definitions(lesson):
        yield lesson.build_paragraph("formula.activations", count=len(definitions))
        yield from lesson.display_packed(definitions)
    if model.classes and count_elements(model.output) == 1:
        low, high = model.classes
        output = lesson.typeset_expression(model.output[1])
        threshold = lesson.typeset_expression(get_decision_threshold(model))
        yield lesson.build_paragraph(
            "formula.two_classes", low=low, high=high, output=output, cut=threshold
        )
    elif model.classes:
        yield lesson.build_paragraph("formula.classes")


def build_weights_section(lesson: Lesson) -> Iterator[Block]:
    if not lesson.model.has_all_values or not lesson.model.require_values():
        return
    if not _prints_parameters(lesson):
        name = lesson.attach_file("parameters.csv", _format_parameter_csv(lesson.model))
        key = "weights.file" if name else "weights.too_many"
        yield lesson.build_paragraph(key, count=_count_values(lesson), name=name or "")
        return
    rounding = _get_rounding(lesson)
    values = ValueTable(rounding.model.require_values())
    if _inlines_parameters(lesson):
        yield lesson.build_paragraph("weights.lines", figures=rounding.significant_digits)
        yield from _display_inlined_parameters(lesson, values)
    else:
        yield lesson.build_paragraph("weights.tables")
        yield from _build_scaling_tables(lesson, values)
        yield from _build_parameter_tables(lesson, values, rounding.significant_digits)


def _create_uncoloured_writer(lesson: Lesson) -> ArrayWriter:
    """The appendix prints every unit, and only the few in the diagram have a colour."""
    return replace(lesson.create_writer(), colour=return_none)


def _list_entries(tensor: Tensor) -> list[Entry]:
    return [tensor[position] for position in product(*map(get_full_range, tensor.axes))]


def _display_inlined_parameters(lesson: Lesson, values: ValueTable) -> Iterator[Block]:
    stored_tensors = {*lesson.model.parameters, *lesson.model.constants}

    def format_stored_value(entry: Expr) -> PrintedNumber | None:
        resolved = entry.resolve_padding()
        if isinstance(resolved, Entry) and resolved.tensor not in stored_tensors:
            return None
        return format_exact_number(values[entry])

    writer = replace(_create_uncoloured_writer(lesson), value=format_stored_value)
    for equation in lesson.forms.single:
        # The activations are repeated here, since they are what a copy most often misses.
        if equation.tensor.role is Role.ACTIVATION:
            yield from lesson.display_aligned(lesson.typeset_equations([equation]))
        elif equation.tensor.role is not Role.AUGMENTED:
            statements = [writer.typeset_equation(neuron) for neuron in unroll_equation(equation)]
            yield from lesson.display_packed(statements)


def _build_scaling_tables(lesson: Lesson, values: ValueTable) -> Iterator[Block]:
    model = lesson.model
    writer = _create_uncoloured_writer(lesson)
    for scaled in (*model.input_tensors, *model.output_tensors):
        constants = [tensor for tensor in model.constants if tensor.base == scaled]
        if not constants:
            continue
        rows: list[list[Box | Prose]] = []
        for entry in _list_entries(scaled):
            numbers = [format_exact_number(values[c[entry.subscripts]]).to_box() for c in constants]
            rows.append([writer.typeset_expression(entry), *numbers])
        if all(row[1:] == rows[0][1:] for row in rows):
            rows = [[lesson.wording("weights.all"), *rows[0][1:]]]
        header = ["", *map(lesson.typeset_tensor, constants)]
        yield from lesson.build_tables(header, rows, "crr", fold=True)


def _build_parameter_tables(
    lesson: Lesson, values: ValueTable, digit_count: int
) -> Iterator[Block]:
    decimal_places = {
        tensor: max(0, compute_decimal_places(array, digit_count))
        for tensor, array in lesson.model.parameters.items()
        if array
    }

    def typeset_value(entry: Entry) -> Box:
        """Keep the trailing zeros, so that a column's decimal points line up."""
        if not entry.tensor.is_parameter:
            return format_exact_number(values[entry]).to_box()
        count = decimal_places[entry.tensor]
        value = format_exact_number(values[entry]).value
        return PrintedNumber(round(value * 10**count), -count).to_box()

    for node in (node for node in lesson.model.nodes if node.parameter_bindings):
        if node.layer.tied_to:
            yield Paragraph(describe_tied_layer(lesson, node))
        elif is_dense(node):
            yield from _build_dense_table(lesson, node, typeset_value)
        else:
            for _, parameter in node.parameter_bindings:
                yield from _build_array_table(lesson, parameter, typeset_value)


def _build_dense_table(
    lesson: Lesson, node: Node, typeset_value: Callable[[Entry], Box]
) -> Iterator[Block]:
    """Tabulate a dense layer, with a column per unit and a row per input."""
    writer = _create_uncoloured_writer(lesson)
    weights, *biases = node.parameters
    units, inputs = map(get_full_range, weights.axes)
    header = ["", *(writer.typeset_expression(node.equations[0].tensor[i]) for i in units)]
    rows: list[list[Box | Prose]] = [
        [writer.typeset_expression(node.input[j]), *(typeset_value(weights[i, j]) for i in units)]
        for j in inputs
    ]
    for bias in biases:
        rows.append([lesson.wording("weights.bias"), *(typeset_value(bias[i]) for i in units)])
    yield lesson.build_paragraph("weights.layer", layer=lesson.get_layer_number(node))
    yield from lesson.build_tables(header, rows, "c" + "r" * len(units))


def _build_array_table(
    lesson: Lesson, parameter: Tensor, typeset_value: Callable[[Entry], Box]
) -> Iterator[Block]:
    """Tabulate any parameter, with a column per value of its last printed subscript."""
    entry = parameter.get_generic_entry()
    if not parameter.axes:
        value = build_row(EQUALS, typeset_value(entry))
        yield from lesson.display_aligned([Statement(lesson.typeset_expression(entry), value)])
        return
    axis_order = lesson.notation.layout.get_axis_order(parameter)
    *row_indices, column_index = (entry.subscripts[axis] for axis in axis_order)
    columns = get_full_range(column_index.axis)
    writer = _create_uncoloured_writer(lesson)
    writer.assign_index_letters([entry])
    header = [writer.typeset_expression(column_index), *map(str, columns)]
    rows = []
    for position in product(*(get_full_range(index.axis) for index in row_indices)):
        row = unroll_expression(entry, dict(zip(row_indices, position, strict=True)))
        cells = (unroll_expression(row, {column_index: column}) for column in columns)
        rows.append([writer.typeset_expression(row), *map(typeset_value, cells)])
    yield from lesson.build_tables(header, rows, "c" + "r" * len(columns))


def _format_parameter_csv(model: Model) -> bytes:
    labels = {tensor: get_parameter_label(tensor) for tensor in model.parameters}
    for tensor in model.constants:
        side = "input" if tensor.base in model.input_tensors else "output"
        labels[tensor] = f"{side} {tensor.role}" if tensor.base else get_parameter_label(tensor)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["array", "unit", "values"])
    for tensor, label in labels.items():
        floats = np.atleast_1d(model.require_values()[tensor.id].floats)
        rows = floats.reshape(len(floats), -1).tolist()
        writer.writerows([label, unit, *row] for unit, row in enumerate(rows, 1))
    return text.getvalue().encode()


def _round_up_error(error: float) -> PrintedNumber:
    """Round up to two significant digits, so that the bound holds as printed."""
    if not error:
        return PrintedNumber(0, 0)
    exponent = math.floor(math.log10(error)) - 1
    return PrintedNumber(math.ceil(Fraction(error) / Fraction(10) ** exponent), exponent)


def _predict_outputs(lesson: Lesson, model: Model, inputs: list[Floats]) -> Floats:
    """Return a row of outputs per example, recomputing exactly any that may be a float residue."""
    outputs: Floats = predict_rows(model, inputs)
    for row, arrays in enumerate(zip(*inputs, strict=True)):
        if ((outputs[row] != 0) & (abs(outputs[row]) < MAX_FLOAT_RESIDUE)).any():
            x = join_values(model.input_tensors_by_name, list(map(ExactArray.from_data, arrays)))
            bindings = model.require_values() | bind_values(model.input_tensors, x)
            compute_trace = partial(ForwardPass(model).compute_trace, x)
            exact = compute_true_values(lesson, model.equations, bindings, compute_trace)
            values = (
                v for tensor in model.output_tensors for v in exact.list_tensor_values(tensor)
            )
            outputs[row] = list(map(to_float, values))
    return outputs


def build_accuracy_section(lesson: Lesson) -> Iterator[Block]:
    model = lesson.model
    wording = lesson.wording
    if not model.has_all_values or not model.require_values() or not _prints_parameters(lesson):
        return
    rounding = _get_rounding(lesson)
    where_key = "accuracy.data" if model.examples else "accuracy.drawn"
    where = wording(where_key, count=len(rounding.inputs[0]))
    if rounding.max_error:
        error = _round_up_error(rounding.max_error).to_box()
        sentences = [wording("accuracy.text", where=where, error=error)]
    else:
        sentences = [wording("accuracy.exact", where=where)]
    if rounding.output_range:
        output_range = format_rounded_number(to_shortest_fraction(rounding.output_range), 0, 3)
        sentences.append(wording("accuracy.range", range=output_range.to_box()))
    if is_classifier(model):
        sentences.append(wording("accuracy.classes"))
    yield lesson.join_sentences(*sentences)
    output_count = sum(map(count_elements, model.output_tensors))
    if model.examples and model.sizes[0] <= 16 and output_count <= 12:
        yield lesson.build_paragraph("accuracy.test")
        yield from _build_test_case_table(lesson, rounding)


def _build_test_case_table(lesson: Lesson, rounding: RoundingResult) -> Iterator[Block]:
    """Tabulate the first, middle and last example, with the rounded model's outputs."""
    last_index = len(rounding.inputs[0]) - 1
    indices = sorted({round(quantile * last_index) for quantile in (0, 0.5, 1)})
    inputs = [batch[indices] for batch in rounding.inputs]
    input_rows = np.hstack([batch.reshape(len(indices), -1) for batch in inputs])
    model, writer = lesson.model, lesson.create_writer()
    outputs = _predict_outputs(lesson, rounding.model, inputs)
    rows: list[list[Box]] = []
    for tensors, array, format_number in (
        (model.input_tensors, input_rows, format_exact_number),
        (model.output_tensors, outputs, partial(format_rounded_number, decimals=0, significant=6)),
    ):
        entries = (entry for tensor in tensors for entry in _list_entries(tensor))
        for entry, values in zip(entries, array.T.tolist(), strict=True):
            numbers = (format_number(to_shortest_fraction(value)).to_box() for value in values)
            rows.append([writer.typeset_expression(entry), *numbers])
    titles = (lesson.wording("accuracy.example", number=index + 1) for index in indices)
    yield from lesson.build_tables(["", *titles], rows, "c" + "r" * len(indices))
