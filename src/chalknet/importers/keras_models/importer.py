"""Imports a Keras 3 file without Keras: a zip archive of a JSON config and HDF5 weights."""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from chalknet import limits
from chalknet.errors import ChalknetError, error_context, import_extra, quote_value
from chalknet.importers.import_errors import (
    build_unsupported_error,
    reject_unsupported_layers,
    translate_conversion_errors,
    translate_parse_errors,
)
from chalknet.importers.keras_models.layers import (
    KerasConfig,
    LayerCall,
    apply_layer,
    validate_dtype,
    validate_layer_class,
)
from chalknet.importers.keras_models.training import apply_training_settings
from chalknet.importers.tracing.model_builder import build_model_from_trace
from chalknet.importers.tracing.output_shapes import match_output_shape
from chalknet.importers.tracing.parameter_mapping import NamedArrays, map_parameters
from chalknet.importers.tracing.steps import Array
from chalknet.importers.tracing.traced_tensor import (
    TracedTensor,
    get_precision,
    parse_example_shape,
)
from chalknet.model.import_source import ImportSource
from chalknet.model.model import Model

h5py = import_extra("h5py", "reading a .keras file", "keras")

#: An `h5py.Group` or `h5py.Dataset`. h5py has no type annotations.
_Hdf5Node: TypeAlias = Any

_MODEL_CLASSES = {("keras", "Sequential"), ("keras.src.models.functional", "Functional")}
_WORD_BOUNDARY = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")


def import_keras_model(content: bytes, inputs: object) -> tuple[Model, ImportSource]:
    shape = parse_example_shape(inputs)
    with translate_parse_errors("a Keras 3 file"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        limits.UNCOMPRESSED_SIZE.enforce(sum(member.file_size for member in archive.infolist()))
        entry = json.loads(archive.read("config.json"))
        if not _is_model(entry):
            raise ChalknetError(
                f"{entry['class_name']} is a subclass, whose code is not in the file. Build the "
                "model as Sequential or Functional, or export it to ONNX."
            )
        reject_unsupported_layers(_list_class_names(entry))
        with h5py.File(io.BytesIO(archive.read("model.weights.h5")), "r") as weights:
            limits.UNCOMPRESSED_SIZE.enforce(_get_uncompressed_size(weights))
            x = TracedTensor.create_input((2, *_read_input_shape(entry, shape)), batch_size=2)
            x = replace(x, is_input_reorderable=True)
            calls = list(_read_calls(entry, weights, "", entry["config"].get("trainable", True)))
    dtype = get_precision(array for call in calls for array in call.parameters.values())

    def build_model(replacements: NamedArrays) -> Model:
        output = _apply_calls(x, calls, replacements)
        model = build_model_from_trace(output, dtype)
        if output.spec.kind == "image":  # An image keeps its channels first, unlike in Keras.
            return model
        output_shapes = [(size, *output.shape[1:]) for size in (1, 2)]
        return match_output_shape(model, x.shape[1:], output_shapes)

    model = map_parameters(
        build_model({}),
        trainable={k: v for c in calls if c.is_trainable for k, v in c.parameters.items()},
        fixed={k: v for c in calls if not c.is_trainable for k, v in c.parameters.items()},
        rebuild=build_model,
    )
    with translate_conversion_errors("a model", "with these training settings"):
        model = apply_training_settings(model, entry.get("compile_config") or {}, calls)
    return model, ImportSource("Keras", None, dtype)


def _apply_calls(
    x: TracedTensor, calls: Sequence[LayerCall], replacements: NamedArrays
) -> TracedTensor:
    """Apply each call to `x`, with `replacements` for the parameters of the same keys."""
    for call in calls:
        variables = list(call.variables)
        for index, key in enumerate(call.parameters):
            variables[index] = replacements.get(key, variables[index])
        with (
            error_context(f"layer {quote_value(call.path)}"),
            translate_conversion_errors(f"the layer {call.class_name}", "with these settings"),
        ):
            x = apply_layer(x, call._replace(variables=variables))
    if x.spec.kind == "image" and x.move_axis(-1, 1).shape[1:] == x.spec.shape:
        return x if x.is_contiguous else x.move_axis(-1, 1)
    return x


def _get_uncompressed_size(weights: _Hdf5Node) -> int:
    """HDF5 compresses arrays itself, and stores nothing for one that was never written."""
    sizes: list[int] = []
    weights.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    return sum(sizes)


def _is_model(entry: KerasConfig) -> bool:
    return (entry.get("module"), entry["class_name"]) in _MODEL_CLASSES


def _list_class_names(model: KerasConfig) -> Iterator[str]:
    for entry in model["config"]["layers"]:
        if _is_model(entry):
            yield from _list_class_names(entry)
        elif entry.get("module") == "keras.layers":
            yield entry["class_name"]


def _read_input_shape(model: KerasConfig, example_shape: tuple[int, ...] | None) -> list[int]:
    """Return the input's shape, with unknown lengths from the channels-first `example_shape`."""
    entries = model["config"]["layers"]
    shapes = [e["config"]["batch_shape"] for e in entries if e["class_name"] == "InputLayer"]
    if len(shapes) > 1:
        raise build_unsupported_error("a model", "with several inputs")
    shape = list(shapes[0][1:]) if shapes else []
    if example_shape and None in shape and len(example_shape) == len(shape):
        source_shape = example_shape if shape[0] else (*example_shape[1:], example_shape[0])
        shape = [length or fallback for length, fallback in zip(shape, source_shape, strict=True)]
    if not shapes or not all(isinstance(length, int) and length > 0 for length in shape):
        raise ChalknetError(
            "has no fixed input size. Start the model with keras.Input(shape), and save it again"
            + ("; or give the shape, channels first: --inputs 1,28,28." if shape[1:] else ".")
        )
    return shape


def _read_calls(
    model: KerasConfig, group: _Hdf5Node, prefix: str, trainable: bool
) -> Iterator[LayerCall]:
    """Yield the layer calls of `model` in order. `prefix` is the path of a nested model.

    `trainable` is the outermost model's flag. Keras ignores that of a nested model: setting it
    only sets those of its layers.
    """
    # A layer's HDF5 key is its class and its index within that class, not its name.
    class_counts: Counter[str] = Counter()
    groups = {}
    for entry in model["config"]["layers"]:
        name = entry["config"].get("name")
        with error_context(f"layer {quote_value(name)}"):
            validate_dtype(entry["config"])
        if name not in groups:
            class_name = _WORD_BOUNDARY.sub("_", entry["class_name"])
            index = class_counts[class_name]
            key = f"{class_name}_{index}" if index else class_name
            groups[name] = _get_member(_get_member(group, "layers"), key.lower())
            class_counts[class_name] += 1
    is_sequential = model["class_name"] == "Sequential"
    for entry in model["config"]["layers"] if is_sequential else _list_functional_calls(model):
        config = entry["config"]
        name = config.get("name")
        path = f"{prefix}{name}"
        with error_context(f"layer {quote_value(name)}"):
            if _is_model(entry):
                yield from _read_calls(entry, groups[name], f"{path}/", trainable)
            elif entry["class_name"] != "InputLayer":
                validate_layer_class(entry)
                variables = _read_variables(groups[name], name)
                is_trainable = trainable and config.get("trainable", True)
                yield LayerCall(entry["class_name"], config, variables, path, is_trainable)


def _list_functional_calls(model: KerasConfig) -> list[KerasConfig]:
    """Return a functional model's layers in call order, by walking back from its output."""
    entries = {entry["name"]: entry for entry in model["config"]["layers"]}
    outputs = list(_find_tensor_references(model["config"]["output_layers"]))
    if len(outputs) != 1:
        raise build_unsupported_error("a model", "with several outputs")
    name, call_index = outputs[0]
    path = []
    # Here, and only here, Keras counts a nested functional model's calls from 1.
    if call_index > 0 and entries[name]["class_name"] == "Functional":
        call_index -= 1
    while calls := entries[name]["inbound_nodes"]:
        entry = entries[name]
        call = calls[call_index]
        sources = list(_find_tensor_references([call["args"], call["kwargs"]]))
        if len(sources) != 1:
            raise build_unsupported_error(f"joining branches with {entry['class_name']}")
        if call["kwargs"].get("training"):
            raise build_unsupported_error(f"calling {quote_value(name)}", "with training=True")
        path.append(entry)
        limits.LAYERS.enforce(len(path))
        name, call_index = sources[0]
    return path[::-1]


def _find_tensor_references(value: object) -> Iterator[tuple[str, int]]:
    """Yield the layer name and call index of each nested [name, call index, output index]."""
    if isinstance(value, list) and list(map(type, value)) == [str, int, int]:
        yield value[0], value[1]
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_tensor_references(item)


def _get_member(group: _Hdf5Node, key: str) -> _Hdf5Node:
    link = None if group is None else group.get(key, getlink=True)
    if link is not None and not isinstance(link, h5py.HardLink):
        raise ChalknetError("its weights are a soft or external HDF5 link. Save the model again.")
    return None if link is None else group[key]


def _read_variables(group: _Hdf5Node, name: str) -> list[Array]:
    store = _get_member(group, "vars")
    if store is None or store.attrs.get("name", name) != name:
        raise ChalknetError(
            "its weights are not where they belong, as when a layer is used twice in Sequential "
            "or in two nested models. Build one Functional model, and save that."
        )
    arrays = []
    for dataset in (_get_member(store, str(index)) for index in range(len(store))):
        if dataset.external or dataset.is_virtual:
            raise ChalknetError("its weights are stored in another file. Save the model again.")
        arrays.append(dataset[...])
    return arrays
