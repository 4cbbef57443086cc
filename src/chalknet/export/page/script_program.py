"""Serializes scalar equations as JSON data, which `arithmetic.js` evaluates."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

import sympy
from sympy import Expr
from sympy.codegen.cfunctions import expm1, log1p

from chalknet.codegen.stable_kernels import get_activation_kernel
from chalknet.export.page.links import format_entry_key
from chalknet.export.page.placeholders import format_value_key
from chalknet.interpreter.arbitrary_precision import rewrite_erf_tail
from chalknet.ir.equations import Equation
from chalknet.ir.functions import Call, Function
from chalknet.ir.nodes import ExpressionNode, UnknownNodeError
from chalknet.ir.roles import Role
from chalknet.ir.sums import ElidedTerms, UnrolledSum
from chalknet.ir.tensors import Entry
from chalknet.passes.numerics.log_scaling import inline_steps
from chalknet.passes.unroll import restore_elided_terms

#: An entry's key, or a list of an operation's name and its operands.
ScriptExpression: TypeAlias = "str | list[ScriptExpression]"

#: The script's name for each SymPy node type whose arguments are its operands.
OPERATION_NAMES = {
    sympy.Add: "+", UnrolledSum: "+", sympy.Mul: "*", sympy.Pow: "^",
    sympy.Max: "max", sympy.Min: "min", sympy.Abs: "abs", sympy.sign: "sign",
    sympy.exp: "exp", expm1: "expm1", sympy.log: "log", log1p: "log1p",
    sympy.sin: "sin", sympy.cos: "cos", sympy.sinh: "sinh", sympy.cosh: "cosh", sympy.tanh: "tanh",
    sympy.erf: "erf", sympy.erfc: "erfc",
    sympy.And: "and", sympy.Or: "or", sympy.Not: "not", sympy.ITE: "if",
    sympy.Gt: ">", sympy.Ge: ">=", sympy.Lt: "<", sympy.Le: "<=", sympy.Eq: "==", sympy.Ne: "!=",
}  # fmt: skip
_CONSTANTS: dict[Expr, ScriptExpression] = {
    sympy.pi: ["pi"],
    sympy.E: ["exp", ["number", "1"]],
    sympy.true: ["and"],
    sympy.false: ["or"],
}
#: `RoundedEvaluation` keeps more significant figures of these.
_SMALL_ROLES = (Role.GRADIENT, Role.JACOBIAN, Role.LOSS, Role.COST)


class UnsupportedFunctionError(Exception):
    """A formula uses a SymPy function that the script lacks. The message is its name."""


class ScriptProgram:
    def __init__(self) -> None:
        self._statements: list[list[ScriptExpression]] = []
        self._statement_indices: dict[Equation, int] = {}
        self._functions: dict[str, dict[str, object]] = {}
        self._entries: dict[str, Entry] = {}

    def add_equations(self, equations: Iterable[Equation]) -> list[int]:
        """Add those of the scalar `equations` that are new, and return the index of each one."""
        indices = []
        for equation in equations:
            if equation not in self._statement_indices:
                self._statement_indices[equation] = len(self._statements)
                self._statements.append(list(map(self.serialize_expression, equation)))
            indices.append(self._statement_indices[equation])
        return indices

    def to_script_data(self) -> dict[str, object]:
        """Roles are resolved to sets of keys here, so that the script compares no names."""
        entries = self._entries.items()
        return {
            "statements": self._statements,
            "functions": self._functions,
            "smallKeys": [key for key, entry in entries if entry.tensor.role in _SMALL_ROLES],
            "updatedKeys": {
                key: format_entry_key(entry.tensor.root[entry.subscripts])
                for key, entry in entries
                if entry.tensor.role is Role.UPDATED
            },
        }

    def serialize_expression(self, node: Expr) -> ScriptExpression:
        serialize = self.serialize_expression
        if isinstance(node, Entry):
            key = format_entry_key(node)
            self._entries[key] = node
            return key
        if isinstance(node, ElidedTerms):
            return ["elided", format_value_key(node), serialize(restore_elided_terms(node))]
        if isinstance(node, Call):
            self._add_function(node.function)
            return ["call", node.function.name, serialize(node.argument)]
        if isinstance(node, sympy.Symbol):  # The argument in a function's formula.
            return str(node.name)
        if isinstance(node, sympy.Rational):
            return ["number", str(node)]
        if isinstance(node, sympy.Piecewise):
            return ["piecewise", *(serialize(part) for case in node.args for part in case)]
        if node in _CONSTANTS:
            return _CONSTANTS[node]
        if type(node) in OPERATION_NAMES:
            return [OPERATION_NAMES[type(node)], *map(serialize, node.args)]
        if isinstance(node, ExpressionNode):
            raise UnknownNodeError(node, "the page's script program")
        raise UnsupportedFunctionError(type(node).__name__)

    def _add_function(self, function: Function) -> None:
        if function.name in self._functions:
            return
        serialize = self.serialize_expression
        formula: Expr = function.formula
        definition: dict[str, object] = {
            "formula": serialize(formula),
            "breakpoints": list(map(serialize, function.breakpoints)),
        }
        kernel = inline_steps(get_activation_kernel(function).steps)
        if kernel != formula:
            definition["kernel"] = serialize(kernel)
        if formula.has(sympy.erf):
            definition["tails"] = {
                "negative": serialize(rewrite_erf_tail(formula, -1)),
                "positive": serialize(rewrite_erf_tail(formula, 1)),
            }
        self._functions[function.name] = definition
