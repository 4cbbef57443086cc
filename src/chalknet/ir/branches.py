"""The points at which conditions, `abs`, `sign`, `max` and `min` change their branch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from sympy import Abs, Basic, Expr, Max, Min, Piecewise, S, sign
from sympy.core.relational import Relational

from chalknet.ir.nodes import find_nodes, walk_preorder
from chalknet.ir.tensors import Entry


class BranchTest(NamedTuple):
    """A branch changes where `operand` is one of the numbers `points`."""

    operand: Expr
    points: tuple[Expr, ...]


def parse_comparison(comparison: Relational) -> BranchTest:
    """u > 3 tests u at 3, |u| < 1 tests u at ±1, and u > v tests u − v at 0."""
    operand, point = sorted(comparison.args, key=lambda side: bool(side.is_number))
    if not point.is_number:
        return BranchTest(operand - point, (S.Zero,))
    if isinstance(operand, Abs):
        return BranchTest(operand.args[0], tuple(dict.fromkeys((point, -point))))
    return BranchTest(operand, (point,))


def find_branch_tests(expression: Basic, jumps_only: bool = False) -> Iterator[BranchTest]:
    """Yield the tests on entries. With `jumps_only`, omit those known to keep the value continuous.

    The tests inside a named function are not included.
    """
    for node in walk_preorder(expression):
        tests: list[BranchTest] = []
        if isinstance(node, Piecewise):
            tests = _list_case_tests(node)
            if jumps_only and _is_continuous(node, tests):
                continue
        elif isinstance(node, sign) or (isinstance(node, Abs) and not jumps_only):
            tests = [BranchTest(node.args[0], (S.Zero,))]
        elif isinstance(node, Max | Min) and not jumps_only:
            points = tuple(argument for argument in node.args if argument.is_number)
            tests = [BranchTest(argument, points) for argument in node.args]
        yield from (test for test in tests if test.operand.has(Entry))


def _list_case_tests(piecewise: Piecewise) -> list[BranchTest]:
    conditions = (condition for _, condition in piecewise.args)
    comparisons = (node for c in conditions for node in find_nodes(c, Relational))
    return list(map(parse_comparison, comparisons))


def _is_continuous(piecewise: Piecewise, tests: list[BranchTest]) -> bool:
    """Whether it has two cases that are visibly equal at every point of `tests`."""
    if len(piecewise.args) != 2:
        return False
    difference = piecewise.args[0].expr - piecewise.args[1].expr
    return all(
        _substitute_point(difference, operand, point) == 0
        for operand, points in tests
        for point in points
    )


def _substitute_point(expression: Expr, operand: Expr, point: Expr) -> Expr | None:
    try:
        return expression.xreplace({operand: point})
    except (TypeError, ValueError):  # SymPy can't order an undefined value.
        return None
