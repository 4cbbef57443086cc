"""The nested and the collapsed matrix forms against the layers taken one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from sympy import Expr

from chalknet.interpreter.arbitrary_precision import (
    UndefinedValueError,
    ValueTable,
    get_interpreter,
    unroll_in_evaluation_order,
)
from chalknet.ir.equations import Equations
from chalknet.ir.layout import Layout
from chalknet.ir.matrices import ShapeMismatchError
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.model.structure import has_only_unitwise_layers
from chalknet.passes.expand import expand_entries
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.matrix_forms.vectorize import vectorize_equation
from chalknet.passes.textbook.closed_form import (
    MAX_NESTED_LAYERS,
    build_closed_form,
    distribute_matmul,
    find_collapsible_layers,
    has_indexed_closed_form,
    remove_activation,
    split_by_output,
)
from chalknet.verification.numeric_comparison import PRECISE_REFERENCE
from chalknet.verification.report import Comparison
from chalknet.verification.synthetic_inputs import AxisSizes


def verify_closed_forms(
    model: Model,
    layout: Layout,
    sizes: AxisSizes,
    generate_operands: Callable[[Equations], Mapping[str, ExactArray]],
) -> Iterator[Comparison]:
    def compare_form(subject: str, form: Expr, equations: Equations) -> Iterator[Comparison]:
        table = ValueTable(generate_operands(equations), sizes.symbol_values)
        try:
            table.evaluate_equations(unroll_in_evaluation_order(equations, sizes))
        except UndefinedValueError:
            return
        # One entry suffices, since it contains every entry of the earlier layers.
        interpreter = get_interpreter()
        try:
            last_entry = expand_entries(form, sizes)[-1]
            value = interpreter.evaluate_expression(last_entry, table.__getitem__)
        except (ValueError, IndexError) as error:  # NumPy raises these for mismatched shapes.
            raise ShapeMismatchError(error) from None
        output = equations[-1].tensor
        actual = interpreter.to_mpf(value)
        expected = interpreter.to_mpf(table[output[sizes(output.axes[0])[-1]]])
        difference = float(abs(actual - expected))
        failure = None
        if difference > 1e-30 * (1 + abs(expected)):
            failure = f"it gives {float(actual):.12g}, not {float(expected):.12g}"
        yield Comparison(subject, PRECISE_REFERENCE, sizes.random_scope, 1, difference, failure)

    is_shallow = 1 < len(model.nodes) <= MAX_NESTED_LAYERS
    if is_shallow and has_only_unitwise_layers(model) and has_indexed_closed_form(model):
        for equations in split_by_output(model, model.equations):
            nested = build_closed_form(Forms(equations, layout).single)
            form = vectorize_equation(nested, layout).value
            yield from compare_form("closed form", form, equations)
    if pair := find_collapsible_layers(model):
        linear_equations = remove_activation(*pair)
        nested = build_closed_form(linear_equations)
        form = distribute_matmul(vectorize_equation(nested, layout.with_separate_bias()).value)
        yield from compare_form("two layers collapsed to one", form, linear_equations)
