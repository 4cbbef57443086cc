"""Reads back the displayed formulas of a document, from the LaTeX that is emitted for them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from chalknet.errors import ChalknetError
from chalknet.export.readback.contexts import ContextBuilder
from chalknet.export.readback.legends import find_entry_boxes
from chalknet.ir.axes import estimate_element_count
from chalknet.lessons.document.blocks import Display, Section
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.section_registry import build_section_blocks, get_requested_sections
from chalknet.model.model import Model
from chalknet.model.training.losses import LOSSES
from chalknet.typesetting.layout.boxes import EMPTY_BOX
from chalknet.typesetting.notations.notation import NOTATION_PRESETS, Notation
from chalknet.typesetting.printers.latex import LatexPrinter
from chalknet.verification.depth_reduction import reduce_depth
from chalknet.verification.readback.statements import Outcome, judge_display
from chalknet.verification.report import Comparison, Report

#: Past this many characters of a section's LaTeX, its formulas are counted but not read back.
_MAX_SECTION_LENGTH = 60_000
#: These have no displayed formula, and take long to build.
_SECTIONS_WITHOUT_DISPLAYS = (
    "network",
    "legend",
    "code",
    "backward-code",
    "dataflow",
    "examples",
    "steps",
    "translate",
)
#: `check` leaves the worked numbers of a network with more parameters than this to `notes`.
_MAX_WORKED_PARAMETERS = 500
_WORKED_SECTIONS = ("worked", "matrices", "training")
_CONTINUATION = re.compile(r" \\\\ &\\quad\b(?: ?\{\})?")
_COLOUR_COMMAND = re.compile(r"\\textcolor\{\w+\}")


class Readback(NamedTuple):
    #: Each formula's section, and what became of it.
    outcomes: list[tuple[str, Outcome]]

    @property
    def verified_count(self) -> int:
        return sum(outcome.status == "correct" for _, outcome in self.outcomes)

    def to_comparison(self) -> Comparison:
        failures = (
            f"in the section {section}, {outcome.latex} is false: {outcome.reason}"
            for section, outcome in self.outcomes
            if outcome.status == "incorrect"
        )
        return Comparison(
            "the formulas of the notes, read back from their LaTeX",
            "the per-neuron equations",
            "with both sides evaluated",
            self.verified_count,
            failure=next(failures, None),
            skip_reason="none could be read back",
            summary=f"{self.verified_count:,} of {len(self.outcomes):,} read back, all true",
        )


def read_back_sections(lesson: Lesson, sections: Iterable[Section]) -> Readback:
    contexts = ContextBuilder(lesson)
    printer = LatexPrinter(has_colours=True, has_unicode=bool(lesson.options.font))
    outcomes: list[tuple[str, Outcome]] = []
    for section in sections:
        length = 0
        for display in _join_split_displays(section):
            rows = printer.render_rows(display.lines)
            length += sum(map(len, rows))
            if length > _MAX_SECTION_LENGTH:
                skipped = Outcome("unchecked", "", "the section is too long")
                outcomes += [(section.name, skipped)] * _count_statements(display)
                continue
            latex = _join_rows(rows)
            context = contexts.build_context(section.name, find_entry_boxes(display.lines))
            outcomes += ((section.name, o) for o in judge_display(latex, context))
    return Readback(outcomes)


def _join_rows(rows: list[str]) -> str:
    """An indented row continues the one before, even in the middle of a product."""
    latex = _CONTINUATION.sub(" ", r" \\ ".join(rows))
    # Each letter of a colour's name would be a token, and they would be most of all.
    return _COLOUR_COMMAND.sub("", latex)


def _count_statements(display: Display) -> int:
    return sum(cell != EMPTY_BOX for line in display.lines for cell in line.cells[::2])


def _join_split_displays(section: Section) -> list[Display]:
    """A statement that is taller than a slide continues in the next display."""
    displays: list[Display] = []
    for block in section.blocks:
        if not isinstance(block, Display):
            continue
        if displays and block.lines[0].cells[0] == EMPTY_BOX:
            displays[-1] = Display([*displays[-1].lines, *block.lines])
        else:
            displays.append(block)
    return displays


def add_readback_comparison(
    report: Report, model: Model, notation: Notation, backward: bool, hessian: bool
) -> Report:
    """Read back the notes on `model`. A failed `report` stays as it is: they may not be built."""
    if not report:
        return report
    model = reduce_depth(model)
    sections = ("lesson", "hessian") if hessian and not model.has_circuit else ("lesson",)
    lesson = Lesson(model, NotesOptions(notation=notation, sections=sections, backward=backward))
    readback = read_back_sections(lesson, _build_writable_sections(lesson))
    comparison = readback.to_comparison()
    if not comparison.failure and _has_only_built_in_symbols(model, notation):
        comparison = replace(comparison, failure=_describe_unreadable(readback))
    return Report((*report.comparisons, comparison))


def _has_only_built_in_symbols(model: Model, notation: Notation) -> bool:
    """Whether the reader knows every symbol, so that unreadable LaTeX is the printer's fault."""
    tensors = (*model.input_tensors, *(equation.tensor for equation in model.equations))
    has_typed_tensor = any(tensor.symbol or tensor.is_typed for tensor in tensors)
    has_formula = any(function.is_custom for function in model.functions) or any(
        term.text not in LOSSES for term in model.loss_terms
    )
    is_preset = notation in NOTATION_PRESETS.values()
    return is_preset and model.has_numeric_sizes and not (has_typed_tensor or has_formula)


def _describe_unreadable(readback: Readback) -> str | None:
    """Report a syntax error, or that less than a quarter of the attempted formulas were read."""
    attempted = [(section, outcome) for section, outcome in readback.outcomes if outcome.latex]
    for section, outcome in attempted:
        if outcome.has_syntax_error:
            return f"in the section {section}, {outcome.latex} is malformed: {outcome.reason}"
    if 4 * readback.verified_count < len(attempted):
        return f"only {readback.verified_count} of {len(attempted)} could be read back"
    return None


def _build_writable_sections(lesson: Lesson) -> Iterator[Section]:
    names = get_requested_sections(lesson).difference(_SECTIONS_WITHOUT_DISPLAYS)
    if (
        sum(estimate_element_count(p.axes) for p in lesson.model.parameters)
        > _MAX_WORKED_PARAMETERS
    ):
        names -= set(_WORKED_SECTIONS)
    for name in sorted(names):
        with suppress(ChalknetError):
            yield Section(name, (), (), build_section_blocks(lesson, name))
