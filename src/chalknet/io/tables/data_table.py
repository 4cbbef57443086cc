"""A data file's rows as a network's inputs and targets, read in chunks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from chalknet.errors import ChalknetError, error_context, format_count, quote_value
from chalknet.io.tables.class_labels import encode_class_labels
from chalknet.io.tables.columns import (
    ColumnResolver,
    count_entries,
    format_name_list,
    get_row_shape,
    group_target_columns,
    list_input_headings,
    list_target_layouts,
    normalize_name,
    split_columns,
)
from chalknet.io.tables.headers import (
    Row,
    TableStart,
    count_nonempty_cells,
    detect_table_start,
    resize_row,
    validate_head,
)
from chalknet.io.tables.number_parsing import (
    InvalidCellError,
    NumberParser,
    parse_number_candidates,
)
from chalknet.io.tables.row_sources import Column, RowSource, TableOptions, open_row_source
from chalknet.io.tables.summary_rows import reject_summary_rows
from chalknet.ir.tensors import Tensor
from chalknet.model.data.column_names import list_entry_names
from chalknet.model.data.examples import validate_token_ids
from chalknet.model.data.named_values import NamedValues, join_values, list_values
from chalknet.model.data.values import Floats
from chalknet.model.model import Model
from chalknet.model.node import count_elements

#: How many rows the header and the columns are detected from.
SAMPLE_ROW_COUNT = 60
CELLS_PER_CHUNK = 1 << 15

TargetRequirement = Literal["ignored", "optional", "required"]


class RowChunk(NamedTuple):
    #: From 1, as in a spreadsheet.
    row_numbers: Sequence[int]
    #: Every column of the file.
    columns: Sequence[Column]
    x: NamedValues[Floats]
    y: NamedValues[Floats] | None


@contextmanager
def open_data_table(
    path: Path, model: Model, options: TableOptions, target_requirement: TargetRequirement
) -> Iterator[DataTable]:
    with error_context(path):
        source = open_row_source(path, options, get_row_shape(model))
    with closing(source.rows):
        yield DataTable(path, source, model, options, target_requirement)


class DataTable:
    """An iterable of `RowChunk`s that can be consumed once."""

    def __init__(
        self,
        path: Path,
        source: RowSource,
        model: Model,
        options: TableOptions,
        target_requirement: TargetRequirement,
    ) -> None:
        self.source = source
        self.model = model
        self.target_requirement = target_requirement
        self.location = f"{path}, sheet {quote_value(source.sheet)}" if source.sheet else str(path)
        #: What was inferred without an option, to report to the user.
        self.assumptions = list(source.assumptions)
        self.number_parser = NumberParser(options.decimal, source.separator)
        with error_context(self.location), source.add_option_hint():
            self._read_head(options.header_row)
            selection = options.target_column
            explicit_targets = self.columns.parse_selection(selection) if selection else []
            self.input_columns = self._select_inputs(options.columns, explicit_targets)
            self._target_groups = self._select_targets(explicit_targets)
        self.target_columns = [index for group in self._target_groups for index in group]

    def describe_assumptions(self) -> str:
        return f"{self.location}: {'; '.join(self.assumptions)}."

    def _read_head(self, header_row: int | None) -> None:
        """Read the first rows, and detect the header and the numeric columns from them."""
        head = list(islice(self.source.rows, SAMPLE_ROW_COUNT + max(0, header_row or 0)))
        validate_head(head, header_row if self.source.array is None else None, "example")
        self.start = TableStart(None, 0)
        if self.source.array is None:
            self.start = detect_table_start(head, list_input_headings(self.model), header_row)
        header_index, data_index = self.start
        self._buffered_rows = head[data_index:]
        sample = list(filter(count_nonempty_cells, self._buffered_rows))
        if not sample:
            raise ChalknetError("there are no rows below the header. Give one example per row.")
        first = data_index if header_index is None else header_index
        if skipped := sum(count_nonempty_cells(row) > 0 for row in head[:first]):
            self.assumptions.append(
                f"passed over {format_count(skipped, 'row')} above row {first + 1}"
            )
        # In a text file the first row sets the width, so that a stray separator is detected.
        measured = [head[first]] if self.source.separator else [head[first], *sample]
        width = max(
            number for row in measured for number, cell in enumerate(row, 1) if cell.strip()
        )
        if header_index is None and self.source.separator:
            width = max(width, min(len(head[first]), max(map(count_nonempty_cells, sample))))
        names = resize_row([] if header_index is None else head[first], width)
        self._sample_columns = list(zip(*(resize_row(row, width) for row in sample), strict=True))
        numeric_columns = [
            index
            for index, cells in enumerate(self._sample_columns)
            if any(map(parse_number_candidates, cells))
        ]
        self.columns = ColumnResolver(names, numeric_columns, self.model)

    def _select_inputs(self, selection: str | None, explicit_targets: list[int]) -> list[int]:
        columns, size = self.columns, count_entries(self.model.input_tensors)
        if selection:
            indices = columns.parse_selection(selection)
            if len(indices) != size:
                raise ChalknetError(
                    f"the network has {format_count(size, 'input')}, but --columns lists "
                    f"{len(indices)}. List one column per input."
                )
            return indices
        fix = "list the inputs' columns with --columns"
        if not columns.is_matched_by_name:
            fix += ", or name a --target-column"
        if size == 1 and len(columns.names) == 2 and self.source.separator == ",":
            fix += "; for one column with decimal commas, add --separator semicolon"
        indices = columns.find_input_columns(explicit_targets, fix)
        if not columns.is_matched_by_name and len(columns.names) > size:
            self._record_assumption("inputs", indices)
        return indices

    def _select_targets(self, explicit_targets: list[int]) -> list[list[int]]:
        """Return the columns of each target, or no groups if the table has no targets."""
        model = self.model
        if not model.target_tensors:
            return []
        if not set(explicit_targets).isdisjoint(self.input_columns):
            raise ChalknetError("--target-column names an input. Name another column.")
        if explicit_targets:
            if groups := group_target_columns(model, explicit_targets):
                return groups
            raise self._build_target_count_error(len(explicit_targets))
        groups = self._infer_targets()
        if groups or self.target_requirement != "required":
            return groups
        target, *others = model.target_tensors
        if others or target.axes[1:]:
            names = format_name_list(list_entry_names(model.targets_by_name))
            raise ChalknetError(
                "no columns are known to hold the targets. List them with --target-column, or "
                f"call them {names if others else f'y1 to y{count_elements(target)}'}."
            )
        raise ChalknetError(
            "no column is known to hold the targets. Name one with --target-column, or call "
            f"it {quote_value(model.outputs[0] if model.outputs else 'target')}."
        )

    def _build_target_count_error(self, listed_count: int) -> ChalknetError:
        targets = self.model.target_tensors
        entry_count, class_count = map(sum, list_target_layouts(self.model))
        fix = "List one column per output"
        if targets[1:]:
            fix += f", in the order {', '.join(self.model.targets_by_name)}"
            fix += f", or {class_count} with class numbers" if class_count < entry_count else ""
        elif targets[0].axes[1:]:
            fix += ", or one of classes for each step" if class_count < entry_count else ""
        elif targets[0].axes:
            fix += ", or one of classes"
        return ChalknetError(
            f"the network has {format_count(entry_count, 'output')}, but --target-column "
            f"lists {listed_count}. {fix}."
        )

    def _infer_targets(self) -> list[list[int]]:
        """Try the headings, then a column of class names, then the unused numeric columns."""
        model, columns, sample = self.model, self.columns, self._sample_columns
        if groups := columns.find_target_columns(self.input_columns):
            indices = [index for group in groups for index in group]
            if not any(count_nonempty_cells(sample[index]) for index in indices):
                return []
            return groups if groups[1:] else group_target_columns(model, indices)
        classes = set(map(normalize_name, model.classes))
        text_columns = {*range(len(sample))} - {*columns.numeric_columns}
        indices = [n for n in text_columns if classes.intersection(map(normalize_name, sample[n]))]
        if not indices and self.target_requirement == "required":
            indices = columns.find_unassigned_columns(self.input_columns)
        # The order of several columns would be a guess.
        groups = group_target_columns(model, indices) if len(indices) == 1 else []
        if groups and self.target_requirement != "ignored":
            self._record_assumption("targets", indices)
        return groups

    def _record_assumption(self, purpose: str, indices: Sequence[int]) -> None:
        labels = list(map(self.columns.format_label, indices))
        noun = "columns" if len(labels) > 1 else "column"
        if len(labels) > 6:
            labels = [*labels[:2], "...", labels[-1]]
        self.assumptions.append(f"took the {purpose} from {noun} {', '.join(labels)}")

    def __iter__(self) -> Iterator[RowChunk]:
        model = self.model
        with error_context(self.location):
            for rows, columns in self._read_chunks():
                used_indices = (*self.input_columns, *self.target_columns)
                self.number_parser.infer_decimal_mark(columns[index] for index in used_indices)
                numbers = self._parse_numbers(rows, columns, self.input_columns)
                x = split_columns(numbers, model.input_tensors_by_name)
                self._validate_token_ids(rows, x)
                y = None
                if self.target_columns and self.target_requirement != "ignored":
                    pairs = zip(model.target_tensors, self._target_groups, strict=True)
                    arrays = [self._parse_target(rows, columns, *pair) for pair in pairs]
                    y = join_values(model.targets_by_name, arrays)
                yield RowChunk(rows, columns, x, y)
            self._reject_summary_rows(rows, columns)

    def _validate_token_ids(self, rows: Sequence[int], x: NamedValues[Floats]) -> None:
        for tensor, batch in zip(self.model.input_tensors, list_values(x), strict=True):
            if vocabulary_size := self.model.get_vocabulary_size(tensor):
                for row, ids in zip(rows, batch, strict=True):
                    with error_context(f"row {row}"):
                        validate_token_ids(ids, vocabulary_size)

    def _read_chunks(self) -> Iterator[tuple[Sequence[int], Sequence[Column]]]:
        """Yield each chunk's row numbers and columns, without its empty rows."""
        width, array = len(self.columns.names), self.source.array
        chunk_size = max(256, CELLS_PER_CHUNK // width)
        if array is not None:
            for start in range(0, len(array), chunk_size):
                part = array[start : start + chunk_size]
                yield range(start + 1, start + len(part) + 1), list(part.T)
            return
        remaining = chain(self._buffered_rows, self.source.rows)
        next_number = self.start.data_index + 1
        while rows := list(islice(remaining, chunk_size)):
            numbers = range(next_number, next_number + len(rows))
            next_number = numbers.stop
            columns = list(zip(*rows, strict=True)) if {*map(len, rows)} == {width} else []
            if columns and all(map(str.strip, columns[self.input_columns[0]])):
                yield numbers, columns  # The fast path: no row is empty or ragged.
                continue
            nonempty = {
                number: self._normalize_width(number, row)
                for number, row in zip(numbers, rows, strict=True)
                if "".join(row).strip()
            }
            if nonempty:
                yield list(nonempty), list(zip(*nonempty.values(), strict=True))

    def _normalize_width(self, row_number: int, row: Row) -> Row:
        width, separator = len(self.columns.names), self.source.separator
        if separator and (len(row) < width or count_nonempty_cells(row[width:])):
            fix = "Give every row one cell per column"
            if separator == "," and len(row) > width:
                fix += ", and with decimal commas add --separator semicolon"
            raise ChalknetError(
                f"row {row_number} has {format_count(len(row), 'cell')}, but the table has "
                f"{format_count(width, 'column')} ({quote_value(separator.join(row))}). {fix}."
            )
        return resize_row(row, width)

    def _parse_numbers(
        self, rows: Sequence[int], columns: Sequence[Column], indices: list[int]
    ) -> Floats:
        numbers = np.empty((len(indices), len(rows)))
        for result_index, index in enumerate(indices):
            with self._locate_cell_errors(rows, index):
                numbers[result_index] = self.number_parser.parse_column(columns[index])
        return numbers.T

    def _parse_target(
        self, rows: Sequence[int], columns: Sequence[Column], target: Tensor, indices: list[int]
    ) -> Floats:
        model, parser = self.model, self.number_parser
        is_class_column = model.classes and len(indices) == 1 and target.axes
        if len(indices) == count_elements(target) and not is_class_column:
            return self._parse_numbers(rows, columns, indices).reshape(-1, *target.shape)
        steps = []
        for index in indices:
            with self._locate_cell_errors(rows, index):
                steps.append(encode_class_labels(columns[index], model, target, parser))
        return np.stack(steps, 1).reshape(-1, *target.shape)

    @contextmanager
    def _locate_cell_errors(self, rows: Sequence[int], column_index: int) -> Iterator[None]:
        try:
            yield
        except InvalidCellError as error:
            row = rows[error.row_index]
            message = f"row {row}, column {self.columns.format_label(column_index)}: {error}"
            is_first_row = error.row_index == 0 and row <= self.start.data_index + 2
            if is_first_row and self.source.array is None and "not a number" in str(error):
                message += " If the row is part of the heading, delete it or give --header-row."
            raise ChalknetError(message) from None

    def _reject_summary_rows(self, rows: Sequence[int], columns: Sequence[Column]) -> None:
        """`rows` and `columns` are those of the last chunk."""
        classes = set(map(normalize_name, self.model.classes))
        for index, labels in enumerate(columns):
            is_class = index in self.target_columns and normalize_name(labels[-1]) in classes
            if not is_class and not isinstance(labels, np.ndarray):
                reject_summary_rows(rows, labels, may_be_categorical=index > 0)
