"""The box tree. It fixes the order, the brackets and the signs; a printer only translates it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from chalknet.ir.tensors import Entry

FontFace = Literal["italic", "upright", "bold", "bold italic", "script"]
AccentMark = Literal["hat", "tilde", "bar"]


class Letter(NamedTuple):
    text: str
    face: FontFace = "italic"


class Numeral(NamedTuple):
    text: str


class OperatorName(NamedTuple):
    """A function's name, such as ReLU."""

    text: str


class Text(NamedTuple):
    """Prose inside a formula. It may be a user's, so every format escapes it."""

    text: str


class Operator(NamedTuple):
    text: str
    kind: Literal["relation", "binary", "comma", "plain"] = "plain"


class Delimiter(NamedTuple):
    """One bracket. It has a fixed size, so that a line may break between a pair."""

    text: str
    is_opening: bool
    size: int = 0


class Space(NamedTuple):
    em: float
    #: Whether a line may break here.
    is_breakable: bool = False


class Row(NamedTuple):
    items: tuple[Box, ...]


class Scripts(NamedTuple):
    base: Box
    subscript: Box | None = None
    superscript: Box | None = None


class FractionBox(NamedTuple):
    numerator: Box
    denominator: Box
    is_small: bool = False


class Radical(NamedTuple):
    body: Box


class Accent(NamedTuple):
    base: Box
    mark: AccentMark


class SumOperator(NamedTuple):
    lower_limit: Box
    upper_limit: Box


class Grid(NamedTuple):
    """A matrix in square brackets, or the cases of a definition after a brace."""

    rows: tuple[tuple[Box, ...], ...]
    is_cases: bool = False


class Underbrace(NamedTuple):
    """A label under a brace."""

    body: Box
    label: Box


class FramedBox(NamedTuple):
    body: Box


@dataclass(frozen=True)
class EntryOrigin:
    """What a writer took names and numbers from. It has no part in the equality of boxes."""

    #: The `SymbolTable`.
    symbols: Any = field(compare=False)
    #: Returns the number that is printed for an entry, or None.
    get_number: Callable[[Any], Any] = field(compare=False)


class EntryBox(NamedTuple):
    """A box linked to the entry that it shows, with the palette index of that entry's neuron."""

    body: Box
    entry: Entry
    colour: int | None = None
    #: For the legend with which the formula is read back.
    origin: EntryOrigin | None = None
    #: Whether it shows the entry's value rather than its symbol.
    is_number: bool = False


Box: TypeAlias = (
    Letter
    | Numeral
    | OperatorName
    | Text
    | Operator
    | Delimiter
    | Space
    | Row
    | Scripts
    | FractionBox
    | Radical
    | Accent
    | SumOperator
    | Grid
    | Underbrace
    | FramedBox
    | EntryBox
)

#: The boxes without children. A page repeats a few of them many times, so results are cached.
LEAF_BOX_TYPES = frozenset({Letter, Numeral, OperatorName, Text, Operator, Delimiter, Space})


class Line(NamedTuple):
    """Cells aligned right and left in turn. `placeholder_value` replaces `INDEX_PLACEHOLDER`."""

    cells: tuple[Box, ...]
    placeholder_value: str = ""


Lines: TypeAlias = Sequence[Line]

#: In a numeral, marks an index that differs between otherwise equal lines.
INDEX_PLACEHOLDER = "\ue000"

#: From Okabe and Ito's and from Paul Tol's palettes for colour-blind readers: those dark
#: enough for text.
PALETTE = ("0072B2", "D55E00", "009E73", "AA4499", "997700", "332288", "882255", "3690C0")

EMPTY_BOX = Row(())
EQUALS = Operator("=", "relation")
APPROXIMATELY_EQUALS = Operator("≈", "relation")
ASSIGNMENT_ARROW = Operator("←", "relation")
PLUS = Operator("+", "binary")
MINUS = Operator("−", "binary")
TIMES = Operator("×", "binary")
DOT = Operator("·", "binary")
HADAMARD = Operator("⊙", "binary")
UNARY_MINUS = Operator("−")
COMMA = Operator(",", "comma")
TRANSPOSE = Operator("⊤")
PRIME = Operator("′")
HORIZONTAL_ELLIPSIS = Operator("⋯")
VERTICAL_ELLIPSIS = Operator("⋮")
DIAGONAL_ELLIPSIS = Operator("⋱")
THIN_SPACE = Space(1 / 6)
QUAD_SPACE = Space(1, is_breakable=True)


def build_row(*items: Box) -> Row:
    return Row(items)


def enclose_in_delimiters(body: Box, pair: str = "()", size: int = 0) -> Row:
    return build_row(Delimiter(pair[0], True, size), body, Delimiter(pair[1], False, size))


def get_ellipsis(is_row_elided: bool, is_column_elided: bool) -> Box:
    if not is_row_elided:
        return HORIZONTAL_ELLIPSIS
    return DIAGONAL_ELLIPSIS if is_column_elided else VERTICAL_ELLIPSIS


def join_boxes(separator: Box, items: Iterable[Box]) -> Row:
    return Row(tuple(box for item in items for box in (separator, item))[1:])


def flatten_rows(box: Box) -> list[Box]:
    """Return the items of `box`, with nested rows expanded."""
    if not isinstance(box, Row):
        return [box]
    return [inner for item in box.items for inner in flatten_rows(item)]


def render_lines(lines: Lines, render_cells: Callable[[Sequence[Box]], str]) -> Iterator[str]:
    """Yield each line's text. Lines that differ only in their placeholder are rendered once."""
    texts: dict[int, str] = {}
    for cells, value in lines:
        if id(cells) not in texts:
            texts[id(cells)] = render_cells(cells)
        text = texts[id(cells)]
        yield text.replace(INDEX_PLACEHOLDER, value) if value else text
