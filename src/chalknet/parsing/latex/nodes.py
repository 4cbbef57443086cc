"""The syntax tree of a formula.

It records what is written, and leaves the meaning to a reader who knows the symbols: whether a
superscript is a power or a layer, f(x) a call or a product, and how tightly ⊙ binds.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Font = Literal["", "bold", "calligraphic", "upright", "blackboard"]


@dataclass(frozen=True)
class _Located:
    #: The offsets at which it starts and ends in the text.
    span: tuple[int, int] = field(default=(0, 0), compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Number(_Located):
    """Digits with at most one decimal point. In a subscript, 12 may be two indices."""

    digits: str


@dataclass(frozen=True)
class Symbol(_Located):
    """A letter, a sign such as ∂, ∑, ⊤, ′ or …, or a word such as tanh."""

    name: str
    font: Font = ""
    #: "hat", "tilde", "bar" or "dot", innermost first.
    accents: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scripted(_Located):
    """A prime is the first item of the superscript."""

    base: Formula
    subscript: Formula | None = None
    superscript: Formula | None = None


@dataclass(frozen=True)
class Product(_Located):
    """Two or more items, among them function names, ∑ and ∂, in the order written."""

    items: tuple[Formula, ...]
    #: Between the items. The empty string is juxtaposition.
    operators: tuple[str, ...]


@dataclass(frozen=True)
class Sum(_Located):
    terms: tuple[Formula, ...]
    #: "+" or "-" for each term.
    signs: tuple[str, ...]


@dataclass(frozen=True)
class Relation(_Located):
    """A chain such as a = b ≈ c."""

    sides: tuple[Formula, ...]
    relations: tuple[str, ...]


@dataclass(frozen=True)
class Listing(_Located):
    items: tuple[Formula, ...]
    #: "," or ";".
    separator: str


@dataclass(frozen=True)
class Fraction(_Located):
    numerator: Formula
    denominator: Formula


@dataclass(frozen=True)
class Root(_Located):
    radicand: Formula
    degree: Formula | None = None


@dataclass(frozen=True)
class Bracketed(_Located):
    #: The opening delimiter: one of ( [ { | ‖ ⟨ ⌊ ⌈.
    delimiter: str
    body: Formula


@dataclass(frozen=True)
class Matrix(_Located):
    """An empty cell is None."""

    rows: tuple[tuple[Formula | None, ...], ...]


@dataclass(frozen=True)
class Cases(_Located):
    #: Each value with its condition, which is None for "otherwise".
    branches: tuple[tuple[Formula, Formula | None], ...]


@dataclass(frozen=True)
class Annotated(_Located):
    """A formula with a brace. The label is None if it is not a formula."""

    body: Formula
    label: Formula | None


Formula: TypeAlias = (
    Number
    | Symbol
    | Scripted
    | Product
    | Sum
    | Relation
    | Listing
    | Fraction
    | Root
    | Bracketed
    | Matrix
    | Cases
    | Annotated
)
