"""The checksum that tells an unedited output file from an edited one.

It is stored where the file's format ignores it. CSV has no such position, so a table's checksum is
stored in a hidden sidecar file.
"""

from __future__ import annotations

import hashlib
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

#: The custom document property that a .docx or .xlsx writer must set to `PROPERTY_PLACEHOLDER`.
PROPERTY_NAME = "chalknet checksum"
PROPERTY_PLACEHOLDER = "unset"

_LABEL = PROPERTY_NAME.encode()
_DIGEST_LENGTH = 16
_LABELLED_DIGEST = re.compile(rb"%b[ \0]([0-9a-f]{%d})" % (_LABEL, _DIGEST_LENGTH))
_WHITESPACE_DIGEST = re.compile(rb"(?m)^[ \t]{%d}$" % (4 * _DIGEST_LENGTH))
_PROPERTIES_PART = "docProps/custom.xml"
_PROPERTY_VALUE = re.compile(rb'(name="%b"[^>]*>\s*<vt:lpwstr>)(\w+)' % _LABEL)
_CHUNK_SIZE = 1 << 20


class ChecksumStatus(Enum):
    VALID = auto()
    MISMATCHED = auto()
    MISSING = auto()


@dataclass
class _Embedding:
    """A file is `head + encode_digest(digest) + tail`, with the digest of `head + tail`."""

    #: The comment that holds the label and the digest.
    template: bytes = b"%b"
    is_text: bool = True

    def split_content(self, content: bytes) -> tuple[bytes, bytes]:
        return content.removesuffix(b"\n") + b"\n", b""

    def encode_digest(self, digest: bytes) -> bytes:
        return self.template % (_LABEL + b" " + digest)

    def find_digests(self, content: bytes) -> list[bytes]:
        return _LABELLED_DIGEST.findall(content)

    def embed_checksum(self, content: bytes) -> bytes:
        head, tail = self.split_content(content)
        return head + self.encode_digest(_compute_digest((head, tail), self.is_text)) + tail

    def verify_checksum(self, content: bytes) -> ChecksumStatus:
        if self.is_text:
            content = content.replace(b"\r", b"")
        if not (digests := self.find_digests(content)):
            return ChecksumStatus.MISSING
        head, _, tail = content.rpartition(self.encode_digest(digests[-1]))
        return _compare_digests(digests[-1], _compute_digest((head, tail)))


class _PdfEmbedding(_Embedding):
    def split_content(self, content: bytes) -> tuple[bytes, bytes]:
        """A comment before `startxref` shifts no object, and PDF/A allows none after `%%EOF`."""
        index = content.rindex(b"startxref")
        return content[:index], content[index:]


class _PngEmbedding(_Embedding):
    def split_content(self, content: bytes) -> tuple[bytes, bytes]:
        return content[:-12], content[-12:]  # The last 12 bytes are the IEND chunk.

    def encode_digest(self, digest: bytes) -> bytes:
        data = _LABEL + b"\0" + digest
        chunk = b"tEXt" + data
        return len(data).to_bytes(4, "big") + chunk + zlib.crc32(chunk).to_bytes(4, "big")


class _JsonEmbedding(_Embedding):
    """JSON has no comments, and a key would change the data: each bit is a space or a tab."""

    def encode_digest(self, digest: bytes) -> bytes:
        bits = f"{int(digest, 16):0{4 * _DIGEST_LENGTH}b}".encode()
        return bits.translate(bytes.maketrans(b"01", b" \t")) + b"\n"

    def find_digests(self, content: bytes) -> list[bytes]:
        table = bytes.maketrans(b" \t", b"01")
        lines = _WHITESPACE_DIGEST.findall(content)
        return [b"%0*x" % (_DIGEST_LENGTH, int(line.translate(table), 2)) for line in lines]


class _OfficeEmbedding:
    """The digest of all parts replaces the placeholder in the custom property `PROPERTY_NAME`."""

    def embed_checksum(self, content: bytes) -> bytes:
        with ZipFile(BytesIO(content)) as source, ZipFile(result := BytesIO(), "w") as target:
            digest = _compute_digest(self._read_parts(source))
            for member in source.infolist():
                part = source.read(member)
                if member.filename == _PROPERTIES_PART:
                    part = _PROPERTY_VALUE.sub(rb"\g<1>" + digest, part)
                target.writestr(member, part)
        return result.getvalue()

    def verify_checksum(self, content: bytes) -> ChecksumStatus:
        try:
            with ZipFile(BytesIO(content)) as archive:
                if match := _PROPERTY_VALUE.search(archive.read(_PROPERTIES_PART)):
                    return _compare_digests(match[2], _compute_digest(self._read_parts(archive)))
        except (BadZipFile, KeyError, EOFError, RuntimeError, zlib.error):
            pass  # Not an archive, damaged or encrypted, or without custom properties.
        return ChecksumStatus.MISSING

    def _read_parts(self, archive: ZipFile) -> Iterator[bytes]:
        """Yield each part's name and content, without the stored digest."""
        for name in sorted(archive.namelist()):
            part = archive.read(name)
            yield name.encode()
            yield _PROPERTY_VALUE.sub(rb"\1", part) if name == _PROPERTIES_PART else part


_EMBEDDINGS: dict[str, _Embedding | _OfficeEmbedding] = {
    ".tex": _Embedding(b"%% %b\n"),
    ".typ": _Embedding(b"// %b\n"),
    # A link definition stays invisible where raw HTML is disabled, unlike an HTML comment.
    ".md": _Embedding(b"\n[%b]: #\n"),
    **dict.fromkeys((".py", ".toml"), _Embedding(b"# %b\n")),
    **dict.fromkeys((".html", ".svg", ".xml"), _Embedding(b"<!-- %b -->\n")),
    ".json": _JsonEmbedding(),
    ".pdf": _PdfEmbedding(b"%% %b\n", is_text=False),
    ".png": _PngEmbedding(is_text=False),
    **dict.fromkeys((".docx", ".xlsx"), _OfficeEmbedding()),
}


def _compute_digest(chunks: Iterable[bytes], is_text: bool = False) -> bytes:
    """Carriage returns in text are skipped, since Git and editors convert line endings."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk.replace(b"\r", b"") if is_text else chunk)
    return digest.hexdigest()[:_DIGEST_LENGTH].encode()


def _compare_digests(stored: object, computed: object) -> ChecksumStatus:
    return ChecksumStatus.VALID if stored == computed else ChecksumStatus.MISMATCHED


def get_sidecar_path(path: Path) -> Path | None:
    """Return the file that stores the checksum of `path`, or None if it is embedded."""
    if path.suffix.lower() in _EMBEDDINGS:
        return None
    target = Path(os.path.realpath(path)) if path.is_symlink() else path
    return target.with_name(f".{target.name}.checksum")


def compute_sidecar(path: Path) -> bytes:
    """Return the sidecar's content for the text file `path`, in constant memory."""
    with path.open("rb") as file:
        digest = _compute_digest(iter(partial(file.read, _CHUNK_SIZE), b""), is_text=True)
    return b"%b %b\n" % (_LABEL, digest)


def embed_checksum(content: bytes, suffix: str) -> bytes:
    return _EMBEDDINGS[suffix.lower()].embed_checksum(content)


def verify_checksum(path: Path) -> ChecksumStatus:
    sidecar = get_sidecar_path(path)
    if sidecar is None:
        return _EMBEDDINGS[path.suffix.lower()].verify_checksum(path.read_bytes())
    if not sidecar.is_file():
        return ChecksumStatus.MISSING
    return _compare_digests(sidecar.read_bytes().split(), compute_sidecar(path).split())
