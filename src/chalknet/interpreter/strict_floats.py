"""The domain of Python floats, as strict as the strictest back end: `math`, or a spreadsheet."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

from sympy import Expr, Symbol

from chalknet.interpreter.scalar_interpreter import CONNECTIVES, RELATIONS, ScalarInterpreter
from chalknet.ir.functions import Function, Z

#: Any other operation is the function of that name in `math`.
_OPERATIONS: dict[str, Callable[..., float]] = {
    "add": lambda *terms: sum(terms),
    "multiply": lambda *factors: math.prod(factors),
    "power": math.pow,
    "abs": abs,
    "sign": lambda value: (value > 0) - (value < 0),
    "max": max,
    "min": min,
    "window_max": lambda *candidates: max(candidates),
    "delta": lambda left, right: float(left == right),
    "cot": lambda angle: 1 / math.tan(angle),
    **RELATIONS,
    **CONNECTIVES,
}


@cache
def to_float_constant(constant: Expr) -> float:
    """Return a truth value as a bool, and a non-real number as NaN."""
    if constant.is_Boolean:
        return bool(constant)
    return float(constant) if constant.is_real else math.nan


class FloatInterpreter(ScalarInterpreter[float]):
    """Raises an ArithmeticError or a ValueError at the first result that is not finite."""

    def convert_constant(self, constant: Expr) -> float:
        return to_float_constant(constant)

    def apply_operation(self, operation: str, operands: list[float], node: Expr) -> float:
        if operation == "power" and node.exp.is_Number and operands[1] < 0:
            # Back ends print a division, whose denominator may overflow.
            result = 1 / math.pow(operands[0], -operands[1])
        elif operation == "argmax":
            candidates = operands[: len(node.candidates)]
            result = operands[len(candidates) + candidates.index(max(candidates))]
        else:
            result = (_OPERATIONS.get(operation) or getattr(math, operation))(*operands)
        if not math.isfinite(result):
            raise OverflowError(f"the result of {operation} is {result}")
        return result

    def apply_function(self, function: Function, argument: float) -> float:
        return self.evaluate_steps(function.kernel_steps, argument)

    def evaluate_steps(self, steps: Sequence[tuple[Symbol, Expr]], z: float) -> float:
        """Run the assignments `steps` in order, and return the value of the last."""
        values = {Z: z}
        for symbol, expression in steps:
            values[symbol] = self.evaluate_expression(expression, values.__getitem__)
        return values[steps[-1][0]]
