"""The breakpoints of an activation: the values of z at which its formula changes branch."""

from __future__ import annotations

from functools import cache
from itertools import combinations, islice, product

from sympy import Abs, Eq, Expr, Max, Min, Piecewise, Poly, S, sign
from sympy.core.relational import Relational

from chalknet.ir.equations import Equations
from chalknet.ir.functions import Call, Function, Z, inline_functions
from chalknet.ir.nodes import find_nodes, rewrite_bottom_up, walk_preorder

#: Limits on the search for rational roots in a user's formula.
_MAX_BRANCH_COUNT = 32
_MAX_DEGREE = 6


@cache
def find_breakpoints(function: Function) -> tuple[Expr, ...]:
    """Return `function.breakpoints`, and the rational zeros of every abs, max and min in it."""
    if not function.is_custom:
        return function.breakpoints
    zeros = (zero for test in _find_branch_tests(function) for zero in _find_rational_zeros(test))
    return tuple(sorted({*function.breakpoints, *zeros}))


def pin_breakpoint_values(equations: Equations) -> Equations:
    """Give a user's formula its exact value at each breakpoint where floats pick another branch.

    At z = 0.3, floats make 3z − 0.9 negative, so the derivative of abs(3z − 0.9) would be −3.
    """

    def pin_call(node: Expr) -> Expr | None:
        if not isinstance(node, Call) or not (cases := _get_exact_cases(node.function)):
            return None
        return Piecewise(*((value, Eq(node.argument, z)) for z, value in cases), (node, True))

    if not any(_get_exact_cases(c.function) for e in equations for c in find_nodes(e.value, Call)):
        return equations
    return tuple(e._replace(value=rewrite_bottom_up(e.value, pin_call)) for e in equations)


@cache
def _get_exact_cases(function: Function) -> tuple[tuple[Expr, Expr], ...]:
    """Return (z, value) where a branch test other than ±(z − point) is zero at a nonzero point."""
    if not function.is_custom:
        return ()
    points = function.discontinuities
    if function.antiderivative:
        points = find_breakpoints(function.antiderivative)
    tests = _find_branch_tests(function)
    formula = inline_functions(function.formula)
    cases = (
        (point, formula.subs(Z, point))
        for point in points
        if point != 0
        and any(t not in (Z - point, point - Z) and t.subs(Z, point) == 0 for t in tests)
    )
    return tuple((point, value) for point, value in cases if value.is_real)


def _find_branch_tests(function: Function) -> list[Expr]:
    """Return the expressions in z whose signs select the formula's branch."""
    tests: list[Expr] = []
    for node in walk_preorder(inline_functions(function.formula)):
        if isinstance(node, Relational):
            tests.append(node.lhs - node.rhs)
        elif isinstance(node, Abs | sign):
            tests.append(node.args[0])
        elif isinstance(node, Max | Min):
            tests += (left - right for left, right in combinations(node.args, 2))
    return tests


def _find_rational_zeros(test: Expr) -> list[Expr]:
    """Try 0, 1 and the rational roots of each polynomial inside `test`, as in exp(z − 2) − 1."""
    parts = {part for branch in _expand_branches(test) for part in walk_preorder(branch)}
    polynomials = (Poly(part, Z) for part in parts if part.has(Z) and part.is_polynomial(Z))
    candidates = {S.Zero, S.One}
    for polynomial in polynomials:
        if polynomial.degree() <= _MAX_DEGREE and all(c.is_Rational for c in polynomial.coeffs()):
            candidates.update(polynomial.ground_roots())
    return [point for point in candidates if test.subs(Z, point) == 0]


def _expand_branches(node: Expr) -> list[Expr]:
    """Return `node` with each abs, sign, max, min and case replaced by each of its branches."""
    if isinstance(node, Piecewise):
        return [branch for value, _ in node.args for branch in _expand_branches(value)]
    if isinstance(node, sign):
        return [S.One, S.NegativeOne]
    if not node.has(Z) or not node.args:
        return [node]
    operands = [_expand_branches(argument) for argument in node.args]
    if isinstance(node, Max | Min):
        return [branch for operand in operands for branch in operand]
    if isinstance(node, Abs):
        return [factor * branch for branch in operands[0] for factor in (1, -1)]
    return [node.func(*chosen) for chosen in islice(product(*operands), _MAX_BRANCH_COUNT)]
