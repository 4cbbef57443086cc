"""Layers typed as equations, against the built-in layers and hand-written NumPy."""

from functools import partial

import numpy as np
from timing import time_interleaved

import chalknet
from chalknet import EquationLayer, Network
from chalknet.passes.differentiation.executed_training import ExecutedTraining

DENSE = "a[i] = relu(sum[j](W[i, j] * x[j]) + b[i])"
ATTENTION = """
Q[t, k] = sum[j](W_q[k, j] * x[t, j])
K[t, k] = sum[j](W_k[k, j] * x[t, j])
V[t, k] = sum[j](W_v[k, j] * x[t, j])
A[t, u] = softmax[u](sum[k](Q[t, k] * K[u, k]) / 8)
a[t, k] = sum[u](A[t, u] * V[u, k])
"""
BILINEAR = "a[i] = sum[j, k](x[j] * W[i, j, k] * x[k])"

#: The workload, its equation, the input's shape, the parameters' shapes, and the same in NumPy.
CONTRACTIONS = [
    (
        "bilinear form, 64 to 32",
        BILINEAR,
        (256, 64),
        {"W": (32, 64, 64)},
        lambda x, W: np.einsum("ej,ijk,ek->ei", x, W, x, optimize=True),
    ),
    (
        "graph convolution, 500 nodes",
        "H[v, i] = sum[u, j](A[v, u] * x[u, j] * W[j, i])",
        (16, 500, 64),
        {"A": (500, 500), "W": (64, 16)},
        lambda x, A, W: A @ (x @ W),
    ),
    (
        "low-rank update of 1,024",
        "h[i] = sum[j]((W[i, j] + sum[k](B[i, k] * A[k, j])) * x[j])",
        (64, 1024),
        {"W": (1024, 1024), "B": (1024, 8), "A": (8, 1024)},
        lambda x, W, B, A: x @ W.T + x @ A.T @ B.T,
    ),
    (
        "distances of an RBF layer, 256 to 128",
        "d[i] = sum[j]((x[j] - c[i, j])^2)",
        (512, 256),
        {"c": (128, 256)},
        lambda x, c: np.square(x[:, None] - c).sum(-1),
    ),
]


def build_typed_twin(built_in, text, names):
    """Return the network of one typed layer that has the parameters of `built_in`."""
    model = built_in.model
    values = (model.require_values()[tensor.id].floats for tensor in model.parameters)
    layer = EquationLayer(text, parameters=dict(zip(names, values, strict=True)))
    return Network(list(model.input.shape), [layer])


def derive_bilinear(size):
    layer = EquationLayer(BILINEAR, parameters=["W"], sizes={"i": size})
    return ExecutedTraining(Network(size, [layer]).model).equations


def run_benchmarks():
    generator = np.random.default_rng(0)
    twins = [
        ("dense layer, 256 to 128", 256, chalknet.Dense(128, "relu"), DENSE, ["W", "b"]),
        ("attention, 64 tokens", [64, 64], chalknet.Attention(), ATTENTION, ["W_q", "W_k", "W_v"]),
    ]
    for workload, inputs, layer, text, names in twins:
        built_in = Network(inputs, [layer]).initialized(0)
        typed = build_typed_twin(built_in, text, names)
        batch = generator.normal(size=(256, *built_in.model.input.shape))
        for size, x in (("one example", batch[0]), ("batch of 256", batch)):
            np.testing.assert_allclose(typed(x), built_in(x), atol=1e-10)
            times = time_interleaved(partial(typed, x), partial(built_in, x))
            yield f"typed {workload}, {size}", "the built-in layer", *times, 1 / 1.1
    for workload, text, shape, parameter_shapes, peer in CONTRACTIONS:
        values = {name: generator.normal(size=size) for name, size in parameter_shapes.items()}
        net = Network(list(shape[1:]), [EquationLayer(text, parameters=values)])
        x = generator.normal(size=shape)
        np.testing.assert_allclose(net(x), peer(x, **values), atol=1e-8)
        times = time_interleaved(partial(net, x), partial(peer, x, **values))
        yield f"typed {workload}, batch of {len(x)}", "NumPy by hand", *times, 0.5
    # Each call has another size, so that no cache has its result.
    large_sizes, small_sizes = iter(range(100, 300)), iter(range(2, 99))
    times = time_interleaved(
        lambda: derive_bilinear(next(large_sizes)),
        lambda: derive_bilinear(next(small_sizes)),
        seconds=0,
    )
    yield "deriving a bilinear form's gradients, size 100", "the same, size 2", *times, 0.8
