"""The terms, rows and columns that dots stand for, interpolated between their neighbours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula, Symbol
from chalknet.verification.proofreading.evaluation.errors import UnsupportedError
from chalknet.verification.proofreading.evaluation.syntax import (
    list_items,
    split_digits,
    walk_formula,
)

IntegerEvaluator: TypeAlias = Callable[[Formula], int]
_MAXIMUM_TERM_COUNT = 1024
_NO_PATTERN = "the pattern that the dots continue is unclear"


def is_dots(node: Formula | None) -> bool:
    return isinstance(node, Symbol) and node.name in "…⋮⋱"


class _Interpolation:
    """Builds the term that is `step` terms after the first, and measures their distance."""

    def __init__(self, evaluate_integer: IntegerEvaluator, step: int) -> None:
        self._evaluate_integer = evaluate_integer
        self._step = step
        self.distances: set[int] = set()

    def build_term(self, first: Formula, last: Formula) -> Formula:
        match first, last:
            case _ if first == last:
                return first
            case nodes.Scripted() as a, nodes.Scripted() as b:
                return nodes.Scripted(
                    self.build_term(a.base, b.base),
                    self._build_script(a.subscript, b.subscript),
                    self._build_script(a.superscript, b.superscript),
                )
            case nodes.Product() as a, nodes.Product() as b if a.operators == b.operators:
                return replace(a, items=tuple(map(self.build_term, a.items, b.items)))
            case nodes.Sum() as a, nodes.Sum() as b if a.signs == b.signs:
                return replace(a, terms=tuple(map(self.build_term, a.terms, b.terms)))
            case nodes.Bracketed() as a, nodes.Bracketed() as b:
                return replace(a, body=self.build_term(a.body, b.body))
            case nodes.Fraction() as a, nodes.Fraction() as b:
                numerator = self.build_term(a.numerator, b.numerator)
                return nodes.Fraction(numerator, self.build_term(a.denominator, b.denominator))
        raise UnsupportedError(_NO_PATTERN)

    def _build_script(self, first: Formula | None, last: Formula | None) -> Formula | None:
        if first == last:
            return first
        starts, ends = list_items(first), list_items(last)
        count = max(len(starts), len(ends))
        match first, last:
            case nodes.Number(a), nodes.Number(b) if len(a) == len(b) == 2:
                count = 2
        starts, ends = split_digits(starts, count), split_digits(ends, count)
        if len(starts) != len(ends):
            raise UnsupportedError(_NO_PATTERN)
        items = tuple(map(self._build_position, starts, ends))
        return items[0] if len(items) == 1 else nodes.Listing(items, ",")

    def _build_position(self, first: Formula, last: Formula) -> Formula:
        if first == last:
            return first
        if isinstance(first, nodes.Bracketed) and isinstance(last, nodes.Bracketed):
            return replace(first, body=self._build_position(first.body, last.body))
        if any(isinstance(node, nodes.Scripted) for node in walk_formula(first)):
            return self.build_term(first, last)  # An exponent, as in e^{z_3}.
        start, end = self._evaluate_integer(first), self._evaluate_integer(last)
        self.distances.add(abs(end - start))
        return nodes.Number(str(start + self._step if end > start else start - self._step))


def interpolate_terms(
    first: Formula, last: Formula, evaluate_integer: IntegerEvaluator
) -> list[Formula]:
    """Return the terms strictly between `first` and `last`."""
    measurement = _Interpolation(evaluate_integer, 0)
    measurement.build_term(first, last)
    if len(measurement.distances) != 1 or not 0 < max(measurement.distances) < _MAXIMUM_TERM_COUNT:
        raise UnsupportedError(_NO_PATTERN)
    steps = range(1, max(measurement.distances))
    return [_Interpolation(evaluate_integer, step).build_term(first, last) for step in steps]


def expand_dots(
    items: Sequence[Formula], evaluate_integer: IntegerEvaluator
) -> list[list[Formula]]:
    """Return, for each of `items`, the items that it stands for."""
    if is_dots(items[0]) or is_dots(items[-1]):
        raise UnsupportedError("the dots have no first or no last term")
    return [
        interpolate_terms(items[index - 1], items[index + 1], evaluate_integer)
        if is_dots(item)
        else [item]
        for index, item in enumerate(items)
    ]


def expand_matrix(matrix: nodes.Matrix, evaluate_integer: IntegerEvaluator) -> list[list[Formula]]:
    """Return the cells, without the bars that mark a block as a column or a row."""
    rows: list[Formula] = []
    for row in matrix.rows:
        cells = [cell for cell in row if cell and cell not in (Symbol("|"), Symbol("-"))]
        if cells and all(map(is_dots, cells)):
            rows.append(cells[0])
        elif None in row and cells:
            raise UnsupportedError("a matrix has an empty cell")
        elif cells:
            expanded = [cell for group in expand_dots(cells, evaluate_integer) for cell in group]
            rows.append(nodes.Product(tuple(expanded), ("&",) * (len(expanded) - 1)))
    if not rows:
        raise UnsupportedError("a matrix is empty")
    groups = expand_dots(rows, evaluate_integer)
    return [list(row.items) for group in groups for row in group if isinstance(row, nodes.Product)]
