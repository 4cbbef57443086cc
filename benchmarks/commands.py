"""Every command, cold, on a small and a large network. Importing the libraries is the baseline."""

import tempfile
from pathlib import Path

import numpy as np
from timing import build_command, time_interleaved

import chalknet

BASELINE = "`import sympy, numpy`"
NETWORKS = {"5-7-3": "tanh,softmax", "300-200-50-12": "gelu,relu,softmax"}
COMMANDS = [
    "summary",
    "eval --gradients --json",
    "check",
    "code --backward -o out.py",
    "train --steps 100 -o out.json",
    *(f"notes --backward -o out.{suffix}" for suffix in ("tex", "pdf", "md", "docx", "html")),
    "notes -o out.xlsx",
]


def run_benchmarks():
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        for shape, activation in NETWORKS.items():
            net = chalknet.load(shape, activation=activation).initialized(0)
            x = generator.normal(size=(2, net.model.sizes[0])).round(1)
            net.with_examples(x, [0, 1]).save(path := Path(directory) / "net.json")
            for command in COMMANDS:
                subcommand, *options = (
                    Path(directory) / word if "out." in word else word for word in command.split()
                )
                run_command = build_command("-m", "chalknet", subcommand, path, *options)
                times = time_interleaved(
                    run_command, build_command("-c", "import sympy, numpy"), rounds=1
                )
                yield f"cold `{command.replace('-o out', '')}`, {shape}", BASELINE, *times, None
