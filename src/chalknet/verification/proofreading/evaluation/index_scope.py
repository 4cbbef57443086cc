"""The indices of a formula: their ranges, which follow from the axes that they subscript."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import TypeVar

import numpy as np

from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula, Symbol
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.evaluation.errors import (
    InapplicableReadingError,
    ShapeError,
    UnboundIndexError,
    UnsupportedError,
)
from chalknet.verification.proofreading.evaluation.values import (
    Value,
    combine_values,
    format_shape,
    gather_entries,
)

Result = TypeVar("Result")
_SLICES = (Symbol(":"), Symbol("·"), Symbol("*"))


class IndexScope(ABC):
    def __init__(self, bindings: Mapping[str, int]) -> None:
        #: The indices that have one value, in a loop.
        self.bindings = dict(bindings)
        #: The indices that are axes of values.
        self.ranges: dict[str, range] = {}
        #: The last range of each index whose sum has ended.
        self.ended_ranges: dict[str, range] = {}
        #: Every letter that the formula has in a subscript.
        self.subscript_names: set[str] = set()
        #: Whether a number selects an entry, so that the formula depends on the network's sizes.
        self.has_literal_positions = False
        #: The indices whose range a sum's limits give.
        self._limited: set[str] = set()
        #: The indices that were read before their range was known.
        self._unresolved: set[str] = set()

    @abstractmethod
    def resolve_size(self, node: Formula) -> int | None:
        """Return the integer that `node` names, unless it is an index."""

    def collect_subscript_names(self, formulas: Sequence[Formula]) -> None:
        for formula in formulas:
            for node in syntax.walk_formula(formula):
                if isinstance(node, nodes.Scripted) and node.subscript:
                    parts = syntax.walk_formula(node.subscript)
                    self.subscript_names.update(filter(None, map(syntax.get_index_name, parts)))

    def is_bound_index(self, node: Formula) -> bool:
        name = syntax.get_index_name(node)
        return name in self.bindings or (name in self.ranges and name in self.subscript_names)

    @contextmanager
    def bind_index(self, name: str, values: int | range | None) -> Iterator[None]:
        """Shadow `name`. With `values` None, the axis that it subscripts gives its range."""
        outer_binding, outer_range = self.bindings.pop(name, None), self.ranges.pop(name, None)
        was_limited, was_unresolved = name in self._limited, name in self._unresolved
        self._limited.discard(name)
        self._unresolved.discard(name)
        if isinstance(values, int):
            self.bindings[name] = values
        elif values is not None:
            self.ranges[name] = values
            self._limited.add(name)
        try:
            yield
        finally:
            self.bindings.pop(name, None)
            self.ranges.pop(name, None)
            self._limited.discard(name)
            self._unresolved.discard(name)
            self.bindings |= {} if outer_binding is None else {name: outer_binding}
            self.ranges |= {} if outer_range is None else {name: outer_range}
            self._limited |= {name} if was_limited else set()
            self._unresolved |= {name} if was_unresolved else set()

    def evaluate_with_ranges(self, evaluate: Callable[[], Result], name: str = "") -> Result:
        """Evaluate again if the index `name`, or else any, was read before its range was known."""
        result = evaluate()
        unresolved = self._unresolved & {name} if name else set(self._unresolved)
        if unknown := unresolved - self.ranges.keys():
            raise UnsupportedError(f"the range of {min(unknown)} is unknown")
        self._unresolved -= unresolved
        return evaluate() if unresolved else result

    def evaluate_position(self, node: Formula) -> Value:
        """Return the value of a subscript, such as r + u − 1."""
        name = syntax.get_index_name(node)
        if name in self.bindings:
            return Value.from_array(self.bindings[name])
        if name in self.ranges:
            return Value.from_array(self.ranges[name], (name,))
        match node:
            case nodes.Number(digits):
                return Value.from_array(float(digits))
            case nodes.Sum(terms, signs):
                total = Value.from_array(0)
                for sign, term in zip(signs, terms, strict=True):
                    function = np.add if sign == "+" else np.subtract
                    total = combine_values(function, total, self.evaluate_position(term))
                return total
            case nodes.Product(items, operators) if set(operators) <= {"", "·", "×"}:
                factors = map(self.evaluate_position, items)
                return reduce(lambda a, b: combine_values(np.multiply, a, b), factors)
            case nodes.Fraction(numerator, denominator):
                operands = self.evaluate_position(numerator), self.evaluate_position(denominator)
                return combine_values(np.divide, *operands)
            case nodes.Bracketed("(" | "[" | "⟨", body):
                return self.evaluate_position(body)
        if (size := self.resolve_size(node)) is not None:
            return Value.from_array(size)
        if not name:
            raise UnsupportedError(f"the index {syntax.format_node(node)} is unknown")
        self._unresolved.add(name)
        return Value.from_array([1], (name,))

    def evaluate_integer(self, node: Formula) -> int:
        """Return a limit or a layer number. Raises `UnboundIndexError` if it has a free index."""
        unresolved = set(self._unresolved)
        value = self.evaluate_position(node)
        self._unresolved = unresolved
        if value.indices:
            raise UnboundIndexError(value.indices[0], self.ranges.get(value.indices[0], ()))
        number = float(value.array)
        if not number.is_integer() or abs(number) > 1e9:
            raise UnsupportedError(f"{syntax.format_node(node)} is not a usable integer")
        return int(number)

    def locate_subscript(self, subscript: Formula, axis: range) -> Value | None:
        """Return the zero-based positions on `axis` that `subscript` selects, or None for all."""
        if subscript in _SLICES:
            return None
        name = syntax.get_index_name(subscript)
        is_index = name and name not in self.bindings
        if is_index and (name in self.ranges or self.resolve_size(subscript) is None):
            known = self.ranges.setdefault(name, axis)
            if known.start < axis.start and name in self._limited:
                raise UnsupportedError(f"{name} starts at {known.start}, not at {axis.start}")
            if known.stop > axis.stop or (known.stop < axis.stop and name not in self._limited):
                raise ShapeError(
                    f"the index {name} runs to both {known.stop - 1} and {axis.stop - 1}"
                )
        position = self.evaluate_position(subscript)
        if name in self.bindings and self.bindings[name] not in axis:
            raise InapplicableReadingError(f"{name} = {self.bindings[name]} is out of range")
        if isinstance(subscript, nodes.Number):
            self.has_literal_positions = True
            if float(position.array) not in axis:
                raise InapplicableReadingError(
                    f"the subscript {subscript.digits} is outside {axis.start} to {axis.stop - 1}"
                )
        return position.map_array(lambda array: array - axis.start)

    def select_entries(
        self, value: Value, subscripts: Sequence[Formula], firsts: Sequence[int] = ()
    ) -> Value:
        """Apply `subscripts`. `firsts` gives the number of each axis's first entry, by default 1.

        One subscript selects an entry of a vector, and a row or a column of a matrix.
        """
        if not subscripts:
            return value
        axes = list(zip(value.shape, firsts or [1] * len(value.shape), strict=True))
        if value.is_vector and len(subscripts) == 1 and not self._has_two_digits(value, subscripts):
            axes = [max(axes, key=lambda axis: (axis[0], -axis[1]))]
            value = value.with_shape((-1,))
        subscripts = syntax.split_digits(subscripts, len(axes))
        if len(subscripts) > len(axes):
            count = len(subscripts)
            raise InapplicableReadingError(f"a {format_shape(value.shape)} has {count} subscripts")
        if len(axes) == 2 and len(subscripts) == 1:
            raise UnsupportedError("one subscript of a matrix may be a row or a column")
        positions = [
            self.locate_subscript(subscript, range(first, first + size))
            for subscript, (size, first) in zip(subscripts, axes, strict=False)
        ]
        selected = gather_entries(value, positions)
        if len(selected.shape) == 1:
            return selected.with_shape((-1, 1) if positions[0] is None else (1, -1))
        return selected

    @staticmethod
    def _has_two_digits(vector: Value, subscripts: Sequence[Formula]) -> bool:
        """Whether the subscript is too large for `vector`, so that 12 is a row and a column."""
        (subscript,) = subscripts
        is_number = isinstance(subscript, nodes.Number) and len(subscript.digits) == 2
        return is_number and float(syntax.format_node(subscript)) > max(vector.shape)
