"""The shorthand 3-4-2: the number of inputs, then each dense layer's units."""

from __future__ import annotations

import re
from collections.abc import Sequence

from chalknet.errors import ChalknetError, error_context, format_count
from chalknet.model.layers.dense import Dense
from chalknet.model.model import Model

_DASH = r"\s*[-–—−]\s*"
_SIZE = r"(\d+|[A-Za-z](_?\d+)?)"


def is_shorthand(text: str) -> bool:
    return re.fullmatch(rf"{_SIZE}({_DASH}{_SIZE})+", text.strip()) is not None


def parse_shorthand(text: str, activation: object = None) -> Model:
    """Return an MLP. `activation` is one for all layers, a list, or comma-separated text."""
    inputs, *units = re.split(_DASH, text.strip())
    if isinstance(activation, str):
        activation = _split_at_top_level_commas(activation)
    activations = activation if isinstance(activation, Sequence) else [activation or "sigmoid"]
    with error_context(text if len(text) < 40 else text[:37] + "..."):
        if len(activations) not in (1, len(units)):
            raise ChalknetError(
                f"there are {format_count(len(activations), 'activation')} for "
                f"{format_count(len(units), 'layer')}. Give one for all, or one per layer."
            )
        layers = []
        for index, size in enumerate(units):
            with error_context(f"layer {index + 1}"):
                layers.append(Dense(size, activations[index % len(activations)]))
        return Model(inputs=inputs, layers=tuple(layers))


def _split_at_top_level_commas(text: str) -> list[str]:
    parts = [""]
    depth = 0
    for character in text:
        if character in "([":
            depth += 1
        elif character in ")]":
            depth -= 1
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts
