"""Convolution, recurrence and attention against PyTorch eager, in float64."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import build_command, time_interleaved
from torch import nn

import chalknet

LENET = Path(__file__).parents[1] / "examples" / "lenet.toml"


def build_lenet():
    layers = [nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(400, 120)]
    layers += [nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10), nn.Softmax(1)]
    return nn.Sequential(*layers)


def build_small_cnn():
    layers = [nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 2)]
    return nn.Sequential(*layers)


def build_block(width, heads, hidden):
    return nn.TransformerEncoderLayer(width, heads, hidden, batch_first=True)


#: The workload, the module, the input's shape with its batch, and the target.
CASES = [
    ("LeNet", build_lenet, (64, 1, 28, 28), 0.5),
    ("LeNet", build_lenet, (1000, 1, 28, 28), 0.5),
    ("LSTM of 64, 50 steps", lambda: nn.LSTM(32, 64, batch_first=True), (32, 50, 32), 0.5),
    ("LSTM of 64, 50 steps", lambda: nn.LSTM(32, 64, batch_first=True), (1, 50, 32), 0.5),
    ("block of 64, 64 tokens", lambda: build_block(64, 4, 256), (16, 64, 64), 0.5),
    ("block of 64, 64 tokens", lambda: build_block(64, 4, 256), (1, 64, 64), 0.5),
    ("CNN on 6 × 6", build_small_cnn, (1, 1, 6, 6), 1),
    ("LSTM of 3, 3 steps", lambda: nn.LSTM(2, 3, batch_first=True), (1, 3, 2), 1),
    ("block of 4, 3 tokens", lambda: build_block(4, 2, 8), (1, 3, 4), 1),
]


def run_benchmarks():
    torch.manual_seed(0)
    for workload, build, shape, target in CASES:
        module = build().double().eval()
        x = np.random.default_rng(0).normal(size=shape)
        net = chalknet.load(module, inputs=shape[1:])
        peer = partial(module, torch.tensor(x))
        candidate = partial(net, x if len(x) > 1 else x[0])
        with torch.inference_mode():
            np.testing.assert_allclose(
                candidate().ravel(),
                np.ravel(peer()[0] if "LSTM" in workload else peer()),
                atol=1e-10,
            )
            times = time_interleaved(candidate, peer)
        size = f"batch of {len(x):,}" if len(x) > 1 else "one example"
        yield f"{workload}, {size}", "PyTorch eager", *times, target
    with tempfile.TemporaryDirectory() as directory:
        notes = partial(
            build_command, "-m", "chalknet", "notes", "-o", Path(directory) / "notes.tex"
        )
        worked_example = notes(
            LENET, "--seed", 0, "--input", ",".join(["0.5", "0", "1", "0.25"] * 196)
        )
        *large, small = time_interleaved(notes(LENET), worked_example, notes("3-4-2"), rounds=5)
    for suffix, seconds in zip(("", ", with a worked example"), large, strict=True):
        yield f"cold `notes` of LeNet{suffix}", "cold `notes 3-4-2`", seconds, small, 1 / 3
