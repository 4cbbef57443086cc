"""The derivative of a typed loss by the network's outputs."""

from __future__ import annotations

from collections.abc import Iterator

from chalknet.ir.roles import Role
from chalknet.lessons.components.conventions import display_with_conventions
from chalknet.lessons.document.blocks import Block
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.typed.chain_rule import display_chain_rule
from chalknet.model.training.losses import LOSSES
from chalknet.passes.differentiation.training import derive_typed_loss_gradients
from chalknet.passes.matrix_forms.forms import vectorize_loss_gradient
from chalknet.typesetting.layout.boxes import EQUALS, build_row


def build_loss_gradient_section(lesson: Lesson) -> Iterator[Block]:
    model, wording = lesson.model, lesson.wording
    terms = [term for term in model.loss_terms if term.text not in LOSSES]
    equations = [equation for term in terms for equation in term.equations]
    intermediates = [e.tensor for e in equations if e.tensor.role is not Role.LOSS]
    gradients = derive_typed_loss_gradients(model)
    variables = {gradient.tensor.base for gradient in gradients}
    outputs = [tensor for tensor in model.output_tensors if tensor in variables]
    if not outputs:
        return
    forward = lesson.training.costs[:-1]
    first = gradients[0].target
    name = lesson.typeset_expression(first)
    derivative = lesson.with_notation(gradients="partial").typeset_expression(first)
    yield lesson.join_sentences(
        wording(
            "loss-gradient.text", names=lesson.format_list(map(lesson.typeset_tensor, outputs))
        ),
        wording("loss-gradient.intermediates") if intermediates else (),
        wording("loss-gradient.short", fact=build_row(name, EQUALS, derivative))
        if name != derivative
        else (),
    )
    yield from display_chain_rule(lesson, forward, gradients, names_readers=len(gradients) > 1)
    layout = lesson.notation.layout.with_separate_bias()
    pairs = ((gradient, vectorize_loss_gradient(gradient, layout)) for gradient in gradients)
    if matrix_forms := tuple(form for gradient, form in pairs if form != gradient):
        yield lesson.build_paragraph("loss-gradient.matrices")
        yield from display_with_conventions(lesson, matrix_forms)
