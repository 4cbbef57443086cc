"""Layers that refer to each other by name."""

import pickle

import numpy as np
import pytest

from chalknet import Add, ChalknetError, Dense, EquationLayer, Multiply, Network, Tied, load

W = np.array([[0.5, -1.0], [0.25, 2.0]])
X = np.array([1.0, -2.0])


def build_encoder(**fields):
    return Dense(2, "tanh", W, False, **fields)


def test_branches_and_a_tied_layer_give_the_expected_values():
    layers = [
        build_encoder(name="first"),
        Tied("first", name="second"),
        Multiply(inputs=["first", "second"], name="product"),
        Add(inputs=["product", "input"]),
    ]
    net = Network(2, layers)
    first = np.tanh(W @ X)
    np.testing.assert_allclose(net(X), first * np.tanh(W @ first) + X)
    assert list(net.parameters) == ["W1"]
    assert pickle.loads(pickle.dumps(net)) == net


@pytest.mark.parametrize("suffix", [".toml", ".json"])
def test_a_graph_is_saved_without_loss(tmp_path, suffix):
    gate = EquationLayer(
        "a[i] = g[i] * left[i]\n  + c * right[i]",
        parameters={"g": {"shape": [2]}},
        constants={"c": "1/3"},
        name="gate",
    )
    layers = [gate, build_encoder(name="p"), Tied("p", name="q", inputs=["left"])]
    net = Network(
        {"left": 2, "right": 2},
        layers,
        output_layers=["p", "q"],
        loss={"p": "mse", "q": "sum[i](abs(a[i] - y[i]))"},
        loss_weights={"q": 0.5},
    )
    net.save(tmp_path / f"net{suffix}")
    assert load(tmp_path / f"net{suffix}") == net


def test_a_tied_layer_may_repeat_settings(tmp_path):
    path = tmp_path / "net.toml"
    first = '{ name = "p", units = 2, activation = "tanh" }'
    path.write_text(f'inputs = 2\nlayers = [{first}, {{ tied_to = "p", units = 2 }}]')
    assert load(path) == Network(2, [Dense(2, "tanh", name="p"), Tied("p")])


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([Dense(2, name="p"), Dense(2, name="p")], "two layers or inputs are named 'p'"),
        ([Dense(2, name="hidden"), Dense(2, inputs=["hiden"])], "Did you mean 'hidden'"),
        ([Dense(2, inputs=["p"]), Dense(2, name="p")], "'p' is not an earlier layer"),
        ([Dense(2), Dense(2, inputs=["input"])], "layer 1: no layer reads its output"),
        ([Dense(2), Add()], "takes at least 2"),
        ([Dense(2, name="p"), Dense(2, inputs=["p", "input"])], "takes at most 1"),
        ([Dense(3, name="p"), Add(inputs=["p", "input"])], "the same shape"),
        ([Dense(3, name="p"), Tied("p")], "Tie parameters of the same shape"),
        ([build_encoder(name="p"), Dense(2, tied_to="p")], "differs from it in activation"),
    ],
)
def test_invalid_wiring_is_refused(layers, message):
    with pytest.raises(ChalknetError, match=message):
        Network(2, layers)
