"""An embedded checksum detects edits, and the format's own reader ignores it."""

import io
import json
import tomllib
import zipfile
from xml.etree import ElementTree

import openpyxl
import pypdfium2
import pytest
from markdown_it import MarkdownIt
from PIL import Image

import chalknet
from chalknet.export.documents.pdf import compile_typst
from chalknet.export.notes import render_figure_file, render_notes_files
from chalknet.export.output_files.checksums import ChecksumStatus, embed_checksum, verify_checksum
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.forward.overview import build_network_figure
from chalknet.lessons.lesson import Lesson


def render_typst(content):
    return compile_typst(content.decode() + "\u03b1", NotesOptions(), "pdf")


def render_pdf(content):
    return [page.render(scale=0.5).to_pil().tobytes() for page in pypdfium2.PdfDocument(content)]


def read_png(content):
    Image.open(io.BytesIO(content)).verify()
    return Image.open(io.BytesIO(content)).tobytes()


def read_office_parts(content):
    archive = zipfile.ZipFile(io.BytesIO(content))
    ElementTree.fromstring(archive.read("docProps/custom.xml"))
    return {name: archive.read(name) for name in archive.namelist() if "custom" not in name}


#: By suffix, content that has "1" in it, and a reader of the format.
TEXT_SAMPLES = {
    ".md": (b"| a |\n|---|\n| 1 |", lambda text: MarkdownIt("js-default").render(text.decode())),
    ".py": (b"x = 1", lambda text: compile(text, "", "exec").co_consts),
    ".toml": (b"x = 1\n", lambda text: tomllib.loads(text.decode())),
    ".json": (b"[1]\n", json.loads),
    ".svg": (b"<svg>1</svg>\n", lambda text: ElementTree.canonicalize(text)),
    ".typ": (b"1\n", render_typst),
}
BINARY_READERS = {
    ".pdf": render_pdf,
    ".png": read_png,
    ".docx": read_office_parts,
    ".xlsx": read_office_parts,
}


@pytest.fixture(scope="module")
def binary_samples(tmp_path_factory):
    model = chalknet.load("1-1").initialized(0).model
    lesson = Lesson(model, NotesOptions.from_mapping({"sections": "neurons"}))
    paths = [
        tmp_path_factory.getbasetemp() / f"a.{extension}" for extension in ("pdf", "docx", "xlsx")
    ]
    samples = {
        path.suffix: content for path, content in render_notes_files(lesson, paths, str).items()
    }
    return samples | {
        ".png": render_figure_file(build_network_figure(lesson), NotesOptions(), ".png")
    }


@pytest.fixture
def get_status(tmp_path):
    def verify_content(content, suffix):
        (path := tmp_path / f"file{suffix}").write_bytes(content)
        return verify_checksum(path)

    return verify_content


@pytest.mark.parametrize("suffix", TEXT_SAMPLES)
def test_a_text_checksum_is_ignored_by_readers_and_detects_edits(suffix, get_status):
    original, read_content = TEXT_SAMPLES[suffix]
    content = embed_checksum(original, suffix)
    assert read_content(content) == read_content(original.rstrip() + b"\n")
    assert get_status(original, suffix) is ChecksumStatus.MISSING
    for unedited in (content, content.replace(b"\n", b"\r\n")):
        assert get_status(unedited, suffix) is ChecksumStatus.VALID
    for edited in (content.replace(b"1", b"2", 1), content + b"mine\n", content * 2):
        assert get_status(edited, suffix) is ChecksumStatus.MISMATCHED


def test_a_binary_checksum_is_ignored_by_readers_and_detects_edits(binary_samples, get_status):
    for suffix, read_content in BINARY_READERS.items():
        original = binary_samples[suffix]
        content = embed_checksum(original, suffix)
        assert read_content(content) == read_content(original), suffix
        assert get_status(content, suffix) is ChecksumStatus.VALID, suffix
        for other in (original, content[: len(content) // 2], b"mine"):
            assert get_status(other, suffix) is not ChecksumStatus.VALID, suffix

    # A viewer saves an annotation by appending to the file.
    annotated = embed_checksum(binary_samples[".pdf"], ".pdf") + b"\n9 0 obj\n<<>>\nendobj\n"
    assert get_status(annotated, ".pdf") is ChecksumStatus.MISMATCHED

    workbook = openpyxl.load_workbook(io.BytesIO(embed_checksum(binary_samples[".xlsx"], ".xlsx")))
    workbook.active["B5"] = 7
    workbook.save(saved := io.BytesIO())
    assert get_status(saved.getvalue(), ".xlsx") is ChecksumStatus.MISMATCHED

    source = zipfile.ZipFile(io.BytesIO(embed_checksum(binary_samples[".docx"], ".docx")))
    for text, expected in ((b"network", ChecksumStatus.VALID), (b"net", ChecksumStatus.MISMATCHED)):
        with zipfile.ZipFile(saved := io.BytesIO(), "w") as target:
            for name in reversed(source.namelist()):
                target.writestr(name, source.read(name).replace(b"network", text))
        assert get_status(saved.getvalue(), ".docx") is expected
