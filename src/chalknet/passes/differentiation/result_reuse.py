"""Reuse of typed forward results in gradients: after r = √u, the factor 1 / √u becomes 1 / r."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations

from sympy import Expr, Mul, S, exp

from chalknet.ir.axes import Index
from chalknet.ir.contractions import Contraction
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.nodes import ExpressionNode, find_nodes, remove_factors, rewrite_bottom_up
from chalknet.ir.sums import IndexSum, substitute_indices
from chalknet.ir.tensors import Entry
from chalknet.model.activations import softmax
from chalknet.passes.rewrites import normalize_sums

#: The number of ways to bind a definition's indices is factorial in this.
_MAX_BOUND_INDICES = 5


def reuse_typed_results(expression: Expr, definitions: Equations) -> Expr:
    """Replace each value that one of `definitions` has computed, or a power of it, by its entry."""
    tensors = {entry.tensor for entry in find_nodes(expression, Entry)}
    for definition in definitions:
        (target, value), operands = definition, definition.operands
        if not operands or not tensors.issuperset(operands):
            continue
        if value.free_symbols.issuperset(definition.indices) and not _is_copy(value):
            expression = _reuse_result(expression, Equation(target, normalize_sums(value)))
            tensors.add(definition.tensor)
    return expression


def _is_copy(value: Expr) -> bool:
    return isinstance(value.as_coeff_Mul()[1], Entry)


def _reuse_result(node: Expr, definition: Equation) -> Expr:
    """Outer nodes come first, so that the largest match is found."""
    if isinstance(node, Entry) or not all(node.has(t.payload) for t in definition.operands):
        return node
    if isinstance(node, Expr):
        for target, value in _list_instances(definition, node):
            if (replaced := _replace_instance(node, target, value)) is not None:
                return _reuse_result(replaced, definition)  # Other factors may match too.
    return node.func(*(_reuse_result(argument, definition) for argument in node.args))


def _list_instances(definition: Equation, node: Expr) -> Iterator[Equation]:
    """Yield `definition` at each choice of the indices that are free in `node`."""
    free = [index for index in find_nodes(node, Index) if index in node.free_symbols]
    if len(free) > _MAX_BOUND_INDICES:
        return
    for chosen in permutations(free, len(definition.indices)):
        bindings = dict(zip(definition.indices, chosen, strict=True))
        if all(old.axis == new.axis for old, new in bindings.items()):
            yield Equation(*(substitute_indices(side, bindings) for side in definition))


def _replace_instance(node: Expr, target: Expr, value: Expr) -> Expr | None:
    """Return `node` in terms of `target`, if it is a product that has all factors of `value`."""
    if rename_bound_indices(node) == rename_bound_indices(value):
        return target
    coefficient, product = value.as_coeff_Mul()
    factors = dict(map(_split_power, Mul.make_args(node)))
    bases = {rename_bound_indices(base): base for base in factors}
    required = [_split_power(factor) for factor in Mul.make_args(product)]
    ratios = []
    for base, exponent in required:
        if (own_base := bases.get(rename_bound_indices(base))) is None:
            return None
        ratios.append(factors.pop(own_base, S.Zero) / exponent)
    # A product is replaced only as a whole, since a factor's reciprocal may be undefined.
    power = ratios[0]
    if not power.is_Integer or set(ratios) != {power} or (len(ratios) > 1 and power < 1):
        return None
    rest = Mul(*(base**exponent for base, exponent in factors.items()))
    return rest * (target / coefficient) ** power if power else None


def _split_power(factor: Expr) -> tuple[Expr, Expr]:
    return (factor.base, factor.exp) if factor.is_Pow and factor.exp.is_Number else (factor, S.One)


def rename_bound_indices(node: Expr, depth: int = 0) -> Expr:
    """Name each bound index by its depth, so that equal sums are equal expressions."""
    if isinstance(node, Entry) or not node.args:
        return node
    arguments = node.args
    bound = node.bound_indices if isinstance(node, ExpressionNode) else ()
    if bound:
        names = {index: Index(f"bound{depth + n}", index.axis) for n, index in enumerate(bound)}
        scope_end = arguments.index(bound[-1]) + 1
        scoped = (substitute_indices(argument, names) for argument in arguments[:scope_end])
        arguments = (*scoped, *arguments[scope_end:])
    return node.func(*(rename_bound_indices(part, depth + len(bound)) for part in arguments))


def recognize_softmax(expression: Expr) -> Expr:
    """exp(u[i]) / Σ_k exp(u[k]), the derivative of a logsumexp, becomes softmax(u)[i]."""

    def replace_quotients(node: Expr) -> Expr | None:
        if not isinstance(node, Mul) or not node.has(exp):
            return None
        # The exponential may be inside a sum that its denominator has been moved out of.
        contraction = Contraction.from_expression(node)
        product = original = Mul(*contraction.factors)
        for numerator in (factor for factor in contraction.factors if isinstance(factor, exp)):
            powers = (factor.as_base_exp() for factor in Mul.make_args(product))
            for total in (base for base, exponent in powers if exponent.is_negative):
                if (index := _find_normalized_index(numerator, total)) is not None:
                    others = remove_factors(product, [numerator])
                    product = others * total * softmax()(numerator.exp, along=index)
                    break
        if product == original:
            return None
        return contraction._replace(factors=Mul.make_args(product)).to_expression()

    return rewrite_bottom_up(expression, replace_quotients)


def _find_normalized_index(term: Expr, total: Expr) -> Index | None:
    """Return the index of `term` along which `total` is the sum of all such terms."""
    if not isinstance(total, IndexSum):
        return None
    for index in term.free_symbols - total.free_symbols:
        if isinstance(index, Index) and index.axis == total.index.axis:
            summand = substitute_indices(total.body, {total.index: index})
            if rename_bound_indices(summand) == rename_bound_indices(term):
                return index
    return None
