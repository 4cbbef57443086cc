"""How far worked numbers may differ because they are rounded."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.evaluation.evaluator import Evaluator
from chalknet.verification.proofreading.evaluation.values import Value, combine_values
from chalknet.verification.proofreading.links import Link, is_numeric

_MAXIMUM_NUMBER_COUNT = 200


def _count_decimals(number: nodes.Number) -> int:
    return len(number.digits.partition(".")[2])


def _list_numbers(side: Formula) -> list[nodes.Number]:
    return [node for node in syntax.walk_formula(side) if isinstance(node, nodes.Number)]


def _is_result(side: Formula) -> bool:
    """Whether `side` is a number, with a sign or a power of ten, or a matrix of such numbers."""
    match side:
        case nodes.Sum((term,)) | nodes.Bracketed(_, term) | nodes.Scripted(term, None):
            return _is_result(term)
        case nodes.Product((mantissa, nodes.Scripted(nodes.Number("10")))):
            return _is_result(mantissa)
        case nodes.Matrix() | nodes.Listing():
            return all(_is_result(cell) for cell in syntax.list_children(side) if cell)
    return isinstance(side, nodes.Number)


def _measure_rounding(
    side: Formula, numbers: Sequence[nodes.Number], evaluator: Evaluator
) -> Value:
    """Return how much `side` changes if each of `numbers` is off by half of its last digit."""
    (exact,) = evaluator.evaluate_sides([side])
    total = Value.from_array(0)
    for number in numbers[:_MAXIMUM_NUMBER_COUNT]:
        evaluator.number_offsets = {id(number): 0.5 * 10.0 ** -_count_decimals(number)}
        (shifted,) = evaluator.evaluate_sides([side])
        total = combine_values(lambda t, a, b: t + np.nan_to_num(abs(a - b)), total, shifted, exact)
    evaluator.number_offsets = {}
    return total


def measure_margin(link: Link, evaluator: Evaluator) -> Value:
    """Return the rounding error of the result, at its printed precision.

    After =, an integer is exact. In a step such as 0.62 + 1, the longest new decimals are rounded.
    """
    is_reversed = not is_numeric(link.right) or (
        _is_result(link.left) and not _is_result(link.right)
    )
    source, result = (link.right, link.left) if is_reversed else (link.left, link.right)
    numbers = _list_numbers(result)
    longest = max(map(_count_decimals, numbers), default=0)
    if not _is_result(result):
        copied = _list_numbers(source)
        rounded = [n for n in numbers if _count_decimals(n) == longest > 0 and n not in copied]
    elif longest:
        rounded = [number for number in numbers if _count_decimals(number)]
    else:
        is_scaled = isinstance(result, nodes.Product)
        rounded = numbers[: 1 if is_scaled else None] if link.relation == "≈" else []
    return _measure_rounding(result, rounded, evaluator)


def measure_operand_margin(link: Link, evaluator: Evaluator) -> Value:
    """Return the error that rounded operands cause, if they have the result's precision."""
    result_decimals = max(map(_count_decimals, _list_numbers(link.right)), default=0)
    numbers = _list_numbers(link.left)
    rounded = [n for n in numbers if _count_decimals(n) >= max(2, result_decimals - 1)]
    is_worked = result_decimals > 0 and not _is_result(link.left)
    return _measure_rounding(link.left, rounded if is_worked else [], evaluator)
