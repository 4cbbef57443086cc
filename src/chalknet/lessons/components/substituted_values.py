"""The parameters' values in a form, for LaTeX and for SymPy alike: whole, or rounded."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr

from chalknet.ir.equations import Equation
from chalknet.ir.tensors import Entry
from chalknet.lessons.forward.worked_example import NumberFormatter, create_parameter_formatter
from chalknet.lessons.lesson import Lesson
from chalknet.typesetting.layout.boxes import APPROXIMATELY_EQUALS, EQUALS, Row
from chalknet.typesetting.layout.line_breaking import Statement
from chalknet.typesetting.layout.numerals import PrintedNumber, format_rounded_number


class SubstitutedValues:
    def __init__(self, lesson: Lesson, is_rounded: bool) -> None:
        """With `is_rounded`, values have the decimals of the option `digits`."""
        self._lesson = lesson
        self._arrays = lesson.model.get_known_values()
        self._decimals = lesson.options.digits if is_rounded else None

    @cached_property
    def _format_whole(self) -> NumberFormatter:
        return create_parameter_formatter(self._lesson, whole=True)

    def format_value(self, node: Expr) -> PrintedNumber | None:
        number = self._format_whole(node)
        if number is None or self._decimals is None:
            return number
        return format_rounded_number(number.value, self._decimals)

    def export_value(self, entry: Entry) -> Expr | None:
        """Return a fraction, or if rounded a float, which SymPy prints as a decimal."""
        if entry.tensor.id not in self._arrays:
            return None
        value = self._arrays[entry.tensor.id][entry.offsets]
        if self._decimals is None:
            return sympy.Rational(value)
        rounded = sympy.Rational(format_rounded_number(value, self._decimals).value)
        return rounded if rounded.is_Integer else sympy.Float(rounded)

    def mark_rounding(self, equation: Equation, statements: Sequence[Statement]) -> list[Statement]:
        """Return the statements of `equation`, with ≈ if it reads an array that is rounded."""
        # A matrix with an absorbed bias is derived from the weights, with the bias as its front.
        tensors = (t for o in equation.operands for t in (o, o.base, o.front) if t)
        if not any(self._is_rounded(tensor.id) for tensor in tensors):
            return list(statements)
        return [
            statement._replace(right=Row((APPROXIMATELY_EQUALS, *statement.right.items[1:])))
            if isinstance(statement.right, Row) and statement.right.items[:1] == (EQUALS,)
            else statement
            for statement in statements
        ]

    def _is_rounded(self, tensor_id: str) -> bool:
        if self._decimals is None or tensor_id not in self._arrays:
            return False
        floats = self._arrays[tensor_id].floats
        return bool((np.round(floats, self._decimals) != floats).any())
