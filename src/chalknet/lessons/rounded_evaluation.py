"""The printed numbers of a worked example.

Rounded values propagate with as many decimals as it takes for every branch to match the true
evaluation, and for no nonzero value to vanish. If no number of decimals suffices, or on request,
nothing propagates: rational values are printed exactly, and the others keep their symbols.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

from sympy import Expr

from chalknet import limits
from chalknet.interpreter.arbitrary_precision import (
    COMPARISON_DIGITS,
    Number,
    UndefinedValueError,
    ValueTable,
    get_interpreter,
    unroll_in_evaluation_order,
)
from chalknet.ir.axes import Span
from chalknet.ir.equations import Equations
from chalknet.ir.functions import Call
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import DERIVATIVE_ROLES, Role
from chalknet.ir.selection import UnrolledArgMax
from chalknet.ir.sums import ElidedTerms
from chalknet.ir.tensors import Entry
from chalknet.lessons.document.blocks import Block
from chalknet.lessons.rounding import RoundedEvaluator, RoundingPolicy
from chalknet.passes.unroll import count_equation_terms
from chalknet.typesetting.layout.numerals import (
    PrintedNumber,
    format_exact_number,
    format_rounded_number,
)

#: How many more decimals to try than were requested.
MAX_EXTRA_DECIMALS = 5
_WORKING_DIGITS = 120
#: The most digits that a true value gains to match the decimals of its printed one. In the tail of
#: an exponential, the two may be thousands of orders of magnitude apart.
_MAX_MATCHED_DIGITS = 20
#: A residue is printed as 0 only if it rounds to 0 at this many decimals, and also at
#: `_RESIDUE_MARGIN` fewer than are printed.
_RESIDUE_DECIMALS = 4
_RESIDUE_MARGIN = 3
#: These values may be tiny, yet the next line multiplies or compares them.
_ROLES_WITH_SIGNIFICANT_DIGITS = (*DERIVATIVE_ROLES, Role.LOSS, Role.COST)


class _TooFewDecimalsError(Exception):
    pass


class RoundedEvaluation(RoundedEvaluator[Expr]):
    """The numbers to print for `equations`, whose true values are in `truth`."""

    #: Whether a script recomputes the numbers after the reader's edits.
    is_editable = False

    def __init__(
        self,
        equations: Equations,
        truth: ValueTable,
        span: Span,
        decimals: int,
        fractions: bool = False,
        start: Mapping[Entry, PrintedNumber] | None = None,
        spare: int = MAX_EXTRA_DECIMALS,
        acceptable: Callable[[RoundedEvaluation], bool] = lambda evaluation: True,
    ) -> None:
        """Try up to `spare` extra decimals until the result is `acceptable`.

        `start` holds numbers that were printed earlier. With `spare` = −1, nothing propagates.
        """
        self.true_values = truth
        self.uses_fractions = fractions
        for equation in equations:
            if not any(tensor.is_batched for tensor in equation.operands):
                limits.WORKED_TERMS.enforce(count_equation_terms(equation, span))
        self.scalar_equations = unroll_in_evaluation_order(
            (e for e in equations if e.tensor.role is not Role.AUGMENTED), span
        )
        for extra_decimals in range(0 if fractions else spare + 1):
            self._reset_state(decimals + extra_decimals, start or {}, propagates_rounding=True)
            with suppress(_TooFewDecimalsError, UndefinedValueError):
                for target, expression in self.scalar_equations:
                    self._evaluate_and_validate(target, expression)
                if acceptable(self):
                    return
        self._reset_state(decimals, {}, propagates_rounding=False)
        for target, expression in self.scalar_equations:
            self.printed_numbers[target] = self._format_true_value(target)
            if self.is_exact(target) and self.has_exact_operands(expression):
                self.unrounded_entries.add(target)

    def _reset_state(
        self, decimals: int, start: Mapping[Entry, PrintedNumber], propagates_rounding: bool
    ) -> None:
        super().__init__(start)
        self.decimals = decimals
        self.propagates_rounding = propagates_rounding
        self._update_decimals: int | None = None

    def get_true_value(self, node: Expr) -> Number:
        return self.true_values[node]

    def get_policy(self, node: Expr) -> RoundingPolicy:
        role = node.tensor.role if isinstance(node, Entry) else None
        has_significant_digits = role in _ROLES_WITH_SIGNIFICANT_DIGITS
        return RoundingPolicy(
            self._get_update_decimals() if role is Role.UPDATED else self.decimals,
            min_significant_digits=max(2, self.decimals - 1) if has_significant_digits else 1,
            allows_extra_digit=role is not Role.UPDATED,
            proves_equality=True,
            working_digits=_WORKING_DIGITS,
        )

    def format_result(self, node: Expr) -> PrintedNumber:
        """Return the number for an entry, or for the subtotal of elided terms."""
        is_augmented = isinstance(node, Entry) and node.tensor.role is Role.AUGMENTED
        if is_augmented and not node.tensor.is_parameter:
            # Prepending a constant 1 to a result doesn't change its other entries.
            resolved = node.resolve_padding()
            node = resolved if isinstance(resolved, Entry) else node
        if node not in self.printed_numbers:
            self.printed_numbers[node] = self._format_true_value(node)
        return self.printed_numbers[node]

    def format_operand(self, node: Expr) -> PrintedNumber | None:
        """Return the number to substitute into a formula, or None if the symbol must stay."""
        if self.propagates_rounding or isinstance(node, ElidedTerms) or self.is_exact(node):
            return self.format_result(node)
        return None

    def is_exact(self, node: Expr) -> bool:
        """Whether the printed number equals the true value."""
        printed = self.format_result(node).value
        true = self.true_values[node]
        return isinstance(true, Fraction) and isinstance(printed, Fraction) and printed == true

    def has_exact_operands(self, expression: Expr) -> bool:
        """Whether substituting the printed numbers preserves the value of `expression`."""
        return all(
            self.is_exact(operand)
            for operand in collect_operands(expression)
            if self.format_operand(operand) is not None
        )

    def get_correction(self, entry: Entry) -> PrintedNumber | None:
        """Return the rounded true value, if it differs from the printed one."""
        true = self.round_true_value(entry)
        return None if true.value == self.format_result(entry).value else true

    def round_true_value(self, node: Expr) -> PrintedNumber:
        """Return the true value, correctly rounded to at least the printed one's decimals."""
        printed = self.format_result(node)
        if not self.propagates_rounding or self.is_exact(node):
            return printed
        rounded = self.get_policy(node).round_value(self.true_values[node])
        exponent = printed.exponent or 0
        extra_digit_count = min(0, rounded.exponent or 0) - exponent
        if 0 < extra_digit_count <= _MAX_MATCHED_DIGITS:
            return format_rounded_number(self.true_values[node], -exponent)
        return rounded

    def make_conditional(
        self, blocks: Iterable[Block], condition: str, entries: Sequence[Entry]
    ) -> Iterable[Any]:
        """An editable page shows `blocks` only while `condition` holds for one of `entries`."""
        return blocks

    def _format_true_value(self, node: Expr) -> PrintedNumber:
        """Format a number that no printed line computes: as typed, unless that is too long."""
        value = self.true_values[node]
        if isinstance(value, Fraction) and not isinstance(node, ElidedTerms):
            as_fraction = self.uses_fractions or self._is_typed_as_fraction(node)
            printed = format_exact_number(value, as_fraction and value.denominator < 10**7)
            is_propagated_decimal = self.propagates_rounding and printed.exponent is not None
            max_digits = self.decimals + 5 if is_propagated_decimal else 12
            is_integer = value.denominator == 1 and abs(value) < 10**15
            if is_integer or max(map(abs, printed.digits.as_integer_ratio())) < 10**max_digits:
                return printed
        return self.get_policy(node).round_value(value)

    def _is_typed_as_fraction(self, entry: Entry) -> bool:
        resolved = self.true_values.resolve_lookup(entry).resolve_padding()
        if not isinstance(resolved, Entry):
            return False
        array = self.true_values.arrays.get(resolved.tensor.id)
        return array is not None and resolved.offsets in array.fractions

    def _get_update_decimals(self) -> int:
        """Return enough decimals for two digits of the smallest non-negligible update."""
        if self._update_decimals is None:
            interpreter = get_interpreter(_WORKING_DIGITS)

            def get_value(node: Expr) -> Number:
                if self.propagates_rounding:
                    return self.format_result(node).value
                return self.true_values[node]

            candidates = [self.decimals]
            for target, expression in self.scalar_equations:
                if target.tensor.role is Role.UPDATED:
                    old = get_value(target.tensor.base[target.subscripts])
                    new = interpreter.evaluate_expression(expression, get_value)
                    change = format_rounded_number(interpreter.sum_terms([new, -old]), 0, 2)
                    candidates.append(-(change.exponent or 0))
            self._update_decimals = max(n for n in candidates if n <= self.decimals + 9)
        return self._update_decimals

    def _evaluate_and_validate(self, target: Entry, expression: Expr) -> None:
        operands = tuple(collect_operands(expression))
        value, rounded, _ = self.evaluate_step(target, expression, operands, operands)
        if self.has_residue(target):
            if not self._is_negligible(value):
                raise _TooFewDecimalsError
            return
        true = self.true_values[target]
        calls = [] if expression.has(ElidedTerms) else find_nodes(expression, Call)
        if (
            (true and not rounded.digits)
            or self._has_drifted(rounded, true)
            or any(map(self._crosses_breakpoint, calls))
            or (isinstance(expression, UnrolledArgMax) and value != true)
        ):
            raise _TooFewDecimalsError

    def _is_negligible(self, residue: Number) -> bool:
        """Whether `residue` may be printed as ≈ 0, as 2 · 0.33333 − 0.66667 is."""
        limit = Fraction(1, 2 * 10 ** max(self.decimals - _RESIDUE_MARGIN, _RESIDUE_DECIMALS))
        return get_interpreter(_WORKING_DIGITS).compare_numbers(abs(residue), limit) < 0

    def _has_drifted(self, printed: PrintedNumber, true: Number) -> bool:
        """Whether the error exceeds both 1% and the last two digits, as in 1 − 0.9999."""
        to_mpf = get_interpreter(_WORKING_DIGITS).to_mpf
        last_digit = to_mpf(10) ** (printed.exponent or -self.decimals)
        tolerance = max(abs(to_mpf(true)) / 100, 10 * last_digit, to_mpf(10) ** -self.decimals)
        return bool(abs(to_mpf(printed.value) - to_mpf(true)) > tolerance)

    def _crosses_breakpoint(self, call: Call) -> bool:
        """Whether the printed argument may select another branch than the true one."""
        argument = call.argument
        if not isinstance(argument, Entry):
            return False
        interpreter = get_interpreter(COMPARISON_DIGITS)
        for point in call.function.breakpoints:
            threshold = interpreter.evaluate_expression(point, {}.__getitem__)
            values = (self.format_result(argument).value, self.true_values[argument])
            printed_side, true_side = (interpreter.compare_numbers(z, threshold) for z in values)
            # A branch must not be selected by a value that is printed as ≈ 0.
            if printed_side != true_side or (point == 0 and self.has_residue(argument)):
                return True
        return False


def collect_operands(expression: Expr) -> list[Expr]:
    """Return the entries and the elided terms of an unrolled expression."""
    if isinstance(expression, Entry | ElidedTerms):
        return [expression]
    return [node for argument in expression.args for node in collect_operands(argument)]
