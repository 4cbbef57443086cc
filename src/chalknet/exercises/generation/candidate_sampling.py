"""Sampling of candidate variants that satisfy the constraints on the forward pass.

Rejection sampling of whole networks would take millions of attempts. So only the values that a
violated constraint depends on are resampled: a unit's parameters for the first example, and the
inputs for the other examples.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from sympy import Add

from chalknet.exercises.calculations.calculation import Calculation
from chalknet.exercises.calculations.vectorized_evaluation import EntryValues, list_entry_names
from chalknet.exercises.generation.constraints import (
    Constraint,
    Indices,
    Mask,
    build_forward_constraints,
)
from chalknet.exercises.generation.exercise import NETWORK_CALCULATIONS, Exercise
from chalknet.exercises.generation.questions import Question
from chalknet.exercises.generation.random_keys import Keys, sample_choices
from chalknet.ir.nodes import find_nodes
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.data.examples import Example
from chalknet.model.data.named_values import list_values
from chalknet.model.data.values import ExactArray, Floats
from chalknet.model.layers.equations import EquationLayer
from chalknet.model.model import Model
from chalknet.model.training.losses import LOSSES, LossTerm

MAX_RESAMPLING_ROUNDS = 40
#: The layer sizes of the question on shapes.
SHAPE_QUESTION_SIZES = range(3, 13)
#: By activation, the ends of its range.
_TARGET_VALUES = dict.fromkeys(("sigmoid", "step", "threshold"), (0, 1))
_TARGET_VALUES |= dict.fromkeys(("tanh", "sign"), (-1, 1))


class MagnitudeSet(NamedTuple):
    """The absolute values to sample from. Each occurs with either sign."""

    parameters: Sequence[float]
    inputs: Sequence[float]


class Candidates(NamedTuple):
    """The candidates that satisfy the forward constraints. Arrays have one entry per candidate."""

    #: Their indices among the keys that were tried.
    key_indices: Indices
    #: By calculation name, and under "network" for the parameters.
    sampled_values: dict[str, EntryValues]
    #: By question name, indices into `Question.instances`.
    instance_indices: dict[str, Indices]


def sample_targets(
    model: Model,
    examples: Sequence[Example],
    target: Tensor,
    keys: Keys,
    example_index: int,
    default_choices: Sequence[float],
) -> Floats:
    """Return a column per key: one-hot, labels that the loss expects, or of `default_choices`.

    The targets of `examples` may show which labels a typed loss expects.
    """
    position = model.target_tensors.index(target)
    pairs = zip(model.graph.output_nodes, model.loss_terms, strict=False)
    node, term = next((node, term) for node, term in pairs if term.target == target)
    is_like_output = term.output is not None and target.shape == term.output.shape
    activation = node.function if isinstance(node.layer, EquationLayer) else node.layer.function
    entry_count = len(list_entry_names(target))
    stream = ("y", example_index, position) if position else ("y", example_index)
    if not (is_like_output and activation.is_vector_valued):
        choices = _TARGET_VALUES.get(activation.name) if is_like_output else None
        if term.text not in LOSSES:
            arrays = [list_values(example.y)[position] for example in examples]
            choices = _infer_labels(term, arrays) or choices
        return sample_choices(keys, stream, entry_count, choices or default_choices)
    class_count = int(target.shape[-1])
    classes = sample_choices(keys, stream, entry_count // class_count, range(class_count))
    one_hot = np.equal(np.arange(class_count)[:, None], classes[:, None])
    return np.asarray(one_hot, np.float64).reshape(entry_count, len(keys))


def _infer_labels(term: LossTerm, examples: Sequence[ExactArray]) -> tuple[int, int] | None:
    """Return the labels of a typed loss: 0 and 1 if it has 1 − y, or −1 and 1 if it has 1 − y a."""
    entries = {e for _, value in term.equations for e in find_nodes(value, Entry)}
    targets = [entry for entry in entries if entry.tensor == term.target]
    sums = [total for _, value in term.equations for total in find_nodes(value, Add)]
    if any(total in (1 - y, y - 1) for total in sums for y in targets):
        return 0, 1
    margins = [rest for constant, rest in map(Add.as_coeff_Add, sums) if constant and rest.is_Mul]
    if any(y in margin.args for margin in margins for y in targets):
        return -1, 1
    values = {value for example in examples for value in example.floats.flat}
    return next((labels for labels in ((0, 1), (-1, 1)) if values == {*labels}), None)


class CandidateSampler:
    def __init__(
        self, exercise: Exercise, questions: Sequence[Question], magnitudes: MagnitudeSet
    ) -> None:
        self.exercise = exercise
        self.questions = questions
        self.magnitudes = magnitudes
        model = exercise.model
        self._forward = Calculation(model.equations)
        self._input_names = [name for x in model.input_tensors for name in list_entry_names(x)]
        self._parameter_names = [
            name
            for parameter in model.graph.bound_tensors
            for name in list_entry_names(parameter)
            if name not in exercise.fixed_values
        ]
        self._constraints = list(build_forward_constraints(self._forward))
        self._dependencies = list(map(self._find_nearest_parameters, self._constraints))
        #: By `violation_key`. The most frequent one explains why no candidate passes.
        self.violation_counts: Counter[str] = Counter()

    def sample_candidates(self, keys: Keys) -> Candidates:
        """Sample one candidate per key, and return those that satisfy the constraints."""
        parameters, x, is_valid = self._sample_first_example(keys)
        key_indices = np.arange(len(keys))
        inputs = [x]
        while True:
            key_indices = key_indices[is_valid]
            parameters = parameters[:, is_valid]
            inputs = [x[:, is_valid] for x in inputs]
            if len(inputs) >= len(self.exercise.example_slots):
                break
            x, is_valid = self._sample_next_input(keys[key_indices], parameters, inputs)
            inputs.append(x)
        keys = keys[key_indices]
        values: dict[str, EntryValues] = {
            "network": dict(zip(self._parameter_names, parameters, strict=True)),
            **self._label_examples(keys, inputs),
            **self._sample_structural_values(keys),
        }
        instance_indices = {}
        for question in self.questions:
            choices = range(len(question.instances))
            samples = sample_choices(keys, ("pick", question.name), 1, choices)
            instance_indices[question.name] = samples[0].astype(np.intp)
        return Candidates(key_indices, values, instance_indices)

    def _find_nearest_parameters(self, constraint: Constraint) -> list[int]:
        """Return the indices of the nearest sampled parameters that `constraint` depends on."""
        steps = self._forward.steps
        names = set(constraint.entry_names)
        while names and names.isdisjoint(self._parameter_names):
            names = {each for name in names & steps.keys() for each in steps[name].operand_names}
        return [index for index, name in enumerate(self._parameter_names) if name in names]

    def _find_violations(self, parameters: Floats, x: Floats) -> list[Mask]:
        """Return, for each constraint, the mask of the candidates that violate it."""
        names = (*self._parameter_names, *self._input_names)
        sampled = dict(zip(names, (*parameters, *x), strict=True))
        values = self._forward.evaluate_steps({**self.exercise.fixed_floats, **sampled})
        with np.errstate(all="ignore"):
            masks = [~constraint.is_satisfied(values) for constraint in self._constraints]
        violations = [np.broadcast_to(mask, x.shape[1:]) for mask in masks]
        for constraint, mask in zip(self._constraints, violations, strict=True):
            self.violation_counts[constraint.violation_key] += int(mask.sum())
        return violations

    def _sample_parameters(self, keys: Keys, stream: object) -> Floats:
        choices = add_signs(self.magnitudes.parameters)
        return sample_choices(keys, stream, len(self._parameter_names), choices)

    def _sample_input(self, keys: Keys, stream: object) -> Floats:
        choices = add_signs(self.magnitudes.inputs)
        return sample_choices(keys, stream, len(self._input_names), choices)

    def _sample_first_example(self, keys: Keys) -> tuple[Floats, Floats, Mask]:
        """Return the parameters, an input, and the mask of the valid candidates."""
        parameters = self._sample_parameters(keys, "parameters")
        x = self._sample_input(keys, "input")

        def resample(round_index: int, pending: Indices) -> Mask:
            violations = self._find_violations(parameters[:, pending], x[:, pending])
            parameter_mask = np.zeros((len(self._parameter_names), len(pending)), bool)
            input_mask = np.zeros(len(pending), bool)
            for dependencies, mask in zip(self._dependencies, violations, strict=True):
                parameter_mask[dependencies] |= mask
                # For some inputs no parameters are valid, so every tenth round replaces them.
                if not dependencies or round_index % 10 == 9:
                    input_mask |= mask
            resampled = self._sample_parameters(keys[pending], ("parameters", round_index))
            parameters[:, pending] = np.where(parameter_mask, resampled, parameters[:, pending])
            new_x = self._sample_input(keys[pending], ("input", round_index))
            x[:, pending] = np.where(input_mask, new_x, x[:, pending])
            return np.asarray(np.any(violations, axis=0))

        return parameters, x, _resample_until_valid(len(keys), resample)

    def _sample_next_input(
        self, keys: Keys, parameters: Floats, previous_inputs: list[Floats]
    ) -> tuple[Floats, Mask]:
        """Return an input and its validity. A repeated input would reveal another answer."""
        x = np.zeros_like(previous_inputs[0])

        def resample(round_index: int, pending: Indices) -> Mask:
            new_x = self._sample_input(keys[pending], ("input", len(previous_inputs), round_index))
            x[:, pending] = new_x
            repeats = [(new_x == other[:, pending]).all(axis=0) for other in previous_inputs]
            violations = self._find_violations(parameters[:, pending], new_x)
            return np.asarray(np.any([*repeats, *violations], axis=0))

        return x, _resample_until_valid(len(keys), resample)

    def _label_examples(self, keys: Keys, inputs: list[Floats]) -> dict[str, EntryValues]:
        """Return `inputs` by calculation, with sampled targets where a calculation reads them."""
        exercise, model = self.exercise, self.exercise.model
        values: dict[str, EntryValues] = {}
        for index, (name, example_number) in enumerate(exercise.example_slots):
            entries = values.setdefault(name, {})
            list_names = partial(exercise.list_example_entry_names, example_number=example_number)
            input_names = chain.from_iterable(map(list_names, model.input_tensors))
            entries.update(zip(input_names, inputs[index], strict=True))
            for target in model.target_tensors:
                if exercise.calculations[name].input_entries.keys() & list_names(target):
                    examples, choices = exercise.labelled_examples, self.magnitudes.inputs
                    y = sample_targets(model, examples, target, keys, index, choices)
                    entries.update(zip(list_names(target), y, strict=True))
        return values

    def _sample_structural_values(self, keys: Keys) -> dict[str, EntryValues]:
        values: dict[str, EntryValues] = {}
        for name, calculation in self.exercise.calculations.items():
            if name not in NETWORK_CALCULATIONS:
                entry_names = sorted(calculation.input_entries)
                choices = SHAPE_QUESTION_SIZES if name == "shapes" else add_signs(range(2, 10))
                samples = sample_choices(keys, name, len(entry_names), choices)
                values[name] = dict(zip(entry_names, samples, strict=True))
        return values


def add_signs(magnitudes: Iterable[float]) -> list[float]:
    return [sign * float(magnitude) for magnitude in magnitudes for sign in (1, -1)]


def _resample_until_valid(count: int, resample: Callable[[int, Indices], Mask]) -> Mask:
    """Return the mask of valid candidates. `resample` returns which pending ones are invalid."""
    pending = np.arange(count)
    for round_index in range(MAX_RESAMPLING_ROUNDS):
        if not len(pending):
            break
        pending = pending[resample(round_index, pending)]
    return ~np.isin(np.arange(count), pending)
