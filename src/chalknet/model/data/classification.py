"""The mapping from a network's outputs to classes."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from chalknet.model.data.named_values import list_values
from chalknet.model.model import Model
from chalknet.model.node import count_elements


def get_decision_threshold(model: Model) -> Fraction:
    """Return the midpoint of a single output's range, above which it means the second class."""
    targets = _collect_target_values(model)
    is_signed = model.graph.output_nodes[0].function.name in ("tanh", "sign") and 0 not in targets
    return Fraction(0) if is_signed or targets == {-1, 1} else Fraction(1, 2)


def _collect_target_values(model: Model) -> set[Fraction]:
    arrays = (y for example in model.examples for y in list_values(example.y)[:1])
    return {y[(0,) * len(y.shape)] for y in arrays}


def is_classifier(model: Model) -> bool:
    """Whether the model has class names, a softmax output, or one output with binary targets."""
    function = model.graph.output_nodes[0].function
    output, *other_outputs = model.output_tensors
    if other_outputs or len(output.axes) != 1:
        return False
    if [target.shape for target in model.target_tensors] != [output.shape]:
        return bool(model.classes)
    if model.classes or function.is_vector_valued:
        return True
    targets = _collect_target_values(model)
    is_binary = targets <= {0, 1} or targets <= {-1, 1}
    is_saturating = function.discontinuities or function.name in ("sigmoid", "tanh")
    has_two_classes = len(targets) > 1 or bool(is_saturating)
    return count_elements(output) == 1 and is_binary and has_two_classes


def predict_class(outputs: Sequence[Any], threshold: Any) -> int:
    """Return the index of the largest output, or 1 if a single output exceeds `threshold`."""
    if len(outputs) == 1:
        return int(outputs[0] > threshold)
    return max(range(len(outputs)), key=outputs.__getitem__)
