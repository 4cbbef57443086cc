"""Folding keeps the predictions, and leaves a scaling wherever it can't be folded exactly."""

from fractions import Fraction

import numpy as np
import pytest

from chalknet import Dense, Network, Residual
from chalknet.model.scaling import Scaling

VARYING = [[1, 2, 3], [4, 5, 6]]
#: The input's shape, the layers, the scaling at both ends, and whether each of them stays.
CASES = {
    "sequence": ((2, 3), [Dense(3, "identity")], Scaling([[1, 2, 3]] * 2, 3), False),
    "scale varies by step": ((2, 3), [Dense(3, "identity")], Scaling(1, VARYING), True),
    "offset varies by step": ((2, 3), [Dense(3, "identity")], Scaling(VARYING, 2), True),
    "residual reads the input": ((3,), [Dense(3), Residual(1)], Scaling([1, 2, 3], 3), True),
    "inner residual": (
        (3,),
        [Dense(3), Dense(3), Residual(1), Dense(3, "identity")],
        Scaling([1, 2, 3], 3),
        False,
    ),
}


@pytest.mark.parametrize("dtype", [None, "float64"])
@pytest.mark.parametrize("name", CASES)
def test_folding_keeps_the_predictions(name, dtype):
    shape, layers, scaling, stays = CASES[name]
    net = Network(shape, layers, dtype=dtype, input_scaling=scaling, output_scaling=scaling)
    net = net.initialized(0)
    folded = net.folded()
    assert bool(folded.model.input_scaling) == bool(folded.model.output_scaling) == stays
    x = np.random.default_rng(0).normal(size=(4, *shape))
    np.testing.assert_allclose(folded(x), net(x), rtol=1e-12)


def test_typed_numbers_fold_exactly():
    # 5 · (2 · (x − 1) / 3) + 7 = (10/3) x + 11/3
    layer = Dense(1, "identity", [[2]], bias=False)
    net = Network(1, [layer], input_scaling=Scaling(1, 3), output_scaling=Scaling(7, 5))
    (folded,) = net.folded().layers
    assert (folded.weights[0, 0], folded.bias[(0,)]) == (Fraction(10, 3), Fraction(11, 3))
