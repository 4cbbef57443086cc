"""Named rewrites that turn the gradients of typed equations into a textbook's forms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations, permutations

from sympy import Add, Expr, Max, Mul, Piecewise, S
from sympy.core.relational import Relational

from chalknet.ir.axes import Axis, Index
from chalknet.ir.contractions import Contraction
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call
from chalknet.ir.nodes import ExpressionNode, find_nodes, rewrite_bottom_up
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum, substitute_indices
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.training.losses import is_typed_loss
from chalknet.passes.differentiation.result_reuse import recognize_softmax, reuse_typed_results
from chalknet.passes.matrix_forms.typed_vectorization import is_indicator
from chalknet.passes.rewrites import factor_common_terms, normalize_sums

#: Two terms are compared under each renaming of their summed indices.
_MAX_RENAMED_INDICES = 3


class TypedGradientRewriter:
    """Rewrites the gradients of the tensors that the typed ones of `forward` read or define."""

    def __init__(self, forward: Equations) -> None:
        self._typed = tuple(filter(_is_typed_definition, forward))
        self._named = tuple(
            Equation(target, recognize_softmax(value))
            for target, value in self._typed
            if target.tensor.role is not Role.LOSS
        )
        #: For each tensor, the indices of its definition, or else of its first plain read.
        self._typed_indices: dict[Tensor, tuple[Index, ...]] = {}
        reads = (entry for _, value in self._typed for entry in find_nodes(value, Entry))
        for entry in (*(equation.target for equation in self._typed), *reads):
            indices = tuple(dict.fromkeys(s for s in entry.subscripts if isinstance(s, Index)))
            if indices == entry.subscripts:
                self._typed_indices.setdefault(entry.tensor, indices)
        self._variables = {t for e in self._typed for t in (e.tensor, *e.operands)}
        #: The typed index names along each axis.
        self._letters: dict[Axis, list[str]] = {}
        for index in (i for e in self._typed for side in e for i in find_nodes(side, Index)):
            self._letters.setdefault(index.axis, []).append(index.name)

    @property
    def activations(self) -> set[Tensor]:
        """The intermediates that apply an activation, whose gradients merge into the next δ."""
        return {equation.tensor for equation in self._named if isinstance(equation.value, Call)}

    def rewrite_gradient(self, equation: Equation) -> Equation:
        if equation.tensor.root not in self._variables:
            return equation
        value = reuse_typed_results(recognize_softmax(normalize_sums(equation.value)), self._named)
        value = extract_coefficients(use_indicators(value))
        value = factor_cotangents(symmetrize_terms(normalize_sums(value)))
        return Equation(equation.target, value)

    def restore_index_letters(self, equation: Equation) -> Equation:
        """The gradient of W[j, i] is dW[j, i]. The equations of a loop keep their step index."""
        indices = self._typed_indices.get(equation.tensor.root, ())
        is_built_in = not any(t.is_typed for t in (equation.tensor, *equation.operands))
        if is_built_in or equation.tensor.role is not Role.GRADIENT or not indices:
            return equation
        if len(indices) != len(equation.indices) or equation.indices != equation.target.subscripts:
            return equation
        renaming = {
            old: Index(new.name, old.axis)
            for old, new in zip(equation.indices, indices, strict=True)
            if old.axis.kind != "step" or not equation.tensor.is_stepwise
        }
        if len({renaming.get(index, index).name for index in equation.indices}) < len(indices):
            return equation
        target, value = (substitute_indices(side, renaming) for side in equation)
        return Equation(target, _rename_sums(value, target.subscripts, self._letters))


def _is_typed_definition(equation: Equation) -> bool:
    is_loss = equation.tensor.role is Role.LOSS
    return is_typed_loss(equation) if is_loss else equation.tensor.is_typed


def _rename_sums(node: Expr, scope: Sequence[Index], letters: Mapping[Axis, list[str]]) -> Expr:
    """Give each summed index the first of its axis's `letters` that no index in `scope` has."""
    if not node.has(IndexSum):
        return node
    if isinstance(node, IndexSum):
        taken = {index.name for index in scope}
        choices = (*letters.get(node.index.axis, ()), node.index.name)
        name = next((choice for choice in choices if choice not in taken), node.index.name)
        index = Index(name, node.index.axis)
        node = IndexSum(substitute_indices(node.body, {node.index: index}), index)
    scope = (*scope, *node.bound_indices) if isinstance(node, ExpressionNode) else scope
    return node.func(*(_rename_sums(argument, scope, letters) for argument in node.args))


def use_indicators(expression: Expr) -> Expr:
    """(c if u > 0 else 0) becomes c [u > 0], and max(0, u) [u > 0] becomes max(0, u)."""

    def rewrite_node(node: Expr) -> Expr | None:
        if isinstance(node, Piecewise) and len(node.args) == 2 and not is_indicator(node):
            (value, condition), (otherwise, _) = node.args
            # A case that may be undefined must stay under its condition.
            is_finite = all(isinstance(f, Entry) or f.is_number for f in Mul.make_args(value))
            if otherwise == 0 and is_finite:
                return value * Piecewise((1, condition), (0, True))
        if isinstance(node, Mul):
            return Mul(*(factor for factor in node.args if not _is_implied(factor, node.args)))
        return None

    return rewrite_bottom_up(expression, rewrite_node)


def _is_implied(factor: Expr, factors: Sequence[Expr]) -> bool:
    """Whether `factor` is [u > 0], and one of `factors` is a positive power of max(0, u)."""
    condition = factor.args[0].cond if is_indicator(factor) else None
    if not isinstance(condition, Relational) or condition.rel_op in ("==", "!="):
        return False
    powers = (other.as_base_exp() for other in factors)
    maxima = (base for base, exponent in powers if isinstance(base, Max) and exponent.is_positive)
    return any(set(base.args) == {S.Zero, condition.gts - condition.lts} for base in maxima)


def extract_coefficients(expression: Expr) -> Expr:
    """δ (2 x − 2 c), which SymPy has distributed, becomes 2 δ (x − c)."""

    def extract_coefficient(node: Expr) -> Expr | None:
        if isinstance(node, IndexSum) and node.body.is_Add:
            common, body = _split_common_coefficient(node.body)
            return common * IndexSum(body, node.index)
        if isinstance(node, Mul):
            return Mul(
                *(part for factor in node.args for part in _split_common_coefficient(factor))
            )
        return None

    return rewrite_bottom_up(expression, extract_coefficient)


def _split_common_coefficient(node: Expr) -> tuple[Expr, Expr]:
    magnitudes = {abs(term.as_coeff_Mul()[0]) for term in Add.make_args(node)}
    common = magnitudes.pop() if node.is_Add and len(magnitudes) == 1 else S.One
    return common, node / common


def factor_cotangents(expression: Expr) -> Expr:
    """δ u − δ v becomes δ (u − v), for each gradient δ that several terms have."""
    groups: dict[Expr, list[Expr]] = {}
    for term in Add.make_args(expression):
        factors = Mul.make_args(term)
        gradient = next((f for f in factors if isinstance(f, Entry) and f.tensor.base), term)
        groups.setdefault(gradient, []).append(term)
    return Add(*(factor_common_terms(Add(*terms)) for terms in groups.values()))


def symmetrize_terms(expression: Expr) -> Expr:
    """Σ_k W[j, k] x[k] + Σ_k W[k, j] x[k] becomes Σ_k (W[j, k] + W[k, j]) x[k]."""
    for first, second in combinations(Add.make_args(expression), 2):
        merged = _merge_terms(*map(Contraction.from_expression, (first, second)))
        if merged is not None:
            return symmetrize_terms(expression - first - second + merged)
    return expression


def _merge_terms(first: Contraction, second: Contraction) -> Expr | None:
    """Return the sum as one contraction, if the two differ only in one tensor's index order."""
    if not 0 < len(first.summed) == len(second.summed) <= _MAX_RENAMED_INDICES:
        return None
    for summed in permutations(first.summed):
        renaming = dict(zip(second.summed, summed, strict=True))
        if any(old.axis != new.axis for old, new in renaming.items()):
            continue
        product = Mul(*first.factors)
        quotient = substitute_indices(Mul(*second.factors), renaming) / product
        added, removed = quotient.as_numer_denom()
        if isinstance(added, Entry) and isinstance(removed, Entry):
            is_permuted = set(added.subscripts) == set(removed.subscripts)
            if added.tensor == removed.tensor and is_permuted and removed in first.factors:
                return Contraction(
                    (product / removed, removed + added), first.summed
                ).to_expression()
    return None
