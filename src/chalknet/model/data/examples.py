"""Examples: inputs, and their targets."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from attrs import field, frozen

from chalknet.errors import ChalknetError, build_unknown_name_error, error_context, format_count
from chalknet.ir.tensors import Tensor
from chalknet.model.data.frozen_mapping import FrozenMapping
from chalknet.model.data.named_values import NamedValues, join_values, list_values, parse_values
from chalknet.model.data.values import ExactArray, Floats, describe_shape, parse_array
from chalknet.model.named_field import named_field
from chalknet.model.shapes import Shape, format_shape, omits_unit_axes
from chalknet.model.text_fields import parse_text

#: The values of a network's only input or target, or of each of several by name.
ExampleValues: TypeAlias = NamedValues[ExactArray]


def _parse_inputs(value: object) -> ExampleValues:
    if not isinstance(value, Mapping):
        return parse_array(value, "x")
    with error_context("x"):
        return FrozenMapping({str(name): parse_array(item, name) for name, item in value.items()})


@frozen
class Example:
    """One input `x`, and if known its target `y`: numbers, or a class by name or by number.

    For a network with several inputs or outputs, each is a table by their names.
    """

    x: ExampleValues = field(converter=_parse_inputs)
    #: Only a model can resolve a class. In a model's examples, this is `ExampleValues` or None.
    y: Any = None
    name: str = named_field(default="", converter=parse_text)

    @property
    def only_input(self) -> ExactArray:
        """`x`, if the network has one input."""
        if isinstance(self.x, Mapping):
            raise ChalknetError(f"this needs a network with one input, but it has {len(self.x)}.")
        return self.x


def stack_examples(examples: Sequence[Example]) -> tuple[ExampleValues, ExampleValues | None]:
    """Return validated `examples` as batches x and y. y is None unless every example has one."""
    x = _stack_values([example.x for example in examples])
    targets = [example.y for example in examples]
    return x, None if any(y is None for y in targets) else _stack_values(targets)


def _stack_values(rows: Sequence[ExampleValues]) -> ExampleValues:
    columns = zip(*map(list_values, rows), strict=True)
    names = rows[0] if isinstance(rows[0], Mapping) else ()
    return join_values(names, list(map(ExactArray.stack_rows, columns)))


def split_examples(x: ExampleValues, y: ExampleValues | None) -> tuple[Example, ...]:
    """The inverse of `stack_examples`."""
    rows = _split_values(x)
    return tuple(map(Example, rows, [None] * len(rows) if y is None else _split_values(y)))


def _split_values(batch: ExampleValues) -> list[ExampleValues]:
    rows = zip(*(array.split_rows() for array in list_values(batch)), strict=True)
    return [join_values(batch if isinstance(batch, Mapping) else (), row) for row in rows]


def parse_by_name(
    value: object,
    tensors: Mapping[str, Tensor],
    parse: Callable[[Any, Tensor], ExactArray],
    noun: str,
) -> ExampleValues:
    """Parse one example's inputs or targets. Several may be all their numbers in one row."""
    if len(tensors) > 1 and not isinstance(value, Mapping):
        if isinstance(value, ExactArray) and value.shape[1:] and value.shape[0] == len(tensors):
            value = value.split_rows()
        elif not isinstance(value, list | tuple) or len(value) != len(tensors):
            value = _split_flat_row(ExactArray.from_data(value), tensors, noun)
    return parse_values(value, tensors, noun, parse)


def _split_flat_row(row: ExactArray, tensors: Mapping[str, Tensor], noun: str) -> list[ExactArray]:
    counts = [math.prod(tensor.shape) for tensor in tensors.values()]
    if row.shape != (sum(counts),):
        sizes = ", ".join(f"{name}: {count}" for name, count in zip(tensors, counts, strict=True))
        raise ChalknetError(
            f"the {noun}s have {sum(counts)} numbers in all ({sizes}), but found "
            f"{describe_shape(row.shape)}. Give each {noun} by name, or all numbers in one row."
        )
    entries = iter(row.split_rows())
    return [ExactArray.stack_rows(list(islice(entries, count))) for count in counts]


def reshape_input(values: ExactArray, tensor: Tensor) -> ExactArray:
    return _reshape_values(values, tensor.shape, "input")


def _reshape_values(values: ExactArray, shape: Shape, noun: str) -> ExactArray:
    """Accept values that omit axes of length 1, or that are flat."""
    if values.shape == shape:
        return values
    if omits_unit_axes(values.shape, shape) or values.shape == (math.prod(shape),):
        return values.reshape(shape)
    if len(shape) != 1:
        raise ChalknetError(
            f"the network's {noun} has the shape {format_shape(shape)}, but found "
            f"{describe_shape(values.shape)}. Give that shape, or all its numbers in one row."
        )
    raise ChalknetError(
        f"the network has {format_count(shape[0], noun)}, but found "
        f"{describe_shape(values.shape)}. Give one number per {noun}."
    )


def validate_token_ids(ids: Floats, vocabulary_size: int) -> None:
    is_valid = (ids >= 0) & (ids < vocabulary_size) & (ids == ids.round())
    if not is_valid.all():
        raise ChalknetError(
            f"{float(ids[~is_valid][0]):g} is not an id. "
            f"Give whole numbers from 0 to {vocabulary_size - 1}."
        )


def parse_target(y: object, shape: Shape, classes: tuple[str, ...] | None) -> ExactArray:
    """Return one example's target. A class becomes one-hot, or 0 or 1 for a single output.

    `classes` is None if the outputs are not classes, and empty if the classes have no names.
    A sequence may have a class for each step.
    """
    if not shape:
        return _reshape_values(ExactArray.from_data(y), shape, "target")
    unit_count = shape[-1]
    accepts_labels = classes is not None and unit_count != 1
    if len(shape) > 1:
        values = ExactArray.from_data(y)
        if accepts_labels and len(shape) == 2 and values.shape == shape[:1]:
            rows = [parse_target(label, shape[1:], classes) for label in values.floats]
            return ExactArray.stack_rows(rows)
        return _reshape_values(values, shape, "output")
    if isinstance(y, bool | np.bool_):
        y = int(y)
    if classes:
        y = _resolve_class_name(y, classes)
    values = ExactArray.from_data(y)
    if values.shape or not accepts_labels or not isinstance(unit_count, int):
        return _reshape_values(values, shape, "output")
    label = values[()]
    if label.denominator != 1 or not 0 <= label < unit_count:
        raise ChalknetError(
            f"{y} is not a class of a network with {unit_count} outputs. "
            f"Give a number from 0 to {unit_count - 1}, or one number per output."
        )
    return ExactArray((np.arange(unit_count) == int(label)).astype(np.float64))


def _resolve_class_name(y: object, classes: tuple[str, ...]) -> object:
    """Return the index of the class that `y` names, or else `y`. An integer may be a name."""
    if isinstance(y, str):
        name = y.strip()
    elif isinstance(y, Real) and float(y).is_integer():
        name = str(math.floor(y))
    else:
        return y
    if name in classes:
        return classes.index(name)
    if isinstance(y, str) or all(map(str.isdigit, classes)):
        raise build_unknown_name_error("class", y, classes)
    return y
