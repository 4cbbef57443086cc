"""The loss, term by term, and the simple gradient of one that suits its activation."""

from __future__ import annotations

from collections.abc import Iterator

from chalknet.ir.equations import get_free_tensors
from chalknet.ir.roles import Role
from chalknet.lessons.backward.backpropagation import chain_equalities, select_equations
from chalknet.lessons.document.blocks import Block, Prose
from chalknet.lessons.lesson import Lesson
from chalknet.model.data.values import to_fraction
from chalknet.model.training.losses import COST, DECAY, LOSS, LOSSES, LossTerm
from chalknet.passes.rewrites import remove_unit_sums
from chalknet.typesetting.layout.line_breaking import Statement
from chalknet.typesetting.layout.numerals import format_exact_number


def _describe_term(lesson: Lesson, term: LossTerm) -> list[Prose]:
    key = term.text if term.text in LOSSES else "formula"
    is_array = term.text in LOSSES and term.output and len(term.output.axes) > 1
    entries_key = "loss.array_entries" if lesson.symbols.has_plain_arrays else "loss.entries"
    return [lesson.wording(f"loss.{key}"), lesson.wording(entries_key) if is_array else ()]


def _display_terms(lesson: Lesson) -> Iterator[Block]:
    model, wording = lesson.model, lesson.wording
    terms = model.loss_terms
    if len(terms) > 1:
        yield lesson.build_paragraph("loss.terms")
    for term in terms:
        outputs = [term.output] if term.output else model.output_tensors
        if not term.target:
            operands = get_free_tensors(term.equations)
            outputs = [node.output for node in model.nodes if node.output in operands] or outputs
        slots = {
            "a": lesson.list_tensors(outputs),
            "y": lesson.typeset_tensor(term.target) if term.target else "",
            "L": lesson.typeset_expression(term.equations[-1].target),
            "count": len(outputs),
        }
        key = "loss.text" if len(model.output_tensors) == 1 else "loss.named"
        introduction = wording(key if term.target else "loss.no_target", **slots)
        yield lesson.join_sentences(introduction, *_describe_term(lesson, term))
        yield from lesson.display_equations(map(remove_unit_sums, term.equations))
    if len(terms) > 1:
        is_weighted = any(term.weight != 1 for term in terms)
        yield lesson.build_paragraph("loss.weighted" if is_weighted else "loss.total")
        yield from lesson.display_equations(e for e in lesson.training.costs if e.tensor == LOSS)


def build_loss_section(lesson: Lesson) -> Iterator[Block]:
    model, wording = lesson.model, lesson.wording
    forms = lesson.training_forms
    yield from _display_terms(lesson)
    cost_symbol = lesson.for_batch().typeset_expression(COST[()])
    yield lesson.join_sentences(
        wording("loss.mean", m=lesson.typeset_expression(forms.batch_axis.last), J=cost_symbol),
        wording("loss.decay", decay=lesson.typeset_expression(DECAY[()]))
        if model.weight_decay
        else (),
    )
    yield from lesson.display_equations(select_equations(forms.batch, Role.COST), of_a_batch=True)
    if model.weight_decay:
        loss_symbol = lesson.typeset_expression(COST[()])
        yield lesson.build_paragraph("loss.regularized", loss=loss_symbol, cost=cost_symbol)
        yield from lesson.display_equations(select_equations(forms.single, Role.COST))


def build_output_delta_section(lesson: Lesson) -> Iterator[Block]:
    """Derive δ = a − y step by step, once for each activation."""
    terms: dict[str | None, LossTerm] = {}
    for term in filter(lesson.training.derive_output_simplifications, lesson.model.loss_terms):
        terms.setdefault(term.required_activation, term)
    for term in terms.values():
        yield from _derive_output_delta(lesson, term)


def _derive_output_delta(lesson: Lesson, term: LossTerm) -> Iterator[Block]:
    training, wording = lesson.training, lesson.wording
    partials = lesson.with_notation(gradients="partial")
    node = next(node for node in lesson.model.nodes if node.output == term.output)
    (logits,) = node.equations[-1].operands
    links = {equation.tensor.base: equation for equation in training.chain_rule}
    output_gradient, logit_gradient = links[node.output], links[logits]
    activation = term.required_activation
    has_several = len(lesson.model.loss_terms) > 1
    weight = format_exact_number(to_fraction(term.weight)).to_box()
    yield lesson.join_sentences(
        wording("output-delta.layer", layer=lesson.get_layer_number(node)) if has_several else (),
        wording("output-delta.weight", weight=weight) if term.weight != 1 else (),
        wording(f"output-delta.{activation}"),
    )
    yield from partials.display_equations([output_gradient])
    yield lesson.build_paragraph(f"output-delta.{activation}_chain")
    sides = list(training.derive_output_simplifications(term))
    if activation == "sigmoid":
        sides.insert(0, logit_gradient.value)
    writer = partials.create_writer()
    writer.assign_index_letters([logit_gradient.target, *sides])
    right = chain_equalities(map(writer.typeset_expression, sides))
    yield from lesson.display_aligned(
        [Statement(writer.typeset_symbol(logit_gradient.target), right)]
    )
    yield lesson.build_paragraph(f"output-delta.{activation}_end")
    gradients = select_equations(lesson.training_forms.vectors, Role.GRADIENT)
    # If the logits are an earlier layer's output, their gradient may be merged into that layer's.
    ancestors = {t.layer for t in lesson.topology.find_ancestors(node.output)}
    yield from lesson.display_framed([next(e for e in gradients if e.tensor.layer in ancestors)])
