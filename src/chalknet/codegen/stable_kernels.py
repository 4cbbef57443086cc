"""The floating-point kernel of an activation, which every back end prints.

A user's formula is evaluated in floats at probes across the whole range. If an intermediate result
overflows where the value is finite, rewrites from `log_scaling` are tried, simplest first,
and each is verified at the same probes against arbitrary-precision arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import product

import sympy
from sympy import Expr, Piecewise

from chalknet.interpreter.stochastic_arithmetic import compute_reference_value, is_close
from chalknet.interpreter.strict_floats import FloatInterpreter
from chalknet.ir.functions import Function, Z, inline_functions
from chalknet.ir.nodes import find_nodes, walk_preorder
from chalknet.model.data.values import to_shortest_fraction
from chalknet.passes.numerics.log_scaling import (
    RESULT,
    LogScaler,
    RewriteTooLargeError,
    Steps,
    Strategy,
    inline_steps,
    rewrite_tail,
)

#: exp overflows from 709.8 and is subnormal below −708.4, so several probes lie near there.
_MAGNITUDES = (0.001, 0.7, 3.0, 11.0, 31.0, 101.0, 401.0, 710.0, 741.0, 2001.0, 10_000.0)
_TAIL_MAGNITUDES = (3e5, 1e9, 1e20, 1e80, 1e200, 1e300)

_FLOAT_INTERPRETER = FloatInterpreter()


class ActivationKernel:
    """The steps that compute a function in floats. They are derived on first use."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._references: dict[float, float | None] = {}

    @cached_property
    def core_steps(self) -> Steps:
        """The steps for |z| up to `tail_bound`."""
        steps = self.function.kernel_steps
        if not self.function.is_custom:
            return steps
        probes = self._probes
        if not any(map(_is_exponential, walk_preorder(inline_functions(self.function.formula)))):
            probes = [z for z in probes if abs(z) <= _MAGNITUDES[-1]]
        rewrites = (scaler.build_steps(result) for scaler, result in self._list_rewrites())
        return self._select_rewrite(steps, rewrites, probes)

    @cached_property
    def tail_bound(self) -> float:
        """The |z| up to which `core_steps` are verified. Past it, a power of z may overflow."""
        if not self.function.is_custom:
            return math.inf
        failures = self._find_overflows(self.core_steps, self._probes)
        if not failures:
            return math.inf
        first_failure = min(map(abs, failures))
        return max(
            (magnitude for magnitude in _MAGNITUDES if 1 < magnitude < first_failure),
            default=math.inf,
        )

    @cached_property
    def steps(self) -> Steps:
        """The steps for every z."""
        if math.isinf(self.tail_bound):
            return self.core_steps
        bound = sympy.Integer(self.tail_bound)
        branches = []
        for side, condition in ((1, sympy.Gt(Z, bound)), (-1, sympy.Lt(Z, -bound))):
            probes = [z for z in self._probes if side * z >= self.tail_bound]
            tail = self._select_rewrite(self.core_steps, self._list_tails(side, probes), probes)
            if tail is not self.core_steps:
                branches.append((inline_steps(tail), condition))
        if not branches:
            return self.core_steps
        branches.append((inline_steps(self.core_steps), True))
        return ((RESULT, Piecewise(*branches, evaluate=False)),)

    @cached_property
    def _probes(self) -> list[float]:
        """A large constant in the formula may be where its behaviour changes."""
        numbers = find_nodes(self.function.formula, sympy.Rational)
        constants = {abs(float(number)) * 1.001 for number in numbers if abs(number) > 100}
        magnitudes = sorted({*_MAGNITUDES, *_TAIL_MAGNITUDES, *constants})
        return [side * magnitude for magnitude in magnitudes for side in (1, -1)]

    def _list_rewrites(self, side: int = 0) -> Iterator[tuple[LogScaler, Expr]]:
        """Yield rewrites, simplest first: for all z, or with `side` = ±1 for one tail."""
        formula = self.function.formula
        inlined = inline_functions(formula)
        attempts = [] if inlined == formula else [(formula, Strategy())]
        attempts += [(inlined, Strategy(*options)) for options in product((False, True), repeat=3)]
        for source, strategy in sorted(attempts, key=lambda attempt: sum(attempt[1])):
            scaler = LogScaler(strategy)
            try:
                result = rewrite_tail(scaler, source, side) if side else scaler.rewrite(source)
            except (RewriteTooLargeError, TypeError, ValueError):
                # SymPy raises the last two when it orders non-real values.
                continue
            yield scaler, result

    def _list_tails(self, side: int, probes: Sequence[float]) -> Iterator[Steps]:
        for scaler, result in self._list_rewrites(side):
            steps = scaler.build_steps(result)
            folded = _fold_saturated(inline_steps(steps), probes)
            yield ((RESULT, folded),)
            yield steps

    def _select_rewrite(
        self, default: Steps, rewrites: Iterable[Steps], probes: Sequence[float]
    ) -> Steps:
        """Return the first rewrite that is correct at all `probes`, or else the best one."""
        if not self._find_overflows(default, probes):
            return default
        best = default
        failures = self._find_failures(default, probes)
        # A rewrite must not turn a correct result, or an overflow, into a wrong finite one.
        inaccurate = {z for z in failures if _run_steps(default, z) is not None}
        overflowing = failures - inaccurate
        for rewrite in rewrites:
            remaining = self._find_failures(rewrite, probes)
            if len(remaining) < len(failures) and all(
                z in overflowing and _run_steps(rewrite, z) is None for z in remaining - inaccurate
            ):
                best = rewrite
                failures = remaining
            if not failures:
                break
        return best

    def _find_overflows(self, steps: Steps, probes: Sequence[float]) -> set[float]:
        """Finite results are trusted here, which spares most formulas the reference values."""
        return self._find_failures(steps, [z for z in probes if _run_steps(steps, z) is None])

    def _find_failures(self, steps: Steps, probes: Sequence[float]) -> set[float]:
        return {z for z in probes if not self._is_correct(steps, z)}

    def _is_correct(self, steps: Steps, z: float) -> bool:
        if z not in self._references:
            self._references[z] = compute_reference_value(self.function.formula, z)
        actual = _run_steps(steps, z)
        expected = self._references[z]
        if expected is None:
            return actual is not None
        return not math.isfinite(expected) or (actual is not None and is_close(actual, expected))


@lru_cache(maxsize=512)
def get_activation_kernel(function: Function) -> ActivationKernel:
    return ActivationKernel(function)


def can_drop_nan(function: Function, steps: Steps) -> bool:
    """Whether `steps` may turn NaN into a number, as a comparison with NaN is false.

    A derivative is exempt: its factor, the gradient from the next layer, is NaN already.
    """

    def can_drop(node: Expr) -> bool:
        if isinstance(node, Piecewise):
            return not node.args[-1].expr.has(Z) or node.has(sympy.Not, sympy.Ne, sympy.ITE)
        return isinstance(node, sympy.sign)

    nodes = (node for _, step in steps for node in walk_preorder(step))
    return not function.antiderivative and any(map(can_drop, nodes))


def _is_exponential(node: Expr) -> bool:
    has_variable_exponent = node.is_Pow and not node.exp.is_number
    return has_variable_exponent or isinstance(node, sympy.exp | sympy.sinh | sympy.cosh)


def _run_steps(steps: Steps, z: float) -> float | None:
    """Return None if any intermediate result is infinite or undefined."""
    try:
        return _FLOAT_INTERPRETER.evaluate_steps(steps, z)
    except (ArithmeticError, ValueError):
        return None


def _fold_saturated(node: Expr, probes: Sequence[float]) -> Expr:
    """Replace what is equal at all `probes` by that constant, such as tanh(z³) by 1."""
    if not isinstance(node, Expr) or not node.args or node.is_number:
        return node
    results = {_run_steps(((RESULT, node),), z) for z in probes}
    if len(results) == 1 and (constant := results.pop()) is not None:
        return sympy.Rational(to_shortest_fraction(constant))
    if isinstance(node, Piecewise):
        try:
            branches = {_FLOAT_INTERPRETER.select_branch(node, {Z: z}.__getitem__) for z in probes}
        except (ArithmeticError, ValueError):
            return node
        return _fold_saturated(branches.pop(), probes) if len(branches) == 1 else node
    arguments = tuple(_fold_saturated(argument, probes) for argument in node.args)
    return node if arguments == node.args else node.func(*arguments)
