"""Folding of per-feature scalings into the weights and the bias of an adjacent layer."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from chalknet.ir.equations import get_free_tensors
from chalknet.model.data.values import ExactArray
from chalknet.model.layers.dense import Dense
from chalknet.model.model import Model
from chalknet.model.scaling import Scaling

#: Floats, or `Fraction` objects for exact folding.
_Array = NDArray[Any]


class AffineMap(NamedTuple):
    """W x + b. `weights` has the shape (units, features), followed by a kernel's axes, if any."""

    weights: _Array
    bias: _Array | None = None

    def scale_input(self, factor: _Array, operation: np.ufunc = np.multiply) -> AffineMap:
        """W (g · x) + b = (W · g) x + b. With `np.divide`, the same for x / g."""
        kernel_axes = tuple(range(1, self.weights.ndim - 1))
        return self._replace(weights=operation(self.weights, np.expand_dims(factor, kernel_axes)))

    def shift_input(self, shift: _Array) -> AffineMap:
        """W (x + s) + b = W x + (W s + b). This does not hold for a zero-padded convolution."""
        if not shift.any():
            return self
        kernel_axes = tuple(range(2, self.weights.ndim))
        return self.shift_output(self.weights.sum(kernel_axes) @ shift)

    def scale_output(self, factor: _Array) -> AffineMap:
        """g · (W x + b) = (g · W) x + g · b."""
        bias = None if self.bias is None else factor * self.bias
        return AffineMap((factor * self.weights.T).T, bias)

    def shift_output(self, shift: _Array) -> AffineMap:
        """(W x + b) + s = W x + (b + s). An absent bias stays absent if s is 0."""
        if self.bias is None:
            return self._replace(bias=shift) if shift.any() else self
        return self._replace(bias=self.bias + shift)


def reduce_to_features(array: _Array, feature_axis: int) -> _Array | None:
    """Return one entry per feature, or None if `array` varies along any other axis."""
    rows = np.moveaxis(array, feature_axis, -1).reshape(-1, array.shape[feature_axis])
    return rows[0] if (rows == rows[0]).all() else None


def fold_scalings(model: Model) -> Model:
    """Return `model` with its input and output scalings folded into adjacent dense layers.

    A scaling stays if an activation separates it from the weights, if it varies along a sequence,
    if another layer or the loss reads the same tensor, or if the weights are tied.
    """
    model.require_values()
    is_exact = not model.dtype
    layers = list(model.layers)
    changes: dict[str, Any] = {}
    first_node, *later_nodes = model.nodes
    has_one_reader = not any(first_node.input in node.inputs for node in later_nodes)
    scaling = _get_feature_scaling(model.input_scaling, is_exact)
    is_foldable = has_one_reader and not model.graph.shares_parameters(first_node)
    if scaling and is_foldable and isinstance(first := layers[0], Dense):
        offset, scale = scaling
        folded = _get_affine_map(first, is_exact).scale_input(scale, np.divide).shift_input(-offset)
        layers[0] = _replace_affine_map(first, folded)
        changes["input_scaling"] = None
    scaling = _get_feature_scaling(model.output_scaling, is_exact)
    last_node = model.nodes[-1]
    loss_operands = get_free_tensors(e for term in model.loss_terms for e in term.equations)
    is_foldable = last_node.output not in loss_operands and last_node.function.name == "identity"
    is_foldable = is_foldable and not model.graph.shares_parameters(last_node)
    if scaling and is_foldable and isinstance(last := layers[-1], Dense):
        offset, scale = scaling
        folded = _get_affine_map(last, is_exact).scale_output(scale).shift_output(offset)
        layers[-1] = _replace_affine_map(last, folded)
        changes["output_scaling"] = None
    if not changes:
        return model
    return evolve(model, layers=tuple(layers), dtype=None if is_exact else "float64", **changes)


def _to_array(values: ExactArray, is_exact: bool) -> _Array:
    return values.to_fractions() if is_exact else values.floats


def _get_feature_scaling(scaling: Scaling | None, is_exact: bool) -> tuple[_Array, _Array] | None:
    """Return each feature's offset and scale, or None if they are absent or vary by position."""
    if scaling is None:
        return None
    offset = reduce_to_features(_to_array(scaling.offset, is_exact), -1)
    scale = reduce_to_features(_to_array(scaling.scale, is_exact), -1)
    return None if offset is None or scale is None else (offset, scale)


def _get_affine_map(layer: Dense, is_exact: bool) -> AffineMap:
    assert layer.weights is not None
    bias = _to_array(layer.bias, is_exact) if isinstance(layer.bias, ExactArray) else None
    return AffineMap(_to_array(layer.weights, is_exact), bias)


def _replace_affine_map(layer: Dense, affine_map: AffineMap) -> Dense:
    bias = False if affine_map.bias is None else affine_map.bias
    return evolve(layer, weights=affine_map.weights, bias=bias)
