"""Rounds parameters for printing, and measures the resulting error of the predictions."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import NamedTuple, SupportsFloat

import numpy as np
from attrs import evolve

from chalknet.errors import ChalknetError
from chalknet.ir.tensors import Tensor
from chalknet.model.data.classification import get_decision_threshold, is_classifier, predict_class
from chalknet.model.data.examples import stack_examples
from chalknet.model.data.named_values import list_values, unpack_results
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.model.node import count_elements
from chalknet.model.scaling import Scaling
from chalknet.runtime.execution.backends import Array
from chalknet.runtime.inference.forward_pass import ForwardPass

#: The default tolerance, as a fraction of the range of the predictions.
DEFAULT_RELATIVE_TOLERANCE = 1e-4
PROBE_COUNT = 200
#: One example has no range, and a few may miss a large error, so probes are added to fewer.
_MIN_EXAMPLE_COUNT = 20


class RoundingResult(NamedTuple):
    #: The network that the printed numbers define.
    model: Model
    significant_digits: int
    #: The largest difference in any output, and the range of the outputs, on `inputs`.
    max_error: float
    output_range: float
    #: A batch of each input.
    inputs: list[Array]


def generate_probe_inputs(model: Model, row_count: int) -> list[Array]:
    """Return seeded inputs: token ids, values within two scales of each offset, or in [−1, 1)."""
    generator = random.Random(0)

    def generate_batch(tensor: Tensor) -> Array:
        random_bytes = generator.randbytes(2 * row_count * count_elements(tensor))
        uniform = np.frombuffer(random_bytes, "<i2").reshape(row_count, *tensor.shape) / 2**15
        if vocabulary_size := model.get_vocabulary_size(tensor):
            return np.floor((uniform + 1) / 2 * vocabulary_size)
        scaling = model.input_scaling
        return scaling.offset.floats + 2 * uniform * scaling.scale.floats if scaling else uniform

    return list(map(generate_batch, model.input_tensors))


def compute_decimal_places(values: ExactArray, significant_digits: int) -> int:
    """Return the decimal places at which the largest entry has `significant_digits`."""
    return significant_digits - 1 - math.floor(math.log10(abs(values.floats).max() or 1))


def round_parameters(
    model: Model, tolerance: SupportsFloat | None = None, aligned: bool = False
) -> RoundingResult:
    """Round to the fewest significant digits that stay within `tolerance` and change no class.

    With `aligned`, all entries of a parameter have the same decimal places, as in a table.
    """
    probes = generate_probe_inputs(model, PROBE_COUNT)
    inputs = test_inputs = probes
    if model.examples:
        inputs = test_inputs = [x.floats for x in list_values(stack_examples(model.examples)[0])]
    row_count = len(inputs[0])
    if row_count < _MIN_EXAMPLE_COUNT:
        test_inputs = [np.concatenate(pair) for pair in zip(inputs, probes, strict=True)]
    model = evolve(model, examples=())
    expected = predict_rows(model, test_inputs)
    if not np.isfinite(expected).all():
        raise ChalknetError("the network's outputs overflow on these inputs. Check their units.")
    max_error = _get_default_tolerance(model, expected) if tolerance is None else float(tolerance)
    for digits in range(2, 18):
        rounded = _round_model(model, digits, aligned)
        actual = predict_rows(rounded, test_inputs)
        errors = abs(actual - expected)
        if (errors <= max_error).all() and _predicts_same_classes(model, actual, expected):
            break
    output_range = np.ptp(expected[:row_count], axis=0).max()
    return RoundingResult(rounded, digits, errors[:row_count].max(), output_range, inputs)


def predict_rows(model: Model, inputs: Sequence[Array]) -> Array:
    """Return all outputs of each example in one row."""
    with np.errstate(all="ignore"):
        outputs = unpack_results(ForwardPass(model)(*inputs), len(model.output_tensors))
    return np.hstack([output.reshape(len(output), -1) for output in outputs])


def _get_default_tolerance(model: Model, outputs: Array) -> Array:
    if all(node.function.is_vector_valued for node in model.graph.output_nodes):
        return DEFAULT_RELATIVE_TOLERANCE
    ranges = np.ptp(outputs, axis=0)
    return DEFAULT_RELATIVE_TOLERANCE * np.where(ranges > 0, ranges, abs(outputs).max(axis=0))


def _predicts_same_classes(model: Model, actual: Array, expected: Array) -> bool:
    if not is_classifier(model):
        return True
    threshold = float(get_decision_threshold(model))
    pairs = zip(actual.tolist(), expected.tolist(), strict=True)
    return all(predict_class(a, threshold) == predict_class(b, threshold) for a, b in pairs)


def _round_model(model: Model, digits: int, aligned: bool) -> Model:
    def round_scaling(scaling: Scaling | None) -> Scaling | None:
        if scaling is None:
            return None
        return Scaling(_round_array(scaling.offset, digits), _round_array(scaling.scale, digits))

    values = model.require_values()
    return model.with_values(
        {key: _round_array(array, digits, aligned) for key, array in values.items()},
        dtype=None,
        input_scaling=round_scaling(model.input_scaling),
        output_scaling=round_scaling(model.output_scaling),
    )


def _round_array(values: ExactArray, digits: int, aligned: bool = False) -> ExactArray:
    numbers = values.floats.ravel().tolist()
    if aligned:
        decimal_places = compute_decimal_places(values, digits)
        rounded = [round(number, decimal_places) for number in numbers]
    else:
        rounded = [float(f"{number:.{digits - 1}e}") for number in numbers]
    return ExactArray(np.array(rounded).reshape(values.shape))
