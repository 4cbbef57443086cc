"""Boxes as LaTeX."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from chalknet.ir.nodes import UnknownNodeError
from chalknet.typesetting.layout import boxes
from chalknet.typesetting.layout.boxes import LEAF_BOX_TYPES, Box, Lines, render_lines
from chalknet.typesetting.layout.line_breaking import split_at_inline_breaks
from chalknet.typesetting.layout.metrics import measure_height
from chalknet.typesetting.printers.latex_escaping import SYMBOL_COMMANDS, escape_latex

_SYMBOLS = SYMBOL_COMMANDS | {
    "×": r"\times", "·": r"\cdot", "∘": r"\circ", "⌊": r"\lfloor", "⌋": r"\rfloor", "⋆": r"{\star}",
    "←": r"\leftarrow", "⊤": r"\top", "′": r"\prime", "⋱": r"\ddots", "…": r"\ldots",
    "∂": r"\partial", "∇": r"\nabla", "ℓ": r"\ell", "|": r"\vert", "ε": r"\varepsilon", ":": "{:}",
}  # fmt: skip
_SIZE_COMMANDS = ("", r"\big", r"\Big", r"\bigg", r"\Bigg")
#: A parser that protects formulas passes on a row break and a control space. CommonMark unescapes
#: the first two backslashes, which leaves a row break. pandoc has neither \cr nor \newline.
_MARKDOWN_ROW_SEPARATOR = r" \\\ "
_FACE_COMMANDS = {"bold": "mathbf", "upright": "mathrm", "script": "mathcal"}
#: The end of a command or a group, after which a letter or a digit needs a space.
_NEEDS_SPACE = re.compile(r"(\\[A-Za-z]+|\})$")


def get_colour_name(colour_index: int) -> str:
    return "chalk" + "ABCDEFGH"[colour_index]


@dataclass(frozen=True)
class LatexPrinter:
    """Without `has_colours`, it emits only what pdflatex, MathJax, KaTeX and pandoc all support.

    With `is_markdown`, it emits nothing that a Markdown parser would consume before the mathematics
    is read: no backslash before punctuation, no underscore without spaces around it, and no `](`.
    The one exception is `_MARKDOWN_ROW_SEPARATOR`.
    """

    has_colours: bool = False
    is_markdown: bool = False
    #: Whether the engine sets any character, as all but pdflatex do.
    has_unicode: bool = True

    def render_box(self, box: Box) -> str:
        match box:
            case boxes.Row(items):
                return self._render_row(items)
            case boxes.Numeral(text):
                return text
            case boxes.Letter(text, face):
                return _render_letter(text, face)
            case boxes.Scripts():
                return self._render_scripts(box)
            case boxes.EntryBox(body, _, colour):
                if colour is None or not self.has_colours:
                    return self.render_box(body)
                return f"\\textcolor{{{get_colour_name(colour)}}}{{{self.render_box(body)}}}"
            case boxes.Operator(text, kind):
                sign = _SYMBOLS.get(text, text)
                return f" {sign} " if kind in ("relation", "binary") else sign
            case boxes.Delimiter(text, is_opening, size):
                side = "l" if is_opening else "r"
                bars = {"|": f"\\{side}vert", "‖": f"\\{side}Vert"}
                bracket = bars.get(text) or _SYMBOLS.get(text, text)
                return _SIZE_COMMANDS[size] + side + bracket if size else bracket
            case boxes.OperatorName(text):
                return f"\\mathrm{{{text}}}"
            case boxes.Text(text):
                return f"\\text{{{escape_latex(text, self.has_unicode, breaks=False)}}}"
            case boxes.Space(em):
                thin = r"\hspace{0.17em}" if self.is_markdown else r"\,"
                spaces = ((0, ""), (0.3, thin), (0.5, r"\enspace"), (1, r"\quad"))
                return next((space for max_em, space in spaces if em <= max_em), r"\qquad")
            case boxes.FractionBox(numerator, denominator, is_small):
                command = r"\tfrac" if is_small else r"\frac"
                return (
                    f"{command}{{{self.render_box(numerator)}}}{{{self.render_box(denominator)}}}"
                )
            case boxes.Radical(body):
                return f"\\sqrt{{{self.render_box(body)}}}"
            case boxes.Accent(base, mark):
                return f"\\{mark}{{{self.render_box(base)}}}"
            case boxes.SumOperator(lower, upper):
                return f"\\sum{self._render_subscript(lower)}^{{{self._render_script(upper)}}} "
            case boxes.Underbrace(body, label):
                return f"{{\\underbrace{{{self.render_box(body)}}}{self._render_subscript(label)}}}"
            case boxes.FramedBox(body):
                return f"\\boxed{{{self.render_box(body)}}}"
            case boxes.Grid(rows, is_cases):
                return self._render_grid(rows, is_cases)
        raise UnknownNodeError(box, "the LaTeX printer")

    def render_inline(self, box: Box) -> str:
        """Render a formula for running text. Braces keep TeX from breaking a short group."""
        runs = split_at_inline_breaks(box)
        if all(len(run) == 1 for run in runs):
            return self.render_box(box).strip()
        parts = (
            f"{{{self._render_row(run)}}}" if run[1:] else self.render_box(run[0]) for run in runs
        )
        return self._join_tokens(parts).strip()

    @cached_property
    def _render_leaf(self) -> Callable[[Box], str]:
        return lru_cache(maxsize=1 << 14, typed=True)(self.render_box)

    def _render_row(self, items: Sequence[Box]) -> str:
        render_leaf = self._render_leaf
        return self._join_tokens(
            [
                render_leaf(box) if type(box) in LEAF_BOX_TYPES else self.render_box(box)
                for box in items
            ]
        )

    def _join_tokens(self, tokens: Iterable[str]) -> str:
        parts = [""]
        for token in filter(None, tokens):
            previous = parts[-1]
            if token[0].isalnum() and previous[-1:] != " " and _NEEDS_SPACE.search(previous[-14:]):
                parts.append(" ")
            parts.append(token)
        source = "".join(parts)
        return source.replace("](", "] (") if self.is_markdown else source

    def _render_script(self, box: Box) -> str:
        """Render `box` without the spaces around operators, which only make long lines legible."""
        return self.render_box(box).replace(" = ", "=").replace(" + ", "+").replace(" - ", "-")

    def _render_subscript(self, box: Box) -> str:
        return f"{' _ ' if self.is_markdown else '_'}{{{self._render_script(box)}}}"

    def _render_scripts(self, box: boxes.Scripts) -> str:
        text = self.render_box(box.base)
        if box.superscript is not None:
            script = self._render_script(box.superscript)
            text += "'" if script == r"\prime" else f"^{{{script}}}"
        return text if box.subscript is None else text + self._render_subscript(box.subscript)

    def _render_grid(self, rows: Sequence[Sequence[Box]], is_cases: bool) -> str:
        is_tall = any(measure_height(cell) > 2.2 for cell in rows[0])
        row_gap = 0.95 if is_tall else 0.35
        separator = _MARKDOWN_ROW_SEPARATOR if self.is_markdown else rf" \\[{row_gap}em] "
        body = separator.join(" & ".join(map(self.render_box, cells)) for cells in rows)
        if self.is_markdown and len(rows) > 1:
            body = "\\ " + body  # The same control space as in the other rows, to align column 1.
        if is_cases or len(rows[0]) <= 10:
            environment = "cases" if is_cases else "bmatrix"
            return f"\\begin{{{environment}}} {body} \\end{{{environment}}}"
        # A bmatrix of more than ten columns is a fatal error.
        margin = "" if self.is_markdown else "@{}"  # KaTeX rejects @{}.
        columns = margin + "c" * len(rows[0]) + margin
        return f"\\left[\\begin{{array}}{{{columns}}} {body} \\end{{array}}\\right]"

    def render_cells(self, cells: Sequence[Box]) -> str:
        texts = [self.render_box(cell).strip() for cell in cells]
        # After &\quad, an empty group keeps a leading sign binary.
        texts = [re.sub(r"^\\quad ?(?=[-+]|\\[co]dot|\\circ)", r"\\quad {}", t) for t in texts]
        pairs = [" &".join(texts[n : n + 2]) for n in range(0, len(texts), 2)]
        return r" &\qquad ".join(pairs).strip()

    def render_rows(self, lines: Lines) -> list[str]:
        return list(render_lines(lines, self.render_cells))

    def render_display(self, lines: Lines) -> str:
        """Render a formula to put between dollar signs, or in any mathematics environment."""
        if len(lines) == 1 and len(lines[0].cells) <= 2 and not lines[0].placeholder_value:
            return self.render_box(boxes.Row(lines[0].cells)).strip()
        if self.is_markdown:
            body = _MARKDOWN_ROW_SEPARATOR.join(self.render_rows(lines))
            return rf"\begin{{aligned}} {body} \end{{aligned}}"
        return "\\begin{aligned}\n" + " \\\\\n".join(self.render_rows(lines)) + "\n\\end{aligned}"


def _render_letter(text: str, face: str) -> str:
    symbol = _SYMBOLS.get(text, text)
    if face == "italic":
        return symbol
    if text.isascii() and face in _FACE_COMMANDS:
        return f"\\{_FACE_COMMANDS[face]}{{{symbol}}}"
    return f"\\boldsymbol{{{symbol}}}" if face.startswith("bold") else symbol
