"""Networks with several inputs, outputs or targets, each with its definition in PyTorch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from chalknet import Add, Dense, Embedding, EquationLayer, MeanStep, Network, Tied


class GraphCase(NamedTuple):
    network: Network
    #: Batches, in order.
    inputs: tuple
    targets: tuple
    #: From the parameters by name and the inputs, to a tuple of outputs.
    forward: Callable
    #: From the inputs, the outputs and the targets, to each example's loss.
    loss: Callable

    @property
    def x(self):
        return self.inputs if self.inputs[1:] else self.inputs[0]

    @property
    def y(self):
        return self.targets if self.targets[1:] else next(iter(self.targets), None)

    def create_torch_parameters(self):
        values = self.network.parameters.items()
        return {name: torch.tensor(array, requires_grad=True) for name, array in values}

    def compute_reference(self):
        """Return the outputs, the mean loss, and its gradients by name."""
        parameters = self.create_torch_parameters()
        inputs, targets = (list(map(torch.tensor, each)) for each in (self.inputs, self.targets))
        outputs = self.forward(parameters, *inputs)
        loss = self.loss(*inputs, *outputs, *targets).mean()
        loss.backward()
        gradients = {name: tensor.grad.numpy() for name, tensor in parameters.items()}
        return [output.detach().numpy() for output in outputs], loss.item(), gradients


def to_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def _apply_dense(p, number, x):
    return x @ p[f"W{number}"].T + p[f"b{number}"]


def _forward_actor_critic(p, state, action):
    encoded = torch.tanh(_apply_dense(p, 1, state))
    hidden = encoded + torch.relu(_apply_dense(p, 2, action))
    return torch.softmax(_apply_dense(p, 4, hidden), -1), _apply_dense(p, 5, encoded)


def _compute_actor_critic_loss(state, action, policy, value, chosen, reward):
    return -(chosen * policy.log()).sum(-1) + 0.25 * ((value - reward) ** 2).sum(-1)


def _compute_contrastive_loss(left, right, u, v, y):
    squared_distance = ((u - v) ** 2).sum(-1)
    return y * squared_distance + (1 - y) * torch.exp(-squared_distance)


def _draw_values(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).round(3)


ACTOR_CRITIC = GraphCase(
    Network(
        {"state": 3, "action": 2},
        [
            Dense(4, "tanh", name="encoded", inputs="state"),
            Dense(4, "relu", name="moved", inputs="action"),
            Add(inputs=["encoded", "moved"]),
            Dense(2, "softmax", name="policy"),
            Dense(1, "identity", name="value", inputs="encoded"),
        ],
        output_layers=["policy", "value"],
        loss_weights={"value": 0.5},
    ).initialized(0),
    (_draw_values(4, 3), _draw_values(4, 2)),
    (np.eye(2)[[0, 1, 1, 0]], _draw_values(4, 1)),
    _forward_actor_critic,
    _compute_actor_critic_loss,
)
GRAPH_CASES = {
    "actor-critic": ACTOR_CRITIC,
    "one scalar target for two outputs": GraphCase(
        Network(
            {"left": 3, "right": 3},
            [Dense(2, "tanh", name="u", inputs="left"), Tied("u", name="v", inputs="right")],
            output_layers=["u", "v"],
            loss="D = sum[i]((u[i] - v[i])^2); L = y * D + (1 - y) * exp(-D)",
        ).initialized(0),
        (_draw_values(4, 3), _draw_values(3, 4).T),
        (np.array([0.0, 1, 1, 0]),),
        lambda p, *inputs: tuple(torch.tanh(_apply_dense(p, 1, x)) for x in inputs),
        _compute_contrastive_loss,
    ),
    "no target": GraphCase(
        Network(3, [Dense(3, "tanh")], loss="sum[i]((a[i] - x[i])^2)").initialized(0),
        (_draw_values(4, 3),),
        (),
        lambda p, x: (torch.tanh(_apply_dense(p, 1, x)),),
        lambda x, a: ((a - x) ** 2).sum(-1),
    ),
    "scalars": GraphCase(
        Network(
            {"p": [], "np": []},
            [EquationLayer("f = w * p * np + tanh(p)", parameters={"w": 0.7})],
            loss="(a - y)^2",
        ),
        (_draw_values(4), _draw_values(2, 2).ravel()),
        (np.array([0.5, -1, 2, 0]),),
        lambda p, first, second: (p["w1"] * first * second + torch.tanh(first),),
        lambda first, second, a, y: (a - y) ** 2,
    ),
    "token ids and a vector": GraphCase(
        Network(
            {"words": 3, "extra": 2},
            [Embedding(5, 2, inputs="words"), MeanStep(name="text"), Add(inputs=["text", "extra"])],
        ).initialized(0),
        (np.array([[0.0, 4, 4], [1, 2, 3], [3, 0, 1], [2, 2, 2]]), _draw_values(4, 2)),
        (_draw_values(2, 4).T,),
        lambda p, words, extra: (p["E1"][words.long()].mean(-2) + extra,),
        lambda words, extra, a, y: ((a - y) ** 2).sum(-1) / 2,
    ),
}
