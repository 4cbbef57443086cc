"""One variant per student, as a function of the seed, the exercise and the student's id."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from chalknet import limits
from chalknet.errors import ChalknetError, format_count, quote_value
from chalknet.exercises.calculations.vectorized_evaluation import EntryName
from chalknet.exercises.generation.candidate_sampling import CandidateSampler, MagnitudeSet
from chalknet.exercises.generation.constraints import (
    Mask,
    MistakeDeviation,
    build_training_constraints,
    compute_mistake_deviations,
)
from chalknet.exercises.generation.exercise import NETWORK_CALCULATIONS, Exercise
from chalknet.exercises.generation.questions import (
    QuestionInstance,
    build_questions,
    list_column_names,
)
from chalknet.exercises.generation.random_keys import Keys, derive_key, split_keys
from chalknet.exercises.wording import load_worksheet_wording
from chalknet.ir.roles import Role

#: Tried in order, until enough candidates satisfy the constraints.
MAGNITUDE_SETS = (
    MagnitudeSet((1, 2, 3), (1, 2, 3)),
    MagnitudeSet((1, 2), (1, 2, 3)),
    MagnitudeSet((0.5, 1), (1, 2)),
    MagnitudeSet((0.1, 0.2, 0.5), (1, 2)),
)
#: The candidates in a pilot run, and how many of them should pass, and must pass.
PILOT_SAMPLE_SIZE, TARGET_PILOT_PASSES, MIN_PILOT_PASSES = 2_000, 24, 8
MAX_EXTRA_DECIMALS = 2
#: With fewer, more than a tenth of the students would share a variant.
MIN_VARIANTS_PER_STUDENT = 10
_MAX_CANDIDATES_PER_ROUND = 20_000

T = TypeVar("T")


class Student(NamedTuple):
    id: str
    name: str = ""


class Variant(NamedTuple):
    student: Student
    #: By calculation name, and under "network" for the parameters.
    sampled_values: dict[str, dict[EntryName, float]]
    #: By question name.
    question_instances: dict[str, QuestionInstance]


def select_inputs(
    calculation_name: str,
    fixed: Mapping[EntryName, T],
    sampled: Mapping[str, Mapping[EntryName, T]],
) -> dict[EntryName, T]:
    """Return the values that a calculation reads, from those that are `fixed` or `sampled`."""
    if calculation_name not in NETWORK_CALCULATIONS:
        return dict(sampled[calculation_name])
    return {**fixed, **sampled["network"], **sampled[calculation_name]}


def validate_seed(seed: int) -> None:
    if seed < 0:
        raise ChalknetError(f"the seed is {quote_value(seed)}. Give a whole number from 0.")


def find_duplicate_variants(variants: Iterable[Variant]) -> list[list[Student]]:
    """Return the groups of students whose sheets have the same values."""
    students: dict[tuple[float, ...], list[Student]] = {}
    for variant in variants:
        printed = dict(variant.sampled_values)
        if printed.keys().isdisjoint(NETWORK_CALCULATIONS):
            del printed["network"]
        key = tuple(value for values in printed.values() for value in values.values())
        students.setdefault(key, []).append(variant.student)
    return [group for group in students.values() if len(group) > 1]


class _CandidatePool:
    """Sampled candidates with their correct values, to filter by the remaining constraints."""

    def __init__(self, sampler: CandidateSampler, keys: Keys) -> None:
        self._exercise = sampler.exercise
        self._questions = sampler.questions
        self.key_indices, self._values, self._instance_indices = sampler.sample_candidates(keys)
        self._inputs = {
            name: select_inputs(name, self._exercise.fixed_floats, self._values)
            for name in self._exercise.calculations
        }
        self._correct = {
            name: calculation.evaluate_steps(self._inputs[name])
            for name, calculation in self._exercise.calculations.items()
        }

    def _compute_deviations(self) -> Iterator[tuple[str, MistakeDeviation]]:
        """Yield each deviation with its calculation's name, in the same order for any pool."""
        for name, correct in self._correct.items():
            questions = [
                (question, self._instance_indices[question.name])
                for question in self._questions
                if question.calculation_name == name
            ]
            for deviation in compute_mistake_deviations(self._exercise, name, questions, correct):
                yield name, deviation

    def find_effective_deviations(self) -> list[bool]:
        """Return, for each deviation, whether its mistake changes an answer of any candidate."""
        with np.errstate(all="ignore"):
            deviations = self._compute_deviations()
            return [name == "wrong-line" or each.is_nonzero() for name, each in deviations]

    def _check_constraints(
        self, digits: int, effective: list[bool], is_strict: bool
    ) -> Iterator[tuple[str, Mask]]:
        """Yield each constraint's violation key or mistake name, and which candidates pass it."""
        tolerances = {}
        for name, calculation in self._exercise.calculations.items():
            for constraint in build_training_constraints(calculation, digits, is_strict):
                yield constraint.violation_key, constraint.is_satisfied(self._correct[name])
            expected = calculation.compute_expected_values(self._inputs[name], digits)
            tolerances[name] = expected.tolerances
        for (name, each), is_effective in zip(self._compute_deviations(), effective, strict=True):
            if is_effective:
                each = each if is_strict or name == "wrong-line" else each.restrict_to_affected()
                yield each.injected_mistake.mistake_name, each.is_detectable(tolerances[name])

    def select_valid(
        self, digits: int, effective: list[bool], is_strict: bool
    ) -> tuple[list[int], Counter[str]]:
        """Return the indices of the valid candidates, and the violation counts by key."""
        is_valid = np.ones(len(self.key_indices), bool)
        violations: Counter[str] = Counter()
        with np.errstate(all="ignore"):
            for key, is_satisfied in self._check_constraints(digits, effective, is_strict):
                is_valid &= is_satisfied
                violations[key] = max(violations[key], int(np.count_nonzero(~is_satisfied)))
        return np.flatnonzero(is_valid).tolist(), violations

    def build_variant(self, student: Student, index: int) -> Variant:
        sampled_values = {
            group: {name: array.item(index) for name, array in values.items()}
            for group, values in self._values.items()
        }
        instances = {
            question.name: question.instances[self._instance_indices[question.name][index]]
            for question in self._questions
        }
        return Variant(student, sampled_values, instances)


class _PilotResult(NamedTuple):
    sampler: CandidateSampler
    digits: int
    effective_deviations: list[bool]
    valid_variants: list[Variant]


class VariantGenerator:
    """A pilot run, independent of the seed and the students, chooses magnitudes and decimals."""

    def __init__(self, exercise: Exercise, digits: int | None = None) -> None:
        self.exercise = exercise
        self.questions = build_questions(exercise)
        limits.WORKSHEET_ANSWERS.enforce(len(list_column_names(self.questions)))
        if digits is None:
            digits = 4 if Role.GRADIENT in exercise.computed_roles else 3
        limits.WORKSHEET_DECIMALS.enforce(digits)
        #: Whether every gradient must be nonzero, and every mistake must show, on every sheet.
        self._is_strict = True
        try:
            self._pilot = self._run_pilot(digits)
        except ChalknetError:
            # Typed cases exclude each other, and the gradients of a graph's paths may cancel.
            if not exercise.is_typed_or_graph:
                raise
            self._is_strict = False
            self._pilot = self._run_pilot(digits)
        self.digits = self._pilot.digits

    def _run_pilot(self, min_digits: int) -> _PilotResult:
        requested = self.exercise.settings.numbers
        keys = split_keys([self.exercise.fingerprint], range(PILOT_SAMPLE_SIZE))[:, 0]
        results = []
        violation_key = ""
        for magnitudes in [MagnitudeSet(requested, requested)] if requested else MAGNITUDE_SETS:
            sampler = CandidateSampler(self.exercise, self.questions, magnitudes)
            pool = _CandidatePool(sampler, keys)
            if len(pool.key_indices) < MIN_PILOT_PASSES:
                violation_key = violation_key or sampler.violation_counts.most_common(1)[0][0]
                continue
            effective = pool.find_effective_deviations()
            for digits in range(min_digits, min_digits + MAX_EXTRA_DECIMALS + 1):
                indices, violations = pool.select_valid(digits, effective, self._is_strict)
                variants = [pool.build_variant(Student(""), index) for index in indices]
                results.append(_PilotResult(sampler, digits, effective, variants))
                if len(variants) >= TARGET_PILOT_PASSES:
                    return results[-1]
                violation_key = max(violations, key=violations.__getitem__, default=violation_key)
        best = max(results, key=lambda result: len(result.valid_variants), default=None)
        if best is None or len(best.valid_variants) < MIN_PILOT_PASSES:
            raise _build_unsatisfiable_error(self.exercise, violation_key)
        return best

    @property
    def estimated_variant_count(self) -> float:
        """The number of distinct variants, estimated from the collisions in the pilot run."""
        sample = self._pilot.valid_variants
        collisions = sum(math.comb(len(group), 2) for group in find_duplicate_variants(sample))
        return math.comb(len(sample), 2) / collisions if collisions else math.inf

    def generate_variants(self, students: Sequence[Student], seed: int = 0) -> list[Variant]:
        """Return, for each student, the first valid candidate of that student's key stream."""
        validate_seed(seed)
        variant_count = self.estimated_variant_count if len(students) > 1 else math.inf
        if variant_count < MIN_VARIANTS_PER_STUDENT * len(students):
            raise ChalknetError(
                f"this exercise has only about {format_count(round(variant_count), 'variant')}, "
                f"too few for {format_count(len(students), 'student')}. Use a larger network, more "
                "questions, or more numbers, such as --numbers 0.5,1,2,3,4."
            )
        pilot, fingerprint = self._pilot, self.exercise.fingerprint
        keys = np.array([derive_key(seed, fingerprint, each.id) for each in students], np.uint64)
        mean_attempts = math.ceil(PILOT_SAMPLE_SIZE / len(pilot.valid_variants))
        attempts = 0
        variants: dict[int, Variant] = {}
        while pending := [index for index in range(len(students)) if index not in variants]:
            if attempts > 200 * mean_attempts:
                student_id = students[pending[0]].id
                raise ChalknetError(f"no variant was found for {student_id}. Try another --seed.")
            round_size = max(2 * mean_attempts, 2_000 // len(pending))
            round_size = max(1, min(round_size, _MAX_CANDIDATES_PER_ROUND // len(pending)))
            round_keys = split_keys(keys[pending], range(attempts, attempts + round_size))
            attempts += round_size
            pool = _CandidatePool(pilot.sampler, round_keys.ravel())
            valid_indices, _ = pool.select_valid(
                pilot.digits, pilot.effective_deviations, self._is_strict
            )
            for index in valid_indices:
                student_index = pending[pool.key_indices[index] % len(pending)]
                if student_index not in variants:
                    variants[student_index] = pool.build_variant(students[student_index], index)
        return [variants[index] for index in range(len(students))]


def _build_unsatisfiable_error(exercise: Exercise, violation_key: str) -> ChalknetError:
    wording = load_worksheet_wording()
    if f"faults.{violation_key}" in wording.phrases:
        cause = wording.text(f"faults.{violation_key}")
    else:
        cause = wording.text("faults.mistake", mistake=wording.text(f"mistakes.{violation_key}"))
    rate_hint = "a larger --learning-rate, " if "update" in exercise.question_names else ""
    return ChalknetError(
        f"no friendly numbers were found for this exercise: {cause}. Use a smaller network, "
        f"other activations, fewer questions, {rate_hint}or other --numbers."
    )
