"""Printed indices: the letter of each, and arithmetic on them in a subscript."""

from __future__ import annotations

from collections.abc import Iterable

import sympy
from sympy import Expr

from chalknet.ir.axes import Index
from chalknet.ir.functions import VectorCall
from chalknet.ir.matrices import ReduceSum, Slice, get_axes
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.subscripts import FlatIndex, parse_affine
from chalknet.ir.sums import IndexSum, UnrolledSum
from chalknet.ir.tensors import Entry
from chalknet.typesetting.layout.boxes import (
    PLUS,
    Box,
    Numeral,
    Operator,
    build_row,
    enclose_in_delimiters,
    join_boxes,
)
from chalknet.typesetting.notations.name_table import collect_size_letters
from chalknet.typesetting.notations.symbol_table import BoxBuilder, SymbolTable

#: For each kind of axis, the letters to try after an index's preferred one.
_LETTERS_BY_AXIS_KIND = {
    "step": "tuτ",
    "position": "rspq",
    "window": "uvpq",
    "channel": "ckj",
    "head": "hηa",
}
_FALLBACK_LETTERS = "kpqrtvuscbfgwyκρνξζωθψχφ"
_LAST_RESORT_LETTERS = "ijlnohazαβγηιλμστυ"


def allocate_index_letters(symbols: SymbolTable, expressions: Iterable[Expr]) -> dict[Index, str]:
    """Give each index the notation's letter for it, or else the next free one.

    A letter is free if it names no tensor, constant, function, size or layer of `expressions`,
    and no other index. Only sums side by side over axes of one kind may share a letter.
    """
    preferred = dict(zip("ijke", symbols.notation.indices, strict=True))
    preferred["e"] = symbols.example_letter or preferred["e"]
    expressions = list(expressions)
    indices = dict.fromkeys(index for e in expressions for index in find_nodes(e, Index))
    # A batch that is summed over its examples is printed with an example index.
    reductions = (node for expression in expressions for node in find_nodes(expression, ReduceSum))
    indices |= dict.fromkeys(filter(None, map(get_example_index, reductions)))
    if not indices:
        return {}
    free_symbols = {symbol for expression in expressions for symbol in expression.free_symbols}
    scopes = [
        binder.free_symbols | set(find_nodes(binder, Index)) | free_symbols
        for expression in expressions
        for binder in (*find_nodes(expression, IndexSum), *find_nodes(expression, VectorCall))
    ]
    tensors = {entry.tensor for e in expressions for entry in find_nodes(e, Entry)}
    sizes = {size for tensor in tensors for size in (*tensor.shape, tensor.layer)}
    reserved = symbols.get_reserved_letters(tensors) | {symbols.allocation.size_letter}
    reserved |= collect_size_letters(sizes | symbols.symbolic_sizes)
    is_isolated = symbols.isolated_node is not None and symbols.isolated_node.output.is_typed
    # A built-in layer may read a typed layer's output.
    is_typed = is_isolated or any(
        t.is_typed and t.root.role is not Role.ACTIVATION for t in tensors
    )
    if is_typed:
        # Typed indices keep their letters, so those that need another one choose last.
        indices = dict.fromkeys(
            sorted(indices, key=lambda i: i.name in reserved or i.name[1:] > "")
        )
    letters: dict[Index, str] = {}
    for index in sorted(indices, key=lambda index: index.axis.kind == "example"):
        kind = _get_index_kind(index)
        conflicting = free_symbols.union(*(scope for scope in scopes if index in scope))
        conflicting |= {other for other in indices if _get_index_kind(other) != kind}
        unavailable = reserved | {letters.get(other) for other in conflicting}
        if index.axis.kind == "channel" and not is_typed:
            unavailable.update("rsuv")  # These are for positions and window offsets.
        if kind != "example":
            unavailable.add(symbols.example_letter)
        choices = preferred.get(index.name, index.name[0])
        if is_typed and kind != "example":
            choices = index.name[0]
        elif is_isolated and choices in symbols.typed.index_letters:
            # The examples keep one letter through all of a layer's equations.
            choices = "".join(c for c in "qsrc" if c not in symbols.typed.index_letters)
        choices += _LETTERS_BY_AXIS_KIND.get(index.axis.kind, "") + _FALLBACK_LETTERS
        choices += _LAST_RESORT_LETTERS
        letters[index] = next(letter for letter in choices if letter not in unavailable)
    return letters


def get_example_index(reduction: ReduceSum) -> Index | None:
    """Return the index for Σ notation if `reduction` sums one array over its examples."""
    array = reduction.args[0]
    axis = get_axes(array)[int(reduction.args[1])]
    return Index("e", axis) if isinstance(array, Slice) and axis.kind == "example" else None


def _get_index_kind(index: Index) -> str:
    return "feature" if index.axis.kind == "channel" else index.axis.kind


def typeset_affine_subscript(subscript: Expr, typeset: BoxBuilder) -> Box:
    """Typeset arithmetic on indices without a stacked fraction: (r − u + 3)/2."""
    affine = parse_affine(subscript)
    terms = [factor * index for index, factor in affine.coefficients]
    if affine.constant:
        terms += sympy.Add.make_args(sympy.S(affine.constant))
    numerator = typeset(UnrolledSum(*terms))
    if affine.divisor == 1:
        return numerator
    return build_row(enclose_in_delimiters(numerator), Operator("/"), Numeral(str(affine.divisor)))


def typeset_flat_index(flat_index: FlatIndex, symbols: SymbolTable, typeset: BoxBuilder) -> Box:
    """Typeset a row-major position: 4(i − 1) + 2(r − 1) + s."""
    *outer, (last, _) = zip(flat_index.parts, flat_index.get_strides(), strict=True)
    terms = [
        build_row(typeset(sympy.S(stride)), enclose_in_delimiters(typeset(index - 1)))
        for index, stride in outer
        if not symbols.is_implicit_axis(index.axis)
    ]
    return join_boxes(PLUS, [*terms, typeset(last)])
