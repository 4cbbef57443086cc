"""Numbers and matrices of numbers as they are printed, with the precision that each one claims."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from chalknet.interpreter.index_grids import FloatArray
from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula
from chalknet.verification.proofreading.evaluation.elision import is_dots


class Literal(NamedTuple):
    #: The entries that are shown.
    array: FloatArray
    #: Half a unit in the last place of each.
    precision: FloatArray
    #: How many rows and columns precede the dots, or None if there are none.
    gaps: tuple[int | None, int | None] = (None, None)

    @staticmethod
    def from_cells(matrix: nodes.Matrix, array: FloatArray, precision: FloatArray) -> Literal:
        lines = [row[0] for row in matrix.rows], matrix.rows[0]
        row, column = (next((n for n, c in enumerate(line) if is_dots(c)), None) for line in lines)
        return Literal(array, precision, (row, column))

    @property
    def is_elided(self) -> bool:
        return self.gaps != (None, None)

    def select_visible(self, matrix: FloatArray) -> FloatArray | None:
        """Return the entries of `matrix` that this one shows, or None if their shapes conflict."""
        if matrix.ndim != 2:
            return None
        for axis, (gap, count) in enumerate(zip(self.gaps, self.array.shape, strict=True)):
            size = matrix.shape[axis]
            if size < count or (gap is None and size != count):
                return None
            if gap is not None:
                matrix = matrix.take([*range(gap), *range(size - count + gap, size)], axis)
        return matrix

    def matches(self, matrix: FloatArray) -> bool:
        visible = self.select_visible(matrix)
        return visible is not None and bool((abs(visible - self.array) <= self.precision).all())


def _read_number(node: Formula | None) -> tuple[float, float] | None:
    """Return the value and the precision of 0.25, −∞, ¼ or 2.5 × 10⁻¹."""
    match node:
        case nodes.Number(digits):
            return float(digits), 0.5 * 10.0 ** -len(digits.partition(".")[2])
        case nodes.Symbol("∞"):
            return np.inf, 0
        case nodes.Sum((term,), ("-",)) if number := _read_number(term):
            return -number[0], number[1]
        case nodes.Fraction(nodes.Number(numerator), nodes.Number(denominator)):
            return float(np.divide(float(numerator), float(denominator))), 0
        case nodes.Product((first, nodes.Scripted(nodes.Number("10"), None, power)), ("×",)):
            if (mantissa := _read_number(first)) and (exponent := _read_number(power)):
                scale = float(np.power(10.0, exponent[0]))
                return mantissa[0] * scale, mantissa[1] * scale
    return None


def read_literal(node: Formula) -> Literal | None:
    if not isinstance(node, nodes.Matrix):
        number = _read_number(node)
        return number and Literal(np.array(number[0]), np.array(number[1]))
    rows = [[_read_number(cell) for cell in row if not is_dots(cell)] for row in node.rows]
    rows = [row for row in rows if row]
    if len(set(map(len, rows))) != 1 or any(None in row for row in rows):
        return None
    numbers = np.array(rows, float)
    return Literal.from_cells(node, numbers[..., 0], numbers[..., 1])
