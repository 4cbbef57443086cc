"""Imports an ONNX file with its external weights, and runs the source with ONNX Runtime."""

from __future__ import annotations

from pathlib import Path

import onnx
from onnx import GraphProto, TypeProto

from chalknet import limits
from chalknet.errors import ChalknetError, error_context, quote_value
from chalknet.importers.import_errors import translate_parse_errors
from chalknet.importers.onnx_models.graph import ConversionResult, GraphConverter
from chalknet.importers.onnx_models.runtime import build_source
from chalknet.importers.tracing.model_builder import require_equivalent
from chalknet.importers.tracing.parameter_mapping import NamedArrays, map_parameters
from chalknet.importers.tracing.traced_tensor import parse_example_shape
from chalknet.model.import_source import ImportSource
from chalknet.model.model import Model


def import_onnx_model(
    content: bytes, directory: Path, inputs: object
) -> tuple[Model, ImportSource]:
    example_shape = parse_example_shape(inputs)
    with translate_parse_errors("an ONNX model"):
        proto = onnx.load_model_from_string(content)
        if not (proto.opset_import and proto.HasField("graph")):
            raise ValueError("it has no graph or no opset")
        _load_external_data(proto.graph, directory)
        converter = GraphConverter(proto)
        shapes = {
            name: _read_input_shape(name, tensor_type, example_shape)
            for name, tensor_type in converter.inputs.items()
        }
        # A single axis of fixed length is one example. Otherwise, the first axis is the batch.
        shape = next(iter(shapes.values()))
        fixed_batch_size = 1 if len(shape) == 1 and shape[0] else shape[0]

        def convert_graph(replacements: NamedArrays, batch_size: int = 2) -> ConversionResult:
            batch_size = fixed_batch_size or batch_size
            batched = {name: (s[0] or batch_size, *s[1:]) for name, s in shapes.items()}
            return converter.convert_graph(batched, batch_size, replacements)

        result = convert_graph({})
        model = result.model
        if not fixed_batch_size:
            require_equivalent(model, convert_graph({}, batch_size=3).model)
    if result.parameters:
        model = map_parameters(model, result.parameters, {}, lambda p: convert_graph(p).model)
    return model, build_source(proto, result, shapes, fixed_batch_size)


def _read_input_shape(
    name: str, tensor_type: TypeProto.Tensor, example_shape: tuple[int, ...] | None
) -> tuple[int, ...]:
    """Return the shape of input `name`, with 0 for a batch axis of any length."""
    shape = tuple(max(axis.dim_value, 0) for axis in tensor_type.shape.dim)
    if shape and all(shape[1:]):
        return shape
    if example_shape is None:
        raise ChalknetError(
            f"the input {quote_value(name)} has no fixed size. Export it with one, or give one "
            "example's shape: --inputs 1,28,28 (in Python, inputs=(1, 28, 28))."
        )
    return (shape[0] if shape else 0, *example_shape)


def _load_external_data(graph: GraphProto, directory: Path) -> None:
    external = onnx.external_data_helper
    attribute_tensors = (
        item.t for node in graph.node for item in node.attribute if item.HasField("t")
    )
    for tensor in filter(external.uses_external_data, (*graph.initializer, *attribute_tensors)):
        location = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
        with error_context(f"its weights file {quote_value(location)}"):
            path = (directory / location).resolve()
            if not path.is_relative_to(directory.resolve()):
                raise ChalknetError("is outside the model's directory. Export the model again.")
            if not path.is_file():
                raise ChalknetError("is missing. Copy it into the same directory as the model.")
            limits.FILE_SIZE.enforce(path.stat().st_size)
            with translate_parse_errors("this model's"):
                external.load_external_data_for_tensor(tensor, str(directory))
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
