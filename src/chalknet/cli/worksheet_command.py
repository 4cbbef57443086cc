"""`chalknet worksheet`: write a directory of sheets, keys and variants."""

from __future__ import annotations

import csv
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path

from chalknet import limits
from chalknet.cli.console import print_notice, select_options, show_progress
from chalknet.cli.csv_output import encode_csv_table
from chalknet.cli.data_option import get_table_options
from chalknet.cli.example_options import parse_value_options
from chalknet.cli.loading import load_network, reject_overwritten_inputs
from chalknet.cli.worksheet_record import RECORD_PATH, build_record_update
from chalknet.cli.worksheet_update import WorksheetUpdate
from chalknet.errors import (
    ChalknetError,
    abbreviate_list,
    build_unknown_name_error,
    error_context,
    format_count,
    quote_value,
)
from chalknet.exercises.generation.circuit_exercise import CircuitExercise
from chalknet.exercises.generation.circuit_variants import CircuitVariantGenerator
from chalknet.exercises.generation.exercise import Exercise, ExerciseSettings
from chalknet.exercises.generation.questions import list_column_names
from chalknet.exercises.generation.variants import (
    Student,
    VariantGenerator,
    find_duplicate_variants,
)
from chalknet.export.worksheets.directory import render_worksheets
from chalknet.export.worksheets.handout import WORKSHEET_FORMATS
from chalknet.io.tables.students import read_student_table
from chalknet.model.computational_graph import parse_values
from chalknet.model.data.named_values import list_values
from chalknet.model.model import Model
from chalknet.network import parse_options
from chalknet.text_files import open_text
from chalknet.typesetting.notations.notation import Notation

_OUTPUT_PATTERNS = ("class.*", "sheets/*.*", "keys/*.*", "variants/*.json")


def run_worksheet(arguments: Namespace) -> None:
    directory = Path(arguments.output)
    formats = _parse_formats(arguments)
    students = _load_students(arguments)
    if not arguments.output or (directory.exists() and not directory.is_dir()):
        raise ChalknetError(
            f"-o {quote_value(arguments.output)} is not a directory. Give a directory's name."
        )
    options = parse_options(select_options(arguments, ("notation", "digits", "templates", "font")))
    setting_names = (field.name for field in fields(ExerciseSettings))
    settings = ExerciseSettings(**select_options(arguments, setting_names))
    # Here the seed selects the variants, and doesn't initialize the network.
    net = load_network(Namespace(**vars(arguments) | {"seed": None}), allows_missing_values=True)
    net = net._freeze_parameters(arguments.freeze)
    generator = _create_generator(net.model, settings, options.notation, arguments)
    variants = generator.generate_variants(students, arguments.seed or 0)

    record = build_record_update(generator, variants, directory, arguments.force)
    ids = [student.id for student in students]
    update = WorksheetUpdate(directory, ids, record.existing_ids, arguments.force)
    update.validate_documents(formats)
    progress = partial(show_progress, description="Writing", unit="file")
    rendered = render_worksheets(generator, variants, options, formats, directory, progress)
    columns = list_column_names(generator.questions)
    tables = _build_answer_tables(columns, students, rendered.answers, directory)
    files = record.files | rendered.files | tables
    reject_overwritten_inputs(arguments, files, "directory")
    # The record gets no checksum, so that no other command overwrites it.
    update.write_files(files, verbatim={directory / RECORD_PATH})

    if record.is_replacement:
        paths = (path for pattern in _OUTPUT_PATTERNS for path in directory.glob(pattern))
        if stale := abbreviate_list(sorted(str(path) for path in paths if path not in files)):
            print_notice(f"These are from an earlier run, and may not match the keys: {stale}.")
    if not settings.keep and _has_own_numbers(net.model):
        print_notice("The network's own numbers were not used. To keep them, add --keep.")
    if arguments.digits is not None and generator.digits > arguments.digits:
        decimals = format_count(generator.digits, "decimal")
        print_notice(f"It takes {decimals} to tell right from wrong here.")
    for group in find_duplicate_variants(variants):
        duplicates = abbreviate_list([student.id for student in group])
        is_sampled = any(variants[0].sampled_values.values())
        cause = "By chance," if is_sampled else "Every input is fixed, so"
        print_notice(f"{cause} these have the same numbers: {duplicates}.")
    print_notice(
        f"Wrote {format_count(len(variants), 'sheet')} with keys in {directory}. "
        f"Hand out only {directory / 'sheets'}, or print {directory / f'class.{formats[0]}'}."
    )


def _has_own_numbers(model: Model) -> bool:
    """A typed layer's constants are kept in any case."""
    if model.is_computational_graph:
        return bool(model.examples)
    return any(model.parameters.values()) or bool(model.input_scaling or model.output_scaling)


def _create_generator(
    model: Model, settings: ExerciseSettings, notation: Notation, arguments: Namespace
) -> VariantGenerator:
    if not model.is_computational_graph:
        return VariantGenerator(Exercise(model, settings, notation), arguments.digits)
    values = parse_values(parse_value_options(arguments.value) or {})
    if settings.keep and model.examples:
        values = dict(
            zip(model.input_tensors_by_name, list_values(model.examples[0].x), strict=True)
        )
    exercise = CircuitExercise(model, settings, notation, values)
    return CircuitVariantGenerator(exercise, arguments.digits)


def _load_students(arguments: Namespace) -> list[Student]:
    if (arguments.count is None) == (arguments.students is None):
        raise ChalknetError(
            "the students are not specified. Give either --count N or --students FILE."
        )
    if arguments.students is not None:
        with error_context(arguments.students):
            options = get_table_options(arguments)
            table = read_student_table(Path(arguments.students), options, arguments.id_column)
            for assumption in table.assumptions:
                print_notice(f"{arguments.students}: {assumption}.")
            return [Student(*pair) for pair in table.extract_names().items()]
    if arguments.count < 1:
        raise ChalknetError(f"--count is {arguments.count}. Give a whole number from 1.")
    limits.STUDENTS.enforce(arguments.count)
    # The width is fixed, so that a larger count keeps the earlier ids.
    return [Student(f"s{number:03}") for number in range(1, arguments.count + 1)]


def _parse_formats(arguments: Namespace) -> list[str]:
    names = [name.strip(" .").lower() for name in ",".join(arguments.format or ["tex"]).split(",")]
    for name in names:
        if name not in WORKSHEET_FORMATS:
            raise build_unknown_name_error("format", name, WORKSHEET_FORMATS)
    return list(dict.fromkeys(names))


def _build_answer_tables(
    columns: list[str], students: Sequence[Student], answers: list[list[str]], directory: Path
) -> dict[Path, bytes]:
    """Return the table of correct answers, and the blank one unless it has been filled in."""
    label_count = 2 if any(student.name for student in students) else 1
    header = [*("id", "name")[:label_count], *columns]
    labels = [student[:label_count] for student in students]
    key_rows = ([*label, *row] for label, row in zip(labels, answers, strict=True))
    files = {directory / "keys" / "answers.csv": encode_csv_table(header, key_rows)}
    blank_path = directory / "answers.csv"
    if blank_path.is_file() and not _is_blank_table(blank_path):
        print_notice(f"{blank_path} has been filled in or changed, and is left as it is.")
    else:
        blank_rows = ([*label, *[""] * len(columns)] for label in labels)
        files[blank_path] = encode_csv_table(header, blank_rows)
    return files


def _is_blank_table(path: Path) -> bool:
    """Whether `path` has this command's header, and nothing but ids and names below it."""
    try:
        with open_text(path) as file:
            header, *rows = csv.reader(file)
    except (ValueError, csv.Error):
        return False
    label_count = 2 if header[1:2] == ["name"] else 1
    return header[:1] == ["id"] and not any(any(row[label_count:]) for row in rows)
