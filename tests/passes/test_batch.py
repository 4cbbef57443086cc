from support.sample_equations import AFFINE, EXAMPLES, b, e, i, j, w, x, z

from chalknet.ir.equations import Equation
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum
from chalknet.passes.batch import batch_equations

X, Z = x.with_leading_axis(EXAMPLES), z.with_leading_axis(EXAMPLES)


def test_all_but_the_parameters_get_an_example_axis():
    expected = Equation(Z[e, i], IndexSum(w[i, j] * X[e, j], j) + b[i])
    assert batch_equations((AFFINE,), EXAMPLES) == (expected,)


def test_the_gradient_of_a_parameter_is_a_mean_apart_from_its_penalty():
    gradient = Equation(w.derive_tensor(Role.GRADIENT)[i, j], z[i] * x[j] + w[i, j])
    (equation,) = batch_equations((gradient,), EXAMPLES)
    assert equation == Equation(gradient.target, IndexSum(Z[e, i] * X[e, j], e) / 5 + w[i, j])
