"""After an edit, the page equals the notes that Python prints for the downloaded network."""

import re
from fractions import Fraction

import numpy as np
import pytest
from support.browser import extract_section_texts
from support.dense_networks import create_seeded_network
from support.external_tools import EXAMPLES_DIRECTORY

import chalknet
from chalknet import Dense, Network, Scaling
from chalknet.export.documents import html
from chalknet.export.documents.document import Document
from chalknet.export.documents.html import HtmlRenderer
from chalknet.lessons.document.page_geometry import PAGE_GEOMETRIES

pytestmark = pytest.mark.usefixtures("skip_check", "without_readback", "shared_font")

FORWARD_SECTIONS = ("worked", "matrices", "examples")
ALL_SECTIONS = (*FORWARD_SECTIONS, "training", "jacobian")


def load_example(name):
    return chalknet.load(EXAMPLES_DIRECTORY / f"{name}.toml")


def render_expected_texts(network, **options):
    return extract_section_texts(
        Document(network._create_lesson(options)).render_template(
            "sections.html.j2", HtmlRenderer()
        )
    )


def load_edited_network(tab):
    return chalknet.load(tab.download_network(tab.path.with_suffix(".json")))


@pytest.fixture(scope="module")
def shared_font():
    """Subset the font once instead of for each page: these tests read text, not glyphs."""
    font = html._encode_font_subset(set("0123456789"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(html, "_encode_font_subset", lambda characters: font)
        yield


@pytest.fixture
def unbounded_page(monkeypatch):
    """Disable line breaking, which on the page depends on the values before the edit."""
    monkeypatch.setitem(
        PAGE_GEOMETRIES, "article", PAGE_GEOMETRIES["article"]._replace(width=1e4, height=1e4)
    )


def normalize_texts(texts):
    """Next to a symbol, Python prints − 0.4 a where the page keeps + (−0.4) ⋅ a."""
    is_exact = any("Rationalvaluesareexact" in text for text in texts.values())
    return {name: re.sub(r"[⋅()+]", "", text) if is_exact else text for name, text in texts.items()}


#: A network, its options, rounds of edits, and text that appears only after those edits.
CASES = {
    "signs and fractions": (
        lambda: load_example("exam-score"),
        {"sections": ALL_SECTIONS},
        [{"w1:1,2": "1/3", "b1:2": "0.5", "x:1@1": "-2.25"}, {"w2:1,1": "1e-7", "b2:1": "0"}],
        "×",
    ),
    "saturation": (
        lambda: load_example("logistic"),
        {"sections": ALL_SECTIONS, "notation": "theta"},
        [{"w1:1,1": "40"}, {"w1:1,1": "-300"}],
        "Rationalvaluesareexact",
    ),
    "classes in a batch": (
        lambda: load_example("houses"),
        {"sections": ALL_SECTIONS[:4], "notation": "d2l"},
        [{"b2:1": "9"}, {"b2:1": "-9", "x:2@1": "0"}],
        "oneexamplewrong",
    ),
    "a non-differentiable point": (
        lambda: create_seeded_network(
            "2-2-1", "relu,identity", loss="absolute_error", weight_decay=0.01
        ),
        {"sections": ALL_SECTIONS, "notation": "prince"},
        [
            {"w1:1,1": "0", "w1:1,2": "0", "b1:1": "0"},
            {"w1:1,1": "0.1", "w1:1,2": "0.2", "b1:1": "-0.3", "x:1@1": "1", "x:2@1": "1"},
        ],
        "exactlyatapointwithnoderivative",
    ),
    "a tie at a threshold": (
        lambda: load_example("perceptron"),
        {"sections": (*FORWARD_SECTIONS, "boundary", "training")},
        [{"w1:1,1": "1/3", "w1:1,2": "2/3", "b1:1": "-1"}, {"b1:1": "-0.9"}],
        "alreadyequaltheirtargets",
    ),
    "functions, and elided examples": (
        lambda: create_seeded_network("1-2-2-1", "gelu,sin(z)+sqrt(z**2+1),softplus", 7),
        {"sections": ("examples", "training"), "digits": 5},
        [{"w1:1,1": "-7.5", "x:1@7": "0.123456789012"}],
        "−7.5",
    ),
    "the far tail of a GELU": (
        lambda: create_seeded_network("1-1", "gelu"),
        {"sections": ("worked", "jacobian")},
        [{"w1:1,1": "0.5", "x:1@1": "2", "b1:1": text} for text in ("-31", "-61", "-121.7")],
        "−3164",
    ),
    "overflowing formulas": (
        lambda: create_seeded_network("1-1-1", "log(cosh(z)),1/(1+exp(-z))"),
        {"sections": ("worked", "jacobian")},
        [{"w1:1,1": "0", "b1:1": "-800", "w2:1,1": "-1", "b2:1": "0"}],
        "799.307",
    ),
    "log-softmax": (
        lambda: create_seeded_network("1-2", "log_softmax", loss="negative_log_likelihood"),
        {"sections": ("worked", "training")},
        [{"w1:1,1": "0", "w1:2,1": "0", "b1:1": "50", "b1:2": "-50"}],
        "−100",
    ),
    "a tie in the rounding": (
        lambda: create_seeded_network("1-1", "softplus"),
        {"sections": ("worked",)},
        [{"w1:1,1": "0", "b1:1": text} for text in ("202.5765", "300.0005", "400.1235")],
        "≈202.577",
    ),
    "scalings": (
        lambda: create_seeded_network(
            "2-1",
            "identity",
            input_scaling=Scaling([1, 2], [3, 0.5]),
            output_scaling=Scaling(10, 4),
        ),
        {"sections": ALL_SECTIONS, "notation": "pytorch"},
        [{"x:2@1": "2.125"}],
        "2.125",
    ),
    "exact, with an absorbed bias": (
        lambda: create_seeded_network("2-2-2", "tanh,elu").replace(frozen=["b1"]),
        {"sections": ALL_SECTIONS, "exact": True, "notation": "theta"},
        [{"w1:2,1": "-5/7"}],
        "frac5|7|",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_edited_page_equals_what_python_prints(case, open_page, unbounded_page):
    create_network, options, rounds, new_text = CASES[case]
    tab = open_page(create_network(), **options)
    snapshots = [tab.get_section_texts()]
    assert normalize_texts(snapshots[0]) == normalize_texts(
        render_expected_texts(create_network(), **options)
    )
    for edits in rounds:
        for key, text in edits.items():
            tab.enter_value(key, text)
        snapshots.append(tab.get_section_texts())
        assert normalize_texts(snapshots[-1]) == normalize_texts(
            render_expected_texts(load_edited_network(tab), **options)
        )
    assert new_text not in str(snapshots[0]) and new_text in str(snapshots[1:])


def test_an_edit_applies_to_another_notation_with_line_breaks(open_page):
    options = {"sections": ("neurons", "worked", "training"), "digits": 6}
    tab = open_page(load_example("mazur"), compare="goodfellow", **options)
    tab.enter_value("w1:1,1", "-0.5")
    tab.page.select_option("#notation", "goodfellow")
    expected = render_expected_texts(load_edited_network(tab), notation="goodfellow", **options)
    assert tab.get_section_texts()["neurons"] == expected["neurons"]
    for name in ("worked", "training"):
        numbers = (
            re.findall(r"\d+\.\d+", texts[name]) for texts in (tab.get_section_texts(), expected)
        )
        assert sorted(next(numbers)) == sorted(next(numbers))


def test_a_gradient_step_is_the_published_one_and_reset_undoes_it(open_page):
    tab = open_page(network := load_example("mazur"), sections="worked")
    initial_texts = tab.get_section_texts()
    tab.page.click("#descend")
    parameters = load_edited_network(tab).parameters
    # From Matt Mazur's "A Step by Step Backpropagation Example".
    assert parameters["W2"][0, 0] == pytest.approx(0.35891648, abs=1e-8)
    assert "0.29837" in tab.page.inner_text("#message")
    for name, values in network.train(steps=1).network.parameters.items():
        np.testing.assert_allclose(parameters[name], values, rtol=1e-14)
    assert tab.get_section_texts() != initial_texts
    tab.page.click("#reset")
    assert tab.get_section_texts() == initial_texts and load_edited_network(tab) == network


def test_bad_input_gets_a_message_and_changes_nothing(open_page):
    network = Network(1, [Dense(1, "log(z)", [[2]], [1])]).with_examples([3])
    tab = open_page(network, sections="worked")
    initial_texts = tab.get_section_texts()
    for text, expected in [
        ("", "Type a number"),
        ("0,5", "decimal point"),
        ("1e999", "range"),
        ("1e99999999999", "range"),
        ("1/0", "divides by zero"),
        ("<b>two</b>", "“<b>two</b>” is not a number"),
        ("-1", "no real value"),
    ]:
        tab.find_input("w1:1,1").fill("")
        tab.find_input("w1:1,1").press_sequentially(text)
        tab.find_input("w1:1,1").press("Enter")
        message = tab.page.inner_text("#message")
        assert expected in message and "still uses 2." in message
        assert tab.find_input("w1:1,1").input_value() == text
        assert tab.find_input("w1:1,1").get_attribute("aria-invalid") == "true"
        assert tab.get_section_texts() == initial_texts
    tab.enter_value("w1:1,1", " 1/4 ")
    tab.find_input("b1:1").press("ArrowUp")
    assert tab.page.inner_text("#message") == ""
    layer = load_edited_network(tab).layers[0]
    assert (layer.weights[0, 0], layer.bias[(0,)]) == (Fraction(1, 4), Fraction(11, 10))


def test_edges_and_the_boundary_follow_an_edit(open_page):
    tab = open_page(load_example("perceptron"), sections="boundary")
    for key, text in {"w1:1,1": "-2", "w1:1,2": "1", "b1:1": "0.25"}.items():
        tab.enter_value(key, text)
    edges = [tab.page.locator(f'#bench g[data-e="w1:1,{n}"] > [stroke]') for n in (1, 2)]
    assert [edge.get_attribute("stroke-dasharray") for edge in edges] == ["3", "none"]
    assert [edge.get_attribute("stroke-width") for edge in edges] == ["1.65", "1.00"]
    tab.get_section_texts()
    assert "0.25" in tab.page.text_content("#boundary math[display]")
    # The markers are at (0, 0) and (1, 1), which gives the plot's scale.
    markers = tab.page.eval_on_selector_all(".points > g", "all => all.map(e => e.outerHTML)")
    origin, unit_point = (np.array(re.findall(r"[\d.]+", markers[n])[:2], float) for n in (0, 3))
    line = tab.page.get_attribute('[data-plot] > [stroke="#000"]', "d")
    points = np.array(re.findall(r"([\d.]+),([\d.]+)", line), float)
    x, y = ((points - origin) / (unit_point - origin)).T
    assert len(x) > 50 and abs(-2 * x + y + 0.25).max() < 0.003
    tab.enter_value("b1:1", "9")
    assert "sameclasseverywhere" in tab.get_section_texts()["boundary"]


def test_the_sum_of_steps_follows_an_edit(open_page):
    tab = open_page(create_seeded_network("1-2-1", "tanh,identity"), sections="steps")
    tab.enter_value("w2:1,1", "-3")
    plot = tab.page.locator("[data-plot]")
    ticks = plot.evaluate(
        """plot => [...plot.querySelectorAll("foreignObject")].map(e => [e.firstChild.className,
        e.x.baseVal.value + 50, e.y.baseVal.value + 10, +e.textContent.replace("−", "-")])"""
    )
    line = plot.locator('[stroke="#000"]').get_attribute("d")
    points = np.array(re.findall(r"([\d.]+),([\d.]+)", line), float)
    # The tick labels give the linear map from SVG coordinates to values.
    x_ticks = [(svg_x, value) for alignment, svg_x, _, value in ticks if alignment == "centre"]
    z_ticks = [(svg_y, value) for alignment, _, svg_y, value in ticks if alignment == "right"]
    x = np.polyval(np.polyfit(*np.transpose(x_ticks), 1), points[:, 0])
    z = np.polyval(np.polyfit(*np.transpose(z_ticks), 1), points[:, 1])
    np.testing.assert_allclose(z, load_edited_network(tab)(x[:, None])[:, 0], atol=0.03)


def test_values_can_be_substituted_and_an_edit_hides_static_sections(open_page):
    tab = open_page(load_example("xor-trained"), sections=("neurons", "weights"))
    assert "." not in tab.get_section_texts()["neurons"].partition("own.")[2]
    tab.page.click("#numbers")
    first = load_example("xor-trained").parameters["W1"][0, 0]
    assert f"≈−{-first:.3f}|𝑥1|" in tab.get_section_texts()["neurons"]
    assert "significantfigures" in tab.get_section_texts()["weights"]
    for key, text in {"w1:1,1": "2", "w1:1,2": "-0.5", "b1:1": "1"}.items():
        tab.enter_value(key, text)
    assert "=2|𝑥1|−0.5|𝑥2|+1|" in tab.get_section_texts()["neurons"]
    assert tab.get_section_texts()["weights"].endswith("Resettoseeitagain.")


@pytest.mark.parametrize(
    ("create_network", "reason"),
    [
        (lambda: chalknet.load("784-128-10"), "too large to edit"),
        (lambda: chalknet.load("3-4-2"), "--seed"),
        (lambda: create_seeded_network("1-1", examples=17), "17 examples"),
        (lambda: create_seeded_network("1-1", "atan(z)"), "atan"),
    ],
)
def test_a_read_only_page_gives_the_reason_and_still_highlights(create_network, reason, open_page):
    tab = open_page(create_network(), sections="stack")
    assert reason in tab.page.inner_text("#fixed") and not tab.page.locator("input").count()
    tab.page.hover('#stack [data-e="z1:1"]')
    assert {"w1:1,1", "x:1", "b1:1"} <= tab.get_entry_keys("#stack .made")


def test_a_read_only_page_substitutes_values_with_the_correct_relation(open_page):
    weights = [[0.5] * 7, [0.1234567890123] * 7]
    tab = open_page(Network(7, [Dense(2, "tanh", weights, [-1, 2])]), sections="neurons")
    tab.page.click("#numbers")
    text = tab.get_section_texts()["neurons"]
    assert "]=0.5|𝑥1|+" in text and "⋯+0.5|𝑥7|−1|" in text and "]≈0.123|𝑥1|+" in text
