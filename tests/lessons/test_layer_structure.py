"""A section applies to a layer by its structure, whatever the other layers are."""

import re

import pytest
from support import latex_evaluator
from support.rendered_notes import list_section_names, list_statements, render_latex

from chalknet import Activation, ChalknetError, Conv2D, Dense, Flatten, LayerNorm, Network, Residual

RESIDUAL = Network(2, [Dense(2, "tanh"), Dense(2, "tanh"), Residual()])
CONVOLUTIONAL = Network([1, 3, 3], [Conv2D(1, 2), Flatten(), Dense(2, "tanh"), Dense(2)])
NORMALIZED = Network(2, [Dense(3, "relu"), LayerNorm(), Dense(2)])
FORWARD_SECTIONS = {"neuron", "neurons", "sum", "dot", "stack", "layer", "general", "loop", "batch"}


def with_example(net):
    return net.initialized(0).with_examples([1, -0.5], [1, 0])


def test_a_residual_connection_removes_no_section():
    sequential = Network(2, [Dense(2, "tanh"), Dense(2, "tanh")])
    expected = set(list_section_names(with_example(sequential), backward=True))
    names = set(list_section_names(with_example(RESIDUAL), backward=True))
    assert names == expected | {"residual", "forward", "gradients", "merge-gradients", "forks"}


@pytest.mark.parametrize("net", [CONVOLUTIONAL, NORMALIZED], ids=["flatten", "norm"])
def test_dense_layers_among_other_layers_get_the_dense_lesson(net):
    names = set(list_section_names(net, backward=True))
    assert names >= FORWARD_SECTIONS | {"chain", "delta", "outer"}
    assert names.isdisjoint({"composition", "jacobian"})


@pytest.mark.parametrize(
    ("net", "section", "formula"),
    [
        (RESIDUAL, "layers", "a^{[3]}_{2}=a^{[1]}_{2}+a^{[2]}_{2}"),
        (RESIDUAL, "batch", "A^{[3]}=A^{[1]}+A^{[2]}"),
        (
            RESIDUAL,
            "chain",
            r"\frac{\partialL}{\partiala^{[1]}_{1}}="
            r"\frac{\partialL}{\partiala^{[3]}_{1}}\frac{\partiala^{[3]}_{1}}{\partiala^{[1]}_{1}}+"
            r"\sum_{k=1}^{2}"
            r"\frac{\partialL}{\partialz^{[2]}_{k}}\frac{\partialz^{[2]}_{k}}{\partiala^{[1]}_{1}}=",
        ),
        (
            RESIDUAL,
            "delta",
            r"dz^{[1]}_{i}=(da^{[3]}_{i}+\sum_{k=1}^{2}w^{[2]}_{ki}dz^{[2]}_{k})\mathrm{tanh}'(",
        ),
        (RESIDUAL, "jacobian", r"=(I+\frac{\partiala^{[3]}}{\partialz^{[2]}}W^{[2]})\mathrm{diag}"),
        (CONVOLUTIONAL, "sum", r"z^{[3]}_{i}=\sum_{j=1}^{4}w^{[3]}_{ij}a^{[2]}_{j}+b^{[3]}_{i}"),
        (CONVOLUTIONAL, "loop", "z^{[3](i)}=W^{[3]}a^{[2](i)}+b^{[3]}"),
        (NORMALIZED, "outer", "dw^{[3]}_{ij}=dz^{[3]}_{i}a^{[2]}_{j}"),
    ],
)
def test_the_formulas_follow_the_connections(net, section, formula):
    assert any(formula in statement for statement in list_statements(net, section))


def test_a_general_rule_is_not_claimed_for_layers_that_it_does_not_describe():
    assert "every hidden layer" not in render_latex(RESIDUAL, "transpose")
    assert "The chain starts from" not in render_latex(CONVOLUTIONAL, "general")
    assert "Every path passes" not in render_latex(RESIDUAL, "slopes")


def test_the_chain_rule_refuses_a_weight_before_a_layer_norm():
    with pytest.raises(ChalknetError, match="Choose a dense layer from 3 on"):
        render_latex(NORMALIZED, "chain", weight="1,1,1")


@pytest.mark.parametrize(
    "layers",
    [
        RESIDUAL.model.layers,
        [Dense(3, "relu"), Dense(2, "identity"), Residual(2)],
        [Dense(2, "identity"), Activation("tanh"), Residual(), Dense(2), Residual(4)],
    ],
    ids=["last", "from the input", "nested"],
)
def test_every_worked_line_of_a_residual_network_is_true(layers):
    net = with_example(Network(2, layers))
    symbol_values = latex_evaluator.map_parameter_symbols(net)
    symbol_values["\\alpha"] = latex_evaluator.mp.mpf("0.1")
    text = render_latex(net, "training")
    false_statements, relation_count = latex_evaluator.find_false_statements(text, symbol_values)
    assert false_statements == []
    assert relation_count > 50


@pytest.mark.parametrize(
    ("net", "subjects"),
    [
        (RESIDUAL, ["closed form", "Jacobian: matrix form", "Jacobian: per-neuron form"]),
        (CONVOLUTIONAL, []),
    ],
    ids=["residual", "flatten"],
)
def test_the_check_covers_the_forms_of_the_dense_lesson(net, subjects):
    report = net.check()
    assert report
    shared = ["dot products", "the loop over examples", "the bias absorbed", "two layers collapsed"]
    assert [s for s in (*shared, *subjects) if not re.search(s, str(report))] == []
