"""Data-flow analysis of one call of a torch module: which labelled tensors reach which results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

#: A torch function, method or property getter, and the arguments that it was called with.
TorchFunction = Callable[..., Any]
Args = Sequence[Any]
Kwargs = Mapping[str, Any]

#: Operations whose results don't depend on the values of their tensor arguments.
_METADATA_QUERIES = {
    *("shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "len", "hash"),
    *("dtype", "result_type", "element_size", "itemsize", "nbytes", "device", "get_device"),
    *("layout", "stride", "storage_offset", "dim_order", "names", "has_names"),
    *("requires_grad", "grad_fn", "retain_grad", "retains_grad", "repr", "format"),
    *("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"),
}
#: Operations that return their first argument's values.
COPY_OPERATIONS = {
    *("to", "type", "type_as", "float", "double", "half", "bfloat16", "long", "int", "short"),
    *("char", "byte", "cpu", "contiguous", "clone", "detach", "data"),
}


def get_operation_name(func: Any) -> str:
    """Return the name without the underscores of `__add__` or `add_`, or a property's name."""
    return str((func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_"))


def get_operands(name: str, args: Args, kwargs: Kwargs) -> list[torch.Tensor]:
    """Return the tensors whose values the operation `name` reads."""
    # Every is_* predicate but one is about device, layout or dtype: is_xpu, is_sparse, is_complex.
    if name in _METADATA_QUERIES or (name.startswith("is_") and name != "is_nonzero"):
        return []
    # In constant.to(x) and constant.view_as(x), x gives only a dtype or a shape.
    if name == "new_tensor":
        return find_tensors((args[1:], kwargs))
    arguments = args[:1] if name in COPY_OPERATIONS or name.endswith("_as") else (args, kwargs)
    return find_tensors(arguments)


def flatten_leaves(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from flatten_leaves(item)
    else:
        yield value


def find_tensors(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in flatten_leaves(value) if isinstance(leaf, torch.Tensor)]


def describe_submodule(name: str, submodule: torch.nn.Module) -> str:
    return f"{name} ({type(submodule).__name__})" if name else type(submodule).__name__


@contextmanager
def track_call_stack(module: torch.nn.Module) -> Iterator[list[str]]:
    """Yield a list that holds the descriptions of the running submodules, outermost first."""
    stack: list[str] = []
    with ExitStack() as hooks:
        for name, submodule in module.named_modules():
            if name:
                entry = describe_submodule(name, submodule)
                push = submodule.register_forward_pre_hook(lambda *_, e=entry: stack.append(e))
                pop = submodule.register_forward_hook(lambda *_: stack.__delitem__(-1))
                hooks.enter_context(push)
                hooks.enter_context(pop)
        yield stack


class DataflowTracker(TorchFunctionMode):
    """While active, gives each result the labels of its operands."""

    def __init__(self) -> None:
        super().__init__()
        #: By a tensor's id: the tensor, so that the id is not reused, and its labels.
        self._labels: dict[int, tuple[torch.Tensor, dict[str, None]]] = {}
        #: The labels of tensors that were converted to Python values, as `if` and `item` do.
        self.escaped_labels: set[str] = set()

    def add_labels(self, tensor: torch.Tensor, labels: Iterable[str]) -> None:
        self._labels.setdefault(id(tensor), (tensor, {}))[1].update(dict.fromkeys(labels))

    def get_labels(self, value: object) -> list[str]:
        """Return the labels of all tensors in `value`, in the order in which they were added."""
        entries = (self._labels.get(id(tensor)) for tensor in find_tensors(value))
        return list(dict.fromkeys(label for entry in entries if entry for label in entry[1]))

    def run_operation(
        self, func: TorchFunction, args: Args, kwargs: Kwargs
    ) -> tuple[object, list[str]]:
        """Return the result of the operation, and the labels that the operation itself adds."""
        return func(*args, **kwargs), []

    def __torch_function__(
        self, func: TorchFunction, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        kwargs = kwargs or {}
        name = get_operation_name(func)
        inherited = self.get_labels(get_operands(name, args, kwargs))
        result, added = self.run_operation(func, args, kwargs)
        outputs = find_tensors(args[0] if name == "setitem" else result)
        if not outputs:
            self.escaped_labels.update(inherited)
        if not inherited and not added:
            return result
        for tensor in outputs:
            self.add_labels(tensor, (*inherited, *added))
            # An in-place operation on a view also changes its base.
            if args and tensor is args[0] and tensor._base is not None:
                self.add_labels(tensor._base, (*inherited, *added))
        return result
