"""The checks of the forms that the notes print for a typed layer on its own."""

from __future__ import annotations

from collections.abc import Iterator

from chalknet.ir.equations import Equations
from chalknet.passes.differentiation.training import derive_typed_loss_gradients
from chalknet.passes.matrix_forms.derivation import derive_form_steps
from chalknet.passes.matrix_forms.forms import Forms, vectorize_loss_gradient
from chalknet.passes.rewrites import restore_typed_equations
from chalknet.passes.textbook.representative_layers import (
    derive_layer_backward,
    find_representative_layers,
)
from chalknet.verification.report import Comparison
from chalknet.verification.symbolic_comparison import ReferenceEquations, compare_expansion
from chalknet.verification.verifier import Verifier


def _verify_loss_gradients(verifier: Verifier) -> Iterator[Comparison]:
    layout = verifier.layout.with_separate_bias()
    if gradients := derive_typed_loss_gradients(verifier.model):
        forms = tuple(vectorize_loss_gradient(gradient, layout) for gradient in gradients)
        reference = ReferenceEquations(Forms(gradients, layout), verifier.sizes)
        yield compare_expansion("backward: the loss's gradient in matrix form", forms, reference)


def verify_typed_forms(verifier: Verifier, backward: bool) -> Iterator[Comparison]:
    """Verify each step from an index equation to its matrix form, and the batch form as typed."""
    layout = verifier.layout.with_separate_bias()

    def verify_steps(subject: str, equations: Equations) -> Iterator[Comparison]:
        steps = (step for equation in equations for step in derive_form_steps(equation, layout))
        if forms := tuple(step.equation for step in steps):
            reference = ReferenceEquations(Forms(equations, layout), verifier.sizes)
            yield compare_expansion(subject, forms, reference)

    if backward and not verifier.model.unsupported_reasons:
        yield from _verify_loss_gradients(verifier)
    for node in find_representative_layers(verifier.model).values():
        if not node.output.is_typed:
            continue
        subject = f"the steps to layer {node.number}'s matrix form"
        as_typed = restore_typed_equations(node.equations)
        yield from verify_steps(subject, as_typed)
        if as_typed != node.equations:
            yield from verify_steps(f"{subject} with pre-activations", node.equations)
            typed_forms = Forms(as_typed, layout)
            reference = ReferenceEquations(typed_forms, verifier.sizes)
            batch_subject = f"layer {node.number}'s batch form as typed"
            yield compare_expansion(batch_subject, typed_forms.matrices, reference)
        if backward and not verifier.model.unsupported_reasons:
            yield from verify_steps(f"backward: {subject}", derive_layer_backward(node))
