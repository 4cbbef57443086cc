import pytest
from support.sample_equations import AFFINE, INPUTS, RECURRENCE, a, b, f, g, h, i, j, t, v, w, x, z

from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum, KroneckerDelta
from chalknet.model.activations import sigmoid
from chalknet.passes.differentiation.autodiff import derive_gradients, derive_jacobians

dz, da, dv, dh = (tensor.derive_tensor(Role.GRADIENT) for tensor in (z, a, v, h))
#: The conventional index of a vector along the inputs.
n = Index("i", INPUTS)


@pytest.mark.parametrize(
    ("equation", "tensor", "expected"),
    [
        (AFFINE, w, dz[i] * x[j]),
        (AFFINE, b, dz[i]),
        (AFFINE, x, IndexSum(dz[i] * w[i, n], i)),
        (Equation(a[i], sigmoid()(z[i])), z, da[i] * sigmoid().derivative(z[i])),
        (Equation(v[j], x[j] ** 3), x, 3 * dv[n] * x[n] ** 2),
        (Equation(v[j], x[j + 1]), x, dv[n - 1]),
        (
            Equation(v[j], x[j] * x[1]),
            x,
            dv[n] * x[1] + KroneckerDelta(n, *x[1].subscripts) * IndexSum(dv[j] * x[j], j),
        ),
        (Equation(v[j], g[j, j] * x[j]), g, KroneckerDelta(j, n) * dv[n] * x[n]),
    ],
)
def test_the_gradient_of_one_equation(equation, tensor, expected):
    gradient = derive_gradients((equation,), [tensor])[-1]
    assert gradient == Equation(tensor.derive_tensor(Role.GRADIENT).get_generic_entry(), expected)


def test_the_gradient_of_a_recurrence_runs_backward():
    last = Equation(a[i], IndexSum(h[t, i], t))
    values = {e.tensor: e.value for e in derive_gradients((RECURRENCE, last), [f])}
    assert values[dh] == da[i] + b[i] * dh[t + 1, i]


def test_a_tensor_that_the_output_does_not_read_has_a_gradient_of_zeros():
    _, by_b, by_g = derive_gradients((AFFINE,), [b, g])
    assert (by_b.tensor.base, by_g.tensor.base) == (b, g)
    assert by_b.value != 0
    assert by_g.value == 0


def test_the_jacobian_has_a_row_for_each_output():
    seed, by_input = derive_jacobians((AFFINE,), [x])
    row, column = by_input.indices
    assert by_input.tensor.shape == (2, 3)
    assert seed.value == KroneckerDelta(row, i)
    assert by_input.value == IndexSum(seed.target * w[i, column], i)
