"""Prints array equations as readable NumPy or CuPy code."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import starmap

import sympy
from sympy import Expr

from chalknet.codegen.expression_printer import PRODUCT_PRECEDENCE, CodeFragment, IdentifierFunction
from chalknet.codegen.python_printer import (
    STEP_VARIABLE,
    PythonPrinter,
    format_affine_offset,
    format_block,
    format_constant_offset,
    format_scan_loop,
    print_function_call,
)
from chalknet.codegen.routines import ARRAY_ROUTINES
from chalknet.codegen.stable_kernels import can_drop_nan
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
from chalknet.ir.axes import Axis, AxisLength, Index
from chalknet.ir.concatenation import Concatenate, Shift
from chalknet.ir.functions import Function, VectorMax, VectorSum
from chalknet.ir.layout import Layout
from chalknet.ir.matrices import (
    Axes,
    AxisCall,
    Broadcast,
    IdentityMatrix,
    MatMul,
    OuterProduct,
    Prepend,
    ReduceSum,
    Slice,
    Transpose,
    get_axes,
)
from chalknet.ir.nodes import Payload, find_nodes
from chalknet.ir.scans import Scan
from chalknet.ir.selection import TolerantArgMax
from chalknet.ir.subscripts import is_affine, parse_affine
from chalknet.ir.sums import KroneckerDelta
from chalknet.ir.tensors import Entry

#: The NumPy names that differ from SymPy's.
NUMPY_NAMES = {
    "Abs": "abs",
    "atan": "arctan",
    "asinh": "arcsinh",
    "Max": "maximum",
    "Min": "minimum",
    "And": "logical_and",
    "Or": "logical_or",
    "Not": "logical_not",
}
#: The functions that NumPy lacks.
SPECIAL_FUNCTIONS = ("erf", "erfc")


class ArrayPrinter(PythonPrinter):
    def __init__(
        self,
        axes: Mapping[str, Axis],
        get_identifier: IdentifierFunction,
        layout: Layout,
        is_exact: bool = False,
        library: str = "numpy",
    ) -> None:
        super().__init__(axes, get_identifier, layout, is_exact)
        self._library = library
        self._used_special_functions: set[str] = set()
        #: The assignments that must precede the equation that is being printed.
        self._pending_statements: list[str] = []

    def print_statements(self, scan: Scan) -> list[str]:
        lines = []
        for equation in scan.equations:
            self._pending_statements = []
            assignment = " = ".join(map(self.doprint, equation))
            statements = [*self._pending_statements, assignment]
            if self._library == "numpy" and has_partial_branch(equation.value):
                statements = format_block('with np.errstate(all="ignore")', statements)
                statements[0] += "  # in unselected branches"
            lines += statements
        if scan.step is None:
            return lines
        allocations = starmap(self._format_allocation, self.group_allocated_names(scan).items())
        return [*allocations, *format_scan_loop(scan.step, scan.is_reversed, lines)]

    def _format_allocation(self, axes: tuple[Axis, ...], names: list[str]) -> str:
        sizes = [str(len(names))] * (len(names) > 1) + [axis.name for axis in axes]
        shape = f"({', '.join(sizes)})" if len(sizes) > 1 else sizes[0]
        dtype = ", dtype=object" if self.is_exact else ""
        return f"{', '.join(names)} = np.zeros({shape}{dtype})"

    def print_definition(self, function: Function) -> str:
        steps = self.select_kernel_steps(function)
        runs_on_fractions = self.runs_on_fractions(function)
        # NumPy propagates NaN among floats, but warns or drops it when it compares Python objects.
        compares_objects = runs_on_fractions and any(
            step.has(sympy.Max, sympy.Min, sympy.Piecewise, sympy.sign) for _, step in steps
        )
        needs_nan_guard = compares_objects or can_drop_nan(function, steps)
        body = []
        if self.is_exact and not runs_on_fractions:
            body.append("z = np.asarray(z, float)")
        if self.is_exact and needs_nan_guard:
            body += ["is_nan = z != z", "z = np.where(is_nan, 1, z)"]
        body += [f"{symbol.name} = {self.doprint(step)}" for symbol, step in steps[:-1]]
        result = self.print_return_value(steps[-1][1])
        if needs_nan_guard and self.is_exact:  # The dtype `object` keeps the other entries exact.
            result = f"np.where(is_nan, np.array(np.nan, object), {result})"
        elif needs_nan_guard:
            result = f"np.where(np.isnan(z), z, {result})"
        parameters = "z, axis" if function.is_vector_valued else "z"
        source = self.format_definition(function, parameters, [*body, f"return {result}"])
        if self._library == "numpy" and any(has_partial_branch(step) for _, step in steps):
            return f'@np.errstate(all="ignore")  # in unselected branches\n{source}'
        return source

    def print_return_value(self, expression: Expr) -> str:
        """Print an activation's result. A constant is broadcast to the shape of the argument."""
        text = self.doprint(expression)
        return text if expression.free_symbols else f"z * 0 + {text}"

    def list_support_code(self, definitions: list[str]) -> list[str]:
        aliases = [
            f"{name} = cupyx.scipy.special.{name}"
            if self._library == "cupy"
            else f"{name} = np.vectorize(math.{name}, otypes=[float])"
            for name in sorted(self._used_special_functions)
        ]
        return [*aliases, *definitions, *(ARRAY_ROUTINES[name] for name in self.used_routines)]

    def list_imports(self) -> list[str]:
        is_required = {
            "import math": self._used_special_functions and self._library == "numpy",
            "from fractions import Fraction": self.is_exact,
            f"import {self._library} as np": True,
            "import cupyx.scipy.special": self._used_special_functions and self._library == "cupy",
        }
        return [statement for statement in is_required if is_required[statement]]

    def doprint(self, expression: Expr) -> str:
        return self._print_materialized(expression).text

    def _print_materialized(self, expression: Expr) -> CodeFragment:
        """Print `expression` with its full shape, even if it only broadcasts a smaller array."""
        if (broadcast := find_outer_broadcast(expression)) is None:
            return self.print_node(expression)
        if _strip_broadcasts(broadcast) == 0 and broadcast is expression:
            return self.print_zeros(broadcast.axes)
        inner, axis_index, axis = broadcast.args
        operand = self._print_materialized(expression.xreplace({broadcast: inner}))
        if not get_axes(inner):
            operand = self._wrap_scalar(operand)
        position = CodeFragment(str(axis_index))
        expanded = self.print_library_call("expand_dims", operand, position)
        return self.print_library_call("repeat", expanded, _print_length(axis.value), position)

    def print_zeros(self, axes: Axes) -> CodeFragment:
        shape = ", ".join(_print_length(axis).text for axis in axes)
        arguments = [f"({shape})" if axes[1:] else shape, *["dtype=object"] * self.is_exact]
        return self.print_library_call("zeros", *map(CodeFragment, arguments))

    def print_node(self, node: Expr) -> CodeFragment:
        code = super().print_node(node)
        if isinstance(node, KroneckerDelta) and get_axes(node):
            # Boolean arrays add as a logical or, and can't be negated.
            return self.cast_boolean(code)
        if node.is_Relational and not get_axes(node) and node.has(Entry, Index):
            return self._wrap_scalar(code)
        return code

    def _wrap_scalar(self, code: CodeFragment) -> CodeFragment:
        """CuPy's `where` and `expand_dims` take no Python scalar."""
        return print_function_call("np.asarray", code) if self._library == "cupy" else code

    def cast_boolean(self, code: CodeFragment) -> CodeFragment:
        return code.apply_postfix(".astype(int)")

    def print_library_call(self, name: str, *operands: CodeFragment) -> CodeFragment:
        if name in SPECIAL_FUNCTIONS:
            self._used_special_functions.add(name)
            return print_function_call(name, *operands)
        return print_function_call(f"np.{NUMPY_NAMES.get(name, name)}", *operands)

    def print_conditional(
        self, test: CodeFragment, if_true: CodeFragment, if_false: CodeFragment
    ) -> CodeFragment:
        return self.print_library_call("where", test, if_true, if_false)

    def print_tensor_node(self, node: Expr) -> CodeFragment:
        match node:
            case Entry():
                return self.print_entry(node)
            case Slice():
                return self._print_slice(node)
            case IdentityMatrix():
                return self.print_library_call("eye", CodeFragment(node.axes[0].name))
            case Iota() | CausalMaskMatrix():
                return self.print_index_constant(node)
            case AxisCall():
                argument = self.print_node(node.argument)
                return self.print_activation_call(node.function, argument, f"axis={node.args[2]}")
            case Broadcast():
                return self._print_broadcast(node)
            case Transpose():
                return self.print_node(node.args[0]).apply_postfix(".T")
            case Reshape() if node.upsampled_operand is not None:
                return self._print_upsampling(node)
            case Reshape():
                sizes = ("-1" if axis.kind == "example" else axis.name for axis in node.axes)
                operand = self._print_materialized(node.args[0])
                return operand.apply_postfix(f".reshape({', '.join(sizes)})")
            case Concatenate():
                blocks = ", ".join(map(self.doprint, node.operands))
                axis = CodeFragment(f"axis={node.position}")
                return self.print_library_call("concatenate", CodeFragment(f"[{blocks}]"), axis)
            case Shift():
                return self._print_shift(node)
            case Prepend():
                return self._print_prepend(node)
            case Gather():
                return self.print_gather(node)
            case Lookup():
                return self.print_routine_call("lookup_rows", *map(self.print_node, node.args))
            case MatMul():
                left, right = map(self.print_node, node.args)
                return self.print_matmul(left, right, is_array=bool(node.axes))
            case OuterProduct():
                return self.print_library_call("outer", *map(self.print_node, node.args))
            case Einsum():
                return self.print_einsum(node)
            case ReduceSum():
                method = f".sum(axis={node.args[1]})" if node.axes else ".sum()"
                return self.print_node(node.args[0]).apply_postfix(method, bool(node.axes))
            case VectorSum():
                return self.print_vector_reduction(node)
            case ReduceMax():
                return self._print_window_reduction(node)
            case TolerantArgMax():
                return self._print_window_reduction(*node.args)
        return super().print_tensor_node(node)

    def print_entry(self, entry: Entry) -> CodeFragment:
        """Print a tensor with some subscripts fixed, such as h[t], h[t − 1] or h[-1]."""
        name = self.get_identifier(entry.tensor)
        axis_order = self.layout.get_axis_order(entry.tensor)
        scan_axis = find_scan_axis(entry)
        if scan_axis is None or not is_affine(subscript := entry.subscripts[scan_axis]):
            return self.print_subscripts(CodeFragment(name), entry, axis_order)
        shift = parse_affine(subscript).constant
        step = format_affine_offset([(STEP_VARIABLE, 1)], shift, 1)
        if axis_order[-2:-1] == (scan_axis,):
            array = self.print_routine_call("get_step", name, step)
        else:
            array = self.print_routine_call("take_step", name, step, axis_order.index(scan_axis))
        remaining = [axis for axis in axis_order if axis != scan_axis]
        return self.print_subscripts(array._replace(is_temporary=False), entry, remaining)

    def print_subscripts(
        self, array: CodeFragment, entry: Entry, axis_indices: Iterable[int]
    ) -> CodeFragment:
        """Apply the subscripts of `entry` at `axis_indices`, which are the axes of `array`."""
        slices = [self._format_subscript(entry, axis_index) for axis_index in axis_indices]
        while slices[-1:] == [":"]:
            slices.pop()
        return array.apply_postfix(f"[{', '.join(slices)}]") if slices else array

    def _format_subscript(self, entry: Entry, axis_index: int) -> str:
        subscript = entry.subscripts[axis_index]
        if isinstance(subscript, Payload):
            return ":"
        if isinstance(subscript, Index):
            return self.get_index_name(subscript)
        return format_constant_offset(subscript, entry.tensor.axes[axis_index])

    def _print_slice(self, node: Slice) -> CodeFragment:
        if len(node.order) < len(node.tensor.axes):
            return self.print_entry(node.entry)
        # A slice of an augmented tensor may omit its entry 0.
        pairs = zip(node.axes, node.order, strict=True)
        slices = [":" if axis.first == node.tensor.axes[n].first else "1:" for axis, n in pairs]
        name = self.get_identifier(node.tensor)
        return CodeFragment(f"{name}[{', '.join(slices)}]" if "1:" in slices else name)

    def _print_broadcast(self, node: Expr) -> CodeFragment:
        rank = len(node.axes)
        operand_axes = list(range(rank))
        while isinstance(node, Broadcast):
            del operand_axes[int(node.args[1])]
            node = node.args[0]
        operand = self.print_node(node)
        if not operand_axes:
            return operand._replace(is_temporary=False)
        # NumPy inserts leading axes implicitly.
        slices = [":" if n in operand_axes else "None" for n in range(operand_axes[0], rank)]
        if "None" not in slices:
            return operand._replace(is_temporary=False)
        if (first_new_axis := slices.index("None")) > 1:
            slices = ["...", *slices[first_new_axis:]]
        return operand.apply_postfix(f"[{', '.join(slices)}]")

    def _print_upsampling(self, node: Reshape) -> CodeFragment:
        code = self.print_node(node.upsampled_operand)
        for position, axis in enumerate(node.axes):
            if axis.kind == "position" and axis.parts:
                code = code.apply_postfix(f".repeat({axis.parts[-1].name}, axis={position})")
        return code

    def _print_shift(self, node: Shift) -> CodeFragment:
        operand = self._print_materialized(node.operand)
        length, source_length = map(AxisLength.from_axis, (node.axis, node.source_axis))
        if node.is_slice:
            slices = [":"] * node.position + [f"{node.offset or ''}:{node.offset + length}"]
            return operand.apply_postfix(f"[{', '.join(slices)}]")
        widths = [(0, 0)] * len(node.axes)
        widths[node.position] = (-node.offset, length - source_length + node.offset)
        return self.print_library_call("pad", operand, CodeFragment(str(widths)))

    def _print_prepend(self, node: Prepend) -> CodeFragment:
        operand, axis_index, value = node.args
        widths = [(1, 0) if n == axis_index else (0, 0) for n in range(len(node.axes))]
        return self.print_library_call(
            "pad",
            self.print_node(operand),
            CodeFragment(str(widths if len(widths) > 1 else widths[0])),
            CodeFragment(f"constant_values={value}"),
        )

    def print_matmul(self, left: CodeFragment, right: CodeFragment, is_array: bool) -> CodeFragment:
        """`is_array` is false if the product is a scalar."""
        return self.print_binary_operation(left, "@", right, PRODUCT_PRECEDENCE)

    def print_vector_reduction(self, node: VectorSum) -> CodeFragment:
        method = "max" if isinstance(node, VectorMax) else "sum"
        return self.print_node(node.args[0]).apply_postfix(f".{method}(axis, keepdims=True)")

    def _print_window_reduction(self, node: ReduceMax, level: Expr | None = None) -> CodeFragment:
        """Print a maximum or an argmax, with each candidate clipped to `level` if there is one."""
        if node.ignores_padding:
            windows = self.print_gather(node.args[0], pads_with_minus_infinity=True)
        else:
            windows = self.print_node(node.args[0])
        axis_count = int(node.args[1])
        if level is not None:
            levels = self.print_node(level).apply_postfix(f"[...{', None' * axis_count}]")
            windows = self.print_library_call("fmin", windows, levels)
        if isinstance(node, ArgMax):
            return self.print_routine_call("window_argmax", windows, axis_count)
        axes = _format_axes(range(-axis_count, 0))
        if self.is_exact:
            return self.print_routine_call("window_max", windows, axes)
        return windows.apply_postfix(f".max(axis={axes})", is_temporary=True)

    def print_index_constant(self, node: Iota | CausalMaskMatrix) -> CodeFragment:
        axis = node.axes[0]
        if isinstance(node, CausalMaskMatrix):
            return CodeFragment(f"np.triu(np.full(({axis.name}, {axis.name}), -np.inf), 1)")
        start = "1, " if axis.first else ""
        return CodeFragment(f"np.arange({start}{axis.name} + 1)")

    def print_gather(self, node: Gather, pads_with_minus_infinity: bool = False) -> CodeFragment:
        """Assign the gathered array in a pending statement, and return its variable."""
        gather_map = node.gather_map
        offsets = ", ".join(format_affine_offset(*affine) for affine in gather_map.subscripts)
        arguments = [
            f"lambda {', '.join(gather_map.letters)}: [{offsets}]",
            f"[{', '.join(axis.name for axis in gather_map.axes)}]",
        ]
        if pads_with_minus_infinity:
            arguments.append("-np.inf")
        call = self.print_routine_call("gather", self.print_node(node.args[0]), *arguments)
        name = "windows" if any(axis.kind == "window" for axis in gather_map.axes) else "shifted"
        if self._pending_statements:
            name += f"_{len(self._pending_statements) + 1}"
        self._pending_statements.append(f"{name} = {call.text}")
        return CodeFragment(name)

    def print_einsum(self, node: Einsum) -> CodeFragment:
        """Prefer `sum`, `transpose` and `@` to `einsum`."""
        operands = list(map(self.print_node, node.operands))
        letters, result = node.pattern.operands, node.pattern.result
        if len(operands) == 1:
            return _print_unary_einsum(operands[0], letters[0], result)
        contracted = set("".join(letters)) - set(result)
        if len(operands) == 2 and len(contracted) == 1:
            (inner,) = contracted
            left = _orient_matrix(operands[0], letters[0], result[:-2], result[-2:-1] + inner)
            right = _orient_matrix(operands[1], letters[1], result[:-2], inner + result[-1:])
            if left and right:
                return self.print_matmul(left, right, is_array=True)
        return print_function_call("np.einsum", f'"{node.pattern.key}"', *operands, "optimize=True")


def _strip_broadcasts(node: Expr) -> Expr:
    return _strip_broadcasts(node.args[0]) if isinstance(node, Broadcast) else node


def _print_length(axis: Axis) -> CodeFragment:
    return CodeFragment(axis.name if axis.first else f"{axis.name} + 1")


def _print_unary_einsum(operand: CodeFragment, letters: str, result: str) -> CodeFragment:
    if summed_axes := [n for n, letter in enumerate(letters) if letter not in result]:
        operand = operand.apply_postfix(f".sum(axis={_format_axes(summed_axes)})", bool(result))
    remaining = [letter for letter in letters if letter in result]
    if remaining == list(result):
        return operand
    permutation = ", ".join(str(remaining.index(letter)) for letter in result)
    return operand.apply_postfix(f".transpose({permutation})", operand.is_temporary)


def _orient_matrix(
    operand: CodeFragment, letters: str, stack_letters: str, matrix_letters: str
) -> CodeFragment | None:
    """Return `operand` with `matrix_letters` as its last axes, or None if `@` can't take it."""
    if letters[:-2] not in ("", stack_letters):
        return None
    if letters[-2:] == matrix_letters:
        return operand
    if letters[-2:] == matrix_letters[::-1]:
        return operand.apply_postfix(".swapaxes(-1, -2)" if letters[:-2] else ".T")
    return None


def _format_axes(axis_indices: Iterable[int]) -> str:
    axes = tuple(axis_indices)
    return str(axes if len(axes) > 1 else axes[0])


def has_partial_branch(step: Expr) -> bool:
    """Whether a branch may overflow or be undefined. `where` evaluates it even if unselected."""
    operations = (sympy.exp, sympy.log, sympy.sinh, sympy.cosh, sympy.Pow)
    return any(piecewise.has(*operations) for piecewise in find_nodes(step, sympy.Piecewise))


def find_outer_broadcast(expression: Expr) -> Broadcast | None:
    """Return the broadcast that `expression` is a multiple or a reciprocal of, if any."""
    arrays = [factor for factor in sympy.Mul.make_args(expression) if get_axes(factor)]
    if len(arrays) == 1 and arrays[0].is_Pow:
        return find_outer_broadcast(arrays[0].base)
    return arrays[0] if len(arrays) == 1 and isinstance(arrays[0], Broadcast) else None


def find_scan_axis(entry: Entry) -> int | None:
    """Return the index of the subscript that depends on a scan's step, if any."""
    return next((n for n, subscript in enumerate(entry.subscripts) if subscript.has(Index)), None)
