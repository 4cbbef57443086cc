"""The equations and the numbers that give a display's symbols their values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

import numpy as np

from chalknet.export.readback.legends import LegendBuilder
from chalknet.interpreter.arbitrary_precision import to_float
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor, TensorKind
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.rounded_evaluation import RoundedEvaluation
from chalknet.model.layers.pooling import MaxPool
from chalknet.model.layers.windows import WindowAxis
from chalknet.model.node import Node
from chalknet.passes.textbook.general_layer import LAYER, derive_general_backward
from chalknet.typesetting.layout.boxes import EntryBox
from chalknet.verification.readback.instances import Definitions, Instance, WorkedValues
from chalknet.verification.readback.sizes import InstanceSizes
from chalknet.verification.readback.statements import DisplayContext, WorkedExample

_TRAINING_ROLES = (Role.GRADIENT, Role.UPDATED, Role.LOSS, Role.COST, Role.TARGET, Role.ARGMAX)


class ContextBuilder:
    def __init__(self, lesson: Lesson) -> None:
        self._lesson = lesson
        self._legends = LegendBuilder(lesson)
        self._examples: dict[RoundedEvaluation, WorkedExample] = {}

    def build_context(self, section: str, entry_boxes: Sequence[EntryBox]) -> DisplayContext:
        lesson = self._lesson
        if lesson.model.has_circuit:
            from chalknet.export.readback.circuits import build_circuit_context

            if context := build_circuit_context(lesson, self._legends.build_legend(())):
                return context
        legend = self._legends.build_legend(entry_boxes)
        legend.poolings = self._poolings
        if section == "composition":
            legend.functions |= self._legends.name_layer_functions()
        is_definition = not any(name.tensor.axes for name in legend.tensors)
        if is_definition and section in ("activations", "slopes", "formula", "hessian"):
            legend.tensors = []
            legend.variables = (lesson.notation.before, lesson.notation.after)
        origins = [box.origin for box in entry_boxes if box.origin]
        tensors = {box.entry.tensor for box in entry_boxes}
        node = next((origin.symbols.isolated_node for origin in origins), None)
        sources = {getattr(origin.get_number, "__self__", None) for origin in origins}
        evaluations = [source for source in sources if isinstance(source, RoundedEvaluation)]
        has_numbers = section == "boundary" or any(box.is_number for box in entry_boxes)
        legend.numbered_tensors = list({box.entry.tensor for box in entry_boxes if box.is_number})
        return DisplayContext(
            legend,
            self._select_definitions(section, tensors, node),
            list(map(self._get_worked_example, evaluations)),
            self._build_stored_values(entry_boxes) if has_numbers and not evaluations else None,
            ends_with_condition=section == "boundary",
        )

    def _build_stored_values(self, entry_boxes: Sequence[EntryBox]) -> Instance:
        """Return the network's own parameters, as far rounded as the display's, on any input."""
        model = self._lesson.model
        fixed = {name: np.array(a.floats, float) for name, a in model.get_known_values().items()}
        for box in entry_boxes:
            if box.is_number and box.origin:
                entry = box.entry.resolve_padding()
                is_stored = isinstance(entry, Entry) and entry.tensor.id in fixed
                if is_stored and all(subscript.is_Integer for subscript in entry.subscripts):
                    number = box.origin.get_number(box.entry)
                    fixed[entry.tensor.id][entry.offsets] = to_float(number.value)
        return Instance(Definitions(model.equations, InstanceSizes(())), fixed=fixed)

    @cached_property
    def _poolings(self) -> dict[int, Sequence[WindowAxis]]:
        return {
            node.number: node.layer.build_window(node.input, node.number).window_axes
            for node in self._lesson.model.nodes
            if isinstance(node.layer, MaxPool)
        }

    def _get_worked_example(self, evaluation: RoundedEvaluation) -> WorkedExample:
        if evaluation not in self._examples:
            numbers = evaluation.printed_numbers.items()
            rounded = {entry: n.value for entry, n in numbers if isinstance(entry, Entry)}
            self._examples[evaluation] = WorkedExample(
                WorkedValues(evaluation.true_values, self._lesson.model.equations),
                WorkedValues(evaluation.true_values, self._lesson.model.equations, rounded),
                2 * 10.0 ** (1 - evaluation.decimals),
            )
        return self._examples[evaluation]

    def _select_definitions(
        self, section: str, tensors: set[Tensor], node: Node | None
    ) -> Definitions:
        lesson, model = self._lesson, self._lesson.model
        notation = lesson.notation
        if node:
            return self._define(node.equations, lambda: _append_output_copy(node.equations))
        if not all(isinstance(tensor.layer, int | None) for tensor in tensors):
            if any(tensor.role is Role.GRADIENT for tensor in tensors):
                equations, _ = derive_general_backward(model, LAYER + 1 - notation.first_after)
            else:
                equations = lesson.build_general_dense_forms(notation.first_weight).source
            return self._define(equations, lambda: equations)
        if section == "collapse":
            from chalknet.passes.textbook.closed_form import (
                find_collapsible_layers,
                remove_activation,
            )

            pair = find_collapsible_layers(model)
            assert pair is not None
            return self._define(section, lambda: remove_activation(*pair))
        if not any(tensor.role in _TRAINING_ROLES for tensor in tensors):
            return self._define("forward", lambda: model.equations)
        training = lesson.training
        if section == "loss-gradient":  # The derivatives of the loss alone, not through a layer.
            definitions = self._define(section, lambda: training.costs)
        else:
            definitions = self._define("training", lambda: (*model.equations, *training.costs))
        terms = (term for term in model.loss_terms if term.needs_distribution)
        definitions.distributions = {term.target.id for term in terms if term.target}
        if training.is_perceptron:
            definitions.derive_backward = lambda: training.backward
        return definitions

    def _define(self, key: Hashable, build_equations: Callable[[], Equations]) -> Definitions:
        """All documents on one model share the definitions, and the values computed from them."""
        cache: dict[Hashable, Definitions] = self._lesson.model.pass_cache.setdefault(
            Definitions, {}
        )
        if key not in cache:
            equations = build_equations()
            cache[key] = Definitions(equations, InstanceSizes(equations))
        return cache[key]


def _append_output_copy(equations: Equations) -> Equations:
    """A state's gradient from later layers belongs to a copy, apart from that of the next step."""
    output = equations[-1].tensor
    if output.kind is not TensorKind.STATE:
        return equations
    entry = output.get_generic_entry()
    return (*equations, Equation(output.with_part("out")[entry.subscripts], entry))
