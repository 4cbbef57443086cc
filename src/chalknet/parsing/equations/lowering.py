"""From typed equations to the IR's equations.

d[i] = sum[j]((x[j] - c[i, j])^2)
a[i] = exp(-gamma[i] * d[i])
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_lowercase

from sympy import Add, Expr, Rational, sqrt
from sympy.logic.boolalg import Boolean

from chalknet.errors import ChalknetError
from chalknet.ir.axes import Axis, AxisLength, Index, Size
from chalknet.ir.concatenation import is_slice_or_padding, list_segment_subscripts
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import stop_gradient
from chalknet.ir.subscripts import ShiftedIndex
from chalknet.ir.tensors import Entry, Tensor, TensorKind
from chalknet.parsing.equations.axis_inference import AxisFactory, AxisInference
from chalknet.parsing.equations.name_resolution import (
    UNNAMED_RESULT,
    Access,
    Definition,
    IndexBinding,
    ResolvedEquations,
    Subscript,
)
from chalknet.parsing.equations.reductions import NORMALIZATIONS, build_reduction
from chalknet.parsing.equations.scheduling import schedule_equations
from chalknet.parsing.equations.syntax import LocatedError, Source
from chalknet.parsing.formulas import SYMPY_ERRORS, ActivationTable, FormulaParser


@dataclass(frozen=True)
class Namespace:
    """What typed equations may read, and how their tensors are created."""

    activations: ActivationTable
    create_axis: AxisFactory
    #: Creates a declared or a defined array from its name and axes.
    create_tensor: Callable[[str, Sequence[Axis]], Tensor]
    #: Likewise, for the array that the last equation defines.
    create_output: Callable[[str, Sequence[Axis]], Tensor]
    #: The tensors that exist already.
    inputs: Mapping[str, Tensor]
    #: The shape of each declared array, or None to infer it.
    declared: Mapping[str, tuple[Size, ...] | None] = field(default_factory=dict)
    #: The sizes of indices, by name.
    sizes: Mapping[str, Size] = field(default_factory=dict)


def lower_equations(text: str, namespace: Namespace) -> Equations:
    """Return the equations of `text` in evaluation order, ending with that of the output."""
    resolved = ResolvedEquations(Source(text), [*namespace.inputs, *namespace.declared])
    for access in resolved.reads:
        if definition := resolved.definitions.get(access.name):
            resolved.validate_rank(access, len(definition.target.subscripts))
    schedule = schedule_equations(resolved)
    known: dict[str, tuple[Axis | Size, ...] | None] = {**namespace.declared}
    known |= {name: tensor.axes for name, tensor in namespace.inputs.items()}
    axes = AxisInference(resolved, schedule, known, namespace.sizes, namespace.create_axis)

    # In a recurrence, an equation of the same step may read the output. A copy then comes last.
    is_output_last = schedule.definitions[-1].target.name == resolved.output_name
    tensors = dict(namespace.inputs)
    for name in dict.fromkeys([*(access.name for access in resolved.reads), resolved.output_name]):
        if name in tensors:
            continue
        is_output = is_output_last and name == resolved.output_name
        create = namespace.create_output if is_output else namespace.create_tensor
        tensor = create(name, axes.get_array_axes(name))
        kind = TensorKind.STATE if name in schedule.states else tensor.kind
        tensors[name] = replace(tensor, kind=kind, is_stepwise=name in schedule.step_indices)
    builder = _EquationBuilder(resolved, axes, tensors, namespace.activations)
    equations = tuple(map(builder.build_equation, schedule.definitions))
    if is_output_last:
        return equations
    state = tensors[resolved.output_name].get_generic_entry()
    output = namespace.create_output(UNNAMED_RESULT, state.tensor.axes)
    return (*equations, Equation(output[state.subscripts], state))


class _EquationBuilder(FormulaParser):
    """Extends the formulas of activations by arrays, indices and reductions."""

    def __init__(
        self,
        resolved: ResolvedEquations,
        axes: AxisInference,
        tensors: Mapping[str, Tensor],
        activations: ActivationTable,
    ) -> None:
        super().__init__(resolved.source.text, activations)
        self._resolved = resolved
        self._axes = axes
        self._tensors = tensors
        #: The indices that are in scope.
        self._indices: dict[IndexBinding, Index] = {}
        #: The feature axes of the arrays that the current equation reads, by size.
        self._feature_axes: dict[Size, Axis] = {}
        #: The subscript of each array of a concatenation, by its index there.
        self._segment_subscripts: dict[IndexBinding, Expr] = {}

    def build_equation(self, definition: Definition) -> Equation:
        self._indices = {}
        axes = (axis for read in definition.reads for axis in self._tensors[read.name].axes)
        self._feature_axes = {axis.size: axis for axis in axes if axis.kind == "feature"}
        for subscript in definition.target.subscripts:
            self._bind_index(*subscript.coefficients)
        if definition.concatenated_index:
            subscripts = list_segment_subscripts(self._indices[definition.concatenated_index])
            self._segment_subscripts |= zip(definition.segment_indices, subscripts, strict=True)
            value = Add(*map(self._build_entry, definition.reads))
        else:
            value = self.parse_expression(definition.value, 0)
        return Equation(self._build_entry(definition.target), value)

    def _bind_index(self, binding: IndexBinding) -> Index:
        """An index is one lower-case letter, with a prime if that letter is in scope already."""
        letter = binding.name[0].lower()
        name = letter if letter in ascii_lowercase else "k"
        while any(index.name == name for index in self._indices.values()):
            name += "'"
        axis = self._axes.concatenated_axes.get(binding) or self._axes.get_index_axis(binding)
        index = self._indices[binding] = Index(name, axis)
        return index

    def _build_entry(self, access: Access) -> Expr:
        tensor = self._tensors[access.name]
        return tensor[tuple(map(self._build_subscript, access.subscripts, tensor.axes))]

    def _build_subscript(self, subscript: Subscript, axis: Axis) -> Expr:
        binding = subscript.shifted_index
        if binding in self._segment_subscripts:
            return self._segment_subscripts[binding]
        if binding and self._indices[binding].axis.size != axis.size:
            shifted = ShiftedIndex(self._indices[binding], Rational(subscript.constant))
            is_slice = shifted.offset.is_Integer and is_slice_or_padding(shifted, axis)
            if is_slice or shifted.offset == 0:
                return shifted
        terms = (Rational(c) * self._indices[index] for index, c in subscript.coefficients.items())
        return Add(*terms, Rational(subscript.constant))

    def parse_expression(self, node: ast.expr, depth: int) -> Expr:
        try:
            return super().parse_expression(node, depth)
        except LocatedError:
            raise
        except ChalknetError as error:
            raise self._resolved.source.build_error(node, error) from None
        except SYMPY_ERRORS:
            cause = self._build_error(node, "compares values that may not be real. Rewrite it.")
            raise self._resolved.source.build_error(node, cause) from None

    def _translate_node(self, node: ast.expr, depth: int) -> Expr:
        if node in self._resolved.accesses:
            return self._build_entry(self._resolved.accesses[node])
        if node in self._resolved.indices:
            return self._indices[self._resolved.indices[node]]
        match node:
            case ast.Constant(str(literal)):
                return self._parse_literal(literal)
            case ast.BinOp(left, ast.Div(), ast.Call(ast.Name("sqrt"), [ast.Constant()]) as call):
                return self.parse_expression(left, depth - 1) / self._build_root(call)
            case ast.Call(ast.Subscript(ast.Name(name), index), [argument]) if (
                name in NORMALIZATIONS
            ):
                along = self._indices[self._resolved.indices[index]]
                function = self._activations.create_function(name, [])
                return function(self.parse_expression(argument, depth), along=along)
            case ast.Call(ast.Subscript(ast.Name(name), indices), [argument]):
                outer_indices = dict(self._indices)
                nodes = indices.elts if isinstance(indices, ast.Tuple) else [indices]
                bound = [self._bind_index(self._resolved.indices[item]) for item in nodes]
                body = self.parse_expression(argument, depth)
                self._indices = outer_indices
                if not body.free_symbols.issuperset(bound):
                    raise self._build_error(argument, "doesn't depend on the indices of " + name)
                return build_reduction(name, body, bound)
        return super()._translate_node(node, depth)

    def _build_root(self, call: ast.expr) -> Expr:
        """SymPy would evaluate √64, so a square that is an axis's size becomes that size."""
        root = self.parse_expression(call, 0)
        axis = self._feature_axes.get(int(root) ** 2) if root.is_Integer and root > 1 else None
        return sqrt(AxisLength.from_axis(axis)) if axis else root

    def _build_call(self, name: str, arguments: list[Expr]) -> Expr:
        if name != stop_gradient().name:
            return super()._build_call(name, arguments)
        if len(arguments) > 1:
            raise ChalknetError(f"{name} has too many arguments. Write {name}(u[i]).")
        return stop_gradient()(arguments[0]) if arguments[0].has(Entry) else arguments[0]

    def _parse_condition(self, node: ast.expr, depth: int) -> Boolean:
        # SymPy would multiply out the cases of such a condition, which takes exponential time.
        if nested := next((n for n in ast.walk(node) if isinstance(n, ast.IfExp)), None):
            message = "a condition can't contain cases. Give them an equation of their own."
            raise self._resolved.source.build_error(nested, message)
        return super()._parse_condition(node, depth)

    def _get_source(self, node: ast.expr) -> str:
        return self._resolved.source.get_segment(node)
