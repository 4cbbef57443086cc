"""The values that a network's symbols have in one trial and one reading."""

from __future__ import annotations

import math
from copy import copy

import numpy as np

from chalknet.model.training.losses import LOSS
from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula, Symbol
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.evaluation.errors import (
    InapplicableReadingError,
    UnsupportedError,
)
from chalknet.verification.proofreading.evaluation.evaluator import Evaluator
from chalknet.verification.proofreading.evaluation.legend import FunctionCall, Variable
from chalknet.verification.proofreading.evaluation.values import Value
from chalknet.verification.proofreading.network import calls
from chalknet.verification.proofreading.network.occurrences import (
    CHANGE,
    UPDATED,
    Occurrence,
    match_symbol,
    sort_scripts,
)
from chalknet.verification.proofreading.network.tensor_legend import TensorLegend
from chalknet.verification.proofreading.network.trials import EXAMPLE

_SIZE_LETTERS = frozenset("nNmMdDK")
#: More are the letters of a word.
_MAXIMUM_SUBSCRIPT_COUNT = 4


class NetworkLegend(TensorLegend):
    def get_implicit_index(self) -> str:
        return EXAMPLE if self._is_batch else ""

    def get_prefix_accent(self, prefix: Formula, symbol: Formula) -> str:
        if not isinstance(prefix, Symbol) or prefix.name not in ("d", CHANGE) or prefix.accents:
            return ""
        occurrence = match_symbol(symbol, self.context.definitions)
        tensor = occurrence and occurrence.sample_tensor
        return prefix.name if tensor and (prefix.name == "d" or tensor.is_parameter) else ""

    def resolve_function(
        self, head: Formula, argument: Formula, evaluator: Evaluator
    ) -> FunctionCall | None:
        return calls.resolve_call(head, argument, self.context, evaluator)

    def resolve_derivative(
        self, numerator: Formula | None, variable: Formula, evaluator: Evaluator
    ) -> Value | None:
        occurrence = None if numerator else match_symbol(variable, self.context.definitions)
        if occurrence and occurrence.definition.kind == "tensor":
            return evaluator.evaluate(syntax.add_accent(variable, "d"))
        return None

    def resolve_size(self, node: Formula, evaluator: Evaluator) -> int | None:
        if node == Symbol("L") or syntax.get_index_name(node) == "L":
            return self.context.definitions.last_layer
        if self._link.has_dots and syntax.get_index_name(node) in _SIZE_LETTERS:
            # The last term of an elided sum is that of whichever axis the sum runs along.
            return self._choose_size(node, evaluator)
        occurrence = match_symbol(node, self.context.definitions)
        if not occurrence or occurrence.definition.kind != "size":
            return None
        # A bare n may be an index, or the size of whichever axis a sum runs along.
        if isinstance(node, Symbol) and None not in occurrence.definition.tensors:
            return None
        sort_scripts(occurrence, evaluator)
        return self._count_units(occurrence, evaluator)

    def _choose_size(self, node: Formula, evaluator: Evaluator) -> int:
        """Each size of the network is a reading."""
        tensors = self.context.definitions.families["a"].values()
        sizes = [self.trial.get_size(tensor.axes[-1]) for tensor in tensors if tensor.axes]
        sizes = [self.trial.example_count] * self._is_batch + sizes
        self.usage.free_names.append(syntax.format_node(node))
        return evaluator.reading.choose_option(("size", node), sizes or [1])

    def _build_constant_array(self, head: syntax.Decorated, evaluator: Evaluator) -> Value:
        """Return the identity matrix, or a column of ones."""
        size = self._choose_size(head.base, evaluator)
        array = np.eye(size) if head.name == "I" else np.ones((size, 1))
        return evaluator.apply_superscripts(Value(array), head.superscripts)

    def _count_units(self, occurrence: Occurrence, evaluator: Evaluator) -> int:
        tensor = self._select_tensor(occurrence, evaluator)
        return math.prod(map(self.trial.get_size, tensor.axes[-1:]))

    def resolve_symbol(self, node: Formula, evaluator: Evaluator) -> Value | None:
        head = syntax.split_scripts(node)
        is_pair = len(head.subscripts) == 2 and not head.superscripts
        is_layered = self.context.definitions.mark == "_l"
        if head.name in ("δ", "I") and is_pair and not is_layered:
            return None
        occurrence = match_symbol(node, self.context.definitions)
        if occurrence is None and head.name in ("I", "1") and not head.subscripts:
            return self._build_constant_array(head, evaluator)
        if occurrence is None or occurrence.definition.kind in ("activation", "function"):
            return self._read_free_variable(head, evaluator)
        definition = occurrence.definition
        if self._is_identity and definition.may_be_free:
            if definition.is_gradient or occurrence.accents or definition.accents:
                raise InapplicableReadingError("it is no identity")
            return self._read_free_variable(head, evaluator)
        sort_scripts(occurrence, evaluator)
        if len(occurrence.subscripts) > _MAXIMUM_SUBSCRIPT_COUNT:
            raise UnsupportedError(f"the symbol {syntax.format_node(node)} is unknown")
        if definition.kind == "tensor":
            return self._evaluate_tensor(occurrence, evaluator)
        if set(occurrence.accents) - {UPDATED}:
            raise UnsupportedError(f"the symbol {syntax.format_node(node)} is unknown")
        if definition.kind == "size":
            is_batch_size = node == Symbol("n") and None not in definition.tensors
            if is_batch_size and not evaluator.reading.choose_alternative("n is a layer's size"):
                value = self._count_examples()
            else:
                value = Value.from_array(self._count_units(occurrence, evaluator))
        elif definition.kind == "examples":
            value = self._count_examples()
        elif definition.kind == "constant":
            value = self._read_array(definition.referent)
        else:
            value = self._evaluate_objective(occurrence, evaluator)
        return evaluator.apply_scripts(value, occurrence.subscripts, occurrence.superscripts)

    def _read_free_variable(self, head: syntax.Decorated, evaluator: Evaluator) -> Value | None:
        name = syntax.format_node(head.base)
        if head.name in ("e", "π") or not head.name.isalpha() or len(head.name) > 1:
            return None
        if head.name == "N" and not evaluator.reading.choose_alternative("N is a variable"):
            self.usage.free_names.append(name)
            return evaluator.apply_scripts(self._count_examples(), *head[1:])
        has_mark = any(
            isinstance(item, nodes.Bracketed) or syntax.collect_names(item) & {"l", "′"}
            for item in head.superscripts
        )
        if has_mark or len(head.subscripts) > 1:
            error = InapplicableReadingError if self._is_identity else UnsupportedError
            raise error(f"the symbol {name} is unknown")
        self.usage.free_names.append(name)
        is_vector = head.name in self._link.subscripted_names
        value = self._read_array(self.trial.create_free_variable(name, is_vector))
        return evaluator.apply_scripts(value.with_shape((-1, 1)) if is_vector else value, *head[1:])

    def _evaluate_objective(self, occurrence: Occurrence, evaluator: Evaluator) -> Value:
        kind, reading, context = occurrence.definition.kind, evaluator.reading, self.context
        if kind != "cost" and occurrence.subscripts:
            if not syntax.get_index_name(occurrence.subscripts[0]):
                raise UnsupportedError(f"the subscript of {occurrence.definition.name} is unknown")
            occurrence.example = occurrence.subscripts.pop(0)
        self.usage.tensors.append(LOSS)
        # Outside a sum, Eₙ is the loss of the one example that the formula is about.
        is_summed = not self._link.summed_names.isdisjoint(syntax.collect_names(occurrence.example))
        if occurrence.example:
            self.usage.loss_examples.add(occurrence.example)
        if len(self.usage.loss_examples) == 1 and not self._is_batch and not is_summed:
            return self._select_example(self._read_array(LOSS.id), None, evaluator)
        if occurrence.example:
            return self._select_example(self._read_array(LOSS.id), occurrence.example, evaluator)
        if self._located is not None:
            return self._select_example(self._read_array(LOSS.id), None, evaluator)
        key = "objective", self._is_by_parameter
        count = self.trial.example_count
        if kind == "cost":
            is_summed = self._is_batch and self._is_by_parameter is False
            if is_summed and reading.choose_assumption("∂J/∂Z leaves out the factor 1/m"):
                return self.trial.compute_objective(1, context.has_decay)
            return self.trial.compute_objective(self._get_divisor(evaluator), context.has_decay)
        if self._is_batch and reading.choose_alternative(("loss of each example", *key)):
            return self._read_array(LOSS.id)
        divisors = [count, 1] if kind == "loss" else [self._get_divisor(evaluator)]
        if self._is_by_parameter is False:
            divisors = [1, *divisors[:1]]
        has_penalty = kind == "objective" and self._has_penalty(evaluator)
        divisor = reading.choose_option(key, divisors) if self._is_batch else 1
        return self.trial.compute_objective(divisor, has_penalty)

    def find_variable(self, node: Formula, evaluator: Evaluator) -> Variable:
        head = syntax.split_scripts(node)
        locator = copy(self)
        located = locator._located = {}
        power_count, free_count = evaluator.power_count, len(self.usage.free_names)
        tensor_count = len(self.usage.tensors)
        with evaluator.use_legend(locator):
            positions = evaluator.evaluate(node) if head.name else None
        if positions is None or not located or evaluator.power_count > power_count:
            raise InapplicableReadingError(
                f"a derivative with respect to {syntax.format_node(node)} is undefined"
            )
        perturbed = copy(self)
        trial = perturbed.trial = self.trial.perturb_tensors(list(located))
        perturbed._is_by_parameter = any(t.is_parameter for t in self.usage.tensors[tensor_count:])
        self.usage.differentiated += self.usage.tensors[tensor_count:]
        is_free = len(self.usage.free_names) > free_count
        count = sum(located.values())
        return Variable(positions, count, perturbed, trial.perturbation_index, trial.step, is_free)
