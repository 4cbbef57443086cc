import pytest
from support.sample_equations import AFFINE, RECURRENCE, b, f, g, h, i, j, p, t, w, x

from chalknet.ir.axes import create_elided_span
from chalknet.ir.selection import IndexMax, UnrolledMax
from chalknet.ir.sums import ElidedTerms, IndexSum, UnrolledSum
from chalknet.passes.unroll import (
    count_equation_terms,
    restore_elided_terms,
    unroll_equation,
    unroll_expression,
)


@pytest.mark.parametrize(
    ("expression", "indices", "expected"),
    [
        (w[i, j], {i: 2, j: 3}, w[2, 3]),
        (IndexSum(g[j, j], j), {}, UnrolledSum(g[1, 1], g[2, 2], g[3, 3])),
        (IndexSum(x[j + p], p), {j: 1}, UnrolledSum(x[2], x[3])),
        (x[j + 1], {j: 3}, 0),
        (IndexMax(x[j], j), {}, UnrolledMax(x[1], x[2], x[3])),
        (IndexMax(x[j + 1], j), {}, UnrolledMax(x[2], x[3], 0 * x[1])),
        (RECURRENCE.value, {t: 1, i: 2}, f[1, 2]),
    ],
)
def test_indices_are_replaced_and_out_of_range_entries_are_zero(expression, indices, expected):
    assert unroll_expression(expression, indices) == expected


def test_an_equation_unrolls_in_row_major_order():
    targets = [equation.target for equation in unroll_equation(RECURRENCE)]
    assert targets == [h[step, unit] for step in (1, 2, 3, 4) for unit in (1, 2)]


def test_elided_terms_can_be_restored():
    first, elided, last = unroll_expression(
        IndexSum(f[t, i], t), {i: 1}, create_elided_span(3)
    ).args
    assert (first, last) == (f[1, 1], f[4, 1])
    assert isinstance(elided, ElidedTerms)
    assert restore_elided_terms(elided) == UnrolledSum(f[2, 1], f[3, 1])


def test_terms_are_counted_without_unrolling():
    assert count_equation_terms(AFFINE) == 2 * 3
    assert count_equation_terms(AFFINE._replace(value=b[i])) == 2
