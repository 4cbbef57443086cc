"""Convolution, recurrence and attention: their numbers against PyTorch and published examples."""

import pickle

import numpy as np
import pytest
import sympy
import torch
from support import layer_families
from support.dense_networks import NOTATIONS
from support.external_tools import EXAMPLES_DIRECTORY
from support.generated_code import load_module
from support.torch_oracle import to_torch_parameters, to_torch_tensor

import chalknet as cn
from chalknet import Network


def assert_close(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(np.array(actual, float), expected, 0, tolerance)


@pytest.mark.parametrize(("family", "seed"), layer_families.COVERING_SAMPLE)
def test_values_and_gradients_agree_with_pytorch(family, seed):
    net = layer_families.FAMILIES[family](seed).initialized(0).replace(dtype="float64")
    x, y = layer_families.generate_data(net, 3)
    output, loss, gradients = layer_families.compute_torch_results(net, x, y)
    assert_close(net(x), output)
    assert_close(net(x[0]), output[0])
    actual = net.gradients(x, y)
    assert_close(actual.loss, loss)
    assert actual.gradients.keys() == gradients.keys()
    for name, expected in gradients.items():
        assert_close(actual.gradients[name], expected)


@pytest.mark.parametrize("family", layer_families.FAMILIES)
@pytest.mark.parametrize("seed", [40, 41])
def test_training_files_jacobian_and_generated_code_agree_with_pytorch(family, seed, tmp_path):
    net = layer_families.FAMILIES[family](seed).initialized(0).replace(learning_rate=0.01)
    x, y = layer_families.generate_data(net, 2)
    output, _, gradients = layer_families.compute_torch_results(net, x, y)
    assert net(x.astype(np.float32)).dtype == np.float32
    assert net(x[:0]).shape == (0, *output.shape[1:])
    assert_close(net(np.tile(x, (150,) + (1,) * (x.ndim - 1)))[-2:], output)
    assert_close(pickle.loads(pickle.dumps(net))(x), output)
    for name, updated in net.train(x, y, steps=1).network.parameters.items():
        assert_close(updated, net.parameters[name] - 0.01 * gradients[name])
    for suffix in ("toml", "json"):
        net.with_examples(x, y).save(path := tmp_path / f"net.{suffix}")
        assert cn.load(path) == net.with_examples(x, y)
    if not net.model.vocabulary_size:
        values = to_torch_parameters(net)
        jacobian = torch.autograd.functional.jacobian(
            lambda x: layer_families.run_torch_forward(net, x[None], values)[0],
            to_torch_tensor(x[0]),
        )
        assert_close(net.jacobian(x[0]), jacobian)
    notation = NOTATIONS[(seed + len(family)) % 8]
    for style in ("loops", "vector", "batch"):
        module = load_module(net, style, notation=notation, backward=True)
        assert_close(module["predict"](x), output)
        assert_close(module["predict"](x[0].tolist()), output[0])
        for name, actual in module["gradients"](x, y)[1].items():
            assert_close(actual, gradients[name])


def test_the_first_of_equal_entries_gets_a_maximums_gradient():
    net = Network([1, 2, 3], [cn.Conv2D(1, 1, weights=1, bias=False), cn.MaxPool(2, 1)])
    x = np.array([[[[1.0, 2, 2], [2, 0, 2]]]])
    y = np.zeros((1, 1, 1, 2))
    assert net.gradients(x, y).deltas["z1"].tolist() == [[[[0, 4, 0], [0, 0, 0]]]]
    assert net.gradients(x, y, exact=True).deltas["z1"].tolist() == [[[[0, 4, 0], [0, 0, 0]]]]


def test_exact_values_and_ties_at_a_threshold():
    net = Network([1, 3], [cn.Conv1D(1, 2, "step", weights=[0.1, 0.2], bias=-0.3)])
    assert net([[1, 1, 2]]).tolist() == [[0, 1]]
    module = load_module(net)
    assert module["predict"]([[1, 1, 2]]).tolist() == [[0, 1]]
    mean = Network([1, 3], [cn.AvgPool(3)]).trace([[1, 0, 1]], exact=True).output
    assert mean.tolist() == [[sympy.Rational(2, 3)]]


def test_gomez_lstm():
    """Aidan Gomez, Backpropogating an LSTM: A Numerical Example."""
    trace = cn.load(EXAMPLES_DIRECTORY / "gomez-lstm.toml").trace([[1, 2], [0.5, 3]])
    assert_close(trace.output, [[0.53631], [0.77197]], 5e-5)
    assert_close(trace.layers[0].inner["cell"], [[0.78572], [1.5176]], 5e-5)


def test_karim_self_attention():
    """Raimi Karim, Illustrated: Self-Attention."""
    weights = {
        "query": [[1, 1, 0, 0], [0, 0, 0, 1], [1, 0, 1, 1]],
        "key": [[0, 1, 0, 1], [0, 1, 1, 1], [1, 0, 0, 0]],
        "value": [[0, 0, 1, 1], [2, 3, 0, 1], [0, 0, 3, 0]],
    }
    net = Network([3, 4], [cn.Attention(size=3, scale=1, weights=weights)])
    inner = net.trace([[1, 0, 1, 0], [0, 2, 0, 2], [1, 1, 1, 1]]).layers[0].inner
    assert inner["queries"].tolist() == [[1, 0, 2], [2, 2, 2], [2, 1, 3]]
    assert inner["keys"].tolist() == [[0, 1, 1], [4, 4, 0], [2, 3, 1]]
    assert inner["values"].tolist() == [[1, 2, 3], [2, 8, 0], [2, 6, 3]]
    assert inner["scores"].tolist() == [[2, 4, 4], [4, 16, 12], [4, 12, 10]]
    published = [[0.063379, 0.46831, 0.46831], [6.0337e-06, 0.98201, 0.017986]]
    assert_close(inner["attention"], [*published, [0.00029539, 0.88054, 0.11917]], 5e-6)


def test_keras_mnist_convnet_counts():
    """François Chollet, Simple MNIST convnet, without its dropout."""
    layers = [cn.Conv2D(32, 3, "relu"), cn.MaxPool(), cn.Conv2D(64, 3, "relu"), cn.MaxPool()]
    summary = Network([1, 28, 28], [*layers, cn.Flatten(), cn.Dense(10, "softmax")]).summary()
    table = summary.as_dict()["layers"]
    shapes = [[32, 26, 26], [32, 13, 13], [64, 11, 11], [64, 5, 5], [1600], [10]]
    assert [layer["shape"] for layer in table] == shapes
    assert [layer["parameters"] for layer in table] == [320, 0, 18496, 0, 0, 16010]
    assert summary.parameters == 34826


def test_gates_may_be_stacked_as_pytorch_stacks_them():
    module = torch.nn.LSTM(3, 2, batch_first=True).double()
    arrays = (array.detach().numpy() for array in module.parameters())
    x = np.random.default_rng(0).normal(size=(2, 4, 3))
    assert_close(Network([4, 3], [cn.LSTM(2, *arrays)])(x), module(torch.tensor(x))[0].detach())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Network([8, 8], [cn.Conv2D(2, 3)]), r"layer 1: conv2d takes .*channels first"),
        (
            lambda: Network([1, 2, 2], [cn.Conv2D(2, 3)]),
            "window spans 3 × 3, but its input is only",
        ),
        (lambda: Network([1, 4, 4], [cn.Dense(2)]), "Put a flatten layer before it"),
        (lambda: Network([1, "n", 4], [cn.MaxPool()]), "a size that is a letter"),
        (lambda: Network([1, 4, 4], [cn.MaxPool(2, padding=2)]), "nothing but padding"),
        (lambda: cn.Conv2D(2, 3, stride=0), "stride is 0. Give a whole number from 1"),
        (lambda: Network([1, 4, 4], [cn.Conv2D(2, 2, weights=[[1, 2], [3, 4]])]), "each filter"),
        (lambda: Network(4, [cn.LSTM(2)]), r"lstm takes a sequence.*\[steps, features\]"),
        (lambda: cn.LSTM(1, {"forgot": [[1]]}), "Did you mean 'forget'"),
        (
            lambda: Network([2, 2], [cn.GRU(1, {"reset": [1, 2, 3]})]),
            "its reset weights need 1 row",
        ),
        (lambda: Network([3, 5], [cn.Attention(2)]), "2 heads can't share 5 features"),
        (lambda: Network([3, 4], [cn.Dense(2), cn.Residual()]), "3 × 4 into 3 × 2"),
        (lambda: Network([3, 4], [cn.Residual()]), "Put it after the layers that it skips"),
        (lambda: Network(2, [cn.Embedding(5, 2)]).initialized()([1, 5]), "5 is not an id"),
        (lambda: Network(2, [cn.Embedding(5, 2)]).initialized()([-1, 0]), "from 0 to 4"),
        (lambda: Network(2, [cn.Embedding(5, 2)]).initialized().jacobian([1, 0]), "no Jacobian"),
        (lambda: Network([3, 4, 4], [cn.MaxPool()])(np.ones((4, 4, 3))), "Put the channels first"),
        (lambda: Network([3, 2], [cn.RNN(2)]).forward().closed_form(), "only for a network of"),
        (lambda: Network([3, 2], [cn.RNN(2)]).notes("stack"), "needs a dense layer"),
    ],
)
def test_invalid_networks_and_inputs_raise_with_the_fix(build, message):
    with pytest.raises(cn.ChalknetError, match=message):
        build()
