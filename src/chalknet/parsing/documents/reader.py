"""Selects the reader for a document, and returns its items in order."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from chalknet.errors import ChalknetError, error_context
from chalknet.parsing.documents.files import DocumentFiles
from chalknet.parsing.documents.items import Item, Source
from chalknet.parsing.documents.macros import MacroExpander
from chalknet.parsing.documents.tex import TexReader

_TEX_SUFFIXES = (".tex", ".ltx")
_MARKDOWN_SUFFIXES = (".md", ".qmd", ".rmd", ".markdown")
DOCUMENT_SUFFIXES = (*_TEX_SUFFIXES, *_MARKDOWN_SUFFIXES, ".ipynb")

_TEXT_NAME = "<text>"
_DELIMITER = re.compile(r"\$|(?<!\\)\\[(\[]|```|\\begin\{(?!\w*matrix|cases|array|aligned|split)")
_TEX_SYNTAX = re.compile(
    r"^\s*%|\\(documentclass|section|begin\{(document|verbatim))", re.MULTILINE
)
_MARKDOWN_SYNTAX = re.compile(r"^#+ |^```|<!--|(?<!`)`[^`'\n]+`", re.MULTILINE)


class Document(NamedTuple):
    #: Where the files that it names must be. None for a text that is not a file.
    directory: Path | None
    items: list[Item]


def read_document(path: Path, macros: Mapping[str, str] = MappingProxyType({})) -> Document:
    """`macros` are bodies by name, with #1 for an argument. They override the document's own."""
    suffix = path.suffix.lower()
    files = DocumentFiles(path.parent)
    with error_context(path):
        if suffix not in DOCUMENT_SUFFIXES:
            raise ChalknetError("is not a document. Give a .tex, .md, .qmd or .ipynb file.")
        sources = [files.read_source(path)]
        if suffix == ".ipynb":
            from chalknet.parsing.documents.notebook import list_markdown_cells

            sources = list(list_markdown_cells(sources[0]))
            for source in sources:
                files.count_characters(source.text)
    with files.enter_file(path):
        return _read_sources(sources, suffix in _TEX_SUFFIXES, files, macros)


def parse_document(text: str, macros: Mapping[str, str] = MappingProxyType({})) -> Document:
    """Read LaTeX, Markdown, or mathematics with no delimiters."""
    files = DocumentFiles(None)
    files.count_characters(text)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not _DELIMITER.search(text):
        text = f"\\begin{{gather}}{text}\n\\end{{gather}}"
    is_tex = bool(_TEX_SYNTAX.search(text)) or not _MARKDOWN_SYNTAX.search(text)
    return _read_sources([Source.from_text(_TEXT_NAME, text)], is_tex, files, macros)


def _read_sources(
    sources: list[Source], is_tex: bool, files: DocumentFiles, overrides: Mapping[str, str]
) -> Document:
    macros = MacroExpander(overrides)
    if is_tex:
        read_items = TexReader(files, macros).read_items
    else:
        from chalknet.parsing.documents.markdown import MarkdownReader

        read_items = MarkdownReader(files, macros).read_items
    return Document(files.directory, [item for source in sources for item in read_items(source)])
