"""Faults are planted in the printer, where only reading the LaTeX back can see them."""

from pathlib import Path

import pytest
from support.rendered_notes import render_latex

import chalknet
from chalknet.errors import CheckFailed
from chalknet.export.documents.document import Document
from chalknet.export.documents.tex import render_tex_document
from chalknet.model.layers.equations import EquationLayer
from chalknet.typesetting.layout import boxes
from chalknet.typesetting.printers.latex import LatexPrinter
from chalknet.typesetting.writers import array_writer

EXAMPLES = Path(__file__).parents[3] / "examples"


def build_readback(source, **options):
    net = chalknet.load(EXAMPLES / source if source.endswith(".toml") else source)
    return Document(net._create_lesson(options)).readback


def replace_in_latex(monkeypatch, old, new):
    render_cells = LatexPrinter.render_cells
    monkeypatch.setattr(
        LatexPrinter, "render_cells", lambda *args: render_cells(*args).replace(old, new)
    )


def drop_transposes(monkeypatch):
    monkeypatch.setattr(array_writer, "_transpose_fragment", lambda fragment: fragment)


def print_division(monkeypatch):
    replace_in_latex(monkeypatch, r"\odot", r"\oslash")


def lose_minus_signs(monkeypatch):
    render_box = LatexPrinter.render_box
    monkeypatch.setattr(
        LatexPrinter,
        "render_box",
        lambda printer, box: render_box(printer, boxes.PLUS if box == boxes.MINUS else box),
    )


@pytest.mark.parametrize("plant_fault", [drop_transposes, print_division, lose_minus_signs])
def test_a_printer_fault_fails_the_check_and_stops_the_notes(plant_fault, monkeypatch, tmp_path):
    # With equal sizes, a lost transpose leaves a valid product.
    net = chalknet.load("2-2-2")
    plant_fault(monkeypatch)
    assert [c.subject for c in net.check().failures] == [
        "the formulas of the notes, read back from their LaTeX"
    ]
    with pytest.raises(CheckFailed, match="read back from their LaTeX"):
        net.write(tmp_path / "notes.tex", backward=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "section", "old", "new"),
    [
        ("exam-score.toml", "worked", "0.214", "0.215"),
        ("exam-score.toml", "worked", r"\approx", "="),
        ("exam-score.toml", "matrices", "{-0.4}", "{0.4}"),
        ("3-4-2", "neurons", "_{21}", "_{12}"),
        ("3-4-2", "sum", "^{3}", "^{2}"),
        ("3-4-2", "stack", r"4 \times 3", r"3 \times 4"),
        ("3-4-2", "general", "a^{[l-1]}_{j}", "a^{[l-1]}_{i}"),
        ("3-4-2", "batch-gradients", r"\frac{1}{m}", ""),
        ("3-4-2", "chain", r"\sigma'", r"\sigma"),
        ("784-128-10", "neuron", "b^{[1]}_{1}", "b^{[1]}_{2}"),
        ("784-128-10", "sum", "784", "783"),
        ("n-h-k", "layer", " + ", " - "),
        ("edge-detector.toml", "flip", r"\mathrm{flip}", ""),
        ("edge-detector.toml", "flip", r"\mathrm{pad}_{1}", r"\mathrm{pad}_{2}"),
        ("edge-detector.toml", "pooling", "r+u-1", "r+u"),
        ("gomez-lstm.toml", "recurrence", "c_{t-1}", "c_{t}"),
        ("three-tokens.toml", "attention", r"K^{\top}", "K"),
        ("equations/gated-unit.toml", "matrix-form", r"\odot", "+"),
        ("f = (x + y) * z", "input-gradients", "x + y", "x - y"),
    ],
)
def test_a_changed_formula_is_false(source, section, old, new, monkeypatch):
    assert build_readback(source, sections=[section]).verified_count
    replace_in_latex(monkeypatch, old, new)
    with pytest.raises(CheckFailed, match=f"in the section {section}, "):
        build_readback(source, sections=[section])


@pytest.mark.parametrize("notation", ["theta", "nielsen", "bishop", "d2l", "prince"])
def test_every_formula_of_a_dense_network_is_read_back(notation):
    readback = build_readback("2-3-2", notation=notation, backward=True)
    assert readback.verified_count == len(readback.outcomes) > 50


def test_a_step_number_is_not_refuted_at_shortened_sizes():
    net = chalknet.Network([40, 2], [chalknet.RNN(64)])
    readback = Document(net._create_lesson({"sections": "unrolled"})).readback
    statuses = {outcome.status for _, outcome in readback.outcomes if "{39}" in outcome.latex}
    assert statuses == {"correct"}


def render_article(net):
    return render_tex_document(Document(net._create_lesson({"sections": "layer"})))


def test_the_footer_counts_an_unknown_construct_as_not_read_back(monkeypatch):
    net = chalknet.load("2-2-1")
    assert "read 2 of the 2 displayed formulas" in render_article(net)
    replace_in_latex(monkeypatch, r"\sigma", r"\unknown")
    assert "read 1 of the 2 displayed formulas" in render_article(net)


def test_an_unrolled_typed_sum_keeps_equal_terms():
    layer = EquationLayer(equations="a[t] = x[t] * t / (t + 1)")
    assert "1 + 1" in render_latex(chalknet.Network(3, [layer]), "entries")
