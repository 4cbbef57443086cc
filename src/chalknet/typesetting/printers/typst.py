"""Boxes as Typst."""

from __future__ import annotations

from collections.abc import Sequence

from chalknet.ir.nodes import UnknownNodeError
from chalknet.typesetting.layout import boxes
from chalknet.typesetting.layout.boxes import PALETTE, Box, Lines, build_row, render_lines
from chalknet.typesetting.layout.line_breaking import split_at_inline_breaks
from chalknet.typesetting.layout.metrics import DELIMITER_SIZES

_FACES = {"italic": "{}", "upright": "upright({})", "bold": "bold(upright({}))"}
_FACES |= {"bold italic": "bold({})", "script": "cal({})"}
_SIGNS = {",": r"\,", "/": r"\/", "·": "dot", "φ": "ϕ"}
_SIGNS |= {sign: f'class("normal", {sign})' for sign in "⊤:⋮⋱|⋆"}


def quote_typst_string(text: str) -> str:
    """Return a string literal, in which nothing is markup."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def render_typst_box(box: Box) -> str:
    match box:
        case boxes.Row(items):
            return " ".join(filter(None, map(render_typst_box, items)))
        case boxes.Numeral(text):
            return text
        case boxes.Letter(text, face):
            return _FACES[face].format(_SIGNS.get(text, text))
        case boxes.Scripts(base, subscript, superscript):
            lower = f", br: {render_typst_box(subscript)}" if subscript else ""
            upper = f", tr: {render_typst_box(superscript)}" if superscript else ""
            return f"attach({render_typst_box(base)}{lower}{upper})"
        case boxes.EntryBox(body, _, colour):
            if colour is None:
                return render_typst_box(body)
            return f'text(fill: #rgb("{PALETTE[colour]}"), {render_typst_box(body)})'
        case boxes.Operator(text, kind):
            sign = _SIGNS.get(text, text)
            return f'class("unary", {sign})' if text == "−" and kind == "plain" else sign
        case boxes.Delimiter(text, is_opening, size):
            bracket = f"\\{text}"
            if size:
                bracket = f"stretch({bracket}, size: #{DELIMITER_SIZES[size][1] - 0.05:.2f}em)"
            if size or text in "|‖":
                return f'class("{"opening" if is_opening else "closing"}", {bracket})'
            return bracket
        case boxes.OperatorName(text):
            return f'op("{text}")'
        case boxes.Text(text):
            return f'class("normal", {quote_typst_string(text)})'
        case boxes.Space(em):
            return f"#h({em:.2f}em)" if em else ""
        case boxes.FractionBox(numerator, denominator, is_small):
            fraction = f"frac({render_typst_box(numerator)}, {render_typst_box(denominator)})"
            return f"inline({fraction})" if is_small else fraction
        case boxes.Radical(body):
            return f"sqrt({render_typst_box(body)})"
        case boxes.Accent(base, mark):
            return f"{'macron' if mark == 'bar' else mark}({render_typst_box(base)})"
        case boxes.SumOperator(lower, upper):
            return f"attach(sum, b: {render_typst_box(lower)}, t: {render_typst_box(upper)})"
        case boxes.Underbrace(body, label):
            return f"underbrace({render_typst_box(body)}, {render_typst_box(label)})"
        case boxes.FramedBox(body):
            return f"#framed($display({render_typst_box(body)})$)"
        case boxes.Grid(rows, True):
            cases = (" & quad ".join(map(render_typst_box, cells)) for cells in rows)
            return f"cases({', '.join(cases)})"
        case boxes.Grid(rows):
            lines = (", ".join(map(render_typst_box, cells)) + " " for cells in rows)
            return f"mat({'; '.join(lines)})"
    raise UnknownNodeError(box, "the Typst printer")


def render_inline_typst(box: Box) -> str:
    """Render a formula for running text. A `box` keeps Typst from breaking a short group."""
    runs = split_at_inline_breaks(box)
    parts = (
        f"#box(${render_typst_box(build_row(*run))}$)" if run[1:] else render_typst_box(run[0])
        for run in runs
    )
    return " ".join(filter(None, parts))


def _render_cells(cells: Sequence[Box]) -> str:
    texts = [render_typst_box(cell) for cell in cells]
    # An empty string before a continued line keeps its leading sign binary.
    texts = [t.replace("#h(1.00em)", 'quad ""', 1) if t.startswith("#h(1.0") else t for t in texts]
    return " & wide ".join(" & ".join(texts[n : n + 2]) for n in range(0, len(texts), 2))


def render_display_typst(lines: Lines) -> str:
    return " \\\n  ".join(render_lines(lines, _render_cells))
