"""CuPy against PyTorch eager. Without a GPU that both can use, there are no rows."""

import importlib.util

import numpy as np
import torch
from peers import build_torch_module
from timing import time_interleaved

import chalknet


def run_benchmarks():
    if not importlib.util.find_spec("cupy") or not torch.cuda.is_available():
        return
    import cupy

    for shape, row_count, target in (("8-16-16-3", 1_000_000, 2), ("784-1024-10", 20_000, 1)):
        net = chalknet.load(shape).initialized(0)
        x = np.random.default_rng(0).normal(size=(row_count, net.model.sizes[0]))
        module = build_torch_module(net).cuda()
        cupy_input = cupy.asarray(x)
        torch_input = torch.tensor(x).cuda()
        with torch.inference_mode():
            times = time_interleaved(
                lambda net=net, x=cupy_input: (net(x), cupy.cuda.Device().synchronize()),
                lambda module=module, x=torch_input: (module(x), torch.cuda.synchronize()),
            )
        yield f"{row_count:,} rows, {shape}, on a GPU", "PyTorch eager", *times, target
