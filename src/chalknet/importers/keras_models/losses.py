"""The loss that a Keras model was compiled with, as one of chalknet's losses."""

from __future__ import annotations

import math

from chalknet.errors import quote_value
from chalknet.importers.keras_models.layers import KerasConfig
from chalknet.model.model import Model
from chalknet.model.training.losses import LOSSES

#: Keras's loss names, in lower case and without underscores, and the loss with the same term.
_EQUIVALENTS = {
    **dict.fromkeys(("mse", "meansquarederror"), "mse"),
    **dict.fromkeys(("mae", "meanabsoluteerror"), "absolute_error"),
    **dict.fromkeys(("bce", "binarycrossentropy"), "binary_cross_entropy"),
    **dict.fromkeys(("categoricalcrossentropy", "sparsecategoricalcrossentropy"), "cross_entropy"),
}
#: For each option of a loss class, the values that leave its formula unchanged.
_NEUTRAL_VALUES = {
    "reduction": ("sum_over_batch_size", "mean", "mean_with_sample_weight"),
    "from_logits": (False,),
    "label_smoothing": (0,),
    "ignore_class": (None,),
    "axis": (-1,),
}


def read_loss(compile_config: KerasConfig, model: Model) -> tuple[str | None, list[str]]:
    """Return the name of the equivalent loss, or None with the reason why there is none."""
    entry = _unwrap_single(compile_config.get("loss"))
    if entry is None:
        return None, []
    name, options, is_builtin = _parse_loss(entry)

    def report_unsupported(difference: str) -> tuple[None, list[str]]:
        return None, [f"the compiled loss {quote_value(name)} {difference}"]

    equivalent = _EQUIVALENTS.get(name.lower().replace("_", ""))
    if not is_builtin:
        return report_unsupported("is user-defined")
    if equivalent is None:
        return report_unsupported("has no equivalent")
    for key, neutral_values in _NEUTRAL_VALUES.items():
        if key in options and options[key] not in neutral_values:
            return report_unsupported(f"has {key}={quote_value(options[key])}")
    activation = LOSSES[equivalent].required_activation
    if activation and (model.output_scaling or model.layers[-1].function.name != activation):
        return report_unsupported(f"is applied to outputs that are not those of a {activation}")
    weight = _unwrap_single(compile_config.get("loss_weights"))
    if weight is None or isinstance(weight, int | float):
        loss_name = _find_scaled_loss(equivalent, 1 if weight is None else weight, model)
        if loss_name:
            return loss_name, []
    if weight in (None, 1):
        return report_unsupported(f"averages over the outputs, whereas {equivalent} sums over them")
    return report_unsupported(f"has loss_weights={quote_value(weight)}")


def _find_scaled_loss(equivalent: str, weight: float, model: Model) -> str | None:
    """Return the loss equal to `weight` times Keras's mean of the terms of `equivalent`."""
    shape = [int(length) for length in model.output.shape]
    output_count = math.prod(shape)
    # Keras averages over every axis, except that a categorical cross-entropy sums its classes.
    factor = weight / (math.prod(shape[:-1]) if equivalent == "cross_entropy" else output_count)
    for name in (equivalent, *LOSSES):
        loss = LOSSES[name]
        loss_factor = abs(float(loss.factor)) / (output_count if loss.is_mean else 1)
        has_same_term = loss.term is LOSSES[equivalent].term
        if has_same_term and math.isclose(loss_factor, factor, rel_tol=1e-12):
            return name
    return None


def _unwrap_single(value: object) -> object:
    """Return the item of a list, tuple or dictionary that has one item for the one output."""
    if isinstance(value, dict) and value.get("class_name") == "__tuple__":
        return _unwrap_single(value["config"]["value"])
    items = list(value.values()) if isinstance(value, dict) else value
    return _unwrap_single(items[0]) if isinstance(items, list) and len(items) == 1 else value


def _parse_loss(entry: object) -> tuple[str, KerasConfig, bool]:
    """Return the name and the options of a serialized loss, and whether Keras defines it."""
    if isinstance(entry, str):
        return entry, {}, True
    if not isinstance(entry, dict) or "class_name" not in entry:
        return "several losses", {}, True
    is_builtin = is_keras_object(entry)
    if entry["class_name"] == "function":
        return entry["config"], {}, is_builtin
    return entry["class_name"].strip("_"), entry["config"], is_builtin


def is_keras_object(entry: KerasConfig) -> bool:
    """Return whether a serialized object is defined by Keras, and not by a user."""
    return str(entry.get("module")).split(".")[0] == "keras"
