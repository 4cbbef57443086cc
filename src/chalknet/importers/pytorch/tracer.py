"""Traces a torch module by intercepting the operations of one call.

Running the module, rather than inspecting its children, handles reused modules, hooks, pruning and
functional calls. A value that doesn't depend on the input is a constant, which torch evaluates.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from chalknet.errors import ChalknetError, error_context
from chalknet.importers.import_errors import build_unsupported_error, summarize_error
from chalknet.importers.pytorch.dataflow import (
    COPY_OPERATIONS,
    Args,
    Kwargs,
    TorchFunction,
    flatten_leaves,
    get_operands,
    get_operation_name,
    track_call_stack,
)
from chalknet.importers.pytorch.layers import AuxiliaryOutput
from chalknet.importers.pytorch.module_call import ModuleCall, get_main_output
from chalknet.importers.pytorch.operations import get_operation_converter
from chalknet.importers.tracing.sequence_operations import apply_gather
from chalknet.importers.tracing.traced_tensor import TracedTensor

#: Operations that select or move elements without changing their values.
_LAYOUT_OPERATIONS = COPY_OPERATIONS | {
    *("view", "reshape", "flatten", "unflatten", "ravel", "squeeze", "unsqueeze", "atleast_2d"),
    *("view_as", "reshape_as", "getitem", "permute", "transpose", "t", "T"),
    *("mT", "swapaxes", "swapdims", "movedim", "moveaxis", "select", "narrow"),
}


class _Record(NamedTuple):
    #: Kept alive so that its id is not reused.
    tensor: torch.Tensor
    version: int
    #: A `TracedTensor`, a `Comparison` or an `AuxiliaryOutput`.
    traced: object


class _TraceAbort(BaseException):
    """Carries a `ChalknetError` past any `except Exception` in the user's forward."""


class Tracer(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        #: Whether any traced tensor was float32.
        self.has_float32 = False
        #: The tensors that depend on the input, by id.
        self._records: dict[int, _Record] = {}
        #: The ids of the states and attention weights that layers return after their outputs.
        self._auxiliary_ids: set[int] = set()

    def trace_call(self, call: ModuleCall, batch: torch.Tensor) -> TracedTensor:
        self._record_tensor(batch, TracedTensor.create_input(batch.shape, len(batch)))
        with track_call_stack(call.module) as call_stack:
            try:
                with self:
                    result = call(batch)
            except _TraceAbort as abort:
                with error_context(call_stack[-1] if call_stack else "forward"):
                    raise abort.args[0] from None
        extras = flatten_leaves(result[1:]) if type(result) is tuple else ()
        if all(item is None or id(item) in self._auxiliary_ids for item in extras):
            result = get_main_output(result)
        output = self._convert_argument(result) if id(result) in self._records else None
        if not isinstance(output, TracedTensor):
            raise ChalknetError(
                f"forward returns a {type(result).__name__} that can't be traced back to the "
                "input. Wrap the module in one that returns a single tensor of outputs."
            )
        return output

    def __torch_function__(
        self, func: TorchFunction, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        kwargs = kwargs or {}
        name = get_operation_name(func)
        if not any(id(operand) in self._records for operand in get_operands(name, args, kwargs)):
            return func(*args, **kwargs)
        if name == "data":
            # Unlike .data, detach() shares the version counter that reveals in-place changes.
            func = torch.Tensor.detach
        try:
            if name in _LAYOUT_OPERATIONS:
                traced = self._trace_layout_operation(name, func, args, kwargs)
            else:
                traced = self._trace_computation(name, args, kwargs)
            result = func(*args, **kwargs)
            if isinstance(result, torch.Tensor):
                is_token_layout = name in _LAYOUT_OPERATIONS and not args[0].is_floating_point()
                _validate_dtype(result, traced, allow_integers=is_token_layout)
                self._record_tensor(result, traced)
            elif isinstance(traced, tuple):
                _validate_dtype(result[0], traced[0], allow_integers=False)
                for tensor, traced_output in zip(result, traced, strict=True):
                    if tensor is not None:
                        self._record_tensor(tensor, traced_output)
                self._auxiliary_ids.update(id(item) for item in result[1:] if item is not None)
        except ChalknetError as error:
            raise _TraceAbort(error) from None
        return result

    def _trace_computation(self, name: str, args: Args, kwargs: Kwargs) -> object:
        convert = get_operation_converter(name)
        try:
            keywords = {key: self._convert_argument(value) for key, value in kwargs.items()}
            keywords.pop("inplace", None)  # The result is recorded in the same way.
            return convert(*map(self._convert_argument, args), **keywords)
        except (TypeError, AttributeError) as error:
            usage = f"with these arguments ({summarize_error(error)})"
            raise build_unsupported_error(f"the operation {name}", usage) from error

    def _trace_layout_operation(
        self, name: str, func: TorchFunction, args: Args, kwargs: Kwargs
    ) -> object:
        """Apply `func` to the flat indices of its operand, to find where each element moves."""
        x = self._convert_argument(args[0], allow_auxiliary=True) if args else None
        if not isinstance(x, TracedTensor | AuxiliaryOutput):
            raise build_unsupported_error(f"the operation {name}", "on anything but activations")
        if name in COPY_OPERATIONS or x.flat_indices is None:
            return x
        operation = "indexing" if name == "getitem" else f"the operation {name}"
        has_traced_index = any(id(leaf) in self._records for leaf in flatten_leaves(args[1:]))
        if has_traced_index and not name.endswith("_as"):
            raise build_unsupported_error(operation, "by the input's values")
        index_tensor = torch.tensor(x.flat_indices, dtype=torch.float64).contiguous()
        flat_indices = func(index_tensor, *args[1:], **kwargs).numpy().astype(int)
        if isinstance(x, TracedTensor):
            return apply_gather(x, flat_indices, operation)
        if x.traced_tensor is None or (flat_indices < 0).any():
            return x._replace(flat_indices=flat_indices)
        return apply_gather(x.traced_tensor, flat_indices, operation)

    def _record_tensor(self, tensor: torch.Tensor, traced: object) -> None:
        self._records[id(tensor)] = _Record(tensor, _get_version(tensor), traced)
        self.has_float32 |= tensor.dtype == torch.float32

    def _convert_argument(self, value: object, allow_auxiliary: bool = False) -> object:
        """Replace each tensor in `value` by its traced value, or by an array if it is constant."""
        if type(value) is list or type(value) is tuple:
            return list(map(self._convert_argument, value))
        if not isinstance(value, torch.Tensor):
            return value
        if (record := self._records.get(id(value))) is None:
            return value.detach().numpy().copy()
        if record.version != _get_version(value):
            usage = "after another view of it was changed in place"
            raise build_unsupported_error("using a tensor", usage)
        if isinstance(record.traced, AuxiliaryOutput) and not allow_auxiliary:
            raise record.traced.build_error()
        return record.traced


def _get_version(tensor: torch.Tensor) -> int:
    """Return the count of in-place changes, which reveals stale views."""
    if tensor.is_inference():
        fix = "Use torch.no_grad instead."
        raise build_unsupported_error("torch.inference_mode", "inside forward", fix)
    return int(tensor._version)


def _validate_dtype(result: torch.Tensor, traced: object, allow_integers: bool) -> None:
    """Reject activations that are rounded or truncated. Only token ids may be integers."""
    if not isinstance(traced, TracedTensor) or result.dtype in (torch.float32, torch.float64):
        return
    if not (allow_integers and result.dtype in (torch.int32, torch.int64)):
        usage = "under autocast" if torch.is_autocast_enabled("cpu") else ""
        fix = "Keep the activations in float32 or float64."
        raise build_unsupported_error(f"computing in {result.dtype}", usage, fix)
