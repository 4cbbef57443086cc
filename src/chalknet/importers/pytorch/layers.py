"""Converters of torch's image and sequence functions. The parameters have torch's names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Literal, NamedTuple

import numpy as np

from chalknet.errors import ChalknetError
from chalknet.importers.import_errors import build_unsupported_error
from chalknet.importers.tracing import image_operations, sequence_operations
from chalknet.importers.tracing.arithmetic import Converter
from chalknet.importers.tracing.image_operations import Reduction, WindowSpec
from chalknet.importers.tracing.steps import Array, LayerStep
from chalknet.importers.tracing.traced_tensor import (
    FlatIndices,
    TracedTensor,
    require_constant,
    to_layer_parameter,
)
from chalknet.model.data.values import ExactArray
from chalknet.model.layers.attention import Attention
from chalknet.model.layers.base import Layer
from chalknet.model.layers.recurrent import GRU, LSTM, RNN

#: One value for all axes, or one for each.
_Sizes = int | Sequence[int]

_RECURRENT_FIELDS = ("weights", "recurrent_weights", "bias", "recurrent_bias")
#: A mask entry at or below this value makes the attention weight underflow to 0.
_MASK_THRESHOLD = -1e9


class AuxiliaryOutput(NamedTuple):
    """A secondary result of a layer, which is usable only where it repeats the main output.

    `flat_indices` points into `traced_tensor` for those elements, and is −1 for the others.
    """

    description: str
    traced_tensor: TracedTensor | None = None
    flat_indices: FlatIndices | None = None

    def build_error(self) -> ChalknetError:
        return build_unsupported_error(
            f"using {self.description}", fix="Use the main output, or h_n[-1]."
        )


_Outputs = tuple[TracedTensor | AuxiliaryOutput, ...]


def reject_active_dropout(is_active: object) -> None:
    if is_active:
        raise ChalknetError(
            "dropout stays on after eval(), so the output is random. Pass training=self.training."
        )


def _convert_convolution(
    input: TracedTensor,
    weight: Array,
    bias: Array | None = None,
    stride: _Sizes = 1,
    padding: _Sizes = 0,
    dilation: _Sizes = 1,
    groups: int = 1,
) -> TracedTensor:
    window = WindowSpec(require_constant(weight).shape[2:], stride, padding, dilation)
    return image_operations.apply_convolution(input, weight, bias, window, groups)


def _build_window(
    spatial_rank: int, size: _Sizes, stride: _Sizes | None, *rest: _Sizes
) -> WindowSpec:
    return WindowSpec(np.broadcast_to(size, spatial_rank).tolist(), stride or size, *rest)


def _convert_max_pool(
    spatial_rank: int,
    input: TracedTensor,
    kernel_size: _Sizes,
    stride: _Sizes | None = None,
    padding: _Sizes = 0,
    dilation: _Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> TracedTensor:
    window = _build_window(spatial_rank, kernel_size, stride, padding, dilation)
    return image_operations.apply_pooling(input, "max", window, ceil_mode)


def _convert_avg_pool(
    spatial_rank: int,
    input: TracedTensor,
    kernel_size: _Sizes,
    stride: _Sizes | None = None,
    padding: _Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> TracedTensor:
    window = _build_window(spatial_rank, kernel_size, stride, padding)
    if divisor_override not in (None, np.prod(window.kernel_size)):
        raise build_unsupported_error("average pooling", "with a divisor_override", "Leave it out.")
    return image_operations.apply_pooling(input, "mean", window, ceil_mode, count_include_pad)


def _convert_adaptive_pool(
    reduction: Reduction,
    spatial_rank: int,
    input: TracedTensor,
    output_size: _Sizes,
    return_indices: bool = False,
) -> TracedTensor:
    output_sizes = np.broadcast_to(output_size, spatial_rank).tolist()
    return image_operations.apply_adaptive_pooling(input, reduction, output_sizes)


def _convert_pad(
    input: TracedTensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> TracedTensor:
    # torch lists the last axis first.
    widths = np.pad(pad, (0, 2 * len(input.shape) - len(pad))).reshape(-1, 2)[::-1]
    return image_operations.apply_padding(input, widths, mode, value)


def _convert_reduction(
    reduction: Reduction,
    input: TracedTensor,
    dim: _Sizes = (),
    keepdim: bool = False,
    *,
    axis: _Sizes | None = None,
) -> TracedTensor:
    axes = np.ravel(dim if axis is None else axis).tolist()
    return sequence_operations.apply_reduction(input, reduction, axes, keepdim)


def _convert_max(input: TracedTensor, dim: object, keepdim: bool = False) -> _Outputs:
    if not isinstance(dim, int):
        raise build_unsupported_error("max", "of two tensors", "Use torch.maximum.")
    indices = AuxiliaryOutput("the indices of a maximum")
    return _convert_reduction("max", input, dim, keepdim), indices


def _convert_embedding(
    input: TracedTensor,
    weight: Array,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> TracedTensor:
    if max_norm is not None:
        raise build_unsupported_error("an embedding", "with max_norm", "Leave it out.")
    return sequence_operations.apply_embedding(input, weight)


def _convert_layer_norm(
    input: TracedTensor,
    normalized_shape: Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> TracedTensor:
    return sequence_operations.apply_layer_norm(input, len(normalized_shape), weight, bias, eps)


def _convert_recurrence(
    layer_type: Callable[..., Layer],
    input: TracedTensor,
    hx: object,
    params: list[Array],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> _Outputs:
    operation = "a recurrent layer"
    arrays_per_layer = 4 if has_biases else 2
    if bidirectional:
        raise build_unsupported_error(operation, "with bidirectional=True", "Use one direction.")
    if len(params) != arrays_per_layer * num_layers:
        raise build_unsupported_error(operation, "with a proj_size", "Leave it at 0.")
    initial_states = hx if isinstance(hx, list) else [hx]
    if any(not isinstance(state, np.ndarray) or state.any() for state in initial_states):
        fix = "Call it without a state."
        raise build_unsupported_error(operation, "whose first state is not 0", fix)
    reject_active_dropout(dropout and train and num_layers > 1)
    time_axis = 1 if batch_first else 0
    units = params[1].shape[1]
    x = input
    for start in range(0, len(params), arrays_per_layer):
        arrays = params[start : start + arrays_per_layer]
        pairs = zip_longest(_RECURRENT_FIELDS, arrays)
        layer = layer_type(units, **{field: to_layer_parameter(array) for field, array in pairs})
        x = sequence_operations.apply_sequence_layer(x, layer, units, time_axis, operation)
    last_step = np.expand_dims(x.flat_indices.take(-1, time_axis), 0)
    h_n: TracedTensor | AuxiliaryOutput
    if num_layers == 1:
        h_n = sequence_operations.apply_gather(x, last_step, "h_n")
    else:
        lower_layers = np.full((num_layers - 1, *last_step.shape[1:]), -1)
        flat_indices = np.concatenate([lower_layers, last_step])
        h_n = AuxiliaryOutput("the states of the lower layers in h_n", x, flat_indices)
    if len(initial_states) == 1:
        return x, h_n
    return x, h_n, AuxiliaryOutput("the cell state c_n")


def _convert_attention(
    query: TracedTensor,
    key: object,
    value: object,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Array,
    in_proj_bias: Array | None,
    bias_k: Array | None,
    bias_v: Array | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Array,
    out_proj_bias: Array | None,
    training: bool = True,
    key_padding_mask: Array | None = None,
    attn_mask: object = None,
    is_causal: bool = False,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    **other_options: Array | bool | None,
) -> _Outputs:
    if not all(_is_same_tensor(query, other) for other in (key, value)):
        fix = "Pass the same tensor as query, key and value."
        raise build_unsupported_error("attention", "other than self-attention", fix)
    options = {"add_bias_kv": bias_k, "add_zero_attn": add_zero_attn, **other_options}
    for name, option in (options | {"key_padding_mask": key_padding_mask}).items():
        if np.any(option) or (name == "add_bias_kv" and option is not None):
            raise build_unsupported_error("attention", f"with {name}", "Leave it out.")
    reject_active_dropout(dropout_p and training)
    layer = Attention(
        num_heads,
        causal=_is_causal_mask(attn_mask, is_causal),
        projected=True,
        weights=_split_projections(in_proj_weight, out_proj_weight),
        bias=_split_projections(in_proj_bias, out_proj_bias),
    )
    x = sequence_operations.apply_sequence_layer(query, layer, embed_dim_to_check, 0, "attention")
    return x, AuxiliaryOutput("the attention weights")


def _is_same_tensor(x: object, other: object) -> bool:
    """Compare layer steps by value, since a norm may be called once for each operand."""
    if not isinstance(x, TracedTensor) or not isinstance(other, TracedTensor):
        return False
    steps, other_steps = (
        [step.layer if isinstance(step, LayerStep) else step for step in tensor.steps]
        for tensor in (x, other)
    )
    return steps == other_steps and np.array_equal(x.flat_indices, other.flat_indices)


def _split_projections(
    stacked: Array | None, output: Array | None
) -> dict[str, ExactArray | Literal[False]] | Literal[False]:
    """Return the stacked query, key and value parameters, and the output's, by part name."""
    if stacked is None and output is None:
        return False
    arrays = [*np.split(require_constant(stacked), 3), require_constant(output)]
    return dict(zip(Attention.parts.values(), map(to_layer_parameter, arrays), strict=True))


def _is_causal_mask(mask: object, is_causal: bool) -> bool:
    """Return whether `mask` is causal. torch treats `is_causal` only as a hint about the mask."""
    if mask is None:
        return False
    if isinstance(mask, np.ndarray):
        is_masked = mask if mask.dtype == bool else mask <= _MASK_THRESHOLD
        is_future = np.triu(np.ones(mask.shape[-2:], bool), 1)
        if not mask[~is_masked].any() and (is_masked == is_future).all():
            return True
        if not mask.any() and not is_causal:
            return False
    fix = "Use nn.Transformer.generate_square_subsequent_mask, or no mask."
    raise build_unsupported_error("attention", "with another mask than the causal one", fix)


LAYER_CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("conv1d", "conv2d"), _convert_convolution),
    **{f"max_pool{n}d": partial(_convert_max_pool, n) for n in (1, 2)},
    **{f"avg_pool{n}d": partial(_convert_avg_pool, n) for n in (1, 2)},
    **{f"adaptive_max_pool{n}d": partial(_convert_adaptive_pool, "max", n) for n in (1, 2)},
    **{f"adaptive_avg_pool{n}d": partial(_convert_adaptive_pool, "mean", n) for n in (1, 2)},
    "pad": _convert_pad,
    "mean": partial(_convert_reduction, "mean"),
    "amax": partial(_convert_reduction, "max"),
    "max": _convert_max,
    "embedding": _convert_embedding,
    "layer_norm": _convert_layer_norm,
    "rnn_tanh": partial(_convert_recurrence, RNN),
    "rnn_relu": partial(_convert_recurrence, partial(RNN, activation="relu")),
    "gru": partial(_convert_recurrence, GRU),
    "lstm": partial(_convert_recurrence, LSTM),
    "multi_head_attention_forward": _convert_attention,
}
