"""The frameworks' activations as formulas in z, in the syntax of `parse_activation`."""

from __future__ import annotations

import ast
import math
import re
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from sympy import Expr, expand

from chalknet import limits
from chalknet.errors import ChalknetError
from chalknet.ir.functions import inline_functions
from chalknet.model.activation_formulas import parse_activation

SOFTMAX = "softmax(z)"

#: By the activation's name, in lower case and without underscores.
_PARAMETERLESS_FORMULAS = {
    **{name: f"{name}(z)" for name in ("relu", "sigmoid", "tanh", "silu", "sign", "abs", "erf")},
    **{name: f"{name}(z)" for name in ("exp", "log", "sqrt", "sin", "cos", "atan", "asinh")},
    **dict.fromkeys(("hardswish", "hardsilu"), "0 if z <= -3 else z * (z + 3) / 6 if z < 3 else z"),
    "exponential": "exp(z)",
    "expm1": "exp(z) - 1",
    "logsigmoid": "-softplus(-z)",
    "mish": "z * tanh(softplus(z))",
    "reciprocal": "1 / z",
    "relu6": "0 if z <= 0 else z if z < 6 else 6",
    "softsign": "z / (1 + abs(z))",
    "square": "z ** 2",
    "swish": "silu(z)",
    "tanhshrink": "z - tanh(z)",
}

#: Constants that a source stores as their nearest float, and that a formula states exactly.
_EXACT_CONSTANTS = {
    "sqrt(2)": math.sqrt(2),
    "(1 / sqrt(2))": math.sqrt(0.5),
    "sqrt(2 / pi)": math.sqrt(2 / math.pi),
    "(1 / 6)": 1 / 6,
}


def find_parameterless_formula(name: str) -> str | None:
    return _PARAMETERLESS_FORMULAS.get(name.lower().replace("_", ""))


def format_constant(constant: ArrayLike, rational: bool = False) -> str:
    """Return the shortest decimal in the precision of `constant`: float32's 0.2 gives "0.2".

    The nearest float to one of `_EXACT_CONSTANTS` gives that constant, but no root if `rational`.
    """
    array = np.asarray(constant)
    if array.dtype.kind not in "fiub" or not array.size or not np.isfinite(array).all():
        raise ChalknetError("an activation's constant is not a finite number. Correct the model.")
    if np.any(array != array.flat[0]):
        raise ChalknetError(
            "an activation with another constant for each unit is not supported. "
            "Give all units the same one."
        )
    dtype = np.float32 if array.dtype == np.float32 else np.float64
    value = dtype(array.flat[0])
    for text, exact_value in _EXACT_CONSTANTS.items():
        if value == dtype(exact_value) and not (rational and "sqrt" in text):
            return text
    text = str(value).removesuffix(".0")
    return f"({text})" if value < 0 else text


def compose_formulas(outer: str, inner: str) -> str:
    """Return outer(inner(z)) without redundant parentheses."""
    text = ast.unparse(ast.parse(re.sub(r"\bz\b", f"({inner})", outer), mode="eval"))
    limits.FORMULA_LENGTH.enforce(len(text))
    return text


@cache
def match_builtin_activation(formula: str) -> str | None:
    """Return the built-in activation that an exporter decomposed into `formula`, if any."""

    def expand_formula(text: str) -> Expr:
        return expand(inline_functions(parse_activation(text).formula))

    for builtin, function_name in (("silu(z)", "sigmoid"), ("gelu(z)", "erf")):
        if function_name in formula and expand_formula(formula) == expand_formula(builtin):
            return builtin
    return None


def format_leaky_relu(negative_slope: ArrayLike) -> str:
    text = format_constant(negative_slope, rational=True)
    return {"0": "relu(z)", "0.01": "leaky_relu(z)"}.get(text, f"leaky_relu(z, {text})")


def format_elu(alpha: float = 1) -> str:
    return "elu(z)" if alpha == 1 else f"elu(z, {format_constant(alpha, rational=True)})"


def format_celu(alpha: float = 1) -> str:
    """Return a piecewise formula, since α · elu(z / α) swaps the branches for a negative α."""
    _require_nonzero(alpha, "CELU's alpha")
    text = format_constant(alpha)
    return "elu(z)" if alpha == 1 else f"z if z > 0 else {text} * (exp(z / {text}) - 1)"


def _require_nonzero(divisor: float, name: str) -> None:
    if divisor == 0:
        raise ChalknetError(f"{name} is 0, and the formula divides by it. Use a nonzero value.")


def format_selu(alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> str:
    return f"{format_constant(gamma)} * (z if z > 0 else {format_constant(alpha)} * (exp(z) - 1))"


def format_gelu(approximate: str = "none") -> str:
    tanh_formula = "z * (1 + tanh(sqrt(2 / pi) * (z + 0.044715 * z ** 3))) / 2"
    return {"none": "gelu(z)", "tanh": tanh_formula}[approximate]


#: PyTorch replaces softplus(z) by z above this value, with a relative error below 10⁻⁹.
SOFTPLUS_THRESHOLD = 20


def format_softplus(beta: float = 1, threshold: float = SOFTPLUS_THRESHOLD) -> str:
    _require_nonzero(beta, "Softplus's beta")
    argument = "z"
    formula = "softplus(z)"
    if beta != 1:
        argument = f"{format_constant(beta)} * z"
        formula = f"softplus({argument}) / {format_constant(beta)}"
    if threshold >= SOFTPLUS_THRESHOLD:
        return formula
    return f"z if {argument} > {format_constant(threshold)} else {formula}"


def format_clip(
    low: float | None = None, high: float | None = None, argument: str = "z", closed: bool = False
) -> str:
    """Return a piecewise formula, whose conditions determine the derivative at the bounds.

    That derivative is 0, as for relu and hardtanh, or if `closed` that of `argument`, as for clamp.
    """
    formula = argument
    # Reversed bounds give `high` everywhere, so the derivative is 0 at the bounds too.
    closed = closed and (low is None or high is None or bool(np.all(low <= high)))
    if high is not None and np.any(high < math.inf):
        bound = format_constant(high)
        formula = f"{argument} if {argument} {'<=' if closed else '<'} {bound} else {bound}"
        low = None if low is None else np.minimum(low, high)
    if low is not None and np.any(low > -math.inf):
        bound = format_constant(low)
        formula = f"{bound} if {argument} {'<' if closed else '<='} {bound} else {formula}"
    return "relu(z)" if formula == "0 if z <= 0 else z" else formula


def format_hard_sigmoid(alpha: float = 1 / 6, beta: float = 0.5) -> str:
    return format_clip(0, 1, f"{format_constant(alpha)} * z + {format_constant(beta)}")


def format_threshold(threshold: float, otherwise: float = 0) -> str:
    return f"z if z > {format_constant(threshold)} else {format_constant(otherwise)}"
