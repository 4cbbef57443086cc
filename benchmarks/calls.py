"""The other calls on a network, each against the usual way to get the same result."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import sympy
import torch
from peers import build_numpy_predictor, build_torch_module, extract_layers
from timing import time_interleaved

import chalknet

NETWORKS = {"5-7-3": ("tanh,sigmoid", 8), "300-200-50-12": ("tanh,relu,sigmoid", 500)}


def compute_torch_gradients(module, x, y):
    loss = ((module(x) - y) ** 2).sum() / (2 * len(x))
    return torch.autograd.grad(loss, list(module.parameters()))


def print_with_sympy(sizes):
    """Each layer as explicit matrices, printed as LaTeX, with at most six rows and columns."""
    for rows, columns in zip(sizes[1:], sizes, strict=False):
        shape = min(rows, 6), min(columns, 6)
        w, x = (
            sympy.MatrixSymbol(n, *s).as_explicit() for n, s in (("w", shape), ("x", (shape[1], 1)))
        )
        yield sympy.latex(
            sympy.Eq(sympy.MatrixSymbol("z", shape[0], 1), sympy.MatMul(w, x), evaluate=False)
        )


def list_comparisons(net, x, y, path):
    module, tensors = build_torch_module(net), (torch.tensor(x), torch.tensor(y))
    jacobian = torch.func.vmap(torch.func.jacrev(module))
    document = {"layers": [{"weights": w, "bias": b} for w, b, _ in extract_layers(net)]}
    sizes = net.model.sizes
    yield (
        "`trace`",
        "NumPy by hand",
        partial(net.trace, x),
        partial(build_numpy_predictor(net, x.dtype), x),
    )
    yield (
        "`gradients`",
        "PyTorch autograd",
        partial(net.gradients, x, y),
        partial(compute_torch_gradients, module, *tensors),
    )
    yield "`jacobian`", "`torch.func`", partial(net.jacobian, x), partial(jacobian, tensors[0])
    yield (
        "`save`",
        "`json.dumps`",
        partial(net.save, path),
        lambda: path.with_name("peer").write_text(json.dumps(document, default=np.ndarray.tolist)),
    )
    yield (
        "`load`",
        "`json.loads`",
        partial(chalknet.load, path),
        lambda: [np.array(layer["weights"]) for layer in json.loads(path.read_text())["layers"]],
    )
    yield (
        "`stacked().latex()`",
        "SymPy",
        lambda: net.forward().stacked().latex(),
        lambda: list(print_with_sympy(sizes)),
    )


def run_benchmarks():
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "net.json"
        for shape, (activation, row_count) in NETWORKS.items():
            net = chalknet.load(shape, activation=activation).initialized(0)
            x, y = (generator.normal(size=(row_count, net.model.sizes[i])) for i in (0, -1))
            for call, peer, *candidates in list_comparisons(net, x, y, path):
                workload = f"{call}, {shape}"
                if call in ("`trace`", "`gradients`", "`jacobian`"):
                    workload += f", {row_count} rows"
                yield workload, peer, *time_interleaved(*candidates, rounds=3), None
