"""The converters of `Model`'s fields, and the validation of those that depend on its graph."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

from chalknet import limits
from chalknet.errors import (
    ChalknetError,
    build_unknown_name_error,
    error_context,
    format_count,
    quote_value,
)
from chalknet.ir.axes import Size
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.data.examples import Example
from chalknet.model.data.frozen_mapping import FrozenMapping
from chalknet.model.data.values import ExactNumber, parse_positive
from chalknet.model.layers.base import Layer
from chalknet.model.layers.fields import parse_size
from chalknet.model.node import count_elements, get_parameter_label
from chalknet.model.scaling import Scaling
from chalknet.model.shapes import Shape, format_shape
from chalknet.model.text_fields import parse_names, parse_text

#: A count, a letter, the features' names, one example's shape, or a shape for each input's name.
InputsSetting: TypeAlias = "Size | Shape | tuple[str, ...] | FrozenMapping[Size | Shape]"

DTYPES = ("float32", "float64")
_BIAS_ROLES = (Role.BIAS, Role.RECURRENT_BIAS, Role.SHIFT)


def parse_layers(value: object) -> tuple[Layer, ...]:
    layers = tuple(value) if isinstance(value, Iterable) else (value,)
    if not layers:
        raise ChalknetError("there are no layers. Add at least one.")
    limits.LAYERS.enforce(len(layers))
    for number, layer in enumerate(layers, 1):
        if not isinstance(layer, Layer):
            raise ChalknetError(f"layer {number} is {quote_value(layer)}. Write a layer: Dense(3).")
    return layers


def parse_description(value: object) -> str:
    return parse_text(value, "description", limits.DESCRIPTION_LENGTH)


def parse_weight_decay(value: object) -> ExactNumber:
    weight_decay: ExactNumber = parse_positive(value or 0, "weight_decay", allow_zero=True)
    return weight_decay


def parse_dtype(value: object) -> str | None:
    if value is not None and value not in DTYPES:
        raise build_unknown_name_error("dtype", value, DTYPES)
    return None if value is None else str(value)


def parse_examples(value: object) -> tuple[Example, ...]:
    if not isinstance(value, list | tuple):
        raise ChalknetError("examples must be a list, such as [Example([3, 5], [0.75])].")
    for number, example in enumerate(value, 1):
        if not isinstance(example, Example):
            raise ChalknetError(
                f"example {number}: found {quote_value(example)}. Write Example(x, y)."
            )
    return tuple(value)


def parse_inputs(value: object, layers: Iterable[Layer]) -> InputsSetting:
    if isinstance(value, Mapping):
        names = parse_names(list(value), "inputs")
        if not names:
            raise ChalknetError("inputs is an empty table. Give a shape for each input's name.")
        return FrozenMapping(dict(zip(names, map(_parse_shape, value.values()), strict=True)))
    if isinstance(value, str) or not isinstance(value, Iterable):
        return parse_size(value, "inputs")
    items = list(value)
    # If the layers accept no vector, ["T", "n"] is a symbolic shape and not two names.
    kinds = (layer.input_kind for layer in layers if layer.type not in ("dense", "layer_norm"))
    requires_shape = next(filter(None, kinds), None) in ("sequence", "image")
    if items and all(isinstance(item, str) for item in items) and not requires_shape:
        return parse_names(items, "inputs")
    if not 1 <= len(items) <= 3:
        raise ChalknetError(
            f"inputs is {quote_value(value)}. Give their count, their names in quotes, or one "
            "example's shape: [channels, rows, columns] or [steps, features]."
        )
    return _parse_shape(items)


def _parse_shape(value: object) -> Size | Shape:
    """Return a size, or a shape. The empty shape is a scalar's."""
    if not isinstance(value, list | tuple):
        return parse_size(value, "a size in inputs")
    if len(value) > 3:
        raise ChalknetError(f"inputs has the shape {quote_value(value)}. Give at most 3 sizes.")
    shape = tuple(parse_size(item, "a size in inputs") for item in value)
    return shape[0] if len(shape) == 1 else shape


def broadcast_scaling(scaling: object, tensor: Tensor, key: str) -> Scaling | None:
    if scaling is None:
        return None
    with error_context(key):
        if not isinstance(scaling, Scaling):
            raise ChalknetError(f"found {quote_value(scaling)}. Write Scaling(offset, scale).")
        return scaling.broadcast_to(tensor)


def validate_output_names(names: Sequence[str], classes: Sequence[str], output: Tensor) -> None:
    unit_count = count_elements(output)
    if (names or classes) and len(output.axes) > 1:
        raise ChalknetError(
            f"the output has the shape {format_shape(output.shape)}, and only the entries of a "
            "vector have names. Leave out outputs and classes."
        )
    if names and len(names) != unit_count:
        raise ChalknetError(
            f"outputs has {format_count(len(names), 'name')}, but the last layer has "
            f"{format_count(unit_count, 'unit')}. Give one name per unit."
        )
    if classes and len(classes) != (2 if unit_count == 1 else unit_count):
        raise ChalknetError(
            f"classes has {format_count(len(classes), 'name')}, but the last layer has "
            f"{format_count(unit_count, 'unit')}. Give one name per unit, or two for a single unit."
        )


def resolve_frozen_labels(names: Iterable[str], parameters: Collection[Tensor]) -> tuple[str, ...]:
    """Expand "weights" and "biases", and return the labels in the order of `parameters`."""
    groups = {get_parameter_label(parameter): [parameter] for parameter in parameters}
    groups["weights"] = [parameter for parameter in parameters if parameter.is_weight]
    groups["biases"] = [parameter for parameter in parameters if parameter.role in _BIAS_ROLES]
    groups_by_lowercase = {name.lower(): group for name, group in groups.items()}
    frozen: set[Tensor] = set()
    for name in names:
        if name.lower() not in groups_by_lowercase:
            raise build_unknown_name_error("parameter to freeze", name, groups)
        frozen.update(groups.get(name) or groups_by_lowercase[name.lower()])
    return tuple(get_parameter_label(parameter) for parameter in parameters if parameter in frozen)


def validate_distinct_labels(tensors: Iterable[Tensor]) -> None:
    """W1 of layer 1 and W of layer 11 would both be W11."""
    by_label: dict[str, Tensor] = {}
    for tensor in tensors:
        first = by_label.setdefault(get_parameter_label(tensor), tensor)
        if first is not tensor:
            raise ChalknetError(
                f"parameters of layers {first.layer} and {tensor.layer} both get the key "
                f"{get_parameter_label(tensor)}. Rename one, as in W_1 for W1."
            )


def parse_output_shape(value: object, output: Tensor) -> tuple[int, ...]:
    if isinstance(value, list | tuple) and all(type(length) is int for length in value):
        fixed_lengths = [length for length in value if length > 0]
        has_one_free_axis = len(fixed_lengths) == len(value) - 1 and -1 in value
        divides_output = count_elements(output) % math.prod(fixed_lengths) == 0
        if not value or (has_one_free_axis and divides_output):
            return tuple(value)
    raise ChalknetError(
        f"output_shape is {quote_value(value)}, but the output has the shape "
        f"{format_shape(output.shape)}. Give lengths that fit, with one -1 for the batch, or "
        "omit the key."
    )
