"""A network's SymPy symbols, and its outputs as expressions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Basic, Expr

from chalknet import limits
from chalknet.errors import ChalknetError, build_unknown_name_error, error_context, quote_value
from chalknet.interpreter.arbitrary_precision import unroll_in_evaluation_order
from chalknet.ir.equations import Equation
from chalknet.ir.functions import Call
from chalknet.ir.nodes import walk_preorder
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.data.named_values import list_values, pack_results, parse_values
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.model.node import count_elements, get_parameter_label
from chalknet.passes.sympy_export import export_expression
from chalknet.passes.sympy_names import SympyNames, list_named_tensors
from chalknet.passes.unroll import count_equation_terms
from chalknet.runtime.execution.executor import is_batch_shape
from chalknet.runtime.execution.inputs import count_rows

Expressions = NDArray[np.object_]


class _UnknownSymbolError(ChalknetError, KeyError):
    __str__ = ChalknetError.__str__


class Symbols(Mapping[str, Basic]):
    """The symbols of the `.sympy` forms: an array's by its key, "W1", and one by its name, "x_1".

    Iteration gives the keys of the arrays.
    """

    def __init__(self, model: Model) -> None:
        self._names = SympyNames.for_model(model)
        tensors = list_named_tensors(model)
        self._tensors_by_name = {self._names.get_name(tensor): tensor for tensor in tensors}
        self._tensors_by_key = {}
        for name, tensor in self._tensors_by_name.items():
            label = get_parameter_label(tensor) if tensor.is_parameter else name
            self._tensors_by_key[name if label in self._tensors_by_name else label] = tensor

    @property
    def indexed(self) -> dict[str, sympy.IndexedBase]:
        """The arrays of the index equations, by key."""
        items = self._tensors_by_key.items()
        return {key: self._names.create_indexed_base(t) for key, t in items if t.axes}

    def __getitem__(self, key: str) -> Basic:
        if tensor := self._tensors_by_key.get(key) or self._tensors_by_name.get(key):
            return self._create_array(tensor)
        parts = str(key).split("_")
        for count in range(1, len(parts)):
            tensor = self._tensors_by_name.get("_".join(parts[:-count]))
            if tensor and _are_positions(parts[-count:], tensor):
                return self._names.create_symbol(tensor[tuple(map(int, parts[-count:]))])
        remedy = ", or add subscripts from 1, as in x_1"
        raise _UnknownSymbolError(build_unknown_name_error("symbol", key, list(self), remedy))

    def _create_array(self, tensor: Tensor) -> Basic:
        if not tensor.axes:
            return self._names.create_symbol(tensor[()])
        if not all(isinstance(size, int) for size in tensor.shape):
            return self._names.create_indexed_base(tensor)
        limits.UNROLLED_TERMS.enforce(count_elements(tensor))
        entries = (tensor[tuple(n + 1 for n in offsets)] for offsets in np.ndindex(tensor.shape))
        symbols = list(map(self._names.create_symbol, entries))
        if len(tensor.axes) > 2:
            return sympy.ImmutableDenseNDimArray(symbols, tensor.shape)
        return sympy.ImmutableMatrix(tensor.shape[0], len(symbols) // tensor.shape[0], symbols)

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors_by_key)

    def __len__(self) -> int:
        return len(self._tensors_by_key)

    def __repr__(self) -> str:
        return f"Symbols({', '.join(self)})"


def _are_positions(texts: list[str], tensor: Tensor) -> bool:
    return len(texts) == len(tensor.axes) and all(
        text.isdecimal() and int(text) >= 1 and (not isinstance(size, int) or int(text) <= size)
        for text, size in zip(texts, tensor.shape, strict=True)
    )


def has_expressions(data: object) -> bool:
    """Whether `data`, an input or nested containers of inputs, has a SymPy object."""
    if isinstance(data, np.ndarray):
        return data.dtype == object and any(isinstance(item, Basic) for item in data.flat)
    if isinstance(data, Mapping | list | tuple):
        items = data.values() if isinstance(data, Mapping) else data
        return any(map(has_expressions, items))
    return isinstance(data, Basic | sympy.MatrixBase | sympy.NDimArray)


def evaluate_on_expressions(model: Model, data: object) -> object:
    """Return the outputs, shaped as for numbers. A symbolic parameter stays a symbol."""
    if not model.has_numeric_sizes:
        raise ChalknetError("a size is a symbol, so the outputs can't be written. Give a number.")
    if any(map(model.get_vocabulary_size, model.input_tensors)):
        raise ChalknetError("token ids select rows of a table, so they can't be SymPy expressions.")
    arrays = parse_values(data, model.input_tensors_by_name, "input", _parse_expressions)
    row_count = count_rows(arrays, model)
    term_count = sum(map(count_equation_terms, model.equations))
    limits.SYMBOLIC_TERMS.enforce(term_count * (row_count or 1))
    unrolled = unroll_in_evaluation_order(model.equations)
    _enforce_closed_form_limits(unrolled)
    leading = () if row_count is None else (row_count,)
    outputs = {t: np.empty((*leading, *t.shape), dtype=object) for t in model.output_tensors}
    for row in np.ndindex(leading):
        pairs = zip(model.input_tensors, list_values(arrays), strict=True)
        results = _substitute_inputs(model, unrolled, {t.id: x[(*row, ...)] for t, x in pairs})
        for entry, expression in results.items():
            if entry.tensor in outputs:
                outputs[entry.tensor][(*row, *entry.offsets)] = expression
    return pack_results([array[()] for array in outputs.values()])


def _parse_expressions(data: object, tensor: Tensor) -> Expressions:
    is_matrix = isinstance(data, sympy.MatrixBase)
    array = np.array(data.tolist() if hasattr(data, "tolist") else data, dtype=object)
    if is_matrix and len(tensor.axes) == 1 and array.shape == (*tensor.shape, 1):
        array = array[:, 0]
    is_batch_shape(array.shape, tensor)
    for offsets in np.ndindex(array.shape):
        array[offsets] = _parse_expression(array[offsets])
    return array


def _parse_expression(item: object) -> Expr:
    """Text is never passed to SymPy, which would run it."""
    if isinstance(item, Expr) and not item.is_Matrix:
        return item
    if not isinstance(item, Real | str):
        raise ChalknetError(f"the input has {quote_value(item)}. Give numbers and expressions.")
    with error_context("the input"):
        return sympy.Rational(ExactArray.from_data([item])[(0,)])


def _substitute_inputs(
    model: Model, unrolled: list[Equation], inputs: Mapping[str, Expressions]
) -> dict[Entry, Expr]:
    values = model.get_known_values()
    results: dict[Entry, Expr] = {}

    def get_value(entry: Entry) -> Expr | None:
        if entry.tensor.id in inputs:
            return inputs[entry.tensor.id][entry.offsets]
        if array := values.get(entry.tensor.id):
            number = array[entry.offsets]
            return sympy.Float(float(number)) if model.dtype else sympy.Rational(number)
        return results.get(entry)

    names = replace(SympyNames.for_model(model), get_value=get_value)
    for target, expression in unrolled:
        results[target] = export_expression(expression, names)
    return results


def _enforce_closed_form_limits(unrolled: list[Equation]) -> None:
    """An expression contains those of all its operands, so it grows exponentially with depth."""
    term_counts: dict[Entry, int] = {}
    depths: dict[Entry, int] = {}
    for target, expression in unrolled:
        operands = [node for node in walk_preorder(expression) if isinstance(node, Entry)]
        term_counts[target] = sum(term_counts.get(entry, 1) for entry in operands)
        depth = max((depths.get(entry, 0) for entry in operands), default=0)
        depths[target] = depth + expression.has(Call, sympy.Function, sympy.Pow)
        limits.SYMBOLIC_TERMS.enforce(term_counts[target])
        limits.SYMBOLIC_NESTING.enforce(depths[target])
