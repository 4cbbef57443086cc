"""The printed numbers of one variant's solution.

These are computed in arbitrary precision, whereas the variant search and the grading use floats.
"""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from sympy import Expr

from chalknet.exercises.calculations.calculation import CalculationStep
from chalknet.exercises.calculations.vectorized_evaluation import (
    CONSTANT_ONE_NAME,
    EntryName,
    get_entry_name,
)
from chalknet.interpreter.arbitrary_precision import Number, get_interpreter
from chalknet.lessons.rounding import (
    RoundedEvaluator,
    RoundingPolicy,
    evaluate_and_round,
    get_printed_value,
)
from chalknet.model.data.values import to_fraction
from chalknet.typesetting.layout.numerals import (
    PrintedNumber,
    format_exact_number,
    format_rounded_number,
)


class RoundedSolution(RoundedEvaluator[EntryName]):
    """Every result has the number of `decimals` that the worksheet asks for."""

    def __init__(
        self,
        steps: Mapping[EntryName, CalculationStep],
        inputs: Mapping[EntryName, float | Fraction],
        decimals: int,
    ) -> None:
        printed_inputs = {name: _format_input(value) for name, value in inputs.items()}
        super().__init__({CONSTANT_ONE_NAME: PrintedNumber(1, 0), **printed_inputs})
        self.inputs = inputs
        self.decimals = decimals
        self._policy = RoundingPolicy(decimals, keeps_large_numbers=True)
        #: The numbers that depend on no rounding.
        self.exact_entries = set(self.printed_numbers)
        #: The correctly rounded true value of each result that differs from it.
        self.corrections: dict[EntryName, PrintedNumber] = {}
        self._true_values: dict[EntryName, Number] = {}
        for name, step in steps.items():
            has_exact_operands = self.exact_entries.issuperset(step.operand_names)
            self._true_values[name] = self._compute_true_value(step, has_exact_operands)
            self.evaluate_step(name, step.value, step.operand_entries, step.operand_names)
            if not has_exact_operands:
                self._record_correction(name)
            elif name in self.unrounded_entries:
                self.exact_entries.add(name)

    def get_policy(self, name: EntryName) -> RoundingPolicy:
        return self._policy

    def get_true_value(self, name: EntryName) -> Number:
        if name in self.exact_entries:
            return get_printed_value(self.printed_numbers[name])
        return self._true_values[name]

    def _compute_true_value(self, step: CalculationStep, has_exact_operands: bool) -> Number:
        if has_exact_operands:
            printed = tuple(map(self.format_result, step.operand_names))
            return evaluate_and_round(step.value, step.operand_entries, printed, self._policy).value
        values = map(self.get_true_value, step.operand_names)
        operands: dict[Expr, Number] = dict(zip(step.operand_entries, values, strict=True))
        return get_interpreter().evaluate_expression(step.value, operands.__getitem__)

    def _record_correction(self, name: EntryName) -> None:
        printed = self.printed_numbers[name]
        decimals = max(self.decimals, -(printed.exponent or 0))
        correct = format_rounded_number(self._true_values[name], decimals)
        if get_printed_value(correct) != get_printed_value(printed):
            self.corrections[name] = correct

    def round_true_value(self, name: EntryName) -> PrintedNumber:
        return self.corrections.get(name, self.printed_numbers[name])

    def is_exact(self, name: EntryName) -> bool:
        """Whether `round_true_value` equals the true value."""
        true = self.get_true_value(name)
        return isinstance(true, Fraction) and true == get_printed_value(self.round_true_value(name))

    def get_printed_number(self, entry: Expr) -> PrintedNumber | None:
        return self.printed_numbers.get(get_entry_name(entry))


@lru_cache(maxsize=1 << 10)
def _format_input(number: float | Fraction) -> PrintedNumber:
    return format_exact_number(to_fraction(number))
