"""What the symbols, functions and operators of our own notes mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from chalknet.interpreter.index_grids import evaluate_activation
from chalknet.ir.functions import Function
from chalknet.ir.roles import Role
from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula, Symbol
from chalknet.verification.proofreading.evaluation import functions, syntax
from chalknet.verification.proofreading.evaluation.errors import ShapeError, UnsupportedError
from chalknet.verification.proofreading.evaluation.evaluator import Evaluator
from chalknet.verification.proofreading.evaluation.legend import FunctionCall, Legend
from chalknet.verification.proofreading.evaluation.products import is_argument_list
from chalknet.verification.proofreading.evaluation.values import (
    Value,
    can_multiply,
    combine_values,
    multiply_matrices,
)
from chalknet.verification.readback.array_functions import ArrayFunctions
from chalknet.verification.readback.instances import TensorValues
from chalknet.verification.readback.names import (
    DisplayLegend,
    LayerFunction,
    Name,
    match_name,
    spell_formula,
    split_commas,
)
from chalknet.verification.readback.symbols import TensorReader, split_role_accent

#: The values of z at which the definition of an activation is evaluated.
_SAMPLES = Value.from_array([-7.3, -2.7, -1.3, -0.4, 0.3, 0.8, 1.9, 3.4, 6.7], ("sample",))


class _RowOfOnes(Value):
    """A multiple of 𝟏 whose length follows from what it multiplies. It holds only the factor."""


class _ColumnOfOnes(Value):
    pass


class _Repeated(Value):
    """The outer product of a vector with ones, which broadcasting stands in for."""


class PageLegend(Legend):
    def __init__(self, names: DisplayLegend, values: TensorValues, evaluator: Evaluator) -> None:
        self.names = names
        self.values = values
        self.tensors = TensorReader(names, values, evaluator)
        self.arrays = ArrayFunctions(names, values, self.tensors, evaluator)
        #: Whether a value may lack an axis along which it repeats.
        self.has_repeated_value = False
        self._last_activation: Function | None = None

    def resolve_symbol(self, node: Formula, evaluator: Evaluator) -> Value | None:
        if value := self.tensors.read_tensor(*split_role_accent(node)):
            return value
        head = syntax.split_scripts(node)
        if head.base == Symbol("1", "bold"):
            return self._read_ones(head, evaluator)
        if (size := self.resolve_size(node, evaluator)) is not None:
            return Value.from_array(size)
        if head.name == self.names.mask_letter and not head.superscripts:
            return self.arrays.read_mask(head.subscripts)
        if head.name == self.names.identity_letter and isinstance(node, Symbol):
            return self.arrays.read_identity()
        if head.name in self.names.variables and not head.subscripts:
            value = _SAMPLES
            if head.name != self.names.variables[0]:
                if self._last_activation is None:
                    return None
                value = value.map_array(partial(evaluate_activation, self._last_activation))
            return evaluator.apply_superscripts(value, head.superscripts)
        return None

    def _read_ones(self, head: syntax.Decorated, evaluator: Evaluator) -> Value:
        if head.subscripts:
            sizes = getattr(head.subscripts[0], "items", head.subscripts)
            kernel = np.ones([evaluator.evaluate_integer(size) for size in sizes])
            return self.tensors.orient_vector(Value(kernel))
        self.has_repeated_value = True
        is_row = (self.names.layout.vectors == "rows") != bool(head.superscripts)
        return (_RowOfOnes if is_row else _ColumnOfOnes)(np.ones(()))

    def resolve_size(self, node: Formula, evaluator: Evaluator) -> int | None:
        for name, size in self.names.sizes.items():
            if match_name(name, node) == ((), None):
                return self.values.sizes.get_size(size)
        if isinstance(node, nodes.Scripted) and (found := self.tensors.find_occurrence(node)):
            tensor = found.name.tensor
            return (
                self.values.sizes.get_size(tensor[()]) if tensor.role is Role.LAYER_SIZE else None
            )
        return None

    def get_prefix_accent(self, prefix: Formula, symbol: Formula) -> str:
        is_prefix = self.names.has_gradient_prefix and prefix == Symbol("d")
        return "d" if is_prefix and syntax.split_scripts(symbol).name else ""

    def resolve_derivative(
        self, numerator: Formula | None, variable: Formula, evaluator: Evaluator
    ) -> Value | None:
        return self.tensors.read_derivative(numerator, [variable]) if numerator else None

    def resolve_function(
        self, head: Formula, argument: Formula, evaluator: Evaluator
    ) -> FunctionCall | None:
        if not is_argument_list(syntax.split_scripts(argument).base):
            return None
        scripted = head if isinstance(head, nodes.Scripted) else nodes.Scripted(head)
        assert isinstance(scripted.base, Symbol)
        superscript = spell_formula(scripted.superscript)
        labels = tuple(map(spell_formula, split_commas(scripted.subscript)))
        name = Name(
            scripted.base.name, scripted.base.accents, False, superscript.rstrip("′"), labels
        )
        function = self.names.functions.get(name)
        if isinstance(function, LayerFunction):
            return partial(self._call_layer_function, function, evaluator)
        if name.letter in functions.VECTOR_FUNCTIONS or (function and function.is_vector_valued):
            if superscript or labels:
                return None
            kind = function.name.replace("_", "") if function else name.letter
            return lambda arguments: self.arrays.apply_softmax(kind, arguments)
        if function is None:
            if name.letter in functions.ELEMENTWISE_FUNCTIONS and self.tensors.find_occurrence(
                head
            ):
                raise UnsupportedError(f"{name.letter} may be a tensor or a function")
            return self.arrays.find_function(scripted)
        self._last_activation = function
        for _ in range(superscript.count("′")):
            function = function.derivative
        activation = partial(evaluate_activation, function)
        return lambda arguments: evaluator.evaluate(arguments[0]).map_array(activation)

    def _call_layer_function(
        self, function: LayerFunction, evaluator: Evaluator, arguments: Sequence[Formula]
    ) -> Value:
        instance = self.values.get_instance()
        fixed = dict(instance.fixed)
        for tensor, argument in zip(function.arguments, arguments, strict=False):
            array = evaluator.evaluate(argument).array
            if array.size != instance.get_array(tensor).size:
                raise ShapeError("an argument of a layer's function has the wrong size")
            fixed[tensor.id] = array.ravel()
        result = replace(instance, fixed=fixed).get_array(function.result)
        return self.tensors.orient_vector(Value(result))

    def apply_operator(
        self, operator: str, left: Value, right: Value, evaluator: Evaluator
    ) -> Value | None:
        """Juxtaposition is always a matrix product, never an elementwise one."""
        if operator.startswith("⋆"):
            return self.arrays.correlate(left, right, operator.removeprefix("⋆"))
        if operator not in ("", "·", "×"):
            return None
        markers = {type(left), type(right)} - {Value}
        if not markers:
            if left.array.ndim == right.array.ndim == 0:
                return Value(np.asarray(left.array * right.array))
            return multiply_matrices(left, right)
        if any(type(value) is Value and not value.shape for value in (left, right)):
            return markers.pop()(*combine_values(np.multiply, left, right))
        if markers == {_Repeated} and can_multiply(left, right) and left.shape[1] > 1:
            return _Repeated(*multiply_matrices(left, right))
        if _Repeated in markers or not (left.shape or right.shape):
            raise UnsupportedError("the length of a vector of ones is unknown")
        scaled = combine_values(np.multiply, left, right)
        if isinstance(left, _RowOfOnes) or isinstance(right, _ColumnOfOnes):
            axis = -2 if isinstance(left, _RowOfOnes) else -1
            return scaled.map_array(lambda array: array.sum(axis, keepdims=True))
        if scaled.shape[0 if isinstance(left, _ColumnOfOnes) else 1] != 1:
            raise ShapeError("a vector of ones has the wrong orientation")
        return _Repeated(*scaled)
