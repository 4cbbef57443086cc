"""Scalar expressions in a network with typed equations, which print as they were typed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import sympy
from sympy import Expr
from sympy.core.function import Application as SympyApplication
from sympy.core.relational import Relational

from chalknet.ir.functions import Application, Call, VectorCall
from chalknet.ir.matrices import Slice
from chalknet.ir.nodes import find_nodes
from chalknet.ir.ordering import order_factors
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum, UnrolledSum
from chalknet.ir.tensors import Entry
from chalknet.ir.typed_order import TypedOrder
from chalknet.model.typed_order import get_typed_order
from chalknet.passes.matrix_forms.typed_vectorization import is_indicator
from chalknet.typesetting.layout.boxes import (
    Delimiter,
    OperatorName,
    Scripts,
    build_row,
    flatten_rows,
)
from chalknet.typesetting.layout.metrics import enclose_in_sized_delimiters
from chalknet.typesetting.writers.scalar_writer import (
    POWER_BINDING,
    PREFIX_BINDING,
    BoxFragment,
    ScalarWriter,
)
from chalknet.typesetting.writers.typed_notation import (
    isolate_constant,
    restore_minima,
    restore_root_divisor,
    split_log_sum_exp,
)


@dataclass
class TypedWriter(ScalarWriter):
    """In a network without typed equations, it prints exactly what `ScalarWriter` does."""

    @cached_property
    def typed_order(self) -> TypedOrder | None:
        return get_typed_order(self.symbols.model)

    def typeset_fragment(self, node: Expr) -> BoxFragment:
        if not self.typed_order or isinstance(node, Entry) or not node.has(Entry):
            return super().typeset_fragment(node)
        names = self.typed_order.function_names
        node = restore_minima(node) if "min" in names else node
        return self._typeset_typed_notation(node, names) or super().typeset_fragment(node)

    def _typeset_typed_notation(self, node: Expr, names: frozenset[str]) -> BoxFragment | None:
        """Typeset what typed equations write differently from an activation's formula."""
        match node:
            case sympy.exp():
                return self.typeset_call(OperatorName("exp"), node.exp)
            case sympy.log() if "logsumexp" in names and (split := split_log_sum_exp(node)):
                name = Scripts(OperatorName("logsumexp"), self.typeset_list(split[1]))
                return self.typeset_call(name, split[0])
            case VectorCall() if (
                not isinstance(node.argument, Entry) and node.output_index.is_Symbol
            ):
                function = self.symbols.format_function(node.function, self.typeset_expression)
                name = Scripts(function, self.typeset_expression(node.output_index))
                return self.typeset_call(name, node.argument_at_output)
            case sympy.Piecewise() if is_indicator(node):
                condition = self.typeset_expression(node.args[0].cond)
                return BoxFragment(enclose_in_sized_delimiters(condition, "[]"))
            case sympy.Piecewise():
                return self._typeset_sympy_node(node)._replace(precedence=PREFIX_BINDING)
            case Relational():
                return self._typeset_sympy_node(isolate_constant(node))
            case sympy.Add() if self.typed_order and self.typed_order.scaled_sums:
                if (factored := self.typed_order.restore_scaled_sum(node)) is not node:
                    return super().typeset_fragment(factored)
            case sympy.Mul() if (restored := restore_root_divisor(node)) is not node:
                return self._typeset_product(restored)
        return None

    def _order_terms(self, node: Expr) -> Sequence[Expr]:
        terms = super()._order_terms(node)
        if not self.typed_order or not node.is_Add or _has_bias(node):
            return terms
        # `terms` has each unrolled sum spliced in, but a typed term corresponds to the whole sum.
        groups = {t: t.args if isinstance(t, UnrolledSum) else (t,) for t in node.args}
        unspliced = sorted(node.args, key=lambda term: terms.index(groups[term][0]))
        return [part for term in self.typed_order.sort_terms(unspliced) for part in groups[term]]

    def _order_factors(self, node: Expr) -> tuple[Sequence[Expr], Sequence[Expr]]:
        """Return the factors and the divisors as typed, with a derivative last."""
        factors, divisors = super()._order_factors(node)
        if not self.typed_order or _has_weight(factors):
            return factors, divisors
        # As the last factor, a sum needs no brackets.
        operands = sorted([*factors, *divisors], key=lambda factor: isinstance(factor, IndexSum))
        ordered = sorted(self.typed_order.sort_factors(operands), key=_is_derivative)
        if set(factors).isdisjoint(divisors):  # A factor may repeat, as in x₁ W₁₁ x₁.
            return [f for f in ordered if f in factors], [d for d in ordered if d in divisors]
        return sorted(factors, key=ordered.index), sorted(divisors, key=ordered.index)

    def _prefers_decimal(self, node: Expr, coefficient: Expr) -> bool:
        is_typed = self.typed_order is not None and coefficient in self.typed_order.decimals
        return is_typed or super()._prefers_decimal(node, coefficient)

    def _has_leading_divisor(self, node: Expr, divisors: Sequence[Expr]) -> bool:
        """A divisor leads if the numerator would hold a grid, or a gradient's fraction or sum."""
        if super()._has_leading_divisor(node, divisors):
            return True
        entries = find_nodes(node, Entry) if self.typed_order else []
        has_grid = not self.shows_array_names and node.has(Slice)
        if entries and (has_grid or any(entry.tensor.role is Role.JACOBIAN for entry in entries)):
            return True
        if not any(entry.tensor.role is Role.GRADIENT for entry in entries):
            return False
        numerator = sympy.Mul(*order_factors(node)[0])
        has_quotient = any(power.exp.is_negative for power in find_nodes(numerator, sympy.Pow))
        has_fraction = has_quotient or self.symbols.notation.gradients != "d"
        return has_fraction or bool(numerator.has(IndexSum, UnrolledSum))

    def _typeset_script_base(self, node: Expr) -> BoxFragment:
        """A call needs no further brackets: max(0, u)², σ(z)ᵀ."""
        fragment = self.typeset_fragment(node)
        is_call = isinstance(node, Application | SympyApplication)
        if self.typed_order and is_call and fragment.precedence == POWER_BINDING:
            items = flatten_rows(fragment.box)
            if isinstance(items[-1], Delimiter) and not isinstance(node, sympy.log):
                return BoxFragment(build_row(*items))
        return fragment


def _has_bias(node: Expr) -> bool:
    """A dense layer's terms and factors are in the notation's order, even if it is typed."""
    return any(entry.tensor.role is Role.BIAS for entry in find_nodes(node, Entry))


def _has_weight(factors: Sequence[Expr]) -> bool:
    return any(isinstance(f, Entry) and f.tensor.role is Role.WEIGHT for f in factors)


def _is_derivative(node: Expr) -> bool:
    return isinstance(node, Call) and node.function.antiderivative is not None
