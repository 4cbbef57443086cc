"""net(X) against PyTorch eager, ONNX Runtime and hand-written NumPy."""

from functools import partial

import numpy as np
import torch
from peers import (
    build_matmul_baseline,
    build_numpy_predictor,
    build_onnx_predictor,
    build_torch_module,
)
from timing import time_interleaved

import chalknet

SMALL, NARROW = ("2-3-1", "sigmoid"), ("8-16-16-3", "tanh,relu,softmax")
WIDE, STEP = ("784-128-10", "relu,softmax"), ("5-1", "step")
NUMPY, TORCH, ONNX, PRODUCTS = (
    "NumPy by hand",
    "PyTorch eager",
    "ONNX Runtime",
    "its products alone",
)

#: The network, the rows (None for an unbatched example), and the target against each peer.
CASES = [
    (SMALL, None, {TORCH: 2, ONNX: 1}),
    (WIDE, None, {TORCH: 2, ONNX: 1}),
    (SMALL, 4, {NUMPY: 1}),
    (NARROW, 32, {NUMPY: 1}),
    (WIDE, 32, {NUMPY: 1}),
    (SMALL, 1_000_000, {NUMPY: 2, TORCH: 1, ONNX: 1}),
    (NARROW, 200_000, {NUMPY: 2, TORCH: 1, ONNX: 1}),
    (("13-40-7-5", "sigmoid,relu,softmax"), 300_000, {NUMPY: 2, TORCH: 1, ONNX: 1}),
    (WIDE, 10_000, {PRODUCTS: 1 / 1.15, NUMPY: 1}),
    (STEP, 200_000, {NUMPY: 1}),
]


def build_peer(peer, net, x):
    if peer == TORCH:
        return partial(build_torch_module(net).to(torch.tensor(x).dtype), torch.tensor(x))
    if peer == ONNX:
        return partial(build_onnx_predictor(net, x.dtype), np.atleast_2d(x))
    return (
        partial(build_numpy_predictor(net, x.dtype), x)
        if peer == NUMPY
        else build_matmul_baseline(net, x)
    )


def run_benchmarks():
    generator = np.random.default_rng(0)
    for (shape, activation), row_count, targets in CASES:
        net = chalknet.load(shape, activation=activation).initialized(0)
        is_small_batch = row_count is not None and row_count <= 32
        for dtype in (np.float64,) if is_small_batch else (np.float64, np.float32):
            x = generator.normal(size=(row_count or 1, net.model.sizes[0])).astype(dtype)
            x = x if row_count else x[0]
            peers = [build_peer(peer, net, x) for peer in targets]
            with torch.inference_mode():
                for peer, run in zip(targets, peers, strict=True):
                    assert peer == PRODUCTS or np.isclose(net(x), run(), atol=1e-4).mean() > 0.9999
                seconds, *peer_times = time_interleaved(partial(net, x), *peers)
            size = f"{row_count:,} rows" if row_count else "one example"
            network = f"{shape} step" if activation == "step" else shape
            workload = f"{size}, {network}, {x.dtype}"
            for (peer, target), peer_seconds in zip(targets.items(), peer_times, strict=True):
                yield workload, peer, seconds, peer_seconds, target if dtype is np.float64 else None
