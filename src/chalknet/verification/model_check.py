"""The check, which runs before any document is written."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from chalknet.codegen.expression_printer import IdentifierFunction, get_default_identifier
from chalknet.interpreter.arbitrary_precision import UndefinedValueError
from chalknet.ir.layout import Layout
from chalknet.ir.matrices import ShapeMismatchError
from chalknet.model.import_source import ImportSource
from chalknet.model.model import Model
from chalknet.passes.numerics.executed_form import get_executed_forward
from chalknet.runtime.execution.backends import load_backend
from chalknet.runtime.execution.compiled_program import RUNTIME_LAYOUT
from chalknet.verification.depth_reduction import reduce_depth
from chalknet.verification.finite_differences import RandomPoint
from chalknet.verification.report import Comparison, Report
from chalknet.verification.verifier import Verifier


def verify_model(
    model: Model,
    layout: Layout = RUNTIME_LAYOUT,
    names: IdentifierFunction = get_default_identifier,
    backward: bool = False,
    library: str = "numpy",
    source: ImportSource | None = None,
    again: bool = False,
    hessian: bool = False,
) -> Report:
    """Run every comparison, on the model's parameter values too if it has them.

    `names` gives the identifiers of the listings. With `again`, the model has passed in another
    notation, so only the comparisons that depend on the notation run. `hessian` adds the second
    derivatives by the inputs.
    """
    verifier = Verifier(model, layout, names, load_backend(library), source, is_notation_only=again)
    shallow = reduce_depth(model)
    shallow_verifier = replace(verifier, model=shallow, is_depth_reduced=shallow is not model)
    comparisons: list[Comparison] = []
    try:
        comparisons.extend(shallow_verifier.verify_forward_pass())
        if any(node.output.is_typed for node in model.nodes):
            from chalknet.verification.typed_forms import verify_typed_forms

            comparisons.extend(verify_typed_forms(shallow_verifier, backward))
        if not again:
            comparisons.extend(_verify_executed_form(shallow_verifier))
            comparisons.extend(verifier.verify_predictions())
        if model.has_circuit and not again:
            from chalknet.verification.circuits import verify_circuit

            comparisons.extend(verify_circuit(model, backward))
        if backward:
            from chalknet.verification.gradients import verify_example_gradients, verify_gradients

            comparisons.extend(verify_gradients(shallow_verifier))
            if not again and not model.unsupported_reasons:
                comparisons.extend(verify_example_gradients(verifier))
        if hessian:
            from chalknet.verification.second_derivatives import verify_second_derivatives

            comparisons.extend(verify_second_derivatives(shallow_verifier))
    except ShapeMismatchError as error:
        failure = f"a matrix form can't be built, because {error}"
        comparisons.append(
            Comparison("the other forms", "their own shapes", "as built", 0, None, failure)
        )
    groups = list(dict.fromkeys((c.reference, c.scope) for c in comparisons))
    comparisons.sort(key=lambda c: groups.index((c.reference, c.scope)))
    return Report(tuple(comparisons))


def _verify_executed_form(verifier: Verifier) -> Iterator[Comparison]:
    """Verify the rewrites against overflow and for ties, if the equations need any."""
    printed, executed = verifier.model.equations, get_executed_forward(verifier.model)
    if executed != printed:
        with suppress(UndefinedValueError):
            point = RandomPoint(verifier, printed, ())
            yield point.compare_rewritten("the equations that the code runs", executed, bool)
