"""Gradients and full-batch gradient descent, on the compiled backward equations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import cached_property
from typing import TypeAlias

import numpy as np

from chalknet.codegen.array_layout import to_layout_order
from chalknet.errors import ChalknetError, NonFiniteError, format_count
from chalknet.interpreter.arbitrary_precision import ValueTable, unroll_in_evaluation_order
from chalknet.ir.equations import Equations
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.data.examples import ExampleValues
from chalknet.model.data.named_values import NamedValues, bind_values
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.model.training.hyperparameters import get_hyperparameters
from chalknet.model.training.losses import COST, DECAY, RATE
from chalknet.passes.differentiation.executed_training import ExecutedTraining
from chalknet.passes.differentiation.training import TrainingEquations, derive_updates
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.rewrites import inline_equations
from chalknet.passes.unroll import count_equation_terms
from chalknet.runtime.execution.backends import Array, get_array_backend
from chalknet.runtime.execution.batch import Batch
from chalknet.runtime.execution.compiled_program import RUNTIME_LAYOUT
from chalknet.runtime.execution.executor import Executor
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.runtime.ties.tie_detection import TieDetector
from chalknet.runtime.ties.tie_resolution import TieResolver
from chalknet.runtime.training.gradient_paths import require_nonzero_gradients
from chalknet.runtime.training.snapping_step import SnappingStep
from chalknet.runtime.training.targets import validate_perceptron_targets

#: Batches, as `parse_batch` returns them.
Inputs: TypeAlias = NamedValues[ExactArray | Array]
Targets: TypeAlias = ExampleValues | None
#: Wraps the range of steps, as `tqdm` does.
ProgressWrapper = Callable[[range], Iterable[int]]

#: Above this many terms in a step, a perceptron trains in floats with snapping, not in fractions.
_MAX_PERCEPTRON_TERMS = 20_000


class Trainer:
    """The backward pass and the training step of one model."""

    def __init__(self, forward_pass: ForwardPass) -> None:
        self.model = forward_pass.model
        self._forward_pass = forward_pass
        self.training_equations = TrainingEquations.for_model(self.model)
        self.values = {**self.model.require_values(), **get_hyperparameters(self.model)}

    @cached_property
    def tie_resolver(self) -> TieResolver:
        backward = ExecutedTraining.for_model(self.model).backward
        return TieResolver(self.model, self._forward_pass.executor, backward)

    @cached_property
    def _backward_executor(self) -> Executor:
        """Takes the forward tensors as inputs, so that decisions at discontinuities stay exact."""
        return Executor(self.tie_resolver.adapt_backward_equations(), self.values)

    @cached_property
    def _backward_ids(self) -> tuple[str, ...]:
        return tuple(equation.tensor.id for equation in self._backward_executor.forms.source)

    @cached_property
    def gradient_descent(self) -> GradientDescent:
        return GradientDescent(self.training_equations, self.values)

    def _create_batch(self, x: Inputs, y: Targets) -> Batch:
        model = self.model
        return Batch(bind_values(model.input_tensors, x), bind_values(model.target_tensors, y))

    def compute_gradients(self, x: Inputs, y: Targets) -> dict[str, Array]:
        """Return a batch's forward tensors, losses, cost and gradients, by id."""
        return self._backpropagate(self._create_batch(x, y))

    def compute_step(self, x: Inputs, y: Targets) -> dict[str, Array]:
        """Return the results of `compute_gradients`, and the updated parameters."""
        return self._append_updates(self.compute_gradients(x, y))

    def _backpropagate(self, batch: Batch) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            arrays = self._forward_pass.compute_batch_trace(batch, self.tie_resolver)
            operands = batch.floats | batch.target_floats | arrays
            results = self._backward_executor(operands, self._backward_ids)
        xp = batch.backend.module
        for tensor in (equation.tensor for equation in self._backward_executor.forms.source):
            if not xp.isfinite(results[tensor.id]).all():
                raise NonFiniteError(
                    f"{self._describe_tensor(tensor)} is undefined, or too large for floats. "
                    "Look for a division by 0, a logarithm or a root, or scale the inputs down."
                )
        return arrays | results

    def _describe_tensor(self, tensor: Tensor) -> str:
        if tensor.role is not Role.GRADIENT:
            return "the loss"
        variable = tensor.root
        labels = {t: label for label, t in self.model.differentiated_tensors.items()}
        return f"the gradient by {labels.get(variable) or variable.symbol or variable.id}"

    def _append_updates(self, arrays: dict[str, Array]) -> dict[str, Array]:
        updates = derive_updates(self.model.trainable_parameters)
        updated_ids = [equation.tensor.id for equation in updates]
        return arrays | Executor(updates, self.values)(arrays, updated_ids, batch=False)

    def train_model(
        self, x: Inputs, y: Targets, steps: int, progress: ProgressWrapper
    ) -> tuple[Model, list[float]]:
        """Return the model after training, and the cost before each step and after the last."""
        model = self.model
        if not model.parameters:
            raise ChalknetError("a computational graph has no parameters to learn. Use a network.")
        if not model.trainable_parameters:
            raise ChalknetError("every parameter is frozen, so nothing can learn. Freeze fewer.")
        require_nonzero_gradients(self.training_equations)
        validate_perceptron_targets(y, model)
        batch = self._create_batch(x, y)
        if self.training_equations.is_perceptron and not model.dtype:
            forms = Forms(self.gradient_descent.equations, RUNTIME_LAYOUT, batch.row_count)
            if sum(map(count_equation_terms, forms.batch)) <= _MAX_PERCEPTRON_TERMS:
                return self._train_in_fractions(forms.batch, batch, steps, progress)
        return self._train_in_floats(batch, steps, progress)

    def _train_in_floats(
        self, batch: Batch, steps: int, progress: ProgressWrapper
    ) -> tuple[Model, list[float]]:
        model, descent = self.model, self.gradient_descent
        backend, input_dtype = batch.backend, batch.dtype
        detector = self.tie_resolver.detector if self.tie_resolver.decisions.tensors else None
        if detector and input_dtype != np.float64:
            batch = batch.widen_to_float64()
        inputs = batch.floats | batch.target_floats
        costs = []
        if steps and detector:
            # The parameters are still exact, so the first step resolves ties as `gradients` does.
            arrays = self._append_updates(self._backpropagate(batch))
            costs.append(float(arrays[COST.id]))
            for parameter in model.trainable_parameters:
                inputs[parameter.id] = arrays[parameter.derive_tensor(Role.UPDATED).id]
        trained, later_costs = descent.run_steps(inputs, steps - len(costs), progress, detector)
        costs += later_costs
        if costs[-1] > 10 * abs(costs[0]) + 1:
            raise _build_divergence_error(steps, costs)
        initial = descent.executor.get_parameter_arrays(backend, batch.dtype)
        if detector and all((array == initial[key]).all() for key, array in trained.items()):
            return model, costs  # It keeps its exact parameters, so its ties remain ties.
        values = {
            key: ExactArray(np.array(backend.to_host(array), float))
            for key, array in trained.items()
        }
        # Frozen float64 parameters would lose digits in a float32 file.
        dtype = input_dtype.name if len(values) == len(model.parameters) else "float64"
        return model.with_values(values, dtype=dtype), costs

    def _train_in_fractions(
        self, equations: Equations, batch: Batch, steps: int, progress: ProgressWrapper
    ) -> tuple[Model, list[float]]:
        """The perceptron rule only adds and multiplies, so fractions keep its ties exact."""
        scalar_equations = unroll_in_evaluation_order(equations)
        values = {**self.values, **batch.to_exact_inputs(), **batch.targets}
        costs = []
        for step in progress(range(steps + 1)):
            table = ValueTable(values).evaluate_equations(scalar_equations)
            costs.append(float(next(v for e, v in table.items() if e.tensor.role is Role.COST)))
            if step == steps:
                break
            updated = dict(values)
            for parameter in self.model.trainable_parameters:
                entries = table.list_tensor_values(parameter.derive_tensor(Role.UPDATED))
                flat = ExactArray.from_data(list(map(_prefer_decimal, entries)))
                updated[parameter.id] = flat.reshape(parameter.shape)
            if updated == values:
                costs += costs[-1:] * (steps - step)
                break
            values = updated
        return self.model.with_values(values), costs


def _prefer_decimal(value: Fraction) -> Fraction | float:
    """Return the float whose shortest decimal equals `value`, or else `value`."""
    return float(value) if ExactArray.from_data(float(value))[()] == value else value


class GradientDescent:
    """The forward pass, the backward pass and the update, as one program."""

    def __init__(
        self,
        training: TrainingEquations,
        values: Mapping[str, ExactArray],
        lengths: Mapping[str, int] | None = None,
    ) -> None:
        self._parameters = training.model.trainable_parameters
        executed = ExecutedTraining.for_model(training.model)
        self.equations = (*executed.equations, *derive_updates(self._parameters))
        # With each gradient inlined, the update can overwrite it.
        inlined = inline_equations(
            self.equations, lambda e: e.tensor.is_parameter and e.tensor.role is not Role.UPDATED
        )
        self.executor = Executor(inlined, values, lengths)
        updated_ids = (parameter.derive_tensor(Role.UPDATED).id for parameter in self._parameters)
        self.result_names = [COST.id, *updated_ids]

    def run_steps(
        self,
        inputs: Mapping[str, Array],
        steps: int,
        progress: ProgressWrapper,
        detector: TieDetector | None = None,
    ) -> tuple[dict[str, Array], list[float]]:
        """Return the trained parameters by id, and the `steps` + 1 costs.

        `inputs` has the batch, its targets, and any initial parameters that replace the bound ones.
        With a `detector`, every step snaps its ties, and `inputs` must be float64.
        """
        batch = inputs[self.executor.input_ids[0]]
        backend = get_array_backend(batch)
        function: Callable[..., Array]
        if detector:
            function = SnappingStep(self.executor, self.result_names, detector, backend)
            program = function.program
        else:
            program = self.executor.compile_program(self.result_names, True, backend, batch.dtype)
            function = program.function
        arrays = {**self.executor.get_parameter_arrays(backend, batch.dtype), **inputs}
        arguments: list[Array] = [
            float(arrays[tensor.id])  # Python's floats are faster than 0-D arrays.
            if tensor in (RATE, DECAY)
            else to_layout_order(tensor, arrays, RUNTIME_LAYOUT)
            for tensor in program.inputs
        ]
        if program.takes_batch_size:
            arguments.append(len(batch))
        indices = {parameter.id: program.inputs.index(parameter) for parameter in self._parameters}
        costs = []
        with np.errstate(all="ignore"):
            for step in progress(range(steps + 1)):
                cost, *updated = function(*arguments)
                costs.append(cost := float(cost))
                if not math.isfinite(cost) or cost > 1e12 * (1 + abs(costs[0])):
                    raise _build_divergence_error(step, costs)
                if step < steps:
                    for index, array in zip(indices.values(), updated, strict=True):
                        arguments[index] = array
        trained = {key: arguments[index] for key, index in indices.items()}
        if not all(backend.module.isfinite(array).all() for array in trained.values()):
            raise _build_divergence_error(steps, costs)
        return trained, costs


def _build_divergence_error(step_count: int, costs: list[float]) -> ChalknetError:
    return ChalknetError(
        f"training diverged: the loss went from {costs[0]:.4g} to {costs[-1]:.4g} in "
        f"{format_count(step_count, 'step')}. Lower the learning rate, or scale the inputs down."
    )
