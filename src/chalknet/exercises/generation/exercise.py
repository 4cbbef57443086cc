"""An exercise: an architecture and the questions on it, before any value is sampled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TypeVar

import numpy as np
from attrs import evolve

from chalknet import limits
from chalknet.errors import ChalknetError, build_unknown_name_error, quote_value
from chalknet.exercises.calculations.calculation import Calculation
from chalknet.exercises.calculations.mistakes import GRAPH_MISTAKE_INJECTORS
from chalknet.exercises.calculations.structural_calculations import (
    build_coefficient_calculation,
    build_shape_calculation,
)
from chalknet.exercises.calculations.vectorized_evaluation import (
    EntryName,
    EntryValues,
    list_entry_names,
)
from chalknet.exercises.generation.random_keys import derive_key
from chalknet.ir.axes import Axis
from chalknet.ir.equations import Equations, eliminate_dead_code
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.data.values import parse_positive, to_fraction
from chalknet.model.layers.equations import EquationLayer
from chalknet.model.model import Model
from chalknet.model.node import Node
from chalknet.model.structure import is_dense
from chalknet.model.topology import Topology
from chalknet.model.training.losses import COST, LOSS, LOSSES
from chalknet.passes.batch import batch_equations
from chalknet.passes.differentiation.training import TrainingEquations, derive_updates
from chalknet.passes.unroll import count_equation_terms
from chalknet.typesetting.notations.notation import Notation

#: In their order on a sheet.
QUESTION_NAMES = (
    "shapes", "neuron", "stack", "forward", "batch", "loss", "gradients", "update", "blanks",
    "wrong-line",
)  # fmt: skip
TRAINING_QUESTIONS = ("loss", "gradients", "update")
#: The questions that print a calculation line by line.
_PRINTED_CALCULATIONS = ("blanks", "wrong-line")
#: The calculations that evaluate the sheet's network, each on separate inputs.
NETWORK_CALCULATIONS = ("forward", "batch", *_PRINTED_CALCULATIONS)
#: Their large gradients call for a small learning rate.
_UNBOUNDED_ACTIVATIONS = ("identity", "relu", "leaky_relu", "elu", "gelu", "silu", "softplus")

T = TypeVar("T")


@dataclass(frozen=True)
class ExerciseSettings:
    """The options of `chalknet worksheet` that define an exercise. Worksheets store the names."""

    #: Names, or a comma-separated string of them. Normalized to a tuple.
    questions: Sequence[str] = ()
    #: Adds training to the default questions, and to the lines of blanks and wrong-line.
    backward: bool = False
    batch_size: int = 2
    #: The magnitudes to sample from; by default, the first of `MAGNITUDE_SETS` that works.
    numbers: Sequence[float] = ()
    #: Whether the network's existing parameter values are kept.
    keep: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "questions", self._parse_questions())
        object.__setattr__(self, "numbers", self._parse_magnitudes())
        if self.batch_size < 2:
            raise ChalknetError(f"--batch-size is {quote_value(self.batch_size)}. Give 2 or more.")
        limits.WORKSHEET_BATCH_SIZE.enforce(self.batch_size)

    def _parse_questions(self) -> tuple[str, ...]:
        names = [name.strip().lower() for name in _split_list(self.questions)]
        for name in names:
            if name not in (*QUESTION_NAMES, "all"):
                raise build_unknown_name_error("question", name, [*QUESTION_NAMES, "all"])
        if not names:
            return ("forward", *TRAINING_QUESTIONS) if self.backward else ("forward",)
        return tuple(name for name in QUESTION_NAMES if name in names or "all" in names)

    def _parse_magnitudes(self) -> tuple[float, ...]:
        items = _split_list(self.numbers)
        magnitudes = sorted({to_fraction(parse_positive(n, "numbers")) for n in items})
        for magnitude in magnitudes:
            if (100 * magnitude).denominator > 1 or magnitude > 100:
                raise ChalknetError(
                    f"--numbers includes {float(magnitude):g}. Give values up to 100, with at most "
                    "two decimals."
                )
        return tuple(map(float, magnitudes))


def _split_list(items: Sequence[T]) -> Sequence[T | str]:
    return [part for part in items.split(",") if part.strip()] if isinstance(items, str) else items


class Exercise:
    def __init__(self, model: Model, settings: ExerciseSettings, notation: Notation) -> None:
        require_sampleable_inputs(model)
        if not model.parameters:
            raise ChalknetError("the network has no parameters to draw. Add a dense layer.")
        limits.WORKSHEET_TERMS.enforce(sum(map(count_equation_terms, model.equations)))
        self.settings = settings
        #: The network's own examples, whose targets show what its loss expects.
        self.labelled_examples = model.labelled_examples
        self.question_names = names = settings.questions
        self.model = evolve(model if settings.keep else _remove_values(model), examples=())
        if "update" in names or (settings.backward and {*_PRINTED_CALCULATIONS} & {*names}):
            if not model.trainable_parameters:
                raise ChalknetError("every parameter is frozen, so there is no update to ask for.")
            self.model = evolve(self.model, learning_rate=_choose_learning_rate(model))
        self.notation = notation
        # An absorbed bias can't stay frozen while its weights change, or be part of a kernel. The
        # stored worksheets of networks with skip connections have separate bias columns too.
        can_absorb = not model.frozen and Topology(model).is_dense_chain
        if notation.absorbed and not can_absorb:
            self.notation = replace(notation, absorbed=False, matrix="W")
        self.batch_axis = Axis("m", settings.batch_size, "example")

    @property
    def focus_node(self) -> Node:
        """The layer that the questions neuron and stack are about."""
        if node := next(filter(is_dense, self.model.nodes), None):
            return node
        raise ChalknetError("neuron and stack ask about a dense layer on a vector. Leave them out.")

    @property
    def has_typed_equations(self) -> bool:
        has_typed_loss = any(term.text not in LOSSES for term in self.model.loss_terms)
        return has_typed_loss or any(isinstance(each, EquationLayer) for each in self.model.layers)

    @property
    def is_typed_or_graph(self) -> bool:
        layers = self.model.layers
        return self.has_typed_equations or any(layer.inputs or layer.tied_to for layer in layers)

    @cached_property
    def training_equations(self) -> TrainingEquations:
        return TrainingEquations.for_model(self.model)

    def get_calculation_name(self, question_name: str) -> str:
        """Training questions continue the batch if there is one, or else the forward pass."""
        if question_name not in TRAINING_QUESTIONS:
            return question_name
        return "batch" if "batch" in self.question_names else "forward"

    def get_result_tensors(self, question_name: str) -> list[Tensor]:
        """Return the final results, unbatched, of a question that evaluates the network."""
        model = self.model
        if question_name in TRAINING_QUESTIONS:
            return list_training_results(model, "batch" in self.question_names)[question_name]
        if question_name in _PRINTED_CALCULATIONS and self.settings.backward:
            return [LOSS, model.trainable_parameters[0].derive_tensor(Role.UPDATED)]
        return list(model.output_tensors)

    def build_equations(self, calculation_name: str) -> Equations:
        """Return the index equations of one of `NETWORK_CALCULATIONS`, for one example."""
        results = [
            tensor
            for name in self.question_names
            if self.get_calculation_name(name) == calculation_name
            for tensor in self.get_result_tensors(name)
        ]
        roles = {tensor.role for tensor in results}
        equations = self.model.equations
        if roles & {Role.LOSS, Role.COST}:
            equations += self.training_equations.costs
        if roles & {Role.GRADIENT, Role.UPDATED}:
            equations += self.training_equations.backward
            equations += derive_updates(self.model.trainable_parameters)
        # Derivatives and logarithms are printed in terms of the output, so it is always kept.
        return eliminate_dead_code(
            equations, [t.id for t in (*results, *self.model.output_tensors)]
        )

    @cached_property
    def calculations(self) -> dict[str, Calculation]:
        names = dict.fromkeys(map(self.get_calculation_name, self.question_names))
        return {name: self._build_calculation(name) for name in names}

    @cached_property
    def computed_roles(self) -> set[Role]:
        return {e.tensor.role for each in self.calculations.values() for e in each.equations}

    def _build_calculation(self, name: str) -> Calculation:
        if name == "shapes":
            return build_shape_calculation(self.model, self.notation.absorbed)
        if name not in NETWORK_CALCULATIONS:
            return build_coefficient_calculation(self.focus_node)
        equations = self.build_equations(name)
        if name == "batch":
            equations = batch_equations(equations, self.batch_axis)
        if self.is_typed_or_graph:
            return Calculation(equations, injectors=GRAPH_MISTAKE_INJECTORS)
        return Calculation(equations)

    @cached_property
    def example_slots(self) -> list[tuple[str, int]]:
        """For each example of a variant: its calculation, and its number in the batch or 0."""
        slots = []
        for name in self.calculations:
            if name == "batch":
                slots += [(name, number) for number in range(1, self.settings.batch_size + 1)]
            elif name in NETWORK_CALCULATIONS:
                slots.append((name, 0))
        return slots

    def list_example_entry_names(self, tensor: Tensor, example_number: int) -> list[EntryName]:
        """Return one example's entries of the input or target. `example_number` 0 is unbatched."""
        names = list_entry_names(tensor)
        if not example_number:
            return names
        batch_names = list_entry_names(tensor.with_leading_axis(self.batch_axis))
        return batch_names[(example_number - 1) * len(names) : example_number * len(names)]

    @cached_property
    def fixed_values(self) -> dict[EntryName, Fraction]:
        """The exact values that all variants share."""
        model = self.model
        values: dict[EntryName, Fraction] = {}
        for tensor, array in {**model.parameters, **model.constants}.items():
            if array is not None:
                values.update(zip(list_entry_names(tensor), array.to_fractions().flat, strict=True))
        hyperparameters = {"rate": model.learning_rate, "decay": model.weight_decay}
        return values | {name: to_fraction(v) for name, v in hyperparameters.items() if v}

    @cached_property
    def fixed_floats(self) -> EntryValues:
        return {name: np.array(float(value)) for name, value in self.fixed_values.items()}

    @cached_property
    def fingerprint(self) -> int:
        """A hash that seeds the variants. It ignores titles, names and the notation."""
        model = self.model
        layers = []
        for node in model.nodes:
            shapes = [tensor.shape for tensor in node.parameters]
            layers.append((node.layer.type, node.output.shape, node.layer.function.text, shapes))
        settings = asdict(self.settings)
        shapes = [tensor.shape for tensor in model.input_tensors]
        return derive_key(*shapes, layers, model.loss_name, settings, self.fixed_values)


def list_training_results(model: Model, is_batched: bool) -> dict[str, list[Tensor]]:
    """Return the unbatched final results of each of `TRAINING_QUESTIONS`."""
    return {
        "loss": [COST if is_batched or model.weight_decay else LOSS],
        "gradients": [tensor.derive_tensor(Role.GRADIENT) for tensor in model.parameters],
        "update": [tensor.derive_tensor(Role.UPDATED) for tensor in model.trainable_parameters],
    }


def require_sampleable_inputs(model: Model) -> None:
    """Raise unless all sizes are numbers and the inputs are real values."""
    if not model.has_numeric_sizes:
        raise ChalknetError("a size is a letter, so no numbers can be drawn. Give a number.")
    if any(map(model.get_vocabulary_size, model.input_tensors)):
        raise ChalknetError(
            "token ids can't be drawn. Leave out the embedding, and give inputs as "
            "[steps, features]."
        )


def _choose_learning_rate(model: Model) -> float | Fraction:
    names = (node.layer.function.name for node in model.nodes if node.parameters)
    is_unbounded = any(name.startswith(_UNBOUNDED_ACTIVATIONS) for name in names)
    return model.learning_rate or (0.1 if is_unbounded else 0.5)


def _remove_values(model: Model) -> Model:
    layers = tuple(layer.without_values() for layer in model.layers)
    return evolve(model, layers=layers, dtype=None, input_scaling=None, output_scaling=None)
