"""The table of a model's layers, shapes and parameter counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from chalknet.ir.axes import Size
from chalknet.model.model import Model
from chalknet.model.node import Node, count_elements, get_parameter_label
from chalknet.model.shapes import Shape, format_shape

#: The columns that only a network with named layers or inputs has.
_WIRING_COLUMNS = ("name", "inputs")
_COLUMN_ALIGNMENTS = {
    **dict.fromkeys(("layer", "name", "type", "inputs", "activation"), "<"),
    **dict.fromkeys(("shape", "terms", "count"), ">"),
}
#: A cell for some keys of `_COLUMN_ALIGNMENTS`.
_Row = dict[str, str]


class Summary:
    def __init__(self, model: Model) -> None:
        self.model = model
        entry_count = sum(map(count_elements, model.parameters))
        self.parameters = entry_count - model.repeated_parameter_count

    def as_dict(self) -> dict[str, Any]:
        """Return the table as JSON data, in which a symbolic count is a string."""
        model = self.model
        shapes = [list(map(_serialize_size, tensor.shape)) for tensor in model.input_tensors]
        shapes_by_name = dict(zip(model.input_tensors_by_name, shapes, strict=True))
        outputs = {"output_layers": list(model.output_layers)} if model.output_layers else {}
        tied = {"tied": list(map(list, model.tied))} if model.tied else {}
        return {
            "inputs": _serialize_size(model.sizes[0]),
            "input_shape": shapes_by_name if shapes[1:] else shapes[0],
            **outputs,
            "parameters": _serialize_size(self.parameters),
            **tied,
            "layers": [self._serialize_wiring(n) | _serialize_node(n) for n in model.nodes],
        }

    @property
    def _has_names(self) -> bool:
        has_named_input = any(self.model.input_tensors_by_name)
        return has_named_input or any(layer.name or layer.inputs for layer in self.model.layers)

    def _list_source_names(self, node: Node) -> list[str]:
        """A layer without a name is known by its number."""
        names = {n.output: n.layer.name or f"layer {n.number}" for n in self.model.nodes}
        return [names.get(tensor) or tensor.symbol or "input" for tensor in node.inputs]

    def _serialize_wiring(self, node: Node) -> dict[str, object]:
        if not self._has_names:
            return {}
        tie = {"tied_to": node.layer.tied_to} if node.layer.tied_to else {}
        return {"name": node.layer.name or None, "inputs": self._list_source_names(node), **tie}

    def _build_rows(self) -> Iterator[_Row]:
        model = self.model
        tensors = (*model.input_tensors, *(node.output for node in model.nodes))
        yield {
            **{key: key.capitalize() for key in ("layer", "name", "type", "inputs", "activation")},
            "shape": "Units" if all(len(tensor.axes) == 1 for tensor in tensors) else "Shape",
            "terms": "Parameters",
        }
        for name, tensor in model.input_tensors_by_name.items():
            yield {"layer": "input", "name": name, "shape": format_shape(tensor.shape)}
        for node in model.nodes:
            yield _build_row(node) | {"inputs": ", ".join(self._list_source_names(node))}
        if model.tied:
            groups = ", ".join(" = ".join(group) for group in model.tied)
            count = _format_size(self.parameters - sum(map(_count_new_parameters, model.nodes)))
            yield {"layer": "tied", "terms": groups, "count": count}
        yield {"layer": "total", "count": _format_size(self.parameters)}

    def __repr__(self) -> str:
        model = self.model
        keys = [key for key in _COLUMN_ALIGNMENTS if self._has_names or key not in _WIRING_COLUMNS]
        rows = [[row.get(key, "") for key in keys] for row in self._build_rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        formats = [f"{_COLUMN_ALIGNMENTS[key]}{n}" for key, n in zip(keys, widths, strict=True)]
        lines = ["  ".join(map(format, row, formats)).rstrip() for row in rows]
        if model.output_tensors[1:]:
            lines.append(f"Outputs: {', '.join(model.output_layers)}")
        return "\n".join([model.title, *lines] if model.title else lines)


def count_parameter_groups(node: Node) -> Counter[tuple[Shape, ...]]:
    """Count a layer's parts by their parameters' shapes. An LSTM's gates form one group of four."""
    parts = groupby(node.parameters, lambda parameter: parameter.part)
    return Counter(tuple(parameter.shape for parameter in group) for _, group in parts)


def _get_activation_text(node: Node) -> str:
    if activation := node.layer.get_activation():
        return activation.text
    return "" if node.function.name == "identity" else node.function.text


def _count_new_parameters(node: Node) -> Size:
    """A tied layer's parameters count for the layer that it names."""
    return 0 if node.layer.tied_to else sum(map(count_elements, node.parameters))


def _serialize_node(node: Node) -> dict[str, object]:
    return {
        "type": node.layer.type,
        "activation": _get_activation_text(node) or "identity",
        "units": _serialize_size(count_elements(node.output)),
        "shape": list(map(_serialize_size, node.output.shape)),
        "shapes": {
            get_parameter_label(parameter): list(map(_serialize_size, parameter.shape))
            for parameter in node.parameters
        },
        "parameters": _serialize_size(_count_new_parameters(node)),
    }


def _build_row(node: Node) -> _Row:
    terms = []
    for shapes, part_count in count_parameter_groups(node).items():
        term = " + ".join(format_shape(shape or [1]) for shape in shapes)
        terms.append(term if part_count == 1 else f"{part_count} × ({term})")
    tie = node.layer.tied_to and f"tied to {node.layer.tied_to}"
    return {
        "layer": str(node.number),
        "name": node.layer.name,
        "type": node.layer.type,
        "activation": _get_activation_text(node),
        "shape": format_shape(node.output.shape),
        "terms": tie or (" + ".join(terms) + " =" if terms else ""),
        "count": _format_size(_count_new_parameters(node)),
    }


def _serialize_size(size: Size) -> int | str:
    return size if isinstance(size, int) else str(size)


def _format_size(size: Size) -> str:
    return format_shape([size])
