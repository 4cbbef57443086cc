"""A workbook's formulas, as written into its cells, against the network's trace."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from chalknet.model.data.classification import get_decision_threshold, predict_class
from chalknet.model.data.named_values import join_values
from chalknet.model.model import Model
from chalknet.verification.artifacts.cell_formulas import Value
from chalknet.verification.artifacts.sample import (
    ArtifactError,
    NamedArrays,
    Sample,
    is_comparable_row,
)
from chalknet.verification.artifacts.spreadsheet import Address, Spreadsheet
from chalknet.verification.report import Comparison

_MAX_TYPED_ROWS = 2


class WorkbookCells(NamedTuple):
    """The addresses of each tensor's entries, by tensor id and in row-major order."""

    #: The inputs, and every computed tensor on its layer's sheet.
    tensors: Mapping[str, list[Address]]
    #: The outputs on the front sheet.
    outputs: Mapping[str, list[Address]]
    predicted_class: Address | None


def verify_workbook(
    sample: Sample, content: bytes, cells: WorkbookCells, initial_values: NamedArrays
) -> Comparison:
    """Compare the stored results, their recalculation, and that for the sample's first rows.

    `initial_values` has the inputs that the workbook opens with, by tensor id.
    """
    model = sample.model
    typed_rows = list(map(sample.get_row, range(min(_MAX_TYPED_ROWS, sample.row_count))))
    initial_row = [initial_values[tensor.id] for tensor in model.input_tensors]
    initial_rows = [initial_row] * 2 if is_comparable_row(sample.forward, initial_row) else []
    cases = Sample.from_rows(sample.forward, [*initial_rows, *typed_rows], sample.scope)
    computed_ids = [e.tensor.id for e in model.equations if e.tensor.id in cells.tensors]
    addresses = {key: cells.tensors[key] for key in computed_ids}
    addresses |= {f"the front sheet's {key}": value for key, value in cells.outputs.items()}

    def compute_expected(reference: Sample) -> NamedArrays:
        trace = reference.forward.compute_trace(
            join_values(model.input_tensors_by_name, reference.inputs)
        )
        return {
            name: trace[key].reshape(cases.row_count, -1)
            for name, key in zip(addresses, (*computed_ids, *cells.outputs), strict=True)
            if key in trace
        }

    def recalculate_workbook() -> NamedArrays:
        spreadsheet = Spreadsheet(content)
        states = [spreadsheet.stored_values, spreadsheet.recalculate_cells({})]
        del states[len(initial_rows) :]
        for row in typed_rows:
            changes: dict[Address, float] = {}
            for tensor, x in zip(model.input_tensors, row, strict=True):
                changes |= zip(cells.tensors[tensor.id], x.ravel().tolist(), strict=True)
            states.append(spreadsheet.recalculate_cells(changes))
        for state in states:
            _verify_predicted_class(model, cells, state)
        return {
            name: np.array([list(map(state.get, addresses[name])) for state in states])
            for name in compute_expected(cases)
        }

    return cases.compare_results("the workbook's formulas", recalculate_workbook, compute_expected)


def _verify_predicted_class(
    model: Model, cells: WorkbookCells, values: Mapping[Address, Value]
) -> None:
    """Judge the class by the workbook's own outputs, since rounding may decide a tie."""
    if cells.predicted_class is None:
        return
    outputs = [values[address] for address in cells.outputs[model.output.id]]
    index = predict_class(outputs, float(get_decision_threshold(model)))
    actual, expected = values.get(cells.predicted_class), model.classes[index]
    if str(actual).strip() != expected.strip():
        raise ArtifactError(f"the predicted class is {actual!r}, not {expected!r}")
