"""Values for every tensor that a formula can name, consistent with the index equations."""

from __future__ import annotations

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from chalknet.interpreter.arbitrary_precision import Number, ValueTable, to_float
from chalknet.interpreter.index_grids import FloatArray, GridEvaluator
from chalknet.ir.equations import Equations, get_free_tensors
from chalknet.ir.functions import Call
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.scans import Scan, group_scans
from chalknet.ir.tensors import Entry, Tensor, TensorKind
from chalknet.model.training.losses import RATE
from chalknet.passes.batch import is_batch_invariant
from chalknet.verification.proofreading.evaluation.errors import UnsupportedError
from chalknet.verification.readback.sizes import InstanceSizes

#: The most terms of one equation that are evaluated.
_MAX_TERMS = 1_000_000
_MAX_PERTURBATIONS = 64
_MAX_DIFFERENTIATED_EQUATIONS = 20
_MAX_PERTURBED_EQUATIONS = 200
#: The most entries of a worked tensor that are looked up one at a time.
_MAX_TABULATED_ENTRIES = 5_000


class TensorValues(ABC):
    sizes: InstanceSizes

    def get_array(self, tensor: Tensor) -> FloatArray:
        """Return the entries in storage order. Raises `UnsupportedError` if they aren't known."""
        if tensor.base is None or not tensor.axes or tensor.axes[-1].first:
            return self._get_stored_array(tensor)
        leading = tensor.get_generic_entry().subscripts[:-1]
        front, rest = (tensor[(*leading, position)].resolve_padding() for position in (0, 1))
        if rest.tensor == tensor:
            return self._get_stored_array(tensor)
        array = self.get_array(rest.tensor)
        column = self.get_array(front.tensor) if isinstance(front, Entry) else 1.0
        return np.concatenate([np.broadcast_to(column, array.shape[:-1])[..., None], array], -1)

    def get_instance(self) -> Instance:
        """Return the same values in a form that can be perturbed."""
        raise UnsupportedError("these values can't be perturbed")

    @abstractmethod
    def _get_stored_array(self, tensor: Tensor) -> FloatArray: ...


class Definitions:
    """Forward equations, and the gradients of the last one's target by reverse mode alone."""

    def __init__(self, forward: Equations, sizes: InstanceSizes) -> None:
        self.forward = forward
        self.sizes = sizes
        #: The ids of the targets that sum to 1 along their last axis.
        self.distributions: Collection[str] = ()
        #: A learning rule that takes the place of the gradients.
        self.derive_backward: Callable[[], Equations] | None = None
        self._instances: dict[int, Instance] = {}
        self.free_tensors = {tensor.id: tensor for tensor in (*get_free_tensors(forward), RATE)}
        self._forward_scans = _index_scans(forward)
        self.token_counts = {
            subscript.tensor.id: sizes.get_shape((axis,))[0]
            for equation in forward
            for entry in find_nodes(equation.value, Entry)
            for subscript, axis in zip(entry.subscripts, entry.tensor.axes, strict=True)
            if isinstance(subscript, Entry)
        }

    def get_instance(self, seed: int) -> Instance:
        if seed not in self._instances:
            self._instances[seed] = Instance(self, seed)
        return self._instances[seed]

    @cached_property
    def at_true_sizes(self) -> Definitions:
        """The same definitions with no axis shortened."""
        definitions = Definitions(self.forward, InstanceSizes(()))
        definitions.distributions = self.distributions
        definitions.derive_backward = self.derive_backward
        return definitions

    @cached_property
    def _backward_scans(self) -> dict[str, Scan]:
        from chalknet.passes.differentiation.autodiff import derive_gradients

        if self.derive_backward:
            return _index_scans(self.derive_backward())
        variables = [
            tensor
            for tensor in self.free_tensors.values()
            if tensor.kind is not TensorKind.CONSTANT
            and tensor.role is not Role.TARGET
            and tensor.id not in self.token_counts
        ]
        chain = derive_gradients(self.forward, variables)
        # Unless it is the cost's, the first gradient comes from outside, and may have any value.
        return _index_scans(chain if chain[0].tensor.root.role is Role.COST else chain[1:])

    def find_scan(self, tensor: Tensor) -> Scan | None:
        if tensor.id in self._forward_scans or tensor.id in self.free_tensors:
            return self._forward_scans.get(tensor.id)
        if tensor.role not in (Role.GRADIENT, Role.ARGMAX):
            raise UnsupportedError(f"no equation defines {tensor.id}")
        is_seed = tensor.base is not None and tensor.base.id == self.forward[-1].tensor.id
        if tensor.id not in self._backward_scans and not is_seed:
            raise UnsupportedError(f"no equation defines {tensor.id}")
        return self._backward_scans.get(tensor.id)


def _index_scans(equations: Equations) -> dict[str, Scan]:
    return {e.tensor.id: scan for scan in group_scans(equations) for e in scan.equations}


@dataclass
class Instance(TensorValues):
    """One example, with random inputs and parameters. The other tensors follow on first use."""

    definitions: Definitions
    seed: int = 0
    #: Arrays by id, which replace the random or computed ones.
    fixed: Mapping[str, FloatArray] = field(default_factory=dict)
    example: int = 0

    def __post_init__(self) -> None:
        self.sizes = self.definitions.sizes
        self._arrays = dict(self.fixed)
        self._validated: set[Tensor] = set()
        self._other_examples: dict[int, Instance] = {}

    def get_instance(self) -> Instance:
        return self

    def differentiate(
        self, output: Tensor, variables: Sequence[tuple[Tensor, Sequence[int]]], is_local: bool
    ) -> FloatArray:
        """Return the derivative by each of `variables` in turn, at the listed flat offsets.

        With `is_local`, the other operands of the equation of `output` are constant.
        """
        if math.prod(len(offsets) for _, offsets in variables) > _MAX_PERTURBATIONS:
            raise UnsupportedError("a derivative has too many entries")
        step = 1e-6 if len(variables) == 1 else 1e-4
        scan = self.definitions.find_scan(output)
        own = tuple(e for e in (scan.equations if scan else ()) if e.tensor.id == output.id)
        operands = [operand for equation in own for operand in equation.operands]
        is_local = is_local and len(variables) == 1 and variables[0][0].root in operands
        if _stops_gradient(own if is_local else self.definitions.forward):
            raise UnsupportedError("finite differences don't stop at a stopped gradient")
        # A derivative through all layers evaluates every equation for each perturbation.
        count = math.prod(len(offsets) for _, offsets in variables)
        equation_count = len(self.definitions.forward)
        is_deep = equation_count > _MAX_DIFFERENTIATED_EQUATIONS
        if not is_local and (is_deep or count * equation_count > _MAX_PERTURBED_EQUATIONS):
            raise UnsupportedError("a derivative takes too many equations")
        scans = (self.definitions.find_scan(tensor.root) for tensor, _ in variables)
        if output in operands or (not is_local and any(s and s.step for s in scans)):
            raise UnsupportedError("a derivative through time is not supported")
        constants = {tensor.id: self.get_array(tensor) for tensor in operands if is_local}
        shapes = [self.get_array(tensor).shape for tensor, _ in variables]
        result = np.zeros((*self.get_array(output).shape, *map(math.prod, shapes)))
        for offsets in product(*(offsets for _, offsets in variables)):
            position: tuple[Any, ...] = (..., *offsets)
            curvature = -(2 ** len(variables)) * self.get_array(output)
            for signs in product((1, -1), repeat=len(variables)):
                instance = replace(self, fixed={**self.fixed, **constants})
                for (tensor, _), offset, sign in zip(variables, offsets, signs, strict=True):
                    instance = instance._perturb_entry(tensor, offset, sign * step)
                result[position] += math.prod(signs) * instance.get_array(output)
                curvature = curvature + instance.get_array(output)
            # At a kink the derivative is a convention, which differences don't follow.
            result[position] += np.where(abs(curvature) > step / 500, np.nan, 0)
        result /= (2 * step) ** len(variables)
        return result.reshape(sum(shapes, self.get_array(output).shape))

    def _perturb_entry(self, tensor: Tensor, offset: int, change: float) -> Instance:
        position = np.unravel_index(offset, self.get_array(tensor).shape)
        pairs = zip(position, tensor.axes, strict=True)
        entry = tensor[tuple(int(index) + axis.first for index, axis in pairs)].resolve_padding()
        if not isinstance(entry, Entry) or tensor.is_batched:
            raise UnsupportedError(f"{tensor.id} can't be perturbed")
        array = np.array(self.get_array(entry.tensor))
        array[entry.offsets] += change
        return replace(self, fixed={**self.fixed, entry.tensor.id: array})

    def select_example(self, example: int) -> Instance:
        if example not in self._other_examples:
            self._other_examples[example] = replace(self, example=example)
        return self._other_examples[example] if example != self.example else self

    def _get_stored_array(self, tensor: Tensor) -> FloatArray:
        if tensor in self._validated:
            return self._arrays[tensor.id]
        if tensor.is_batched:
            single = replace(tensor, axes=tensor.axes[1:])
            examples = map(self.select_example, range(self.sizes.get_size(tensor.axes[0])))
            return np.stack([example.get_array(single) for example in examples])
        if tensor.role is Role.UPDATED and tensor.base:
            return _update_parameter(self, tensor.base)
        if tensor.role is Role.LAYER_SIZE:
            return np.array(float(self.sizes.get_size(tensor[()])))
        if tensor.id not in self._arrays:
            self._compute_with_operands(tensor)
        if self._arrays[tensor.id].shape != self.sizes.get_shape(tensor.axes):
            raise UnsupportedError(f"{tensor.id} has other axes here than in its equation")
        self._validated.add(tensor)
        return self._arrays[tensor.id]

    def _compute_with_operands(self, requested: Tensor) -> None:
        """A stack takes the place of recursion, since a network may have thousands of layers."""
        pending = [requested]
        while pending:
            tensor = pending[-1]
            if tensor.id in self._arrays:
                pending.pop()
            elif (scan := self.definitions.find_scan(tensor)) is None:
                self._arrays[tensor.id] = self._draw_array(tensor)
            else:
                operands = get_free_tensors(scan.equations)
                missing = [operand for operand in operands if operand.id not in self._arrays]
                pending += missing
                if not missing:
                    self._evaluate_scan(scan)

    def _evaluate_scan(self, scan: Scan) -> None:
        equations = [e for e in scan.equations if e.tensor.id not in self._arrays]
        if max(map(self.sizes.count_terms, equations)) > _MAX_TERMS:
            raise UnsupportedError(f"the equation of {equations[0].tensor.id} is too large")
        for equation in equations:
            self._arrays[equation.tensor.id] = np.zeros(self.sizes.get_shape(equation.tensor.axes))
        evaluator = GridEvaluator(lambda tensor: self._arrays[tensor.id], self.sizes.get_size)
        times = range(1, self.sizes.get_size(scan.step.axis) + 1) if scan.step else range(1)
        for time in reversed(times) if scan.is_reversed else times:
            for equation in equations:
                step = (scan.step, time) if scan.step else None
                evaluator.evaluate_equation(equation, self._arrays[equation.tensor.id], step)

    def _draw_array(self, tensor: Tensor) -> FloatArray:
        """With an odd seed all values are positive, for a logarithm or a root."""
        shape = self.sizes.get_shape(tensor.axes)
        if math.prod(shape) > _MAX_TERMS:
            raise UnsupportedError(f"{tensor.id} is too large")
        is_shared = is_batch_invariant(tensor) and tensor.role is not Role.GRADIENT
        example = 0 if is_shared else self.example
        generator = np.random.default_rng([self.seed, example, zlib.crc32(tensor.id.encode())])
        if tensor.id in self.definitions.token_counts:
            ids = generator.integers(self.definitions.token_counts[tensor.id], size=shape)
            return ids.astype(np.float64)
        values = np.asarray(generator.uniform(0.2, 0.9, shape))
        if tensor.id in self.definitions.distributions:
            return np.asarray(values / values.sum(axis=-1, keepdims=True))
        if not (self.seed % 2 or tensor.role is Role.TARGET):
            values = values * generator.choice((-1, 1, 1), shape)
        # This scale keeps the activations away from saturation.
        return values / math.sqrt(math.prod(shape[1:])) if tensor.is_parameter else values


def _stops_gradient(equations: Equations) -> bool:
    calls = (call for equation in equations for call in find_nodes(equation.value, Call))
    return any(call.function.stops_gradient for call in calls)


def _update_parameter(values: TensorValues, parameter: Tensor) -> FloatArray:
    gradient = values.get_array(parameter.derive_tensor(Role.GRADIENT))
    return np.asarray(values.get_array(parameter) - values.get_array(RATE) * gradient)


class BatchValues(TensorValues):
    """The cost and its gradients by the parameters are means over `example_count` examples."""

    def __init__(self, instance: Instance, example_count: int) -> None:
        self.sizes = instance.sizes
        self._examples = [instance.select_example(example) for example in range(example_count)]

    def _get_stored_array(self, tensor: Tensor) -> FloatArray:
        if not is_batch_invariant(tensor):
            return self._examples[0].get_array(tensor)
        return np.asarray(np.mean([e.get_array(tensor) for e in self._examples], axis=0))


class WorkedValues(TensorValues):
    """The true values of a worked example, with the `rounded` ones in place of some."""

    def __init__(
        self, table: ValueTable, forward: Equations, rounded: Mapping[Entry, Number] | None = None
    ) -> None:
        self.sizes = InstanceSizes(())
        self._forward = forward
        self._table = table
        self._rounded = rounded or {}
        self._arrays: dict[Tensor, FloatArray] = {}

    def get_array(self, tensor: Tensor) -> FloatArray:
        if tensor not in self._arrays:
            is_derived = tensor.role is not Role.AUGMENTED and tensor.id in self._defined_ids
            array = self._get_stored_array(tensor) if is_derived else super().get_array(tensor)
            self._arrays[tensor] = array = np.array(array, float)
            for entry, number in self._rounded.items():
                if entry.tensor == tensor and all(s.is_Integer for s in entry.subscripts):
                    array[entry.offsets] = to_float(number)
        return self._arrays[tensor]

    def get_instance(self) -> Instance:
        return self._instance

    @cached_property
    def _instance(self) -> Instance:
        fixed = {tensor.id: self.get_array(tensor) for tensor in get_free_tensors(self._forward)}
        return Instance(Definitions(self._forward, self.sizes), fixed=fixed)

    @cached_property
    def _defined_ids(self) -> set[str]:
        return {entry.tensor.id for entry in self._table if isinstance(entry, Entry)}

    def _get_stored_array(self, tensor: Tensor) -> FloatArray:
        if not all(isinstance(size, int) for size in tensor.shape):
            raise UnsupportedError(f"{tensor.id} has a symbolic size")
        stored = self._table.arrays.get(tensor.id)
        if stored is not None and stored.floats.shape == tensor.shape:
            if stored.floats.dtype == np.float64 or stored.floats.size > _MAX_TABULATED_ENTRIES:
                return np.asarray(stored.floats, float)
        elif stored is not None or math.prod(tensor.shape) > _MAX_TABULATED_ENTRIES:
            raise UnsupportedError(f"the worked example has no array for {tensor.id}")
        positions = product(*(range(axis.first, axis.last + 1) for axis in tensor.axes))
        try:
            return np.reshape([to_float(self._table[tensor[p]]) for p in positions], tensor.shape)
        except KeyError:
            raise UnsupportedError(f"the worked example has no value for {tensor.id}") from None
