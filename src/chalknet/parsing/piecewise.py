"""The breakpoints, discontinuities and one-sided derivatives of a parsed formula."""

from __future__ import annotations

from functools import partial
from itertools import combinations

import sympy
from sympy import Expr, Rational
from sympy.core.relational import Relational

from chalknet.errors import ChalknetError
from chalknet.ir.functions import Function, Z, differentiate_formula, inline_functions
from chalknet.ir.nodes import rewrite_bottom_up, walk_preorder

#: The distance from a breakpoint at which a one-sided limit is evaluated.
_EPSILON = Rational(1, 10**40)


def build_function(name: str, formula: Expr, text: str) -> Function:
    """Return `formula` as a `Function`, with its breakpoints and discontinuities."""
    if Z not in formula.free_symbols:
        raise ChalknetError("doesn't depend on z. Write the activation as a function of z.")
    inlined = inline_functions(formula)
    nodes = list(walk_preorder(inlined))
    margins = [node.lhs - node.rhs for node in nodes if isinstance(node, Relational)]
    margins += [node.args[0] for node in nodes if isinstance(node, sympy.sign)]
    breakpoints = tuple(sorted({root for margin in margins for root in _find_roots(margin)}))
    if not breakpoints and (crossings := _find_extremum_breakpoints(formula)):
        rule = partial(_differentiate_by_interval, formula, crossings)
        return Function(name, formula, text, derivative_rule=rule, breakpoints=crossings)
    discontinuities = tuple(point for point in breakpoints if _is_discontinuous(inlined, point))
    return Function(name, formula, text, breakpoints=breakpoints, discontinuities=discontinuities)


def _find_roots(margin: Expr) -> list[Expr]:
    """Return the zeros of a condition's `margin`, which must be linear in z or abs(z)."""
    for sign in (1, -1):
        branch = margin.replace(sympy.Abs, lambda argument, sign=sign: sign * argument)
        if not branch.diff(Z).is_number:
            raise ChalknetError(
                "a condition or sign must compare z, or abs(z), with a number. "
                "Rewrite it in that form."
            )
    return list(sympy.solve(margin, Z, simplify=False, check=False))


def _is_discontinuous(formula: Expr, point: Expr) -> bool:
    values = [formula.subs(Z, point + offset).evalf(20) for offset in (-_EPSILON, 0, _EPSILON)]
    return not all(value.is_real for value in values) or bool(max(values) - min(values) > 1e-18)


def _find_extremum_breakpoints(formula: Expr) -> tuple[Expr, ...]:
    """Return the z at which a max or min changes its argument, if all arguments are linear."""
    extrema = [node for node in walk_preorder(formula) if isinstance(node, sympy.Max | sympy.Min)]
    arguments = {argument for node in extrema for argument in node.args if argument not in extrema}
    if not all(argument.diff(Z).is_number for argument in arguments):
        return ()
    crossings = {root for a, b in combinations(arguments, 2) for root in sympy.solve(a - b, Z)}
    return tuple(
        z
        for z in sorted(crossings)
        if _select_branch(formula, z - _EPSILON) != _select_branch(formula, z + _EPSILON)
    )


def _select_branch(formula: Expr, z: Expr) -> Expr:
    """Replace each max and min in `formula` by the argument that it selects at `z`."""

    def select_argument(node: Expr) -> Expr | None:
        if not isinstance(node, sympy.Max | sympy.Min):
            return None
        select = max if isinstance(node, sympy.Max) else min
        return select(node.args, key=lambda argument: argument.subs(Z, z))

    return rewrite_bottom_up(formula, select_argument)


def _differentiate_by_interval(formula: Expr, breakpoints: tuple[Expr, ...]) -> Expr:
    """Return one case per interval. A breakpoint takes the smaller derivative, as in PyTorch."""
    samples = [breakpoints[0] - _EPSILON, *(point + _EPSILON for point in breakpoints)]
    derivatives = [differentiate_formula(_select_branch(formula, z), Z) for z in samples]
    cases = []
    for point, left, right in zip(breakpoints, derivatives, derivatives[1:], strict=False):
        left_size, right_size = (abs(inline_functions(d).subs(Z, point)) for d in (left, right))
        cases.append((left, point >= Z if left_size <= right_size else point > Z))
    return sympy.Piecewise(*cases, (derivatives[-1], True))
