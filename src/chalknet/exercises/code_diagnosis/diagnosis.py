"""Differential testing of submitted code: a counterexample, and the mistakes that explain it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import sympy

from chalknet.errors import ChalknetError, quote_value
from chalknet.exercises.calculations.calculation import compile_equation_steps
from chalknet.exercises.code_diagnosis.reference_implementation import (
    ReferenceImplementation,
    remove_subscripts,
)
from chalknet.exercises.code_diagnosis.submissions import (
    InvalidResultError,
    NamedArrays,
    Submission,
    format_tensor_name,
    is_symbolic,
    transpose_to_layout,
    wrap_expression,
    wrap_function,
)
from chalknet.exercises.wording import load_worksheet_wording
from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.layout import Layout
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.sums import substitute_indices
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.data.values import Floats
from chalknet.model.model import Model

#: As for `net(X)`: one example per row, and one row of weights per unit.
DEFAULT_LAYOUT = Layout(examples="rows")
#: Wide enough for float32.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-4, 2e-6
#: A counterexample with more entries is not shrunk.
_MAX_SHRUNK_ENTRIES = 150
_MIN_TRIALS = 5

#: A mistake's name, and the equations with that mistake.
Explanation = tuple[str, Equations]


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """True if the code agreed with the network in every trial."""

    message: str
    trials: int
    #: The known mistakes that reproduce all of the code's results.
    mistakes: tuple[str, ...] = ()
    #: The arguments on which it fails, and the first result that differs there.
    counterexample: dict[str, Floats] = field(default_factory=dict)
    expected: Floats | None = None
    found: Floats | None = None

    def __bool__(self) -> bool:
        return not self.counterexample

    def __repr__(self) -> str:
        return self.message

    def require(self) -> None:
        """Raise an AssertionError with the whole message, which pytest would truncate."""
        __tracebackhide__ = True
        if not self:
            raise AssertionError(self.message)


class _Trial(NamedTuple):
    inputs: NamedArrays
    expected: NamedArrays
    actual: NamedArrays
    #: Why the code gave no result.
    error: str = ""


class _SubmissionTester(NamedTuple):
    reference: ReferenceImplementation
    submission: Submission

    def run_trial(self, inputs: NamedArrays) -> _Trial | None:
        """Return None if the expected result is not well defined for `inputs`."""
        if (expected := self.reference.compute_expected_arrays(inputs)) is None:
            return None
        try:
            with np.errstate(all="ignore"):
                return _Trial(inputs, expected, self.submission.compute_results(expected))
        except InvalidResultError as error:
            return _Trial(inputs, expected, {}, str(error))
        except (Exception, SystemExit) as error:
            cause = " ".join(str(error).split())[:200]
            return _Trial(inputs, expected, {}, f"it raises {type(error).__name__}: {cause}")

    def select_result(self, arrays: NamedArrays, tensor: Tensor) -> Floats:
        """Return the array of `tensor`, or only its requested entry."""
        return np.asarray(arrays[tensor.id][self.reference.entry_index])

    def find_mismatches(self, trial: _Trial, expected: NamedArrays) -> list[Tensor]:
        return [
            tensor
            for tensor in self.reference.computed_tensors
            if tensor.id in trial.actual
            and not _is_close(trial.actual[tensor.id], self.select_result(expected, tensor))
        ]

    def is_failure(self, trial: _Trial | None) -> bool:
        return bool(trial and (trial.error or self.find_mismatches(trial, trial.expected)))

    def shrink_counterexample(self, trial: _Trial) -> _Trial:
        """Set each entry to 0, or else to 1, if the code then still fails in the same way."""
        entries = [
            (tensor.id, index)
            for tensor in self.reference.input_tensors
            if tensor.role is Role.INPUT
            or (tensor.is_parameter and tensor.id in self.submission.argument_names)
            for index in np.ndindex(tensor.shape)
        ]
        if len(entries) > _MAX_SHRUNK_ENTRIES:
            return trial
        has_error = bool(trial.error)
        for tensor_id, index in entries:
            for value in (0, 1):
                array = trial.inputs[tensor_id].copy()
                array[index] = value
                simpler = self.run_trial({**trial.inputs, tensor_id: array})
                if simpler and self.is_failure(simpler) and bool(simpler.error) == has_error:
                    trial = simpler
                    break
        return trial

    def explain_failures(self, trials: Sequence[_Trial]) -> list[Explanation]:
        """Return the mistakes that reproduce all `trials`, without those that contain another."""
        matches = [] if any(trial.error for trial in trials) else list(self._match_mistakes(trials))
        if not matches and self._passes_with_transposed_weights(trials):
            return [("transposed", ())]
        return [
            (name, equations)
            for name, equations in matches
            if not any(set(other) < set(equations) for _, other in matches)
        ]

    def _match_mistakes(self, trials: Sequence[_Trial]) -> Iterator[Explanation]:
        reference, calculation = self.reference, self.reference.calculation
        correct = [reference.to_entry_values(trial.expected) for trial in trials]
        for mistake in calculation.injected_mistakes:
            mistaken = (
                values | calculation.propagate_mistake(values, mistake) for values in correct
            )
            if not any(map(self.find_mismatches, trials, map(reference.to_arrays, mistaken))):
                yield mistake.mistake_name, mistake.equations
        if reference.entry_index:
            return
        # A mistake whose subscripts are out of range may still run, and give another shape.
        for name, equation in calculation.enumerate_mutations():
            tensor = equation.tensor
            shape = np.shape(trials[0].actual.get(tensor.id, np.empty(tensor.shape)))
            has_same_rank = len(shape) == len(tensor.shape) == len(equation.indices)
            if shape == tensor.shape or not has_same_rank or 0 in shape:
                continue
            steps = compile_equation_steps(_resize_equation(equation, shape))
            if all(operand in correct[0] for step in steps for operand in step.operand_names):
                arrays = (
                    np.reshape([s.formula(values) for s in steps], shape) for values in correct
                )
                if all(map(_is_close, (trial.actual[tensor.id] for trial in trials), arrays)):
                    yield name, (equation,)

    def _passes_with_transposed_weights(self, trials: Sequence[_Trial]) -> bool:
        """Code that multiplies by the transpose of a non-square matrix raises instead."""
        matrices = [t for t in self.reference.input_tensors if t.is_parameter and len(t.axes) == 2]

        def compute_results(arrays: NamedArrays) -> NamedArrays:
            transposed = {tensor.id: arrays[tensor.id].T for tensor in matrices}
            return self.submission.compute_results(arrays | transposed)

        submission = self.submission._replace(compute_results=compute_results)
        tester = _SubmissionTester(self.reference, submission)
        return not any(tester.is_failure(tester.run_trial(trial.inputs)) for trial in trials)


def diagnose_code(
    model: Model, code: object, computes: str | None, batch: bool | int, layout: Layout | None
) -> Diagnosis:
    layout = layout or DEFAULT_LAYOUT
    if isinstance(code, sympy.Equality):
        is_matrix = isinstance(code.lhs, sympy.MatrixBase)
        computes = computes or (remove_subscripts(str(code.lhs[0])) if is_matrix else str(code.lhs))
        code = code.rhs
    reference = ReferenceImplementation(model, computes or "output", batch)
    tester = _SubmissionTester(reference, _wrap_code(code, reference, layout))
    trial_inputs = reference.generate_trial_inputs(tester.submission.argument_names)
    trials = [trial for trial in map(tester.run_trial, trial_inputs) if trial]
    if len(trials) < _MIN_TRIALS:
        raise ChalknetError(
            "the network saturates, overflows or is non-differentiable at nearly all small inputs, "
            "so the code can't be compared with it. Let the code take the parameters as arguments."
        )
    if failure := next(filter(tester.is_failure, trials), None):
        return _report_failure(tester, trials, failure, layout)
    message = load_worksheet_wording().text("diagnosis.agrees", count=len(trials))
    return Diagnosis(message, len(trials))


def _wrap_code(code: object, reference: ReferenceImplementation, layout: Layout) -> Submission:
    inputs, results = reference.input_tensors, reference.result_tensors
    is_entry = bool(reference.entry_index)
    option = f"computes={format_tensor_name(results[0])!r}"
    if is_symbolic(code):
        if len(results) > 1:
            raise ChalknetError(f"an expression is one result. Name it: {option}.")
        operands = [*inputs, *(each for each in reference.computed_tensors if each not in results)]
        submission = wrap_expression(code, operands, results[0], layout, is_entry)
        # A parameter that has values may appear as a number. One without values was forgotten.
        symbolic = {t.id for t, values in reference.model.parameters.items() if values is None}
        return submission._replace(argument_names=submission.argument_names | symbolic)
    if not callable(code):
        raise ChalknetError(
            f"{quote_value(code)} is neither a function nor a SymPy expression. Give one."
        )
    if is_entry:
        raise ChalknetError(f"a function returns whole arrays. Write {option}.")
    return wrap_function(code, inputs, results, reference.computed_tensors_by_name, layout)


def _report_failure(
    tester: _SubmissionTester, trials: Sequence[_Trial], failure: _Trial, layout: Layout
) -> Diagnosis:
    reference, wording = tester.reference, load_worksheet_wording()
    explanations = tester.explain_failures(trials)
    trial = tester.shrink_counterexample(failure)
    counterexample = {
        format_tensor_name(tensor): transpose_to_layout(trial.inputs[tensor.id], tensor, layout)
        for tensor in reference.input_tensors
        if tensor.role in (Role.INPUT, Role.TARGET) or tensor.id in tester.submission.argument_names
    }
    result = (tester.find_mismatches(trial, trial.expected) or reference.result_tensors)[0]
    expected = transpose_to_layout(tester.select_result(trial.expected, result), result, layout)
    actual = None
    outcome = trial.error
    if not outcome:
        actual = transpose_to_layout(trial.actual[result.id], result, layout)
        outcome = wording.text("diagnosis.gives", found=_format_array(actual))
    subscripts = (str(index + 1) for index in reference.entry_index)
    example = wording.text(
        "diagnosis.example",
        given=", ".join(f"{name} = {_format_array(each)}" for name, each in counterexample.items()),
        name="_".join([format_tensor_name(result), *subscripts]),
        expected=_format_array(expected),
        fault=outcome,
    )
    message = "\n".join([*_describe_explanations(reference, explanations), example])
    mistakes = tuple(dict.fromkeys(name for name, _ in explanations))
    return Diagnosis(message, len(trials), mistakes, counterexample, expected, actual)


def _describe_explanations(
    reference: ReferenceImplementation, explanations: Sequence[Explanation]
) -> Iterator[str]:
    wording = load_worksheet_wording()
    heading_keys = {0: "diagnosis.none", 1: "diagnosis.one"}
    yield wording.text(heading_keys.get(len(explanations), "diagnosis.several"))
    correct = {equation.tensor: equation for equation in reference.calculation.equations}
    for name, equations in explanations:
        description = wording.text(f"mistakes.{name}")
        sentences = [f"- {description[:1].upper()}{description[1:]}."]
        for equation in equations:
            wrong, right = map(_format_equation, (equation, correct[equation.tensor]))
            sentences.append(wording.text("diagnosis.place", wrong=wrong, right=right))
        yield " ".join(sentences)


def _is_close(actual: Floats, expected: Floats) -> bool:
    if np.shape(actual) != np.shape(expected):
        return False
    tolerance = ABSOLUTE_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return np.allclose(actual, expected, RELATIVE_TOLERANCE, tolerance, equal_nan=True)


def _resize_equation(equation: Equation, shape: Sequence[int]) -> Equation:
    pairs = zip(equation.indices, shape, strict=True)
    indices = {index: Index(index.name, replace(index.axis, last=size)) for index, size in pairs}
    tensor = replace(equation.tensor, axes=tuple(index.axis for index in indices.values()))
    return Equation(tensor[tuple(indices.values())], substitute_indices(equation.value, indices))


def _format_equation(equation: Equation) -> str:
    """Return text such as a2 = sigmoid(z1), with subscripts only if they differ."""
    entries = [equation.target, *find_nodes(equation.value, Entry)]
    text = f"{equation.target} = {equation.value}"
    if all(entry.subscripts in ((), equation.target.subscripts) for entry in entries):
        for entry in entries:
            text = text.replace(str(entry), entry.tensor.id)
    return text


def _format_array(array: Floats) -> str:
    if array.size > 60:
        return f"an array of shape {array.shape}"
    if array.ndim:
        return f"[{', '.join(map(_format_array, array))}]"
    return f"{float(array) + 0.0:.6g}"  # Adding zero turns -0.0 into 0.0.
