"""Derived gradients against finite differences of the loss, both in high precision.

Only this comparison is independent of automatic differentiation, so only it detects a missing g′.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache, cached_property
from typing import NamedTuple

from sympy import Dummy, Expr

from chalknet.interpreter.arbitrary_precision import (
    Number,
    UndefinedValueError,
    ValueTable,
    get_interpreter,
    unroll_in_evaluation_order,
)
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call
from chalknet.ir.nodes import find_nodes, rewrite_bottom_up
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.data.values import ExactArray
from chalknet.verification.report import Comparison
from chalknet.verification.synthetic_inputs import AxisSizes
from chalknet.verification.verifier import Verifier

FINITE_DIFFERENCE_DIGITS = 70
STEP_SIZE = Fraction(1, 10**25)
TOLERANCE = 1e-18
#: Above this many variables times scalar equations, all variables are perturbed at once.
SEPARATE_BUDGET = 30_000

#: Variables, each with the multiple of the step by which it moves.
_Direction = tuple[tuple[Entry, Fraction], ...]


class _Estimate(NamedTuple):
    value: Number
    #: The magnitude that the tolerance is relative to.
    scale: Number


class Derivative(NamedTuple):
    """The claim that `entry` is ∂output/∂variable."""

    output: Entry
    variable: Entry
    entry: Entry


def _has_stop_gradient(equation: Equation) -> bool:
    return any(call.function.stops_gradient for call in equation.value.atoms(Call))


class EvaluationPoint:
    """The results of the equations `forward` and `backward` on `operands`."""

    def __init__(
        self,
        operands: Mapping[str, ExactArray],
        forward: Equations,
        backward: Equations,
        sizes: AxisSizes,
        scope: str,
    ) -> None:
        self.sizes = sizes
        self._scope = scope
        self._operands = operands
        self._forward = unroll_in_evaluation_order(forward, self.sizes)
        self._centre = ValueTable(self._operands, self.sizes.symbol_values)
        self._centre.evaluate_equations(self._forward, FINITE_DIFFERENCE_DIGITS)
        self.results = self.extend_table(self._centre, backward)
        if any(_has_stop_gradient(equation) for equation in forward):
            self._forward = list(map(self._hold_stopped_values, self._forward))

    def _hold_stopped_values(self, equation: Equation) -> Equation:
        """Replace each stop-gradient by a constant: its value at the unperturbed point."""

        def replace_call(node: Expr) -> Expr | None:
            if not isinstance(node, Call) or not node.function.stops_gradient:
                return None
            constant = Dummy(real=True)
            self._centre.evaluate_equations([Equation(constant, node)], FINITE_DIFFERENCE_DIGITS)
            return constant

        return equation._replace(value=rewrite_bottom_up(equation.value, replace_call))

    def extend_table(self, table: ValueTable, equations: Equations) -> ValueTable:
        """Return a copy of `table` with the results of `equations` added."""
        unrolled = unroll_in_evaluation_order(equations, self.sizes)
        copy = ValueTable(self._operands, table)
        return copy.evaluate_equations(unrolled, FINITE_DIFFERENCE_DIGITS)

    def compare_rewritten(
        self, subject: str, equations: Equations, is_compared: Callable[[Tensor], bool]
    ) -> Comparison:
        """Compare `results` with those of `equations`, which compute them in another way."""
        to_mpf = get_interpreter(FINITE_DIFFERENCE_DIGITS).to_mpf
        rewritten = self.extend_table(self.results, equations)
        errors = {
            entry: abs(to_mpf(value) - to_mpf(rewritten[entry])) / (1 + abs(to_mpf(value)))
            for entry, value in self.results.items()
            if not isinstance(entry, Entry) or is_compared(entry.tensor)
        }
        return Comparison(
            subject,
            f"the printed formulas in {FINITE_DIFFERENCE_DIGITS} digits",
            self.sizes.random_scope,
            len(errors),
            float(max(errors.values())),
            next((f"{entry} differs" for entry, error in errors.items() if error > 1e-40), None),
        )

    @cached_property
    def _forward_operands(self) -> list[set[Expr]]:
        """For each forward equation, the entries that it reads."""
        return [
            {self._centre.resolve_lookup(e).resolve_padding() for e in find_nodes(value, Entry)}
            for _, value in self._forward
        ]

    def _evaluate_perturbed(self, steps: Mapping[Entry, Fraction]) -> ValueTable:
        """Evaluate again only the entries that depend on the variables of `steps`."""
        changed = set(steps)
        dependents = []
        for equation, operands in zip(self._forward, self._forward_operands, strict=True):
            if not changed.isdisjoint(operands):
                changed.add(equation.target)
                dependents.append(equation)
        if not dependents:
            return self._centre
        table = ValueTable(self._operands, self._centre)
        for variable, step in steps.items():
            table[variable] += step
        return table.evaluate_equations(dependents, FINITE_DIFFERENCE_DIGITS)

    def _differentiate_along(self, direction: _Direction) -> Callable[[Entry], _Estimate | None]:
        """Return a function from an output to its derivative, or to None if it has none here."""
        to_mpf = get_interpreter(FINITE_DIFFERENCE_DIGITS).to_mpf
        try:
            low, high = (
                self._evaluate_perturbed({variable: step * c for variable, c in direction})
                for step in (-STEP_SIZE, STEP_SIZE)
            )
        except UndefinedValueError:
            return lambda _: None

        def estimate_derivative(output: Entry) -> _Estimate | None:
            middle = to_mpf(self._centre[output])
            left = (middle - to_mpf(low[output])) / to_mpf(STEP_SIZE)
            right = (to_mpf(high[output]) - middle) / to_mpf(STEP_SIZE)
            value = (left + right) / 2
            scale = 1 + abs(value) + abs(middle)
            return None if abs(left - right) > 1e-10 * scale else _Estimate(value, scale)

        return estimate_derivative

    def _compare_jointly(self, derivatives: Sequence[Derivative]) -> float | None:
        """Compare along one random direction, in which errors can't cancel.

        Return the largest difference over the outputs, or None if any exceeds the tolerance.
        """
        to_mpf = get_interpreter(FINITE_DIFFERENCE_DIGITS).to_mpf
        terms: dict[Entry, list[Derivative]] = {}
        for derivative in derivatives:
            terms.setdefault(derivative.output, []).append(derivative)
        generator = random.Random(0)
        weights = {d.variable: Fraction(generator.uniform(1, 2)) for d in derivatives}
        estimate_derivative = self._differentiate_along(tuple(weights.items()))
        differences = []
        for output, claims in terms.items():
            actual = sum(
                to_mpf(self.results[c.entry]) * to_mpf(weights[c.variable]) for c in claims
            )
            estimate = estimate_derivative(output)
            if estimate is None or abs(estimate.value - actual) > TOLERANCE * estimate.scale:
                return None
            differences.append(float(abs(estimate.value - actual)))
        return max(differences)

    def compare_derivatives(
        self, subject: str, derivatives: Sequence[Derivative], is_sample: bool = False
    ) -> Comparison:
        """A derivative is skipped if its one-sided differences disagree or are undefined."""
        to_mpf = get_interpreter(FINITE_DIFFERENCE_DIGITS).to_mpf
        reference = f"finite differences in {FINITE_DIFFERENCE_DIGITS} digits"
        scope = self._scope + (", for a sample" if is_sample else "")
        is_costly = len({d.variable for d in derivatives}) * len(self._forward) > SEPARATE_BUDGET
        if is_costly and (joint_difference := self._compare_jointly(derivatives)) is not None:
            scope += ", along a random direction"
            return Comparison(subject, reference, scope, len(derivatives), joint_difference)
        differentiate_along = cache(self._differentiate_along)
        differences = []
        skipped_count = 0
        failure = None
        for output, variable, entry in derivatives:
            estimate = differentiate_along(((variable, Fraction(1)),))(output)
            if estimate is None:
                skipped_count += 1
                continue
            actual = self.results[entry]
            difference = abs(estimate.value - to_mpf(actual))
            if difference > TOLERANCE * estimate.scale:
                failure = (
                    f"{entry} is {float(actual):.12g}, but the finite difference in {variable} is "
                    f"{float(estimate.value):.12g}"
                )
                break
            differences.append(float(difference))
        if skipped_count:
            scope += f", skipping {skipped_count} at non-differentiable points"
        largest = max(differences, default=0.0)
        return Comparison(subject, reference, scope, len(differences), largest, failure)


class RandomPoint(EvaluationPoint):
    def __init__(self, verifier: Verifier, forward: Equations, backward: Equations) -> None:
        operands = verifier.generate_operands((*forward, *backward))
        super().__init__(operands, forward, backward, verifier.sizes, verifier.sizes.random_scope)
