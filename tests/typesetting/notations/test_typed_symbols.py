"""Typed names keep their symbols, and no symbol of a network has two meanings."""

import pytest

from chalknet import Dense, EquationLayer, Network
from chalknet.ir.roles import Role
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.lesson import Lesson
from chalknet.model.training.losses import COST, LOSS, RATE
from chalknet.typesetting.notations.notation import NOTATION_PRESETS
from chalknet.typesetting.notations.typed_names import parse_typed_name
from chalknet.typesetting.printers.latex import LatexPrinter


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gamma", r"\gamma"),
        ("Gamma", r"\Gamma"),
        ("γ", r"\gamma"),
        ("lambda_", r"\lambda"),
        ("W_q", r"W_{\mathrm{q}}"),
        ("Wq", r"W_{\mathrm{q}}"),
        ("mu", r"\mu"),
        ("Pi", r"\Pi"),
        ("W1", "W_{1}"),
        ("x_12", "x_{12}"),
        ("x_hat", r"\hat{x}"),
        ("ŷ", r"\hat{y}"),
        ("h_tilde_2", r"\tilde{h}_{2}"),
        ("x_bar", r"\bar{x}"),
        ("W_alpha", r"W_{\alpha}"),
        ("x_prime", "x'"),
        ("state", r"\text{state}"),
        ("chat", r"\text{chat}"),
        ("input_gate", r"\text{input}_{\mathrm{gate}}"),
    ],
)
def test_a_name_is_printed_as_its_symbol(name, expected):
    assert LatexPrinter().render_box(parse_typed_name(name).build_box()) == expected


def build_chain(names):
    """Return a layer in which each of `names` is a vector computed from the one before."""
    pairs = zip(names, ["x", *names], strict=False)
    lines = [f"{name}[i] = sigmoid({previous}[i])" for name, previous in pairs]
    text = "; ".join([*lines, f"a[i] = exp(gain[i] * {names[-1]}[i])"])
    return EquationLayer(text, parameters={"gain": True})


CONFLICTING_NAMES = [
    ["L", "J", "e", "m", "d", "delta", "sigma", "eta", "alpha", "y"],
    ["X", "w", "W", "h", "H", "A", "z", "b", "Delta", "l", "y_hat", "o"],
    ["W1", "W_1", "gamma", "γ", "b", "b1", "dh", "h", "C", "E", "f", "t"],
]


@pytest.mark.parametrize("notation", NOTATION_PRESETS)
@pytest.mark.parametrize("names", CONFLICTING_NAMES, ids="-".join)
@pytest.mark.parametrize("dense_count", [0, 1])
def test_no_two_tensors_have_one_symbol(names, notation, dense_count):
    model = Network(2, [build_chain(names), *[Dense(2)] * dense_count]).model
    lesson = Lesson(model, NotesOptions.from_mapping({"notation": notation}))
    results = [*model.input_tensors, *model.target_tensors, *(e.tensor for e in model.equations)]
    batches = [tensor.with_leading_axis(lesson.forms.batch_axis) for tensor in results]
    gradients = [tensor.derive_tensor(Role.GRADIENT) for tensor in (*results, *model.parameters)]
    boxes = list(map(lesson.typeset_tensor, (*results, *batches, *model.parameters, *gradients)))
    boxes += map(lesson.typeset_expression, (LOSS[()], RATE[()], lesson.forms.batch_axis.last))
    boxes.append(lesson.for_batch().typeset_expression(COST[()]))
    boxes += map(lesson.typeset_function, model.functions)
    texts = list(map(LatexPrinter().render_box, boxes))
    assert sorted(texts) == sorted(set(texts))


def test_the_notation_yields_to_typed_letters():
    layer = EquationLayer(
        "d[i] = L[i] * x[i]; a[i] = exp(e * sigmoid(sigma * d[i]))", parameters=["L", "e", "sigma"]
    )
    net = Network(2, [layer])
    forward = net.forward().sums().latex()
    assert r"\mathrm{exp}" in forward and r"\mathrm{sigmoid}" in forward
    assert r"\frac{\partial\ell}{\partial L_{i}}" in net.backward().sums().latex()


def test_a_layer_number_lets_a_dense_layer_keep_its_letters():
    layer = EquationLayer("z[i] = W[i] * x[i] + b[i]", parameters=["W", "b"])
    latex = Network(2, [layer, Dense(1)]).forward().layer(2).matrices().latex()
    assert r"z^{[2]} &= W^{[2]} z^{[1]} + b^{[2]}" in latex


def test_typed_indices_keep_their_letters_unless_an_array_has_them():
    layer = EquationLayer(
        "a[i] = sum[j](W[i, j] * x[j]) + sum[v](v[v] * x[v])", parameters=["W", "v"], sizes={"i": 2}
    )
    latex = Network(3, [layer]).forward().sums(notation="nielsen").latex()
    assert "W_{ij}" in latex and "v_{k}" in latex
