"""The units, edges and captions of the network diagram. `figures.network_diagram` lays it out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product

from sympy import Expr, S

from chalknet.errors import ChalknetError, format_count
from chalknet.figures.network_diagram import (
    DiagramColumn,
    DiagramEdge,
    DiagramUnit,
    SkipArc,
    draw_network_diagram,
)
from chalknet.figures.shapes import BLACK, GREY, get_palette_colour, tint_colour
from chalknet.ir.axes import Axis, Size, create_elided_span
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.document.blocks import Figure
from chalknet.lessons.lesson import Lesson, drop_augmentations
from chalknet.model.node import Node, count_elements
from chalknet.model.structure import get_skip_source
from chalknet.passes.unroll import unroll_at
from chalknet.typesetting.layout.boxes import Box, Numeral
from chalknet.typesetting.layout.numerals import PrintedNumber
from chalknet.typesetting.writers.scalar_writer import return_none


def resolve_selection(
    lesson: Lesson, selection: tuple[int, ...], option: str
) -> tuple[Node, tuple[int, ...]]:
    """Return the dense layer and the indices that an option such as --highlight 1,2 selects."""
    number, indices = selection[0], selection[1:]
    node = next((node for node in lesson.dense_nodes if node.number == number), None)
    if node is None:
        raise ChalknetError(
            f"{option}: layer {number} has no weights of a dense layer. Count layers from 1."
        )
    for index, size, noun in zip(
        indices, node.parameters[0].shape, ("unit", "input"), strict=False
    ):
        if isinstance(size, int) and index > size:
            raise ChalknetError(
                f"{option}: layer {number} has {format_count(size, noun)}. "
                f"Choose one from 1 to {size}."
            )
    return node, indices


@dataclass
class NetworkDiagram:
    lesson: Lesson
    #: If set, units and edges show numbers, and an edge's width and colour show its weight.
    get_value: Callable[[Expr], PrintedNumber | None] | None = None
    #: (layer, unit) highlights a neuron's inputs; (layer, unit, source) a weight's paths.
    selection: tuple[int, ...] = ()

    def build_figure(self) -> Figure:
        lesson = self.lesson
        first = lesson.model.nodes[0]
        columns = [self._build_column(first.input, first, [lesson.wording.text("network.input")])]
        number = 0
        for node, reader in pairwise([*self._select_nodes(), None]):
            number = node.number if node else number + 1
            column = self._build_layer_column(node, reader) if node else DiagramColumn([])
            if node and columns[-1].units:
                edges = self._build_edges(node, first_row=int(self._has_bias_unit(reader)))
            else:
                edges = self._build_elided_edges(columns[-1], column, number)
            columns.append(column._replace(edges=edges))
        height = min(lesson.page.height - 22, 190 if lesson.options.layout == "two-column" else 235)
        drawing = draw_network_diagram(columns, lesson.page.width - 2, height, self._build_arcs())
        sizes = "-".join(map(str, lesson.model.sizes[:12]))
        description = lesson.wording.text("network.description", sizes=sizes)
        return Figure(drawing, description, bool(self.get_value))

    @property
    def _selects_weight(self) -> bool:
        return len(self.selection) == 3

    def _build_arcs(self) -> list[SkipArc]:
        lesson, arcs = self.lesson, []
        for node in lesson.model.nodes:
            if source := get_skip_source(node):
                arc = SkipArc(source.layer or 0, node.number, lesson.wording.text("network.skip"))
                if self._selects_weight and arc.source >= self.selection[0]:
                    arc = arc._replace(colour=self._get_selection_colour(), line_width=0.9)
                elif self._selects_weight:
                    arc = arc._replace(colour=tint_colour(GREY, 0.45), line_width=0.45)
                arcs.append(arc)
        return arcs

    def _get_selection_colour(self) -> str:
        unit = self.lesson.model.nodes[self.selection[0] - 1].output[self.selection[1]]
        return get_palette_colour(self.lesson.get_entry_colour(unit))

    def _select_nodes(self) -> list[Node | None]:
        """Return the layers that fit on the page, with one None for each elided range."""
        nodes = self.lesson.model.nodes
        max_columns = self.lesson.max_diagram_columns
        if len(nodes) + 1 <= max_columns:
            return list(nodes)
        numbers = {0, 1, len(nodes)}
        if self.selection:
            numbers |= {self.selection[0] - 1, self.selection[0]}
        for number in (len(nodes) - 1, 2):
            if len(numbers) + 1 < max_columns:
                numbers.add(number)
        return [
            node if node.number in numbers else None
            for node in nodes
            if node.number in numbers or node.number - 1 in numbers
        ]

    def _select_units(self, tensor: Tensor) -> list[Size | None]:
        """Return the indices to draw, which include the selected ones; None marks a gap."""
        axis = tensor.axes[0]
        count = self.lesson.page.max_shown_units
        if self.lesson.options.full:
            count = 12 if isinstance(axis.last, int) and axis.last <= 12 else 6
        units = list(create_elided_span(count)(axis))
        if self.selection:
            weights = self.lesson.model.nodes[self.selection[0] - 1].parameters[0]
            for weight_axis, index in zip(weights.axes, self.selection[1:], strict=False):
                if weight_axis == axis and index not in units:
                    gap = [] if index + 1 == axis.last else [None]
                    units = [1, None, index, *gap, axis.last]
        return units

    def _get_unit_names(self, tensor: Tensor) -> tuple[str, ...]:
        model = self.lesson.model
        if tensor == model.nodes[0].input:
            return model.input_names
        if tensor != model.nodes[-1].output:
            return ()
        has_class_units = len(model.classes) == count_elements(model.output)
        return model.outputs or (model.classes if has_class_units else ())

    def _typeset_label(self, entry: Entry) -> Box:
        writer = self.lesson.create_writer(value=self.get_value or return_none)
        if self.get_value:
            writer.colour = return_none  # Colours show the weights' signs instead.
        return writer.typeset_expression(entry)

    def _has_bias_unit(self, reader: Node | None) -> bool:
        is_requested = self.lesson.options.bias_units or self.lesson.notation.absorbed
        return bool(is_requested and reader and reader.find_tensor(Role.BIAS))

    def _build_column(
        self, tensor: Tensor, reader: Node | None, captions: list[Box | str]
    ) -> DiagramColumn:
        """Return the units of `tensor`, after a bias unit if `reader` has one."""
        model = self.lesson.model
        names = self._get_unit_names(tensor)
        units: list[DiagramUnit | None] = []
        if self._has_bias_unit(reader):
            units.append(DiagramUnit(Numeral("1"), GREY))
        for index in self._select_units(tensor):
            if index is None:
                units.append(None)
                continue
            entry = tensor[index]
            colour = None if self.get_value else self.lesson.get_entry_colour(entry)
            is_selected = self.selection[:2] == (tensor.layer, index)
            name = names[index - 1] if names else ""
            label = self._typeset_label(entry)
            units.append(DiagramUnit(label, get_palette_colour(colour), is_selected, name, entry))
        if None in units:
            size = self.lesson.format_size(count_elements(tensor))
            captions.append(f"{size:,}" if isinstance(size, int) else size)
        if tensor == model.nodes[0].input and model.input_scaling:
            captions.append(self.lesson.wording.text("network.scaled"))
        if tensor == model.nodes[-1].output and model.output_scaling:
            captions.append(self.lesson.wording.text("network.then_scaled"))
        return DiagramColumn(units, (), captions)

    def _build_layer_column(self, node: Node, reader: Node | None) -> DiagramColumn:
        lesson = self.lesson
        number = lesson.get_layer_number(node)
        captions: list[Box | str] = [lesson.wording.text("network.layer", number=number)]
        if node.activation.name != "identity":
            captions.append(lesson.typeset_function(node.activation))
        elif get_skip_source(node):
            captions.append(lesson.wording.text("types.residual"))
        return self._build_column(node.output, reader, captions)

    def _build_elided_edges(
        self, left: DiagramColumn, right: DiagramColumn, number: int
    ) -> list[DiagramEdge]:
        """Return the dashed edges into or out of an elided range, which lead to layer `number`."""
        is_bold = self._selects_weight and number > self.selection[0]
        sources, targets = (
            [row for row, unit in enumerate(column.units) if unit and unit.colour != GREY] or [0]
            for column in (left, right)
        )
        if is_bold and number == self.selection[0] + 1:
            sources = [row for row, unit in enumerate(left.units) if unit and unit.is_highlighted]
        style = (BLACK, 0.9) if is_bold else (tint_colour(GREY, 0.7), 0.45)
        return [DiagramEdge(*ends, *style, is_dashed=True) for ends in product(sources, targets)]

    def _build_edges(self, node: Node, first_row: int) -> list[DiagramEdge]:
        """Return an edge for each entry that the first equation of a unit of `node` reads."""
        equations = self.lesson.select_node_equations(node, self.lesson.forms.single)
        equation = drop_augmentations(equations)[0]
        # A skip connection is an arc, so these edges come from the latest input.
        sources = self._select_units(max(node.inputs, key=lambda tensor: tensor.layer or 0))
        if self._has_bias_unit(node):
            sources.insert(0, 0)

        def list_sources(axis: Axis) -> list[Size | None]:
            return [index for index in sources if index is not None and (index or not axis.first)]

        edges = []
        for target_row, unit in enumerate(self._select_units(node.output), first_row):
            if unit is None:
                continue
            neuron = unroll_at(equation, {equation.indices[0]: unit}, list_sources)
            entries = find_nodes(neuron.value, Entry)
            weights: dict[Expr, Entry | None] = {
                entry.subscripts[1] if len(entry.subscripts) > 1 else S.Zero: entry
                for entry in entries
                if entry.tensor.is_parameter
            }
            weights = weights or dict.fromkeys(entry.subscripts[0] for entry in entries)
            for source_row, source in enumerate(sources):
                if source is not None and S(source) in weights:
                    edge = DiagramEdge(source_row, target_row, BLACK, entry=weights[S(source)])
                    edges.append(self._style_edge(edge, node, unit, source))
        return edges

    def _style_edge(self, edge: DiagramEdge, node: Node, unit: Size, source: Size) -> DiagramEdge:
        lesson, selection = self.lesson, self.selection
        colour = lesson.get_entry_colour(node.output[unit])
        is_selected = bool(selection) and (node.number, unit, source)[: len(selection)] == selection
        if self.get_value and edge.entry is not None:
            weight = self.get_value(edge.entry)
            assert weight is not None
            return self._style_by_weight(edge, node, weight)._replace(z_order=is_selected)
        if is_selected:
            label = None if edge.entry is None else self._typeset_label(edge.entry)
            stroke = get_palette_colour(colour)
            return edge._replace(colour=stroke, line_width=1.1, label=label, z_order=2)
        if self._selects_weight and self._is_downstream(node, source):
            return edge._replace(colour=self._get_selection_colour(), line_width=0.9, z_order=1)
        is_faint = colour is not None or self._selects_weight or node.number in selection[:1]
        stroke = GREY if colour is None or self._selects_weight else get_palette_colour(colour)
        return edge._replace(colour=tint_colour(stroke, 0.45 if is_faint else 0.9), line_width=0.45)

    def _is_downstream(self, node: Node, source: Size) -> bool:
        """Return whether the selected weight reaches the loss along an edge from `source`."""
        path = self.lesson.model.nodes[self.selection[0] - 1 : node.number - 1]
        if not path or source == 0:
            return False
        has_softmax = any(other.activation.is_vector_valued for other in path)
        return (
            has_softmax
            or any(other.parameters for other in path[1:])
            or source == self.selection[1]
        )

    def _style_by_weight(self, edge: DiagramEdge, node: Node, weight: PrintedNumber) -> DiagramEdge:
        arrays = (self.lesson.model.parameters[tensor] for tensor in node.parameters)
        largest = max(abs(array.floats).max() for array in arrays if array is not None) or 1
        magnitude = abs(float(weight.value)) / largest
        is_coloured = self.lesson.options.colour and magnitude
        stroke = get_palette_colour(int(weight.is_negative)) if is_coloured else GREY
        return edge._replace(
            colour=tint_colour(stroke, 0.4 + 0.5 * magnitude),
            line_width=0.35 + 1.3 * magnitude,
            is_dashed=weight.is_negative,
            label=weight.to_box(),
        )
