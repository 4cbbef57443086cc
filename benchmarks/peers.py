"""The same network in PyTorch, in ONNX Runtime, and in handwritten NumPy."""

import numpy as np
import onnxruntime
import torch
from onnx import helper
from onnx.numpy_helper import from_array


def softmax(z):
    e = np.exp(z - z.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


NUMPY_ACTIVATIONS = {
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "softmax": softmax,
    "step": lambda z: (z > 0).astype(z.dtype),
}
TORCH_ACTIVATIONS = {"sigmoid": torch.nn.Sigmoid, "relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}
TORCH_ACTIVATIONS["softmax"] = lambda: torch.nn.Softmax(-1)


def extract_layers(net, dtype=np.float64):
    return [
        (layer.weights.floats.astype(dtype), layer.bias.floats.astype(dtype), layer.activation.name)
        for layer in net.layers
    ]


def build_numpy_predictor(net, dtype):
    layers = [
        (np.ascontiguousarray(w.T), b, NUMPY_ACTIVATIONS[name])
        for w, b, name in extract_layers(net, dtype)
    ]

    def predict(a):
        for w, b, activation in layers:
            a = activation(a @ w + b)
        return a

    return predict


def build_torch_module(net):
    modules = []
    for w, b, name in extract_layers(net):
        linear = torch.nn.Linear(*w.shape[::-1], dtype=torch.float64)
        linear.load_state_dict({"weight": torch.tensor(w), "bias": torch.tensor(b)})
        modules += [linear, TORCH_ACTIVATIONS[name]()]
    return torch.nn.Sequential(*modules)


def build_onnx_predictor(net, dtype):
    nodes = []
    constants = []
    name = "x"
    for number, (w, b, activation) in enumerate(extract_layers(net, dtype)):
        constants += [from_array(w, f"w{number}"), from_array(b, f"b{number}")]
        nodes.append(
            helper.make_node("Gemm", [name, f"w{number}", f"b{number}"], [f"z{number}"], transB=1)
        )
        nodes.append(
            helper.make_node(activation.capitalize(), [f"z{number}"], [name := f"a{number}"])
        )
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    value_infos = (
        [helper.make_tensor_value_info(value_name, element_type, [None, None])]
        for value_name in ("x", name)
    )
    graph = helper.make_graph(nodes, "net", *value_infos, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda x: session.run(None, {"x": x})[0]


def build_matmul_baseline(net, x):
    """Return a function that computes only the layers' matrix products, at the same sizes."""
    weights = [np.ascontiguousarray(w.T) for w, _, _ in extract_layers(net, x.dtype)]
    inputs = [x, *(np.ones((len(x), len(w)), x.dtype) for w in weights[1:])]
    return lambda: [a @ w for a, w in zip(inputs, weights, strict=True)]
