"""Runs the source of an imported model with ONNX Runtime, after rewriting what that can't run."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto

from chalknet.errors import import_extra
from chalknet.importers.batching import run_in_batches
from chalknet.importers.import_errors import translate_failure
from chalknet.importers.onnx_models.graph import ConversionResult, Shapes
from chalknet.importers.onnx_models.operators import FLOAT_DTYPES
from chalknet.importers.tracing.steps import Array
from chalknet.model.data.values import Floats
from chalknet.model.import_source import ImportSource
from chalknet.model.node import count_elements

_FLOAT, _DOUBLE = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
#: Operators that return float32 for any input type.
_FLOAT32_OPERATORS = {
    *("Scaler", "Normalizer", "FeatureVectorizer"),
    *("LinearClassifier", "LinearRegressor"),
}
_RUNTIME_FIX = "Export it in float32, with an opset that your onnxruntime knows."

#: `InferenceSession.run`, which takes the output names and the inputs by name.
_Runner = Callable[[list[str], dict[str, Array]], list[Array]]


def build_source(
    proto: ModelProto, result: ConversionResult, shapes: Shapes, batch_size: int
) -> ImportSource:
    """Rewrite `proto` in place. A `batch_size` of 0 allows any size."""
    _rewrite_graph(proto.graph)
    types = {value.name: value.type.tensor_type.elem_type for value in proto.graph.input}
    is_float32 = any(types[name] == _FLOAT for name in shapes) or _rounds_to_float32(proto.graph)
    example_shapes = {name: shapes[name][1:] for name in result.input_names}
    get_runner = cache(partial(_create_runner, proto))

    def predict_batch(batch: Floats) -> Array:
        widths = [math.prod(shape) for shape in example_shapes.values()]
        parts = np.split(batch, np.cumsum(widths[:-1], dtype=int), axis=1)
        feed = {
            name: part.astype(FLOAT_DTYPES[types[name]]).reshape(-1, *shape)
            for (name, shape), part in zip(example_shapes.items(), parts, strict=True)
        }
        return get_runner()([result.output_name], feed)[0]

    def predict(rows: Floats) -> Floats:
        with translate_failure("ONNX Runtime can't run the model", _RUNTIME_FIX):
            outputs = run_in_batches(predict_batch, rows, batch_size)
        # Of a binary classifier's two columns, the model computes only the second.
        outputs = outputs[:, -int(count_elements(result.model.output)) :]
        is_step = result.model.layers[-1].function.name == "step"
        return (outputs > 0).astype(np.float64) if is_step else outputs

    return ImportSource(
        "ONNX Runtime",
        predict if find_spec("onnxruntime") else None,
        "float32" if is_float32 else "float64",
        example_shapes[result.input_names[0]] if len(shapes) == 1 else (),
    )


def _create_runner(proto: ModelProto) -> _Runner:
    runtime = import_extra("onnxruntime", "Comparing with the ONNX model", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = proto.SerializeToString()
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    run: _Runner = session.run
    return run


def _rounds_to_float32(graph: GraphProto) -> bool:
    """Return whether a node rounds to float32, even if the graph's inputs are float64."""
    attributes = (attribute for node in graph.node for attribute in node.attribute)
    has_cast = any(item.name == "to" and item.i == _FLOAT for item in attributes)
    return has_cast or any(node.op_type in _FLOAT32_OPERATORS for node in graph.node)


def _rewrite_graph(graph: GraphProto) -> None:
    for node in graph.node:
        if node.op_type == "ZipMap":
            _remove_zipmap(graph, node)
        elif node.op_type == "Conv":
            _make_pads_explicit(node)
    # The runtime lacks the image operators in float64.
    if any(node.op_type == "Conv" or node.op_type.endswith("Pool") for node in graph.node):
        _cast_to_float32(graph)


def _remove_zipmap(graph: GraphProto, node: NodeProto) -> None:
    """ZipMap only turns the rows into dictionaries, and fails on multilabel classifiers."""
    node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
    for value in (*graph.output, *graph.value_info):
        if value.name in node.output:
            value.ClearField("type")


def _make_pads_explicit(node: NodeProto) -> None:
    """The runtime rejects a dilation with auto_pad, which is how torch exports "same"."""
    attributes = {item.name: item for item in node.attribute}
    if not {"auto_pad", "dilations", "kernel_shape"} <= attributes.keys():
        return
    is_strided = "strides" in attributes and {*attributes["strides"].ints} != {1}
    if attributes["auto_pad"].s == b"SAME_UPPER" and not is_strided:
        kernel_shape = np.array(attributes["kernel_shape"].ints)
        totals = np.array(attributes["dilations"].ints) * (kernel_shape - 1)
        pads = np.concatenate([totals // 2, totals - totals // 2]).tolist()
        attributes["auto_pad"].CopyFrom(onnx.helper.make_attribute("pads", pads))


def _cast_to_float32(graph: GraphProto) -> None:
    attributes = [item for node in graph.node for item in node.attribute]
    for tensor in (*graph.initializer, *(item.t for item in attributes if item.HasField("t"))):
        if tensor.data_type == _DOUBLE:
            array = onnx.numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    for item in attributes:
        if (item.name, item.i) == ("to", _DOUBLE):
            item.i = _FLOAT
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == _DOUBLE:
            value.type.tensor_type.elem_type = _FLOAT
