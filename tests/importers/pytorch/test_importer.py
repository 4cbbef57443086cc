"""Activations, operators and module features of torch, compared with torch itself."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.equation_check import check_equations
from torch import nn
from torch.nn.utils import parametrizations, prune

import chalknet
from chalknet.importers.dispatch import import_model


def predict_with_torch(module, rows):
    dtype = next(module.parameters()).dtype
    return module.eval()(torch.tensor(rows, dtype=dtype)).detach().double().numpy()


def list_activations(net):
    return [layer.function.text for layer in net.layers]


ACTIVATIONS = [
    *(nn.ReLU(inplace=True), nn.Sigmoid(), nn.Tanh(), nn.SiLU(), nn.Identity(), nn.Mish()),
    *(nn.LeakyReLU(), nn.LeakyReLU(0.2, inplace=True), nn.PReLU(), nn.ELU(), nn.ELU(0.5)),
    *(nn.GELU(), nn.GELU("tanh"), nn.Softplus(), nn.Softplus(2), nn.Softplus(1, 2), nn.SELU()),
    *(nn.CELU(0.7), nn.ReLU6(), nn.Hardtanh(-2, 0.5), nn.Hardsigmoid(), nn.Hardswish()),
    *(nn.Softsign(), nn.LogSigmoid(), nn.Tanhshrink(), nn.Threshold(0.5, -1)),
    *(nn.Softmax(1), nn.LogSoftmax(-1)),
]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=repr)
def test_activation_matches_torch(activation, rows, assert_outputs):
    module = nn.Sequential(nn.Linear(3, 2), activation, nn.Linear(2, 1)).double()
    net = chalknet.load(module)
    assert_outputs(net, rows, predict_with_torch(module, rows), 1e-9)
    has_full_check = isinstance(activation, (nn.GELU, nn.Threshold, nn.LogSoftmax))
    assert net.check() if has_full_check else check_equations(net)


FORWARDS = {
    "functional": lambda m, x: F.softmax(m.out(F.leaky_relu(m.first(x), 0.3)), dim=1),
    "methods": lambda m, x: m.out(m.first(x).relu_()).sigmoid(),
    "reused": lambda m, x: m.out(m.square(torch.tanh(m.square(torch.tanh(m.first(x)))))),
    "view": lambda m, x: m.out(m.first(x.view(x.size(0), -1).float())).view(-1),
    "view of unknown batch": lambda m, x: m.first(x.view(-1, 3)),
    "one example only": lambda m, x: m.first(x.view(-1)),
    "reads the shape": lambda m, x: m.first(x if x.dim() == 2 else x[None]).unsqueeze(1)[:, 0],
    "dropout": lambda m, x: m.out(F.dropout(m.first(x), 0.5, training=m.training)),
    "scalings": lambda m, x: 100 * m.first((x - m.mean) / m.std).tanh() + 7,
    "reversed operands": lambda m, x: 1 - m.out(2 / (3 + m.first(m.mean - x).sigmoid())),
    "alpha": lambda m, x: m.first(torch.sub(x, m.mean, alpha=3)),
    "masked input": lambda m, x: m.first(x * torch.tensor([1, 0, 1]) + 1),
    "masked output": lambda m, x: m.out(m.first(x)).tanh() * torch.tensor([2, 0]),
    "matmul": lambda m, x: torch.sin(x @ m.first.weight.T + m.first.bias) @ m.out.weight[0],
    "addmm": lambda m, x: torch.addmm(m.first.bias, x, m.first.weight.t()).clamp(min=0.1),
    "fused activation": lambda m, x: (z := m.first(x)) * torch.tanh(z**2 / 3) - z,
    "where": lambda m, x: torch.where((z := m.first(x)) > 1, z, 0.1 * z),
    "activation first": lambda m, x: m.first(torch.tanh(x / 4)),
    "reordered": lambda m, x: m.out(m.first(x[:, [2, 0, 1]] - m.mean).tanh()[:, [1, 2, 3, 0]]),
    "residual": lambda m, x: (z := m.first(x)) + m.square(z),
    "in place": lambda m, x: m.first(x).mul_(2).add_(1).sigmoid_(),
}


@pytest.mark.parametrize("name", FORWARDS)
def test_custom_forward_matches_torch(name, build_subclass, rows):
    module = build_subclass(FORWARDS[name])
    net = chalknet.load(module)
    expected = np.array([predict_with_torch(module, row[None]) for row in rows]).reshape(
        len(rows), -1
    )
    shape = expected.shape if name == "one example only" else predict_with_torch(module, rows).shape
    np.testing.assert_allclose(net(rows), expected.reshape(shape), 1e-4, 1e-4, strict=True)
    np.testing.assert_allclose(net.source.predict(rows), expected, 1e-4, 1e-4, strict=True)


def test_decomposed_activations_are_recognized(build_subclass):
    def forward(m, x):
        z = m.first(x)
        z = m.square(z * torch.sigmoid(z))
        return 0.5 * z * (1 + torch.erf(z / math.sqrt(2)))

    assert list_activations(chalknet.load(build_subclass(forward))) == ["silu", "gelu"]


def test_nested_and_reused_modules(rows, assert_outputs):
    square, tanh = nn.Linear(3, 3), nn.Tanh()
    module = nn.Sequential(nn.Sequential(square, tanh), square, tanh, nn.Linear(3, 1, bias=False))
    net = chalknet.load(module)
    assert_outputs(net, rows, predict_with_torch(module, rows))
    assert list_activations(net) == ["tanh", "tanh", "identity"]
    assert list(net.parameters) == ["W1", "b1", "W3"]

    net = net.replace(loss="mse").train(rows, rows[:, :1], steps=1, learning_rate=0.1).network
    x = torch.tensor(rows)
    F.mse_loss(module.double()(x), x[:, :1]).backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    for actual, expected in zip(net.parameters.values(), module.parameters(), strict=True):
        np.testing.assert_allclose(actual, expected.detach(), 1e-5, 1e-6)


def test_parameters_are_exact_copies():
    module = nn.Linear(3, 2)
    net = chalknet.load(module)
    weights = module.weight.detach().double().numpy().copy()
    before = net.source.predict(np.ones((1, 3)))
    module.weight.data.zero_()
    assert net.model.dtype == net.source.dtype == "float32"
    assert np.array_equal(net.parameters["W1"], weights)
    assert np.array_equal(net.source.predict(np.ones((1, 3))), before)


@pytest.mark.parametrize("index", range(6))
def test_batch_norm_at_any_index(index, build_batch_norm, rows, assert_outputs):
    parts = [nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3, bias=False), nn.Tanh(), nn.Softmax(1)]
    parts.insert(index, build_batch_norm(3, affine=index != 1))
    module = nn.Sequential(*parts, nn.Dropout())
    net = chalknet.load(module)
    assert_outputs(net, rows, predict_with_torch(module, rows))
    assert net.model.dtype == ("float32" if index in (0, 5) else "float64")


def test_module_and_random_state_are_unchanged(build_batch_norm, rows):
    module = nn.Sequential(nn.Linear(3, 4), build_batch_norm(4), nn.Dropout(), nn.Linear(4, 1))
    module[2].eval()
    state = copy.deepcopy(module.state_dict())
    random_state = torch.get_rng_state()
    chalknet.load(module).source.predict(rows)
    assert [part.training for part in module] == [True, True, False, True]
    assert all(torch.equal(state[key], value) for key, value in module.state_dict().items())
    assert torch.equal(random_state, torch.get_rng_state())


def test_hooks_pruning_and_parametrizations(rows, assert_outputs):
    module = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 2))
    prune.l1_unstructured(module[0], "weight", 0.5)
    parametrizations.weight_norm(module[1])
    module[2].register_forward_hook(lambda _, x, y: y.tanh())
    assert_outputs(chalknet.load(module), rows, predict_with_torch(module, rows))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_widened(dtype, rows, assert_outputs):
    module = nn.Linear(3, 2).to(dtype)
    with torch.inference_mode():
        net = chalknet.load(module)
    assert module.weight.dtype == dtype
    assert_outputs(net, rows, predict_with_torch(module.float(), rows))


def test_images_are_flattened(assert_outputs):
    images = np.random.default_rng(0).random((5, 2, 2, 3))
    flat = images.reshape(5, -1)
    flat_module = nn.Sequential(nn.Flatten(), nn.Linear(12, 2))
    assert_outputs(chalknet.load(flat_module), flat, predict_with_torch(flat_module, images))
    by_channel = nn.Sequential(nn.BatchNorm2d(2), flat_module)
    by_channel[0].running_mean.uniform_()
    net = chalknet.Network.from_model(*import_model(by_channel, None, (2, 2, 3)))
    assert_outputs(net, flat, predict_with_torch(by_channel, images))


def test_inputs_can_be_named():
    assert chalknet.load(nn.Linear(2, 1), inputs=["a", "b"]).model.input_names == ("a", "b")


def change_view_in_place(m, x):
    z = m.first(x)
    z.view(-1).relu_()
    return z


def catch_tracing_error(m, x):
    try:
        return m.first(x).cumsum(1)
    except Exception:
        return m.first(x)


@pytest.mark.parametrize(
    ("forward", "expected_message"),
    [
        (lambda m, x: (z := m.first(x)) * m.square(z), "joining two branches"),
        (lambda m, x: torch.cat([m.first(x), x], 1), "operation cat"),
        (lambda m, x: m.first(x - x.mean(0)), "a mean over anything but"),
        (lambda m, x: m.first(x) if x.sum() > 0 else m.first(-x), "operation sum"),
        (lambda m, x: m.first(x)[:, :2], "indexing that drops or repeats"),
        (lambda m, x: m.first(x).T, "output that reorders"),
        (lambda m, x: F.softmax(m.first(x), 0), "axis 0"),
        (lambda m, x: F.dropout(m.first(x)), "training=self.training"),
        (lambda m, x: m.first(x) + torch.randn(4), "from one batch to the next"),
        (lambda m, x: m.first(x) / len(x), "from one batch to the next"),
        (lambda m, x: m.first(torch.tensor(x.numpy())), "operation numpy"),
        (lambda m, x: m.first(x).long(), "torch.int64"),
        (lambda m, x: m.first(x).to(torch.float16), "torch.float16"),
        (lambda m, x: m.first(x).argmax(1), "operation argmax"),
        (lambda m, x: m.first(x).div(2, rounding_mode="floor"), "rounding_mode"),
        (lambda m, x: (m.first(x), x), "returns a tuple"),
        (lambda m, x: x * 2, "no layer"),
        (lambda m, x: m.first(x / 0), "divides by 0"),
        (lambda m, x: m.missing(x), "has no attribute 'missing'"),
        (change_view_in_place, "changed in place"),
        (catch_tracing_error, "operation cumsum"),
    ],
)
def test_refused_forwards(forward, expected_message, build_subclass, get_load_error):
    assert expected_message in get_load_error(build_subclass(forward))


@pytest.mark.parametrize(
    ("part", "expected_message"),
    [
        (nn.GroupNorm(2, 4), "Sequential: 1 (GroupNorm): the operation group_norm is not"),
        (nn.BatchNorm1d(4, track_running_stats=False), "track_running_stats=True"),
        (nn.LazyLinear(2), "without values"),
        (nn.Linear(5, 2), "fails on examples of shape (3,)"),
        (nn.Sequential(nn.Linear(4, 1), nn.Softmax(1)), "always 1"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_refused_layers(part, expected_message, get_load_error):
    assert expected_message in get_load_error(nn.Sequential(nn.Linear(3, 4), part))


@pytest.mark.filterwarnings("ignore")
def test_other_refusals(get_load_error):
    module = nn.Sequential(nn.Linear(3, 4), nn.PReLU(4))
    assert "Leave out --activation" in get_load_error(module, activation="relu")
    assert "TorchScript" in get_load_error(torch.jit.script(module))
    assert "quantized Linear" in get_load_error(torch.ao.quantization.quantize_dynamic(module))
    module[1].weight.data.uniform_()
    assert "another constant for each unit" in get_load_error(module)
    module[0].bias.data[0] = math.nan
    assert "nan or infinite" in get_load_error(module)
