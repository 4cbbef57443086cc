"""The Python syntax that array code and loop code share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence

import sympy
from sympy import Expr

from chalknet.codegen.expression_printer import (
    ATOM_PRECEDENCE,
    POWER_PRECEDENCE,
    SUM_PRECEDENCE,
    CodeFragment,
    ExpressionPrinter,
    IdentifierFunction,
)
from chalknet.codegen.stable_kernels import get_activation_kernel
from chalknet.ir.axes import Axis, AxisLength, Index
from chalknet.ir.functions import Call, Function
from chalknet.ir.layout import Layout
from chalknet.ir.nodes import UnknownNodeError
from chalknet.ir.roles import Role
from chalknet.ir.scans import Scan
from chalknet.ir.selection import Capped, Snap
from chalknet.passes.numerics.log_scaling import Steps

STEP_VARIABLE = "t"
#: A printed expression, or the source text of a literal or a keyword argument.
Operand = CodeFragment | str | int


class PythonPrinter(ExpressionPrinter):
    def __init__(
        self,
        axes: Mapping[str, Axis],
        get_identifier: IdentifierFunction,
        layout: Layout,
        is_exact: bool = False,
    ) -> None:
        """With `is_exact`, constants are printed as `Fraction`s."""
        self.get_identifier = get_identifier
        self.layout = layout
        self.is_exact = is_exact
        self._size_names = {axis.last: name for name, axis in axes.items()}
        #: The names from `codegen.routines` that the printed code calls, in order of first use.
        self.used_routines: dict[str, None] = {}

    @abstractmethod
    def print_statements(self, scan: Scan) -> list[str]:
        """Return the lines that compute the targets of `scan`."""

    @abstractmethod
    def print_definition(self, function: Function) -> str:
        """Return the `def` statement of an activation."""

    @abstractmethod
    def list_support_code(self, definitions: list[str]) -> list[str]:
        """Return `definitions`, with the routines and aliases that the code printed so far uses."""

    @abstractmethod
    def list_imports(self) -> list[str]:
        """Return the import statements of the code printed so far."""

    def get_index_name(self, index: Index) -> str:
        """Array code has a loop variable only for a scan's step."""
        return STEP_VARIABLE

    def print_symbol(self, symbol: sympy.Symbol) -> CodeFragment:
        if not isinstance(symbol, Index):
            return CodeFragment(self._size_names.get(symbol, symbol.name))
        # A loop variable counts from 0, and an index from its axis's `first`.
        name = self.get_index_name(symbol)
        if symbol.axis.first:
            return CodeFragment(f"{name} + 1", SUM_PRECEDENCE)
        return CodeFragment(name)

    def print_number(self, value: Expr) -> CodeFragment:
        if self.is_exact and value.is_Rational and value.q > 1:
            return print_function_call("Fraction", value.p, value.q)
        return super().print_number(value)

    def print_power(self, base: CodeFragment, exponent: CodeFragment) -> CodeFragment:
        if base.text.isdigit() and exponent.constant is None and "np.arange" in exponent.text:
            base = CodeFragment(f"{base.text}.0")  # NumPy has no negative powers of integers.
        text = "**".join(side.parenthesize_below(ATOM_PRECEDENCE) for side in (base, exponent))
        return CodeFragment(text, POWER_PRECEDENCE)

    def print_call(self, node: Call) -> CodeFragment:
        argument = self.print_node(node.argument)
        call = self.print_activation_call(node.function, argument)
        if node.function.stops_gradient:  # It returns its argument, which may be needed later.
            return call._replace(is_temporary=argument.is_temporary)
        return call

    def print_activation_call(self, function: Function, *operands: Operand) -> CodeFragment:
        return print_function_call(self.get_identifier(function), *operands, is_temporary=True)

    def print_routine_call(self, name: str, *operands: Operand) -> CodeFragment:
        self.used_routines[name] = None
        return print_function_call(name, *operands, is_temporary=True)

    def print_tensor_node(self, node: Expr) -> CodeFragment:
        if isinstance(node, Snap):
            return self.print_routine_call("snap", *map(self.print_node, node.args))
        if isinstance(node, Capped):
            return self.print_library_call("Min", *map(self.print_node, node.args))
        raise UnknownNodeError(node, type(self).__name__)

    def group_allocated_names(self, scan: Scan) -> dict[tuple[Axis, ...], list[str]]:
        """Return the variables that `scan` creates, by their axes in printed order.

        A snapped value overwrites its source.
        """
        names: dict[tuple[Axis, ...], list[str]] = {}
        for tensor in (equation.tensor for equation in scan.equations):
            if tensor.role is not Role.SNAPPED:
                axes = tuple(tensor.axes[n] for n in self.layout.get_axis_order(tensor))
                names.setdefault(axes, []).append(self.get_identifier(tensor))
        return names

    def runs_on_fractions(self, function: Function) -> bool:
        return self.is_exact and all(_is_rational(step) for _, step in function.kernel_steps)

    def select_kernel_steps(self, function: Function) -> Steps:
        """Return the overflow-safe steps, unless the function runs on fractions."""
        if self.runs_on_fractions(function):
            return function.kernel_steps
        return get_activation_kernel(function).steps

    def format_definition(self, function: Function, parameters: str, body: list[str]) -> str:
        if self.select_kernel_steps(function) != function.kernel_steps:
            body = ["# Rewritten to avoid overflow.", *body]
        header = f"def {self.get_identifier(function)}({parameters})"
        return "\n".join(format_block(header, body))


def print_function_call(name: str, *operands: Operand, is_temporary: bool = False) -> CodeFragment:
    texts = (o.text if isinstance(o, CodeFragment) else str(o) for o in operands)
    return CodeFragment(f"{name}({', '.join(texts)})", is_temporary=is_temporary)


def format_block(header: str, body: Iterable[str]) -> list[str]:
    return [f"{header}:", *("    " + line for line in body)]


def format_scan_loop(step: Index, is_reversed: bool, body: list[str]) -> list[str]:
    steps = f"range({step.axis.name})"
    if is_reversed:
        steps = f"reversed({steps})"
    return format_block(f"for {STEP_VARIABLE} in {steps}", body)


def format_constant_offset(subscript: Expr, axis: Axis) -> str:
    """Return the zero-based offset of an integer subscript, or −1 for the axis's length."""
    if isinstance(subscript, AxisLength):
        return "-1"
    return str(int(subscript) - axis.first)


def format_affine_offset(terms: Sequence[tuple[str, int]], constant: int, divisor: int) -> str:
    """Print a one-based affine subscript as a zero-based offset in zero-based variables.

    The subscript is (Σ coefficient · variable + constant) / divisor, with `terms` as
    (variable, coefficient) pairs.
    """
    constant += sum(coefficient for _, coefficient in terms) - divisor
    signed_terms = [
        (coefficient, name if abs(coefficient) == 1 else f"{abs(coefficient)} * {name}")
        for name, coefficient in terms
    ]
    if constant:
        signed_terms.append((constant, str(abs(constant))))
    tokens = [token for sign, term in signed_terms for token in ("+" if sign > 0 else "-", term)]
    text = " ".join(tokens[1:] if tokens[:1] == ["+"] else tokens)
    return text if divisor == 1 else f"({text}) / {divisor}"


def _is_rational(step: Expr) -> bool:
    """Whether `step` maps fractions to fractions."""
    calls = {type(call) for call in step.atoms(sympy.Function)}
    has_roots = any(not power.exp.is_Integer for power in step.atoms(sympy.Pow))
    return calls <= {sympy.Piecewise, sympy.Abs, sympy.sign} and not has_roots
