"""Markdown that GitHub, Jupyter and Quarto all render."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from chalknet.export.documents.document import Document
from chalknet.export.documents.renderer import DocumentRenderer
from chalknet.figures.svg import render_svg
from chalknet.lessons.document.blocks import Figure
from chalknet.typesetting.layout.boxes import Box, Lines
from chalknet.typesetting.printers.latex import LatexPrinter


@dataclass
class MarkdownRenderer(DocumentRenderer):
    """Formulas have no colours, because those three renderers share no colour command."""

    #: Stores a figure, and returns the link target that follows `![description]`.
    store_image: Callable[[Figure], str]
    latex: LatexPrinter

    def escape_text(self, text: str) -> str:
        markup_pattern = (
            r"[\\`*_{}\[\]#|~^@!]|^[-+=:(]|(?<=^\d)[.)]|(?<=^\d\d)[.)]|(?<=-)-|:(?=\w+:|//)"
        )
        escaped = re.sub(markup_pattern, r"\\\g<0>", text.replace("&", "&amp;"))
        # A dollar inside a span opens no formula, even in renderers that ignore \$.
        return escaped.replace("<", "&lt;").replace(">", "&gt;").replace("$", r"<span>\$</span>")

    def render_emphasis(self, text: str) -> str:
        return f"*{text}*"

    def render_inline(self, box: Box) -> str:
        return f"${self.latex.render_inline(box)}$"

    def render_display(self, lines: Lines) -> str:
        return self.latex.render_display(lines)

    def render_figure(self, figure: Figure) -> str:
        return f"![{self.escape_text(figure.description)}]{self.store_image(figure)}"


def _render_markdown(document: Document, store_svg: Callable[[bytes], str]) -> str:
    """`store_svg` stores a figure's source, and returns its URL."""

    def store_image(figure: Figure) -> str:
        return f"({store_svg(render_svg(figure.drawing, figure.description).encode())})"

    renderer = MarkdownRenderer(store_image, LatexPrinter(is_markdown=True))
    return document.render_template("article.md.j2", renderer)


def render_markdown_files(document: Document, path: Path) -> dict[Path, bytes]:
    """The figures become separate files, because GitHub shows no image from a data URL."""
    files: dict[Path, bytes] = {}

    def store_svg(source: bytes) -> str:
        name = f"{path.stem}-figures/{len(files) + 1}.svg"
        files[path.parent / name] = source
        return quote(name)

    files[path] = _render_markdown(document, store_svg).encode()
    return files


def render_notebook_markdown(document: Document) -> str:
    prefix = "data:image/svg+xml;base64,"
    return _render_markdown(document, lambda source: prefix + b64encode(source).decode())
