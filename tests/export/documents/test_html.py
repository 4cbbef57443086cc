"""Static HTML in Chromium, on screen and on paper."""

import re
import shlex

import chalknet
from chalknet.cli.main import main

#: In CSS pixels, inside the margins: the width of A4 and the height of Letter, the smaller ones.
PRINTABLE_AREA = {"width": 688, "height": 920}
MEASURE_FORMULAS = """() => [...document.querySelectorAll("math[display]")].map((formula) => {
    const { width, height } = formula.getBoundingClientRect();
    return { width, height, available: formula.closest(".wide").clientWidth };
})"""
MEASURE_BRACKET_RATIO = """matrix =>
    matrix.previousSibling.getBoundingClientRect().height / matrix.getBoundingClientRect().height"""


def test_notes_are_one_offline_file_whose_brackets_stretch(open_page):
    tab = open_page(
        chalknet.load("3-4-2"), {"viewport": {"width": 1000, "height": 800}}, plain=True
    )
    assert not re.search(
        r'(src|href)="(?!data:)|url\((?!data:)|<script', tab.path.read_text("utf-8")
    )
    page = tab.page
    assert page.evaluate("document.fonts.ready.then(fonts => [...fonts][0].status)") == "loaded"
    assert 0.9 < page.eval_on_selector("#stack .matrix", MEASURE_BRACKET_RATIO) < 1.3
    assert not page.eval_on_selector_all(
        ".wide", "all => all.some(e => e.scrollWidth > e.clientWidth)"
    )


def test_a_worksheet_and_its_key_fit_the_paper(open_page, tmp_path):
    arguments = shlex.split("worksheet 6-6-1 --questions gradients --count 1 --format html -o")
    assert main([*arguments, str(tmp_path)]) == 0
    for name in ("class.html", "keys/s001.html"):
        page = open_page(tmp_path / name, {"viewport": PRINTABLE_AREA}).page
        page.emulate_media(media="print")
        page.evaluate("document.fonts.ready")
        formulas = page.evaluate(MEASURE_FORMULAS)
        assert len(formulas) > 10
        assert [formula for formula in formulas if formula["width"] > formula["available"]] == []
        assert max(formula["height"] for formula in formulas) < PRINTABLE_AREA["height"]
