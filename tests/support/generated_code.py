"""A network's generated module and workbook, built without the check, which has separate tests."""

import io

import openpyxl

from chalknet.export.python_module import generate_module_source
from chalknet.export.workbook.builder import build_workbook
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.lesson import Lesson

INPUT_FILL = "FFFFF2CC"
RESULT_FILL = "FFE2EFDA"


def load_module(net, style="batch", **options):
    """Execute the generated module, and return its globals."""
    lesson = Lesson(net.model, NotesOptions(**options))
    exec(generate_module_source(lesson, style, "numpy"), namespace := {})
    return namespace


def build_workbook_bytes(net):
    return build_workbook(Lesson(net.model, NotesOptions()))


def load_workbook(net, **settings):
    return openpyxl.load_workbook(io.BytesIO(build_workbook_bytes(net)), **settings)


def list_cells(sheet, fill=None):
    return [cell for row in sheet.rows for cell in row if fill in (None, cell.fill.fgColor.rgb)]
