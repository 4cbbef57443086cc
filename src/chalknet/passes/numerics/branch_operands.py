"""Gives every value that selects a branch a tensor of its own, which snapping can then move.

a[i] = max(0, Σ_j w[i, j] x[j])     becomes     arg[i] = Σ_j w[i, j] x[j]
                                                a[i] = max(0, arg[i])
"""

from __future__ import annotations

from functools import reduce

from sympy import Abs, Expr, Max, Min, Piecewise, S, sign
from sympy.core.relational import Relational

from chalknet.ir.branches import parse_comparison
from chalknet.ir.equations import Equations
from chalknet.ir.functions import Call
from chalknet.ir.selection import IndexMax
from chalknet.ir.tensors import Entry
from chalknet.passes.numerics.breakpoints import find_breakpoints
from chalknet.passes.optimization.auxiliaries import (
    Auxiliaries,
    Context,
    rewrite_equations,
    rewrite_operands,
)


def extract_branch_operands(equations: Equations) -> Equations:
    return rewrite_equations(equations, _OperandExtractor, "arg")


class _OperandExtractor:
    def __init__(self, auxiliaries: Auxiliaries) -> None:
        self._auxiliaries = auxiliaries
        #: The entry of each compared value, for its occurrences in the cases.
        self._compared: dict[Expr, Expr] = {}

    def __call__(self, node: Expr, context: Context) -> Expr:
        if isinstance(node, IndexMax):  # The whole right side may stay a maximum.
            return self._extract_candidates(rewrite_operands(node, context, self._rewrite), context)
        return self._rewrite(node, context)

    def _rewrite(self, node: Expr, context: Context) -> Expr:
        node = rewrite_operands(node, context, self._rewrite)
        if not node.args or not node.has(Entry):
            return node
        match node:
            case Relational():
                return self._extract_comparison(node, context)
            case Abs() | sign():
                return node.func(self._extract(node.args[0], context))
            case Call() if find_breakpoints(node.function):
                return node.function(self._extract(node.argument, context))
            case Max() | Min():
                return self._extract_extremum(node, context)
            case IndexMax():
                return self._extract(self._extract_candidates(node, context), context)
        entry = self._compared.get(node)
        return node if entry is None else entry

    def _extract(self, value: Expr, context: Context) -> Expr:
        if isinstance(value, Entry) or not value.has(Entry):
            return value
        return self._auxiliaries.define_entry(value, context)

    def _extract_comparison(self, comparison: Relational, context: Context) -> Relational:
        operand = parse_comparison(comparison).operand
        if not any(side.is_number for side in comparison.args):
            return comparison.func(self._extract(operand, context), 0)
        entry = self._extract(operand, context)
        if context.guard is S.true:
            self._compared[operand] = entry
        return comparison.xreplace({operand: entry})

    def _extract_candidates(self, maximum: IndexMax, context: Context) -> IndexMax:
        body = self._extract(maximum.body, context.bind_indices(*maximum.indices))
        return type(maximum)(body, *maximum.indices)

    def _extract_extremum(self, extremum: Max | Min, context: Context) -> Expr:
        """Of two variables, a tie is one of their difference with 0."""

        def select_operand(left: Expr, right: Expr) -> Expr:
            left, right = (self._extract(side, context) for side in (left, right))
            difference = left - right if isinstance(extremum, Max) else right - left
            margin = self._extract(difference, context)
            return Piecewise((left, margin > 0), (right, margin < 0), ((left + right) / 2, True))

        variables = [argument for argument in extremum.args if argument.has(Entry)]
        constants = [argument for argument in extremum.args if argument not in variables]
        selected = reduce(lambda rest, first: select_operand(first, rest), reversed(variables))
        if not constants:
            return selected
        return extremum.func(self._extract(selected, context), *constants)
