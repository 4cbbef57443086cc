"""The sections on the smaller layer types, and the whole forward pass, layer by layer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from chalknet.figures.dataflow import draw_block_diagram
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.roles import Role
from chalknet.lessons.components.conventions import (
    display_with_conventions,
    explain_new_conventions,
    mark_conventions_explained,
    to_matrix_form,
)
from chalknet.lessons.components.isolated_layers import (
    filter_by_roles,
    for_layer_types,
    introduce_layer,
)
from chalknet.lessons.document.blocks import Block, Figure
from chalknet.lessons.forward.architecture_overview import build_layer_heading
from chalknet.lessons.lesson import Lesson, group_repeated_nodes
from chalknet.model.data.values import to_fraction
from chalknet.model.layers.layer_norm import LayerNorm
from chalknet.model.layers.transformer import Transformer
from chalknet.model.node import Node
from chalknet.model.structure import get_layer_kind
from chalknet.passes.textbook.representative_layers import TYPES_WITH_SECTIONS, is_typed
from chalknet.typesetting.layout.boxes import EQUALS, PLUS, Box, Text, build_row
from chalknet.typesetting.layout.line_breaking import Statement
from chalknet.typesetting.layout.metrics import enclose_in_sized_delimiters
from chalknet.typesetting.layout.numerals import format_exact_number

#: The wording key of the part of a transformer block that starts at each role.
_BLOCK_PARTS = {
    Role.MEAN: "norm",
    Role.QUERY: "attention",
    Role.PRE_ACTIVATION: "feed_forward",
    Role.RESIDUAL_SUM: "sum",
}


def display_index_and_matrix_forms(lesson: Lesson, node: Node) -> Iterator[Block]:
    equations = (*node.equations, *to_matrix_form(lesson, node.equations))
    yield from lesson.display_in_row(lesson.typeset_equations(equations))
    yield from explain_new_conventions(lesson, equations)


@for_layer_types("embedding")
def build_embedding_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    (table,) = node.parameters
    name = lesson.typeset_tensor(table)
    size = lesson.format_size(table.shape[1])
    text = lesson.wording("embedding.text", E=name, tokens=table.shape[0], count=size)
    yield lesson.join_sentences(introduce_layer(lesson, node), text)
    yield from display_index_and_matrix_forms(lesson, node)


@for_layer_types("positions")
def build_positions_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    text = lesson.wording("positions.text", E=lesson.typeset_tensor(node.parameters[0]))
    yield lesson.join_sentences(introduce_layer(lesson, node), text)
    yield from display_index_and_matrix_forms(lesson, node)


@for_layer_types("layer_norm")
def build_layer_norm_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    assert isinstance(node.layer, LayerNorm | Transformer)
    epsilon = format_exact_number(to_fraction(node.layer.epsilon)).to_box()
    parameters = [lesson.typeset_tensor(parameter) for parameter in node.parameters]
    yield lesson.join_sentences(
        introduce_layer(lesson, node),
        lesson.wording("norm.sequence" if node.input.axes[1:] else "norm.vector"),
        lesson.wording("norm.epsilon", epsilon=epsilon),
        lesson.wording("norm.learned", names=lesson.format_list(parameters)) if parameters else (),
    )
    yield from display_with_conventions(lesson, node.equations)


def _find_first_node(lesson: Lesson, kind: str) -> Node | None:
    return next((node for node in lesson.model.nodes if get_layer_kind(node) == kind), None)


def build_transformer_block_section(lesson: Lesson) -> Iterator[Block]:
    node = _find_first_node(lesson, "transformer")
    if node is None:
        return
    assert isinstance(node.layer, Transformer)
    wording = lesson.wording
    norm_first = node.layer.norm_first
    hidden = filter_by_roles(node.equations, Role.PRE_ACTIVATION)[0].tensor
    hidden_size = lesson.format_size(hidden.shape[-1])
    yield lesson.join_sentences(
        wording("block.text", layer=lesson.get_layer_number(node), hidden=hidden_size),
        wording("block.before" if norm_first else "block.after"),
        wording("block.names"),
    )
    norm_name = wording.text("types.layer_norm")
    steps: list[str | None] = []  # None is a residual sum.
    skips = []
    for sublayer in map(wording.text, ("types.attention", "block.feed_forward")):
        start = len(steps)
        steps += [norm_name, sublayer, None] if norm_first else [sublayer, None, norm_name]
        skips.append((start, steps.index(None, start)))
    ends = lesson.typeset_tensor(node.input), lesson.typeset_tensor(node.output)
    drawing = draw_block_diagram(ends, steps, skips, lesson.page.width - 2)
    yield Figure(drawing, wording.text("block.description"))
    yield from lesson.display_aligned(_typeset_block_summary(lesson, node, norm_first))


def _typeset_block_summary(lesson: Lesson, node: Node, norm_first: bool) -> list[Statement]:
    """Return one statement per sublayer of a transformer block, with each function named."""
    middle = node.find_tensor(Role.RESIDUAL_SUM if norm_first else Role.NORM_OUTPUT, "att")
    assert middle is not None

    def typeset_call(key: str, argument: Box) -> Box:
        return build_row(Text(lesson.wording.text(key)), enclose_in_sized_delimiters(argument))

    statements = []
    sublayers = ("types.attention", node.input, middle), ("block.feed_forward", middle, node.output)
    for key, source, result in sublayers:
        x = lesson.typeset_tensor(source)
        value: Box
        if norm_first:
            value = build_row(x, PLUS, typeset_call(key, typeset_call("types.layer_norm", x)))
        else:
            value = typeset_call("types.layer_norm", build_row(x, PLUS, typeset_call(key, x)))
        statements.append(Statement(lesson.typeset_tensor(result), build_row(EQUALS, value)))
    return statements


def _display_block_parts(lesson: Lesson, equations: Equations) -> Iterator[Block]:
    """Display a transformer block's equations, with a heading for each part."""
    roles = [equation.tensor.role for equation in equations]
    starts = [index for index, role in enumerate(roles) if role in _BLOCK_PARTS]
    for start, end in pairwise([*starts, len(equations)]):
        yield lesson.build_paragraph(f"block.part_{_BLOCK_PARTS[roles[start]]}")
        is_attention = roles[start] is Role.QUERY
        yield from display_with_conventions(lesson, equations[start:end], dense=is_attention)


@for_layer_types("flatten", "last_step", "mean_step")
def build_flatten_section(lesson: Lesson, node: Node) -> Iterator[Block]:
    if not node.input.axes[1:]:
        return
    kind = get_layer_kind(node)
    yield lesson.join_sentences(introduce_layer(lesson, node), lesson.wording(f"flatten.{kind}"))
    if kind == "flatten":
        mark_conventions_explained(lesson, "flatten")
    yield from display_index_and_matrix_forms(lesson, node)


def display_layer_equations(
    lesson: Lesson, nodes: Sequence[Node], get_equations: Callable[[Node], Sequence[Equation]]
) -> Iterator[Block]:
    """Display the first of each run of identical layers, eliding the middle of a deep network."""
    groups = [[node] for node in nodes] if lesson.options.full else group_repeated_nodes(nodes)
    for index, group in enumerate(lesson.elide_layers(groups, 12, 6, 4)):
        if group is None:
            skipped = [node for elided in groups[index:-4] for node in elided]
            yield lesson.describe_skipped_layers(skipped)
            continue
        node, *repeats = group
        equations = tuple(get_equations(node))
        if not equations:
            continue
        yield from build_layer_heading(lesson, node)
        if get_layer_kind(node) == "transformer" and not equations[0].tensor.base:
            yield from _display_block_parts(lesson, equations)
        else:
            yield from _display_parameters_last(lesson, equations)
        if repeats:
            yield lesson.describe_skipped_layers(repeats, is_repeat=True)


def _display_parameters_last(lesson: Lesson, equations: Equations) -> Iterator[Block]:
    """Among more than four gradients, pack those of the parameters, which are short, at the end."""
    packed = tuple(e for e in equations if e.tensor.is_parameter) if len(equations) > 4 else ()
    others = tuple(equation for equation in equations if equation not in packed)
    if others:
        yield from display_with_conventions(lesson, others, len(others) in (2, 4))
    if packed:
        yield from display_with_conventions(lesson, packed, dense=True)


def build_forward_section(lesson: Lesson) -> Iterator[Block]:
    model = lesson.model
    # The sections on dense layers, or those on a single layer, already give every equation.
    is_covered = lesson.topology.is_dense_chain or (
        len(model.nodes) == 1
        and (get_layer_kind(model.nodes[0]) in TYPES_WITH_SECTIONS or is_typed(model.nodes[0]))
    )
    if is_covered and "forward" not in lesson.options.sections:
        return
    equations = lesson.forms.vectors
    has_step_rows = any(e.tensor.is_stepwise and e.tensor.axes[1:] for e in equations)
    yield lesson.join_sentences(
        lesson.wording("forward.text"),
        lesson.wording("forward.rows") if has_step_rows else (),
        lesson.wording("forward.absorbed") if len(equations) > len(model.equations) else (),
    )
    yield from display_layer_equations(
        lesson, model.nodes, lambda node: lesson.select_node_equations(node, equations)
    )
