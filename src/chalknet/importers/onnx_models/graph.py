"""Traces an ONNX graph, node by node, from its inputs to its scores."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, ValueInfoProto

from chalknet import limits
from chalknet.errors import ChalknetError, error_context, import_extra, quote_value
from chalknet.importers.import_errors import (
    build_unsupported_error,
    reject_unsupported_layers,
    translate_conversion_errors,
)
from chalknet.importers.onnx_models.classifiers import (
    BinaryScores,
    PredictedLabel,
    apply_classifier_settings,
    convert_classifier_node,
)
from chalknet.importers.onnx_models.operators import (
    FLOAT_DTYPES,
    get_dtype_name,
    get_operator_converter,
)
from chalknet.importers.onnx_models.parameters import ParameterTracker
from chalknet.importers.tracing.model_builder import build_model_from_trace
from chalknet.importers.tracing.output_shapes import match_output_shape
from chalknet.importers.tracing.parameter_mapping import NamedArrays
from chalknet.importers.tracing.traced_tensor import TracedTensor
from chalknet.model.model import Model

Shapes = dict[str, tuple[int, ...]]

_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
#: Exporters use these to prepare weights and shapes. ONNX's reference evaluator folds them.
_CONSTANT_OPERATORS = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sqrt", "Reciprocal", "Exp", "Log", "Abs"),
    *("Cast", "CastLike", "Shape", "Gather", "Slice", "Concat", "Reshape", "Flatten", "Squeeze"),
    *("Unsqueeze", "Transpose", "MatMul", "ReduceL2", "ReduceProd", "Equal", "Where", "Constant"),
    *("ConstantOfShape", "Expand", "Mod"),
}


@dataclass(frozen=True)
class _Column:
    """One of several inputs, as skl2onnx makes them from a table's columns."""

    name: str


@dataclass(frozen=True)
class _UnsupportedOutput:
    """An optional output, such as MaxPool's indices. It is refused only if it is used."""

    description: str


class ConversionResult(NamedTuple):
    model: Model
    #: The graph's inputs, in the order of the model's.
    input_names: list[str]
    #: The graph's output that the model computes.
    output_name: str
    #: The constants that the weights and biases are computed from, by name.
    parameters: NamedArrays


class GraphConverter:
    def __init__(self, proto: ModelProto) -> None:
        self.graph = proto.graph
        reject_unsupported_layers(node.op_type for node in self.graph.node)
        if self.graph.sparse_initializer:
            name = self.graph.sparse_initializer[0].values.name
            raise build_unsupported_error(
                f"the sparse initializer {quote_value(name)}", fix="Export dense weights."
            )
        self.opsets = {entry.domain: entry.version for entry in proto.opset_import}
        self.constants = {t.name: onnx.numpy_helper.to_array(t) for t in self.graph.initializer}
        self.inputs = {
            value.name: value.type.tensor_type
            for value in self.graph.input
            if value.name not in self.constants
        }
        if not self.inputs:
            raise build_unsupported_error("a graph", "without inputs")
        for value in self.graph.input:
            if value.name in self.inputs:
                _validate_input_type(value)
        is_float32 = any(FLOAT_DTYPES[t.elem_type] is np.float32 for t in self.inputs.values())
        self.dtype = np.dtype(np.float32 if is_float32 else np.float64)

    def convert_graph(
        self, shapes: Shapes, batch_size: int, replacements: NamedArrays
    ) -> ConversionResult:
        """Convert the graph, with `replacements` for the constants of the same names."""
        tracker = ParameterTracker(replacements)
        outputs, input_names = self._trace_graph(shapes, batch_size, tracker)
        labels = [value for value in outputs.values() if isinstance(value, PredictedLabel)]
        names = [name for name, value in outputs.items() if not isinstance(value, PredictedLabel)]
        scores = outputs[names[0]] if len(names) == 1 else None
        if not isinstance(scores, TracedTensor | BinaryScores):
            raise ChalknetError(
                f"has the outputs {quote_value(list(outputs))}, and not one tensor of scores (a "
                "label from ArgMax may accompany it). Export the model with only that output."
            )
        output = scores.positive_class if isinstance(scores, BinaryScores) else scores
        has_named_columns = 1 < len(input_names) == output.input_spec.element_count
        column_names = input_names if has_named_columns else []
        model = build_model_from_trace(output, self.dtype.name, column_names)
        # With a fixed batch size of 1, any leading axis of length 1 could be the batch axis.
        is_batched = batch_size > 1 and output.shape[:1] == (batch_size,)
        if not labels and len(shapes) == 1 and is_batched and len(output.shape) > 2:
            (input_shape,) = shapes.values()
            output_shapes = [(size, *output.shape[1:]) for size in (1, 2)]
            model = match_output_shape(model, input_shape[1:], output_shapes)
        label = labels[0] if labels else None
        classifier = apply_classifier_settings(model, isinstance(scores, BinaryScores), label)
        # skl2onnx stores the one unit of a binary classifier as two opposite rows.
        parameters = tracker.parameters if classifier.sizes == model.sizes else {}
        return ConversionResult(classifier, input_names, names[0], parameters)

    def _trace_graph(
        self, shapes: Shapes, batch_size: int, tracker: ParameterTracker
    ) -> tuple[dict[str, object], list[str]]:
        """Return the graph's outputs by name, and its input names in the model's order."""
        values: dict[str, object] = {"": None}
        for name, array in self.constants.items():
            values[name] = tracker.register_constant(name, array)
        input_names = []
        if len(shapes) == 1:
            input_names = list(shapes)
            values[input_names[0]] = TracedTensor.create_input(shapes[input_names[0]], batch_size)
        else:
            values |= {name: _Column(name) for name in shapes}
        for node in self.graph.node:
            inputs = [_get_value(values, name) for name in node.input]
            usage = "with these inputs and attributes"
            with (
                error_context(f"node {quote_value(node.name)}") if node.name else nullcontext(),
                translate_conversion_errors(f"the operator {node.op_type}", usage),
            ):
                if any(isinstance(item, _Column) for item in inputs):
                    outputs = [self._convert_column_node(node, inputs, shapes, input_names)]
                else:
                    outputs = self._convert_node(node, inputs)
                if node.op_type == "Constant":
                    outputs = [tracker.register_constant(node.output[0], np.asarray(outputs[0]))]
                tracker.record_node(node, inputs, outputs[0])
                for index in range(len(outputs), len(node.output)):
                    outputs.append(_describe_output(node, index))
            values.update(pair for pair in zip(node.output, outputs, strict=False) if pair[0])
        names = (output.name for output in self.graph.output)
        return {name: _get_value(values, name) for name in names}, input_names

    def _convert_column_node(
        self, node: NodeProto, inputs: list[object], shapes: Shapes, input_names: list[str]
    ) -> object:
        """Convert a cast, or the one concatenation of all inputs, which fills `input_names`."""
        attributes = self._read_attributes(node)
        if node.op_type == "Cast" and attributes["to"] in FLOAT_DTYPES:
            return inputs[0]
        names = [item.name if isinstance(item, _Column) else "" for item in inputs]
        is_concatenation = node.op_type == "FeatureVectorizer" or (
            node.op_type == "Concat" and attributes["axis"] in (1, -1)
        )
        are_matrices = all(len(shape) == 2 for shape in shapes.values())
        joins_all_inputs = is_concatenation and are_matrices and sorted(names) == sorted(shapes)
        if input_names or not joins_all_inputs:
            usage = "on some of several inputs"
            raise build_unsupported_error(f"the operator {node.op_type}", usage)
        input_names.extend(names)
        batch_size = shapes[names[0]][0]
        column_count = sum(shapes[name][1] for name in names)
        return TracedTensor.create_input((batch_size, column_count), batch_size)

    def _convert_node(self, node: NodeProto, inputs: list[object]) -> list[object]:
        name = node.op_type
        attributes = self._read_attributes(node)
        if node.domain not in _DOMAINS:
            raise build_unsupported_error(f"the operator {node.domain}.{name}")
        if name == "CastLike" and isinstance(inputs[1], TracedTensor):
            inputs[1] = np.zeros((), self.dtype)
        if all(item is None or isinstance(item, np.ndarray) for item in inputs):
            return self._evaluate_constant_node(node, inputs, attributes)
        if outputs := convert_classifier_node(name, inputs, attributes):
            return outputs
        convert = get_operator_converter(name, self.opsets.get("") or self.opsets.get("ai.onnx", 1))
        return [convert(*inputs, **attributes)]

    def _evaluate_constant_node(
        self, node: NodeProto, inputs: list[object], attributes: Mapping[str, object]
    ) -> list[object]:
        if node.op_type == "Identity":
            return inputs
        if node.op_type == "Constant" and "value" in attributes:
            return [attributes["value"]]
        if node.op_type not in _CONSTANT_OPERATORS:
            raise build_unsupported_error(f"the operator {node.op_type}")
        if node.op_type in ("ConstantOfShape", "Expand"):
            limits.TENSOR_SIZE.enforce(math.prod(np.asarray(inputs[-1]).tolist()))
        reference = import_extra("onnx.reference", "reading an ONNX file", "onnx")
        feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
        input_infos = list(map(onnx.helper.make_empty_tensor_value_info, feeds))
        output_infos = list(map(onnx.helper.make_empty_tensor_value_info, node.output))
        graph = onnx.helper.make_graph([node], "constant", input_infos, output_infos)
        evaluator = reference.ReferenceEvaluator(graph, opsets=self.opsets)
        return list(map(np.asarray, evaluator.run(None, feeds)))

    def _read_attributes(self, node: NodeProto) -> dict[str, Any]:
        def to_python(value: object) -> object:
            if isinstance(value, onnx.TensorProto):
                return onnx.numpy_helper.to_array(value)
            if isinstance(value, list) and value and isinstance(value[0], float):
                return np.array(value, self.dtype)
            if isinstance(value, float):
                return self.dtype.type(value)
            return value.decode() if isinstance(value, bytes) else value

        return {
            item.name: to_python(onnx.helper.get_attribute_value(item)) for item in node.attribute
        }


def _validate_input_type(value: ValueInfoProto) -> None:
    kind = value.type.WhichOneof("value")
    element_type = value.type.tensor_type.elem_type
    if element_type not in FLOAT_DTYPES:
        type_name = get_dtype_name(element_type) if kind == "tensor_type" else kind
        raise build_unsupported_error(
            f"the input {quote_value(value.name)}",
            f"of type {type_name}",
            "Export the model with float32 or float64 tensors as inputs.",
        )


def _describe_output(node: NodeProto, index: int) -> _UnsupportedOutput:
    formal_name = onnx.defs.get_schema(node.op_type, domain=node.domain).outputs[index].name
    return _UnsupportedOutput(f"the {formal_name.lower()} output of {node.op_type}")


def _get_value(values: dict[str, object], name: str) -> object:
    if name not in values:
        raise ValueError(f"the tensor {quote_value(name)} is undefined")
    if isinstance(value := values[name], _UnsupportedOutput):
        fix = "Export the model without using or returning it."
        raise build_unsupported_error(f"{value.description}, {quote_value(name)},", fix=fix)
    return value
