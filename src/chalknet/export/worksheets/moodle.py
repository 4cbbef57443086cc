"""A Moodle XML quiz: one category, with a Cloze question of numerical fields for each variant."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from html import escape
from typing import TypeVar
from xml.etree import ElementTree

from chalknet.exercises.grading.feedback import format_decimal
from chalknet.exercises.grading.marking import Mark
from chalknet.exercises.rendering.sheets import RenderedVariant, WorksheetBuilder
from chalknet.export.documents.renderer import DocumentRenderer
from chalknet.lessons.document.blocks import Block, Display, Paragraph
from chalknet.typesetting.layout.boxes import Box
from chalknet.typesetting.printers.latex import LatexPrinter

T = TypeVar("T")


class _MoodleRenderer(DocumentRenderer):
    """Renders HTML, with LaTeX for the MathJax filter."""

    def __init__(self) -> None:
        self.latex = LatexPrinter()
        #: By `id`, the source (which keeps that id in use) and its HTML.
        self._cache: dict[int, tuple[object, str]] = {}

    def render_cached(self, source: T, render: Callable[[T], str]) -> str:
        """Most blocks and labels are the same objects in every variant."""
        if id(source) not in self._cache:
            self._cache[id(source)] = source, render(source)
        return self._cache[id(source)][1]

    def render_display(self, block: Display) -> str:
        formula = escape(" ".join(self.latex.render_display(block.lines).split()), quote=False)
        return rf"<p>\[{formula}\]</p>"

    def escape_text(self, text: str) -> str:
        # A brace could open a Cloze field. An empty element after a backslash or a dollar keeps it
        # from opening a formula.
        escaped = escape(text).replace("{", "&#123;").replace("}", "&#125;")
        return escaped.replace("\\", "\\<span></span>").replace("$", "$<span></span>")

    def render_emphasis(self, text: str) -> str:
        return f"<em>{text}</em>"

    def render_inline(self, box: Box) -> str:
        return rf"\({escape(self.latex.render_inline(box), quote=False)}\)"

    def render_blocks(self, blocks: Sequence[Block]) -> Iterator[str]:
        """Figures are skipped: the equations give the same information."""
        for block in blocks:
            if isinstance(block, Paragraph):
                yield f"<p>{self.render_cached(block.prose, self.render_prose)}</p>"
            elif isinstance(block, Display):
                yield self.render_cached(block, self.render_display)


def _format_cloze_field(mark: Mark, digits: int) -> str:
    """The tolerance is that of `mark`, rounded up, plus the rounding error of the answer."""
    decimals = digits + 3
    scale = 10**decimals
    tolerance = (math.ceil(mark.tolerance * scale) + 1) / scale if mark.tolerance else 0
    answer = format_decimal(mark.correct_value, decimals)
    return f"{{1:NUMERICAL:={answer}:{format_decimal(tolerance, decimals)}}}"


def _render_question_lines(
    renderer: _MoodleRenderer,
    builder: WorksheetBuilder,
    variant: RenderedVariant,
    marks: Sequence[Mark],
) -> Iterator[str]:
    generator = builder.variant_generator
    fields = (_format_cloze_field(mark, generator.digits) for mark in marks)
    yield from renderer.render_blocks(variant.network_blocks)
    for question, rendered in zip(generator.questions, variant.rendered_questions, strict=True):
        title = renderer.render_prose(builder.wording(f"{question.name}.title"))
        yield f"<h4>{question.number}. {title}</h4>"
        yield from renderer.render_blocks(rendered.problem)
        if question.name == "blanks":
            yield from renderer.render_blocks(rendered.answer_form)
        # A Cloze field can't be inside a formula, so the fields are listed with their labels.
        yield "<table>"
        for label in rendered.answer_labels:
            label_html = renderer.render_cached(label, renderer.render_prose)
            yield f"<tr><td>{label_html}</td><td>{next(fields)}</td></tr>"
        yield "</table>"


def format_category_path(title: str) -> str:
    """Escape slashes, which start a subcategory. A leading one would merge with the separator."""
    name = title[:250].replace("/", "//")
    padding = " " if name.startswith("/") else ""
    return f"$course$/top/{padding}{name}"


def _add_text_element(parent: ElementTree.Element, tag: str, text: str, **attributes: str) -> None:
    ElementTree.SubElement(ElementTree.SubElement(parent, tag, attributes), "text").text = text


def render_moodle_quiz(
    builder: WorksheetBuilder, variants: Sequence[RenderedVariant], marks: Sequence[Sequence[Mark]]
) -> bytes:
    """`marks` are those of the answer keys, which have the correct values and their tolerances."""
    renderer = _MoodleRenderer()
    quiz = ElementTree.Element("quiz")
    category = ElementTree.SubElement(quiz, "question", type="category")
    _add_text_element(category, "category", format_category_path(builder.title))
    for variant, variant_marks in zip(variants, marks, strict=True):
        text = "\n".join(_render_question_lines(renderer, builder, variant, variant_marks))
        question = ElementTree.SubElement(quiz, "question", type="cloze")
        _add_text_element(question, "name", variant.student.id)
        _add_text_element(question, "questiontext", text, format="html")
        _add_text_element(question, "generalfeedback", "", format="html")
    ElementTree.indent(quiz)
    xml: bytes = ElementTree.tostring(quiz, "UTF-8", xml_declaration=True)
    return xml + b"\n"
