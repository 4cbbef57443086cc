"""The layer-by-layer second derivatives: their values, their printed form, and their check."""

import numpy as np
import pytest
import sympy as sp

import chalknet as cn
from chalknet import ChalknetError, Dense, EquationLayer, Network
from chalknet.ir.functions import Call
from chalknet.passes.differentiation.input_derivatives import InputDerivatives


def create_network():
    return Network(2, [Dense(2, "sigmoid"), Dense(1, "identity")]).initialized(seed=0)


def evaluate_equations(equations, values):
    for left, right in (equation.args for equation in equations):
        values |= zip(sp.Matrix([left]), sp.Matrix([right]).xreplace(values), strict=True)
    return {str(symbol): float(value) for symbol, value in values.items()}


@pytest.mark.parametrize("form", ["neurons", "matrices"])
def test_the_exported_equations_give_the_numeric_hessian_and_laplacian(form):
    layers = [Dense(3, "tanh"), Dense(2, "softmax"), Dense(1, "identity")]
    net, point = Network(2, layers).initialized(seed=0), [0.3, -0.7]
    forward = net.forward().with_values()
    passes = (forward, forward.hessian(), forward.laplacian())
    equations = [equation for step in passes for equation in getattr(step, form)().sympy]
    values = evaluate_equations(equations, dict(zip(net.symbols["x"], point, strict=True)))
    hessian = [[values[f"d2a3_dx_dx_1_{p}_{q}"] for q in (1, 2)] for p in (1, 2)]
    np.testing.assert_allclose(hessian, net.hessian(point)[0], rtol=1e-9)
    assert values["laplacian_a3_1"] == pytest.approx(net.laplacian(point)[0])


def test_a_deep_network_needs_no_closed_form():
    laplacian = cn.load("2-20-20-20-20-1", activation="tanh").forward().laplacian()
    assert len(laplacian.sums().sympy) == 20
    latex = "".join(laplacian.layer(3).matrices().latex().split())
    assert r"\nabla^{2}z^{[3]}&=W^{[3]}\,\nabla^{2}a^{[2]}" in latex


def test_a_softmax_is_differentiated_in_terms_of_its_output():
    assert "softmax" not in Network(2, [Dense(2, "softmax")]).forward().hessian().latex()


def test_the_section_is_written_only_on_request():
    net = create_network().with_examples([1, 0.5])
    assert "Laplacian" not in net.notes(backward=True).latex()
    latex = net.notes("hessian").latex()
    assert r"\sigma^{\prime\prime}(z)" in latex
    assert f"{net.laplacian([1, 0.5])[0]:.3f}" in latex.rpartition(r"\nabla^{2}")[2]


@pytest.mark.parametrize(
    "equations",
    [
        "d[i] = sum[j]((x[j] - c[i, j])^2); a[i] = exp(-d[i])",
        "a[i] = max[j](c[i, j] * x[j]^2)^2 + max(0, x[1])^3",
        "h[t] = tanh(c[1, 1] * h[t - 1] + x[t]); a[p] = h[p] * x[p]",
    ],
)
def test_typed_layers_pass_the_check(equations):
    layer = EquationLayer(equations, parameters={"c": {"shape": [2, 3]}})
    assert Network(3, [layer]).check(backward=False, hessian=True)


@pytest.mark.parametrize("order", ["second", "laplacian"])
def test_the_check_finds_a_missing_second_derivative(order):
    net = create_network()
    derivatives = InputDerivatives.for_model(net.model)
    wrong = (
        e._replace(value=e.value.replace(Call, lambda *_: 1)) for e in getattr(derivatives, order)
    )
    setattr(derivatives, order, tuple(wrong))
    assert not net.check(backward=False, hessian=True)


def test_images_are_refused_with_a_remedy():
    with pytest.raises(ChalknetError, match=r"use net\.hessian"):
        Network([1, 3, 3], [cn.Conv2D(1, 2)]).forward().hessian().latex()
