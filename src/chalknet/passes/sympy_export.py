"""Export of equations to standard SymPy, for `subs`, `diff` and `lambdify`."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import replace
from graphlib import TopologicalSorter

import sympy
from sympy import Expr, Symbol
from sympy.core.relational import Relational

from chalknet import limits
from chalknet.ir.axes import AxisLength, Index
from chalknet.ir.equations import Equation, assign_index_letters, collect_axes
from chalknet.ir.functions import Call, Function, VectorCall, Z
from chalknet.ir.layout import Layout
from chalknet.ir.nodes import ExpressionNode, UnknownNodeError
from chalknet.ir.roles import Role
from chalknet.ir.selection import CausalMask, IndexMax, UnrolledArgMax, UnrolledMax
from chalknet.ir.subscripts import FlatIndex, ShiftedIndex, is_affine
from chalknet.ir.sums import IndexSum, KroneckerDelta, PaddedEntry, UnrolledSum
from chalknet.ir.tensors import Entry, Tensor
from chalknet.passes.expand import ExpressionArray, expand_equation
from chalknet.passes.sympy_names import SympyNames
from chalknet.passes.unroll import unroll_expression

_TENSOR_IDS = SympyNames()


def export_scalar_equation(equation: Equation, names: SympyNames = _TENSOR_IDS) -> sympy.Eq:
    """Export an unrolled equation or an index equation.

    Indices start at 0, so that a lambdified sum reads NumPy arrays correctly.
    """
    size_names = {str(axis.last) for axis in collect_axes([equation]).values()}
    taken = size_names | set(map(names.get_name, equation.operands))
    renaming = {
        index: Index("example" if index.axis.kind == "example" else letter, index.axis)
        for index, letter in assign_index_letters(equation, taken).items()
    }
    sides = (export_expression(side.xreplace(renaming), names) for side in equation)
    return sympy.Eq(*sides, evaluate=False)


def export_matrix_equation(
    equation: Equation, layout: Layout, names: SympyNames = _TENSOR_IDS
) -> sympy.Eq:
    def export_side(entries: ExpressionArray) -> Expr:
        if entries.ndim == 0:
            return export_expression(entries.item(), names)
        is_row_vector = entries.ndim == 1 and layout.vectors == "rows"
        rows = entries.reshape(1 if is_row_vector else len(entries), -1)
        return sympy.ImmutableMatrix([[export_expression(e, names) for e in row] for row in rows])

    return sympy.Eq(*map(export_side, expand_equation(equation)), evaluate=False)


def sort_by_dependency(equations: Iterable[sympy.Eq]) -> Iterator[sympy.Eq]:
    """Yield explicit equations in their order, but each after those that define its symbols.

    A recurrence, unrolled one tensor at a time, thus comes out one time step at a time.
    """
    listed = list(equations)
    definitions: dict[Symbol, int] = {}
    for index, equation in enumerate(listed):
        # An absorbed bias's [1, x] = [1, x] defines nothing.
        definitions |= dict.fromkeys(equation.lhs.free_symbols - equation.rhs.free_symbols, index)
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for index, equation in enumerate(listed):
        sorter.add(index, *(definitions[s] for s in equation.rhs.free_symbols & definitions.keys()))
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(index := heapq.heappop(ready))
        yield listed[index]


def export_expression(node: Expr, names: SympyNames) -> Expr:
    def export_child(child: Expr) -> Expr:
        return export_expression(child, names)

    match node:
        case Entry():
            return _export_entry(node, names)
        case Index():
            return _create_index_symbol(node) + node.axis.first
        case AxisLength():
            return export_child(sympy.S(node.axis.last))
        case FlatIndex():
            return export_child(node.to_affine())
        case ShiftedIndex():
            return export_child(node.index + node.offset)
        case IndexMax():
            maximum = export_child(unroll_expression(node, {}))
            if not node.ignores_padding or not isinstance(maximum, sympy.Max):
                return maximum
            return sympy.Max(*map(_pad_with_negative_infinity, maximum.args), evaluate=False)
        case Call() if node.function.formula is None:
            return sympy.Function(node.function.name, real=True)(export_child(node.argument))
        case Call() if node.function.breakpoints:
            return _export_piecewise_call(node.function, export_child(node.argument), names)
        case Relational():
            sides = list(map(export_child, node.args))
            limits.NESTED_CASES.enforce(_count_cases(*sides))
            return node.func(*sides)
        case Call() | VectorCall():
            return export_child(node.inline_formula())
        case IndexSum():
            last = export_child(sympy.S(node.index.axis.size)) - 1
            return sympy.Sum(export_child(node.body), (_create_index_symbol(node.index), 0, last))
    arguments = list(map(export_child, node.args))
    match node:
        case UnrolledSum():
            return sympy.Add(*arguments)
        case KroneckerDelta():
            return sympy.KroneckerDelta(*arguments)
        case PaddedEntry():
            constant, entry, index = arguments
            return sympy.Piecewise((constant, sympy.Eq(index, 0)), (entry, True))
        case CausalMask():
            query_step, key_step = arguments
            return sympy.Piecewise((0, key_step <= query_step), (-sympy.oo, True))
        case UnrolledArgMax():
            count = len(node.candidates)
            candidates, positions = arguments[:count], arguments[count:]
            maximum = sympy.Max(*candidates, evaluate=False)
            tests = [*(sympy.Eq(candidate, maximum) for candidate in candidates[:-1]), True]
            return sympy.Piecewise(*zip(positions, tests, strict=True))
        case UnrolledMax():
            return sympy.Max(*arguments, evaluate=False)
        case sympy.Max() | sympy.Min() if not all(argument.is_number for argument in arguments):
            return node.func(*arguments, evaluate=False)  # Ordering expressions is slow.
        case sympy.tanh() if arguments[0].free_symbols and arguments[0].has(sympy.Function):
            # Evaluation would split the argument into real and imaginary parts, at every level.
            sign = -1 if arguments[0].could_extract_minus_sign() else 1
            return sign * sympy.tanh(sign * arguments[0], evaluate=False)
        case ExpressionNode():
            raise UnknownNodeError(node, "the export to SymPy")
    return node.func(*arguments) if arguments else node


def _count_cases(*expressions: Expr) -> int:
    return len(sympy.Tuple(*expressions).atoms(sympy.Piecewise))


def _export_piecewise_call(function: Function, argument: Expr, names: SympyNames) -> Expr:
    """SymPy multiplies out the cases inside a condition, so with many a ReLU becomes a maximum."""
    (_, kernel), *other_steps = function.kernel_steps
    uses_kernel = not other_steps and _count_cases(argument) > limits.NESTED_CASES.maximum
    formula: Expr = kernel if uses_kernel else function.formula
    # An entry stands for the argument, which has been exported already.
    placeholder = Tensor.from_role(Role.PRE_ACTIVATION)[()]
    formula = formula.xreplace({Z: placeholder})
    return export_expression(formula, replace(names, get_value={placeholder: argument}.get))


def _pad_with_negative_infinity(candidate: Expr) -> Expr:
    """An out-of-range entry of a pooling window is never the maximum."""
    if candidate.is_Piecewise:
        return sympy.Piecewise(candidate.args[0], (-sympy.oo, True))
    return candidate


def _export_entry(entry: Entry, names: SympyNames) -> Expr:
    if all(subscript.is_Integer for subscript in entry.subscripts):
        resolved = entry.resolve_padding()
        return names.convert_entry(resolved) if isinstance(resolved, Entry) else resolved
    offsets, range_tests = [], []
    for subscript, axis in zip(entry.subscripts, entry.tensor.axes, strict=True):
        offset = export_expression(subscript, names) - axis.first
        offsets.append(offset)
        if is_affine(subscript):
            range_tests += [offset >= 0, offset < axis.size, sympy.Eq(sympy.floor(offset), offset)]
    array = names.create_indexed_base(entry.tensor)
    if not range_tests:
        return array[tuple(offsets)]
    value = array[tuple(map(sympy.floor, offsets))]
    return sympy.Piecewise((value, sympy.And(*range_tests)), (0, True))


def _create_index_symbol(index: Index) -> Symbol:
    return Symbol(index.name, integer=True)
