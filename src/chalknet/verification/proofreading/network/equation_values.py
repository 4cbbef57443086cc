"""The forward equations on arrays with named axes. No pass and no generated code takes part."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
from sympy import Expr, Piecewise

from chalknet.interpreter.array_compilation import ArrayCompiler, ArrayFunction, compile_activation
from chalknet.interpreter.scalar_interpreter import OPERATIONS
from chalknet.ir.axes import Axis, AxisLength, Index
from chalknet.ir.equations import Equation
from chalknet.ir.functions import Call, VectorCall
from chalknet.ir.selection import CausalMask, IndexArgMax, IndexMax
from chalknet.ir.subscripts import FlatIndex, ShiftedIndex
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Entry
from chalknet.verification.proofreading.evaluation.errors import UnsupportedError
from chalknet.verification.proofreading.evaluation.values import (
    Value,
    combine_values,
    gather_entries,
)


def _get_index_name(index: Index) -> str:
    return f"{index.name}:{index.axis.name}"


class EquationEvaluator:
    def __init__(
        self, read_tensor: Callable[[str], Value], get_size: Callable[[Axis], int]
    ) -> None:
        """`read_tensor` takes an id, and returns a value with the tensor's axes as its shape."""
        self._read_tensor = read_tensor
        self._get_size = get_size

    def evaluate_equation(self, equation: Equation) -> Value:
        """Return the whole tensor that `equation` defines."""
        value = self._evaluate(equation.value)
        indices = equation.indices
        for index in reversed(indices):
            value = value.move_index_to_shape(_get_index_name(index))
        index_sizes = value.array.shape[: len(value.indices)]
        sizes = tuple(self._get_size(index.axis) for index in indices)
        value = value.map_array(lambda array: np.broadcast_to(array, index_sizes + sizes))
        return value.with_shape([self._get_size(axis) for axis in equation.tensor.axes])

    def _evaluate(self, node: Expr) -> Value:
        match node:
            case Entry():
                return self._read_entry(node)
            case Index():
                positions = np.arange(self._get_size(node.axis)) + node.axis.first
                return Value.from_array(positions, (_get_index_name(node),))
            case AxisLength():
                return Value.from_array(self._get_size(node.axis))
            case ShiftedIndex():
                return self._evaluate(node.index + node.offset)
            case FlatIndex():
                return self._evaluate(node.to_affine())
            case IndexSum():
                return self._reduce(self._evaluate(node.body), node.index, np.sum)
            case IndexMax() if not isinstance(node, IndexArgMax):
                is_padded = node.ignores_padding and isinstance(node.body, Entry)
                body = self._read_entry(node.body, -math.inf) if is_padded else None
                value = body or self._evaluate(node.body)
                return reduce(lambda v, index: self._reduce(v, index, np.max), node.indices, value)
            case Call() if not node.function.stops_gradient:
                activation = compile_activation(node.function.formula)
                return self._evaluate(node.argument).map_array(activation)
            case VectorCall():
                return self._evaluate(node.inline_formula())
            case CausalMask():
                steps = map(self._evaluate, node.args)
                return combine_values(lambda t, u: np.where(u > t, -np.inf, 0), *steps)
            case Piecewise():
                result = Value.from_array(np.nan)
                for branch, condition in reversed(node.args):
                    operands = self._evaluate(condition), self._evaluate(branch), result
                    result = combine_values(np.where, *operands)
                return result
        compiler = ArrayCompiler()
        if operation := OPERATIONS.get(type(node)):
            readers = [_build_reader(position) for position in range(len(node.args))]
            function = compiler.apply_operation(operation, readers, node)
            return combine_values(lambda *arrays: function(arrays), *map(self._evaluate, node.args))
        if node.is_Atom and not node.free_symbols:
            return Value.from_array(compiler.convert_constant(node)(None))
        raise UnsupportedError(f"the network's operation {type(node).__name__} is not supported")

    def _read_entry(self, entry: Entry, padding: float = 0) -> Value:
        tensor = self._read_tensor(entry.tensor.id)
        subscripts = entry.subscripts
        if all(isinstance(s, Index) for s in subscripts) and len(set(subscripts)) == len(
            subscripts
        ):
            sizes = tuple(self._get_size(index.axis) for index in subscripts)
            if sizes == tensor.shape:
                return Value(tensor.array, (*tensor.indices, *map(_get_index_name, subscripts)))
        positions = [
            combine_values(np.subtract, self._evaluate(subscript), Value.from_array(axis.first))
            for subscript, axis in zip(subscripts, entry.tensor.axes, strict=True)
        ]
        value = gather_entries(tensor, positions)
        if not padding:
            return value
        is_inside = gather_entries(Value(np.ones(tensor.shape)), positions)
        return combine_values(np.where, is_inside, value, Value.from_array(padding))

    def _reduce(self, value: Value, index: Index, reduction: Callable[..., np.ndarray]) -> Value:
        return value.reduce_index(_get_index_name(index), reduction, self._get_size(index.axis))


def _build_reader(position: int) -> ArrayFunction:
    return lambda arrays: arrays[position]
