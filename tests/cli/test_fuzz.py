"""Mutated input is either accepted or rejected in one line. Fuzzing's findings are kept here."""

import math
import random
from pathlib import Path

import pytest
from support import fuzz

ROUNDS = {"fuzz_roster": 8, "fuzz_answers": 15, "fuzz_table": 30}


@pytest.mark.parametrize("case", fuzz.CASES, ids=lambda case: case.__name__)
def test_mutated_input_is_accepted_or_rejected_in_one_line(chalknet, case):
    if case is fuzz.fuzz_answers:
        chalknet("worksheet 1-1 --count 2 -o quiz")
    statuses = set()
    for seed in range(ROUNDS.get(case.__name__, 50)):
        argv = case(random.Random(seed))
        statuses.add(status := chalknet.run(argv))
        if status:
            assert (status, chalknet.stderr.count("\n")) == (2, 1), (seed, argv)
    assert statuses == {0, 2}, "some mutations should be accepted, and some rejected"


def compute_sigmoid(z):
    return 1 / (1 + math.exp(-z))


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("min(sigmoid(pi), sigmoid(e*z))", compute_sigmoid(math.pi)),
        ("max(log(relu(0.5)), -z)", math.log(0.5)),
        ("sigmoid(exp(0)) + (3 if z > 0 else z)", compute_sigmoid(1) + 3),
    ],
)
def test_a_formula_may_apply_an_activation_to_a_constant(chalknet, formula, value):
    Path("f.toml").write_text(f'inputs=1\n[[layers]]\ntype="activation"\nactivation="{formula}"')
    assert chalknet.run_json("eval f.toml --input 2")["output"] == [[pytest.approx(value)]]


@pytest.mark.parametrize("formula", ["min(2, 1/(e if z > 0 else z))", "step(min(0**z, 99))"])
def test_a_formula_that_sympy_cannot_order_is_refused(chalknet, formula):
    assert "can't be told apart" in chalknet.run_failing(f"summary 1-1 --activation '{formula}'")


def test_a_derivative_that_overflows_is_no_failure_of_the_check(chalknet):
    line = "notes 1-1 --seed 0 --input 1 --target 1 --backward --activation 1e299/(2-z)"
    assert "range of floats" in chalknet.run_failing(line)


def test_a_loss_is_named_in_any_case(chalknet):
    loss = [
        chalknet.run_json(f"eval mazur.toml --gradients --loss {n}")["loss"] for n in ("MSE", "mse")
    ]
    assert loss[0] == loss[1]


def test_a_line_break_in_an_argument_stays_out_of_the_message(chalknet):
    assert "--input 0. 5: " in chalknet.run_failing("eval 1-1 --seed 0 --input '0.\n5'")


def test_integers_too_long_for_python_to_convert(chalknet):
    Path("long.toml").write_text(f"title = 0x{'f' * 5000}\ninputs = 1\nlayers = [{{units = 1}}]")
    assert "characters in a number" in chalknet.run_failing("summary long.toml")
    Path("class.csv").write_text("id\nada\n")
    line = f"worksheet 1-1 -o quiz --students class.csv --id-column {'9' * 5000}"
    assert "no column" in chalknet.run_failing(line)
