"""The constraints on a variant. Each is evaluated on many candidates at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sympy import Abs, Expr, Max, Min, exp, sign
from sympy.core.relational import Relational

from chalknet.exercises.calculations.calculation import (
    FLOAT_TOLERANCE,
    Calculation,
    CalculationStep,
    InjectedMistake,
    compile_equation_steps,
)
from chalknet.exercises.calculations.mistakes import is_forward_equation
from chalknet.exercises.calculations.vectorized_evaluation import (
    EntryName,
    EntryValues,
    compile_expression,
    get_entry_name,
    list_entry_names,
)
from chalknet.exercises.generation.exercise import Exercise
from chalknet.exercises.generation.questions import Question
from chalknet.interpreter.array_compilation import compile_activation
from chalknet.ir.equations import get_free_tensors
from chalknet.ir.functions import Call, Function, VectorCall
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.selection import UnrolledMax
from chalknet.ir.tensors import Tensor

MAX_FORWARD_MAGNITUDE = 20
MAX_TRAINING_MAGNITUDE = 200
MAX_LOGIT_MAGNITUDE = 5
#: The least distance from a non-differentiable point, and of a pre-activation from zero.
MIN_BREAKPOINT_DISTANCE = 0.1
#: Of a smooth activation.
MIN_DERIVATIVE = 0.04
MIN_PROBABILITY = 0.02
#: By how many tolerances a mistake must change an answer, so that no rounding hides it.
MISTAKE_MARGIN = 3

#: One entry per candidate. It has no axes if no sampled value is involved.
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]


class Constraint(NamedTuple):
    #: The key under `faults` in the wording that describes a violation.
    violation_key: str
    #: The steps that it constrains.
    entry_names: Sequence[EntryName]
    is_satisfied: Callable[[EntryValues], Mask]


def _bound_magnitude(
    key: str, names: Sequence[EntryName], expression: Expr, minimum: float, maximum: float = np.inf
) -> Constraint:
    evaluate = compile_expression(expression)

    def is_in_range(values: EntryValues) -> Mask:
        magnitude = abs(evaluate(values))
        return (magnitude >= minimum - FLOAT_TOLERANCE) & (magnitude <= maximum + FLOAT_TOLERANCE)

    return Constraint(key, names, is_in_range)


def build_forward_constraints(calculation: Calculation) -> Iterator[Constraint]:
    """Yield the constraints on the forward pass of one example."""
    for tensor in get_free_tensors(calculation.equations):
        if tensor.role is Role.INPUT and tensor.axes[1:] and tensor.axes[0].kind == "step":
            yield _require_distinct_steps(tensor)
    for equation in calculation.equations:
        steps = compile_equation_steps(equation)
        is_softmax = isinstance(equation.value, VectorCall)
        for step in steps:
            names = [step.entry_name]
            if is_softmax:
                is_logarithm = equation.value.function.name == "log_softmax"
                probability = exp(step.target) if is_logarithm else step.target
                # A masked position has no operands, and the probability 0.
                minimum = MIN_PROBABILITY if step.operand_entries else 0
                yield _bound_magnitude(
                    "saturated", names, probability, minimum, MAX_FORWARD_MAGNITUDE
                )
            else:
                # A weighted sum of zero would make the following lines trivial.
                is_weighted = any(entry.tensor.is_parameter for entry in step.operand_entries)
                minimum = MIN_BREAKPOINT_DISTANCE if is_weighted else 0
                yield _bound_magnitude("size", names, step.target, minimum, MAX_FORWARD_MAGNITUDE)
            for maximum in find_nodes(step.value, UnrolledMax):
                yield _require_unique_maximum(step, maximum)
            yield from _avoid_breakpoints(step)
        if is_softmax:
            for logit in dict.fromkeys(entry for step in steps for entry in step.operand_entries):
                reader = next(step for step in steps if logit in step.operand_entries)
                yield _bound_magnitude("size", [reader.entry_name], logit, 0, MAX_LOGIT_MAGNITUDE)
        yield from _build_activation_constraints(steps)


def _require_distinct_steps(sequence: Tensor) -> Constraint:
    """A time step that repeats the previous one would halve the work."""
    names = np.reshape(list_entry_names(sequence), sequence.shape).tolist()

    def are_distinct(values: EntryValues) -> Mask:
        x = np.array([[values[name] for name in time_step] for time_step in names])
        return np.asarray((x[1:] != x[:-1]).any(axis=1).all(axis=0))

    return Constraint("size", [], are_distinct)


def _require_unique_maximum(step: CalculationStep, maximum: UnrolledMax) -> Constraint:
    """Ties at zero are allowed: they come from a ReLU before the maximum."""
    formulas = list(map(compile_expression, maximum.args))

    def is_unique(values: EntryValues) -> Mask:
        operands = np.array([formula(values) for formula in formulas])
        largest = operands.max(axis=0)
        maximum_counts = (largest - operands < FLOAT_TOLERANCE).sum(axis=0)
        return np.asarray((maximum_counts == 1) | (largest == 0))

    return Constraint("kink", [step.entry_name], is_unique)


def _build_activation_constraints(steps: Sequence[CalculationStep]) -> Iterator[Constraint]:
    calls: dict[Function, list[tuple[EntryName, Expr]]] = {}
    for step in steps:
        for call in find_nodes(step.value, Call):
            calls.setdefault(call.function, []).append((step.entry_name, call.argument))
    for function, units in calls.items():
        for name, z in units:
            for point in function.breakpoints:
                yield _bound_magnitude("kink", [name], z - point, MIN_BREAKPOINT_DISTANCE)
            if not function.breakpoints:
                yield _bound_magnitude("saturated", [name], function.derivative(z), MIN_DERIVATIVE)
        if function.breakpoints and (len(units) > 1 or not function.discontinuities):
            yield _require_half_active(function, units)


def _require_half_active(function: Function, units: list[tuple[EntryName, Expr]]) -> Constraint:
    """Half of the units, rounded up, must be active, so that all sheets have as many zeros."""
    derivative = compile_activation(function.derivative.formula)
    formulas = [compile_expression(z) for _, z in units]
    is_clipping = len(function.breakpoints) > 1 and not function.discontinuities
    threshold = float(function.breakpoints[0])

    def is_half_active(values: EntryValues) -> Mask:
        z = np.array(np.broadcast_arrays(*(formula(values) for formula in formulas)))
        is_active = derivative(z) != 0 if is_clipping else z > threshold
        return np.asarray(is_active.sum(axis=0) == (len(units) + 1) // 2)

    return Constraint("dead", [name for name, _ in units], is_half_active)


def build_training_constraints(
    calculation: Calculation, digits: int, is_strict: bool = True
) -> Iterator[Constraint]:
    """Yield the constraints on the loss, the gradients and the updated parameters.

    Unless `is_strict`, a whole tensor may be 0, as long as some parameter has a gradient.
    """
    targets = (step.target for step in calculation.steps.values())
    gradients = [t for t in targets if t.tensor.role is Role.GRADIENT and t.tensor.is_parameter]
    if gradients and not is_strict:
        yield _require_nonvanishing(list(map(get_entry_name, gradients)), 0)
    for equation in calculation.equations:
        # A parameter before a stop-gradient has the gradient 0.
        if is_forward_equation(equation) or equation.value == 0:
            continue
        steps = compile_equation_steps(equation)
        minimum = 0 if equation.tensor.role is Role.UPDATED else 5 * 10.0**-digits
        yield _require_nonvanishing([step.entry_name for step in steps], minimum, not is_strict)
        for step in steps:
            names = [step.entry_name]
            yield _bound_magnitude("size", names, step.target, 0, MAX_TRAINING_MAGNITUDE)
            yield from _avoid_breakpoints(step)


def _avoid_breakpoints(step: CalculationStep) -> Iterator[Constraint]:
    """Those of abs, max, min and conditions in the equation itself, not in an activation."""
    margins = [node.args[0] for kind in (Abs, sign) for node in find_nodes(step.value, kind)]
    margins += [node.lhs - node.rhs for node in find_nodes(step.value, Relational)]
    for extremum in (*find_nodes(step.value, Max), *find_nodes(step.value, Min)):
        margins += [left - right for left, right in combinations(extremum.args, 2)]
    for margin in margins:
        yield _bound_magnitude("kink", [step.entry_name], margin, MIN_BREAKPOINT_DISTANCE)


def _require_nonvanishing(
    names: Sequence[EntryName], minimum: float, allows_zero: bool = False
) -> Constraint:
    """Every nonzero entry must exceed `minimum`. Unless `allows_zero`, there must be one."""

    def is_nonvanishing(values: EntryValues) -> Mask:
        magnitudes = abs(np.array(np.broadcast_arrays(*(values[name] for name in names))))
        is_printable = (magnitudes < FLOAT_TOLERANCE) | (magnitudes > minimum + FLOAT_TOLERANCE)
        has_nonzero = (magnitudes > FLOAT_TOLERANCE).any(axis=0)
        return np.asarray(is_printable.all(axis=0) & (has_nonzero | allows_zero))

    return Constraint("vanishing", names, is_nonvanishing)


class MistakeDeviation(NamedTuple):
    """How far a mistake moves a group of answers from the correct ones, for each candidate."""

    injected_mistake: InjectedMistake
    #: By entry name; 0 where a candidate's sheet doesn't ask for that entry.
    distances: EntryValues
    #: The candidates that the mistake applies to.
    candidate_mask: Mask | bool = True

    def is_nonzero(self) -> bool:
        return any(np.any(distance > FLOAT_TOLERANCE) for distance in self.distances.values())

    def restrict_to_affected(self) -> MistakeDeviation:
        """Exempt the candidates in which the mistake changes nothing, as in an inactive case."""
        is_changed = np.broadcast_arrays(*(d > FLOAT_TOLERANCE for d in self.distances.values()))
        return self._replace(candidate_mask=np.any(is_changed, axis=0) & self.candidate_mask)

    def is_detectable(self, tolerances: EntryValues) -> Mask:
        exceeds = [d > MISTAKE_MARGIN * tolerances[name] for name, d in self.distances.items()]
        exceeds = list(np.broadcast_arrays(*exceeds))
        return np.asarray(np.any(exceeds, axis=0) | np.logical_not(self.candidate_mask))


def compute_mistake_deviations(
    exercise: Exercise,
    calculation_name: str,
    questions: Sequence[tuple[Question, Indices]],
    correct: EntryValues,
) -> Iterator[MistakeDeviation]:
    """Yield the deviations in the questions on one calculation, given their instance indices."""
    if calculation_name == "wrong-line":
        yield from _compute_wrong_line_deviations(exercise, *questions[0], correct)
        return
    calculation = exercise.calculations[calculation_name]
    scopes = [
        (_build_entry_masks(question, indices), _list_final_entries(exercise, question))
        for question, indices in questions
    ]
    for mistake in calculation.injected_mistakes:
        if calculation_name == "blanks" and any(
            {*step.operand_names} - {*calculation.steps[name].operand_names}
            for name, step in mistake.steps.items()
        ):
            continue  # The printed lines show each step's operands.
        mistaken = calculation.propagate_mistake(correct, mistake)
        for masks, final_entries in scopes:
            # It must show both where it is made and in the question's final result.
            for names in ([name for name in mistake.steps if name in masks], final_entries):
                if distances := _compute_distances(mistaken, correct, names):
                    masked = {name: np.where(masks[name], d, 0) for name, d in distances.items()}
                    yield MistakeDeviation(mistake, masked)


def _compute_wrong_line_deviations(
    exercise: Exercise, question: Question, instance_indices: Indices, correct: EntryValues
) -> Iterator[MistakeDeviation]:
    calculation = exercise.calculations[question.name]
    printed = {step.entry_name for step in calculation.printed_steps}
    for index, (entry_names, _, mistake) in enumerate(question.instances):
        assert mistake
        mistaken = calculation.propagate_mistake(correct, mistake)
        # The later lines follow from the wrong value, and must still be printable.
        magnitudes = [abs(value) for name, value in mistaken.items() if name in printed]
        in_range = [(m <= MAX_TRAINING_MAGNITUDE) & ((m > 5e-4) | (m == 0)) for m in magnitudes]
        is_printable = np.all(in_range, axis=0)
        distances = _compute_distances(mistaken, correct, entry_names)
        masked = {name: np.where(is_printable, d, 0) for name, d in distances.items()}
        yield MistakeDeviation(mistake, masked, instance_indices == index)


def _compute_distances(
    mistaken: EntryValues, correct: EntryValues, names: Iterable[EntryName]
) -> EntryValues:
    """An undefined value, such as the logarithm of a negative z, is at an infinite distance."""
    distances = {name: abs(mistaken[name] - correct[name]) for name in names if name in mistaken}
    return {name: np.where(np.isnan(d), np.inf, d) for name, d in distances.items()}


def _build_entry_masks(question: Question, instance_indices: Indices) -> dict[EntryName, Mask]:
    """Return, for each entry, the mask of the candidates whose sheets ask for it."""
    entry_lists = [instance.entry_names for instance in question.instances]
    return {
        name: np.array([name in entries for entries in entry_lists])[instance_indices]
        for name in dict.fromkeys(name for entries in entry_lists for name in entries)
    }


def _list_final_entries(exercise: Exercise, question: Question) -> list[EntryName]:
    if question.name in ("shapes", "stack"):
        return []
    model = exercise.model
    result_ids = {tensor.root.id for tensor in exercise.get_result_tensors(question.name)}
    last = model.nodes[-1]
    if last.activation.discontinuities and model.output_tensors[-1].id in result_ids:
        # An output of 0 or 1 can't distinguish all mistakes, so its pre-activation counts too.
        result_ids |= {tensor.id for tensor in model.equations[-1].operands}
    results = (tensor for tensor in question.tensors if tensor.root.id in result_ids)
    return [name for tensor in results for name in list_entry_names(tensor)]
