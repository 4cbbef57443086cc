"""Typst source, and its compilation to PDF or PNG, which needs no TeX."""

from __future__ import annotations

import re
import tempfile
from importlib import import_module

from chalknet.errors import ChalknetError
from chalknet.export.documents.document import Document
from chalknet.export.documents.renderer import DocumentRenderer
from chalknet.export.templating import render_template
from chalknet.figures.typst import render_typst_drawing
from chalknet.lessons.document.blocks import Figure
from chalknet.lessons.document.options import NotesOptions
from chalknet.typesetting.layout.boxes import Box, Lines
from chalknet.typesetting.layout.word_breaking import insert_word_breaks
from chalknet.typesetting.printers import typst as typst_printer


class TypstRenderer(DocumentRenderer):
    def escape_text(self, text: str) -> str:
        # Markup characters, and what would start a list, comment, link, dash or method call.
        pattern = r"""[\\#$*_`<>@\[\]~"'=+/]|-(?![a-zA-Z])|^-|(?<=\d)\.(?= |$)|\.(?=\.)|^[(.;]"""
        return re.sub(pattern, r"\\\g<0>", insert_word_breaks(text, "\u200b"))

    def render_emphasis(self, text: str) -> str:
        return f"#emph[{text}];"

    def render_inline(self, box: Box) -> str:
        return f"${typst_printer.render_inline_typst(box)}$"

    def render_display(self, lines: Lines) -> str:
        return typst_printer.render_display_typst(lines)

    def render_figure(self, figure: Figure) -> str:
        return render_typst_drawing(figure.drawing)

    def render_literal(self, text: str) -> str:
        return typst_printer.quote_typst_string(text)

    render_verbatim = render_literal


def render_typst_document(document: Document) -> str:
    template = "slides.typ.j2" if document.options.layout == "slides" else "article.typ.j2"
    return document.render_template(template, TypstRenderer())


def render_pdf(document: Document) -> bytes:
    source = render_typst_document(document)
    if document.options.layout == "fragment":
        source = '#set page(paper: "a4", margin: (x: 42mm))\n' + source
    return compile_typst(source, document.options, "pdf")


def compile_figure(figure: Figure, options: NotesOptions, file_format: str) -> bytes:
    """Return the figure alone. `file_format` is "pdf" or "png"."""
    source = render_template(
        "figure.typ.j2", options.templates, format=TypstRenderer(), block=figure, font=options.font
    )
    # Only the PDF compilation reports a missing glyph, which a PNG would show as a box.
    pdf = compile_typst(source, options, "pdf")
    return pdf if file_format == "pdf" else compile_typst(source, options, file_format)


def compile_typst(source: str, options: NotesOptions, file_format: str) -> bytes:
    """Compile with Typst's bundled fonts if they suffice, so that the output is reproducible."""
    typst = import_module("typst")
    # PDF/A forbids glyphs that no font has, which would otherwise print as boxes.
    settings = {"pdf_standards": "a-2b", "timestamp": 0} if file_format == "pdf" else {"ppi": 240}
    may_use_bundled_fonts = file_format == "pdf" and not options.font
    with tempfile.TemporaryDirectory() as empty_directory:
        for ignore_system_fonts in (True, False) if may_use_bundled_fonts else (False,):
            try:
                result, warnings = typst.compile_with_warnings(
                    source.encode(),
                    root=str(options.templates or empty_directory),
                    format=file_format,
                    ignore_system_fonts=ignore_system_fonts,
                    **settings,
                )
            except typst.TypstError as error:
                message = error.message
                if "displayed" not in message:
                    raise ChalknetError(
                        f"Typst can't compile the document: {message}. Check the templates."
                    ) from None
                continue
            if any("unknown font" in warning.message for warning in warnings):
                raise ChalknetError(
                    f"no font called {options.font!r} is installed. Check its name."
                )
            assert isinstance(result, bytes)
            return result
    missing_text = re.search(r'"(.*)"', message)
    text = missing_text[1] if missing_text else "some of the text"
    raise ChalknetError(
        f"no installed font can set {text!r}. Install one that can, such as a Noto font for that "
        "script, or write .html or .docx instead."
    )
