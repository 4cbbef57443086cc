"""The nodes that skl2onnx appends to a classifier: labels, and two columns for two classes.

They become no layers. They are traced to read the class names, and to verify that they leave
the probabilities unchanged.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from attrs import evolve

from chalknet.importers.import_errors import build_unsupported_error
from chalknet.importers.onnx_models.operators import convert_linear_regressor
from chalknet.importers.tracing.formulas import SOFTMAX
from chalknet.importers.tracing.model_builder import build_model_from_trace
from chalknet.importers.tracing.steps import ActivationStep, AffineStep, Array
from chalknet.importers.tracing.traced_tensor import TracedTensor
from chalknet.model.data.values import ExactArray
from chalknet.model.layers.dense import Dense
from chalknet.model.model import Model
from chalknet.model.node import count_elements

_POST_TRANSFORMS = {"NONE": "z", "LOGISTIC": "sigmoid(z)", "SOFTMAX": SOFTMAX}


@dataclass(frozen=True)
class PredictedLabel:
    """The predicted class. `class_names` is None for a multilabel classifier."""

    class_names: tuple[str, ...] | None = ()


@dataclass(frozen=True)
class BinaryScores:
    """The columns (1 − p, p) or (−s, s), of which the network computes the second."""

    positive_class: TracedTensor


@dataclass(frozen=True)
class ScoreSum:
    scores: TracedTensor


@dataclass(frozen=True)
class _SumIsZero:
    """The condition with which skl2onnx guards a division by a `ScoreSum`."""


def convert_classifier_node(
    name: str, inputs: Sequence[object], attributes: dict[str, Any]
) -> list[object] | None:
    """Return the outputs of operator `name`, or None if it is not classifier post-processing."""
    is_along_columns = attributes.get("axis") in (1, -1)
    match name, inputs:
        case "LinearClassifier", [TracedTensor() as x]:
            return _convert_linear_classifier(x, **attributes)
        case "ArgMax", [TracedTensor() as x] if x.is_example_axis(attributes.get("axis", 0)):
            return [PredictedLabel()]
        case "ArgMax", [BinaryScores()] if is_along_columns:
            return [PredictedLabel()]
        case "Binarizer", [TracedTensor()]:
            return [PredictedLabel(None)]
        case "ArrayFeatureExtractor", [np.ndarray() as names, PredictedLabel()]:
            return [PredictedLabel(_decode_labels(names.ravel()))]
        case "Cast" | "Reshape" | "Identity", [PredictedLabel() as label, *_]:
            return [label]
        case "ZipMap" | "Identity", [TracedTensor() | BinaryScores() as x]:
            return [x]
        case "Concat", [TracedTensor() as a, TracedTensor() as b] if is_along_columns:
            return [BinaryScores(b)] if _is_complement(a, b) else None
        case "Normalizer", [TracedTensor() as x] if attributes.get("norm") == "L1":
            return [_require_normalized(x)]
        case "ReduceSum", [TracedTensor() as x, *axes] if attributes.get("keepdims", 1):
            reduced_axes = np.asarray(axes[0] if axes else attributes.get("axes", ())).ravel()
            if len(reduced_axes) == 1 and x.is_example_axis(reduced_axes[0]):
                return [ScoreSum(x)]
        case "Div", [TracedTensor() as x, ScoreSum(total)] if _is_absolute_value(total, x):
            return [_require_normalized(x)]
        case "Sub", [ScoreSum() as left, ScoreSum() as right] if left is right:
            return [np.zeros(())]
        case "Equal", [ScoreSum(), np.ndarray() as zero] if not zero.any():
            return [_SumIsZero()]
        case "Where", [_SumIsZero(), unscaled, TracedTensor() as x] if unscaled is x:
            return [x]
    if any(isinstance(item, ScoreSum) for item in inputs):
        raise build_unsupported_error(f"the operator {name}", "after ReduceSum")
    if any(isinstance(item, PredictedLabel | BinaryScores) for item in inputs):
        raise build_unsupported_error(f"the operator {name}", "after Concat or ArgMax")
    return None


def apply_classifier_settings(model: Model, is_binary: bool, label: PredictedLabel | None) -> Model:
    """Return `model` with its class names. Two classes get one unit, as in scikit-learn."""
    if is_binary and (
        label is None or (label.class_names is not None and count_elements(model.output) > 1)
    ):
        raise build_unsupported_error("the operator Concat")
    if label is None or label.class_names is None:
        return model
    *layers, last = model.layers
    if isinstance(last, Dense) and _has_opposite_units(model):
        weights, bias = (
            ExactArray(values.floats[1:]) if isinstance(values, ExactArray) else values
            for values in (last.weights, last.bias)
        )
        last = Dense(1, last.activation, weights, bias)
        is_binary = True
    if is_binary and last.function.name == "identity" and not model.output_scaling:
        last = last.with_activation("step")
    loss = "binary_cross_entropy" if is_binary and last.function.name == "sigmoid" else None
    return evolve(model, layers=(*layers, last), classes=label.class_names, loss=loss)


def _convert_linear_classifier(
    x: TracedTensor,
    coefficients: Array,
    intercepts: Array | None = None,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[bytes] = (),
    post_transform: str = "NONE",
    multi_class: int = 0,
) -> list[object]:
    names = _decode_labels([*classlabels_ints, *classlabels_strings])
    if post_transform not in _POST_TRANSFORMS:
        raise build_unsupported_error(f"the post_transform {post_transform}")
    if coefficients.size != len(names) * x.example_size:
        raise build_unsupported_error(
            "LinearClassifier", "without a row of coefficients for each class"
        )
    scores = convert_linear_regressor(x, coefficients, intercepts, len(names))
    return [PredictedLabel(names), scores.apply_activation(_POST_TRANSFORMS[post_transform])]


def _decode_labels(labels: Iterable[object]) -> tuple[str, ...]:
    return tuple(label.decode() if isinstance(label, bytes) else str(label) for label in labels)


def _is_absolute_value(first: TracedTensor, second: TracedTensor) -> bool:
    """Return whether `first` is |`second`|, or `second` itself."""
    steps = first.find_steps_after(second)
    if steps is None:
        return False
    return all(isinstance(step, ActivationStep) and step.formula == "abs(z)" for step in steps)


def _is_complement(first: TracedTensor, second: TracedTensor) -> bool:
    """Return whether `first` is 1 − `second` for a probability, or else −`second`."""
    extra_steps = [
        (step.operator, step.operand.tolist()) if isinstance(step, AffineStep) else None
        for step in first.find_steps_after(second) or ()
    ]
    last = second.steps[-1] if second.steps else None
    if isinstance(last, ActivationStep) and last.formula == "sigmoid(z)":
        return extra_steps == [("*", -1), ("+", 1)]
    return extra_steps == [("*", -1)]


def _has_opposite_units(model: Model) -> bool:
    """Return whether the last layer has two units with the pre-activations −z and z."""
    last = model.layers[-1]
    if not isinstance(last, Dense) or last.units != 2 or model.output_scaling:
        return False
    arrays = (
        values.floats for values in (last.weights, last.bias) if isinstance(values, ExactArray)
    )
    are_opposite = all(np.array_equal(array[0], -array[1]) for array in arrays)
    return are_opposite and last.function.name in ("identity", "sigmoid")


def _require_normalized(x: TracedTensor) -> TracedTensor:
    """Return x / Σ x, which is supported only if the sum is known to be 1."""
    model = build_model_from_trace(x)
    name = "" if model.output_scaling else model.layers[-1].function.name
    if name == "softmax" or (name == "sigmoid" and _has_opposite_units(model)):
        return x
    raise build_unsupported_error("dividing by the sum of the units (Normalizer, ReduceSum)")
