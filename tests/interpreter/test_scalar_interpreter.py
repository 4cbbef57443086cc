"""Every domain gives the hand-computed value for every node type."""

import math
from fractions import Fraction

import numpy as np
import pytest
import sympy
from sympy import Integer, Max, Min, Piecewise, Rational, exp, log
from sympy.codegen.cfunctions import expm1, log1p

from chalknet.interpreter.arbitrary_precision import UndefinedValueError, get_interpreter
from chalknet.interpreter.array_compilation import ArrayCompiler, compile_activation
from chalknet.interpreter.error_scales import evaluate_with_error_scale
from chalknet.interpreter.scalar_interpreter import OPERATIONS
from chalknet.interpreter.stochastic_arithmetic import compute_reference_value
from chalknet.interpreter.strict_floats import FloatInterpreter
from chalknet.interpreter.symbolic_evaluation import evaluate_symbolically
from chalknet.ir.functions import VectorSum, Z
from chalknet.ir.nodes import UnknownNodeError, walk_preorder
from chalknet.ir.selection import UnrolledArgMax, UnrolledMax
from chalknet.ir.sums import KroneckerDelta, UnrolledSum
from chalknet.model import activations

HALF = Rational(1, 2)
HALVES = np.array([0.5])
#: Each domain, as a function from a formula to its value at z = 1/2.
DOMAINS = {
    "precise": lambda formula: get_interpreter().evaluate_formula(formula, Fraction(1, 2)),
    "symbolic": lambda formula: evaluate_symbolically(formula, lambda leaf: HALF),
    "arrays": lambda formula: ArrayCompiler().evaluate_formula(formula, lambda z: z)(HALVES).item(),
    "error scale": lambda formula: evaluate_with_error_scale(formula, lambda z: Fraction(1, 2))[0],
    "floats": lambda formula: FloatInterpreter().evaluate_formula(formula, 0.5),
    "stochastic": lambda formula: compute_reference_value(formula, 0.5),
}


def build_indicator(condition):
    return Piecewise((1, condition), (0, True), evaluate=False)


ELEMENTARY_NAMES = ("exp", "log", "erf", "erfc", "sin", "cos", "tan", "atan")
ELEMENTARY_NAMES += ("sinh", "cosh", "tanh", "asinh")
CASES = [
    (3 * Z + 2, 3.5),
    (UnrolledSum(Z, Z, Integer(-3)), -2),
    (Z**-3, 8),
    (2**Z, math.sqrt(2)),
    (sympy.pi * Z + sympy.E, math.pi / 2 + math.e),
    (sympy.Abs(Z - 2), 1.5),
    (sympy.sign(Z - 2), -1),
    (Max(Z, 2 * Z - 1), 0.5),
    (Min(Z, -Z), -0.5),
    (UnrolledMax(Z, 4 * Z, -Z), 2),
    (UnrolledArgMax(Z, 4 * Z, 4 * Z, Integer(2), Integer(5), Integer(6)), 5),
    (KroneckerDelta(Z, Z), 1),
    (KroneckerDelta(Z, Integer(1)), 0),
    (expm1(Z), math.exp(0.5) - 1),
    (log1p(Z), math.log(1.5)),
    (sympy.cot(Z), math.cos(0.5) / math.sin(0.5)),
    *((getattr(sympy, name)(Z), getattr(math, name)(0.5)) for name in ELEMENTARY_NAMES),
    (activations.sigmoid()(2 * Z), 1 / (1 + math.exp(-1))),
    (activations.silu()(activations.relu()(4 * Z)), 2 / (1 + math.exp(-2))),
    (build_indicator(Z < 1), 1),
    (build_indicator(Z <= 0), 0),
    (build_indicator(Z > 1), 0),
    (build_indicator(Z >= 0), 1),
    (build_indicator(sympy.Eq(Z, 1)), 0),
    (build_indicator(sympy.Ne(Z, 1)), 1),
    (build_indicator((Z > 0) & (Z > 1)), 0),
    (build_indicator((Z > 0) | (Z > 1)), 1),
    (build_indicator(~((Z > 0) & (Z > 1))), 1),
    (Piecewise((3, Z < 0), (4, Z < 1), (5, True)), 4),
]


@pytest.mark.parametrize("domain", DOMAINS)
def test_each_node_type_has_its_value(domain):
    for formula, expected in CASES:
        assert float(DOMAINS[domain](formula)) == pytest.approx(expected, rel=1e-14), formula


def test_the_cases_cover_every_operation():
    node_types = {type(node) for formula, _ in CASES for node in walk_preorder(formula)}
    assert set(OPERATIONS) - node_types == {sympy.ITE}


@pytest.mark.parametrize("domain", ["precise", "arrays", "floats"])
def test_a_conditional_condition_selects_its_operand(domain):
    assert DOMAINS[domain](sympy.ITE(Z > 0, Z < 1, Z > 2))
    assert not DOMAINS[domain](sympy.ITE(Z > 1, Z < 1, Z > 2))


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize("node", [VectorSum(Z), sympy.gamma(Z)], ids=str)
def test_an_unknown_node_raises(domain, node):
    with pytest.raises(UnknownNodeError, match=type(node).__name__):
        DOMAINS[domain](1 + node)


@pytest.mark.parametrize(
    ("formula", "z", "expected"),
    [
        (3 * Z - Rational(3, 10), "1/10", "0"),
        (sympy.sqrt(Z), "9/4", "3/2"),
        (activations.sigmoid()(Z), "0", "1/2"),
        (Piecewise((log(Z), Z > 0), (Z, True)), "-1/3", "-1/3"),
    ],
)
def test_a_rational_value_is_a_fraction(formula, z, expected):
    value = get_interpreter().evaluate_formula(formula, Fraction(z))
    assert isinstance(value, Fraction)
    assert value == Fraction(expected)


@pytest.mark.parametrize(("formula", "z"), [(log(Z), 0), (1 / Z, 0), (sympy.sqrt(Z), -1)])
def test_an_undefined_value_is_reported(formula, z):
    with pytest.raises(UndefinedValueError):
        get_interpreter().evaluate_formula(formula, Fraction(z))
    with pytest.raises((ArithmeticError, ValueError)):
        FloatInterpreter().evaluate_formula(formula, z)
    assert math.isnan(compute_reference_value(formula, z))


def test_a_cancelling_tail_keeps_its_digits():
    value = get_interpreter().evaluate_formula(1 + sympy.erf(Z), Fraction(-20))
    assert float(value) == pytest.approx(math.erfc(20), rel=1e-14, abs=0)


def test_an_irrational_value_is_a_closed_form():
    assert DOMAINS["symbolic"](activations.sigmoid()(Z)) == 1 / (1 + exp(-HALF))


def test_floats_reject_an_intermediate_overflow():
    with pytest.raises(OverflowError):
        FloatInterpreter().evaluate_formula(1 / (1 + Z * exp(Z)), 709.0)


def test_each_array_element_selects_its_own_branch():
    step = compile_activation(activations.step().formula)
    np.testing.assert_array_equal(step(np.array([-1, 0, 2, np.nan])), [0, 0, 1, np.nan])


@pytest.mark.parametrize(
    ("formula", "expected"),
    [(2 * Z - 1, 2), (UnrolledSum(1000 * Z, -1000 * Z), 1000), (exp(4 * Z), 3 * math.exp(2))],
)
def test_the_error_scale_sums_magnitudes_and_follows_derivatives(formula, expected):
    result = evaluate_with_error_scale(formula, lambda z: Fraction(1, 2))
    assert float(result.error_scale) == pytest.approx(expected)


def test_a_quotient_of_tiny_values_has_its_true_value_or_none():
    formula = exp(Z) / log(1 + exp(Z))
    assert compute_reference_value(formula, -741.0) == pytest.approx(1)
    assert compute_reference_value(formula, -1e6) is None


def test_an_ill_conditioned_value_has_no_reference():
    assert compute_reference_value(sympy.sin(Z / 3), 1e20) is None
