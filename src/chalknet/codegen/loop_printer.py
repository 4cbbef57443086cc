"""Prints index equations as plain Python, with a loop for each index and no library but `math`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import starmap

import sympy
from sympy import Expr

from chalknet.codegen.expression_printer import (
    ATOM_PRECEDENCE,
    COMPARISON_PRECEDENCE,
    CONDITIONAL_PRECEDENCE,
    LOGICAL_PRECEDENCE,
    SUM_PRECEDENCE,
    CodeFragment,
    IdentifierFunction,
)
from chalknet.codegen.python_printer import (
    STEP_VARIABLE,
    PythonPrinter,
    format_affine_offset,
    format_block,
    format_constant_offset,
    format_scan_loop,
    print_function_call,
)
from chalknet.codegen.routines import LOOP_ROUTINES, LOOP_ROUTINES_USING_MATH
from chalknet.codegen.stable_kernels import can_drop_nan
from chalknet.ir.axes import Axis, Index
from chalknet.ir.equations import Equation, assign_index_letters
from chalknet.ir.functions import Function, VectorCall, VectorMax, VectorSum, Z
from chalknet.ir.layout import Layout
from chalknet.ir.nodes import find_nodes
from chalknet.ir.ordering import order_terms
from chalknet.ir.scans import Scan
from chalknet.ir.selection import CausalMask, IndexArgMax, IndexMax, TolerantArgMax
from chalknet.ir.subscripts import (
    FlatIndex,
    ShiftedIndex,
    collect_indices,
    is_affine,
    is_always_in_range,
    parse_affine,
)
from chalknet.ir.sums import IndexSum, PaddedEntry
from chalknet.ir.tensors import Entry


class LoopPrinter(PythonPrinter):
    def __init__(
        self,
        axes: Mapping[str, Axis],
        get_identifier: IdentifierFunction,
        layout: Layout,
        is_exact: bool = False,
        reserved_names: Collection[str] = (),
    ) -> None:
        """No loop variable gets one of `reserved_names`."""
        super().__init__(axes, get_identifier, layout, is_exact)
        self._reserved_names = reserved_names
        self._index_names: dict[Index, str] = {}
        self._open_indices: set[Index] = set()
        #: In the kernel of a vector-valued function, the variables that are lists.
        self._list_symbols: set[Expr] = set()
        self._uses_math = False

    def print_statements(self, scan: Scan) -> list[str]:
        allocated = self.group_allocated_names(scan)
        if scan.step is None:
            (equation,) = scan.equations
            needs_zeros, body = self._print_assignment(equation, ())
            if not needs_zeros:
                return body
            return [*starmap(_format_allocation, allocated.items()), *body]
        shared = (scan.step, *_find_independent_units(scan))
        body = [line for e in scan.equations for line in self._print_assignment(e, shared)[1]]
        for index in shared[1:]:
            body = self._format_loop(index, body)
        allocations = starmap(_format_allocation, allocated.items())
        return [*allocations, *format_scan_loop(scan.step, scan.is_reversed, body)]

    def _print_assignment(
        self, equation: Equation, shared: tuple[Index, ...]
    ) -> tuple[bool, list[str]]:
        """Return whether the target must be allocated, and the lines that fill it.

        `shared` are the indices whose loops a scan provides, with its step first.
        """
        step_names = dict.fromkeys(shared[:1], STEP_VARIABLE)
        reserved = {*self._reserved_names, *step_names.values()}
        indices = [*shared, *(index for side in equation for index in find_nodes(side, Index))]
        unnamed = (index for index in indices if index not in step_names)
        self._index_names = assign_index_letters(unnamed, reserved) | step_names
        self._open_indices = set(equation.indices)
        target, value = equation
        name = self.get_identifier(equation.tensor)
        subscripts = self._order_subscripts(target)
        indices = list(collect_indices(tuple(subscript for subscript, _ in subscripts)))
        if not indices:
            return False, [f"{name} = {self.doprint(value)}"]
        if isinstance(value, PaddedEntry) and isinstance(value.args[1], Entry):
            return False, [
                f"{name} = [{value.args[0]}, *{self.get_identifier(value.args[1].tensor)}]"
            ]
        if _returns_whole_row(value, indices[-1]) and indices[-1] not in shared:
            row = self._print_entry(target, is_row=True)
            body = [f"{row.text} = {self._print_vector_call(value).text}"]
            indices.pop()
        else:
            body = self._print_accumulation(self.doprint(target), value)
        for index in reversed(indices):
            if index not in shared:
                body = self._format_loop(index, body)
        return bool(indices), body

    def _print_accumulation(self, target: str, value: Expr) -> list[str]:
        """Print the outermost sums of `value` as loops that add to `target`."""
        if value.is_Add:
            operands = [term for term in order_terms(value) if term in value.args]
        else:
            operands = list(sympy.Mul.make_args(value))
        sums = list(filter(self._can_open_loop, operands))
        if not sums or (len(sums) > 1 and not value.is_Add):
            return [f"{target} = {self.doprint(value)}"]
        lines = [line for index_sum in sums for line in self._print_sum_loops(target, index_sum)]
        if value.is_Add or value.is_Mul:
            remaining = [operand for operand in value.args if operand not in sums]
            if remaining:
                operator = "+=" if value.is_Add else "*="
                lines.append(f"{target} {operator} {self.doprint(value.func(*remaining))}")
        return lines

    def _can_open_loop(self, node: Expr) -> bool:
        """A sum may reuse the index of an enclosing loop, whose variable it must not overwrite."""
        return isinstance(node, IndexSum) and node.index not in self._open_indices

    def _print_sum_loops(self, target: str, node: Expr) -> list[str]:
        if self._can_open_loop(node):
            return self._format_loop(node.index, self._print_sum_loops(target, node.body))
        return [f"{target} += {self.doprint(node)}"]

    def _format_loop(self, index: Index, body: list[str]) -> list[str]:
        return format_block(self._format_for_clauses(index), body)

    def _format_for_clauses(self, *indices: Index) -> str:
        return " ".join(
            f"for {self.get_index_name(index)} in range({_print_length(index.axis).text})"
            for index in indices
        )

    def print_definition(self, function: Function) -> str:
        steps = self.select_kernel_steps(function)
        body = []
        if can_drop_nan(function, steps):
            body += format_block(f"if {self._format_math_name('isnan')}(z)", ["return z"])
        self._list_symbols = {Z} if function.is_vector_valued else set()
        for step_number, (symbol, step) in enumerate(steps, 1):
            text = self.doprint(step)
            if function.is_vector_valued and not isinstance(step, VectorSum):
                text = f"[{text} for i in range(len(z))]"
                self._list_symbols.add(symbol)
            is_last = step_number == len(steps)
            body.append(f"return {text}" if is_last else f"{symbol.name} = {text}")
        self._list_symbols = set()
        return self.format_definition(function, "z", body)

    def list_support_code(self, definitions: list[str]) -> list[str]:
        return [*definitions, *(LOOP_ROUTINES[name] for name in self.used_routines)]

    def list_imports(self) -> list[str]:
        imports = []
        if self._uses_math or LOOP_ROUTINES_USING_MATH.intersection(self.used_routines):
            imports.append("import math")
        if self.is_exact:
            imports.append("from fractions import Fraction")
        return imports

    def _format_math_name(self, name: str) -> str:
        self._uses_math = True
        return f"math.{name}"

    def get_index_name(self, index: Index) -> str:
        return self._index_names[index]

    def print_symbol(self, symbol: sympy.Symbol) -> CodeFragment:
        if symbol in self._list_symbols:
            return CodeFragment(f"{symbol.name}[i]")
        return super().print_symbol(symbol)

    def print_library_call(self, name: str, *operands: CodeFragment) -> CodeFragment:
        if name in ("And", "Or"):
            text = f" {name.lower()} ".join(f"({operand.text})" for operand in operands)
            return CodeFragment(text, LOGICAL_PRECEDENCE)
        if name == "Not":
            text = f"not {operands[0].parenthesize_below(COMPARISON_PRECEDENCE)}"
            return CodeFragment(text, LOGICAL_PRECEDENCE)
        if name == "sign":
            return self.print_routine_call("signum", *operands)
        if name in ("Abs", "Max", "Min"):
            return print_function_call(name.lower(), *operands)
        return print_function_call(self._format_math_name(name), *operands)

    def print_conditional(
        self, test: CodeFragment, if_true: CodeFragment, if_false: CodeFragment
    ) -> CodeFragment:
        value = if_true.parenthesize_below(COMPARISON_PRECEDENCE)
        condition = test.parenthesize_below(LOGICAL_PRECEDENCE)
        return CodeFragment(f"{value} if {condition} else {if_false.text}", CONDITIONAL_PRECEDENCE)

    def print_tensor_node(self, node: Expr) -> CodeFragment:
        match node:
            case Entry():
                return self._print_entry(node)
            case IndexSum():
                terms = f"{self.doprint(node.body)} {self._format_for_clauses(node.index)}"
                return print_function_call("sum", terms)
            case VectorCall():
                output_index = self._format_offset(node.output_index, node.index.axis)
                return self._print_vector_call(node).apply_postfix(f"[{output_index}]")
            case VectorSum():
                name = "max" if isinstance(node, VectorMax) else "sum"
                return print_function_call(name, node.args[0].name)
            case IndexMax():
                routine = "window_argmax" if isinstance(node, IndexArgMax) else "window_max"
                return self.print_routine_call(routine, self._format_candidates(node))
            case TolerantArgMax():
                return self.print_routine_call("window_argmax", self._format_candidates(*node.args))
            case FlatIndex():
                return CodeFragment(f"{self._format_offset(node, node.axis)} + 1", SUM_PRECEDENCE)
            case CausalMask():
                query, key = map(self.get_index_name, node.args)
                is_visible = CodeFragment(f"{key} <= {query}", COMPARISON_PRECEDENCE)
                masked = CodeFragment("-" + self._format_math_name("inf"))
                return self.print_conditional(is_visible, CodeFragment("0"), masked)
            case PaddedEntry():
                constant, entry, index = map(self.print_node, node.args)
                return self.print_conditional(index, entry, constant)
        return super().print_tensor_node(node)

    def _format_candidates(self, node: IndexMax, level: Expr | None = None) -> str:
        """Print the list of a maximum's candidates, each clipped to `level` if there is one."""
        if node.ignores_padding:
            candidate = self._print_entry(node.body, pads_with_minus_infinity=True)
        else:
            candidate = self.print_node(node.body)
        if level is not None:
            candidate = print_function_call("min", candidate, self.print_node(level))
        return f"[{candidate.text} {self._format_for_clauses(*node.indices)}]"

    def _print_vector_call(self, node: VectorCall) -> CodeFragment:
        """Print the call that returns all entries of the function's result."""
        if isinstance(node.argument, Entry) and self._is_row(node.argument, node.index):
            vector = self._print_entry(node.argument, is_row=True).text
        else:
            vector = f"[{self.doprint(node.argument)} {self._format_for_clauses(node.index)}]"
        return self.print_activation_call(node.function, vector)

    def _is_row(self, entry: Entry, index: Index) -> bool:
        """Whether `index` runs along the innermost list of `entry`, and along nothing else."""
        *outer, inner = (subscript for subscript, _ in self._order_subscripts(entry))
        return inner == index and not any(s.has(index) or is_affine(s) for s in outer)

    def _order_subscripts(self, entry: Entry) -> list[tuple[Expr, Axis]]:
        """Return the subscripts with their axes, from the outermost list to the innermost."""
        axis_order = self.layout.get_axis_order(entry.tensor)
        return [(entry.subscripts[n], entry.tensor.axes[n]) for n in axis_order]

    def _print_entry(
        self, entry: Entry, is_row: bool = False, pads_with_minus_infinity: bool = False
    ) -> CodeFragment:
        """Print the entry, or with `is_row` the innermost list that contains it."""
        array = CodeFragment(self.get_identifier(entry.tensor))
        subscripts = self._order_subscripts(entry)
        if is_row:
            subscripts.pop()
        if subscripts and isinstance(subscripts[0][0], Entry):
            token, _ = subscripts.pop(0)
            array = self.print_routine_call("lookup_row", array, self.print_node(token))
        offsets = [self._format_offset(subscript, axis) for subscript, axis in subscripts]
        if all(is_always_in_range(subscript, axis) for subscript, axis in subscripts):
            return array.apply_postfix("".join(f"[{offset}]" for offset in offsets))
        arguments = [f"[{', '.join(offsets)}]"]
        if pads_with_minus_infinity:
            arguments.append("-" + self._format_math_name("inf"))
        return self.print_routine_call("get_entry", array, *arguments)

    def _format_offset(self, subscript: Expr, axis: Axis) -> str:
        """Print `subscript` as a zero-based offset along `axis`."""
        if isinstance(subscript, Index):
            name = self.get_index_name(subscript)
            return f"{name} + 1" if subscript.axis.first > axis.first else name
        if isinstance(subscript, FlatIndex):
            first, *rest = subscript.parts
            offset = CodeFragment(self.get_index_name(first))
            for part in rest:
                scaled = f"{offset.parenthesize_below(ATOM_PRECEDENCE)} * {part.axis.name}"
                offset = CodeFragment(f"{scaled} + {self.get_index_name(part)}", SUM_PRECEDENCE)
            return offset.text
        if isinstance(subscript, ShiftedIndex):
            shift = "" if subscript.offset == 0 else f" + {subscript.offset}"
            return self._format_offset(subscript.index, axis) + shift.replace("+ -", "- ")
        if not is_affine(subscript):
            return format_constant_offset(subscript, axis)
        affine = parse_affine(subscript)
        terms = [(self.get_index_name(index), factor) for index, factor in affine.coefficients]
        return format_affine_offset(terms, affine.constant, affine.divisor)


def _find_independent_units(scan: Scan) -> tuple[Index, ...]:
    """Return the unit index if one loop over it can serve all the equations of a step."""
    subscripts = scan.equations[0].target.subscripts
    members = {equation.tensor for equation in scan.equations}
    entries = (entry for e in scan.equations for side in e for entry in find_nodes(side, Entry))
    same_step = (e for e in entries if e.tensor in members and scan.step in e.subscripts)
    is_independent = all(entry.subscripts == subscripts for entry in same_step)
    return subscripts[1:] if is_independent and subscripts[:-1] == (scan.step,) else ()


def _format_allocation(axes: tuple[Axis, ...], names: list[str]) -> str:
    zeros = f"[0] * {_print_length(axes[-1]).parenthesize_below(ATOM_PRECEDENCE)}"
    for axis in reversed(axes[:-1]):
        zeros = f"[{zeros} for _ in range({_print_length(axis).text})]"
    if len(names) > 1:
        zeros = f"({zeros} for _ in range({len(names)}))"
    return f"{', '.join(names)} = {zeros}"


def _returns_whole_row(value: Expr, index: Index) -> bool:
    """Whether one call of a vector-valued function gives `value` for every value of `index`."""
    if not isinstance(value, VectorCall):
        return False
    return value.args[3] == index and index not in value.argument.free_symbols


def _print_length(axis: Axis) -> CodeFragment:
    if axis.first:
        return CodeFragment(axis.name)
    return CodeFragment(f"{axis.name} + 1", SUM_PRECEDENCE)
