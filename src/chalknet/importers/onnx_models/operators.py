"""Converters of ONNX's operators. Inputs are positional, and attributes are keywords."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx

from chalknet.importers.import_errors import build_unsupported_error
from chalknet.importers.onnx_models.image_operators import IMAGE_CONVERTERS
from chalknet.importers.tracing import formulas
from chalknet.importers.tracing.arithmetic import (
    Comparison,
    Converter,
    Formatter,
    Operand,
    apply_binary_operator,
    apply_matmul,
    apply_where,
    find_activation_converter,
    fuse_elementwise,
)
from chalknet.importers.tracing.sequence_operations import apply_gather
from chalknet.importers.tracing.steps import Array
from chalknet.importers.tracing.traced_tensor import TracedTensor, require_constant

#: The supported element types, by ONNX's type code.
FLOAT_DTYPES = {1: np.float32, 11: np.float64}


def get_dtype_name(element_type: int) -> str:
    """Return the name of an ONNX element type code, such as "int64" for 7."""
    return str(onnx.TensorProto.DataType.Name(element_type)).lower()


def get_operator_converter(name: str, opset: int) -> Converter:
    if name in ("Softmax", "LogSoftmax") and opset < 13:
        return partial(_convert_legacy_softmax, name == "LogSoftmax")
    converter = _CONVERTERS.get(name) or find_activation_converter(name, _ACTIVATION_FORMATTERS)
    if converter is None:
        raise build_unsupported_error(f"the operator {name}")
    return converter


def _convert_gemm(
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> TracedTensor:
    if transA or not isinstance(a, TracedTensor):
        raise build_unsupported_error("Gemm", "other than activations times fixed weights")
    weights = require_constant(b)
    z = a.apply_dense(weights if transB else weights.T).apply_affine("*", alpha)
    return z if c is None else z.apply_affine("+", require_constant(c).astype(np.float64) * beta)


def _convert_legacy_softmax(logarithm: bool, x: TracedTensor, axis: int = 1) -> TracedTensor:
    """Before opset 13, a softmax runs over all the axes from `axis` on."""
    return _convert_flatten(x, axis).apply_softmax(1, logarithm).with_shape(x.shape)


def _convert_flatten(x: TracedTensor, axis: int = 1) -> TracedTensor:
    return x.with_shape((math.prod(x.shape[:axis]), -1))


def _convert_reshape(x: TracedTensor, shape: Array, allowzero: int = 0) -> TracedTensor:
    lengths = enumerate(require_constant(shape).tolist())
    return x.with_shape(length if length or allowzero else x.shape[n] for n, length in lengths)


def _convert_squeeze(x: TracedTensor, axes: Sequence[int] | None = None) -> TracedTensor:
    return x.with_shape(x.flat_indices.squeeze(None if axes is None else tuple(axes)).shape)


def _convert_unsqueeze(x: TracedTensor, axes: Sequence[int]) -> TracedTensor:
    return x.with_shape(np.expand_dims(x.flat_indices, tuple(axes)).shape)


def _convert_gather(x: TracedTensor, indices: Array, axis: int = 0) -> TracedTensor:
    return apply_gather(x, x.flat_indices.take(require_constant(indices), axis), "Gather")


def _convert_cast(
    x: TracedTensor, to: int, saturate: int = 1, round_mode: str = "up"
) -> TracedTensor:
    if to not in FLOAT_DTYPES:
        raise build_unsupported_error(
            "Cast", f"to {get_dtype_name(to)}", "Export the model in float32 or float64."
        )
    return x


def _convert_dropout(
    x: TracedTensor, ratio: object = None, training: object = False, seed: int = 0
) -> TracedTensor:
    if training:
        raise build_unsupported_error("Dropout", "in training mode")
    return x


def _convert_batch_norm(
    x: TracedTensor,
    gain: Array,
    shift: Array,
    mean: Array,
    variance: Array,
    epsilon: float = 1e-5,
    momentum: object = None,
    training_mode: int = 0,
    spatial: int = 1,
) -> TracedTensor:
    if not spatial:
        raise build_unsupported_error("BatchNormalization", "with statistics for each position")
    if training_mode:
        raise build_unsupported_error("BatchNormalization", "in training mode")
    return x.apply_batch_norm(1, mean, variance, epsilon, gain, shift)


def convert_linear_regressor(
    x: TracedTensor,
    coefficients: Array,
    intercepts: Array | None = None,
    targets: int = 1,
    post_transform: str = "NONE",
) -> TracedTensor:
    if post_transform != "NONE":
        raise build_unsupported_error(f"the post_transform {post_transform}")
    return x.apply_dense(coefficients.reshape(targets, -1), intercepts)


_ACTIVATION_FORMATTERS: dict[str, Formatter] = {
    "LeakyRelu": lambda alpha=0.01: formulas.format_leaky_relu(alpha),
    "PRelu": lambda weight: formulas.format_leaky_relu(require_constant(weight)),
    "Elu": formulas.format_elu,
    "Celu": formulas.format_celu,
    "Selu": formulas.format_selu,
    "Gelu": formulas.format_gelu,
    "Softplus": lambda: formulas.format_softplus(),
    "Swish": lambda alpha=1: (
        "silu(z)" if alpha == 1 else f"z * sigmoid({formulas.format_constant(alpha)} * z)"
    ),
    "HardSigmoid": lambda alpha=0.2, beta=0.5: formulas.format_hard_sigmoid(alpha, beta),
    "ThresholdedRelu": lambda alpha=1: formulas.format_threshold(alpha),
    "Clip": lambda min=None, max=None: formulas.format_clip(min, max),
}
_OPERATORS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "Pow": "**"}
_COMPARISONS = {"Greater": ">", "GreaterOrEqual": ">=", "Less": "<", "LessOrEqual": "<="}

_CONVERTERS: dict[str, Converter] = {
    **{name: partial(apply_binary_operator, operator) for name, operator in _OPERATORS.items()},
    **{name: partial(Comparison, operator) for name, operator in _COMPARISONS.items()},
    **IMAGE_CONVERTERS,
    "Where": apply_where,
    "Neg": lambda x: x.apply_affine("*", -1),
    "Max": lambda a, b: fuse_elementwise("max({}, {})", a, b),
    "Min": lambda a, b: fuse_elementwise("min({}, {})", a, b),
    "Softmax": lambda x, axis=-1: x.apply_softmax(axis),
    "LogSoftmax": lambda x, axis=-1: x.apply_softmax(axis, logarithm=True),
    "Gemm": _convert_gemm,
    "MatMul": apply_matmul,
    "BatchNormalization": _convert_batch_norm,
    "Dropout": _convert_dropout,
    "Identity": lambda x: x,
    "Cast": _convert_cast,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Flatten": _convert_flatten,
    "Reshape": _convert_reshape,
    "Squeeze": _convert_squeeze,
    "Unsqueeze": _convert_unsqueeze,
    "Gather": _convert_gather,
    "Transpose": lambda x, perm=None: apply_gather(x, x.flat_indices.transpose(perm), "Transpose"),
    "Scaler": lambda x, offset=0, scale=1: x.apply_affine("-", offset).apply_affine("*", scale),
    "LinearRegressor": convert_linear_regressor,
}
