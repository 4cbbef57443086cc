"""Parses and evaluates a spreadsheet formula by Excel's rules. It shares no code with the printer.

A value is a float, a bool, a string, None for an empty cell, or a 2-D array for a range.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from chalknet.verification.artifacts.sample import ArtifactError

Value: TypeAlias = Any


class CellError(ArtifactError):
    """An error value, such as #NUM!."""


class Range(NamedTuple):
    """Rows and columns count from 0, and both ends are included."""

    sheet_name: str
    first: tuple[int, int]
    last: tuple[int, int]


class Operation(NamedTuple):
    """A function call, or with an empty `name`, operands that alternate with binary operators."""

    name: str
    operands: list[Node]


Node: TypeAlias = Operation | Range | float | bool | str

_CELL = r"\$?[A-Z]{1,3}\$?\d+"
_TOKEN = re.compile(
    r"(?P<call>[A-Z][A-Z0-9]*)\("
    rf"|(?P<range>(?:'(?P<sheet>[^']+)'!)?(?P<first>{_CELL})(?::(?P<last>{_CELL}))?)"
    r"|(?P<number>\d+\.?\d*(?:E[-+]?\d+)?)"
    r'|"(?P<text>[^"]*)"'
    r"|(?P<boolean>TRUE|FALSE)"
    r"|<=|>=|<>|\S"
)
_PRECEDENCE_LEVELS: tuple[dict[str, Callable[[Value, Value], Value]], ...] = (
    {"=": operator.eq, "<>": operator.ne, "<": operator.lt, "<=": operator.le}
    | {">": operator.gt, ">=": operator.ge},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": np.divide},
)
_OPERATORS = {name: function for level in _PRECEDENCE_LEVELS for name, function in level.items()}
_LEVEL_BY_OPERATOR = {name: n for n, level in enumerate(_PRECEDENCE_LEVELS) for name in level}
_ELEMENTWISE_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name.upper(): getattr(np, name) for name in ("exp", "sqrt", "abs", "sign", "power")},
    **{name.upper(): getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "ATAN": np.arctan,
    "ASINH": np.arcsinh,
    "LN": np.log,
    "INT": np.floor,
    "ERF": np.vectorize(math.erf),
    "ERFC": np.vectorize(math.erfc),
    "NOT": np.logical_not,
    "PI": lambda: math.pi,
    "-": np.negative,
}
#: These take ranges, and skip the text and the empty cells in them.
_AGGREGATES: dict[str, Callable[[list[float]], Value]] = {
    "SUM": math.fsum,
    "COUNT": len,
    "MAX": lambda numbers: max(numbers, default=0.0),
    "MIN": lambda numbers: min(numbers, default=0.0),
    "AND": all,
    "OR": any,
}


def parse_cell_name(name: str) -> tuple[int, int]:
    """Return the row and the column of a name such as B5 or $B$5."""
    letters = name.rstrip("0123456789")
    column = 0
    for letter in letters.strip("$"):
        column = 26 * column + ord(letter) - ord("A") + 1
    return int(name[len(letters) :]) - 1, column - 1


class Formula:
    def __init__(self, text: str, sheet_name: str) -> None:
        self._sheet_name = sheet_name
        self._tokens = list(_TOKEN.finditer(text))[::-1]
        #: The ranges that it refers to.
        self.ranges: list[Range] = []
        self.root = self._parse_expression(0)
        if self._tokens:
            raise ArtifactError(f"unexpected {self._tokens[-1][0]!r}")

    def _peek_token(self) -> str:
        return self._tokens[-1][0] if self._tokens else ""

    def _accept_token(self, text: str) -> bool:
        return self._peek_token() == text and bool(self._tokens.pop())

    def _parse_expression(self, min_level: int) -> Node:
        operands = [self._parse_operand()]
        while (level := _LEVEL_BY_OPERATOR.get(self._peek_token(), -1)) >= min_level:
            operands += [self._tokens.pop()[0], self._parse_expression(level + 1)]
        return Operation("", operands) if operands[1:] else operands[0]

    def _parse_operand(self) -> Node:
        if not self._tokens:
            raise ArtifactError("an operand is missing")
        token = self._tokens.pop()
        match token.lastgroup or token[0]:
            case "number":
                return float(token[0])
            case "text":
                return token["text"]
            case "boolean":
                return token[0] == "TRUE"
            case "range":
                corners = map(parse_cell_name, (token["first"], token["last"] or token["first"]))
                self.ranges.append(Range(token["sheet"] or self._sheet_name, *corners))
                return self.ranges[-1]
            case "-":
                return Operation("-", [self._parse_operand()])
            case "call":
                return Operation(token["call"], self._parse_arguments())
            case "(" if len(arguments := self._parse_arguments()) == 1:
                return arguments[0]
        raise ArtifactError(f"unexpected {token[0]!r}")

    def _parse_arguments(self) -> list[Node]:
        arguments: list[Node] = []
        while not self._accept_token(")"):
            if arguments and not self._accept_token(","):
                raise ArtifactError("a parenthesis or a comma is missing")
            arguments.append(self._parse_expression(0))
        return arguments


class FormulaEvaluator:
    """`read_range` returns a cell's value, or an object array of several cells' values."""

    def __init__(self, read_range: Callable[[Range], Value]) -> None:
        self._read_range = read_range

    def evaluate_node(self, node: Node, allows_arrays: bool = False) -> Value:
        """Only `SUMPRODUCT` computes on ranges; elsewhere Excel would select one of their cells."""
        if isinstance(node, Range):
            if node.first != node.last and not allows_arrays:
                raise CellError("a range is used as one number")
            return self._read_range(node)
        if not isinstance(node, Operation):
            return node
        if not node.name:
            return self._evaluate_operators(node.operands, allows_arrays)
        if function := _ELEMENTWISE_FUNCTIONS.get(node.name):
            values = (self.evaluate_node(operand, allows_arrays) for operand in node.operands)
            return _require_finite(function(*map(_to_numbers, values)))
        if aggregate := _AGGREGATES.get(node.name):
            return aggregate(list(self._iterate_numbers(node.operands)))
        return self._evaluate_special_function(node)

    def _evaluate_operators(self, items: list[Node], allows_arrays: bool) -> Value:
        left = self.evaluate_node(items[0], allows_arrays)
        for name, operand in zip(items[1::2], items[2::2], strict=True):
            right = self.evaluate_node(operand, allows_arrays)
            if name == "=" and isinstance(right, str):
                left = ("" if left is None else left) == right
            else:
                left = _OPERATORS[str(name)](_to_numbers(left), _to_numbers(right))
        return _require_finite(left)

    def _iterate_numbers(self, operands: list[Node]) -> Iterator[float]:
        for operand in operands:
            if isinstance(operand, Range):
                values = np.ravel(self._read_range(operand)).tolist()
                yield from (value for value in values if isinstance(value, float))
            else:
                yield _to_numbers(self.evaluate_node(operand))

    def _evaluate_special_function(self, node: Operation) -> Value:
        match node:
            case Operation("IF", [test, if_true, if_false]):
                return self.evaluate_node(if_true if self.evaluate_node(test) else if_false)
            case Operation("IFERROR", [value, fallback]):
                try:
                    return self.evaluate_node(value)
                except CellError:
                    return self.evaluate_node(fallback)
            case Operation("SUMPRODUCT", [terms]):
                return float(np.sum(_to_numbers(self.evaluate_node(terms, allows_arrays=True))))
            case Operation("INDEX", [Range() as cells, index]):
                values = np.ravel(self._read_range(cells)).tolist()
                if 1 <= (position := int(self.evaluate_node(index))) <= len(values):
                    return values[position - 1]
                raise CellError("#REF!")
            case Operation("MATCH", [value, Range() as cells, 0]):
                values = np.ravel(self._read_range(cells)).tolist()
                return values.index(self.evaluate_node(value)) + 1
            case Operation("NA", []):
                raise CellError("#N/A")
        raise ArtifactError(f"there is no function {node.name} of {len(node.operands)} arguments")


def _to_numbers(value: Value) -> Value:
    """An empty cell is 0, and TRUE is 1."""
    if isinstance(value, np.ndarray) and value.ndim:
        is_text = value.dtype == object and any(isinstance(item, str) for item in value.flat)
        if not is_text:
            return np.nan_to_num(value.astype(float)) if value.dtype == object else value * 1.0
    elif not isinstance(value, str):
        return float(value or 0)
    raise CellError("#VALUE!")


def _require_finite(value: Value) -> Value:
    if not (np.isfinite(value).all() if isinstance(value, np.ndarray) else math.isfinite(value)):
        raise CellError("#NUM!")
    return value
