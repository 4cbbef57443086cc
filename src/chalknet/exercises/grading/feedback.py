"""A student's feedback: the first wrong step, the mistakes that explain it, and its effects."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from chalknet.exercises.grading.marking import Mark
from chalknet.lessons.document.wording import Wording


def format_decimal(value: float, digits: int) -> str:
    """Round half away from zero to `digits` decimals, and drop trailing zeros."""
    scaled = math.floor(abs(value) * 10**digits + 0.5 + 1e-9)
    text = f"{scaled / 10**digits:.{digits}f}"
    if digits:
        text = text.rstrip("0").rstrip(".")
    return f"-{text}" if value < 0 and scaled else text


def find_first_wrong_marks(marks: Sequence[Mark]) -> list[Mark]:
    """Return the first wrong answer in each tensor, in the order of calculation."""
    first_marks: dict[tuple[str, str], Mark] = {}
    for mark in sorted(marks, key=lambda mark: (mark.question.number, mark.step_index)):
        if mark.verdict == "wrong":
            first_marks.setdefault((mark.question.calculation_name, mark.tensor_name), mark)
    return list(first_marks.values())


def compose_feedback(
    marks: Sequence[Mark], digits: int, wording: Wording, credits_follow_through: bool = True
) -> str:
    verdicts = [mark.verdict for mark in marks]
    if set(verdicts) == {"right"}:
        return wording.text("feedback.all_right")
    if set(verdicts) == {"blank"}:
        return wording.text("feedback.nothing")
    sentences: list[str] = []
    for mark in find_first_wrong_marks(marks):
        sentences += _explain_wrong_answer(mark, digits, wording, is_first=not sentences)
    if count := verdicts.count("follows"):
        key = "feedback.followed" if credits_follow_through else "feedback.uncredited"
        sentences.append(wording.text(key, count=count))
    if count := verdicts.count("blank"):
        sentences.append(wording.text("feedback.blank", count=count))
    return " ".join(sentences)


def _explain_wrong_answer(
    mark: Mark, digits: int, wording: Wording, is_first: bool
) -> Iterator[str]:
    slots = {"column": mark.column_name, "written": mark.answer.text[:30]}
    if math.isnan(mark.answer.value):
        yield wording.text("feedback.unreadable", **slots)
        return
    follow_through = mark.follow_through_value
    if is_first:
        key, expected = "feedback.first", mark.correct_value
    elif abs(follow_through) < 1e15 and abs(follow_through - mark.correct_value) > mark.tolerance:
        key, expected = "feedback.next_own", follow_through
    else:
        key, expected = "feedback.next", mark.correct_value
    yield wording.text(key, expected=format_decimal(expected, digits), **slots)
    mistakes = [wording.text(f"mistakes.{name}") for name in mark.mistakes]
    if len(mistakes) > 1:
        alternatives = f"{wording.text('feedback.or')} ".join(mistakes)
        yield wording.text("feedback.several", count=len(mistakes), mistakes=alternatives)
    elif mistakes:
        yield wording.text("feedback.one", mistake=mistakes[0])
    elif mark.tensor_name:
        yield wording.text("feedback.none")
