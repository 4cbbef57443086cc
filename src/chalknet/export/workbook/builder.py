"""A workbook with a formula for each unit, so that editing an input updates the prediction.

Each layer's sheet is a table with a row per unit, or else stacked grids.
"""

from __future__ import annotations

import io
import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np

from chalknet.errors import error_context, import_extra
from chalknet.export.output_files.checksums import PROPERTY_NAME, PROPERTY_PLACEHOLDER
from chalknet.export.workbook.formula_printer import FormulaPrinter
from chalknet.export.workbook.placement import (
    FIRST_ROW,
    Cell,
    Placement,
    Placements,
    format_range,
    place_grids,
    place_in_column,
    place_table_columns,
    place_vector_copies,
)
from chalknet.export.workbook.plan import SheetPlan, WorkbookPlan
from chalknet.export.workbook.sheet import STATUS_CELL, STYLES, Sheet, compute_column_width
from chalknet.ir.equations import Equation
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.lessons.lesson import Lesson
from chalknet.model.data.classification import get_decision_threshold, predict_class
from chalknet.model.data.column_names import (
    build_axis_labels,
    format_grid_title,
    get_input_names,
    get_named_outputs,
    get_output_names,
    get_result_name,
    list_entry_names,
)
from chalknet.model.node import get_parameter_label
from chalknet.model.shapes import format_shape
from chalknet.passes.unroll import enumerate_indices, unroll_expression
from chalknet.verification.artifacts.sample import Sample
from chalknet.verification.artifacts.spreadsheet import Address
from chalknet.verification.artifacts.workbooks import WorkbookCells, verify_workbook
from chalknet.verification.report import Comparison, Report

if TYPE_CHECKING:
    from xlsxwriter import Workbook  # type: ignore[import-untyped]

_FRONT_CAPTION = (
    "Change the yellow cells. The other sheets work out the prediction, layer by layer."
)
_TIE_CAPTION = "A sum within rounding error of a jump counts as on it. The sizes bound that error."
_COLUMN_HEADINGS = {
    Role.PRE_ACTIVATION: "sum z",
    Role.ACTIVATION: "activation a",
    Role.BIAS: "bias",
    Role.SCALED_INPUT: "scaled input",
}
_VALUE_COLUMN_WIDTH = 16


def build_workbook(lesson: Lesson) -> bytes:
    """Return the file's content, after its formulas are recalculated and compared."""
    content, comparison = build_and_compare_workbook(WorkbookPlan(lesson.model))
    Report((comparison,)).raise_on_failure()
    return content


def build_and_compare_workbook(
    plan: WorkbookPlan, sample: Sample | None = None
) -> tuple[bytes, Comparison]:
    xlsxwriter = import_extra("xlsxwriter", "a workbook", "xlsx")
    buffer = io.BytesIO()
    workbook = xlsxwriter.Workbook(buffer, {"in_memory": True})
    # A fixed date, so that the same network gives the same bytes.
    workbook.set_properties({"title": plan.model.title, "created": datetime(2000, 1, 1)})
    workbook.set_custom_property(PROPERTY_NAME, PROPERTY_PLACEHOLDER)
    cells = _WorkbookWriter(workbook, plan).write_sheets()
    workbook.close()
    content = buffer.getvalue()
    sample = sample or Sample.for_model(plan.model)
    return content, verify_workbook(sample, content, cells, plan.initial_values)


class _WorkbookWriter:
    def __init__(self, workbook: Workbook, plan: WorkbookPlan) -> None:
        self._workbook = workbook
        self._plan = plan
        self._model = model = plan.model
        self._formats = {name: workbook.add_format(style) for name, style in STYLES.items()}
        #: The cells of every tensor, by id. The front sheet adds the input's.
        self._placements: dict[str, Placement] = {}
        for sheet in reversed(plan.sheets):  # A tied parameter's values are on its first sheet.
            self._placements |= _place_tensors(sheet)
        self._front_outputs: Placements = {}
        self._class_address: Address | None = None
        self._grid_titles = {t.id: get_parameter_label(t) for t in model.graph.bound_tensors}
        for node in model.nodes:
            tensors = (equation.tensor for equation in node.equations)
            self._grid_titles |= {tensor.id: get_result_name(node, tensor) for tensor in tensors}

    def write_sheets(self) -> WorkbookCells:
        front_sheet = self._write_front_sheet()
        layer_sheets = []
        for sheet_plan in self._plan.sheets:
            with error_context(sheet_plan.name.lower()):
                layer_sheets.append(self._write_layer_sheet(sheet_plan))
        self._write_status_cells(front_sheet, layer_sheets)
        tensors = (*self._model.input_tensors, *(e.tensor for e in self._plan.equations))
        return WorkbookCells(
            {tensor.id: self._placements[tensor.id].list_addresses() for tensor in tensors},
            {key: placement.list_addresses() for key, placement in self._front_outputs.items()},
            self._class_address,
        )

    def _add_sheet(self, name: str, title: str, caption: str) -> Sheet:
        return Sheet(self._workbook.add_worksheet(name), self._formats, title, caption)

    def _write_front_sheet(self) -> Sheet:
        model = self._model
        sheet = self._add_sheet("Predict", model.title or "Neural network", _FRONT_CAPTION)
        tensors = (*model.input_tensors, *model.output_tensors)
        vocabulary_sizes = list(map(model.get_vocabulary_size, model.input_tensors))
        if all(len(tensor.axes) <= 1 for tensor in tensors) and not any(vocabulary_sizes):
            inputs, outputs = self._lay_out_front_table(sheet)
        else:
            inputs, outputs = self._lay_out_front_grids(sheet)
        self._placements |= inputs
        self._front_outputs = outputs
        for (tensor_id, placement), size in zip(inputs.items(), vocabulary_sizes, strict=True):
            sheet.write_numbers(placement, self._plan.initial_values[tensor_id], "input")
            sheet.restrict_inputs(placement, size)
        for tensor_id, placement in outputs.items():
            self._write_copy(sheet, tensor_id, placement, "result")
        return sheet

    def _lay_out_front_table(self, sheet: Sheet) -> tuple[Placements, Placements]:
        """Write the labels and the class, and return the placements of inputs and outputs."""
        model = self._model
        output_names = get_output_names(model)
        inputs = place_in_column(sheet.name, (FIRST_ROW + 1, 1), model.input_tensors)
        outputs = place_in_column(sheet.name, (FIRST_ROW + 1, 4), model.output_tensors)
        sheet.write_name_column((FIRST_ROW, 0), "input", get_input_names(model))
        sheet.write_name_column((FIRST_ROW, 3), "output", output_names)
        for column, texts in ((1, ()), (4, model.classes)):
            sheet.write_text((FIRST_ROW, column), "value", "heading")
            sheet.fit_column(column, texts, _VALUE_COLUMN_WIDTH)
            sheet.fit_column(column + 1, (), 4)
        if model.classes:
            column = 3
            if tuple(output_names) != model.classes:
                column = 6
                sheet.write_name_column((FIRST_ROW, column), "classes", model.classes)
            names = format_range((FIRST_ROW + 1, column), (FIRST_ROW + len(model.classes), column))
            output = outputs[model.output.id]
            self._write_predicted_class(sheet, (output.end_row, 3), output, names)
        return inputs, outputs

    def _lay_out_front_grids(self, sheet: Sheet) -> tuple[Placements, Placements]:
        """Write the labels and the class, and return the placements of inputs and outputs."""
        model = self._model
        named_outputs = get_named_outputs(model)
        is_vector = [len(tensor.axes) for tensor in model.output_tensors] == [1]
        output_names = get_output_names(model) if is_vector else ()
        outputs = place_grids(sheet.name, FIRST_ROW, model.output_tensors)
        for name, tensor in named_outputs.items():
            _write_grid_labels(sheet, tensor, outputs[tensor.id], name, output_names)
        *_, output = outputs.values()
        next_row = output.end_row
        if model.classes:
            names_row = output.origin[0] - 1
            next_row += 2
            if tuple(output_names) != model.classes:
                names_row = next_row
                next_row += 2
                sheet.write_text((names_row, 0), "classes", "corner")
                sheet.write_text_row((names_row, 1), model.classes, "name")
            names = format_range((names_row, 1), (names_row, len(model.classes)))
            self._write_predicted_class(sheet, (output.end_row, 0), output, names)
        inputs = place_grids(sheet.name, next_row, model.input_tensors)
        for name, tensor in model.input_tensors_by_name.items():
            title = name or ("token ids" if model.get_vocabulary_size(tensor) else "input")
            _write_grid_labels(sheet, tensor, inputs[tensor.id], title, model.input_names)
        headings = [*output_names, *model.input_names, *model.classes]
        _fit_grid_columns(sheet, [*model.input_tensors, *model.output_tensors], headings)
        return inputs, outputs

    def _write_predicted_class(
        self, sheet: Sheet, label_cell: Cell, outputs: Placement, names: str
    ) -> None:
        """Select from the range `names`, so that no formula has to quote a user's text."""
        threshold = get_decision_threshold(self._model)
        values = format_range(*outputs.locate_range())
        choice = f"MATCH(MAX({values}),{values},0)"
        if outputs.shape == (1,):
            choice = f"IF({values}>{float(threshold):g},2,1)"
        prediction = self._plan.initial_values[self._model.output.id].tolist()
        name = self._model.classes[predict_class(prediction, threshold)]
        row, column = label_cell
        self._class_address = sheet.name, row, column + 1
        sheet.write_text(label_cell, "class", "corner")
        sheet.write_formula((row, column + 1), f"INDEX({names},{choice})", name, "result")

    def _write_layer_sheet(self, plan: SheetPlan) -> Sheet:
        caption = f"{plan.caption}."
        if any(value.has(*self._plan.tie_margins) for _, value in plan.equations):
            caption += f" {_TIE_CAPTION}"
        sheet = self._add_sheet(plan.name, plan.name, caption)
        placements = _place_tensors(plan)
        copies = place_vector_copies(plan) if plan.is_table else {}
        copies |= {
            key: cells for key, cells in placements.items() if cells != self._placements[key]
        }
        if plan.is_table:
            self._write_table_labels(sheet, plan)
        else:
            for tensor in plan.tensors:
                title = self._get_grid_title(tensor)
                _write_grid_labels(sheet, tensor, placements[tensor.id], title)
            _fit_grid_columns(sheet, plan.tensors)
        for tensor_id, placement in copies.items():
            self._write_copy(sheet, tensor_id, placement, "formula")
        for equation in plan.equations:
            self._write_formulas(sheet, equation, copies)
        for tensor in plan.stored_tensors:
            if tensor.id not in copies:
                values = self._plan.initial_values[tensor.id]
                sheet.write_numbers(placements[tensor.id], values, "parameter")
        return sheet

    def _write_table_labels(self, sheet: Sheet, plan: SheetPlan) -> None:
        heading_row = FIRST_ROW + len(plan.weighted_vectors)
        sheet.write_name_column((heading_row, 0), "unit", self._get_unit_names(plan.tensors[0]))
        sheet.worksheet.freeze_panes(heading_row + 1, 1)
        headings = [_get_column_heading(tensor) for tensor in plan.tensors if len(tensor.axes) == 1]
        for row, vector in enumerate(plan.weighted_vectors, FIRST_ROW):
            label = "size of input" if vector.role is Role.ERROR_BOUND else "input"
            sheet.write_text((row, len(headings)), label, "annotation")
        if plan.weighted_vectors:
            input_names = self._get_unit_names(plan.weighted_vectors[0])
            headings += [f"weight of {name}" for name in input_names]
            if len(input_names) <= 10:
                sheet.worksheet.fit_to_pages(1, 0)
        sheet.write_text_row((heading_row, 1), headings, "heading")
        for column, heading in enumerate(headings, 1):
            sheet.fit_column(column, [heading], _VALUE_COLUMN_WIDTH)

    def _get_unit_names(self, vector: Tensor) -> Sequence[str]:
        model = self._model
        if vector.symbol and vector in model.input_tensors:
            return list_entry_names({vector.symbol: vector})
        is_input = vector.role in (Role.INPUT, Role.SCALED_INPUT)
        if is_input and vector.axes == model.input_tensors[0].axes:
            return get_input_names(model)
        for node, (name, output) in zip(
            model.graph.output_nodes, get_named_outputs(model).items(), strict=True
        ):
            if vector.shape == output.shape and vector.layer in (None, node.number):
                has_others = len(model.output_tensors) > 1
                return list_entry_names({name: output}) if has_others else get_output_names(model)
        return [f"unit {number}" for number in range(1, vector.shape[0] + 1)]

    def _get_grid_title(self, tensor: Tensor) -> str:
        if tensor.role is Role.ERROR_BOUND:
            return f"size of {self._get_grid_title(tensor.root)}"
        return self._grid_titles.get(tensor.id) or _get_column_heading(tensor)

    def _write_copy(self, sheet: Sheet, tensor_id: str, copy: Placement, style: str) -> None:
        """Fill `copy` with references to the cells of a tensor."""
        source = self._placements[tensor_id]
        for offsets, value in np.ndenumerate(self._plan.initial_values[tensor_id]):
            reference = source.format_reference(offsets, offsets, sheet.name, is_absolute=False)
            sheet.write_formula(copy.locate_cell(offsets), reference, value, style)

    def _write_formulas(
        self, sheet: Sheet, equation: Equation, copies: dict[str, Placement]
    ) -> None:
        placement = self._placements[equation.tensor.id]
        values = self._plan.initial_values[equation.tensor.id]
        printer = FormulaPrinter(
            sheet.name,
            self._placements,
            summand_placements=self._placements | copies,
            tie_margins=self._plan.tie_margins,
            # The index that runs down a grid, or the only index.
            fill_index=next(iter(equation.indices[-2:]), None),
        )
        for index_values in enumerate_indices(equation):
            offsets = unroll_expression(equation.target, index_values).offsets
            formula = printer.bind_indices(index_values).doprint(equation.value)
            sheet.write_formula(placement.locate_cell(offsets), formula, values[offsets])

    def _write_status_cells(self, front_sheet: Sheet, layer_sheets: Sequence[Sheet]) -> None:
        """Chain the status cells from the inputs through each layer, and back to the front sheet.

        Spreadsheets read an empty cell as 0, and `SUM` and `MAX` skip text, without an error.
        """
        sizes = dict.fromkeys(map(self._model.get_vocabulary_size, self._model.input_tensors))
        expected = " or ".join(f"an id from 0 to {n - 1}" if n else "a number" for n in sizes)
        previous_cell = None
        for sheet in layer_sheets:
            status = sheet.format_status("a blue cell is empty or not a number", '""')
            if previous_cell:
                status = f'IF({previous_cell}="",{status},{previous_cell})'
            else:
                cause = f"a yellow cell is empty or not {expected}"
                status = front_sheet.format_status(cause, status)
            sheet.write_status(status)
            previous_cell = f"'{sheet.name}'!{STATUS_CELL}"
        front_sheet.write_status(f'IF({previous_cell}="","",{previous_cell})')


def _place_tensors(sheet: SheetPlan) -> Placements:
    if sheet.is_table:
        return place_table_columns(sheet)
    return place_grids(sheet.name, FIRST_ROW, sheet.tensors)


def _get_column_heading(tensor: Tensor) -> str:
    if tensor.role is Role.ERROR_BOUND:
        return f"size of {tensor.root.stem}"
    return _COLUMN_HEADINGS.get(tensor.role, tensor.stem)


def _write_grid_labels(
    sheet: Sheet, tensor: Tensor, placement: Placement, title: str, headings: Sequence[str] = ()
) -> None:
    """`headings` replaces the default labels of the last axis."""
    shape = format_shape(tensor.shape or [1])
    sheet.write_text((placement.origin[0] - 2, 0), f"{title} ({shape})", "subtitle")
    labels = build_axis_labels(tensor) or [["value"]]
    row_names = labels[-2] if len(labels) > 1 else ["value"]
    for grid_offsets in np.ndindex(placement.shape[:-2]):
        heading_row = placement.locate_cell(grid_offsets)[0] - 1
        grid_title = format_grid_title(labels, grid_offsets)
        sheet.write_name_column((heading_row, 0), grid_title, row_names)
        sheet.write_text_row((heading_row, 1), headings or labels[-1], "heading")


def _fit_grid_columns(
    sheet: Sheet, tensors: Iterable[Tensor], headings: Sequence[str] = ()
) -> None:
    column_count = max(math.prod(tensor.shape[-1:]) for tensor in tensors)
    sheet.worksheet.set_column(0, 0, 20)
    sheet.worksheet.set_column(1, max(2, column_count), compute_column_width(headings, 14))
    if column_count <= 30:
        sheet.worksheet.fit_to_pages(1, 0)
