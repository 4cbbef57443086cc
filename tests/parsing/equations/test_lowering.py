"""Typed equations mean what NumPy computes for them, and each error has its line and column."""

import random
import re

import numpy as np
import pytest

from chalknet import ChalknetError, EquationLayer, Network

X = np.array([2.0, -3.0, 5.0])
W = np.array([[1.0, 0.5, -1.0], [0.25, 2.0, 3.0]])


def build_network(equations, inputs=3, **fields):
    return Network(inputs, [EquationLayer(equations, **fields)])


@pytest.mark.parametrize(
    ("equations", "expected"),
    [
        ("a[i] = x[i] * x[1]", [4, -6, 10]),
        ("a[i] = x[i] - x[i - 1]", [2, -5, 8]),
        ("a[i] = x[4 - i] + 0 * x[i] + x[i]", [7, -6, 7]),
        ("a[i] = x[i] - max[j](x[j])", X - 5),
        ("a[i] = x[i] - min[j](x[j])", X + 3),
        ("a[i] = x[i] - mean[i](x[i])", X - X.mean()),
        ("a[i] = x[i] - logsumexp[k](x[k])", X - np.log(np.exp(X).sum())),
        ("a[k] = softmax[k](x[k])", np.exp(X) / np.exp(X).sum()),
        ("a[i] = -x[i]^2 / 2", -(X**2) / 2),
        ("a[i] = x[i]² − 2·x[i]", X**2 - 2 * X),
        ("a[i] = x[i] if x[i] > 0 else e * x[i]", [2, -3 * np.e, 5]),
        ("a[i] = i * x[i]", [2, -6, 15]),
        ("e[i] = 2 * x[i]; mean = mean[i](e[i]); a[i] = e[i] - mean", 2 * (X - X.mean())),
        ("lambda[i] = x[i] +  # a comment\n 1\n\na[i] = lambda[i]\r\n  * 2", 2 * (X + 1)),
        ("v[i] = u[i] + 1\nu[i] = 2 * x[i]\na[i] = v[i]", 2 * X + 1),
        ("\ufeffu[i] := x[i] — 1,\n\ta[i] = π ⋅ u[i].", np.pi * (X - 1)),
        ("Σ[i] = x[i]²; a = √(Σ[j](Σ[j])) + ∑[j](x[j])", np.sqrt(38) + 4),
        ("a[i: 2] = sum[u: 2](x[i + u - 1])", [-1, 2]),
        ("g[i, j] = x[i] * x[j]\na[i] = g[i, i]", X**2),
    ],
)
def test_equations_give_the_expected_values(equations, expected):
    np.testing.assert_allclose(build_network(equations)(X), expected, rtol=1e-13)


def test_an_index_has_a_size_in_each_equation():
    equations = "h[i] = sum[j](W[i, j] * x[j]); a[i] = sum[j](W[j, i] * h[j])"
    np.testing.assert_allclose(build_network(equations, parameters={"W": W})(X), W.T @ W @ X)


@pytest.mark.parametrize(
    ("equations", "fields", "expected"),
    [
        ("a[i] = sum[j](W[i, j] * x[j])", {"sizes": {"i": 4}}, (4, 3)),
        ("a[i] = sum[j, k](W[i, j, k] * x[j] * x[k])", {"sizes": {"i": "n"}}, ("n", 3, 3)),
        ("a[i] = W[2] * x[i] + W[1]", {}, (2,)),
        ("a[i] = W * x[i]", {}, ()),
        ("a[i] = sum[u](W[u] * x[i + u - 1])", {"sizes": {"u": 2, "i": 2}}, (2,)),
    ],
)
def test_shapes_are_inferred(equations, fields, expected):
    (parameter,) = build_network(equations, parameters={"W": True}, **fields).model.parameters
    assert tuple(map(str, parameter.shape)) == tuple(map(str, expected))


def test_a_recurrence_is_scheduled_by_its_dependencies():
    equations = "g[t, i] = h[t, i] / 2\nh[t, i] = g[t - 1, i] + x[t, i]"
    output = build_network(equations, inputs=[3, 1])([[4], [1], [0]])
    np.testing.assert_allclose(output, [[4], [3], [1.5]])


@pytest.mark.parametrize(
    ("equations", "location", "cause"),
    [
        ("a[i] = x[j]", (1, 10), "the index j is unbound"),
        ("a[i] = sum[j](x[i])", (1, 12), "the index j is unused"),
        ("a[i, k] = x[i]", (1, 6), "the index k is unused"),
        ("u[i] = x[i]\na[i] = u[i, i]", (2, 8), "u has rank 1, but 2 subscripts"),
        ("a[i] = x[i] * W[i, 1]", (1, 15), "size mismatch: axis 1 of W has the size 2"),
        ("u[i] = x[i]\n  a[i] = gama[i] * u[i]", (2, 10), "unknown name 'gama'"),
        ("u[i] = a[i]\na[i] = u[i] + x[i]", (1, 8), "cycle"),
        ("h[t] = h[t - 2] + x[t]", (1, 8), "adjacent step"),
        ("u[i] = x[i]\na[i] = x[i]", (1, 1), "u is never used"),
        ("a[i] = x[i]; a[i] = x[i]", (1, 14), "already has a value"),
        ("a[i] = 2 x[i]", (1, 10), "an operator is missing"),
        ("a[i] = (x[i]", (1, 8), "never closed"),
        ("a[i] = x[i * i]", (1, 10), "not affine"),
        ("a[i] = x[i] * x[0]", (1, 15), "count from 1"),
        ("a[i] = x[i] / sum(x)", (1, 15), "needs its index"),
        ("a[i] = x[i] / 0", (1, 8), "not a real number"),
        ("a[i] = x[i] * __import__('os')", (1, 26), "isn't allowed"),
        ("a[i] = x[i] * 9^9^9", (1, 15), "exceeds the limit"),
        ("a[i] = x[i] * exp(10^99 * log(2))", (1, 15), "exceeds the limit"),
        ("a = sum[j: 2](x[j])", (1, 15), "size mismatch"),
        ("a = sum_k(x[k])", (1, 5), "as in sum[k](x[k])"),
        ("a = Σ_j x[j]", (1, 9), "as in sum[j](x[j])"),
        ("a = sum[j] x[j]", (1, 12), "as in sum[j](x[j])"),
        ("a = sum[j = 1](x[j])", (1, 11), "inside brackets"),
        ("a = sum[j](x[j], ^x[j])", (1, 5), "operand is missing"),
        ("a = W @ x", (1, 7), "sum[j](W[i, j] * x[j])"),
        ("a = x.T", (1, 6), "swapping subscripts"),
        ("a[i] = exp(x)", (1, 3), "as in x[i]"),
        ("a_i = x_i", (1, 7), "brackets: x[i]"),
        ("a[i] = x(i)", (1, 8), "square brackets"),
        ("a[i] = sum[j](W[ij])", (1, 17), "commas: i, j"),
        ("a[i] == x[i]", (1, 6), "expected ="),
        ("a[i] = 2(x[i] + 1)", (1, 8), "an operator is missing"),
        ("a[i] = x[i] if x[i] > 0", (1, 13), "no else"),
        ("a[i] = (x[i] > 0) * x[i]", (1, 9), "not a number"),
        ("a[i] = 1 if (x[i] if x[i] > 1 else 0) > 2 else 0", (1, 14), "can't contain cases"),
    ],
)
def test_an_error_has_its_line_and_column(equations, location, cause):
    expected = f"line {location[0]}, column {location[1]}: .*{re.escape(cause)}"
    with pytest.raises(ChalknetError, match=expected):
        build_network(equations, parameters={"W": W} if "W" in equations else {})


def test_mutated_text_is_accepted_or_refused_in_one_line():
    text = (
        "d[t, i] = sum[j]((x[t, j] - c[i, j])^2) + h[t - 1, i]\n"
        "h[t, i] = softmax[i](max(0, d[t, i])) if d[t, 1] > 1 else tanh(mean[k](c[i, k]))"
    )
    tokens = re.findall(r"\w+|\s+|.", text)
    replacements = [*tokens, ";", "=", "#", "1e999", "0.5", "²", "γ", "**", "lambda", "\0", "()"]
    generator = random.Random(0)
    accepted_count = 0
    for _ in range(1500):
        mutated = list(tokens)
        for _ in range(generator.randint(1, 2)):
            start = generator.randrange(len(mutated))
            inserted = generator.choices(replacements, k=generator.randint(0, 2))
            mutated[start : start + generator.randint(0, 3)] = inserted
        try:
            build_network("".join(mutated), [4, 3], parameters={"c": W})
            accepted_count += 1
        except ChalknetError as error:
            assert "\n" not in str(error)
    assert 20 < accepted_count < 500
