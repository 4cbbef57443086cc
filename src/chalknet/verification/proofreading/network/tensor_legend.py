"""A tensor's value as a symbol shows it: its gradient, example, orientation and absorbed bias."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from chalknet.ir.tensors import Tensor
from chalknet.model.training.losses import RATE
from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.evaluation.errors import (
    InapplicableReadingError,
    UnsupportedError,
)
from chalknet.verification.proofreading.evaluation.evaluator import Evaluator
from chalknet.verification.proofreading.evaluation.legend import Legend
from chalknet.verification.proofreading.evaluation.values import (
    Value,
    combine_values,
    concatenate_values,
    gather_entries,
)
from chalknet.verification.proofreading.links import Link
from chalknet.verification.proofreading.network.context import Context
from chalknet.verification.proofreading.network.occurrences import (
    CHANGE,
    GRADIENT_ACCENTS,
    UPDATED,
    Occurrence,
    select_tensor,
)
from chalknet.verification.proofreading.network.trials import EXAMPLE, Trial

_NEEDS_BATCH = "it is about a batch"


@dataclass
class Usage:
    """What an evaluation has read, which decides whether its failure is conclusive."""

    tensors: list[Tensor] = field(default_factory=list)
    #: Those of `tensors` that a derivative is taken by.
    differentiated: list[Tensor] = field(default_factory=list)
    #: The examples whose loss has been read.
    loss_examples: set[Formula] = field(default_factory=set)
    free_names: list[str] = field(default_factory=list)
    #: Whether the layer of a symbol without a layer mark was chosen among several.
    has_unmarked_layer: bool = False
    has_gradient: bool = False


class TensorLegend(Legend):
    def __init__(
        self, context: Context, link: Link, trial: Trial, is_batch: bool, is_identity: bool
    ) -> None:
        """With `is_identity`, the notation's letters without a layer mark are free variables."""
        self.context = context
        self._link = link
        self.trial = trial
        self.usage = Usage()
        self._is_batch = is_batch
        self._is_identity = is_identity
        #: Inside a derivative, whether its variable is a parameter.
        self._is_by_parameter: bool | None = None
        #: While a variable is located, the number of entries of each tensor that it selects from.
        self._located: dict[str, int] | None = None

    def _select_tensor(self, occurrence: Occurrence, evaluator: Evaluator) -> Tensor:
        has_choice = not occurrence.layer and None not in occurrence.definition.tensors
        self.usage.has_unmarked_layer |= has_choice and len(self.context.model.nodes) > 1
        return select_tensor(occurrence, self.context.definitions.last_layer, evaluator)

    def _count_examples(self) -> Value:
        if not self._is_batch:
            raise InapplicableReadingError(_NEEDS_BATCH)
        return Value.from_array(self.trial.example_count)

    def _get_divisor(self, evaluator: Evaluator) -> int:
        reductions = self.context.reductions if self._is_batch else ("sum",)
        is_mean = evaluator.reading.choose_option("reduction", reductions) == "mean"
        return self.trial.example_count if is_mean else 1

    def _has_penalty(self, evaluator: Evaluator) -> bool:
        """A gradient that names no cost may be that of the loss alone."""
        return self.context.has_decay and not evaluator.reading.choose_alternative("no decay")

    def _read_array(self, tensor_id: str) -> Value:
        if self._located is None:
            return self.trial.read_tensor(tensor_id)
        shape, indices = self.trial.get_entry_shape(tensor_id)
        start = sum(self._located.values())
        self._located[tensor_id] = math.prod(shape)
        return Value.from_array(np.arange(math.prod(shape)).reshape(shape) + start + 1, indices)

    def _read_tensor(self, tensor: Tensor, occurrence: Occurrence, evaluator: Evaluator) -> Value:
        """Return the tensor, its gradient or its update, in storage order."""
        accents = set(occurrence.accents) - (set() if tensor.is_parameter else {UPDATED})
        order = len([a for a in occurrence.accents if a in GRADIENT_ACCENTS])
        order += occurrence.definition.is_gradient
        if not order and not accents:
            return self._read_array(tensor.id)
        if self._located is not None or order > 1 or (order and accents & {UPDATED, CHANGE}):
            raise UnsupportedError("a gradient is differentiated or updated")
        self.usage.has_gradient = True
        self.usage.differentiated.append(tensor)
        divisor = self._get_divisor(evaluator) if tensor.is_parameter else 1
        gradient = self.trial.compute_gradient(tensor.id, divisor, self._has_penalty(evaluator))
        if order:
            return gradient
        change = combine_values(lambda rate, g: -rate * g, self._read_array(RATE.id), gradient)
        if CHANGE in accents:
            return change
        return combine_values(np.add, self._read_array(tensor.id), change)

    def _select_example(self, value: Value, example: Formula | None, evaluator: Evaluator) -> Value:
        """Without `example`, a batch keeps its implicit index."""
        if example is None and (self._is_batch or EXAMPLE not in value.indices):
            return value
        if example is None:
            return value.move_index_to_shape(EXAMPLE).with_shape(value.shape)
        if EXAMPLE not in value.indices:
            raise InapplicableReadingError("a parameter has the index of an example")
        count = int(self._count_examples().array)
        position = evaluator.locate_subscript(example, range(1, count + 1))
        return gather_entries(value.move_index_to_shape(EXAMPLE), [position])

    def _evaluate_tensor(self, occurrence: Occurrence, evaluator: Evaluator) -> Value:
        tensor, reading = self._select_tensor(occurrence, evaluator), evaluator.reading
        self.usage.tensors.append(tensor)
        value = self._read_tensor(tensor, occurrence, evaluator)
        subscripts, rank = occurrence.subscripts, len(tensor.axes)
        has_examples = EXAMPLE in value.indices
        is_matrix = occurrence.definition.is_batch and not occurrence.example
        if has_examples and not is_matrix and not occurrence.example:
            if len(subscripts) > rank or (
                self._is_batch
                and len(subscripts) == 1
                and syntax.get_index_name(subscripts[0])
                and reading.choose_alternative(("example subscript", subscripts[0]))
            ):
                occurrence.example = subscripts.pop(0)
            elif self._is_batch and not subscripts and rank == 1:
                is_matrix = reading.choose_alternative("lower-case letters are batches")
        value, first = self._absorb_bias(value, tensor, occurrence, evaluator)
        is_weight_matrix = tensor.is_parameter and rank == 2
        has_one_subscript = is_weight_matrix and len(syntax.split_digits(subscripts, 2)) == 1
        if has_one_subscript and (
            min(value.shape) > 1
            or (occurrence.layer and reading.choose_alternative("weight vector of the only unit"))
        ):
            return self._select_weight_vector(value, first, occurrence, evaluator)
        firsts = [*[1] * (rank - 1), first][:rank]
        layout = self.context.layout
        order = layout.get_axis_order(tensor)
        if is_matrix and has_examples:
            self._count_examples()
            value, firsts = value.move_index_to_shape(EXAMPLE), [1, *firsts]
            order = tuple(range(rank + 1))[:: -1 if layout.examples == "columns" else 1]
        else:
            value = self._select_example(value, occurrence.example, evaluator)
        value = value.permute_axes(order)
        firsts = [firsts[axis] for axis in order]
        value, firsts, subscripts = self._drop_single_channels(value, firsts, subscripts)
        if 0 < len(subscripts) < len(value.shape) and not tensor.is_parameter and not is_matrix:
            value = self._select_leading(value, subscripts, evaluator)
            subscripts, firsts = [], []
        is_single_unit = tensor.is_parameter and value.is_vector and not occurrence.layer
        if len(value.shape) == 1:
            value, firsts = self._orient_vector(value, firsts or [1], tensor, evaluator)
        elif is_single_unit and not subscripts and reading.choose_alternative("w is transposed"):
            value = value.transpose_matrix()
        if 0 in firsts and subscripts:
            selected = evaluator.select_entries(value, subscripts, firsts)
            return evaluator.apply_superscripts(selected, occurrence.superscripts)
        return evaluator.apply_scripts(value, subscripts, occurrence.superscripts)

    @staticmethod
    def _select_weight_vector(
        weights: Value, first: int, occurrence: Occurrence, evaluator: Evaluator
    ) -> Value:
        """wᵢ is the weights of unit i, and w₀ the biases, as a column or as a row."""
        (subscript,) = occurrence.subscripts
        positions = [None, Value.from_array(0)]
        if first or subscript != nodes.Number("0"):
            positions = [evaluator.locate_subscript(subscript, range(1, weights.shape[0] + 1))]
        shape = evaluator.reading.choose_option("weight vector", ((-1, 1), (1, -1)))
        vector = gather_entries(weights, positions).with_shape(shape)
        return evaluator.apply_superscripts(vector, occurrence.superscripts)

    @staticmethod
    def _drop_single_channels(
        value: Value, firsts: list[int], subscripts: list[Formula]
    ) -> tuple[Value, list[int], list[Formula]]:
        """An image or a kernel with one channel needs no subscript for it."""
        kept = [axis for axis, size in enumerate(value.shape) if size > 1]
        if len(value.shape) < 3 or len(subscripts) > len(kept):
            return value, firsts, subscripts
        return (
            value.with_shape([value.shape[a] for a in kept]),
            [firsts[a] for a in kept],
            subscripts,
        )

    @staticmethod
    def _select_leading(value: Value, subscripts: Sequence[Formula], evaluator: Evaluator) -> Value:
        """Select a time step or a channel."""
        pairs = zip(subscripts, value.shape, strict=False)
        positions = [evaluator.locate_subscript(s, range(1, size + 1)) for s, size in pairs]
        return gather_entries(value, positions)

    def _orient_vector(
        self, vector: Value, firsts: list[int], tensor: Tensor, evaluator: Evaluator
    ) -> tuple[Value, list[int]]:
        layout = self.context.layout
        orientation = layout.vectors
        if self._is_batch and tensor.is_parameter and layout.examples != layout.vectors:
            options = layout.examples, layout.vectors
            orientation = evaluator.reading.choose_option("orientation of a bias", options)
        if orientation == "rows":
            return vector.with_shape((1, -1)), [1, *firsts]
        return vector.with_shape((-1, 1)), [*firsts, 1]

    def _absorb_bias(
        self, value: Value, tensor: Tensor, occurrence: Occurrence, evaluator: Evaluator
    ) -> tuple[Value, int]:
        """Prepend the bias to weights, or 1 to their input. Return the first entry's number."""
        context, subscripts = self.context, occurrence.subscripts
        bias = context.biases_by_weight.get(tensor)
        if not context.absorbs_bias or not (bias or tensor in context.biased_inputs):
            return value, 1
        if occurrence.definition.is_gradient:
            return value, 1
        items = syntax.split_digits(subscripts, len(tensor.axes))
        last = items[-1] if items else None
        name = syntax.get_index_name(last) if last else ""
        is_unit_index = bool(bias) and len(items) == 1 and len(tensor.axes) == 2
        if name in evaluator.ranges and not (is_unit_index and evaluator.ranges[name].start):
            is_absorbed = evaluator.ranges[name].start == 0
        elif last and not name and last != nodes.Symbol(":"):
            is_absorbed = last == nodes.Number("0")
        else:
            # Ng's δ = Θᵀδ ⊙ g′(z) drops the bias column silently, so each symbol has its reading.
            options = (True, False) if context.layout.absorbed else (False, True)
            key = "absorbed bias", name or (tensor.id if context.layout.absorbed else "")
            is_absorbed = evaluator.reading.choose_option(key, options)
        if not is_absorbed:
            return value, 1
        if bias:
            front = self._read_tensor(bias, occurrence, evaluator).with_shape((-1, 1))
        else:
            is_constant = self._located is not None or bool(set(occurrence.accents) - {UPDATED})
            front = Value.from_array([0 if is_constant else 1])
        return concatenate_values((front, value), len(value.shape) - 1), 0
