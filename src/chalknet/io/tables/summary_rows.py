"""Rows that aggregate the rows above them, such as a spreadsheet's Total or Average."""

from __future__ import annotations

import re
from collections.abc import Sequence

from chalknet.errors import ChalknetError, quote_value
from chalknet.io.tables.columns import normalize_name

_STATISTICS = (
    "totals?|sums?|averages?|avg|means?|median|minimum|maximum|variance|count"
    r"|std\.? ?(dev)?|st\.? ?dev|standard deviation"
    "|summe|gesamt(summe|ergebnis)?|insgesamt|mittelwert|durchschnitt"
    "|somme|moyenne|promedio|totale|média|totaal|gemiddelde|σ|∑|ø|⌀"
)
_LABEL = re.compile(
    rf"((grand|sub|overall|class|group|column|weighted)[ -]?)?({_STATISTICS})"
    r"( values?| scores?| général| (of|for|over) .*| ?\(.*\))? ?[.:]?"
)
#: These are also given names or initials, so one of them alone does not mark a summary.
_ABBREVIATION = re.compile(r"(min|max|sd|var|n|\d\d%)[.:]?")


def is_summary_label(cell: str) -> bool:
    return bool(_LABEL.fullmatch(normalize_name(cell)))


def reject_summary_rows(
    row_numbers: Sequence[int], labels: Sequence[str], may_be_categorical: bool
) -> None:
    """Raise if a column ends in the labels of summary rows.

    If `may_be_categorical`, a label that recurs is a category, as in good, average, poor.
    """
    start = len(labels)
    while start and (
        is_summary_label(labels[start - 1])
        or _ABBREVIATION.fullmatch(normalize_name(labels[start - 1]))
    ):
        start -= 1
    trailing = set(map(normalize_name, labels[start:]))
    if not (any(map(is_summary_label, trailing)) or {"min", "max"} <= trailing):
        return
    label_count = sum(normalize_name(label) in trailing for label in labels)
    if may_be_categorical and label_count > len(trailing):
        return
    raise ChalknetError(
        f"row {row_numbers[start]} is marked {quote_value(labels[start])}, so it may be a summary "
        "of the other rows. If so, delete it; if it is an example, change that label."
    )
