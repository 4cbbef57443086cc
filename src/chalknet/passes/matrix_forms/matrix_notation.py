"""Which array expressions can be printed in the matrix notation of textbooks."""

from __future__ import annotations

from sympy import Expr

from chalknet.ir.array_nodes import Einsum, Gather, Iota, Lookup, ReduceMax, Reshape
from chalknet.ir.matrices import ArrayNode, Broadcast, Slice, get_axes
from chalknet.ir.selection import IndexMax
from chalknet.ir.sums import KroneckerDelta


def has_matrix_notation(expression: Expr) -> bool:
    """Whether every operation is on matrices, or has a standard name: ⋆, maxpool, flatten, onehot.

    Any other expression, such as a product with three free indices, is printed in index form.
    """
    match expression:
        case Slice() | Lookup() | Reshape():
            return True
        case ReduceMax():
            return expression.ignores_padding
        case Einsum():
            is_windowed = any(axis.kind == "window" for axis in expression.axes_by_letter.values())
            return is_windowed or isinstance(expression.operands[0], Reshape)
        case KroneckerDelta() if expression.has(Iota):
            sides = [s.args[0] if isinstance(s, Broadcast) else s for s in expression.args]
            is_one_hot = sum(isinstance(side, Iota) for side in sides) == 1
            others = (side for side in sides if not isinstance(side, Iota))
            return (
                is_one_hot
                and len(get_axes(expression)) <= 2
                and all(map(has_matrix_notation, others))
            )
        case Gather() | Iota() | IndexMax():
            return False
        case Broadcast() if not get_axes(expression.args[0]):
            return False
    is_elementwise = not isinstance(expression, ArrayNode)
    fits_page = is_elementwise or len(expression.axes) <= 2
    return fits_page and all(map(has_matrix_notation, expression.args))
