"""Decoding of the text files that users write: tables, network files, wording and templates."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chalknet.errors import ChalknetError, build_unknown_name_error, translate_read_errors

#: With more single-byte candidates, a short file with one accented name is often misdetected.
_CANDIDATES = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252",
)  # fmt: skip
#: The encoding is detected from this prefix, so that a large table can be streamed.
_SAMPLE_BYTES = 1 << 20


class DecodingError(ChalknetError):
    """A file's bytes are not text in the detected or requested encoding."""


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[io.TextIOWrapper]:
    """Open `path` as text with untranslated line endings. By default `encoding` is detected."""
    with translate_read_errors(), path.open("rb", buffering=_SAMPLE_BYTES + 1) as binary:
        assert isinstance(binary, io.BufferedReader)
        encoding = encoding or _detect_encoding(binary.peek())
        try:
            file = io.TextIOWrapper(binary, encoding, newline="")
        except LookupError:
            raise build_unknown_name_error(
                "encoding", encoding, ("utf-8", "utf-16", "cp1252")
            ) from None
        try:
            yield file
        except UnicodeError:
            raise DecodingError(f"is not valid {encoding} text. Save it as UTF-8.") from None


def read_text(path: Path) -> str:
    """Return the decoded content of `path`, with every line ending translated to LF."""
    with open_text(path) as file:
        file.reconfigure(newline=None)
        return file.read()


def _detect_encoding(sample: bytes) -> str:
    import chardet

    encoding = chardet.detect(
        sample, max_bytes=_SAMPLE_BYTES, include_encodings=_CANDIDATES, compat_names=False
    )["encoding"]
    if encoding is None:
        raise DecodingError("is a binary file, not text. Save it as UTF-8 text.")
    # An ASCII sample is a prefix of UTF-8: the rest of the file may hold any character.
    return "utf-8" if encoding == "ascii" else encoding
