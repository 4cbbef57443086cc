"""Support for the sections that show one layer in isolation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps

from sympy import Expr, S, Tuple

from chalknet.ir.axes import Index, Size
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.matrices import Slice
from chalknet.ir.nodes import Payload
from chalknet.ir.roles import Role
from chalknet.ir.sums import substitute_indices
from chalknet.ir.tensors import Tensor
from chalknet.lessons.document.blocks import Block, Prose
from chalknet.lessons.lesson import Lesson
from chalknet.model.node import Node
from chalknet.model.structure import get_layer_kind
from chalknet.passes.textbook.representative_layers import find_representative_layers

NodeSectionBuilder = Callable[[Lesson, Node], Iterator[Block]]


def for_layer_types(
    *layer_types: str,
) -> Callable[[NodeSectionBuilder], Callable[[Lesson], Iterator[Block]]]:
    """Decorate a section so that it is built for the first layer of each of `layer_types`."""

    def decorate(build_node_section: NodeSectionBuilder) -> Callable[[Lesson], Iterator[Block]]:
        @wraps(build_node_section)
        def build_section(lesson: Lesson) -> Iterator[Block]:
            for layer_type, node in find_representative_layers(lesson.model).items():
                if layer_type in layer_types:
                    yield from build_node_section(lesson.for_isolated_node(node), node)

        return build_section

    return decorate


def for_first_attention(
    build_node_section: NodeSectionBuilder,
) -> Callable[[Lesson], Iterator[Block]]:
    """Decorate a section so that it is built for self-attention, or else for cross-attention."""

    @wraps(build_node_section)
    def build_section(lesson: Lesson) -> Iterator[Block]:
        nodes = find_representative_layers(lesson.model)
        if node := nodes.get("attention") or nodes.get("cross_attention"):
            yield from build_node_section(lesson.for_isolated_node(node), node)

    return build_section


def is_cross_attention(node: Node) -> bool:
    """Whether `node` is attention that reads more than one sequence."""
    return get_layer_kind(node) == "attention" and len(set(node.inputs)) > 1


def introduce_layer(lesson: Lesson, node: Node) -> Prose:
    """Return the sentence that names the isolated layer, unless it is the whole network."""
    if is_cross_attention(node):
        # The sections name its inputs themselves.
        subject = lesson.wording("alone.layer", layer=lesson.get_layer_number(node))
        return lesson.wording("alone.first", what=subject)
    reads_input = lesson.model.input_tensors == (node.input,) and not node.input.symbol
    if reads_input and len(lesson.model.nodes) == 1:
        return ()
    key = "alone.first" if reads_input else "alone.later"
    used_keys = lesson.section_state.setdefault("introduced", set())
    if used_keys & {key, "alone.later"}:
        key = "alone.again"
    used_keys.add(key)
    subject_key = "alone.layer" if node in lesson.model.nodes else "alone.part"
    subject = lesson.wording(subject_key, layer=lesson.get_layer_number(node))
    return lesson.wording(key, what=subject, x=lesson.typeset_tensor(node.input))


def build_slice(lesson: Lesson, tensor: Tensor, leading: Sequence[object]) -> Expr:
    """Return `tensor` with its `leading` subscripts fixed: one channel, or one step."""
    entry = tensor[(*leading, *map(Payload, tensor.axes[len(leading) :]))]
    order = [axis for axis in lesson.notation.layout.get_axis_order(tensor) if axis >= len(leading)]
    return Slice(entry, Tuple(*order)) if order else entry


def bind_indices(equation: Equation, position: Mapping[Index, Size]) -> Equation:
    """Return `equation` with the indices in `position` fixed, and its sums not unrolled."""
    values = {index: S(value) for index, value in position.items()}
    return Equation(*(substitute_indices(side, values) for side in equation))


def filter_by_roles(equations: Sequence[Equation], *roles: Role) -> Equations:
    """Return the equations of tensors with one of `roles`, and of their gradients."""
    return tuple(equation for equation in equations if equation.tensor.root.role in roles)
