"""The tree walk over unrolled scalar expressions. Each subclass supplies one number domain.

Generated code is verified against this walk, so it must share nothing with the code printers.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

import sympy
from sympy import Expr
from sympy.codegen.cfunctions import expm1, log1p
from sympy.logic.boolalg import BooleanAtom

from chalknet.ir.functions import Call, Function, Z
from chalknet.ir.nodes import UnknownNodeError
from chalknet.ir.selection import UnrolledArgMax, UnrolledMax
from chalknet.ir.sums import ElidedTerms, KroneckerDelta, UnrolledSum
from chalknet.ir.tensors import Entry

Value = TypeVar("Value")

#: These operations have the same names in SymPy, mpmath and `math`.
_ELEMENTARY_FUNCTIONS = (
    *(sympy.exp, sympy.log, expm1, log1p, sympy.erf, sympy.erfc),
    *(sympy.sin, sympy.cos, sympy.tan, sympy.atan),
    *(sympy.sinh, sympy.cosh, sympy.tanh, sympy.asinh),
)
#: The operation that each node type applies to the values of all its arguments.
OPERATIONS: dict[type, str] = {
    sympy.Add: "add",
    UnrolledSum: "add",
    sympy.Mul: "multiply",
    sympy.Pow: "power",
    sympy.Abs: "abs",
    sympy.sign: "sign",
    sympy.Max: "max",
    sympy.Min: "min",
    UnrolledMax: "window_max",
    UnrolledArgMax: "argmax",
    KroneckerDelta: "delta",
    sympy.cot: "cot",
    **{function: function.__name__ for function in _ELEMENTARY_FUNCTIONS},
    **{r: r.rel_op for r in (sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge, sympy.Eq, sympy.Ne)},
    sympy.And: "and",
    sympy.Or: "or",
    sympy.Not: "not",
    sympy.ITE: "if",
}
RELATIONS: dict[str, Callable[..., bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
CONNECTIVES: dict[str, Callable[..., bool]] = {
    "and": lambda *conditions: all(conditions),
    "or": lambda *conditions: any(conditions),
    "not": operator.not_,
    "if": lambda condition, if_true, if_false: if_true if condition else if_false,
}


_VARIABLES = (Entry, sympy.Symbol, ElidedTerms)


class ScalarInterpreter(ABC, Generic[Value]):
    def evaluate_expression(self, node: Expr, lookup: Callable[[Expr], Value]) -> Value:
        """Return the value of `node`. `lookup` resolves entries, symbols and elided terms."""
        if isinstance(node, _VARIABLES):
            return lookup(node)
        if operation := OPERATIONS.get(type(node)):
            operands = [self.evaluate_expression(argument, lookup) for argument in node.args]
            return self.apply_operation(operation, operands, node)
        if isinstance(node, Call):
            argument = self.evaluate_expression(node.argument, lookup)
            return self.apply_function(node.function, argument)
        if isinstance(node, sympy.Number | sympy.NumberSymbol | BooleanAtom) or node is sympy.I:
            return self.convert_constant(node)
        if isinstance(node, sympy.Piecewise):
            return self.evaluate_piecewise(node, lookup)
        raise UnknownNodeError(node, "the scalar interpreter")

    @abstractmethod
    def convert_constant(self, constant: Expr) -> Value:
        """Return a SymPy number or truth value in this domain."""

    @abstractmethod
    def apply_operation(self, operation: str, operands: list[Value], node: Expr) -> Value:
        """Return the value of `node`, given its entry in `OPERATIONS` and its arguments' values."""

    def apply_function(self, function: Function, argument: Value) -> Value:
        return self.evaluate_formula(function.formula, argument)

    def evaluate_formula(self, formula: Expr, z: Value) -> Value:
        return self.evaluate_expression(formula, {Z: z}.__getitem__)

    def evaluate_piecewise(self, piecewise: Expr, lookup: Callable[[Expr], Value]) -> Value:
        """Evaluate only the selected branch, since the others may be undefined."""
        return self.evaluate_expression(self.select_branch(piecewise, lookup), lookup)

    def select_branch(self, piecewise: Expr, lookup: Callable[[Expr], Value]) -> Expr:
        """Return the first branch whose condition holds."""
        return next(
            branch
            for branch, condition in piecewise.args
            if self.evaluate_expression(condition, lookup)
        )
