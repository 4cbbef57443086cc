"""Loading and checking saved models, against the smallest document."""

from __future__ import annotations

import tempfile
import warnings
from functools import partial
from pathlib import Path

import torch
from layers import build_lenet
from safetensors.torch import save_file
from timing import build_command, time_interleaved
from torch import nn

PEER = "a cold notes 3-4-2"
TARGET = 0.2


def run_benchmarks():
    large = "2 million parameters"
    models = {
        "model.onnx": (large, [], TARGET),
        "model.safetensors": (large, ["--activation", "relu,relu,softmax"], TARGET),
        "lenet.onnx": ("LeNet-5", [], None),
    }
    with tempfile.TemporaryDirectory() as directory:
        _save_models(Path(directory))
        build_cli_command = partial(build_command, "-m", "chalknet", directory=directory)
        notes = build_cli_command("notes", "3-4-2", "-o", "x.tex")
        for name, (size, options, target) in models.items():
            times = time_interleaved(build_cli_command("check", name, *options), notes, rounds=3)
            yield f"a cold check of {name}, {size}", PEER, *times, target


def _save_models(directory: Path) -> None:
    torch.manual_seed(0)
    hidden = (nn.Linear(784, 1100), nn.ReLU(), nn.Linear(1100, 1024), nn.ReLU())
    module = nn.Sequential(*hidden, nn.Linear(1024, 10), nn.Softmax(1)).eval()
    save_file(module.state_dict(), directory / "model.safetensors")
    lenet = build_lenet().eval()
    for name, source, shape in (("model", module, [784]), ("lenet", lenet, [1, 28, 28])):
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                source,
                (torch.rand(2, *shape),),
                directory / f"{name}.onnx",
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
