"""Detection of torch modules whose output depends on their earlier calls."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from numbers import Number
from types import FunctionType, ModuleType

import numpy as np
import torch

from chalknet.importers.pytorch.dataflow import DataflowTracker
from chalknet.importers.pytorch.module_call import ModuleCall

_PREVIOUS_INPUT = "a tensor from the previous call"
#: How many containers deep the attributes of a submodule are searched.
_MAX_DEPTH = 4
_BOOKKEEPING_ATTRIBUTES = frozenset(vars(torch.nn.Module()))


def find_state(call: ModuleCall) -> str | None:
    """Describe what a copy of the module carries from one call to the next, or return None.

    The first of two calls may fill caches. A tensor that the second call changes is state only if
    its old value affects the output, so stored activations are not.
    Reads of Python numbers can't be observed, so any that changes is state.
    """
    call = call.copy_module()
    batches = [call.create_sample_batches()[0] for _ in range(2)]
    dataflow = DataflowTracker()
    dataflow.add_labels(batches[0], [_PREVIOUS_INPUT])
    with dataflow:
        call(batches[0])
    dataflow.escaped_labels.clear()
    before = dict(_list_attributes(call.module))
    tensors = {path: value for path, value in before.items() if isinstance(value, torch.Tensor)}
    input_dependent = {path for path, tensor in tensors.items() if dataflow.get_labels(tensor)}
    for path, tensor in tensors.items():
        dataflow.add_labels(tensor, [path])
        before[path] = tensor.clone()
    with dataflow:
        output = call(batches[1])
    used = {*dataflow.get_labels(output), *dataflow.escaped_labels}
    after = dict(_list_attributes(call.module))
    for path in {**before, **after}:
        if path in tensors and path not in used:
            continue
        if path in input_dependent or not _is_equal(before.get(path), after.get(path)):
            return f"the attribute {path}"
    return _PREVIOUS_INPUT if _PREVIOUS_INPUT in used else None


def _list_attributes(module: torch.nn.Module) -> Iterator[tuple[str, object]]:
    """Yield the path and value of each tensor, array and number that `module` holds."""
    for name, submodule in module.named_modules():
        attributes = {
            **{k: v for k, v in vars(submodule).items() if k not in _BOOKKEEPING_ATTRIBUTES},
            **dict(submodule.named_parameters(recurse=False)),
            **dict(submodule.named_buffers(recurse=False)),
        }
        for key, value in attributes.items():
            yield from _list_leaves(f"{name}.{key}" if name else key, value, _MAX_DEPTH)


def _list_leaves(path: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    if isinstance(value, torch.Tensor | Number | str):
        yield path, value
    elif isinstance(value, np.ndarray):
        yield path, value.tobytes()
    elif not depth or isinstance(value, torch.nn.Module | type | FunctionType | ModuleType):
        return
    elif isinstance(value, Mapping | list | tuple | deque):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _list_leaves(f"{path}[{key!r}]", item, depth - 1)
    else:
        for key, item in getattr(value, "__dict__", {}).items():
            yield from _list_leaves(f"{path}.{key}", item, depth - 1)


def _is_equal(old: object, new: object) -> bool:
    if not isinstance(old, torch.Tensor) and not isinstance(new, torch.Tensor):
        return bool(old is new or old == new)
    if not isinstance(old, torch.Tensor) or not isinstance(new, torch.Tensor):
        return False
    old, new = old.to_dense(), new.to_dense()
    if torch.equal(old, new):
        return True
    return old.shape == new.shape and bool(((old == new) | (old.isnan() & new.isnan())).all())
