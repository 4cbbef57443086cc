"""A formula in z is parsed without being executed, and an invalid one is rejected."""

import math

import pytest
import sympy

import chalknet
from chalknet import Activation, ChalknetError, Dense, Network

u = sympy.Symbol("u")


@pytest.mark.parametrize(
    ("source", "function"),
    [
        ("ReLU", lambda z: max(z, 0)),
        ("Leaky ReLU", lambda z: max(z, z / 100)),
        ("leaky_relu(z, 0.3)", lambda z: max(z, 0.3 * z)),
        ("z^2 − 1", lambda z: z * z - 1),
        ("z²", lambda z: z * z),
        ("-z**2 / (2 - z)**3", lambda z: -(z**2) / (2 - z) ** 3),
        ("2**-z", lambda z: 2**-z),
        ("e^z + pi", lambda z: math.exp(z) + math.pi),
        ("z * sigmoid(1.702 * z)", lambda z: z / (1 + math.exp(-1.702 * z))),
        ("z if -1 < z <= 1 else 0", lambda z: z * (-1 < z <= 1)),
        (
            "0 if abs(z) < 1 else z - sign(z)",
            lambda z: 0 if abs(z) < 1 else z - math.copysign(1, z),
        ),
        (sympy.erf(u) + 0.1 * u, lambda z: math.erf(z) + 0.1 * z),
        (sympy.Piecewise((u, u > 1), (sympy.sin(u), True)), lambda z: z if z > 1 else math.sin(z)),
        (sympy.Max(u, 0) ** 2, lambda z: max(z, 0) ** 2),
    ],
)
def test_formula_computes_saves_checks_and_generates_code(source, function, tmp_path):
    z = [-3, -1, -0.5, 0, 0.25, 1, 1.5]
    net = Network(len(z), [Activation(source)])
    expected = pytest.approx(list(map(function, z)), rel=1e-14)
    assert net(z) == expected
    net.save(tmp_path / "net.toml")
    assert chalknet.load(tmp_path / "net.toml") == net
    for style in ("loops", "batch"):
        exec(net.code(style), namespace := {})
        assert namespace["predict"](z) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("sigmod", "Did you mean 'sigmoid'"),
        ("x**2", "The variable is called z"),
        ("2z", "can't be read"),
        ("z.real", "isn't allowed"),
        ("[z][0]", "isn't allowed"),
        ("(lambda: z)()", "isn't allowed"),
        ("__import__(z)", "unknown function"),
        ("z + 'a'", "isn't allowed"),
        ("9**9**9", "exponent"),
        ("(z**99)**99", "exponent"),
        ("z * 1e999999999", "range of floats"),
        ("z + exp(exp(exp(99)))", "range of floats"),
        ("z / 0", "not a real number"),
        ("z + (-8)**(1/3)", "not a real number"),
        ("3", "doesn't depend on z"),
        ("softmax(2 * z)", "whole layer"),
        ("1 if sin(z) > 0 else 0", "compare z"),
        ("exp(" * 30 + "z" + ")" * 30, "nesting"),
        ("z+" * 300 + "z", "characters"),
        (u * sympy.Symbol("k"), "exactly one symbol"),
        (math.tanh, "not a name"),
    ],
)
def test_invalid_formula_is_rejected(source, message):
    with pytest.raises(ChalknetError, match=message):
        Activation(source)


def test_formula_is_never_executed(tmp_path):
    with pytest.raises(ChalknetError):
        Activation(f"z + open({str(tmp_path / 'created')!r}, 'w').write('x')")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("formula", "value", "derivative"),
    [("tan(pi/2 - z)", 1 / math.tan(4), -1 / math.sin(4) ** 2), ("abs(sqrt(z) - 3)", 1, -0.25)],
)
def test_a_formula_that_sympy_would_rewrite_with_another_function(formula, value, derivative):
    net = Network(1, [Dense(1, formula, [[1]], [0])])
    assert net([4]) == pytest.approx([value])
    assert net.jacobian([4])[0] == pytest.approx([derivative])
    assert net.check()
