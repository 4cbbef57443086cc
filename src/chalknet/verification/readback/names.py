"""The legend as data: which letter, accents and scripts name what, and how a node matches one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from chalknet.ir.axes import Axis, Size
from chalknet.ir.functions import Function
from chalknet.ir.layout import Layout
from chalknet.ir.tensors import Tensor
from chalknet.model.layers.windows import WindowAxis
from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula

_CLOSING_DELIMITERS = {"(": ")", "[": "]"}


class Name(NamedTuple):
    """A symbol without its indices. Scripts are spelled in Unicode, without spaces."""

    letter: str
    accents: tuple[str, ...] = ()
    is_bold: bool = False
    #: Primes and the layer mark, such as "[l-1]".
    superscript: str = ""
    #: What precedes the indices in the subscript: a layer number, a gate.
    labels: tuple[str, ...] = ()


class NameMatch(NamedTuple):
    #: What follows the labels, between commas.
    subscripts: Sequence[Formula]
    #: The i of a trailing superscript (i).
    example: Formula | None


def spell_formula(node: Formula | None) -> str:
    """Return a script as a `Name` spells it. What no name contains is spelled as "?"."""
    match node:
        case None:
            return ""
        case nodes.Number(text) | nodes.Symbol(text):
            return text
        case nodes.Scripted(base, subscript, superscript):
            return "".join(map(spell_formula, (base, subscript, superscript)))
        case nodes.Product(items, operators):
            return "".join(map(str.__add__, ("", *operators), map(spell_formula, items)))
        case nodes.Sum(terms, signs):
            return "".join(map(str.__add__, signs, map(spell_formula, terms))).removeprefix("+")
        case nodes.Listing(items):
            return ",".join(map(spell_formula, items))
        case nodes.Bracketed(delimiter, body):
            return delimiter + spell_formula(body) + _CLOSING_DELIMITERS.get(delimiter, delimiter)
    return "?"


def split_commas(node: Formula | None) -> Sequence[Formula]:
    if isinstance(node, nodes.Listing):
        return node.items
    return () if node is None else (node,)


def match_name(name: Name, node: Formula) -> NameMatch | None:
    """Return the indices of `node`, if the rest of it is `name`."""
    scripted = node if isinstance(node, nodes.Scripted) else nodes.Scripted(node)
    symbol = scripted.base
    if not isinstance(symbol, nodes.Symbol):
        return None
    if (symbol.name, symbol.accents, symbol.font == "bold") != name[:3]:
        return None
    items = split_commas(scripted.subscript)
    labels = items[: len(name.labels)]
    if tuple(map(spell_formula, labels)) != name.labels:
        return None
    subscripts = items[len(labels) :]
    superscript = spell_formula(scripted.superscript)
    if superscript == name.superscript:
        return NameMatch(subscripts, None)
    last = scripted.superscript
    while isinstance(last, nodes.Product | nodes.Listing):
        last = last.items[-1]
    if not isinstance(last, nodes.Bracketed) or last.delimiter != "(":
        return None
    mark = superscript.removesuffix(spell_formula(last)).removesuffix(",")
    return NameMatch(subscripts, last.body) if mark == name.superscript else None


def split_indices(subscripts: Sequence[Formula], count: int) -> Sequence[Formula] | None:
    """Return `count` indices. Without commas, each digit or letter is one."""
    if len(subscripts) == count:
        return subscripts
    if len(subscripts) != 1:
        return None
    (group,) = subscripts
    indices: list[Formula] = []
    for item in group.items if isinstance(group, nodes.Product) else (group,):
        indices += map(nodes.Number, item.digits) if isinstance(item, nodes.Number) else [item]
    return indices if len(indices) == count else None


class TensorName(NamedTuple):
    """One way in which a display writes `tensor`. An axis in neither tuple has one position."""

    name: Name
    tensor: Tensor
    #: The axes that its subscripts select along, in printed order.
    subscript_axes: tuple[int, ...] = ()
    #: The axes that remain: rows, then columns.
    array_axes: tuple[int, ...] = ()
    #: Where the index of one example of a batch is.
    example_script: Literal["", "superscript", "subscript"] = ""
    #: Whether a 0 follows the subscripts, as for a bias that is written as a weight.
    has_zero_suffix: bool = False


class LayerFunction(NamedTuple):
    """A part of the network as a function, such as layer₂ or model."""

    arguments: tuple[Tensor, ...]
    result: Tensor


@dataclass
class DisplayLegend:
    layout: Layout
    tensors: list[TensorName] = field(default_factory=list)
    #: The loss and the cost, which a gradient may be written with.
    objectives: dict[Name, Tensor] = field(default_factory=dict)
    functions: dict[Name, Function | LayerFunction] = field(default_factory=dict)
    sizes: dict[Name, Axis | Size] = field(default_factory=dict)
    mask_letter: str = ""
    identity_letter: str = ""
    #: Whether dW is the gradient by W, rather than a product.
    has_gradient_prefix: bool = False
    #: Whether the loss and the cost have different gradients.
    has_weight_decay: bool = False
    #: The tensors of which it shows numbers.
    numbered_tensors: Sequence[Tensor] = ()
    #: The windows of each max pooling layer, by its number.
    poolings: Mapping[int, Sequence[WindowAxis]] = field(default_factory=dict)
    #: In the definition of an activation and of its derivative: the letters of z and a.
    variables: tuple[str, ...] = ()

    @cached_property
    def names_by_letter(self) -> dict[str, list[TensorName]]:
        groups: dict[str, list[TensorName]] = {}
        for name in self.tensors:
            groups.setdefault(name.name.letter, []).append(name)
        return groups

    @cached_property
    def batch_axis(self) -> Axis | None:
        return next((name.tensor.axes[0] for name in self.tensors if name.tensor.is_batched), None)
