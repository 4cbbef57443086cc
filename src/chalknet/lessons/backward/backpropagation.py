"""Backpropagation in symbols: the activations' derivatives, the update, and shared remarks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from sympy import S

from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call, Function, Z, differentiate_formula, inline_functions
from chalknet.ir.nodes import Payload
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.lessons.document.blocks import Block, Prose
from chalknet.lessons.forward.function_plots import list_elementwise_functions
from chalknet.lessons.lesson import Lesson
from chalknet.model.node import Node, find_softmax_nodes
from chalknet.model.training.losses import COST, RATE
from chalknet.passes.differentiation.autodiff import derive_jacobians
from chalknet.passes.differentiation.training import derive_updates
from chalknet.passes.rewrites import (
    derivative_uses_output,
    reuse_activation_outputs,
    reuse_softmax_output,
)
from chalknet.typesetting.layout.boxes import (
    EQUALS,
    HORIZONTAL_ELLIPSIS,
    Box,
    Letter,
    Scripts,
    build_row,
    flatten_rows,
)
from chalknet.typesetting.layout.line_breaking import Statement
from chalknet.typesetting.printers.latex import LatexPrinter
from chalknet.typesetting.writers.array_writer import ONES_VECTOR


def select_equations(
    equations: Equations, role: Role, node: Node | None = None, parameter: bool | None = None
) -> Equations:
    """Return the equations of `role`, optionally only those of `node` or of (non-)parameters."""
    return tuple(
        equation
        for equation in equations
        if equation.tensor.role is role
        and (node is None or equation.tensor.layer == node.number)
        and parameter in (None, equation.tensor.is_parameter)
    )


def chain_equalities(sides: Iterable[Box]) -> Box:
    return build_row(*(box for side in sides for box in (EQUALS, side)))


def _has_derivative_from_output(function: Function) -> bool:
    has_rule = function.derivative_rule and not function.is_custom
    return bool(has_rule and derivative_uses_output(function.derivative(Z)))


def _typeset_derivative(lesson: Lesson, function: Function, output: Tensor) -> Statement:
    """Return g′(z) = its formula = its textbook forms, the last in terms of `output`."""
    derivative = function.derivative
    if function.is_custom:
        sides = [derivative.formula]
    else:
        sides = [differentiate_formula(function.formula, Z)]
        if function.derivative_rule:
            sides.append(derivative(Z).inline_formula())
    if _has_derivative_from_output(function):
        z = Tensor.from_role(Role.PRE_ACTIVATION)[()]
        sides.append(reuse_activation_outputs(derivative(z), (Equation(output[()], function(z)),)))
    boxes = map(lesson.typeset_expression, sides)
    distinct_boxes = {LatexPrinter().render_box(box): box for box in boxes}.values()
    name = lesson.typeset_expression(Call(Payload(derivative), Z))
    return Statement(name, chain_equalities(distinct_boxes))


def _typeset_breakpoint_derivatives(lesson: Lesson, function: Function) -> Iterator[Box]:
    for point in function.breakpoints:
        call = Call(Payload(function.derivative), S(point))
        value = inline_functions(function.derivative(Z)).subs(Z, point)
        yield build_row(lesson.typeset_expression(call), EQUALS, lesson.typeset_expression(value))


def _derive_softmax_jacobian(node: Node) -> Equation:
    """Return ∂a[i]/∂z[k] for one step of `node`, in terms of its output."""
    axes = node.output.axes[-1:]
    logits = replace(node.equations[-1].operands[0], axes=axes)
    i = Index("i", axes[0])
    forward = Equation(replace(node.output, axes=axes)[i], node.activation(logits[i], i))
    seed, jacobian = derive_jacobians((forward,), {logits})
    return jacobian._replace(
        value=reuse_softmax_output(seed.substitute_into(jacobian.value), forward)
    )


def build_activation_derivatives_section(lesson: Lesson) -> Iterator[Block]:
    wording = lesson.wording
    functions = list_elementwise_functions(lesson)
    if functions:
        output = Tensor.from_role(Role.ACTIVATION)
        has_one_path = lesson.topology.is_chain and not lesson.has_typed_layers
        key = "slopes.text" if has_one_path else "slopes.some_paths"
        reuse_key = "slopes.reuse_typed" if lesson.has_typed_layers else "slopes.reuse"
        reuses_output = any(map(_has_derivative_from_output, functions))
        yield lesson.join_sentences(
            wording(key, count=len(functions)),
            wording(reuse_key, a=lesson.typeset_expression(output[()])) if reuses_output else (),
        )
        yield from lesson.display_aligned(
            [_typeset_derivative(lesson, f, output) for f in functions]
        )
    if facts := [box for f in functions for box in _typeset_breakpoint_derivatives(lesson, f)]:
        yield lesson.build_paragraph("slopes.kink", facts=lesson.format_list(facts))
    for node in find_softmax_nodes(lesson.model.nodes):
        yield lesson.join_sentences(
            wording(f"slopes.{node.activation.name}"),
            wording("slopes.each_step") if len(node.output.axes) > 1 else (),
        )
        yield from lesson.display_equations([_derive_softmax_jacobian(node)])


def describe_weight_decay(lesson: Lesson, key: str) -> Prose:
    """Return the sentence `key` on the penalty's gradient, if the model has a weight decay."""
    if not lesson.model.weight_decay:
        return ()
    return lesson.wording(key, loss=lesson.typeset_expression(COST[()]))


def explain_ones_and_identity(lesson: Lesson, statements: list[Statement]) -> Iterator[Block]:
    """Yield the sentences that define 1 and I, if `statements` use them."""
    letters = {
        box.base if isinstance(box, Scripts) else box
        for statement in statements
        for box in flatten_rows(statement.right)
        if isinstance(box, Letter | Scripts)
    }
    identity = Letter(lesson.symbols.allocation.identity_letter, lesson.notation.face)
    symbols = {"symbols.ones": ONES_VECTOR.box, "symbols.identity": identity}
    if sentences := [
        lesson.wording(key, symbol=box) for key, box in symbols.items() if box in letters
    ]:
        yield lesson.join_sentences(*sentences)


def build_update_section(lesson: Lesson) -> Iterator[Block]:
    model = lesson.model
    trainable = model.trainable_parameters
    if not trainable:
        return
    # An absorbed bias can't stay frozen while its weights are updated.
    lesson, bias_remark = lesson.with_separate_bias() if model.frozen else (lesson, ())
    rate = lesson.typeset_expression(RATE[()])
    yield lesson.join_sentences(bias_remark, lesson.wording("update.text", rate=rate))
    first_layer = [tensor for tensor in trainable if tensor.layer == trainable[0].layer]
    forms = lesson.extend_forms(derive_updates(first_layer))
    updates = select_equations(forms.vectors, Role.UPDATED)
    updates = updates if first_layer[0].is_typed else updates[:2]
    yield from lesson.display_framed(updates, of_a_batch=True)
    if frozen := [tensor for tensor in model.parameters if tensor not in trainable]:
        names = [
            HORIZONTAL_ELLIPSIS if tensor is None else lesson.typeset_tensor(tensor)
            for tensor in lesson.elide_middle(frozen, 6, 2, 1)
        ]
        yield lesson.build_paragraph("update.frozen", names=lesson.format_list(names))
