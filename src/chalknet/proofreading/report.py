"""The verdicts on one or more documents, as text, JSON and HTML."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from chalknet.errors import format_count
from chalknet.parsing.documents.items import Location, Omission

_VERDICTS = ("correct", "incorrect", "unchecked")
_COLOURS = {"correct": "#00835f", "incorrect": "#d55e00", "unchecked": "#888888"}
#: A longer formula is abbreviated in a line of text.
_QUOTED_LENGTH = 70


class FormulaVerdict(NamedTuple):
    file: str
    line: int
    #: In a notebook, the number of the cell, from 1.
    cell: int | None
    latex: str
    #: "correct", "incorrect" or "unchecked".
    verdict: str
    #: One line, which includes the mistake and the correction.
    reason: str
    #: The likely mistake in an incorrect formula, and the formula without it.
    mistake: str | None = None
    correction: str | None = None
    #: The name of the notation that the formula was read in.
    notation: str | None = None

    @property
    def location(self) -> Location:
        return Location(self.file, self.line, self.cell)

    def __str__(self) -> str:
        latex = self.latex
        if len(latex) > _QUOTED_LENGTH:
            latex = latex[: _QUOTED_LENGTH - 3] + "..."
        reason = f": {self.reason}" if self.reason else ""
        return _escape_control_characters(f"{self.location}: {self.verdict}: `{latex}`{reason}")


@dataclass(frozen=True, repr=False)
class ProofreadingReport:
    """True if no formula is incorrect."""

    formulas: tuple[FormulaVerdict, ...] = ()
    #: The parts of the documents that could not be read.
    omissions: tuple[Omission, ...] = ()
    #: The presets that were chosen because no notation was given.
    detected_notations: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return not self.incorrect

    def __add__(self, other: ProofreadingReport) -> ProofreadingReport:
        return ProofreadingReport(
            self.formulas + other.formulas,
            self.omissions + other.omissions,
            tuple(dict.fromkeys(self.detected_notations + other.detected_notations)),
        )

    @property
    def incorrect(self) -> tuple[FormulaVerdict, ...]:
        return tuple(formula for formula in self.formulas if formula.verdict == "incorrect")

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(formula.verdict for formula in self.formulas)
        return {verdict: counts[verdict] for verdict in _VERDICTS}

    def as_dict(self) -> dict[str, object]:
        notations = Counter(formula.notation for formula in self.formulas if formula.notation)
        return {
            "formulas": [formula._asdict() for formula in self.formulas],
            "counts": self.counts,
            "notation": max(notations, key=notations.__getitem__, default=None),
            "detected_notations": list(self.detected_notations),
            "omissions": [
                {**omission.location._asdict(), "reason": omission.message}
                for omission in self.omissions
            ],
        }

    def _list_summary_lines(self) -> Iterator[str]:
        for location, message in self.omissions:
            yield _escape_control_characters(f"{location}: not read: {message}")
        if self.detected_notations:
            names = ", ".join(self.detected_notations)
            yield f"The notation that fits best: {names}. If that is wrong, give the notation."
        counts = ", ".join(f"{count:,} {verdict}" for verdict, count in self.counts.items())
        if self.formulas:
            yield f"{format_count(len(self.formulas), 'formula')}: {counts}."
        else:
            yield "No formulas were found."

    def __repr__(self) -> str:
        return "\n".join((*map(str, self.formulas), *self._list_summary_lines()))

    def _repr_html_(self) -> str:
        """Formulas are shown as source, since the notebook has none of the document's macros."""
        has_one_file = len({formula.file for formula in self.formulas}) == 1
        header = "".join(_format_cell(text, "th") for text in ("Line", "Verdict", "Formula"))
        rows = "".join(_format_row(formula, has_one_file) for formula in self.formulas)
        table = f"<table><tr>{header}</tr>{rows}</table>" if rows else ""
        summary = "".join(f"<p>{escape(line)}</p>" for line in self._list_summary_lines())
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{summary}</div>'


def _escape_control_characters(line: str) -> str:
    """A document's text must not send escape sequences to the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def _format_cell(html: str, tag: str = "td") -> str:
    return f'<{tag} style="text-align: left; vertical-align: top">{html}</{tag}>'


def _format_row(formula: FormulaVerdict, omits_file: bool) -> str:
    location = str(formula.location).removeprefix(f"{formula.file}:" if omits_file else "")
    verdict = f'<b style="color: {_COLOURS[formula.verdict]}">{formula.verdict}</b>'
    details = f"<code>{escape(formula.latex)}</code>"
    if formula.reason:
        details += f"<br>{escape(formula.reason)}"
    return f"<tr>{''.join(map(_format_cell, (escape(location), verdict, details)))}</tr>"
