"""The key `tied`: groups of single parameters that are one array, as an importer finds them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from chalknet.errors import ChalknetError, build_unknown_name_error, quote_value
from chalknet.ir.tensors import Tensor
from chalknet.model.node import Node, count_elements, get_parameter_label, rebind_slot
from chalknet.model.text_fields import parse_names

TiedGroups = tuple[tuple[str, ...], ...]


def parse_tied_groups(value: object) -> TiedGroups:
    if not isinstance(value, list | tuple):
        raise ChalknetError(f'tied is {quote_value(value)}. Give groups: [["W2", "W3"]].')
    return tuple(parse_names(group, "tied") for group in value)


def bind_tied_groups(nodes: Sequence[Node], groups: TiedGroups) -> tuple[Node, ...]:
    """Bind the parameters of each group to its earliest one.

    One with other axes or values, such as a transpose, stays a parameter of its own.
    """
    bindings = [(node, binding) for node in nodes for binding in node.parameter_bindings]
    parameters = {get_parameter_label(p): p for _, (_, p) in bindings if p.is_parameter}
    values = {p: node.layer.get_values(slot) for node, (slot, p) in reversed(bindings)}
    _validate_groups(groups, parameters)
    shared: dict[Tensor, Tensor] = {}
    for group in groups:
        first, *others = (parameter for label, parameter in parameters.items() if label in group)
        for other in others:
            has_equal_values = values[other] is None or values[other] == values[first]
            if _describe_axes(other) == _describe_axes(first) and has_equal_values:
                shared[other] = first
    bound = []
    for node in nodes:
        for slot, parameter in node.parameter_bindings:
            if parameter in shared:
                node = rebind_slot(node, str(slot), shared[parameter])
        bound.append(node)
    return tuple(bound)


def _describe_axes(parameter: Tensor) -> list[tuple[object, ...]]:
    """An embedding's rows count from 0, so its table can't replace a dense layer's weights."""
    return [(axis.kind, axis.first, axis.size) for axis in parameter.axes]


def _validate_groups(groups: TiedGroups, parameters: Mapping[str, Tensor]) -> None:
    for label in parse_names([label for group in groups for label in group], "tied"):
        if label not in parameters:
            raise build_unknown_name_error("tied parameter", label, parameters)
    for group in groups:
        if len(group) < 2 or len({count_elements(parameters[label]) for label in group}) > 1:
            raise ChalknetError(
                f"tied has the group {quote_value(list(group))}. "
                "Give two or more parameters of the same size."
            )


def select_remaining_labels(groups: TiedGroups, parameters: Sequence[Tensor]) -> TiedGroups:
    """Return each group without the labels that `bind_tied_groups` has replaced."""
    labels = set(map(get_parameter_label, parameters))
    return tuple(tuple(label for label in group if label in labels) for group in groups)
