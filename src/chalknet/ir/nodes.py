"""The base class of the IR's SymPy nodes, and tree traversals."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from sympy import Add, Atom, Basic, Expr, Mul

from chalknet.errors import ChalknetError
from chalknet.ir.axes import Index


class Keyed(Protocol):
    @property
    def key(self) -> str:
        """A string that identifies the value, for hashing and equality."""


class Payload(Atom):  # type: ignore[misc]
    """A plain Python value, such as an axis, carried inside a SymPy expression."""

    __slots__ = ("value",)
    value: Any

    def __new__(cls, value: Keyed) -> Payload:
        payload: Payload = Basic.__new__(cls)
        payload.value = value
        return payload

    def __getnewargs__(self) -> tuple[Keyed]:
        return (self.value,)

    def __eq__(self, other: Any) -> bool:
        return type(other) is Payload and self.value.key == other.value.key

    __hash__ = Atom.__hash__

    def _hashable_content(self) -> tuple[str]:
        return (self.value.key,)

    def _sympystr(self, printer: object) -> str:
        return str(self.value.key)


class ExpressionNode(Expr):  # type: ignore[misc]
    """A real value, or an array of them that `+` and `*` treat elementwise."""

    __slots__ = ()
    is_commutative = True
    is_real = True
    is_number = False

    def __eq__(self, other: Any) -> bool:
        """Nodes are the keys of most tables, and SymPy's comparison is several times slower."""
        return type(other) is type(self) and self._args == other._args

    __hash__ = Expr.__hash__

    @property
    def bound_indices(self) -> tuple[Index, ...]:
        """The indices that this node binds in its first arguments."""
        return ()

    def _sympystr(self, printer: Any) -> str:
        """SymPy's printer dispatches on class names, and has its own `MatMul` and `Transpose`."""
        return f"{type(self).__name__}({', '.join(map(printer.doprint, self.args))})"


class InvalidProgramError(ChalknetError):
    """Equations that have no defined value."""


class UnknownNodeError(TypeError):
    """A pass or printer has no case for a node's type: a fault in chalknet, not in the input."""

    def __init__(self, node: object, consumer: str) -> None:
        super().__init__(f"{consumer} has no case for the node type {type(node).__name__}")


def require_known_node(node: Basic, known_types: tuple[type, ...], consumer: str) -> None:
    """End a dispatch: `node` must be SymPy's own arithmetic, or one of `known_types`."""
    if isinstance(node, ExpressionNode) and not isinstance(node, known_types):
        raise UnknownNodeError(node, consumer)


N = TypeVar("N")


def walk_preorder(expression: Basic) -> Iterator[Basic]:
    """Yield every node of `expression`, parents first."""
    pending = [expression]
    while pending:
        node = pending.pop()
        yield node
        if node._args:  # Most nodes are leaves, and the property `args` is slower.
            pending += node.args[::-1]


def find_nodes(expression: Basic, node_type: type[N]) -> list[N]:
    """Return the distinct nodes of `node_type`, in preorder."""
    return list(dict.fromkeys([n for n in walk_preorder(expression) if isinstance(n, node_type)]))


def rewrite_bottom_up(expression: Basic, rule: Callable[[Any], Basic | None]) -> Basic:
    """Apply `rule` from the leaves up. Where it returns None, the node stays."""
    arguments = tuple(rewrite_bottom_up(argument, rule) for argument in expression.args)
    if any(new is not old for new, old in zip(arguments, expression.args, strict=True)):
        expression = expression.func(*arguments)
    replacement = rule(expression)
    return expression if replacement is None else replacement


def rebuild_unevaluated(node: Basic, arguments: Sequence[Basic]) -> Basic:
    """Return `node` with other arguments, without collecting or cancelling terms."""
    if isinstance(node, Add | Mul):
        return node.func._from_args(tuple(arguments), True)
    if isinstance(node, ExpressionNode) or not isinstance(node, Expr):
        return node.func(*arguments)
    return node.func(*arguments, evaluate=False)


def remove_factors(product: Expr, factors: Collection[Expr]) -> Expr:
    """Unlike a division, this leaves no exp(u − v) · exp(v − u), which overflows."""
    return Mul(*(factor for factor in Mul.make_args(product) if factor not in factors))
