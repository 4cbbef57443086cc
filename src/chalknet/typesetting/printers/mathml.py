"""Boxes as MathML Core, the part of MathML that browsers implement."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from html import escape

from chalknet.ir.nodes import UnknownNodeError
from chalknet.typesetting.layout import boxes
from chalknet.typesetting.layout.boxes import PALETTE, Box, Lines, flatten_rows, render_lines
from chalknet.typesetting.layout.metrics import DELIMITER_SIZES, measure_ascent_descent

_ACCENT_SIGNS = {"hat": "^", "tilde": "˜", "bar": "¯"}


def to_styled_letter(text: str, face: str) -> str:
    """Return Unicode's mathematical letter for `face`, since MathML Core has no font variants."""
    if face == "upright" or (face == "italic" and text.isupper() and not text.isascii()):
        return text
    name = unicodedata.name("ϕ" if text == "φ" else text)
    name = re.sub("LATIN |GREEK |LETTER ", "", name)
    try:
        return unicodedata.lookup(f"MATHEMATICAL {face.upper()} {name}")
    except KeyError:
        return "ℎ" if text == "h" else text


class MathMLPrinter:
    def render_box(self, box: Box) -> str:
        match box:
            case boxes.Row():
                return f"<mrow>{self._items(flatten_rows(box))}</mrow>"
            case boxes.Numeral(text):
                return f"<mn>{text}</mn>"
            case boxes.Letter(text, face):
                letter = to_styled_letter(text, face)
                variant = ' mathvariant="normal"' if letter == text else ""
                return f"<mi{variant}>{letter}</mi>"
            case boxes.Scripts():
                return self._render_scripts(box)
            case boxes.EntryBox(body, _, colour):
                if colour is None:
                    return self.render_box(body)
                return f'<mrow mathcolor="#{PALETTE[colour]}">{self.render_box(body)}</mrow>'
            case boxes.Operator("∂"):
                return "<mi>∂</mi>"
            case boxes.Operator(text, "plain"):
                return f'<mo lspace="0" rspace="0" stretchy="false">{text}</mo>'
            case boxes.Operator(text):
                return f'<mo form="infix" stretchy="false">{escape(text.replace("·", "⋅"))}</mo>'
            case boxes.Delimiter(text, is_opening, size):
                height = f"{DELIMITER_SIZES[size][1] - 0.05:.2f}em"
                sizing = f'minsize="{height}" maxsize="{height}"' if size else 'stretchy="false"'
                return f'<mo form="{"prefix" if is_opening else "postfix"}" {sizing}>{text}</mo>'
            case boxes.OperatorName(text):
                # One letter would be italic, and a gate i would look like an index.
                variant = ' mathvariant="normal"' if len(text) == 1 else ""
                return f"<mi{variant}>{text}</mi>"
            case boxes.Text(text):
                return f"<mtext>{escape(text).replace(' ', '&#160;')}</mtext>"
            case boxes.Space(em):
                return f'<mspace width="{em:.2f}em"/>' if em else ""
            case boxes.FractionBox(numerator, denominator, is_small):
                style = ' displaystyle="false"' if is_small else ""
                return f"<mfrac{style}>{self._items([numerator, denominator])}</mfrac>"
            case boxes.Radical(body):
                return f"<msqrt>{self.render_box(body)}</msqrt>"
            case boxes.Accent(base, mark):
                sign = f'<mo stretchy="false">{_ACCENT_SIGNS[mark]}</mo>'
                return f'<mover accent="true">{self.render_box(base)}{sign}</mover>'
            case boxes.SumOperator(lower, upper):
                return f"<munderover><mo>∑</mo>{self._items([lower, upper])}</munderover>"
            case boxes.Underbrace(body, label):
                braced = f"<munder>{self.render_box(body)}<mo>⏟</mo></munder>"
                return f"<munder>{braced}{self.render_box(label)}</munder>"
            case boxes.FramedBox(body):
                return f'<mrow class="framed">{self.render_box(body)}</mrow>'
            case boxes.Grid(rows, is_cases):
                cells = "".join(map(self._render_table_row, rows))
                if is_cases:
                    return f'<mrow><mo>{{</mo><mtable class="cases">{cells}</mtable></mrow>'
                return f'<mrow><mo>[</mo><mtable class="matrix">{cells}</mtable><mo>]</mo></mrow>'
        raise UnknownNodeError(box, "the MathML printer")

    def _render_scripts(self, box: boxes.Scripts) -> str:
        base, subscript, superscript = box
        if isinstance(base, boxes.Delimiter):  # Chromium doesn't size a bracket that is a base.
            strut = f'<mspace height="{measure_ascent_descent(base)[0]:.2f}em"/>'
            bracket = self.render_box(base)
            upper = self.render_box(superscript or boxes.EMPTY_BOX)
            if subscript:
                return f"{bracket}<msubsup>{strut}{self.render_box(subscript)}{upper}</msubsup>"
            return f"{bracket}<msup>{strut}{upper}</msup>"
        if subscript:
            tag = "msubsup" if superscript else "msub"
        else:
            # The font's prime is already raised.
            tag = "mrow" if superscript == boxes.PRIME else "msup"
        return f"<{tag}>{self._items([part for part in box if part])}</{tag}>"

    def _items(self, items: Sequence[Box]) -> str:
        return "".join(map(self.render_box, items))

    def _render_table_row(self, cells: Sequence[Box]) -> str:
        row = "".join(f"<mtd>{self._items(flatten_rows(cell))}</mtd>" for cell in cells)
        return f"<mtr>{row}</mtr>"

    def render_inline(self, box: Box) -> str:
        return f"<math>{self.render_box(box)}</math>"

    def render_display(self, lines: Lines) -> str:
        rows = "\n".join(render_lines(lines, self._render_table_row))
        css_class = "aligned" if len(lines[0].cells) > 1 else "centred"
        table = f'<mtable class="{css_class}" displaystyle="true">{rows}</mtable>'
        return f'<math display="block">{table}</math>'


render_inline_mathml = MathMLPrinter().render_inline
