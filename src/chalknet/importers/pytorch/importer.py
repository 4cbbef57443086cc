"""Imports a torch module in evaluation mode. Every analysis runs on a copy of the module."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import torch
from torch import nn

from chalknet.errors import ChalknetError
from chalknet.importers.import_errors import reject_unsupported_layers, summarize_error
from chalknet.importers.pytorch.gradient_audit import is_half_precision
from chalknet.importers.pytorch.module_call import ModuleCall, deep_copy_module, isolate_torch_state
from chalknet.importers.pytorch.state_detection import find_state
from chalknet.importers.pytorch.tracer import Tracer
from chalknet.importers.pytorch.training import apply_training_analysis
from chalknet.importers.tracing.model_builder import build_model_from_trace, require_equivalent
from chalknet.importers.tracing.output_shapes import match_output_shape
from chalknet.importers.tracing.traced_tensor import parse_example_shape
from chalknet.model.import_source import ImportSource
from chalknet.model.model import Model

_REQUIRED_SHAPES: dict[type | tuple[type, ...], str] = {
    nn.Conv1d: "(channels, length)",
    nn.Conv2d: "(channels, rows, columns)",
    (nn.RNNBase, nn.MultiheadAttention): "(steps, features)",
    nn.Embedding: "(steps,)",
}


class _TracedModule(NamedTuple):
    model: Model
    source: ImportSource
    #: The shapes of the module's results for the sample batches.
    output_shapes: tuple[tuple[int, ...], ...]


def import_torch_module(original: nn.Module, inputs: object) -> tuple[Model, ImportSource]:
    with isolate_torch_state():
        original = _unwrap_module(original)
        module, dtype = _copy_for_inference(original)
        traced, call = _import_inference(module, dtype, parse_example_shape(inputs))
        model = apply_training_analysis(traced.model, call, original)
        return match_output_shape(model, call.shape, traced.output_shapes), traced.source


def _import_inference(
    module: nn.Module, dtype: torch.dtype, example_shape: tuple[int, ...] | None
) -> tuple[_TracedModule, ModuleCall]:
    """Try each calling convention of `module`, and import the first that works."""
    shapes = [example_shape] if example_shape else _list_candidate_shapes(module)
    has_embedding = any(isinstance(submodule, nn.Embedding) for submodule in module.modules())
    token_options = (True, False) if has_embedding else (False,)
    call_errors = []
    for is_batched in (True, False):
        import_errors = []
        for shape, has_token_inputs in product(shapes, token_options):
            call = ModuleCall(module, dtype, shape, is_batched, has_token_inputs)
            if call_error := call.copy_module().find_call_error():
                call_errors.append(call_error)
                continue
            try:
                traced = _import_call(call)
            except ChalknetError as error:
                import_errors.append(error)
                continue
            # Integer samples hide a truncation, so they only count for a model that embeds them.
            if traced.model.vocabulary_size or not has_token_inputs:
                return traced, call
        if import_errors:
            raise import_errors[0]
    if shapes:
        cause = f"fails on examples of shape {shapes[0]} ({summarize_error(call_errors[0])})"
    else:
        cause = "has no weights to tell its number of inputs"
    raise ChalknetError(
        f"{cause}. Give a module that takes one tensor, and one example's shape: "
        "chalknet.load(module, inputs=(1, 8, 8))."
    )


def _import_call(call: ModuleCall) -> _TracedModule:
    if state := find_state(call):
        raise ChalknetError(
            f"keeps state between calls, in {state}. Give a module whose output depends only "
            "on its input."
        )
    tracer = Tracer()
    call = call.copy_module()
    first, second = (tracer.trace_call(call, batch) for batch in call.create_sample_batches())
    model = build_model_from_trace(first, "float32" if call.dtype == torch.float32 else "float64")
    require_equivalent(model, build_model_from_trace(second))
    dtype = "float32" if tracer.has_float32 else "float64"
    source = ImportSource("the torch module", call.predict_outputs, dtype, call.shape)
    return _TracedModule(model, source, (first.shape, second.shape))


def _unwrap_module(module: nn.Module) -> nn.Module:
    """Remove the wrappers of `torch.compile` and of data parallelism."""
    module = getattr(module, "_orig_mod", module)
    parallel = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
    return module.get_submodule("module") if parallel else module


def _copy_for_inference(module: nn.Module) -> tuple[nn.Module, torch.dtype]:
    """Return a copy in evaluation mode on the CPU, and its dtype: float64, or else float32."""
    if any(isinstance(submodule, torch.jit.ScriptModule) for submodule in module.modules()):
        raise ChalknetError(
            "TorchScript can't be traced. Give the module that was scripted, or export to ONNX."
        )
    class_names = (
        f"quantized {base.__name__}" if "quantized" in base.__module__ else base.__name__
        for submodule in module.modules()
        for base in type(submodule).__mro__
        if base.__module__.startswith("torch.")
    )
    reject_unsupported_layers(class_names, in_file=False)
    tensors = [*module.parameters(), *module.buffers()]
    if any(nn.parameter.is_lazy(tensor) or tensor.is_meta for tensor in tensors):
        raise ChalknetError("has parameters without values. Load its weights, or run it once.")
    module = deep_copy_module(module).cpu()
    module.eval()
    has_float64 = any(parameter.dtype == torch.float64 for parameter in module.parameters())
    dtype = torch.float64 if has_float64 else torch.float32
    if any(map(is_half_precision, tensors)):
        module = module.to(dtype)
    return module, dtype


def _list_candidate_shapes(module: nn.Module) -> list[tuple[int, ...]]:
    """Return the axis lengths of the module's tensors, one of which is its input size."""
    for submodule in module.modules():
        for module_types, shape in _REQUIRED_SHAPES.items():
            if isinstance(submodule, module_types):
                raise ChalknetError(
                    f"{type(submodule).__name__} takes inputs of any length. Give one example's "
                    f"shape: chalknet.load(module, inputs={shape})."
                )
    tensors = [*module.parameters(), *module.buffers()]
    column_counts = [tensor.shape[-1] for tensor in tensors if tensor.ndim == 2]
    lengths = [length for tensor in tensors for length in tensor.shape]
    return [(length,) for length in dict.fromkeys(column_counts + lengths) if length]
