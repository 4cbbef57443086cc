"""Rewrites that move a subexpression into an equation of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Self

from sympy import And, Basic, Expr, Not, Piecewise, S, cosh, exp, log, sinh
from sympy.logic.boolalg import Boolean

from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.nodes import ExpressionNode, walk_preorder
from chalknet.ir.roles import Role
from chalknet.ir.scans import group_scans
from chalknet.ir.tensors import Entry, Tensor, TensorKind


class Context(NamedTuple):
    """Where a node is in its equation."""

    #: The indices that are bound there.
    indices: tuple[Index, ...]
    #: The condition under which the node is evaluated.
    guard: Boolean = S.true

    def bind_indices(self, *indices: Index) -> Self:
        return self._replace(indices=tuple(dict.fromkeys((*self.indices, *indices))))

    def require_condition(self, condition: Boolean) -> Self:
        return self._replace(guard=And(self.guard, condition))


NodeRewrite = Callable[[Expr, Context], Expr]


def rewrite_operands(node: Expr, context: Context, rewrite: NodeRewrite) -> Expr:
    """Return `node` with `rewrite` applied to each operand, in the operand's own context."""
    if isinstance(node, Entry) or not node.args:
        return node
    if isinstance(node, Piecewise):
        cases = []
        for value, test in node.args:
            condition = rewrite(test, context)
            cases.append((rewrite(value, context.require_condition(condition)), condition))
            context = context.require_condition(Not(condition))
        return node if tuple(cases) == node.args else Piecewise(*cases)
    if isinstance(node, ExpressionNode):
        context = context.bind_indices(*node.bound_indices)
    operands = tuple(rewrite(operand, context) for operand in node.args)
    return node if operands == node.args else node.func(*operands)


def can_be_undefined(expression: Basic) -> bool:
    """Whether `expression` may overflow or be undefined although its entries are finite."""
    return any(
        isinstance(node, exp | log | sinh | cosh)
        or (node.is_Pow and not (node.exp.is_Integer and node.exp > 0))
        for node in walk_preorder(expression)
        if not node.is_number
    )


class Auxiliaries:
    """The tensors that a rewrite defines for the equation of `owner`."""

    def __init__(self, owner: Tensor, stem: str, role: Role) -> None:
        self.owner = owner
        self._stem = stem
        self._role = role
        self._entries: dict[Expr, Entry] = {}

    @property
    def equations(self) -> Equations:
        return tuple(Equation(entry, value) for value, entry in self._entries.items())

    def define_entry(self, value: Expr, context: Context) -> Entry:
        """Return the entry of a tensor that is `value` wherever `context.guard` holds."""
        if can_be_undefined(value):
            value = Piecewise((value, context.guard), (S.One, True))
        if value not in self._entries:
            free_symbols = value.free_symbols
            indices = tuple(index for index in context.indices if index in free_symbols)
            tensor = Tensor(
                f"{self._stem}{len(self._entries)}_{self.owner.id}",
                tuple(index.axis for index in indices),
                TensorKind.INTERMEDIATE,
                self._role,
                self._stem,
                self.owner.layer,
            )
            self._entries[value] = tensor[indices]
        return self._entries[value]


def rewrite_equations(
    equations: Equations,
    create_rewrite: Callable[[Auxiliaries], NodeRewrite],
    stem: str,
    role: Role = Role.AUXILIARY,
) -> Equations:
    """Rewrite each right side, and insert the auxiliary equations before it.

    In a recurrence, those that read no state go before the loop.
    """
    result: list[Equation] = []
    for scan in group_scans(equations):
        states = {equation.tensor for equation in scan.equations}
        body = []
        for equation in scan.equations:
            auxiliaries = Auxiliaries(equation.tensor, stem, role)
            value = create_rewrite(auxiliaries)(equation.value, Context(equation.indices))
            for auxiliary in auxiliaries.equations:
                if states.isdisjoint(auxiliary.operands):
                    result.append(auxiliary)
                else:
                    states.add(auxiliary.tensor)
                    body.append(auxiliary)
            body.append(Equation(equation.target, value))
        result += body
    return tuple(result)
