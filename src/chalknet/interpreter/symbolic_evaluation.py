"""The domain of SymPy numbers: rationals, and closed forms where a value is irrational."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from fractions import Fraction

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr
from sympy.printing.str import StrPrinter

from chalknet import limits
from chalknet.interpreter.arbitrary_precision import (
    COMPARISON_DIGITS,
    Number,
    ValueTable,
    get_interpreter,
    unroll_in_evaluation_order,
)
from chalknet.interpreter.scalar_interpreter import ScalarInterpreter
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call
from chalknet.ir.layout import Layout
from chalknet.ir.nodes import find_nodes
from chalknet.ir.tensors import Entry
from chalknet.model.data.examples import ExampleValues
from chalknet.model.data.named_values import bind_values, list_values
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.model.training.hyperparameters import get_hyperparameters
from chalknet.passes.differentiation.training import TrainingEquations
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.unroll import count_equation_terms


class _SymbolicInterpreter(ScalarInterpreter[Expr]):
    """Compares numerically, since SymPy may leave a comparison of closed forms undecided."""

    def convert_constant(self, constant: Expr) -> Expr:
        return constant

    def select_branch(self, piecewise: Expr, lookup: Callable[[Expr], Expr]) -> Expr:
        precise = get_interpreter(COMPARISON_DIGITS)
        return precise.select_branch(piecewise, lambda leaf: _approximate_value(lookup(leaf)))

    def apply_operation(self, operation: str, operands: list[Expr], node: Expr) -> Expr:
        if operation == "add":
            return sympy.Add(*operands)
        if operation not in ("window_max", "argmax", "sign", "delta"):
            return node.func(*operands)
        precise = get_interpreter(COMPARISON_DIGITS)
        numbers = list(map(_approximate_value, operands))
        if operation == "window_max":
            return operands[precise.find_first_maximum(numbers)]
        return sympy.Rational(precise.apply_operation(operation, numbers, node))


def _approximate_value(closed_form: Expr) -> Number:
    return get_interpreter(COMPARISON_DIGITS).evaluate_expression(closed_form, {}.__getitem__)


def evaluate_symbolically(expression: Expr, lookup: Callable[[Expr], Expr]) -> Expr:
    return _SymbolicInterpreter().evaluate_expression(expression, lookup)


def evaluate_model_exactly(
    model: Model, x: ExampleValues, y: ExampleValues | None = None, backward: bool = False
) -> dict[str, NDArray[np.object_]]:
    """Return the forward pass of the batch `x`, and if `backward` the loss and gradients too."""
    arrays = {**model.require_values(), **get_hyperparameters(model)}
    arrays |= bind_values(model.input_tensors, x) | bind_values(model.target_tensors, y)
    equations = model.equations
    if backward:
        equations = TrainingEquations.for_model(model).executed_equations
    row_count = list_values(x)[0].shape[0]
    return _evaluate_closed_forms(Forms(equations, Layout(), row_count).batch, arrays)


def _evaluate_closed_forms(
    equations: Equations, arrays: Mapping[str, ExactArray]
) -> dict[str, NDArray[np.object_]]:
    limits.EXACT_TERMS.enforce(sum(map(count_equation_terms, equations)))
    unrolled = unroll_in_evaluation_order(equations)
    # The numeric pass finds which values are rational, and raises where one is undefined.
    table = ValueTable(arrays).evaluate_equations(unrolled)
    _enforce_size_limits(unrolled, table)
    closed_forms: dict[Entry, Expr] = {}

    def get_closed_form(entry: Entry) -> Expr:
        return closed_forms[entry] if entry in closed_forms else sympy.Rational(table[entry])

    results = {e.tensor.id: np.empty(e.tensor.shape, dtype=object) for e in equations}
    for target, expression in unrolled:
        closed_forms[target] = evaluate_symbolically(expression, get_closed_form)
        results[target.tensor.id][target.offsets] = closed_forms[target]
    return results


def _enforce_size_limits(unrolled: list[Equation], table: ValueTable) -> None:
    """A closed form contains those of all its operands, so it grows exponentially with depth."""
    term_counts: dict[Entry, int] = {}
    depths: dict[Entry, int] = {}
    for target, expression in unrolled:
        if isinstance(table[target], Fraction):
            limits.EXACT_BITS.enforce(max(map(int.bit_length, table[target].as_integer_ratio())))
            continue
        operands = find_nodes(expression, Entry)
        term_counts[target] = sum(term_counts.get(entry, 1) for entry in operands)
        depths[target] = max(depths.get(entry, 0) for entry in operands)
        if expression.has(Call, sympy.exp):
            depths[target] += 1
        limits.EXACT_CLOSED_FORM_TERMS.enforce(term_counts[target])
        limits.EXACT_NESTING.enforce(depths[target])


class _MathModulePrinter(StrPrinter):  # type: ignore[misc]
    def _print_Exp1(self, number: Expr) -> str:
        return "exp(1)"

    def _print_Function(self, call: Expr) -> str:
        return f"{type(call).__name__.lower()}({self.stringify(call.args, ', ')})"


def format_python_expression(value: Expr) -> str:
    """Return source such as '3/58' or '1/(1 + exp(-7/5))', with the names of the `math` module."""
    return str(_MathModulePrinter({"order": "none"}).doprint(value))
