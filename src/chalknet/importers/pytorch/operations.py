"""Converters of torch's functions. The parameters have torch's names and defaults."""

from __future__ import annotations

from functools import partial

from chalknet.errors import ChalknetError
from chalknet.importers.import_errors import build_unsupported_error
from chalknet.importers.pytorch.layers import LAYER_CONVERTERS, reject_active_dropout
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
from chalknet.importers.tracing.steps import ActivationStep, Array
from chalknet.importers.tracing.traced_tensor import TracedTensor, require_constant
from chalknet.model.activation_formulas import parse_activation


def get_operation_converter(name: str) -> Converter:
    """Return the converter for `name`, which lacks the underscores of `__add__` and `add_`."""
    if name.endswith("dropout") or name.startswith("dropout"):
        return _convert_dropout
    converter = _CONVERTERS.get(name) or find_activation_converter(name, _ACTIVATION_FORMATTERS)
    if converter is None:
        raise build_unsupported_error(f"the operation {name}")
    return converter


def _convert_arithmetic(
    operator: str, input: Operand, other: TracedTensor | Array | float, *, alpha: float = 1
) -> TracedTensor:
    if alpha != 1:
        other = other.apply_affine("*", alpha) if isinstance(other, TracedTensor) else other * alpha
    return apply_binary_operator(operator, input, other)


def _convert_division(
    input: Operand, other: Operand, *, rounding_mode: str | None = None
) -> TracedTensor:
    if rounding_mode is not None:
        raise build_unsupported_error("div", "with a rounding_mode")
    return apply_binary_operator("/", input, other)


def _convert_softmax(
    logarithm: bool,
    input: TracedTensor,
    dim: int | None = None,
    dtype: object = None,
    _stacklevel: int = 0,
) -> TracedTensor:
    default_axis = 0 if len(input.shape) in (0, 1, 3) else 1
    return input.apply_softmax(default_axis if dim is None else dim, logarithm)


def _convert_dropout(
    input: TracedTensor, p: float = 0.5, training: bool = True, train: bool = True
) -> TracedTensor:
    reject_active_dropout(p and training and train)
    return input


def _convert_batch_norm(
    input: TracedTensor,
    running_mean: Array,
    running_var: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> TracedTensor:
    if training:
        raise ChalknetError(
            "batch_norm uses each batch's own statistics, even after eval(). "
            "Train it with track_running_stats=True."
        )
    return input.apply_batch_norm(1, running_mean, running_var, eps, weight, bias)


def _format_clamp(min: float | None = None, max: float | None = None) -> str:
    return formulas.format_clip(min, max, closed=True)


def _convert_extremum(name: str, input: Operand, other: Operand) -> TracedTensor:
    """At a tie, torch.maximum and torch.minimum average the derivatives of their operands."""
    template = "{0} if {0} > {1} else {1} if {0} < {1} else ({0} + {1}) / 2"
    if name == "min":
        template = "{0} if {0} < {1} else {1} if {0} > {1} else ({0} + {1}) / 2"
    try:
        result = fuse_elementwise(template, input, other)
        activation = result.steps[-1]
        assert isinstance(activation, ActivationStep)
        parse_activation(activation.formula)
    except ChalknetError:  # A piecewise formula needs conditions that are linear in z.
        return fuse_elementwise(f"{name}({{}}, {{}})", input, other)
    return result


_ACTIVATION_FORMATTERS: dict[str, Formatter] = {
    "leaky_relu": lambda negative_slope=0.01: formulas.format_leaky_relu(negative_slope),
    "prelu": lambda weight: formulas.format_leaky_relu(require_constant(weight)),
    "elu": formulas.format_elu,
    "celu": formulas.format_celu,
    "selu": formulas.format_selu,
    "gelu": formulas.format_gelu,
    "softplus": formulas.format_softplus,
    "hardsigmoid": formulas.format_hard_sigmoid,
    "hardtanh": lambda min_val=-1, max_val=1: formulas.format_clip(min_val, max_val),
    "threshold": lambda threshold, value: formulas.format_threshold(threshold, value),
    **dict.fromkeys(("clamp", "clip"), _format_clamp),
    "clamp_min": lambda min: _format_clamp(min=min),
    "clamp_max": lambda max: _format_clamp(max=max),
}
_COMPARISONS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}

_CONVERTERS: dict[str, Converter] = {
    **LAYER_CONVERTERS,
    "linear": lambda input, weight, bias=None: TracedTensor.apply_dense(input, weight, bias),
    **dict.fromkeys(("matmul", "mm", "mv"), apply_matmul),
    "addmm": lambda input, mat1, mat2: apply_binary_operator("+", apply_matmul(mat1, mat2), input),
    "batch_norm": _convert_batch_norm,
    "softmax": partial(_convert_softmax, False),
    "log_softmax": partial(_convert_softmax, True),
    **dict.fromkeys(("add", "radd", "iadd"), partial(_convert_arithmetic, "+")),
    **dict.fromkeys(("sub", "subtract", "isub"), partial(_convert_arithmetic, "-")),
    **dict.fromkeys(("mul", "multiply", "rmul", "imul"), partial(_convert_arithmetic, "*")),
    **dict.fromkeys(("div", "divide", "truediv", "true_divide", "itruediv"), _convert_division),
    "rsub": lambda input, other: apply_binary_operator("-", other, input),
    **dict.fromkeys(
        ("rdiv", "rtruediv"), lambda input, other: apply_binary_operator("/", other, input)
    ),
    "pow": lambda input, exponent: apply_binary_operator("**", input, exponent),
    "neg": lambda input: apply_binary_operator("*", input, -1),
    "maximum": partial(_convert_extremum, "max"),
    "minimum": partial(_convert_extremum, "min"),
    **{name: partial(Comparison, operator) for name, operator in _COMPARISONS.items()},
    "where": apply_where,
}
