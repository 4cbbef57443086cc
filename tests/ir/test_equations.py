from support.sample_equations import AFFINE, RECURRENCE, a, b, f, h, i, j, k, s, t, v, w, x, z

from chalknet.ir.equations import Equation, eliminate_dead_code, get_free_tensors
from chalknet.ir.scans import Scan, group_scans
from chalknet.ir.sums import IndexSum

SQUARE, UNUSED = Equation(a[i], z[i] ** 2), Equation(v[j], 2 * x[j])


def test_free_tensors_are_read_but_not_defined():
    assert set(get_free_tensors([AFFINE, SQUARE])) == {w, b, x}


def test_dead_code_is_eliminated():
    assert eliminate_dead_code((AFFINE, UNUSED, SQUARE), [a.id]) == (AFFINE, SQUARE)


def test_an_equation_is_substituted_at_other_subscripts():
    assert (
        SQUARE.substitute_into(IndexSum(a[k] * b[k], k) + a[1])
        == IndexSum(z[k] ** 2 * b[k], k) + z[1] ** 2
    )


def test_equations_that_read_an_earlier_step_form_one_scan():
    gate, last = Equation(f[t, i], h[t - 1, i] ** 2), Equation(s[()], IndexSum(h[4, i], i))
    expected = [Scan((AFFINE,)), Scan((gate, RECURRENCE), t), Scan((last,))]
    assert list(group_scans([AFFINE, gate, RECURRENCE, last])) == expected


def test_a_scan_that_reads_a_later_step_is_reversed():
    equation = Equation(h[t, i], f[t, i] + h[t + 1, i])
    assert list(group_scans([equation])) == [Scan((equation,), t, True)]
