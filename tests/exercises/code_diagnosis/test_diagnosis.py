"""Correct and mistaken functions and expressions, compared with the network."""

import re

import numpy as np
import pytest
import sympy
import torch
from support import torch_oracle, worksheet_networks
from support.external_tools import REPOSITORY_ROOT
from support.simulated_student import compute_sigmoid, solve_exercise

import chalknet
from chalknet import ChalknetError
from chalknet.exercises.calculations.mistakes import MISTAKE_INJECTORS

NET = chalknet.load("3-4-2")


def create_student_code(computes, mistake, activations):
    def code(X, Y, W1, b1, W2, b2, rate=0.1):
        values = solve_exercise(
            list(zip((W1, W2), (b1, b2), activations, strict=True)), X, Y, rate, mistake
        )
        prefix = {"gradients": "d", "update": "new_"}[computes]
        return {name: values[prefix + name.lower()] for name in ("W1", "b1", "W2", "b2")}

    return code


INJECTED = [
    *((name, (name, 1)) for name in ("transposed", "no-bias", "bias-by-example", "no-activation")),
    *((name, (name, 1)) for name in ("a-for-z", "no-slope", "no-rate")),
    *((name, (name, 2)) for name in ("z-for-a", "earlier-layer", "softmax-axis", "early-update")),
    *((name, (name, "all")) for name in ("no-mean", "mean-twice", "wrong-sign")),
]


def test_every_known_mistake_is_injected_in_some_test():
    assert {name for name, _ in INJECTED} | {*worksheet_networks.MISTAKES.values()} == set(
        MISTAKE_INJECTORS
    )


@pytest.mark.parametrize(("name", "mistake"), [(None, None), *INJECTED])
def test_an_injected_mistake_is_named(name, mistake):
    net = chalknet.load("2-2-2", activation="tanh,softmax")
    result = net.diagnose(
        create_student_code("update", mistake, ("tanh", "softmax")), "update", batch=2
    )
    assert bool(result) == (name is None)
    assert result.mistakes == ((name,) if name else ())


def compute_with_copied_line(x, W1, b1, W2, b2):
    z1 = [W1[i] @ x + b1[i] for i in range(4)]
    return [compute_sigmoid(z1[i]) for i in range(2)]


@pytest.mark.parametrize(
    "code", [compute_with_copied_line, lambda x, W1, b1, W2, b2: compute_sigmoid(W1 @ x + b1)]
)
def test_the_copied_line_is_identified(code):
    result = NET.diagnose(code)
    assert result.mistakes == ("earlier-layer",)
    assert "computes a2 = sigmoid(z1), where the network has a2 = sigmoid(z2)" in str(result)
    with pytest.raises(AssertionError, match=r"a2 = sigmoid\(z1\)"):
        result.require()


def test_the_counterexample_is_minimal_and_reproducible():
    result = NET.diagnose(compute_with_copied_line)
    x, W1, b1, W2, b2 = (result.counterexample[name] for name in ("x", "W1", "b1", "W2", "b2"))
    assert sum(map(np.count_nonzero, (x, W1, b1, W2, b2))) == 1
    assert result.expected == pytest.approx(compute_sigmoid(W2 @ compute_sigmoid(W1 @ x + b1) + b2))
    assert result.found == pytest.approx(compute_with_copied_line(x, W1, b1, W2, b2))
    assert result.found != pytest.approx(result.expected)


@pytest.mark.parametrize(
    "activation", [a for a in torch_oracle.ACTIVATIONS if a not in ("step", "threshold", "sign")]
)
def test_pytorch_agrees_for_every_activation(activation):
    net = chalknet.load("2-2", activation=[activation]).replace(loss="absolute_error")

    def code(x, y, parameters):
        values = {
            name: torch_oracle.to_torch_tensor(array).requires_grad_()
            for name, array in parameters.items()
        }
        torch_oracle.compute_cost(net, x, y, values).backward()
        return {name: value.grad for name, value in values.items()}

    net.diagnose(code, "gradients", batch=True).require()


def test_code_may_hold_the_parameters_itself_and_work_in_float32():
    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2))
    net = chalknet.load(module)
    assert net.diagnose(lambda data: module(torch.tensor(data, dtype=torch.float32)))
    assert net.diagnose(net, batch=True)
    assert not net.diagnose(lambda x: net(x) * 1.001)


def test_a_notation_sets_the_arrays_layout():
    def predict_columns(X, W1, b1, W2, b2):
        return compute_sigmoid(W2 @ compute_sigmoid(W1 @ X + b1) + b2)

    def predict_d2l(X, weights, biases):
        return compute_sigmoid(compute_sigmoid(X @ weights[0] + biases[0]) @ weights[1] + biases[1])

    assert NET.diagnose(predict_columns, batch=5, notation="ng")
    assert NET.diagnose(predict_d2l, batch=5, notation="d2l")
    result = NET.diagnose(predict_d2l, batch=5)
    assert result.mistakes == ("transposed",)
    assert "raises ValueError" in str(result)


def test_a_wrong_value_at_a_discontinuity_is_detected():
    net = chalknet.load("2-1", activation="step")
    assert net.diagnose(lambda x, W, b: W @ x + b > 0)
    result = net.diagnose(lambda x, W, b: W @ x + b >= 0)
    assert (bool(result), result.mistakes, result.found, result.expected) == (False, (), 1, 0)


@pytest.mark.parametrize(
    "returned", [None, "text", np.full(2, np.nan), np.zeros(5), {"z": 1}, [1j, 1]]
)
def test_an_invalid_return_value_is_diagnosed(returned):
    result = NET.diagnose(lambda x, parameters: returned)
    assert not result
    assert "no known mistake" in str(result)


def test_expressions_are_diagnosed_too():
    net = chalknet.load("2-2")
    x1, x2, w11, w12, w21, b1, y1, a1 = sympy.symbols("x_1 x2 w1_1_1 w1_1_2 w1_2_1 b1_1 y_1 a1_1")
    assert net.diagnose(w11 * x1 + w12 * x2 + b1, "z1_1")
    assert net.diagnose(w11 * x1 + w12 * x2, "z1_1").mistakes == ("no-bias",)
    assert net.diagnose(w11 * x1 + w21 * x2 + b1, "z1_1").mistakes == ("transposed",)
    assert net.diagnose((a1 - y1) * a1 * (1 - a1) * x2, "dw1_1_2")
    assert net.diagnose((a1 - y1) * x2, "dw1_1_2").mistakes == ("no-slope",)
    assert all(net.diagnose(line) for line in net.backward().matrices().sympy[1:])


@pytest.mark.parametrize(
    ("code", "computes", "cause"),
    [
        ("lambda x: x", None, "neither a function nor"),
        (lambda x: x, None, "takes no W1"),
        (lambda x, parameters, extra: x, None, "'extra'"),
        (lambda x, parameters: x, "loss", "no argument for y"),
        (lambda x: x, "gradient", "Did you mean 'gradients'"),
        (sympy.Symbol("q"), "z1_1", "symbol 'q'"),
        (sympy.Function("g")(sympy.Symbol("x_1")), "z1_1", "no formula"),
    ],
)
def test_misuse_is_refused(code, computes, cause):
    with pytest.raises(ChalknetError, match=cause):
        NET.diagnose(code, computes)


def test_the_manual_prints_what_it_shows(capsys):
    page = (REPOSITORY_ROOT / "docs" / "teaching.md").read_text("utf-8")
    code, expected = re.findall(r"```(?:python|text)\n(.*?)```", page, re.S)[:2]
    exec(code, {})
    assert capsys.readouterr().out == expected
