"""Selection of a table's input columns and target columns."""

from __future__ import annotations

import difflib
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, product
from typing import Any

from numpy.typing import NDArray

from chalknet.errors import ChalknetError, format_count, quote_value
from chalknet.ir.tensors import Tensor
from chalknet.model.data.column_names import list_entry_names
from chalknet.model.data.named_values import NamedValues, join_values
from chalknet.model.model import Model
from chalknet.model.node import count_elements
from chalknet.model.shapes import get_data_kind

_ID_HEADING = re.compile(r"|(.*[ _.-])?id|name|index|row|no\.?|unnamed: \d+")
_TARGET_HEADINGS = ("target", "y", "label", "class", "output")
#: What follows a tensor's name in a heading, and what separates its subscripts.
_HEADING_FORMS = (("_{}", "_"), ("{}", "_"), (" {}", " "), (".{}", "."), ("[{}]", ","))


def normalize_name(name: object) -> str:
    """Return `name` without case, extra spaces, or the '#' of `np.savetxt`."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split()).lstrip("# ")


def is_default_header(names: Sequence[str]) -> bool:
    """Whether `names` are 0, 1, 2, ..., which pandas writes for columns without names."""
    return bool(names) and all(name.strip() == str(index) for index, name in enumerate(names))


def format_name_list(names: Sequence[object]) -> str:
    return ", ".join(map(quote_value, names[:6])) + (", ..." if len(names) > 6 else "")


def count_entries(inputs: Iterable[Tensor]) -> int:
    size = sum(map(count_elements, inputs))
    if not isinstance(size, int):
        raise ChalknetError(f"the network has {size} inputs, so no data fit it. Give a number.")
    return size


def get_row_shape(model: Model) -> tuple[int, ...]:
    """Return the shape of the only input. Several inputs are flattened and concatenated."""
    size = count_entries(model.input_tensors)
    tensor, *others = model.input_tensors
    return (size,) if others or not tensor.axes else tuple(map(int, tensor.shape))


def split_columns(rows: NDArray[Any], tensors: Mapping[str, Tensor]) -> NamedValues[NDArray[Any]]:
    """Return a batch of each of `tensors`, whose flattened entries are the columns of `rows`."""
    counts = list(map(count_elements, tensors.values()))
    bounds = zip(tensors.values(), counts, accumulate(counts), strict=True)
    arrays = [rows[:, end - count : end].reshape(-1, *t.shape) for t, count, end in bounds]
    return join_values(tensors, arrays)


def list_input_headings(model: Model) -> Sequence[str]:
    """Return the names that the network gives the inputs' columns, if any."""
    inputs = {name: tensor for name, tensor in model.input_tensors_by_name.items() if name}
    return model.input_names or list_entry_names(inputs)


def list_target_column_counts(model: Model, target: Tensor) -> list[int]:
    """Return the valid numbers of columns for `target`: one per entry, or one per class label."""
    counts = [count_elements(target)]
    kind, has_classes = get_data_kind(target), model.get_target_classes(target) is not None
    if kind == "vector" and (has_classes or not model.target_tensors[1:]):
        counts.append(1)
    elif kind == "sequence" and has_classes:
        counts.append(target.shape[0])
    return counts


def list_target_layouts(model: Model) -> list[list[int]]:
    """Return the targets' column counts if all are numbers, and if all that can be are classes."""
    counts = [list_target_column_counts(model, target) for target in model.target_tensors]
    return [[each[0] for each in counts], [each[-1] for each in counts]]


def group_target_columns(model: Model, indices: Sequence[int]) -> list[list[int]]:
    """Return each target's part of `indices`, or no groups if their number fits no layout."""
    for counts in list_target_layouts(model):
        if sum(counts) == len(indices):
            pairs = zip(counts, accumulate(counts), strict=True)
            return [list(indices[end - count : end]) for count, end in pairs]
    return []


def _iterate_spellings(name: str, shape: Sequence[int]) -> Iterator[list[str]]:
    """Yield the headings of all entries in each accepted form: state_1, state1, state[0], ..."""
    count = math.prod(shape)
    if count == 1:
        yield [name]
    for sizes in dict.fromkeys([tuple(shape), (count,)] if shape else []):
        for (template, separator), start in product(_HEADING_FORMS, (1, 0)):
            indices = product(*(map(str, range(start, start + size)) for size in sizes))
            yield [name + template.format(separator.join(index)) for index in indices]


def _index_names(names: Sequence[str]) -> dict[str, list[int]]:
    indices: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        indices.setdefault(normalize_name(name), []).append(index)
    return indices


class ColumnResolver:
    """Finds the indices of a table's columns. Without a header, every name is empty."""

    def __init__(
        self,
        names: Sequence[str],
        numeric_columns: Collection[int],
        model: Model,
        inputs: Mapping[str, Tensor] | None = None,
    ) -> None:
        """`inputs` are those that the table holds, by default all of the model's."""
        self.inputs = inputs or model.input_tensors_by_name
        self.names = names
        self.numeric_columns = numeric_columns
        self.model = model
        self.has_header = any(name.strip() for name in names)
        self._indices = _index_names(names)
        self._input_indices = _index_names(list_input_headings(model))
        has_default_names = is_default_header([name for name in names if name.strip().isdecimal()])
        has_input_name = not self._indices.keys().isdisjoint(self._input_indices)
        #: Whether the inputs are matched by name. pandas's default names say nothing about them.
        self.is_matched_by_name = bool(model.input_names and self.has_header) and (
            has_input_name or not has_default_names
        )
        #: Whether the header has a column of one of several inputs, or of a named one.
        self._has_named_input = any(
            name and self._list_tensor_columns(name, t) for name, t in self.inputs.items()
        )
        self.is_matched_by_name |= self._has_named_input
        self._id_columns = {
            index
            for index, name in enumerate(names)
            if self.has_header and _ID_HEADING.fullmatch(normalize_name(name))
        }

    def format_label(self, index: int) -> str:
        name = self.names[index].strip()
        return quote_value(name) if name else str(index + 1)

    def has_columns(self, names: Sequence[str]) -> bool:
        return bool(names) and all(normalize_name(name) in self._indices for name in names)

    def find_column(self, name: str, fix: str = "Rename one.") -> int:
        indices = self._indices.get(normalize_name(name), [])
        # If two inputs differ only in case, as r and R do, the case must match.
        if len(self._input_indices.get(normalize_name(name), ())) > 1:
            indices = [index for index in indices if self.names[index].strip() == name]
        if len(indices) > 1:
            raise ChalknetError(
                f"columns {indices[0] + 1} and {indices[1] + 1} are both called "
                f"{quote_value(name)}. Rename one."
            )
        if not indices:
            hint = self._describe_alternatives(name)
            raise ChalknetError(f"there is no column {quote_value(name)}; {hint}. {fix}")
        return indices[0]

    def _describe_alternatives(self, missing_name: str) -> str:
        names = [name.strip() for name in self.names if name.strip()]
        unused = {
            normalize_name(n): n for n in names if normalize_name(n) not in self._input_indices
        }
        if nearest := difflib.get_close_matches(normalize_name(missing_name), unused, n=1):
            return f"the nearest is {quote_value(unused[nearest[0]])}"
        return f"found {format_name_list(names)}" if names else "none has a name"

    def parse_selection(self, text: str) -> list[int]:
        """Return the columns that an option lists by name, by number, or as a range: 2-5."""
        is_one_name = self.has_columns([text]) and normalize_name(text)
        indices: list[int] = []
        for part in [text] if is_one_name else text.split(","):
            span = re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", part, re.ASCII)
            if not span or self.has_columns([part]):
                indices.append(
                    self.find_column(part.strip(), "Give its name, or its number from 1.")
                )
                continue
            first, last = int(span[1]), int(span[2] or span[1])
            if not 1 <= first <= last <= len(self.names):
                raise ChalknetError(
                    f"there is no column {part.strip()}. Give numbers from 1 to {len(self.names)}."
                )
            indices += range(first - 1, last)
        return indices

    def _list_tensor_columns(self, name: str, tensor: Tensor) -> set[int]:
        """Return the columns whose heading is `name`, with subscripts unless `tensor` has none."""
        subscripts = r"([_ .[]?\d+([_ .,]\d+)*]?)?" if tensor.axes else ""
        pattern = re.compile(re.escape(normalize_name(name)) + subscripts)
        return {n for key, found in self._indices.items() if pattern.fullmatch(key) for n in found}

    def find_tensor_columns(self, name: str, tensor: Tensor, fix: str) -> list[int]:
        """Return the column of each entry of `tensor`, in row-major order."""
        spellings = list(_iterate_spellings(name, tensor.shape))
        headings = max(spellings, key=lambda names: sum(self.has_columns([n]) for n in names))
        indices = [self.find_column(heading, f"Rename it, or {fix}.") for heading in headings]
        # With state_0 to state_3 for three entries, either end could be the extra column.
        for other in filter(self.has_columns, spellings):
            if other != headings:
                raise ChalknetError(
                    f"{name} takes {format_count(len(indices), 'column')}, which could start at "
                    f"{quote_value(headings[0])} or at {quote_value(other[0])}. "
                    f"Delete the extra columns, or {fix}."
                )
        return indices

    def find_input_columns(self, excluded: Collection[int], fix: str) -> list[int]:
        """Match by name if both sides have names. Otherwise the choice must be unambiguous."""
        size = count_entries(self.inputs.values())
        if self._has_named_input:
            inputs = self.inputs.items()
            return [n for name, t in inputs for n in self.find_tensor_columns(name, t, fix)]
        if self.is_matched_by_name:
            return [
                self.find_column(name, f"Rename it, or {fix}.") for name in self.model.input_names
            ]
        numbered = [f"x{number}" for number in range(1, size + 1)]
        if self.has_columns(numbered) and self._indices.keys().isdisjoint(("x0", f"x{size + 1}")):
            return [self.find_column(name) for name in numbered]
        targets = [index for group in self.find_target_columns(()) for index in group]
        # Next to an x, a y is a coordinate unless there are enough columns without it.
        if self.has_columns(["x", "y"]) and len(self.find_unassigned_columns(excluded)) == size:
            targets = []
        numeric = self.find_unassigned_columns({*excluded, *targets})
        remaining = sorted({*range(len(self.names))} - {*excluded, *targets, *self._id_columns})
        if len(numeric) < size == len(remaining):
            return remaining  # One of them holds text, and parsing will name its first bad cell.
        if len(numeric) != size:
            labels = (
                f" ({', '.join(map(self.format_label, numeric))})" if 0 < len(numeric) <= 6 else ""
            )
            fix = fix if len(self.names) >= size else "give one column per input"
            raise ChalknetError(
                f"the network has {format_count(size, 'input')}, but found "
                f"{format_count(len(numeric), 'column')} of numbers{labels}. "
                f"{fix[0].upper()}{fix[1:]}."
            )
        return numeric

    def find_unassigned_columns(self, excluded: Collection[int]) -> list[int]:
        """Return the numeric columns that are neither `excluded` nor named like an id."""
        return sorted({*self.numeric_columns} - self._id_columns - {*excluded})

    def find_target_columns(self, inputs: Collection[int]) -> list[list[int]]:
        """Return each target's columns by their headings, or no groups if these don't tell.

        For a loss without a target, one group may have a column that is named like one.
        """
        model = self.model
        if not self.has_columns(model.outputs) and (groups := self._find_named_targets(inputs)):
            return groups
        counts = [sum(layout) for layout in list_target_layouts(model)]
        counts = counts if any(t.axes[1:] for t in model.target_tensors) else counts[:1]
        numbered = ([f"y{number}" for number in range(1, count + 1)] for count in counts)
        for names in filter(self.has_columns, (model.outputs, *numbered)):
            indices = list(map(self.find_column, names))
            if set(indices).isdisjoint(inputs):
                return group_target_columns(model, indices) or [indices]
        named = (index for name in _TARGET_HEADINGS for index in self._indices.get(name, ()))
        indices = [index for index in named if index not in inputs]
        return [indices] if len(indices) == 1 else []

    def _find_named_targets(self, inputs: Collection[int]) -> list[list[int]]:
        """Match the names of the output layers: `value`, `policy_1`, or `policy` for a class."""
        if any(term.output is None for term in self.model.loss_terms):
            return []  # The target of a joint loss belongs to no layer.
        groups = []
        for name, target in self.model.targets_by_name.items():
            if not name or not self._list_tensor_columns(name, target) - {*inputs}:
                return []
            accepts_classes = len({*list_target_column_counts(self.model, target)}) > 1
            shapes = [target.shape, target.shape[:-1]] if accepts_classes else [target.shape]
            spellings = (names for shape in shapes for names in _iterate_spellings(name, shape))
            candidates = list(filter(self.has_columns, spellings))
            if len(candidates) != 1:
                return []
            groups.append(list(map(self.find_column, *candidates)))
        return groups
