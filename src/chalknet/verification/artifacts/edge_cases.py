"""Code that ordinary inputs don't exercise: guards against overflow, and error bounds for ties."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from chalknet.codegen.expression_printer import IdentifierFunction
from chalknet.codegen.listing import LISTING_STYLES, Listing
from chalknet.interpreter.arbitrary_precision import UndefinedValueError
from chalknet.ir.equations import Equation
from chalknet.ir.layout import Layout
from chalknet.ir.roles import Role
from chalknet.ir.selection import Capped
from chalknet.model.data.named_values import join_values, list_values
from chalknet.model.data.values import ExactArray
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.numerics.executed_form import get_executed_forward
from chalknet.runtime.execution.batch import Batch
from chalknet.runtime.ties.precision_fallback import ExactEvaluator
from chalknet.verification.artifacts.sample import Sample, scale_up_row
from chalknet.verification.numeric_comparison import NumericComparator
from chalknet.verification.report import Comparison
from chalknet.verification.synthetic_inputs import AxisSizes

_MAX_TIE_EXAMPLES = 8


def verify_large_inputs(sample: Sample) -> Iterator[Comparison]:
    """The sample omits a row whose result overflows, so compare that one with the equations."""
    model, forms = sample.model, sample.forward.executor.forms
    if not (row := scale_up_row(model, sample.get_row(0))):
        return
    inputs = [x[None] for x in row]
    operands = {t.id: ExactArray(x) for t, x in zip(model.input_tensors, inputs, strict=True)}
    sizes = AxisSizes(forms.source, 1, keep_true_sizes=True)
    yield NumericComparator(forms, sizes, sample.scope).run_and_compare(
        "net(X) for large inputs",
        forms.batch,
        model.require_values() | operands,
        partial(sample.forward.compute_trace, join_values(model.input_tensors_by_name, inputs)),
    )


def _is_plain_bound(equation: Equation) -> bool:
    """The interpreter has no case for the cap on a recurrence's bound, which only floats need."""
    return equation.tensor.role is Role.ERROR_BOUND and not equation.value.has(Capped)


def verify_snapping_listings(
    sample: Sample, layout: Layout, get_identifier: IdentifierFunction
) -> Iterator[Comparison]:
    """Compare the error bounds, which change a listing's result only at a tie."""
    model = sample.model
    forms = Forms(get_executed_forward(model), layout.with_separate_bias())
    for style in LISTING_STYLES:
        listing = Listing(forms, style, get_identifier).with_snapping()
        if listing.forms is forms:
            return
        inputs = [x[:1] for x in sample.inputs] if style == "batch" else sample.get_row(0)
        operands = model.require_values()
        operands |= {t.id: ExactArray(x) for t, x in zip(model.input_tensors, inputs, strict=True)}
        floats = {key: array.floats for key, array in operands.items()}
        equations = listing.forms.batch if style == "batch" else listing.forms.single
        sizes = AxisSizes(listing.forms.source, 1, keep_true_sizes=True)
        yield NumericComparator(listing.forms, sizes, sample.scope).run_and_compare(
            f"{style} listing with error bounds for ties",
            tuple(filter(_is_plain_bound, equations)),
            operands,
            partial(listing.execute_source, floats, sizes.get_axis_lengths(listing.forms.source)),
        )


def verify_exact_decisions(sample: Sample) -> Comparison:
    """The other comparisons judge a jump on the rounded operand, so they accept a wrong tie."""
    model = sample.model
    evaluator = ExactEvaluator(get_executed_forward(model), model.require_values())
    examples = model.examples[:_MAX_TIE_EXAMPLES]
    rows = [[x.floats for x in list_values(example.x)] for example in examples]
    cases = Sample.from_rows(sample.forward, [sample.get_row(0), *rows], sample.scope)
    batch = Batch({t.id: x for t, x in zip(model.input_tensors, cases.inputs, strict=True)})
    subject = "the outputs in fractions, for ties at a jump"
    try:
        exact_outputs = evaluator(batch, [tensor.id for tensor in model.output_tensors])
    except UndefinedValueError:
        return sample.report_skipped(subject, "an example is outside a formula's domain")
    return cases.compare_results(subject, lambda: exact_outputs, lambda case: case.outputs)
