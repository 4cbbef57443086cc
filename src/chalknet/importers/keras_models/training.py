"""How a Keras model is trained: its loss, regularizers, optimizer and training-only behaviour."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from attrs import evolve

from chalknet.errors import quote_value
from chalknet.importers.keras_models.layers import (
    KERNEL_LAYERS,
    RANDOM_LAYERS,
    KerasConfig,
    LayerCall,
)
from chalknet.importers.keras_models.losses import is_keras_object, read_loss
from chalknet.model.model import Model

#: The options with which `SGD` departs from w ← w − η · gradient.
_SGD_OPTIONS = (
    *("momentum", "weight_decay", "clipnorm", "global_clipnorm", "clipvalue", "use_ema"),
    "gradient_accumulation_steps",
)


def apply_training_settings(
    model: Model, compile_config: KerasConfig, calls: Sequence[LayerCall]
) -> Model:
    """Return `model` with Keras's training settings, or the reasons why they are unsupported."""
    loss, loss_reasons = read_loss(compile_config, model)
    weight_decay, penalty_reasons = _read_weight_decay(calls)
    learning_rate, optimizer_reasons = _read_learning_rate(compile_config.get("optimizer"))
    return evolve(
        model,
        training_unsupported=(*_list_layer_differences(calls), *model.training_unsupported),
        loss=loss,
        loss_unsupported=loss_reasons,
        weight_decay=weight_decay,
        penalty_unsupported=penalty_reasons,
        learning_rate=learning_rate,
        optimizer_unsupported=optimizer_reasons,
    )


def _list_layer_differences(calls: Sequence[LayerCall]) -> Iterator[str]:
    """Yield a reason for each layer that Keras trains otherwise than its inference equations."""
    for call in calls:
        config = call.config
        if call.class_name in RANDOM_LAYERS and config.get("rate", config.get("stddev")) != 0:
            yield f"{call.description} is random in training"
        if not call.is_trainable:
            continue
        if call.class_name == "BatchNormalization":
            yield f"{call.description} uses batch statistics in training"
        if call.class_name == "PReLU":
            yield f"{call.description} has a trainable negative slope"
        if config.get("lora_rank"):
            yield f"{call.description} trains a low-rank update (lora_rank={config['lora_rank']})"
        for key in _list_active_keys(config, "_constraint"):
            yield f"{call.description} has a {key}"


def _list_active_keys(config: KerasConfig, suffix: str) -> list[str]:
    """Return the keys that end in `suffix` and are set, except those of an absent bias."""
    keys = (key for key, value in config.items() if key.endswith(suffix) and value)
    return [key for key in keys if config.get("use_bias", True) or not key.startswith("bias")]


def _read_weight_decay(calls: Sequence[LayerCall]) -> tuple[float, list[str]]:
    """Map one L2 regularizer on every kernel, l2 · Σ w², to `weight_decay` = 2 · l2."""
    reasons = []
    kernel_reasons = []
    strengths = set()
    for call in calls:
        if call.class_name == "ActivityRegularization" and (call.config["l1"] or call.config["l2"]):
            reasons.append(f"{call.description} penalizes its activations")
        strength = 0.0
        for key in _list_active_keys(call.config, "_regularizer"):
            l2_strength = _read_l2_strength(call.config[key])
            # Keras skips the regularizers of frozen variables.
            if l2_strength == 0 or not (call.is_trainable or key == "activity_regularizer"):
                continue
            if key == "kernel_regularizer" and l2_strength:
                strength = l2_strength
                kernel_reasons.append(
                    f"{call.description} has an L2 kernel_regularizer (l2={strength}) that does "
                    "not apply equally to all layers"
                )
            else:
                reasons.append(f"{call.description} has a regularizer ({key})")
        if call.class_name in KERNEL_LAYERS:
            strengths.add(strength)
    if len(strengths) > 1:
        reasons += kernel_reasons
    if reasons:
        return 0, reasons
    return 2 * max(strengths, default=0), []


def _read_l2_strength(regularizer: object) -> float | None:
    """Return `l2`, or None unless `regularizer` is a pure L2 penalty."""
    if not isinstance(regularizer, dict) or not is_keras_object(regularizer):
        return None
    if regularizer["class_name"] not in ("L1", "L2", "L1L2") or regularizer["config"].get("l1"):
        return None
    strength = _recover_decimal(regularizer["config"].get("l2", 0))
    return strength if strength >= 0 else None


def _read_learning_rate(optimizer: KerasConfig | None) -> tuple[float | None, list[str]]:
    """Return the learning rate of plain `SGD`, or None with the reason why `optimizer` differs."""
    if not optimizer:
        return None, []
    name = optimizer["class_name"]
    config = optimizer["config"]
    learning_rate = config.get("learning_rate")
    options = [f"{key}={quote_value(config[key])}" for key in _SGD_OPTIONS if config.get(key)]
    if name != "SGD" or not is_keras_object(optimizer):
        difference = "is not plain gradient descent"
    elif options:
        difference = f"has {', '.join(options)}"
    elif not isinstance(learning_rate, int | float):
        difference = "has a learning rate schedule"
    elif learning_rate <= 0:
        difference = f"has learning_rate={learning_rate}"
    else:
        return _recover_decimal(learning_rate), []
    return None, [f"the compiled optimizer {quote_value(name)} {difference}"]


def _recover_decimal(value: float) -> float:
    """Return 0.01 for float32's 0.009999999776; leave a value that is not a float32 unchanged."""
    rounded = np.float32(value)
    return float(str(rounded)) if float(rounded) == value else float(value)
