"""The forward pass of dense networks, against PyTorch and exact arithmetic."""

import math
import pickle
import tracemalloc
from fractions import Fraction

import joblib
import numpy as np
import pytest
import sympy
import threadpoolctl
from support import torch_oracle
from support.dense_networks import NONSMOOTH_ACTIVATIONS, SMOOTH_ACTIVATIONS, create_random_network
from support.external_tools import EXAMPLES_DIRECTORY

import chalknet
from chalknet import Activation, ChalknetError, Dense, Network, Scaling

Z = [-1000, -90, -20, -1, -0.3, 0, 0.3, 0.5, 1, 20, 90, 1000]


@pytest.mark.parametrize("name", torch_oracle.ACTIVATIONS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_activation_agrees_with_pytorch_in_the_tails(name, dtype):
    z = np.array([Z, np.divide(Z, 7)], dtype)
    net = Network(len(Z), [Activation(name)])
    expected = torch_oracle.ACTIVATIONS[name](torch_oracle.to_torch_tensor(z)).numpy()
    tolerances = {"rtol": 2e-5, "atol": 1e-12}
    if dtype is np.float64:
        tolerances = {"rtol": 1e-13, "atol": 1e-15 if name == "gelu" else 0}
    np.testing.assert_allclose(net(z), expected, **tolerances)
    np.testing.assert_allclose(net(z[0]), expected[0], **tolerances)
    assert net(z).dtype == net(z[0]).dtype == dtype


@pytest.mark.parametrize("seed", range(10))
def test_random_networks_agree_with_pytorch(seed):
    net = create_random_network(
        seed, SMOOTH_ACTIVATIONS + NONSMOOTH_ACTIVATIONS, max_width=9, max_depth=5
    )
    x = np.random.default_rng(seed).normal(size=(5, net.model.sizes[0]))
    np.testing.assert_allclose(net(x), torch_oracle.compute_output(net, x), 1e-12, 1e-13)
    np.testing.assert_allclose(net(x[0]), torch_oracle.compute_output(net, x[0]), 1e-12, 1e-13)


def test_a_batch_of_several_blocks_does_not_modify_its_input():
    net = chalknet.load("3-50-2", activation="tanh,softmax").initialized(1)
    x = np.random.default_rng(0).normal(size=(5000, 3))
    before = x.copy()
    np.testing.assert_allclose(net(x), torch_oracle.compute_output(net, before), 1e-12)
    assert (x == before).all()
    assert net(x[:0]).shape == (0, 2)


def test_an_identity_does_not_return_the_callers_array():
    x = np.ones((2, 2))
    Network(2, [Activation("identity")])(x)[0, 0] = 5
    assert x[0, 0] == 1


@pytest.mark.parametrize(
    "x", [[3, 5], np.array([3, 5]), np.array([3, 5], np.float16), ("3", "10/2")]
)
def test_all_but_float32_gives_float64(x):
    hidden = [1 / (1 + math.exp(-z)) for z in (-1.3, 1.5, 0.9)]
    z = -0.6 * hidden[0] + 0.7 * hidden[1] + 0.9 * hidden[2] - 0.2
    output = chalknet.load(EXAMPLES_DIRECTORY / "exam-score.toml")(x)
    assert output.dtype == np.float64
    assert output == pytest.approx([1 / (1 + math.exp(-z))], abs=1e-15)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((2, 3)), "transposed"),
        (np.zeros(3), "found 3 numbers"),
        (np.zeros((1, 1, 2)), "1 × 1 × 2"),
        (1.0, "a single number"),
        ([[1, 2], [3]], "row 2 has 1 number"),
        (["a", "b"], "not a finite number"),
        ([1j, 2], "not a number"),
    ],
)
def test_other_shapes_are_errors(x, message):
    with pytest.raises(ChalknetError, match=message):
        chalknet.load("2-1").initialized(0)(x)


def test_missing_parameters_are_named():
    with pytest.raises(ChalknetError, match=r"no numbers for b1.*--seed"):
        Network(1, [Dense(1, weights=[[1]])])([1])


def create_unit(activation, weights, bias, **settings):
    return Network(len(weights), [Dense(1, activation, [weights], [bias])], **settings)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("name", "at_zero"), [("step", 0), ("threshold", 1), ("sign", 0)])
@pytest.mark.parametrize(("weights", "bias"), [([0.1, 0.2], -0.3), ([0.1, 0.7], -0.8)])
def test_a_tie_at_a_threshold_is_decided_exactly(name, at_zero, weights, bias, dtype):
    assert sum(weights) + bias != 0
    net = create_unit(name, weights, bias)
    x = np.ones(2, dtype)
    assert net(x).tolist() == [at_zero]
    assert net(np.array([x, 2 * x, x])).tolist() == [[at_zero], [1], [at_zero]]
    assert net.trace(x).layers[0].z.tolist() == [0]
    assert net(x).dtype == dtype


def test_decisions_match_fractions_on_a_grid_full_of_ties():
    weights = [["1/3", 0.1], [0.7, -0.2]]
    net = Network(2, [Dense(2, "relu", weights, [-0.3, 0.1]), Dense(1, "step", [[3, -1]], [-0.1])])
    grid = [(Fraction(a, 10), Fraction(b, 10)) for a in range(-20, 21) for b in range(-20, 21)]

    def compute_z(x, y):
        first = max(x / 3 + y / 10 - Fraction(3, 10), 0)
        return 3 * first - max(7 * x / 10 - y / 5 + Fraction(1, 10), 0) - Fraction(1, 10)

    assert sum(compute_z(*point) == 0 for point in grid) > 3
    assert net(np.array(grid, float))[:, 0].tolist() == [compute_z(*point) > 0 for point in grid]


def test_a_decision_after_a_saturated_unit():
    net = Network(1, [Dense(1, "tanh", [[1]], False), Dense(1, "threshold", [[1]], [-1])])
    assert net([[30.0], [900.0]]).tolist() == [[0], [0]]


def test_a_fraction_as_input_and_a_jump_in_a_users_formula():
    assert create_unit("threshold", [3], -1)(["1/3"]).tolist() == [1]
    assert create_unit("1 if z > 0.3 else 0", [0.1, 0.2], 0)([1, 1]).tolist() == [0]


def test_trace_keeps_a_fraction_as_input_exact():
    assert create_unit("threshold", [3], -1).trace(["1/3"]).output.tolist() == [1]
    rows = [["1/3"], [1 / 3], [Fraction(1, 3)]]
    assert create_unit("threshold", [3], -1).trace(rows).output.tolist() == [[1], [0], [1]]


def test_a_network_with_a_dtype_decides_ties_in_floats():
    assert create_unit("step", [0.1, 0.2], -0.3, dtype="float64")([1, 1]).tolist() == [1]


def test_an_input_outside_a_formulas_domain_is_an_error():
    with pytest.raises(ChalknetError, match=r"log\(z\) has no finite value at z = -1"):
        create_unit("log(z)", [1], 0)([-1])


@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("fitness", [0, 1, 0]),
        ("mcculloch-pitts-and", [0, 0, 0, 1]),
        ("mcculloch-pitts-or", [0, 1, 1, 1]),
        ("perceptron", [0, 0, 0, 0]),
        ("xor", [0, 1, 1, 0]),
    ],
)
def test_examples_with_exact_outputs(name, outputs):
    net = chalknet.load(EXAMPLES_DIRECTORY / f"{name}.toml")
    x = [example.x.floats for example in net.model.examples]
    assert net.trace(x, exact=True).output[:, 0].tolist() == outputs
    assert net(x)[:, 0] == pytest.approx(outputs, abs=1e-15)


@pytest.mark.parametrize("name", ["houses", "logistic", "three-three-one", "exam-score", "mazur"])
def test_other_examples_agree_with_pytorch_and_do_not_saturate(name):
    net = chalknet.load(EXAMPLES_DIRECTORY / f"{name}.toml")
    x = [example.x.floats for example in net.model.examples]
    np.testing.assert_allclose(net(x), torch_oracle.compute_output(net, x), 1e-13)
    assert 0.1 < net(x).min() <= net(x).max() < 0.9


def test_exact_values_are_fractions_and_closed_forms():
    trace = create_unit("sigmoid", ["1/3", 0.1], 1).trace([1, 2], exact=True)
    assert trace.layers[0].z[0] == sympy.Rational(23, 15)
    assert trace.output[0] == 1 / (1 + sympy.exp(sympy.Rational(-23, 15)))


def test_exact_values_of_a_deep_sigmoid_network_are_refused():
    with pytest.raises(ChalknetError, match="Leave out --exact"):
        chalknet.load("-".join("3" * 30)).initialized(0).trace([1, 2, 3], exact=True)


@pytest.mark.parametrize("activation", ["gelu", "step", "z / (1 + abs(z))"])
def test_the_compiled_function_pickles(activation):
    net = chalknet.load("2-3-1", activation=activation).initialized(0)
    x = np.random.default_rng(0).normal(size=(4, 2))
    expected = torch_oracle.compute_output(net, x)
    net(x)
    for function in (net, net.compiled):
        np.testing.assert_allclose(pickle.loads(pickle.dumps(function))(x), expected, 1e-12)


def test_joblib_maps_the_compiled_function_over_processes():
    net = chalknet.load("2-3-1").initialized(0)
    chunks = np.random.default_rng(0).normal(size=(3, 4, 2))
    actual = joblib.Parallel(n_jobs=2)(joblib.delayed(net.compiled)(chunk) for chunk in chunks)
    np.testing.assert_allclose(actual, torch_oracle.compute_output(net, chunks), 1e-12)


@pytest.mark.parametrize("dtype", [None, "float64"])
@pytest.mark.parametrize(("last", "keeps_output_scaling"), [("identity", False), ("tanh", True)])
def test_scalings_apply_and_fold(last, keeps_output_scaling, dtype):
    scalings = {"input_scaling": Scaling([1, -2], [3, 0.7]), "output_scaling": Scaling(100, 20)}
    net = Network(2, [Dense(3, bias=False), Dense(2, last)], dtype=dtype, **scalings).initialized(0)
    x = np.random.default_rng(0).normal(size=(5, 2))
    folded = net.folded()
    assert folded.model.input_scaling is None
    assert bool(folded.model.output_scaling) == keeps_output_scaling
    for network in (net, folded):
        np.testing.assert_allclose(network(x), torch_oracle.compute_output(net, x), 1e-13)


def test_a_large_batch_needs_only_its_output_and_a_few_blocks():
    net = chalknet.load("8-16-16-3", activation="tanh,relu,softmax").initialized(0)
    x = np.random.default_rng(0).normal(size=(400_000, 8))
    net(x[:20_000])
    before = threadpoolctl.threadpool_info()
    tracemalloc.start()
    actual = net(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < actual.nbytes + 32e6 < len(x) * 16 * 8
    assert threadpoolctl.threadpool_info() == before
    np.testing.assert_allclose(actual[::997], torch_oracle.compute_output(net, x[::997]), 1e-12)


def test_threads_share_the_callers_error_state_and_report_their_errors():
    net = Network(1, [Dense(1, "identity", [1e300], False), Dense(1, "identity", [1e300], False)])
    x = np.ones((1_000_000, 1))
    with np.errstate(over="ignore"):
        assert np.isinf(net(x)).all()
    tokens = Network(2, [chalknet.Embedding(3, 64)]).initialized(0)
    with pytest.raises(ChalknetError, match="7 is not an id"):
        tokens(np.vstack([np.zeros((9_000, 2)), [[0, 7]]]))
