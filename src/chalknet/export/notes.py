"""Verifies a lesson, and renders it in the format that each output path's extension selects.

The renderers are imported on demand, which keeps the cold start short.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

from chalknet.errors import build_unknown_name_error, error_context
from chalknet.export.documents.document import Document
from chalknet.lessons.document.blocks import Figure
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.document.page_geometry import PAGE_GEOMETRIES
from chalknet.lessons.forward.overview import build_network_figure
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.section_registry import get_requested_sections, has_backward_sections
from chalknet.model.model import Model
from chalknet.verification.model_check import verify_model

NOTES_SUFFIXES = (".tex", ".pdf", ".typ", ".md", ".html", ".docx", ".svg", ".xlsx")
FIGURE_SUFFIXES = (".svg", ".pdf", ".png")
_PAGINATED_SUFFIXES = (".tex", ".typ", ".pdf")
#: For each single-file format, the function in `documents/` that returns its text or bytes.
_RENDERER_NAMES = {
    ".tex": "tex:render_tex_document",
    ".typ": "pdf:render_typst_document",
    ".pdf": "pdf:render_pdf",
    ".html": "html:render_html_document",
    ".docx": "docx:render_docx",
}


def verify_lesson(lesson: Lesson) -> None:
    """Run the check in the lesson's notation, and in the one that it is compared with."""
    model = lesson.model
    verify_model(
        model,
        lesson.notation.layout,
        lesson.symbols.get_identifier,
        has_backward_sections(lesson),
        source=lesson.source,
        hessian="hessian" in get_requested_sections(lesson),
    ).raise_on_failure()
    if compared_notation := lesson.options.compare:
        verify_model(model, compared_notation.layout, again=True).raise_on_failure()


def render_notes_files(
    lesson: Lesson, paths: Sequence[Path], serialize_network: Callable[[Model], str]
) -> dict[Path, bytes]:
    """Return the content of each of `paths`, and of the figures and tables that go with them."""
    for path in paths:
        if path.suffix.lower() not in NOTES_SUFFIXES:
            with error_context(path):
                raise build_unknown_name_error("extension", path.suffix, NOTES_SUFFIXES)
    verify_lesson(lesson)
    options = lesson.options

    @cache
    def build_document(layout: str, has_colour: bool, is_for_word: bool, stem: str) -> Document:
        format_options = replace(options, layout=layout, colour=has_colour)
        format_lesson = Lesson(lesson.model, format_options, lesson.source, stem)
        if is_for_word:  # Word has short lines and a large font.
            format_lesson.page = PAGE_GEOMETRIES["fragment"]
        return Document(format_lesson)

    files: dict[Path, bytes] = {}
    for path in paths:
        suffix = path.suffix.lower()
        if suffix == ".svg":
            files[path] = render_figure_file(_build_main_figure(lesson), options, suffix)
            continue
        if suffix == ".xlsx":
            from chalknet.export.workbook.builder import build_workbook

            files[path] = build_workbook(lesson)
            continue
        keeps_layout = suffix in _PAGINATED_SUFFIXES or options.layout == "fragment"
        layout = options.layout if keeps_layout else "article"
        has_colour = options.colour and suffix not in (".md", ".docx")
        document = build_document(layout, has_colour, suffix == ".docx", path.stem)
        for name, content in document.lesson.attachments.items():
            files[path.with_name(name)] = content
        if suffix == ".html" and not options.plain:
            from chalknet.export.page.page_builder import render_interactive_page

            files[path] = render_interactive_page(document, serialize_network).encode()
        else:
            with error_context(path):
                files |= render_document_files(document, path)
    return files


def _build_main_figure(lesson: Lesson) -> Figure:
    if not lesson.model.has_circuit:
        return build_network_figure(lesson)
    from chalknet.lessons.circuits.sections import build_circuit_figure

    return build_circuit_figure(lesson)


def render_document_files(document: Document, path: Path) -> dict[Path, bytes]:
    """Return the content of `path`, and for Markdown that of its figures."""
    suffix = path.suffix.lower()
    if suffix == ".md":
        from chalknet.export.documents.markdown import render_markdown_files

        return render_markdown_files(document, path)
    content = resolve_name(f"chalknet.export.documents.{_RENDERER_NAMES[suffix]}")(document)
    return {path: content.encode() if isinstance(content, str) else content}


def render_figure_file(figure: Figure, options: NotesOptions, suffix: str) -> bytes:
    from chalknet.export.documents.pdf import compile_figure
    from chalknet.figures.svg import render_svg

    if suffix == ".svg":
        return render_svg(figure.drawing, figure.description).encode()
    return compile_figure(figure, options, suffix.removeprefix("."))
