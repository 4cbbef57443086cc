"""Reading Markdown, Quarto and Jupyter documents."""

import json

import pytest

from chalknet.errors import ChalknetError
from chalknet.parsing.documents.reader import read_document


@pytest.fixture
def read_file(tmp_path):
    def read_items(text, name="notes.md"):
        (tmp_path / name).write_text(text)
        return read_document(tmp_path / name).items

    return read_items


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("So $a = b$.", 1),
        ("So $ a = b $.", 1),
        ("So $`a = b`$.", 1),
        (r"So \(a = b\).", 1),
        (r"So \\(a = b\\).", 1),
        ("So\n\\[\na = b\n\\]", 3),
        ("$$\na = b\n$$ {#eq-first}", 2),
        ("$$\n\na = b\n\n$$", 3),
        ("$$\na\n=\n    b\n$$", 2),
        ("> $$\n> a\n> = b\n> $$", 2),
        ("1. Item\n\n    $$a = b$$", 3),
        ("```math\na = b\n```", 2),
        ("~~~{math}\n:label: first\n\na = b\n~~~", 4),
        ("```{=latex}\n\\begin{equation}\na = b\n\\end{equation}\n```", 3),
        ("\\begin{align*}\na = b\n\\end{align*}", 2),
        ("<center>\n$a = b$\n</center>", 2),
        ("It costs $5 + tax = $6, so $a = b$.", 1),
        ("It costs 5$ + tax = 6$, so $a = b$.", 1),
        ("It costs $5, so $a = b$, or \\$x = 0\\$.", 1),
        ("Run `echo $x = 0$` or ``$x`=0$``, and $a = b$.", 1),
        ("```{python}\n$x = 0$\n```\n\n    $x = 0$\n\n<!-- $x = 0$ -->\n$a = b$", 8),
    ],
)
def test_only_the_formula_is_found(read_file, text, line):
    assert [(item.location.line, item.latex) for item in read_file(text)] == [(line, "a = b")]


def test_an_unclosed_display_does_not_invert_the_later_ones(read_file):
    first, second = read_file("$$\na = b\n\nThen we have\n\n$$\nc = d\n$$")
    assert "not closed" in first.error
    assert (second.location.line, second.latex, second.error) == (7, "c = d", "")


def test_macros_apply_to_later_formulas_and_come_from_included_files(read_file, tmp_path):
    (tmp_path / "_macros.qmd").write_text("::: {.hidden}\n$$\n\\def\\W{W^T}\n$$\n:::")
    text = "{{< include _macros.qmd >}}\n\n\\newcommand{\\b}[1]{b_#1}\n\n$\\W = \\b2$"
    (item,) = read_file(text, "notes.qmd")
    assert item.text == "W^T = b_2"


def test_a_directive_is_an_html_comment_outside_code(read_file):
    (item,) = read_file("`<!-- chalknet: off -->`\n<!-- chalknet: notation d2l -->")
    assert (item.location.line, item.settings) == (2, {"notation": "d2l"})


def test_a_notebook_reports_the_files_line_and_the_cell(read_file):
    cells = [
        {"cell_type": "markdown", "source": "$\\def\\W{W}$"},
        {"cell_type": "code", "source": ["# $x = 0$"], "outputs": []},
        {"cell_type": "markdown", "source": ["Text\n", "$$\n", "\\W = b\n", "$$"]},
        {"cell_type": "markdown", "source": []},
    ]
    text = json.dumps({"cells": cells}, indent=1)
    (item,) = read_file(text, "notes.ipynb")
    assert (item.location.cell, item.text) == (3, "W = b")
    assert "W = b" in text.splitlines()[item.location.line - 1]


@pytest.mark.parametrize(
    "text", ["", "[]", '{"cells": [1]}', '{"cells": [{"cell_type": "markdown", "source": 1}]}']
)
def test_a_malformed_notebook_is_an_error(read_file, text):
    with pytest.raises(ChalknetError, match=r"notes\.ipynb: .* Jupyter"):
        read_file(text, "notes.ipynb")
