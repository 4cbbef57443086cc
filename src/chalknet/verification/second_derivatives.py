"""The check of the layer-by-layer derivatives by the inputs."""

from __future__ import annotations

from collections.abc import Iterator

from chalknet.interpreter.arbitrary_precision import UndefinedValueError, get_interpreter
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry
from chalknet.passes.differentiation.input_derivatives import InputDerivatives
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.verification.finite_differences import (
    FINITE_DIFFERENCE_DIGITS,
    Derivative,
    RandomPoint,
)
from chalknet.verification.report import Comparison
from chalknet.verification.verifier import Verifier


def verify_second_derivatives(verifier: Verifier) -> Iterator[Comparison]:
    """Compare each order with finite differences of the order before, in every layer."""
    model = verifier.model
    derivatives = InputDerivatives.for_model(model)
    first, higher = derivatives.first, (*derivatives.second, *derivatives.laplacian)
    forms = Forms((*model.equations, *first, *higher), verifier.layout)
    yield verifier.verify_matrix_form("Hessian: matrix form", forms)
    try:
        point = RandomPoint(verifier, (*model.equations, *first), higher)
    except UndefinedValueError:
        yield Comparison("Hessian: per-neuron form", "finite differences", "as drawn", 0, 0)
        return
    entries = [entry for entry in point.results if isinstance(entry, Entry)]
    claims = [_split_derivative(entry) for entry in entries if entry.tensor.role is Role.TANGENT]
    yield point.compare_derivatives("Hessian: per-neuron first and second derivatives", claims)

    traces = tuple(derivatives.define_laplacian(e.tensor) for e in model.equations)
    expected = point.extend_table(point.results, traces)
    to_mpf = get_interpreter(FINITE_DIFFERENCE_DIGITS).to_mpf
    errors = {
        e: abs(to_mpf(point.results[e]) - to_mpf(expected[e])) / (1 + abs(to_mpf(expected[e])))
        for e in entries
        if e.tensor.role is Role.LAPLACIAN
    }
    yield Comparison(
        "Hessian: the Laplacian of each layer",
        f"the Hessian's trace in {FINITE_DIFFERENCE_DIGITS} digits",
        verifier.sizes.random_scope,
        len(errors),
        float(max(errors.values())),
        next((f"{entry} differs" for entry, error in errors.items() if error > 1e-40), None),
    )


def _split_derivative(entry: Entry) -> Derivative:
    function, variable = entry.tensor.base, entry.tensor.front
    assert function and variable
    rank = len(function.axes)
    return Derivative(function[entry.subscripts[:rank]], variable[entry.subscripts[rank:]], entry)
