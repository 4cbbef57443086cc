"""Only overlong names get break points without a hyphen."""

import pytest

from chalknet.export.documents.pdf import TypstRenderer
from chalknet.typesetting.layout.word_breaking import insert_word_breaks, split_unbreakable_segments
from chalknet.typesetting.printers.latex_escaping import escape_latex


@pytest.mark.parametrize(
    "word",
    [
        "non-differentiable",
        "cross-correlation,",
        "reparameterization",
        "(backpropagation).",
        "Aktivierungsfunktion",
        "sequence-to-sequence-with-attention",
    ],
)
def test_an_ordinary_word_gets_no_break(word):
    text = f"a {word} b"
    assert escape_latex(text) == text
    assert TypstRenderer().escape_text(text) == text


def test_an_overlong_name_gets_a_break_after_every_six_characters():
    assert escape_latex("a " + "w" * 18) == r"a wwwwww\allowbreak{}wwwwww\allowbreak{}wwwwww"
    assert (
        insert_word_breaks("hours_slept_before_the_exam", "|") == "hours_|slept_|before|_the_e|xam"
    )


def test_only_the_overlong_part_of_a_compound_gets_breaks():
    word = "normalized-" + "M" * 18
    assert insert_word_breaks(word, "|") == "normalized-MMMMMM|MMMMMM|MMMMMM"
    assert split_unbreakable_segments(word) == ["normalized-", "MMMMMM", "MMMMMM", "MMMMMM"]


def test_a_hyphen_before_a_digit_is_not_a_break_point():
    assert insert_word_breaks("12345-" * 4 + "6", "|") == "12345-|" * 4 + "6"


def test_a_column_must_fit_an_ordinary_word():
    assert split_unbreakable_segments("reparameterization") == ["reparameterization"]
    assert split_unbreakable_segments("non-differentiable") == ["non-", "differentiable"]
