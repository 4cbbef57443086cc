"""Seeded networks of images and sequences, and the same networks in PyTorch's parameters layers."""

import random

import numpy as np
import torch
import torch.nn.functional as F
from support.torch_oracle import ACTIVATIONS, to_torch_tensor
from torch import nn

import chalknet as cn


def create_convolutional_network(seed):
    generator = random.Random(seed)
    spatial_rank = generator.choice([1, 2, 2])

    def draw_sizes(low, high):
        return [generator.randint(low, high) for _ in range(spatial_rank)]

    while True:
        layers = []
        for _ in range(generator.randint(1, 2)):
            layer_class = cn.Conv1D if spatial_rank == 1 else cn.Conv2D
            settings = {
                "stride": draw_sizes(1, 3),
                "padding": draw_sizes(0, 2),
                "dilation": draw_sizes(1, 2),
            }
            if generator.random() < 0.2:
                settings = {"padding": "same"}
            function = generator.choice(["relu", "tanh", "identity"])
            bias = generator.random() < 0.8
            layers.append(
                layer_class(
                    generator.randint(1, 3), draw_sizes(1, 3), function, bias=bias, **settings
                )
            )
            if generator.random() < 0.7:
                pool = generator.choice([cn.MaxPool, cn.AvgPool])
                layers.append(
                    pool(
                        draw_sizes(2, 3),
                        generator.choice([None, draw_sizes(1, 2)]),
                        draw_sizes(0, 1),
                    )
                )
        if generator.random() < 0.7:
            layers += [cn.Flatten(), cn.Dense(2, generator.choice(["softmax", "identity"]))]
        try:
            return cn.Network([generator.randint(1, 3), *draw_sizes(3, 9)], layers)
        except cn.ChalknetError:
            continue


def create_recurrent_network(seed):
    generator = random.Random(seed)
    layers = []
    for _ in range(generator.randint(1, 2)):
        settings = {"bias": generator.random() < 0.8, "recurrent_bias": generator.random() < 0.5}
        layer_class = generator.choice([cn.RNN, cn.GRU, cn.LSTM])
        settings |= (
            {"activation": generator.choice(["tanh", "relu"])} if layer_class is cn.RNN else {}
        )
        layers.append(layer_class(generator.randint(1, 4), **settings))
    return cn.Network(
        [generator.randint(1, 5), generator.randint(1, 3)], layers + _draw_head(generator)
    )


def create_attention_network(seed):
    generator = random.Random(seed)
    heads = generator.randint(1, 3)
    causal = generator.random() < 0.5
    steps = generator.randint(1, 4)
    width = heads * generator.randint(2 if heads == 1 else 1, 3)
    norm = cn.LayerNorm(
        generator.choice([1e-5, 0.1]), generator.random() < 0.8, generator.random() < 0.8
    )
    attention = cn.Attention(
        heads,
        causal=causal,
        scale=generator.choice([None, 1, 0.3]),
        projected=generator.random() < 0.5,
        bias=generator.random() < 0.5,
    )
    function = generator.choice(["relu", "gelu"])
    norm_first = generator.random() < 0.5
    layers = generator.choice(
        [
            [attention],
            [attention, cn.Residual(), norm],
            [norm, attention, cn.Residual(2)],
            [cn.GRU(width), norm, attention],
            [cn.Transformer(generator.randint(1, 5), heads, function, causal, norm_first)],
            [cn.Transformer(3, heads, norm_first=norm_first, bias=False, shift=False)],
        ]
    )
    if generator.random() < 0.4:
        return cn.Network(
            steps, [cn.Embedding(5, width), cn.Positions(), *layers, *_draw_head(generator)]
        )
    return cn.Network([steps, width], layers + _draw_head(generator))


def _draw_head(generator):
    summary = generator.choice([[], [], [cn.LastStep()], [cn.MeanStep()], [cn.Flatten()]])
    return summary + generator.choice([[], [cn.Dense(2, "softmax")], [cn.Dense(3, "sigmoid")]])


FAMILIES = {
    "images": create_convolutional_network,
    "sequences": create_recurrent_network,
    "attention": create_attention_network,
}
#: Few (family, seed) pairs that include every layer type and every option of the generators.
COVERING_SAMPLE = [
    *(("images", seed) for seed in (0, 1, 3, 13, 14, 15, 16, 20, 21, 36)),
    *(("sequences", seed) for seed in (0, 5, 7, 11, 23)),
    *(("attention", seed) for seed in (0, 2, 3, 7, 9, 15, 22)),
]


def generate_data(net, row_count, seed=0):
    generator = np.random.default_rng(seed)
    model = net.model
    x = generator.uniform(-1, 1, (row_count, *model.input.shape)).round(2)
    if model.vocabulary_size:
        x = generator.integers(0, model.vocabulary_size, x.shape).astype(float)
    y = generator.uniform(0, 1, (row_count, *model.output.shape)).round(2)
    if model.loss_name == "cross_entropy":
        y = np.eye(y.shape[-1])[y.argmax(-1)]
    return x, y


def with_random_values(net, row_count=1):
    return net.initialized(0).with_examples(*generate_data(net, row_count))


def run_torch_forward(net, x, values):
    outputs = [x]
    positions = {"x": 0} | {layer.name: number for number, layer in enumerate(net.layers, 1)}
    for number, layer in enumerate(net.layers, 1):
        operands = [outputs[positions[name]] for name in layer.inputs] if layer.inputs else outputs
        if layer.tied_to:
            number = positions[layer.tied_to]
            layer = net.layers[number - 1]
        parameters = {
            name[: -len(str(number))]: v
            for name, v in values.items()
            if parse_layer_number(name) == number
        }
        outputs.append(TORCH_LAYERS[layer.type](layer, operands, parameters))
    return outputs[-1]


def parse_layer_number(name):
    return int(name[len(name.rstrip("0123456789")) :])


def compute_torch_results(net, x, y):
    """Return the outputs, the mean loss, and its gradients by parameter name."""
    values = {
        name: to_torch_tensor(array).requires_grad_() for name, array in net.parameters.items()
    }
    output = run_torch_forward(net, to_torch_tensor(x), values)
    y = to_torch_tensor(y)
    is_cross_entropy = net.model.loss_name == "cross_entropy"
    loss = (-y * output.log() if is_cross_entropy else (output - y) ** 2 / 2).sum() / len(y)
    loss.backward()
    return output.detach().numpy(), loss.item(), {n: v.grad.numpy() for n, v in values.items()}


def _run_convolution(layer, outputs, parameters):
    convolve = F.conv1d if layer.type == "conv1d" else F.conv2d
    z = convolve(
        outputs[-1],
        parameters["W"],
        parameters.get("b"),
        layer.stride,
        layer.padding,
        layer.dilation,
    )
    return ACTIVATIONS[layer.activation.text](z)


def _run_pooling(layer, outputs, parameters):
    pool = getattr(F, f"{layer.type}{outputs[-1].ndim - 2}d")
    return pool(outputs[-1], layer.window, layer.stride or layer.window, layer.padding)


def _run_recurrence(layer, outputs, parameters):
    gates = {"rnn": [""], "gru": ["_r", "_u", "_h"], "lstm": ["_i", "_f", "_c", "_o"]}[layer.type]
    settings = {"nonlinearity": layer.activation.text} if layer.type == "rnn" else {}
    layer_class = getattr(nn, layer.type.upper())
    module = layer_class(outputs[-1].shape[-1], layer.units, batch_first=True, **settings).double()
    zero = torch.zeros(layer.units, dtype=torch.float64)
    names = {"weight_ih_l0": "W", "weight_hh_l0": "U", "bias_ih_l0": "b", "bias_hh_l0": "rb"}
    stacked = {
        torch_name: torch.cat([parameters.get(name + gate, zero) for gate in gates])
        for torch_name, name in names.items()
    }
    return torch.func.functional_call(module, stacked, (outputs[-1],))[0]


def _run_attention(layer, outputs, parameters):
    x = outputs[-1]

    def project_heads(part):
        weights, bias = parameters[f"W_{part}"], parameters.get(f"b_{part}")
        flat = F.linear(x, weights.flatten(0, -2), None if bias is None else bias.flatten())
        return flat.unflatten(-1, (layer.heads, -1)).transpose(1, 2)

    scale = layer.scale and float(layer.scale)
    head_outputs = F.scaled_dot_product_attention(
        *map(project_heads, "qkv"), is_causal=layer.causal, scale=scale
    )
    concatenated = head_outputs.transpose(1, 2).flatten(2)
    return (
        F.linear(concatenated, parameters["W_o"], parameters.get("b_o"))
        if "W_o" in parameters
        else concatenated
    )


def _run_transformer(layer, outputs, parameters):
    x = outputs[-1]
    has_bias = "b_q" in parameters
    function = layer.activation.text
    settings = {"batch_first": True, "norm_first": layer.norm_first, "bias": has_bias}
    module = nn.TransformerEncoderLayer(
        x.shape[-1], layer.heads, layer.hidden, 0.0, function, **settings
    ).double()
    names = {"self_attn.out_proj": "o", "linear1": "up", "linear2": "down"}
    state = {f"{torch_name}.weight": parameters[f"W_{name}"] for torch_name, name in names.items()}
    state["self_attn.in_proj_weight"] = torch.cat(
        [parameters[f"W_{p}"].flatten(0, -2) for p in "qkv"]
    )
    state |= {"norm1.weight": parameters["gamma_att"], "norm2.weight": parameters["gamma_ff"]}
    if has_bias:
        state |= {
            f"{torch_name}.bias": parameters[f"b_{name}"] for torch_name, name in names.items()
        }
        state["self_attn.in_proj_bias"] = torch.cat([parameters[f"b_{p}"].flatten() for p in "qkv"])
        state |= {"norm1.bias": parameters["beta_att"], "norm2.bias": parameters["beta_ff"]}
    steps = x.shape[1]
    mask = nn.Transformer.generate_square_subsequent_mask(steps, dtype=x.dtype)
    return torch.func.functional_call(module, state, (x, mask if layer.causal else None))


TORCH_LAYERS = {
    "dense": lambda layer, outputs, parameters: ACTIVATIONS[layer.activation.text](
        F.linear(outputs[-1], parameters["W"], parameters.get("b"))
    ),
    "activation": lambda layer, outputs, parameters: ACTIVATIONS[layer.activation.text](
        outputs[-1]
    ),
    "conv1d": _run_convolution,
    "conv2d": _run_convolution,
    "max_pool": _run_pooling,
    "avg_pool": _run_pooling,
    "flatten": lambda layer, outputs, parameters: outputs[-1].flatten(1),
    "last_step": lambda layer, outputs, parameters: outputs[-1][:, -1],
    "mean_step": lambda layer, outputs, parameters: outputs[-1].mean(1),
    "rnn": _run_recurrence,
    "gru": _run_recurrence,
    "lstm": _run_recurrence,
    "embedding": lambda layer, outputs, parameters: F.embedding(
        outputs[-1].long(), parameters["E"]
    ),
    "positions": lambda layer, outputs, parameters: outputs[-1] + parameters["E_pos"],
    "attention": _run_attention,
    "layer_norm": lambda layer, outputs, parameters: F.layer_norm(
        outputs[-1],
        outputs[-1].shape[-1:],
        parameters.get("gamma"),
        parameters.get("beta"),
        float(layer.epsilon),
    ),
    "residual": lambda layer, outputs, parameters: outputs[-1] + outputs[-1 - layer.skips],
    "transformer": _run_transformer,
    "add": lambda layer, outputs, parameters: outputs[0] + outputs[1],
    "multiply": lambda layer, outputs, parameters: outputs[0] * outputs[1],
    "concat": lambda layer, outputs, parameters: torch.cat(
        outputs, 2 if outputs[0].ndim == 3 else 1
    ),
    "stop_gradient": lambda layer, outputs, parameters: outputs[-1].detach(),
    "upsample": lambda layer, outputs, parameters: F.interpolate(
        outputs[-1], scale_factor=layer.scale
    ),
    # The one typed layer that the generators use: a[i] = x[i] · σ(Σ_j G[i, j] · x[j]).
    "equations": lambda layer, outputs, parameters: (
        outputs[-1] * torch.sigmoid(F.linear(outputs[-1], parameters["G"]))
    ),
}
