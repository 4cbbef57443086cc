"""Lines don't break inside an Iverson bracket, a short group or a number."""

import pytest

from chalknet.typesetting.layout.boxes import (
    COMMA,
    EQUALS,
    MINUS,
    PLUS,
    Letter,
    Numeral,
    build_row,
    join_boxes,
)
from chalknet.typesetting.layout.line_breaking import break_into_lines
from chalknet.typesetting.layout.metrics import enclose_in_sized_delimiters, measure_width
from chalknet.typesetting.layout.numerals import PrintedNumber
from chalknet.typesetting.printers import typst
from chalknet.typesetting.printers.latex import LatexPrinter

T, THREE = Letter("t"), Numeral("3")
GROUPS = {
    "[t = 3]": enclose_in_sized_delimiters(build_row(T, EQUALS, THREE), "[]"),
    "[t = t - 3]": enclose_in_sized_delimiters(build_row(T, EQUALS, T, MINUS, THREE), "[]"),
    "(t - 3)": enclose_in_sized_delimiters(build_row(T, MINUS, THREE)),
    "(3,t)": enclose_in_sized_delimiters(build_row(THREE, COMMA, T)),
    r"1.4 \times 10^{-87}": PrintedNumber(14, -88).to_box(),
}


@pytest.mark.parametrize("text", GROUPS)
@pytest.mark.parametrize("max_width", range(12, 24))
def test_a_short_group_stays_on_one_line(text, max_width):
    lines = break_into_lines(build_row(EQUALS, join_boxes(PLUS, [GROUPS[text]] * 12)), max_width)
    assert len(lines) > 1 and max(map(measure_width, lines)) <= max_width
    assert sum(LatexPrinter().render_box(line).count(text) for line in lines) == 12


def test_a_group_wider_than_the_line_still_breaks():
    lines = break_into_lines(
        build_row(EQUALS, enclose_in_sized_delimiters(join_boxes(PLUS, [T] * 40))), 20
    )
    assert max(map(measure_width, lines)) <= 20


def test_an_inline_group_is_unbreakable():
    formula = build_row(T, PLUS, GROUPS["[t = 3]"], enclose_in_sized_delimiters(T))
    assert LatexPrinter().render_inline(formula) == "t + {[t = 3]}(t)"
    assert typst.render_inline_typst(formula) == r"t + #box($\[ t = 3 \]$) \( t \)"
