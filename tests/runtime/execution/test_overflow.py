"""Formulas whose intermediate results overflow although their values are finite."""

import mpmath
import numpy as np
import pytest
import sympy
from support.generated_code import load_module

from chalknet import Dense, Network
from chalknet.codegen.listing import LISTING_STYLES
from chalknet.codegen.stable_kernels import ActivationKernel
from chalknet.ir.functions import Z
from chalknet.model.activation_formulas import parse_activation
from chalknet.passes.numerics.log_scaling import RESULT

ARGUMENTS = np.array([-800, -710, -40, -1.5, 0.25, 2, 40, 400, 800])
FORMULAS = [
    "1/(1+exp(-z))",
    "log(1+exp(z))",
    "z/(1+exp(-z))",
    "(exp(z)-exp(-z))/(exp(z)+exp(-z))",
    "z*tanh(log(1+exp(z)))",
    "log(cosh(z))",
    "sinh(z)/cosh(z)",
    "exp(z)/sqrt(1+exp(2*z))",
    "sin(z/3)/(1+2**(5-3*z))",
    "exp(-z)*log(1+exp(z))",
    "log(log(1+exp(z)))",
    "log(1+exp(z)) if z > 1 else exp(z)",
]


def evaluate_with_mpmath(formula, arguments):
    """The values and central differences of `formula`, which is Python source in z."""
    code = compile(formula, "formula", "eval")
    with mpmath.workdps(420):
        step = mpmath.mpf(10) ** -20

        def evaluate(z):
            return eval(code, {**vars(mpmath), "z": z})

        points = [mpmath.mpf(float(z)) for z in arguments]
        derivatives = [(evaluate(z + step) - evaluate(z - step)) / (2 * step) for z in points]
        return np.array([*map(evaluate, points)], float), np.array(derivatives, float)


def assert_all_implementations_agree(formula, arguments, values, derivatives):
    """With weights 0 and targets 1 below the output, each bias gradient is the derivative."""
    unit_count = len(arguments)
    layer = Dense(unit_count, formula, np.zeros((unit_count, 1)), arguments)
    net = Network(1, [layer], loss="absolute_error", dtype="float64")
    x = np.zeros((1, 1))
    y = (values - 1 - abs(values))[None]
    results = {"net": (net(x), net.gradients(x, y).gradients)}
    for style in LISTING_STYLES:
        module = load_module(net, style, backward=True)
        results[style] = module["predict"](x), module["gradients"](x, y)[1]
    for implementation, (output, gradients) in results.items():
        np.testing.assert_allclose(output[0], values, 1e-12, 1e-14, err_msg=implementation)
        actual = np.array(gradients["b1"]) * unit_count
        np.testing.assert_allclose(actual, derivatives, 1e-12, 1e-13, err_msg=implementation)


@pytest.mark.parametrize("formula", FORMULAS)
def test_exponentials_cancel_in_every_implementation(formula):
    assert_all_implementations_agree(formula, ARGUMENTS, *evaluate_with_mpmath(formula, ARGUMENTS))


def test_a_double_exponential_saturates():
    z = np.array([-2000.0, 0, 2000])
    derivatives = np.array([0, np.tanh(1), 1])
    assert_all_implementations_agree("z*tanh(exp(z))", z, np.array([0, 0, 2000.0]), derivatives)
    net = Network(1, [Dense(1, "exp(-exp(-z))", [[1]], False)]).with_examples([-2000])
    assert net([-2000]) == 0 and net.check()


def test_powers_cancel_in_every_implementation():
    z = np.array([-1e200, 0.75, 1e200])
    assert_all_implementations_agree(
        "z/sqrt(1+z**2)", z, np.array([-1, 0.6, 1]), np.array([0, 0.512, 0])
    )


def test_float32_overflows_earlier():
    for formula, z in (("exp(z)/sqrt(1+exp(2*z))", 50), ("z/sqrt(1+z**2)", 1e30)):
        assert Network(1, [Dense(1, formula, [[1]], False)])(np.float32([z])) == 1


@pytest.mark.parametrize("formula", ["exp(z)", "z**2", "z*tanh(softplus(z))", "log(z)"])
def test_a_formula_without_avoidable_overflow_is_kept(formula):
    function = parse_activation(formula)
    assert ActivationKernel(function).steps == function.kernel_steps


def test_a_wrong_rewrite_is_rejected():
    kernel = ActivationKernel(parse_activation("1/(1+exp(-z))"))
    default = kernel.function.kernel_steps
    wrong = ((RESULT, (1 + sympy.tanh(Z)) / 2),)
    correct = ((RESULT, (1 + sympy.tanh(Z / 2)) / 2),)
    assert kernel._select_rewrite(default, [wrong], kernel._probes) == default
    assert kernel._select_rewrite(default, [wrong, correct], kernel._probes) == correct
