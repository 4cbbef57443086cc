"""The worked training step, parsed from its LaTeX."""

import pytest
from support import latex_evaluator
from support.dense_networks import (
    NONSMOOTH_ACTIVATIONS,
    SMOOTH_ACTIVATIONS,
    create_random_network,
    create_seeded_network,
)
from support.external_tools import EXAMPLES_DIRECTORY
from support.rendered_notes import list_statements, render_latex

import chalknet
from chalknet import Dense, Network


@pytest.mark.parametrize("first_seed", range(0, 24, 12))
def test_every_line_of_a_training_step_is_true(first_seed):
    relation_count = 0
    for seed in range(first_seed, first_seed + 12):
        net = create_random_network(
            seed,
            SMOOTH_ACTIVATIONS + NONSMOOTH_ACTIVATIONS,
            max_width=3,
            examples=1 + 2 * (seed % 4 == 0),
        )
        loss = [None, "mse", "absolute_error", "squared_error"][seed % 5 % 4]
        net = net.replace(loss=loss, weight_decay=0.01 * (seed % 6 == 1))
        symbol_values = latex_evaluator.map_parameter_symbols(net) | {
            "\\alpha": latex_evaluator.mp.mpf("0.1")
        }
        wrong, count = latex_evaluator.find_false_statements(
            render_latex(net, "training"), symbol_values
        )
        assert wrong == [], seed
        relation_count += count
    assert relation_count > 240


@pytest.mark.parametrize("seed", range(4))
def test_every_update_shows_even_at_two_decimals(seed):
    net = chalknet.load("2-3-1").initialized(seed).with_examples([0.5, -1], [1])
    symbol_values = latex_evaluator.map_parameter_symbols(net)
    updates = [line for line in list_statements(net, "training", digits=2) if "leftarrow" in line]
    assert len(updates) == 13
    for line in updates:
        name, result = line.split("\\leftarrow")[0], line.replace("\\approx", "=").split("=")[-1]
        assert latex_evaluator.evaluate_side(result, {})[0] != symbol_values[name]


def test_mazurs_step_prints_his_numbers_and_leaves_the_biases():
    text = "\n".join(
        list_statements(chalknet.load(EXAMPLES_DIRECTORY / "mazur.toml"), "training", digits=6)
    )
    for published in ("0.751365", "0.298371", "0.082167", "0.35891", "0.14978"):
        assert published in text
    assert "b^{[1]}_{1}\\leftarrow" not in text


def test_the_notes_say_when_a_value_is_at_a_non_differentiable_point():
    assert "a point with no derivative" in render_latex(
        chalknet.load(EXAMPLES_DIRECTORY / "xor.toml"), "training"
    )
    assert "a point with no derivative" not in render_latex(
        create_seeded_network("2-2-1", "relu"), "training"
    )


def test_the_perceptron_rule_is_worked_without_gradients():
    text = render_latex(
        chalknet.load(EXAMPLES_DIRECTORY / "perceptron.toml"), "perceptron,training"
    )
    assert latex_evaluator.find_false_statements(text, {})[0] == []
    assert "0.15 & 0.25" in text
    assert "dW" not in text and "partial" not in text


@pytest.mark.parametrize("z", [-1000, 1000])
@pytest.mark.parametrize("activation", ["softplus", "sigmoid", "gelu"])
def test_a_training_step_far_into_the_tails(activation, z):
    loss = "binary_cross_entropy" if activation == "sigmoid" else "mse"
    net = Network(1, [Dense(1, activation, [[1]], [0])], loss=loss).with_examples([z], [0])
    assert "Forward" in render_latex(net, "training")


def test_a_loss_near_saturation_keeps_its_digits():
    """At four decimals σ(9.6815) is 0.9999, and −ln(0.0001) is 9.21."""
    net = Network(1, [Dense(1, "sigmoid", [[1]], False)], loss="binary_cross_entropy")
    loss = next(
        line
        for line in list_statements(net.with_examples([9.6815], [0]), "training")
        if line[0] == "L"
    )
    assert float(loss.split("approx")[-1]) == pytest.approx(9.68156, rel=0.01)


def test_a_deep_training_step_says_which_layers_it_leaves_out():
    text = render_latex(create_seeded_network("-".join(["2"] * 11), "tanh"), "training")
    assert text.count("Layers 2 to 8 follow in the same way.") == 3  # errors, gradients, updates
