"""Word, with native equations, which pandoc makes from the Markdown."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from pathlib import Path

from chalknet.errors import ChalknetError, import_extra
from chalknet.export.documents.document import Document
from chalknet.export.documents.markdown import MarkdownRenderer
from chalknet.export.documents.pdf import compile_figure
from chalknet.export.output_files.checksums import PROPERTY_NAME, PROPERTY_PLACEHOLDER
from chalknet.export.output_files.transaction import translate_write_errors
from chalknet.lessons.document.blocks import Figure
from chalknet.typesetting.layout.boxes import (
    INDEX_PLACEHOLDER,
    Box,
    Delimiter,
    FractionBox,
    Grid,
    Lines,
    Row,
    Space,
    Underbrace,
)
from chalknet.typesetting.printers.latex import LatexPrinter

#: 2000-01-01 as a Unix timestamp.
_FIXED_TIMESTAMP = 946_684_800
#: A matrix cell that is empty or only a rule becomes text, which needs no operands.
_OPERANDLESS_CELL = re.compile(r"(?<=[]}&] )(\\vert|-|)(?= (&|\\\\|\\end))")
_TEXT_CELLS = {"": r"\text{ }", "-": r"\text{−}", r"\vert": r"\text{|}"}


class _WordLatexPrinter(LatexPrinter):
    """Avoids what Word or LibreOffice can't display: alignment marks and labelled braces."""

    def render_box(self, box: Box) -> str:
        match box:
            case Delimiter(text, opening):
                bracket = text if text.isascii() else super().render_box(Delimiter(text, opening))
                return ("\\left" if opening else "\\right") + bracket
            case Underbrace(body, label):
                return f"\\underset{{{self.render_box(label)}}}{{{self.render_box(body)}}}"
            case Space(em) if em >= 1:
                return r"\text{   }"
            case FractionBox(top, bottom, True):
                return self.render_box(FractionBox(top, bottom))
            case Grid(_, False):
                latex = super().render_box(box)
                return _OPERANDLESS_CELL.sub(lambda cell: _TEXT_CELLS[cell[0]], latex)
        return super().render_box(box)

    def render_display(self, lines: Lines) -> str:
        """Return each pair of aligned cells as a separate display."""
        displays = []
        for cells, index_text in lines:
            for column in range(0, len(cells), 2):
                latex = _complete_line(self.render_box(Row(cells[column : column + 2])))
                displays.append(latex.replace(INDEX_PLACEHOLDER, index_text))
        return "\n$$\n\n$$\n".join(filter(None, displays))


def _complete_line(latex: str) -> str:
    """Add an empty operand before a leading operator, and balance unpaired delimiters."""
    depth = min_depth = 0
    for side in re.findall(r"\\(left|right)[^a-z]", latex):
        depth += 1 if side == "left" else -1
        min_depth = min(min_depth, depth)
    operand = r"\text{ }" if latex.startswith(" ") else ""
    return r"\left." * -min_depth + operand + latex.strip() + r"\right." * (depth - min_depth)


def render_docx(document: Document) -> bytes:
    try:
        pandoc_path = import_extra("pypandoc", "a .docx file", "docx").get_pandoc_path()
    except OSError:
        raise ChalknetError("a .docx file needs pandoc. Install pypandoc_binary.") from None
    with (
        translate_write_errors("a temporary file", "Free some space."),
        tempfile.TemporaryDirectory() as directory_name,
    ):
        directory = Path(directory_name)

        def store_image(figure: Figure) -> str:
            file = directory / f"{len(list(directory.iterdir()))}.png"
            file.write_bytes(compile_figure(figure, document.options, "png"))
            return f"({file.name}){{width={figure.drawing.width + 8:.0f}pt}}"

        renderer = MarkdownRenderer(store_image, _WordLatexPrinter())
        text = document.render_template("article.md.j2", renderer)
        # A formula that pandoc can't convert would stay as raw TeX, with only a warning.
        arguments = ["--fail-if-warnings", f"--resource-path={directory}", "--columns=100000"]
        arguments.append(f"--metadata={PROPERTY_NAME}:{PROPERTY_PLACEHOLDER}")
        reader = "markdown-implicit_figures-smart-raw_tex-citations"
        process = subprocess.run(
            [pandoc_path, f"--from={reader}", f"--output={directory / 'notes.docx'}", *arguments],
            input=text.encode(),
            capture_output=True,
            # Only this variable makes the file's dates reproducible, and pypandoc can't set it.
            env={"SOURCE_DATE_EPOCH": str(_FIXED_TIMESTAMP), **os.environ},
            check=False,
        )
        if process.returncode:
            cause = " ".join(process.stderr.decode(errors="replace").split())[:200].rstrip(".")
            raise ChalknetError(f"pandoc failed: {cause}. Check the templates, or write a .pdf.")
        return (directory / "notes.docx").read_bytes()
