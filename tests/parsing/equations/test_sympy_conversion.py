"""SymPy equations mean what NumPy computes for them, counted from 0 or from 1."""

import numpy as np
import pytest
import sympy as sp
from sympy import Eq, Function, Idx, IndexedBase, Sum

import chalknet
from chalknet import ChalknetError, Dense, EquationLayer, Network

X = np.array([2.0, -3.0, 5.0])
WEIGHTS = np.array([[1.0, 0.5, -1.0], [0.25, 2.0, 3.0]])
a, x, y, z, W = map(IndexedBase, "axyzW")
i, j, k, n, s = sp.symbols("i j k n s")
p, q = Idx("p", 2), Idx("q", (1, 3))
OUTER = np.outer(X, X)


@pytest.mark.parametrize(
    ("equations", "expected"),
    [
        (Eq(a[i], Sum(W[i, j] * x[j], (j, 0, 2))), WEIGHTS @ X),
        (Eq(a[i], Sum(W[i, j] * x[j], (j, 1, n))), WEIGHTS @ X),
        (Eq(a[p], Sum(W[p, Idx("j", 3)] * x[Idx("j", 3)], Idx("j", 3))), WEIGHTS @ X),
        (Eq(a[i], x[1] * x[i] / Sum(x[j], (j, 0, n - 1))), -3 * X / 4),
        (Eq(a[i], x[1] * x[i] / Sum(x[j], (j, 1, 3))), 2 * X / 4),
        (Eq(a[i], x[0] * x[2] * x[i]), 10 * X),
        (Eq(a[q], q * x[q]), [2, -6, 15]),
        (Eq(a[p], Sum(x[j] * (p - j) ** 2 * j, (j, 0, 2))), [37, 10]),
        (Eq(a[p], Sum(x[p + k], (k, 0, 1))), [-1, 2]),
        (Eq(a[i], x[i] - x[i - 1]), [2, -5, 8]),
        (Eq(a[i], x[i] / sp.sqrt(Sum(x[j] ** 2, (j, 1, n)) / n)), X / np.sqrt(np.mean(X**2))),
        (Eq(s, Sum(x[j] * x[k] ** 2, (j, 0, 2), (k, 1, 3))), X.sum() * (X**2).sum()),
        ([Eq(z[i], sp.Max(x[i], 1)), "a[i] = z[i]^2"], [4, 1, 25]),
        (Eq(a[i], sp.Piecewise((x[i], x[i] > 0), (sp.E * sp.Abs(x[i]), True))), [2, 3 * np.e, 5]),
        (Eq(a[i], Function("relu")(x[i]) + 0.1 * sp.sin(x[i])), X * (X > 0) + 0.1 * np.sin(X)),
        (Eq(a[i], Function("softmax")(x[i])), np.exp(X) / np.exp(X).sum()),
        (Eq(a[q], Function("softmax")(x[q])), np.exp(X) / np.exp(X).sum()),
        (Eq(a[i], Function("max")(x[i] * x[j], j)), OUTER.max(axis=1)),
        (Eq(a[i, j], x[i] * x[j] * sp.KroneckerDelta(i, j)), np.diag(X**2)),
        ([Eq(sp.Symbol("e"), x[0]), Eq(s, sp.E + sp.Symbol("e"))], np.e + 2),
    ],
)
def test_equations_give_the_expected_values(equations, expected):
    parameters = {"W": WEIGHTS} if "W" in str(equations) else {}
    net = Network(3, [EquationLayer(equations, parameters=parameters)])
    np.testing.assert_allclose(net(X), expected, rtol=1e-13)


def test_limits_give_sizes_and_survive_saving(tmp_path):
    equations = [Eq(z[k], Sum(W[k, j] * x[j], (j, 1, 3))), Eq(s, Sum(z[k] ** 2, (k, 1, 5)))]
    net = Network(3, [EquationLayer(equations, parameters=["W"])]).initialized(seed=0)
    assert net.parameters["W1"].shape == (5, 3)
    net.save(tmp_path / "net.toml")
    assert chalknet.load(tmp_path / "net.toml") == net


def test_a_loss_may_be_an_expression():
    loss = Sum(sp.Max(0, 1 - y[i] * a[i]), (i, 0, n - 1))
    net = Network(3, [Dense(2, "identity", weights=WEIGHTS, bias=False)], loss=loss)
    assert net.gradients([X], [[1, 1]]).loss == pytest.approx(5.5)


@pytest.mark.parametrize(
    ("equations", "cause"),
    [
        (Eq(s, Sum(x[j], (j, 0, n))), "runs from 0 to n"),
        (Eq(s, Sum(x[j], (j, 2, 3))), "runs from 2 to 3"),
        (Eq(s, Sum(x[j], (j, 0, 2)) * Sum(x[j] ** 2, (j, 0, 1))), "size mismatch"),
        (Eq(a[i], Sum(x[j], (j, 1, i))), "depend on the index i"),
        (Eq(a[i], x[1] * x[i]), "from 0 or from 1"),
        (Eq(a[i], i * x[i]), "from 0 or from 1"),
        (Eq(s, x[0] * Sum(x[j], (j, 1, 3))), "from 0 or from 1"),
        (Eq(a[i], sp.Symbol("1 + 2") * x[i]), "isn't allowed"),
        (Eq(a[i], Function("g")(x[i])), "unknown function 'g'"),
        (Eq(a[i, j], Function("softmax")(x[i] * x[j])), "needs its index"),
        (Eq(a[i], a[i]), "not an equation"),
    ],
)
def test_an_ambiguous_or_unsupported_equation_is_refused(equations, cause):
    with pytest.raises(ChalknetError, match=cause):
        Network(3, [EquationLayer(equations)])
