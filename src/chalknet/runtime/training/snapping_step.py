"""A gradient descent step that snaps the ties at its breakpoints."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from chalknet.ir.roles import Role
from chalknet.passes.numerics.snapping import UNIT_ROUNDOFF, apply_snapping
from chalknet.runtime.execution.backends import Array, Backend
from chalknet.runtime.execution.compiled_program import CompiledProgram
from chalknet.runtime.execution.executor import Executor
from chalknet.runtime.execution.kernels import snap_to_point
from chalknet.runtime.ties.tie_detection import Magnitudes, TieDetector

#: The number of steps after which the detector's threshold is recomputed.
_REFRESH_INTERVAL = 128
#: The factor by which the error bounds may grow between two refreshes.
_GROWTH_ALLOWANCE = 32
#: The rounding errors that updated parameters may have accumulated, in units of roundoff.
_UPDATE_ROUNDINGS = 2_048


class SnappingStep:
    """Takes the arguments of `program.function`, and returns the cost and the new parameters.

    It runs in float64, and skips snapping while the detector finds no value near a breakpoint.
    """

    def __init__(
        self, executor: Executor, result_ids: Sequence[str], detector: TieDetector, backend: Backend
    ) -> None:
        self._executor = executor
        self._result_ids = result_ids
        self._detector = detector
        self._backend = backend
        self._monitored_ids = [tensor.id for tensor in detector.decisions.points]
        output_ids = [*result_ids, *self._monitored_ids]
        self.program = executor.compile_program(output_ids, True, backend, np.float64)
        self._indices = {tensor.id: index for index, tensor in enumerate(self.program.inputs)}
        updated = (tensor.base for tensor in self.program.outputs if tensor.role is Role.UPDATED)
        self._parameter_indices = [self._indices[tensor.id] for tensor in updated if tensor]
        self._targets: dict[str, Array] = {}
        self._magnitudes: Magnitudes = {}
        self._previous_arguments: Sequence[Array] = ()
        self._step_count = 0
        self._threshold = np.inf

    def __call__(self, *arguments: Array) -> Sequence[Array]:
        if self._step_count % _REFRESH_INTERVAL == 0:
            self._refresh_threshold(arguments)
        self._step_count += 1
        previous_arguments = self._previous_arguments
        self._previous_arguments = arguments
        if self._threshold < np.inf:
            outputs: Sequence[Array] = self.program.function(*arguments)
            result_count = len(self._result_ids)
            monitored = dict(zip(self._monitored_ids, outputs[result_count:], strict=True))
            if self._detector.is_tie_free(monitored, self._targets, self._threshold):
                return outputs[:result_count]
            self._threshold = np.inf  # Ties tend to persist, so don't run both programs.
        return self._run_snapped(list(arguments), previous_arguments)

    def _refresh_threshold(self, arguments: Sequence[Array]) -> None:
        changed_arrays = {}
        for index, tensor in enumerate(self.program.inputs):
            if tensor.role is Role.TARGET:
                self._targets[tensor.id] = arguments[index]
            if tensor.axes and (index in self._parameter_indices or not self._step_count):
                changed_arrays[tensor.id] = arguments[index]
        self._magnitudes |= self._detector.measure_magnitudes(changed_arrays)
        # A parameter near 0 may grow by any factor, so none counts as smaller than 0.1.
        magnitudes = {key: max(value, 0.1) for key, value in self._magnitudes.items()}
        threshold = self._detector.compute_threshold(magnitudes, _UPDATE_ROUNDINGS)
        self._threshold = _GROWTH_ALLOWANCE * threshold

    @cached_property
    def _snapping_program(self) -> CompiledProgram:
        executor = Executor(apply_snapping(self._executor.forms.source, _UPDATE_ROUNDINGS), {})
        return executor.compile_program(self._result_ids, True, self._backend, np.float64)

    def _run_snapped(
        self, arguments: list[Array], previous_arguments: Sequence[Array]
    ) -> Sequence[Array]:
        if previous_arguments:  # An update can cancel too: 0.3 − 0.1 − 0.1 − 0.1 ≠ 0 in floats.
            for index in self._parameter_indices:
                margin = _UPDATE_ROUNDINGS * UNIT_ROUNDOFF * abs(previous_arguments[index])
                arguments[index] = snap_to_point(arguments[index], 0, margin)
        program = self._snapping_program
        operands = [arguments[self._indices[tensor.id]] for tensor in program.inputs]
        outputs: Sequence[Array] = program.function(*operands, *arguments[len(operands) :])
        return outputs
