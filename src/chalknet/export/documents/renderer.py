"""The interface through which templates render prose in an output format."""

from __future__ import annotations

from abc import ABC, abstractmethod

from chalknet.lessons.document.blocks import Emphasis, Prose
from chalknet.typesetting.layout.boxes import Box


class DocumentRenderer(ABC):
    @abstractmethod
    def escape_text(self, text: str) -> str:
        """Return `text` with everything escaped that the format would read as markup."""

    @abstractmethod
    def render_emphasis(self, text: str) -> str:
        """Return markup that emphasizes `text`, which is already escaped."""

    @abstractmethod
    def render_inline(self, box: Box) -> str: ...

    def render_prose(self, prose: Prose) -> str:
        return "".join(map(self._render_prose_part, prose))

    def _render_prose_part(self, part: str | Emphasis | Box) -> str:
        if isinstance(part, Emphasis):
            return self.render_emphasis(self.escape_text(part.text))
        return self.escape_text(part) if isinstance(part, str) else self.render_inline(part)
