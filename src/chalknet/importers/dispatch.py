"""Selects the importer for a file or an object. Each importer is loaded on first use."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from chalknet import limits
from chalknet.errors import (
    ChalknetError,
    error_context,
    import_extra,
    quote_value,
    translate_read_errors,
)
from chalknet.model.import_source import ImportSource
from chalknet.model.model import Model

_FILE_TYPES = ".toml, .json, .onnx, .keras, .safetensors or .npz"
_TORCH_FIX = (
    "Export the model with torch.onnx.export, or pass the module itself to chalknet.load in Python."
)
_SKLEARN_FIX = (
    "Export the model to ONNX (skl2onnx.to_onnx), or pass the model itself to chalknet.load in "
    "Python."
)
_KERAS_FIX = 'Save it with Keras 3 as model.save("model.keras"), and give that file.'
_PICKLE_FIXES = {
    **dict.fromkeys((".pt", ".pth", ".ckpt"), _TORCH_FIX),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), _SKLEARN_FIX),
}


def import_model(source: object, activation: object, inputs: object) -> tuple[Model, ImportSource]:
    # A division by zero in the source gives non-finite values, which are rejected later.
    with np.errstate(all="ignore"):
        if isinstance(source, str | os.PathLike):
            return _import_file(os.fsdecode(source), activation, inputs)
        return _import_object(source, activation, inputs)


def _import_object(source: Any, activation: object, inputs: object) -> tuple[Model, ImportSource]:
    base_names = {
        f"{base.__module__.split('.')[0]}.{base.__name__}" for base in type(source).__mro__
    }
    # Keras comes first, because on the torch backend its models are torch modules too.
    if "keras.Layer" in base_names:
        raise ChalknetError(f"a Keras model is read from its file. {_KERAS_FIX}")
    if "torch.Module" in base_names:
        from chalknet.importers.pytorch.importer import import_torch_module

        with error_context(type(source).__name__):
            _reject_activation(activation)
            return import_torch_module(source, inputs)
    if "sklearn.BaseEstimator" in base_names:
        from chalknet.importers.sklearn_models.importer import import_sklearn_estimator

        with error_context(type(source).__name__):
            _reject_activation(activation)
            return import_sklearn_estimator(source)
    if isinstance(source, Mapping) and any(hasattr(value, "shape") for value in source.values()):
        raise ChalknetError(
            "a dictionary of arrays is not a network. Give the model itself, or save the arrays "
            "as .safetensors or .npz and name the activations."
        )
    raise ChalknetError(
        f'{quote_value(source)} is not a network. Give sizes such as "3-4-2", the path of a file '
        f"({_FILE_TYPES}), a torch module or a scikit-learn estimator."
    )


def _import_file(name: str, activation: object, inputs: object) -> tuple[Model, ImportSource]:
    path = Path(name)
    suffix = path.suffix.lower()
    if not re.fullmatch(r"\.[a-z]\w*", suffix) and not os.path.exists(name):
        raise ChalknetError(
            f"{quote_value(name)} is not a network. Give two or more sizes joined by dashes, "
            f"inputs first, such as 3-4-2; equations, such as 'f = x * y'; or a {_FILE_TYPES} file."
        )
    with error_context(name if name.isprintable() else quote_value(name)):
        if suffix in _PICKLE_FIXES:
            raise ChalknetError(
                f"a {suffix} file is a pickle, which can run code, so it is never opened. "
                + _PICKLE_FIXES[suffix]
            )
        if suffix in (".safetensors", ".npz"):
            from chalknet.importers.weight_files.importer import import_weights_file

            return import_weights_file(_read_file(path), suffix, activation, inputs)
        if suffix == ".onnx":
            import_extra("onnx", "reading an ONNX file", "onnx")
            from chalknet.importers.onnx_models.importer import import_onnx_model

            _reject_activation(activation)
            return import_onnx_model(_read_file(path), path.parent, inputs)
        if suffix == ".keras":
            from chalknet.importers.keras_models.importer import import_keras_model

            _reject_activation(activation)
            return import_keras_model(_read_file(path), inputs)
        if suffix in (".h5", ".hdf5", ".pb", ".tflite"):
            raise ChalknetError(f"{suffix} files are not read. {_KERAS_FIX}")
        if os.path.isdir(name):
            cause = "is a directory"
        elif os.path.exists(name):
            cause = "is not a kind of file that is read"
        else:
            cause = "there is no such file"
        raise ChalknetError(f"{cause}. Give a {_FILE_TYPES} file.")


def _read_file(path: Path) -> bytes:
    with translate_read_errors():
        limits.FILE_SIZE.enforce(path.stat().st_size)
        return path.read_bytes()


def _reject_activation(activation: object) -> None:
    if activation is not None:
        raise ChalknetError("names its own activations. Leave out --activation.")
