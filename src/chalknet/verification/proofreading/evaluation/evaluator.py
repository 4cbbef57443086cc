"""The value of a syntax tree, for all values of its free indices at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Literal

import numpy as np

from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula, Symbol
from chalknet.verification.proofreading.evaluation import derivatives, elision, functions, syntax
from chalknet.verification.proofreading.evaluation.errors import ShapeError, UnsupportedError
from chalknet.verification.proofreading.evaluation.index_scope import IndexScope
from chalknet.verification.proofreading.evaluation.legend import Legend
from chalknet.verification.proofreading.evaluation.products import evaluate_product
from chalknet.verification.proofreading.evaluation.readings import Reading
from chalknet.verification.proofreading.evaluation.reductions import extend_reduction
from chalknet.verification.proofreading.evaluation.values import (
    Value,
    combine_values,
    concatenate_values,
)

_COMPARISONS = {
    "=": np.equal,
    "≠": np.not_equal,
    "<": np.less,
    ">": np.greater,
    "≤": np.less_equal,
    "≥": np.greater_equal,
}
_ROUNDINGS = {"|": np.abs, "⌊": np.floor, "⌈": np.ceil}
_CONSTANTS = {"e": math.e, "π": math.pi, "∞": math.inf}


class Evaluator(IndexScope):
    """Raises an `EvaluationError` for a formula that has no value in `reading`."""

    def __init__(
        self,
        legend: Legend,
        reading: Reading | None = None,
        bindings: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(bindings or {})
        self.legend = legend
        self.reading = reading or Reading()
        #: "denominator" gives a gradient its variable's shape. "" leaves it to the reading.
        self.gradient_layout: Literal["", "numerator", "denominator"] = ""
        #: The numbers that have been read as values, rather than as positions.
        self.numbers: list[nodes.Number] = []
        #: The results of matrix products. Beside one, juxtaposition should be a matrix product too.
        self.matrix_products: list[Value] = []
        #: How many nodes, and how many powers, have been evaluated.
        self.node_count = self.power_count = 0
        #: Added to the `Number` node of each id, to measure the effect of its rounding.
        self.number_offsets: dict[int, float] = {}

    @contextmanager
    def use_legend(self, legend: Legend) -> Iterator[None]:
        outer, self.legend = self.legend, legend
        try:
            yield
        finally:
            self.legend = outer

    def evaluate_sides(
        self, sides: Sequence[Formula], subscript_names: set[str] | None = None
    ) -> list[Value]:
        """Evaluate the sides of a relation, which share their free indices.

        `subscript_names` saves collecting them again for each reading.
        """
        if subscript_names is None:
            self.collect_subscript_names(sides)
        else:
            self.subscript_names = subscript_names
        with np.errstate(all="ignore"):
            return self.evaluate_with_ranges(lambda: [self.evaluate(side) for side in sides])

    def evaluate(self, node: Formula) -> Value:
        self.node_count += 1
        match node:
            case nodes.Number(digits):
                self.numbers.append(node)
                return Value.from_array(float(digits) + self.number_offsets.get(id(node), 0))
            case Symbol() | nodes.Scripted():
                return self._evaluate_scripted(node)
            case nodes.Product():
                return evaluate_product(node, self)
            case nodes.Sum():
                return self._evaluate_sum(node)
            case nodes.Fraction(numerator, denominator):
                if derivative := derivatives.parse_derivative(node):
                    return derivatives.evaluate_derivative(derivative, self)
                operands = self.evaluate(numerator), self.evaluate(denominator)
                return combine_values(np.divide, *operands, verb="divided elementwise")
            case nodes.Root(radicand, degree):
                order = self.evaluate_integer(degree) if degree else 2
                return self.evaluate(radicand).map_array(lambda x: x ** np.divide(1, order))
            case nodes.Bracketed():
                return self._evaluate_brackets(node)
            case nodes.Matrix():
                return self._evaluate_matrix(node)
            case nodes.Cases(branches):
                result = Value.from_array(np.nan)
                for branch, condition in reversed(branches):
                    value = self.evaluate(branch)
                    is_selected = self.evaluate(condition) if condition else Value.from_array(1)
                    result = combine_values(np.where, is_selected, value, result)
                return result
            case nodes.Relation():
                return self._evaluate_condition(node)
            case nodes.Annotated(body):
                return self.evaluate(body)
            case nodes.Listing():
                raise UnsupportedError("a list of expressions has no value")

    def resolve_size(self, node: Formula) -> int | None:
        return self.legend.resolve_size(node, self)

    def _evaluate_scripted(self, node: Formula) -> Value:
        if self.is_bound_index(node):
            return self.evaluate_position(node)
        base, subscripts, superscripts = head = syntax.split_scripts(node)
        if isinstance(base, nodes.Bracketed) and base.delimiter == "‖" and subscripts:
            return self.apply_superscripts(self._evaluate_norm(base, subscripts), superscripts)
        if not isinstance(base, Symbol):
            return self.apply_scripts(self.evaluate(base), subscripts, superscripts)
        if superscripts and not subscripts and self.is_bound_index(base):
            return self.apply_superscripts(self.evaluate_position(base), superscripts)
        if value := self.legend.resolve_symbol(node, self):
            return value
        pair = syntax.split_digits(subscripts, 2)
        if head.name in ("δ", "I") and len(pair) == 2 and not superscripts and not base.accents:
            return combine_values(np.equal, *map(self.evaluate_position, pair))
        if head.name == "1" and len(subscripts) == 1:
            condition = syntax.strip_parentheses(subscripts[0])
            if isinstance(condition, nodes.Relation):
                return self.evaluate(condition)
        if head.name in _CONSTANTS and not subscripts and not base.accents:
            return self.apply_superscripts(Value.from_array(_CONSTANTS[head.name]), superscripts)
        raise UnsupportedError(f"the symbol {syntax.format_node(node)} is unknown")

    def apply_scripts(
        self, value: Value, subscripts: Sequence[Formula], superscripts: Sequence[Formula]
    ) -> Value:
        is_transposed = any(map(syntax.is_transpose_mark, superscripts))
        is_entry = len(syntax.split_digits(subscripts, 2)) == 2
        # Wᵀᵢⱼ is an entry of Wᵀ, but (Wᵢⱼ)ᵀ has the same scripts.
        if is_transposed and is_entry and not self.reading.choose_alternative("entry first"):
            return self.select_entries(self.apply_superscripts(value, superscripts), subscripts)
        return self.apply_superscripts(self.select_entries(value, subscripts), superscripts)

    def apply_superscripts(self, value: Value, superscripts: Sequence[Formula]) -> Value:
        """Apply transposes, and the product of the other items as an exponent."""
        factors = [item for item in superscripts if not syntax.is_transpose_mark(item)]
        if (len(superscripts) - len(factors)) % 2:
            value = value.transpose_matrix()
        if not factors:
            return value
        self.power_count += 1
        exponent = syntax.join_factors(factors)
        is_square = len(value.shape) == 2 and value.shape[0] == value.shape[1] > 1
        if is_square and self.reading.choose_alternative(("matrix power", exponent)):
            power = self.evaluate_integer(exponent)
            try:
                return value.map_array(lambda matrix: np.linalg.matrix_power(matrix, power))
            except np.linalg.LinAlgError:
                raise UnsupportedError("a singular matrix is inverted") from None
        return combine_values(np.power, value, self.evaluate(exponent))

    def _evaluate_sum(self, node: nodes.Sum) -> Value:
        extended = extend_reduction(node)
        if extended and self.reading.choose_alternative(("extent of a sum", node)):
            return self.evaluate(extended)
        groups = elision.expand_dots(node.terms, self.evaluate_integer)
        self.has_literal_positions |= any(map(elision.is_dots, node.terms))
        terms = [
            self.evaluate(term).map_array(np.negative) if sign == "-" else self.evaluate(term)
            for sign, group in zip(node.signs, groups, strict=True)
            for term in group
        ]
        return reduce(lambda left, right: combine_values(np.add, left, right, verb="added"), terms)

    def _evaluate_brackets(self, node: nodes.Bracketed) -> Value:
        body = node.body
        if node.delimiter == "‖":
            return self._evaluate_norm(node, ())
        if node.delimiter in _ROUNDINGS:
            value = self.evaluate(body)
            if node.delimiter == "|" and value.is_vector and self.reading.choose_alternative("|v|"):
                return functions.compute_norm(value, 2)
            return value.map_array(_ROUNDINGS[node.delimiter])
        if not isinstance(body, nodes.Listing):
            return self.evaluate(body)
        if node.delimiter == "⟨" and len(body.items) == 2:
            left, right = map(self.evaluate, body.items)
            if left.shape != right.shape:
                raise ShapeError("the operands of an inner product have different shapes")
            return combine_values(np.multiply, left, right).reduce_entries(np.sum)
        vectors = (nodes.Matrix((body.items,)), nodes.Matrix(tuple((i,) for i in body.items)))
        return self.evaluate(self.reading.choose_option(("orientation", node), vectors))

    def _evaluate_norm(self, node: nodes.Bracketed, subscripts: Sequence[Formula]) -> Value:
        order = syntax.format_node(syntax.join_factors(subscripts)) if subscripts else "2"
        if order not in ("1", "2", "F"):
            raise UnsupportedError(f"the norm of order {order} is not supported")
        return functions.compute_norm(self.evaluate(node.body), 1 if order == "1" else 2)

    def _evaluate_matrix(self, node: nodes.Matrix) -> Value:
        self.has_literal_positions = True
        rows = elision.expand_matrix(node, self.evaluate_integer)
        if len(rows) * len(rows[0]) > 4096:
            raise UnsupportedError("an explicit matrix has more than 4096 entries")
        blocks = [concatenate_values([self.evaluate(cell) for cell in row], 1) for row in rows]
        return concatenate_values(blocks, 0)

    def _evaluate_condition(self, node: nodes.Relation) -> Value:
        """Return 1 where the relation holds, and 0 elsewhere."""
        if unknown := [relation for relation in node.relations if relation not in _COMPARISONS]:
            raise UnsupportedError(f"a condition with {unknown[0]} is not supported")
        compares_indices = any(syntax.get_index_name(s) in self.subscript_names for s in node.sides)
        sides = list(map(self.evaluate_position if compares_indices else self.evaluate, node.sides))
        if not compares_indices and "=" in node.relations:
            raise UnsupportedError("a condition on equal values never holds at random values")
        links = (
            combine_values(_COMPARISONS[relation], left, right)
            for relation, left, right in zip(node.relations, sides, sides[1:], strict=False)
        )
        return reduce(lambda left, right: combine_values(np.multiply, left, right), links)
