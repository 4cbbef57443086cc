"""Prints an index equation as a cell's formula: an entry is a cell, and a sum covers ranges."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import sympy
from sympy import Expr

from chalknet.codegen.expression_printer import (
    ATOM_PRECEDENCE,
    COMPARISON_PRECEDENCE,
    SUM_PRECEDENCE,
    CodeFragment,
    ExpressionPrinter,
)
from chalknet.codegen.stable_kernels import get_activation_kernel
from chalknet.errors import ChalknetError
from chalknet.export.workbook.placement import ACROSS, DOWN, Cell, Placement
from chalknet.export.workbook.plan import Jump
from chalknet.ir.axes import AxisLength, Index, get_full_range
from chalknet.ir.functions import Application, Call, Function, VectorCall, VectorMax, VectorSum, Z
from chalknet.ir.nodes import UnknownNodeError, find_nodes
from chalknet.ir.selection import CausalMask, IndexArgMax, IndexMax
from chalknet.ir.subscripts import FlatIndex, is_affine, is_in_range, parse_affine
from chalknet.ir.sums import IndexSum, substitute_indices
from chalknet.ir.tensors import Entry
from chalknet.passes.unroll import unroll_expression

_UPPERCASED_FUNCTIONS = (
    *("exp", "sqrt", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh", "erf", "erfc"),
    *("sign", "Abs", "Max", "Min", "And", "Or", "Not"),
)
_FUNCTION_NAMES = {name: name.upper() for name in _UPPERCASED_FUNCTIONS} | {"log": "LN"}
_OPERATORS = {"==": "=", "!=": "<>"}
#: The nodes whose formulas don't act on a range cell by cell.
_NON_ELEMENTWISE = (Application, IndexSum, IndexMax, sympy.Max, sympy.Min, sympy.Piecewise)
_ZERO = CodeFragment("0", constant=0)
_ONE = CodeFragment("1", constant=1)


@dataclass
class FormulaPrinter(ExpressionPrinter):
    """Activations are inlined, so that each entry of a result takes one cell."""

    sheet_name: str
    #: By tensor id.
    placements: Mapping[str, Placement]
    #: The copies that a sum reads instead, by tensor id.
    summand_placements: Mapping[str, Placement]
    tie_margins: Mapping[sympy.Basic, Jump]
    #: References that depend on this index are relative, so that a formula can be filled along it.
    fill_index: Index | None = None
    #: A number for each index, or consecutive numbers if a range covers it.
    index_values: Mapping[Index, int | Sequence[int]] = field(default_factory=dict)

    #: In an activation: its steps, and its argument for this unit and for all units.
    kernel_steps: Mapping[Expr, Expr] = field(default_factory=dict)
    argument: CodeFragment = _ZERO
    vector_argument: CodeFragment = _ZERO
    #: In a user's formula, a tiny log1p may be multiplied by a huge factor.
    needs_relative_accuracy: bool = False

    range_index_cache: dict[tuple[Expr, ...], list[Index]] = field(default_factory=dict)

    def bind_indices(self, values: Mapping[Index, int | Sequence[int]]) -> FormulaPrinter:
        return replace(self, index_values={**self.index_values, **values})

    def print_symbol(self, symbol: sympy.Symbol) -> CodeFragment:
        if isinstance(symbol, AxisLength):
            return self.print_number(sympy.Integer(symbol.axis.size))
        if isinstance(symbol, Index):
            return self.print_number(sympy.Integer(self.index_values[symbol]))
        return self.argument if symbol == Z else self.print_node(self.kernel_steps[symbol])

    def print_number(self, value: Expr) -> CodeFragment:
        if value is sympy.pi:
            return CodeFragment("PI()")
        if isinstance(value, sympy.Pow | sympy.Mul):
            return self.print_product(value)
        return super().print_number(value)

    def format_float(self, number: float) -> str:
        return repr(number).upper()

    def format_operator(self, operator: str) -> str:
        return _OPERATORS.get(operator, operator)

    def print_binary_operation(
        self, left: CodeFragment, operator: str, right: CodeFragment, precedence: int
    ) -> CodeFragment:
        """Omit the terms that have an out-of-range entry."""
        if operator == "*" and _ZERO in (left, right):
            return _ZERO
        if operator == "+" and _ZERO in (left, right):
            return right if left == _ZERO else left
        return super().print_binary_operation(left, operator, right, precedence)

    def print_power(self, base: CodeFragment, exponent: CodeFragment) -> CodeFragment:
        return _print_function("POWER", base, exponent)  # In a spreadsheet, -z^2 means (-z)^2.

    def print_conditional(
        self, test: CodeFragment, if_true: CodeFragment, if_false: CodeFragment
    ) -> CodeFragment:
        return _print_function("IF", test, if_true, if_false)

    def print_library_call(self, name: str, *operands: CodeFragment) -> CodeFragment:
        # Spreadsheets lack expm1 and log1p. The plain forms have an absolute error below 1e-16.
        if name == "expm1":
            exponential = _print_function("EXP", *operands)
            return self.print_binary_operation(exponential, "-", _ONE, SUM_PRECEDENCE)
        if name == "log1p":
            one_plus_x = self.print_binary_operation(_ONE, "+", operands[0], SUM_PRECEDENCE)
            logarithm = _print_function("LN", one_plus_x)
            if not self.needs_relative_accuracy:
                return logarithm
            x = operands[0].parenthesize_below(ATOM_PRECEDENCE)
            return CodeFragment(f"IF(ABS({x})<1E-5,{x}*(1-{x}/2),{logarithm.text})")
        if name not in _FUNCTION_NAMES:
            raise ChalknetError(f"spreadsheets have no {name}. Write the activation without it.")
        return _print_function(_FUNCTION_NAMES[name], *operands)

    def print_node(self, node: Expr) -> CodeFragment:
        if isinstance(node, Call) or node not in self.tie_margins:
            return super().print_node(node)
        jump = self.tie_margins[node]
        printer = replace(self, argument=self._print_snapped(jump))
        return printer.print_node(node.xreplace({jump.operand: Z}))

    def print_call(self, node: Call) -> CodeFragment:
        jump = self.tie_margins.get(node)
        argument = self._print_snapped(jump) if jump else self.print_node(node.argument)
        return self._print_activation(node.function, argument, argument)

    def _print_snapped(self, jump: Jump) -> CodeFragment:
        operand = snapped = self.print_node(jump.operand)
        margin = self.print_node(jump.margin)
        for point in map(self.print_node, jump.points):
            difference = operand
            if point != _ZERO:
                difference = self.print_binary_operation(operand, "-", point, SUM_PRECEDENCE)
            distance = _print_function("ABS", difference)
            is_tie = self.print_binary_operation(distance, "<=", margin, COMPARISON_PRECEDENCE)
            snapped = self.print_conditional(is_tie, point, snapped)
        return snapped

    def _print_vector_call(self, node: VectorCall) -> CodeFragment:
        """Under a causal mask, the range ends at the query's step."""
        output_index = node.args[3]
        masks = find_nodes(node.argument, CausalMask)
        last = self._get_scalar_value(masks[0].args[0]) if masks else node.index.axis.last
        if masks and self._get_scalar_value(output_index) > last:
            return _ZERO
        logit = sympy.Add(*(t for t in sympy.Add.make_args(node.argument) if t not in masks))
        if not self._find_range_indices(logit, (node.index,)):
            raise _build_unsupported_error(f"the argument of {node.function.text}")
        argument = self.print_node(substitute_indices(logit, {node.index: output_index}))
        vector_argument = self.bind_indices({node.index: range(1, last + 1)}).print_node(logit)
        return self._print_activation(node.function, argument, vector_argument)

    def _print_activation(
        self, function: Function, argument: CodeFragment, vector_argument: CodeFragment
    ) -> CodeFragment:
        *steps, (_, result) = get_activation_kernel(function).steps
        printer = replace(
            self,
            kernel_steps=dict(steps),
            argument=argument,
            vector_argument=vector_argument,
            needs_relative_accuracy=function.is_custom,
        )
        return printer.print_node(result)

    def print_tensor_node(self, node: Expr) -> CodeFragment:
        match node:
            case Entry():
                return self._print_entry(node)
            case IndexSum():
                return replace(self, placements=self.summand_placements)._print_index_sum(node)
            case IndexArgMax() | CausalMask() | FlatIndex():
                raise _build_unsupported_error(type(node).__name__)
            case IndexMax():
                return self._print_maximum(node)
            case VectorCall():
                return self._print_vector_call(node)
            case VectorSum():
                values = replace(self, argument=self.vector_argument).print_node(node.args[0])
                name = "MAX" if isinstance(node, VectorMax) else "SUMPRODUCT"
                return _print_function(name, values)
        raise UnknownNodeError(node, "FormulaPrinter")

    def _print_entry(self, entry: Entry) -> CodeFragment:
        """Print a cell or a range, or 0 for an entry that is out of range."""
        placement = self.placements[entry.tensor.id]
        if entry.subscripts and isinstance(token := entry.subscripts[0], Entry):
            unit = self._get_scalar_value(entry.subscripts[1]) - 1
            corners = (0, unit), (placement.shape[0] - 1, unit)
            column = placement.format_reference(*corners, self.sheet_name, is_absolute=True)
            return CodeFragment(f"INDEX({column},{self.doprint(token)}+1)")
        first = unroll_expression(entry, self._get_range_ends(0))
        if first == 0:
            return _ZERO
        last = unroll_expression(entry, self._get_range_ends(-1))
        is_absolute = not any(self.fill_index in s.free_symbols for s in entry.subscripts)
        corners = first.offsets, last.offsets
        return CodeFragment(placement.format_reference(*corners, self.sheet_name, is_absolute))

    def _get_scalar_value(self, index: Index) -> int:
        value = self.index_values[index]
        assert isinstance(value, int)
        return value

    def _get_range_ends(self, end: int) -> dict[Index, int]:
        """Return the index values, with each range replaced by its item at `end`."""
        return {i: v if isinstance(v, int) else v[end] for i, v in self.index_values.items()}

    def _print_maximum(self, node: IndexMax) -> CodeFragment:
        """`MAX` takes ranges, but unlike `SUMPRODUCT` computes nothing on them."""
        is_plain = isinstance(node.body, Entry) and not any(map(is_affine, node.body.subscripts))
        if node.ignores_padding or is_plain:
            return _print_function("MAX", *self._print_ranges(node.body, node.indices))
        return _print_function("MAX", *self._print_each(node.body, node.indices))

    def _print_each(self, body: Expr, indices: tuple[Index, ...]) -> Iterator[CodeFragment]:
        for values in product(*(get_full_range(index.axis) for index in indices)):
            yield self.bind_indices(dict(zip(indices, values, strict=True))).print_node(body)

    def _print_index_sum(self, node: IndexSum) -> CodeFragment:
        indices: tuple[Index, ...] = ()
        body = node
        while isinstance(body, IndexSum):
            indices += (body.index,)
            body = body.body
        if not _can_skip_padding(body, indices):
            terms = [term for term in self._print_each(body, indices) if term != _ZERO]
        elif self._find_range_indices(body, indices):
            name = "SUM" if isinstance(body, Entry) else "SUMPRODUCT"
            terms = [_print_function(name, term) for term in self._print_ranges(body, indices)]
        else:
            terms = list(self._print_ranges(body, indices))
        if len(terms) < 2:
            return terms[0] if terms else _ZERO
        return CodeFragment(
            "+".join(term.parenthesize_below(SUM_PRECEDENCE) for term in terms), SUM_PRECEDENCE
        )

    def _print_ranges(self, body: Expr, indices: tuple[Index, ...]) -> Iterator[CodeFragment]:
        """Print `body` over its ranges, once for each value of the other `indices`."""
        range_indices = self._find_range_indices(body, indices)
        choices: list[Sequence[int | Sequence[int]]] = []
        for index in indices:
            if not (values := self._list_unpadded_values(body, index)):
                return
            choices.append([values] if index in range_indices else values)
        for choice in product(*choices):
            code = self.bind_indices(dict(zip(indices, choice, strict=True))).print_node(body)
            if code != _ZERO:
                yield code

    def _list_unpadded_values(self, body: Expr, index: Index) -> Sequence[int]:
        """Return the values of `index` at which no window in `body` reads padding."""
        values: Sequence[int] = get_full_range(index.axis)
        for entry in find_nodes(body, Entry):
            for subscript, axis in zip(entry.subscripts, entry.tensor.axes, strict=True):
                if is_affine(subscript) and index in subscript.free_symbols:
                    affine = parse_affine(subscript)
                    evaluate = affine.evaluate_numerator
                    numerators = {v: evaluate({**self.index_values, index: v}) for v in values}
                    positions = {
                        v: sympy.Rational(n, affine.divisor) for v, n in numerators.items()
                    }
                    values = [v for v in values if is_in_range(positions[v], axis)]
        return values

    def _find_range_indices(self, body: Expr, indices: tuple[Index, ...]) -> list[Index]:
        """Return the `indices` that a range can cover: at most one down, and one across."""
        key = (body, *indices)
        if key not in self.range_index_cache:
            entries = find_nodes(body, Entry)
            bare_indices = body.xreplace({entry: sympy.Dummy() for entry in entries}).free_symbols
            by_direction: dict[Cell | None, Index] = {}
            for index in indices:
                steps = {self._get_cell_step(entry, index) for entry in entries} - {(0, 0)}
                if steps in ({DOWN}, {ACROSS}) and index not in bare_indices:
                    by_direction[steps.pop()] = index
            is_elementwise = not body.has(*_NON_ELEMENTWISE)
            self.range_index_cache[key] = list(by_direction.values()) if is_elementwise else []
        return self.range_index_cache[key]

    def _get_cell_step(self, entry: Entry, index: Index) -> Cell | None:
        """Return how the cell of `entry` moves when `index` grows by 1, or None if irregularly."""
        row_step = column_step = 0
        strides = self.placements[entry.tensor.id].strides
        for subscript, stride in zip(entry.subscripts, strides, strict=True):
            if index not in subscript.free_symbols:
                continue
            affine = parse_affine(subscript)
            coefficient = dict(affine.coefficients).get(index)
            if coefficient is None or affine.divisor != 1:
                return None
            row_step += coefficient * stride[0]
            column_step += coefficient * stride[1]
        return row_step, column_step


def _can_skip_padding(body: Expr, indices: tuple[Index, ...]) -> bool:
    """Whether a sum's term is 0 wherever a subscript is out of range, for each index separately."""
    factors = sympy.Mul.make_args(body)
    for entry in find_nodes(body, Entry):
        for subscript in filter(is_affine, entry.subscripts):
            index_count = len(subscript.free_symbols.intersection(indices))
            if index_count > (entry in factors):
                return False
    return True


def _print_function(name: str, *operands: CodeFragment) -> CodeFragment:
    return CodeFragment(f"{name}({','.join(operand.text for operand in operands)})")


def _build_unsupported_error(operation: str) -> ChalknetError:
    return ChalknetError(f"{operation} has no spreadsheet formula. Export Python code instead.")
