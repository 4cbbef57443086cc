"""The notes on a circuit."""

import re

import pytest

import chalknet
from chalknet.figures.shapes import Label, is_overlapping
from chalknet.lessons.document.blocks import Figure
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.section_registry import build_section_blocks
from chalknet.typesetting.printers.latex import LatexPrinter

NEURON = "f = 1 / (1 + exp(-(w0 * x0 + w1 * x1 + w2)))"
NEURON_VALUES = {"w0": 2, "w1": -3, "w2": -3, "x0": -1, "x1": -2}


def render_compactly(text, values, **options):
    latex = chalknet.load(text, values=values).notes(backward=True, **options).latex()
    return re.sub(r"\\[,;]|[\s&{}]", "", latex)


def draw_circuit(text, values, layout="article"):
    model = chalknet.load(text, values=values).model
    lesson = Lesson(model, NotesOptions(backward=True, layout=layout))
    blocks = build_section_blocks(lesson, "circuit")
    return lesson, [block.drawing for block in blocks if isinstance(block, Figure)]


def test_each_gate_multiplies_the_upstream_gradient_by_its_local_derivative():
    notes = render_compactly("f = (x + y) * z", {"x": -2, "y": 5, "z": -4})
    assert r"f=q\cdotz=3\cdot(-4)=-12" in notes
    assert r"\frac\partialf\partialq\cdot\frac\partialq\partialx=(-4)\cdot1=-4" in notes


def test_the_gradients_of_branches_add_up():
    assert "=3+3=6" in render_compactly("f = x * x", {"x": 3})


def test_the_sigmoid_neuron_ends_with_correctly_rounded_gradients():
    # σ′(1) = 0.19661, times x₁ = −2 and times w₁ = −3.
    notes = render_compactly(NEURON, NEURON_VALUES, sections=["input-gradients"])
    assert r"\partialw_1\approx-0.393" in notes
    assert r"\partialx_1\approx-0.590" in notes


def test_a_tie_is_pointed_out():
    assert "convention" in render_compactly("f = max(x, y)", {"x": 1, "y": 1})
    assert "convention" not in render_compactly("f = max(x, y)", {"x": 1, "y": 2})


def test_a_large_graph_has_its_gradient_without_a_circuit():
    notes = render_compactly("L = sum[i](x[i]^2)", {"x": list(range(1, 121))})
    assert "notdrawn" in notes
    assert r"\partialx_120=240" in notes


def test_values_are_above_their_wires_and_gradients_below():
    _, (drawing,) = draw_circuit("f = x * y", {"x": 2, "y": 7})
    labels = [shape for shape in drawing.shapes if isinstance(shape, Label)]
    rows = {}
    for label in sorted(labels, key=lambda label: label.position):
        rows.setdefault(label.position[0], []).append(LatexPrinter().render_box(label.content))
    assert ["2", "7", "7", "2"] in rows.values()
    assert ["14", "1"] in rows.values()


@pytest.mark.parametrize("layout", ["article", "two-column", "slides"])
def test_a_long_circuit_is_split_to_fit_the_page(layout):
    text = "f = " + " + ".join(f"tanh({k} * x - y) / (y + {k})" for k in range(1, 5))
    lesson, drawings = draw_circuit(text, {"x": 0.5, "y": 2}, layout)
    assert len(drawings) > 1
    for drawing in drawings:
        assert drawing.width <= lesson.page.width + 0.01
        assert drawing.height <= lesson.page.height
        bounds = [shape.bounds for shape in drawing.shapes if isinstance(shape, Label)]
        centres = [((a + c) / 2, (b + d) / 2) * 2 for a, b, c, d in bounds]
        assert all(sum(is_overlapping(c, other) for other in bounds) == 1 for c in centres)
