"""Small convolutional, recurrent and attention networks, and their equivalents in PyTorch."""

import torch
import torch.nn.functional as F

NETWORK_FILES = {
    "conv": """
inputs = [1, 3, 3]
layers = [
  { type = "conv2d", filters = 1, kernel = 2, activation = "relu" },
  { type = "flatten" },
  { units = 1, activation = "identity" },
]""",
    "pool": """
inputs = [2, 3, 3]
layers = [{ type = "conv2d", filters = 2, kernel = 2 }, { type = "max_pool" }]""",
    "rnn": 'inputs = [3, 2]\nlayers = [{ type = "rnn", units = 2 }]',
    "attention": 'inputs = [2, 2]\nlayers = [{ type = "attention" }]',
    "causal": 'inputs = [3, 2]\nlayers = [{ type = "attention", causal = true }]',
}


def compute_output(name, x, parameters, mistake=None):
    """Return one example's output, optionally with the network's entry of `MISTAKES`."""
    x, p = torch.tensor(x), {key: torch.tensor(array) for key, array in parameters.items()}
    if name in ("conv", "pool"):
        z = F.conv2d(x, p["W1"].flip(2, 3) if mistake else p["W1"], p["b1"])
        return (
            F.max_pool2d(z, 2) if name == "pool" else F.linear(z.relu().flatten(), p["W3"], p["b3"])
        )
    if name == "rnn":
        weights = {"weight_ih_l0": p["W1"], "weight_hh_l0": p["U1"] * (not mistake)}
        biases = {"bias_ih_l0": p["b1"], "bias_hh_l0": 0 * p["b1"]}
        return torch.func.functional_call(torch.nn.RNN(2, 2), weights | biases, x)[0]
    q, k, v = (F.linear(x, p[f"W_{part}1"])[None] for part in "qkv")
    causal = name == "causal" and not mistake
    scale = 1 if name == "attention" and mistake else None
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)[0]


MISTAKES = {
    "conv": "flipped-kernel",
    "pool": "flipped-kernel",
    "rnn": "no-state",
    "attention": "no-scale",
    "causal": "no-mask",
}
