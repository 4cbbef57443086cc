"""The values of a display's symbols: tensors by their names, and derivatives of one by another."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chalknet.interpreter.index_grids import FloatArray
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula, Symbol
from chalknet.passes.batch import is_batch_invariant
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.evaluation.errors import UnsupportedError
from chalknet.verification.proofreading.evaluation.evaluator import Evaluator
from chalknet.verification.proofreading.evaluation.values import Value, gather_entries
from chalknet.verification.readback.instances import BatchValues, Instance, TensorValues
from chalknet.verification.readback.names import (
    DisplayLegend,
    TensorName,
    match_name,
    split_indices,
)

#: Accents that no LaTeX has, which stand for a derived tensor.
ROLES_BY_ACCENT = {"d": Role.GRADIENT, "new": Role.UPDATED}
#: The start of the key of each ambiguity that is the notation's own.
CHOICE_KEY = "notation"
_COLON = Symbol(":")


class Occurrence(NamedTuple):
    name: TensorName
    #: The subscript of each axis that has one.
    subscripts: dict[int, Formula]
    #: What follows the name: a transpose or an exponent.
    superscript: Formula | None = None


def _is_range(subscript: Formula) -> bool:
    return subscript == _COLON or _COLON in getattr(subscript, "items", ())


def _match_tensor(name: TensorName, node: Formula, legend: DisplayLegend) -> Occurrence | None:
    match = match_name(name.name, node)
    if match is None or (match.example is not None) != (name.example_script == "superscript"):
        return None
    axes = name.subscript_axes
    if any(map(_is_range, match.subscripts)):
        order = legend.layout.get_axis_order(name.tensor)
        axes = tuple(axis for axis in order if axis in (*axes, *name.array_axes))
    if name.example_script == "subscript":
        axes = (*axes, 0)
    indices = split_indices(match.subscripts, len(axes) + name.has_zero_suffix)
    if indices is None or (name.has_zero_suffix and indices[-1] != nodes.Number("0")):
        return None
    subscripts = dict(zip(axes, indices, strict=False))
    if any(_is_range(index) != (axis in name.array_axes) for axis, index in subscripts.items()):
        return None
    return Occurrence(name, subscripts | ({0: match.example} if match.example else {}))


def _read_numbered_entry(array: FloatArray, occurrence: Occurrence) -> Value | None:
    """The common case, in a fraction of the time: every subscript is a numeral, and in range."""
    offsets = []
    for number, axis in enumerate(occurrence.name.tensor.axes):
        subscript = occurrence.subscripts.get(number)
        if not isinstance(subscript, nodes.Number) or not subscript.digits.isdigit():
            return None
        offsets.append(int(subscript.digits) - axis.first)
        if not 0 <= offsets[-1] < array.shape[number]:
            return None
    return Value(np.asarray(array[tuple(offsets)]))


class TensorReader:
    def __init__(self, legend: DisplayLegend, values: TensorValues, evaluator: Evaluator) -> None:
        self._legend = legend
        self._values = values
        self._evaluator = evaluator
        #: Whether a value comes from finite differences, and so has fewer digits.
        self.has_differences = False

    def _list_occurrences(self, node: Formula) -> Iterator[Occurrence]:
        symbol = node.base if isinstance(node, nodes.Scripted) else node
        for name in self._legend.names_by_letter.get(getattr(symbol, "name", ""), ()):
            if occurrence := _match_tensor(name, node, self._legend):
                yield occurrence

    def find_occurrence(self, node: Formula) -> Occurrence | None:
        """A name may be that of two tensors, as x is with and without an absorbed bias's 1."""
        found = list(self._list_occurrences(node))
        if not found and isinstance(node, nodes.Scripted) and node.superscript:
            bare = self._list_occurrences(nodes.Scripted(node.base, node.subscript))
            found = [occurrence._replace(superscript=node.superscript) for occurrence in bare]
        found = [occurrence for occurrence in found if occurrence.name.has_zero_suffix] or found
        if not found:
            return None
        if isinstance(node, nodes.Scripted) and isinstance(node.subscript, nodes.Product):
            # w_{i1} is an entry, not row i · 1.
            count = max(len(occurrence.subscripts) for occurrence in found)
            found = [occurrence for occurrence in found if len(occurrence.subscripts) == count]
        return self._evaluator.reading.choose_option((CHOICE_KEY, node.span, node), found)

    def read_tensor(self, node: Formula, role: Role | None = None) -> Value | None:
        """Return the value of the tensor that `node` names, or of its gradient or update."""
        occurrence = self.find_occurrence(node)
        if occurrence is None:
            return None
        tensor = occurrence.name.tensor
        if role and tensor.role is not role:
            single = replace(tensor, axes=tensor.axes[1:]) if tensor.is_batched else tensor
            tensor = replace(single.derive_tensor(role), axes=tensor.axes)
        value = self.orient_vector(self._select(self._get_array(tensor), [occurrence]), occurrence)
        if occurrence.superscript is None:
            return value
        return self._evaluator.apply_superscripts(value, syntax.list_items(occurrence.superscript))

    def find_in_range(self, node: Formula) -> Value:
        """Return 1 where the subscripts of the entry `node` are in range, and 0 elsewhere."""
        occurrence = self.find_occurrence(node)
        if occurrence is None:
            raise UnsupportedError("a pooling's operand is not an entry")
        return self._select(np.ones_like(self._get_array(occurrence.name.tensor)), [occurrence])

    def _get_array(self, tensor: Tensor) -> FloatArray:
        values = self._values
        is_mean = tensor.role in (Role.GRADIENT, Role.UPDATED, Role.COST)
        if is_mean and isinstance(values, Instance) and is_batch_invariant(tensor):
            # dW may be the gradient of one example, or in a display on a batch that of its cost.
            axis = self._legend.batch_axis
            if axis and self._evaluator.reading.choose_option((CHOICE_KEY, "mean"), (True, False)):
                values = BatchValues(values, values.sizes.get_size(axis))
        return values.get_array(tensor)

    def _select(self, array: FloatArray, occurrences: Sequence[Occurrence]) -> Value:
        """`array` has the axes of all `occurrences`. The result has their array axes, in order."""
        if len(occurrences) == 1 and (entry := _read_numbered_entry(array, occurrences[0])):
            return entry
        positions: list[Value | None] = []
        printed_order: list[int] = []
        for name, subscripts, _ in occurrences:
            printed_order += (len(positions) + axis for axis in name.array_axes)
            for number, axis in enumerate(name.tensor.axes):
                span = range(axis.first, axis.first + array.shape[len(positions)])
                subscript = subscripts.get(number)
                if number in name.array_axes:
                    window = self._evaluate_range(subscript or _COLON, axis.first)
                    array = array[(*[slice(None)] * len(positions), window)]
                    positions.append(None)
                elif subscript is None:
                    positions.append(Value.from_array(0))
                else:
                    positions.append(self._evaluator.locate_subscript(subscript, span))
        selected = gather_entries(Value(array), positions)
        return selected.permute_axes([sorted(printed_order).index(a) for a in printed_order])

    def _evaluate_range(self, subscript: Formula, first: int) -> slice:
        """A range such as 4:5 or 1: includes both ends."""
        items = syntax.list_items(subscript)
        colon = items.index(_COLON)
        start, end = (
            self._evaluator.evaluate_integer(syntax.join_factors(part)) - first if part else None
            for part in (items[:colon], items[colon + 1 :])
        )
        return slice(start, None if end is None else end + 1)

    def orient_vector(self, value: Value, occurrence: Occurrence | None = None) -> Value:
        """A vector of one value for each example runs along a batch's example axis."""
        if len(value.shape) != 1:
            return value
        layout = self._legend.layout
        is_row = layout.vectors == "rows"
        if occurrence and occurrence.name.tensor.is_batched and occurrence.name.array_axes == (0,):
            is_row = layout.examples == "columns"
        return value.with_shape((1, -1) if is_row else (-1, 1))

    def read_derivative(self, numerator: Formula, variables: Sequence[Formula]) -> Value:
        head = syntax.split_scripts(numerator).base
        objectives = [
            tensor
            for name, tensor in self._legend.objectives.items()
            if isinstance(head, Symbol) and (head.name, head.accents) == name[:2]
        ]
        occurrences = [self.find_occurrence(variable) for variable in variables]
        found = [o for o in occurrences if o and not o.superscript]
        if len(found) < len(variables):
            raise UnsupportedError("the variable of a derivative is unknown")
        if objectives and len(found) == 1:
            objective = self._evaluator.reading.choose_option((CHOICE_KEY, "loss"), objectives)
            has_decay = self._legend.has_weight_decay and found[0].name.tensor.is_parameter
            if objective.role is Role.COST or not has_decay:
                gradient = self.read_tensor(variables[0], Role.GRADIENT)
                assert gradient is not None
                return gradient
            return self._differentiate(
                [Occurrence(TensorName(found[0].name.name, objective), {}), *found]
            )
        output = self.find_occurrence(numerator)
        if output is None or output.superscript:
            raise UnsupportedError("the numerator of a derivative is unknown")
        return self._differentiate([output, *found])

    def _differentiate(self, occurrences: Sequence[Occurrence]) -> Value:
        """Perturb only the entries of the variables that their subscripts select."""
        instance = self._values.get_instance()
        output, *variables = (occurrence.name.tensor for occurrence in occurrences)
        selections = []
        for variable, occurrence in zip(variables, occurrences[1:], strict=True):
            shape = instance.get_array(variable).shape
            offsets = np.arange(float(math.prod(shape))).reshape(shape)
            selected = self._select(offsets, [occurrence]).array
            selections.append((variable, np.unique(selected).astype(int).tolist()))
        # The chain rule has derivatives through one equation, and a Jacobian those through all.
        is_local = self._evaluator.reading.choose_option((CHOICE_KEY, "local"), (True, False))
        self.has_differences = True
        value = self._select(instance.differentiate(output, selections, is_local), occurrences)
        if len(value.shape) > 2:
            raise UnsupportedError("a derivative has more than two axes")
        return self.orient_vector(value)


def split_role_accent(node: Formula) -> tuple[Formula, Role | None]:
    """Undo `add_accent` for one of `ROLES_BY_ACCENT`."""
    symbol = node.base if isinstance(node, nodes.Scripted) else node
    if not isinstance(symbol, Symbol) or not set(symbol.accents[-1:]) & ROLES_BY_ACCENT.keys():
        return node, None
    bare = replace(symbol, accents=symbol.accents[:-1])
    role = ROLES_BY_ACCENT[symbol.accents[-1]]
    return (replace(node, base=bare) if isinstance(node, nodes.Scripted) else bare), role
