"""Replaces the seven layers of a transformer block by one `Transformer` layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from chalknet.model.layers.attention import Attention
from chalknet.model.layers.base import Layer
from chalknet.model.layers.dense import Dense
from chalknet.model.layers.layer_norm import LayerNorm
from chalknet.model.layers.residual import Residual
from chalknet.model.layers.transformer import Transformer

_BLOCK_LENGTH = 7


def fuse_transformer_blocks(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """Fuse each block that no later residual connection reads from the inside."""
    fused = list(layers)
    start = 0
    while (end := start + _BLOCK_LENGTH) <= len(fused):
        forks_by_join = {
            index: index - layer.skips
            for index, layer in enumerate(fused[end:], end)
            if isinstance(layer, Residual)
        }
        block = _match_block(fused[start:end])
        if block and not any(start < fork < end for fork in forks_by_join.values()):
            for join, fork in forks_by_join.items():
                if fork <= start:
                    fused[join] = Residual(join - fork - (_BLOCK_LENGTH - 1))
            fused[start:end] = [block]
        start += 1
    return tuple(fused)


def _match_block(layers: Sequence[Any]) -> Transformer | None:
    pattern = [layer.skips if isinstance(layer, Residual) else type(layer) for layer in layers]
    norm_first = pattern == [LayerNorm, Attention, 2, LayerNorm, Dense, Dense, 3]
    if norm_first:
        first_norm, attention, _, second_norm, up, down, _ = layers
    elif pattern == [Attention, 1, LayerNorm, Dense, Dense, 2, LayerNorm]:
        attention, _, first_norm, up, down, _, second_norm = layers
    else:
        return None
    biases = attention.bias or dict.fromkeys(attention.weights, False)
    tables = {
        "weights": {**attention.weights, "up": up.weights, "down": down.weights},
        "bias": {**biases, "up": up.bias, "down": down.bias},
        "gain": {"attention": first_norm.gain, "feed_forward": second_norm.gain},
        "shift": {"attention": first_norm.shift, "feed_forward": second_norm.shift},
    }
    # A block has each kind of parameter in all its parts, or in none.
    is_mixed = any(any(table.values()) != all(table.values()) for table in tables.values())
    is_standard = down.function.name == "identity" and not up.function.is_vector_valued
    if is_mixed or not is_standard or first_norm.epsilon != second_norm.epsilon:
        return None
    values = {key: all(table.values()) and table for key, table in tables.items()}
    settings = attention.heads, up.activation, attention.causal, norm_first, first_norm.epsilon
    return Transformer(up.units, *settings, **values)
