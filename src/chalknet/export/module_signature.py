"""The arrays that a generated module's `predict` and `gradients` take and return."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import NamedTuple

from chalknet.ir.axes import Axis
from chalknet.ir.layout import Layout
from chalknet.ir.tensors import Tensor
from chalknet.model.model import Model

#: The names that the bodies of `predict` and `gradients` read, besides the axes' sizes.
_RESERVED_NAMES = {"as_batch", "as_rows", "as_floats", "forward", "backward", "mean", "np"}
_RESERVED_NAMES |= {"float", "len", "map", "zip", "tuple", "enumerate", "ValueError", "__debug__"}
#: The local variables of those functions, which would shadow an axis of the same name.
_LOCAL_NAMES = {"rows", "index", "row", "inputs", "outputs", "targets", "results", "costs"}


class ModuleArray(NamedTuple):
    #: Its parameter in `predict` or `gradients`. An output has its layer's name.
    name: str
    #: The source of one example's shape.
    shape: str
    #: ".T" if the listing has a batch's examples in columns.
    transpose: str


class ModuleSignature(NamedTuple):
    inputs: list[ModuleArray]
    outputs: list[ModuleArray]
    targets: list[ModuleArray]


def build_module_signature(
    model: Model, layout: Layout, batch_axis: Axis, axis_names: Collection[str]
) -> ModuleSignature:
    taken = {*_RESERVED_NAMES, *axis_names}

    def describe_arrays(names: Iterable[str], tensors: Iterable[Tensor]) -> list[ModuleArray]:
        arrays = []
        for name, tensor in zip(names, tensors, strict=True):
            name = _create_parameter_name(name, taken)
            taken.add(name)
            is_transposed = layout.get_axis_order(tensor.with_leading_axis(batch_axis))[0]
            arrays.append(ModuleArray(name, _format_shape(tensor), ".T" if is_transposed else ""))
        return arrays

    input_names = [name or "X" for name in model.input_tensors_by_name]
    inputs = describe_arrays(input_names, model.input_tensors)
    target_names = [f"Y_{n}" if model.target_tensors[1:] else "Y" for n in model.targets_by_name]
    targets = describe_arrays(target_names, model.target_tensors)
    outputs = describe_arrays(model.output_layers or ["output"], model.output_tensors)
    return ModuleSignature(inputs, outputs, targets)


def _create_parameter_name(text: str, taken: Collection[str]) -> str:
    """Python compares identifiers in NFKC form."""
    name = re.sub(r"\W", "_", unicodedata.normalize("NFKC", text))
    if not name.isidentifier():
        name = "x_" + re.sub(r"\W", "_", name, flags=re.ASCII)
    while name in taken or keyword.iskeyword(name):
        name += "_"
    return name


def _format_shape(tensor: Tensor) -> str:
    names = [str(a.size) if a.name in _LOCAL_NAMES else a.name for a in tensor.axes]
    return f"({names[0]},)" if len(names) == 1 else f"({', '.join(names)})"
