"""The lessons on convolution, recurrence and attention, parsed from their LaTeX."""

import re

import numpy as np
import pytest
import sympy
from support import latex_array_evaluator, latex_evaluator, layer_families
from support.external_tools import EXAMPLES_DIRECTORY
from support.rendered_notes import render_latex, render_lesson_latex

import chalknet as cn
from chalknet import Network
from chalknet.export.page import page_builder


def strip_spacing(text):
    return re.sub(r"\\[bB]igg?[lr]|\\,|\\quad|&|\s|\{\}", "", text)


CONVOLUTION = Network([2, 6, 6], [cn.Conv2D(3, 3, "relu")])
STRIDED = Network([1, 7, 7], [cn.Conv2D(1, 3, stride=2, padding=1)])
SEQUENCE = [5, 4]


@pytest.mark.parametrize(
    ("net", "section", "formula"),
    [
        (CONVOLUTION, "filters", r"w_{i,j,u,v} x_{j,r+u-1,s+v-1} + b_{i}"),
        (CONVOLUTION, "filters", r"Z_{i} = \sum_{j=1}^{2} W_{i,j} {\star} X_{j} + b_{i}"),
        (CONVOLUTION, "flip", r"\mathrm{flip}(W_{k,i}) {\star} \mathrm{pad}_{2}(dZ_{k})"),
        (CONVOLUTION, "flip", r"dW_{i,j} = dZ_{i} {\star} X_{j}"),
        (STRIDED, "filters", r"w_{u,v} x_{2r+u-3,2s+v-3} + b"),
        (STRIDED, "output-size", r"\frac{7 + 2 \cdot 1 - 3}{2}\rfloor + 1 = 4"),
        (Network(SEQUENCE, [cn.RNN(3)]), "recurrence", r"h_{t}=\mathrm{tanh}(Wx_{t}+Uh_{t-1}+b)"),
        (Network(SEQUENCE, [cn.RNN(3)]), "time", r"dU = \sum_{t=1}^{5} dz_{t} h^{\top}_{t-1}"),
        (
            Network(SEQUENCE, [cn.LSTM(3)]),
            "recurrence",
            r"c_{t} = f_{t} \odot c_{t-1} + i_{t} \odot \tilde{c}_{t}",
        ),
        (
            Network(SEQUENCE, [cn.LSTM(3)]),
            "time",
            r"dc_{t} = dh_{t} \odot o_{t} \odot \mathrm{tanh}'(c_{t}) + dc_{t+1} \odot f_{t+1}",
        ),
        (
            Network(SEQUENCE, [cn.GRU(3)]),
            "recurrence",
            r"h_{t} = (1 - u_{t}) \odot \tilde{h}_{t} + u_{t} \odot h_{t-1}",
        ),
        (
            Network(SEQUENCE, [cn.Attention()]),
            "attention",
            r"A = \mathrm{softmax}(\frac{QK^{\top}}{\sqrt{d_{\mathrm{k}}}}) V",
        ),
        (
            Network(SEQUENCE, [cn.Attention()]),
            "attention-gradients",
            r"dQ=\frac{dS K}{\sqrt{d_{\mathrm{k}}}}",
        ),
        (Network(SEQUENCE, [cn.Attention(causal=True)]), "attention-gradients", r"dS = P \odot"),
        (Network(SEQUENCE, [cn.Attention()]), "attention-gradients", r"dV = P^{\top} dA"),
        (
            Network({"p": [2, 2], "m": [3, 4]}, [cn.Attention()]),
            "cross-attention",
            r"K = X_{\mathrm{kv}} W^{\top}_{\mathrm{k}}",
        ),
        (
            Network({"p": [2, 2], "m": [3, 4]}, [cn.Attention()]),
            "attention-gradients",
            r"dX_{\mathrm{q}} = dQ W_{\mathrm{q}}",
        ),
        (
            Network(4, [cn.LayerNorm()]),
            "norm-gradients",
            r"dx_{i} = \frac{1}{\sigma}(d\hat{x}_{i} - \tfrac{1}{4} \sum_{k=1}^{4} d\hat{x}_{k} -",
        ),
    ],
)
def test_the_formulas_are_the_textbooks(net, section, formula):
    assert strip_spacing(formula) in strip_spacing(render_latex(net, section))


@pytest.mark.parametrize("seed", range(6))
def test_the_evaluator_confirms_the_windows_forward_and_backward(seed):
    """The check doesn't parse ⋆, pad, crop, spread and flip, so they are evaluated as printed."""
    rng = np.random.default_rng(seed)
    signals = seed % 3 == 0
    kind, count = (cn.Conv1D, 1) if signals else (cn.Conv2D, 2)
    stride, dilation, padding = (
        rng.integers(*ends, count).tolist() for ends in ((1, 3), (1, 3), (0, 3))
    )
    layers = [kind(1, 1), kind(1, 2, "identity", stride, padding, dilation)]
    layers += [cn.AvgPool(2, 1, 1)] * (seed % 2)
    net = layer_families.with_random_values(Network([1, *[3] * count], layers))
    lesson = net._create_lesson({"sections": "worked,training", "full": True, "digits": 2})
    lesson.page = lesson.page._replace(width=2000)  # Lines with elided entries are skipped.
    wrong, tested = latex_array_evaluator.find_false_statements(
        render_lesson_latex(lesson), signals
    )
    assert wrong == []
    assert any("flip" in line for line in tested)


@pytest.mark.parametrize("family", layer_families.FAMILIES)
def test_the_evaluator_confirms_the_other_worked_lines(family):
    count = 0
    for seed in range(2):
        net = layer_families.with_random_values(layer_families.FAMILIES[family](seed))
        signals = len(net.model.input.shape) == 2
        wrong, tested = latex_array_evaluator.find_false_statements(
            render_latex(net, "worked,training"), signals
        )
        assert wrong == [], seed
        count += len(tested)
    assert count > 10


def test_the_worked_lstm_shows_the_published_numbers():
    text = render_latex(cn.load(EXAMPLES_DIRECTORY / "gomez-lstm.toml"), "worked", digits=5)
    assert all(number in text for number in ("0.81775", "0.96083", "0.85195", "0.5363", "0.7719"))


def test_the_sympy_export_gets_a_matrix_for_each_channel_and_step():
    net = Network(
        [1, 3, 3], [cn.Conv2D(2, 2, weights=np.arange(8).reshape(2, 1, 2, 2), bias=False)]
    )
    x = np.arange(9.0).reshape(1, 3, 3)
    numbers = {
        sympy.Symbol(f"x_1_{r + 1}_{s + 1}", real=True): x[0, r, s] for r, s in np.ndindex(3, 3)
    }
    first, second, *_ = net.forward().with_values().matrices().sympy
    expected = layer_families.compute_torch_results(net, x[None], np.zeros((1, 2, 2, 2)))[0][0]
    assert (
        np.array([e.rhs.subs(numbers) for e in (first, second)], float).tolist()
        == expected.tolist()
    )


@pytest.mark.parametrize("family", layer_families.FAMILIES)
def test_every_form_displays(family):
    net = layer_families.FAMILIES[family](5)
    for direction in (net.forward(), net.backward(), net.forward().batched(2)):
        for form in ("neurons", "sums", "dot_products", "stacked", "matrices"):
            assert "=" in getattr(direction, form)().latex()
        assert all(isinstance(equation, sympy.Eq) for equation in direction.sums().sympy)


@pytest.mark.parametrize("name", ["edge-detector", "gomez-lstm", "three-tokens"])
@pytest.mark.usefixtures("without_readback")
def test_the_notes_are_written_in_every_format(name, tmp_path, monkeypatch):
    if name != "gomez-lstm":  # The preset notations take most of a page's rendering time.
        monkeypatch.setattr(page_builder, "NOTATION_PRESETS", {})
    paths = [tmp_path / f"notes.{suffix}" for suffix in ("md", "html", "docx", "svg", "typ")]
    cn.load(EXAMPLES_DIRECTORY / f"{name}.toml").write(*paths)
    assert all(path.stat().st_size > 1000 for path in paths)
    assert "A worked example" in paths[0].read_text("utf-8")


def test_the_terms_that_a_line_leaves_out_skip_the_padding():
    """Too large to show whole, so the kernel's gradient has subtotals that reach the border."""
    net = layer_families.with_random_values(Network([1, 9, 9], [cn.Conv2D(1, 3, padding=2)]))
    example = net.model.examples[0]
    expected = layer_families.compute_torch_results(
        net, example.x.floats[None], example.y.floats[None]
    )[2]["W1"]
    line = next(
        s
        for s in latex_evaluator.extract_statements(render_latex(net, "training"))
        if s.startswith("dW=")
    )
    printed = re.findall(r"-?\d+\.\d+", line.rpartition("begin")[2].replace("[0.35em]", ""))
    np.testing.assert_allclose(np.array(printed, float), expected.ravel(), atol=0.02)


def test_only_the_last_step_gets_a_gradient_from_a_last_step_layer():
    assert Network([3, 2], [cn.RNN(2), cn.LastStep(), cn.Dense(1)]).check()


def test_first_gru_step_does_not_repeat_a_side():
    network = Network([3, 2], [cn.GRU(2)]).initialized(0)
    text = strip_spacing(network.notes("worked", input=[[1, 2], [0, 1], [1, 1]]).latex())
    assert r"v_{1}=0=\begin{bmatrix}0" in text


@pytest.mark.parametrize(
    ("base", "arguments", "shape", "section"),
    [
        (cn.MaxPool, [2], [1, 4, 4], "pooling"),
        (cn.Flatten, [], [1, 4, 4], "flatten"),
        (cn.LSTM, [3], SEQUENCE, "recurrence"),
        (cn.LSTM, [3], SEQUENCE, "unrolled"),
    ],
)
def test_a_renamed_subclass_gets_the_section_of_its_base(base, arguments, shape, section):
    subclass = type("Renamed", (base,), {"type": "renamed"})
    expected = render_latex(Network(shape, [base(*arguments)]), section)
    assert render_latex(Network(shape, [subclass(*arguments)]), section) == expected
