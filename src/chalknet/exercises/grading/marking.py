"""Marking of a whole class at once. An answer is right, wrong, or follows from a wrong one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from chalknet.exercises.calculations.calculation import Calculation, ExpectedValues, InjectedMistake
from chalknet.exercises.calculations.vectorized_evaluation import EntryName, EntryValues
from chalknet.exercises.generation.constraints import Mask
from chalknet.exercises.generation.exercise import Exercise
from chalknet.exercises.generation.questions import Question
from chalknet.exercises.generation.variants import Variant, select_inputs
from chalknet.model.data.values import Floats

Verdict = Literal["right", "follows", "wrong", "blank"]


class Answer(NamedTuple):
    #: As it was typed.
    text: str
    #: NaN if `text` is not a number.
    value: float


class Mark(NamedTuple):
    question: Question
    column_name: str
    verdict: Verdict
    answer: Answer
    correct_value: float
    tolerance: float
    #: The result that follows from the student's earlier answers.
    follow_through_value: float
    #: The step's index in its calculation, and the id of the tensor that it is an entry of.
    step_index: int = -1
    tensor_name: str = ""
    #: For a wrong answer, the known mistakes that reproduce all answers for that tensor.
    mistakes: tuple[str, ...] = ()


BLANK_ANSWER = Answer("", math.nan)


@dataclass
class _CalculationMarker:
    """Marks the answers to one calculation. Each array has one entry per student."""

    calculation: Calculation
    inputs: EntryValues
    answers: EntryValues
    digits: int
    extra_tolerance: float

    def __post_init__(self) -> None:
        self._correct = self.calculation.compute_expected_values(self.inputs, self.digits)
        self._is_correct = self._compare_answers(self._correct)

    def _compare_answers(self, expected: ExpectedValues) -> dict[EntryName, Mask]:
        """Return, by entry, the mask of the students whose answer is within its tolerance."""
        values, tolerances = expected
        with np.errstate(invalid="ignore"):
            return {
                name: abs(answers - values[name]) <= tolerances[name] + self.extra_tolerance
                for name, answers in self.answers.items()
            }

    def _compute_follow_through(self, mistake: InjectedMistake | None) -> ExpectedValues:
        calculation = self.calculation
        return calculation.compute_expected_values(self.inputs, self.digits, self.answers, mistake)

    @cached_property
    def _follow_through(self) -> ExpectedValues:
        return self._compute_follow_through(None)

    @cached_property
    def _is_follow_through(self) -> dict[EntryName, Mask]:
        alternative = self._compute_follow_through(self.calculation.alternative_derivation)
        first, second = map(self._compare_answers, (self._follow_through, alternative))
        return {name: first[name] | second[name] for name in self.answers}

    @cached_property
    def _explanations(self) -> dict[str, list[tuple[str, list[bool]]]]:
        """By tensor id: each mistake's name, and for each student whether it matches."""
        entry_names: dict[str, list[EntryName]] = {}
        for name in self.answers:
            entry_names.setdefault(self.calculation.steps[name].target.tensor.id, []).append(name)
        explanations: dict[str, list[tuple[str, list[bool]]]] = {key: [] for key in entry_names}
        for mistake in self.calculation.injected_mistakes:
            matches = self._compare_answers(self._compute_follow_through(mistake))
            for tensor_id, names in entry_names.items():
                masks = [matches[name] | np.isnan(self.answers[name]) for name in names]
                explanations[tensor_id].append((mistake.mistake_name, np.all(masks, 0).tolist()))
        return explanations

    def mark_entry(
        self, question: Question, column: str, name: EntryName, answer: Answer, student_index: int
    ) -> Mark:
        tensor_id = self.calculation.steps[name].target.tensor.id
        correct = _get_student_value(self._correct.values[name], student_index)
        tolerance = _get_student_value(self._correct.tolerances[name], student_index)
        follow_through = correct
        mistakes: tuple[str, ...] = ()
        verdict = _get_verdict(answer, self._is_correct[name][student_index])
        if verdict != "right" and not math.isnan(answer.value):
            follow_through = _get_student_value(self._follow_through.values[name], student_index)
            if self._is_follow_through[name][student_index]:
                verdict = "follows"
            else:
                explanations = self._explanations[tensor_id]
                matching = (mistake for mistake, mask in explanations if mask[student_index])
                mistakes = tuple(dict.fromkeys(matching))
                if not mistakes and _has_too_few_decimals(answer.value, follow_through):
                    mistakes = ("rounding",)
        step_index = self.calculation.step_indices[name]
        values = correct, tolerance, follow_through
        return Mark(question, column, verdict, answer, *values, step_index, tensor_id, mistakes)


def mark_answers(
    exercise: Exercise,
    questions: Sequence[Question],
    digits: int,
    variants: Sequence[Variant],
    answers: Sequence[Mapping[str, Answer]],
    extra_tolerance: float = 0,
) -> list[list[Mark]]:
    """Return, for each variant, one mark per column."""
    cells = [
        (index, question, column, name, row.get(column, BLANK_ANSWER))
        for index, (variant, row) in enumerate(zip(variants, answers, strict=True))
        for question in questions
        for column, name in question.map_columns(variant.question_instances[question.name]).items()
    ]
    answer_arrays: dict[str, EntryValues] = {
        name: defaultdict(lambda: np.full(len(variants), np.nan)) for name in exercise.calculations
    }
    for index, question, _, entry_name, answer in cells:
        if entry_name is not None:
            answer_arrays[question.calculation_name][entry_name][index] = answer.value
    sampled_values = {
        group: {name: np.array([v.sampled_values[group][name] for v in variants]) for name in names}
        for group, names in variants[0].sampled_values.items()
    }
    markers = {}
    for name, calculation in exercise.calculations.items():
        inputs = select_inputs(name, exercise.fixed_floats, sampled_values)
        arrays = answer_arrays[name]
        markers[name] = _CalculationMarker(calculation, inputs, arrays, digits, extra_tolerance)
    marks: list[list[Mark]] = [[] for _ in variants]
    for index, question, column, entry_name, answer in cells:
        if entry_name is None:
            line_number = variants[index].question_instances[question.name].wrong_line_number
            verdict = _get_verdict(answer, answer.value == line_number)
            mark = Mark(question, column, verdict, answer, line_number, 0, line_number)
        else:
            marker = markers[question.calculation_name]
            mark = marker.mark_entry(question, column, entry_name, answer, index)
        marks[index].append(mark)
    return marks


def _get_verdict(answer: Answer, is_correct: bool) -> Verdict:
    if is_correct:
        return "right"
    return "wrong" if answer.text else "blank"


def _get_student_value(values: Floats, student_index: int) -> float:
    """A value that depends on nothing sampled is a scalar."""
    return float(values[student_index] if values.ndim else values)


def _has_too_few_decimals(answer: float, expected: float) -> bool:
    """Whether `answer` is `expected` rounded too early. An integer is no evidence of that."""
    decimals = next((count for count in range(6) if round(answer, count) == answer), 0)
    return decimals > 0 and abs(answer - expected) <= 0.5 * 10.0**-decimals
