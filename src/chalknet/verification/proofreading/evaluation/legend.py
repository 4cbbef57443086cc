"""The interface through which the evaluator learns what the symbols of a formula stand for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from chalknet.parsing.latex.nodes import Formula
from chalknet.verification.proofreading.evaluation.errors import UnsupportedError
from chalknet.verification.proofreading.evaluation.syntax import format_node
from chalknet.verification.proofreading.evaluation.values import Value

if TYPE_CHECKING:
    from chalknet.verification.proofreading.evaluation.evaluator import Evaluator

#: Takes the unevaluated arguments of a call.
FunctionCall: TypeAlias = Callable[[Sequence[Formula]], Value]


class Variable(NamedTuple):
    """The denominator of a derivative: a selection from an array of `entry_count` entries."""

    #: The one-based position in that array of each selected entry, or 0 for none.
    positions: Value
    entry_count: int
    #: Along its index `index_name`, entry p is raised by `step`, for each p, and then lowered.
    perturbed: Legend
    index_name: str
    step: float
    #: Whether nothing is defined in terms of it, so that ∂u/∂x is unknown rather than 0.
    is_free: bool = False


class Legend:
    """Defines no symbol. A subclass overrides the hooks that it needs."""

    def resolve_symbol(self, node: Formula, evaluator: Evaluator) -> Value | None:
        """Return the value of a symbol with all its scripts, or None if it is not defined.

        `evaluator.select_entries` and `evaluator.apply_superscripts` apply the scripts that are
        not part of the name.
        """
        return None

    def resolve_function(
        self, head: Formula, argument: Formula, evaluator: Evaluator
    ) -> FunctionCall | None:
        """Return the function that `head` names before `argument`. None leaves standard names."""
        return None

    def get_prefix_accent(self, prefix: Formula, symbol: Formula) -> str:
        """Return an accent for `symbol` if the two are one name, as dW is, or else ""."""
        return ""

    def resolve_size(self, node: Formula, evaluator: Evaluator) -> int | None:
        """Return the integer that `node` names in a subscript or a limit, unless it is an index."""
        return None

    def apply_operator(
        self, operator: str, left: Value, right: Value, evaluator: Evaluator
    ) -> Value | None:
        """Return the result of a product operator such as ⋆. None leaves its standard meaning."""
        return None

    def get_implicit_index(self) -> str:
        """Return the index that a sum runs over if its own index does not occur, or ""."""
        return ""

    def find_variable(self, node: Formula, evaluator: Evaluator) -> Variable:
        """Return the variable that the denominator `node` of a derivative names."""
        raise UnsupportedError(f"a derivative with respect to {format_node(node)} is undefined")

    def resolve_derivative(
        self, numerator: Formula | None, variable: Formula, evaluator: Evaluator
    ) -> Value | None:
        """Return a derivative that has a known value. In ∇v, `numerator` is None."""
        return None
