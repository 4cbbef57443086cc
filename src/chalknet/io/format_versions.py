"""The versions of the network file. A file gets the oldest one that can express its network."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from chalknet.errors import ChalknetError, quote_value

LATEST_FORMAT_VERSION = 2

# Format 1 is frozen, so these lists never grow.
_FORMAT_1_KEYS = {
    *("title", "description", "inputs", "outputs", "classes", "dtype", "frozen", "tied"),
    *("loss", "learning_rate", "weight_decay", "input_scaling", "output_scaling", "output_shape"),
    *("training_unsupported", "jacobian_unsupported", "loss_unsupported"),
    *("penalty_unsupported", "optimizer_unsupported"),
}
_FORMAT_1_LOSSES = (
    *("half_squared_error", "squared_error", "mse", "absolute_error"),
    *("binary_cross_entropy", "cross_entropy", "negative_log_likelihood"),
)
_FORMAT_1_LAYER_TYPES = {
    *("dense", "activation", "residual", "layer_norm", "flatten", "last_step", "mean_step"),
    *("conv1d", "conv2d", "avg_pool", "max_pool", "rnn", "gru", "lstm"),
    *("attention", "transformer", "embedding", "positions"),
}
_FORMAT_1_LAYER_KEYS = {
    *("type", "units", "activation", "weights", "bias", "recurrent_weights", "recurrent_bias"),
    *("filters", "kernel", "stride", "padding", "dilation", "window", "size", "skips", "tokens"),
    *("gain", "shift", "epsilon", "heads", "hidden", "causal", "scale", "projected", "norm_first"),
}


def select_format_version(header: Mapping[str, Any], layers: Iterable[Mapping[str, Any]]) -> int:
    """`header` and `layers` are the tables that the file will have."""
    is_format_1 = (
        header.keys() <= _FORMAT_1_KEYS
        and not isinstance(header["inputs"], Mapping)
        and header.get("loss", "mse") in _FORMAT_1_LOSSES
        and all(map(_is_format_1_layer, layers))
    )
    return 1 if is_format_1 else 2


def _is_format_1_layer(table: Mapping[str, Any]) -> bool:
    has_old_type = table.get("type", "dense") in _FORMAT_1_LAYER_TYPES
    return has_old_type and table.keys() <= _FORMAT_1_LAYER_KEYS


def validate_format_version(version: object) -> None:
    """Every supported version is read alike, since a newer one only adds keys and types."""
    supported = range(1, LATEST_FORMAT_VERSION + 1)
    if version in (*supported, *map(str, supported)) and not isinstance(version, bool):
        return
    is_newer = isinstance(version, int) and version > LATEST_FORMAT_VERSION
    fix = "Upgrade chalknet." if is_newer else f"Write format = {LATEST_FORMAT_VERSION}."
    raise ChalknetError(
        f"the format is {quote_value(version)}, but this chalknet reads the formats 1 to "
        f"{LATEST_FORMAT_VERSION}. {fix}"
    )
