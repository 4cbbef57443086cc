"""Verdicts on the formulas of formulas.txt, and what a verdict reports."""

from pathlib import Path

import pytest
from support.proofreading import judge_formula

from chalknet import Dense, Example
from chalknet.model.model import Model
from chalknet.verification.proofreading.corrections.edits import MISTAKES

STATUSES = {"+": "correct", "-": "incorrect", "?": "unchecked"}


def read_cases():
    for line in Path(__file__).with_name("formulas.txt").read_text().splitlines():
        if line.startswith("["):
            notation, network = line.strip("[]").split()
        elif line[:1] in STATUSES:
            label, latex = line.split(" ", 1)
            yield pytest.param(notation, network, label, latex, id=f"{notation} {latex}")


@pytest.mark.parametrize(("notation", "network", "label", "latex"), list(read_cases()))
def test_verdict_matches_the_label(notation, network, label, latex):
    verdict = judge_formula(latex, network, notation)
    assert verdict.status == STATUSES[label[0]], verdict.message
    assert verdict.reason or verdict.status == "correct"
    if label[1:]:
        assert verdict.mistake == MISTAKES[label[1:]]
        assert verdict.correction
    if verdict.correction:
        assert judge_formula(verdict.correction, network, notation).status == "correct"


def test_shape_conflict_has_the_sizes_of_the_network():
    verdict = judge_formula(r"da^{[1]} = W^{[2]} dz^{[2]}")
    assert verdict.reason == "a 2×4 matrix can't be multiplied by a 2×1 matrix"


def test_transpose_is_caught_in_a_network_with_equal_sizes():
    square = Model(inputs=2, layers=[Dense(2), Dense(2)])
    assert judge_formula(r"da^{[1]} = W^{[2]} dz^{[2]}", square).status == "incorrect"


def test_correction_keeps_the_spelling():
    latex = r"\bm{\delta}^{[2]} = \left(\bm y - \hat{\bm y}\right) \odot \sigma'(\bm z^{[2]})"
    expected = r"\bm{\delta}^{[2]} = \left(\hat{\bm y} - \bm y\right) \odot \sigma'(\bm z^{[2]})"
    assert judge_formula(latex).correction == expected


def test_failing_link_of_a_chain_is_named():
    verdict = judge_formula(r"2 \cdot 3 + 1 = 6 + 1 = 8")
    assert (verdict.link, verdict.correction) == (2, r"2 \cdot 3 + 1 = 6 + 1 = 7")
    assert verdict.reason == "the left side is 7 and the right side is 8"


def test_ends_of_a_chain_are_compared_around_an_unknown_side():
    assert judge_formula(r"\delta^{[2]} = Q = y - \hat{y}").status == "incorrect"


def test_formula_without_a_small_correction_gets_the_true_one():
    verdict = judge_formula(r"z^{[2]} = b^{[2]} \odot a^{[2]}")
    assert verdict.correction == "z^{[2]} = W^{[2]} a^{[1]} + b^{[2]}"


@pytest.mark.parametrize(
    ("latex", "status"),
    [
        (r"z^{[1]} = 0.5 x_1 - 2 x_2 + 1", "correct"),
        (r"z^{[1]} = 0.5 \cdot 4 - 2 \cdot 1 + 1 = 1", "correct"),
        (r"a^{[1]} \approx 0.73", "correct"),
        (r"a^{[1]} \approx 0.75", "unchecked"),
        (r"z^{[1]} = 0.6 x_1 - 2 x_2 + 1", "unchecked"),
    ],
)
def test_numbers_are_compared_with_the_values_of_the_network(latex, status):
    layers = [Dense(1, weights=[[0.5, -2]], bias=[1])]
    model = Model(inputs=2, layers=layers, examples=[Example([4, 1], [1])])
    assert judge_formula(latex, model).status == status


def test_weight_decay_is_part_of_the_cost():
    model = Model(inputs=3, layers=[Dense(4), Dense(2)], weight_decay=0.1)
    latex = r"\frac{\partial J}{\partial W^{[1]}} = \delta^{[1]} x^T"
    assert judge_formula(latex, model).status == "incorrect"
    assert judge_formula(latex + r" + \lambda W^{[1]}", model).status == "correct"
