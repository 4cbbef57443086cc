"""Inference of the axis that each index and each array dimension of typed equations runs along.

A plain subscript unifies an index with an array's dimension. A class of those takes its size from
the first of: an input, an array's values or a size after the index, `sizes`, an index of the same
name in another equation, a shifted subscript such as x[t − 1], and the largest constant
subscript.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import NamedTuple

from chalknet.errors import build_unknown_name_error
from chalknet.ir.axes import Axis, AxisKind, Size
from chalknet.parsing.equations.name_resolution import (
    Access,
    IndexBinding,
    ResolvedEquations,
    Subscript,
)
from chalknet.parsing.equations.scheduling import Schedule

AxisFactory = Callable[[str, Size, AxisKind], Axis]


class Dimension(NamedTuple):
    array: str
    #: Counted from 0.
    position: int


@dataclass(eq=False)
class _AxisClass:
    """Indices and dimensions that have one size."""

    members: list[IndexBinding | Dimension] = field(default_factory=list)
    size: Size | None = None
    axis: Axis | None = None

    @property
    def indices(self) -> list[IndexBinding]:
        return [member for member in self.members if isinstance(member, IndexBinding)]


class AxisInference:
    """`known` gives the axes of an input, the sizes of an array with values, or None.

    `spare_sizes` are for the dimensions of arrays whose size nothing determines.
    """

    def __init__(
        self,
        equations: ResolvedEquations,
        schedule: Schedule,
        known: Mapping[str, tuple[Axis | Size, ...] | None],
        sizes: Mapping[str, Size],
        create_axis: AxisFactory,
        spare_sizes: Iterator[Size] | None = None,
    ) -> None:
        self._equations = equations
        self._classes: dict[IndexBinding | Dimension, _AxisClass] = {}
        self._ranks: dict[str, int] = {}
        #: A state has one step axis. These replace any other axis of that kind in it.
        self._unit_axes: dict[IndexBinding | Dimension, Axis] = {}
        self._accesses = [
            access for d in equations.definitions.values() for access in (d.target, *d.reads)
        ]
        #: The axis of the index of each concatenation, within its own equation.
        self.concatenated_axes: dict[IndexBinding, Axis] = {}
        self._input_axes = [
            a for shape in known.values() for a in shape or () if isinstance(a, Axis)
        ]
        self._declare_arrays(known)
        for index in equations.indices.values():
            if index.size:
                self._get_class(index).size = index.size
        for access, dimension, subscript in self._iterate_subscripts():
            if subscript.shifted_index and not subscript.constant and not subscript.is_sum:
                self._unify_classes(subscript.shifted_index, dimension, access)
        self._unify_step_axes(schedule)
        self._apply_sizes(sizes)
        self._infer_remaining_sizes(known, spare_sizes)
        self._validate_constant_subscripts()
        self._create_axes(schedule, create_axis)

    def get_index_axis(self, index: IndexBinding) -> Axis:
        axis = self._get_axis(index)
        assert axis is not None
        return axis

    def get_array_axes(self, name: str) -> tuple[Axis, ...]:
        axes = (self._get_axis(Dimension(name, n)) for n in range(self._ranks[name]))
        return tuple(axis for axis in axes if axis is not None)

    def _get_axis(self, member: IndexBinding | Dimension) -> Axis | None:
        return self._unit_axes.get(member) or self._get_class(member).axis

    def _get_class(self, member: IndexBinding | Dimension) -> _AxisClass:
        return self._classes.setdefault(member, _AxisClass([member]))

    def _iterate_subscripts(self) -> Iterator[tuple[Access, Dimension, Subscript]]:
        for access in self._accesses:
            for position, subscript in enumerate(access.subscripts):
                yield access, Dimension(access.name, position), subscript

    def _declare_arrays(self, known: Mapping[str, tuple[Axis | Size, ...] | None]) -> None:
        for name, definition in self._equations.definitions.items():
            self._ranks[name] = len(definition.target.subscripts)
        for name, shape in known.items():
            if shape is None:
                continue
            self._ranks[name] = len(shape)
            for position, item in enumerate(shape):
                axis_class = self._get_class(Dimension(name, position))
                axis_class.axis = item if isinstance(item, Axis) else None
                axis_class.size = item.size if isinstance(item, Axis) else item
        for access in self._accesses:
            rank = self._ranks.setdefault(access.name, len(access.subscripts))
            self._equations.validate_rank(access, rank)

    def _unify_classes(self, index: IndexBinding, dimension: Dimension, access: Access) -> None:
        first, second = self._get_class(index), self._get_class(dimension)
        if first is second:
            return
        if None not in (first.size, second.size) and first.size != second.size:
            raise self._equations.source.build_error(
                access.node,
                f"size mismatch: axis {dimension.position + 1} of {access.name} has the size "
                f"{second.size}, but the index {index.name} has the size {first.size}.",
            )
        first.size, first.axis = first.size or second.size, first.axis or second.axis
        first.members += second.members
        self._classes.update(dict.fromkeys(second.members, first))

    def _unify_step_axes(self, schedule: Schedule) -> None:
        """The arrays of a recurrence share their steps, even if one reads another only at t − 1."""
        steps = schedule.step_indices
        for name, step in steps.items():
            for read in self._equations.definitions[name].reads:
                if read.name in schedule.states and read.name in schedule.components[name]:
                    target = self._equations.definitions[read.name].target
                    position = [s.shifted_index for s in target.subscripts].index(steps[read.name])
                    self._unify_classes(step, Dimension(read.name, position), read)

    def _apply_sizes(self, sizes: Mapping[str, Size]) -> None:
        """A letter may be reused with another size, so one of its uses must agree with `sizes`."""
        indices = list(dict.fromkeys(self._equations.indices.values()))
        for name, size in sizes.items():
            uses = [index for index in indices if index.name == name]
            if not uses:
                choices = dict.fromkeys(index.name for index in indices)
                raise build_unknown_name_error("index in sizes", name, choices)
            classes = [self._get_class(index) for index in uses]
            for axis_class in classes:
                axis_class.size = axis_class.size or size
            if all(axis_class.size != size for axis_class in classes):
                raise self._equations.source.build_error(
                    uses[0].node,
                    f"size mismatch: sizes gives the index {name} the size {size}, but the arrays "
                    f"that it subscripts have the size {classes[0].size}.",
                )

    def _list_concatenations(self) -> list[tuple[IndexBinding, list[_AxisClass]]]:
        """Return the index of each concatenation, with the classes of its segments."""
        return [
            (definition.concatenated_index, list(map(self._get_class, definition.segment_indices)))
            for definition in self._equations.definitions.values()
            if definition.concatenated_index
        ]

    def _add_segment_sizes(self) -> None:
        """Give each concatenation the sum of its segments' sizes, once those are known."""
        for index, segments in self._list_concatenations():
            if not all(segment.size for segment in segments):
                continue
            joined, total = self._get_class(index), sum(s.size or 0 for s in segments)
            joined.size = joined.size or total
            if joined.size != total:
                sizes = " + ".join(str(segment.size) for segment in segments)
                raise self._equations.source.build_error(
                    index.node,
                    f"size mismatch: concat gives {sizes} entries, but the index {index.name} has "
                    f"the size {joined.size}.",
                )

    def _propagate_sizes(self, indices: list[IndexBinding]) -> None:
        """A concatenation gets its size only from its segments, which may need these rules."""
        joined = [self._get_class(index) for index, _ in self._list_concatenations()]
        for _ in range(len(joined) + 1):
            self._add_segment_sizes()
            self._copy_sizes(indices, joined)

    def _copy_sizes(self, indices: list[IndexBinding], excluded: list[_AxisClass]) -> None:
        for index in indices:
            namesakes = [self._get_class(other) for other in indices if other.name == index.name]
            sized = [namesake for namesake in namesakes if namesake.size]
            if len({n.size for n in sized}) == 1 and self._get_class(index) not in excluded:
                self._copy_size(sized[0], self._get_class(index))
        for _, dimension, subscript in self._iterate_subscripts():
            if subscript.shifted_index:
                pair = self._get_class(dimension), self._get_class(subscript.shifted_index)
                for source, target in (pair, pair[::-1]):
                    if target not in excluded:
                        self._copy_size(source, target)

    def _infer_remaining_sizes(
        self, declared: Collection[str], spare_sizes: Iterator[Size] | None
    ) -> None:
        indices = list(dict.fromkeys(self._equations.indices.values()))
        self._propagate_sizes(indices)
        for _, dimension, subscript in self._iterate_subscripts():
            axis_class = self._get_class(dimension)
            is_open = dimension.array in declared and subscript.shifted_index
            if spare_sizes and is_open and not axis_class.size:
                axis_class.size = next(spare_sizes)
                self._propagate_sizes(indices)
        segment_indices = [
            i for d in self._equations.definitions.values() for i in d.segment_indices
        ]
        for index in segment_indices:
            if not self._get_class(index).size:
                message = f"no array gives the size of the index {index.name}."
                remedy = "Give that array's shape, or the size of its own index in sizes."
                raise self._equations.source.build_error(index.node, f"{message} {remedy}")
        for index in indices:
            if not self._get_class(index).size:
                message = f"no array gives the size of the index {index.name}."
                remedy = f"Add it to sizes, as in sizes = {{ {index.name} = 2 }}."
                raise self._equations.source.build_error(index.node, f"{message} {remedy}")
        for access, dimension, _ in self._iterate_subscripts():
            axis_class = self._get_class(dimension)
            axis_class.size = axis_class.size or self._find_largest_subscript(dimension, access)

    def _copy_size(self, source: _AxisClass, target: _AxisClass) -> None:
        if not target.size:
            target.size, target.axis = source.size, source.axis

    def _find_largest_subscript(self, dimension: Dimension, access: Access) -> int:
        subscripts = [s for _, other, s in self._iterate_subscripts() if other == dimension]
        if any(subscript.coefficients for subscript in subscripts):
            raise self._equations.source.build_error(
                access.node,
                f"the size of axis {dimension.position + 1} of {access.name} is unknown. Give its "
                f"values, or its shape, as in {access.name} = {{ shape = [3] }}.",
            )
        return max(1, *(int(subscript.constant) for subscript in subscripts))

    def _validate_constant_subscripts(self) -> None:
        for access, dimension, (coefficients, constant, _) in self._iterate_subscripts():
            size = self._get_class(dimension).size
            is_too_large = isinstance(size, int) and constant > size
            if not coefficients and (constant < 1 or constant.denominator > 1 or is_too_large):
                raise self._equations.source.build_error(
                    access.node,
                    f"the subscript {constant} of {access.name} is out of range. "
                    f"Subscripts count from 1, here up to {size}.",
                )

    def _create_axes(self, schedule: Schedule, create_axis: AxisFactory) -> None:
        step_classes = [self._get_class(index) for index in schedule.step_indices.values()]
        names: list[str] = []

        def create_named_axis(axis_class: _AxisClass, kind: AxisKind) -> Axis:
            assert axis_class.size is not None
            names.append(_choose_axis_name(axis_class, names))
            return create_axis(names[-1], axis_class.size, kind)

        for axis_class in dict.fromkeys(self._classes.values()):
            kind: AxisKind = "step" if axis_class in step_classes else "feature"
            if axis_class.axis is None or (kind == "step" and axis_class.axis.kind != kind):
                axis_class.axis = create_named_axis(axis_class, kind)
        for name, step in schedule.step_indices.items():
            for position, subscript in enumerate(
                self._equations.definitions[name].target.subscripts
            ):
                (unit,) = subscript.coefficients
                if unit is not step and self.get_index_axis(unit).kind == "step":
                    axis = create_named_axis(self._get_class(unit), "feature")
                    self._unit_axes |= {unit: axis, Dimension(name, position): axis}
        for number, (index, segments) in enumerate(self._list_concatenations(), 1):
            joined = self._get_class(index)
            axes = [segment.axis for segment in segments if segment.axis]
            name = create_axis(f"joined{number}_", 1, "feature").name
            self.concatenated_axes[index] = Axis.from_segments(name, axes)
            is_input_axis = joined.axis in self._input_axes
            if not is_input_axis and joined.axis and not joined.axis.segments:
                joined.axis = self.concatenated_axes[index]


def _choose_axis_name(axis_class: _AxisClass, taken_names: list[str]) -> str:
    """Return the size's variable in generated code, without its layer number: n_i, then n_ii."""
    initials = (index.name[0].lower() for index in axis_class.indices)
    letter = next((initial for initial in initials if initial in ascii_lowercase), "k")
    name = f"n_{letter}"
    while name in taken_names:
        name += letter
    return name
