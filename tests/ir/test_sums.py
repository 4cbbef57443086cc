import pytest
from support.sample_equations import INPUTS, b, g, i, j, k, p, w, x, z

from chalknet.ir.axes import AxisLength, Index
from chalknet.ir.selection import IndexMax
from chalknet.ir.sums import (
    IndexSum,
    KroneckerDelta,
    build_sum,
    create_fresh_index,
    substitute_indices,
)
from chalknet.model.activations import softmax


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (x[j], IndexSum(x[j], j)),
        (2 * b[i] * x[j], 2 * b[i] * IndexSum(x[j], j)),
        (b[i], b[i] * AxisLength.from_axis(INPUTS)),
        (KroneckerDelta(p, j) * x[j], x[p]),
        ((KroneckerDelta(p, j) - g[p, j]) * x[j], x[p] - IndexSum(g[p, j] * x[j], j)),
    ],
)
def test_a_sum_factors_out_constants_and_contracts_deltas(body, expected):
    assert build_sum(body, j) == expected


def test_a_kronecker_delta_of_integers_is_evaluated():
    assert [KroneckerDelta(*x[m].subscripts, *x[n].subscripts) for m, n in ((1, 1), (1, 2))] == [
        1,
        0,
    ]


@pytest.mark.parametrize("reduction", [IndexSum, IndexMax])
def test_substitution_renames_a_bound_index_that_would_capture(reduction):
    result = substitute_indices(reduction(g[p, j], j), {p: j})
    (bound,) = result.bound_indices
    assert bound != j
    assert result == reduction(g[j, bound], bound)


@pytest.mark.parametrize("reduction", [IndexSum, IndexMax])
def test_substitution_leaves_a_bound_index_alone(reduction):
    assert substitute_indices(x[j] * reduction(x[j], j), {j: p}) == x[p] * reduction(x[j], j)


def test_substitution_reaches_the_output_index_of_a_softmax():
    result = substitute_indices(softmax()(z[i], along=i), {i: k})
    assert result.free_symbols == {k}
    assert result.argument_at_output == z[k]


def test_a_fresh_index_is_free_in_no_expression():
    assert create_fresh_index("j", INPUTS, w[i, j]) == Index("j'", INPUTS)
    assert create_fresh_index("j", INPUTS, IndexSum(w[i, j], j)) == j
