"""An exercise on a computational graph: the value and the gradient on each wire of its circuit."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property

from attrs import evolve

from chalknet import limits
from chalknet.errors import ChalknetError
from chalknet.exercises.calculations.calculation import Calculation
from chalknet.exercises.calculations.circuit_calculation import CircuitCalculation
from chalknet.exercises.calculations.vectorized_evaluation import EntryName, list_entry_names
from chalknet.exercises.generation.exercise import Exercise, ExerciseSettings
from chalknet.exercises.generation.random_keys import derive_key
from chalknet.ir.tensors import Entry
from chalknet.model.computational_graph import require_scalar_result
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.passes.circuit import build_circuit
from chalknet.typesetting.notations.notation import Notation

CIRCUIT_QUESTIONS = ("forward", "gradients")


class CircuitExercise(Exercise):
    """`values` has the inputs that are the same on every sheet, by name."""

    def __init__(
        self,
        model: Model,
        settings: ExerciseSettings,
        notation: Notation,
        values: Mapping[str, ExactArray],
    ) -> None:
        require_scalar_result(model)
        circuit = build_circuit(evolve(model, examples=()))
        if not circuit:
            limit = limits.CIRCUIT_GATES
            raise ChalknetError(f"the circuit has more than {limit.maximum} gates. {limit.remedy}")
        self.circuit = circuit
        self.model = circuit.model
        self.settings = settings
        self.notation = notation
        self.values = values
        self.question_names = [name for name in settings.questions if name in CIRCUIT_QUESTIONS]
        shorthands = (ExerciseSettings(backward=True), ExerciseSettings("all"))
        if settings.questions not in (
            tuple(self.question_names),
            *(s.questions for s in shorthands),
        ):
            raise ChalknetError(
                "a computational graph has only the questions forward and gradients. "
                "Leave out the others."
            )

    def _build_calculation(self, name: str) -> Calculation:
        return CircuitCalculation(self.circuit, "gradients" in self.question_names)

    def list_asked_entries(self, question_name: str) -> dict[str, Entry]:
        """Return a question's answers by their column names, in the order of the calculation."""
        circuit = self.circuit
        labels = {}
        for wire, (name, subscripts, branch) in circuit.names.items():
            suffixes = [*map(str, subscripts), *([f"branch{branch}"] if branch else [])]
            labels[wire] = "_".join([name, *suffixes])
        if question_name == "forward":
            pairs = [(labels[gate.output], gate.output) for gate in circuit.gates]
        else:
            wires = {gradient: wire for wire, gradient in circuit.gradients.items()}
            targets = (equation.target for equation in circuit.backward[1:])
            pairs = [("d" + labels[wires[t]], t) for t in targets if t in wires]
        entries: dict[str, Entry] = {}
        for label, entry in pairs:
            # A table's headers are compared without case, but x and X are two inputs.
            while label.lower() in map(str.lower, entries):
                label += "_2"
            entries[label] = entry
        return entries

    @cached_property
    def fixed_values(self) -> dict[EntryName, Fraction]:
        values: dict[EntryName, Fraction] = {}
        for name, array in self.values.items():
            entry_names = list_entry_names(self.model.input_tensors_by_name[name])
            values.update(zip(entry_names, array.to_fractions().flat, strict=True))
        return values

    @cached_property
    def fingerprint(self) -> int:
        operations = [gate.operation for gate in self.circuit.gates]
        shapes = [tensor.shape for tensor in self.model.input_tensors]
        return derive_key(shapes, operations, self.question_names, self.fixed_values)
