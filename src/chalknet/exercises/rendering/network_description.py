"""The facts that a sheet states beside the equations: shapes, windows, initial states and masks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from chalknet.ir.roles import Role
from chalknet.ir.selection import CausalMask
from chalknet.ir.subscripts import FlatIndex
from chalknet.lessons.document.blocks import Prose
from chalknet.lessons.document.wording import Wording
from chalknet.lessons.lesson import Lesson
from chalknet.model.layers.convolution import Convolution
from chalknet.model.layers.pooling import Pooling
from chalknet.model.model import Model
from chalknet.model.node import Node
from chalknet.model.shapes import format_shape, get_data_kind
from chalknet.model.structure import get_layer_kind
from chalknet.model.topology import Topology


def format_worksheet_title(model: Model, wording: Wording) -> str:
    if model.title:
        return model.title
    if model.has_circuit:
        return wording.text("titles.circuit")
    if Topology(model).is_dense_chain:  # Only then do the sizes describe it.
        return wording.text("sheet.title", sizes="-".join(map(str, model.sizes)))
    keys = (f"titles.{get_layer_kind(node)}" for node in model.nodes)
    return wording.text(next((key for key in keys if key in wording.phrases), "titles.other"))


def describe_network(lesson: Lesson, wording: Wording) -> Iterator[Prose]:
    model = lesson.model
    if model.description:
        yield (model.description,)
    if len(model.input_tensors) > 1 or len(model.output_tensors) > 1:
        yield wording(
            "network.graph",
            inputs=lesson.format_list(map(lesson.typeset_tensor, model.input_tensors)),
            outputs=lesson.format_list(map(lesson.typeset_tensor, model.output_tensors)),
        )
    elif len(model.input.axes) <= 1:
        yield wording(
            "network.vector",
            inputs=lesson.wording("count.inputs", count=model.sizes[0]),
            layers=lesson.wording("count.layers", count=len(model.layers)),
            outputs=lesson.wording("count.outputs", count=model.sizes[-1]),
        )
    else:
        yield wording(
            f"network.{get_data_kind(model.input)}", shape=format_shape(model.input.shape)
        )
    if lesson.notation.first_after == 2:
        yield lesson.wording("network.input_is_1")
    if any(function.stops_gradient for function in model.functions):
        yield wording("layers.stop_gradient")
    for node in model.nodes:
        number = lesson.get_layer_number(node)
        yield from _describe_window(node, number, wording)
        if any(equation.tensor.role is Role.HIDDEN_STATE for equation in node.equations):
            yield wording("layers.state", layer=number)
        if any(equation.value.has(CausalMask) for equation in node.equations):
            yield wording("layers.mask")
        if node.layer.tied_to and node.parameters:
            original = next(n for n in model.nodes if n.layer.name == node.layer.tied_to)
            yield wording("layers.tied", layer=number, original=lesson.get_layer_number(original))
        if get_layer_kind(node) == "flatten" and node.equations[0].target.has(FlatIndex):
            yield wording("layers.flatten", layer=number)


def _describe_window(node: Node, layer_number: int, wording: Wording) -> Iterator[Prose]:
    if not get_layer_kind(node) or not isinstance(node.layer, Convolution | Pooling):
        return
    axes = node.layer.build_window(node.input, node.number).window_axes
    kind = "kernel" if node.parameters else get_layer_kind(node)
    window = format_shape([axis.kernel_size for axis in axes])
    stride = _format_distinct(axis.stride for axis in axes)
    yield wording(f"layers.{kind}", layer=layer_number, window=window, stride=stride)
    if any(axis.dilation > 1 for axis in axes):
        yield wording("layers.dilation", dilation=_format_distinct(axis.dilation for axis in axes))
    if any(axis.padding_before or axis.padding_after for axis in axes):
        yield wording(
            "layers.no_padding" if kind == "max_pool" else "layers.padding",
            before=_format_distinct(axis.padding_before for axis in axes),
            after=_format_distinct(axis.padding_after for axis in axes),
        )


def _format_distinct(sizes: Iterable[int]) -> str:
    """Return "2 × 3", or "2" if both axes have that size."""
    return " × ".join(map(str, dict.fromkeys(sizes)))
