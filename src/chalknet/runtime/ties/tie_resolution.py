"""The forward pass of a model with exact parameters, with ties at breakpoints resolved."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
from sympy import Expr

from chalknet.interpreter.arbitrary_precision import UndefinedValueError
from chalknet.ir.equations import Equations, eliminate_dead_code
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry
from chalknet.model.model import Model
from chalknet.passes.numerics.breakpoints import pin_breakpoint_values
from chalknet.passes.numerics.executed_form import get_executed_forward
from chalknet.passes.numerics.snapping import Decisions, apply_snapping, find_decisions
from chalknet.passes.unroll import count_equation_terms
from chalknet.runtime.execution.backends import Array
from chalknet.runtime.execution.batch import Batch
from chalknet.runtime.execution.executor import Executor
from chalknet.runtime.ties.precision_fallback import ExactEvaluator, measure_magnitude, replace_rows
from chalknet.runtime.ties.tie_detection import Magnitudes, TieDetector

#: Snapping can't tell a tie from a miss in the last bits. Fractions can, and confirm the snapped
#: examples when the distinct ones have at most this many terms, which takes about a second.
_MAX_CONFIRMED_TERMS = 50_000


def evaluate_breakpoint(point: Expr, targets: Mapping[str, Array]) -> Array:
    """`point` is a number, or an entry of one of `targets`."""
    return targets[point.tensor.id] if isinstance(point, Entry) else float(point)


class TieResolver:
    """Computes every forward tensor, and those of `backward` that select a branch or an argmax."""

    def __init__(self, model: Model, executor: Executor, backward: Equations = ()) -> None:
        """`executor` runs the forward equations without snapping."""
        self._model = model
        self._backward = backward
        forward = get_executed_forward(model)
        self._all_equations = (*forward, *backward)
        self.decisions = Decisions({}, {}) if model.dtype else find_decisions(self._all_equations)
        jumps = find_decisions(forward if model.needs_exact_comparisons else (), jumps_only=True)
        #: Whether there are decisions besides the jumps, which `GuardedEvaluator` resolves.
        self.has_breakpoints = bool(self.decisions.tensors) and self.decisions != jumps
        decided_ids = (tensor.id for tensor in (*self.decisions.tensors, *self.decisions.pools))
        self._decisive = eliminate_dead_code(backward, decided_ids)
        self._equations = (*forward, *self._decisive)
        self._executor = Executor(self._equations, executor.values) if self._decisive else executor
        self._input_ids = self._executor.input_ids
        self._result_ids = tuple(equation.tensor.id for equation in self._equations)
        self._exact_evaluator = ExactEvaluator(self._equations, executor.values)
        self._thresholds_by_exponents: dict[tuple[int, ...], float] = {}

    def adapt_backward_equations(self) -> Equations:
        """Return `backward` as it runs on this resolver's results, which include a part of it."""
        remaining = tuple(e for e in self._backward if e not in self._decisive)
        return remaining if self._model.dtype else pin_breakpoint_values(remaining)

    @cached_property
    def detector(self) -> TieDetector:
        return TieDetector(self._equations, self.decisions)

    def __call__(self, batch: Batch) -> dict[str, Array]:
        """`batch` has the targets that `backward` reads."""
        inputs = batch.floats | batch.target_floats
        if not batch.row_count:
            return self._executor(inputs, self._result_ids)
        if batch.dtype != np.float64:
            arrays = self(batch.widen_to_float64())
            return {key: array.astype(batch.dtype) for key, array in arrays.items()}
        if math.isfinite(threshold := self._get_threshold(inputs)):
            arrays = self._executor(inputs, self._result_ids)
            if self.detector.is_tie_free(arrays, batch.target_floats, threshold):
                return arrays
        try:
            return self._evaluate_snapped(batch)
        except UndefinedValueError:
            # A bound needs the derivative of a user's formula, which may be infinite where the
            # formula is finite. If the formula itself is undefined, this raises again.
            return self._executor(inputs, self._result_ids)

    def _get_threshold(self, inputs: Mapping[str, Array]) -> float:
        """Return the detector's threshold for each input up to its next power of 2."""
        peaks = [measure_magnitude(inputs[key]) for key in self._input_ids]
        if not all(map(math.isfinite, peaks)):
            return math.inf
        exponents = tuple([math.frexp(peak)[1] for peak in peaks])
        if exponents not in self._thresholds_by_exponents:
            magnitudes = dict(self._parameter_magnitudes)
            for key, exponent in zip(self._input_ids, exponents, strict=True):
                magnitudes[key, 1] = 2 * 2.0 ** (exponent - 1)  # 2.0 ** 1024 would raise.
            self._thresholds_by_exponents[exponents] = self.detector.compute_threshold(magnitudes)
        return self._thresholds_by_exponents[exponents]

    @cached_property
    def _parameter_magnitudes(self) -> Magnitudes:
        arrays = {key: values.floats for key, values in self._executor.values.items()}
        return self.detector.measure_magnitudes(arrays)

    @cached_property
    def _snapping_executor(self) -> Executor:
        return Executor(apply_snapping(self._all_equations), self._executor.values)

    def _evaluate_snapped(self, batch: Batch) -> dict[str, Array]:
        points = self.decisions.points
        source_ids = {key: key for key in self._result_ids}
        source_ids |= {t.id: t.derive_tensor(Role.SNAPPED).id for t in points if t.id in source_ids}
        bound_ids = [tensor.derive_tensor(Role.ERROR_BOUND).id for tensor in points]
        with np.errstate(all="ignore"):
            inputs = batch.floats | batch.target_floats
            results = self._snapping_executor(inputs, [*source_ids.values(), *bound_ids])
        arrays = {key: results[source_id] for key, source_id in source_ids.items()}
        if not self._max_confirmed_rows:
            return arrays
        has_tie = batch.backend.module.zeros(batch.row_count, bool)
        for tensor, bound_id in zip(points, bound_ids, strict=True):
            is_inexact = results[bound_id] > 0
            for point in points[tensor]:
                is_on_point = arrays[tensor.id] == evaluate_breakpoint(point, batch.target_floats)
                has_tie |= (is_on_point & is_inexact).reshape(batch.row_count, -1).any(axis=1)
        rows = batch.backend.to_host(has_tie).nonzero()[0]
        return self._confirm_ties(arrays, batch, rows) if len(rows) else arrays

    def _confirm_ties(
        self, arrays: dict[str, Array], batch: Batch, rows: Array
    ) -> dict[str, Array]:
        """Return `arrays` with exact values at `rows`, unless too many of those are distinct."""
        distinct, inverse = batch.select_distinct_rows(rows)
        if distinct.row_count > self._max_confirmed_rows or not distinct.is_finite():
            return arrays
        exact = self._exact_evaluator(distinct, self._result_ids)
        return replace_rows(arrays, rows, exact, inverse)

    @cached_property
    def _max_confirmed_rows(self) -> float:
        if self._model.needs_exact_comparisons:
            return math.inf  # As in net(x), which decides every jump in fractions.
        return _MAX_CONFIRMED_TERMS // sum(map(count_equation_terms, self._model.equations))
