"""The width, ascent and descent of a box, in em.

Glyph widths are those of Typst's New Computer Modern, which shares its design with LaTeX's Latin
Modern. `tests/support/glyph_widths.py` generates their table from the font.
"""

from __future__ import annotations

import json
import unicodedata
from bisect import bisect_left
from functools import cache, lru_cache
from pathlib import Path

from chalknet.ir.nodes import UnknownNodeError
from chalknet.typesetting.layout import boxes
from chalknet.typesetting.layout.boxes import INDEX_PLACEHOLDER, LEAF_BOX_TYPES, Box

GLYPH_WIDTHS_FILE = Path(__file__).with_name("glyph_widths.json")
#: The operators that TeX sets wider than the font's glyph: it builds an ellipsis from spaced dots.
_TEX_OPERATOR_WIDTHS = {"⋯": 1.35, "⋱": 1.35, "…": 1.35, "∘": 0.5}
#: TeX's space on both sides of each kind of operator, outside scripts.
_OPERATOR_SPACING = {"relation": 0.556, "binary": 0.445, "comma": 0.167, "plain": 0.0}
#: A bracket's width, and its height with its depth, for each size.
DELIMITER_SIZES = ((0.39, 1.0), (0.46, 1.2), (0.6, 1.8), (0.74, 2.4), (0.8, 3.0))
#: The height of the fraction bar above the baseline.
_MATH_AXIS = 0.25
#: The scale at each script level. Smaller type is drawn wider, so widths shrink less than heights.
_WIDTH_SCALES = (1.0, 0.81, 0.68)
_HEIGHT_SCALES = (1.0, 0.72, 0.55)


@cache
def _load_glyph_widths() -> dict[str, dict[str, int]]:
    """Return the advance widths in thousandths of an em, by style and character."""
    widths: dict[str, dict[str, int]] = json.loads(GLYPH_WIDTHS_FILE.read_bytes())
    return widths


def _measure_glyphs(text: str, style: str) -> float:
    """`style` is "text", "operator", or a letter's face."""
    widths = _load_glyph_widths()[style]
    return sum(widths[c] / 1000 if c in widths else _estimate_character_width(c) for c in text)


def measure_text_width(text: str) -> float:
    return _measure_glyphs(text, "text")


def _estimate_character_width(character: str) -> float:
    """Return a width for a character that the table lacks, and that a user's font supplies."""
    if unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return (0.76 if character.isupper() else 0.56) * (1 if character < "Ѐ" else 1.1)


def measure_width(box: Box, level: int = 0) -> float:
    """`level` is the script level: 1 in a subscript or superscript, and 2 in theirs."""
    if type(box) is boxes.Row:
        widths = [
            _measure_leaf_width(item, level)
            if type(item) in LEAF_BOX_TYPES
            else measure_width(item, level)
            for item in box.items
        ]
        return sum(widths)
    if type(box) in LEAF_BOX_TYPES:
        return _measure_leaf_width(box, level)
    match box:
        case boxes.Scripts(base, subscript, superscript):
            lower = measure_width(subscript, level + 1) if subscript else 0
            upper = measure_width(superscript, level + 1) if superscript else 0
            return measure_width(base, level) + max(lower, upper) + 0.06
        case boxes.EntryBox(body) | boxes.Accent(body):
            return measure_width(body, level)
        case boxes.FractionBox(numerator, denominator, is_small):
            part_level = level + 1 if is_small or level else level
            return max(measure_width(part, part_level) for part in (numerator, denominator)) + 0.25
        case boxes.Radical(body):
            return measure_width(body, level) + 1.0
        case boxes.SumOperator(lower_limit, upper_limit):
            limits = (measure_width(limit, level + 1) for limit in (lower_limit, upper_limit))
            return max(1.45, *limits) + 0.34
        case boxes.Underbrace(body, label):
            return max(measure_width(body, level), measure_width(label, level + 1), 1.8) + 0.2
        case boxes.FramedBox(body):
            return measure_width(body, level) + 0.75
        case boxes.Grid(rows, is_cases):
            columns = [max(map(measure_width, column)) for column in zip(*rows, strict=True)]
            return sum(columns) + (len(columns) - 1) + (1.4 if is_cases else 1.7)
    raise UnknownNodeError(box, "measure_width")


# Typed, because Numeral("2") and Text("2") are equal as tuples.
@lru_cache(maxsize=1 << 14, typed=True)
def _measure_leaf_width(box: Box, level: int) -> float:
    scale = _WIDTH_SCALES[min(level, 2)]
    match box:
        case boxes.Numeral(text):
            return scale * measure_text_width(text.replace(INDEX_PLACEHOLDER, "000"))
        case boxes.Letter(text, face):
            return scale * _measure_glyphs(text, face)
        case boxes.Operator(text, kind):
            width = _TEX_OPERATOR_WIDTHS.get(text) or _measure_glyphs(text, "operator")
            return scale * width + (0 if level else _OPERATOR_SPACING[kind])
        case boxes.Delimiter(text, _, size):
            is_narrow = text in "[]|" and not size
            return scale * (DELIMITER_SIZES[size][0] - (0.11 if is_narrow else 0))
        case boxes.OperatorName(text) | boxes.Text(text):
            return scale * measure_text_width(text) + 0.17
        case boxes.Space(em):
            return em
    raise UnknownNodeError(box, "measure_width")


def measure_ascent_descent(box: Box, level: int = 0) -> tuple[float, float]:
    """Return the height of `box` above the baseline, and its depth below."""
    scale = _HEIGHT_SCALES[min(level, 2)]
    match box:
        case boxes.Operator("⋮" | "⋱"):
            return 1.4, 0.0
        case boxes.Delimiter(_, _, size):
            half = DELIMITER_SIZES[size][1] / 2
            return scale * (half + _MATH_AXIS), scale * (half - _MATH_AXIS)
        case _ if type(box) in LEAF_BOX_TYPES:
            return 0.72 * scale, 0.2 * scale
        case boxes.Row(items):
            extents = [measure_ascent_descent(item, level) for item in items] or [(0.0, 0.0)]
            return max(ascent for ascent, _ in extents), max(descent for _, descent in extents)
        case boxes.Scripts(base, subscript, superscript):
            ascent, descent = measure_ascent_descent(base, level)
            if superscript:
                shift = max(0.45 * scale, ascent - 0.35)
                ascent = shift + measure_ascent_descent(superscript, level + 1)[0]
            if subscript:
                descent = max(
                    descent, 0.17 * scale + measure_ascent_descent(subscript, level + 1)[1]
                )
            return ascent, descent
        case boxes.EntryBox(body):
            return measure_ascent_descent(body, level)
        case boxes.Accent(body) | boxes.Radical(body):
            ascent, descent = measure_ascent_descent(body, level)
            return ascent + 0.15, descent
        case boxes.FramedBox(body):
            ascent, descent = measure_ascent_descent(body, level)
            return ascent + 0.35, descent + 0.35
        case boxes.FractionBox(numerator, denominator, is_small):
            part_level = level + 1 if is_small or level else level
            ascent = 0.5 + measure_height(numerator, part_level)
            return ascent, 0.05 + measure_height(denominator, part_level)
        case boxes.SumOperator(_, upper_limit):
            return 1.2 + measure_height(upper_limit, level + 1), 1.45
        case boxes.Underbrace(body, label):
            ascent, descent = measure_ascent_descent(body, level)
            return ascent, descent + 0.85 + measure_height(label, level + 1)
        case boxes.Grid(rows):
            height = sum(max(1.6, measure_height(boxes.Row(cells)) + 0.25) for cells in rows)
            return height / 2 + _MATH_AXIS, height / 2 - _MATH_AXIS
    raise UnknownNodeError(box, "measure_ascent_descent")


def measure_height(box: Box, level: int = 0) -> float:
    return sum(measure_ascent_descent(box, level))


def enclose_in_sized_delimiters(body: Box, pair: str = "()") -> boxes.Row:
    """Return `body` in the smallest brackets that are tall enough for it."""
    ascent, descent = measure_ascent_descent(body)
    size = bisect_left((1.15, 1.75, 2.4, 3.2), 2 * max(ascent - _MATH_AXIS, descent + _MATH_AXIS))
    return boxes.enclose_in_delimiters(body, pair, size)
