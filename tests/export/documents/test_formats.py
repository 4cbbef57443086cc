"""User text, fonts, labels and template overrides in each document format."""

import html
import re
import subprocess
import zipfile
from xml.etree import ElementTree

import pytest
import typst
from markdown_it import MarkdownIt
from support.dense_networks import create_seeded_network
from support.external_tools import (
    HOST_DOCUMENT,
    compile_tex,
    extract_pdf_text,
    read_pdf_pages,
    require_dependency,
    require_executable,
)

import chalknet
from chalknet import ChalknetError
from chalknet.typesetting.printers.latex_escaping import PDFLATEX_CHARACTER_PATTERN

pytestmark = pytest.mark.usefixtures("without_readback")

MARKUP_NAMES = [
    "a_b 5% & #1",
    r"\input{x}",
    "<script>",
    "$",
    "medical",
    "größe",
    "[x] *y* `z` ~^|",
    '#panic("no") // @a',
    "- 1. a--b $c$",
]
CYRILLIC_NAME = "возраст"


def create_named_network(names=MARKUP_NAMES):
    return create_seeded_network(
        f"{len(names)}-2", inputs=names, title=" ".join(names), description=names[-1]
    )


def assert_names_appear(text, names):
    compact_text = re.sub(r"[\s\u200b]", "", text)
    for name in names:  # In the title and in the legend.
        assert compact_text.count(name.replace(" ", "")) >= 2, name


@pytest.mark.parametrize("layout", ["article", "slides"])
def test_names_stay_text_in_latex(layout, tmp_path):
    create_named_network().write(tmp_path / "notes.tex", layout=layout, sections="network,legend")
    assert_names_appear(extract_pdf_text(compile_tex(tmp_path / "notes.tex")), MARKUP_NAMES)


@pytest.mark.parametrize("layout", ["article", "slides"])
def test_names_stay_text_in_typst(layout, tmp_path):
    create_named_network([CYRILLIC_NAME, *MARKUP_NAMES]).write(
        tmp_path / "notes.pdf", layout=layout, sections="network,legend"
    )
    assert_names_appear(extract_pdf_text(tmp_path / "notes.pdf"), [CYRILLIC_NAME, *MARKUP_NAMES])


def strip_tags(page):
    assert "<script" not in page
    return html.unescape(re.sub(r"<[^>]*>", "", page))


def test_names_stay_text_in_html_markdown_word_and_svg(tmp_path):
    names = [CYRILLIC_NAME, *MARKUP_NAMES]
    paths = [tmp_path / f"notes.{suffix}" for suffix in ("html", "md", "docx", "svg")]
    create_named_network(names).write(*paths, plain=True, sections="network,legend")
    page, markdown, svg = (paths[index].read_text("utf-8") for index in (0, 1, 3))
    assert_names_appear(strip_tags(page), names)
    assert_names_appear(
        strip_tags(MarkdownIt("gfm-like", {"linkify": False}).render(markdown)), names
    )
    assert_names_appear(
        strip_tags(zipfile.ZipFile(paths[2]).read("word/document.xml").decode()), names
    )
    assert {CYRILLIC_NAME, MARKUP_NAMES[0], MARKUP_NAMES[1]} <= {
        element.text for element in ElementTree.fromstring(svg).iter()
    }


def test_pdflatex_sets_every_character_that_escaping_accepts(tmp_path):
    allowed = [
        chr(code) for code in range(33, 0x2200) if re.match(PDFLATEX_CHARACTER_PATTERN, chr(code))
    ]
    text = " ".join([*allowed, *"αβΔΩ≤≥≈≠→∞√₂⁴−"])
    chalknet.load("1-1").replace(description=text).write(tmp_path / "n.tex", sections="network")
    assert "Ž" in extract_pdf_text(compile_tex(tmp_path / "n.tex"))


def test_a_missing_glyph_is_an_error_that_names_the_fix(tmp_path, monkeypatch):
    compile_with_warnings = typst.compile_with_warnings

    def compile_without_system_fonts(source, **settings):
        return compile_with_warnings(source, **settings | {"ignore_system_fonts": True})

    monkeypatch.setattr(typst, "compile_with_warnings", compile_without_system_fonts)
    with pytest.raises(ChalknetError, match=r"can't set 'в'.*\.pdf.*--font"):
        create_named_network([CYRILLIC_NAME]).write(tmp_path / "notes.tex", sections="legend")
    with pytest.raises(ChalknetError, match=r"no installed font can set.*Noto"):
        create_named_network(["年齢"]).write(tmp_path / "notes.pdf", sections="legend")
    assert list(tmp_path.iterdir()) == []


def test_the_font_option_supplies_missing_glyphs(tmp_path):
    fonts = subprocess.run([require_executable("fc-list")], capture_output=True, text=True).stdout
    require_dependency("the font DejaVu Serif", "DejaVu Serif" in fonts)
    create_named_network([CYRILLIC_NAME]).write(
        tmp_path / "notes.tex", font="DejaVu Serif", sections="network,legend"
    )
    assert_names_appear(
        extract_pdf_text(compile_tex(tmp_path / "notes.tex", "lualatex")), [CYRILLIC_NAME]
    )


def test_word_gets_native_equations(tmp_path):
    create_seeded_network("3-12-2", "elu,softmax", 2).write(
        tmp_path / "n.docx", backward=True, notation="theta", compare="goodfellow"
    )
    archive = zipfile.ZipFile(tmp_path / "n.docx")
    body = archive.read("word/document.xml").decode()
    assert body.count("<m:oMathPara>") > 50 and "\\" not in body
    assert sum(name.endswith(".png") for name in archive.namelist()) >= 3


def test_a_fragment_names_its_packages_and_has_stable_labels(tmp_path):
    for shape, prefix in (("2-2", "one"), ("5-9-3", "two")):
        options = {"layout": "fragment", "prefix": prefix, "sections": "network,stack,layer"}
        chalknet.load(shape).write(tmp_path / f"{prefix}.tex", **options)
    assert r"%   \usepackage{amsmath,array,booktabs,tikz}" in (tmp_path / "one.tex").read_text(
        "utf-8"
    )
    (tmp_path / "main.tex").write_text(HOST_DOCUMENT % r"\input{one}\input{two}")
    compile_tex(tmp_path / "main.tex")
    labels = re.findall(r"newlabel\{(.*?)\}", (tmp_path / "main.aux").read_text())
    assert {"one:layer:1", "two:layer:1", "two:stack:1"} <= set(labels)
    assert len(labels) == len(set(labels))


def test_slides_reveal_their_steps(tmp_path):
    chalknet.load("2-2-1").write(tmp_path / "slides.tex", layout="slides", sections="neurons,stack")
    frames = (tmp_path / "slides.tex").read_text("utf-8").count(r"\begin{frame}")
    assert len(read_pdf_pages(compile_tex(tmp_path / "slides.tex"))) > 1.5 * frames


def test_a_course_keeps_its_preamble_and_language(tmp_path):
    (tmp_path / "preamble.tex.j2").write_text(r"\usepackage{course} % \frac{{a}}{b} {#1}")
    (tmp_path / "wording.toml").write_text(
        '[stack]\ntitle = "Stapeln"\ntext = "Je eine {line} von {W}."'
    )
    text = chalknet.load("2-2").notes(templates=tmp_path, layout="article").latex()
    assert r"\usepackage{course} % \frac{{a}}{b} {#1}" in text
    assert "Stapeln.}\nJe eine row von $W^{[1]}$." in text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("wording.toml", '[stack]\ntitel = "x"', "Did you mean 'stack.title'"),
        ("wording.toml", '[stack]\ntext = "{nope}"', "has no placeholder"),
        ("fragment.tex.j2", "<< nope >>", "'nope' is undefined"),
        ("fragment.tex.j2", "\n<% if %>", "line 2"),
    ],
)
def test_a_template_error_names_its_cause(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(ChalknetError, match=message):
        chalknet.load("2-2").notes(templates=tmp_path).latex()
