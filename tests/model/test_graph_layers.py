"""Concatenation, slices, stop-gradient, upsampling and cross-attention, on every route."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.random_graphs import assert_graph_equals_torch, run_torch_attention

from chalknet import (
    Activation,
    Add,
    Attention,
    ChalknetError,
    Concat,
    Conv2D,
    Dense,
    EquationLayer,
    Flatten,
    LastStep,
    Network,
    Residual,
    Scaling,
    StopGradient,
    Tied,
    Upsample,
)


def assert_output_equals_torch(net, compute_output):
    """For a network with one output and the default loss. Also runs the check."""

    def run_torch(parameters, inputs, targets):
        a, (y,) = compute_output(parameters, *inputs.values()), targets.values()
        return [a], ((a - y) ** 2 / 2).sum() / len(a)

    net = net.initialized(0)
    assert_graph_equals_torch(net, run_torch)
    assert net.check(backward=True)


def apply_dense(p, number, x):
    return F.linear(x, p[f"W{number}"], p[f"b{number}"]).tanh()


def build_concatenating_network(shape, other_shape):
    layers = [
        Dense(2, "tanh", name="h", inputs=["u"]),
        Concat(inputs=["v", "h", "h"]),
        Dense(2, "tanh"),
    ]
    return Network({"u": shape, "v": other_shape}, layers)


@pytest.mark.parametrize("shapes", [(3, 70), ([2, 3], [2, 1])])
def test_concat_equals_torch(shapes):
    def compute_output(p, u, v):
        h = apply_dense(p, 1, u)
        return apply_dense(p, 3, torch.cat([v, h, h], -1))

    assert_output_equals_torch(build_concatenating_network(*shapes), compute_output)


def test_concat_of_symbolic_sizes_passes_the_check():
    assert build_concatenating_network("n", "d").check(backward=True)


def test_summary_parenthesizes_a_concatenated_size():
    assert "2 × (d + 4) + 2" in str(build_concatenating_network("n", "d").summary())


@pytest.mark.parametrize(("notation", "separator"), [("ng", r"\\"), ("pytorch", "&")])
def test_concat_prints_as_blocks_and_its_gradient_as_slices(notation, separator):
    net = build_concatenating_network(3, 3)
    forward = net.forward().layer(2).matrices(notation=notation).latex()
    assert forward.partition("{bmatrix}")[2].partition("{bmatrix}")[0].count(separator) == 2
    backward = net.backward().layer(1).matrices(notation=notation).latex().replace(" ", "")
    assert "_{4{:}5}" in backward
    assert "_{6{:}7}" in backward


def test_upsample_equals_torch():
    def compute_output(p, x):
        return F.interpolate(F.conv2d(x, p["W1"], p["b1"]).tanh(), scale_factor=(2, 3))

    net = Network([1, 2, 3], [Conv2D(2, [1, 2], "tanh"), Upsample([2, 3])])
    assert_output_equals_torch(net, compute_output)


@pytest.mark.parametrize(
    "inputs", [{"p": [2, 4], "k": [3, 3]}, {"p": [2, 4], "k": [3, 2], "v": [3, 1]}]
)
def test_cross_attention_equals_multihead_attention(inputs):
    def compute_output(p, query, *memory):
        parameters = {key.removesuffix("1"): value for key, value in p.items()}
        return run_torch_attention(parameters, 2, query, memory[0], memory[-1])

    def run_torch(p, x, y):
        a = compute_output(p, *x.values())
        return [a], ((a - y[""]) ** 2 / 2).sum() / len(a)

    assert_graph_equals_torch(Network(inputs, [Attention(2, bias=True)]).initialized(0), run_torch)


TYPED_LAYERS = {
    "concat": (
        "h[i] = g[i] * x[i]; c[k] = concat[k](x[k], h[k]); a[o] = sum[k](W[o, k] * c[k])",
        {"g": True, "W": {"shape": [2, 8]}},
        lambda p, x: F.linear(torch.cat([x, p["g1"] * x], 1), p["W1"]),
    ),
    "slices": (
        "h[i] = g[i] * x[i]; a[k: 2] = h[k + 0] * sigmoid(h[k + 2])",
        {"g": True},
        lambda p, x: F.glu(p["g1"] * x),
    ),
    "slice in a sum": (
        "h[i] = g[i] * x[i]; a[o] = sum[k](W[o, k] * h[k + 1])",
        {"g": True, "W": {"shape": [2, 2]}},
        lambda p, x: F.linear((p["g1"] * x)[:, 1:3], p["W1"]),
    ),
    "straight-through estimator": (
        "z[i] = g[i] * x[i]; a[i] = z[i] + stop_gradient(step(z[i]) - z[i])",
        {"g": True},
        lambda p, x: (z := p["g1"] * x) + ((z > 0).double() - z).detach(),
    ),
    "stopped parameter": (
        "a[i] = g[i] * stop_gradient(c[i] * x[i]) + step(d[i])",
        {"g": True, "c": True, "d": True},
        lambda p, x: p["g1"] * (p["c1"] * x).detach() + (p["d1"] > 0),
    ),
}


@pytest.mark.parametrize("name", TYPED_LAYERS)
def test_typed_layer_equals_torch(name):
    equations, parameters, compute_output = TYPED_LAYERS[name]
    net = Network(4, [EquationLayer(equations, parameters=parameters)])
    assert_output_equals_torch(net, compute_output)


def test_typed_recurrence_concatenates_its_state_and_its_input():
    def compute_output(p, x):
        h = x.new_zeros(len(x), 2)
        for step in x.unbind(1):
            h = F.linear(torch.cat([h, step], 1), p["W1"]).tanh()
        return h

    text = "c[t, k] = concat[k](h[t - 1, k], x[t, k]); h[t, i] = tanh(sum[k](W[i, k] * c[t, k]))"
    layer = EquationLayer(text, parameters={"W": True}, sizes={"i": 2})
    assert_output_equals_torch(Network([3, 3], [layer, LastStep()]), compute_output)


@pytest.mark.parametrize("function", ["sigmoid", "stop_gradient"])
def test_function_of_the_initial_state_keeps_its_shape(function):
    def compute_output(p, x):
        apply_function = torch.sigmoid if function == "sigmoid" else torch.detach
        h = x.new_zeros(len(x), 2)
        for step in x.unbind(1):
            h = step + F.linear(apply_function(h), p["U1"])
        return h

    text = f"h[t, i] = x[t, i] + sum[k](U[i, k] * {function}(h[t - 1, k]))"
    layers = [EquationLayer(text, parameters={"U": True}), LastStep()]
    assert_output_equals_torch(Network([2, 2], layers), compute_output)


def test_stop_gradient_in_a_loss():
    def run_torch(p, x, y):
        a = apply_dense(p, 1, x[""])
        return [a], (a * (a - y[""]).detach()).sum(1).mean()

    net = Network(2, [Dense(2, "tanh")], loss="sum[i](a[i] * stop_gradient(a[i] - y[i]))")
    assert_graph_equals_torch(net.initialized(0), run_torch)


def test_layers_before_a_stop_gradient_get_zeros():
    net = Network(3, [Dense(2, "tanh"), StopGradient(), Dense(2, "tanh")])
    assert_output_equals_torch(net, lambda p, x: apply_dense(p, 3, apply_dense(p, 1, x).detach()))
    assert net.check("theta", backward=True)


def test_layers_that_the_loss_ignores_get_zeros():
    def run_torch(p, x, y):
        outputs = [apply_dense(p, number, x[""]) for number in (1, 2)]
        return outputs, (outputs[0] ** 2).sum(1).mean()

    layers = [Dense(2, "tanh", name="p"), Dense(2, "tanh", name="q", inputs=["x"])]
    net = Network(2, layers, output_layers=["p", "q"], loss="sum[i](p[i]^2)")
    assert_graph_equals_torch(net.initialized(0), run_torch)
    assert "dW^{[2]} &= 0" in net.backward().layer(2).matrices().latex()


def test_logits_and_probabilities_may_have_other_readers():
    def run_torch(p, x, y):
        z = F.linear(x[""], p["W1"], p["b1"])
        outputs = [z.softmax(1), z.sigmoid(), apply_dense(p, 4, z)]
        losses = F.cross_entropy(z, y["p"], reduction="sum")
        losses += F.binary_cross_entropy_with_logits(z, y["q"], reduction="sum")
        return outputs, (losses + ((outputs[2] - y["r"]) ** 2 * outputs[1]).sum()) / len(z)

    layers = [
        Dense(2, "identity", name="z"),
        Activation("softmax", name="p"),
        Activation("sigmoid", name="q", inputs=["z"]),
        Dense(2, "tanh", name="r", inputs=["z"]),
    ]
    loss = {"q": "binary_cross_entropy", "r": "sum[i](q[i] * (a[i] - y[i])^2)"}
    net = Network(3, layers, output_layers=["p", "q", "r"], loss=loss)
    assert_graph_equals_torch(net.initialized(0), run_torch)


def build_tied_branches(**settings):
    layers = [
        Dense(2, "identity", name="p"),
        Tied("p", name="q"),
        Dense(2, "tanh", name="r", inputs=["p"]),
        Add(inputs=["q", "r"]),
        Tied("p"),
    ]
    return Network(2, layers, **settings)


@pytest.mark.parametrize("settings", [{"weight_decay": 0.1}, {"tied": [["W1", "W3"]]}])
def test_bias_is_absorbed_in_tied_layers_and_branches(settings):
    assert build_tied_branches(**settings).check("theta", backward=True)


def test_scalings_are_not_folded_into_tied_weights():
    scalings = {"input_scaling": Scaling(1, 2), "output_scaling": Scaling(3, 4)}
    net = build_tied_branches(**scalings).initialized(0)
    np.testing.assert_allclose(net.folded()([0.5, -1]), net([0.5, -1]))


def test_input_kind_follows_every_reader():
    layers = [Flatten(name="f"), LastStep(name="s", inputs=["x"]), Concat(inputs=["f", "s"])]
    np.testing.assert_equal(Network([2, 1], layers)([[1], [2]]), [1, 2, 2])
    layers = [Upsample(name="up", inputs=["u"]), Concat(inputs=["up", "v"]), Flatten()]
    net = Network({"u": [1, 1], "v": [1, 2]}, layers)
    np.testing.assert_equal(net([[1]], [[2, 3]]), [1, 1, 2, 3])


@pytest.mark.parametrize(
    ("build_layer", "message"),
    [
        (Concat, "may differ only in their numbers of features"),
        (lambda: Attention(causal=True), "causal needs a key for each query"),
        (lambda: Attention(inputs=["u", "u", "v"]), "the keys have 2 steps, but the values have 3"),
        (lambda: Residual(2, inputs=["u", "v"]), "both inputs and skips"),
        (lambda: EquationLayer("a[t, k] = 2 * concat[k](u[t, k], v[t, k])"), "whole right side"),
        (lambda: EquationLayer("a[t, k] = concat[k](u[t, k], -v[t, k])"), "of its own"),
        (lambda: EquationLayer("a[t: 4, k] = concat[t](u[t, k], v[t, k])"), r"gives 2 \+ 3"),
    ],
)
def test_invalid_inputs_are_refused(build_layer, message):
    with pytest.raises(ChalknetError, match=message):
        Network({"u": [2, 2], "v": [3, 2]}, [build_layer()])
