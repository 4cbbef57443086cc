import numpy as np
import pytest
from support.sample_equations import INPUTS, STEPS, UNITS, i, j, t
from sympy import Integer, Rational

from chalknet.ir.axes import Axis, create_elided_span
from chalknet.ir.subscripts import Affine, FlatIndex, is_always_in_range, is_in_range, parse_affine


@pytest.mark.parametrize(
    ("subscript", "expected"),
    [
        (t - 1, Affine(((t, 1),), -1)),
        (2 * i + j - 2, Affine(((i, 2), (j, 1)), -2)),
        ((j - i + 1) / 2, Affine(((i, -1), (j, 1)), 1, 2)),
    ],
)
def test_a_subscript_is_parsed_into_integer_coefficients(subscript, expected):
    assert parse_affine(subscript) == expected


@pytest.mark.parametrize(
    ("position", "expected"),
    [
        (Integer(0), False),
        (Integer(1), True),
        (Integer(4), True),
        (Integer(5), False),
        (Rational(3, 2), False),
        (t - 1, True),
    ],
)
def test_only_a_position_known_to_be_outside_is_out_of_range(position, expected):
    assert is_in_range(position, STEPS) is expected


@pytest.mark.parametrize(
    ("subscript", "expected"), [(t, True), (t - 1, False), (i + j - 1, True), (i + j, False)]
)
def test_a_subscript_is_always_in_range_if_both_its_extremes_are(subscript, expected):
    assert is_always_in_range(subscript, STEPS) is expected


def test_a_flat_index_is_row_major():
    merged = Axis.from_parts("flat", (UNITS, INPUTS))
    for offset, (row, column) in enumerate(np.ndindex(2, 3)):
        flat_index = FlatIndex.from_parts(merged, Integer(row + 1), Integer(column + 1))
        assert flat_index.to_affine() == offset + 1
        assert flat_index.unravel_index(offset + 1) == [row + 1, column + 1]


@pytest.mark.parametrize(("size", "expected"), [(4, [1, 2, 3, 4]), (9, [1, 2, None, 9])])
def test_an_elided_span_keeps_the_first_indices_and_the_last(size, expected):
    assert list(create_elided_span(4)(Axis("n", size))) == expected
