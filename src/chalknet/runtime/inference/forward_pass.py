"""The forward pass as a function of arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import DTypeLike

from chalknet.errors import ChalknetError
from chalknet.ir.equations import collect_axes
from chalknet.model.data.named_values import (
    build_count_error,
    list_values,
    pack_results,
    parse_values,
)
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.model.node import count_elements
from chalknet.passes.numerics.executed_form import get_executed_forward
from chalknet.runtime.execution.backends import Array, Backend, get_array_backend
from chalknet.runtime.execution.batch import Batch
from chalknet.runtime.execution.compiled_program import RUNTIME_LAYOUT, CompiledProgram
from chalknet.runtime.execution.executor import Executor, parse_input
from chalknet.runtime.execution.inputs import ModelInputs, parse_model_inputs
from chalknet.runtime.inference.blocked_execution import run_in_blocks
from chalknet.runtime.inference.memory_limits import enforce_memory_limits
from chalknet.runtime.ties.precision_fallback import GuardedEvaluator
from chalknet.runtime.ties.tie_resolution import TieResolver

#: Takes one array per input, and returns the output, or a tuple of several.
ArrayFunction = Callable[..., Array]

#: The fewest examples at which a matrix product runs at full speed, by the first of these axis
#: kinds that the model has. An image or a sequence contributes several matrix rows.
_MIN_BLOCK_ROWS = {"window": 32, "step": 128, "feature": 2_048, "channel": 32, "position": 32}
#: With a larger parameter, BLAS makes better use of the threads than blocks do.
_MAX_THREADED_PARAMETER_SIZE = 50_000
_MAX_THREADED_BLOCK_BYTES = 1 << 20
_MAX_CACHED_SHAPES = 64


class ForwardPass:
    """Call it on one example, or on one example per row. It pickles as its model."""

    def __init__(self, model: Model) -> None:
        self.model = model
        equations = get_executed_forward(model)
        self.executor = Executor(equations, model.require_values())
        enforce_memory_limits(model)
        self._guard = GuardedEvaluator(model) if model.needs_exact_comparisons else None
        self._output_ids = [tensor.id for tensor in model.output_tensors]
        self._tensor_ids = tuple(equation.tensor.id for equation in equations)
        self._max_tensor_size = max(count_elements(equation.tensor) for equation in equations)
        kinds = {axis.kind for axis in collect_axes(model.equations).values()}
        self._min_block_rows = next(
            (n for kind, n in _MIN_BLOCK_ROWS.items() if kind in kinds), _MIN_BLOCK_ROWS["feature"]
        )
        # Arbitrary-precision arithmetic keeps its precision in shared state.
        is_thread_safe = not self._guard and not any(f.is_custom for f in model.functions)
        max_parameter_size = max(map(count_elements, model.parameters), default=0)
        self.uses_threads = is_thread_safe and max_parameter_size <= _MAX_THREADED_PARAMETER_SIZE
        #: The function for each (shape, dtype, shape, dtype, ...) of NumPy inputs seen so far.
        self.dispatch_cache: dict[Hashable, ArrayFunction] = {}

    def __reduce__(self) -> tuple[type[ForwardPass], tuple[Model]]:
        return ForwardPass, (self.model,)

    def __call__(self, /, *arguments: object, **named: object) -> Array:
        """Take the inputs in order or by name. Return the output, or a tuple of several."""
        if not named and (function := self.dispatch_cache.get(get_dispatch_key(arguments))):
            return function(*arguments)
        return self.predict_outputs(collect_arguments(self.model, arguments, named))

    def predict_outputs(self, data: object) -> Array:
        """`data` is the only input, or several as a sequence or a mapping by name."""
        tensors = self.model.input_tensors_by_name
        parsed: Array = parse_values(data, tensors, "input", lambda value, _: parse_input(value))
        operands = list_values(parsed)
        if function := self.dispatch_cache.get(get_dispatch_key(operands)):
            return function(*operands)
        inputs = parse_model_inputs(parsed, self.model)
        if self._guard and any(isinstance(x, ExactArray) for x in inputs.arrays.values()):
            arrays = self._trace_inputs(inputs, None)
            return pack_results([arrays[key] for key in self._output_ids])
        floats = list(inputs.floats.values())
        backend, dtype = get_array_backend(floats[0]), floats[0].dtype
        if inputs.row_count is None:
            function = self._compile(False, backend, dtype)
        else:
            function = self._compile_for_batch(inputs.row_count, backend, dtype)
        if key := get_dispatch_key(floats):
            if len(self.dispatch_cache) > _MAX_CACHED_SHAPES:
                self.dispatch_cache.clear()
            self.dispatch_cache[key] = function
        return function(*floats)

    def _compile(self, is_batched: bool, backend: Backend, dtype: DTypeLike) -> ArrayFunction:
        """Return the function from the inputs to the outputs, all in storage order."""
        if self._guard:
            return partial(self._call_guarded, self._guard, is_batched)
        program = self.executor.compile_program(self._output_ids, is_batched, backend, dtype)
        arrays = self.executor.get_parameter_arrays(backend, dtype)
        parameters = [arrays[tensor.id] for tensor in program.inputs if tensor.id in arrays]
        is_unary = len(self.model.input_tensors) == len(self._output_ids) == 1
        if not is_unary or not parameters or program.takes_batch_size:
            return partial(self._call_program, program, arrays, is_batched)
        function = partial(program.function, *parameters)
        if not is_batched:
            return function
        input_order = RUNTIME_LAYOUT.get_axis_order(program.inputs[-1])
        output_order = RUNTIME_LAYOUT.get_axis_order(program.outputs[0])
        return lambda x: function(x.transpose(input_order)).transpose(output_order)

    def _bind_inputs(self, inputs: Sequence[Array]) -> dict[str, Array]:
        return {t.id: x for t, x in zip(self.model.input_tensors, inputs, strict=True)}

    def _call_program(
        self,
        program: CompiledProgram,
        parameters: Mapping[str, Array],
        is_batched: bool,
        *inputs: Array,
    ) -> Array:
        batch_size = len(inputs[0]) if is_batched else 1
        results = program({**parameters, **self._bind_inputs(inputs)}, batch_size)
        # An output may be a view of the caller's array, or of another output.
        xp = get_array_backend(inputs[0]).module
        return pack_results([xp.array(results[key])[()] for key in self._output_ids])

    def _call_guarded(self, guard: GuardedEvaluator, is_batched: bool, *inputs: Array) -> Array:
        batch = Batch(self._bind_inputs(inputs if is_batched else [x[None] for x in inputs]))
        results = guard(batch, self._output_ids).values()
        return pack_results([array if is_batched else array[0] for array in results])

    def get_block_rows(self, row_count: int, backend: Backend, dtype: DTypeLike) -> int:
        """Return the number of examples in each block of a batch of `row_count`."""
        block_size = backend.block_size
        # Threads contend for the GIL between NumPy calls, so make those longer.
        if self.uses_threads and backend.module is np:
            block_size = max(block_size, row_count * self._max_tensor_size // 8)
            block_size = min(block_size, _MAX_THREADED_BLOCK_BYTES // np.dtype(dtype).itemsize)
        return int(max(self._min_block_rows, block_size // self._max_tensor_size))

    def allocate_outputs(self, row_count: int, backend: Backend, dtype: DTypeLike) -> list[Array]:
        shapes = [(row_count, *tensor.shape) for tensor in self.model.output_tensors]
        return [backend.module.empty(s, dtype, "F" if len(s) == 2 else "C") for s in shapes]

    def _compile_for_batch(
        self, row_count: int, backend: Backend, dtype: DTypeLike
    ) -> ArrayFunction:
        """Return the function for `row_count` examples, which splits a large batch into blocks."""
        function = self._compile(True, backend, dtype)
        uses_threads = self.uses_threads and backend.module is np
        block_rows = self.get_block_rows(row_count, backend, dtype)
        if row_count <= block_rows:
            return function

        def run_blocks(*inputs: Array) -> Array:
            outputs = self.allocate_outputs(row_count, backend, dtype)
            run_in_blocks(function, inputs, outputs, block_rows, uses_threads)
            return pack_results(outputs)

        return run_blocks

    @cached_property
    def _tie_resolver(self) -> TieResolver:
        return TieResolver(self.model, self.executor)

    def compute_trace(self, data: object, at_breakpoints: bool = False) -> dict[str, Array]:
        """Return every forward tensor by id, for one example or a batch.

        Several inputs are a sequence, or a mapping by name.
        `at_breakpoints` also resolves the ties at breakpoints where the output is continuous.
        """
        inputs = parse_model_inputs(data, self.model)
        return self._trace_inputs(inputs, self._tie_resolver if at_breakpoints else None)

    def _trace_inputs(self, inputs: ModelInputs, resolver: TieResolver | None) -> dict[str, Array]:
        is_batched = inputs.row_count is not None
        if not self._guard and not (resolver and resolver.has_breakpoints):
            return self.executor(inputs.floats, self._tensor_ids, is_batched)
        arrays = self.compute_batch_trace(inputs.to_batch(), resolver)
        return arrays if is_batched else {key: array[0] for key, array in arrays.items()}

    def compute_batch_trace(self, batch: Batch, resolver: TieResolver | None) -> dict[str, Array]:
        """Return every forward tensor of a batch, and the argmaxes that `resolver` decides."""
        if resolver and resolver.has_breakpoints:
            return resolver(batch)
        if self._guard:
            return self._guard(batch, self._tensor_ids)
        return self.executor(batch.floats, self._tensor_ids)


def get_dispatch_key(arguments: Sequence[Array]) -> tuple[Hashable, ...]:
    """Return an empty tuple unless every argument is a plain NumPy array."""
    key: tuple[Hashable, ...] = ()
    for x in arguments:
        if type(x) is not np.ndarray:
            return ()
        key += (x.shape, x.dtype)
    return key


def collect_arguments(
    model: Model, arguments: Sequence[object], named: Mapping[str, object]
) -> object:
    """Return the arguments of a call as one value: an array, a tuple or a mapping by name."""
    names = [tensor.symbol or "x" for tensor in model.input_tensors]
    if len(arguments) > len(names) or not (arguments or named):
        raise build_count_error(names, "input", len(arguments))
    if not named:
        return pack_results(arguments)
    positional = dict(zip(names, arguments, strict=False))
    if name := next((name for name in named if name in positional), None):
        raise ChalknetError(f"the input {name} is given by position and by name. Give it once.")
    return {**positional, **named}
