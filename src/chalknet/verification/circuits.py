"""The check of a computational graph's gates, which come from the text and not from the model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import product

from chalknet.interpreter.arbitrary_precision import (
    UndefinedValueError,
    ValueTable,
    get_interpreter,
    unroll_in_evaluation_order,
)
from chalknet.ir.equations import Equation
from chalknet.model.data.named_values import bind_values
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.passes.circuit import Circuit, build_circuit
from chalknet.verification.finite_differences import (
    FINITE_DIFFERENCE_DIGITS,
    Derivative,
    EvaluationPoint,
)
from chalknet.verification.report import Comparison
from chalknet.verification.synthetic_inputs import AxisSizes, generate_random_values

#: How many random points to try for one at which every gate is defined.
_ATTEMPT_COUNT = 6
_TOLERANCE = Fraction(1, 10**40)


def verify_circuit(model: Model, backward: bool) -> Iterator[Comparison]:
    circuit = build_circuit(model)
    if not circuit:
        return
    tensors = circuit.model.input_tensors
    random_points = [
        {t.id: generate_random_values(f"{t.id} {n}", t.shape, is_positive) for t in tensors}
        for is_positive, n in product((False, True), range(_ATTEMPT_COUNT))
    ]
    yield from _verify_first_point(circuit, random_points, "on random inputs", backward)
    if model.examples:
        values = bind_values(tensors, model.examples[0].x)
        yield from _verify_first_point(circuit, [values], "on the given values", backward)


def _verify_first_point(
    circuit: Circuit, points: list[dict[str, ExactArray]], scope: str, backward: bool
) -> list[Comparison]:
    """Compare at the first of `points` at which every formula has a value."""
    for inputs in points:
        try:
            comparisons = [_compare_results(circuit, inputs, scope)]
            return comparisons + ([_compare_gradients(circuit, inputs, scope)] if backward else [])
        except UndefinedValueError:
            continue
    return [Comparison("the gates", "the typed equations", scope, 0)]


def _compare_results(circuit: Circuit, inputs: Mapping[str, ExactArray], scope: str) -> Comparison:
    equations = (*unroll_in_evaluation_order(circuit.model.equations), *circuit.forward)
    table = ValueTable(inputs).evaluate_equations(equations, FINITE_DIFFERENCE_DIGITS)
    to_mpf = get_interpreter(FINITE_DIFFERENCE_DIGITS).to_mpf
    actual, expected = to_mpf(table[circuit.output]), to_mpf(table[circuit.model.output[()]])
    failure = None
    if abs(actual - expected) > to_mpf(_TOLERANCE) * (1 + abs(expected)):
        failure = f"the gates give {float(actual):.12g}, but the equations {float(expected):.12g}"
    difference = float(abs(actual - expected))
    return Comparison("the gates", "the typed equations", scope, 1, difference, failure)


def _compare_gradients(
    circuit: Circuit, inputs: Mapping[str, ExactArray], scope: str
) -> Comparison:
    """Each branch gets an equation, so that it can be perturbed on its own."""
    forward = []
    for gate in circuit.gates:
        forward += [Equation(w, circuit.stems[w]) for w in gate.wires if w in circuit.stems]
        forward.append(Equation(gate.output, gate.value))
    sizes = AxisSizes(circuit.model.equations, 1, keep_true_sizes=True)
    point = EvaluationPoint(inputs, tuple(forward), circuit.backward, sizes, scope)
    derivatives = [
        Derivative(circuit.output, wire, gradient)
        for wire, gradient in circuit.gradients.items()
        if wire != circuit.output
    ]
    return point.compare_derivatives("backward: the gradient on each wire", derivatives)
