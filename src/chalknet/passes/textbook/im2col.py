"""A convolution as one matrix product, z = left · right + b: by im2col, or a Toeplitz matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from sympy import Expr, S

from chalknet.ir.axes import Index, Span
from chalknet.ir.equations import Equation
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry
from chalknet.passes.expand import ExpressionArray
from chalknet.passes.unroll import unroll_expression

#: Index values for one row or column of a matrix. None stands for an elided range.
_Line = dict[Index, int] | None
#: Selects the rows or columns to print.
IndexSelector = Callable[[Sequence[_Line]], Sequence[_Line]]


class ConvolutionProduct(NamedTuple):
    z: ExpressionArray
    left: ExpressionArray
    right: ExpressionArray
    bias: ExpressionArray


def _split_operands(equation: Equation) -> tuple[Entry, Entry, Expr]:
    """Return the kernel's entry, the input's entry, and the bias or 0."""
    entries = {entry.tensor.role: entry for entry in find_nodes(equation.value, Entry)}
    w, b = entries.pop(Role.WEIGHT), entries.pop(Role.BIAS, S.Zero)
    (x,) = entries.values()
    return w, x, b


class _IndexGrid(Sequence[dict[Index, int]]):
    """Every combination of values of some indices, in row-major order, computed lazily."""

    def __init__(self, indices: Sequence[Index], span: Span) -> None:
        self.indices = indices
        self.shape = [span(index.axis)[-1] for index in indices]

    def __len__(self) -> int:
        return int(np.prod(self.shape))

    def __getitem__(self, flat_offset: Any) -> Any:
        if flat_offset >= len(self):
            raise IndexError(flat_offset)
        offsets = np.unravel_index(flat_offset % len(self), self.shape)
        return {index: int(n) + 1 for index, n in zip(self.indices, offsets, strict=True)}


def _build_matrix(
    entry: Expr, span: Span, rows: Sequence[_Line], columns: Sequence[_Line] = ({},)
) -> ExpressionArray:
    matrix = np.empty((len(rows), len(columns)), dtype=object)
    for (i, row), (j, column) in product(enumerate(rows), enumerate(columns)):
        if row is not None and column is not None:
            matrix[i, j] = unroll_expression(entry, {**row, **column}, span)
    return matrix


def lower_to_im2col(
    equation: Equation, span: Span, select: IndexSelector = list
) -> ConvolutionProduct:
    """Each filter is a row of `left`, and each window's entries are a column of `right`."""
    w, x, b = _split_operands(equation)
    filters = select(_IndexGrid(equation.indices[:1], span))
    kernel_positions = select(_IndexGrid(w.subscripts[1:], span))
    output_positions = select(_IndexGrid(equation.indices[1:], span))
    return ConvolutionProduct(
        _build_matrix(equation.target, span, filters, output_positions),
        _build_matrix(w, span, filters, kernel_positions),
        _build_matrix(x, span, kernel_positions, output_positions),
        _build_matrix(b, span, filters),
    )


def lower_to_toeplitz(
    equation: Equation, span: Span, select: IndexSelector = list
) -> ConvolutionProduct:
    """A dense layer on the flattened input, whose rows repeat the kernel and are 0 elsewhere."""
    w, x, b = _split_operands(equation)
    input_entry = x.tensor.get_generic_entry()
    outputs = select(_IndexGrid(equation.indices, span))
    inputs = _build_matrix(input_entry, span, select(_IndexGrid(input_entry.subscripts, span)))
    kernel_positions = list(_IndexGrid(w.subscripts[1:], span))
    toeplitz = np.empty((len(outputs), len(inputs)), dtype=object)
    for row, output in zip(toeplitz, outputs, strict=True):
        if output is not None:
            window = (output | position for position in kernel_positions)
            weights = {unroll_expression(x, v, span): unroll_expression(w, v, span) for v in window}
            row[:] = [
                None if entry is None else weights.get(entry, S.Zero) for entry in inputs[:, 0]
            ]
    z = _build_matrix(equation.target, span, outputs)
    return ConvolutionProduct(z, toeplitz, inputs, _build_matrix(b, span, outputs))
