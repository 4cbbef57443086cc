"""Bare weights in a .safetensors or .npz file, with activations that the user names."""

from __future__ import annotations

import io
import json
import math
import zipfile

import numpy as np
from attrs import evolve

from chalknet import limits
from chalknet.errors import ChalknetError, error_context, format_count, import_extra, quote_value
from chalknet.importers.import_errors import translate_parse_errors
from chalknet.importers.shorthand import parse_shorthand
from chalknet.importers.tracing.model_builder import build_model_from_trace
from chalknet.importers.tracing.parameter_mapping import NamedArrays, map_parameters
from chalknet.importers.tracing.steps import Array
from chalknet.importers.tracing.traced_tensor import (
    TracedTensor,
    get_precision,
    parse_example_shape,
    require_constant,
)
from chalknet.importers.weight_files.layer_inference import infer_layer_sequence
from chalknet.model.import_source import ImportSource
from chalknet.model.model import Model

_SAFETENSORS_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8"}


def import_weights_file(
    content: bytes, suffix: str, activation: object, inputs: object
) -> tuple[Model, ImportSource]:
    arrays = _read_npz(content) if suffix == ".npz" else _read_safetensors(content)
    for key, array in arrays.items():
        with error_context(quote_value(key)):
            if array.dtype.kind not in "fi" or array.dtype == np.int8:
                raise ChalknetError(f"holds {array.dtype.name}. Save only weights, as floats.")
            require_constant(array)
            if array.dtype.kind == "i" and (abs(array.astype(np.float64)) >= 2**53).any():
                raise ChalknetError(
                    f"holds {array.dtype.name} values of 2^53 or more, which float64 rounds. "
                    "Save the weights as floats."
                )
    aliases = {} if suffix == ".npz" else _read_aliases(content, arrays)

    def build_model(replacements: NamedArrays) -> Model:
        stored = {**arrays, **replacements}
        restored = {alias: stored[key] for alias, key in aliases.items()}
        return _build_model(stored | restored, activation, inputs)

    model = build_model({})
    if aliases:
        model = map_parameters(model, arrays, {}, build_model)
    return model, ImportSource("the weights", None, get_precision(arrays.values()))


def _read_aliases(content: bytes, arrays: NamedArrays) -> dict[str, str]:
    """Return the keys of shared tensors that `safetensors.torch.save_model` did not store.

    It records each as a metadata entry whose value is the key of the stored copy.
    """
    header_size = int.from_bytes(content[:8], "little")
    metadata = json.loads(content[8 : 8 + header_size]).get("__metadata__") or {}
    return {
        alias: key
        for alias, key in metadata.items()
        if key in arrays and alias not in arrays and alias.endswith(("weight", "bias"))
    }


def _build_model(arrays: dict[str, Array], activation: object, inputs: object) -> Model:
    shape = parse_example_shape(inputs)
    layers = infer_layer_sequence(arrays, math.prod(shape) if shape else None)
    sizes = [layers[0].weights.shape[1], *(len(layer.weights) for layer in layers)]
    shorthand = "-".join(map(str, sizes))
    if activation is None or activation in ("", []):
        example = ",".join(["relu"] * min(len(layers) - 1, 8) + ["identity"])
        raise ChalknetError(
            f"holds the weights of {format_count(len(layers), 'layer')}, but no activations. "
            f"Name one per layer, such as --activation {example} (in Python, activation=)."
        )
    x = TracedTensor.create_input((1, sizes[0]), 1)
    for layer in layers:
        x = x.apply_dense(layer.weights, layer.bias)
    model = build_model_from_trace(x, get_precision(arrays.values()))
    pairs = zip(model.layers, parse_shorthand(shorthand, activation).layers, strict=True)
    activated = tuple(layer.with_activation(named_layer.function) for layer, named_layer in pairs)
    return evolve(model, layers=activated)


def _read_safetensors(content: bytes) -> dict[str, Array]:
    safetensors = import_extra("safetensors", "reading a .safetensors file", "safetensors")
    with translate_parse_errors("a safetensors file"):
        tensors = dict(safetensors.deserialize(content))
    arrays = {}
    for key in sorted(tensors):
        dtype = tensors[key]["dtype"]
        if dtype not in _SAFETENSORS_DTYPES:
            raise ChalknetError(f"{quote_value(key)}: holds {dtype}. Save only weights, as floats.")
        flat = np.frombuffer(tensors[key]["data"], _SAFETENSORS_DTYPES[dtype])
        if dtype == "BF16":  # A bfloat16 is the upper half of a float32.
            flat = (flat.astype(np.uint32) << 16).view(np.float32)
        arrays[key] = flat.reshape(tensors[key]["shape"])
    return arrays


def _read_npz(content: bytes) -> dict[str, Array]:
    arrays = {}
    with translate_parse_errors("an .npz file"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        limits.UNCOMPRESSED_SIZE.enforce(sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            try:
                array = np.lib.format.read_array(archive.open(name), allow_pickle=False)
            except ValueError as error:
                if "pickle" not in str(error):
                    raise
                raise ChalknetError(
                    f"{quote_value(name)} is a pickle, which can run code, so it is never opened. "
                    "Save each matrix under its own key: np.savez(path, W1=..., b1=...)."
                ) from None
            arrays[name.removesuffix(".npy")] = array
    return arrays
