"""The values of a network's inputs or targets: a bare one, or a mapping by name if several."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from chalknet.errors import ChalknetError, build_unknown_name_error, error_context, format_count
from chalknet.ir.tensors import Tensor
from chalknet.model.data.frozen_mapping import FrozenMapping

T = TypeVar("T")
U = TypeVar("U")

#: A mapping is in the order of the model's tensors.
NamedValues: TypeAlias = T | Mapping[str, T]

#: The key that a mapping may use for the only input or target, whatever its name.
_DEFAULT_NAMES = {"input": "x", "target": "y"}


def list_values(values: NamedValues[T] | None) -> list[T]:
    if values is None:
        return []
    return list(values.values()) if isinstance(values, Mapping) else [values]


def map_values(function: Callable[[Any], U], values: NamedValues[Any]) -> NamedValues[U]:
    if isinstance(values, Mapping):
        return FrozenMapping({name: function(value) for name, value in values.items()})
    return function(values)


def join_values(names: Iterable[str], values: Sequence[T]) -> NamedValues[T]:
    return values[0] if len(values) == 1 else FrozenMapping(dict(zip(names, values, strict=True)))


def bind_values(tensors: Sequence[Tensor], values: NamedValues[T] | None) -> dict[str, T]:
    """Return `values` by tensor id. None gives an empty dictionary."""
    return {t.id: value for t, value in zip(tensors, list_values(values), strict=False)}


def pack_results(results: Sequence[T]) -> T | tuple[T, ...]:
    """Return the only result bare, and several as a tuple."""
    return results[0] if len(results) == 1 else tuple(results)


def unpack_results(results: Any, count: int) -> list[Any]:
    """The inverse of `pack_results`."""
    return [results] if count == 1 else list(results)


def split_values(data: object, names: Collection[str], noun: str) -> list[Any]:
    """Return a value for each of `names`, from a mapping, a sequence in order, or a bare value.

    `noun` is "input" or "target".
    """
    if not names:
        raise ChalknetError(f"the loss has no {noun}. Leave it out.")
    if isinstance(data, Mapping):
        return _select_by_name(data, names, noun)
    if len(names) == 1:
        return [data]
    count = len(data) if isinstance(data, list | tuple) else 1
    if not isinstance(data, list | tuple) or count != len(names):
        raise build_count_error(names, noun, count)
    return list(data)


def build_count_error(names: Collection[str], noun: str, count: int) -> ChalknetError:
    expected = format_count(len(names), noun)
    if len(names) == 1:
        return ChalknetError(f"the network takes {expected}, but found {count}. Give one array.")
    return ChalknetError(
        f"the network takes {expected} ({', '.join(names)}), but found {count}. "
        "Give a value for each, in that order or by name."
    )


def _select_by_name(data: Mapping[Any, Any], names: Collection[str], noun: str) -> list[Any]:
    if len(names) == 1 and list(data) == [_DEFAULT_NAMES[noun]]:
        return list(data.values())
    known = [name or _DEFAULT_NAMES[noun] for name in names]
    for name in data:
        if name not in known:
            raise build_unknown_name_error(noun, name, known)
    for name in known:
        if name not in data:
            raise ChalknetError(f"the {noun} {name} is missing. Give it as well.")
    return [data[name] for name in known]


def parse_values(
    data: object, tensors: Mapping[str, Tensor], noun: str, parse: Callable[[Any, Tensor], T]
) -> NamedValues[T]:
    """Apply `parse` to the value of each of `tensors`. Among several, an error names the tensor."""
    values = split_values(data, tensors, noun)
    if len(values) == 1:
        return parse(*values, *tensors.values())
    results = []
    for (name, tensor), value in zip(tensors.items(), values, strict=True):
        with error_context(name):
            results.append(parse(value, tensor))
    return join_values(tensors, results)
