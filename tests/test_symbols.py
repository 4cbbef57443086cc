"""`net.symbols`, a network on SymPy expressions, and the `.sympy` forms of typed layers."""

from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import chalknet as cn
from chalknet import ChalknetError, Dense, EquationLayer, Network

EXAMPLES = Path(__file__).parent.parent / "examples"
x, t = sp.symbols("x t")
TINY = Network(2, [Dense(1, "tanh", weights=[[2, -0.5]], bias=[1])])


def test_the_symbols_are_those_of_the_forms():
    net = Network(2, [Dense(3, "tanh")])
    symbols = net.symbols
    z, _ = net.forward().matrices().sympy
    assert z.rhs == symbols["W1"] * symbols["x"] + symbols["b1"]
    assert z.rhs[2].diff(symbols["x_2"]) == symbols["w1_3_2"]
    assert net.forward().sums().sympy[0].has(symbols.indexed["W1"])
    assert "x_3" not in symbols
    with pytest.raises(ChalknetError, match="unknown symbol 'W2'"):
        symbols["W2"]


def test_typed_names_are_kept_and_stay_distinct():
    equations = "dh[i] = gamma * x[i] + x_1; h[i] = dh[i]^2"
    net = Network({"x": 2, "x_1": []}, [EquationLayer(equations, ["gamma"], inputs=["x", "x_1"])])
    symbols = net.symbols
    assert list(symbols) == ["x", "x_1_", "gamma1", "dh1", "h1_", "y"]
    first = net.forward().neurons().sympy[0]
    assert first.rhs == symbols["gamma1"] * symbols["x_1"] + symbols["x_1_"]


def test_expressions_give_expressions():
    assert TINY([x, t**2])[0] == sp.tanh(2 * x - t**2 / 2 + 1)
    assert TINY(sp.Matrix([x, sp.Rational(1, 5)]))[0] == sp.tanh(2 * x + sp.Rational(9, 10))
    assert TINY([[x, 0], [0, t]]).tolist() == [[sp.tanh(2 * x + 1)], [sp.tanh(1 - t / 2)]]
    assert TINY([sp.Rational(1, 2), 4]).dtype == np.float64


def test_symbolic_parameters_stay_symbols():
    net = Network(1, [Dense(1, "identity")])
    assert net([x])[0] == net.symbols["w1_1_1"] * x + net.symbols["b1_1"]


def test_several_inputs_give_several_outputs():
    layers = [
        EquationLayer("a = sum[i](u[i]) * s", name="first", inputs=["u", "s"]),
        EquationLayer("a[i] = u[i]^2", name="second", inputs=["u"]),
    ]
    first, second = Network({"u": 2, "s": []}, layers, output_layers=["first", "second"])([x, 1], t)
    assert (first, second.tolist()) == ((x + 1) * t, [x**2, 1])


@pytest.mark.parametrize("activation", ["tanh", "relu", "softmax"])
def test_the_expression_has_the_values_and_derivatives_of_the_network(activation):
    net = Network(2, [Dense(6, activation), Dense(2, activation), Dense(1, "identity")])
    net = net.initialized(seed=1)
    symbols, point = sp.symbols("x t", real=True), [0.3, -0.8]
    (output,) = net(symbols)
    values = dict(zip(symbols, point, strict=True))
    assert float(output.xreplace(values)) == pytest.approx(net(point)[0])
    derivative = output.diff(symbols[1]).xreplace(values)
    assert float(derivative) == pytest.approx(net.jacobian(point)[0, 1])


def test_a_maximum_keeps_the_cases_of_its_candidates():
    pooled = Network([1, 2], [cn.Activation("relu"), cn.MaxPool(2)])([[x, t]])
    assert pooled[0, 0].subs({x: -1, t: -2}) == 0
    typed = Network(2, [EquationLayer("a = max[j](x[j] if x[j] > 0 else 7)")])
    assert typed([x, t]).subs({x: -1, t: 2}) == 7


def test_text_is_never_sympified_and_a_large_expression_is_refused():
    with pytest.raises(ChalknetError, match="not a finite number"):
        TINY([x, "t + 1"])
    with pytest.raises(ChalknetError, match="too many terms"):
        cn.load("2-20-20-20-20-1")([x, t])


@pytest.mark.parametrize(
    "name", ["equations/rbf", "equations/mixture-of-experts", "graphs/siamese"]
)
@pytest.mark.parametrize("form", ["neurons", "matrices"])
def test_the_exported_equations_give_the_outputs(name, form):
    net = cn.load(EXAMPLES / f"{name}.toml").initialized(seed=0)
    generator = np.random.default_rng(0)
    inputs = {s.symbol or "x": generator.normal(size=s.shape) for s in net.model.input_tensors}
    values = {}
    for key, array in inputs.items():
        values |= zip(net.symbols[key], array.ravel(), strict=True)
    for left, right in (e.args for e in getattr(net.forward().with_values(), form)().sympy):
        results = list(sp.Matrix([right]).xreplace(values))
        values |= zip(sp.Matrix([left]), results, strict=True)
    np.testing.assert_allclose(
        np.array(results, dtype=float), np.ravel(net(inputs))[-len(results) :]
    )


def test_digits_round_the_values_of_a_form():
    net = Network(2, [Dense(1, "tanh", weights=[[0.12345, 2]], bias=["1/3"])])
    valued = net.forward().with_values()
    assert "0.12345" in valued.closed_form().latex()
    for form in (valued.closed_form, valued.neurons, valued.matrices):
        latex = form(digits=2).latex()
        assert r"\approx" in latex and "0.33" in latex and "0.12" in latex and "0.123" not in latex
    assert str(valued.neurons(digits=2).sympy[0].rhs) == "0.12*x_1 + 2*x_2 + 0.33"
