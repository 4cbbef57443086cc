"""The evaluator, with one reading of each construct: the one that our own notes state."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from functools import reduce
from typing import TypeVar

import numpy as np

from chalknet.interpreter.index_grids import FloatArray
from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula
from chalknet.verification.proofreading.evaluation import derivatives, syntax
from chalknet.verification.proofreading.evaluation.elision import is_dots
from chalknet.verification.proofreading.evaluation.errors import ShapeError, UnsupportedError
from chalknet.verification.proofreading.evaluation.evaluator import Evaluator
from chalknet.verification.proofreading.evaluation.legend import Legend
from chalknet.verification.proofreading.evaluation.readings import Reading
from chalknet.verification.proofreading.evaluation.values import Value, combine_values, format_shape
from chalknet.verification.readback.instances import TensorValues
from chalknet.verification.readback.literals import Literal, read_literal
from chalknet.verification.readback.names import DisplayLegend, spell_formula
from chalknet.verification.readback.page_legend import PageLegend
from chalknet.verification.readback.symbols import CHOICE_KEY

Option = TypeVar("Option")
_CONSTANT_BLOCKS = (nodes.Symbol("0", "bold"), nodes.Symbol("1", "bold"))
_COMPARISONS = {"=": np.equal, "≠": np.not_equal, "<": np.less, ">": np.greater}
_COMPARISONS |= {"≤": np.less_equal, "≥": np.greater_equal}


class _StrictReading(Reading):
    """Leaves to `choices` only what the legend itself can't tell apart."""

    def __init__(self, choices: Reading) -> None:
        super().__init__()
        self._notation_choices = choices

    def choose_option(self, key: Hashable, options: Sequence[Option]) -> Option:
        kind = key[0] if isinstance(key, tuple) else key
        if kind == CHOICE_KEY:
            return self._notation_choices.choose_option(key, options)
        if kind == "precedence" and isinstance(key, tuple) and "/" in key[1].operators:
            return options[1]  # A fraction that is too wide becomes (u) / (v), read left to right.
        # A product of derivatives is a plain product, and a matrix's power is not elementwise.
        return options[kind in ("chain rule", "matrix power")]


class PageEvaluator(Evaluator):
    def __init__(self, names: DisplayLegend, values: TensorValues, choices: Reading) -> None:
        super().__init__(Legend(), _StrictReading(choices))
        self.legend = self.page = PageLegend(names, values, self)

    def evaluate(self, node: Formula) -> Value:
        match node:
            case nodes.Scripted(nodes.Symbol(), subscript) if subscript:
                return self.page.resolve_symbol(node, self) or super().evaluate(node)
            case nodes.Product():
                return self._evaluate_product(node)
            case nodes.Fraction() if found := derivatives.parse_derivative(node):
                if found.numerator is not None:
                    return self.page.tensors.read_derivative(found.numerator, found.variables)
            case nodes.Matrix(rows):
                if literal := read_literal(node):
                    return self._complete_literal(literal)
                cells = [cell for row in rows for cell in row]
                if len(cells) == 2 and cells[0] in _CONSTANT_BLOCKS and cells[1]:
                    return self._prepend_constant(cells[0], cells[1], -len(rows))
                for line in (*rows, [row[0] for row in rows]):
                    _require_one_running_index(line)
            case nodes.Sum(terms):
                _require_one_running_index(terms)
            case nodes.Annotated(body, label) if label:
                return self._evaluate_labelled(body, label)
            case nodes.Relation(sides, relations) if set(relations) <= _COMPARISONS.keys():
                values = list(map(self.evaluate, sides))
                links = zip(relations, values, values[1:], strict=False)
                tests = (combine_values(_COMPARISONS[sign], a, b) for sign, a, b in links)
                return reduce(lambda a, b: combine_values(np.multiply, a, b), tests)
        return super().evaluate(node)

    def _evaluate_product(self, node: nodes.Product) -> Value:
        """⋆ is parsed as an item, since it may have the stride as its subscript."""
        heads = list(map(syntax.split_scripts, node.items))
        if not {head.name for head in heads} & {"max", "argmax", "⋆"}:
            return super().evaluate(node)
        if heads[0].name in ("max", "argmax") and heads[0].subscripts:
            return self._evaluate_maximum(heads[0], node)
        items, operators = list(node.items), list(node.operators)
        for index in reversed(range(1, len(items) - 1)):
            if heads[index].name == "⋆":
                strides = ",".join(map(spell_formula, heads[index].subscripts))
                operators[index - 1 : index + 1] = ["⋆" + strides]
                del items[index]
        return super().evaluate(nodes.Product(tuple(items), tuple(operators)))

    def _prepend_constant(self, constant: Formula, block: Formula, axis: int) -> Value:
        """With an absorbed bias, a block of zeros or ones is one row or column."""
        value = self.evaluate(block)
        if not self.page.names.layout.absorbed or len(value.shape) != 2:
            raise UnsupportedError("the size of a constant block is unknown")
        number = float(spell_formula(constant))
        return value.map_array(lambda array: np.insert(array, 0, number, axis))

    def apply_superscripts(self, value: Value, superscripts: Sequence[Formula]) -> Value:
        if superscripts and superscripts[0] == nodes.Symbol("⊙"):
            exponent = self.evaluate(syntax.join_factors(superscripts[1:]))
            return combine_values(np.power, value, exponent)
        return super().apply_superscripts(value, superscripts)

    def _evaluate_maximum(self, head: syntax.Decorated, node: nodes.Product) -> Value:
        """Over a pooling's window, the padding is left out."""
        names = list(map(syntax.get_index_name, head.subscripts))
        is_pooling = bool(self.page.names.poolings) and len(node.items) == 2
        body = syntax.join_factors(node.items[1:], node.operators[1:])
        with ExitStack() as stack:
            for number, name in enumerate(names):
                size = self.page.arrays.pooling[number].kernel_size if is_pooling else 0
                stack.enter_context(self.bind_index(name, range(1, size + 1) if size else None))
            value = self.evaluate(body)
            if not set(names) <= self.ranges.keys() & set(value.indices) or value.shape:
                raise UnsupportedError("the range of a maximum is unknown")
            if is_pooling:
                value = combine_values(
                    np.where,
                    self.page.tensors.find_in_range(body),
                    value,
                    Value.from_array(-np.inf),
                )
        for name in reversed(names):
            value = value.move_index_to_shape(name)
        candidates = value.with_shape((-1,))
        if head.name == "max":
            return candidates.reduce_entries(np.max)
        return candidates.map_array(lambda array: array.argmax(-1) + 1)

    def evaluate_position(self, node: Formula) -> Value:
        if isinstance(node, nodes.Product) and node.operators == ("/",):
            return combine_values(np.divide, *map(self.evaluate_position, node.items))
        is_entry = isinstance(node, nodes.Scripted) and node.subscript is not None
        if is_entry and (token := self.page.tensors.read_tensor(node)):
            return token
        return super().evaluate_position(node)

    def locate_subscript(self, subscript: Formula, axis: range) -> Value | None:
        """An index has the range of its first axis. Elsewhere, an entry out of range is 0."""
        if isinstance(subscript, nodes.Number):
            return Value.from_array(float(subscript.digits) - axis.start)
        name = syntax.get_index_name(subscript)
        if name and name not in self.ranges and self.resolve_size(subscript) is None:
            self.ranges[name] = axis
        if name in self.ranges and self.ranges[name].stop > axis.stop:
            # Otherwise, too high an upper limit would only add zeros.
            axes = tuple(a for known in self.page.names.tensors for a in known.tensor.axes)
            if self.ranges[name][-1] not in map(self.page.values.sizes.get_size, axes):
                raise ShapeError(f"the index {name} runs past the end of its axis")
        return self.evaluate_position(subscript).map_array(lambda array: array - axis.start)

    def _evaluate_labelled(self, body: Formula, label: Formula) -> Value:
        """A label is a shape, or a name and a shape in brackets, and either must be true."""
        items = label.items if isinstance(label, nodes.Product) else (label,)
        shape = (
            syntax.strip_parentheses(items[-1]) if "" in getattr(label, "operators", ()) else label
        )
        if not isinstance(shape, nodes.Product) or set(shape.operators) != {"×"}:
            return self.evaluate(body)
        value = self.evaluate(body if shape is label else syntax.join_factors(items[:-1]))
        stated = tuple(map(self.evaluate_integer, shape.items))
        if value.shape != stated and (value.shape or math.prod(stated) != 1):
            raise ShapeError(f"a {format_shape(value.shape)} is labelled {format_shape(stated)}")
        if shape is not label and isinstance(body, nodes.Matrix):
            self._compare_cells(body, value)
        return value

    def _compare_cells(self, matrix: nodes.Matrix, named: Value) -> None:
        """The cells after dots are the last rows and columns."""
        if len(named.shape) != 2 or any(None in row for row in matrix.rows):
            raise UnsupportedError("a labelled matrix has blocks")
        rows = [[self.evaluate(c) for c in row if c and not is_dots(c)] for row in matrix.rows]
        cells = [[cell.array for cell in row] for row in rows if row]
        if named.indices or any(cell.shape for row in cells for cell in row):
            raise UnsupportedError("a labelled matrix has blocks or free indices")
        literal = Literal.from_cells(matrix, np.array(cells), np.zeros(()))
        visible = literal.select_visible(named.array)
        if visible is None or not np.allclose(visible, literal.array, 1e-9, 1e-12, equal_nan=True):
            raise ShapeError("the entries of a matrix are not those of the array that labels it")

    def _complete_literal(self, literal: Literal) -> Value:
        """A matrix of numbers with dots stands for the array that has these numbers."""
        if not literal.is_elided:
            return Value(literal.array)
        options: list[FloatArray] = []
        for tensor in self.page.names.numbered_tensors:
            array = self.page.values.get_array(tensor)
            for matrix in array.reshape(-1, *np.atleast_2d(array).shape[-2:]):
                options += (m for m in (matrix, matrix.T) if literal.matches(m))
        if len(options) != 1:
            raise UnsupportedError("which array a matrix with dots shows is unclear")
        return Value(options[0])


def _require_one_running_index(items: Sequence[Formula | None]) -> None:
    """Dots from x₁,₃ to x₃,₅ stand for whole rows, which an interpolation would miss."""
    for before, dots, after in zip(items, items[1:], items[2:], strict=False):
        if not is_dots(dots):
            continue
        for first, last in zip(*map(syntax.walk_formula, (before, after)), strict=False):
            if not isinstance(first, nodes.Listing) or not isinstance(last, nodes.Listing):
                continue
            if sum(a != b for a, b in zip(first.items, last.items, strict=False)) > 1:
                raise UnsupportedError("the dots stand for more than one running index")
