"""Sums, products and extrema over indices, with and without limits."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula
from chalknet.verification.proofreading.evaluation.errors import (
    InapplicableReadingError,
    MissingLayerError,
    UnboundIndexError,
    UnsupportedError,
)
from chalknet.verification.proofreading.evaluation.syntax import (
    Decorated,
    collect_names,
    get_index_name,
    join_factors,
    split_scripts,
    walk_formula,
)
from chalknet.verification.proofreading.evaluation.values import Value, combine_values

if TYPE_CHECKING:
    from chalknet.verification.proofreading.evaluation.evaluator import Evaluator

#: Each operator with its neutral element.
_REDUCTIONS = {
    "∑": (np.add, 0.0),
    "Σ": (np.add, 0.0),
    "∏": (np.multiply, 1.0),
    "max": (np.maximum, -np.inf),
    "min": (np.minimum, np.inf),
}
_MAXIMUM_TERM_COUNT = 4096
_UNCLEAR_RANGE = "what a sum runs over is unclear"


def is_reduction(head: Decorated) -> bool:
    return head.name in _REDUCTIONS and (bool(head.subscripts) or head.name in "∑∏")


def _get_bound_name(subscript: Formula) -> str:
    return get_index_name(
        subscript.sides[0] if isinstance(subscript, nodes.Relation) else subscript
    )


def collect_bound_names(node: Formula) -> set[str]:
    heads = filter(is_reduction, map(split_scripts, walk_formula(node)))
    return {_get_bound_name(subscript) for head in heads for subscript in head.subscripts}


def extend_reduction(node: nodes.Sum) -> nodes.Sum | None:
    """Read Σᵢ uᵢ + vᵢ as Σᵢ (uᵢ + vᵢ). Return None unless a later term has a sum's index."""
    for start, term in enumerate(node.terms[:-1]):
        if not isinstance(term, nodes.Product):
            continue
        heads = [i for i, item in enumerate(term.items[:-1]) if is_reduction(split_scripts(item))]
        if not heads:
            continue
        bound, end = collect_bound_names(term), start + 1
        while end < len(node.terms):
            if not bound & collect_names(node.terms[end]) - collect_bound_names(node.terms[end]):
                break
            end += 1
        if end > start + 1:
            cut = heads[-1] + 1
            first = join_factors(term.items[cut:], term.operators[cut:])
            body = nodes.Sum(
                (first, *node.terms[start + 1 : end]), ("+", *node.signs[start + 1 : end])
            )
            extended = join_factors((*term.items[:cut], body), term.operators[:cut])
            terms = (*node.terms[:start], extended, *node.terms[end:])
            return nodes.Sum(terms, node.signs[: start + 1] + node.signs[end:])
    return None


def evaluate_reduction(head: Decorated, body: Formula, evaluator: Evaluator) -> Value:
    if not head.subscripts:
        return _reduce_without_index(head.name, body, evaluator)

    def evaluate_from(depth: int) -> Value:
        if depth == len(head.subscripts):
            return evaluator.evaluate(body)
        return _reduce_index(head, depth, lambda: evaluate_from(depth + 1), evaluator)

    return evaluate_from(0)


def _reduce_without_index(operator: str, body: Formula, evaluator: Evaluator) -> Value:
    """It runs over the indices that are new in `body`, or else over the examples or entries."""
    function = _REDUCTIONS[operator][0].reduce
    outer = set(evaluator.ranges)
    value = evaluator.evaluate(body)
    names = [name for name in evaluator.ranges if name not in outer]
    for name in names:
        value = value.reduce_index(name, function, len(evaluator.ranges.pop(name)))
    return value if names else _reduce_implicitly(value, function, evaluator)


def _reduce_implicitly(
    value: Value, function: Callable[..., np.ndarray], evaluator: Evaluator
) -> Value:
    implicit = evaluator.legend.get_implicit_index()
    if implicit in value.indices:
        return value.reduce_index(implicit, function, value.move_index_to_shape(implicit).shape[0])
    if len(value.shape) != 2:
        raise InapplicableReadingError(_UNCLEAR_RANGE)
    axes = [(-2, -1)] if value.is_vector else [(-2, -1), (-1,), (-2,)]
    axis = evaluator.reading.choose_option("summed axis", axes)
    return value.map_array(lambda array: function(array, axis=axis, keepdims=True))


def _evaluate_limits(head: Decorated, subscript: Formula, evaluator: Evaluator) -> range | None:
    first = 1
    if isinstance(subscript, nodes.Relation) and subscript.relations == ("=",):
        first = evaluator.evaluate_integer(subscript.sides[1])
    elif isinstance(subscript, nodes.Relation) and subscript.relations[0] not in "≠<>≤≥":
        raise UnsupportedError("the set that a sum runs over is unknown")
    last = None
    if head.superscripts:
        try:
            last = evaluator.evaluate_integer(join_factors(head.superscripts))
        except UnboundIndexError as error:
            # An undefined letter, such as the K of K classes, names the size of the axis.
            is_size = get_index_name(head.superscripts[0]) == error.name and not error.values
            if not is_size or error.name in evaluator.subscript_names:
                raise
    if last is None and first not in (0, 1):
        raise UnsupportedError("the upper limit of a sum is unknown")
    if last is not None and last - first > _MAXIMUM_TERM_COUNT:
        raise UnsupportedError(f"a sum has more than {_MAXIMUM_TERM_COUNT} terms")
    return None if last is None else range(first, last + 1)


def _reduce_index(
    head: Decorated, depth: int, evaluate_body: Callable[[], Value], evaluator: Evaluator
) -> Value:
    subscript = head.subscripts[depth]
    name = _get_bound_name(subscript)
    evaluator.ended_ranges.pop(name, None)
    if not name:
        raise UnsupportedError("the index of a sum is unclear")
    function, neutral = _REDUCTIONS[head.name]
    limits = _evaluate_limits(head, subscript, evaluator)
    evaluator.has_literal_positions |= any(isinstance(s, nodes.Number) for s in head.superscripts)
    if limits is not None and not limits:
        return Value.from_array(neutral)

    def evaluate_term() -> Value:
        term = evaluate_body()
        if isinstance(subscript, nodes.Relation) and subscript.relations != ("=",):
            is_included = evaluator.evaluate(subscript)
            return combine_values(np.where, is_included, term, Value.from_array(neutral))
        return term

    try:
        with evaluator.bind_index(name, limits):
            value = evaluator.evaluate_with_ranges(evaluate_term, name)
            positions = evaluator.ranges.get(name)
    except UnboundIndexError as error:
        if error.name != name or not (limits or error.values):
            raise
        terms = []
        for position in limits or error.values:
            try:
                with evaluator.bind_index(name, position):
                    terms.append(evaluate_term())
            except MissingLayerError:
                if limits:
                    raise
        if not terms:
            raise
        if head.name == "∏" and not all(term.is_scalar for term in terms):
            raise UnsupportedError("the order of a product of matrices is ambiguous") from None
        return reduce(lambda left, right: combine_values(function, left, right), terms)
    if name not in value.indices:
        is_repeated = name in evaluator.ended_ranges
        if not is_repeated and evaluator.legend.get_implicit_index():
            return _reduce_implicitly(value, function.reduce, evaluator)
        if not is_repeated and positions is None:
            raise InapplicableReadingError(_UNCLEAR_RANGE)
        positions = positions or evaluator.ended_ranges[name]
    if head.name == "∏" and not value.is_scalar:
        raise UnsupportedError("the order of a product of matrices is ambiguous")
    assert positions is not None
    match subscript:
        case nodes.Relation((_, first), ("=",)) if limits is None:
            if positions.start != evaluator.evaluate_integer(first):
                raise InapplicableReadingError(f"the index {name} starts at {positions.start}")
    evaluator.ended_ranges[name] = positions
    return value.reduce_index(name, function.reduce, len(positions))
