"""Worksheets and answer keys as documents, in any of the notes' formats."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import Path

from chalknet.exercises.rendering.sheets import Worksheet, WorksheetBuilder
from chalknet.export.documents.document import Document
from chalknet.export.documents.renderer import DocumentRenderer
from chalknet.export.notes import render_document_files
from chalknet.lessons.document.blocks import Block, Display
from chalknet.lessons.document.page_geometry import PAGE_GEOMETRIES

WORKSHEET_FORMATS = ("tex", "pdf", "typ", "md", "html", "docx")
#: A display of this many lines fits a page, and is not measured.
_MAX_UNSPLIT_LINES = 12


class Handout(Document):
    """One worksheet or answer key, or the worksheets of a whole class, each on a new page."""

    def __init__(self, builder: WorksheetBuilder, sheets: Sequence[Worksheet]) -> None:
        self.lesson = builder.lesson
        self.options = builder.lesson.options
        self.title = builder.title
        self.sections = []
        self._context: dict[str, object] = {
            "sheets": sheets,
            "words": builder.wording,
            "paginate": self._split_long_displays,
        }

    def _split_long_displays(self, blocks: Sequence[Block]) -> Iterator[Block]:
        """Split between lines, because a browser would cut through one at a page break."""
        lesson = copy(self.lesson)
        lesson.page = PAGE_GEOMETRIES["article"]
        for block in blocks:
            if isinstance(block, Display) and len(block.lines) > _MAX_UNSPLIT_LINES:
                yield from lesson.build_displays(block.lines)
            else:
                yield block

    def render_template(self, template: str, renderer: DocumentRenderer, **context: object) -> str:
        template = template.replace("article", "worksheet")
        return super().render_template(template, renderer, **self._context, **context)

    def render_files(self, path: Path) -> dict[Path, bytes]:
        self._context["word"] = path.suffix == ".docx"
        return render_document_files(self, path)
