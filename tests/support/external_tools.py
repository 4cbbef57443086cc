"""External programs that tests run, and readers of their output."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"

HOST_DOCUMENT = (
    r"\documentclass[12pt]{article}\usepackage[T1]{fontenc}\usepackage{lmodern}"
    r"\usepackage{amsmath,array,booktabs,tikz}\begin{document}%s\end{document}"
)


def require_dependency(name, is_installed):
    """Skip the test if `name` is missing, or fail it in CI."""
    if not is_installed:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")


def require_executable(name):
    require_dependency(name, shutil.which(name))
    return shutil.which(name)


def compile_tex(path, engine="pdflatex"):
    """Return the PDF's path. Fail on an error, an overfull box or a missing character."""
    if "\\documentclass" not in path.read_text("utf-8"):
        host_source = HOST_DOCUMENT % f"\\input{{{path.name}}}"
        path = path.with_name("host.tex")
        path.write_text(host_source)
    command = [
        require_executable(engine),
        "-interaction=nonstopmode",
        "-no-shell-escape",
        path.name,
    ]
    result = subprocess.run(command, cwd=path.parent, capture_output=True)
    log = path.with_suffix(".log").read_text("utf-8", "replace")
    assert re.findall(r"^(?:!|Overfull|Missing character).*", log, re.MULTILINE) == []
    assert result.returncode == 0
    return path.with_suffix(".pdf")


def read_pdf_pages(path):
    import pypdfium2

    return list(pypdfium2.PdfDocument(path.read_bytes()))


def extract_pdf_text(path):
    text = " ".join(page.get_textpage().get_text_bounded() for page in read_pdf_pages(path))
    return " ".join(text.split())


def find_margin_overflows(path, margin):
    """Return the numbers of the pages with ink within `margin` points of the left or right edge."""
    images = (page.render(scale=1, grayscale=True).to_numpy() for page in read_pdf_pages(path))
    edges = ((image[:, :margin].min(), image[:, -margin:].min()) for image in images)
    return [number for number, darkest in enumerate(edges, 1) if min(darkest) < 200]
