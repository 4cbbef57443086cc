"""Measures glyph widths in the fonts that Typst embeds: New Computer Modern and its math font.

Run this file to regenerate the table that `chalknet.typesetting.layout.metrics` reads.
"""

import json
import re
from string import ascii_letters

import typst

from chalknet.typesetting.layout.boxes import Letter, Operator
from chalknet.typesetting.layout.metrics import GLYPH_WIDTHS_FILE
from chalknet.typesetting.notations.notation import GREEK_LETTER_NAMES
from chalknet.typesetting.printers.latex_escaping import PDFLATEX_CHARACTER_PATTERN
from chalknet.typesetting.printers.typst import quote_typst_string, render_typst_box

LETTERS = ascii_letters + "".join(GREEK_LETTER_NAMES) + "ℓ1"
FACES = ("italic", "upright", "bold", "bold italic", "script")
OPERATORS = "+−×·⊙⊘∘⋆/=≈≠<>≤≥←→,:|′⊤∂∇∞⋯⋮⋱…"
TEXT_CHARACTERS = re.findall(PDFLATEX_CHARACTER_PATTERN, "".join(map(chr, range(0x2200))))


def measure_glyph_widths():
    """Return the advance widths in thousandths of an em, by style and character."""
    sources = {("text", c): f"text({quote_typst_string(c)})" for c in TEXT_CHARACTERS}
    sources["text", " "] = sources["text", "\xa0"]  # A lone space is collapsed.
    for character in OPERATORS:
        sources["operator", character] = f"${render_typst_box(Operator(character))}$"
    for face in FACES:
        sources |= {(face, c): f"${render_typst_box(Letter(c, face))}$" for c in LETTERS}
    document = (
        '#set text(font: "New Computer Modern", size: 1000pt)\n'
        f"#context metadata(({', '.join(sources.values())}).map(g => measure(g).width.pt()))"
    )
    widths = typst.query(
        document.encode(), "metadata", field="value", one=True, ignore_system_fonts=True
    )
    table = {}
    for (style, character), width in zip(sources, json.loads(widths), strict=True):
        table.setdefault(style, {})[character] = round(width)
    return table


if __name__ == "__main__":
    lines = (
        f"{json.dumps(style)}: {json.dumps(widths, ensure_ascii=False)}"
        for style, widths in measure_glyph_widths().items()
    )
    GLYPH_WIDTHS_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
