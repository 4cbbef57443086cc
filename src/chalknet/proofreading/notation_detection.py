"""Judges statements in several notations at once, to find the one that fits best."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from chalknet.errors import ChalknetError
from chalknet.parsing.documents.items import LocatedStatement
from chalknet.typesetting.notations.notation import Notation
from chalknet.verification.proofreading.reader import Proofreader
from chalknet.verification.proofreading.verdicts import Verdict

#: A notation is dropped once another has confirmed this many more statements.
_ELIMINATION_MARGIN = 4
#: Once one has confirmed this many, the others are tried only where it confirms nothing.
_LEADER_THRESHOLD = 10


class Candidate:
    """A notation, with the verdicts that have been computed in it so far."""

    def __init__(
        self, notation: Notation, proofreader: Proofreader, items: Sequence[LocatedStatement]
    ) -> None:
        self.notation = notation
        self._proofreader = proofreader
        self._items = items
        self._verdicts: dict[int, Verdict] = {}
        self._counts: Counter[str] = Counter()

    @property
    def score(self) -> tuple[int, int]:
        """The numbers of correct and incorrect statements. Either shows that it has the symbols."""
        return self._counts["correct"], self._counts["incorrect"]

    def compute_status(self, index: int) -> str:
        """Leaves out the slow search for a correction."""
        if index not in self._verdicts:
            self._verdicts[index] = self._judge_item(index, explains=False)
            self._counts[self._verdicts[index].status] += 1
        return self._verdicts[index].status

    def explain_verdict(self, index: int) -> Verdict:
        verdict = self._verdicts.get(index)
        if verdict and verdict.status == "correct":
            return verdict
        return self._judge_item(index, explains=True)

    def _judge_item(self, index: int, explains: bool) -> Verdict:
        item = self._items[index]
        assert item.statement
        try:
            return self._proofreader.judge_statement(item.statement, item.text, explains)
        except (ChalknetError, MemoryError):
            raise
        except Exception as error:  # A fault on one formula must not lose the other verdicts.
            return Verdict("unchecked", f"chalknet failed on it with {type(error).__name__}")


def judge_in_best_notation(
    candidates: Sequence[Candidate], item_count: int
) -> tuple[Notation, list[Verdict]]:
    """The best notation confirms the most statements, then checks the most, then comes first."""
    indices = range(item_count)
    if len(candidates) == 1:
        return candidates[0].notation, list(map(candidates[0].explain_verdict, indices))
    leader, *rivals = _eliminate_candidates(candidates, indices)
    unconfirmed = [index for index in indices if leader.compute_status(index) != "correct"]
    finalists = [leader]
    for rival in rivals:
        if any(rival.compute_status(index) == "correct" for index in unconfirmed):
            finalists.append(rival)
            for index in indices:
                rival.compute_status(index)
    best = max(finalists, key=lambda candidate: candidate.score)
    tied = [other for other in finalists if other is not best and other.score >= best.score]
    return best.notation, [_compute_undisputed_verdict(best, tied, index) for index in indices]


def _eliminate_candidates(candidates: Sequence[Candidate], indices: range) -> list[Candidate]:
    """Return those that keep up on the first statements, best first."""
    for index in indices:
        for candidate in candidates:
            candidate.compute_status(index)
        best_count = max(candidate.score[0] for candidate in candidates)
        candidates = [c for c in candidates if c.score[0] > best_count - _ELIMINATION_MARGIN]
        if best_count >= _LEADER_THRESHOLD:
            break
    return sorted(candidates, key=lambda candidate: candidate.score, reverse=True)


def _compute_undisputed_verdict(best: Candidate, tied: Iterable[Candidate], index: int) -> Verdict:
    """Return `unchecked` if a notation that fits equally well gives the opposite verdict."""
    verdict = best.explain_verdict(index)
    for other in tied:
        other_status = other.compute_status(index)
        if {verdict.status, other_status} == {"correct", "incorrect"}:
            return Verdict(
                "unchecked",
                f"it is {verdict.status} in the notation {best.notation.name}, and {other_status} "
                f"in {other.notation.name}, which fits equally well. Give the notation",
            )
    return verdict
