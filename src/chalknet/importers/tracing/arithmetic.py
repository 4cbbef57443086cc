"""The operators on traced tensors and constants that torch modules and ONNX graphs share.

Two traced operands that are element-wise functions of a common ancestor, as in z · sigmoid(z), are
fused into one activation. Adding a tensor to one of its descendants is a residual connection.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
from numpy.typing import ArrayLike

from chalknet.importers.import_errors import build_unsupported_error
from chalknet.importers.tracing import formulas
from chalknet.importers.tracing.formulas import compose_formulas, format_constant
from chalknet.importers.tracing.steps import (
    ActivationStep,
    AffineStep,
    LayerStep,
    ResidualFork,
    ResidualJoin,
    TraceStep,
)
from chalknet.importers.tracing.traced_tensor import TracedTensor, require_constant
from chalknet.model.layers.flatten import Flatten

Operand = TracedTensor | ArrayLike
#: Takes the arguments of a framework's operation, with traced tensors in place of its tensors.
Converter = Callable[..., object]
#: Takes the parameters of a framework's activation, and returns its formula in z.
Formatter = Callable[..., str]


@dataclass(frozen=True)
class Comparison:
    """A condition such as left > right, which only `apply_where` consumes."""

    operator: str
    left: Operand
    right: Operand


def find_activation_converter(name: str, formatters: Mapping[str, Formatter]) -> Converter | None:
    """Return the converter of an activation in `formatters`, or of one without parameters."""
    if name in formatters:
        formatter = formatters[name]
        return lambda input, *args, **kwargs: input.apply_activation(formatter(*args, **kwargs))
    formula = formulas.find_parameterless_formula(name)
    return (lambda input: input.apply_activation(formula)) if formula else None


def apply_binary_operator(operator: str, left: Operand, right: Operand) -> TracedTensor:
    """Apply one of +, -, *, / and **."""
    if isinstance(left, TracedTensor) and isinstance(right, TracedTensor):
        if operator == "+" and (total := _add_residual(left, right) or _add_residual(right, left)):
            return total
    elif operator != "**" and isinstance(left, TracedTensor):
        return left.apply_affine(operator, require_constant(right))
    elif operator != "**" and isinstance(right, TracedTensor):
        constant = require_constant(left)
        if operator == "-":
            return right.apply_affine("*", -1).apply_affine("+", constant)
        if operator == "/":
            return right.apply_activation("1 / z").apply_affine("*", constant)
        return right.apply_affine(operator, constant)
    return fuse_elementwise(f"{{}} {operator} {{}}", left, right)


def _add_residual(x: TracedTensor, branch: TracedTensor) -> TracedTensor | None:
    """Return x + `branch` if `branch` is f(x) for an f that is not element-wise, or else None."""
    skipped = list(branch.find_steps_after(x) or ())
    if all(map(_is_elementwise, skipped)):
        return None
    if not np.array_equal(x.flat_indices, branch.flat_indices):
        raise build_unsupported_error("adding two tensors", "that differ in shape or order")
    steps = list(x.steps)
    # A flatten is recorded only when a layer needs it, but it applies to both operands.
    first = next(step for step in skipped if not _is_elementwise(step))
    if isinstance(first, LayerStep) and isinstance(first.layer, Flatten):
        skipped.remove(first)
        steps.append(first)
    fork = ResidualFork()
    return replace(branch, steps=(*steps, fork, *skipped, ResidualJoin(fork)))


def _is_elementwise(step: TraceStep) -> bool:
    """Return whether `step` applies the same scalar function to every element."""
    if isinstance(step, AffineStep):
        return not step.operand.ndim
    return isinstance(step, ActivationStep) and step.formula != formulas.SOFTMAX


def apply_matmul(left: Operand, right: Operand) -> TracedTensor:
    if isinstance(left, TracedTensor):
        if not isinstance(right, TracedTensor):
            return left.apply_dense(require_constant(right).T)
    elif isinstance(right, TracedTensor) and len(right.shape) == 1:
        return right.apply_dense(left)
    raise build_unsupported_error("a matrix product", "other than activations times fixed weights")


def apply_where(condition: object, if_true: Operand, if_false: Operand) -> TracedTensor:
    if not isinstance(condition, Comparison):
        raise build_unsupported_error("where", "with a condition other than a comparison")
    operands = condition.left, condition.right, if_true, if_false
    is_traced = isinstance(condition.left, TracedTensor) and isinstance(if_true, TracedTensor)
    if condition.operator == ">" and is_traced:
        # An exported softplus includes PyTorch's threshold. Dropping it restores the built-in.
        argument, *rest = _split_branches(*operands)[1]
        beta = argument.removeprefix("z * ")
        softplus = "softplus(z)" if argument == "z" else f"softplus({argument}) / {beta}"
        if rest == [str(formulas.SOFTPLUS_THRESHOLD), "z", softplus]:
            return fuse_elementwise("{}", if_false, if_true)
    return fuse_elementwise(f"{{2}} if {{0}} {condition.operator} {{1}} else {{3}}", *operands)


def fuse_elementwise(template: str, *operands: Operand) -> TracedTensor:
    """Return one activation, whose formula is `template` formatted with the operands' formulas."""
    ancestor, branches = _split_branches(*operands)
    formula = compose_formulas("z", template.format(*(f"({branch})" for branch in branches)))
    return ancestor.append_step(ActivationStep(formula, is_fused=True))


def _split_branches(*operands: Operand) -> tuple[TracedTensor, list[str]]:
    """Return the operands' last common ancestor z, and each operand as a formula in z."""
    tensors = [operand for operand in operands if isinstance(operand, TracedTensor)]
    if not tensors:
        raise build_unsupported_error("arithmetic", "on a comparison")
    aligned_steps = zip(*(tensor.steps for tensor in tensors), strict=False)
    common = tuple(steps[0] for steps in takewhile(lambda s: len(set(s)) == 1, aligned_steps))
    branches, shapes = [], []
    for operand in operands:
        if isinstance(operand, TracedTensor):
            branches.append(_format_steps(operand.steps[len(common) :]))
            shapes.append(operand.shape)
        else:
            branches.append(format_constant(require_constant(operand)))
            shapes.append(np.shape(operand))
    first, *others = (tensor.broadcast_with(*shapes) for tensor in tensors)
    if any(not np.array_equal(first.flat_indices, other.flat_indices) for other in others):
        raise build_unsupported_error("arithmetic", "between elements at different indices")
    return replace(first, steps=common), branches


def _format_steps(steps: tuple[TraceStep, ...]) -> str:
    formula = "z"
    for step in steps:
        if not isinstance(step, AffineStep | ActivationStep) or not _is_elementwise(step):
            raise build_unsupported_error("joining two branches,", "other than as x + f(x),")
        formula = compose_formulas(format_step(step), formula)
    return formula


def format_step(step: AffineStep | ActivationStep) -> str:
    """Return an element-wise step as a formula in z."""
    if isinstance(step, AffineStep):
        return f"z {step.operator} {format_constant(step.operand)}"
    return step.formula
