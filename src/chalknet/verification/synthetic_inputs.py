"""Reduced sizes and random values, for checking a network that is large or has no parameters."""

from __future__ import annotations

import math
import random
from fractions import Fraction
from itertools import cycle, starmap
from typing import NamedTuple

import numpy as np
from sympy import Expr, Pow, Symbol, log

from chalknet.ir.axes import Axis, Index
from chalknet.ir.concatenation import is_slice_or_padding
from chalknet.ir.equations import Equation, Equations, collect_axes
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.subscripts import Affine, ShiftedIndex, is_affine, is_always_in_range, parse_affine
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.data.values import ExactArray
from chalknet.passes.unroll import count_equation_terms

MAX_TRUE_AXIS_LENGTH = 5
#: The most terms in one equation that are still checked at the true sizes.
MAX_TRUE_TERMS = 150
#: Random values repeat after this many. It is prime, so that no two rows or channels are equal.
_RANDOM_PERIOD = 10_007
_REDUCED_LENGTHS = {"step": 3, "head": 2, "token": 3}


class AxisSizes:
    """A `Span` with the true lengths if all are small, and otherwise with reduced ones.

    Adjacent feature axes get different reduced lengths, so that a wrong transpose is a shape error.
    The equations, with their strides and paddings, stay the same.
    """

    def __init__(
        self,
        equations: Equations,
        example_count: int,
        keep_true_sizes: bool = False,
        is_depth_reduced: bool = False,
    ) -> None:
        self.is_depth_reduced = is_depth_reduced
        axes = sorted(collect_axes(equations).values(), key=lambda a: (len(a.name), a.name))
        self._has_only_features = all(axis.kind == "feature" for axis in axes)
        self.has_true_sizes = keep_true_sizes or (
            all(isinstance(a.last, int) and a.last <= MAX_TRUE_AXIS_LENGTH for a in axes)
            and max(map(count_equation_terms, equations)) <= MAX_TRUE_TERMS
        )
        self.lengths: dict[str, int] = {"m": example_count}
        #: The value of each symbolic size.
        self.symbol_values: dict[Symbol, Fraction] = {}
        if not self.has_true_sizes:
            _LengthReducer(self, axes, equations).assign_lengths()
            # Axes of one true size may be composed of different ones, as 2 + 3 and 1 + 4 are.
            is_consistent = all(self.lengths[a.name] == self(a).stop - 1 for a in axes)
            self.has_true_sizes = not is_consistent and all(type(a.last) is int for a in axes)
        if self.has_true_sizes:
            self.lengths |= {axis.name: axis.last for axis in axes}

    def __call__(self, axis: Axis) -> range:
        if axis.parts:
            return range(axis.first, math.prod(len(self(part)) for part in axis.parts) + 1)
        if axis.segments:
            return range(axis.first, sum(len(self(segment)) for segment in axis.segments) + 1)
        if self.has_true_sizes and axis.name not in self.lengths:  # Its input has cancelled.
            return range(axis.first, axis.last + 1)
        return range(axis.first, self.lengths[axis.name] + 1)

    def get_axis_lengths(self, equations: Equations) -> dict[str, int]:
        """Return the lengths by axis name, as generated code takes them."""
        # Token ids count from 0, so with one token the last index is 0.
        axes = collect_axes(equations)
        return self.lengths | {name: self(axis).stop - 1 for name, axis in axes.items()}

    def get_shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(len(self(axis)) for axis in tensor.axes)

    @property
    def random_scope(self) -> str:
        """The scope of a comparison on random values at these sizes."""
        return f"on drawn values {self}"

    def __str__(self) -> str:
        if self.has_true_sizes:
            text = "at the true sizes"
        elif self._has_only_features:
            names = sorted(self.lengths.keys() - {"m"}, key=lambda name: (len(name), name))
            text = "at the sizes " + "-".join(str(self.lengths[name]) for name in names[:6])
            if len(names) > 6:
                text += "-..."
        else:
            text = "with the axes cut short"
        return f"{text} with repeated layers cut to three" if self.is_depth_reduced else text


class _LengthReducer:
    """Fills `sizes` with small lengths at which every subscript behaves as at the true ones."""

    def __init__(self, sizes: AxisSizes, axes: list[Axis], equations: Equations) -> None:
        self.sizes = sizes
        self.lengths = sizes.lengths
        self.axes = axes
        #: The names of the axes that must be as long as each axis, as in a residual connection.
        self.tied_names = {axis.name: {axis.name} for axis in axes}
        self.min_lengths: dict[str, int] = {}
        #: The subscripts of convolutions and poolings, and all other affine ones.
        self.windows: list[tuple[Affine, Axis]] = []
        self.shifts: list[tuple[Expr, Axis]] = []
        for equation in equations:
            for entry in (equation.target, *find_nodes(equation.value, Entry)):
                for subscript, axis in zip(entry.subscripts, entry.tensor.axes, strict=True):
                    self._add_constraint(subscript, axis)

    def _add_constraint(self, subscript: Expr, axis: Axis) -> None:
        if isinstance(subscript, Index) and not _is_shorter(subscript.axis, axis):
            self._tie_axes(subscript.axis, axis)
        elif isinstance(subscript, ShiftedIndex) and axis in subscript.index.axis.segments:
            return
        elif subscript.is_Integer:
            self._require_length(axis, int(subscript))
        elif isinstance(subscript, Index) or is_affine(subscript):
            affine = parse_affine(subscript)
            indices = [index for index, _ in affine.coefficients if isinstance(index, Index)]
            if axis.kind == "position" and len(indices) == 2 and indices[1].axis.kind == "window":
                self.windows.append((affine, axis))
                return
            self.shifts.append((subscript, axis))
            if subscript.is_Add and (subscript - indices[0]).is_Integer:
                self._add_shift_constraints(indices[0], int(affine.constant), axis)
            # On shorter axes, x[i + 5] would read only zeros, and the check would be vacuous.
            for shifted_axis in (axis, *(index.axis for index in indices)):
                self._require_length(shifted_axis, abs(affine.constant) + 2)

    def _add_shift_constraints(self, index: Index, shift: int, axis: Axis) -> None:
        """The gradient of x[i + shift] reads i = j − shift, and a scan needs equal step counts."""
        self.shifts.append((Index(index.name, axis) - shift, index.axis))
        if index.axis.size == axis.size:
            self._tie_axes(index.axis, axis)

    def _tie_axes(self, left: Axis, right: Axis) -> None:
        tied = self.tied_names[left.name] | self.tied_names[right.name]
        self.tied_names |= dict.fromkeys(tied, tied)

    def _require_length(self, axis: Axis, length: int) -> None:
        if isinstance(axis.last, int):
            length = min(length, axis.last)
        self.min_lengths[axis.name] = max(length, self.min_lengths.get(axis.name, 0))

    def _get_min_length(self, axis: Axis) -> int:
        return max(self.min_lengths.get(name, 0) for name in self.tied_names[axis.name])

    def _assign_length(self, axis: Axis, length: int) -> None:
        """Assign to `axis` and the axes tied to it, unless they have a length already."""
        for name in sorted(self.tied_names[axis.name]):
            self.lengths.setdefault(name, max(length, self._get_min_length(axis)))

    def assign_lengths(self) -> None:
        """Assign lengths, and start again with larger minimums until no constraint is violated."""
        batch_lengths = dict(self.lengths)
        while True:
            self._assign_window_lengths()
            self._assign_remaining_lengths()
            previous = dict(self.min_lengths)
            self._raise_min_lengths()
            if self.min_lengths == previous:
                return
            self.lengths.clear()
            self.lengths.update(batch_lengths)
            self.sizes.symbol_values.clear()

    def _raise_min_lengths(self) -> None:
        # Generated code doesn't guard a subscript that is always in range at the true sizes.
        for subscript, axis in self.shifts:
            if isinstance(axis.last, int) and is_always_in_range(subscript, axis):
                affine = parse_affine(subscript)
                ends = {index: self.lengths[index.axis.name] for index, _ in affine.coefficients}
                self._require_length(axis, affine.evaluate_numerator(ends))
            elif is_slice_or_padding(subscript, axis) and subscript.offset.is_Integer:
                padded_length = self.lengths[axis.name] - int(subscript.offset)
                self._require_length(subscript.index.axis, padded_length)
        # The length of a merged or a concatenated axis follows from those of its components.
        for axis in self.axes:
            if len(self.sizes(axis)) < self._get_min_length(axis):
                for part in _list_components(axis):
                    self._require_length(part, self.lengths[part.name] + 1)

    def _assign_window_lengths(self) -> None:
        for affine, axis in self.windows:
            self._assign_position_length(axis)
            (position, _), (offset, _) = affine.coefficients
            if position.axis.name not in self.lengths or offset.axis.name not in self.lengths:
                window_size, output_length = self._fit_window(affine, self.lengths[axis.name])
                self._assign_length(offset.axis, window_size)
                self._assign_length(position.axis, output_length)

    def _assign_position_length(self, axis: Axis) -> None:
        """The length is divisible by all upsampling scales, so that a U-Net's levels match."""
        if axis.parts:
            source, block = axis.parts
            self._assign_position_length(source)
            self._assign_length(block, block.last)
            self._assign_length(axis, len(self.sizes(axis)))
            return
        is_horizontal = axis.name.startswith("columns")
        upsampled = (a for a in self.axes if a.parts and a.kind == "position")
        parallel = (a for a in upsampled if a.name.startswith("columns") == is_horizontal)
        period = math.prod(a.parts[1].last for a in parallel)
        length = 5 if is_horizontal else 4
        if period > 1:
            length = max(1, (length + 1) // period) * period
        self._assign_length(axis, min(axis.last, length))

    def _fit_window(self, affine: Affine, input_length: int) -> tuple[int, int]:
        """Return a window size and an output length that fit `input_length` with its padding."""
        (position, stride), (offset, dilation) = affine.coefficients
        padding = 1 - (stride + dilation + affine.constant)

        def count_outputs(window_size: int) -> int:
            return (input_length + 2 * padding - dilation * (window_size - 1) - 1) // stride + 1

        # Where possible, a window spans two rows, and the output has two columns.
        is_horizontal = offset.axis.name.startswith("width")
        min_output_length = self.lengths.get(position.axis.name) or (2 if is_horizontal else 1)
        preferred_sizes = (3, 2) if is_horizontal else (2,)
        size = next((n for n in preferred_sizes if count_outputs(n) >= min_output_length), 1)
        size = min(offset.axis.last, max(size, padding + 1))
        return size, max(1, min(count_outputs(size), input_length, position.axis.last))

    def _assign_remaining_lengths(self) -> None:
        cycles = {"feature": cycle((3, 4, 2)), "channel": cycle((2, 3))}
        merged_axes = [axis for axis in self.axes if _list_components(axis)]
        derived_names = {name for axis in merged_axes for name in self.tied_names[axis.name]}
        head_axes = (a for a in merged_axes if a.parts and a.parts[0].kind == "head")
        head_parts = [part for axis in head_axes for part in axis.parts]
        for axis in self.axes:
            if axis.name in derived_names:
                continue
            length = _REDUCED_LENGTHS.get(axis.kind, 2)
            if axis.kind in cycles:
                length = next(cycles[axis.kind])
            if isinstance(axis.last, Symbol):
                value = Fraction(max(length, self._get_min_length(axis)))
                length = int(self.sizes.symbol_values.setdefault(axis.last, value))
            elif axis.name in self.min_lengths and isinstance(axis.last, int):
                length = min(length, axis.last)
            if axis in head_parts:
                length = 2
            elif axis.last == 1 or axis.kind == "window":
                length = axis.last if axis.kind == "window" else 1
            self._assign_length(axis, length)
        while merged_axes:
            # A component may be tied to another merged axis, which then has to come first.
            axis = min(merged_axes, key=self._count_unassigned_components)
            merged_axes.remove(axis)
            for component in _list_components(axis):
                self._assign_length(component, 2)
            self._assign_length(axis, len(self.sizes(axis)))

    def _count_unassigned_components(self, axis: Axis) -> int:
        return sum(component.name not in self.lengths for component in _list_components(axis))


def _list_components(axis: Axis) -> tuple[Axis, ...]:
    return (*axis.parts, *axis.segments)


def _is_shorter(axis: Axis, other: Axis) -> bool:
    return isinstance(axis.last, int) and isinstance(other.last, int) and axis.last < other.last


class ValueRange(NamedTuple):
    is_positive: bool
    #: The largest magnitude.
    scale: float


#: In order of preference. A logarithm or a root may be defined on only one of them.
VALUE_RANGES = tuple(starmap(ValueRange, [(False, 1), (True, 1), (True, 0.1), (True, 10)]))


def has_restricted_domain(equation: Equation) -> bool:
    """Whether it has a logarithm, a root or a quotient, other than those of a built-in layer."""
    powers = (power for power in find_nodes(equation.value, Pow) if power.base.has(Entry))
    has_root = any(not (power.exp.is_Integer and power.exp > 0) for power in powers)
    is_built_in = equation.tensor.role in (Role.DEVIATION, Role.NORMALIZED, Role.SCALED_INPUT)
    return not is_built_in and (has_root or equation.value.has(log))


def generate_random_values(
    seed: str, shape: tuple[int, ...], positive: bool = False, scale: float = 1
) -> ExactArray:
    """Return values with four digits, and magnitudes between 0.1 and 1 times `scale`."""
    generator = random.Random(seed)
    signs = (1,) if positive else (1, -1)
    count = min(math.prod(shape), _RANDOM_PERIOD)
    divisor = round(10_000 / scale)
    values = [
        generator.choice(signs) * generator.randrange(1001, 9999) / divisor for _ in range(count)
    ]
    return ExactArray(np.resize(values, math.prod(shape)).reshape(shape))


def generate_token_ids(shape: tuple[int, ...], vocabulary_size: int) -> ExactArray:
    """Return token ids. The first occurs twice, so that its gradient is a sum of two terms."""
    ids = [(-1 - 2 * max(0, index - 1)) % vocabulary_size for index in range(math.prod(shape))]
    return ExactArray(np.array(ids, float).reshape(shape))
