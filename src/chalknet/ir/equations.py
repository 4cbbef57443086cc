"""Equations, and queries on sequences of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from string import ascii_letters
from typing import NamedTuple

from sympy import Expr

from chalknet.ir.array_nodes import GatherMap
from chalknet.ir.axes import Axis, AxisLength, Index, Span, get_full_range
from chalknet.ir.matrices import Slice
from chalknet.ir.nodes import Payload, find_nodes, rewrite_bottom_up
from chalknet.ir.subscripts import FlatIndex, collect_indices
from chalknet.ir.sums import substitute_indices
from chalknet.ir.tensors import Entry, Tensor


class Equation(NamedTuple):
    """target = value. The target is an `Entry`, or in a matrix form a `Slice`."""

    target: Expr
    value: Expr

    @property
    def tensor(self) -> Tensor:
        """The tensor that the equation defines."""
        tensor: Tensor = self.target.tensor
        return tensor

    @property
    def indices(self) -> tuple[Index, ...]:
        """The free indices of the target."""
        entry = self.target.entry if isinstance(self.target, Slice) else self.target
        return collect_indices(entry.subscripts)

    @property
    def operands(self) -> list[Tensor]:
        """The tensors that the value reads, in order of first occurrence."""
        return list(_find_operands(self.value))

    def bind_indices(self, entry: Entry, span: Span = get_full_range) -> dict[Expr, Expr]:
        """Return the index values for which the target is `entry`."""
        bindings: dict[Expr, Expr] = {}
        for index, value in zip(self.target.subscripts, entry.subscripts, strict=True):
            if isinstance(index, FlatIndex):
                bindings |= zip(index.parts, index.unravel_index(int(value), span), strict=True)
            else:
                bindings[index] = value
        return bindings

    def get_value_at(self, entry: Entry) -> Expr:
        """Return the right-hand side for another entry of the target."""
        return substitute_indices(self.value, self.bind_indices(entry))

    def substitute_into(self, expression: Expr) -> Expr:
        """Return `expression` with each entry of the target replaced by its right-hand side."""

        def replace_target(node: Expr) -> Expr | None:
            is_target = isinstance(node, Entry) and node.tensor == self.tensor
            return self.get_value_at(node) if is_target else None

        return rewrite_bottom_up(expression, replace_target)


Equations = tuple[Equation, ...]


@lru_cache(maxsize=1 << 12)
def _find_operands(value: Expr) -> tuple[Tensor, ...]:
    return tuple(dict.fromkeys(entry.tensor for entry in find_nodes(value, Entry)))


def get_free_tensors(equations: Iterable[Equation]) -> list[Tensor]:
    """Return the tensors that are read but not defined: inputs, targets, parameters, constants."""
    equations = list(equations)
    defined_ids = {equation.tensor.id for equation in equations}
    operands = (operand for equation in equations for operand in equation.operands)
    return list({tensor.id: tensor for tensor in operands if tensor.id not in defined_ids}.values())


def collect_axes(equations: Iterable[Equation]) -> dict[str, Axis]:
    """Return every axis by name, counted from 1."""
    axes: dict[str, Axis] = {}
    for equation in equations:
        axes |= {axis.name: axis for axis in _list_axes(equation) if axis.name not in axes}
    return {name: replace(axis, first=1) for name, axis in axes.items()}


@lru_cache(maxsize=1 << 12)
def _list_axes(equation: Equation) -> tuple[Axis, ...]:
    axes = [axis for tensor in (equation.tensor, *equation.operands) for axis in tensor.axes]
    # A pooling window is the axis of an index, but of no tensor.
    axes += (index.axis for side in equation[::-1] for index in find_nodes(side, Index))
    for payload in find_nodes(equation.value, Payload):
        axes += _list_payload_axes(payload.value)
    axes += (length.axis for length in find_nodes(equation.value, AxisLength))
    return tuple(axes)


def _list_payload_axes(value: object) -> Iterator[Axis]:
    if isinstance(value, Axis):
        yield from (value, *value.parts)
    elif isinstance(value, Tensor | GatherMap):
        yield from value.axes


def eliminate_dead_code(equations: Equations, result_ids: Iterable[str]) -> Equations:
    """Return the equations that the tensors with `result_ids` depend on."""
    definitions = {equation.tensor.id: equation for equation in equations}
    live_ids: set[str] = set()
    pending = list(result_ids)
    while pending:
        tensor_id = pending.pop()
        if tensor_id in definitions and tensor_id not in live_ids:
            live_ids.add(tensor_id)
            pending += (operand.id for operand in definitions[tensor_id].operands)
    return tuple(equation for equation in equations if equation.tensor.id in live_ids)


def assign_index_letters(
    expressions: Iterable[Expr], taken: Iterable[str] = ()
) -> dict[Index, str]:
    """Return a distinct letter for each index in `expressions`, none of which is in `taken`."""
    letters: dict[Index, str] = {}
    used = set(taken)
    for expression in expressions:
        for index in find_nodes(expression, Index):
            if index not in letters:
                candidates = index.name[0] + "kpqvucdfglo" + ascii_letters
                letters[index] = next(letter for letter in candidates if letter not in used)
                used.add(letters[index])
    return letters
