"""Array nodes beyond matrix algebra: einsum, gather, maxima, reshape and constant arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sympy import Expr

from chalknet.ir.axes import Axis
from chalknet.ir.matrices import ArrayNode, Axes, Broadcast, ShapeMismatchError, get_axes
from chalknet.ir.subscripts import Affine


@dataclass(frozen=True)
class EinsumPattern:
    """A letter for each axis of each operand and of the result, as `einsum` takes them."""

    operands: tuple[str, ...]
    result: str

    @property
    def key(self) -> str:
        return f"{','.join(self.operands)}->{self.result}"


class Einsum(ArrayNode):
    """Einsum(pattern, u, ...): the product of the operands, summed over the non-result letters.

    With one operand it only sums, or reorders the axes.
    """

    __slots__ = ()

    @property
    def pattern(self) -> EinsumPattern:
        pattern: EinsumPattern = self.args[0].value
        return pattern

    @property
    def operands(self) -> tuple[Expr, ...]:
        operands: tuple[Expr, ...] = self.args[1:]
        return operands

    @property
    def axes_by_letter(self) -> dict[str, Axis]:
        axes: dict[str, Axis] = {}
        for letters, operand in zip(self.pattern.operands, self.operands, strict=True):
            for letter, axis in zip(letters, get_axes(operand), strict=True):
                if axes.setdefault(letter, axis).size != axis.size:
                    raise ShapeMismatchError(f"the sizes of {letter} in {self.pattern.key} differ")
        return axes

    def infer_axes(self) -> Axes:
        return tuple(map(self.axes_by_letter.__getitem__, self.pattern.result))


@dataclass(frozen=True)
class GatherMap:
    """Maps each position on the new `axes`, named by `letters`, to one on an array's last axes."""

    letters: str
    axes: Axes
    #: For each axis that is read, its position in terms of the letters.
    subscripts: tuple[Affine, ...]

    @property
    def key(self) -> str:
        axis_keys = [axis.key for axis in self.axes]
        return f"{self.letters}{axis_keys}{list(map(tuple, self.subscripts))}"

    def build_offset_table(
        self, source_shape: Sequence[int], result_shape: Sequence[int]
    ) -> NDArray[np.intp]:
        """Return each entry's offset in the flattened source, or its size if out of range."""
        grids = (grid + 1 for grid in np.indices(result_shape, sparse=True))
        index_values = dict(zip(self.letters, grids, strict=True))
        offsets = np.zeros(result_shape, np.intp)
        in_range = np.ones(result_shape, bool)
        for subscript, length in zip(self.subscripts, source_shape, strict=True):
            numerator = subscript.evaluate_numerator(index_values)
            position, remainder = np.divmod(numerator, subscript.divisor)
            in_range &= (remainder == 0) & (position >= 1) & (position <= length)
            offsets = offsets * length + position - 1
        return np.where(in_range, offsets, math.prod(source_shape))


class Gather(ArrayNode):
    """Gather(u, gather_map): the windows of an image, a shifted sequence or a diagonal."""

    __slots__ = ()

    @property
    def gather_map(self) -> GatherMap:
        gather_map: GatherMap = self.args[1].value
        return gather_map

    @property
    def leading_axes(self) -> Axes:
        """The axes that are not gathered."""
        return get_axes(self.args[0])[: -len(self.gather_map.subscripts)]

    def infer_axes(self) -> Axes:
        return (*self.leading_axes, *self.gather_map.axes)


class ReduceMax(ArrayNode):
    """ReduceMax(u, count): the maximum along the last `count` axes."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        return get_axes(self.args[0])[: -int(self.args[1])]

    @property
    def ignores_padding(self) -> bool:
        """Whether it pools over windows, whose out-of-range entries are skipped."""
        return all(axis.kind == "window" for axis in get_axes(self.args[0])[len(self.axes) :])


class ArgMax(ReduceMax):
    """ArgMax(u, count): the one-based, row-major position of that maximum."""

    __slots__ = ()


class Reshape(ArrayNode):
    """Reshape(u, axis, ...): the same entries in the same order, on other axes."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        return tuple(axis.value for axis in self.args[1:])

    @property
    def upsampled_operand(self) -> Expr | None:
        """The image whose entries this repeats in blocks, or None if it is no upsampling."""
        image = self.args[0]
        while isinstance(image, Broadcast) and image.args[2].value.kind == "window":
            image = image.args[0]
        is_upsampling = image is not self.args[0] and len(get_axes(image)) == len(self.axes)
        return image if is_upsampling else None


class Lookup(ArrayNode):
    """Lookup(table, ids): for each id, that row of the table."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        return get_axes(self.args[1]) + get_axes(self.args[0])[1:]


class Iota(ArrayNode):
    """Iota(axis): the vector of an axis's positions."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        return (self.args[0].value,)


class CausalMaskMatrix(ArrayNode):
    """CausalMaskMatrix(axis): 0 on and below the diagonal, and −∞ above it."""

    __slots__ = ()

    def infer_axes(self) -> Axes:
        return (self.args[0].value,) * 2
