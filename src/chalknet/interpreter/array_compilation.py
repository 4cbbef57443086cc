"""The domain of NumPy arrays, which hold one element for each of many candidate inputs.

A search evaluates each expression many times. So the tree is walked once, to build a closure.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sympy import Expr

from chalknet.interpreter.scalar_interpreter import RELATIONS, ScalarInterpreter
from chalknet.interpreter.strict_floats import to_float_constant
from chalknet.ir.functions import Function

#: Maps the inputs, in whatever container the lookup's closures read, to an array or a NumPy scalar.
ArrayFunction: TypeAlias = Callable[[Any], Any]

_REDUCTIONS: dict[str, Callable[..., ArrayLike]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "power": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "window_max": np.maximum,
    "delta": lambda left, right: 1.0 * (left == right),
    "and": np.logical_and,
    "or": np.logical_or,
    **RELATIONS,
}
#: Any other operation is the NumPy function of that name.
_FUNCTIONS: dict[str, Callable[..., ArrayLike]] = {
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "cot": lambda angle: 1 / np.tan(angle),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "not": np.logical_not,
    "if": np.where,
}


class ArrayCompiler(ScalarInterpreter[ArrayFunction]):
    def convert_constant(self, constant: Expr) -> ArrayFunction:
        value = np.float64(to_float_constant(constant))
        return lambda inputs: value

    def apply_operation(
        self, operation: str, operands: list[ArrayFunction], node: Expr
    ) -> ArrayFunction:
        if operation == "argmax":
            candidates = operands[: len(node.candidates)]
            positions = np.array(node.args[len(candidates) :], float)
            return lambda inputs: positions[np.argmax([f(inputs) for f in candidates], axis=0)]
        if reduction := _REDUCTIONS.get(operation):
            return lambda inputs: reduce(reduction, [operand(inputs) for operand in operands])
        function = _FUNCTIONS.get(operation) or getattr(np, operation)
        return lambda inputs: function(*[operand(inputs) for operand in operands])

    def apply_function(self, function: Function, argument: ArrayFunction) -> ArrayFunction:
        activation = compile_activation(function.formula)
        return lambda inputs: activation(argument(inputs))

    def evaluate_piecewise(
        self, piecewise: Expr, lookup: Callable[[Expr], ArrayFunction]
    ) -> ArrayFunction:
        """Evaluate every branch, since each element may select another."""
        cases = [
            [self.evaluate_expression(part, lookup) for part in case.args]
            for case in reversed(piecewise.args)
        ]

        def select_elements(inputs: object) -> ArrayLike:
            result = np.array(np.nan)
            for branch, condition in cases:
                result = np.where(condition(inputs), branch(inputs), result)
            return result

        return select_elements


@lru_cache(maxsize=256)
def compile_activation(formula: Expr) -> ArrayFunction:
    """Return `formula` as a function of z, whose result has the shape and the NaNs of z."""
    compiled = ArrayCompiler().evaluate_formula(formula, lambda z: z)
    return lambda z: compiled(z) + 0 * z
