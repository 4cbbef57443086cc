"""Array equations compiled to a Python function, with one statement for each equation or scan."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from types import CodeType

import numpy as np
import sympy
from numpy.typing import DTypeLike
from sympy import Expr, Symbol

from chalknet.codegen.array_printer import find_outer_broadcast, find_scan_axis, has_partial_branch
from chalknet.codegen.expression_printer import get_default_identifier
from chalknet.codegen.python_printer import STEP_VARIABLE
from chalknet.codegen.stable_kernels import can_drop_nan, get_activation_kernel
from chalknet.ir.axes import Axis, AxisLength, Index
from chalknet.ir.equations import (
    Equation,
    Equations,
    collect_axes,
    eliminate_dead_code,
    get_free_tensors,
)
from chalknet.ir.functions import Function, Z, collect_functions
from chalknet.ir.layout import Layout
from chalknet.ir.matrices import AxisCall
from chalknet.ir.nodes import find_nodes
from chalknet.ir.scans import Scan
from chalknet.ir.subscripts import parse_affine
from chalknet.ir.tensors import Entry, Tensor
from chalknet.passes.batch import is_batch_invariant
from chalknet.runtime.execution.backends import Array, Backend
from chalknet.runtime.execution.kernels import ScanInput, ScanKernel, ScanOutput
from chalknet.runtime.execution.optimizing_printer import (
    IN_PLACE_FUNCTIONS,
    OptimizingPrinter,
    format_step_identifier,
)
from chalknet.runtime.execution.overflow_fallback import add_overflow_fallback, propagate_nan

#: With examples in columns, the bias and the softmax of a narrow layer run along long rows.
RUNTIME_LAYOUT = Layout()

_Assignment = tuple[Symbol, Expr]


class CompiledProgram:
    """`function` takes the `inputs` in `RUNTIME_LAYOUT`, then the batch size if none has it.

    The batch-invariant inputs come first. Parameters are arguments, since literals in the source
    would lose digits.
    """

    def __init__(
        self,
        scans: Sequence[Scan],
        result_ids: Sequence[str],
        backend: Backend,
        dtype: DTypeLike,
        axis_lengths: Mapping[str, int],
    ) -> None:
        all_equations = tuple(equation for scan in scans for equation in scan.equations)
        equations = eliminate_dead_code(all_equations, result_ids)
        live_tensors = {equation.tensor.id: equation.tensor for equation in equations}
        self.inputs = sorted(get_free_tensors(equations), key=lambda t: not is_batch_invariant(t))
        self.outputs = [live_tensors[tensor_id] for tensor_id in result_ids]
        self._input_transposes = _list_transposes(self.inputs)
        self._output_transposes = _list_transposes(self.outputs)

        axes = collect_axes(equations)
        batch_axis = next((axis for axis in axes.values() if axis.kind == "example"), None)
        arguments = [Symbol(tensor.id) for tensor in self.inputs]
        assignments: list[_Assignment] = []
        batched = next((tensor for tensor in self.inputs if tensor.is_batched), None)
        self.takes_batch_size = batch_axis is not None and batched is None
        self._batch_size = Symbol(batch_axis.name if batch_axis else "None")
        if self.takes_batch_size:
            arguments.append(self._batch_size)
        elif batched and _needs_batch_size(equations, batched.axes[0]):
            position = RUNTIME_LAYOUT.get_axis_order(batched).index(0)
            assignments.append((self._batch_size, Symbol(f"{batched.id}.shape[{position}]")))

        vector_calls = (call for e in equations for call in find_nodes(e.value, AxisCall))
        reduces_only_vectors = all(len(call.axes) == 1 for call in vector_calls)
        self._printer = OptimizingPrinter(axes, axis_lengths, backend, dtype, reduces_only_vectors)
        self._dtype = dtype
        self._unlinked_functions: list[Callable[..., Array]] = []
        activations = {
            get_default_identifier(function): self._compile_activation(function)
            for function in dict.fromkeys(f for e in equations for f in collect_functions(e.value))
        }
        for scan in scans:
            live = [e for e in scan.equations if e.tensor.id in live_tensors]
            live = [_substitute_axis_lengths(equation, axis_lengths) for equation in live]
            if live and scan.step is None:
                assignments.append((Symbol(live[0].tensor.id), live[0].value))
            elif live:
                used_ids = {t.id for e in equations if e not in scan.equations for t in e.operands}
                live_scan = scan._replace(equations=tuple(live))
                assignments.append(self._compile_scan(live_scan, used_ids | set(result_ids)))
        results = tuple(map(Symbol, result_ids))
        self.function = self._lambdify(
            arguments, assignments, results if len(results) > 1 else results[0]
        )
        if any(has_partial_branch(equation.value) for equation in equations):
            self.function = _ignore_float_errors(self.function)

        fixed_lengths = dict(axis_lengths)
        if batch_axis:
            fixed_lengths.pop(batch_axis.name, None)
        namespace = {
            **{name: getattr(operator, name) for name in IN_PLACE_FUNCTIONS.values()},
            "np": backend.module,
            "eye": partial(backend.module.eye, dtype=dtype),
            "zeros": partial(backend.module.zeros, dtype=dtype),
            **fixed_lengths,
            **activations,
            **self._printer.linked_globals,
        }
        for function in self._unlinked_functions:
            _link_globals(function, namespace, backend)

    def __call__(self, arrays: Mapping[str, Array], batch_size: int) -> dict[str, Array]:
        """`arrays` and the results are by id, in storage order."""
        arguments = [
            arrays[tensor_id].T if is_transposed else arrays[tensor_id]
            for tensor_id, is_transposed in self._input_transposes
        ]
        if self.takes_batch_size:
            arguments.append(batch_size)
        results = self.function(*arguments)
        if len(self.outputs) == 1:
            results = [results]
        pairs = zip(self._output_transposes, results, strict=True)
        return {
            tensor_id: array.T if is_transposed else array
            for (tensor_id, is_transposed), array in pairs
        }

    def _compile_activation(self, function: Function) -> Callable[..., Array]:
        steps = get_activation_kernel(function).core_steps
        *assignments, (_, result) = steps
        if not result.free_symbols:
            result = Symbol(self._printer.print_return_value(result))
        arguments = [Z, Symbol("axis")] if function.is_vector_valued else [Z]
        compiled = self._lambdify(arguments, assignments, result)
        if can_drop_nan(function, steps):
            compiled = propagate_nan(compiled, self._printer.backend)
        if function.is_custom:
            compiled = add_overflow_fallback(function, compiled, self._printer.backend)
        return compiled

    def _compile_scan(self, scan: Scan, used_ids: set[str]) -> _Assignment:
        """Compile one step, and return the statement that calls its `ScanKernel`."""
        assert scan.step is not None
        printer = self._printer
        step_count = printer.axis_lengths[scan.step.axis.name]
        steps = printer.link_global(printer.backend.module.arange(step_count, dtype=self._dtype))
        operand_ids = [tensor.id for tensor in get_free_tensors(scan.equations)]
        arguments = [self._batch_size.name, steps.text, *operand_ids]
        targets = {e.tensor.id: find_nodes(e.target, Entry)[0] for e in scan.equations}
        # These three are keyed by the step function's parameter names.
        constant_indices = {self._batch_size.name: 0} if scan.equations[0].tensor.is_batched else {}
        scanned_inputs: dict[str, ScanInput] = {}
        carry_ids: dict[str, str] = {}
        for entry in (entry for _, value in scan.equations for entry in find_nodes(value, Entry)):
            tensor_id = entry.tensor.id
            if (axis := find_scan_axis(entry)) is None:
                constant_indices[tensor_id] = arguments.index(tensor_id)
                continue
            shift = parse_affine(entry.subscripts[axis]).constant
            name = format_step_identifier(entry)
            if tensor_id in operand_ids:
                position = RUNTIME_LAYOUT.get_axis_order(entry.tensor).index(axis)
                scanned_inputs[name] = ScanInput(arguments.index(tensor_id), position, shift)
            elif shift:
                carry_ids[name] = tensor_id
        if not scanned_inputs or any(_uses_index_value(value) for _, value in scan.equations):
            scanned_inputs[STEP_VARIABLE] = ScanInput(1, 0, 0)
        output_ids = [tensor_id for tensor_id in targets if tensor_id in used_ids]
        returned_ids = list(dict.fromkeys([*output_ids, *carry_ids.values()]))
        variables = {key: Symbol(format_step_identifier(entry)) for key, entry in targets.items()}
        step_function = self._lambdify(
            list(map(Symbol, (*constant_indices, *scanned_inputs, *carry_ids))),
            [(variables[equation.tensor.id], equation.value) for equation in scan.equations],
            tuple(variables[tensor_id] for tensor_id in returned_ids),
        )

        def describe_output(tensor_id: str) -> ScanOutput:
            axes, axis = targets[tensor_id].tensor.axes, find_scan_axis(targets[tensor_id])
            assert axis is not None
            shape = printer.get_example_shape((*axes[:axis], *axes[axis + 1 :]))
            return ScanOutput(returned_ids.index(tensor_id), axis, tuple(shape))

        kernel = ScanKernel(
            printer.backend.module,
            self._dtype,
            step_function,
            list(constant_indices.values()),
            list(scanned_inputs.values()),
            carries=list(map(describe_output, carry_ids.values())),
            outputs=list(map(describe_output, output_ids)),
            is_reversed=scan.is_reversed,
        )
        call = printer.print_kernel_call(kernel, *arguments)
        return Symbol(f"[{', '.join(output_ids)}]"), Symbol(call.text)

    def _lambdify(
        self,
        arguments: list[Symbol],
        assignments: Sequence[_Assignment],
        result: Expr | tuple[Expr, ...],
    ) -> Callable[..., Array]:
        function: Callable[..., Array] = sympy.lambdify(
            arguments,
            result,
            modules=[{}],
            printer=self._printer,
            use_imps=False,
            cse=lambda result: (assignments, result),
            docstring_limit=0,
        )
        self._unlinked_functions.append(function)
        return function


def _needs_batch_size(equations: Equations, batch_axis: Axis) -> bool:
    """A scan needs it too, which is the only equation that keeps an index on its left side."""
    return any(
        batch_axis.last in find_nodes(e.value, Symbol) or find_outer_broadcast(e.value) or e.indices
        for e in equations
    )


def _uses_index_value(node: Expr) -> bool:
    """Whether an index occurs outside the subscripts."""
    if isinstance(node, Entry):
        return False
    return isinstance(node, Index) or any(map(_uses_index_value, node.args))


def _ignore_float_errors(function: Callable[..., Array]) -> Callable[..., Array]:
    def call_silently(*arguments: Array) -> Array:
        with np.errstate(all="ignore"):
            return function(*arguments)

    return call_silently


def _list_transposes(tensors: Sequence[Tensor]) -> list[tuple[str, bool]]:
    """Return each id, and whether `RUNTIME_LAYOUT` transposes the stored matrix."""
    return [(tensor.id, RUNTIME_LAYOUT.get_axis_order(tensor) == (1, 0)) for tensor in tensors]


def _substitute_axis_lengths(equation: Equation, axis_lengths: Mapping[str, int]) -> Equation:
    symbols = find_nodes(equation.value, AxisLength)
    lengths = {symbol: sympy.S(axis_lengths[symbol.name]) for symbol in symbols}
    return equation._replace(value=equation.value.xreplace(lengths)) if lengths else equation


def _link_globals(
    function: Callable[..., Array], namespace: Mapping[str, object], backend: Backend
) -> None:
    """Define only the globals that `function` uses. Lambdify's `from numpy import *` is slow."""
    code = function.__code__
    lambdas = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    for name in chain(code.co_names, *(inner.co_names for inner in lambdas)):
        if name in namespace:
            function.__globals__[name] = namespace[name]
        elif name not in ("T", "reduce", "shape", "astype"):  # `co_names` also lists attributes.
            function.__globals__[name] = backend.get_function(name)
