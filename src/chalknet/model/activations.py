"""The built-in activations. Constants and derivatives at breakpoints follow PyTorch.

Each is built on first use, because SymPy takes milliseconds to construct a formula.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from sympy import (
    Abs,
    Expr,
    Max,
    Min,
    Piecewise,
    Rational,
    S,
    Symbol,
    erf,
    erfc,
    exp,
    log,
    sign,
    sqrt,
    tanh,
)
from sympy.codegen.cfunctions import expm1, log1p

from chalknet.ir.functions import Function, VectorMax, VectorSum, Z

A, E, MAXIMUM, TOTAL = (Symbol(name, real=True) for name in ("a", "e", "peak", "total"))
AT_ZERO = (S.Zero,)


def _split_at_zero(positive: Expr, otherwise: Expr) -> Expr:
    """Zero belongs to the second case, which gives PyTorch's derivative there."""
    return Piecewise((positive, Z > 0), (otherwise, True), evaluate=False)


@cache
def identity() -> Function:
    return Function("identity", Z, "identity")


@cache
def sigmoid() -> Function:
    # σ(40) is 1 to the last bit, so the cap changes no result.
    kernel = ((E, exp(Min(Z, 40, evaluate=False), evaluate=False)), (A, E / (1 + E)))
    return Function(
        "sigmoid", 1 / (1 + exp(-Z)), "sigmoid", kernel, lambda: sigmoid()(Z) * (1 - sigmoid()(Z))
    )


@cache
def hyperbolic_tangent() -> Function:
    return Function(
        "tanh", tanh(Z), "tanh", derivative_rule=lambda: 1 - hyperbolic_tangent()(Z) ** 2
    )


@cache
def relu() -> Function:
    return Function(
        "relu",
        _split_at_zero(Z, S.Zero),
        "relu",
        ((A, Max(Z, 0, evaluate=False)),),
        breakpoints=AT_ZERO,
    )


@cache
def leaky_relu(negative_slope: Expr | None = None) -> Function:
    factor = Rational(1, 100) if negative_slope is None else negative_slope
    extremum = Max if factor <= 1 else Min
    kernel = ((A, extremum(Z, factor * Z, evaluate=False)),)
    name, text = _format_names("leaky_relu", negative_slope)
    formula = _split_at_zero(Z, factor * Z)
    return Function(name, formula, text, kernel, breakpoints=AT_ZERO, subscript=negative_slope)


@cache
def elu(alpha: Expr | None = None) -> Function:
    scale = S.One if alpha is None else alpha
    negative_branch = expm1(Min(Z, 0, evaluate=False), evaluate=False)
    kernel = ((A, Max(Z, 0, evaluate=False) + scale * negative_branch),)
    name, text = _format_names("elu", alpha)
    formula = _split_at_zero(Z, scale * (exp(Z) - 1))
    return Function(name, formula, text, kernel, breakpoints=AT_ZERO, subscript=alpha)


def _format_names(name: str, constant: Expr | None) -> tuple[str, str]:
    """Return the identifier and the network file's text of a parametrized activation."""
    if constant is None:
        return name, name
    suffix = str(constant).replace("-", "minus_").replace("/", "_over_")
    return f"{name}_{suffix}", f"{name}({constant})"


@cache
def gelu() -> Function:
    kernel = ((A, Z * erfc(-Z / sqrt(2), evaluate=False) / 2),)
    return Function("gelu", Z * (1 + erf(Z / sqrt(2))) / 2, "gelu", kernel)


@cache
def silu() -> Function:
    return Function("silu", Z * sigmoid()(Z), "silu")


@cache
def softplus() -> Function:
    kernel = ((A, Max(Z, 0, evaluate=False) + log1p(exp(-Abs(Z)), evaluate=False)),)
    return Function("softplus", log(1 + exp(Z)), "softplus", kernel, lambda: sigmoid()(Z))


@cache
def softmax() -> Function:
    kernel = ((MAXIMUM, VectorMax(Z)), (E, exp(Z - MAXIMUM)), (TOTAL, VectorSum(E)), (A, E / TOTAL))
    return Function("softmax", exp(Z) / VectorSum(exp(Z)), "softmax", kernel)


@cache
def log_softmax() -> Function:
    """z − logsumexp(z). The cross-entropy also uses it instead of log(softmax(z))."""
    shifted = Symbol("shifted", real=True)
    kernel = (
        (MAXIMUM, VectorMax(Z)),
        (shifted, Z - MAXIMUM),
        (E, exp(shifted)),
        (TOTAL, VectorSum(E)),
        (A, shifted - log(TOTAL)),
    )
    return Function("log_softmax", Z - log(VectorSum(exp(Z))), "log_softmax", kernel)


def _build_step_function(name: str, formula: Expr) -> Function:
    return Function(name, formula, name, breakpoints=AT_ZERO, discontinuities=AT_ZERO)


@cache
def step() -> Function:
    return _build_step_function("step", _split_at_zero(S.One, S.Zero))


@cache
def threshold() -> Function:
    return _build_step_function("threshold", Piecewise((1, Z >= 0), (0, True), evaluate=False))


@cache
def signum() -> Function:
    return _build_step_function("sign", sign(Z))


ACTIVATIONS: dict[str, Callable[..., Function]] = {
    "identity": identity,
    "linear": identity,
    "sigmoid": sigmoid,
    "tanh": hyperbolic_tangent,
    "relu": relu,
    "leaky_relu": leaky_relu,
    "elu": elu,
    "gelu": gelu,
    "silu": silu,
    "softplus": softplus,
    "softmax": softmax,
    "log_softmax": log_softmax,
    "step": step,
    "threshold": threshold,
    "sign": signum,
}

#: These take a constant in parentheses: leaky_relu(0.2).
PARAMETRIZED_ACTIVATIONS = ("leaky_relu", "elu")
