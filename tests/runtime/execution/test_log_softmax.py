"""The log-softmax activation and its loss."""

import numpy as np
import pytest
import torch
from support import torch_oracle
from support.generated_code import load_module

import chalknet
from chalknet import ChalknetError, Dense, Network
from chalknet.codegen.listing import LISTING_STYLES


def build_classifier():
    layers = [Dense(2, "tanh"), Dense(3, "log_softmax")]
    return Network(2, layers, loss="negative_log_likelihood").initialized(0)


def test_large_gaps_and_offsets_lose_no_digits():
    net = Network(3, [Dense(3, "log_softmax", np.eye(3), False)])
    logits = np.float32([[50, 1, -50], [1000, 0, -1000], [1e8, 1e8, 1e8]])
    expected = [[0, -49, -100], [0, -1000, -2000], [-np.log(3)] * 3]
    np.testing.assert_allclose(net(logits), expected, 1e-6, 1e-20)
    for style in LISTING_STYLES:
        predict = load_module(net, style)["predict"]
        np.testing.assert_allclose(predict(logits), expected, 1e-12, 1e-20)


def test_negative_log_likelihood_agrees_with_pytorch():
    net = build_classifier()
    x = np.array([[1.0, 2], [-1, 0.5]])
    classes = [2, 0]
    values = torch_oracle.to_torch_parameters(net)
    output = torch_oracle.run_forward(net, torch_oracle.to_torch_tensor(x), values)[1]
    expected = torch.nn.functional.nll_loss(output, torch.tensor(classes))
    expected.backward()
    loss, gradients = net.gradients(x, classes)[:2]
    assert loss == pytest.approx(expected.item())
    for name, value in values.items():
        np.testing.assert_allclose(gradients[name], value.grad, atol=1e-14)
    with pytest.raises(ChalknetError, match="add up to 1"):
        net.gradients(x, np.ones((2, 3)))


def test_the_notes_describe_a_log_softmax(tmp_path):
    net = build_classifier().with_examples([[1, 2]], [0])
    net.write(tmp_path / "notes.md", backward=True)
    text = (tmp_path / "notes.md").read_text("utf-8")
    assert "Each output of a log-softmax" in text and "log-probabilities" in text
    assert " softmax" not in text.replace("logarithm of the softmax", "")


def test_a_stored_softmax_followed_by_a_logarithm_still_opens(tmp_path):
    path = tmp_path / "net.toml"
    path.write_text(
        'format = 1\ninputs = 2\n\n[[layers]]\nunits = 2\nactivation = "softmax"\n'
        "weights = [[1, 0], [0, 1]]\nbias = false\n\n"
        '[[layers]]\ntype = "activation"\nactivation = "log(z)"\n'
    )
    np.testing.assert_allclose(chalknet.load(path)(np.log([1, 3])), np.log([0.25, 0.75]))
