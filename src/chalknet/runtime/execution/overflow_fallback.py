"""Wrappers around a compiled activation, for arguments that its kernel doesn't cover."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from chalknet.codegen.stable_kernels import get_activation_kernel
from chalknet.interpreter.arbitrary_precision import UndefinedValueError, get_interpreter, to_float
from chalknet.ir.functions import Function
from chalknet.model.data.values import to_shortest_fraction
from chalknet.runtime.execution.backends import Array, Backend


def propagate_nan(compiled: Callable[[Array], Array], backend: Backend) -> Callable[[Array], Array]:
    xp = backend.module

    def evaluate_keeping_nan(z: Array) -> Array:
        result = compiled(z)
        xp.copyto(result, z, where=xp.isnan(z))
        return result

    return evaluate_keeping_nan


def add_overflow_fallback(
    function: Function, compiled: Callable[[Array], Array], backend: Backend
) -> Callable[[Array], Array]:
    """Wrap `compiled` to recompute non-finite or overflowed results in arbitrary precision."""
    xp = backend.module
    kernel = get_activation_kernel(function)

    def evaluate_precisely(z: float) -> float:
        try:
            argument = to_shortest_fraction(z)
            return to_float(get_interpreter().evaluate_formula(function.formula, argument))
        except UndefinedValueError:
            result_name = "derivative" if function.antiderivative else "value"
            raise UndefinedValueError(
                f"the activation {function.text} has no finite {result_name} at z = {z:.6g}. "
                "Change the input, or the activation."
            ) from None

    def evaluate_with_fallback(z: Array) -> Array:
        overflows: list[str] = []
        with np.errstate(all="ignore", over="call", call=lambda flag, _: overflows.append(flag)):
            result = compiled(z)
            is_valid = xp.isfinite(result)
            # An overflow can leave a finite result, as in z / sqrt(1 + z²). CuPy reports none.
            if overflows or xp is not np:
                is_valid &= abs(z) <= kernel.tail_bound
            if is_valid.all():
                return result
            has_failed = ~is_valid & xp.isfinite(z)
            distinct, inverse = np.unique(backend.to_host(z[has_failed]), return_inverse=True)
            precise = np.array(list(map(evaluate_precisely, distinct.tolist())))
            result[has_failed] = xp.asarray(precise[inverse])
        return result

    return evaluate_with_fallback
