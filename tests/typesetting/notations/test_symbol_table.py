"""No letter has two meanings in one printed equation."""

import re

import pytest
from support.latex_shape_checker import LETTER, read_statements

import chalknet as cn
from chalknet import ChalknetError, Dense, Network
from chalknet.export.documents.document import Document
from chalknet.export.documents.tex import render_tex_document

SCRIPT = r"([_^])\{((?:[^{}]|\{[^{}]*\})*)\}"
#: Commands and words, which contain no symbol.
MARKUP = (
    r"\\(?:mathrm|text)\{[^{}]*\}|\\(?:t?frac|sum|partial|nabla|top|odot|oslash|cdot|star|sqrt"
    r"|mathbf|boldsymbol|leftarrow|[lr]vert)|\\(?:hat|tilde)\{(?:[^{}]|\{[^{}]*\})*\}"
)


def find_letters(text):
    return set(re.findall(LETTER, re.sub(MARKUP, " ", text)))


def find_ambiguous_letters(statement):
    """Return the letters that are two of: a tensor, a subscript, an example index, a size."""
    statement = re.sub(r"\\nabla_|(?<![a-z\\])e\^", "", statement)  # Their scripts hold tensors.
    statement = re.sub(r"(\\sum)_\{[^{}]*\}\^\{\(?(\w)\)?\}", r"\1#\2#", statement)
    statement = re.sub(r"([CE])_\{(\w)\}", r"\1^{(\2)}", statement)  # One example's loss.
    sizes = set(re.findall(r"#([A-Za-z])#", statement))
    statement = re.sub(r"#\w#", "", statement)
    examples = set(re.findall(rf"\(({LETTER})\)\}}", statement))
    tensors = find_letters(re.sub(SCRIPT + r"|\[[^\]]*=[^\]]*\]", " ", statement))
    subscripts = {
        c for mark, s in re.findall(SCRIPT, statement) if mark == "_" for c in find_letters(s)
    }
    return (tensors & (subscripts | examples | sizes)), examples & subscripts


def read_forms(net, notation):
    """Return the statements of the index and matrix forms, forward and backward."""
    statements = []
    for direction in (net.forward(), net.backward().batched(4)):
        statements += read_statements(direction.sums(notation=notation).latex())
        statements += read_statements(direction.matrices(notation=notation, shapes=False).latex())
    return statements


def render_update(net, notation):
    return render_tex_document(
        Document(net._create_lesson({"sections": "update", "notation": notation}))
    )


CUSTOM = {"indices": "xbye", "rate": "k", "after": "q", "loss": "i", "cost": "r"}
DECAYED = Network(2, [Dense(3, "softmax"), Dense(2)], weight_decay=0.1)
LSTM = Network([3, 2], [cn.LSTM(2)])
ATTENTION = Network([3, 4], [cn.Attention(2)])
SCALED = Network([2, 4, 4], [cn.Conv2D(2, 2)], input_scaling=cn.Scaling(1, 2))


@pytest.mark.parametrize(
    ("net", "notation"),
    [
        *((DECAYED, name) for name in ("ng", "goodfellow", "d2l", "prince", CUSTOM)),
        (LSTM, "nielsen"),
        (ATTENTION, CUSTOM),
        (SCALED, "ng"),
        (cn.load("a-h-2"), "goodfellow"),
    ],
)
def test_no_letter_has_two_meanings(net, notation):
    for statement in read_forms(net, notation):
        assert find_ambiguous_letters(statement) == (set(), set()), statement


@pytest.mark.parametrize(
    "statement",
    [
        r"W_{\eta}\leftarrowW_{\eta}-\etaG_{\eta}",
        r"J=\sum_{i=1}^{4}L^{(i)}+\sum_{i=1}^{2}w_{i}",
        r"z=\sum_{j=1}^{h}w_{j}h_{j}",
    ],
)
def test_ambiguous_letters_are_detected(statement):
    assert any(find_ambiguous_letters(statement))


@pytest.mark.parametrize("notation", ["d2l", "bishop"])
def test_head_index_differs_from_the_learning_rate(notation):
    text = render_update(ATTENTION, notation)
    updates = read_statements(text)
    assert updates and not any(any(find_ambiguous_letters(update)) for update in updates)


def test_batch_loss_differs_from_the_cost():
    text = cn.load("2-3").backward().batched(4).matrices(notation="prince", shapes=False).latex()
    assert [line.split("=")[0] for line in read_statements(text)[:2]] == [r"\boldsymbol{\ell}", "L"]


def test_inherited_letter_yields_to_an_override():
    text = render_update(cn.load("2-3"), {"bias": "alpha"})
    assert r"\alpha^{[1]}\leftarrow\alpha^{[1]}-\rhod\alpha^{[1]}" in read_statements(text)[1]


def test_gate_differs_from_the_scaled_input():
    net = Network([3, 2], [cn.GRU(2)], input_scaling=cn.Scaling(1, 2))
    assert r"\Gamma_{\mathrm{u},t}" in net.forward().matrices().latex()


@pytest.mark.parametrize("overrides", [{"rate": "v", "weight": "v"}, {"before": "β", "loss": "B"}])
def test_overrides_that_print_one_letter_are_refused(overrides):
    with pytest.raises(ChalknetError, match=r"prints . for both"):
        cn.load("2-3").forward().matrices(notation=overrides)


@pytest.mark.parametrize(
    ("batch_size", "printed"), [("b", "m_{b}"), ("Z", "m_{Z}"), ("B", "B"), ("M", "M"), ("m", "m")]
)
def test_batch_size_differs_from_every_tensor(batch_size, printed):
    text = cn.load("2-3").backward().batched(batch_size).matrices(shapes=False).latex()
    assert read_statements(text)[-1] == (
        rf"db^{{[1]}}=\frac{{1}}{{{printed}}}\sum_{{i=1}}^{{{printed}}}dz^{{[1](i)}}"
    )


@pytest.mark.parametrize(("layer", "printed"), [("a", "l_{a}"), ("W", "l_{W}"), ("k", "k")])
def test_layer_letter_differs_from_every_tensor(layer, printed):
    text = cn.load("2-3-1").forward().layer(layer).matrices().latex()
    assert read_statements(text)[0] == "z^{[#]}=W^{[#]}a^{[#-1]}+b^{[#]}".replace("#", printed)


@pytest.mark.parametrize("notation", ["theta", "bishop", "d2l", "pytorch", "prince"])
def test_residual_connection_does_not_change_the_symbols_of_dense_layers(notation):
    plain = Network(3, [Dense(3, "tanh"), Dense(3, "tanh"), Dense(2)])
    residual = Network(3, [Dense(3, "tanh"), cn.Residual(), Dense(2)])
    for layer in (1, 3):
        expected, actual = (
            net.forward().layer(layer).matrices(notation=notation).latex()
            for net in (plain, residual)
        )
        assert actual == expected


def test_layer_number_is_a_superscript_where_a_subscript_is_a_time_step():
    text = Network([3, 2], [cn.RNN(2), Dense(2)]).forward().matrices(notation="pytorch").latex()
    assert "h^{(1)}_{u}" in text  # The step is u, since t is the target.
