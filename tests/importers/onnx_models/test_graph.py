"""A valid ONNX graph is imported faithfully or refused by name, and never called damaged."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper, parser

import chalknet
from chalknet import ChalknetError

WEIGHTS = "float[2,2] w = {0.5, -1, 2, 0.25}"
X = np.array([[1, 2], [-0.5, 0.75]])


def parse_model(signature, initializers, nodes):
    header = '<ir_version: 10, opset_import: ["" : 19]>'
    initializer_list = f"<{initializers}>" if initializers else ""
    return parser.parse_model(f"{header} graph {signature} {initializer_list} {{ {nodes} }}")


def parse_dense_model(initializers, nodes):
    return parse_model("(float[n,2] x) => (float[n,2] y)", initializers, nodes)


@pytest.fixture
def save_valid_model(tmp_path):
    def save(proto):
        onnx.checker.check_model(proto, full_check=True)
        onnx.save(proto, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def run_runtime(proto, x):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return session.run(["y"], {"x": x.astype(np.float32)})[0]


POOLING = "y, i = MaxPool <kernel_shape = [2]> (x)"
UNSUPPORTED = {
    "indices output of MaxPool, 'i'": (
        "(float[n,1,4] x) => (float[n,1,3] y, int64[n,1,3] i)",
        *("", POOLING),
    ),
    "indices output of MaxPool": (
        "(float[n,1,4] x) => (float[n,1,3] z)",
        *("", f"{POOLING} z = Cast <to = 1> (i)"),
    ),
    "mask output of Dropout": (
        "(float[n,2] x) => (float[n,2] y, bool[n,2] m)",
        *(WEIGHTS, "z = MatMul(x, w) y, m = Dropout(z)"),
    ),
    "without inputs": ("() => (float[2,2] y)", WEIGHTS, "y = Identity(w)"),
    "'x' of type int64": ("(int64[n,2] x) => (float[n,2] y)", "", "y = Cast <to = 1> (x)"),
    "'x' of type float16": ("(float16[n,2] x) => (float16[n,2] y)", "", "y = Relu(x)"),
    "'x' of type sequence_type": (
        "(seq(float[2]) x) => (float[n] y)",
        *("", "y = ConcatFromSequence <axis = 0> (x)"),
    ),
    **{
        f"Cast to {name}": (
            "(float[n,2] x) => (float[n,2] y)",
            *(WEIGHTS, f"z = MatMul(x, w) c = Cast <to = {code}> (z) y = Cast <to = 1> (c)"),
        )
        for name, code in (("int32", 6), ("float16", 10), ("bfloat16", 16))
    },
    "DequantizeLinear": (
        "(float[n,2] x) => (float[n,2] y)",
        "int8[2,2] q = {1, 2, 3, 4}, float s = {0.5}",
        "w = DequantizeLinear(q, s) y = MatMul(x, w)",
    ),
    "operator Reshape": (
        "(float[n,2] x) => (float[5,2] y)",
        *("int64[2] s = {5, 2}", "y = Reshape(x, s)"),
    ),
}


@pytest.mark.parametrize("expected_message", UNSUPPORTED)
def test_valid_construct_is_refused_by_name(expected_message, save_valid_model, get_load_error):
    message = get_load_error(save_valid_model(parse_model(*UNSUPPORTED[expected_message])))
    assert expected_message in message
    assert "is damaged" not in message


def test_sparse_initializer_is_refused_by_name(save_valid_model, get_load_error):
    proto = parse_dense_model(WEIGHTS, "y = MatMul(x, w)")
    values = numpy_helper.from_array(np.ones(1, np.float32), "s")
    indices = helper.make_tensor("i", TensorProto.INT64, [1], [0])
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    assert "sparse initializer 's'" in get_load_error(save_valid_model(proto))


def test_undefined_tensor_is_reported_as_damaged(tmp_path, get_load_error):
    onnx.save(parse_dense_model("", "y = MatMul(x, w)"), tmp_path / "model.onnx")
    assert "is damaged" in get_load_error(tmp_path / "model.onnx")


def test_unused_indices_are_ignored(save_valid_model):
    proto = parse_model("(float[n,1,4] x) => (float[n,1,3] y)", "", POOLING)
    x = X.reshape(1, 1, 4)
    net = chalknet.load(save_valid_model(proto))
    np.testing.assert_array_equal(net(x), run_runtime(proto, x))


#: The initializers, the nodes, and the same function of x and the initializers in PyTorch.
SHARED = {
    "reused weights": (
        *(WEIGHTS, "z = MatMul(x, w) a = Tanh(z) y = MatMul(a, w)"),
        lambda x, w: (x @ w).tanh() @ w,
    ),
    "reused bias": (
        f"{WEIGHTS}, float[2] b = {{1, -1}}, float[2,2] v = {{1, 2, 3, 4}}",
        "z = Gemm(x, w, b) a = Tanh(z) u = MatMul(a, v) c = Identity(b) y = Add(u, c)",
        lambda x, w, b, v: (x @ w + b).tanh() @ v + b,
    ),
}


@pytest.mark.parametrize("name", SHARED)
def test_shared_initializer_trains_as_one_parameter(name, save_valid_model, assert_outputs):
    *parts, run_torch = SHARED[name]
    proto = parse_dense_model(*parts)
    net = chalknet.load(save_valid_model(proto))
    assert_outputs(net, X, run_runtime(proto, X))

    trained = net.replace(loss="mse").train(X, X, steps=1, learning_rate=0.1).network
    x = torch.tensor(X)
    arrays = (numpy_helper.to_array(tensor).astype(float) for tensor in proto.graph.initializer)
    parameters = [torch.tensor(array, requires_grad=True) for array in arrays]
    torch.nn.functional.mse_loss(run_torch(x, *parameters), x).backward()
    torch.optim.SGD(parameters, 0.1).step()
    for actual, expected in zip(trained.parameters.values(), parameters, strict=True):
        np.testing.assert_allclose(actual.T, expected.detach(), 1e-5, 1e-6)


UNTRAINABLE = {
    "transposed weights": (
        *(WEIGHTS, "z = MatMul(x, w) a = Tanh(z) t = Transpose(w) y = MatMul(a, t)"),
        "'w' is used",
    ),
    "scaled weights": (WEIGHTS, "z = Gemm <alpha = 0.5> (x, w) y = Tanh(z)", "'w', which the"),
}


@pytest.mark.parametrize("name", UNTRAINABLE)
def test_transposed_or_folded_initializer_refuses_training(name, save_valid_model, assert_outputs):
    *parts, expected_message = UNTRAINABLE[name]
    proto = parse_dense_model(*parts)
    net = chalknet.load(save_valid_model(proto))
    assert_outputs(net, X, run_runtime(proto, X))
    with pytest.raises(ChalknetError, match=expected_message):
        net.train(X, X, steps=1)


def test_shared_initializer_is_counted_once(save_valid_model):
    net = chalknet.load(save_valid_model(parse_dense_model(*UNTRAINABLE["transposed weights"][:2])))
    assert repr(net.summary()).splitlines()[-1].split() == ["total", "4"]


def test_shared_scaling_constant_does_not_refuse_training(save_valid_model):
    nodes = "u = Sub(x, m) z = MatMul(u, w) a = Relu(z) y = Add(a, m)"
    net = chalknet.load(
        save_valid_model(parse_dense_model(f"{WEIGHTS}, float[2] m = {{1, 0}}", nodes))
    )
    # For x = (1, 2): u = (0, 2), z = (4, 0.5), y = (5, 0.5), and the gradient is (y - target) uᵀ.
    trained = net.train([1, 2], [4, 0], steps=1, learning_rate=1).network
    np.testing.assert_array_equal(trained.parameters["W1"], [[0.5, 0], [-1, -0.75]])


def test_integer_weights_are_exact_and_frozen(save_valid_model, assert_outputs):
    initializers = "int8[2,2] q = {1, -2, 3, 4}, float s = {0.5}, float[2] b = {1, 2}"
    nodes = "c = Cast <to = 1> (q) w = Mul(c, s) y = Gemm(x, w, b)"
    proto = parse_dense_model(initializers, nodes)
    net = chalknet.load(save_valid_model(proto))
    assert_outputs(net, X, run_runtime(proto, X))
    assert net.model.frozen == ("W1",)


@pytest.mark.parametrize("batch_size", ["n", "2"])
def test_axis_of_length_one_is_kept(batch_size, save_valid_model):
    signature = f"(float[{batch_size},1,2] x) => (float[{batch_size},1,2] y)"
    proto, x = parse_model(signature, WEIGHTS, "y = MatMul(x, w)"), X[:, None]
    net = chalknet.load(save_valid_model(proto))
    np.testing.assert_array_equal(net(x), run_runtime(proto, x).astype(float), strict=True)
    assert net.check()
