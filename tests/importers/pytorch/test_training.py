"""A training step of an imported torch module equals torch's own, or is refused by name."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune

import chalknet
from chalknet import ChalknetError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
LEARNING_RATE = 0.25


class Custom(nn.Module):
    """A module whose forward is `function(self, x)`."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function, self.first, self.second = function, nn.Linear(3, 3), nn.Linear(3, 3)
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


class ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def build_mlp(*middle):
    return nn.Sequential(nn.Linear(3, 3), *middle, nn.Tanh(), nn.Linear(3, 3))


def freeze(module, *names):
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(bool(names) and name not in names)
    return module


def modify(module, action):
    action(module)
    return module


def tie_weights(module):
    module[-1].weight = module[0].weight


def run_without_autograd(module, x):
    with torch.no_grad():
        hidden = module.first(x).tanh()
    return module.second(hidden)


def store_activations(module, x):
    hidden = module.first(x).tanh()
    module.activations = hidden.detach()
    return module.second(hidden)


def hook_activations(module, x):
    hidden = module.first(x)
    if hidden.requires_grad:
        hidden.register_hook(lambda gradient: 2 * gradient)
    return module.second(hidden)


def count_training_steps(module, x):
    module.step_count += module.training
    return module.first(x)


def build_block(**options):
    return nn.TransformerEncoderLayer(3, 1, 2, batch_first=True, **options)


def build_parameter(*shape):
    return nn.Parameter(torch.rand(*shape) + 0.5)


VECTOR, SEQUENCE, TOKENS = (3,), (2, 3), (2,)

#: A module, one example's shape, and the parameters that must be frozen.
SUPPORTED = {
    "requires_grad": (lambda: freeze(build_mlp(), "0.weight", "2.bias"), VECTOR, "W1 b2"),
    "frozen gates": (
        lambda: freeze(nn.GRU(3, 2, batch_first=True), "bias_hh_l0"),
        SEQUENCE,
        "rb_r1 rb_u1 rb_h1",
    ),
    "frozen block norm": (
        lambda: freeze(build_block(dropout=0), "norm2.weight"),
        SEQUENCE,
        "gamma_ff1",
    ),
    "dropout in eval mode": (lambda: build_mlp(nn.Dropout()).eval(), VECTOR, ""),
    "dropout of 0": (lambda: build_mlp(nn.Dropout(0)), VECTOR, ""),
    "stored activations": (lambda: Custom(store_activations), VECTOR, ""),
    "input scaling": (lambda: Custom(lambda m, x: m.first((x - 1) / 3)), VECTOR, ""),
    "input scaling of one step": (lambda: Custom(lambda m, x: m.first(x / 3)), (1, 3), ""),
    "constant weights": (
        lambda: Custom(lambda m, x: m.first((x @ torch.eye(3).double() + 1).tanh())),
        VECTOR,
        "W1 b1",
    ),
    "constant bias": (lambda: Custom(lambda m, x: (x @ m.first.weight + 2).tanh()), VECTOR, "b1"),
    "diagonal layer": (
        lambda: Custom(lambda m, x: (2 * m.first(x).tanh()).softmax(1)),
        VECTOR,
        "W2",
    ),
    "frozen BatchNorm after a frozen layer": (
        lambda: freeze(
            build_mlp(nn.BatchNorm1d(3)), *["0.weight", "0.bias", "1.weight", "1.bias"]
        ).eval(),
        VECTOR,
        "W1 b1",
    ),
    "frozen layer used twice": (
        lambda: freeze(
            Custom(lambda m, x: m.second(m.first(m.first(x).tanh()))), "first.weight", "first.bias"
        ),
        VECTOR,
        "W1 b1",
    ),
    "fixed positions": (
        lambda: Custom(
            lambda m, x: m.first(m.table(x) + torch.eye(2, 3)), table=nn.Embedding(4, 3)
        ),
        TOKENS,
        "E_pos2",
    ),
    "learned positions": (
        lambda: Custom(
            lambda m, x: m.first(m.table(x) + m.positions[:2]),
            table=nn.Embedding(4, 3),
            positions=build_parameter(5, 3),
        ),
        TOKENS,
        "",
    ),
    "frozen padding_idx": (
        lambda: nn.Sequential(freeze(nn.Embedding(4, 3, padding_idx=0)), nn.Linear(3, 2)),
        TOKENS,
        "E1",
    ),
}


@pytest.mark.parametrize("name", SUPPORTED)
def test_training_step_equals_torch(name):
    build_module, shape, expected_frozen = SUPPORTED[name]
    module = build_module().double()
    net = chalknet.load(module, inputs=shape)
    assert net.model.frozen == tuple(expected_frozen.split())

    def predict(x):
        output = module(x)
        return output[0] if isinstance(output, tuple) else output

    x = (
        torch.randint(4, (6, *shape))
        if net.model.vocabulary_size
        else torch.randn(6, *shape).double()
    )
    y = torch.rand_like(predict(x))
    ((predict(x) - y) ** 2).sum().div(2 * len(x)).backward()
    for parameter in module.parameters():
        if parameter.grad is not None:
            parameter.data -= LEARNING_RATE * parameter.grad
    net = net.replace(loss="half_squared_error")
    trained = net.train(x.numpy(), y.numpy(), steps=1, learning_rate=LEARNING_RATE).network
    np.testing.assert_allclose(trained(x.numpy()), predict(x).detach(), atol=1e-12)


#: By the expected message: a module whose Jacobian differs from that of its equations.
JACOBIAN_REFUSED = {
    "forward stops the gradient with detach()": lambda m, x: m.second(m.first(x).detach()),
    "forward stops the gradient with .data": lambda m, x: m.second(m.first(x).data),
    "with detach()": lambda m, x: (z := m.first(x)) + (z.tanh() - z).detach(),
    "first (Linear) computes without autograd (torch.no_grad()": run_without_autograd,
    "autograd.Function ReverseGradient": lambda m, x: m.second(ReverseGradient.apply(m.first(x))),
    "register_hook": hook_activations,
}

#: By the expected message: a module whose Jacobian is right, but not its training.
TRAINING_REFUSED = {
    "first.weight (Linear) is used more than once": lambda: Custom(
        lambda m, x: m.first(x).tanh() @ m.first.weight
    ),
    "1 (BatchNorm1d) uses batch statistics": lambda: build_mlp(nn.BatchNorm1d(3)),
    "0 (BatchNorm1d) uses batch statistics": lambda: nn.Sequential(
        nn.BatchNorm1d(3, affine=False), nn.Linear(3, 2)
    ),
    "1.weight (BatchNorm1d), 1.bias (BatchNorm1d), which the import folds into W1, b1": lambda: (
        build_mlp(nn.BatchNorm1d(3)).eval()
    ),
    "0.bias (BatchNorm1d), which the import folds into a fixed scaling": lambda: nn.Sequential(
        nn.BatchNorm1d(3), nn.Linear(3, 2)
    ).eval(),
    "second.weight (Linear), which the import folds": lambda: Custom(
        lambda m, x: m.second(2 * m.first(x).tanh())
    ),
    "the source trains gain (Custom)": lambda: Custom(
        lambda m, x: m.first(x).tanh() * m.gain, gain=nn.Parameter(torch.ones(()))
    ),
    "shift (Custom) is used more than once": lambda: Custom(
        lambda m, x: x @ m.first.weight + m.shift, shift=build_parameter(1)
    ),
    "the source trains positive (Custom)": lambda: Custom(
        lambda m, x: x @ m.positive.abs(), positive=build_parameter(3, 2)
    ),
    "the source trains 1.weight (PReLU)": lambda: build_mlp(nn.PReLU()),
    "can't be imported (1 (PReLU)": lambda: build_mlp(nn.PReLU(3)),
    "1 (Dropout) is random in training mode": lambda: build_mlp(nn.Dropout()),
    "another function in training mode": lambda: Custom(
        lambda m, x: m.first(x).clamp(max=9) if m.training else m.first(x)
    ),
    "updates the attribute step_count": lambda: Custom(count_training_steps, step_count=0),
    "stops the gradient with detach()": lambda: Custom(
        lambda m, x: F.linear(x, m.first.weight.detach(), m.first.bias)
    ),
    "stops the gradient with tensor()": lambda: Custom(
        lambda m, x: F.linear(x, torch.tensor(m.first.weight), m.first.bias)
    ),
    "original0 (WeightNorm)": lambda: parametrizations.weight_norm(nn.Linear(3, 2)),
    "weight_g (Linear, WeightNorm)": lambda: nn.utils.weight_norm(nn.Linear(3, 2)),
    "original (SpectralNorm)": lambda: parametrizations.spectral_norm(nn.Linear(3, 2)).eval(),
    "weight_orig (Linear, L1Unstructured)": lambda: prune.l1_unstructured(
        nn.Linear(3, 2), "weight", 0.5
    ),
    "0.weight (Linear) has a gradient hook": lambda: modify(
        build_mlp(), lambda m: m[0].weight.register_hook(torch.sign)
    ),
}


def assert_training_refused(net, expected_message):
    x = np.zeros((2, *net.model.input.shape))
    y = np.zeros((2, *net.model.output.shape))
    for route in (net.gradients, lambda x, y: net.train(x, y, steps=1)):
        with pytest.raises(ChalknetError) as caught:
            route(x, y)
        assert expected_message in str(caught.value)


@pytest.mark.parametrize("expected_message", JACOBIAN_REFUSED)
def test_changed_gradient_flow_is_refused(expected_message):
    module, x = Custom(JACOBIAN_REFUSED[expected_message]).double(), torch.randn(4, 3).double()
    net = chalknet.load(module)
    np.testing.assert_allclose(net(x.numpy()), module(x).detach(), atol=1e-12)
    assert_training_refused(net, expected_message)
    with pytest.raises(ChalknetError, match="Jacobian is not supported"):
        net.jacobian(x.numpy())


@pytest.mark.parametrize("expected_message", TRAINING_REFUSED)
def test_different_training_is_refused(expected_message):
    module, x = TRAINING_REFUSED[expected_message]().double(), torch.randn(1, 3).double()
    net = chalknet.load(module, inputs=3)
    assert_training_refused(net, expected_message)
    module.eval()
    np.testing.assert_allclose(net(x.numpy()), module(x).detach(), atol=1e-12)
    expected = torch.autograd.functional.jacobian(module, x)[0, :, 0]
    np.testing.assert_allclose(net.jacobian(x.numpy())[0], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("build_module", "shape", "expected_message"),
    [
        (lambda: nn.Embedding(4, 3, padding_idx=0), TOKENS, "padding_idx=0"),
        (lambda: nn.Embedding(4, 3, scale_grad_by_freq=True), TOKENS, "scale_grad_by_freq"),
        (build_block, SEQUENCE, "self_attn (MultiheadAttention) is random in training mode"),
        (lambda: nn.RNN(3, 2, 2, dropout=0.5, batch_first=True), SEQUENCE, "is random"),
        (lambda: nn.Linear(3, 2).half(), VECTOR, "torch.float16"),
        (lambda: nn.Linear(3, 2).bfloat16(), VECTOR, "torch.bfloat16"),
        (
            lambda: modify(build_mlp(), lambda m: m[1].register_full_backward_hook(print)),
            VECTOR,
            "1 (Tanh) has a backward hook",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_layer_option_is_refused(build_module, shape, expected_message):
    assert_training_refused(chalknet.load(build_module(), inputs=shape), expected_message)


@pytest.mark.parametrize("requires_grad", [True, False])
def test_layer_used_twice_is_counted_once(requires_grad, tmp_path):
    shared = nn.Linear(3, 3).requires_grad_(requires_grad)
    module = nn.Sequential(shared, nn.Tanh(), shared, nn.Linear(3, 1))
    chalknet.load(module).save(tmp_path / "tied.toml")
    net = chalknet.load(tmp_path / "tied.toml")
    expected_count = sum(parameter.numel() for parameter in module.parameters())
    assert net.model.tied == (("W1", "W2"), ("b1", "b2"))
    assert net.summary().parameters == expected_count
    assert repr(net).split()[-3:] == ["-12", "total", str(expected_count)]
    assert f"= {expected_count}" in net.notes("parameters").latex()


@pytest.mark.parametrize(
    "build_module",
    [
        lambda: modify(build_mlp(), tie_weights),
        lambda: Custom(lambda m, x: m.first(m.first(x).tanh())),
    ],
)
def test_tied_parameters_train_as_in_the_source(build_module, tmp_path):
    module, x, y = build_module().double(), torch.randn(4, 3).double(), torch.randn(4, 3).double()
    net = chalknet.load(module).replace(loss="mse")
    optimizer = torch.optim.SGD(module.parameters(), LEARNING_RATE)
    for _ in range(2):
        net.save(tmp_path / "tied.toml")
        net = chalknet.load(tmp_path / "tied.toml")
        net = net.train(x.numpy(), y.numpy(), steps=1, learning_rate=LEARNING_RATE).network
        optimizer.zero_grad()
        F.mse_loss(module(x), y).backward()
        optimizer.step()
    assert "W2" not in net.parameters
    np.testing.assert_allclose(net(x.numpy()), module(x).detach(), atol=1e-12)


def test_embedding_tied_to_a_dense_layer_is_evaluated_but_not_trained():
    module = modify(nn.Sequential(nn.Embedding(4, 3), nn.Linear(3, 4)).double(), tie_weights)
    net, ids = chalknet.load(module, inputs=2), torch.tensor([[3, 0]])
    np.testing.assert_allclose(net(ids.numpy()), module(ids).detach(), atol=1e-12)
    assert_training_refused(net, "E1 and W2 are tied")


def test_transposed_tied_weights_are_counted_once():
    module = Custom(lambda m, x: m.first(x).tanh() @ m.first.weight)
    assert chalknet.load(module).summary().parameters == 9 + 3


@pytest.mark.parametrize("tied", [[["W1", "b1"]], [["W1"]], [["W1", "W9"]], "W1", [["W1", "W1"]]])
def test_invalid_tied_groups_are_rejected(tied):
    with pytest.raises(ChalknetError, match="tied"):
        chalknet.load("2-2-2").replace(tied=tied)


def test_declared_ties_with_different_values_refuse_gradients():
    net = chalknet.load("3-3-3").initialized(0).replace(tied=[["W1", "W2"]])
    assert_training_refused(net, "W1 and W2 are tied")
