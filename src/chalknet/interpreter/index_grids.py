"""Index equations in floats, with each index as an axis of a NumPy array. Nothing is unrolled."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, Symbol

from chalknet.interpreter.array_compilation import ArrayCompiler, ArrayFunction, compile_activation
from chalknet.ir.axes import Axis, AxisLength, Index
from chalknet.ir.equations import Equation
from chalknet.ir.functions import Call, Function, VectorCall
from chalknet.ir.selection import CausalMask, IndexArgMax, IndexMax
from chalknet.ir.subscripts import FlatIndex, ShiftedIndex
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Entry, Tensor

FloatArray: TypeAlias = NDArray[np.float64]
#: Each index's positions, along an axis of its own. An inner index has an earlier axis.
Grids: TypeAlias = Mapping[Expr, FloatArray]


def gather_entries(
    array: FloatArray, offsets: Sequence[FloatArray], padding: float = 0
) -> FloatArray:
    """Index the leading axes of `array`. An out-of-range or fractional offset gives `padding`."""
    is_valid: Any = True
    positions = []
    for offset, size in zip(offsets, array.shape, strict=False):
        position = np.rint(offset)
        in_range = (abs(position - offset) < 1e-9) & (position >= 0) & (position < size)
        positions.append(np.where(in_range, position, 0).astype(int))
        is_valid = is_valid & in_range
    entries: FloatArray = array[tuple(positions)]
    if np.all(is_valid):
        return entries
    trailing = (1,) * (array.ndim - len(offsets))
    return np.where(np.reshape(is_valid, np.shape(is_valid) + trailing), entries, padding)


def evaluate_activation(function: Function, z: FloatArray) -> FloatArray:
    """Apply an elementwise function. One that is only a letter gets an arbitrary smooth formula."""
    if function.formula is not None:
        return np.asarray(compile_activation(function.formula)(z))
    if function.antiderivative:
        return 1 + np.cos(z) / 2
    return z + np.sin(z) / 2


class GridEvaluator(ArrayCompiler):
    def __init__(
        self, get_array: Callable[[Tensor], FloatArray], get_size: Callable[[Any], int]
    ) -> None:
        """`get_size` returns the last position of an axis, or the value of a symbolic size."""
        self._get_array = get_array
        self._get_size = get_size

    def evaluate_equation(
        self, equation: Equation, result: FloatArray, step: tuple[Index, int] | None = None
    ) -> None:
        """Store the target's entries in `result`: all of them, or those of one `step`."""
        grids: Grids = {step[0]: np.array(float(step[1]))} if step else {}
        grids = self._bind_indices(grids, [i for i in equation.indices if i not in grids])
        *offsets, value = np.broadcast_arrays(
            *self._compute_offsets(equation.target, grids), self._evaluate(equation.value, grids)
        )
        result[tuple(np.rint(offset).astype(int) for offset in offsets)] = value

    def _evaluate(self, node: Expr, grids: Grids) -> FloatArray:
        return np.asarray(self.evaluate_expression(node, self._compile_variable)(grids))

    def _bind_indices(self, grids: Grids, indices: Sequence[Index]) -> Grids:
        bound = dict(grids)
        for index in reversed(indices):
            rank = max((grid.ndim for grid in bound.values()), default=0)
            positions = np.arange(float(index.axis.first), self._get_size(index.axis) + 1)
            bound[index] = positions.reshape((-1,) + (1,) * rank)
        return bound

    def _compute_offsets(self, entry: Entry, grids: Grids) -> list[FloatArray]:
        pairs = zip(entry.subscripts, entry.tensor.axes, strict=True)
        return [self._evaluate(subscript, grids) - axis.first for subscript, axis in pairs]

    def _read_entry(self, entry: Entry, grids: Grids, padding: float = 0) -> FloatArray:
        array = self._get_array(entry.tensor)
        return gather_entries(array, self._compute_offsets(entry, grids), padding)

    def _compile_variable(self, node: Expr) -> ArrayFunction:
        if isinstance(node, Entry):
            return lambda grids: self._read_entry(node, grids)
        if isinstance(node, Index):
            return lambda grids: grids[node]
        assert isinstance(node, Symbol)
        size = np.float64(self._get_size(node.axis if isinstance(node, AxisLength) else node))
        return lambda grids: size

    def evaluate_expression(
        self, node: Expr, lookup: Callable[[Expr], ArrayFunction]
    ) -> ArrayFunction:
        match node:
            case IndexSum() | IndexMax():
                return lambda grids: self._reduce(node, grids)
            case VectorCall():
                return self.evaluate_expression(node.inline_formula(), lookup)
            case Call():
                return lambda g: evaluate_activation(node.function, self._evaluate(node.args[1], g))
            case ShiftedIndex():
                return self.evaluate_expression(node.index + node.offset, lookup)
            case FlatIndex():
                return self.evaluate_expression(node.to_affine(self._get_range), lookup)
            case CausalMask():
                step, other = (self.evaluate_expression(index, lookup) for index in node.args)
                return lambda grids: np.where(other(grids) > step(grids), -np.inf, 0)
        return super().evaluate_expression(node, lookup)

    def _get_range(self, axis: Axis) -> range:
        return range(axis.first, self._get_size(axis) + 1)

    def _reduce(self, node: IndexSum | IndexMax, grids: Grids) -> FloatArray:
        indices = node.bound_indices
        inner = self._bind_indices(grids, indices)
        if isinstance(node, IndexMax) and node.ignores_padding and isinstance(node.body, Entry):
            body = self._read_entry(node.body, inner, -np.inf)
        else:
            body = self._evaluate(node.body, inner)
        terms = np.broadcast_arrays(body, *(inner[index] for index in indices))[0]
        terms = terms.reshape((-1, *terms.shape[len(indices) :]))
        if isinstance(node, IndexArgMax):
            return np.asarray(terms.argmax(axis=0) + 1.0)
        return np.asarray(terms.max(axis=0) if isinstance(node, IndexMax) else terms.sum(axis=0))
