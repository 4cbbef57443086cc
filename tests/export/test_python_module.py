"""The standalone module that `Network.code` generates."""

import subprocess
import sys

import numpy as np
import pytest
from support import torch_oracle
from support.dense_networks import (
    NONSMOOTH_ACTIVATIONS,
    NOTATIONS,
    SMOOTH_ACTIVATIONS,
    create_random_network,
)
from support.generated_code import load_module

from chalknet import Dense, Network, Scaling

STYLES = ["loops", "vector", "batch"]


@pytest.mark.parametrize("seed", range(len(NOTATIONS)))
def test_predict_is_shaped_like_the_network(seed):
    net = create_random_network(seed, SMOOTH_ACTIVATIONS + NONSMOOTH_ACTIVATIONS)
    if seed % 2:
        net = net.replace(input_scaling=Scaling(1, 3), output_scaling=Scaling(2, 5))
    x = np.random.default_rng(seed).normal(size=(4, net.model.sizes[0])) * [[1], [1], [1], [1000]]
    for style in STYLES:
        predict = load_module(net, style, notation=NOTATIONS[seed])["predict"]
        for rows in (x, x[0], x[:1]):
            expected = torch_oracle.compute_output(net, rows)
            assert np.shape(predict(rows)) == expected.shape
            np.testing.assert_allclose(predict(rows.tolist()), expected, 1e-10, 1e-13)
        with pytest.raises(ValueError):
            predict(np.ones(net.model.sizes[0] + 1))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("notation", ["ng", "theta"])
def test_generated_code_decides_a_tie_as_the_network_does(style, notation):
    first = Dense(2, "leaky_relu(0.1)", [[-1, 0], [0, 0.2]], [0, 0])
    layers = [first, Dense(1, "step", [[-1, 1]], [-0.3]), Dense(1, "gelu", [[50]], [0])]
    exec(Network(2, layers).code(style, notation=notation), module := {})
    assert np.ravel(module["predict"]([[1, 1], [1.0, 1.01]])).tolist() == [0, 50]


def test_loops_need_no_library_and_names_stay_text(tmp_path):
    names = ['"""; raise SystemExit(1) #', "\\"]
    net = Network(names, [Dense(1, "identity", [[0.1 + 0.2, 2]], [1])], title='coding: utf-16 """')
    (tmp_path / "model.py").write_text(net.code("loops"), "utf-8")
    script = "import model; print(model.INPUTS, model.W1, model.predict([0, 1]))"
    command = [sys.executable, "-S", "-c", script]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == f"{names} [[0.30000000000000004, 2.0]] [3.0]\n"
