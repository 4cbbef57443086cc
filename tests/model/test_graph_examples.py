"""The networks in examples/graphs, and random graphs, equal PyTorch in values and in training."""

from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support.random_graphs import assert_graph_equals_torch, create_random_graph, run_torch_graph

import chalknet

EXAMPLES = Path(__file__).parents[2] / "examples" / "graphs"


def compute_half_squared_error(a, y):
    return ((a - y) ** 2 / 2).sum() / len(a)


def run_siamese(p, x, y):
    left, right = (F.linear(x[name], p["W1"], p["b1"]).tanh() for name in "uv")
    distance, (label,) = (left - right).norm(dim=1), y.values()
    loss = label * distance**2 + (1 - label) * F.relu(1 - distance) ** 2
    return [left, right], loss.mean()


def run_actor_critic(p, x, y):
    hidden = F.linear(torch.cat([x["state"], x["goal"]], 1), p["W2"], p["b2"]).tanh()
    logits = F.linear(hidden, p["W3"], p["b3"])
    value = F.linear(hidden.detach(), p["W5"], p["b5"])
    value_loss = compute_half_squared_error(value, y["value"])
    return [logits.softmax(1), value], F.cross_entropy(logits, y["policy"]) + 0.5 * value_loss


def run_resnet_block(p, x, y):
    hidden = F.conv2d(x[""], p["W1"], p["b1"], stride=2, padding=1).relu()
    shortcut = F.conv2d(x[""], p["W3"], p["b3"], stride=2)
    a = (F.conv2d(hidden, p["W2"], p["b2"], padding=1) + shortcut).relu()
    return [a], compute_half_squared_error(a, y[""])


def run_u_net(p, x, y):
    encoded = F.conv2d(x[""], p["W1"], p["b1"], padding=1).relu()
    bottom = F.conv2d(F.max_pool2d(encoded, 2), p["W3"], p["b3"], padding=1).relu()
    joined = torch.cat([encoded, F.interpolate(bottom, scale_factor=2)], 1)
    a = F.conv2d(joined, p["W6"], p["b6"], padding=1).sigmoid()
    return [a], compute_half_squared_error(a, y[""])


def run_encoder_decoder(p, x, y):
    def attend(number, queries, memory, is_causal=False):
        sources = zip("qkv", (queries, memory, memory), strict=True)
        projections = (F.linear(source, p[f"W_{part}{number}"]) for part, source in sources)
        return F.scaled_dot_product_attention(*projections, is_causal=is_causal)

    encoded = attend(1, x["source"], x["source"])
    decoded = attend(2, x["prefix"], x["prefix"], is_causal=True)
    logits = F.linear(decoded + attend(3, decoded, encoded), p["W5"], p["b5"])
    return [logits.softmax(-1)], -(y[""] * logits.log_softmax(-1)).sum() / len(logits)


TORCH_NETWORKS = {
    "siamese": run_siamese,
    "actor-critic": run_actor_critic,
    "resnet-block": run_resnet_block,
    "u-net": run_u_net,
    "encoder-decoder": run_encoder_decoder,
}


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.toml")))
def test_example_equals_torch(name):
    net = chalknet.load(EXAMPLES / f"{name}.toml").initialized(0)
    assert_graph_equals_torch(net, TORCH_NETWORKS[name])


@pytest.mark.parametrize("seed", range(12))
def test_random_graph_equals_torch(seed):
    net = create_random_graph(seed)
    assert_graph_equals_torch(net, partial(run_torch_graph, net))
