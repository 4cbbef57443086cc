"""Builds a network's notes without the check, which has its own tests and is slower."""

from unittest import mock

from support import latex_evaluator

from chalknet.export.documents import document
from chalknet.export.documents.tex import render_tex_document
from chalknet.export.readback.documents import Readback
from chalknet.lessons.document.blocks import Figure
from chalknet.lessons.section_registry import build_sections


def skip_readback():
    """Return a context in which a `Document` does not read its formulas back."""
    return mock.patch.object(document, "read_back_sections", lambda *_: Readback([]))


def render_lesson_latex(lesson):
    with skip_readback():
        return render_tex_document(document.Document(lesson))


def render_latex(net, sections, **options):
    return render_lesson_latex(net._create_lesson({"sections": sections, **options}))


def list_statements(net, sections="worked", **options):
    return list(latex_evaluator.extract_statements(render_latex(net, sections, **options)))


def list_section_names(net, **options):
    return [section.name for section in build_sections(net._create_lesson(options))]


def list_drawings(net, **options):
    blocks = (
        block for section in build_sections(net._create_lesson(options)) for block in section.blocks
    )
    return [block.drawing for block in blocks if isinstance(block, Figure)]
