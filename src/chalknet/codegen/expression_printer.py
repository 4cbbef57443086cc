"""The language-neutral part of printing an expression as source code.

SymPy's printers reorder terms, and have no cases for the IR's nodes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import sympy
from sympy import Expr
from sympy.logic.boolalg import Boolean, BooleanAtom

from chalknet.ir.functions import Call, Function
from chalknet.ir.ordering import order_factors, order_terms, strip_minus_sign
from chalknet.ir.sums import KroneckerDelta
from chalknet.ir.tensors import Tensor

(
    CONDITIONAL_PRECEDENCE,
    LOGICAL_PRECEDENCE,
    COMPARISON_PRECEDENCE,
    SUM_PRECEDENCE,
    PRODUCT_PRECEDENCE,
    POWER_PRECEDENCE,
    ATOM_PRECEDENCE,
) = range(7)

IdentifierFunction = Callable[[Tensor | Function], str]


class CodeFragment(NamedTuple):
    text: str
    precedence: int = ATOM_PRECEDENCE
    #: Whether it evaluates to a new array of the result's full shape, which may be overwritten.
    is_temporary: bool = False
    #: The outermost operator, if it is a binary operation.
    operator: str = ""
    #: The value, if it is a numeric constant.
    constant: float | None = None

    def parenthesize_below(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"

    def apply_postfix(self, postfix: str, is_temporary: bool = False) -> CodeFragment:
        """Append a subscript, an attribute or a method call."""
        text = self.parenthesize_below(ATOM_PRECEDENCE) + postfix
        return CodeFragment(text, is_temporary=is_temporary)


def get_default_identifier(symbol: Tensor | Function) -> str:
    return f"{symbol.name}_" if isinstance(symbol, Function) else symbol.id


class ExpressionPrinter(ABC):
    """Prints elementwise arithmetic with minimal parentheses. A subclass is one target language."""

    def doprint(self, expression: Expr) -> str:
        """Print a whole expression. `sympy.lambdify` requires this method name."""
        return self.print_node(expression).text

    def print_node(self, node: Expr) -> CodeFragment:
        if isinstance(node, Expr) and node.is_number:
            return self.print_number(node)
        if isinstance(node, sympy.Symbol):
            return self.print_symbol(node)
        if isinstance(node, sympy.Add):
            return self._print_sum(node)
        if isinstance(node, sympy.Mul | sympy.Pow):
            return self.print_product(node)
        if isinstance(node, sympy.Piecewise):
            return self._print_piecewise(node)
        if isinstance(node, sympy.ITE):
            return self.print_conditional(*map(self.print_node, node.args))
        if isinstance(node, BooleanAtom):
            return CodeFragment(str(node))
        if isinstance(node, KroneckerDelta) or node.is_Relational:
            left, right = map(self.print_node, node.args)
            operator = node.rel_op if node.is_Relational else "=="
            return self.print_binary_operation(left, operator, right, COMPARISON_PRECEDENCE)
        if isinstance(node, Call):
            return self.print_call(node)
        if isinstance(node, sympy.Function | sympy.Max | sympy.Min | Boolean):
            return self._print_sympy_function(node)
        return self.print_tensor_node(node)

    def print_number(self, value: Expr) -> CodeFragment:
        number = float(value)
        precedence = ATOM_PRECEDENCE
        is_exact_integer = value.is_Integer and abs(value.p) < 2**53
        text = str(value.p) if is_exact_integer else self.format_float(number)
        if value.is_Rational and len(text) > 12 and max(abs(value.p), value.q) < 10**6:
            text = f"{value.p}{self.format_operator('/')}{value.q}"
            precedence = PRODUCT_PRECEDENCE
        return CodeFragment(text, SUM_PRECEDENCE if value < 0 else precedence, constant=number)

    def format_float(self, number: float) -> str:
        return repr(number)

    def format_operator(self, operator: str) -> str:
        return f" {operator} "

    def print_binary_operation(
        self, left: CodeFragment, operator: str, right: CodeFragment, precedence: int
    ) -> CodeFragment:
        """Print a left-associative operation."""
        text = (
            left.parenthesize_below(precedence)
            + self.format_operator(operator)
            + right.parenthesize_below(precedence + 1)
        )
        return CodeFragment(text, precedence, operator=operator)

    def print_negation(self, operand: CodeFragment) -> CodeFragment:
        return CodeFragment("-" + operand.parenthesize_below(PRODUCT_PRECEDENCE), SUM_PRECEDENCE)

    def print_product(self, node: sympy.Mul | sympy.Pow) -> CodeFragment:
        if isinstance(node, sympy.Pow) and not (node.exp.is_Number and node.exp < 0):
            if node.exp == sympy.S.Half:
                return self.print_library_call("sqrt", self.print_node(node.base))
            return self.print_power(self.print_node(node.base), self.print_node(node.exp))
        if (magnitude := strip_minus_sign(node)) is not None:
            return self.print_negation(self.print_node(magnitude))
        numerator, denominator = order_factors(node)
        product = self.print_node(numerator[0] if numerator else sympy.S.One)
        if len(numerator) > 1 and product.operator == "@":
            product = CodeFragment(f"({product.text})")  # `a @ b * c` is valid, but hard to read.
        for operator, factors in (("*", numerator[1:]), ("/", denominator)):
            for factor in map(self.print_node, factors):
                product = self.print_binary_operation(product, operator, factor, PRODUCT_PRECEDENCE)
        return product

    def _print_sum(self, node: sympy.Add) -> CodeFragment:
        first, *rest = order_terms(node)
        total = self.print_node(first)
        for term in rest:
            magnitude = strip_minus_sign(term)
            operator = "+" if magnitude is None else "-"
            operand = self.print_node(term if magnitude is None else magnitude)
            total = self.print_binary_operation(total, operator, operand, SUM_PRECEDENCE)
        return total

    def _print_piecewise(self, node: sympy.Piecewise) -> CodeFragment:
        *branches, (default, _) = node.args
        result = self.print_node(default)
        for value, condition in reversed(branches):
            test = self.print_node(condition)
            result = self.print_conditional(test, self.print_node(value), result)
        return result

    def _print_sympy_function(self, node: Expr) -> CodeFragment:
        """Print constants last, and a variadic function as nested binary calls."""
        name = type(node).__name__
        arguments = sorted(node.args, key=lambda argument: bool(argument.is_number))
        operands = list(map(self.print_node, arguments))
        if len(operands) == 1:
            return self.print_library_call(name, *operands)
        return reduce(lambda left, right: self.print_library_call(name, left, right), operands)

    @abstractmethod
    def print_symbol(self, symbol: sympy.Symbol) -> CodeFragment:
        """Print an index's value, an axis size, or a variable of an activation kernel."""

    @abstractmethod
    def print_power(self, base: CodeFragment, exponent: CodeFragment) -> CodeFragment: ...

    @abstractmethod
    def print_conditional(
        self, test: CodeFragment, if_true: CodeFragment, if_false: CodeFragment
    ) -> CodeFragment: ...

    @abstractmethod
    def print_library_call(self, name: str, *operands: CodeFragment) -> CodeFragment:
        """Print a call to the target's equivalent of the SymPy function `name`."""

    @abstractmethod
    def print_call(self, node: Call) -> CodeFragment:
        """Print an elementwise activation."""

    @abstractmethod
    def print_tensor_node(self, node: Expr) -> CodeFragment:
        """Print an entry, an array node or a reduction, or raise `UnknownNodeError`."""
