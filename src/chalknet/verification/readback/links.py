"""The comparison of two adjacent sides of a chain, at one set of values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from chalknet.errors import ChalknetError
from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.evaluation.errors import ShapeError, UnsupportedError
from chalknet.verification.proofreading.evaluation.readings import Reading
from chalknet.verification.proofreading.evaluation.values import Value, combine_values, format_shape
from chalknet.verification.readback.instances import TensorValues
from chalknet.verification.readback.literals import read_literal
from chalknet.verification.readback.names import DisplayLegend
from chalknet.verification.readback.page_evaluator import PageEvaluator

_MAX_READINGS = 16
#: What the reader can't interpret must never stop a document, whichever way it shows.
_READER_ERRORS = (
    ChalknetError,
    ArithmeticError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)
#: Relative errors. Between the two, floats can't tell whether the sides are equal.
_EQUAL_ERROR, _UNEQUAL_ERROR = 1e-11, 1e-7
#: The same bound for central differences, of first and second order.
_DIFFERENCE_ERROR = 1e-6
#: Twice the relative error past which a worked example takes more decimals.
_DRIFT_SHARE = 0.02


class Verdict(NamedTuple):
    status: Literal["correct", "incorrect", "unchecked"]
    reason: str = ""


class Link(NamedTuple):
    #: The first side of the chain, which gives the free indices their ranges.
    first: Formula
    left: Formula
    right: Formula


def select_verdict(alternatives: Iterable[Verdict]) -> Verdict:
    """Correct if one alternative is, and incorrect only if all are."""
    verdicts = []
    for verdict in alternatives:
        if verdict.status == "correct":
            return verdict
        verdicts.append(verdict)
    return max(verdicts, key=lambda verdict: verdict.status == "unchecked")


def compare_sides(
    link: Link,
    legend: DisplayLegend,
    values: TensorValues,
    is_rounded: bool = False,
    drift: float = 0,
) -> Verdict:
    """With `is_rounded`, a number on the right may be off by half a unit in its last place.

    With `drift`, the sides may also differ by that much, plus a share of their size.
    """

    def list_verdicts() -> Iterator[Verdict]:
        choices: Reading | None = Reading()
        for _ in range(_MAX_READINGS):
            if choices is None:
                return
            try:
                yield _compare_values(
                    link, PageEvaluator(legend, values, choices), is_rounded, drift
                )
            except ShapeError as error:
                yield Verdict("incorrect", str(error))
            except _READER_ERRORS as error:
                yield Verdict("unchecked", str(error))
            choices = choices.create_next()
        yield Verdict("unchecked", "it has too many readings")

    return select_verdict(list_verdicts())


def _compare_values(
    link: Link, evaluator: PageEvaluator, is_rounded: bool, drift: float
) -> Verdict:
    literal = read_literal(link.right)
    sides = [link.left] if literal else [link.left, link.right]
    evaluator.collect_subscript_names(link)
    if link.first is not link.left and evaluator.subscript_names:
        evaluator.evaluate_sides([link.first])
    left, *others = evaluator.evaluate_sides(sides)
    right = Value(literal.array) if literal else others[0]
    if literal and literal.is_elided:
        visible = literal.select_visible(left.array)
        if left.indices:
            raise UnsupportedError("a matrix of numbers has a free index")
        left = left if visible is None else Value(visible)
    is_broadcast = evaluator.page.has_repeated_value or (left.is_scalar and right.is_scalar)
    if left.shape != right.shape and not (is_broadcast or nodes.Number("0") in link[1:]):
        raise ShapeError(
            f"a {format_shape(left.shape)} is set equal to a {format_shape(right.shape)}"
        )
    actual = combine_values(lambda a, b: a + np.zeros_like(b), left, right).array
    stated = combine_values(lambda a, b: b + np.zeros_like(a), left, right).array
    if not (np.isfinite(actual).all() and np.isfinite(stated).all()):
        raise UnsupportedError("a side has no finite value in floats")
    size = np.maximum(abs(actual), abs(stated))
    allowance = drift + (_DRIFT_SHARE * size if drift else 0)
    if literal and is_rounded:
        allowance = allowance + literal.precision
    # Terms that cancel leave an error in proportion to their own size.
    scale = max(size.max(initial=0), _find_largest_numeral(link.left), 1e-2)
    if evaluator.page.tensors.has_differences:
        allowance = allowance + _DIFFERENCE_ERROR * max(scale, 1)
    excess = abs(actual - stated) - allowance
    if excess.max(initial=0) <= _EQUAL_ERROR * scale:
        return Verdict("correct")
    if excess.max() <= _UNEQUAL_ERROR * scale:
        return Verdict("unchecked", "the sides differ by no more than floats might")
    worst = np.unravel_index(excess.argmax(), excess.shape)
    return Verdict(
        "incorrect", f"one side is {actual[worst]:.9g} where the next is {stated[worst]:.9g}"
    )


def _find_largest_numeral(side: Formula) -> float:
    numbers = (node for node in syntax.walk_formula(side) if isinstance(node, nodes.Number))
    return max((float(number.digits) for number in numbers), default=0)
