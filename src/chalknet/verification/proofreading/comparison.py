"""Whether the two sides of a relation agree, and a counterexample if they do not."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from chalknet.verification.proofreading.evaluation.errors import ShapeError, UnsupportedError
from chalknet.verification.proofreading.evaluation.values import Value, combine_values, format_shape

#: Above the error of a finite difference, and far below that of any mistake.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-5, 1e-8


class Difference(NamedTuple):
    #: 1 where the sides differ, 0 where they agree, and NaN where one is undefined.
    mask: Value
    left: Value
    right: Value

    def describe_counterexample(self, ranges: Mapping[str, range]) -> str:
        gaps = np.where(self.mask.array == 1, abs(self.left.array - self.right.array), -1)
        position = np.unravel_index(np.argmax(gaps), gaps.shape)
        pairs = zip(self.mask.indices, position, strict=False)
        conditions = [f"{name} = {ranges[name][p]}" for name, p in pairs if name in ranges]
        entry = position[len(self.mask.indices) :]
        if not self.mask.is_scalar:
            conditions.append(f"entry ({', '.join(str(offset + 1) for offset in entry)})")
        left, right = (side.array[position] + 0.0 for side in (self.left, self.right))
        digits = next((d for d in range(4, 12) if f"{left:.{d}g}" != f"{right:.{d}g}"), 12)
        values = f"the left side is {left:.{digits}g} and the right side is {right:.{digits}g}"
        return f"for {', '.join(conditions)}, {values}" if conditions else values

    def find_restriction(self, ranges: Mapping[str, range], includes_diagonal: bool) -> str:
        """Return a condition such as i ≠ j under which the sides agree, or ""."""
        mask = self.mask
        names = [name for name in mask.indices if name in ranges]
        for count, first in enumerate(names):
            for second in names[:count]:
                pair = mask.move_index_to_shape(first).move_index_to_shape(second)
                if not 1 < pair.shape[0] == pair.shape[1]:
                    continue
                axes = len(pair.indices), len(pair.indices) + 1
                differs = np.moveaxis(pair.array == 1, axes, (0, 1))
                is_diagonal = np.eye(pair.shape[0], dtype=bool)
                if not differs[~is_diagonal].any():
                    return f"{second} ≠ {first}"
                if includes_diagonal and not differs[is_diagonal].any():
                    return f"{second} = {first}"
        return ""


def compare_sides(
    left: Value, right: Value, margin: Value | None = None, allows_broadcast: bool = False
) -> Difference | None:
    """Return None if they agree within `margin`, or else within a finite difference's error."""
    is_broadcast = allows_broadcast and (left.is_scalar or right.is_scalar)
    if left.shape != right.shape and not is_broadcast and not (left.is_scalar and right.is_scalar):
        shapes = format_shape(left.shape), format_shape(right.shape)
        raise ShapeError(f"the left side is a {shapes[0]} and the right side a {shapes[1]}")
    first = combine_values(lambda a, b: np.broadcast_arrays(a, b)[0], left, right)
    second = combine_values(lambda a, b: np.broadcast_arrays(a, b)[1], left, right)
    is_defined = np.isfinite(first.array) & np.isfinite(second.array)
    if not is_defined.any():
        raise UnsupportedError("a side is undefined at the values that were tried")
    with np.errstate(all="ignore"):
        magnitudes = np.maximum(abs(first.array), abs(second.array))
        gaps = abs(first.array - second.array)
        if margin is None:
            differs = gaps > _RELATIVE_TOLERANCE * magnitudes + _ABSOLUTE_TOLERANCE
        else:
            excess = Value(gaps - 1e-9 * magnitudes - 1e-12, first.indices)
            differs = combine_values(np.greater, excess, margin).array.astype(bool)
    if not (differs & is_defined).any():
        return None
    return Difference(Value(np.where(is_defined, differs, np.nan), first.indices), first, second)
