"""Products as written: calls, prefix operators, and the precedence of ⊙ and of a slash."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula, Symbol
from chalknet.verification.proofreading.evaluation import derivatives, functions, syntax
from chalknet.verification.proofreading.evaluation.elision import is_dots
from chalknet.verification.proofreading.evaluation.errors import UnsupportedError
from chalknet.verification.proofreading.evaluation.legend import FunctionCall
from chalknet.verification.proofreading.evaluation.reductions import (
    evaluate_reduction,
    is_reduction,
)
from chalknet.verification.proofreading.evaluation.values import (
    Value,
    can_multiply,
    combine_values,
    multiply_matrices,
)

if TYPE_CHECKING:
    from chalknet.verification.proofreading.evaluation.evaluator import Evaluator

_MATRIX_OPERATORS = ("", "·", "×", "@")
_HADAMARD_OPERATORS = ("⊙", "∘", "*", ".*")
_DIVISIONS = ("/", "⊘", "./")


def evaluate_product(node: nodes.Product, evaluator: Evaluator) -> Value:
    if any(map(is_dots, node.items)):
        raise UnsupportedError("a product with dots is not supported")
    node = _rewrite_slashed_derivatives(node)
    if len(node.items) == 1:
        return evaluator.evaluate(node.items[0])
    is_chain = all(operator in (*_MATRIX_OPERATORS, "*") for operator in node.operators)
    chain = derivatives.order_chain(node.items) if is_chain else None
    if chain and not evaluator.reading.choose_alternative(("chain rule", node)):
        return derivatives.contract_chain(chain, evaluator)
    reader = _ProductReader(node, evaluator)
    factors, operators = [reader.read_factor()], []
    while reader.index < len(node.items):
        operators.append(node.operators[reader.index - 1])
        factors.append(reader.read_factor())
    return _multiply_factors(factors, operators, node, evaluator)


def _rewrite_slashed_derivatives(node: nodes.Product) -> nodes.Product:
    """Read ∂u/∂v as a fraction."""
    items, operators = list(node.items), list(node.operators)
    for slash in reversed(range(1, len(operators) - 1)):
        if operators[slash - 1 : slash + 2] != ["", "/", ""]:
            continue
        halves = items[slash - 1 : slash + 1], items[slash + 1 : slash + 3]
        fraction = nodes.Fraction(*map(syntax.join_factors, halves))
        if derivatives.parse_derivative(fraction):
            items[slash - 1 : slash + 3] = [fraction]
            del operators[slash - 1 : slash + 2]
    if len(items) == len(node.items):
        return node
    return nodes.Product(tuple(items), tuple(operators))


class _ProductReader:
    """A cursor over the items of a product. A factor may span several, as σ(z) does."""

    def __init__(self, node: nodes.Product, evaluator: Evaluator) -> None:
        self._node = node
        self._evaluator = evaluator
        self.index = 0

    def _peek_juxtaposed(self) -> Formula | None:
        is_juxtaposed = self._node.operators[self.index - 1 : self.index] == ("",)
        return self._node.items[self.index] if is_juxtaposed else None

    def _read_until(self, end: int) -> Formula:
        start, self.index = self.index, end
        return syntax.join_factors(
            self._node.items[start:end], self._node.operators[start : end - 1]
        )

    def _read_operand(self) -> Formula:
        """Read the operand of a prefix, without evaluating it: one item, a call or a sum."""
        item = self._node.items[self.index]
        head = syntax.split_scripts(item)
        if is_reduction(head):
            return self._read_until(len(self._node.items))
        start = self.index
        self.index += 1
        if (following := self._peek_juxtaposed()) and (
            self._find_function(item, following)
            or self._evaluator.legend.get_prefix_accent(item, following)
        ):
            self._read_operand()
        end, self.index = self.index, start
        return self._read_until(end)

    def _read_ambiguous_operand(self, prefix: Formula) -> Formula:
        """The operand of log or of ∂/∂x is the next factor, or else the rest of the product."""
        start = self.index
        operand = self._read_operand()
        following = self._peek_juxtaposed()
        if following and self._evaluator.reading.choose_alternative(("operand", prefix, operand)):
            self.index = start
            return self._read_until(len(self._node.items))
        return operand

    def read_factor(self) -> Value:
        evaluator, legend = self._evaluator, self._evaluator.legend
        item = self._node.items[self.index]
        self.index += 1
        following = self._peek_juxtaposed()
        if following is None:
            return evaluator.evaluate(item)
        head = syntax.split_scripts(item)
        if is_reduction(head):
            return evaluate_reduction(head, self._read_until(len(self._node.items)), evaluator)
        if head.name in ("∇", "∂"):
            return self._read_gradient(item)
        derivative = derivatives.parse_derivative(item)
        if derivative and derivative.numerator is None:
            operand = self._read_ambiguous_operand(item)
            return derivatives.evaluate_derivative(
                derivative._replace(numerator=operand), evaluator
            )
        if accent := legend.get_prefix_accent(item, following):
            self.index += 1
            return evaluator.evaluate(syntax.add_accent(following, accent))
        function = self._find_function(item, following)
        if function is None:
            return evaluator.evaluate(item)
        brackets, subscripts, superscripts = syntax.split_scripts(following)
        if not is_argument_list(brackets):
            return function([self._read_ambiguous_operand(item)])
        self.index += 1
        assert isinstance(brackets, nodes.Bracketed)
        body = brackets.body
        result = function(body.items if isinstance(body, nodes.Listing) else (body,))
        return evaluator.apply_scripts(result, subscripts, superscripts)

    def _read_gradient(self, operator: Formula) -> Value:
        evaluator = self._evaluator
        if syntax.split_scripts(operator).superscripts:
            raise UnsupportedError(f"the operator {syntax.format_node(operator)} is not supported")
        operand = self._read_operand()
        variable = operator.subscript if isinstance(operator, nodes.Scripted) else None
        numerator = operand if variable else None
        if known := evaluator.legend.resolve_derivative(numerator, variable or operand, evaluator):
            return known
        if variable is None:
            raise UnsupportedError("a gradient does not name its variable")
        return derivatives.evaluate_derivative(
            derivatives.Derivative(operand, (variable,)), evaluator
        )

    def _find_function(self, head: Formula, argument: Formula) -> FunctionCall | None:
        if not syntax.split_scripts(head).name:
            return None
        function = self._evaluator.legend.resolve_function(head, argument, self._evaluator)
        return function or _find_standard_function(head, argument, self._evaluator)


def is_argument_list(node: Formula) -> bool:
    return isinstance(node, nodes.Bracketed) and node.delimiter in "([{"


def _find_standard_function(
    node: Formula, argument: Formula, evaluator: Evaluator
) -> FunctionCall | None:
    head = syntax.split_scripts(node)
    name = functions.normalize_function_name(head.name)
    has_brackets = is_argument_list(syntax.split_scripts(argument).base)
    if name in functions.ELEMENTWISE_FUNCTIONS and (has_brackets or len(name) > 1):
        return build_elementwise_call(functions.ELEMENTWISE_FUNCTIONS[name], head, evaluator)
    if name in functions.VECTOR_FUNCTIONS:
        return build_vector_call(name, head, evaluator)
    if name in functions.ARRAY_FUNCTIONS and isinstance(node, Symbol):
        return lambda arguments: functions.apply_array_function(
            name, [evaluator.evaluate(a) for a in arguments]
        )
    if name in ("1", "I") and isinstance(syntax.strip_parentheses(argument), nodes.Relation):
        return lambda arguments: evaluator.evaluate(_get_only_argument(head, arguments))
    if name == "prod":
        return lambda arguments: evaluator.evaluate(syntax.join_factors(arguments))
    return None


def _get_only_argument(head: syntax.Decorated, arguments: Sequence[Formula]) -> Formula:
    if len(arguments) != 1:
        raise UnsupportedError(f"{head.name} has {len(arguments)} arguments, but takes one")
    return arguments[0]


def build_elementwise_call(
    function: functions.Elementwise, head: syntax.Decorated, evaluator: Evaluator
) -> FunctionCall:
    """The superscripts of `head` are primes and a power, as in tanh² z."""

    def call_function(arguments: Sequence[Formula]) -> Value:
        powers = [item for item in head.superscripts if item != syntax.PRIME]
        if head.subscripts or not all(isinstance(power, nodes.Number) for power in powers):
            raise UnsupportedError(f"the scripts of the function {head.name} are unknown")
        derivative = functions.differentiate_function(
            function, len(head.superscripts) - len(powers)
        )
        result = evaluator.evaluate(_get_only_argument(head, arguments)).map_array(derivative)
        return evaluator.apply_superscripts(result, powers)

    return call_function


def build_vector_call(name: str, head: syntax.Decorated, evaluator: Evaluator) -> FunctionCall:
    """softmax(zᵢ) is entry i of softmax(z)."""

    def call_function(arguments: Sequence[Formula]) -> Value:
        if head.superscripts:
            raise UnsupportedError(f"a superscript or a prime on {name} is ambiguous")
        argument = _get_only_argument(head, arguments)
        value = evaluator.evaluate(argument)
        if value.shape:
            axes = [axis for axis in (-1, -2) if value.shape[axis] > 1] or [-1]
            axis = evaluator.reading.choose_option(("softmax axis", argument), axes)
            result = functions.apply_vector_function(name, value, axis)
            return evaluator.select_entries(result, head.subscripts)
        names = [index for index in value.indices if index in evaluator.ranges]
        if head.subscripts:
            names = [index for index in names if Symbol(index) in head.subscripts]
        if not names:
            raise UnsupportedError(f"the vector that {name} acts on is unclear")
        index = evaluator.reading.choose_option(("softmax index", argument), names)
        axis = value.indices.index(index) - len(value.indices)
        return functions.apply_vector_function(name, value, axis)

    return call_function


def _multiply_factors(
    values: Sequence[Value], operators: list[str], node: Formula, evaluator: Evaluator
) -> Value:
    factors = list(values)
    matrix_operators = set(operators) & set(_MATRIX_OPERATORS)
    others = set(operators) - matrix_operators
    is_ambiguous = sum(not value.is_scalar for value in values) > 2 or others & set(_DIVISIONS)
    #: The operators that bind more tightly than the rest.
    tighter: set[str] = set()
    if matrix_operators and others and is_ambiguous:
        options = (matrix_operators, tighter, others)
        tighter = evaluator.reading.choose_option(("precedence", node), options)
    for level in (tighter, set(operators)):
        index = 0
        while index < len(operators):
            if operators[index] in level:
                left, right = factors[index : index + 2]
                result = _apply_operator(operators.pop(index), left, right, evaluator)
                factors[index : index + 2] = [result]
            else:
                index += 1
    return factors[0]


def _apply_operator(operator: str, left: Value, right: Value, evaluator: Evaluator) -> Value:
    reading = evaluator.reading
    if defined := evaluator.legend.apply_operator(operator, left, right, evaluator):
        return defined
    if operator in _DIVISIONS:
        return combine_values(np.divide, left, right, verb="divided elementwise")
    if operator == "⊗" and left.is_vector and right.is_vector:
        if left.shape == right.shape and reading.choose_alternative("⊗ is elementwise"):
            return combine_values(np.multiply, left, right)
        return multiply_matrices(left.with_shape((-1, 1)), right.with_shape((1, -1)))
    if operator not in (*_MATRIX_OPERATORS, *_HADAMARD_OPERATORS):
        raise UnsupportedError(f"the meaning of {operator} is ambiguous")
    if left.is_scalar or right.is_scalar:
        return combine_values(np.multiply, left, right)
    if operator == "*" and max(len(left.shape), len(right.shape)) > 2:
        raise UnsupportedError("a convolution operator is read only in index form")
    if operator in _HADAMARD_OPERATORS:
        is_matrix_product = operator == "*" and can_multiply(left, right)
        if not is_matrix_product or not reading.choose_alternative(("*", left.shape, right.shape)):
            return combine_values(np.multiply, left, right, verb="multiplied elementwise")
    elif left.shape == right.shape and operator != "@":
        if operator == "·" and left.is_vector and reading.choose_alternative("dot product"):
            return combine_values(np.multiply, left, right).reduce_entries(np.sum)
        if not can_multiply(left, right) or reading.choose_alternative("elementwise product"):
            if not operator and any(p is left or p is right for p in evaluator.matrix_products):
                reading.add_assumption("a product without ⊙ is elementwise")
            return combine_values(np.multiply, left, right)
    evaluator.matrix_products.append(multiply_matrices(left, right))
    return evaluator.matrix_products[-1]
