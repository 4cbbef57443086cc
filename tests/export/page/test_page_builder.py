"""The interactive page in Chromium: highlighting, the stepper, copying, and other devices."""

import re

import pytest
from support.browser import extract_section_texts
from support.dense_networks import create_seeded_network
from support.external_tools import compile_tex, extract_pdf_text

import chalknet
from chalknet.export.documents.document import Document
from chalknet.lessons.document.blocks import Display
from chalknet.typesetting.notations.notation import NOTATION_PRESETS
from chalknet.typesetting.printers.latex import LatexPrinter

PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}


def create_network():
    return create_seeded_network("3-4-2", examples=2)


@pytest.fixture(scope="module")
def full_page(tmp_path_factory):
    create_network().write(path := tmp_path_factory.mktemp("page") / "3-4-2.html")
    return path


def test_hovering_highlights_an_entry_everywhere_and_its_dependencies(full_page, open_page):
    tab = open_page(full_page)
    page = tab.page
    page.hover('#neurons [data-e="w1:2,3"]:visible')
    for prefix in ("#network g", "#bench g", "#bench input", "#stack ", "#worked ", "#matrices "):
        assert tab.get_entry_keys(f"{prefix}.lit") == {"w1:2,3"}, prefix
    assert set(page.locator("#code .holds").all_text_contents()) == {"W1"}
    assert tab.get_entry_keys(".made") == set()

    page.locator('#bench g[data-e="a1:2"]').hover(position={"x": 8, "y": 12})
    row = {"w1:2,1", "w1:2,2", "w1:2,3", "b1:2", "z1:2"}
    assert tab.get_entry_keys("#stack .made") == {*row, "x:1", "x:2", "x:3", "x:*"}

    page.hover('#matrices [data-e="z2:1@2"]')
    dependencies = {key for key in tab.get_entry_keys("#matrices .made") if "*" not in key}
    assert dependencies == {"b2:1", *(k for j in "1234" for k in (f"w2:1,{j}", f"a1:{j}@2"))}
    page.hover('#stack [data-e="z1:3"]:visible')
    assert tab.get_entry_keys("#bench g.lit") == {"a1:3"}
    page.hover("h1")
    assert tab.get_entry_keys(".lit, .made, .holds") == set()


def test_every_notation_is_included_and_highlighted(full_page, open_page):
    tab = open_page(full_page)
    assert {*tab.page.locator("option").all_text_contents(), "ng-delta"} == set(NOTATION_PRESETS)
    for name, expected in (("theta", "Θ20(1)"), ("d2l", "𝑏2(1)")):
        tab.page.select_option("#notation", name)
        tab.find_input("b1:2").focus()
        assert tab.page.locator("#stack .lit:visible").all_text_contents() == [expected]
    assert full_page.stat().st_size < 500_000


def test_the_keyboard_reaches_every_term(full_page, open_page):
    tab = open_page(full_page)
    tab.page.focus("#neuron [data-group]")
    visited_keys = []
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        tab.page.keyboard.press(key)
        visited_keys += tab.get_entry_keys("#neuron .lit")
    assert visited_keys == ["z1:1", "w1:1,1", "x:1", "w1:1,1"]
    tab.page.keyboard.press("Escape")
    assert tab.get_entry_keys(".lit") == set()
    tab.page.keyboard.press("Tab")
    assert tab.page.evaluate("document.activeElement.ariaLabel") == "Copy as LaTeX"


GET_ANIMATED_TERMS = """() => Object.fromEntries(document.getAnimations().map(({ effect }) =>
    [effect.target.dataset.e, effect.getKeyframes()[0].transform]).filter(([, from]) => from))"""


@pytest.mark.usefixtures("without_readback")
def test_the_stepper_covers_vectorization_and_both_passes(open_page):
    tab = open_page(create_seeded_network("2-2-1"), backward=True)
    page = tab.page
    titles = []
    page.click("#next")
    page.click("#next")
    assert {"w1:1,1", "w1:2,2", "x:2", "b1:1"} <= page.evaluate(GET_ANIMATED_TERMS).keys()
    page.emulate_media(reduced_motion="reduce")
    page.click('[data-walk="vectorizing"]')
    assert page.evaluate(GET_ANIMATED_TERMS) == {}
    for _ in range(int(page.inner_text("#place").split()[-1])):
        titles.append(page.inner_text("#scene strong"))
        page.keyboard.press("ArrowRight")
    expected = ["Every neuron", "A sum", "Stack the neurons", "All examples at once"]
    assert list(dict.fromkeys(titles)) == [*expected, "A worked example", "One training step"]
    page.click('[data-walk="forward"]')
    tab.enter_value("x:1@1", "0.625")
    assert "0.625" in page.text_content("#scene math[display]")


def normalize_latex(latex):
    """Remove spacing and grouping."""
    return re.sub(r"[\s{}]|\[[\d.]+em\]", "", latex.replace("^{\\prime}", "'"))


@pytest.mark.usefixtures("without_readback")
def test_copied_latex_is_what_python_writes_and_compiles(open_page, tmp_path):
    network = create_seeded_network("2-2-2", "elu,softmax")
    options = {"backward": True, "notation": "goodfellow"}
    tab = open_page(network, {"permissions": ["clipboard-read", "clipboard-write"]}, **options)
    copy_all = """async (selector) => {
        const texts = [];
        for (const button of document.querySelectorAll(selector)) {
            if (button.closest("[hidden]")) continue;
            navigator.clipboard.writeText = (text) => texts.push(text);
            button.click();
        }
        delete navigator.clipboard.writeText;
        return texts;
    }"""
    numeric_sections = ("worked", "matrices", "training", "jacobian", "stepper")
    exclusions = "".join(f":not(#{name})" for name in numeric_sections)
    copied = tab.page.evaluate(copy_all, f"#notes section{exclusions} .copy")
    expected = [
        LatexPrinter().render_display(block.lines)
        for section in Document(network._create_lesson(options)).sections
        for block in section.blocks
        if isinstance(block, Display) and section.name not in numeric_sections
    ]
    assert len(expected) > 30 and list(map(normalize_latex, copied)) == list(
        map(normalize_latex, expected)
    )

    tab.enter_value("x:1@1", "-1/3")
    tab.enter_value("x:2@1", "2e-9")
    tab.page.locator("#worked .copy").first.click()
    text = tab.page.evaluate("navigator.clipboard.readText()")
    assert r"x_{1} &= -\tfrac{1}{3}" in text and r"2 \times 10^{-9}" in text
    formulas = "\n".join(f"\\[{latex}\\]" for latex in tab.page.evaluate(copy_all, "#notes .copy"))
    preamble = r"\documentclass{article}\usepackage{amsmath}\hfuzz=999pt"
    (tex := tmp_path / "copied.tex").write_text(
        f"{preamble}\\begin{{document}}{formulas}\\end{{document}}"
    )
    compile_tex(tex)


def test_without_scripts_the_page_has_the_complete_notes(full_page, open_page, tmp_path):
    create_network().write(plain := tmp_path / "plain.html", plain=True)
    assert "<script" not in plain.read_text("utf-8")
    tab = open_page(full_page, {"java_script_enabled": False})
    assert extract_section_texts(full_page.read_text("utf-8")) == extract_section_texts(
        plain.read_text("utf-8")
    )
    assert tab.page.locator("#worked math").first.is_visible()
    assert not tab.page.locator("button:visible, select:visible").count()


def test_the_page_works_on_a_phone_in_dark_mode_and_in_print(full_page, open_page, tmp_path):
    tab = open_page(full_page, {**PHONE, "color_scheme": "dark"})
    page = tab.page
    get_background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(get_background) == "rgb(20, 20, 20)"
    page.tap("#open")
    page.tap('#neuron [data-e="x:1"]:visible')
    assert tab.get_entry_keys("#bench g.lit") == {"x:1"}
    tab.enter_value("x:1@1", "0.625")
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.pdf(path=tmp_path / "page.pdf")
    text = extract_pdf_text(tmp_path / "page.pdf")
    assert "0.625" in text and "In code" in text
    # No button is printed. The footer says that the formulas were read back "from their LaTeX".
    assert not re.search("Download|(?<!from their )LaTeX|Step by step", text)
    page.emulate_media(media="print")
    assert page.evaluate(get_background) == "rgb(255, 255, 255)"


def test_markup_in_user_text_is_escaped(open_page):
    title = "</script><img src=x onerror=alert(1)><!-- $& {kept} <section <p>"
    names = ['"><script>alert(1)</script>', "' onfocus='alert(1)", "[ 1 ]"]
    network = create_seeded_network("2-1").replace(
        title=title, description=title, inputs=names[:2], classes=names[1:]
    )
    network = network.replace(examples=[chalknet.Example([1, 2], 1, name) for name in names])
    tab = open_page(network, sections=("network", "legend", "worked", "examples", "boundary"))
    assert tab.page.title() == tab.page.inner_text("h1") == title
    assert all(name in tab.page.text_content("#examples") for name in names)
    assert tab.page.locator("script").count() == 2
    assert not tab.page.locator("img, [onfocus]").count()
    assert chalknet.load(tab.download_network(tab.path.with_suffix(".json"))) == network


def test_the_page_runs_in_a_notebook_iframe(open_page, tmp_path):
    notebook_frame = create_seeded_network("1-1").replace(title='a "b" <c>').page(sections="worked")
    (path := tmp_path / "notebook.html").write_text(
        '<meta charset="utf-8"><link rel="icon" href="data:,">' + notebook_frame._repr_html_(),
        "utf-8",
    )
    frame = open_page(path).page.frame_locator("iframe")
    frame.locator('input[data-e="x:1@1"]').fill("0.625")
    assert "0.625" in frame.locator("#worked").text_content()
