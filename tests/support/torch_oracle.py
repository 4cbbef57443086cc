"""Dense networks in PyTorch, the independent reference for values and gradients."""

import numpy as np
import torch
import torch.nn.functional as F

ACTIVATIONS = {
    "identity": lambda z: z,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "leaky_relu(1/5)": lambda z: F.leaky_relu(z, 0.2),
    "elu": F.elu,
    "elu(1/2)": lambda z: F.elu(z, 0.5),
    "gelu": F.gelu,
    "silu": F.silu,
    "softplus": lambda z: F.softplus(z, threshold=40),
    "softmax": lambda z: F.softmax(z, -1),
    "log_softmax": lambda z: F.log_softmax(z, -1),
    "step": lambda z: torch.heaviside(z, z.new_tensor(0)),
    "threshold": lambda z: torch.heaviside(z, z.new_tensor(1)),
    "sign": torch.sign,
    "z * tanh(softplus(z))": F.mish,
    "z / (1 + abs(z))": F.softsign,
    "max(-1, min(1, z))": F.hardtanh,
    "max(0, z)": F.relu,
    "z if z > 0.5 else 0": lambda z: F.threshold(z, 0.5, 0),
    "exp(z) / (1 + exp(z))": torch.sigmoid,
}

LOSSES = {
    "half_squared_error": lambda z, a, y: F.mse_loss(a, y, reduction="sum") / 2 / len(y),
    "squared_error": lambda z, a, y: F.mse_loss(a, y, reduction="sum") / len(y),
    "mse": lambda z, a, y: F.mse_loss(a, y),
    "absolute_error": lambda z, a, y: F.l1_loss(a, y),
    "binary_cross_entropy": lambda z, a, y: (
        F.binary_cross_entropy_with_logits(z, y, reduction="sum") / len(y)
    ),
    "cross_entropy": lambda z, a, y: F.cross_entropy(z, y),
}


def to_torch_tensor(array):
    return torch.tensor(np.array(array, dtype=np.float64))


def to_torch_parameters(net):
    return {name: to_torch_tensor(array).requires_grad_() for name, array in net.parameters.items()}


def run_forward(net, x, values=None):
    """Return the last pre-activation and the output."""
    values = values or to_torch_parameters(net)
    a = x
    if scaling := net.model.input_scaling:
        a = (a - to_torch_tensor(scaling.offset.floats)) / to_torch_tensor(scaling.scale.floats)
    for number, layer in enumerate(net.layers, 1):
        z = (
            F.linear(a, values[f"W{number}"], values.get(f"b{number}"))
            if layer.type == "dense"
            else a
        )
        a = ACTIVATIONS[layer.activation.text](z)
    if scaling := net.model.output_scaling:
        a = a * to_torch_tensor(scaling.scale.floats) + to_torch_tensor(scaling.offset.floats)
    return z, a


def compute_output(net, x):
    return run_forward(net, to_torch_tensor(x))[1].detach().numpy()


def compute_cost(net, x, y, values):
    loss = LOSSES[net.model.loss_name](
        *run_forward(net, to_torch_tensor(x), values), to_torch_tensor(y)
    )
    squares = sum((value**2).sum() for name, value in values.items() if name[0] == "W")
    return loss + float(net.model.weight_decay) / 2 * squares


def compute_gradients(net, x, y):
    values = to_torch_parameters(net)
    loss = compute_cost(net, x, y, values)
    loss.backward()
    return loss.item(), {name: value.grad.numpy() for name, value in values.items()}
