"""Typed equations on every numeric route, against PyTorch."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import sympy
import torch
import torch.nn.functional as F
from support import typed_routes
from support.generated_code import load_module
from support.random_equations import RandomEquations
from support.typed_routes import assert_close, create_case

import chalknet as cn
from chalknet.ir.axes import Axis, Index
from chalknet.ir.subscripts import parse_affine
from chalknet.model.node import get_parameter_label

EXAMPLES = Path(__file__).parents[2] / "examples" / "equations"

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def attend_additively(p, s, h):
    scores = torch.tanh(p["W1"] @ s + h @ p["U1"].T) @ p["v1"]
    return scores.softmax(0) @ h


def convolve_graph(p, x):
    path = (torch.arange(4)[:, None] - torch.arange(4)).abs().le(1).double()
    return torch.sigmoid(path / path.sum(1, keepdim=True) @ x @ p["W1"])


def run_leaky_recurrence(p, x):
    states = [torch.zeros(2, dtype=torch.float64)]
    for step in x:
        z = p["W1"] @ step + p["U1"] @ states[-1] + p["b1"]
        states.append(torch.lerp(states[-1], torch.tanh(z), 0.5))
    return torch.stack(states[1:])


def apply_dense(p, x):
    return F.linear(x, p["W1"], p["b1"])


def compute_contrastive_loss(outputs, y, inputs):
    distance = torch.dist(*outputs)
    return y * distance**2 + (1 - y) * F.relu(1 - distance) ** 2


#: Each takes the parameters and constants by label, then one example's inputs.
LAYERS = {
    "additive-attention": attend_additively,
    "bilinear": lambda p, x: F.bilinear(x, x, p["W1"]),
    "contrastive-loss": lambda p, *pair: [torch.tanh(apply_dense(p, x)) for x in pair],
    "focal-loss": lambda p, x: apply_dense(p, x).softmax(0),
    "gated-unit": lambda p, x: F.glu(torch.cat([apply_dense(p, x), p["V1"] @ x + p["c1"]])),
    "graph-convolution": convolve_graph,
    "huber-loss": apply_dense,
    "low-rank-update": lambda p, x: p["W1"] @ x + p["B1"] @ (p["A1"] @ x),
    "mixture-of-experts": lambda p, x: (p["W_g1"] @ x).softmax(0) @ torch.tanh(p["W1"] @ x),
    "rbf": lambda p, x: torch.exp(-p["gamma1"] * torch.cdist(x[None], p["c1"])[0] ** 2),
    "recurrence": run_leaky_recurrence,
    "rms-norm": lambda p, x: F.rms_norm(x, [3], p["gamma1"], 1e-5),
    "swiglu": lambda p, x: p["W_o1"] @ (F.silu(p["W1"] @ x) * (p["V1"] @ x)),
    "tied-autoencoder": lambda p, x: torch.sigmoid(apply_dense(p, x)) @ p["W1"] + p["c1"],
}
#: Each takes one example's output, target and inputs. The default is half the squared error.
LOSSES = {
    "contrastive-loss": compute_contrastive_loss,
    "focal-loss": lambda a, y, inputs: -(y * (1 - a) ** 2 * a.log()).sum(),
    "huber-loss": lambda a, y, inputs: F.huber_loss(a, y, reduction="sum"),
    "tied-autoencoder": lambda a, y, inputs: F.mse_loss(a, *inputs, reduction="sum") / 2,
}


def test_every_example_has_a_reference():
    assert {path.stem for path in EXAMPLES.glob("*.toml")} == LAYERS.keys()


@pytest.mark.parametrize("name", LAYERS)
def test_an_example_has_the_values_and_gradients_of_pytorch(name):
    net = cn.load(EXAMPLES / f"{name}.toml").initialized(0)
    model, generator = net.model, np.random.default_rng(0)
    values = model.require_values()
    p = {
        get_parameter_label(tensor): torch.tensor(values[tensor.id].floats, requires_grad=True)
        for tensor in model.graph.bound_tensors
    }
    inputs = [generator.normal(size=(5, *tensor.shape)) for tensor in model.input_tensors]
    targets = [generator.uniform(size=(5, *tensor.shape)) for tensor in model.target_tensors]
    compute_loss = LOSSES.get(name, lambda a, y, inputs: F.mse_loss(a, y, reduction="sum") / 2)
    outputs, losses = [], []
    for row in range(5):
        example = [torch.tensor(x[row]) for x in inputs]
        output = LAYERS[name](p, *example)
        losses.append(compute_loss(output, targets and torch.tensor(targets[0][row]), example))
        outputs.append(torch.stack(output) if isinstance(output, list) else output)
    loss = torch.stack(losses).mean()
    loss.backward()

    actual = net(*inputs)
    actual = np.stack(actual, 1) if isinstance(actual, tuple) else actual
    assert_close(actual, torch.stack(outputs).detach().numpy())
    result = net.gradients(tuple(inputs) if inputs[1:] else inputs[0], *targets)
    assert_close(result.loss, loss.item())
    assert len(result.gradients) == len(model.parameters)
    for label, gradient in result.gradients.items():
        assert_close(gradient, p[label].grad.numpy())


def compare_routes(case, styles=("batch", "loops")):
    typed_routes.compare_predictions(case)
    typed_routes.compare_gradients(case)
    typed_routes.compare_jacobian(case)
    typed_routes.compare_training(case)
    for style, notation in zip(styles, ("pytorch", "ng"), strict=False):
        typed_routes.compare_module(case, style, notation)


@pytest.mark.parametrize("seed", [3, 17, 32])
def test_random_equations_agree_with_loops_over_scalars(seed):
    equations = RandomEquations(seed, max_depth=1)
    x, y = (equations.draw_array((2, *equations.shapes[name])) for name in "xy")
    net = equations.build_network()
    compare_routes(create_case(net, x, y, equations.parameters, equations.evaluate_example))


def create_scaling_case(text, function, x, loss=None, compute_loss=None):
    """The equations read z[i] = w[i] · x[i], where w is 1."""
    x = np.array(x, float)
    parameters = {"w": np.ones(x.shape[1])}
    layer = cn.EquationLayer(f"z[i] = w[i] * x[i]\n{text}", parameters=parameters)
    net = cn.Network(x.shape[1], [layer], loss=loss, learning_rate=1e-3)

    def evaluate_example(p, x, y):
        z = p["w"] * x
        a = function(z)
        return a, compute_loss(z, y) if loss else ((a - y) ** 2).sum() / 2

    y = np.resize([0.0, 1.0, 0.0], (len(x), *net.model.output.shape))
    return create_case(net, x, y, parameters, evaluate_example)


EXTREME_INPUTS = [[1000, -1000, 0.5], [-1000, -1001, -999], [1000, 1001, 999]]
STABLE_LAYERS = {
    "a = logsumexp[k](z[k])": lambda z: z.logsumexp(0),
    "a[i] = exp(z[i]) / sum[k](exp(z[k]))": lambda z: z.softmax(0),
    "u[i] = exp(z[i])\nZ = sum[k](u[k])\na[i] = u[i] / Z": lambda z: z.softmax(0),
    "a[i] = log(1 + exp(z[i])) + 1 / (1 + exp(-z[i]))": lambda z: F.softplus(z) + z.sigmoid(),
    "a[i] = (exp(z[i]) - exp(-z[i])) / (exp(z[i]) + exp(-z[i]))": torch.tanh,
    "a[i] = log(sum[k](exp(z[k]) if k <= i else 0))": lambda z: z.logcumsumexp(0),
    "a[i] = 2 * softmax[i](z[i] / 2)": lambda z: 2 * (z / 2).softmax(0),
}


@pytest.mark.parametrize("text", STABLE_LAYERS)
def test_exponentials_do_not_overflow(text):
    case = create_scaling_case(text, STABLE_LAYERS[text], EXTREME_INPUTS)
    assert_close(case.net(case.x), case.output)
    assert_close(case.net(case.x.astype(np.float32)), case.output, 1e-4)
    typed_routes.compare_gradients(case)
    typed_routes.compare_jacobian(case)
    typed_routes.compare_module(case, "loops")


@pytest.mark.parametrize(
    ("text", "function", "loss", "compute_loss"),
    [
        (
            "a[i] = softmax[i](z[i])",
            lambda z: z.softmax(0),
            "-sum[i](y[i] * (1 - a[i])^2 * log(a[i]))",
            lambda z, y: -(y * (1 - z.softmax(0)) ** 2 * z.log_softmax(0)).sum(),
        ),
        (
            "a[i] = softmax[i](z[i])",
            lambda z: z.softmax(0),
            "-sum[i: 3](y[i] * log(a[2])) - log(1 - a[1])",
            lambda z, y: 2 * z.logsumexp(0) - z[1] - z[1:].logsumexp(0),
        ),
        (
            "a[i] = sigmoid(z[i])",
            torch.sigmoid,
            "-mean[i](y[i] * log(a[i]) + (1 - y[i]) * log(1 - a[i]))",
            F.binary_cross_entropy_with_logits,
        ),
        (
            "a[i] = exp(z[i]) / sum[k](exp(z[k]))",
            lambda z: z.softmax(0),
            "-log(sum[i](y[i] * a[i]))",
            F.cross_entropy,
        ),
    ],
)
def test_the_logarithm_of_a_saturated_output_is_finite(text, function, loss, compute_loss):
    case = create_scaling_case(text, function, EXTREME_INPUTS, loss, compute_loss)
    typed_routes.compare_gradients(case)
    typed_routes.compare_module(case, "batch")
    assert_close(case.net.train(case.x, case.y, steps=0).losses[0], case.loss)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("a[i] = sqrt(z[i]) if z[i] > 0 else z[i]", lambda z: F.relu(z).sqrt() - F.relu(-z)),
        ("a[i] = sqrt(max(0, z[i]))", lambda z: F.relu(z).sqrt()),
    ],
)
def test_an_unselected_branch_gives_no_nan(text, function):
    compare_routes(create_scaling_case(text, function, [[4, -1], [-2, 9]]), ["batch"])


def test_a_quotient_in_a_recurrence_has_a_gradient_at_the_last_step():
    def run_steps(z):
        first = z[0]
        return torch.stack([first, first / z[1] + z[1]])

    text = "h[t] = h[t - 1] / z[t] + z[t]"
    compare_routes(create_scaling_case(text, run_steps, [[4, -1], [-2, 9]]))


@pytest.mark.parametrize(
    ("value", "output", "derivative"),
    [
        ("max(0, U)", 0, 0),
        ("abs(U)", 0, 0),
        ("relu(U)", 0, 0),
        ("U + 1 if U > 0 else 2 * U", 0, 2),
        ("max(U, 3 * U)", 0, 2),
        ("max[k](k * U)", 0, 1),
    ],
)
def test_a_value_within_rounding_error_of_a_breakpoint_is_on_it(value, output, derivative):
    """In floats U is 5.6e-17, which would select the other branch."""
    text = "u = sum[j](w[j] * x[j]) - 0.3\na = " + value.replace("U", "u")
    sizes = {"k": 2} if "[k]" in value else {}
    layer = cn.EquationLayer(text, parameters={"w": [0.1, 0.2]}, sizes=sizes)
    net = cn.Network(2, [layer], loss="a", learning_rate=1)
    x = np.ones((3, 2))
    assert_close(net(x), [output] * 3)
    assert_close(net.gradients(x).gradients["w1"], [derivative] * 2)
    assert_close(net.jacobian(x[0]), [0.1 * derivative, 0.2 * derivative])
    assert_close(load_module(net, backward=True)["gradients"](x)[1]["w1"], [derivative] * 2)


def test_a_tie_in_a_loss_formula_is_resolved():
    layer = cn.Dense(1, "identity", [[0.1, 0.2]], False)
    net = cn.Network(2, [layer], loss="sum[i](abs(a[i] - y[i]))", learning_rate=1)
    x, y = np.ones((2, 2)), [[0.3], [0.3]]
    assert_close(net.gradients(x, y).gradients["W1"], [[0, 0]])
    assert_close(net.train(x, y, steps=3).losses, [0] * 4)


def test_a_factored_subscript_is_affine():
    t = Index("t", Axis("n", 3))
    assert parse_affine(sympy.Mul(-1, t - 4, evaluate=False)) == (((t, -1),), 4, 1)


def test_any_name_gives_working_code():
    text = "np[i] = lambda * X[i] * x[i] + dX[i]\nn[i] = np[i] * γ + gamma\nN[i] = n[i] * sum"
    parameters = {"lambda": 2, "X": [1, 2], "dX": [3, 4], "γ": 5, "gamma": 6, "sum": 7}
    loss = "m = sum[i](a[i])\nt = m * m\nrange = t + m\ncost = range / 2"
    net = cn.Network(2, [cn.EquationLayer(text, parameters=parameters)], loss=loss)
    x = np.array([[1.0, 1.0], [0.0, -1.0]])
    expected = net.gradients(x)
    for style in ("batch", "loops"):
        module = load_module(net, style, backward=True)
        assert_close(module["predict"](x), [[217, 322], [147, 42]])
        cost, gradients = module["gradients"](x)
        assert_close(cost, (539 * 540 + 189 * 190) / 4)
        for label, gradient in gradients.items():
            assert_close(gradient, expected.gradients[label])


def test_the_check_allows_for_cancellation_inside_a_maximum():
    text = "a = logsumexp[i: 2](sum[j](W[i, j] * x[j]))"
    assert cn.Network(3, [cn.EquationLayer(text, parameters=["W"])]).initialized(0).check()


def test_the_check_draws_values_inside_the_domain():
    layer = cn.EquationLayer("a[i] = w[i] * log(x[i]) + sqrt(x[i])", parameters=["w"])
    report = cn.Network(7, [layer]).check()
    assert report
    assert all(comparison.value_count for comparison in report.comparisons)


@pytest.mark.parametrize(
    ("text", "inputs", "sizes", "parameters"),
    [
        ("a[i] = sum[j]((x[j] - c[i, j])^2)", 200, {"i": 200}, ["c"]),
        ("a[i] = sum[j, k](x[j] * W[i, j, k] * x[k])", 50, {"i": 16}, ["W"]),
        ("a[i] = sum[j](sum[k](B[i, k] * A[k, j]) * x[j])", 1000, {"i": 1000, "k": 2}, ["B", "A"]),
    ],
)
def test_a_contraction_builds_no_array_with_all_indices(text, inputs, sizes, parameters):
    """Such an array would take at least 8 MB."""
    net = cn.Network(inputs, [cn.EquationLayer(text, parameters=parameters, sizes=sizes)])
    net = net.initialized(0)
    x = np.random.default_rng(0).normal(size=(64, inputs))
    y = net(x)
    expected = net(x[0])
    net.gradients(x, y)
    tracemalloc.start()
    net.gradients(x, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 6e6
    assert_close(y[0], expected)


def test_a_tie_in_a_recurrence_along_the_last_axis_keeps_the_order_of_entries():
    """0.4 > 0.1 + 0.3 is a tie, which is evaluated again in fractions, one step at a time."""
    text = "h[i, t] = h[i, t - 1] + (1 if x[i, t] > h[i, t - 1] + 0.3 else 0.1)"
    net = cn.Network([2, 3], [cn.EquationLayer(text)])
    result = net([[0.3, 0.4, 0.5], [1.1, 3.1, 7.1]])
    np.testing.assert_allclose(result, [[0.1, 0.2, 0.3], [1, 2, 3]])
