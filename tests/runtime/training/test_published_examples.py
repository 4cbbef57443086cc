"""Published worked examples. None marks a number that the source doesn't print."""

import numpy as np
import pytest

from chalknet import Dense, Network

#: By name: the network, x, y, the printed decimal places (0 if exact), and the printed values.
CASES = {
    # Matt Mazur, A Step by Step Backpropagation Example
    "mazur": (
        Network(
            2,
            [
                Dense(2, "sigmoid", [[0.15, 0.2], [0.25, 0.3]], [0.35, 0.35]),
                Dense(2, "sigmoid", [[0.4, 0.45], [0.5, 0.55]], [0.6, 0.6]),
            ],
            loss="half_squared_error",
            learning_rate=0.5,
        ),
        [[0.05, 0.1]],
        [[0.01, 0.99]],
        8,
        {
            "output": [[0.75136507, 0.772928465]],
            "loss": 0.298371109,
            "z1": [[0.3775, None]],
            "z2": [[1.105905967, None]],
            "a1": [[0.593269992, 0.596884378]],
            "dW1": [[0.000438568, None], [None, None]],
            "dW2": [[0.082167041, None], [None, None]],
            "dz2": [[0.138498562, None]],
            "new W1": [[0.149780716, 0.19956143], [0.24975114, 0.29950229]],
            "new W2": [[0.35891648, 0.408666186], [0.51130127, 0.561370121]],
        },
    ),
    # Goodfellow, Bengio & Courville, Deep Learning, section 6.1, XOR
    "goodfellow": (
        Network(
            2,
            [Dense(2, "relu", [[1, 1], [1, 1]], [0, -1]), Dense(1, "identity", [[1, -2]], [0])],
            loss="mse",
            learning_rate=None,
        ),
        [[0, 0], [0, 1], [1, 0], [1, 1]],
        [[0], [1], [1], [0]],
        0,
        {
            "output": [[0], [1], [1], [0]],
            "z1": [[0, -1], [None, None], [None, None], [None, None]],
            "a1": [[0, 0], [1, 0], [1, 0], [None, None]],
        },
    ),
    # hmkcode, Backpropagation Step by Step
    "hmkcode": (
        Network(
            2,
            [
                Dense(2, "identity", [[0.11, 0.21], [0.12, 0.08]], None),
                Dense(1, "identity", [[0.14, 0.15]], None),
            ],
            loss="half_squared_error",
            learning_rate=0.05,
        ),
        [[2, 3]],
        [[1]],
        2,
        {
            "output": [[0.191]],
            "loss": 0.327,
            "a1": [[0.85, 0.48]],
            "dz2": [[-0.809]],
            "new W1": [[0.12, 0.23], [0.13, 0.1]],
            "new W2": [[0.17, 0.17]],
        },
    ),
    # Sebastian Raschka, Python Machine Learning bonus notebook, Softmax Regression
    "raschka": (
        Network(
            2,
            [Dense(3, "softmax", [[0.1, 0.1], [0.2, 0.2], [0.3, 0.3]], [0.01, 0.1, 0.1])],
            loss="cross_entropy",
            learning_rate=None,
        ),
        [[0.1, 0.5], [1.1, 2.3], [-1.1, -2.3], [-1.5, -2.5]],
        [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1]],
        8,
        {
            "output": [
                [0.29450637, 0.34216758, 0.36332605],
                [0.21290077, 0.32728332, 0.45981591],
                [0.42860913, 0.33380113, 0.23758974],
                [0.44941979, 0.32962558, 0.22095463],
            ],
            "loss": 1.32159787159,
            "z1": [
                [0.07, 0.22, 0.28],
                [0.35, 0.78, 1.12],
                [-0.33, -0.58, -0.92],
                [-0.39, -0.7, -1.1],
            ],
            "losses": [1.22245465, 1.11692907, 1.43720989, 1.50979788],
        },
    ),
    # Victor Zhou, Machine Learning for Beginners: An Introduction to Neural Networks
    # Its dW1 and z2 come from rounded factors and miss their last digit; these two are PyTorch's.
    "zhou": (
        Network(
            2,
            [Dense(2, "sigmoid", [[1, 1], [1, 1]], [0, 0]), Dense(1, "sigmoid", [[1, 1]], [0])],
            loss="mse",
            learning_rate=None,
        ),
        [[-2, -1]],
        [[1]],
        3,
        {
            "output": [[0.524]],
            "z1": [[-3, None]],
            "z2": [[0.09485174635513356]],
            "a1": [[0.0474, 0.0474]],
            "dW1": [[0.02146953526581111, None], [None, None]],
        },
    ),
}


def compute_results(net, x, y):
    trace, gradients = net.trace(x), net.gradients(x, y)
    results = {"output": trace.output, "loss": gradients.loss}
    for number, layer in enumerate(trace.layers, 1):
        results |= {f"z{number}": layer.z, f"a{number}": layer.a}
    results |= {
        f"d{name}": array for name, array in (gradients.gradients | gradients.deltas).items()
    }
    results["losses"] = [net.gradients(*example).loss for example in zip(x, y, strict=True)]
    trained = net.train(x, y, steps=1).network
    return results | {f"new {name}": array for name, array in trained.parameters.items()}


@pytest.mark.parametrize("name", CASES)
def test_published_numbers(name):
    net, x, y, decimals, published = CASES[name]
    results = compute_results(net, x, y)
    for key, numbers in published.items():
        expected = np.array(numbers, dtype=float)
        is_printed = ~np.isnan(expected)
        max_error = abs(np.array(results[key]) - expected)[is_printed].max()
        assert max_error <= (10.0**-decimals if decimals else 0), key


def test_mazur_with_frozen_biases():
    """His figures after the first step are slightly off, so these are PyTorch's."""
    net, x, y, _, _ = CASES["mazur"]
    trained, losses = net.train(x, y, steps=10_000, freeze="biases")
    assert losses[1] == pytest.approx(0.29102777369359933, abs=1e-13)
    assert losses[-1] == pytest.approx(3.510187782978859e-05, abs=1e-13)
    assert trained(x)[0] == pytest.approx([0.01591362044355068, 0.9840642735146238], abs=1e-11)
    assert trained.parameters["b1"].tolist() == [0.35, 0.35]


def test_hmkcode_after_one_step():
    net, x, y, _, _ = CASES["hmkcode"]
    trace = net.train(x, y, steps=1).network.trace(x)
    assert trace.layers[0].a[0] == pytest.approx([0.92, 0.56], abs=0.01)
    assert trace.output[0] == pytest.approx([0.26], abs=0.01)
