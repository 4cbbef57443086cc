"""The notes of networks that branch, join, share parameters, or have several inputs or outputs."""

import re

import pytest
import sympy
from support import latex_evaluator
from support.rendered_notes import list_section_names, list_statements, render_latex

import chalknet
from chalknet import Add, Concat, Dense, Multiply, Network, Residual, StopGradient, Tied
from chalknet.figures.shapes import Circle, Label, Polyline
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.forward.overview import build_network_figure
from chalknet.lessons.lesson import Lesson

GATED = Network(
    {"u": 2, "v": 3},
    [
        Dense(2, "tanh", name="h", inputs=["u"]),
        Dense(2, "sigmoid", name="g", inputs=["v"]),
        Multiply(name="m", inputs=["h", "g"]),
        Tied("h", name="again"),
        Add(name="s", inputs=["m", "again"]),
        Concat(inputs=["g", "s"]),
        Dense(1, "sigmoid", name="out"),
    ],
    output_layers=["h", "out"],
    loss_weights={"h": 0.25},
)
TWO_HEADS = Network(
    2,
    [
        Dense(2, "tanh", name="h"),
        Dense(2, "softmax", name="p"),
        Dense(1, "identity", name="q", inputs=["h"]),
    ],
    output_layers=["p", "q"],
    loss_weights={"q": 2},
)
DETACHED = Network(2, [Dense(2, "tanh"), StopGradient(), Dense(1)])
PROJECTED = Network(
    2,
    [
        Dense(3, "relu", name="f"),
        Dense(3, "identity", name="p", inputs=["x"]),
        Add(inputs=["f", "p"]),
    ],
)
REPEATED = Network(2, [Dense(2, "tanh", name="f"), *[Tied("f")] * 3])


def draw_network(net, **options):
    return build_network_figure(Lesson(net.model, NotesOptions.from_mapping(options))).drawing


def list_texts(drawing):
    return [s.content for s in drawing.shapes if isinstance(s, Label) and type(s.content) is str]


@pytest.mark.parametrize(
    ("net", "section", "formula"),
    [
        (GATED, "layers", "z^{[4]}=W^{[1]}a^{[3]}+b^{[1]}"),
        (GATED, "general", "z^{[l]}=W^{[l]}a^{[p]}+b^{[l]}"),
        (GATED, "composition", r"\mathrm{layer}_{5}(a^{[3]},\mathrm{layer}_{1}(a^{[3]}))"),
        (GATED, "parameters", "=6+8+5=19"),
        (GATED, "merge-gradients", r"dx=da\qquaddu=da"),
        (GATED, "merge-gradients", r"dx=da\odotu\qquaddu=da\odotx"),
        (GATED, "merge-gradients", r"dx=(da)_{1{:}2}\qquaddu=(da)_{3{:}4}"),
        (
            GATED,
            "forks",
            r"dz^{[4]}}_{\text{fromlayer4}}}+{\underbrace{da^{[5]}}_{\text{fromlayer5}}",
        ),
        (GATED, "tied-gradients", r"u^{\top}}_{\text{fromlayer1}}}+{\underbrace{dz^{[4]}(a^{[3]})"),
        (GATED, "residual", r"=I+\frac{\partiala^{[5]}}{\partialz^{[4]}}W^{[1]}"),
        (TWO_HEADS, "loss", "L=L^{[2]}+2L^{[3]}"),
        (TWO_HEADS, "output-delta", "dz^{[2]}=a^{[2]}-y^{[2]}"),
        (TWO_HEADS, "jacobian", r"\frac{\partiala^{[3]}}{\partialx}="),
        (
            PROJECTED,
            "residual",
            r"\underbrace{\frac{\partiala^{[2]}}{\partialx}}_{\text{shortcut}}",
        ),
    ],
)
def test_the_formulas_follow_the_graph(net, section, formula):
    assert formula in "".join(list_statements(net, section))


@pytest.mark.parametrize(
    ("net", "section", "claim"),
    [
        (TWO_HEADS, "general", "layer before"),
        (TWO_HEADS, "legend", "from unit"),
        (TWO_HEADS, "delta", "through every unit of layer"),
        (TWO_HEADS, "transpose", "every hidden layer"),
        (REPEATED, "layers", "are alike"),
        (REPEATED, "transpose", "every hidden layer"),
    ],
)
def test_no_rule_of_a_chain_is_claimed_for_a_graph(net, section, claim):
    assert claim not in " ".join(render_latex(net, section).split())


def test_only_connected_layers_collapse():
    assert "collapse" not in list_section_names(PROJECTED)


def test_the_terms_of_a_loss_have_symbols_of_their_own_beside_an_example_subscript():
    statements = list_statements(TWO_HEADS, "loss", notation="bishop")
    assert "E_{n}=E^{(2)}_{n}+2E^{(3)}_{n}" in statements


def test_a_stop_gradient_names_the_layers_that_it_cuts_off():
    assert "No other path leads from layer 1 " in render_latex(DETACHED, "stop-gradient")
    assert "jacobian" not in list_section_names(DETACHED, backward=True)


def test_every_worked_line_of_a_graph_is_true():
    net = GATED.initialized(0).with_examples(([1, -0.5], [1, 2, -1]), ([1, 0], [1]))
    symbol_values = latex_evaluator.map_parameter_symbols(net)
    symbol_values["\\alpha"] = latex_evaluator.mp.mpf("0.1")
    text = render_latex(net, "training")
    false_statements, relation_count = latex_evaluator.find_false_statements(text, symbol_values)
    assert false_statements == []
    assert relation_count > 100


def test_the_closed_form_of_a_concatenation_takes_each_entry_from_one_operand():
    layers = [Dense(1, "sigmoid", name="h"), Concat(inputs=["x", "h"])]
    first, second = Network(1, layers).forward().closed_form().sympy
    values = dict.fromkeys(second.rhs.free_symbols, 1)
    assert first.rhs.subs(values) == 1
    assert float(second.rhs.subs(values)) == pytest.approx(float(1 / (1 + sympy.exp(-2))))


def test_each_output_has_jacobian_symbols_of_its_own():
    symbols = [equation.lhs for equation in TWO_HEADS.forward().jacobian().neurons().sympy]
    assert len(set(symbols)) == len(symbols)


def test_the_worked_jacobian_of_a_concatenation_has_the_columns_of_the_identity():
    layers = [Dense(1, name="h", inputs=["v"]), Concat(inputs=["h", "u"])]
    net = Network({"u": 1, "v": 1}, layers).initialized(0).with_examples(([1], [2]))
    worked = "".join(list_statements(net, "jacobian")).replace("&", "")
    assert re.search(r"\\partiala\^\{\[2\]\}_\{2\}\}\{\\partialu_\{1\}\}=(\[[^\]]*\]=)?1", worked)


def test_the_general_backward_rule_refuses_tied_layers():
    with pytest.raises(chalknet.ChalknetError, match="only for a chain"):
        REPEATED.backward().general()


@pytest.mark.parametrize(
    ("layout", "width", "height"), [("article", 472, 442), ("slides", 409, 172)]
)
def test_the_diagram_names_layers_and_ties_and_fits_the_page(layout, width, height):
    drawing = draw_network(GATED, layout=layout)
    assert {"h", "g", "again", "tied to h", "concat"} <= set(list_texts(drawing))
    assert sum(isinstance(shape, Circle) for shape in drawing.shapes) == 2
    assert drawing.width <= width and drawing.height <= height


def test_the_diagram_of_a_deep_graph_elides_its_middle_and_stays_legible():
    drawing = draw_network(Network(2, [Dense(2), Residual()] * 40), layout="slides")
    assert any(text.startswith("layers ") for text in list_texts(drawing))
    assert min(shape.font_size for shape in drawing.shapes if isinstance(shape, Label)) > 5


def test_a_residual_network_has_a_unit_diagram_with_an_arc_over_the_skipped_layers():
    drawing = draw_network(Network(2, [Dense(2), Dense(3), Dense(2), Residual(2)]))
    units = [shape for shape in drawing.shapes if isinstance(shape, Circle)]
    (arc,) = (s for s in drawing.shapes if isinstance(s, Polyline) and len(s.points) > 2)
    ends = [
        min(units, key=lambda unit: abs(complex(*unit.centre) - complex(*point)))
        for point in (arc.points[0], arc.points[-1])
    ]
    assert [unit.entry.tensor.id for unit in ends] == ["a1", "a4"]
    assert min(y for _, y in arc.points) < min(unit.centre[1] - unit.radius for unit in units)
