"""Derivatives of any expression by any tensor, by central differences."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula, Symbol
from chalknet.verification.proofreading.evaluation.errors import UnsupportedError
from chalknet.verification.proofreading.evaluation.syntax import (
    format_node,
    join_factors,
    split_scripts,
    strip_parentheses,
)
from chalknet.verification.proofreading.evaluation.values import (
    Value,
    merge_indices,
    multiply_matrices,
    require_small_result,
)

if TYPE_CHECKING:
    from chalknet.verification.proofreading.evaluation.evaluator import Evaluator

_NUMERATOR_LAYOUT = "gradients are in numerator layout, with their variable's transposed shape"


class Derivative(NamedTuple):
    #: None in the operator ∂/∂x.
    numerator: Formula | None
    variables: tuple[Formula, ...]


class Jacobian(NamedTuple):
    #: One row for each entry of the numerator, and one column for each of the variable.
    matrix: Value
    numerator_shape: tuple[int, ...]
    variable_shape: tuple[int, ...]


def _is_differential(node: Formula) -> bool:
    return isinstance(node, Symbol) and node.name in ("∂", "d")


def parse_derivative(node: Formula) -> Derivative | None:
    """Recognize ∂u/∂v, du/dv, ∂/∂v, ∂²u/∂v² and ∂²u/∂v∂w."""
    if not isinstance(node, nodes.Fraction) or not isinstance(node.denominator, nodes.Product):
        return None
    above = node.numerator if isinstance(node.numerator, nodes.Product) else None
    sign, _, order = split_scripts(above.items[0] if above else node.numerator)
    below = node.denominator.items
    if not _is_differential(sign) or not _is_differential(below[0]):
        return None
    numerator = join_factors(above.items[1:], above.operators[1:]) if above else None
    if not order:
        return Derivative(numerator, (join_factors(below[1:], node.denominator.operators[1:]),))
    if order == (nodes.Number("2"),):
        if len(below) == 4 and _is_differential(below[2]):
            return Derivative(numerator, (below[1], below[3]))
        squared = below[1]
        if isinstance(squared, nodes.Scripted) and (len(below), squared.superscript) == (2, *order):
            variable = nodes.Scripted(squared.base, squared.subscript)
            return Derivative(numerator, (variable if squared.subscript else squared.base,) * 2)
    raise UnsupportedError("this derivative of a higher order is not supported")


def build_derivative(numerator: Formula, variables: Sequence[Formula]) -> Formula:
    for variable in variables:
        above, below = (join_factors((Symbol("∂"), part)) for part in (numerator, variable))
        numerator = nodes.Fraction(above, below)
    return numerator


def compute_jacobian(numerator: Formula, denominator: Formula, evaluator: Evaluator) -> Jacobian:
    variable = evaluator.legend.find_variable(strip_parentheses(denominator), evaluator)
    with evaluator.use_legend(variable.perturbed):
        perturbed = evaluator.evaluate(numerator)
    if variable.is_free and variable.index_name not in perturbed.indices:
        names = format_node(numerator), format_node(denominator)
        raise UnsupportedError(f"how {names[0]} depends on {names[1]} is unknown")
    samples = (
        perturbed.with_shape((-1,)).move_index_to_shape(variable.index_name).transpose_matrix()
    )
    count = variable.entry_count
    # Column 0 is for the entries that the variable does not have.
    slopes = np.zeros((*samples.array.shape[:-1], count + 1))
    slopes[..., 0] = np.nan
    if variable.index_name in perturbed.indices:
        raised, lowered = samples.array[..., :count], samples.array[..., count:]
        slopes[..., 1:] = (raised - lowered) / (2 * variable.step)
    indices = merge_indices((samples, variable.positions))
    slopes = Value(slopes, samples.indices).align_indices(indices)
    columns = variable.positions.with_shape((1, -1)).align_indices(indices).astype(int)
    require_small_result([(*slopes.shape[:-1], 1), columns.shape])
    matrix = Value(np.take_along_axis(slopes, columns, -1), indices)
    return Jacobian(matrix, perturbed.shape, variable.positions.shape)


def arrange_jacobian(jacobian: Jacobian, key: object, evaluator: Evaluator) -> Value:
    """Return the derivative in the layout that the reading selects for `key`."""
    matrix, numerator_shape, variable_shape = jacobian
    if math.prod(variable_shape) == 1:
        return matrix.with_shape(numerator_shape)
    if math.prod(numerator_shape) == 1:
        return arrange_gradient(matrix.with_shape(variable_shape), evaluator)
    options = []
    if all(len(shape) == 2 and 1 in shape for shape in (numerator_shape, variable_shape)):
        options += [matrix, matrix.transpose_matrix()]
    if numerator_shape == variable_shape:
        is_off_diagonal = ~np.eye(matrix.shape[0], dtype=bool)
        if not matrix.array[..., is_off_diagonal].any():
            diagonal = matrix.map_array(lambda array: np.diagonal(array, 0, -2, -1))
            options.append(diagonal.with_shape(variable_shape))
    if not options:
        raise UnsupportedError("the derivative of an array by a matrix has no standard layout")
    return evaluator.reading.choose_option(("Jacobian layout", key), options)


def arrange_gradient(gradient: Value, evaluator: Evaluator) -> Value:
    """`gradient` has its variable's shape."""
    layout = evaluator.gradient_layout
    if gradient.is_scalar or len(gradient.shape) != 2 or layout == "denominator":
        return gradient
    is_transposed = layout == "numerator" or evaluator.reading.choose_assumption(_NUMERATOR_LAYOUT)
    return gradient.transpose_matrix() if is_transposed else gradient


def evaluate_derivative(derivative: Derivative, evaluator: Evaluator) -> Value:
    if derivative.numerator is None:
        raise UnsupportedError("a derivative has no operand")
    *inner, variable = derivative.variables
    numerator = build_derivative(derivative.numerator, inner)
    if known := evaluator.legend.resolve_derivative(numerator, variable, evaluator):
        return arrange_gradient(known, evaluator)
    return arrange_jacobian(compute_jacobian(numerator, variable, evaluator), derivative, evaluator)


def order_chain(factors: Sequence[Formula]) -> list[tuple[Formula, Formula]] | None:
    """If `factors` are ∂u/∂v · ∂v/∂w ⋯, in either direction, return the pairs from u to w."""
    pairs = []
    for derivative in map(parse_derivative, factors):
        if not derivative or not derivative.numerator or len(derivative.variables) > 1:
            return None
        pairs.append((derivative.numerator, derivative.variables[0]))
    for chain in (pairs, pairs[::-1]):
        if all(outer[1] == inner[0] for outer, inner in pairwise(chain)):
            return chain
    return None


def contract_chain(chain: Sequence[tuple[Formula, Formula]], evaluator: Evaluator) -> Value:
    """Evaluate the chain rule as a contraction over all entries of each intermediate variable."""
    jacobians = [compute_jacobian(numerator, variable, evaluator) for numerator, variable in chain]
    matrix = jacobians[0].matrix
    for jacobian in jacobians[1:]:
        matrix = multiply_matrices(matrix, jacobian.matrix)
    product = Jacobian(matrix, jacobians[0].numerator_shape, jacobians[-1].variable_shape)
    return arrange_jacobian(product, tuple(chain), evaluator)
