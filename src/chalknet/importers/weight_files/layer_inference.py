"""Infers the dense layers of a weight file: their arrays, their order and their orientation.

If the keys and the shapes allow two different networks, the file is rejected.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from chalknet import limits
from chalknet.errors import ChalknetError, quote_value
from chalknet.importers.import_errors import build_unsupported_error
from chalknet.importers.tracing.steps import Array

_KEY_PATTERN = re.compile(
    r"(?P<before>.*?)(?<![a-z])"
    r"(?:(?P<matrix>weights?|kernels?|coefs?|w)|bias(?:es)?|intercepts?|b)"
    r"(?P<after>[\W_]*\d*|[\W_]+[a-z]+\d*)(?::0)?",
    re.IGNORECASE,
)
_RENAME_FIX = (
    "Name them 0.weight, 0.bias, 1.weight, ... if a matrix has one row per unit, "
    "or 0.kernel, 0.bias, ... if it has one column per unit."
)
_MAX_SEARCH_STATES = 10_000


class LayerWeights(NamedTuple):
    key: str
    #: One row per unit, once the orientation is resolved.
    weights: Array
    bias: Array | None

    def transpose(self) -> LayerWeights:
        return self._replace(weights=self.weights.T)

    def accepts_input(self, input_count: int | None) -> bool:
        """Return whether the weights fit the bias, and `input_count` unless that is None."""
        row_count, column_count = self.weights.shape
        fits_bias = self.bias is None or len(self.bias) == row_count
        return fits_bias and input_count in (None, column_count)


_Chain = tuple[LayerWeights, ...]


def infer_layer_sequence(arrays: Mapping[str, Array], input_count: int | None) -> _Chain:
    layers = _pair_arrays(arrays)
    limits.LAYERS.enforce(len(layers))
    conventions = {_is_transposed(layer.key) for layer in layers.values()}
    if conventions >= {False, True}:
        raise ChalknetError(f"the keys mix two frameworks' conventions. {_RENAME_FIX}")
    orientations = {False, True} if None in conventions else conventions
    if all(np.array_equal(layer.weights, layer.weights.T) for layer in layers.values()):
        orientations = {False}
    # Numbers order the layers that share a name. Between other names, only the shapes decide.
    series_by_stem: dict[str, list[LayerWeights]] = defaultdict(list)
    for name in sorted(layers, key=_get_natural_sort_key):
        series_by_stem[re.sub(r"[\W\d_]", "", name)].append(layers[name])
    all_series = list(series_by_stem.values())
    transposed_series = [[layer.transpose() for layer in series] for series in all_series]
    chains_by_orientation = [
        _find_chains(transposed_series if is_transposed else all_series, input_count)
        for is_transposed in orientations
    ]
    candidates = [chain for chains in chains_by_orientation for chain in chains]
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        start = f" from {input_count} inputs" if input_count else ""
        cause = f"don't fit their biases, or don't form one chain{start}"
    elif any(len(chains) > 1 for chains in chains_by_orientation):
        cause = "fit together in more than one order"
    else:
        cause = "fit together both as they are and transposed"
    ordered = [layer for series in all_series for layer in series]
    shapes = [f"{quote_value(layer.key)} {layer.weights.shape}" for layer in ordered[:4]]
    if len(ordered) > 4:
        shapes.append("...")
    raise ChalknetError(f"the matrices {', '.join(shapes)} {cause}. {_RENAME_FIX}")


def _pair_arrays(arrays: Mapping[str, Array]) -> dict[str, LayerWeights]:
    """Return each matrix with its bias, by the layer name that their keys share."""
    matrices: dict[str, str] = {}
    biases: dict[str, str] = {}
    for key, array in arrays.items():
        if re.search("running_|moving_|num_batches", key):
            raise ChalknetError(
                f"{quote_value(key)} belongs to a BatchNorm, whose ε and position are not in "
                "the file. Export the model to ONNX, or pass the module itself to chalknet.load."
            )
        if array.ndim > 2:
            raise build_unsupported_error(
                f"{quote_value(key)},", f"with {array.ndim} axes as in a convolution,"
            )
        if re.search("weight_(ih|hh)|recurrent_kernel|in_proj|[qkv]_proj", key):
            raise build_unsupported_error(
                f"{quote_value(key)},", "of a recurrent or attention layer,"
            )
        name, is_matrix = _parse_key(key, array)
        keys_by_name = matrices if is_matrix else biases
        if name in keys_by_name:
            raise ChalknetError(
                f"{quote_value(keys_by_name[name])} and {quote_value(key)} clash. {_RENAME_FIX}"
            )
        keys_by_name[name] = key
    for name in sorted(biases.keys() - matrices.keys()):
        raise ChalknetError(f"the bias {quote_value(biases[name])} has no matrix. {_RENAME_FIX}")
    if not matrices:
        raise ChalknetError("holds no weights. Save the model's matrices and biases in it.")
    layers = {}
    for name, key in matrices.items():
        matrix = arrays[key]
        bias = arrays[biases[name]] if name in biases else None
        if matrix.ndim != 2 or not matrix.size or (bias is not None and bias.squeeze().ndim > 1):
            raise ChalknetError(
                f"{quote_value(key)} is not a dense layer's matrix with a vector for its bias. "
                "Save a single unit's weights as one row; export other kinds of layer to ONNX."
            )
        layers[name] = LayerWeights(key, matrix, None if bias is None else bias.ravel())
    return layers


def _parse_key(key: str, array: Array) -> tuple[str, bool]:
    """Return the layer name in `key`, and whether `key` names a matrix rather than a bias."""
    # Unnamed arrays come in order, as from get_weights(): a bias follows its matrix.
    if unnamed := re.fullmatch(r"arr_(\d{1,9})", key):
        index = int(unnamed[1])
        return (str(index), True) if array.ndim == 2 else (str(index - 1), False)
    if parts := _KEY_PATTERN.fullmatch(key):
        words = re.findall(r"[^\W_]+", f"{parts['before']}.{parts['after']}".lower())
        return ".".join(words), bool(parts["matrix"])
    raise ChalknetError(
        f"the key {quote_value(key)} names neither weights nor a bias. {_RENAME_FIX}"
    )


def _is_transposed(key: str) -> bool | None:
    """Return whether the naming convention of `key` has a column per unit, or None if unknown."""
    # torch and scikit-learn's coef_ have a row per unit; Keras, Flax and coefs_ have a column.
    if re.search(r"(^|\.)weight$|^coef_$", key):
        return False
    return True if re.search("kernel|coefs_", key.lower()) else None


def _get_natural_sort_key(name: str) -> list[int | str]:
    """Return a key that sorts "fc2" before "fc10"."""
    parts = re.split(r"(\d{1,30})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _find_chains(
    all_series: Sequence[Sequence[LayerWeights]], input_count: int | None
) -> list[_Chain]:
    """Return interleavings of the series whose shapes fit, at most two per final width."""
    # A search state is the number of layers used from each series, and the last layer's width.
    states: dict[tuple[tuple[int, ...], int | None], list[_Chain]]
    states = {((0,) * len(all_series), input_count): [()]}
    for _ in range(sum(map(len, all_series))):
        previous_states = states
        states = defaultdict(list)
        for (counts, width), chains in previous_states.items():
            for index, (series, count) in enumerate(zip(all_series, counts, strict=True)):
                if count < len(series) and (layer := series[count]).accepts_input(width):
                    next_counts = (*counts[:index], count + 1, *counts[index + 1 :])
                    extended = states[next_counts, len(layer.weights)]
                    extended += [(*chain, layer) for chain in chains[: 2 - len(extended)]]
            if len(states) > _MAX_SEARCH_STATES:
                raise ChalknetError(f"the keys don't determine the layers' order. {_RENAME_FIX}")
    return [chain for chains in states.values() for chain in chains]
