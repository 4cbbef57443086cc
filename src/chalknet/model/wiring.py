"""Construction of the graph from layers that refer to each other by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from attrs import evolve, fields

from chalknet.errors import (
    ChalknetError,
    build_unknown_name_error,
    error_context,
    format_count,
    quote_value,
)
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.layers.base import WIRING_FIELDS, Layer
from chalknet.model.layers.merges import Merge
from chalknet.model.layers.residual import Residual
from chalknet.model.layers.tied import Tied
from chalknet.model.node import Node, create_node
from chalknet.model.parameter_validation import normalize_parameter_values
from chalknet.model.shapes import DataKind, Shape, create_input_axes

#: The names of a network's only input, unless it has a name or a layer takes these.
_DEFAULT_INPUT_NAMES = ("input", "x")
#: What a layer with each `input_kind` outputs, if that has two axes.
_OUTPUT_KINDS: dict[DataKind, DataKind] = {
    "image": "image",
    "sequence": "sequence",
    "tokens": "sequence",
}


class Wiring:
    """The edges of a network. A source is an index into its inputs, followed by its layers."""

    def __init__(
        self, input_shapes: Mapping[str, Shape], layers: Sequence[Layer], outputs: Sequence[str]
    ) -> None:
        """The key of an unnamed input is the empty string."""
        self._input_shapes = input_shapes
        self._input_count = len(input_shapes)
        self._sources_by_name = self._index_names(layers)
        #: The layers, with a copy of the named one in place of each tied layer.
        self.layers: list[Layer] = []
        #: What each layer reads.
        self._sources: list[tuple[int, ...]] = []
        for number, layer in enumerate(layers, 1):
            with error_context(f"layer {number}"):
                self._add_layer(layer)
        with error_context("output_layers"):
            #: The index of each output's layer.
            self.output_indices = [self._find_layer(name) for name in outputs] or [len(layers) - 1]
        self._require_connected()

    def _index_names(self, layers: Sequence[Layer]) -> dict[str, int]:
        sources: dict[str, int] = {}
        for source, name in enumerate([*self._input_shapes, *(layer.name for layer in layers)]):
            if name and sources.setdefault(name, source) != source:
                raise ChalknetError(
                    f"two layers or inputs are named {quote_value(name)}. Rename one."
                )
        defaults = _DEFAULT_INPUT_NAMES if "" in self._input_shapes else ()
        return {**dict.fromkeys(defaults, 0), **sources}

    def _find_source(self, name: str) -> int:
        if name not in self._sources_by_name:
            raise build_unknown_name_error("layer or input", name, self._sources_by_name)
        source = self._sources_by_name[name]
        if source >= self._input_count + len(self.layers):
            raise ChalknetError(
                f"{quote_value(name)} is not an earlier layer. List each layer after those that it "
                "reads; a graph can't have a cycle."
            )
        return source

    def _find_layer(self, name: str) -> int:
        index = self._find_source(name) - self._input_count
        if index < 0:
            raise ChalknetError(f"{quote_value(name)} is an input. Give the name of a layer.")
        return index

    def _add_layer(self, layer: Layer) -> None:
        if layer.tied_to:
            original_name = self.layers[self._find_layer(layer.tied_to)].tied_to
            layer = evolve(layer, tied_to=original_name or layer.tied_to)
            layer = _copy_tied_layer(layer, self.layers[self._find_layer(layer.tied_to)])
        if not layer.inputs and not self.layers and "" not in self._input_shapes:
            layer = evolve(layer, inputs=tuple(self._input_shapes))
        if layer.inputs:
            sources = tuple(map(self._find_source, layer.inputs))
        else:
            sources = layer.select_inputs(range(self._input_count - 1, self._source_count))
        least, most = layer.min_input_count, layer.max_input_count
        if most is None or not layer.inputs:
            most = len(sources)
        if not least <= len(sources) <= most:
            bound = f"at least {least}" if len(sources) < least else f"at most {most}"
            raise ChalknetError(
                f"it gets {format_count(len(sources), 'input')}, but a layer of the type "
                f'{layer.type} takes {bound}. List them by name: inputs = ["…"].'
            )
        self.layers.append(layer)
        self._sources.append(sources)

    @property
    def _source_count(self) -> int:
        return self._input_count + len(self.layers)

    def _require_connected(self) -> None:
        used = {source for sources in self._sources for source in sources}
        used |= {index + self._input_count for index in self.output_indices}
        for source, name in enumerate(self._input_shapes):
            if source not in used:
                raise ChalknetError(f"no layer reads the input {quote_value(name)}. Remove it.")
        for index in range(len(self.layers)):
            if index + self._input_count not in used:
                raise ChalknetError(
                    f"layer {index + 1}: no layer reads its output. Name it in the inputs of a "
                    "later layer, or in output_layers."
                )

    def create_inputs(self) -> tuple[Tensor, ...]:
        inputs = []
        for source, (name, shape) in enumerate(self._input_shapes.items()):
            suffix = f"_{source + 1}" if self._input_count > 1 else ""
            axes = create_input_axes(shape, self._find_input_kind(source), suffix)
            tensor = Tensor.from_role(Role.INPUT, 0, axes)
            inputs.append(replace(tensor, id=tensor.id + suffix, symbol=name))
        return tuple(inputs)

    def _find_input_kind(self, source: int) -> DataKind | None:
        """Return what the first layer with an expectation expects, on the paths from `source`.

        A flatten layer takes anything, so any other expectation has priority over its "grid".
        """
        reached = {source}
        kinds: list[DataKind | None] = []
        for index, (layer, sources) in enumerate(zip(self.layers, self._sources, strict=True)):
            if reached.isdisjoint(sources):
                continue
            if layer.input_kind:
                kinds.append(layer.input_kind)
                continue
            reached.add(index + self._input_count)
            if isinstance(layer, Merge | Residual):
                kinds += (self._find_output_kind(other) for other in sources)
        expected = list(filter(None, kinds))
        return min(expected, key=lambda kind: kind == "grid", default=None)

    def _find_output_kind(self, source: int) -> DataKind | None:
        """Return "image" or "sequence" if a layer that takes one leads to `source`."""
        while source >= self._input_count:
            index = source - self._input_count
            if kind := self.layers[index].input_kind:
                return _OUTPUT_KINDS.get(kind)
            source = self._sources[index][0]
        return None

    def create_nodes(self, inputs: Sequence[Tensor], dtype: str | None) -> tuple[Node, ...]:
        available = list(inputs)
        nodes: list[Node] = []
        for layer, sources in zip(self.layers, self._sources, strict=True):
            number, operands = len(nodes) + 1, [available[source] for source in sources]
            if layer.tied_to:
                original = nodes[self._find_layer(layer.tied_to)]
                node = _create_tied_node(number, layer, operands, original)
            else:
                node = normalize_parameter_values(create_node(number, layer, operands), dtype)
            nodes.append(node)
            available.append(node.output)
        return tuple(nodes)


def _copy_tied_layer(layer: Layer, original: Layer) -> Layer:
    """Return `original` with the name and the inputs of `layer`."""
    wiring = {name: getattr(layer, name) for name in WIRING_FIELDS}
    copy = evolve(original.without_values(), **wiring)
    if not isinstance(layer, Tied) and layer not in (copy, evolve(original, **wiring)):
        names = (f.name for f in fields(type(layer)) if f.name not in WIRING_FIELDS)
        differing = (n for n in names if getattr(layer, n) != getattr(copy, n, None))
        setting = next(differing, "type") if type(layer) is type(original) else "type"
        raise ChalknetError(
            f"it is tied to {quote_value(layer.tied_to)}, but differs from it in {setting}. "
            "Give only tied_to, name and inputs (in Python, Tied(name, inputs=...))."
        )
    return copy


def _create_tied_node(number: int, layer: Layer, inputs: Sequence[Tensor], original: Node) -> Node:
    """The original's layer builds the equations, since typed ones read their inputs by name."""
    if len(inputs) != len(original.inputs):
        raise ChalknetError(
            f"layer {number}: it gets {format_count(len(inputs), 'input')}, but "
            f"{quote_value(layer.tied_to)} gets {len(original.inputs)}. Give as many."
        )
    shared = {str(slot): tensor for slot, tensor in original.parameter_bindings}
    return create_node(number, original.layer, inputs, shared)._replace(layer=layer)


def get_declared_layer(node: Node) -> Layer:
    """Return the layer of `node` as a network file has it: a tied one is only a reference."""
    layer = node.layer
    return Tied(layer.tied_to, name=layer.name, inputs=layer.inputs) if layer.tied_to else layer
