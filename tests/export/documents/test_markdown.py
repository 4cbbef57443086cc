"""Markdown formulas, through a CommonMark parser and through pandoc."""

import html
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pypandoc
import pytest
from markdown_it import MarkdownIt
from support.dense_networks import create_seeded_network
from support.external_tools import EXAMPLES_DIRECTORY

import chalknet
from chalknet.export.documents.document import Document
from chalknet.export.documents.markdown import render_markdown_files, render_notebook_markdown

FORMULA = re.compile(r"\$\$.*?\$\$|\$.*?\$", re.S)
REJECTED_COMMAND = re.compile(r"@\{|\\(operatorname|bm|label|textcolor|mspace)\b")


def render_markdown(network, **options):
    path = Path("notes.md")
    return render_markdown_files(Document(network._create_lesson(options)), path)[path].decode()


def find_changed_formulas(source):
    """GitHub parses the Markdown first, and then looks for formulas within single text nodes."""
    texts = []
    for token in MarkdownIt("commonmark").parse(source):
        replacements = {"softbreak": "\n"}
        texts += [
            child.content if child.type == "text" else replacements.get(child.type, "\0")
            for child in token.children or ()
        ]
    parsed = "".join(texts)
    # A row break and a control space are read as a row break and a space.
    expected = [formula.replace("\\\\\\ ", "\\\\ ") for formula in FORMULA.findall(source)]
    return [formula for formula in expected if formula not in parsed]


def convert_with_pandoc(source):
    command = [pypandoc.get_pandoc_path(), "--from=markdown", "--to=html", "--mathml"]
    return subprocess.run(command, input=source, capture_output=True, encoding="utf-8", check=True)


@pytest.fixture(scope="module")
def source():
    attention = chalknet.load(EXAMPLES_DIRECTORY / "three-tokens.toml")
    wide = create_seeded_network("1-11", "elu")
    return "\n\n".join(
        [
            render_markdown(chalknet.load("3-4-2"), sections="stack,batch,batch-gradients"),
            render_markdown(wide, sections="matrices,activations", full=True, notation="d2l"),
            render_notebook_markdown(
                Document(attention._create_lesson({"sections": "worked,attention"}))
            ),
        ]
    )


def test_commonmark_leaves_every_formula_intact(source):
    assert "[1] (i)" in source and r"\begin{array}" in source and r"\begin{cases}" in source
    assert find_changed_formulas(source) == []


@pytest.mark.parametrize("formula", ["z^{[1](i)}", r"a \\ b", r"a\,b", "a^{1}_{i} b^{1}_{j}"])
def test_a_formula_that_commonmark_changes_is_detected(formula):
    assert find_changed_formulas(f"$$\n{formula}\n$$")


def test_pandoc_converts_every_formula(source):
    result = convert_with_pandoc(source)
    assert result.stderr == ""
    assert result.stdout.count("<math ") == len(FORMULA.findall(source))


def test_written_notes_keep_their_formulas_and_link_their_figures(tmp_path):
    path = tmp_path / "my notes.md"
    create_seeded_network("3-12-2", "relu,softmax", 2).write(path, backward=True, notation="prince")
    source = path.read_text("utf-8")
    rendered = html.unescape(MarkdownIt("gfm-like", {"linkify": False}).render(source))
    formulas = [formula.replace("\\\\\\ ", "\\\\ ") for formula in FORMULA.findall(source)]
    assert len(formulas) > 100
    assert [formula for formula in formulas if formula not in rendered] == []
    assert not REJECTED_COMMAND.search(source)
    urls = re.findall(r"!\[.*\]\((.*)\)", source)
    assert urls
    for url in urls:
        ElementTree.parse(tmp_path / url.replace("%20", " "))


def test_no_command_is_one_that_katex_or_github_rejects(source):
    assert not REJECTED_COMMAND.search(source)
