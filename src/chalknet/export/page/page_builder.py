"""Assembles the interactive page: the static notes, the script, and its compressed data."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from chalknet.export.documents.document import Document
from chalknet.export.documents.html import render_html_document
from chalknet.export.page.editing import (
    EditorState,
    NetworkSerializer,
    NotEditableError,
    load_page_wording,
)
from chalknet.export.page.linked_html import LinkedHtmlRenderer, LinkedMathMLPrinter
from chalknet.export.page.links import (
    build_dependency_links,
    format_entry_key,
    map_to_diagram_tensors,
)
from chalknet.export.page.panel import build_panel_context
from chalknet.export.page.views import (
    build_view_lessons,
    build_view_sections,
    list_stepper_sections,
)
from chalknet.export.templating import read_template_source, render_template
from chalknet.figures.shapes import GREY
from chalknet.ir.equations import Equations
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.lessons.document.blocks import Prose
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.section_registry import SECTION_NAMES, has_backward_sections
from chalknet.model.training.losses import LOSS
from chalknet.passes.differentiation.training import TrainingEquations, derive_model_jacobian
from chalknet.typesetting.layout.boxes import PALETTE
from chalknet.typesetting.notations.notation import NOTATION_PRESETS, Notation
from chalknet.typesetting.notations.symbol_table import SymbolTable
from chalknet.verification.model_check import verify_model

#: Each imports only from earlier ones. They are concatenated, so top-level names must be unique.
SCRIPT_MODULES = (
    "numbers", "functions", "arithmetic", "rounding", "works", "blanks", "plots", "linking",
    "latex", "stepper", "editor", "page",
)  # fmt: skip
#: Imports, `export`, indentation, blank lines, and comments that take up exactly one line.
_SCRIPT_PADDING_PATTERN = re.compile(r"^import [^;]*;\n|^export |^ *(//.*|/\*\*.*\*/)?\n|^ +", re.M)
_NUMERAL_CHARACTERS = "0123456789.−×≈=()"

#: Above either limit, a page has only the requested notations.
MAX_PARAMETERS = 200_000
#: Above this length of the static notes, the parameters can't be substituted either.
MAX_CHARACTERS = 700_000


class _View(NamedTuple):
    """The page's content in one notation."""

    panel_html: str
    #: By section name. The key "" has the HTML before the first section.
    section_html: dict[str, str]
    #: By key, the MathML of each entry whose placeholder may have to show its symbol.
    symbols: dict[str, str]
    printer: LinkedMathMLPrinter


def render_interactive_page(document: Document, serialize_network: NetworkSerializer) -> str:
    """The caller has verified the document's notation. The other notations are verified here."""
    lesson = document.lesson
    model = lesson.model
    if model.has_circuit:  # It has neither parameters to edit nor notations to switch.
        return render_html_document(document)
    section_names = [section.name for section in document.sections]
    editor_state: EditorState | None = None
    read_only_reason: Prose = ()
    try:
        editor_state = EditorState(lesson, section_names)
    except NotEditableError as error:
        read_only_reason = error.reason
    can_train = bool(editor_state and editor_state.training_step)
    if can_train and not has_backward_sections(lesson):
        verify_model(model, backward=True).raise_on_failure()

    static_renderer = LinkedHtmlRenderer(lesson)
    is_small = len(document.render_template("sections.html.j2", static_renderer)) <= MAX_CHARACTERS
    can_substitute = is_small and model.has_all_values and bool(model.parameters)
    equations = _collect_equations(lesson, section_names)
    notations = _select_verified_notations(lesson, is_small)
    views = []
    for notation in notations:
        view_lesson, substituted = build_view_lessons(lesson, notation, editor_state)
        views.append(_render_view(view_lesson, substituted if can_substitute else None, equations))
    entries = list(dict.fromkeys(entry for view in views for entry in view.printer.entries))
    fragments = _interleave_fragments(views)
    page_wording = load_page_wording(lesson)
    data = {
        "fragments": fragments,
        "symbols": [view.symbols for view in views],
        "latexTokens": {
            token: latex for view in views for token, latex in view.printer.latex_by_token.items()
        },
        "dependencies": build_dependency_links(equations, entries),
        "diagramTensors": map_to_diagram_tensors(entries),
        "network": editor_state and editor_state.build_script_data(serialize_network),
        "chapters": list_stepper_sections(section_names),
        "lossKey": format_entry_key(LOSS[()]),
        "colours": {"grey": GREY, "palette": PALETTE if lesson.options.colour else ()},
        "phrases": {**page_wording.phrases, "and": lesson.wording.phrases["words.list"]},
    }
    data_json = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return render_html_document(
        document,
        static_renderer,
        "".join(map("".join, fragments)) + _NUMERAL_CHARACTERS,
        explorable={
            "data": base64.b64encode(zlib.compress(data_json.encode(), 9)).decode(),
            "script": bundle_scripts(SCRIPT_MODULES, lesson.options.templates),
            "notations": [notation.name for notation in notations],
            "words": page_wording,
            "reason": read_only_reason,
            "palette": PALETTE,
            "numbers": any('data-if="numbers"' in versions[0] for versions in fragments),
            "trains": can_train,
        },
    )


def bundle_scripts(module_names: Sequence[str], template_directory: Path | None) -> str:
    """Concatenate ES modules into one script. They are modules so that a linter can check them."""
    sources = (read_template_source(f"{name}.js", template_directory) for name in module_names)
    return _SCRIPT_PADDING_PATTERN.sub("", "".join(sources))


def _collect_equations(lesson: Lesson, section_names: Sequence[str]) -> Equations:
    """Return all equations that the notes may print. Of two for one tensor, the later one wins."""
    if not has_backward_sections(lesson):
        return lesson.model.equations
    training = TrainingEquations.for_model(lesson.model)
    chain_rule = () if training.is_perceptron else training.chain_rule
    jacobian = derive_model_jacobian(lesson.model) if "jacobian" in section_names else ()
    return (*chain_rule, *jacobian, *training.displayed_equations, *training.updates)


def _select_verified_notations(lesson: Lesson, is_small: bool) -> list[Notation]:
    """Return the lesson's notation, the compared one, and for a small page all presets."""
    model = lesson.model
    has_backward = has_backward_sections(lesson)
    parameter_count = sum(values.floats.size for values in model.get_known_values().values())
    candidates = [lesson.options.compare] if lesson.options.compare else []
    if is_small and parameter_count <= MAX_PARAMETERS:
        presets = NOTATION_PRESETS.values()
        # ng-delta differs from ng only in the backward pass.
        candidates += [preset for preset in presets if has_backward or preset.name != "ng-delta"]
    notations = {lesson.notation.name: lesson.notation}
    for notation in candidates:
        if notation.name not in notations:
            get_identifier = SymbolTable(notation, model).get_identifier
            report = verify_model(model, notation.layout, get_identifier, has_backward, again=True)
            report.raise_on_failure()
            notations[notation.name] = notation
    return list(notations.values())


def _render_view(lesson: Lesson, substituted_lesson: Lesson | None, equations: Equations) -> _View:
    sections = list(build_view_sections(lesson, substituted_lesson))
    renderer = LinkedHtmlRenderer(lesson, _list_code_tensors(lesson, equations))
    directory = lesson.options.templates
    context = {"format": renderer, "say": lesson.wording, "words": load_page_wording(lesson)}
    part_count = len({section.part for section in sections})
    notes_html = render_template(
        "sections.html.j2", directory, **context, sections=sections, parts=part_count
    )
    panel_html = render_template(
        "panel.html.j2", directory, **context, **build_panel_context(lesson)
    )
    names = ("", *(section.name for section in sections))
    section_html = dict(zip(names, re.split("(?=<section )", notes_html), strict=True))
    symbols = _render_symbols(lesson, renderer.mathml)
    return _View(panel_html, section_html, symbols, renderer.mathml)


def _render_symbols(lesson: Lesson, printer: LinkedMathMLPrinter) -> dict[str, str]:
    entries = {format_entry_key(entry): entry for entry in printer.placeholder_entries}
    # Prefer the entry that the formulas print: with an absorbed bias, Θ₁₀ rather than b₁.
    for entry in printer.entries:
        if format_entry_key(entry) in entries and entry.resolve_padding() is not entry:
            entries[format_entry_key(entry)] = entry
    return {
        key: printer.render_box(lesson.create_writer().typeset_symbol(entry))
        for key, entry in entries.items()
    }


def _interleave_fragments(views: Sequence[_View]) -> list[tuple[str, ...]]:
    """Return the panel and then each paragraph in all notations, an order that compresses well."""
    fragments = [tuple(view.panel_html for view in views)]
    for name in ("", *SECTION_NAMES):
        paragraphs = (re.split("(?=<p>)", view.section_html.get(name, "")) for view in views)
        fragments += zip_longest(*paragraphs, fillvalue="")
    return fragments


def _list_code_tensors(lesson: Lesson, equations: Equations) -> list[Tensor]:
    """Return the tensors that a code listing may name, batched and unbatched."""
    tensors = [
        tensor
        for equation in (*equations, *lesson.forms.single)
        for tensor in (equation.tensor, *equation.operands)
        if tensor.role not in (Role.JACOBIAN, Role.UPDATED)
    ]
    tensors += [
        tensor.derive_tensor(Role.GRADIENT)
        for tensor in tensors
        if tensor.is_parameter and tensor.role is Role.AUGMENTED
    ]
    batched_tensors = [
        tensor.with_leading_axis(lesson.forms.batch_axis)
        for tensor in tensors
        if tensor.axes and not tensor.is_parameter
    ]
    return [*batched_tensors, *tensors]
