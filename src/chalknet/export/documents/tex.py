"""LaTeX: an article, Beamer slides, or a fragment. Each is one self-contained file."""

from __future__ import annotations

from functools import lru_cache

from chalknet.export.documents.document import Document
from chalknet.export.documents.renderer import DocumentRenderer
from chalknet.figures.shapes import Drawing
from chalknet.figures.tikz import render_tikz
from chalknet.lessons.document.blocks import Figure
from chalknet.typesetting.layout.boxes import PALETTE, Box, Lines
from chalknet.typesetting.printers.latex import LatexPrinter, get_colour_name
from chalknet.typesetting.printers.latex_escaping import escape_latex


class TexRenderer(DocumentRenderer):
    def __init__(self, font: str) -> None:
        self.has_unicode_font = bool(font)
        self.latex = LatexPrinter(has_colours=True, has_unicode=self.has_unicode_font)

    def escape_text(self, text: str) -> str:
        return escape_latex(text, self.has_unicode_font)

    def render_emphasis(self, text: str) -> str:
        return f"\\emph{{{text}}}"

    def render_inline(self, box: Box) -> str:
        return f"${self.latex.render_inline(box)}$"

    def render_rows(self, lines: Lines) -> list[str]:
        # A row that starts with a bracket would be read as the argument of the \\ before it.
        return ["{}" + row if row.startswith("[") else row for row in self.latex.render_rows(lines)]

    def render_figure(self, figure: Figure) -> str:
        return _render_cached_tikz(figure.drawing, self.has_unicode_font)

    def render_verbatim(self, line: str) -> str:
        indent = len(line) - len(line.lstrip())
        return "~" * indent + escape_latex(line.lstrip(), breaks=False)


@lru_cache(maxsize=4)
def _render_cached_tikz(drawing: Drawing, has_unicode_font: bool) -> str:
    """The cache serves worksheets, whose variants all have the same diagram."""
    return render_tikz(drawing, lambda text: escape_latex(text, has_unicode_font))


def render_tex_document(document: Document) -> str:
    layout = document.options.layout
    template = f"{layout if layout in ('slides', 'fragment') else 'article'}.tex.j2"
    palette = [(get_colour_name(index), rgb) for index, rgb in enumerate(PALETTE)]
    return document.render_template(template, TexRenderer(document.options.font), palette=palette)
