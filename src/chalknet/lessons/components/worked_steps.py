"""Worked lines: formula, substitution, result. `=` means equal, and `≈` rounded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from sympy import Expr

from chalknet import limits
from chalknet.errors import ChalknetError
from chalknet.interpreter.arbitrary_precision import (
    COMPARISON_DIGITS,
    Number,
    UndefinedValueError,
    ValueTable,
    get_interpreter,
    unroll_in_evaluation_order,
)
from chalknet.ir.axes import Span
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Application
from chalknet.ir.matrices import Slice
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.sums import ElidedTerms
from chalknet.ir.tensors import Entry
from chalknet.lessons.components.matrix_displays import display_fitted
from chalknet.lessons.document.blocks import Block
from chalknet.lessons.lesson import Lesson, drop_augmentations
from chalknet.lessons.rounded_evaluation import RoundedEvaluation, collect_operands
from chalknet.model.data.values import ExactArray, Floats
from chalknet.passes.unroll import count_equation_terms, restore_elided_terms, unroll_equation
from chalknet.typesetting.layout.boxes import (
    APPROXIMATELY_EQUALS,
    ASSIGNMENT_ARROW,
    EQUALS,
    Box,
    EntryBox,
    Grid,
    Row,
    flatten_rows,
)
from chalknet.typesetting.layout.line_breaking import Statement
from chalknet.typesetting.layout.metrics import measure_width

#: The precision of true values, in decimal digits.
REFERENCE_DIGITS = 120
#: Up to this many terms, true values come from fractions and many digits rather than from floats.
MAX_EXACT_REFERENCE_TERMS = 4_000
#: Only a float below this is tested for being the residue of terms that cancel.
MAX_FLOAT_RESIDUE = 1e-10
#: At this precision, a sum returns 0 for a total below 1e-12 of its largest term.
_CANCELLATION_DIGITS = 17


def compute_true_values(
    lesson: Lesson,
    equations: Equations,
    inputs: Mapping[str, ExactArray],
    compute_floats: Callable[[], Mapping[str, Floats]],
) -> ValueTable:
    """Evaluate `equations` in high precision, or by `compute_floats` if they are too large."""
    term_count = sum(map(count_equation_terms, equations))
    if term_count > MAX_EXACT_REFERENCE_TERMS and not lesson.options.exact:
        return _tabulate_floats(lesson, equations, inputs, compute_floats())
    limits.EXACT_TERMS.enforce(term_count)
    has_breakpoints = any(function.breakpoints for function in lesson.model.functions)
    try:
        return ValueTable(inputs).evaluate_equations(
            unroll_in_evaluation_order(equations),
            COMPARISON_DIGITS if has_breakpoints else REFERENCE_DIGITS,
        )
    except UndefinedValueError as error:
        raise ChalknetError(f"in the worked example, {error}. Change the input.") from None


def _tabulate_floats(
    lesson: Lesson,
    equations: Equations,
    inputs: Mapping[str, ExactArray],
    results: Mapping[str, Floats],
) -> ValueTable:
    # Rounding removes the residue that floats leave where the terms of a weighted sum cancel.
    sums = {e.tensor.id for e in equations if e.tensor.role is Role.PRE_ACTIVATION}
    arrays = {name: np.array(np.round(a, 13) if name in sums else a) for name, a in results.items()}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ChalknetError("the worked example overflows. Scale its inputs down.")
    # The table holds read-only views, so it sees the corrections that are made to `arrays`.
    table = ValueTable({**inputs, **{name: ExactArray(a.view()) for name, a in arrays.items()}})
    _zero_cancellations(lesson, equations, table, arrays)
    return table


def _zero_cancellations(
    lesson: Lesson, equations: Equations, table: ValueTable, arrays: Mapping[str, Floats]
) -> None:
    """Set to 0 each shown entry of `arrays` that is only the rounding error of its float64 terms.

    The gradient of an attention key's bias, for example, is exactly 0, and about 1e-18 in floats.
    """
    names = {n for n, a in arrays.items() if ((a != 0) & (abs(a) < MAX_FLOAT_RESIDUE)).any()}
    if not names:
        return
    floats = get_interpreter(_CANCELLATION_DIGITS)

    def evaluate_leaf(node: Expr) -> Number:
        if isinstance(node, ElidedTerms):
            return floats.evaluate_expression(restore_elided_terms(node), evaluate_leaf)
        return floats.to_mpf(table[node])

    for equation in drop_augmentations(equations):
        if equation.tensor.id in names:
            for target, value in unroll_equation(equation, lesson.get_visible_indices):
                is_tiny = 0 < abs(table[target]) < MAX_FLOAT_RESIDUE
                if is_tiny and not floats.evaluate_expression(value, evaluate_leaf):
                    arrays[target.tensor.id][target.offsets] = 0


def get_relation(is_exact: bool) -> Box:
    return EQUALS if is_exact else APPROXIMATELY_EQUALS


def _strip_colours(box: Box) -> list[object]:
    """Return a value that is equal for two boxes exactly if they print the same characters."""
    parts: list[object] = []
    for part in flatten_rows(box):
        if isinstance(part, Grid):
            parts.append([list(map(_strip_colours, cells)) for cells in part.rows])
        elif isinstance(part, EntryBox):
            parts += _strip_colours(part.body)
        else:
            parts.append(part)
    return parts


def chain_relations(start: Box, steps: list[tuple[Box, Box]]) -> Row:
    """Join (relation, side) pairs, omitting a side that repeats the previous one."""
    boxes: list[Box] = []
    for relation, side in steps:
        if _strip_colours(side) != _strip_colours(boxes[-1] if boxes else start):
            boxes += [relation, side]
    return Row(tuple(boxes))


def typeset_worked_lines(
    lesson: Lesson, evaluation: RoundedEvaluation, equation: Equation
) -> list[Statement]:
    """Typeset a line for each entry. The formula is in the first line, and in all if it fits."""
    limits.WORKED_TERMS.enforce(count_equation_terms(equation, lesson.get_visible_indices))
    symbols = lesson.create_writer()
    operands = lesson.create_writer(value=evaluation.format_operand)
    results = lesson.create_writer(value=evaluation.format_result)
    formula_fits: bool | None = None

    def typeset_line(scalar_equation: Equation) -> Statement:
        nonlocal formula_fits
        target, value = scalar_equation
        name = symbols.typeset_symbol(target)
        formula = symbols.typeset_expression(value)
        operand_relation = get_relation(evaluation.has_exact_operands(value))
        result_relation = get_relation(target in evaluation.unrounded_entries)
        steps = [
            (operand_relation, operands.typeset_expression(value)),
            (result_relation, results.typeset_expression(target)),
        ]
        is_copy = isinstance(value, Entry)
        if is_copy and evaluation.format_operand(value) is not None:
            del steps[1]
        full_chain = chain_relations(name, [(EQUALS, formula), *steps])
        shows_formula = formula_fits is not False
        if formula_fits is None:
            formula_fits = measure_width(name) + measure_width(full_chain) < lesson.width_em - 2
        is_residual_sum = value.is_Add and all(isinstance(term, Entry) for term in value.args)
        is_typed_formula = target.tensor.is_typed and not isinstance(value, Application)
        is_activation = not (is_copy or is_residual_sum or is_typed_formula)
        if target.tensor.role is Role.ACTIVATION and is_activation:
            shows_formula = False
        chain = full_chain if shows_formula else chain_relations(name, steps)
        if target.tensor.role is Role.UPDATED:
            chain = Row((ASSIGNMENT_ARROW, *(chain.items[1:] or full_chain.items[1:] or [formula])))
        return Statement(name, chain)

    return lesson.map_visible_entries(equation, typeset_line)


def display_worked_matrices(
    lesson: Lesson,
    evaluation: RoundedEvaluation,
    equation: Equation,
    index_form: Equation,
    of_a_batch: bool = False,
    brief: bool = False,
) -> Iterator[Block]:
    """Display the matrix form, its operands' numbers (unless `brief`), and its result."""
    scalars = list(unroll_equation(index_form, lesson.get_visible_indices))
    substitution_relation = get_relation(all(evaluation.has_exact_operands(v) for _, v in scalars))
    result_relation = get_relation(all(t in evaluation.unrounded_entries for t, _ in scalars))
    (formula,) = lesson.typeset_equations([equation], of_a_batch=of_a_batch)
    # An activation's argument is the matrix just above, which needn't be printed again.
    is_copy = isinstance(equation.value, Slice) and equation.tensor.role is Role.ACTIVATION
    is_activation = isinstance(equation.value, Application) and not equation.tensor.base
    has_symbols = any(
        evaluation.format_operand(operand) is None
        for _, value in scalars
        for operand in collect_operands(value)
    )

    def typeset(span: Span) -> Statement:
        results = lesson.create_writer(of_a_batch, value=evaluation.format_result, span=span)
        result = results.typeset_expression(equation.target)
        if brief or is_copy or is_activation or has_symbols:
            steps = [(get_relation(all(evaluation.is_exact(t) for t, _ in scalars)), result)]
        else:
            operands = lesson.create_writer(of_a_batch, value=evaluation.format_operand, span=span)
            substitution = operands.typeset_expression(equation.value)
            steps = [(substitution_relation, substitution), (result_relation, result)]
        assert isinstance(formula.right, Row)
        relation, value = formula.right.items
        return Statement(formula.left, chain_relations(formula.left, [(relation, value), *steps]))

    parameters = [a for a in find_nodes(equation.value, Slice) if a.tensor.is_parameter]
    cell_writer = lesson.create_writer(value=evaluation.format_result)
    yield from display_fitted(lesson, typeset, parameters, cell_writer)
