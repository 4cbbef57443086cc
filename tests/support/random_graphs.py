"""Seeded graphs with branches, merges, ties and several outputs, and their PyTorch equivalents."""

import random

import numpy as np
import torch
from support.layer_families import TORCH_LAYERS, parse_layer_number
from support.torch_oracle import to_torch_tensor
from torch import nn

import chalknet as cn

LEARNING_RATE = 0.25
GATE = "a[i] = x[i] * sigmoid(sum[j](G[i, j] * x[j]))"
_INPUT_SHAPES = {"vector": [3], "sequence": [3, 2], "image": [2, 2, 4]}


def _list_shape_preserving_layers(kind, shape, generator):
    """Return factories of layers that can be applied again to their own output."""
    width, activation = shape[-1], generator.choice(["tanh", "sigmoid", "identity"])
    if kind == "image":
        return [lambda **wiring: cn.Conv2D(shape[0], [1, 3], activation, padding="same", **wiring)]
    factories = [lambda **wiring: cn.Dense(width, activation, **wiring)]
    if kind == "vector":
        typed = {"parameters": {"G": True}}
        return [*factories, lambda **wiring: cn.EquationLayer(GATE, **typed, **wiring)]
    recurrent = generator.choice([cn.RNN, cn.GRU, cn.LSTM])
    return [
        *factories,
        lambda **wiring: recurrent(width, **wiring),
        lambda **wiring: cn.Transformer(2, 1, "gelu", **wiring),
        lambda **wiring: cn.Attention(projected=True, bias=True, **wiring),
    ]


def create_random_graph(seed):
    generator = random.Random(seed)
    kind = list(_INPUT_SHAPES)[seed % 3]
    inputs = dict.fromkeys(["p", "q"], tuple(_INPUT_SHAPES[kind]))
    shapes, layers, unread, tieable = dict(inputs), [], list(inputs), {}

    def add_layer(factory, sources, shape):
        name = f"n{len(layers) + 1}"
        layers.append(factory(name=name, inputs=sources))
        shapes[name] = shape
        unread[:] = [*(other for other in unread if other not in sources), name]
        return name

    for action in [
        "layer",
        "tie",
        *generator.sample(["layer", "tie", "merge", "concat", "stop"], 3),
    ]:
        source = generator.choice(unread if generator.random() < 0.7 else list(shapes))
        shape = shapes[source]
        partner = generator.choice([name for name in shapes if shapes[name] == shape])
        originals = [name for name in tieable if tieable[name] == shape]
        if action == "tie" and originals:
            add_layer(lambda **wiring: cn.Tied(originals[-1], **wiring), [source], shape)  # noqa: B023
        elif action == "merge":
            merges = [cn.Add, cn.Multiply, cn.Residual]
            merges += [lambda **w: cn.Attention(projected=True, **w)] * 2 * (kind == "sequence")
            add_layer(generator.choice(merges), [source, partner], shape)
        elif action == "concat":
            axis = int(kind == "sequence")
            joined = (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :])
            add_layer(cn.Concat, [source, partner], joined)
        elif action == "stop":
            add_layer(cn.StopGradient, [source], shape)
        else:
            factory = generator.choice(_list_shape_preserving_layers(kind, shape, generator))
            tieable[add_layer(factory, [source], shape)] = shape
    outputs = []
    for source in list(unread):
        if kind != "vector":
            source = add_layer(cn.Flatten if kind == "image" else cn.MeanStep, [source], None)
        activation = generator.choice(["softmax", "identity"])
        outputs.append(add_layer(lambda **w: cn.Dense(2, activation, **w), [source], (2,)))  # noqa: B023
    weights = {name: generator.choice([0.5, 2]) for name in outputs[1:]}
    decay = generator.choice([0, 0.125])
    settings = {"output_layers": outputs, "loss_weights": weights, "weight_decay": decay}
    return cn.Network(inputs, layers, **settings).initialized(seed)


def run_torch_attention(parameters, heads, query, key, value):
    """Apply `nn.MultiheadAttention`, with `parameters` by the names W_q, b_q and so on."""
    width = query.shape[-1]
    sizes = {"kdim": key.shape[-1], "vdim": value.shape[-1]}
    module = nn.MultiheadAttention(
        width, heads, bias="b_q" in parameters, batch_first=True, **sizes
    )
    weights = [parameters[f"W_{part}"].flatten(0, -2) for part in "qkv"]
    state = {f"{part}_proj_weight": weight for part, weight in zip("qkv", weights, strict=True)}
    if module.in_proj_weight is not None:
        state = {"in_proj_weight": torch.cat(weights)}
    state["out_proj.weight"] = parameters["W_o"]
    if "b_q" in parameters:
        state["in_proj_bias"] = torch.cat([parameters[f"b_{part}"].flatten() for part in "qkv"])
        state["out_proj.bias"] = parameters["b_o"]
    return torch.func.functional_call(module.double(), state, (query, key, value))[0]


def _run_torch_layer(layer, operands, parameters):
    first, last = operands[0], operands[-1]
    match layer.type:
        case "residual":
            return first + last
        case "attention":
            return run_torch_attention(parameters, layer.heads, first, last, last)
    return TORCH_LAYERS[layer.type](layer, operands, parameters)


def run_torch_graph(net, parameters, inputs, targets):
    """Return the outputs and the cost of a network from `create_random_graph`."""
    results = dict(inputs)
    numbered = {layer.name: (str(n), layer) for n, layer in enumerate(net.layers, 1)}
    for layer in net.layers:
        number, original = numbered[layer.tied_to or layer.name]
        own = {
            key.removesuffix(number): value
            for key, value in parameters.items()
            if parse_layer_number(key) == int(number)
        }
        operands = [results[name] for name in layer.inputs]
        results[layer.name] = _run_torch_layer(original, operands, own)
    cost = 0
    for name, y in targets.items():
        a, is_softmax = results[name], numbered[name][1].activation.name == "softmax"
        loss = -y * a.log() if is_softmax else (a - y) ** 2 / 2
        cost = cost + float(net.model.loss_weights.get(name, 1)) * loss.sum() / len(y)
    matrices = (value for key, value in parameters.items() if key[0] in "WUG")
    cost = cost + float(net.model.weight_decay) / 2 * sum((w**2).sum() for w in matrices)
    return [results[name] for name in targets], cost


def assert_graph_equals_torch(net, run_torch, row_count=3):
    """Compare the outputs, the cost, its gradients and one training step.

    `run_torch` maps the parameters, the inputs and the targets, each by name, to the list of
    outputs and the cost.
    """
    generator = np.random.default_rng(0)
    model = net.model
    x, y = {}, {}
    for name, tensor in model.input_tensors_by_name.items():
        x[name] = generator.uniform(-1, 1, (row_count, *tensor.shape)).round(2)
    for name, tensor in model.targets_by_name.items():
        y[name] = generator.uniform(0, 1, (row_count, *tensor.shape)).round(2)
        if tensor.shape and tensor.shape[-1] > 1:
            y[name] = np.eye(tensor.shape[-1])[y[name].argmax(-1)]
    parameters = {key: to_torch_tensor(v).requires_grad_() for key, v in net.parameters.items()}
    tensors = ({name: to_torch_tensor(v) for name, v in table.items()} for table in (x, y))
    expected_outputs, cost = run_torch(parameters, *tensors)
    expected = torch.autograd.grad(cost, list(parameters.values()), materialize_grads=True)

    outputs = net(*x.values())
    for actual, output in zip(
        outputs if type(outputs) is tuple else [outputs], expected_outputs, strict=True
    ):
        np.testing.assert_allclose(actual, output.detach(), atol=1e-12)
    x, y = (table if len(table) > 1 else next(iter(table.values()), None) for table in (x, y))
    result = net.gradients(x, y)
    np.testing.assert_allclose(result.loss, cost.item(), atol=1e-12)
    assert list(result.gradients) == list(parameters)
    trained = net.train(x, y, steps=1, learning_rate=LEARNING_RATE).network
    for (key, parameter), gradient in zip(parameters.items(), expected, strict=True):
        assert result.gradients[key].shape == gradient.shape
        assert result.gradients[key].dtype == np.float64
        np.testing.assert_allclose(result.gradients[key], gradient, atol=1e-11, err_msg=key)
        updated = parameter.detach() - LEARNING_RATE * gradient
        np.testing.assert_allclose(trained.parameters[key], updated, atol=1e-11, err_msg=key)
