"""Expansion of a matrix form to its entries, by NumPy's own `@`, `.T` and broadcasting.

It shares no code with `vectorize`, and works by axis position rather than by index, so that the
check can compare the two.
"""

from __future__ import annotations

from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Add, Expr, Max, Min, Piecewise, S

from chalknet.ir.array_nodes import (
    ArgMax,
    CausalMaskMatrix,
    Einsum,
    Gather,
    Iota,
    Lookup,
    ReduceMax,
    Reshape,
)
from chalknet.ir.axes import AxisLength, Span, get_full_range, get_last_index
from chalknet.ir.concatenation import Concatenate, Shift
from chalknet.ir.equations import Equation
from chalknet.ir.functions import Call, VectorSum, Z
from chalknet.ir.matrices import (
    ArrayNode,
    AxisCall,
    Broadcast,
    IdentityMatrix,
    MatMul,
    OuterProduct,
    Prepend,
    ReduceSum,
    ShapeMismatchError,
    Slice,
    Transpose,
)
from chalknet.ir.nodes import UnknownNodeError, find_nodes, require_known_node
from chalknet.ir.selection import Capped, CausalMask, Snap, UnrolledArgMax, UnrolledMax
from chalknet.ir.sums import KroneckerDelta, PaddedEntry, UnrolledSum
from chalknet.ir.tensors import Entry

#: An array of scalar SymPy expressions.
ExpressionArray = NDArray[Any]

_ELEMENTWISE_NODES = (
    Call,
    KroneckerDelta,
    UnrolledSum,
    UnrolledMax,
    UnrolledArgMax,
    Snap,
    Capped,
    PaddedEntry,
    CausalMask,
)


def expand_entries(expression: Expr, span: Span = get_full_range) -> ExpressionArray:
    """Return the entries of an array expression, with one NumPy axis for each of its axes."""
    return np.asarray(_expand_node(expression, span), dtype=object)


def expand_equation(
    equation: Equation, span: Span = get_full_range
) -> tuple[ExpressionArray, ExpressionArray]:
    """Expand both sides. A right side of 0, as in an initial state, takes the left side's shape."""
    left, right = (expand_entries(side, span) for side in equation)
    return left, np.broadcast_to(right, left.shape) if equation.value == 0 else right


def _expand_node(node: Expr, span: Span) -> ExpressionArray | Expr:
    if isinstance(node, ArrayNode):
        return _expand_array_node(node, span)
    if isinstance(node, AxisLength):
        return S(get_last_index(node.axis, span))
    if isinstance(node, Entry) or not node.args:
        return node
    require_known_node(node, _ELEMENTWISE_NODES, "expansion")
    arguments, operation = node.args, node.func
    if isinstance(node, Piecewise):  # NumPy would take each (value, condition) for an array.
        arguments, operation = [part for case in node.args for part in case], _build_piecewise
    elif isinstance(node, Max | Min):  # SymPy takes milliseconds to try to order the operands.
        operation = partial(node.func, evaluate=False)
    operands = [expand_entries(argument, span) for argument in arguments]
    shapes = {operand.shape for operand in operands} - {()}
    if len(shapes) > 1:
        raise ShapeMismatchError(f"an elementwise operation has the shapes {sorted(shapes)}")
    return np.frompyfunc(operation, len(operands), 1)(*operands)


def _build_piecewise(*parts: Expr) -> Expr:
    return Piecewise(*zip(parts[::2], parts[1::2], strict=True))


def _expand_array_node(node: ArrayNode, span: Span) -> ExpressionArray | Expr:
    def expand_argument(position: int) -> ExpressionArray:
        return expand_entries(node.args[position], span)

    if isinstance(node, Slice):
        return expand_slice(node, span)
    shape = [len(span(axis)) for axis in node.axes]
    match node:
        case Transpose():
            return expand_argument(0).T
        case MatMul():
            return expand_argument(0) @ expand_argument(1)
        case OuterProduct():
            return np.outer(expand_argument(0), expand_argument(1))
        case ReduceSum():
            return expand_argument(0).sum(axis=int(node.args[1]))
        case Broadcast():
            axis = int(node.args[1])
            return np.repeat(np.expand_dims(expand_argument(0), axis), shape[axis], axis)
        case Prepend():
            return np.insert(expand_argument(0), 0, node.args[2], axis=int(node.args[1]))
        case Concatenate():
            return _concatenate_entries(node, shape, span)
        case Shift():
            return _shift_entries(expand_argument(2), node, shape, int(expand_argument(3).item()))
        case AxisCall():
            axis, formula = int(node.args[2]), node.function.formula
            return np.apply_along_axis(_apply_to_vector, axis, expand_argument(1), formula)
        case IdentityMatrix():
            return np.where(np.eye(shape[0], dtype=bool), S.One, S.Zero)
        case Iota():
            return np.array(list(map(S, span(node.axes[0]))))
        case CausalMaskMatrix():
            return np.where(np.tri(shape[0]) > 0, S.Zero, S.NegativeInfinity)
        case Einsum():
            operands = (expand_entries(operand, span) for operand in node.operands)
            return np.einsum(node.pattern.key, *operands)
        case Lookup():
            table, units = node.args[0].tensor, span(node.axes[-1])
            return np.reshape(
                [table[row, unit] for row in expand_argument(1).flat for unit in units], shape
            )
        case Reshape():
            return expand_argument(0).reshape(shape)
        case ReduceMax():
            windows = expand_argument(0).reshape(prod(shape), -1)
            return np.reshape([_build_maximum(window, node) for window in windows], shape)
        case Gather():
            return _gather_entries(expand_argument(0), node, shape)
    raise UnknownNodeError(node, "expansion")


def _concatenate_entries(node: Concatenate, shape: list[int], span: Span) -> ExpressionArray:
    blocks = []
    for operand, segment in zip(node.operands, node.axis.segments, strict=True):
        block_shape = [*shape[: node.position], len(span(segment)), *shape[node.position + 1 :]]
        block = expand_entries(operand, span)
        blocks.append(np.broadcast_to(block, block_shape) if operand == 0 else block)
    return np.concatenate(blocks, node.position)


def _shift_entries(
    source: ExpressionArray, node: Shift, shape: list[int], offset: int
) -> ExpressionArray:
    result = np.full(shape, S.Zero, dtype=object)
    source_rows, rows = (np.moveaxis(array, node.position, 0) for array in (source, result))
    first, stop = max(0, -offset), min(len(rows), len(source_rows) - offset)
    rows[first:stop] = source_rows[first + offset : stop + offset]
    return result


def _gather_entries(source: ExpressionArray, node: Gather, shape: list[int]) -> ExpressionArray:
    leading_count = len(node.leading_axes)
    flattened = source.reshape(*shape[:leading_count], -1)
    padded = np.insert(flattened, flattened.shape[-1], S.Zero, axis=-1)
    offsets = node.gather_map.build_offset_table(
        source.shape[leading_count:], shape[leading_count:]
    )
    return padded[..., offsets]


def _build_maximum(window: ExpressionArray, node: ReduceMax) -> Expr:
    offsets = np.flatnonzero([entry is not S.Zero or not node.ignores_padding for entry in window])
    if isinstance(node, ArgMax):
        return UnrolledArgMax(*window[offsets], *map(S, (offsets + 1).tolist()))
    return UnrolledMax(*window[offsets])


def expand_slice(array: Slice, span: Span) -> ExpressionArray:
    """Return the entries in printed order, with None in the rows and columns that `span` elides."""
    ranges = [span(axis) for axis in array.axes]
    result = np.empty([len(positions) for positions in ranges], dtype=object)
    subscripts = [
        S(get_last_index(subscript.axis, span)) if isinstance(subscript, AxisLength) else subscript
        for subscript in array.entry.subscripts
    ]
    for offsets, positions in zip(np.ndindex(result.shape), product(*ranges), strict=True):
        if None not in positions:
            for axis, position in zip(array.order, positions, strict=True):
                subscripts[axis] = position
            result[offsets] = array.tensor[tuple(subscripts)]
    return result


def _apply_to_vector(vector: ExpressionArray, formula: Expr) -> ExpressionArray:
    sums = {
        node: Add(*(node.args[0].xreplace({Z: value}) for value in vector))
        for node in find_nodes(formula, VectorSum)
    }
    return np.array([formula.xreplace({**sums, Z: value}) for value in vector], dtype=object)
