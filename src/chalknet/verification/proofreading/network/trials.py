"""A trial: the values of all of a network's tensors, for one draw of its inputs and parameters."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from chalknet.ir.axes import Axis
from chalknet.ir.functions import Call
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.scans import Scan, group_scans
from chalknet.ir.tensors import Entry, Tensor, TensorKind
from chalknet.model.model import Model
from chalknet.model.training.losses import DECAY, LOSS, RATE, build_cost_equations
from chalknet.verification.proofreading.evaluation.errors import UnsupportedError
from chalknet.verification.proofreading.evaluation.values import (
    Array,
    Value,
    combine_values,
    require_small_result,
)
from chalknet.verification.proofreading.network.equation_values import EquationEvaluator
from chalknet.verification.proofreading.network.sizes import (
    SizeScheme,
    assign_sizes,
    get_actual_size,
    group_resizable_axes,
)

#: The index of the examples of a batch, and that of the samples of a free variable.
EXAMPLE, SAMPLE = "example", "sample"
#: The id of the weight decay term, (λ/2) Σ w².
PENALTY = "weight decay"
#: "parameters" keeps the network's own parameters, and "examples" its examples too.
TrialKind = SizeScheme | Literal["redrawn", "parameters", "examples"]
_DRAW_COUNT = 40
#: Finite differences must not cross a breakpoint.
_BREAKPOINT_MARGIN = 2e-3


class Trials:
    """The trials of one network, each drawn on first use and from a fixed seed."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.equations = (*model.equations, *build_cost_equations(model.loss_terms, ())[:-1])
        self.scans = {e.tensor.id: s for s in group_scans(self.equations) for e in s.equations}
        self.weights = [tensor for tensor in model.parameters if tensor.is_weight]
        operands = dict.fromkeys(t for equation in self.equations for t in equation.operands)
        #: The tensors that no equation defines.
        self.sources = [tensor for tensor in operands if tensor.id not in self.scans]
        #: For each id, those that it depends on, itself included.
        self.ancestors = {PENALTY: {PENALTY, DECAY.id, *(w.id for w in self.weights)}}
        for tensor_id, scan in self.scans.items():
            read = {t.id for e in scan.equations for t in (e.tensor, *e.operands)}
            self.ancestors[tensor_id] = read.union(*(self.ancestors.get(i, ()) for i in read))
        self._axis_groups = group_resizable_axes(self.equations, model.constants)
        self._trials: dict[tuple[TrialKind, bool], Trial] = {}

    def get_trial(self, kind: TrialKind, is_batch: bool) -> Trial:
        if (kind, is_batch) not in self._trials:
            self._trials[kind, is_batch] = self._draw_trial(kind, is_batch)
        return self._trials[kind, is_batch]

    def _draw_trial(self, kind: TrialKind, is_batch: bool) -> Trial:
        """Of several draws, return the first in which every branch of an activation is taken."""
        scheme: SizeScheme = "actual"
        if kind in ("distinct", "equal"):
            scheme = kind
        sizes, example_count = assign_sizes(self._axis_groups, scheme)
        generator = np.random.default_rng(zlib.crc32(f"{kind}{is_batch}".encode()))
        candidates = []
        for attempt in range(_DRAW_COUNT):
            trial = Trial(
                self, sizes, example_count if is_batch else 1, int(generator.integers(2**32))
            )
            # A formula with a logarithm or a root may be defined only for positive values.
            is_positive = attempt % 4 == 3
            for tensor in self.sources:
                values = self._draw_values(tensor, trial, generator)
                is_shared = tensor.kind is not TensorKind.INPUT
                array = (
                    abs(values) if is_positive and tensor not in self.model.constants else values
                )
                trial.values[tensor.id] = Value(array[0]) if is_shared else Value(array, (EXAMPLE,))
            trial.values[RATE.id] = Value.from_array(generator.uniform(0.3, 0.45))
            trial.values[DECAY.id] = Value.from_array(generator.uniform(0.6, 0.9))
            if kind in ("parameters", "examples"):
                return self._apply_known_values(trial, kind == "examples")
            candidates.append((self._count_defects(trial, kind), attempt, trial))
            if not candidates[-1][0] or (scheme == "actual" and attempt > 6):
                break
        return min(candidates)[-1]

    def _draw_values(self, tensor: Tensor, trial: Trial, generator: np.random.Generator) -> Array:
        count = trial.example_count if tensor.kind is TensorKind.INPUT else 1
        shape = (count, *map(trial.get_size, tensor.axes))
        require_small_result([shape])
        if tensor in self.model.constants:
            return self.model.constants[tensor].floats.reshape(shape)
        if tensor.role is Role.TARGET:
            targets = generator.uniform(0.1, 0.9, shape)
            terms = (term for term in self.model.loss_terms if term.target == tensor)
            is_distribution = any(term.needs_distribution for term in terms)
            return targets / targets.sum(-1, keepdims=True) if is_distribution else targets
        is_input = tensor in self.model.input_tensors
        if is_input and (vocabulary_size := self.model.get_vocabulary_size(tensor)):
            return generator.integers(0, vocabulary_size, shape).astype(float)
        fan_in = math.prod(shape[2:]) if tensor.is_parameter else 1
        magnitudes = generator.uniform(0.3, 1.4, shape) / math.sqrt(fan_in)
        return np.asarray(magnitudes * generator.choice((-1.0, 1.0), shape))

    def _count_defects(self, trial: Trial, kind: TrialKind) -> int:
        with np.errstate(all="ignore"):
            defect_count = 100 * (not np.isfinite(trial.read_tensor(LOSS.id).array).all())
            for call in (c for e in self.equations for c in find_nodes(e.value, Call)):
                if not call.function.breakpoints or not isinstance(call.argument, Entry):
                    continue
                z = trial.read_tensor(call.argument.tensor.id).array
                for distances in (z - float(point) for point in call.function.breakpoints):
                    defect_count += 10 * bool((abs(distances) < _BREAKPOINT_MARGIN).any())
                    # A single unit takes one branch in each of the two trials.
                    needs_negative = z.size > 1 or kind == "equal"
                    needs_positive = z.size > 1 or kind != "equal"
                    defect_count += needs_negative and not (distances < 0).any()
                    defect_count += 2 * (needs_positive and not (distances > 0).any())
        return defect_count

    def _apply_known_values(self, trial: Trial, includes_examples: bool) -> Trial:
        model = self.model
        for tensor_id, values in model.get_known_values().items():
            trial.values[tensor_id] = Value.from_array(values.floats)
        trial.values[DECAY.id] = Value.from_array(float(model.weight_decay))
        if model.learning_rate:
            trial.values[RATE.id] = Value.from_array(float(model.learning_rate))
        if includes_examples:
            examples = model.examples if trial.example_count > 1 else model.examples[:1]
            bound = [model.bind_example(example) for example in examples]
            trial.example_count = len(bound)
            for tensor in (t for t in self.sources if t.kind is TensorKind.INPUT):
                missing = np.full(tuple(map(trial.get_size, tensor.axes)), np.nan)
                rows = [b[tensor].floats if tensor in b else missing for b in bound]
                trial.values[tensor.id] = Value.from_array(rows, (EXAMPLE,))
        return trial


class Trial:
    """Computes each tensor on first use. An offset is added to its tensor once that is computed."""

    def __init__(
        self, trials: Trials, sizes: Mapping[str, int], example_count: int, seed: int
    ) -> None:
        self._trials = trials
        self._sizes = sizes
        self._seed = seed
        self.example_count = example_count
        self.values: dict[str, Value] = {}
        #: How many perturbations are nested in this trial.
        self.depth = 0
        self._parent: Trial | None = None
        self._offsets: dict[str, list[Value]] = {}
        self._perturbed_ids: set[str] = set()
        self._children: dict[tuple[str, ...], Trial] = {}

    @property
    def step(self) -> float:
        """Of the innermost perturbation. A nested one is larger, to limit the rounding error."""
        return 1e-5 if self.depth < 2 else 3e-4

    @property
    def perturbation_index(self) -> str:
        return f"perturbation {self.depth}"

    def get_size(self, axis: Axis) -> int:
        return self._sizes.get(axis.name) or get_actual_size(axis)

    def create_free_variable(self, name: str, is_vector: bool) -> str:
        """Return the id of a variable that is independent of the network, with both signs."""
        variable_id = f"free {name} {is_vector}"
        if self._parent:
            self._parent.create_free_variable(name, is_vector)
        elif variable_id not in self.values:
            generator = np.random.default_rng((self._seed, zlib.crc32(name.encode())))
            shape = (8, 3) if is_vector else (8,)
            signs = generator.permutation(np.resize((1, 1, -1), math.prod(shape))).reshape(shape)
            samples = signs * generator.uniform(0.1, 1.9, shape)
            self.values[variable_id] = Value(samples, (SAMPLE,))
        return variable_id

    def read_tensor(self, tensor_id: str) -> Value:
        if tensor_id not in self.values:
            ancestors = self._trials.ancestors.get(tensor_id, {tensor_id})
            if self._parent and self._perturbed_ids.isdisjoint(ancestors):
                return self._parent.read_tensor(tensor_id)
            if tensor_id in self._trials.scans:
                self._evaluate_scan(self._trials.scans[tensor_id])
            elif tensor_id == PENALTY:
                self.values[PENALTY] = self._add_offsets(PENALTY, self._compute_penalty())
            else:
                assert self._parent is not None
                offset = self._offsets[tensor_id][-1]
                original = self._parent.read_tensor(tensor_id)
                self.values[tensor_id] = combine_values(np.add, original, offset)
        return self.values[tensor_id]

    def _add_offsets(self, tensor_id: str, value: Value) -> Value:
        for offset in self._offsets.get(tensor_id, ()):
            value = combine_values(np.add, value, offset)
        return value

    def _compute_penalty(self) -> Value:
        total = Value.from_array(0)
        for weights in self._trials.weights:
            squares = self.read_tensor(weights.id).map_array(np.square).reduce_entries(np.sum)
            total = combine_values(np.add, total, squares)
        return combine_values(lambda decay, x: decay * x / 2, self.read_tensor(DECAY.id), total)

    def _evaluate_scan(self, scan: Scan) -> None:
        """Each pass over a recurrence makes one more step right."""
        states = {
            e.tensor.id: Value(np.zeros([self.get_size(axis) for axis in e.tensor.axes]))
            for e in scan.equations
        }
        evaluator = EquationEvaluator(lambda i: states.get(i) or self.read_tensor(i), self.get_size)
        for _ in range(self.get_size(scan.step.axis) if scan.step else 1):
            for equation in scan.equations:
                value = evaluator.evaluate_equation(equation)
                states[equation.tensor.id] = self._add_offsets(equation.tensor.id, value)
        self.values |= states

    def get_entry_shape(self, tensor_id: str) -> tuple[tuple[int, ...], tuple[str, ...]]:
        """Return the shape and the indices of the unperturbed array."""
        if self._parent:
            return self._parent.get_entry_shape(tensor_id)
        value = self.read_tensor(tensor_id)
        return value.array.shape, value.indices

    def perturb_tensors(self, tensor_ids: Sequence[str]) -> Trial:
        """Return the trial in which each entry of these tensors is raised in turn, then lowered."""
        key = tuple(tensor_ids)
        if key in self._children:
            return self._children[key]
        if self.depth > 1:
            raise UnsupportedError("derivatives are nested more than twice")
        child = Trial(self._trials, self._sizes, self.example_count, self._seed)
        child._parent, child.depth, child._perturbed_ids = self, self.depth + 1, set(key)
        child._offsets = dict(self._offsets)
        shapes = [self.get_entry_shape(tensor_id) for tensor_id in key]
        total, start = sum(math.prod(shape) for shape, _ in shapes), 0
        require_small_result([(2 * total, total)])
        steps = child.step * np.concatenate((np.eye(total), -np.eye(total)))
        for tensor_id, (shape, indices) in zip(key, shapes, strict=True):
            block = steps[:, start : start + math.prod(shape)].reshape((2 * total, *shape))
            offset = Value(block, (child.perturbation_index, *indices))
            child._offsets[tensor_id] = [*self._offsets.get(tensor_id, ()), offset]
            start += math.prod(shape)
        self._children[key] = child
        return child

    def compute_objective(self, divisor: int, has_penalty: bool) -> Value:
        """Return the sum of the examples' losses over `divisor`, plus any weight decay term."""
        total = self.read_tensor(LOSS.id).reduce_index(EXAMPLE, np.sum, self.example_count)
        objective = total.map_array(lambda array: array / divisor)
        if not has_penalty:
            return objective
        return combine_values(np.add, objective, self.read_tensor(PENALTY))

    def compute_gradient(self, tensor_id: str, divisor: int, has_penalty: bool) -> Value:
        """Return the gradient of `compute_objective`, by central differences."""
        key = f"gradient {tensor_id} {divisor} {has_penalty}"
        if key not in self.values:
            child = self.perturb_tensors([tensor_id])
            objective = child.compute_objective(divisor, has_penalty)
            samples = objective.move_index_to_shape(child.perturbation_index)
            shape, indices = self.get_entry_shape(tensor_id)
            outer_shape = samples.array.shape[:-1]
            array = np.broadcast_to(samples.array, (*outer_shape, 2 * math.prod(shape)))
            raised, lowered = np.split(array, 2, axis=-1)
            slopes = ((raised - lowered) / (2 * child.step)).reshape(outer_shape + shape)
            self.values[key] = Value(slopes, (*samples.indices, *indices))
        return self.values[key]
