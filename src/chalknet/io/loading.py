"""Selection of the reader for a source, and application of the `inputs` option."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any

from attrs import evolve

from chalknet.errors import ChalknetError, format_count
from chalknet.importers.shorthand import is_shorthand, parse_shorthand
from chalknet.io.network_reader import NETWORK_SUFFIXES, read_network
from chalknet.model.computational_graph import (
    build_computational_graph,
    parse_values,
    resize_inputs,
    with_example,
)
from chalknet.model.import_source import ImportSource
from chalknet.model.model import Model
from chalknet.model.shapes import format_shape, get_data_kind

#: No equation ends in a dot and a word. The e3 of 1.e3 is an exponent.
_FILE_SUFFIX = re.compile(r"\.(?![eE]\d)[A-Za-z]\w*$")


def is_equations(source: object) -> bool:
    """Whether `source` is equations, rather than a path such as `runs/lr=0.1.toml`."""
    if not isinstance(source, str) or "=" not in source:
        return False
    return not os.path.lexists(source) and not _FILE_SUFFIX.search(source)


def load_model(
    source: Any, activation: Any, inputs: Any, values: Any = None, is_partial: bool = False
) -> tuple[Model, ImportSource | None]:
    """`values` are a computational graph's inputs. If `is_partial`, they give only shapes."""
    if is_equations(source):
        if activation is not None or inputs is not None:
            option = "activation" if inputs is None else "inputs"
            raise ChalknetError(f"equations name their own {option}. Leave out --{option}.")
        arrays = parse_values({} if values is None else values)
        model = build_computational_graph(source, arrays)
    else:
        model, import_source = _load_network(source, activation, inputs)
        if values is None:
            return model, import_source
        arrays = parse_values(values)
        model = resize_inputs(model, arrays)
    return (model if is_partial or not arrays else with_example(model, arrays)), None


def _load_network(source: Any, activation: Any, inputs: Any) -> tuple[Model, ImportSource | None]:
    import_source = None
    if isinstance(source, str) and is_shorthand(source):
        model = parse_shorthand(source, activation)
    elif isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in NETWORK_SUFFIXES:
        if activation is not None:
            raise ChalknetError(f"{source}: names its own activations. Leave out --activation.")
        model = read_network(Path(source))
    else:
        from chalknet.importers.dispatch import import_model

        model, import_source = import_model(source, activation, inputs)
    if inputs is None:
        return model, import_source
    if any(model.input_tensors_by_name):
        raise ChalknetError(
            "the network names its inputs and their shapes. Leave out --inputs (in Python, "
            "inputs=); an example's numbers go with --input."
        )
    is_shape = isinstance(inputs, tuple | list) and all(isinstance(size, int) for size in inputs)
    shape = tuple(inputs) if is_shape else (inputs,)
    if len(model.input.axes) > 1:
        if shape != model.input.shape and not (import_source and shape == import_source.shape):
            order = ", with the channels first" if get_data_kind(model.input) == "image" else ""
            raise ChalknetError(
                f"the network's input has the shape {format_shape(model.input.shape)}{order}. "
                "Give that, or leave out --inputs (in Python, inputs=)."
            )
        return model, import_source
    sizes = model.sizes
    model = evolve(model, inputs=math.prod(shape) if is_shape else inputs)
    if model.sizes != sizes:
        raise ChalknetError(
            f"the network has {format_count(sizes[0], 'input')}. Correct --inputs (in Python, "
            "inputs=)."
        )
    if import_source and is_shape:
        import_source = import_source._replace(shape=shape)
    return model, import_source
