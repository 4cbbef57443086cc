"""The names of a network's inputs, outputs and intermediate tensors in a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product

from chalknet.ir.axes import Size, get_full_range
from chalknet.ir.tensors import Tensor
from chalknet.model.model import Model
from chalknet.model.node import Node, count_elements, get_intermediate_name

#: A label for each index of an axis.
Labels = Sequence[str]

_NOUNS_BY_AXIS_KIND = {"feature": "unit", "token": "id", "window": "position"}


def get_input_names(model: Model) -> Sequence[str]:
    """Return a name for each entry of each input."""
    if isinstance(model.inputs, Mapping):
        return list_entry_names(model.input_tensors_by_name)
    return model.input_names or [f"x{index + 1}" for index in range(count_elements(model.input))]


def get_named_outputs(model: Model) -> dict[str, Tensor]:
    """Return several outputs by their layers' names, and the only one as "output"."""
    output, *others = model.output_tensors
    if not others:
        return {output.symbol if model.has_circuit and output.symbol else "output": output}
    names = (node.layer.name for node in model.graph.output_nodes)
    return dict(zip(names, model.output_tensors, strict=True))


def list_entry_names(tensors: Mapping[str, Tensor]) -> list[str]:
    """Return state_1, state_2 and so on. A tensor with one entry has its bare name."""
    shapes = {name: () if count_elements(t) == 1 else t.shape for name, t in tensors.items()}
    return [entry for name, shape in shapes.items() for entry in build_entry_names(name, shape)]


def get_output_names(model: Model) -> Sequence[str]:
    """Return a name for each entry of each output."""
    if model.output_tensors[1:] or not (model.output.axes or model.outputs):
        return list_entry_names(get_named_outputs(model))
    if len(model.output.axes) > 1:
        return build_entry_names("output", model.output.shape)
    output_count = count_elements(model.output)
    if model.outputs:
        return model.outputs
    if len(model.classes) == output_count:
        return model.classes
    if output_count == 1:
        return ["output"]
    return [f"output {index + 1}" for index in range(output_count)]


def build_entry_names(name: str, shape: Sequence[Size]) -> list[str]:
    """Return a1_1_1, a1_1_2 and so on, in row-major order."""
    indices = product(*(range(1, size + 1) for size in shape))
    return ["_".join([name, *map(str, index)]) for index in indices]


def get_result_name(node: Node, tensor: Tensor) -> str:
    return "a" if tensor == node.output else get_intermediate_name(node, tensor)


def build_axis_labels(tensor: Tensor) -> list[Labels]:
    """Return labels such as "channel 1", "row 2" or "step 3" for each axis."""
    nouns = [_NOUNS_BY_AXIS_KIND.get(axis.kind, axis.kind) for axis in tensor.axes]
    if nouns[-2:] == ["position", "position"]:
        nouns[-2:] = "row", "column"
    if tensor.is_parameter and nouns[:1] == ["channel"]:
        nouns[0] = "filter"
    if tensor.is_parameter and nouns[-2:] == ["unit", "unit"]:
        nouns[-1] = "from"
    return [
        [f"{noun} {index}" for index in get_full_range(axis)]
        for noun, axis in zip(nouns, tensor.axes, strict=True)
    ]


def format_grid_title(labels: Sequence[Labels], offsets: Sequence[int]) -> str:
    """Return the title of the two-dimensional slice at `offsets` on the leading axes."""
    return ", ".join(names[offset] for names, offset in zip(labels, offsets, strict=False))
