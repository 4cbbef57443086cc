"""One relation of a chain, and what its syntax alone says about it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula
from chalknet.verification.proofreading.evaluation import functions, syntax
from chalknet.verification.proofreading.evaluation.reductions import collect_bound_names
from chalknet.verification.proofreading.network.calls import ACTIVATION_LETTERS

_FUNCTION_NAMES = {
    *functions.ELEMENTWISE_FUNCTIONS,
    *functions.VECTOR_FUNCTIONS,
    *functions.ARRAY_FUNCTIONS,
}
_CONSTANT_NAMES = {"e", "π", "′", "T", "⊤", "…"}


def _collect_normalized_names(node: Formula) -> set[str]:
    return set(map(functions.normalize_function_name, syntax.collect_names(node)))


def is_numeric(side: Formula) -> bool:
    """Whether `side` has only numbers and functions of them."""
    calls = (
        head.name
        for node in syntax.walk_formula(side)
        if isinstance(node, nodes.Product)
        for head in map(syntax.split_scripts, node.items[:-1])
    )
    known = _FUNCTION_NAMES | _CONSTANT_NAMES | set(ACTIVATION_LETTERS).intersection(calls)
    has_number = any(isinstance(node, nodes.Number) for node in syntax.walk_formula(side))
    is_symbol = syntax.split_scripts(side).name not in ("", "e", "π")
    return has_number and not is_symbol and _collect_normalized_names(side) <= known


@dataclass(frozen=True)
class Link:
    left: Formula
    right: Formula
    relation: str

    @cached_property
    def nodes(self) -> list[Formula]:
        return [*syntax.walk_formula(self.left), *syntax.walk_formula(self.right)]

    @cached_property
    def names(self) -> set[str]:
        return {node.name for node in self.nodes if isinstance(node, nodes.Symbol)}

    @cached_property
    def numeric_side_count(self) -> int:
        return is_numeric(self.left) + is_numeric(self.right)

    @cached_property
    def subscript_names(self) -> set[str]:
        scripts = (node.subscript for node in self.nodes if isinstance(node, nodes.Scripted))
        parts = (part for script in scripts for part in syntax.walk_formula(script))
        return set(filter(None, map(syntax.get_index_name, parts)))

    @cached_property
    def subscripted_names(self) -> set[str]:
        """The letters that are vectors if they are free: x in xᵢ, and in softmax(x)."""
        heads = (syntax.split_scripts(n) for n in self.nodes if isinstance(n, nodes.Scripted))
        names = {head.name for head in heads if head.subscripts}
        normalized = set(map(functions.normalize_function_name, self.names))
        return self.names if normalized.intersection(functions.VECTOR_FUNCTIONS) else names

    @property
    def has_dots(self) -> bool:
        return not self.names.isdisjoint("…⋮")

    @cached_property
    def summed_names(self) -> set[str]:
        return collect_bound_names(self.left) | collect_bound_names(self.right)

    @cached_property
    def is_update(self) -> bool:
        """Whether the left side is a symbol's new value, and the right side has its old one."""
        if not syntax.split_scripts(self.left).name:
            return False
        return self.relation == "←" or self.left in syntax.walk_operands(self.right)

    @property
    def is_accumulation(self) -> bool:
        terms = self.right.terms if isinstance(self.right, nodes.Sum) else ()
        return self.relation == "←" or self.left in terms

    @cached_property
    def has_layer_marks(self) -> bool:
        superscripts = [n.superscript for n in self.nodes if isinstance(n, nodes.Scripted)]
        return any(isinstance(item, nodes.Bracketed) for item in superscripts) or "l" in self.names

    @cached_property
    def is_function_identity(self) -> bool:
        """Whether it equates named functions of one variable, as σ′(x) = σ(x)(1 − σ(x)) does."""
        ignored = (
            _FUNCTION_NAMES | _CONSTANT_NAMES | self.subscript_names | {"∂", "d", "∑", "δ", "1"}
        )
        left, right = map(_collect_normalized_names, (self.left, self.right))
        has_function = bool(left & _FUNCTION_NAMES)
        return has_function and len(left - ignored) == 1 and right - ignored <= left
