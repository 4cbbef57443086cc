"""The documents of a worksheet directory: sheets, answer keys and the Moodle quiz."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from chalknet.errors import CheckFailed, error_context
from chalknet.exercises.generation.serialization import to_safe_file_stem
from chalknet.exercises.generation.variants import Variant, VariantGenerator
from chalknet.exercises.grading.marking import Answer, Mark, mark_answers
from chalknet.exercises.rendering.circuit_sheets import CircuitWorksheetBuilder
from chalknet.exercises.rendering.sheets import RenderedVariant, WorksheetBuilder
from chalknet.export.worksheets.handout import Handout
from chalknet.export.worksheets.moodle import render_moodle_quiz
from chalknet.ir.roles import Role
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.document.page_geometry import PAGE_GEOMETRIES
from chalknet.typesetting.layout.numerals import PrintedNumber
from chalknet.verification.model_check import verify_model

#: Wraps a list of jobs, as `tqdm` does.
ProgressCallback = Callable[[Sequence[Callable[[], None]]], Iterable[Callable[[], None]]]


class RenderedWorksheets(NamedTuple):
    files: dict[Path, bytes]
    #: For each variant, the correctly rounded answers, as its key states them.
    answers: list[list[str]]


def render_worksheets(
    generator: VariantGenerator,
    variants: Sequence[Variant],
    options: NotesOptions,
    formats: Sequence[str],
    output_directory: Path,
    track_progress: ProgressCallback = iter,
) -> RenderedWorksheets:
    """Verify the model, render every sheet and key, and verify each key by marking it."""
    exercise = generator.exercise
    has_gradients = Role.GRADIENT in exercise.computed_roles
    report = verify_model(exercise.model, exercise.notation.layout, backward=has_gradients)
    report.raise_on_failure()

    is_circuit = exercise.model.has_circuit
    create_builder = CircuitWorksheetBuilder if is_circuit else WorksheetBuilder
    default_builder = create_builder(generator, options)
    builders = dict.fromkeys(formats, default_builder)
    if "docx" in formats:  # Word has short lines and a large font.
        builders["docx"] = create_builder(generator, options, PAGE_GEOMETRIES["fragment"])
    rendered_by_builder: dict[WorksheetBuilder, list[RenderedVariant]] = {
        builder: [] for builder in (default_builder, *builders.values())
    }
    files: dict[Path, bytes] = {}

    def render_student_files(variant: Variant) -> None:
        for builder, rendered_variants in rendered_by_builder.items():
            rendered_variants.append(builder.render_variant(variant))
        stem = to_safe_file_stem(variant.student.id)
        for extension, builder in builders.items():
            for subdirectory, is_key in (("sheets", False), ("keys", True)):
                sheet = builder.build_sheet(rendered_by_builder[builder][-1], is_key)
                path = output_directory / subdirectory / f"{stem}.{extension}"
                with error_context(path):
                    files.update(Handout(builder, [sheet]).render_files(path))

    def render_class_file(extension: str) -> None:
        builder = builders[extension]
        sheets = list(map(builder.build_sheet, rendered_by_builder[builder]))
        files.update(Handout(builder, sheets).render_files(output_directory / f"class.{extension}"))

    jobs = [partial(render_student_files, variant) for variant in variants]
    jobs += [partial(render_class_file, extension) for extension in builders]
    for job in track_progress(jobs):
        job()
    rendered_variants = rendered_by_builder[default_builder]
    marks = _mark_answer_keys(generator, variants, rendered_variants)
    quiz = render_moodle_quiz(default_builder, rendered_variants, marks)
    files[output_directory / "keys" / "moodle.xml"] = quiz
    true_answers = (variant.true_answers.values() for variant in rendered_variants)
    return RenderedWorksheets(files, [[_to_answer(n).text for n in row] for row in true_answers])


def _to_answer(number: PrintedNumber) -> Answer:
    """Return `number` as a student would enter it."""
    value = float(number.value)
    if number.exponent is None:
        return Answer(str(number.value), value)
    return Answer(f"{value:.{max(0, -number.exponent)}f}", value)


def _mark_answer_keys(
    generator: VariantGenerator,
    variants: Sequence[Variant],
    rendered_variants: Sequence[RenderedVariant],
) -> list[list[Mark]]:
    """Keys are computed in arbitrary precision and marks in floats, so each checks the other."""
    questions = generator.questions
    answers = [
        {column: _to_answer(number) for column, number in variant.answers.items()}
        for variant in rendered_variants
    ]
    marks = mark_answers(generator.exercise, questions, generator.digits, variants, answers)
    for variant, variant_marks in zip(variants, marks, strict=True):
        for mark in variant_marks:
            if mark.verdict != "right":
                raise CheckFailed(
                    f"the key of {variant.student.id} has {mark.answer.text} for "
                    f"{mark.column_name}, but marking expects {mark.correct_value:.9g}. "
                    "Nothing was written."
                )
    return marks
