"""The parser of formulas in z, such as `z * sigmoid(2 * z)`.

A formula is built node by node from an allowlist over `ast.parse`. Its text never reaches `eval`
or `sympify`, which would execute it.
"""

from __future__ import annotations

import ast
import operator
import warnings
import zlib
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import sympy
from sympy import Expr, Rational
from sympy.logic.boolalg import Boolean

from chalknet import limits
from chalknet.errors import ChalknetError, build_unknown_name_error, error_context, quote_value
from chalknet.ir.axes import Index
from chalknet.ir.functions import Function, Z, inline_functions
from chalknet.ir.nodes import walk_preorder
from chalknet.ir.tensors import Entry
from chalknet.parsing.numbers import parse_rational
from chalknet.parsing.piecewise import build_function

_VARIADIC_FUNCTIONS: dict[str, Callable[..., Expr]] = {"max": sympy.Max, "min": sympy.Min}
_SYMPY_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{n: getattr(sympy, n) for n in ("exp", "log", "sqrt", "sin", "cos", "tan", "atan", "erf")},
    **{n: getattr(sympy, n) for n in ("sinh", "cosh", "tanh", "asinh", "sign")},
    "ln": sympy.log,
    "arctan": sympy.atan,
    "abs": sympy.Abs,
    **_VARIADIC_FUNCTIONS,
}
FUNCTION_NAMES = tuple(_SYMPY_FUNCTIONS)
NAMED_NUMBERS = {"pi": sympy.pi, "π": sympy.pi, "e": sympy.E}
#: SymPy raises these when it can't order two values or solve for z.
SYMPY_ERRORS = (TypeError, ValueError, NotImplementedError, ArithmeticError)
_OPERATORS: dict[type[ast.AST], Callable[..., Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: sympy.And,
    ast.Or: sympy.Or,
}
_TO_PYTHON_OPERATORS = str.maketrans({"^": "**", "−": "-", "·": "*", "×": "*"})


class ActivationTable(NamedTuple):
    """The activations that a formula may call."""

    factories: Mapping[str, Callable[..., Function]]
    #: The activations whose factory takes one optional constant, as in `leaky_relu(0.2)`.
    parametrized_names: Collection[str]

    def create_function(self, name: str, constants: list[Expr]) -> Function:
        max_count = 1 if name in self.parametrized_names else 0
        if len(constants) > max_count or not all(constant.is_Rational for constant in constants):
            raise ChalknetError(f"{name} has too many arguments. Write {name}(z).")
        return self.factories[name](*constants)


def parse_formula(text: str, activations: ActivationTable) -> Function:
    """Return the function of z that `text` defines. `relu(z)` gives the table's own `relu`."""
    with error_context(f"the formula {quote_value(text)}"):
        source = text.translate(_TO_PYTHON_OPERATORS)
        tree = _parse_syntax(source)
        parser = FormulaParser(source, activations)
        try:
            if activation := parser.match_activation_call(tree):
                return activation
            name = f"custom_{zlib.crc32(text.encode()):08x}"
            return build_function(name, parser.parse_expression(tree, 0), text)
        except ChalknetError:
            raise
        except SYMPY_ERRORS:
            raise ChalknetError(
                "its cases can't be told apart. Compare only values that are real for every z, "
                "or write the cases as 'a if z > 0 else b'."
            ) from None


def _parse_syntax(source: str) -> ast.expr:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, MemoryError):
        raise ChalknetError(
            "can't be read. Write it as in Python, such as z * sigmoid(2 * z)."
        ) from None


def _apply_sympy_function(name: str, arguments: list[Expr]) -> Expr:
    """Avoid the functions that SymPy may introduce, and that no back end has."""
    if name == "exp":
        _enforce_logarithm_factor_limit(arguments[0])
    value = _SYMPY_FUNCTIONS[name](*arguments)
    # SymPy differentiates abs(sqrt(z) - 1) as a complex modulus, since sqrt(z) may be imaginary.
    if name == "abs" and not arguments[0].is_real and value.diff(Z).has(sympy.atan2):
        return sympy.Max(arguments[0], -arguments[0])
    return value.replace(sympy.cot, lambda angle: sympy.cos(angle) / sympy.sin(angle))


class FormulaParser:
    """Builds an expression from the nodes of a syntax tree that are on its allowlist."""

    def __init__(self, source: str, activations: ActivationTable) -> None:
        self._source = source
        self._activations = activations

    def match_activation_call(self, node: ast.expr) -> Function | None:
        """Return the activation of a call such as relu(z), leaky_relu(0.2) or elu(z, 0.5)."""
        match node:
            case ast.Call(ast.Name(name), arguments, []) if (
                name.lower() in self._activations.factories
            ):
                values = [self.parse_expression(argument, 1) for argument in arguments]
                constants = values[1:] if values[:1] == [Z] else values
                if values and all(constant.is_Rational for constant in constants):
                    return self._activations.create_function(name.lower(), constants)
        return None

    def parse_expression(self, node: ast.expr, depth: int) -> Expr:
        limits.FORMULA_DEPTH.enforce(depth)
        value = self._translate_node(node, depth + 1)
        is_complex = value.is_number and not value.evalf(5).is_real
        if is_complex or value.has(sympy.zoo, sympy.nan, sympy.oo, -sympy.oo, sympy.I):
            raise self._build_error(node, "is not a real number. Correct it.")
        if value.is_number and value != 0 and not 1e-300 < abs(value.evalf(5)) < 1e300:
            raise self._build_error(node, "is outside the range of floats. Rescale it.")
        return value

    def _translate_node(self, node: ast.expr, depth: int) -> Expr:
        parse = self.parse_expression
        match node:
            case ast.Constant(int() | float()):
                return self._parse_literal(self._get_source(node))
            case ast.Name("z"):
                return Z
            case ast.Name(name) if name in NAMED_NUMBERS:
                return NAMED_NUMBERS[name]
            case ast.Name(name):
                raise ChalknetError(f"unknown name {name!r}. The variable is called z.")
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](parse(operand, depth))
            case ast.BinOp(left, ast.Pow(), right):
                return _build_power(parse(left, depth), parse(right, depth))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                # a + b + c is a left-deep tree, which doesn't count as nesting.
                return _OPERATORS[type(op)](parse(left, depth - 1), parse(right, depth))
            case ast.IfExp(test, body, otherwise):
                first_case = parse(body, depth), self._parse_condition(test, depth)
                return sympy.Piecewise(first_case, (parse(otherwise, depth), True))
            case ast.Call(ast.Name(name), [_, *_] as arguments, []):
                return self._build_call(name.lower(), [parse(item, depth) for item in arguments])
        raise self._build_error(
            node,
            "isn't allowed. Use names, numbers, + - * / **, functions such as exp, "
            "and 'a if z > 0 else b'.",
        )

    def _parse_literal(self, literal: str) -> Expr:
        return Rational(parse_rational(literal))

    def _parse_condition(self, node: ast.expr, depth: int) -> Boolean:
        match node:
            case ast.BoolOp(op, operands):
                conditions = [self._parse_condition(operand, depth + 1) for operand in operands]
                return _OPERATORS[type(op)](*conditions)
            case ast.Compare(left, ops, rest) if all(type(op) in _OPERATORS for op in ops):
                sides = [self.parse_expression(side, depth) for side in (left, *rest)]
                comparisons = zip(ops, sides, sides[1:], strict=False)
                return sympy.And(*(_OPERATORS[type(op)](a, b) for op, a, b in comparisons))
        raise self._build_error(node, "is not a condition. Compare with <, <=, > or >=.")

    def _build_call(self, name: str, arguments: list[Expr]) -> Expr:
        if name in _SYMPY_FUNCTIONS:
            if (len(arguments) > 1) != (name in _VARIADIC_FUNCTIONS):
                raise ChalknetError(f"{name} has the wrong number of arguments. Correct them.")
            return _apply_sympy_function(name, arguments)
        if name not in self._activations.factories:
            if name in ("σ", "sigma"):
                raise ChalknetError(f"{name} could be any activation. Name it: sigmoid, relu, ….")
            choices = [*_SYMPY_FUNCTIONS, *self._activations.factories]
            raise build_unknown_name_error("function", name, choices)
        argument, *constants = arguments
        function = self._activations.create_function(name, constants)
        if function.is_vector_valued:
            raise ChalknetError(f"{name} acts on a whole layer. Give it a layer of its own.")
        # A constant call is inlined: generated code applies activations only to arrays, and
        # SymPy compares only numbers.
        return (
            function(argument)
            if argument.has(Z, Entry, Index)
            else inline_functions(function(argument))
        )

    def _get_source(self, node: ast.expr) -> str:
        return ast.get_source_segment(self._source, node) or ""

    def _build_error(self, node: ast.expr, problem: str) -> ChalknetError:
        return ChalknetError(f"{quote_value(self._get_source(node))} {problem}")


def _build_power(base: Expr, exponent: Expr) -> Expr:
    # SymPy evaluates 9**(9**9) eagerly, and merges (z**99)**99 into one power.
    _enforce_exponent_limit(exponent.as_coeff_Add()[0])
    _enforce_logarithm_factor_limit(exponent)
    power = base**exponent
    for node in walk_preorder(power):
        if node.is_Pow:
            _enforce_exponent_limit(node.exp)
    return power


def _enforce_logarithm_factor_limit(exponent: Expr) -> None:
    # SymPy turns exp(n log(2)) into 2**n, and evaluates that.
    for term in sympy.Add.make_args(exponent):
        coefficient, rest = term.as_coeff_Mul()
        if rest.is_number and rest.has(sympy.log):
            _enforce_exponent_limit(sympy.floor(coefficient))


def _enforce_exponent_limit(exponent: Expr) -> None:
    limit = limits.EXPONENT
    if exponent.is_Rational and max(abs(exponent), exponent.q) > limit.maximum:
        raise ChalknetError(f"an exponent exceeds the limit of {limit.maximum}. {limit.remedy}")
