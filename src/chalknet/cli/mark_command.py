"""`chalknet mark`: read a table of answers, and write marks and feedback."""

from __future__ import annotations

import json
import math
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from chalknet.cli.console import print_notice
from chalknet.cli.csv_output import encode_csv_table
from chalknet.cli.data_option import get_table_options
from chalknet.cli.loading import resolve_output_paths
from chalknet.cli.worksheet_record import RECORD_PATH
from chalknet.errors import ChalknetError, abbreviate_list, error_context, format_count, quote_value
from chalknet.exercises.generation import serialization
from chalknet.exercises.generation.questions import list_column_names
from chalknet.exercises.generation.variants import Student
from chalknet.exercises.grading.feedback import (
    compose_feedback,
    find_first_wrong_marks,
    format_decimal,
)
from chalknet.exercises.grading.marking import Answer, Mark, mark_answers
from chalknet.exercises.wording import load_worksheet_wording
from chalknet.export.output_files.transaction import write_files_atomically
from chalknet.io.network_reader import parse_network, read_toml_or_json
from chalknet.io.tables.columns import normalize_name
from chalknet.io.tables.students import StudentTable, parse_answer_number, read_student_table
from chalknet.model.data.values import parse_positive

#: The cells that count as blank.
_BLANK_MARKERS = ("", "-", "–", "—", "?", "n/a", "na", "nan", "null", "none")
_WORKSHEET_PATHS = (RECORD_PATH, "answers.csv", "keys/answers.csv", "variants")

#: One student's row of the output, by column name.
Summary = dict[str, str | float]


def run_mark(arguments: Namespace) -> None:
    record_path = Path(arguments.directory) / RECORD_PATH
    if not record_path.is_file():
        raise ChalknetError(
            f"{arguments.directory}: has no {RECORD_PATH}. Give the directory that worksheet wrote."
        )
    reserved = [Path(arguments.directory).resolve() / name for name in _WORKSHEET_PATHS]
    for path in map(Path, arguments.output):
        if not arguments.force and any(map(path.resolve().is_relative_to, reserved)):
            raise ChalknetError(f"{path}: is part of the worksheet. Choose another name.")
    paths = resolve_output_paths(arguments, ".csv", ".json")
    credit = float(parse_positive(arguments.follow_through, "--follow-through", allow_zero=True))
    tolerance = float(parse_positive(arguments.tolerance or 0, "--tolerance", allow_zero=True))
    if credit > 1:
        raise ChalknetError(f"--follow-through is {credit:g}. Give a fraction from 0 to 1.")

    with _translate_record_errors(record_path):
        record = read_toml_or_json(record_path)
        serialization.validate_format_version(record)
        exercise = serialization.deserialize_exercise(record, parse_network(record["network"]))
        questions = serialization.deserialize_questions(record, exercise)
        digits = int(record["digits"])
        sheet_ids = list(record["students"])
    with error_context(arguments.answers):
        options = get_table_options(arguments)
        table = read_student_table(Path(arguments.answers), options, arguments.id_column)
        table_ids = _match_student_ids(table, sheet_ids)
        indices = _find_answer_columns(table, list_column_names(questions))
    rows = (table.rows[table_id].cells for table_id in table_ids.values())
    answers = [{name: _parse_answer(row[index]) for name, index in indices.items()} for row in rows]
    with _translate_record_errors(record_path):
        variants = [
            serialization.deserialize_variant(sheet_id, record["students"][sheet_id], questions)
            for sheet_id in table_ids
        ]
        all_marks = mark_answers(exercise, questions, digits, variants, answers, tolerance)

    wording = load_worksheet_wording(arguments.templates and Path(arguments.templates))
    summaries = []
    for variant, marks in zip(variants, all_marks, strict=True):
        feedback = compose_feedback(marks, digits, wording, credit > 0)
        summaries.append(_summarize_marks(variant.student, marks, credit, feedback))
    if paths:
        files = {path: _encode_results(path.suffix.lower(), summaries, all_marks) for path in paths}
        write_files_atomically(files, arguments.force)
    else:
        sys.stdout.write(_encode_results(".csv", summaries, all_marks).decode("utf-8-sig"))

    for sheet_id, marks in zip(table_ids, all_marks, strict=True):
        unread = (mark for mark in marks if mark.answer.text and math.isnan(mark.answer.value))
        if names := abbreviate_list([mark.column_name for mark in unread]):
            print_notice(f"{sheet_id}: no number could be read for {names}, so check the marks.")
    if absent := [sheet_id for sheet_id in sheet_ids if sheet_id not in table_ids]:
        print_notice(f"The table has no row for {abbreviate_list(absent)}.")
    written = f" Wrote {', '.join(map(str, paths))}." if paths else ""
    print_notice(f"Marked {format_count(len(summaries), 'student')}.{written}")


@contextmanager
def _translate_record_errors(path: Path) -> Iterator[None]:
    with error_context(path):
        try:
            yield
        except ChalknetError:
            raise
        except (KeyError, TypeError, AttributeError, ValueError):
            raise ChalknetError(
                "has been changed or damaged. Run the same worksheet command with --force."
            ) from None


def _strip_leading_zeros(student_id: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", normalize_name(student_id))


def _match_student_ids(table: StudentTable, sheet_ids: Sequence[str]) -> dict[str, str]:
    """Map ids on sheets to ids in `table`, where a spreadsheet may have dropped leading zeros."""
    exact = {normalize_name(sheet_id): [sheet_id] for sheet_id in sheet_ids}
    without_zeros: dict[str, list[str]] = {}
    for sheet_id in sheet_ids:
        without_zeros.setdefault(_strip_leading_zeros(sheet_id), []).append(sheet_id)
    table_ids: dict[str, str] = {}
    for table_id, row in table.rows.items():
        matches = exact.get(normalize_name(table_id))
        matches = matches or without_zeros.get(_strip_leading_zeros(table_id), [])
        if len(matches) != 1:
            raise ChalknetError(
                f"row {row.number}: no sheet has the id {quote_value(table_id)}. Correct it, or "
                "delete the row."
            )
        if (other := table_ids.setdefault(matches[0], table_id)) != table_id:
            raise ChalknetError(
                f"row {row.number}: {quote_value(table_id)} and {quote_value(other)} are one "
                "student. Keep one."
            )
    return table_ids


def _find_answer_columns(table: StudentTable, columns: Sequence[str]) -> dict[str, int]:
    """Return the index in `table` of each of `columns` that it has."""
    headings = [re.sub(r"[ -]", "_", normalize_name(cell)) for cell in table.header]
    indices = {}
    for column in columns:
        heading = normalize_name(column)
        if headings.count(heading) > 1:
            raise ChalknetError(f"two columns are called {column}. Keep one.")
        if heading in headings:
            indices[column] = headings.index(heading)
    unknown = [
        table.header[index]
        for index, heading in enumerate(headings)
        if re.match(r"q\d+_", heading) and index not in indices.values()
    ]
    if unknown or not indices:
        subject = f"the column {quote_value(unknown[0])} is no" if unknown else "no column is an"
        raise ChalknetError(
            f"{subject} answer of this worksheet, whose columns are {abbreviate_list(columns)}. "
            "Start from the blank answers.csv in its directory."
        )
    if missing := [column for column in columns if column not in indices]:
        print_notice(
            f"The table has no column for {abbreviate_list(missing)}, which count as blank."
        )
    return indices


def _parse_answer(cell: str) -> Answer:
    text = "" if normalize_name(cell) in _BLANK_MARKERS else " ".join(cell.split())
    value = parse_answer_number(cell)
    return Answer(text, math.nan if value is None else value)


def _summarize_marks(
    student: Student, marks: Sequence[Mark], credit: float, feedback: str
) -> Summary:
    """`credit` is the fraction of a mark for an answer that follows from a wrong one."""
    points_by_verdict = {"right": 1.0, "follows": credit}
    points: dict[str, float] = {}
    for mark in marks:
        name = f"q{mark.question.number}"
        points[name] = points.get(name, 0) + points_by_verdict.get(mark.verdict, 0)
    wrong_marks = find_first_wrong_marks(marks)
    mistakes = dict.fromkeys(" or ".join(mark.mistakes) or "unexplained" for mark in wrong_marks)
    verdicts = [mark.verdict for mark in marks]
    return {
        "id": student.id,
        "name": student.name,
        "marks": sum(points.values()),
        "out_of": len(marks),
        **points,
        **{verdict: verdicts.count(verdict) for verdict in ("right", "follows", "wrong", "blank")},
        "first_wrong": wrong_marks[0].column_name if wrong_marks else "",
        "mistakes": "; ".join(mistakes),
        "feedback": feedback,
    }


def _encode_results(suffix: str, summaries: list[Summary], all_marks: list[list[Mark]]) -> bytes:
    if suffix == ".json":
        results = [
            {**summary, "answers": {mark.column_name: _serialize_mark(mark) for mark in marks}}
            for summary, marks in zip(summaries, all_marks, strict=True)
        ]
        return (json.dumps(results, ensure_ascii=False, indent=1) + "\n").encode()
    header = list(summaries[0])
    if not any(summary["name"] for summary in summaries):
        header.remove("name")
    rows = ([_format_cell(summary[key]) for key in header] for summary in summaries)
    return encode_csv_table(header, rows)


def _format_cell(value: str | float) -> str:
    return value if isinstance(value, str) else format_decimal(value, 4)


def _serialize_mark(mark: Mark) -> dict[str, object]:
    return {
        "written": mark.answer.text,
        "right": float(f"{mark.correct_value:.12g}") + 0.0,  # Adding zero turns -0.0 into 0.0.
        "verdict": mark.verdict,
        "mistakes": mark.mistakes,
    }
