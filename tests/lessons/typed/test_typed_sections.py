"""The notes on typed layers and losses, parsed from their LaTeX. Formulas are derived by hand."""

import re
import shutil
import subprocess

import pytest
from support import latex_array_evaluator
from support.external_tools import EXAMPLES_DIRECTORY
from support.rendered_notes import list_section_names, render_latex

from chalknet import ChalknetError, Dense, EquationLayer, Example, Network, load


def load_example(name):
    return load(EXAMPLES_DIRECTORY / "equations" / f"{name}.toml")


def strip_spacing(text):
    return re.sub(r"\\[bB]igg?[lr]|\\,|\\quad|&|\s|\{\}", "", text)


def write_partial(result, variable):
    return rf"\frac{{\partial {result}}}{{\partial {variable}}}"


@pytest.mark.parametrize(
    ("name", "section", "formula"),
    [
        ("gated-unit", "definition", r"g_{i} = \sigma(\sum_{j=1}^{3} V_{ij} x_{j} + c_{i})"),
        ("gated-unit", "entries", "u_{2} = W_{21} x_{1} + W_{22} x_{2} + W_{23} x_{3} + b_{2}"),
        ("gated-unit", "matrix-form", r"u = W x + b \qquad \text{(matrix times vector)}"),
        ("gated-unit", "layer-batch", r"G = \sigma(V X + c)"),
        ("gated-unit", "batch-gradients", r"dW = \frac{1}{m} dU X^{\top}"),
        ("gated-unit", "layer-chain", f"dW_{{ij}} = du_{{i}} {write_partial('u_{i}', 'W_{ij}')}"),
        (
            "gated-unit",
            "layer-chain",
            rf"dx_{{j}} = \sum_{{i=1}}^{{2}} du_{{i}} {write_partial('u_{i}', 'x_{j}')} + \sum",
        ),
        ("graph-convolution", "network", r"an array of shape $4 \times 2$"),
        ("graph-convolution", "matrix-form", r"\boxed{H = \sigma(A X W)}"),
        ("graph-convolution", "layer-gradients", r"dW = (A X)^{\top} dZ"),
        (
            "additive-attention",
            "layer-chain",
            r"de_{t} = \sum_{u=1}^{4} d\alpha_{u} \frac{\partial\alpha_{u}}{\partial e_{t}}",
        ),
        ("rms-norm", "definition", r"\varepsilon = 0.00001"),
        ("recurrence", "layer-chain", r"dh_{t,i} = dh_{\text{out},t,i} +"),
        ("huber-loss", "loss-gradient", r"dr_{i} = \begin{cases} r_{i}"),
        ("tied-autoencoder", "loss-gradient", "dr = r - x"),
        ("tied-autoencoder", "matrix-form", "z = W x + b"),
        ("tied-autoencoder", "matrix-form", "A dot as a subscript keeps that whole axis"),
        ("bilinear", "entries", "a_{1} = x_{1} W_{111} x_{1} + x_{1} W_{112} x_{2}"),
        ("low-rank-update", "entries", "(W_{11} + B_{11} A_{11} + B_{12} A_{21}) x_{1} +"),
        ("low-rank-update", "jacobian", f"{write_partial('h', 'x')} = W + B A"),
        ("focal-loss", "loss-gradient", r"The sign $\oslash$ divides entry by entry."),
        ("huber-loss", "backward-code", "r = a1 - y"),
        ("mixture-of-experts", "layer-batch", "the softmax acts on each column"),
        ("gated-unit", "layer-batch", "A vector that all examples share is repeated"),
        ("swiglu", "slopes", "each activation that a path passes through"),
        ("contrastive-loss", "chain", rf"\frac{{1}}{{D}} {write_partial('L', 'D')}"),
    ],
)
def test_a_section_prints_the_formula(name, section, formula):
    tex = render_latex(load_example(name), section)
    assert strip_spacing(formula) in strip_spacing(tex)


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("a[i] = 2 * (x[i] + 3)", "a_{i} = 2 (x_{i} + 3)"),
        ("a[i] = exp(x[i]) - 2 * (x[i] + 3)", r"\mathrm{exp}(x_{i}) - 2 (x_{i} + 3)"),
        ("a[i] = 1 + 2 * (x[i] + 3)", "2 x_{i}"),
        ("a[i] = x[i] * sum[j](x[j]) / sqrt(4)", r"\sqrt{4}"),
    ],
)
def test_the_definition_keeps_typed_arithmetic(text, formula):
    tex = render_latex(Network(4, [EquationLayer(text)]), "definition")
    assert strip_spacing(formula) in strip_spacing(tex)


def test_a_root_that_is_an_axis_size_keeps_its_value():
    net = Network(4, [EquationLayer("a[i] = x[i] / sqrt(4)")])
    assert list(net([2, 4, 6, 8])) == [1, 2, 3, 4]


def test_the_gradient_of_a_cosine_loss_has_norms():
    loss = "-sum[i](a[i] * y[i]) / (sqrt(sum[i](a[i]^2)) * sqrt(sum[i](y[i]^2)))"
    tex = strip_spacing(render_latex(Network(2, [Dense(3)], loss=loss), "loss-gradient"))
    assert re.search(r"\\(\||lVert)y\\(\||rVert)", tex)


def test_a_maximum_along_an_index_has_no_window_and_is_worked_once():
    text = "a[i] = max[k](sum[j](W[i, k, j] * x[j]))"
    layer = EquationLayer(text, parameters=["W"], sizes={"i": 2, "k": 2})
    net = Network(2, [layer], examples=[Example([1, 2])]).initialized(seed=0)
    tex = render_latex(net, "layer-chain")
    assert "the index of the largest value" in tex
    assert "window" not in tex
    assert {"worked", "matrices"} & set(list_section_names(net)) == {"worked"}


def test_a_batch_sentence_names_the_orientation_of_its_results():
    text = "z[c] = mean[r, s](x[c, r, s]); g[c] = sigmoid(z[c]); a[c, r, s] = g[c] * x[c, r, s]"
    tex = render_latex(Network([2, 2, 2], [EquationLayer(text)]), "layer-batch")
    assert "each result has a row for each example" in " ".join(tex.split())


def test_a_recurrence_along_a_vector_has_no_printed_jacobian():
    net = Network(3, [EquationLayer("h[i] = tanh(w * x[i] + h[i - 1])", parameters={"w": 2})])
    assert net.check()
    with pytest.raises(ChalknetError, match="doesn't apply"):
        net.notes("jacobian").latex()


def test_a_dense_layer_reads_a_mean_of_each_channel_as_a_vector():
    pooling = EquationLayer("z[c] = mean[r, s](x[c, r, s])")
    net = Network([2, 1, 2], [pooling, Dense(1, "identity", weights=[[1, 10]], bias=False)])
    assert list(net([[[1, 3]], [[4, 6]]])) == [52]
    tex = net.notes("network", "neuron", "layer").latex()
    assert "z^{[2]}=W^{[2]}z^{[1]}" in strip_spacing(tex)


def test_a_jacobian_with_cases_on_two_indices_has_no_transposed_condition():
    layer = EquationLayer("a[j] = x[1] * w[j, j] if x[j] > 0 else x[j]", parameters=["w"])
    loss = "sum[j](a[j] if a[j] < y[j] else -y[j])"
    assert Network(2, [layer], loss=loss).initialized(seed=0).check()


def test_two_typed_layers_share_a_section_s_introduction():
    net = Network(2, [EquationLayer("a[i] = x[i]^2"), EquationLayer("a[i] = exp(x[i])")])
    assert render_latex(net, "entries").count("Put in numbers") == 1


def test_the_mask_of_a_later_attention_layer_is_explained():
    net = load(EXAMPLES_DIRECTORY / "graphs" / "encoder-decoder.toml")
    assert "The mask" in net.notes("shares", "forward").latex()


def test_an_equation_without_a_matrix_form_shows_its_einsum():
    layer = EquationLayer("a[i] = sum[j, k](T[j, i, k] * x[k, j, i])", parameters=["T"])
    (section,) = Network([2, 3, 2], [layer]).notes("matrix-form")._document.sections
    rows = [row for block in section.blocks for row in getattr(block, "rows", ())]
    assert rows == [('np.einsum("jik,kji->i", T1, x)',)]


def test_sections_follow_the_structure_of_the_equations():
    text = "h[i] = sigmoid(sum[j](Theta[i, j] * x[j]) + c[i])"
    dense = Network(3, [EquationLayer(text, parameters=["Theta", "c"], sizes={"i": 2})])
    assert "definition" not in list_section_names(dense)
    tex = render_latex(dense, "legend,neuron,general")
    assert "no activation" not in tex and "the weights of layer 1" in tex
    assert r"a^{[l]}=\sigma(z^{[l]})" in strip_spacing(tex)

    square = EquationLayer("a[i] = c[i] * x[i]^2", parameters=["c"])
    mixed = Network(3, [Dense(2), square, square])
    assert {"neuron", "definition", "dataflow", "forward"} <= set(list_section_names(mixed))
    assert "Layer 3 has the same equations" in render_latex(mixed, "definition")


@pytest.mark.parametrize("name", ["gated-unit", "low-rank-update", "tied-autoencoder"])
def test_the_worked_lines_add_up(name):
    net = load_example(name).initialized(seed=0)
    x = [[1.5, -2, 0.5, 1][: net.model.input.shape[0]]]
    y = [[1, 0, -1][: net.model.output.shape[0]]] if net.model.target_tensors else None
    tex = render_latex(net.with_examples(x, y), "worked,matrices,training")
    false_statements, tested = latex_array_evaluator.find_false_statements(tex)
    assert not false_statements
    assert len(tested) > 15


AWKWARD_NAMES = Network(
    2,
    [
        EquationLayer(
            """x_bar = mean[j](x[j])
            h_tilde[k] = tanh(sum[j](W_q[k, j] * (x[j] - x_bar)) + γ[k])
            end_state[k] = lambda * h_tilde[k] + max[j](L[k, j] * x[j])""",
            parameters=["W_q", "γ", "lambda", "L"],
            sizes={"k": 2},
        )
    ],
    loss="r_1[i] = a[i] - y[i]; max[i](r_1[i]^2)",
)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_any_name_compiles_with_pdflatex(tmp_path):
    net = AWKWARD_NAMES.initialized(seed=0)
    tex = render_latex(net, "definition,dataflow,loss-gradient,layer-chain,weights")
    (tmp_path / "notes.tex").write_text(tex, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "notes.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert result.returncode == 0, result.stdout[-600:]
