"""Image and sequence layers of torch modules, compared with the modules themselves."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn import Sequential

import chalknet
from chalknet.verification.source_comparison import compare_with_source_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
IMAGE, SIGNAL, SEQUENCE = (2, 6, 7), (2, 9), (3, 4)
CAUSAL = nn.Transformer.generate_square_subsequent_mask(3, dtype=torch.float64)


class Custom(nn.Module):
    """Its forward is `function(x, *parts)`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def build_conv(*settings, **options):
    return nn.Conv2d(2, 2, *settings or (3,), **options)


def build_lstm(**settings):
    return nn.LSTM(4, 2, **{"batch_first": True, **settings})


def build_attention(**settings):
    return nn.MultiheadAttention(4, 2, **{"batch_first": True, **settings})


def build_block(**settings):
    return nn.TransformerEncoderLayer(4, 2, 5, **{"batch_first": True, **settings})


def randomize_parameters(module):
    """Return `module` in float64, with no parameter or statistic at its neutral value."""
    for name, tensor in module.double().eval().state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if "running_var" in name else -1, 1)
    return module


def call_module(module, x):
    result = module(*[x] * (3 if isinstance(module, nn.MultiheadAttention) else 1))
    return result[0] if isinstance(result, tuple) else result


def sample_batch(shape, net):
    vocabulary_size = net.model.vocabulary_size
    return (
        torch.randint(vocabulary_size, (5, *shape))
        if vocabulary_size
        else torch.randn(5, *shape, dtype=torch.float64)
    )


def run_functional_cnn(x, first, out):
    x = F.relu(F.max_pool2d(first(x), 2))
    return F.softmax(out(F.dropout(x.view(-1, 8), training=False)), dim=1)


def run_residual_block(x, first, norm, second):
    out = second(norm(first(x)).relu())
    out += x
    return out.relu()


def run_manual_block(x, mixer, norm, dense):
    x = x + mixer(norm(x), norm(x), norm(x), attn_mask=CAUSAL < 0)[0]
    return x + dense(x).tanh()


#: A module, one example's shape, and the layers that it must become.
CASES = {
    "lenet": (
        Sequential(
            build_conv(padding=1),
            nn.Tanh(),
            nn.AvgPool2d(2),
            build_conv(2),
            nn.Flatten(),
            nn.Linear(8, 3),
        ),
        IMAGE,
        "conv2d avg_pool conv2d flatten dense",
    ),
    "uneven": (build_conv((2, 3), (2, 1), (0, 2), (2, 1), bias=False), IMAGE, "conv2d"),
    "same": (build_conv((2, 4), padding="same", dilation=(3, 1)), IMAGE, "conv2d"),
    "signal": (
        Sequential(
            nn.Conv1d(2, 3, 2, 2, 1), nn.MaxPool1d(3, 1, 1), nn.AvgPool1d(2, 1, 1), nn.Flatten()
        ),
        SIGNAL,
        "conv1d max_pool avg_pool flatten",
    ),
    "functional": (
        Custom(run_functional_cnn, build_conv(), nn.Linear(8, 3)),
        IMAGE,
        "conv2d max_pool activation flatten dense",
    ),
    "ceil_mode": (
        Sequential(
            build_conv(1), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(2, ceil_mode=True)
        ),
        IMAGE,
        "conv2d max_pool avg_pool",
    ),
    "adaptive": (
        Sequential(
            nn.AdaptiveAvgPool2d((3, None)), nn.AdaptiveMaxPool2d((2, 3)), nn.AdaptiveAvgPool2d(1)
        ),
        IMAGE,
        "avg_pool max_pool avg_pool",
    ),
    "mean of positions": (
        Custom(lambda x, c: c(x).mean((2, 3)), build_conv()),
        IMAGE,
        "conv2d avg_pool flatten",
    ),
    "max of positions": (
        Custom(lambda x, c: c(x).max(-1)[0], nn.Conv1d(2, 3, 2)),
        SIGNAL,
        "conv1d max_pool flatten",
    ),
    "explicit padding": (
        Sequential(nn.ZeroPad2d((1, 0, 2, 1)), build_conv(padding=1)),
        IMAGE,
        "conv2d",
    ),
    "norm after": (
        Sequential(build_conv(), nn.BatchNorm2d(2), nn.ReLU(), nn.Dropout2d()),
        IMAGE,
        "conv2d",
    ),
    "norm between": (
        Sequential(build_conv(), nn.ReLU(), nn.BatchNorm2d(2), build_conv()),
        IMAGE,
        "conv2d conv2d",
    ),
    "norm before padding": (
        Sequential(
            nn.BatchNorm2d(2), build_conv(), nn.ReLU(), nn.BatchNorm2d(2), build_conv(padding=1)
        ),
        IMAGE,
        "conv2d conv2d conv2d",
    ),
    "norm before pooling": (
        Sequential(build_conv(), nn.ReLU(), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.BatchNorm2d(2)),
        IMAGE,
        "conv2d conv2d max_pool",
    ),
    "norm when flat": (
        Sequential(build_conv(), nn.Flatten(), nn.BatchNorm1d(40), nn.Linear(40, 2)),
        IMAGE,
        "conv2d flatten dense",
    ),
    "flattened channels last": (
        Custom(
            lambda x, c, d: d(c(x).permute(0, 2, 3, 1).flatten(1)), build_conv(), nn.Linear(40, 2)
        ),
        IMAGE,
        "conv2d flatten dense",
    ),
    "made an image": (Sequential(nn.Unflatten(1, (2, 3, 4)), build_conv()), (24,), "conv2d"),
    "given a channel": (Custom(lambda x, c: c(x[:, None]), nn.Conv2d(1, 2, 2)), SEQUENCE, "conv2d"),
    "resnet": (
        Custom(run_residual_block, build_conv(padding=1), nn.BatchNorm2d(2), build_conv(padding=1)),
        IMAGE,
        "conv2d conv2d residual activation",
    ),
    "flat residual": (
        Custom(
            lambda x, c, d: (h := c(x).flatten(1)) + 2 * d(h.tanh()),
            build_conv(),
            nn.Linear(40, 40),
        ),
        IMAGE,
        "conv2d flatten activation dense residual",
    ),
    "scaled residual": (
        Custom(lambda x, d: x + d(3 * x + 1), nn.Linear(3, 3)),
        (3,),
        "dense residual",
    ),
    "rnn": (nn.RNN(4, 2, 2, "relu", batch_first=True), SEQUENCE, "rnn rnn"),
    "gru": (nn.GRU(4, 2, bias=False, batch_first=True), SEQUENCE, "gru"),
    "lstm": (build_lstm(num_layers=2, dropout=0.5), SEQUENCE, "lstm lstm"),
    "last": (
        Custom(lambda x, r, d: d(r(x)[0][:, -1, :]), build_lstm(), nn.Linear(2, 3)),
        SEQUENCE,
        "lstm last_step dense",
    ),
    "h_n": (Custom(lambda x, r: r(x)[1][0].squeeze(0), build_lstm()), SEQUENCE, "lstm last_step"),
    "h_n of two": (
        Custom(
            lambda x, r: r(x, torch.zeros(2, len(x), 2).to(x))[1][-1],
            nn.GRU(4, 2, 2, batch_first=True),
        ),
        SEQUENCE,
        "gru gru last_step",
    ),
    "steps first inside": (
        Custom(lambda x, r, d: d(r(x.transpose(0, 1))[0]).mean(0), nn.RNN(4, 2), nn.Linear(2, 3)),
        SEQUENCE,
        "rnn dense mean_step",
    ),
    "each step": (
        Sequential(nn.Linear(4, 3), nn.LayerNorm(3, bias=False), nn.Softmax(-1), nn.Flatten()),
        SEQUENCE,
        "dense layer_norm activation flatten",
    ),
    "positional encoding": (
        Custom(
            lambda x, e, b: b(2 * e(x) + torch.arange(3)[:, None]),
            nn.Embedding(7, 4),
            build_block(),
        ),
        (3,),
        "embedding positions transformer",
    ),
    "tokens": (Sequential(nn.Embedding(7, 4), build_lstm()), (3,), "embedding lstm"),
    "scaled tokens": (
        Custom(lambda x, e, b: b(2 * e(x.long())).mean(dim=1), nn.Embedding(7, 4), build_block()),
        (3,),
        "embedding transformer mean_step",
    ),
    "attention": (build_attention(), SEQUENCE, "attention"),
    "manual block": (
        Custom(run_manual_block, build_attention(bias=False), nn.LayerNorm(4), nn.Linear(4, 4)),
        SEQUENCE,
        "layer_norm attention residual dense residual",
    ),
    "block": (build_block(activation="gelu", layer_norm_eps=0.1), SEQUENCE, "transformer"),
    "norm first": (build_block(norm_first=True, bias=False), SEQUENCE, "transformer"),
    "encoder": (
        Custom(
            lambda x, e: x + e(x, CAUSAL), nn.TransformerEncoder(build_block(), 2, nn.LayerNorm(4))
        ),
        SEQUENCE,
        "transformer transformer layer_norm residual",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_layers_and_outputs_match_torch(name):
    module, shape, layers = CASES[name]
    net = chalknet.load(randomize_parameters(module), inputs=shape)
    assert [layer.type for layer in net.layers] == layers.split()
    x = sample_batch(shape, net)
    expected = call_module(module, x).detach().numpy()
    np.testing.assert_allclose(net(x.numpy()), expected, rtol=0, atol=1e-10, strict=True)
    tolerance = 1e-10 if net.source.dtype == "float64" else 1e-6
    np.testing.assert_allclose(
        net.source.predict(x.numpy()).ravel(), expected.ravel(), atol=tolerance
    )


def flatten_arrays(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


@pytest.mark.parametrize("name", ["lenet", "lstm", "h_n of two", "tokens", "attention", "block"])
def test_parameters_and_gradients_match_torch(name):
    module, shape, _ = CASES[name]
    net = chalknet.load(randomize_parameters(module), inputs=shape)
    x = sample_batch(shape, net)
    output = call_module(module, x)
    loss = (output**2).sum() / 2 / len(x)
    expected_gradients = flatten_arrays(torch.autograd.grad(loss, list(module.parameters())))
    expected_parameters = flatten_arrays(parameter.detach() for parameter in module.parameters())
    gradients = flatten_arrays(net.gradients(x.numpy(), np.zeros(output.shape)).gradients.values())
    parameters = flatten_arrays(net.parameters.values())
    # The random parameter values are unique, so sorting by them aligns the two layouts.
    order = parameters.argsort()
    expected_order = expected_parameters.argsort()
    assert np.array_equal(parameters[order], expected_parameters[expected_order])
    np.testing.assert_allclose(gradients[order], expected_gradients[expected_order], atol=1e-10)


@pytest.mark.parametrize("name", ["uneven", "tokens"])
def test_check_compares_with_the_module(name):
    module, shape, _ = CASES[name]
    net = chalknet.load(randomize_parameters(module).float(), inputs=shape)
    report = net.check(backward=False)
    assert report and "the torch module" in str(report) and net.model.dtype == "float32"
    other = chalknet.load(randomize_parameters(module), inputs=shape)
    assert all(
        comparison.failure for comparison in compare_with_source_model(other.compiled, net.source)
    )


def test_ceil_mode_matches_torch_for_random_windows():
    generator = np.random.default_rng(0)
    for length, size, stride, padding in generator.integers(
        (4, 2, 1, 0), (12, 5, 5, 2), (25, 4)
    ).tolist():
        module = nn.MaxPool1d(size, stride, padding, ceil_mode=True)
        x = torch.randn(2, 1, length)
        assert np.array_equal(chalknet.load(module, inputs=(1, length))(x.numpy()), module(x))


REFUSED = {
    "groups=2": (build_conv(groups=2), IMAGE),
    "mode 'reflect'": (build_conv(padding=1, padding_mode="reflect"), IMAGE),
    "padding with zeros on its own": (Sequential(nn.ZeroPad2d(1), nn.MaxPool2d(2)), IMAGE),
    "ceil_mode": (nn.AvgPool2d(2, ceil_mode=True), IMAGE),
    "padding out of the count": (nn.AvgPool2d(2, padding=1, count_include_pad=False), IMAGE),
    "divisor_override": (nn.AvgPool2d(2, divisor_override=1), IMAGE),
    "with a dilation": (nn.MaxPool2d(2, dilation=2), IMAGE),
    "uneven windows": (nn.AdaptiveAvgPool2d(5), IMAGE),
    "ConvTranspose2d is not": (nn.ConvTranspose2d(2, 2, 2), IMAGE),
    "Conv3d is not": (nn.Conv3d(2, 2, 1), (2, 2, 2, 2)),
    "Flatten them first": (Sequential(build_conv(), nn.Linear(5, 2)), IMAGE),
    "softmax runs along axis 1": (Sequential(build_conv(), nn.Softmax(1)), IMAGE),
    "another order": (Custom(lambda x, c: c(x.transpose(2, 3)), build_conv()), IMAGE),
    "inputs=(channels, rows, columns)": (build_conv(), None),
    "inputs=(steps, features)": (build_lstm(), None),
    "inputs=(steps,)": (Sequential(nn.Embedding(7, 4), build_lstm()), None),
    "bidirectional": (build_lstm(bidirectional=True), SEQUENCE),
    "proj_size": (build_lstm(proj_size=1), SEQUENCE),
    "layer would mix the examples of a batch. Set batch_first": (nn.GRU(4, 2), (2, 4)),
    "attention would mix": (build_block(batch_first=False), SEQUENCE),
    "first state": (
        Custom(lambda x, r: r(x, [torch.ones(1, len(x), 2).to(x)] * 2)[0], build_lstm()),
        SEQUENCE,
    ),
    "cell state": (Custom(lambda x, r: r(x)[1][1][-1], build_lstm()), SEQUENCE),
    "lower layers": (Custom(lambda x, r: r(x)[1][0][0], build_lstm(num_layers=2)), SEQUENCE),
    "keep the last step": (Custom(lambda x, r: r(x)[0][:, 0], build_lstm()), SEQUENCE),
    "a mean over anything but": (Custom(lambda x, r: r(x)[0].mean(2), build_lstm()), (2, 4)),
    "LSTMCell is not": (nn.LSTMCell(4, 2), (4,)),
    "no layer turns": (
        Custom(lambda x, c, r: r(c(x).mT)[0], nn.Conv1d(2, 4, 2), build_lstm()),
        SIGNAL,
    ),
    "max_norm": (nn.Embedding(7, 4, max_norm=1), (3,)),
    "varies with the position": (
        Custom(lambda x, c: c(c(x) * torch.arange(5)), build_conv()),
        IMAGE,
    ),
    "self-attention": (Custom(lambda x, a: a(x, x, 2 * x)[0], build_attention()), SEQUENCE),
    "another mask": (Custom(lambda x, b: b(x, CAUSAL.T), build_block()), SEQUENCE),
    "add_bias_kv": (build_attention(add_bias_kv=True), SEQUENCE),
    "add_zero_attn": (build_attention(add_zero_attn=True), SEQUENCE),
    "attention weights": (Custom(lambda x, a: a(x, x, x)[1], build_attention()), SEQUENCE),
    "x + f(x)": (Custom(lambda x, a, b: a(x) + b(x), build_conv(), build_conv()), IMAGE),
    "shape or order": (Custom(lambda x, d: x + d(x).mT, nn.Linear(3, 3)), (3, 3)),
}


@pytest.mark.parametrize("expected_message", REFUSED)
def test_unsupported_layer_is_refused(expected_message, get_load_error):
    module, shape = REFUSED[expected_message]
    assert expected_message in get_load_error(module.double(), inputs=shape)
