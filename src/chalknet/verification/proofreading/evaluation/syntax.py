"""Queries on syntax trees that need no values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula, Symbol

PRIME = Symbol("′")
#: The symbols that stand for a transpose in a superscript.
_TRANSPOSE_NAMES = ("T", "⊤")


class Decorated(NamedTuple):
    """A base with the items of all its scripts, however they are nested."""

    base: Formula
    subscripts: tuple[Formula, ...] = ()
    superscripts: tuple[Formula, ...] = ()

    @property
    def name(self) -> str:
        """The base's name, or "" if it is no symbol."""
        return self.base.name if isinstance(self.base, Symbol) else ""


def split_scripts(node: Formula) -> Decorated:
    if not isinstance(node, nodes.Scripted):
        return Decorated(node)
    base, lower, upper = split_scripts(node.base)
    return Decorated(base, lower + list_items(node.subscript), upper + list_items(node.superscript))


def list_items(script: Formula | None) -> tuple[Formula, ...]:
    """Return the juxtaposed or listed items of `script`. In a list, 2i stays one item."""
    if isinstance(script, nodes.Listing):
        return script.items
    if isinstance(script, nodes.Product) and not any(script.operators):
        return tuple(item for part in script.items for item in list_items(part))
    return () if script is None else (script,)


def split_digits(subscripts: Sequence[Formula], count: int) -> tuple[Formula, ...]:
    """Read 12 as two subscripts, if `subscripts` are fewer than the `count` that is needed."""
    if len(subscripts) >= count:
        return tuple(subscripts)
    items: list[Formula] = []
    for item in subscripts:
        if isinstance(item, nodes.Number) and item.digits.isdigit():
            items += map(nodes.Number, item.digits)
        else:
            items.append(item)
    return tuple(items if len(items) <= count else subscripts)


def join_factors(items: Sequence[Formula], operators: Sequence[str] | None = None) -> Formula:
    if len(items) == 1:
        return items[0]
    between = ("",) * (len(items) - 1) if operators is None else tuple(operators)
    return nodes.Product(tuple(items), between, span=(items[0].span[0], items[-1].span[1]))


def add_accent(node: Formula, accent: str) -> Formula:
    """`node` is a symbol, with or without scripts."""
    if isinstance(node, nodes.Scripted):
        return replace(node, base=add_accent(node.base, accent))
    assert isinstance(node, Symbol)
    return replace(node, accents=(*node.accents, accent))


def strip_parentheses(node: Formula) -> Formula:
    while isinstance(node, nodes.Bracketed) and node.delimiter in "([{":
        node = node.body
    return node


def is_transpose_mark(item: Formula) -> bool:
    return isinstance(item, Symbol) and item.name in _TRANSPOSE_NAMES


def get_index_name(node: Formula) -> str:
    """Return the name of an index such as i or i′, or "" for any other node."""
    if isinstance(node, nodes.Scripted) and (node.subscript, node.superscript) == (None, PRIME):
        return get_index_name(node.base) and get_index_name(node.base) + "′"
    is_letter = isinstance(node, Symbol) and len(node.name) == 1 and node.name.isalpha()
    return node.name if isinstance(node, Symbol) and is_letter and not node.accents else ""


def list_children(node: Formula) -> Sequence[Formula | None]:
    match node:
        case nodes.Number() | Symbol():
            return ()
        case nodes.Scripted():
            return node.base, node.subscript, node.superscript
        case nodes.Product(items) | nodes.Sum(items) | nodes.Relation(items) | nodes.Listing(items):
            return items
        case nodes.Fraction():
            return node.numerator, node.denominator
        case nodes.Root():
            return node.radicand, node.degree
        case nodes.Bracketed() | nodes.Annotated():
            return (node.body,)
        case nodes.Matrix(rows) | nodes.Cases(rows):
            return [cell for row in rows for cell in row]


def walk_formula(node: Formula | None) -> Iterator[Formula]:
    """Yield every node, parents first."""
    pending = [node]
    while pending:
        if (current := pending.pop()) is not None:
            yield current
            pending.extend(reversed(list_children(current)))


def walk_operands(node: Formula) -> Iterator[Formula]:
    """Yield the nodes outside all scripts. A symbol with scripts is one node."""
    yield node
    base = split_scripts(node).base
    for child in list_children(base):
        if child:
            yield from walk_operands(child)


def collect_names(node: Formula | None) -> set[str]:
    return {part.name for part in walk_formula(node) if isinstance(part, Symbol)}


def format_node(node: Formula | None) -> str:
    """Return plain text for a message, exact for a symbol with scripts."""
    match node:
        case nodes.Number(digits):
            return digits
        case Symbol(name, _, accents):
            marks = {"hat": "\u0302", "tilde": "\u0303", "bar": "\u0304", "dot": "\u0307"}
            prefix = "".join(accent for accent in accents if accent not in marks)
            return prefix + name + "".join(marks.get(accent, "") for accent in accents)
        case nodes.Scripted(base, lower, upper):
            scripts = (
                f"{mark}{{{format_node(s)}}}" for mark, s in (("_", lower), ("^", upper)) if s
            )
            return format_node(base) + "".join(scripts)
        case nodes.Bracketed("(" | "[" as delimiter, body):
            return delimiter + format_node(body) + (")" if delimiter == "(" else "]")
        case nodes.Sum(terms, signs):
            pairs = zip(signs, map(format_node, terms), strict=True)
            return "".join(sign + term for sign, term in pairs).removeprefix("+")
        case nodes.Product(items, operators):
            pairs = zip(("", *operators), map(format_node, items), strict=True)
            return "".join(operator + item for operator, item in pairs)
        case nodes.Listing(items):
            return ",".join(map(format_node, items))
    return "…"
