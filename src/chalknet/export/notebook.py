"""The interactive page as the output of a notebook cell."""

from __future__ import annotations

from dataclasses import replace
from html import escape

from chalknet.errors import ChalknetError, quote_value
from chalknet.export.documents.document import Document
from chalknet.export.notes import verify_lesson
from chalknet.export.page.editing import NetworkSerializer
from chalknet.export.page.page_builder import render_interactive_page
from chalknet.lessons.lesson import Lesson


class NotebookFrame:
    """Displays the page in an iframe, which isolates its styles from the notebook's."""

    def __init__(self, lesson: Lesson, serialize_network: NetworkSerializer, height: int) -> None:
        if not isinstance(height, int) or height < 1:
            raise ChalknetError(
                f"height is {quote_value(height)}. Give a number of pixels, such as 700."
            )
        verify_lesson(lesson)
        options = replace(lesson.options, layout="article")
        self._document = Document(Lesson(lesson.model, options, lesson.source))
        self._height = height
        #: The whole page, as `write` would put it in a file.
        self.html = render_interactive_page(self._document, serialize_network)

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="{escape(self._document.title)}" allow="clipboard-write" '
            f'sandbox="allow-scripts allow-downloads" srcdoc="{escape(self.html)}" '
            f'style="width: 100%; height: {self._height}px; border: 1px solid #8884"></iframe>'
        )

    def __repr__(self) -> str:
        return f"<the page of {self._document.title!r}>"
