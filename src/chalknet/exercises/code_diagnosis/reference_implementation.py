"""The reference that submitted code is compared with: trial inputs and expected results."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from sympy import sign

from chalknet import limits
from chalknet.errors import ChalknetError, build_unknown_name_error, quote_value
from chalknet.exercises.calculations.calculation import Calculation
from chalknet.exercises.calculations.vectorized_evaluation import (
    CompiledFormula,
    EntryValues,
    compile_expression,
    list_entry_names,
)
from chalknet.exercises.code_diagnosis.submissions import (
    NamedArrays,
    format_tensor_name,
    locate_entries,
)
from chalknet.exercises.generation.candidate_sampling import sample_targets
from chalknet.exercises.generation.exercise import list_training_results, require_sampleable_inputs
from chalknet.exercises.generation.random_keys import Keys, sample_choices, split_keys
from chalknet.ir.axes import Axis
from chalknet.ir.equations import Equations, eliminate_dead_code, get_free_tensors
from chalknet.ir.functions import Call
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.data.values import Floats
from chalknet.model.model import Model
from chalknet.model.training.hyperparameters import get_hyperparameters
from chalknet.passes.batch import batch_equations
from chalknet.passes.differentiation.training import TrainingEquations, derive_updates
from chalknet.passes.unroll import count_equation_terms

#: The values of each third of the trials, the simplest first.
_VALUE_POOLS = ((-1, 1, 2), (-3, -2, -1, 0, 1, 2, 3), tuple(n / 100 for n in range(-150, 151)))
_TRIALS_PER_POOL = 16
_DEFAULT_BATCH_SIZE = 3


def remove_subscripts(entry_name: str) -> str:
    return re.sub(r"(_\d+)+$", "", entry_name)


def _list_output_groups(model: Model) -> dict[str, list[Tensor]]:
    """Return all outputs as "output", and each by the lower-case name of its layer."""
    named = zip(model.output_layers, model.output_tensors, strict=False)
    return {name.lower(): [tensor] for name, tensor in named} | {"output": [*model.output_tensors]}


def _build_equations(model: Model, result_name: str, batch: bool | int) -> Equations:
    """Return the forward equations, and those of training if `result_name` may need them."""
    equations = model.equations
    forward_ids = [equation.tensor.id for equation in equations]
    if (
        result_name not in _list_output_groups(model)
        and remove_subscripts(result_name) not in forward_ids
    ):
        training = TrainingEquations.for_model(model)
        equations += training.costs
        if result_name not in ("loss", "cost"):
            equations += (*training.backward, *derive_updates(model.trainable_parameters))
    limits.DIAGNOSED_TERMS.enforce(sum(map(count_equation_terms, equations)) * max(1, int(batch)))
    if not batch:
        return equations
    batch_size = _DEFAULT_BATCH_SIZE if batch is True else int(batch)
    return batch_equations(equations, Axis("m", batch_size, "example"))


class ReferenceImplementation:
    def __init__(self, model: Model, computes: str, batch: bool | int) -> None:
        require_sampleable_inputs(model)
        if not isinstance(batch, int | np.integer) or batch < 0:
            raise ChalknetError(
                f"batch is {quote_value(batch)}. Give True, or a number of examples."
            )
        self.model = model
        name = str(computes).lower()
        equations = _build_equations(model, name, batch)
        defined = {equation.tensor.id: equation.tensor for equation in equations}
        groups = _list_output_groups(model) | list_training_results(model, bool(batch))
        #: The array index of the result, or () if the whole array is requested.
        self.entry_index: tuple[int, ...] = ()
        requested = ({key.lower(): [tensor] for key, tensor in defined.items()} | groups).get(name)
        if not requested:
            entries = locate_entries(defined.values())
            if name not in entries:
                raise build_unknown_name_error("thing to compute", computes, [*groups, *defined])
            tensor, self.entry_index = entries[name]
            requested = [tensor]
        self.result_tensors = [defined[tensor.id] for tensor in requested]
        live = list(requested)
        if requested[0].base:
            # A mistake may read what the correct equations don't: an output, or a gradient.
            live += [*model.output_tensors, *groups["update"]]
        equations = eliminate_dead_code(equations, [tensor.id for tensor in live])
        self.calculation = Calculation(equations)
        order = [*model.input_tensors, *model.target_tensors, *model.parameters]
        ranks = {tensor.id: rank for rank, tensor in enumerate(order)}
        free_tensors = get_free_tensors(equations)
        self.input_tensors = sorted(free_tensors, key=lambda each: ranks.get(each.id, len(ranks)))
        self.computed_tensors = [equation.tensor for equation in equations]
        #: By id, and an output also by the name of its layer.
        self.computed_tensors_by_name = {tensor.id: tensor for tensor in self.computed_tensors}
        for layer_name, output in zip(model.output_layers, model.output_tensors, strict=False):
            self.computed_tensors_by_name[layer_name] = defined[output.id]
        self._tensors = {each.id: each for each in (*self.input_tensors, *self.computed_tensors)}
        self._entry_names = {key: list_entry_names(each) for key, each in self._tensors.items()}
        self._breakpoint_distances = list(self._compile_breakpoint_distances())

    def _compile_breakpoint_distances(self) -> Iterator[tuple[CompiledFormula, bool]]:
        """Yield each distance to a breakpoint, and whether the value there is only a convention."""
        for step in self.calculation.steps.values():
            is_gradient = step.target.tensor.role is Role.GRADIENT
            for call in find_nodes(step.value, Call):
                points = call.function.breakpoints if is_gradient else call.function.discontinuities
                for point in points:
                    yield compile_expression(call.argument - point), is_gradient
            for node in find_nodes(step.value, sign):
                yield compile_expression(node.args[0]), True

    def to_entry_values(self, arrays: NamedArrays) -> EntryValues:
        values: EntryValues = {}
        for tensor_id, array in arrays.items():
            values.update(zip(self._entry_names[tensor_id], np.ravel(array), strict=True))
        return values

    def to_arrays(self, values: EntryValues) -> NamedArrays:
        return {
            tensor_id: np.reshape([values[name] for name in names], self._tensors[tensor_id].shape)
            for tensor_id, names in self._entry_names.items()
        }

    def compute_expected_arrays(self, inputs: NamedArrays) -> NamedArrays | None:
        """Return all tensors' values, or None if rounding or a convention could change them."""
        values = self.calculation.evaluate_steps(self.to_entry_values(inputs))
        are_integers = all((array % 1 == 0).all() for array in inputs.values())
        for distance, is_convention in self._breakpoint_distances:
            if abs(distance(values)) < 1e-6 and (is_convention or not are_integers):
                return None
        arrays = self.to_arrays(values)
        # Correct code may clip the argument of a cross-entropy's logarithm.
        for term in self.model.loss_terms:
            if term.output and term.target and term.target.id in arrays:
                may_clip = term.required_activation in ("sigmoid", "softmax")
                if may_clip and abs(arrays[term.output.id] - 0.5).max() > 0.499:
                    return None
        return arrays if all(np.isfinite(array).all() for array in arrays.values()) else None

    def generate_trial_inputs(self, argument_names: Collection[str]) -> Iterator[NamedArrays]:
        """Sample the data, and the parameters in `argument_names`. The rest are the network's."""
        known = self.model.get_known_values() | get_hyperparameters(self.model)
        sampled = []
        for tensor in self.input_tensors:
            is_data = tensor.role in (Role.INPUT, Role.TARGET)
            if is_data or (tensor.is_parameter and tensor.id in argument_names):
                sampled.append(tensor)
            elif tensor.id not in known:
                name = format_tensor_name(tensor)
                raise ChalknetError(
                    f"the code takes no {name}, and the network has no numbers for it. "
                    f"Give the code an argument {name}, or use net.initialized(seed=0)."
                )
        for index, key in enumerate(split_keys([0], range(len(_VALUE_POOLS) * _TRIALS_PER_POOL))):
            pool = _VALUE_POOLS[index // _TRIALS_PER_POOL]
            arrays = {tensor_id: values.floats for tensor_id, values in known.items()}
            arrays |= {tensor.id: self._sample_array(tensor, key, pool) for tensor in sampled}
            yield {each.id: np.asarray(arrays[each.id], float) for each in self.input_tensors}

    def _sample_array(self, tensor: Tensor, key: Keys, pool: Sequence[float]) -> Floats:
        shape = tuple(map(int, tensor.shape))
        if tensor.role is Role.TARGET:
            keys = split_keys(key, range(shape[0] if tensor.is_batched else 1))[:, 0]
            model = self.model
            target = next(each for each in model.target_tensors if each.id == tensor.id)
            columns = sample_targets(model, model.labelled_examples, target, keys, 0, pool)
            return columns.T.reshape(shape)
        array = sample_choices(key, tensor.id, math.prod(shape), pool).reshape(shape)
        if tensor.role is Role.INPUT and (scaling := self.model.input_scaling):
            array = scaling.offset.floats + array * scaling.scale.floats
        return array
