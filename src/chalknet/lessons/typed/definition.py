"""A typed layer as it was defined: its equations, its symbols, its diagram and its entries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from chalknet.figures.graph_drawing import Caption, GraphEdge, GraphNode, draw_graph
from chalknet.figures.shapes import BLACK, GREY, WHITE, tint_colour
from chalknet.interpreter.arbitrary_precision import ValueTable
from chalknet.ir.axes import Index, Span
from chalknet.ir.equations import Equation, Equations, get_free_tensors
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor, TensorKind
from chalknet.lessons.components.conventions import (
    display_with_conventions,
    explain_new_conventions,
)
from chalknet.lessons.document.blocks import Block, Figure, Prose
from chalknet.lessons.document.wording import ProseLike
from chalknet.lessons.forward.architecture_overview import get_stroke_colour, typeset_dimensions
from chalknet.lessons.layers.worked_arrays import (
    MAX_WRITTEN_TERMS,
    display_tensor_values,
    has_few_terms,
)
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.rounded_evaluation import RoundedEvaluation
from chalknet.lessons.typed.layer_selection import for_typed_layers
from chalknet.model.node import Node
from chalknet.passes.rewrites import restore_typed_equations
from chalknet.passes.textbook.representative_layers import find_layers_like
from chalknet.passes.unroll import count_expression_terms, enumerate_indices, unroll_at
from chalknet.typesetting.layout.boxes import EQUALS, Box, build_row
from chalknet.typesetting.layout.line_breaking import ELIDED_STATEMENTS, Statement

#: Beyond this many arrays, a diagram's labels would be too small to read.
MAX_DIAGRAM_NODES = 36


def _describe_isolation(lesson: Lesson, isolated: Lesson, node: Node) -> Prose:
    """Return the sentences that map the layer's own symbols to those of the whole network."""
    if len(lesson.model.nodes) == 1:
        return ()
    names = [(isolated.typeset_tensor(x), lesson.typeset_tensor(x)) for x in node.inputs]
    facts = [build_row(local, EQUALS, name) for local, name in names if local != name]
    repeats = [lesson.get_layer_number(other) for other in find_layers_like(lesson.model, node)[1:]]
    wording = lesson.wording
    return lesson.join_sentences(
        wording("definition.alone"),
        wording("definition.inputs", facts=lesson.format_list(facts)) if facts else (),
        wording("definition.repeats", count=len(repeats), layers=lesson.format_list(repeats))
        if repeats
        else (),
    ).prose


def build_definition_section(lesson: Lesson) -> Iterator[Block]:
    @for_typed_layers
    def build_section(isolated: Lesson, node: Node) -> Iterator[Block]:
        typed = restore_typed_equations(node.equations)
        yield lesson.join_sentences(
            _describe_isolation(lesson, isolated, node),
            lesson.wording("definition.text", count=len(typed)),
        )
        yield from display_with_conventions(isolated, typed)
        if implicit := tuple(e for e in node.equations if e.tensor.is_implicit):
            yield lesson.build_paragraph("definition.implicit", count=len(implicit))
            yield from isolated.display_in_row(isolated.typeset_equations(implicit))
        yield from _build_symbol_table(isolated, node)
        yield from _display_constants(isolated, node)

    return build_section(lesson)


def _find_defining_entry(tensor: Tensor, equations: Equations) -> Entry:
    """Return an entry of `tensor` with the indices that the equations give it."""
    sides = (*(e.target for e in equations), *(e.value for e in equations))
    for entry in (entry for side in sides for entry in find_nodes(side, Entry)):
        indices = {subscript for subscript in entry.subscripts if isinstance(subscript, Index)}
        if entry.tensor == tensor and len(indices) == len(tensor.axes):
            return entry
    return tensor.get_generic_entry()


def _get_kind_key(tensor: Tensor, node: Node) -> str:
    if tensor in node.inputs:
        return "input"
    if tensor.role is Role.PRE_ACTIVATION:
        return "pre_activation"
    return "output" if tensor in node.outputs else tensor.kind.name.lower()


def _list_tensors(node: Node) -> list[Tensor]:
    bound = (tensor for _, tensor in node.parameter_bindings)
    return list(dict.fromkeys([*node.inputs, *bound, *(e.tensor for e in node.equations)]))


def _format_shape(lesson: Lesson, tensor: Tensor) -> Box | str:
    if not tensor.axes:
        return lesson.wording.text("definition.scalar")
    order = lesson.notation.layout.get_axis_order(tensor)
    return typeset_dimensions(lesson, [tensor.shape[axis] for axis in order])


def _build_symbol_table(lesson: Lesson, node: Node) -> Iterator[Block]:
    wording = lesson.wording
    rows: list[list[ProseLike]] = [
        [
            lesson.typeset_expression(_find_defining_entry(tensor, node.equations)),
            lesson.typeset_tensor(tensor),
            _format_shape(lesson, tensor),
            wording(f"definition.{_get_kind_key(tensor, node)}"),
        ]
        for tensor in _list_tensors(node)
    ]
    header = [wording(f"definition.{key}") for key in ("entry", "array", "shape", "kind")]
    return lesson.build_tables(header, rows, "cccl")


def _display_constants(lesson: Lesson, node: Node) -> Iterator[Block]:
    values = lesson.model.parameter_values
    constants = [t for _, t in node.parameter_bindings if not t.is_parameter and t.id in values]
    if constants:
        options = lesson.options
        settings = lesson.get_visible_indices, options.digits, options.exact
        evaluation = RoundedEvaluation((), ValueTable(values), *settings)
        yield lesson.build_paragraph("definition.constants", count=len(constants))
        yield from display_tensor_values(lesson, evaluation, constants)


@for_typed_layers
def build_dataflow_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    tensors = _list_tensors(node)
    if len(tensors) > MAX_DIAGRAM_NODES:
        return
    nodes = [_build_array_node(lesson, tensor, node) for tensor in tensors]
    edges = []
    available = set(get_free_tensors(node.equations))
    for equation in node.equations:
        target = tensors.index(equation.tensor)
        for operand in equation.operands:
            if operand in available:
                edges.append(GraphEdge(tensors.index(operand), target))
                continue
            # A state's adjacent step gets a node of its own, which keeps the graph acyclic.
            entry = next(e for e in find_nodes(equation.value, Entry) if e.tensor == operand)
            nodes.append(GraphNode([Caption(lesson.typeset_expression(entry))], "none"))
            edges.append(GraphEdge(len(nodes) - 1, target, is_dashed=True))
        available.add(equation.tensor)
    kinds = {tensor.kind for _, tensor in node.parameter_bindings}
    wording = lesson.wording
    yield lesson.join_sentences(
        wording("dataflow.text"),
        wording("dataflow.parameters") if TensorKind.PARAMETER in kinds else (),
        wording("dataflow.constants") if TensorKind.CONSTANT in kinds else (),
        wording("dataflow.state") if len(nodes) > len(tensors) else (),
    )
    max_height = min(lesson.page.height - 70, 380)
    drawing = draw_graph(nodes, edges, lesson.page.width - 2, max_height)
    yield Figure(drawing, wording.text("dataflow.description"))


def _build_array_node(lesson: Lesson, tensor: Tensor, node: Node) -> GraphNode:
    lines = [
        Caption(lesson.typeset_tensor(tensor), font_size=10),
        Caption(_format_shape(lesson, tensor), GREY, 7.5),
    ]
    match _get_kind_key(tensor, node):
        case "parameter":
            colour = get_stroke_colour(lesson)
            return GraphNode(lines, "box", colour, tint_colour(colour, 0.15))
        case "constant":
            return GraphNode(lines, "none")
    return GraphNode(lines, "box", BLACK, WHITE)


@for_typed_layers
def build_entries_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    groups = [_typeset_entries(lesson, equation) for equation in node.equations]
    if not any(groups):
        return
    is_elided = any(ELIDED_STATEMENTS in group for group in groups)
    yield lesson.join_sentences(
        lesson.wording("entries.text"), lesson.wording("entries.elided") if is_elided else ()
    )
    for equation, statements in zip(node.equations, groups, strict=True):
        yield from lesson.display_packed(statements or lesson.typeset_equations([equation]))
    yield from explain_new_conventions(lesson, node.equations)


def _select_span(lesson: Lesson, equation: Equation) -> Span | None:
    """Return the widest span at which one entry's sums stay short, if there is one."""
    if lesson.options.full:
        return lesson.get_visible_indices
    spans: list[Span] = [lesson.get_visible_indices]
    spans += (partial(lesson.limit_visible_indices, count) for count in (4, 3))
    fitting = (s for s in spans if count_expression_terms(equation.value, s) <= MAX_WRITTEN_TERMS)
    return next(fitting, None)


def _typeset_entries(lesson: Lesson, equation: Equation) -> Sequence[Statement]:
    """Return a line for each entry, or for the first two and the last; none if lines are long."""
    span = _select_span(lesson, equation)
    if span is None:
        return []
    positions = enumerate_indices(equation, lesson.get_visible_indices)
    leading = list(islice(positions, 4))
    if lesson.options.full or has_few_terms(lesson, equation):
        return lesson.typeset_unrolled(equation)
    last = {index: index.axis.last for index in equation.indices}
    shown = leading if len(leading) <= 3 else [*leading[:2], None, last]
    writer = lesson.create_writer()
    return [
        ELIDED_STATEMENTS
        if position is None
        else writer.typeset_equation(unroll_at(equation, position, span))
        for position in shown
    ]
