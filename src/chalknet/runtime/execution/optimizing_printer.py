"""Prints array equations as the code that the runtime executes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import sympy
from numpy.typing import DTypeLike
from sympy import Expr

from chalknet.codegen.array_printer import (
    NUMPY_NAMES,
    SPECIAL_FUNCTIONS,
    ArrayPrinter,
    find_scan_axis,
)
from chalknet.codegen.expression_printer import (
    ATOM_PRECEDENCE,
    PRODUCT_PRECEDENCE,
    CodeFragment,
    get_default_identifier,
)
from chalknet.codegen.python_printer import Operand, print_function_call
from chalknet.ir.array_nodes import CausalMaskMatrix, Einsum, Gather, Iota
from chalknet.ir.axes import Axis, Index
from chalknet.ir.functions import Call, VectorMax, VectorSum
from chalknet.ir.layout import Layout
from chalknet.ir.matrices import ArrayNode, Broadcast, Slice, get_axes
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.subscripts import parse_affine
from chalknet.ir.sums import IndexSum, KroneckerDelta
from chalknet.ir.tensors import Entry
from chalknet.passes.optimization.contractions import is_loop_index
from chalknet.runtime.execution import kernels
from chalknet.runtime.execution.backends import Backend

#: The functions of the module `operator`, by the operator that they apply in place.
IN_PLACE_FUNCTIONS = {"+": "iadd", "-": "isub", "*": "imul", "/": "itruediv"}


class OptimizingPrinter(ArrayPrinter):
    """Prints the operations of `ArrayPrinter`, but overwrites temporaries and reuses constants.

    Library functions are printed without their module, and linked as globals.
    """

    def __init__(
        self,
        axes: Mapping[str, Axis],
        axis_lengths: Mapping[str, int],
        backend: Backend,
        dtype: DTypeLike,
        reduces_only_vectors: bool,
    ) -> None:
        """`reduces_only_vectors` means that every vector-valued function gets a 1-D array."""
        super().__init__(axes, get_default_identifier, Layout())
        self.axis_lengths = axis_lengths
        self.backend = backend
        self._dtype = dtype
        self._reduces_only_vectors = reduces_only_vectors
        self._is_batched = any(axis.kind == "example" for axis in axes.values())
        #: The constants, kernels and fixed arrays that the printed code refers to, by name.
        self.linked_globals: dict[str, object] = {}
        self._constants: dict[float, CodeFragment] = {}
        self._scalar_printer = ArrayPrinter(axes, get_default_identifier, self.layout)

    def link_global(self, value: object) -> CodeFragment:
        """Return a new global name for an object that is created once, at compile time."""
        name = f"linked{len(self.linked_globals)}"
        self.linked_globals[name] = value
        return CodeFragment(name)

    def print_kernel_call(self, kernel: object, *operands: Operand) -> CodeFragment:
        return print_function_call(self.link_global(kernel).text, *operands, is_temporary=True)

    def _print_materialized(self, expression: Expr) -> CodeFragment:
        """A matrix that is the same for all examples is a read-only view, rather than a copy."""
        axes = get_axes(expression)
        adds_first_axis = isinstance(expression, Broadcast) and expression.args[1] == 0
        if not adds_first_axis or len(axes) < 3 or axes[0].kind != "example":
            return super()._print_materialized(expression)
        matrix = self._print_materialized(expression.args[0])
        call = self.print_kernel_call(kernels.broadcast_to_batch, matrix, axes[0].name)
        return call._replace(is_temporary=False)

    def print_node(self, node: Expr) -> CodeFragment:
        if isinstance(node, Slice) and any(map(is_loop_index, find_nodes(node, Index))):
            # A loop's term broadcasts this slice, which is slow if its entries are far apart.
            return super().print_node(node).apply_postfix(".copy()")
        if isinstance(node, IndexSum):
            term = f"lambda {node.index.name}: {self.doprint(node.body)}"
            term_count = self.axis_lengths[node.index.axis.name]
            call = self.print_kernel_call(kernels.sum_terms, term, term_count)
            return call._replace(is_temporary=bool(get_axes(node)))
        if get_axes(node) or not node.has(Entry, Index, ArrayNode):
            return super().print_node(node)
        # A NumPy scalar can't be overwritten, as an activation's kernel does to its temporaries.
        if isinstance(node, Call):
            argument = self.print_node(node.argument)
            vector = self.print_library_call("reshape", argument, CodeFragment("1"))
            return self.print_activation_call(node.function, vector).apply_postfix("[0]")
        code = super().print_node(node)._replace(is_temporary=False)
        return self.cast_boolean(code) if isinstance(node, KroneckerDelta) else code

    def get_index_name(self, index: Index) -> str:
        return str(index.name) if is_loop_index(index) else super().get_index_name(index)

    def cast_boolean(self, code: CodeFragment) -> CodeFragment:
        return code.apply_postfix(f".astype({self.link_global(self._dtype).text})")

    def print_number(self, value: Expr) -> CodeFragment:
        """Link a 0-D array, since NumPy converts a Python float again on every call."""
        number = float(value)
        if number not in self._constants:
            array = self.backend.module.asarray(number, self._dtype)
            self._constants[number] = self.link_global(array)._replace(constant=number)
        return self._constants[number]

    def print_library_call(self, name: str, *operands: CodeFragment) -> CodeFragment:
        function_name = NUMPY_NAMES.get(name, name)
        first, bound = operands[0], operands[-1].constant
        is_clamp = name in ("Max", "Min") and bound is not None
        if is_clamp and self._is_batched and self.backend.module is np:
            function = self.backend.get_function(function_name)
            kernel = kernels.ClampKernel(function, np.asarray(bound, self._dtype))
            return self.print_kernel_call(kernel, first)
        if len(operands) == 1 and first.is_temporary and name not in SPECIAL_FUNCTIONS:
            # A ufunc's second argument is its output.
            return print_function_call(function_name, f"_ := {first.text}", "_", is_temporary=True)
        # Only these always return a float array of the full shape.
        is_temporary = name in ("Max", "Min", "outer") or first.is_temporary
        return print_function_call(function_name, *operands, is_temporary=is_temporary)

    def print_power(self, base: CodeFragment, exponent: CodeFragment) -> CodeFragment:
        if exponent.constant == 2:
            return self.print_library_call("square", base)
        return super().print_power(base, exponent)

    def print_binary_operation(
        self, left: CodeFragment, operator: str, right: CodeFragment, precedence: int
    ) -> CodeFragment:
        if right.is_temporary and not left.is_temporary and operator in ("+", "*"):
            left, right = right, left
        if left.is_temporary and operator in IN_PLACE_FUNCTIONS:
            return print_function_call(IN_PLACE_FUNCTIONS[operator], left, right, is_temporary=True)
        if right.is_temporary and operator == "/":
            return print_function_call("divide", left, f"_ := {right.text}", "_", is_temporary=True)
        return super().print_binary_operation(left, operator, right, precedence)

    def print_negation(self, operand: CodeFragment) -> CodeFragment:
        return self.print_library_call("negative", operand)

    def print_conditional(
        self, test: CodeFragment, if_true: CodeFragment, if_false: CodeFragment
    ) -> CodeFragment:
        # `where` branches on each entry, which is slow if the tests are unpredictable.
        if if_true.constant == 1 and if_false.constant == 0:
            return self.print_library_call("multiply", test, if_true)._replace(is_temporary=True)
        return super().print_conditional(test, if_true, if_false)

    def print_product(self, node: Expr) -> CodeFragment:
        """Compute a scalar factor such as −η/m first, so that the array is scaled only once."""
        scalar = sympy.Mul(*(f for f in sympy.Mul.make_args(node) if not get_axes(f)))
        if not get_axes(node) or scalar.is_Number:
            return super().print_product(node)
        array = self.print_node(sympy.Mul(*filter(get_axes, sympy.Mul.make_args(node))))
        if scalar.is_number or not _is_hyperparameter_product(scalar):
            factor = self.print_node(scalar)
        else:  # Python's floats are faster than 0-D arrays.
            factor = self._scalar_printer.print_node(scalar)
        return self.print_binary_operation(array, "*", factor, PRODUCT_PRECEDENCE)

    def print_matmul(self, left: CodeFragment, right: CodeFragment, is_array: bool) -> CodeFragment:
        return left.apply_postfix(f".dot({right.text})", is_temporary=is_array)

    def print_vector_reduction(self, node: VectorSum) -> CodeFragment:
        """Call the ufunc directly: NumPy's methods `max` and `sum` go through a Python wrapper."""
        if self.backend.module is not np:
            return super().print_vector_reduction(node)
        array = self.print_node(node.args[0]).parenthesize_below(ATOM_PRECEDENCE)
        if isinstance(node, VectorMax) and self._reduces_only_vectors:
            return CodeFragment(f"{array}[{array}.argmax(), ...]")
        ufunc = "maximum" if isinstance(node, VectorMax) else "add"
        return CodeFragment(f"{ufunc}.reduce({array}, axis, None, None, True)")

    def print_entry(self, entry: Entry) -> CodeFragment:
        """In a scan's step function, each step of an array is a separate argument."""
        scan_axis = find_scan_axis(entry)
        if scan_axis is None or any(map(is_loop_index, find_nodes(entry, Index))):
            return super().print_entry(entry)
        axis_order = self.layout.get_axis_order(entry.tensor)
        remaining = (axis for axis in axis_order if axis != scan_axis)
        return self.print_subscripts(CodeFragment(format_step_identifier(entry)), entry, remaining)

    def print_routine_call(self, name: str, *operands: Operand) -> CodeFragment:
        return self.print_kernel_call(kernels.ROUTINES[name], *operands)

    def print_gather(self, node: Gather, pads_with_minus_infinity: bool = False) -> CodeFragment:
        source_axes = get_axes(node.args[0])
        kernel = kernels.GatherKernel(
            self.backend.module,
            node.gather_map,
            source_shape=self.get_example_shape(source_axes),
            new_sizes=self.get_example_shape(node.gather_map.axes),
            is_batched=source_axes[0].kind == "example",
            fill_value=-np.inf if pads_with_minus_infinity else 0.0,
        )
        return self.print_kernel_call(kernel, self.print_node(node.args[0]))

    def print_einsum(self, node: Einsum) -> CodeFragment:
        if len(node.operands) == 1:
            return super().print_einsum(node)
        operands = map(self.print_node, node.operands)
        return self.print_kernel_call(kernels.EinsumKernel(node.pattern), *operands)

    def print_index_constant(self, node: Iota | CausalMaskMatrix) -> CodeFragment:
        size = self.get_example_shape(node.axes)[0]
        if isinstance(node, CausalMaskMatrix):
            array = np.triu(np.full((size, size), -np.inf), 1)
        else:
            array = np.arange(size, dtype=float) + node.axes[0].first
        return self.link_global(self.backend.module.asarray(array, self._dtype))

    def get_example_shape(self, axes: tuple[Axis, ...]) -> list[int]:
        return [self.axis_lengths[a.name] + 1 - a.first for a in axes if a.kind != "example"]


def _is_hyperparameter_product(scalar: Expr) -> bool:
    """Whether each factor is a number, or a power of a size, the learning rate or the decay."""
    bases = (factor.as_base_exp()[0] for factor in sympy.Mul.make_args(scalar))
    roles = (Role.LEARNING_RATE, Role.WEIGHT_DECAY)
    return all(
        base.tensor.role in roles if isinstance(base, Entry) else base.is_Atom for base in bases
    )


def format_step_identifier(entry: Entry) -> str:
    """Return the variable that holds the step t − 1, t or t + 1 which `entry` reads."""
    axis = find_scan_axis(entry)
    assert axis is not None
    prefix = {-1: "previous", 0: "current", 1: "next"}[
        parse_affine(entry.subscripts[axis]).constant
    ]
    return f"{prefix}{axis}_{entry.tensor.id}"
