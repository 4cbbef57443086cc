"""Embedding, sequence layers, layer norm, indexing and reductions of traced tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from chalknet.importers.import_errors import build_unsupported_error
from chalknet.importers.tracing.image_operations import Reduction, apply_global_pooling
from chalknet.importers.tracing.steps import ExampleSpec, LayerStep
from chalknet.importers.tracing.traced_tensor import (
    FlatIndices,
    TracedTensor,
    expand_flat_indices,
    require_constant,
    to_layer_parameter,
    unpermute_last_axis,
)
from chalknet.model.layers.base import Layer
from chalknet.model.layers.embedding import Embedding
from chalknet.model.layers.flatten import LastStep, MeanStep
from chalknet.model.layers.layer_norm import LayerNorm


def apply_embedding(x: TracedTensor, table: ArrayLike) -> TracedTensor:
    if x.steps:
        raise build_unsupported_error("an embedding", "of anything but the input's token ids")
    token_count, unit_count = require_constant(table).shape
    layer = Embedding(token_count, unit_count, to_layer_parameter(table))
    step = LayerStep(layer, ExampleSpec("sequence", (x.example_size, unit_count)))
    tokens = x.with_input_kind("tokens", (x.example_size,))
    return tokens.append_layer_step(step, expand_flat_indices(x.flat_indices, unit_count))


def apply_sequence_layer(
    x: TracedTensor, layer: Layer, unit_count: int, time_axis: int, operation: str
) -> TracedTensor:
    """Apply a sequence-to-sequence `layer` along `time_axis` of `x`."""
    fix = "Set batch_first=True, and give the inputs as (steps, features)."
    moved = x.move_axis(time_axis, -2)
    batch = moved.with_shape((-1, *moved.shape[-2:])).require_layout("sequence", operation, fix)
    step = LayerStep(layer, ExampleSpec("sequence", (batch.shape[1], unit_count)))
    output = batch.append_layer_step(step).with_shape((*moved.shape[:-1], unit_count))
    return output.move_axis(-2, time_axis)


def apply_layer_norm(
    x: TracedTensor,
    axis_count: int,
    gain: ArrayLike | None,
    shift: ArrayLike | None,
    epsilon: float,
) -> TracedTensor:
    """Normalize over the last `axis_count` axes."""
    if (resolved := x.with_shape((*x.shape[:-axis_count], -1)).resolve_feature_axis()) is None:
        usage = "over anything but one step or one whole example"
        raise build_unsupported_error("layer norm", usage)
    flat, order = resolved
    parameters = (
        None if array is None else unpermute_last_axis(order, require_constant(array).ravel())
        for array in (gain, shift)
    )
    layer = LayerNorm(epsilon, *map(to_layer_parameter, parameters))
    return flat.append_layer_step(LayerStep(layer, flat.spec), x.flat_indices)


def apply_gather(x: TracedTensor, flat_indices: FlatIndices, operation: str) -> TracedTensor:
    """Select `flat_indices`: a permutation of all elements, or of those of the last step."""
    selected = np.sort(flat_indices, axis=None)
    all_indices = np.arange(x.flat_indices.size)
    if np.array_equal(selected, all_indices):
        return replace(x, flat_indices=flat_indices)
    x = _infer_input_kind(x)
    last_step = all_indices.reshape(x.batch_size, -1)[:, -x.spec.feature_count :]
    if x.spec.kind != "sequence" or not np.array_equal(selected, last_step.ravel()):
        usage = "that drops or repeats elements, other than to keep the last step,"
        raise build_unsupported_error(operation, usage)
    step = LayerStep(LastStep(), ExampleSpec("vector", (x.spec.feature_count,)))
    return x.append_layer_step(step, _drop_time_axis(x, flat_indices))


def apply_reduction(
    x: TracedTensor, reduction: Reduction, axes: Sequence[int], keep_axes: bool
) -> TracedTensor:
    """Reduce the positions of an image, or average the steps of a sequence. No `axes` means all."""
    x = _infer_input_kind(x)
    rank = len(x.shape)
    axes = sorted({axis % rank for axis in axes or range(rank)})
    groups = np.moveaxis(x.flat_indices, axes, range(-len(axes), 0))
    groups = groups.reshape(*groups.shape[: rank - len(axes)], -1)
    position_count = x.example_size // x.spec.feature_count
    # For each element of a group, the index of the output element that it contributes to.
    targets = groups // position_count if x.spec.kind == "image" else _drop_time_axis(x, groups)
    is_supported = x.spec.kind == "image" or (x.spec.kind == "sequence" and reduction == "mean")
    if (
        not is_supported
        or groups.shape[-1] != position_count
        or np.any(targets != targets[..., :1])
    ):
        if reduction == "max":
            raise build_unsupported_error("a maximum", "over anything but an image's positions")
        usage = "over anything but a sequence's steps or an image's positions"
        raise build_unsupported_error("a mean", usage)
    flat_indices = np.expand_dims(targets[..., 0], axes if keep_axes else ())
    if x.spec.kind == "sequence":
        step = LayerStep(MeanStep(), ExampleSpec("vector", (x.spec.feature_count,)))
        return x.append_layer_step(step, flat_indices)
    image = replace(x, flat_indices=np.arange(x.flat_indices.size).reshape(-1, *x.spec.shape))
    return replace(apply_global_pooling(reduction, image), flat_indices=flat_indices)


def _infer_input_kind(x: TracedTensor) -> TracedTensor:
    """Treat an input of unknown kind as a sequence if it has rank 2, or an image if rank 3."""
    if x.shape[:1] != (x.batch_size,) or len(x.shape) not in (3, 4) or not x.is_contiguous:
        return x
    return x.with_input_kind("sequence" if len(x.shape) == 3 else "image", x.shape[1:])


def _drop_time_axis(x: TracedTensor, flat_indices: FlatIndices) -> FlatIndices:
    """Map indices into (example, step, feature) to indices into (example, feature)."""
    feature_count = x.spec.feature_count
    return flat_indices // x.example_size * feature_count + flat_indices % feature_count
