"""The standard functions, defined here so that a formula's names do not rely on the model's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from chalknet.verification.proofreading.evaluation.errors import ShapeError, UnsupportedError
from chalknet.verification.proofreading.evaluation.values import Array, Value, combine_values

Elementwise: TypeAlias = Callable[[Array], ArrayLike]

_NUMPY_NAMES = "exp log sin cos tan sinh cosh tanh sqrt abs arctan arcsin arccos sign"
_erf = np.vectorize(math.erf, otypes=[float])


def _compute_sigmoid(z: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-z)))


ELEMENTWISE_FUNCTIONS: dict[str, Elementwise] = {
    **{
        name: getattr(np, name)
        for name in ["exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sqrt", "abs"]
    },
    **{name: getattr(np, name) for name in ["arctan", "arcsin", "arccos", "sign"]},
    **dict.fromkeys(("σ", "sigmoid", "sigm", "logistic"), _compute_sigmoid),
    "ln": np.log,
    "sgn": np.sign,
    "erf": _erf,
    "sech": lambda z: 1 / np.cosh(z),
    "logit": lambda p: np.log(p / (1 - p)),
    "relu": lambda z: np.maximum(z, 0),
    "softplus": lambda z: np.logaddexp(0, z),
    "silu": lambda z: z * _compute_sigmoid(z),
    "gelu": lambda z: z * (1 + _erf(z / math.sqrt(2))) / 2,
}
#: Each acts along one axis.
VECTOR_FUNCTIONS = ("softmax", "logsoftmax")
ARRAY_FUNCTIONS = ("diag", "tr", "trace", "det", "max", "min")


def normalize_function_name(name: str) -> str:
    return name if len(name) == 1 else name.lower().replace("_", "")


def differentiate_function(function: Elementwise, order: int) -> Elementwise:
    """Return the derivative of `order`, by central differences."""
    if not order:
        return function
    step = 1e-5 if order == 1 else 3e-4
    if order > 2:
        raise UnsupportedError(f"a derivative of order {order} is not supported")

    def compute_derivative(z: Array) -> Array:
        above, below = np.asarray(function(z + step)), np.asarray(function(z - step))
        if order == 2:
            return np.asarray((above - 2 * np.asarray(function(z)) + below) / step**2)
        # At a kink the derivative is a convention, so it is left undefined.
        is_kink = abs(above - 2 * np.asarray(function(z)) + below) > 1e-7 * (1 + abs(above))
        return np.where(is_kink, np.nan, (above - below) / (2 * step))

    return compute_derivative


def apply_vector_function(name: str, value: Value, axis: int) -> Value:
    """`axis` is negative, and counts from the last axis."""
    shifted = value.array - value.array.max(axis, keepdims=True)
    logarithm = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return Value(np.exp(logarithm) if name == "softmax" else logarithm, value.indices)


def apply_array_function(name: str, arguments: Sequence[Value]) -> Value:
    value = arguments[0]
    if name in ("max", "min"):
        if len(arguments) == 1:
            return value.reduce_entries(np.max if name == "max" else np.min)
        extremum = np.maximum if name == "max" else np.minimum
        return reduce(lambda left, right: combine_values(extremum, left, right), arguments)
    if len(arguments) > 1:
        raise UnsupportedError(f"{name} has {len(arguments)} arguments, but takes one")
    if value.is_scalar:
        return value
    if name == "diag" and value.is_vector:
        size = max(value.shape)
        return value.with_shape((size, 1)).map_array(lambda column: column * np.eye(size))
    if len(value.shape) != 2 or value.shape[0] != value.shape[1]:
        raise ShapeError(f"{name} is applied to a matrix that is not square")
    if name == "det":
        return value.map_array(np.linalg.det)
    diagonal = value.map_array(lambda matrix: np.diagonal(matrix, 0, -2, -1)[..., None])
    return diagonal if name == "diag" else diagonal.reduce_entries(np.sum)


def compute_norm(value: Value, order: float) -> Value:
    """The entrywise norm, which for a matrix and `order` 2 is the Frobenius norm."""
    total = value.map_array(lambda array: abs(array) ** order).reduce_entries(np.sum)
    return total.map_array(lambda array: array ** (1 / order))
