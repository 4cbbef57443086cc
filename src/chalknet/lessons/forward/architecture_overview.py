"""The diagram of a network as a flow of arrays, and the descriptions of its layers and arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from chalknet.figures.dataflow import TensorGlyph, draw_tensor_flow
from chalknet.figures.shapes import BLACK, get_palette_colour
from chalknet.ir.axes import Size
from chalknet.ir.tensors import Tensor
from chalknet.lessons.document.blocks import Block, Emphasis, Figure, Paragraph, Prose
from chalknet.lessons.document.wording import join_prose
from chalknet.lessons.lesson import Lesson, group_repeated_nodes
from chalknet.model.layers.attention import Attention
from chalknet.model.layers.convolution import Convolution
from chalknet.model.layers.pooling import Pooling
from chalknet.model.layers.transformer import Transformer
from chalknet.model.layers.windows import WindowAxis
from chalknet.model.node import Node
from chalknet.model.shapes import get_data_kind
from chalknet.model.structure import get_layer_kind
from chalknet.typesetting.layout.boxes import TIMES, Box, join_boxes


def get_stroke_colour(lesson: Lesson, palette_index: int = 0) -> str:
    return get_palette_colour(palette_index) if lesson.options.colour else BLACK


def typeset_dimensions(lesson: Lesson, shape: Iterable[Size]) -> Box:
    return join_boxes(TIMES, map(lesson.typeset_expression, tuple(shape) or (1,)))


def get_layer_type_name(lesson: Lesson, node: Node) -> str:
    key = f"types.{node.layer.type}"
    if get_layer_kind(node) == "attention" and len(set(node.inputs)) > 1:
        key = "types.cross_attention"
    if key in lesson.wording.phrases:
        return lesson.wording.text(key)
    return node.layer.type.replace("_", " ")


def is_plain_array(lesson: Lesson, tensor: Tensor) -> bool:
    """Return whether `tensor` has several axes, which aren't steps, channels or positions."""
    has_only_features = all(axis.kind == "feature" for axis in tensor.axes)
    return len(tensor.axes) > 1 and (has_only_features or lesson.symbols.has_plain_arrays)


def describe_tensor(lesson: Lesson, tensor: Tensor) -> Prose:
    """Return a phrase such as '3 channels of size 8 × 8'."""
    if not tensor.axes:
        return lesson.wording("forms.vector", count=1)
    if is_plain_array(lesson, tensor):
        return lesson.wording("forms.array", each=typeset_dimensions(lesson, tensor.shape))
    data_kind = "vector" if lesson.symbols.has_plain_arrays else get_data_kind(tensor)
    item_shape = tensor.shape if data_kind == "grid" else tensor.shape[1:]
    return lesson.wording(
        f"forms.{data_kind}",
        count=lesson.format_size(tensor.shape[0]),
        each=typeset_dimensions(lesson, item_shape),
    )


def build_architecture_figure(lesson: Lesson) -> Figure:
    options = lesson.options
    glyphs_per_row = int(lesson.page.width // 85)
    limit = max(glyphs_per_row, 8) if options.layout == "slides" else 3 * glyphs_per_row
    groups: list[list[Node] | None] = list(group_repeated_nodes(lesson.model.nodes))
    if len(groups) >= limit:
        groups[limit // 2 : 2 - limit // 2] = [None]
    glyphs = [_build_glyph(lesson, lesson.model.nodes[0].input, ())]
    for group in groups:
        if group:
            glyphs.append(_build_glyph(lesson, group[-1].output, _label_arrow(lesson, group)))
        else:
            glyphs.append(TensorGlyph(0, 0, 12, ()))
    drawing = draw_tensor_flow(glyphs, lesson.page.width - 2, get_stroke_colour(lesson))
    return Figure(drawing, lesson.wording.text("network.arrays"))


def _compute_side_length(size: Size) -> float:
    return min(34.0, 7 + 7 * math.pow(math.log2(size), 0.8)) if isinstance(size, int) else 20.0


def _build_glyph(lesson: Lesson, tensor: Tensor, arrow_labels: Sequence[Box | str]) -> TensorGlyph:
    shape = tensor.shape
    if get_data_kind(tensor) == "image":
        slice_count = min(shape[0], 4) if isinstance(shape[0], int) else 4
        rows, columns = (1, *shape[1:])[-2:]
    else:
        slice_count = 1
        rows, columns = (*shape, 1, 1)[:2]
    captions = [lesson.typeset_tensor(tensor), typeset_dimensions(lesson, shape)]
    height, width = map(_compute_side_length, (rows, columns))
    return TensorGlyph(slice_count, height, width, captions, arrow_labels)


def _label_arrow(lesson: Lesson, group: Sequence[Node]) -> list[Box | str]:
    node = group[0]
    name = get_layer_type_name(lesson, node)
    labels: list[Box | str] = [f"{len(group)} × {name}" if len(group) > 1 else name]
    if node.activation.name != "identity":
        labels.append(lesson.typeset_function(node.activation))
    return labels


def build_layer_heading(lesson: Lesson, node: Node) -> Iterator[Block]:
    """Yield a heading such as 'Layer 2, max pool:', unless there is only one layer."""
    if len(lesson.model.nodes) > 1:
        name = get_layer_type_name(lesson, node)
        if node.layer.tied_to:
            original = lesson.get_layer_number(lesson.topology.get_original(node))
            name = lesson.wording.text("forward.tied", type=name, layer=original)
        key = "forward.named_layer" if node.layer.name else "forward.layer"
        number = lesson.get_layer_number(node)
        text = lesson.wording.text(key, layer=number, type=name, name=node.layer.name)
        yield Paragraph((Emphasis(text),))


def _describe_window(lesson: Lesson, node: Node, axes: Sequence[WindowAxis]) -> Iterator[Prose]:
    yield (typeset_dimensions(lesson, [axis.kernel_size for axis in axes]),)
    # A pooling layer's stride is always stated, since its default is the window's size.
    settings = (
        ("stride", [axis.stride for axis in axes], 1 if node.parameters else None),
        ("before", [axis.padding_before for axis in axes], 0),
        ("dilation", [axis.dilation for axis in axes], 1),
    )
    is_asymmetric = any(axis.padding_before != axis.padding_after for axis in axes)
    for key, values, default in settings:
        if key == "before" and is_asymmetric:
            size = "/".join(f"{axis.padding_before}+{axis.padding_after}" for axis in axes)
            yield lesson.wording("settings.before", size=size)
        elif set(values) != {default}:
            yield lesson.wording(f"settings.{key}", size="/".join(map(str, dict.fromkeys(values))))


def describe_layer(lesson: Lesson, node: Node) -> Prose:
    """Return the layer's type, and the settings that its shapes don't show."""
    layer = node.layer
    settings: list[Prose] = []
    if isinstance(layer, Convolution | Pooling):
        window = layer.build_window(node.input, node.number)
        settings += _describe_window(lesson, node, window.window_axes)
    if isinstance(layer, Attention | Transformer):
        settings.append(lesson.wording("settings.heads", count=layer.heads))
        if layer.causal:
            settings.append(lesson.wording("settings.causal"))
    activation = getattr(layer, "activation", None)
    if activation and activation.name != "identity":
        settings.append((lesson.typeset_function(activation),))
    name = get_layer_type_name(lesson, node)
    return (name, ": ", *join_prose(", ", settings)) if settings else (name,)
