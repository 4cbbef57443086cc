"""The drawing of a circuit, in as many parts as it takes to fit the page."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from chalknet.figures.circuit_diagram import CircuitLayout, CircuitNode, WireLabel
from chalknet.figures.shapes import BLACK, get_palette_colour
from chalknet.ir.tensors import Entry
from chalknet.lessons.circuits.circuit_writer import CircuitWriter
from chalknet.lessons.document.blocks import Figure
from chalknet.lessons.lesson import Lesson
from chalknet.passes.circuit import Circuit
from chalknet.passes.gate_splitting import Gate, Operation

_MAX_SCALE = 1.15
#: In points, also on a page that has no limit.
_MAX_HEIGHT = 420
_VALUE_COLOUR, _GRADIENT_COLOUR = map(get_palette_colour, (0, 1))
_ORDERED_OPERATIONS = (Operation.SUBTRACT, Operation.DIVIDE, Operation.POWER)


@dataclass
class CircuitFigures:
    lesson: Lesson
    circuit: Circuit
    #: Returns the label for a wire's value, or for an entry of `circuit.gradients`.
    get_label: Callable[[Entry], WireLabel]
    #: A circuit is split rather than drawn smaller than this.
    min_scale: float = 0.78

    def __post_init__(self) -> None:
        self._writer = CircuitWriter.for_lesson(self.lesson, self.circuit)
        self._symbols = {g.output: self._writer.typeset_gate_symbol(g) for g in self.circuit.gates}

    def draw_parts(self) -> Iterator[Figure]:
        """Each part has consecutive gates. A wire that leaves one enters a later one by name."""
        gates = self.circuit.gates
        layouts: list[CircuitLayout] = []
        start = 0
        while start < len(gates):
            end = start + 1
            while end < len(gates) and self._fits_page(start, end + 1):
                end += 1
            if end + 1 == len(gates) and end - start > 3:
                end -= 1  # The last gate should not be alone.
            layouts.append(self._lay_out(start, end))
            start = end
        scales = list(map(self._compute_scale, layouts))
        common_scale = max(self.min_scale, min(scales))
        for layout, scale in zip(layouts, scales, strict=True):
            yield self._draw_figure(layout, min(scale, common_scale))

    def draw_whole(self) -> Figure:
        return self._draw_figure(self._lay_out(0, len(self.circuit.gates)), 1)

    def _draw_figure(self, layout: CircuitLayout, scale: float) -> Figure:
        colours = (_VALUE_COLOUR, _GRADIENT_COLOUR) if self.lesson.options.colour else (BLACK,) * 2
        return Figure(layout.draw(scale, *colours), self.lesson.wording.text("circuit.alt"))

    def _fits_page(self, start: int, end: int) -> bool:
        return self._compute_scale(self._lay_out(start, end)) >= self.min_scale

    def _compute_scale(self, layout: CircuitLayout) -> float:
        page = self.lesson.page
        # On a slide, the caption's three lines share the frame.
        height = min(page.height - 2.5 * page.font_size, _MAX_HEIGHT)
        return min(_MAX_SCALE, page.width / layout.width, height / layout.height)

    def _lay_out(self, start: int, end: int) -> CircuitLayout:
        circuit = self.circuit
        earlier = {circuit.stems.get(w, w) for gate in circuit.gates[:start] for w in gate.wires}
        nodes: dict[Entry, CircuitNode] = {}

        def add_wire(wire: Entry, gate: Gate | None) -> None:
            sources = [list(nodes).index(operand) for operand in gate.wires] if gate else []
            nodes[wire] = self._build_node(wire, gate, sources)
            stem_index = len(nodes) - 1
            for branch in circuit.branches.get(wire, ()):
                node = self._build_node(branch, None, [stem_index])
                nodes[branch] = node._replace(kind="branch", value=None)

        for gate in circuit.gates[start:end]:
            for wire in gate.wires:
                stem = circuit.stems.get(wire, wire)
                if wire in nodes:
                    continue
                if stem in circuit.inputs and stem not in earlier:
                    add_wire(stem, None)
                else:
                    nodes[wire] = _remove_blanks(self._build_node(wire, None, ()))
            add_wire(gate.output, gate)
        return CircuitLayout(list(nodes.values()))

    def _build_node(self, wire: Entry, gate: Gate | None, sources: Sequence[int]) -> CircuitNode:
        is_ordered = gate is not None and gate.operation in _ORDERED_OPERATIONS
        formula = None
        if gate and is_ordered and len(gate.wires) > 1:
            formula = self._writer.typeset_gate_inline(gate)
        return CircuitNode(
            "gate" if gate else "input",
            self._writer.typeset_symbol(wire),
            tuple(sources),
            self._symbols[wire] if gate else None,
            formula,
            self.get_label(self.circuit.stems.get(wire, wire)),
            self.get_label(self.circuit.gradients[wire]),
        )


def _remove_blanks(node: CircuitNode) -> CircuitNode:
    """A wire that continues from an earlier part has its answer boxes there."""
    value, gradient = (None if label == "blank" else label for label in (node.value, node.gradient))
    return node._replace(value=value, gradient=gradient)
