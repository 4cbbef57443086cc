"""Generated code against the per-neuron equations, evaluated in fractions and 50 digits.

Each equation is compared separately, on the operands that the code itself computed. So the first
mismatch identifies the faulty equation, and its tolerance follows from its own terms: the error of
a sum of n terms is at most about n · ε times the sum of their magnitudes.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from fractions import Fraction
from itertools import product

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, Mul

from chalknet.errors import ChalknetError, NonFiniteError
from chalknet.interpreter.arbitrary_precision import UndefinedValueError, ValueTable, to_float
from chalknet.interpreter.error_scales import evaluate_with_error_scale
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call
from chalknet.ir.nodes import find_nodes
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.data.values import ExactArray
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.numerics.breakpoints import find_breakpoints
from chalknet.passes.unroll import count_expression_terms
from chalknet.runtime.execution.backends import Array, get_array_backend
from chalknet.verification.report import Comparison
from chalknet.verification.symbolic_comparison import ReferenceEquations
from chalknet.verification.synthetic_inputs import AxisSizes

#: About how many terms to evaluate for one equation before its entries are sampled.
TERM_BUDGET = 250
#: The most entries of one array to compare, however short their equation.
MAX_COMPARED_ENTRIES = 24
#: How many roundings an equation may make, besides one for each term.
EXTRA_ROUNDING_COUNT = 16
PRECISE_REFERENCE = "the per-neuron equations in fractions and 50 digits"


class NumericComparator:
    def __init__(self, forms: Forms, sizes: AxisSizes, scope: str) -> None:
        self.reference = ReferenceEquations(forms, sizes)
        self.sizes = sizes
        self.scope = scope

    def run_and_compare(
        self,
        subject: str,
        equations: Equations,
        operands: Mapping[str, ExactArray],
        run_code: Callable[[], Mapping[str, Array]],
    ) -> Comparison:
        """Compare the results of `run_code`. They are operands too, unless `operands` has them."""
        try:
            with np.errstate(all="ignore"):
                results = run_code()
        except (UndefinedValueError, NonFiniteError, OverflowError):
            # Python's floats raise an OverflowError where NumPy returns infinity.
            results = {}
        except ChalknetError:
            raise
        except Exception as error:  # Faulty source can raise any type.
            failure = f"it fails with {error!r}"
            return Comparison(subject, "its own shapes", self.scope, 0, 0, failure)
        host_results = {
            name: np.asarray(get_array_backend(array).to_host(array))
            for name, array in results.items()
        }
        return self._compare_results(subject, equations, host_results, operands)

    def _compare_results(
        self,
        subject: str,
        equations: Equations,
        results: Mapping[str, NDArray[np.floating]],
        operands: Mapping[str, ExactArray],
    ) -> Comparison:
        is_batched = any(equation.tensor.is_batched for equation in equations)
        arrays = {name: ExactArray(np.array(array, np.float64)) for name, array in results.items()}
        table = ValueTable({**arrays, **operands}, self.sizes.symbol_values)
        differences: list[float] = []
        is_sampled = False

        def find_mismatch(equation: Equation) -> str | None:
            nonlocal is_sampled
            tensor = equation.tensor
            array = results[tensor.id]
            if array.shape != (shape := self.sizes.get_shape(tensor)):
                return f"{tensor.id} has the shape {array.shape}, not {shape}"
            term_count = count_expression_terms(equation.value, self.sizes)
            limits = np.finfo(array.dtype)
            relative_tolerance = (term_count + EXTRA_ROUNDING_COUNT) * float(limits.eps)
            absolute_tolerance = float(limits.tiny) / float(limits.eps)
            entries = self._sample_entries(tensor, term_count)
            is_sampled |= len(entries) < array.size
            for entry in entries:
                try:
                    expression = self.reference.get_expression(entry, is_batched)
                    _restore_breakpoints(expression, results, table)
                    precise = evaluate_with_error_scale(expression, table.__getitem__)
                except (UndefinedValueError, OverflowError, ValueError):
                    continue  # An operand is outside the formula's domain, or is not finite.
                expected, error_scale = map(to_float, precise)
                if error_scale > float(limits.max):
                    continue
                actual = float(array[entry.offsets])
                difference = abs(actual - expected)
                if not difference <= relative_tolerance * error_scale + absolute_tolerance:
                    if not 0 < abs(actual) < math.inf and _exceeds_range(expression, table, limits):
                        continue
                    return f"{entry} is {actual:.12g}, but its equation gives {expected:.12g}"
                differences.append(difference)
            return None

        mismatches = (find_mismatch(e) for e in equations if e.tensor.id in results)
        failure = next(filter(None, mismatches), None)
        scope = f"{self.scope}, on a sample of the entries" if is_sampled else self.scope
        largest = max(differences, default=0.0)
        return Comparison(subject, PRECISE_REFERENCE, scope, len(differences), largest, failure)

    def _sample_entries(self, tensor: Tensor, term_count: int) -> list[Entry]:
        """Return all entries if they fit the budget, and otherwise the last and a seeded sample."""
        max_count = max(2, min(MAX_COMPARED_ENTRIES, TERM_BUDGET // term_count))
        ranges = [self.sizes(axis) for axis in tensor.axes]
        if math.prod(map(len, ranges)) <= max_count:
            return [tensor[index] for index in product(*ranges)]
        generator = random.Random(tensor.id)
        indices = [tuple(axis_range[-1] for axis_range in ranges)]
        indices += [tuple(map(generator.choice, ranges)) for _ in range(max_count - 1)]
        return [tensor[index] for index in dict.fromkeys(indices)]


def _exceeds_range(expression: Expr, table: ValueTable, limits: np.finfo[np.floating]) -> bool:
    """Whether a factor overflows or underflows as a float, as exp(800) does in exp(800) · y."""
    for factor in (f for node in find_nodes(expression, Mul) for f in node.args):
        with suppress(UndefinedValueError):  # It is in a case that is not selected.
            value = evaluate_with_error_scale(factor, table.__getitem__).value
            if value and not float(limits.tiny) <= abs(to_float(value)) <= float(limits.max):
                return True
    return False


def _restore_breakpoints(
    expression: Expr, results: Mapping[str, NDArray[np.floating]], table: ValueTable
) -> None:
    """Read a computed argument as a breakpoint, such as 1/3, if it is the nearest float to it."""
    for call in find_nodes(expression, Call):
        entry = call.argument
        if isinstance(entry, Entry) and entry.tensor.id in results:
            actual = results[entry.tensor.id][entry.offsets]
            for point in find_breakpoints(call.function.antiderivative or call.function):
                if point.is_Rational and actual == type(actual)(point):
                    table[entry] = Fraction(point.p, point.q)
