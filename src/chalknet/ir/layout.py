"""The orientation of printed arrays: the part of a notation that changes the mathematics."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from chalknet.ir.tensors import Tensor


@dataclass(frozen=True)
class Layout:
    #: Whether a unit's weights are a row of W (out × in) or a column (in × out).
    weights: Literal["rows", "columns"] = "rows"
    #: Whether one example is a column, as in W x, or a row, as in x W.
    vectors: Literal["rows", "columns"] = "columns"
    #: Whether the examples of a batch are its columns or its rows.
    examples: Literal["rows", "columns"] = "columns"
    #: Whether the bias is weight 0, on a constant input x₀ = 1.
    absorbed: bool = False

    def with_separate_bias(self) -> Layout:
        return replace(self, absorbed=False)

    def get_axis_order(self, tensor: Tensor) -> tuple[int, ...]:
        """Return the permutation from storage order to printed order: rows, then columns.

        Only a batch of vectors and a matrix of weights are ever transposed. A typed parameter
        keeps the orientation that its equations give it.
        """
        order = tuple(range(len(tensor.axes)))
        last_kinds = [axis.kind for axis in tensor.axes[-2:]]
        if last_kinds == ["example", "feature"] and self.examples == "columns":
            return order[::-1]
        is_weight_matrix = tensor.is_parameter and last_kinds == ["feature", "feature"]
        if is_weight_matrix and self.weights == "columns" and not tensor.is_typed:
            return (*order[:-2], order[-1], order[-2])
        return order
