"""The comparisons of a check, and their results."""

from __future__ import annotations

import html
from dataclasses import dataclass
from itertools import groupby

from chalknet.errors import CheckFailed


@dataclass(frozen=True)
class Comparison:
    subject: str
    reference: str
    #: The sizes and values used, and how much of each array was looked at.
    scope: str
    value_count: int
    #: The largest difference, or None where the comparison was symbolic.
    max_difference: float | None = None
    #: The first equation that disagrees, and how.
    failure: str | None = None
    #: Why the comparison was not made, if `value_count` is 0.
    skip_reason: str = "no equation has a finite value there"

    #: What was found, if that is not a count of values.
    summary: str = ""

    @property
    def outcome(self) -> str:
        if self.failure:
            return self.failure
        if not self.value_count:
            return f"not compared, because {self.skip_reason}"
        if self.summary:
            return self.summary
        if self.max_difference is None:
            return f"{self.value_count:,} entries, all identical"
        return f"{self.value_count:,} values, largest difference {self.max_difference:.1e}"


def _select_mark(comparison: Comparison, failed: str, passed: str, skipped: str) -> str:
    if comparison.failure:
        return failed
    return passed if comparison.value_count else skipped


@dataclass(frozen=True)
class Report:
    """True when everything agrees."""

    comparisons: tuple[Comparison, ...]

    def __bool__(self) -> bool:
        return not self.failures

    @property
    def failures(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.failure]

    @property
    def verdict(self) -> str:
        if self:
            count = sum(comparison.value_count > 0 for comparison in self.comparisons)
            return f"All {count} comparisons agree."
        return f"The check failed: {self.failures[0].subject}: {self.failures[0].failure}."

    def raise_on_failure(self) -> None:
        if not self:
            raise CheckFailed(f"{self.verdict} Nothing was written; please report this.")

    def __repr__(self) -> str:
        lines = []
        for heading, group in groupby(self.comparisons, lambda c: f"{c.reference}, {c.scope}"):
            lines.append(f"Against {heading}:")
            for comparison in group:
                mark = _select_mark(comparison, "FAIL", "ok  ", "--  ")
                lines.append(f"  {mark}  {comparison.subject}: {comparison.outcome}")
        return "\n".join([*lines, self.verdict])

    def _repr_html_(self) -> str:
        rows = [("", "Compared", "Against", "Result")] + [
            (_select_mark(c, "✗", "✓", "–"), c.subject, f"{c.reference}, {c.scope}", c.outcome)
            for c in self.comparisons
        ]
        cell = '<td style="text-align:left">{}</td>'
        cells = ("".join(cell.format(html.escape(text)) for text in row) for row in rows)
        body = "".join(f"<tr>{row}</tr>" for row in cells)
        return f"<table>{body}</table><p>{html.escape(self.verdict)}</p>"
