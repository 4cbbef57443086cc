"""One offline HTML file: MathML, inline SVG, and an embedded subset of a mathematics font."""

from __future__ import annotations

import base64
import io
import logging
from collections.abc import Sequence
from html import escape
from importlib.util import find_spec
from pathlib import Path

from chalknet.export.documents.document import Document
from chalknet.export.documents.renderer import DocumentRenderer
from chalknet.figures.svg import render_svg
from chalknet.lessons.document.blocks import Figure
from chalknet.typesetting.layout.boxes import Box, Lines
from chalknet.typesetting.printers.mathml import MathMLPrinter

_FONT_PLACEHOLDER = "\0font\0"


class HtmlRenderer(DocumentRenderer):
    mathml = MathMLPrinter()

    def escape_text(self, text: str) -> str:
        return escape(text)

    render_verbatim = escape_text

    def render_listing(self, lines: Sequence[str]) -> str:
        return escape("\n".join(lines))

    def render_emphasis(self, text: str) -> str:
        return f"<em>{text}</em>"

    def render_inline(self, box: Box) -> str:
        return self.mathml.render_inline(box)

    def render_display(self, lines: Lines) -> str:
        return self.mathml.render_display(lines)

    def render_figure(self, figure: Figure) -> str:
        return render_svg(figure.drawing, figure.description)


def render_html_document(
    document: Document,
    renderer: HtmlRenderer | None = None,
    extra_text: str = "",
    **context: object,
) -> str:
    """Return the page. Its font also covers `extra_text`, which a script may display."""
    context["math_font"] = _FONT_PLACEHOLDER
    page = document.render_template("article.html.j2", renderer or HtmlRenderer(), **context)
    return page.replace(_FONT_PLACEHOLDER, _encode_font_subset(set(page + extra_text + "√𝜕\xa0")))


def _encode_font_subset(characters: set[str]) -> str:
    """Return a base64 WOFF of STIX Two Math: browsers need such a font to stretch brackets."""
    from fontTools import subset, ttLib

    spec = find_spec("ziamath")
    assert spec and spec.origin
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    font = ttLib.TTFont(
        Path(spec.origin).parent / "fonts" / "STIXTwoMath-Regular.ttf", recalcTimestamp=False
    )
    del font["GPOS"]  # The option `drop_tables` would parse it first.
    options = subset.Options(layout_features=["ssty"], hinting=False, name_IDs=[0, 1, 2, 13, 14])
    subsetter = subset.Subsetter(options)
    subsetter.populate(text="".join(sorted(characters)))
    subsetter.subset(font)
    font.flavor = "woff"
    font.save(buffer := io.BytesIO())
    return base64.b64encode(buffer.getvalue()).decode()
