"""The printed forms of typed equations, against formulas written by hand from the literature."""

import re
import tomllib
from pathlib import Path

import pytest

import chalknet
from chalknet import Dense, EquationLayer, Network
from chalknet.ir.layout import Layout
from chalknet.model.structure import is_dense
from chalknet.passes.matrix_forms import derivation
from chalknet.passes.matrix_forms.derivation import Rule, derive_form_steps, get_einsum_calls
from chalknet.passes.rewrites import restore_typed_equations

EXAMPLES = Path(__file__).parents[2] / "examples" / "equations"

#: From LaTeX to the notation of the expected formulas, where ∂u is the loss's gradient by u.
ABBREVIATIONS = [
    (r"\\(begin|end)\{aligned\}|\\[bB]igg?[lr]|\\,|[ &]|\^\{\[1\]\}", ""),
    (r"\\(?:mathrm|mathbf|boldsymbol|text)\{([^{}]*)\}", r"\1"),
    (r"\\frac\{\\partial[LJ]\}\{\\partial((?:[^{}]|\{[^{}]*\})*)\}", r"∂\1"),
    (r"\\sum_\{(\w)=1\}\^\{\w+\}", r"Σ_\1"),
    (r"\^\{\\top\}(_\{[^{}]*\})?", r"\1ᵀ"),
    (r"\\t?frac", "frac"),
    (r"\^\{\([a-z]\)\}", "⁽ⁿ⁾"),  # The example, whichever letter is free for it.
    (r"([_^])\{(\w)\}", r"\1\2"),
    *((rf"\\{name}", sign) for name, sign in {
        "odot": "⊙", "oslash": "⊘", "[lr]Vert": "‖", "[lr]vert": "|", "sqrt": "√", "le": "≤",
        "delta": "δ", "Delta": "Δ", "sigma": "σ", "alpha": "α", "gamma": "γ", "varepsilon": "ε",
        "mu": "μ",
    }.items()),
]  # fmt: skip


def abbreviate_lines(formulas):
    text = formulas.latex()
    for pattern, replacement in ABBREVIATIONS:
        text = re.sub(pattern, replacement, text)
    return [line.removesuffix(r"\\") for line in text.splitlines() if line]


def assert_printed(net, expected_lines, notation="ng-delta", is_batch=False):
    passes = [net.forward(), net.backward()]
    passes = [each.batched() for each in passes] if is_batch else passes
    forms = (each.matrices(notation=notation, shapes=False) for each in passes)
    lines = [line for form in forms for line in abbreviate_lines(form)]
    for expected in expected_lines:
        assert expected.replace(" ", "") in lines, "\n".join(lines)


def create_network(inputs, equations, parameters, **sizes):
    return Network(inputs, [EquationLayer(equations, parameters=parameters.split(), sizes=sizes)])


@pytest.mark.parametrize(
    ("name", "expected_lines"),
    [
        ("graph-convolution", [
            "H = σ(AXW)", "Z = AXW", "L = frac{1}{2} ‖H - Y‖^2_F", "Δ = (H - Y) ⊙ σ'(Z)",
            "∂W = (AX)ᵀ Δ",
        ]),
        ("low-rank-update", ["h = (W + BA) x", "∂B = ∂h (Ax)ᵀ", "∂A = Bᵀ ∂h xᵀ"]),
        ("bilinear", ["a_i = xᵀ W_i x", "∂W_i = ∂a_i x xᵀ"]),
        ("rbf", ["d_i = ‖x - c_i‖^2", "a = exp(-γ ⊙ d)", "∂c_i = -2 ∂d_i (x - c_i)"]),
        ("rms-norm", ["r = √{frac{1}{3} ‖x‖^2 + ε}", "a = frac{γ ⊙ x}{r}"]),
        ("gated-unit", ["g = σ(Vx + c)", "h = u ⊙ g", "δ = ∂h ⊙ u ⊙ σ'(z)", "∂V = δ xᵀ"]),
        ("swiglu", ["h = SiLU(Wx) ⊙ (Vx)", "∂V = (∂h ⊙ SiLU(z)) xᵀ"]),
        ("tied-autoencoder", ["r = Wᵀ h + c", "∂W = h (∂r)ᵀ + δ xᵀ"]),
        ("mixture-of-experts", [
            "g = softmax(W_g x)", "E_k = tanh(W_k x)", "a = Σ_k g_k E_k",
            "δ_g = (∂g - gᵀ ∂g) ⊙ g",
        ]),
        ("additive-attention", ["e_t = vᵀ tanh(Ws + Uh_t)", "α = softmax(e)", "c = Σ_t α_t h_t"]),
        ("recurrence", [
            "z_t = Wx_t + Uh_{t-1} + b", "h_t = (1 - α) h_{t-1} + α tanh(z_t)",
            "∂U = Σ_t δ_t h_{t-1}ᵀ",
        ]),
        ("focal-loss", ["L = -Σ_i y_i (1 - a_i)^2 ln(a_i)"]),
        ("contrastive-loss", [
            "L = y D^2 + (1 - y) max(0, 1 - D)^2", "∂D = 2 (yD - (1 - y) max(0, 1 - D))",
        ]),
        ("huber-loss", [
            r"∂r_i = \begin{cases} r_i if |r_i| ≤ 1 \\[0.35em] sign(r_i) otherwise \end{cases}",
        ]),
    ],
)  # fmt: skip
def test_example_prints_as_its_source_has_it(name, expected_lines):
    assert_printed(chalknet.load(EXAMPLES / f"{name}.toml"), expected_lines)


@pytest.mark.parametrize(
    ("inputs", "equations", "parameters", "sizes", "expected_lines"),
    [
        pytest.param(
            [4, 3],
            "Q[t, k] = sum[j](x[t, j] * U[j, k]); K[t, k] = sum[j](x[t, j] * V[j, k]);"
            "O[t, j] = sum[u](softmax[u](sum[k](Q[t, k] * K[u, k]) / sqrt(8)) * x[u, j])",
            "U V", {"k": 8}, ["O = softmax(frac{QKᵀ}{√{8}}) X", "∂U = Xᵀ ∂Q"], id="attention",
        ),
        pytest.param(
            3,
            "h[i] = sum[j](W[i, j] * x[j]); T[i] = sigmoid(sum[j](V[i, j] * x[j]));"
            "a[i] = h[i] * T[i] + x[i] * (1 - T[i])",
            "W V", {}, ["a = h ⊙ T + x ⊙ (1 - T)", "δ = ∂a ⊙ (h - x) ⊙ σ'(z)"], id="highway",
        ),
        pytest.param(
            3, "d[i] = sum[j, k]((x[j] - mu[i, j]) * P[j, k] * (x[k] - mu[i, k]))", "P mu",
            {"i": 2}, ["d_i = (x - μ_i)ᵀ P (x - μ_i)", "∂μ_i = -∂d_i (P + Pᵀ)(x - μ_i)"],
            id="Mahalanobis distance",
        ),
        pytest.param(
            [4, 3], "a[t, k] = max(0, sum[j](x[t, j] * W[j, k]) + b[k])", "W b", {"k": 2},
            ["A = max(0, XW + bᵀ)", "Δ = (A - Y) ⊙ [Z > 0]", "∂W = Xᵀ Δ"], id="rectifier",
        ),
        pytest.param(
            [4, 3], "a[t, j] = g[j] * x[t, j]", "g", {}, ["A = X diag(g)"], id="column scaling",
        ),
        pytest.param(
            [4, 3], "a[t, j] = x[t, j] / g[t]", "g", {}, ["A = diag(g)^{-1} X"], id="row scaling",
        ),
        pytest.param(
            3, "a = min[i](sum[j]((x[j] - c[i, j])^2))", "c", {"i": 2}, ["a = min_i ‖x - c_i‖^2"],
            id="minimum",
        ),
        pytest.param(
            3, "a[i] = x[i] - min[j](w[j])", "w", {"j": 2}, ["a = x - min_j w_j"],
            id="subtracted minimum",
        ),
        pytest.param(
            3, "a[i] = w[i] / sqrt(sum[j](w[j]^2)) + x[i]", "w", {},
            ["a = frac{w}{‖w‖} + x", "∂w = frac{1}{‖w‖} ∂a - frac{1}{‖w‖^3} (wᵀ ∂a) w"],
            id="normalization",
        ),
        pytest.param(
            [4, 3], "f = sum[t, j]((x[t, j] - sum[k](U[t, k] * V[j, k]))^2)", "U V", {"k": 2},
            ["f = ‖X - UVᵀ‖^2_F", "∂V = -2 ∂f (X - UVᵀ)ᵀ U"], id="matrix factorization",
        ),
        pytest.param(
            [4, 3], "f = sum[t, j](W[j, t] * x[t, j])", "W", {}, ["f = tr(WX)", "∂W = ∂f Xᵀ"],
            id="trace",
        ),
        pytest.param(
            5, "a[t] = sum[u](w[u] * x[t + u - 1])", "w", {"t": 3, "u": 3},
            ["a_t = Σ_u w_u x_{t+u-1}"], id="no matrix form",
        ),
    ],
)  # fmt: skip
def test_layer_prints_in_textbook_notation(inputs, equations, parameters, sizes, expected_lines):
    assert_printed(create_network(inputs, equations, parameters, **sizes), expected_lines)


@pytest.mark.parametrize(
    ("loss", "expected_lines"),
    [
        (
            "sum[i](max(0, 1 - y[i] * a[i]))",
            ["L = Σ_i max(0, 1 - y_i a_i)", "δ = -y ⊙ [y ⊙ a < 1]"],
        ),
        (
            "logsumexp[i](a[i]) - sum[i](y[i] * a[i])",
            ["L = logsumexp_i(a_i) - yᵀ a", "δ = softmax(a) - y"],
        ),
        ("sum[i](abs(a[i] - y[i])) + 0.1 * sum[i](a[i]^2)", ["L = ‖a - y‖_1 + 0.1 ‖a‖^2"]),
    ],
)
def test_loss_prints_without_vectors_of_ones(loss, expected_lines):
    assert_printed(Network(2, [Dense(3, "identity")], loss=loss), expected_lines)


@pytest.mark.parametrize(
    ("name", "notation", "expected_lines"),
    [
        ("low-rank-update", "ng-delta", ["H = (W + BA) X"]),
        ("tied-autoencoder", "ng-delta", ["H = σ(WX + b)", "R = Wᵀ H + c"]),
        # Examples are rows, but W keeps its typed orientation.
        ("tied-autoencoder", "d2l", ["H = σ(XWᵀ + b)", "R = HW + c"]),
        ("graph-convolution", "ng-delta", ["H⁽ⁿ⁾ = σ(AX⁽ⁿ⁾W)"]),
    ],
)
def test_batch_form_follows_the_layout(name, notation, expected_lines):
    net = chalknet.load(EXAMPLES / f"{name}.toml")
    assert_printed(net, expected_lines, notation, is_batch=True)


def test_index_form_keeps_the_typed_order_and_letters():
    net = create_network(3, "a[i] = b[i] + sum[j, k](x[j] * W[i, j, k] * x[k])", "W b", i=2)
    assert abbreviate_lines(net.forward().sums()) == ["a_i=b_i+Σ_jΣ_kx_jW_{ijk}x_k"]
    assert abbreviate_lines(net.backward().sums(notation="ng-delta"))[-2].startswith("∂W_{ijk}=")


@pytest.mark.parametrize("value", ["-x + w", "w - x", "x * w + 1", "1 + w * x"])
def test_signs_and_constants_keep_their_typed_positions(value):
    net = Network({"x": []}, [EquationLayer(f"a = {value}", parameters=["w"])])
    assert abbreviate_lines(net.forward().sums()) == ["a=" + re.sub("[ *]", "", value)]


def test_maximum_of_two_sums_has_a_gradient():
    loss = "sum[i](max(0.9 * (y[i] - a[i]), -0.1 * (y[i] - a[i])))"
    layer = Dense(2, "identity", weights=[[1], [1]], bias=[0, 0])
    gradients = Network(1, [layer], loss=loss).gradients([1], [2, 0]).gradients
    assert list(gradients["b1"]) == pytest.approx([-0.9, 0.1])


def test_sizes_in_a_denominator_stay_separate_numbers():
    net = create_network(3, "a = w * mean[j](x[j]) / 2", "w")
    assert r"frac{1}{2\cdot3}" in abbreviate_lines(net.forward().sums())[0]


@pytest.mark.parametrize(
    ("equations", "expected"),
    [
        ("h[i] = tanh(sum[k](V[i, k] * x[k]) + c[i])", True),
        ("u[p] = c[p] + sum[k](x[k] * V[p, k]); h[i] = softmax[i](u[i])", True),
        ("h[i] = sum[k](V[i, k] * x[k]) + c[i]", True),
        ("h[i] = tanh(sum[k](V[k, i] * x[k]) + c[i])", False),
        ("h[i] = tanh(sum[k](V[i, k] * x[k]) - c[i])", False),
        ("h[i] = tanh(sum[k](V[i, k] * x[k])) + c[i]", False),
    ],
)
def test_typed_dense_layer_is_recognized_by_structure(equations, expected):
    net = create_network(3, equations, "V c", i=2)
    assert is_dense(net.model.nodes[0]) == expected


def test_typed_dense_layer_keeps_its_symbols():
    net = create_network(3, "h[i] = tanh(sum[k](V[i, k] * x[k]) + c[i])", "V c", i=2)
    assert_printed(net, ["z = Vx + c", "h = tanh(z)", "∂V = δ xᵀ", "∂c = δ"])


def test_steps_name_their_rules():
    model = chalknet.load(EXAMPLES / "graph-convolution.toml").model
    (equation,) = restore_typed_equations(model.equations)
    rules = [step.rule for step in derive_form_steps(equation, Layout())]
    assert rules[0] is Rule.REORDER_SUMS
    assert rules[-1] is Rule.MATRIX_PRODUCT


def test_every_rule_has_its_wording():
    wording = tomllib.loads((EXAMPLES.parents[1] / "templates" / "wording.toml").read_text("utf-8"))
    assert set(wording["rules"]) == {key for rule in Rule for key in (rule, f"{rule}_text")}


def test_equation_without_a_matrix_form_has_an_einsum():
    net = create_network([2, 3], "a[i] = sum[t, j](W[j, i, t] * x[t, j] * v[i, j, t])", "W v", i=2)
    (call,) = get_einsum_calls(net.model.equations[0])
    inputs, output = call.pattern.split("->")
    names = (operand.tensor.symbol or "x" for operand in call.operands)
    assert dict(zip(names, inputs.split(","), strict=True)) == {"W": "jit", "x": "tj", "v": "ijt"}
    assert output == "i"


def test_check_rejects_a_wrong_step(monkeypatch):
    net = chalknet.load(EXAMPLES / "graph-convolution.toml")
    monkeypatch.setattr(derivation, "_factor_sums", lambda e: e._replace(value=2 * e.value))
    assert not net.check(backward=False)
