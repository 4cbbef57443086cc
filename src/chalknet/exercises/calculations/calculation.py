"""A calculation as a student does it: one entry per step, optionally with an injected mistake."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from sympy import Expr

from chalknet.exercises.calculations.mistakes import (
    MISTAKE_INJECTORS,
    MistakeInjector,
    is_forward_equation,
)
from chalknet.exercises.calculations.vectorized_evaluation import (
    CompiledFormula,
    EntryName,
    EntryValues,
    compile_expression,
    get_entry_name,
)
from chalknet.interpreter.arbitrary_precision import unroll_in_evaluation_order
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.nodes import find_nodes
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.data.values import Floats
from chalknet.passes.rewrites import reuse_activation_outputs
from chalknet.passes.unroll import unroll_equation

#: A smaller difference is attributed to floating-point error.
FLOAT_TOLERANCE = 1e-9


class CalculationStep(NamedTuple):
    entry_name: EntryName
    target: Entry
    value: Expr
    operand_entries: tuple[Entry, ...]
    operand_names: tuple[EntryName, ...]
    formula: CompiledFormula


@lru_cache(maxsize=1 << 13)
def compile_step(scalar_equation: Equation) -> CalculationStep:
    target, value = scalar_equation
    operands = tuple(find_nodes(value, Entry))
    names = tuple(map(get_entry_name, operands))
    formula = compile_expression(value)
    return CalculationStep(get_entry_name(target), target, value, operands, names, formula)


@lru_cache(maxsize=1 << 9)
def compile_equation_steps(equation: Equation) -> tuple[CalculationStep, ...]:
    return tuple(map(compile_step, unroll_equation(equation)))


class InjectedMistake(NamedTuple):
    """One kind of mistake, made in one or more equations."""

    mistake_name: str
    #: The mutated equations.
    equations: Equations
    #: The steps that differ from the correct ones.
    steps: dict[EntryName, CalculationStep]


class ExpectedValues(NamedTuple):
    values: EntryValues
    #: The largest deviation from each value that rounding explains.
    tolerances: EntryValues


class Calculation:
    """`unroll` turns the equations into scalar ones, the steps. By default, one per entry."""

    def __init__(
        self,
        equations: Equations,
        unroll: Callable[[Equations], Iterable[Equation]] = unroll_in_evaluation_order,
        injectors: Mapping[str, MistakeInjector] = MISTAKE_INJECTORS,
    ) -> None:
        self._injectors = injectors
        #: These contain g′(z), whereas in `equations` a sigmoid's derivative is a(1 − a).
        self.original_equations = equations
        self.equations = tuple(map(self._reuse_outputs, equations))
        self._unroll = unroll
        self.steps = {step.entry_name: step for step in map(compile_step, unroll(self.equations))}
        self.step_indices = {name: index for index, name in enumerate(self.steps)}
        self.input_entries = {
            name: entry
            for step in self.steps.values()
            for name, entry in zip(step.operand_names, step.operand_entries, strict=True)
            if name not in self.steps
        }

    @cached_property
    def printed_steps(self) -> list[CalculationStep]:
        """The lines of a printed calculation. A parameter's gradient or update shows one entry."""
        steps = self.steps.values()
        return [s for s in steps if not s.target.tensor.is_parameter or not any(s.target.offsets)]

    def _reuse_outputs(self, equation: Equation) -> Equation:
        if is_forward_equation(equation):
            return equation
        earlier = takewhile(lambda e: e.tensor != equation.tensor, self.original_equations)
        value = reuse_activation_outputs(equation.value, tuple(earlier))
        return Equation(equation.target, value)

    def enumerate_mutations(self) -> Iterator[tuple[str, Equation]]:
        """Yield each mistake's name with each equation that it produces, even if ill-shaped."""
        for name, inject in self._injectors.items():
            for equation, original in zip(self.equations, self.original_equations, strict=True):
                mutations = dict.fromkeys(
                    self._reuse_outputs(Equation(equation.target, value))
                    for form in dict.fromkeys((equation, original))
                    for value in inject(form, self.original_equations)
                )
                yield from ((name, mutated) for mutated in mutations if mutated != equation)

    def inject_mistake(self, mistake_name: str, mutated: Equations) -> InjectedMistake:
        if self._unroll is unroll_in_evaluation_order:  # The other equations' steps can't change.
            steps = [step for equation in mutated for step in compile_equation_steps(equation)]
        else:
            replacements = {equation.tensor: equation for equation in mutated}
            equations = tuple(replacements.get(e.tensor, e) for e in self.equations)
            steps = list(map(compile_step, self._unroll(equations)))
        changed = {s.entry_name: s for s in steps if s.value != self.steps[s.entry_name].value}
        return InjectedMistake(mistake_name, mutated, changed)

    def can_evaluate_step(self, step: CalculationStep) -> bool:
        """Whether every operand of `step` is an input or the result of an earlier step."""
        index = self.step_indices.get(step.entry_name, len(self.step_indices))
        return all(
            name in self.input_entries or self.step_indices.get(name, index) < index
            for name in step.operand_names
        )

    @cached_property
    def injected_mistakes(self) -> list[InjectedMistake]:
        """Each mistake in one equation, and then repeated: per layer, per role, and everywhere."""
        mistakes = []
        groups: dict[tuple[str, object], dict[Tensor, Equation]] = {}
        for name, equation in self.enumerate_mutations():
            mistake = self.inject_mistake(name, (equation,))
            if mistake.steps and all(map(self.can_evaluate_step, mistake.steps.values())):
                mistakes.append(mistake)
                tensor = equation.tensor
                role = (tensor.role, tensor.is_parameter)
                for scope in ((role, tensor.layer), role, None):
                    groups.setdefault((name, scope), {}).setdefault(tensor, equation)
        repeated = dict.fromkeys(
            (name, tuple(group.values())) for (name, _), group in groups.items() if len(group) > 1
        )
        return mistakes + [self.inject_mistake(name, mutated) for name, mutated in repeated]

    @cached_property
    def alternative_derivation(self) -> InjectedMistake:
        """Derivatives from z instead of a: correct, but different once z and a are inconsistent."""
        return self.inject_mistake("", self.original_equations)

    def evaluate_steps(self, inputs: EntryValues) -> EntryValues:
        values = dict(inputs)
        zeros = np.zeros(np.broadcast_shapes(*map(np.shape, inputs.values())))
        with np.errstate(all="ignore"):
            for name, step in self.steps.items():
                values[name] = step.formula(values) + zeros
        return values

    def propagate_mistake(self, correct: EntryValues, mistake: InjectedMistake) -> EntryValues:
        """Return only the values that depend on `mistake`."""
        values = dict(correct)
        affected: EntryValues = {}
        with np.errstate(all="ignore"):
            for name, step in self.steps.items():
                if name in mistake.steps or not affected.keys().isdisjoint(step.operand_names):
                    # Adding zeros broadcasts a constant result to all variants.
                    value = mistake.steps.get(name, step).formula(values) + 0 * correct[name]
                    values[name] = affected[name] = value
        return affected

    def compute_expected_values(
        self,
        inputs: EntryValues,
        decimals: int,
        answers: EntryValues | None = None,
        mistake: InjectedMistake | None = None,
    ) -> ExpectedValues:
        """Return each step's value, with a tolerance that allows for rounded or unrounded operands.

        Later steps continue from any of `answers` that is outside its tolerance. NaN is a blank.
        """
        half_unit = 0.5 * 10.0**-decimals
        values = dict(inputs)
        errors: EntryValues = {}
        expected = ExpectedValues({}, {})
        steps = self.steps | mistake.steps if mistake else self.steps
        with np.errstate(all="ignore"):
            for name, step in steps.items():
                value = step.formula(values)
                error = _propagate_errors(step, value, values, errors)
                needs_rounding = abs(value - np.round(value, decimals)) > FLOAT_TOLERANCE / 1000
                error = np.where((error > FLOAT_TOLERANCE) | needs_rounding, error + half_unit, 0)
                # The second half unit allows for rounding within the step.
                tolerance = error + half_unit + FLOAT_TOLERANCE / 1000
                expected.values[name] = value
                expected.tolerances[name] = tolerance
                if answers and (answer := answers.get(name)) is not None:
                    is_wrong = ~np.isnan(answer) & ~(abs(answer - value) <= tolerance)
                    value = np.where(is_wrong, answer, value)
                    error = np.where(is_wrong, np.where(answer % 1 != 0, half_unit, 0), error)
                values[name] = value
                if error.any():
                    errors[name] = error
        return expected


def _propagate_errors(
    step: CalculationStep, value: Floats, values: EntryValues, errors: EntryValues
) -> Floats:
    """Return the sum of the changes in `value` that the `errors` of the operands can cause."""
    total = np.zeros(())
    for name in step.operand_names:
        if name in errors:
            operands = {operand: values[operand] for operand in step.operand_names}
            low = step.formula(operands | {name: values[name] - errors[name]})
            high = step.formula(operands | {name: values[name] + errors[name]})
            total = total + np.fmax(abs(low - value), abs(high - value))
    return total
