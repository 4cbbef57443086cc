"""Which parameters of an imported model are the parameters that its source trains.

A gradient step equals the source's only if each trained number of the model is a copy of one
trainable number of the source, and no other part of the model depends on a trainable number.
To test this, the source is imported again with a unique marker in each trainable entry. Copying,
transposing and reordering preserve the markers; folding, masking and parametrizations do not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from attrs import evolve

from chalknet.errors import ChalknetError
from chalknet.importers.tracing.steps import Array
from chalknet.model.data.values import Floats
from chalknet.model.model import Model
from chalknet.model.node import get_parameter_label

#: Source parameters by their descriptions, such as "fc1.weight (Linear)".
NamedArrays = Mapping[str, Array]
#: Imports the source again, with these values in place of the parameters of the same keys.
RebuildCallback = Callable[[NamedArrays], Model]

#: Markers are consecutive float32 numbers from here, with alternating signs, so that clipping
#: a parameter or taking its absolute value changes them.
_FIRST_MARKER_BITS = int(np.float32(37.123456).view(np.int32))


#: Sorted indices into the concatenated source parameters. Consecutive ones are always a slice.
_Indices = slice | Array


class _Markers:
    """A unique float32 number for each entry of `arrays`."""

    def __init__(self, arrays: NamedArrays) -> None:
        self.names = list(arrays)
        self.originals = np.concatenate([np.empty(0, np.float32), *map(np.ravel, arrays.values())])
        self.ends = np.cumsum([array.size for array in arrays.values()], dtype=int)
        last_bits = _FIRST_MARKER_BITS + self.originals.size
        self.values = np.arange(_FIRST_MARKER_BITS, last_bits, dtype=np.int32).view(np.float32)
        self.values[1::2] *= -1
        chunks = np.split(self.values, self.ends[:-1])
        self.arrays = {
            name: chunk.reshape(array.shape)
            for (name, array), chunk in zip(arrays.items(), chunks, strict=False)
        }

    def find_indices(self, marked: Floats, original: Floats) -> _Indices | None:
        """Return the indices of the entries that a parameter copies, or None."""

        def is_copy(indices: _Indices) -> bool:
            pairs = (self.values, marked), (self.originals, original)
            return all(np.array_equal(source[indices], array.ravel()) for source, array in pairs)

        if marked.shape != original.shape:
            return None
        # Most parameters keep the source's order, which needs no decoding of each marker.
        start = int(_decode_markers(marked.ravel()[:1])[0])
        if start >= 0 and is_copy(slice(start, start + marked.size)):
            return slice(start, start + marked.size)
        indices = _decode_markers(marked.ravel())
        if indices.min() < 0 or indices.max() >= self.values.size or not is_copy(indices):
            return None
        indices.sort()
        if (np.diff(indices) == 1).all():
            return slice(int(indices[0]), int(indices[-1]) + 1)
        return indices

    def get_names(self, mask: Array) -> list[str]:
        """Return the names of the arrays in which `mask` selects an entry."""
        chunks = np.split(mask, self.ends[:-1])
        return [name for name, chunk in zip(self.names, chunks, strict=False) if chunk.any()]

    def find_copies(self, model: Model, marked: Model) -> dict[str, _Indices]:
        """Return the source indices of each parameter of `model` that is a plain copy."""
        originals = _get_arrays(model)
        copies = {}
        for name, array in _get_arrays(marked).items():
            indices = self.find_indices(array, originals[name]) if name in originals else None
            if indices is not None:
                copies[name] = indices
        return copies

    def count_uses(self, copies: Iterable[_Indices]) -> Array:
        counts = np.zeros(self.values.size, np.int32)
        for indices in copies:
            if isinstance(indices, slice):
                counts[indices] += 1
            else:
                np.add.at(counts, indices, 1)
        return counts


def _decode_markers(markers: Floats) -> Array:
    indices: Array = abs(markers.astype(np.float32)).view(np.int32) - _FIRST_MARKER_BITS
    return indices


def map_parameters(
    model: Model, trainable: NamedArrays, fixed: NamedArrays, rebuild: RebuildCallback
) -> Model:
    """Return `model` with `frozen`, `tied` and the reasons why its training would differ.

    `trainable` and `fixed` hold the source's parameters that affect its output.
    """
    markers = _Markers(trainable)
    try:
        marked = rebuild(markers.arrays) if trainable else model
    except ChalknetError as error:
        reason = f"training would lead to values that can't be imported ({error})"
        return extend_settings(model, training_unsupported=[reason])
    copies = markers.find_copies(model, marked)
    marked_arrays = _get_arrays(marked)
    frozen: list[str] = []
    derived: list[str] = []
    for name, array in _get_arrays(model).items():
        if name not in copies:
            is_constant = name in marked_arrays and np.array_equal(array, marked_arrays[name])
            (frozen if is_constant else derived).append(name)
    groups = _group_equal_copies(copies)
    # The model binds these to the first of their group, so that they are one trained array.
    bound = {
        name
        for first, *others in groups
        for name in others
        if np.array_equal(marked_arrays[name], marked_arrays[first])
    }
    use_counts = markers.count_uses(copies[name] for name in copies if name not in bound)
    reasons = [f"{name} is used more than once" for name in markers.get_names(use_counts > 1)]
    if derived or _get_structure(marked) != _get_structure(model):
        copied = markers.get_names(use_counts > 0)
        reasons.append(_describe_folding([n for n in trainable if n not in copied], derived))
    return extend_settings(
        model,
        frozen=[name for name in frozen if name not in model.frozen],
        tied=[*groups, *_find_fixed_ties(model, fixed, rebuild)],
        training_unsupported=reasons,
    )


def extend_settings(model: Model, **additions: Sequence[object]) -> Model:
    """Append to tuple fields of `model`. Without additions, skip the validation of a new model."""
    changes = {key: getattr(model, key) + tuple(new) for key, new in additions.items() if new}
    return evolve(model, **changes) if changes else model


def _describe_folding(source_names: list[str], derived: list[str]) -> str:
    def abbreviate(names: list[str]) -> str:
        return ", ".join(names if len(names) <= 6 else [*names[:6], "..."])

    return (
        f"the source trains {abbreviate(source_names) or 'parameters'}, which the import folds "
        f"into {abbreviate(derived) or 'a fixed scaling or an activation'} "
        "(through a BatchNorm, a scaling, a mask or a parametrization)"
    )


def _find_fixed_ties(
    model: Model, fixed: NamedArrays, rebuild: RebuildCallback
) -> list[tuple[str, ...]]:
    """Fixed parameters that are used twice don't affect training, but are counted once too."""
    if not fixed:
        return []
    markers = _Markers(fixed)
    try:
        return _group_equal_copies(markers.find_copies(model, rebuild(markers.arrays)))
    except ChalknetError:  # A fixed parameter, such as a variance, may be invalid as a marker.
        return []


def _group_equal_copies(copies: Mapping[str, _Indices]) -> list[tuple[str, ...]]:
    groups: dict[object, list[str]] = {}
    for name, indices in copies.items():
        key = (indices.start, indices.stop) if isinstance(indices, slice) else indices.tobytes()
        groups.setdefault(key, []).append(name)
    return [tuple(names) for names in groups.values() if len(names) > 1]


def _get_arrays(model: Model) -> dict[str, Floats]:
    return {
        get_parameter_label(tensor): values.floats
        for tensor, values in model.parameters.items()
        if values is not None
    }


def _get_structure(model: Model) -> tuple[object, ...]:
    """Return everything that determines the function, except the parameters' values."""
    layers = tuple(layer.without_values() for layer in model.layers)
    return model.input_scaling, model.output_scaling, layers
