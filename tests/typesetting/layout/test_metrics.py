"""The glyph widths are those of the font."""

import json

import pytest
from support.glyph_widths import measure_glyph_widths

from chalknet.typesetting.layout.boxes import PLUS, Letter, Numeral, build_row
from chalknet.typesetting.layout.metrics import GLYPH_WIDTHS_FILE, measure_text_width, measure_width


def test_table_equals_the_font():
    table = json.loads(GLYPH_WIDTHS_FILE.read_bytes())
    assert table == measure_glyph_widths(), "run tests/support/glyph_widths.py to regenerate it"


def test_width_of_a_formula_is_that_of_tex():
    """pdflatex sets $W + 0.5$ in Latin Modern at 10 pt in a box of 35.83 pt."""
    formula = build_row(Letter("W"), PLUS, Numeral("0.5"))
    assert measure_width(formula) == pytest.approx(3.583, abs=0.02)


def test_east_asian_character_is_one_em_wide():
    assert measure_text_width("重み") == 2
