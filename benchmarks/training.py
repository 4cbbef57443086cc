"""A step of `train`, and the cost of deriving the backward pass."""

from functools import partial

import numpy as np
import torch
from peers import build_torch_module, extract_layers, softmax
from timing import time_interleaved

import chalknet


def train_with_torch(net, x, y, steps):
    module, x, y = build_torch_module(net), torch.tensor(x), torch.tensor(y)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(module(x), y)
        loss.backward()
        optimizer.step()
        last_loss = loss.item()
    return last_loss


def train_with_numpy(net, x, y, steps):
    (w1, b1, _), (w2, b2, _) = extract_layers(net)
    for _ in range(steps):
        a1 = np.maximum(x @ w1.T + b1, 0)
        a2 = softmax(a1 @ w2.T + b2)
        last_loss = -(y * np.log(a2)).sum() / len(x)
        d2 = (a2 - y) / len(x)
        d1 = (d2 @ w2) * (a1 > 0)
        w2 -= 0.1 * (d2.T @ a1)
        b2 -= 0.1 * d2.sum(0)
        w1 -= 0.1 * (d1.T @ x)
        b1 -= 0.1 * d1.sum(0)
    return last_loss


def run_benchmarks():
    generator = np.random.default_rng(0)
    for shape, activation, loss, row_count, steps, peer, peer_name, target in (
        ("2-3-1", "sigmoid", "mse", 4, 1000, train_with_torch, "PyTorch eager", 5),
        ("4-8-3", "tanh,sigmoid", "mse", 32, 1000, train_with_torch, "PyTorch eager", 5),
        ("784-128-10", "relu,softmax", None, 64, 200, train_with_numpy, "NumPy by hand", 1 / 1.2),
        ("784-128-10", "relu,softmax", None, 1000, 40, train_with_numpy, "NumPy by hand", 1 / 1.2),
    ):
        net = chalknet.load(shape, activation=activation).replace(loss=loss).initialized(0)
        x = generator.normal(size=(row_count, net.model.sizes[0]))
        y = generator.dirichlet(np.ones(net.model.sizes[-1]), row_count)
        train, train_peer = partial(net.train, x, y, steps=steps), partial(peer, net, x, y, steps)
        np.testing.assert_allclose(train().losses[-2], train_peer(), 1e-6)
        times = (seconds / steps for seconds in time_interleaved(train, train_peer, rounds=3))
        yield f"training step, {shape}, {row_count:,} rows", peer_name, *times, target

    def derive_backward_pass(shape):
        return chalknet.load(shape).backward().batched().matrices().latex()

    times = time_interleaved(
        partial(derive_backward_pass, "100000-50000-1000"), partial(derive_backward_pass, "3-4-2")
    )
    yield "deriving the backward pass, 100000-50000-1000", "the same for 3-4-2", *times, 0.9
