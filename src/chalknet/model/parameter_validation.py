"""Validation of the values in a layer's fields against the shapes of its parameters."""

from __future__ import annotations

import numpy as np

from chalknet.errors import ChalknetError, build_unknown_name_error, error_context, format_count
from chalknet.model.data.frozen_mapping import FrozenMapping
from chalknet.model.data.values import ExactArray, describe_shape
from chalknet.model.layers.base import Layer, ParameterSlot
from chalknet.model.node import Node, ParameterBinding, count_elements
from chalknet.model.shapes import format_shape, omits_unit_axes

_MATRIX_AXIS_KINDS = (["feature", "feature"], ["token", "feature"], ["step", "feature"])
_ROW_NOUNS = {"token": "token", "step": "step", "channel": "filter"}


def normalize_parameter_values(node: Node, dtype: str | None) -> Node:
    """Return `node` with each of its layer's values in its parameter's shape, and in `dtype`."""
    layer = _split_stacked_values(node) if node.layer.parts else node.layer
    changes = {}
    for binding in node.parameter_bindings:
        values = layer.get_values(binding.slot)
        if values is None:
            continue
        normalized = _reshape_values(values, binding, node)
        if dtype == "float32":
            normalized = _round_to_float32(normalized)
        # `with_values` also puts the parts in their canonical order.
        if normalized is not values or layer.parts:
            changes[binding.slot] = normalized
    return node._replace(layer=layer.with_values(changes))


def _split_stacked_values(node: Node) -> Layer:
    """Split each array in which, as in PyTorch, the rows of all parts are stacked."""
    changes: dict[ParameterSlot, ExactArray] = {}
    for field_name in node.layer.parameter_fields.values():
        parameters = {slot: p for slot, p in node.parameter_bindings if slot.field == field_name}
        part_names = [slot.part_name for slot in parameters]
        values = getattr(node.layer, field_name)
        with error_context(f"layer {node.number}: {field_name}"):
            if isinstance(values, FrozenMapping):
                for name in values:
                    if name not in part_names:
                        raise build_unknown_name_error("part", name, part_names)
            elif isinstance(values, ExactArray):
                shapes = {parameter.shape for parameter in parameters.values()}
                if not values.shape or values.shape[0] % len(parameters) or len(shapes) > 1:
                    raise ChalknetError(
                        f"found {describe_shape(values.shape)}. Give a table with the keys "
                        f"{', '.join(part_names)}."
                    )
                row_count = values.shape[0] // len(parameters)
                stack = values.reshape((len(parameters), row_count, *values.shape[1:]))
                changes |= zip(parameters, stack.split_rows(), strict=True)
    return node.layer.with_values(changes)


def _reshape_values(values: ExactArray, binding: ParameterBinding, node: Node) -> ExactArray:
    """Accept values that omit axes of length 1, or that merge the head axis into the rows."""
    shape = binding.parameter.shape
    if values.shape == shape:
        return values
    has_heads = bool(shape) and binding.parameter.axes[0].kind == "head"
    merges_heads = has_heads and values.shape == (shape[0] * shape[1], *shape[2:])
    if merges_heads or omits_unit_axes(values.shape, shape):
        return values.reshape(shape)
    raise _build_shape_error(values, binding, node)


def _build_shape_error(values: ExactArray, binding: ParameterBinding, node: Node) -> ChalknetError:
    slot, parameter = binding
    if len(node.input.axes) == len(node.output.axes) == 1:
        units = format_count(count_elements(node.output), "unit")
        signature = f"has {units} and {format_count(count_elements(node.input), 'input')}"
    else:
        input_shape, output_shape = format_shape(node.input.shape), format_shape(node.output.shape)
        signature = f"turns the shape {input_shape} into {output_shape}"
    axis_kinds = [axis.kind for axis in parameter.axes]
    if not axis_kinds:
        remedy = "Give one number."
    elif len(axis_kinds) == 2 and values.shape == parameter.shape[::-1]:
        remedy = "Is the matrix transposed?"
    elif "window" in axis_kinds:
        remedy = "Give a kernel for each filter and each input channel, in that order."
    else:
        item = "row" if axis_kinds[-2:] in _MATRIX_AXIS_KINDS else "number"
        remedy = f"Give one {item} per {_ROW_NOUNS.get(axis_kinds[0], 'unit')}."
    subject = f"{slot.part_name} {slot.field}".strip()
    verb = "need" if slot.field.endswith("weights") else "needs"
    return ChalknetError(
        f"layer {node.number} {signature}, so its {subject} {verb} "
        f"{describe_shape(parameter.shape)}; found {describe_shape(values.shape)}. {remedy}"
    )


def _round_to_float32(values: ExactArray) -> ExactArray:
    """Recover the exact float32 numbers from the shortest decimals that a file stores."""
    if abs(values.floats).max() > np.finfo(np.float32).max:
        raise ChalknetError('a parameter is too large for float32. Use dtype "float64".')
    return ExactArray(values.floats.astype(np.float32).astype(np.float64))
