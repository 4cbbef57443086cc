"""The diagram of a network that is no chain: a node for each layer, with shapes on the edges."""

from __future__ import annotations

from collections.abc import Sequence

from chalknet.figures.graph_drawing import FONT_SIZE, Caption, GraphEdge, GraphNode, draw_graph
from chalknet.figures.shapes import (
    GREY,
    WHITE,
    Drawing,
    Label,
    LabelContent,
    tint_colour,
    truncate_to_width,
)
from chalknet.ir.tensors import Tensor
from chalknet.lessons.document.blocks import Figure
from chalknet.lessons.forward.architecture_overview import (
    get_layer_type_name,
    get_stroke_colour,
    typeset_dimensions,
)
from chalknet.lessons.lesson import Lesson
from chalknet.model.node import Node
from chalknet.model.structure import get_layer_kind, get_merge_kind
from chalknet.model.training.losses import LOSS
from chalknet.typesetting.layout.boxes import COMMA, PALETTE, Operator, Text, build_row
from chalknet.typesetting.layout.metrics import measure_text_width

_DETAIL_SIZE = 7.5
#: With smaller details than this, the middle layers are drawn as one box.
_MIN_DETAIL_SIZE = 5.4
#: The most layers that are tried in one diagram.
_MAX_LAYERS = 60
_MAX_NAME_WIDTH = 80.0
#: In em. A longer type name doesn't share its line with the activation.
_MAX_JOINED_TYPE_WIDTH = 3.0
#: In a circle, these make ⊕ and ⊙.
_MERGE_CAPTIONS = {
    "add": Caption(Operator("+"), font_size=12),
    "multiply": Caption(Operator("·"), font_size=16),
}


def build_graph_figure(lesson: Lesson) -> Figure:
    nodes = lesson.model.nodes
    count = min(len(nodes), _MAX_LAYERS)
    while True:
        elided = nodes[count - count // 2 : len(nodes) - count // 2]
        drawing = _GraphDiagram(lesson, elided).draw_graph()
        smallest = min(shape.font_size for shape in drawing.shapes if isinstance(shape, Label))
        if smallest >= _MIN_DETAIL_SIZE or count <= 6:
            return Figure(drawing, lesson.wording.text("network.graph"))
        count = count * 3 // 4


class _GraphDiagram:
    def __init__(self, lesson: Lesson, elided: Sequence[Node]) -> None:
        """The consecutive layers `elided` become one node."""
        self._lesson = lesson
        self._elided = elided
        self._nodes: list[GraphNode] = []
        self._edges: list[GraphEdge] = []
        #: The index of the node that produces each tensor.
        self._sources: dict[Tensor, int] = {}
        self._detached: set[Tensor] = set()
        #: Whether one formula joins the outputs, which might otherwise look unrelated.
        self._has_joint_loss = lesson.model.loss_terms[0].output is None

    def draw_graph(self) -> Drawing:
        lesson, model = self._lesson, self._lesson.model
        for tensor in model.input_tensors:
            lines = [Caption(lesson.typeset_tensor(tensor))]
            captions = None, self._caption_shape(tensor)
            self._add_node(GraphNode(lines, "none", output_captions=captions), (), [tensor])
        for equation in model.input_scaling_equations:
            self._add_scaling(model.input, equation.tensor)
        for node in model.nodes:
            if not self._elided or node.number not in self._get_elided_numbers():
                self._add_node(self._build_layer_node(node), node.inputs, [node.output])
                self._label_attention_inputs(node)
            elif node.number == self._elided[0].number:
                self._add_elided_layers()
        for equation in model.output_scaling_equations:
            self._add_scaling(model.nodes[-1].output, equation.tensor)
        if self._has_joint_loss:
            lines = [Caption(lesson.wording.text("training.loss"))]
            self._add_node(GraphNode(lines, stroke=GREY), model.output_tensors, [LOSS])
        for tensor in [LOSS] if self._has_joint_loss else model.output_tensors:
            lines = [Caption(lesson.typeset_tensor(tensor))]
            self._add_node(GraphNode(lines, "none"), [tensor], ())
        is_slide = lesson.options.layout == "slides"
        max_height = lesson.page.height * (1 if is_slide else 1.3)
        return draw_graph(self._nodes, self._edges, lesson.page.width - 2, max_height)

    def _get_elided_numbers(self) -> range:
        return range(self._elided[0].number, self._elided[-1].number + 1)

    def _add_node(
        self, node: GraphNode, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        index = len(self._nodes)
        self._nodes.append(node)
        for tensor in inputs:
            edge = GraphEdge(self._sources[tensor], index, is_dashed=tensor in self._detached)
            self._edges.append(edge)
        self._sources |= dict.fromkeys(outputs, index)

    def _label_attention_inputs(self, node: Node) -> None:
        """Say which of the last edges gives the queries, the keys and the values."""
        if get_layer_kind(node) != "attention" or len(set(node.inputs)) == 1:
            return
        keys = ("queries", "keys", "values") if node.inputs[2:] else ("queries", "memory")
        for index, key in enumerate(keys, -len(keys)):
            caption = Caption(self._lesson.wording.text(f"network.{key}"), GREY, _DETAIL_SIZE)
            self._edges[index] = self._edges[index]._replace(captions=(caption, None))

    def _add_scaling(self, source: Tensor, result: Tensor) -> None:
        lines = [Caption(self._lesson.wording.text("network.scaling"), font_size=8)]
        node = GraphNode(lines, output_captions=self._caption_output(result))
        self._add_node(node, [source], [result])

    def _add_elided_layers(self) -> None:
        lesson, elided = self._lesson, self._elided
        first, last = map(lesson.get_layer_number, (elided[0], elided[-1]))
        text = lesson.wording.text("network.layer_range", first=first, last=last)
        inputs = dict.fromkeys(t for node in elided for t in node.inputs if t in self._sources)
        node = GraphNode([Caption(text, GREY)], stroke=GREY)
        self._add_node(node, list(inputs), [node.output for node in elided])

    def _caption_shape(self, tensor: Tensor) -> Caption | None:
        if not tensor.axes:
            return None
        return Caption(typeset_dimensions(self._lesson, tensor.shape), GREY, _DETAIL_SIZE)

    def _caption_output(self, tensor: Tensor) -> tuple[Caption | None, Caption | None]:
        """The symbol of an output that no layer reads is at the end of its arrow instead."""
        lesson = self._lesson
        is_final = tensor in lesson.model.output_tensors and not lesson.topology.get_readers(tensor)
        is_final = is_final and not self._has_joint_loss
        symbol = None if is_final else Caption(lesson.typeset_tensor(tensor), font_size=8.5)
        return symbol, self._caption_shape(tensor)

    def _build_layer_node(self, node: Node) -> GraphNode:
        lesson = self._lesson
        captions = self._caption_output(node.output)
        if sign := _MERGE_CAPTIONS.get(get_merge_kind(node) or ""):
            return GraphNode([sign], "circle", output_captions=captions)
        if get_layer_kind(node) == "stop_gradient":
            self._detached.add(node.output)
        users = lesson.topology.get_parameter_users(node)
        stroke, fill = GREY, WHITE
        if node.parameters:
            stroke = get_stroke_colour(lesson, self._select_palette_index(users))
            fill = tint_colour(stroke, 0.1)
        return GraphNode(self._list_lines(node), "box", stroke, fill, captions)

    def _select_palette_index(self, users: Sequence[Node]) -> int:
        """Each set of tied layers has a colour of its own, and all other layers share the first."""
        topology = self._lesson.topology
        groups = map(topology.get_parameter_users, self._lesson.parameterized_nodes)
        originals = sorted({group[0].number for group in groups if len(group) > 1})
        return 1 + originals.index(users[0].number) % (len(PALETTE) - 1) if len(users) > 1 else 0

    def _list_lines(self, node: Node) -> list[Caption]:
        lesson = self._lesson

        def format_name(named: Node) -> str:
            return truncate_to_width(named.layer.name, _MAX_NAME_WIDTH, FONT_SIZE)

        type_name = get_layer_type_name(lesson, node)
        function = node.activation
        activation = None if function.name == "identity" else lesson.typeset_function(function)
        if node.layer.name:
            details: list[LabelContent] = [type_name, activation] if activation else [type_name]
            if activation and measure_text_width(type_name) < _MAX_JOINED_TYPE_WIDTH:
                details = [build_row(Text(type_name), COMMA, activation)]
            lines = [Caption(format_name(node)), *(Caption(d, GREY, _DETAIL_SIZE) for d in details)]
        elif activation and not node.parameters:
            lines = [Caption(activation)]
        else:
            lines = [Caption(type_name)]
            lines += [Caption(activation, GREY, _DETAIL_SIZE)] if activation else []
        original = lesson.topology.get_parameter_users(node)[0]
        if original.number != node.number:
            number = lesson.get_layer_number(original)
            name = format_name(original) or lesson.wording.text("network.layer", number=number)
            text = lesson.wording.text("network.tied", name=name)
            lines.append(Caption(text, GREY, _DETAIL_SIZE))
        return lines
