import pytest
from support.sample_equations import INPUTS, b, w, x
from sympy import Integer

from chalknet.ir.matrices import Broadcast, MatMul, OuterProduct, ReduceSum, Slice, Transpose
from chalknet.ir.nodes import Payload
from chalknet.passes.expand import expand_entries

W, X, B = Slice.from_tensor(w, (0, 1)), Slice.from_tensor(x, (0,)), Slice.from_tensor(b, (0,))


@pytest.mark.parametrize(
    ("expression", "shape", "expected_last"),
    [
        (MatMul(W, X) + B, (2,), w[2, 1] * x[1] + w[2, 2] * x[2] + w[2, 3] * x[3] + b[2]),
        (Transpose(W), (3, 2), w[2, 3]),
        (OuterProduct(B, X) * W, (2, 3), b[2] * x[3] * w[2, 3]),
        (ReduceSum(W, Integer(0)), (3,), w[1, 3] + w[2, 3]),
        (Broadcast(B, Integer(1), Payload(INPUTS)), (2, 3), b[2]),
    ],
)
def test_a_matrix_form_expands_to_its_entries(expression, shape, expected_last):
    array = expand_entries(expression)
    assert array.shape == shape
    assert array.flat[-1] == expected_last
