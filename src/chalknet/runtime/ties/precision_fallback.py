"""Finds the examples that floats may decide wrongly, and recomputes them exactly.

In floats, 0.1 + 0.2 − 0.3 > 0, so a step function of that sum would return 1.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from sympy import Add, Expr, Mul

from chalknet import limits
from chalknet.errors import ChalknetError
from chalknet.interpreter.arbitrary_precision import (
    COMPARISON_DIGITS,
    ValueTable,
    to_float,
    unroll_in_evaluation_order,
)
from chalknet.ir.equations import Equation, Equations, eliminate_dead_code
from chalknet.ir.functions import Application, Call
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Entry
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.passes.batch import is_batch_invariant
from chalknet.passes.numerics.error_bounds import derive_error_bounds
from chalknet.passes.numerics.executed_form import get_executed_forward
from chalknet.passes.numerics.snapping import find_jumps
from chalknet.passes.unroll import count_equation_terms, count_expression_terms
from chalknet.runtime.execution.backends import Array, get_array_backend
from chalknet.runtime.execution.batch import Batch
from chalknet.runtime.execution.executor import Executor

#: One error bound serves a whole batch of at least this many rows, up to this depth.
_MIN_SHARED_BOUND_ROWS = 64
_MAX_SHARED_BOUND_DEPTH = 4


def count_operations(equations: Equations) -> int:
    """Return an upper limit on the rounded operations that lead to one entry of any result."""
    return sum(count_expression_terms(equation.value) + 8 for equation in equations)


class GuardedEvaluator:
    """The forward pass in floats. Rows within rounding error of a discontinuity are recomputed."""

    def __init__(self, model: Model) -> None:
        equations = get_executed_forward(model)
        calls = [call for _, value in equations for call in find_nodes(value, Call)]
        jumps = find_jumps(equations)
        compared = {t: points for t, points in jumps.items() if not is_batch_invariant(t)}
        self._discontinuities = [(t.id, float(p)) for t, points in compared.items() for p in points]
        #: The id of the error bound, by the id of each computed tensor with a discontinuity.
        self._bound_ids = {
            tensor.id: tensor.derive_tensor(Role.ERROR_BOUND).id
            for tensor in compared
            if tensor not in model.program.inputs
        }
        self._depth = max(len(model.nodes), len(calls))
        upstream = eliminate_dead_code(equations, self._bound_ids)
        self._can_share_bounds = (
            self._depth <= _MAX_SHARED_BOUND_DEPTH
            and not any(call.function.is_custom or call.function.subscript for call in calls)
            and all(map(_is_affine_or_activation, upstream))
        )
        values = model.require_values()
        self._executor = Executor(equations + derive_error_bounds(equations), values)
        self._exact_evaluator = ExactEvaluator(equations, values)
        self._operation_count = count_operations(equations)

    def __call__(self, batch: Batch, result_ids: Sequence[str]) -> dict[str, Array]:
        computed_ids = list(dict.fromkeys([*result_ids, *self._bound_ids]))
        with np.errstate(all="ignore"):
            arrays = self._executor(batch.floats, computed_ids)
            is_uncertain = self._find_uncertain_rows(arrays | batch.floats, batch)
        results = {key: arrays[key] for key in result_ids}
        if not is_uncertain.any():
            return results
        rows = batch.backend.to_host(is_uncertain).nonzero()[0]
        distinct, inverse = batch.select_distinct_rows(rows)
        if not distinct.is_finite():
            raise ChalknetError("the input holds inf. Replace it with a finite value.")
        if batch.dtype == np.float32:  # float64 decides most rows, far faster than fractions do.
            precise = self(Batch(distinct.to_exact_inputs()), result_ids)
        else:
            precise = self._exact_evaluator(distinct, result_ids)
        return replace_rows(results, rows, precise, inverse)

    def _compute_bounds(self, batch: Batch) -> dict[str, Array]:
        """Return the error bounds, by the id of the tensor that each one bounds."""
        inputs = batch.floats
        is_shared = self._can_share_bounds and batch.row_count >= _MIN_SHARED_BOUND_ROWS
        if is_shared:
            peaks = {key: measure_magnitude(x) for key, x in inputs.items()}
            is_shared = not any(map(math.isnan, peaks.values()))
        if is_shared:
            xp = batch.backend.module
            inputs = {key: xp.full_like(x[:1], peaks[key]) for key, x in inputs.items()}
        bounds = {key: abs(x) for key, x in inputs.items()}
        if self._bound_ids:
            arrays = self._executor(inputs, list(self._bound_ids.values()))
            bounds |= {key: arrays[bound_id] for key, bound_id in self._bound_ids.items()}
        if is_shared:
            # No derivative exceeds 2, so one row of the largest input bounds all rows.
            return {key: bound * 2.0**self._depth for key, bound in bounds.items()}
        return bounds

    def _find_uncertain_rows(self, arrays: Mapping[str, Array], batch: Batch) -> Array:
        """Return a mask of the rows with a value within its error bound of a discontinuity."""
        xp = batch.backend.module
        bounds = self._compute_bounds(batch)
        is_uncertain = xp.zeros(batch.row_count, dtype=bool)
        relative_error = self._operation_count * float(np.finfo(batch.dtype).eps)
        for tensor_id, point in self._discontinuities:
            z = arrays[tensor_id]
            margin = relative_error * bounds[tensor_id]
            is_clear = abs(z - point if point else z) > margin  # False for NaN.
            is_uncertain |= ~is_clear.all(axis=tuple(range(1, z.ndim)))
        if is_uncertain.any():  # A NaN input has no exact value, so its row keeps the float result.
            for x in batch.floats.values():
                is_uncertain &= ~xp.isnan(x).any(axis=tuple(range(1, x.ndim)))
        return is_uncertain


class ExactEvaluator:
    """Evaluates examples in fractions, and in arbitrary precision where a value is irrational."""

    def __init__(self, equations: Equations, values: Mapping[str, ExactArray]) -> None:
        self._equations = equations
        self._values = values
        self._shapes = {equation.tensor.id: equation.tensor.shape for equation in equations}

    @cached_property
    def _scalar_equations(self) -> list[Equation]:
        limits.EXACT_FALLBACK_TERMS.enforce(sum(map(count_equation_terms, self._equations)))
        return unroll_in_evaluation_order(self._equations)

    def __call__(self, batch: Batch, result_ids: Sequence[str]) -> dict[str, Array]:
        operands = {**batch.to_exact_inputs(), **batch.targets}
        examples = {key: x.split_rows() for key, x in operands.items()}
        results = {key: np.zeros((batch.row_count, *self._shapes[key])) for key in result_ids}
        for row in range(batch.row_count):
            table = ValueTable({**self._values, **{key: x[row] for key, x in examples.items()}})
            table.evaluate_equations(self._scalar_equations, COMPARISON_DIGITS)
            # A scan's entries are in the order of its steps, which need not be row-major.
            for entry, value in table.items():
                if entry.tensor.id in results:
                    results[entry.tensor.id][row, *entry.offsets] = to_float(value)
        return results


def _is_affine_or_activation(equation: Equation) -> bool:
    """Whether `equation` defines a vector as W x + b, as g(z), or as a copy."""
    value = equation.value
    if len(equation.tensor.axes) != 1:
        return False
    if isinstance(value, Application | Entry):
        return isinstance(value, Entry) or isinstance(value.argument, Entry)
    terms = _remove_parameters(Add.make_args(value))
    if len(terms) != 1 or not isinstance(terms[0], IndexSum):
        return False
    factors = _remove_parameters(Mul.make_args(terms[0].body))
    return len(factors) == 1 and isinstance(factors[0], Entry)


def _remove_parameters(nodes: Sequence[Expr]) -> list[Expr]:
    return [node for node in nodes if not (isinstance(node, Entry) and node.tensor.is_parameter)]


def measure_magnitude(array: Array) -> float:
    """Return max |array| without allocating an array."""
    return max(float(array.max()), -float(array.min()))


def replace_rows(
    arrays: Mapping[str, Array], rows: Array, distinct: Mapping[str, Array], inverse: Array
) -> dict[str, Array]:
    """Return copies of `arrays` that have the host arrays `distinct[id][inverse]` at `rows`."""
    # An identity layer's output may be the caller's array.
    copies = {key: array.copy() for key, array in arrays.items()}
    for key, array in copies.items():
        array[rows] = get_array_backend(array).module.asarray(distinct[key][inverse], array.dtype)
    return copies
