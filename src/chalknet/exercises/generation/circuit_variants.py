"""The variants of an exercise on a circuit.

Its few inputs may allow no variant that meets every constraint, least of all if some are fixed. So
each student gets the candidate of theirs with the least penalty, and only a value that is undefined
rules one out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from chalknet import limits
from chalknet.errors import ChalknetError
from chalknet.exercises.calculations.calculation import FLOAT_TOLERANCE
from chalknet.exercises.calculations.vectorized_evaluation import (
    EntryValues,
    compile_expression,
    get_entry_name,
    list_entry_names,
)
from chalknet.exercises.generation.candidate_sampling import add_signs
from chalknet.exercises.generation.circuit_exercise import CircuitExercise
from chalknet.exercises.generation.constraints import (
    MAX_TRAINING_MAGNITUDE,
    MIN_BREAKPOINT_DISTANCE,
    MISTAKE_MARGIN,
    Mask,
)
from chalknet.exercises.generation.questions import build_questions
from chalknet.exercises.generation.random_keys import Keys, derive_key, sample_choices, split_keys
from chalknet.exercises.generation.variants import (
    PILOT_SAMPLE_SIZE,
    Student,
    Variant,
    VariantGenerator,
    validate_seed,
)
from chalknet.model.data.values import Floats
from chalknet.passes.gate_splitting import Operation

_CANDIDATES_PER_STUDENT = 256
_STUDENTS_PER_ROUND = 64
#: Each is used only if it has fewer penalties than those before it, or is the first to give
#: `_MIN_COMBINATIONS`.
_MAGNITUDE_SETS = ((1, 2, 3), (1, 2, 3, 4, 5), tuple(range(1, 10)))
_SMALL_MAGNITUDE_SETS = ((0.5, 1, 1.5, 2, 3), (0.1, 0.2, 0.3, 0.4, 0.5, 1))
_MIN_COMBINATIONS = 5_000
#: A pilot run compares magnitudes by the penalty that this share of the candidates stay within.
_PILOT_QUANTILE = 0.03
#: A mistake that doesn't show costs 1.
_BREAKPOINT_PENALTY, _MAGNITUDE_PENALTY = 100, 5


class CircuitVariantGenerator(VariantGenerator):
    exercise: CircuitExercise

    def __init__(self, exercise: CircuitExercise, digits: int | None = None) -> None:
        self.exercise = exercise
        self.questions = build_questions(exercise)
        self.digits = (
            (4 if "gradients" in exercise.question_names else 3) if digits is None else digits
        )
        limits.WORKSHEET_DECIMALS.enforce(self.digits)
        (self._calculation,) = exercise.calculations.values()
        names = (n for tensor in exercise.model.input_tensors for n in list_entry_names(tensor))
        self._sampled_names = [name for name in names if name not in exercise.fixed_values]
        self._magnitudes = exercise.settings.numbers or self._choose_magnitudes()

    def _choose_magnitudes(self) -> Sequence[float]:
        def has_enough_combinations(magnitudes: Sequence[float]) -> bool:
            return bool((2 * len(magnitudes)) ** len(self._sampled_names) >= _MIN_COMBINATIONS)

        keys = split_keys([self.exercise.fingerprint], range(PILOT_SAMPLE_SIZE))[:, 0]

        def rate_magnitudes(magnitudes: Sequence[float]) -> float:
            penalties = np.sort(
                self._compute_penalties(self._sample_inputs(keys, magnitudes), keys)
            )
            return float(penalties[int(_PILOT_QUANTILE * len(keys))])

        preferred = next(filter(has_enough_combinations, _MAGNITUDE_SETS), _MAGNITUDE_SETS[-1])
        return min((preferred, *_SMALL_MAGNITUDE_SETS), key=rate_magnitudes)

    def _sample_inputs(self, keys: Keys, magnitudes: Sequence[float]) -> EntryValues:
        samples = sample_choices(keys, "input", len(self._sampled_names), add_signs(magnitudes))
        return dict(zip(self._sampled_names, samples, strict=True))

    def _compute_penalties(self, sampled: EntryValues, keys: Keys) -> Floats:
        inputs = self.exercise.fixed_floats | sampled
        values = self._calculation.evaluate_steps(inputs)
        penalties = np.zeros(len(keys))
        with np.errstate(all="ignore"):
            for weight, is_violated in self._check_constraints(inputs, values):
                penalties += np.where(is_violated, weight, 0)
        return penalties

    def _check_constraints(
        self, inputs: EntryValues, values: EntryValues
    ) -> Iterator[tuple[float, Mask]]:
        """Yield each constraint's penalty, and which candidates violate it."""
        circuit, calculation = self.exercise.circuit, self._calculation
        for name in calculation.steps:
            magnitude = abs(values[name])
            yield np.inf, ~np.isfinite(magnitude)
            # The further a number is out of range, the larger its penalty.
            for factor in (1, 10, 1000):
                is_tiny = (magnitude > FLOAT_TOLERANCE) & (
                    magnitude * factor < 50 * 10.0**-self.digits
                )
                yield _MAGNITUDE_PENALTY, is_tiny | (magnitude > factor * MAX_TRAINING_MAGNITUDE)
        for gate in circuit.gates:
            for margin in circuit.list_breakpoint_margins(gate):
                distance = abs(compile_expression(margin)(values))
                yield _BREAKPOINT_PENALTY, distance < MIN_BREAKPOINT_DISTANCE
            if gate.operation in (Operation.ADD, Operation.SUBTRACT):
                # A sum of zero would make the following lines trivial.
                yield _MAGNITUDE_PENALTY, abs(values[get_entry_name(gate.output)]) < FLOAT_TOLERANCE
        tolerances = calculation.compute_expected_values(inputs, self.digits).tolerances
        for mistake in calculation.injected_mistakes:
            for name, step in mistake.steps.items():
                distance = abs(step.formula(values) - values[name])
                yield 1, distance <= MISTAKE_MARGIN * tolerances[name]

    def generate_variants(self, students: Sequence[Student], seed: int = 0) -> list[Variant]:
        validate_seed(seed)
        starts = range(0, len(students), _STUDENTS_PER_ROUND)
        groups = (students[start : start + _STUDENTS_PER_ROUND] for start in starts)
        return [variant for group in groups for variant in self._select_variants(group, seed)]

    def _select_variants(self, students: Sequence[Student], seed: int) -> Iterator[Variant]:
        student_keys = [derive_key(seed, self.exercise.fingerprint, each.id) for each in students]
        keys = split_keys(student_keys, range(_CANDIDATES_PER_STUDENT)).T.ravel()
        sampled = self._sample_inputs(keys, self._magnitudes)
        penalties = self._compute_penalties(sampled, keys).reshape(len(students), -1)
        instances = {question.name: question.instances[0] for question in self.questions}
        for number, (student, row) in enumerate(zip(students, penalties, strict=True)):
            if np.isinf(row.min()):
                raise ChalknetError(
                    "no numbers were found at which every gate and its derivative is defined. "
                    "Fix some inputs with --value, or give other --numbers."
                )
            index = number * _CANDIDATES_PER_STUDENT + int(row.argmin())
            values = {name: array.item(index) for name, array in sampled.items()}
            yield Variant(student, {"network": {}, "forward": values}, instances)
