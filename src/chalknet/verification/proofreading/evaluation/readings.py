"""The readings of an ambiguous formula, enumerated as the evaluation meets each ambiguity."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TypeVar

Option = TypeVar("Option")


class Reading:
    """One choice for each ambiguity. The first reading takes every first option."""

    def __init__(self, replayed: Sequence[int] = (), allows_assumptions: bool = True) -> None:
        self._allows_assumptions = allows_assumptions
        self._replayed = replayed
        #: For each ambiguity, the chosen option's index and the number of options.
        self._choices: dict[Hashable, tuple[int, int]] = {}
        #: The conventions that this reading assumes, although the author did not state them.
        self.assumptions: list[str] = []

    def choose_option(self, key: Hashable, options: Sequence[Option]) -> Option:
        if len(options) == 1:
            return options[0]
        key = key, len(options)
        if key not in self._choices:
            depth = len(self._choices)
            chosen = self._replayed[depth] if depth < len(self._replayed) else 0
            self._choices[key] = min(chosen, len(options) - 1), len(options)
        return options[self._choices[key][0]]

    def choose_alternative(self, key: Hashable) -> bool:
        return self.choose_option(key, (False, True))

    def choose_assumption(self, assumption: str) -> bool:
        """Return whether to read the formula under an unstated convention."""
        is_assumed = self._allows_assumptions and self.choose_alternative(assumption)
        if is_assumed:
            self.add_assumption(assumption)
        return is_assumed

    def add_assumption(self, assumption: str) -> None:
        if assumption not in self.assumptions:
            self.assumptions.append(assumption)

    def create_next(self) -> Reading | None:
        """Return the next reading in depth-first order, after this one has been evaluated."""
        choices = list(self._choices.values())
        while choices:
            chosen, count = choices.pop()
            if chosen + 1 < count:
                return Reading(
                    [*(earlier for earlier, _ in choices), chosen + 1], self._allows_assumptions
                )
        return None
