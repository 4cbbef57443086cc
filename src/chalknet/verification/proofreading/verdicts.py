"""The result of proofreading one statement."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Status = Literal["correct", "incorrect", "unchecked"]


@dataclass(frozen=True)
class Verdict:
    status: Status
    #: The shape conflict or the counterexample, or why the statement was not checked.
    reason: str = ""
    #: In a chain of several relations, the one-based number of the one that fails.
    link: int | None = None
    mistake: str = ""
    #: The whole statement as LaTeX, in the author's notation. It has been verified.
    correction: str = ""

    @property
    def message(self) -> str:
        """One line, without the status."""
        parts = [
            f"link {self.link} of the chain fails: {self.reason}" if self.link else self.reason
        ]
        if self.mistake:
            parts.append(f"Likely mistake: {self.mistake}")
        if self.correction:
            parts.append(f"Corrected: {self.correction}")
        return ". ".join(filter(None, parts))
