"""Placeholders and conditional content, for the parts of the notes that an edit can change."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from sympy import Expr

from chalknet.export.page.links import format_entry_key
from chalknet.ir.tensors import Entry
from chalknet.lessons.document.blocks import Block, Prose
from chalknet.lessons.rounded_evaluation import RoundedEvaluation
from chalknet.typesetting.layout.boxes import Box, Numeral
from chalknet.typesetting.layout.metrics import measure_width
from chalknet.typesetting.layout.numerals import PrintedNumber

PlaceholderUsage = Literal["operand", "result", "true_value"]


def format_value_key(node: Expr) -> str:
    """Return the key of an entry, or of a subtotal of elided terms."""
    if isinstance(node, Entry):
        return format_entry_key(node)
    return f"elided:{zlib.crc32(str(node).encode())}"


class Placeholder(str):
    """Digits that reserve a number's width during layout, and identify that number."""

    evaluation_name: str
    node: Expr
    usage: PlaceholderUsage

    def __eq__(self, other: object) -> bool:
        return self is other

    # With the hash of the digits, all placeholders of one width would collide in a cache.
    __hash__ = object.__hash__


class _PlaceholderNumber(PrintedNumber):
    placeholder: Placeholder

    def to_unsigned_box(self) -> Box:
        return Numeral(self.placeholder)


class PlaceholderValues(RoundedEvaluation):
    """Replaces the numbers of `evaluation` by placeholders.

    It reports every number as rounded, so that every side of each equation is printed. The script
    hides the redundant ones.
    """

    is_editable = True

    def __init__(self, evaluation_name: str, evaluation: RoundedEvaluation) -> None:
        self.evaluation_name = evaluation_name
        self._evaluation = evaluation
        self.true_values = evaluation.true_values
        self.decimals = evaluation.decimals
        self.printed_numbers = evaluation.printed_numbers
        self.propagates_rounding = True
        self.unrounded_entries = set()

    def _create_placeholder(self, node: Expr, usage: PlaceholderUsage) -> PrintedNumber:
        resolved = node.resolve_padding() if isinstance(node, Entry) else node
        if resolved.is_number:
            return PrintedNumber(int(resolved), 0)
        initial_number = self._evaluation.format_result(resolved)
        width_em = measure_width(initial_number.to_box())
        if initial_number.is_negative and usage == "operand":
            width_em += 0.6  # It may need brackets.
        placeholder = Placeholder("0" * max(2, round(2 * width_em)))  # A digit is half an em wide.
        placeholder.evaluation_name = self.evaluation_name
        placeholder.node = resolved
        placeholder.usage = usage
        number = _PlaceholderNumber(0, 0)
        number.placeholder = placeholder
        return number

    def format_result(self, node: Expr) -> PrintedNumber:
        return self._create_placeholder(node, "result")

    def format_operand(self, node: Expr) -> PrintedNumber:
        return self._create_placeholder(node, "operand")

    def get_correction(self, entry: Entry) -> PrintedNumber:
        return self._create_placeholder(entry, "true_value")

    def round_true_value(self, node: Expr) -> PrintedNumber:
        return self._create_placeholder(node, "true_value")

    def has_residue(self, entry: Entry) -> bool:
        return True

    def make_conditional(
        self, blocks: Iterable[Block], condition: str, entries: Sequence[Entry]
    ) -> Iterable[ConditionalBlock]:
        keys = " ".join(format_value_key(entry.resolve_padding()) for entry in entries)
        return [
            ConditionalBlock(block, (f"{condition} {self.evaluation_name} {keys}",))
            for block in blocks
        ]

    def is_exact(self, node: Expr) -> bool:
        return False


class ConditionalProse(NamedTuple):
    """Prose that is shown while `condition` holds. `works.js` and `page.js` evaluate conditions."""

    condition: str
    prose: Prose


class ConditionalList(NamedTuple):
    """A list whose visible items the script joins as 'a, b and c'."""

    items: Sequence[ConditionalProse]


class ConditionalBlock(NamedTuple):
    """A block that is shown while all of its conditions hold."""

    block: Block
    conditions: tuple[str, ...] = ()
    #: The name of the plot, if the block is a figure that the script redraws.
    plot: str = ""
