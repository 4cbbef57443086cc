"""A few examples with the network's results, as the reference for an artifact's results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice

import numpy as np
from numpy.typing import DTypeLike

from chalknet.errors import ChalknetError
from chalknet.ir.tensors import Tensor
from chalknet.model.data.named_values import join_values, list_values, unpack_results
from chalknet.model.data.values import ExactArray, Floats
from chalknet.model.model import Model
from chalknet.passes.numerics.executed_form import get_executed_forward
from chalknet.passes.numerics.snapping import find_jumps
from chalknet.runtime.execution.backends import Array, Backend
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.runtime.inference.parameter_rounding import generate_probe_inputs
from chalknet.runtime.result_types import Gradients
from chalknet.runtime.training.gradient_descent import Trainer
from chalknet.verification.report import Comparison
from chalknet.verification.synthetic_inputs import generate_random_values

#: By the name that a failure message uses.
NamedArrays = Mapping[str, Floats]

DRAWN_ROW_COUNT = 3
NO_ROWS_REASON = "no drawn input gives a finite output away from a jump"
_MAX_EXAMPLE_COUNT = 2
_RELATIVE_TOLERANCE = 1e-9
#: As a fraction of 1 plus the largest magnitude in the array.
_ABSOLUTE_TOLERANCE = 1e-12
#: The relative perturbation that estimates the effect of rounding: about 4,000 ε.
_PERTURBATION = 2.0**-40
_LARGE_INPUT_FACTOR = 4_096
_NEAR_TIE_DISTANCE = 1e-7
_REFERENCE = "the network's results for a few inputs"


class ArtifactError(Exception):
    """An artifact can't be evaluated. The message becomes the comparison's failure."""


class NanFilledForwardPass(ForwardPass):
    """Otherwise the memory of a skipped block could hold an earlier run's correct results."""

    def allocate_outputs(self, row_count: int, backend: Backend, dtype: DTypeLike) -> list[Array]:
        outputs = super().allocate_outputs(row_count, backend, dtype)
        for output in outputs:
            output.fill(np.nan)
        return outputs


class Sample:
    """`inputs` has a batch for each input of `model`."""

    def __init__(self, forward: ForwardPass, inputs: Sequence[Floats], scope: str) -> None:
        self.forward = forward
        self.model = forward.model
        self.inputs = inputs
        self.row_count = len(inputs[0])
        self.scope = scope

    @staticmethod
    def for_model(model: Model, scope: str = "on its parameters") -> Sample:
        """Select drawn inputs, a large one and examples that satisfy `is_comparable_row`."""
        forward = NanFilledForwardPass(model)
        drawn = generate_probe_inputs(model, 4 * DRAWN_ROW_COUNT)
        # A logarithm or a root may be defined only for positive inputs.
        candidates = [*zip(*drawn, strict=True), *zip(*map(abs, drawn), strict=True)]
        is_comparable = partial(is_comparable_row, forward)
        rows = list(islice(filter(is_comparable, candidates), DRAWN_ROW_COUNT))
        if rows and (large_row := scale_up_row(model, rows[0])) and is_comparable(large_row):
            rows.append(large_row)
        examples = model.examples[:_MAX_EXAMPLE_COUNT]
        rows += filter(is_comparable, [tuple(x.floats for x in list_values(e.x)) for e in examples])
        return Sample.from_rows(forward, rows, scope)

    @staticmethod
    def from_rows(forward: ForwardPass, rows: Sequence[Sequence[Floats]], scope: str) -> Sample:
        inputs = [
            np.array([row[index] for row in rows]).reshape(len(rows), *tensor.shape)
            for index, tensor in enumerate(forward.model.input_tensors)
        ]
        return Sample(forward, inputs, scope)

    def get_row(self, index: int) -> list[Floats]:
        return [np.asarray(x[index]) for x in self.inputs]

    def name_outputs(self, results: object) -> NamedArrays:
        """`results` is one array, or a tuple with one for each output."""
        outputs = unpack_results(results, len(self.model.output_tensors))
        return {t.id: x for t, x in zip(self.model.output_tensors, outputs, strict=True)}

    @cached_property
    def outputs(self) -> NamedArrays:
        """Computed one example at a time, which takes none of the paths for large batches."""
        rows = [self.name_outputs(self.forward(*self.get_row(n))) for n in range(self.row_count)]
        return {key: np.array([row[key] for row in rows]) for key in rows[0]}

    @cached_property
    def training_batch(self) -> tuple[list[Floats], list[Floats]]:
        """The inputs and the targets. Examples are left out, since they are often ties."""
        inputs = [x[:DRAWN_ROW_COUNT] for x in self.inputs]
        distributions = {term.target for term in self.model.loss_terms if term.needs_distribution}
        targets = []
        for tensor in self.model.target_tensors:
            shape = (len(inputs[0]), *tensor.shape)
            y = generate_random_values(tensor.id, shape, positive=True).floats
            targets.append(y / y.sum(-1, keepdims=True) if tensor in distributions else y)
        return inputs, targets

    @cached_property
    def _trainer(self) -> Trainer:
        return Trainer(self.forward)

    def compute_gradients(self, inputs: Sequence[Floats], targets: Sequence[Floats]) -> NamedArrays:
        x = join_values(self.model.input_tensors_by_name, inputs)
        y = join_values(self.model.targets_by_name, list(map(ExactArray, targets)))
        arrays = self._trainer.compute_gradients(x, y if targets else None)
        loss, gradients, _ = Gradients.from_arrays(self.model, arrays)
        return name_gradients(loss, gradients)

    @cached_property
    def gradients(self) -> NamedArrays:
        return self.compute_gradients(*self.training_batch)

    @cached_property
    def _perturbed_samples(self) -> list[Sample]:
        """Copies with perturbed parameters and inputs. There are none where jumps are exact."""
        model = self.model
        if model.needs_exact_comparisons:
            return []

        def perturb_array(tensor: Tensor, array: Floats, seed: int, sign: int) -> Floats:
            if model.get_vocabulary_size(tensor) and tensor in model.input_tensors:
                return array
            noise = generate_random_values(f"{tensor.id} {seed}", array.shape).floats
            return np.asarray(array * (1 + sign * _PERTURBATION * noise))

        samples = []
        for settings in ((0, 1), (0, -1), (1, 1)):
            values = {
                tensor.id: ExactArray(perturb_array(tensor, array.floats, *settings))
                for tensor, array in model.parameters.items()
                if array is not None
            }
            pairs = zip(model.input_tensors, self.inputs, strict=True)
            inputs = [perturb_array(tensor, x, *settings) for tensor, x in pairs]
            forward = ForwardPass(model.with_values(values, dtype="float64"))
            samples.append(Sample(forward, inputs, self.scope))
        return samples

    def report_skipped(self, subject: str, reason: str) -> Comparison:
        return Comparison(subject, _REFERENCE, self.scope, 0, skip_reason=reason)

    def compare_results(
        self,
        subject: str,
        compute_actual: Callable[[], NamedArrays],
        compute_expected: Callable[[Sample], NamedArrays],
    ) -> Comparison:
        """Compare every finite entry of `compute_expected(self)`."""
        with np.errstate(all="ignore"):
            try:
                expected = compute_expected(self) if self.row_count else {}
            except ChalknetError as error:
                return self.report_skipped(subject, str(error).partition(". ")[0])
            if not expected:
                return self.report_skipped(subject, NO_ROWS_REASON)
            try:
                actual = _to_arrays_like(compute_actual(), expected)
            except ArtifactError as error:
                return Comparison(subject, _REFERENCE, self.scope, 0, 0, str(error))
            failure = _find_mismatch(actual, expected, [])
            if failure:  # An ill-conditioned network amplifies the differences in rounding.
                perturbed = list(map(compute_expected, self._perturbed_samples))
                failure = _find_mismatch(actual, expected, perturbed)
            differences = np.concatenate(
                [
                    np.ravel(abs(actual[key] - x))[np.isfinite(x).ravel()]
                    for key, x in expected.items()
                ]
            )
        largest = float(differences.max(initial=0))
        return Comparison(subject, _REFERENCE, self.scope, len(differences), largest, failure)


def name_gradients(loss: Floats, gradients: NamedArrays) -> NamedArrays:
    return {"loss": loss} | {f"d{key}": array for key, array in gradients.items()}


def scale_up_row(model: Model, row: Sequence[Floats]) -> tuple[Floats, ...]:
    """Return inputs at which a plain exp(z) overflows, or () if a user's formula might."""
    has_typed_layer = any(node.output.is_typed for node in model.nodes)
    if has_typed_layer or any(function.is_custom for function in model.functions):
        return ()
    factors = (
        1 if model.get_vocabulary_size(t) else _LARGE_INPUT_FACTOR for t in model.input_tensors
    )
    return tuple(np.asarray(factor * x) for factor, x in zip(factors, row, strict=True))


def is_comparable_row(forward: ForwardPass, row: Sequence[Floats]) -> bool:
    """Whether every output is finite, and no value is near a jump without being on it.

    Modules and workbooks count such a value as on the jump, while `net(x)` decides it exactly.
    """
    model, inputs = forward.model, list(map(np.asarray, row))
    try:
        with np.errstate(all="ignore"):
            outputs = unpack_results(forward(*inputs), len(model.output_tensors))
            if model.needs_exact_comparisons and _has_near_tie(forward, inputs):
                return False
    except ChalknetError:
        return False
    return all(np.isfinite(output).all() for output in outputs)


def _has_near_tie(forward: ForwardPass, inputs: Sequence[Floats]) -> bool:
    trace = forward.compute_trace(join_values(forward.model.input_tensors_by_name, inputs))
    jumps = find_jumps(get_executed_forward(forward.model))
    distances = (abs(trace[t.id] - float(p)) for t in jumps if t.id in trace for p in jumps[t])
    return any(((distance > 0) & (distance < _NEAR_TIE_DISTANCE)).any() for distance in distances)


def _to_arrays_like(results: NamedArrays, expected: NamedArrays) -> NamedArrays:
    if results.keys() != expected.keys():
        raise ArtifactError(f"it gives {', '.join(results)}, not {', '.join(expected)}")
    arrays = {}
    for key, result in results.items():
        try:
            arrays[key] = np.asarray(result, float)
        except (TypeError, ValueError):
            raise ArtifactError(f"{key} is not an array of numbers") from None
        if arrays[key].shape != (shape := np.shape(expected[key])):
            raise ArtifactError(f"{key} has the shape {arrays[key].shape}, not {shape}")
    return arrays


def _find_mismatch(
    actual: NamedArrays, expected: NamedArrays, perturbed: Sequence[NamedArrays]
) -> str | None:
    """Describe the first entry that differs by more than rounding and `perturbed` explain."""
    for key, array in expected.items():
        is_finite = np.isfinite(array)
        magnitudes = np.where(is_finite, abs(array), 0)
        tolerance = _RELATIVE_TOLERANCE * magnitudes
        tolerance += _ABSOLUTE_TOLERANCE * (1 + magnitudes.max(initial=0))
        for arrays in perturbed:
            tolerance += abs(arrays[key] - array)
        is_mismatch = is_finite & ~(abs(actual[key] - array) <= tolerance)
        if is_mismatch.any():
            offsets = tuple(np.argwhere(is_mismatch)[0])
            entry = f"{key}{[int(offset) + 1 for offset in offsets] or ''}"
            found, reference = actual[key][offsets], np.asarray(array)[offsets]
            return f"{entry} is {found:.12g}, but the network gives {reference:.12g}"
    return None
