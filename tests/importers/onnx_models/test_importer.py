"""Files from torch's exporters and skl2onnx, compared with their sources."""

import re
import shutil
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from onnx import helper
from onnx.reference import ReferenceEvaluator
from skl2onnx import to_onnx
from sklearn.linear_model import LinearRegression, LogisticRegression, Perceptron
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from support.equation_check import check_equations
from torch import nn

import chalknet
from chalknet.verification.source_comparison import compare_with_source_model

pytestmark = pytest.mark.filterwarnings("ignore")

EXPORTERS = {
    "script": {"dynamo": False, "opset_version": 17, "dynamic_axes": {"x": {0: "n"}}},
    "script, fixed batch": {"dynamo": False, "opset_version": 20},
    "dynamo": {"dynamo": True, "dynamic_shapes": ({0: "n"},)},
    "dynamo, fixed batch": {"dynamo": True, "opset_version": 18},
}


@pytest.fixture
def export_module(tmp_path):
    def export(module, shape=(3, 3), exporter="script", **options):
        path, settings = tmp_path / "model.onnx", {**EXPORTERS[exporter], **options}
        sample = torch.rand(shape, dtype=next(module.parameters()).dtype)
        torch.onnx.export(
            module.eval(), (sample,), path, input_names=["x"], verbose=False, **settings
        )
        return path

    return export


@pytest.fixture
def save_model(tmp_path):
    def save(proto):
        onnx.save(proto, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def predict_with_torch(module, rows):
    return module(torch.tensor(rows, dtype=next(module.parameters()).dtype)).detach().numpy()


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_activations_keep_their_names(exporter, export_module, rows, assert_outputs):
    activations = {
        "silu": nn.SiLU(),
        "gelu": nn.GELU(),
        "softplus": nn.Softplus(),
        "tanh": nn.Tanh(),
        "leaky_relu(1/5)": nn.LeakyReLU(0.2),
        "elu(1/2)": nn.ELU(0.5),
        "relu": nn.ReLU(),
        "leaky_relu": nn.LeakyReLU(),
        "sigmoid": nn.Sigmoid(),
        "softmax": nn.Softmax(1),
    }
    module = nn.Sequential(
        *(part for activation in activations.values() for part in (nn.Linear(3, 3), activation))
    )
    for layer in module[::2]:
        layer.weight.data *= 3
    module[2].bias.data.zero_()
    net = chalknet.load(export_module(module, exporter=exporter))
    assert_outputs(net, rows, predict_with_torch(module, rows))
    assert [layer.function.text for layer in net.layers] == list(activations)
    assert net.model.dtype == "float32"
    assert np.array_equal(net.parameters["W1"], module[0].weight.detach())


@pytest.mark.parametrize("exporter", ["script", "dynamo, fixed batch"])
def test_other_activations(exporter, export_module, rows, assert_outputs):
    activations = [nn.Softplus(2), nn.GELU("tanh"), nn.Mish(), nn.ReLU6(), nn.Softsign(), nn.SELU()]
    activations += [nn.Hardswish(), nn.PReLU(), nn.CELU(0.5), nn.Tanhshrink(), nn.Hardsigmoid()]
    module = nn.Sequential(
        *(part for activation in activations for part in (nn.Linear(3, 3), activation))
    )
    for layer in module[::2]:
        layer.weight.data += 1.5 * torch.eye(3)
    expected = predict_with_torch(module, rows)
    assert expected.std(0).min() > 0.01
    assert_outputs(chalknet.load(export_module(module, exporter=exporter)), rows, expected)


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
def test_images_scalings_and_batch_norm(
    exporter, export_module, build_subclass, build_batch_norm, rows, assert_outputs
):
    def forward(m, x):
        x = m.first((x.view(x.size(0), -1) - m.mean) / m.std)
        return 50 * m.rest(x).squeeze(-1) + 3

    module = build_subclass(forward)
    module.rest = nn.Sequential(
        *(
            build_batch_norm(4),
            nn.Tanh(),
            build_batch_norm(4),
            nn.Dropout(),
            nn.Linear(4, 1, bias=False),
        )
    )
    net = chalknet.load(export_module(module, (2, 1, 3, 1), exporter))
    assert_outputs(net, rows, predict_with_torch(module, rows), 1e-4)
    assert np.array_equal(net.model.input_scaling.scale.floats, module.std)
    assert np.array_equal(net(rows.reshape(-1, 1, 3, 1)), net(rows))


@pytest.mark.parametrize("shape", [(3,), (1, 3), (1, 1, 3)])
def test_one_example_at_a_time_in_float64(shape, export_module, rows, assert_outputs):
    module = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2), nn.Softmax(-1)).double()
    net = chalknet.load(export_module(module, shape, "script, fixed batch", opset_version=11))
    assert_outputs(net, rows, predict_with_torch(module, rows), 1e-12)
    assert net.model.dtype == net.source.dtype == "float64"


@pytest.mark.parametrize(
    ("forward", "expected_message"),
    [
        (lambda m, x: (z := m.first(x)) * m.square(z), "joining two branches"),
        (lambda m, x: torch.layer_norm(m.first(x), [4]), "operator LayerNormalization"),
        (lambda m, x: m.first(x)[:, :2], "operator Slice"),
        (lambda m, x: m.first(x).softmax(0), "axis 0"),
        (lambda m, x: m.first(x).argmax(1), "not one tensor of scores"),
        (lambda m, x: (m.first(x), x.tanh()), "not one tensor of scores"),
        (lambda m, x: m.first(x) / x.size(0), "from one batch to the next"),
        (lambda m, x: (z := m.first(x)) / z.sum(1, keepdim=True), "dividing by the sum"),
        (lambda m, x: torch.cat([-(z := m.first(x)), z], 1), "operator Concat"),
        (lambda m, x: torch.cat([1 - (p := m.first(x).sigmoid()), p], 1), "operator Concat"),
    ],
)
def test_refused_operators(
    forward, expected_message, export_module, build_subclass, get_load_error
):
    assert expected_message in get_load_error(export_module(build_subclass(forward)))


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
def test_cnn_matches_torch(exporter, export_module, build_subclass, assert_outputs):
    def forward(m, x):
        x = m.features(x)
        x = (x + m.inner(x)).relu()
        return m.head(m.pool(x).view(x.size(0), -1))

    module = build_subclass(forward)
    module.features = nn.Sequential(
        *(nn.Conv2d(2, 3, (2, 4), padding="same"), nn.BatchNorm2d(3), nn.ReLU()),
        *(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.ZeroPad2d((1, 0, 0, 2))),
        *(nn.Conv2d(3, 3, 2, (1, 2), 1, (2, 1), bias=False), nn.AvgPool2d(2, 1, 1)),
    )
    module.features[1].running_mean.uniform_()
    module.inner, module.pool = nn.Conv2d(3, 3, 3, padding=1), nn.AdaptiveAvgPool2d(1)
    module.head = nn.Linear(3, 2)
    net = chalknet.load(export_module(module, (2, 2, 6, 7), exporter))
    x = np.random.default_rng(0).normal(size=(3, 2, 6, 7))
    assert_outputs(net, x, predict_with_torch(module, x))
    assert net.model.input.shape == (2, 6, 7)


def test_float64_dilated_cnn_is_rewritten_for_the_runtime(export_module):
    parts = nn.Conv1d(2, 2, 2, padding="same", dilation=3), nn.AvgPool1d(2), nn.Flatten()
    module, x = nn.Sequential(*parts).double(), np.random.default_rng(0).normal(size=(3, 2, 6))
    net = chalknet.load(export_module(module, (2, 2, 6)))
    np.testing.assert_allclose(net(x), predict_with_torch(module, x), rtol=0, atol=1e-12)
    np.testing.assert_allclose(net.source.predict(x), predict_with_torch(module, x), atol=1e-6)
    assert (net.model.dtype, net.source.dtype) == ("float64", "float32")


def build_image_model(operator, **attributes):
    """Return a graph of one node, for images with two channels and a dynamic size."""
    initializers = []
    if operator == "Conv":
        weights = np.random.default_rng(0).random((3, 2, 2, 3), np.float32)
        initializers.append(onnx.numpy_helper.from_array(weights, "w"))
    input_names = ["x", *(tensor.name for tensor in initializers)]
    node = helper.make_node(operator, input_names, ["y"], **attributes)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 2, "rows", "columns"])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "window", [x], [y], initializers)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 19)])


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("Conv", {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("Conv", {"auto_pad": "SAME_LOWER", "strides": [1, 2]}),
        ("Conv", {"auto_pad": "VALID", "dilations": [2, 1]}),
        ("Conv", {"pads": [0, 1, 2, 3]}),
        ("MaxPool", {"kernel_shape": [2, 3], "pads": [1, 0, 0, 2]}),
        ("MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ("AveragePool", {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1], "count_include_pad": 1}),
        ("GlobalAveragePool", {}),
        ("GlobalMaxPool", {}),
    ],
)
def test_windows_against_the_runtime(operator, attributes, save_model):
    net = chalknet.load(save_model(build_image_model(operator, **attributes)), inputs=(2, 5, 6))
    (comparison,) = compare_with_source_model(net.compiled, net.source)
    assert not comparison.failure and "ONNX Runtime" in comparison.reference


def test_refused_windows(save_model, get_load_error):
    path = save_model(build_image_model("AveragePool", kernel_shape=[2, 2], pads=[1, 1, 1, 1]))
    assert "--inputs 1,28,28" in get_load_error(path)
    assert "padding out of the count" in get_load_error(path, inputs=(2, 5, 6))
    assert "takes 2 channels, but gets 3" in get_load_error(
        save_model(build_image_model("Conv")), inputs=(3, 5, 6)
    )
    assert "larger than its input" in get_load_error(
        save_model(build_image_model("Conv")), inputs=(2, 1, 1)
    )


def test_external_data(export_module, tmp_path, rows, assert_outputs, get_load_error):
    module = nn.Sequential(nn.Linear(3, 200), nn.ReLU(), nn.Linear(200, 2))
    path = export_module(module, exporter="dynamo", external_data=True)
    data, net = tmp_path / "model.onnx.data", chalknet.load(path)
    content = data.read_bytes()
    data.write_bytes(content[:-8])
    assert "'model.onnx.data': is damaged, cut short" in get_load_error(path)
    data.unlink()
    assert "'model.onnx.data': is missing" in get_load_error(path)
    assert_outputs(net, rows, predict_with_torch(module, rows))

    data.write_bytes(content)
    (inner := tmp_path / "inner").mkdir()
    shutil.copy(path, inner)
    (inner / data.name).symlink_to(data)
    assert "outside the model's directory" in get_load_error(inner / path.name)
    for location in ("../model.onnx.data", str(data)):
        proto = onnx.load(path, load_external_data=False)
        for entry in (e for t in proto.graph.initializer for e in t.external_data):
            entry.value = location if entry.key == "location" else entry.value
        (inner / path.name).write_bytes(proto.SerializeToString())
        assert "outside the model's directory" in get_load_error(inner / path.name)


def test_every_truncation_is_refused(export_module, get_load_error):
    path = export_module(nn.Sequential(nn.Linear(3, 2), nn.ReLU()))
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        assert "cut short" in get_load_error(path)


def test_without_the_runtime(export_module, monkeypatch):
    path = export_module(nn.Linear(3, 2))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert chalknet.load(path).source.predict is None


def test_gemm_attributes_and_a_dynamic_size(save_model, rows, assert_outputs, get_load_error):
    generator = np.random.default_rng(1)
    arrays = {"B": generator.random((3, 2), np.float32), "C": generator.random((1, 2), np.float32)}
    x, y = (helper.make_tensor_value_info(name, 1, ["n", name]) for name in "xy")
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["x", "B", "C"], ["y"], alpha=0.5, beta=3.0)],
        *("gemm", [x], [y], [onnx.numpy_helper.from_array(a, n) for n, a in arrays.items()]),
    )
    proto = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    assert "has no fixed size" in get_load_error(save_model(proto))
    expected = ReferenceEvaluator(proto).run(None, {"x": rows.astype(np.float32)})[0]
    assert_outputs(chalknet.load(save_model(proto), inputs=3), rows, expected)
    proto.graph.node[0].domain = "com.example"
    assert "operator com.example.Gemm" in get_load_error(save_model(proto), inputs=3)


SMALL_MLP = {"hidden_layer_sizes": 4, "max_iter": 10, "random_state": 0}
INDICES = np.arange(40)
BINARY, MULTICLASS = INDICES % 2 + 5, np.array(list("abc"))[INDICES % 3]
MULTILABEL = np.c_[INDICES % 2, INDICES % 3 > 0]


# These four cases cover every pair of values.
@pytest.mark.parametrize(
    ("y", "zipmap", "dtype"),
    [
        (BINARY, True, np.float32),
        (BINARY, False, np.float64),
        (MULTICLASS, True, np.float64),
        (MULTICLASS, False, np.float32),
    ],
)
@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), MLPClassifier(**SMALL_MLP)),
        make_pipeline(MinMaxScaler(), MaxAbsScaler(), LogisticRegression()),
    ],
    ids=["mlp", "logistic"],
)
def test_skl2onnx_classifiers(estimator, y, zipmap, dtype, save_model, rows, assert_outputs):
    proto = to_onnx(estimator.fit(rows, y), rows.astype(dtype), options={"zipmap": zipmap})
    net, probabilities = chalknet.load(save_model(proto)), estimator.predict_proba(rows)
    assert_outputs(net, rows, probabilities[:, 1] if y is BINARY else probabilities)
    assert net.model.classes == tuple(map(str, estimator.classes_))
    assert not net.model.unsupported_reasons and not net.model.frozen
    assert net.model.input_scaling
    assert net.check() if y is MULTICLASS and not zipmap else check_equations(net)


@pytest.mark.parametrize(
    ("estimator", "y", "expected"),
    [
        (MLPClassifier(**SMALL_MLP), MULTILABEL, lambda e, x: e.predict_proba(x)),
        (Perceptron(random_state=0), BINARY, lambda e, x: e.predict(x) == 6),
        (Perceptron(random_state=0), MULTICLASS, lambda e, x: e.decision_function(x)),
        (LinearRegression(), MULTILABEL, lambda e, x: e.predict(x)),
        (MLPRegressor(**SMALL_MLP, activation="tanh"), MULTILABEL, lambda e, x: e.predict(x)),
    ],
)
def test_skl2onnx_other_estimators(estimator, y, expected, save_model, rows, assert_outputs):
    proto = to_onnx(estimator.fit(rows, y), rows.astype(np.float32))
    assert_outputs(chalknet.load(save_model(proto)), rows, expected(estimator, rows), 1e-4)


def test_skl2onnx_columns(save_model, rows, assert_outputs):
    table = pd.DataFrame(rows.astype(np.float32), columns=["mass", "age", "height"])
    estimator = make_pipeline(StandardScaler(), LinearRegression()).fit(table, INDICES)
    net = chalknet.load(save_model(to_onnx(estimator, table)))
    assert_outputs(net, rows, estimator.predict(table))
    assert net.model.input_names == ("mass", "age", "height")


@pytest.mark.parametrize(
    ("estimator", "expected_message"),
    [
        (DecisionTreeRegressor(), "operator TreeEnsemble"),
        # The operator depends on the version of skl2onnx.
        (make_pipeline(Normalizer(), LinearRegression()), "operator (Normalizer|ReduceSumSquare)"),
    ],
)
def test_skl2onnx_refused(estimator, expected_message, save_model, rows, get_load_error):
    proto = to_onnx(estimator.fit(rows, INDICES), rows.astype(np.float32))
    assert re.search(expected_message, get_load_error(save_model(proto)))


def test_batch_normalization_of_opset_8_has_the_attribute_spatial(
    export_module, rows, assert_outputs
):
    module = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    module[1].running_mean.uniform_()
    path = export_module(module, opset_version=9)
    proto = onnx.load(path)
    proto.opset_import[0].version = 8
    (node,) = (node for node in proto.graph.node if node.op_type == "BatchNormalization")
    node.attribute.append(helper.make_attribute("spatial", 1))
    onnx.save(proto, path)
    assert_outputs(chalknet.load(path), rows, predict_with_torch(module, rows))
