"""The domain of precise values, each with the magnitude that its rounding error scales with."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from sympy import Expr

from chalknet.interpreter.arbitrary_precision import Number, get_interpreter
from chalknet.interpreter.scalar_interpreter import ScalarInterpreter

#: A derivative is a finite difference, whose step is the operand's error scale divided by this.
_STEP_DIVISOR = 10**20


class ScaledValue(NamedTuple):
    value: Number
    #: In floats of precision ε, each rounding changes `value` by at most about ε times this.
    error_scale: Number


def _attach_scale(value: Number) -> ScaledValue:
    return ScaledValue(value, abs(value))


class _ErrorScaleInterpreter(ScalarInterpreter[ScaledValue]):
    def __init__(self) -> None:
        self._precise = get_interpreter()

    def convert_constant(self, constant: Expr) -> ScaledValue:
        return _attach_scale(self._precise.convert_constant(constant))

    def select_branch(self, piecewise: Expr, lookup: Callable[[Expr], ScaledValue]) -> Expr:
        return self._precise.select_branch(piecewise, lambda leaf: lookup(leaf).value)

    def apply_operation(
        self, operation: str, operands: list[ScaledValue], node: Expr
    ) -> ScaledValue:
        precise = self._precise
        values = [operand.value for operand in operands]
        scales = [operand.error_scale for operand in operands]
        value = precise.apply_operation(operation, values, node)
        if operation in ("add", "multiply"):
            return ScaledValue(value, precise.apply_operation(operation, scales, node))
        if operation == "window_max":  # It has the error of its candidate, which may be a sum.
            return next((o for o in operands if o.value == value), _attach_scale(value))
        if operation in ("delta", "argmax"):
            return _attach_scale(value)
        if operation == "sign":
            return ScaledValue(value, Fraction(1))
        # A function propagates each operand's error times its partial derivative.
        contributions = [abs(value)]
        for index, scale in enumerate(scales):
            if not node.args[index].is_number:
                step = precise.to_mpf(scale) / _STEP_DIVISOR
                perturbed = values.copy()
                perturbed[index] = precise.to_mpf(values[index]) + step
                result = precise.to_mpf(precise.apply_operation(operation, perturbed, node))
                contributions.append(abs(result - precise.to_mpf(value)) * _STEP_DIVISOR)
        return ScaledValue(value, precise.sum_terms(contributions))


def evaluate_with_error_scale(expression: Expr, lookup: Callable[[Expr], Number]) -> ScaledValue:
    interpreter = _ErrorScaleInterpreter()
    return interpreter.evaluate_expression(expression, lambda leaf: _attach_scale(lookup(leaf)))
