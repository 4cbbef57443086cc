"""The files that a document refers to, which must be inside its directory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chalknet import limits
from chalknet.errors import ChalknetError, quote_value, translate_read_errors
from chalknet.parsing.documents.items import Source
from chalknet.text_files import read_text


def resolve_inside(directory: Path | None, name: str) -> Path:
    """Return `directory / name`. Raise if that is outside `directory`, also through a link."""
    if directory is None:
        raise ChalknetError("a text has no directory. Give the path of the document instead.")
    if "\0" in name:
        raise ChalknetError(f"{quote_value(name)} is not the name of a file.")
    path = directory / name
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(directory)):
        raise ChalknetError("is outside the document's directory. Copy it into that directory.")
    return path


class DocumentFiles:
    """Reads a document and the files that it includes, within the limits on all of them."""

    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        #: The real paths of the files that are being read, outermost first.
        self._open_paths: list[str] = []
        self._file_count = 0
        self._character_count = 0

    def count_characters(self, text: str) -> None:
        self._character_count += len(text)
        limits.DOCUMENT_LENGTH.enforce(self._character_count)

    @contextmanager
    def enter_file(self, path: Path) -> Iterator[None]:
        self._open_paths.append(os.path.realpath(path))
        try:
            yield
        finally:
            self._open_paths.pop()

    def read_source(self, path: Path) -> Source:
        if os.path.realpath(path) in self._open_paths:
            raise ChalknetError("includes itself. Remove the cycle.")
        self._file_count += 1
        limits.INCLUDED_FILES.enforce(self._file_count)
        limits.INCLUDE_DEPTH.enforce(len(self._open_paths))
        is_notebook = path.suffix.lower() == ".ipynb"
        with translate_read_errors():
            size = path.stat().st_size
        if not path.is_file():
            raise ChalknetError("is not a regular file. Check the path.")
        # Most of a notebook is the output of its cells, which does not count.
        (limits.FILE_SIZE if is_notebook else limits.DOCUMENT_SIZE).enforce(size)
        text = read_text(path)
        if not is_notebook:
            self.count_characters(text)
        return Source.from_text(str(path), text)
