"""The order in which typed equations are evaluated, and the recurrences among them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from chalknet.parsing.equations.name_resolution import (
    Access,
    Definition,
    IndexBinding,
    ResolvedEquations,
)
from chalknet.parsing.equations.syntax import LocatedError


class Schedule(NamedTuple):
    #: In evaluation order. The equations of one recurrence are adjacent.
    definitions: list[Definition]
    #: For each array inside a recurrence, the index of its left side that counts the steps.
    step_indices: dict[str, IndexBinding]
    #: The arrays that a recurrence reads at an adjacent step.
    states: set[str]
    #: For each array inside a recurrence, all the arrays of that recurrence.
    components: dict[str, list[str]]


def schedule_equations(equations: ResolvedEquations) -> Schedule:
    """Keep the order of the text, except that each definition precedes its readers."""
    return _Scheduler(equations).schedule


class _Scheduler:
    def __init__(self, equations: ResolvedEquations) -> None:
        self._source = equations.source
        self._definitions = equations.definitions
        self._dependencies = {name: self._collect_dependencies(name) for name in self._definitions}
        self.schedule = Schedule([], {}, set(), {})
        for name in self._definitions:
            self._schedule_component(name)
        output = equations.output_name
        for name, definition in self._definitions.items():
            if name != output and name not in self._dependencies[output]:
                message = f"{name} is never used by the last equation, which defines the output."
                raise self._source.build_error(definition.target.node, message)

    def _iterate_defined_reads(self, name: str) -> Iterator[Access]:
        return (read for read in self._definitions[name].reads if read.name in self._definitions)

    def _collect_dependencies(self, name: str) -> set[str]:
        dependencies: set[str] = set()
        pending = [name]
        while pending:
            names = {read.name for read in self._iterate_defined_reads(pending.pop())}
            pending += names - dependencies
            dependencies |= names
        return dependencies

    def _schedule_component(self, name: str) -> None:
        """Schedule what `name` depends on, then `name` with all that are mutually dependent."""
        if self._definitions[name] in self.schedule.definitions:
            return
        dependencies = [other for other in self._definitions if other in self._dependencies[name]]
        component = [other for other in dependencies if name in self._dependencies[other]]
        for other in dependencies:
            if other not in component:
                self._schedule_component(other)
        if not component:
            self.schedule.definitions.append(self._definitions[name])
            return
        self._find_step_indices(component)
        self.schedule.components.update(dict.fromkeys(component, component))
        for member in component:
            self._schedule_in_step(member, component, ())

    def _find_step_indices(self, component: list[str]) -> None:
        """Follow the reads from a shifted one, such as h[t − 1, j], around the recurrence."""
        reads = [
            read
            for name in component
            for read in self._iterate_defined_reads(name)
            if read.name in component
        ]
        shifted = (
            (read.name, axis)
            for read in reads
            for axis, subscript in enumerate(read.subscripts)
            if subscript.shifted_index and subscript.constant
        )
        # h[i + 1, t − 1] has two shifted subscripts, of which only one counts the steps.
        errors = []
        for start in shifted:
            try:
                return self._follow_step(start, component, reads)
            except LocatedError as error:
                errors.append(error)
                for name in component:
                    self.schedule.step_indices.pop(name, None)
                    self.schedule.states.discard(name)
        raise errors[0] if errors else self._build_cycle_error(reads[0])

    def _follow_step(
        self, start: tuple[str, int], component: list[str], reads: list[Access]
    ) -> None:
        pending = [start]
        while pending:
            name, axis = pending.pop()
            step = self._definitions[name].target.subscripts[axis].shifted_index
            assert step is not None
            if name in self.schedule.step_indices:
                if self.schedule.step_indices[name] is not step:
                    raise self._build_cycle_error(next(r for r in reads if r.name == name))
                continue
            self.schedule.step_indices[name] = step
            for read in self._iterate_defined_reads(name):
                if read.name in component:
                    pending.append((read.name, self._find_step_axis(read, step)))

    def _find_step_axis(self, read: Access, step: IndexBinding) -> int:
        axes = [axis for axis, s in enumerate(read.subscripts) if s.shifted_index is step]
        use_count = sum(step in subscript.coefficients for subscript in read.subscripts)
        if use_count != 1 or not axes or read.subscripts[axes[0]].constant not in (-1, 0, 1):
            t = step.name
            raise self._source.build_error(
                read.node,
                f"a recurrence over {t} can read {read.name} only at {t} or at the adjacent step. "
                f"To reach further back, define a delayed copy: p[{t}] = {read.name}[{t} - 1].",
            )
        if read.subscripts[axes[0]].constant:
            self.schedule.states.add(read.name)
        return axes[0]

    def _schedule_in_step(self, name: str, component: list[str], readers: tuple[str, ...]) -> None:
        if self._definitions[name] in self.schedule.definitions:
            return
        step = self.schedule.step_indices[name]
        for read in self._iterate_defined_reads(name):
            is_same_step = any(s.shifted_index is step and not s.constant for s in read.subscripts)
            if read.name in component and is_same_step:
                if read.name in (*readers, name):
                    raise self._build_cycle_error(read)
                self._schedule_in_step(read.name, component, (*readers, name))
        self.schedule.definitions.append(self._definitions[name])

    def _build_cycle_error(self, read: Access) -> Exception:
        return self._source.build_error(
            read.node,
            f"{read.name} depends on itself, in a cycle. A recurrence reads the previous step, "
            "as in h[t - 1, j].",
        )
