"""A submitted function or SymPy expression, adapted to map named arrays to named arrays."""

from __future__ import annotations

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import sympy
from sympy.core.function import AppliedUndef

from chalknet.errors import ChalknetError, quote_value
from chalknet.exercises.calculations.vectorized_evaluation import list_entry_names
from chalknet.ir.layout import Layout
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.data.values import Floats
from chalknet.model.node import get_parameter_label
from chalknet.model.shapes import squeeze_shape

#: Arrays in storage order, by tensor id.
NamedArrays = dict[str, Floats]
_ARGUMENT_ALIASES = dict.fromkeys(("lr", "eta", "alpha", "learning_rate"), "rate")
_ARGUMENT_ALIASES |= dict.fromkeys(("target", "targets"), "y")
_ARGUMENT_ALIASES |= {"weight_decay": "decay", "params": "parameters"}


class InvalidResultError(Exception):
    """The code's return value has the wrong form. It is reported in the diagnosis, not raised."""


class Submission(NamedTuple):
    #: The ids of the tensors that it is passed. It holds the other values itself.
    argument_names: set[str]
    compute_results: Callable[[NamedArrays], NamedArrays]


@runtime_checkable
class _TorchTensor(Protocol):
    def detach(self) -> object: ...


def format_tensor_name(tensor: Tensor) -> str:
    """Return a name such as W1, dW1, b1 or new_W1, or that of a named input."""
    if not tensor.is_parameter:
        return (tensor.role is Role.INPUT and tensor.symbol) or tensor.id
    return tensor.id.replace(tensor.root.id, get_parameter_label(tensor.root))


def locate_entries(tensors: Iterable[Tensor]) -> dict[str, tuple[Tensor, tuple[int, ...]]]:
    """Return each entry's tensor and array index, by its lower-case name."""
    return {
        name.lower(): (tensor, index)
        for tensor in tensors
        for name, index in zip(list_entry_names(tensor), np.ndindex(tensor.shape), strict=True)
    }


def transpose_to_layout(array: Floats, tensor: Tensor, layout: Layout) -> Floats:
    """An array of another rank than `tensor` is returned unchanged."""
    order = layout.get_axis_order(tensor)
    return np.transpose(array, order) if array.ndim == len(order) else array


def wrap_function(
    function: Callable[..., object],
    inputs: Sequence[Tensor],
    results: Sequence[Tensor],
    computed: Mapping[str, Tensor],
    layout: Layout,
) -> Submission:
    """Arguments are matched by name. Unmatched ones get the inputs, and then the targets.

    `computed` has the tensors that a returned mapping may hold, by key.
    """
    tensors = {tensor.id: tensor for tensor in inputs}
    has_example_columns = layout.examples == "columns" and any(t.is_batched for t in inputs)
    groups = {
        "parameters": [tensor for tensor in inputs if tensor.is_parameter],
        "weights": [tensor for tensor in inputs if tensor.role is Role.WEIGHT],
        "biases": [tensor for tensor in inputs if tensor.role is Role.BIAS],
    }
    bindings = _bind_arguments(function, tensors, groups)

    def build_argument(name: str, arrays: NamedArrays) -> object:
        if name in groups:
            members = {format_tensor_name(t): build_argument(t.id, arrays) for t in groups[name]}
            return members if name == "parameters" else list(members.values())
        array = transpose_to_layout(arrays[name], tensors[name], layout).copy()
        if has_example_columns and tensors[name].is_parameter and array.ndim == 1:
            return array[:, None]
        return array if array.ndim else float(array)

    def compute_results(arrays: NamedArrays) -> NamedArrays:
        positional = [build_argument(name, arrays) for keyword, name in bindings if not keyword]
        keywords = {keyword: build_argument(name, arrays) for keyword, name in bindings if keyword}
        returned = _match_results(function(*positional, **keywords), results, computed)
        return {t.id: _to_storage_order(value, t, layout) for t, value in returned.items()}

    passed = {tensor.id for _, name in bindings for tensor in groups.get(name) or [tensors[name]]}
    return Submission(passed, compute_results)


def _bind_arguments(
    function: Callable[..., object],
    tensors: Mapping[str, Tensor],
    groups: Mapping[str, list[Tensor]],
) -> list[tuple[str, str]]:
    """Return each argument's keyword, or "" if it is positional, and its tensor id or group."""
    data_ids = [key for key, tensor in tensors.items() if tensor.role in (Role.INPUT, Role.TARGET)]
    try:
        signature = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return [("", name) for name in data_ids]
    parameters = [p for p in signature if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    # The only weight matrix or bias needs no layer number.
    aliases = {group[0].role.value: group[0].id for group in groups.values() if len(group) == 1}
    aliases = _ARGUMENT_ALIASES | aliases | {name.lower(): name for name in tensors}
    aliases |= _list_typed_names(tensors.values())
    names = [_normalize_key(parameter.name) for parameter in parameters]
    names = [aliases.get(name, name) for name in names]
    unbound = [name for name in data_ids if name not in names]
    bindings = []
    for parameter, name in zip(parameters, names, strict=True):
        if name not in tensors and not groups.get(name):
            if parameter.default is not parameter.empty:
                continue
            if not unbound or re.fullmatch(r"[wb]\d*", name):
                choices = ", ".join(map(format_tensor_name, tensors.values()))
                raise ChalknetError(
                    f"the argument {quote_value(parameter.name)} matches no tensor. Name the "
                    f"arguments from {choices}, or give it a default."
                )
            name = unbound.pop(0)
        is_positional = parameter.kind is parameter.POSITIONAL_ONLY
        bindings.append(("" if is_positional else parameter.name, name))
    if unbound and not any(parameter.kind is parameter.VAR_POSITIONAL for parameter in signature):
        name = format_tensor_name(tensors[unbound[0]])
        raise ChalknetError(f"the function has no argument for {name}. Add one.")
    return [*(("", name) for name in unbound), *bindings]


def _list_typed_names(tensors: Iterable[Tensor]) -> dict[str, str]:
    """Return tensor ids by the names that the user typed. A unique one needs no layer number."""
    typed = [tensor for tensor in tensors if tensor.symbol]
    counts = Counter(_normalize_key(tensor.symbol) for tensor in typed)
    names = {_normalize_key(t.symbol): t.id for t in typed if counts[_normalize_key(t.symbol)] == 1}
    return names | {_normalize_key(format_tensor_name(tensor)): tensor.id for tensor in typed}


def _normalize_key(key: object) -> str:
    """W_1 and w1 are the same name."""
    return re.sub(r"_(?=\d)", "", str(key).lower())


def _match_results(
    returned: object, results: Sequence[Tensor], computed: Mapping[str, Tensor]
) -> dict[Tensor, object]:
    """Return the values in `returned`, which is a mapping, a sequence or one array, by tensor."""
    if isinstance(returned, Mapping):
        tensors = {_normalize_key(key): tensor for key, tensor in computed.items()}
        for tensor in results:  # A gradient or an update may have its parameter's name.
            for each in (tensor, tensor.root):
                tensors[each.id.lower()] = tensor
                tensors[_normalize_key(format_tensor_name(each))] = tensor
        normalized = {_normalize_key(key): value for key, value in returned.items()}
        values = {tensors[name]: value for name, value in normalized.items() if name in tensors}
        if missing := [tensor for tensor in results if tensor not in values]:
            raise InvalidResultError(f"it returns no {format_tensor_name(missing[0])}")
        return values
    if len(results) == 1:
        if isinstance(returned, tuple) and len(returned) == 1:
            returned = returned[0]
        return {results[0]: returned}
    if not isinstance(returned, list | tuple) or len(returned) != len(results):
        names = ", ".join(map(format_tensor_name, results))
        raise InvalidResultError(f"it should return {names}, in that order or in a dict")
    return dict(zip(results, returned, strict=True))


def _to_storage_order(value: object, tensor: Tensor, layout: Layout) -> Floats:
    """Axes of length 1 are ignored, so a column is accepted for a vector."""
    try:
        if value is None:  # NumPy would convert it to NaN.
            raise TypeError
        array = np.asarray(value.detach() if isinstance(value, _TorchTensor) else value)
        array = array.astype(float, casting="unsafe" if array.dtype == object else "same_kind")
    except (TypeError, ValueError):
        name = format_tensor_name(tensor)
        raise InvalidResultError(f"its {name} is not an array of real numbers") from None
    order = layout.get_axis_order(tensor)
    shape = tuple(tensor.shape[index] for index in order)
    if squeeze_shape(array.shape) == squeeze_shape(shape):
        array = array.reshape(shape)
    elif array.ndim != len(shape):
        array = np.squeeze(array)
    return np.transpose(array, np.argsort(order)) if array.ndim == len(shape) > 0 else array


def is_symbolic(code: object) -> bool:
    parts = code if isinstance(code, list | tuple) and code else [code]
    return all(isinstance(part, sympy.Basic | sympy.MatrixBase) for part in parts)


def wrap_expression(
    code: object, operands: Sequence[Tensor], result: Tensor, layout: Layout, is_entry: bool
) -> Submission:
    """Symbols are named as in `.sympy`: x_1, w1_2_1, and intermediates such as z1_2."""
    entries = locate_entries(operands)
    entries |= {name.replace("_", ""): each for name, each in entries.items() if name[:2] == "x_"}
    expressions = np.array(code.tolist() if isinstance(code, sympy.MatrixBase) else code, object)
    for expression in expressions.flat:
        if not isinstance(expression, sympy.Expr):
            raise ChalknetError(
                f"{quote_value(expression)} is no expression. Give a right-hand side."
            )
        if undefined := expression.atoms(AppliedUndef):
            raise ChalknetError(f"{min(undefined, key=str).func} has no formula. Write it out.")
    symbols = {symbol for expression in expressions.flat for symbol in expression.free_symbols}
    if unknown := [name for name in map(str, symbols) if name.lower() not in entries]:
        examples = ", ".join(list_entry_names(tensor)[-1] for tensor in operands[:3])
        raise ChalknetError(
            f"the symbol {quote_value(min(unknown))} is not the network's. Use names such as "
            f"{examples}."
        )
    locations = {symbol: entries[str(symbol).lower()] for symbol in symbols}

    def compute_results(arrays: NamedArrays) -> NamedArrays:
        substitutions = {
            symbol: sympy.Float(float(arrays[tensor.id][index]), 30)
            for symbol, (tensor, index) in locations.items()
        }
        values = [float(expression.xreplace(substitutions)) for expression in expressions.flat]
        array = np.reshape(values, expressions.shape)
        return {
            result.id: array.squeeze() if is_entry else _to_storage_order(array, result, layout)
        }

    return Submission({tensor.id for tensor, _ in locations.values()}, compute_results)
