from support.sample_equations import (
    AFFINE,
    RECURRENCE,
    STEPS,
    UNITS,
    a,
    b,
    create_variable,
    f,
    h,
    i,
    j,
    k,
    t,
    w,
    x,
    z,
)
from sympy import exp, log

from chalknet.ir.equations import Equation
from chalknet.ir.sums import IndexSum
from chalknet.model.activations import sigmoid, softmax, softplus
from chalknet.passes import rewrites
from chalknet.passes.numerics.error_bounds import derive_error_bounds
from chalknet.passes.optimization.hoisting import hoist_loop_invariants
from chalknet.passes.textbook.closed_form import build_closed_form
from chalknet.passes.unroll import unroll_equation

SIGMOID, SOFTMAX = Equation(a[i], sigmoid()(z[i])), Equation(a[i], softmax()(z[i], along=i))


def test_an_inlined_equation_is_substituted_and_dropped():
    expected = Equation(a[i], sigmoid()(AFFINE.value))
    assert rewrites.inline_equations((AFFINE, SIGMOID), lambda e: e.tensor == z) == (expected,)
    assert build_closed_form((AFFINE, SIGMOID)) == expected


def test_the_derivative_of_a_sigmoid_reuses_its_output():
    assert rewrites.reuse_activation_outputs(sigmoid().derivative(z[i]), (SIGMOID,)) == a[i] * (
        1 - a[i]
    )


def test_a_ratio_of_exponentials_reuses_the_softmax():
    assert (
        rewrites.reuse_softmax_output(b[i] * exp(z[i]) / IndexSum(exp(z[k]), k), SOFTMAX)
        == b[i] * a[i]
    )


def test_logarithms_of_a_sigmoid_are_computed_from_the_logit():
    rewritten = rewrites.stabilize_logarithms(log(a[i]) + 2 * log(1 - a[i]), SIGMOID)
    assert rewritten == -softplus()(-z[i]) - 2 * softplus()(z[i])


def test_common_factors_are_extracted_and_distributed():
    product, terms = b[i] * (z[i] + a[i]), b[i] * z[i] + b[i] * a[i]
    assert rewrites.factor_common_terms(terms) == product
    assert rewrites.distribute_product(product) == terms


def test_an_absorbed_bias_is_the_weight_of_a_constant_input():
    _, affine = rewrites.absorb_bias((AFFINE,))
    terms = next(unroll_equation(affine)).value.args
    products = [
        left.resolve_padding() * right.resolve_padding()
        for left, right in (term.args for term in terms)
    ]
    assert products == [b[1], w[1, 1] * x[1], w[1, 2] * x[2], w[1, 3] * x[3]]


def test_terms_that_read_no_state_are_hoisted_out_of_a_scan():
    other = create_variable("o", STEPS, UNITS)
    invariant = f[t, i] * other[t, i] + b[i]
    before, inside = hoist_loop_invariants((Equation(h[t, i], invariant + h[t - 1, i]),))
    assert before.value == invariant
    assert inside.value == before.target + h[t - 1, i]
    assert hoist_loop_invariants((RECURRENCE,)) == (RECURRENCE,)


def test_the_error_bound_of_a_sum_is_the_sum_of_absolute_values():
    (bound,) = derive_error_bounds((AFFINE,))
    assert bound.value == IndexSum(abs(w[i, j]) * abs(x[j]), j) + abs(b[i])
