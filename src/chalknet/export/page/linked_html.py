"""HTML in which each symbol, number, shape and code identifier has the key of its entry."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from html import unescape

from chalknet.export.documents.html import HtmlRenderer
from chalknet.export.page.links import create_wildcard_entry, format_entry_key
from chalknet.export.page.placeholders import (
    ConditionalList,
    ConditionalProse,
    Placeholder,
    format_value_key,
)
from chalknet.figures.shapes import Label, Polyline, Shape
from chalknet.figures.svg import render_mathml_label, render_svg, render_svg_shape
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.document.blocks import Emphasis, Figure
from chalknet.lessons.lesson import Lesson
from chalknet.typesetting.layout.boxes import (
    Box,
    Delimiter,
    EntryBox,
    Letter,
    Numeral,
    Operator,
    OperatorName,
    Row,
    Text,
    flatten_rows,
)
from chalknet.typesetting.printers.latex import LatexPrinter
from chalknet.typesetting.printers.mathml import MathMLPrinter

_TAG_PATTERN = re.compile(r"<[^>]*>")
#: `latex.js` looks a token up by its text and the values of these attributes.
_TOKEN_ATTRIBUTE_PATTERN = re.compile(r' (?:form(?!="infix)|minsize|lspace)="([^"]*)"')
_IDENTIFIER_PATTERN = re.compile(r"(?<![\w.&#])[A-Za-z]\w*")


class LinkedMathMLPrinter(MathMLPrinter):
    """Prints compact MathML. With `has_entry_keys`, each entry's element gets its key."""

    def __init__(self, has_entry_keys: bool) -> None:
        self.has_entry_keys = has_entry_keys
        self.is_in_figure = False
        #: Ordered sets of all printed entries, and of those printed as operand placeholders.
        self.entries: dict[Entry, None] = {}
        self.placeholder_entries: dict[Entry, None] = {}
        self.latex_by_token: dict[str, str] = {}
        self._token_cache: dict[tuple[type, Box], str] = {}

    def render_box(self, box: Box) -> str:
        match box:
            case Numeral(Placeholder() as placeholder):
                return self._render_placeholder(placeholder)
            case EntryBox(body, entry, colour):
                return self._render_linked_entry(body, entry, colour)
            case Letter() | Operator() | Delimiter() | OperatorName() | Text():
                return self._token_cache.get((type(box), box)) or self._render_compact_token(box)
            case Row():
                return self._render_compact_row(flatten_rows(box))
        return super().render_box(box)

    def _render_compact_row(self, items: list[Box]) -> str:
        markup = self._items(items)
        match items:
            case [EntryBox() | Numeral() | Letter()]:
                return markup
            case [Delimiter(opening, size=0), Numeral(number), Delimiter(closing)] if (
                not isinstance(number, Placeholder)
            ):
                return f"<mtext>{opening}{number}{closing}</mtext>"  # A layer number, such as [1].
        return f"<mrow>{markup}</mrow>"

    def _render_compact_token(
        self, box: Letter | Operator | Delimiter | OperatorName | Text
    ) -> str:
        """Return the token without attributes that have no effect, and record its LaTeX."""
        markup = super().render_box(box)
        if isinstance(box, Operator) and box.text != "|":
            markup = markup.replace(' stretchy="false"', "")
        needs_form = box.text in "+−|" or (isinstance(box, Delimiter) and box.size)
        if not needs_form:
            markup = re.sub(r' form="\w+"', "", markup)
        text = unescape(_TAG_PATTERN.sub("", markup))
        lookup_key = " ".join([text, *_TOKEN_ATTRIBUTE_PATTERN.findall(markup)])
        self.latex_by_token[lookup_key] = LatexPrinter().render_box(box)
        self._token_cache[type(box), box] = markup
        return markup

    def format_entry_attribute(self, entry: Entry | None) -> str:
        if entry is None or not self.has_entry_keys or not format_entry_key(entry):
            return ""
        self.entries[entry] = None
        return f' data-e="{format_entry_key(entry)}"'

    def _render_linked_entry(self, body: Box, entry: Entry, colour: int | None) -> str:
        markup = self.render_box(body)
        attributes = "" if colour is None else f' class="c{colour}"'
        if not (isinstance(body, Numeral) and isinstance(body.text, Placeholder)):
            attributes += self.format_entry_attribute(entry)
        if not attributes:
            return markup
        if isinstance(body, EntryBox | Operator):
            return f"<mrow{attributes}>{markup}</mrow>"
        return re.sub(r"^<\w+", lambda tag: tag[0] + attributes, markup)

    def _render_placeholder(self, placeholder: Placeholder) -> str:
        node = placeholder.node
        if isinstance(node, Entry):
            self.entries[node] = None
            if placeholder.usage == "operand":
                self.placeholder_entries[node] = None
        key = format_value_key(node)
        if example_index := placeholder.evaluation_name.partition("example")[2]:
            key += f"@{int(example_index) + 1}"
        attributes = f'data-e="{key}" data-n="{placeholder.evaluation_name} {placeholder.usage}"'
        if self.is_in_figure:
            attributes += f' data-room="{len(placeholder) + 1}"'
        return f"<mrow {attributes}></mrow>"


class LinkedHtmlRenderer(HtmlRenderer):
    mathml: LinkedMathMLPrinter

    def __init__(self, lesson: Lesson, tensors: Iterable[Tensor] = ()) -> None:
        """`tensors` are those that code listings may name. Without any, no keys are printed."""
        self._tensors_by_identifier = {
            lesson.symbols.get_identifier(tensor): tensor for tensor in tensors
        }
        self.mathml = LinkedMathMLPrinter(has_entry_keys=bool(self._tensors_by_identifier))

    def _render_prose_part(
        self, part: str | Emphasis | Box | ConditionalProse | ConditionalList
    ) -> str:
        if isinstance(part, ConditionalProse):
            return f'<span data-if="{part.condition}">{self.render_prose(part.prose)}</span>'
        if isinstance(part, ConditionalList):
            items = "".join(map(self._render_prose_part, part.items))
            return f'<span class="conditional-list">{items}</span>'
        return super()._render_prose_part(part)

    def render_listing(self, lines: Sequence[str]) -> str:
        text = super().render_listing(lines)
        # A function's local variables may shadow the names of tensors.
        return text if "def " in text else _IDENTIFIER_PATTERN.sub(self._link_identifier, text)

    def _link_identifier(self, match: re.Match[str]) -> str:
        tensor = self._tensors_by_identifier.get(match[0])
        attribute = tensor and self.mathml.format_entry_attribute(create_wildcard_entry(tensor))
        return f"<span{attribute}>{match[0]}</span>" if attribute else match[0]

    def render_figure(self, figure: Figure) -> str:
        self.mathml.is_in_figure = True
        svg = render_svg(figure.drawing, figure.description, self._render_shape)
        self.mathml.is_in_figure = False
        attributes = 'role="group"' if "data-e" in svg else 'role="img"'
        if figure.shows_weights:
            attributes += ' class="weighted"'
        return svg.replace('role="img"', attributes, 1)

    def plot(self, figure: Figure, name: str) -> str:
        """Render a plot's captions and markers, for `blocks.html.j2`. The script draws the rest."""
        frame = figure.drawing.frame
        assert frame is not None
        captions = figure.drawing._replace(shapes=frame.captions)
        svg = self.render_figure(figure._replace(drawing=captions))
        bounds = json.dumps([round(edge, 1) for edge in frame[:4]])
        markers = "".join(f"<g>{render_svg_shape(marker)}</g>" for marker in frame.markers)
        groups = f'<g data-plot="{name}" data-frame="{bounds}"></g><g class="points">{markers}</g>'
        return svg.replace("</svg>", groups + "</svg>")

    def _render_shape(self, shape: Shape) -> str:
        if isinstance(shape, Label):
            if isinstance(shape.content, str):
                return render_svg_shape(shape)
            return render_mathml_label(shape, self.render_inline(shape.content))
        svg = render_svg_shape(shape)
        if not (attribute := self.mathml.format_entry_attribute(shape.entry)):
            return svg
        if isinstance(shape, Polyline):  # A wide transparent copy makes a thin line easy to hit.
            svg = re.sub(r" fill=.*", ' class="halo"/>', svg) + svg
        return f"<g{attribute}>{svg}</g>"
