"""Keeping the shape of the source's output where it differs from that of the last layer."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from chalknet.model.model import Model
from chalknet.model.scaling import Scaling
from chalknet.model.structure import get_layer_kind

#: Layers that treat each step of a sequence as they treat a vector.
_STEPWISE_LAYERS = {"dense", "activation", "layer_norm", "residual"}


def match_output_shape(
    model: Model, input_shape: Sequence[int], output_shapes: Sequence[tuple[int, ...]]
) -> Model:
    """Return `model` such that `net(X)` has the shape of the source's output.

    `input_shape` is that of one example in the source. `output_shapes` are those of its results
    for batches of different sizes, or for batches of one example if it takes no others.
    """
    shape = _infer_batch_shape(output_shapes)
    is_one_step = (*input_shape, *shape) == (1, *model.input.shape, -1, 1, *model.output.shape)
    is_vector = len(model.input.axes) == 1
    if is_one_step and is_vector and set(map(get_layer_kind, model.nodes)) <= _STEPWISE_LAYERS:
        return evolve(
            model,
            inputs=tuple(input_shape),
            input_scaling=_add_step_axis(model.input_scaling),
            output_scaling=_add_step_axis(model.output_scaling),
        )
    return model if shape == (-1, *model.output.shape) else evolve(model, output_shape=shape)


def _infer_batch_shape(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """Return the shape with -1 for the axis that grows with the batch."""
    first, last = shapes[0], shapes[-1]
    if first == last:
        return (-1, *(first[1:] if first[:1] == (1,) else first))
    return tuple(one if one == other else -1 for one, other in zip(first, last, strict=True))


def _add_step_axis(scaling: Scaling | None) -> Scaling | None:
    if scaling is None:
        return None
    return Scaling(*(part.reshape((1, *part.shape)) for part in (scaling.offset, scaling.scale)))
