"""Terms and factors in the order in which the user typed them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from sympy import Add, Expr, Mul, Piecewise
from sympy.core.function import Application

from chalknet.ir.functions import Call
from chalknet.ir.nodes import walk_preorder
from chalknet.ir.ordering import strip_minus_sign
from chalknet.ir.tensors import Entry

#: Stands for an elementwise function in a signature. No tensor has this id.
CALL_MARKER = "()"

#: The sorted ids of an operand's entries, and a marker for each call. It identifies an operand in
#: every form: with other indices, for a batch, or as an array.
Signature: TypeAlias = tuple[str, ...]
#: Precedes the terms of a typed sum that starts with a minus sign.
LEADING_MINUS: Signature = ("-",)


class ScaledSum(NamedTuple):
    """A typed number times a sum, as in 2 (u + 3), which SymPy distributes."""

    coefficient: Expr
    terms: Sequence[Signature]
    #: The magnitudes of the terms that are numbers.
    constants: frozenset[Expr]


class TypedOrder(NamedTuple):
    """What the texts of typed equations say beyond their SymPy expressions."""

    #: The operands of each sum and of each product in the texts.
    sums: Sequence[Sequence[Signature]]
    products: Sequence[Sequence[Signature]]
    #: The signature of the definition of each tensor that has no name in its text.
    expansions: Mapping[str, Signature]
    function_names: frozenset[str]
    #: The numbers that are typed with a decimal point.
    decimals: frozenset[Expr]
    scaled_sums: Sequence[ScaledSum]

    def restore_scaled_sum(self, total: Expr) -> Expr:
        """x + 2 u + 6 becomes x + 2 (u + 3) if that was typed. Otherwise return `total`."""
        terms = total.args
        signatures = [build_signature(term, self.expansions) for term in terms]
        for coefficient, typed, constants in self.scaled_sums:
            order = _match_operands(typed, signatures)
            if len(order) < len(typed):
                continue
            scale = coefficient if strip_minus_sign(terms[order[0]]) is None else -coefficient
            scaled = [terms[position] / scale for position in order]
            if all(
                abs(term) in constants if term.is_Number else abs(term.as_coeff_Mul()[0]) == 1
                for term in scaled
            ):
                product = Mul(scale, Add(*scaled), evaluate=False)
                others = [term for position, term in enumerate(terms) if position not in order]
                return Add._from_args((*others, product), True)
        return total

    def sort_terms(self, terms: Sequence[Expr]) -> Sequence[Expr]:
        """Return `terms` in the order of a typed sum that has them all, if there is one."""
        signatures = [build_signature(term, self.expansions) for term in terms]
        for normalize in _NORMALIZERS:
            normalized = list(map(normalize, signatures))
            for typed in self.sums:
                order = _match_operands(map(normalize, typed), normalized)
                if len(order) < len(terms):
                    continue
                # A gradient may negate y − a, which then prints as a − y.
                if typed[0] == LEADING_MINUS or strip_minus_sign(terms[order[0]]) is None:
                    return [terms[position] for position in order]
        return terms

    def sort_factors(self, factors: Sequence[Expr]) -> Sequence[Expr]:
        """Order those of `factors` that a typed product has. The others keep their positions."""
        signatures = [build_signature(factor, self.expansions) for factor in factors]
        orders = (
            _match_operands(map(normalize, filter(None, typed)), list(map(normalize, signatures)))
            for normalize in _NORMALIZERS
            for typed in self.products
        )
        order: list[int] = max(orders, key=len, default=[])
        sources = dict(zip(sorted(order), order, strict=True))
        return [factors[sources.get(position, position)] for position in range(len(factors))]


def build_signature(expression: Expr, expansions: Mapping[str, Signature]) -> Signature:
    tokens: list[str] = []
    for node in walk_preorder(expression):
        if isinstance(node, Entry):
            tokens += expansions.get(node.tensor.id, [node.tensor.id])
        elif isinstance(node, Call | Application) and not isinstance(node, Piecewise):
            tokens.append(CALL_MARKER)
    return tuple(sorted(tokens))


def _remove_duplicates(signature: Signature) -> Signature:
    return tuple(dict.fromkeys(signature))


#: Unrolling repeats a tensor, so a second attempt ignores how often each one occurs.
_NORMALIZERS: list[Callable[[Signature], Signature]] = [tuple, _remove_duplicates]


def _match_operands(typed: Iterable[Signature], signatures: Sequence[Signature]) -> list[int]:
    """Return the position in `signatures` of each of `typed` that is there, without repetition."""
    order: list[int] = []
    for signature in typed:
        matches = (n for n, other in enumerate(signatures) if other == signature and n not in order)
        if (position := next(matches, None)) is not None:
            order.append(position)
    return order
