"""A lesson that substitutes the parameters' values for their symbols."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from sympy import Expr

from chalknet.ir.equations import Equation
from chalknet.ir.tensors import Entry
from chalknet.lessons.forward.worked_example import create_parameter_formatter, is_rounded
from chalknet.lessons.lesson import Lesson
from chalknet.typesetting.layout.boxes import APPROXIMATELY_EQUALS, EQUALS, Row
from chalknet.typesetting.layout.line_breaking import Statement
from chalknet.typesetting.layout.numerals import PrintedNumber
from chalknet.typesetting.writers.array_writer import ArrayWriter
from chalknet.typesetting.writers.scalar_writer import BoxFragment, return_none


class SubstitutedLesson(Lesson):
    @cached_property
    def _parameter_formatter(self) -> Callable[[Expr], PrintedNumber | None]:
        return create_parameter_formatter(self)

    def _format_parameter(self, node: Expr) -> PrintedNumber | None:
        is_parameter = isinstance(node, Entry) and node.tensor.is_parameter
        if is_parameter and all(subscript.is_Integer for subscript in node.subscripts):
            return self._parameter_formatter(node)
        return None

    def _is_rounded(self, node: Expr) -> bool:
        return is_rounded(self, node, self._format_parameter(node))

    def create_writer(self, of_a_batch: bool = False, **settings: object) -> ArrayWriter:
        writer = super().create_writer(of_a_batch, **{"value": self._format_parameter, **settings})
        return _RoundingAwareWriter(**vars(writer), is_rounded=self._is_rounded)

    def typeset_unrolled(self, equation: Equation, **settings: object) -> list[Statement]:
        return super().typeset_unrolled(equation, **{"value": self._format_parameter, **settings})


@dataclass
class _RoundingAwareWriter(ArrayWriter):
    """Writes ≈ instead of = if a substituted value is rounded."""

    is_rounded: Callable[[Expr], bool | None] = return_none
    has_rounded_value: bool = False

    def typeset_fragment(self, node: Expr) -> BoxFragment:
        self.has_rounded_value |= bool(self.is_rounded(node))
        return super().typeset_fragment(node)

    def typeset_equation(self, equation: Equation) -> Statement:
        self.has_rounded_value = False
        statement = super().typeset_equation(equation)
        match statement.right:
            case Row([relation, *right]) if self.has_rounded_value and relation == EQUALS:
                return statement._replace(right=Row((APPROXIMATELY_EQUALS, *right)))
        return statement
