"""Norms, and the diagonal matrix of a vector."""

from __future__ import annotations

import sympy
from sympy import Expr

from chalknet.ir.matrices import NormPower, get_axes
from chalknet.typesetting.layout.boxes import (
    Box,
    Letter,
    Numeral,
    OperatorName,
    Scripts,
    build_row,
    flatten_rows,
)
from chalknet.typesetting.layout.metrics import enclose_in_sized_delimiters
from chalknet.typesetting.writers.grid_writer import GridWriter
from chalknet.typesetting.writers.scalar_writer import (
    POWER_BINDING,
    BoxFragment,
    attach_superscript,
)


def is_norm(node: Expr) -> bool:
    """Whether `node` is a `NormPower`, or a positive power of a sum of squares."""
    if isinstance(node, sympy.Pow) and node.exp.is_Number and node.exp > 0:
        return isinstance(node.base, NormPower) and not isinstance(node.base.args[0], sympy.Abs)
    return isinstance(node, NormPower)


def typeset_norm(writer: GridWriter, node: Expr) -> BoxFragment:
    """Typeset ‖u‖, ‖u‖², ‖u‖₁ or ‖U‖_F²."""
    term = node.args[0]
    while isinstance(term, NormPower):
        term = term.args[0]
    is_square = isinstance(term, sympy.Pow)
    subscript: Box | None = None if is_square else Numeral("1")
    if len(get_axes(term)) > 1:
        subscript = Letter("F")
    exponent = 2 * node.as_base_exp()[1] if is_square else 1
    superscript = None if exponent == 1 else writer.typeset_expression(exponent)
    *items, closing = enclose_in_sized_delimiters(
        writer.typeset_expression(term.args[0]), "‖‖"
    ).items
    if subscript or superscript:
        closing = Scripts(closing, subscript, superscript)
    return BoxFragment(build_row(*items, closing), POWER_BINDING)


def typeset_diagonal(writer: GridWriter, vector: Expr) -> BoxFragment:
    """A negative power goes outside: diag(r)⁻¹."""
    if not (vector.is_Pow and vector.exp.is_negative):
        return writer.typeset_call(OperatorName("diag"), vector)
    items = flatten_rows(writer.typeset_call(OperatorName("diag"), vector.base).box)
    exponent = writer.typeset_expression(vector.exp)
    return BoxFragment(attach_superscript(BoxFragment(build_row(*items)), exponent), POWER_BINDING)
