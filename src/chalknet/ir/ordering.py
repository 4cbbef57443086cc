"""Textbook order for terms and factors, where SymPy would sort them by name."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum, auto
from functools import lru_cache, partial

from sympy import Add, Expr, Mul, Pow, S, Symbol

from chalknet.ir.array_nodes import CausalMaskMatrix
from chalknet.ir.axes import AxisLength
from chalknet.ir.functions import Call
from chalknet.ir.matrices import Broadcast, MatMul, ReduceSum, Slice
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.selection import CausalMask
from chalknet.ir.sums import IndexSum, KroneckerDelta, UnrolledSum
from chalknet.ir.tensors import Entry, Tensor, TensorKind


class _TermRank(IntEnum):
    """The position of a term in a sum."""

    LEADING_BIAS = auto()
    CONSTANT = auto()
    CELL_STATE = auto()
    DEFAULT = auto()
    RECURRENT = auto()
    ADDITIVE = auto()
    GATED_RECURRENT = auto()
    RECURRENT_BIAS = auto()
    PENALTY = auto()


class _FactorRank(IntEnum):
    """The position of a factor in a product."""

    NUMBER = auto()
    HYPERPARAMETER = auto()
    SELECTOR = auto()
    WEIGHT = auto()
    GRADIENT = auto()
    DEFAULT = auto()
    #: After the other factors, which an operator such as ∇² would seem to apply to.
    INPUT_DERIVATIVE = auto()
    TRAILING_WEIGHT = auto()


_TERM_RANKS = {
    **dict.fromkeys((Role.BIAS, Role.OFFSET, Role.EMBEDDING, Role.SHIFT), _TermRank.ADDITIVE),
    Role.RECURRENT_BIAS: _TermRank.RECURRENT_BIAS,
}
_WEIGHT_ROLES = (Role.WEIGHT, Role.RECURRENT_WEIGHT)
_FACTOR_RANKS = {
    **dict.fromkeys(
        (Role.LEARNING_RATE, Role.WEIGHT_DECAY, Role.LAYER_SIZE), _FactorRank.HYPERPARAMETER
    ),
    Role.JACOBIAN: _FactorRank.SELECTOR,
    **dict.fromkeys((Role.TANGENT, Role.LAPLACIAN), _FactorRank.INPUT_DERIVATIVE),
    **dict.fromkeys(
        (*_WEIGHT_ROLES, Role.SCALE, Role.GAIN, Role.QUERY, Role.ATTENTION_WEIGHT),
        _FactorRank.WEIGHT,
    ),
    **dict.fromkeys((Role.GRADIENT, Role.TARGET), _FactorRank.GRADIENT),
}
#: The parts that name the candidate state of an LSTM and of a GRU.
_CANDIDATE_PARTS = ("c", "h")
#: Above any layer number, so that derivatives follow the other factors of their rank.
_DERIVATIVE_OFFSET = 10**6


def strip_minus_sign(term: Expr) -> Expr | None:
    """Return what follows the minus sign of a negative term, or None for any other term."""
    if term.is_Number:
        return -term if term < 0 else None
    if isinstance(term, Mul) and term.args[0].is_Number and term.args[0] < 0:
        coefficient = () if term.args[0] is S.NegativeOne else (-term.args[0],)
        return Mul._from_args(coefficient + term.args[1:], True)
    return None


@lru_cache(maxsize=1 << 12)
def order_terms(expression: Expr, bias_first: bool = False) -> Sequence[Expr]:
    """Return a constant, the weighted terms, then the bias. A positive term leads if one can."""
    if isinstance(expression, UnrolledSum):
        return list(expression.args)
    ranks = {term: _rank_term(term, bias_first) for term in Add.make_args(expression)}
    terms = sorted(
        Add.make_args(expression),
        key=lambda term: (ranks[term], _measure_complexity(term), _get_depth(term)),
    )
    positive_terms = (term for term in terms if strip_minus_sign(term) is None)
    first = next((term for term in positive_terms if ranks[term] != _TermRank.PENALTY), terms[0])
    ordered: list[Expr] = []
    for term in (first, *(term for term in terms if term is not first)):
        ordered += term.args if isinstance(term, UnrolledSum) else [term]
    return ordered


def _rank_term(term: Expr, bias_first: bool) -> _TermRank:
    operand = term
    while isinstance(operand, Broadcast):
        operand = operand.args[0]
    if isinstance(operand, Entry | Slice) and operand.tensor.role in _TERM_RANKS:
        if bias_first and operand.tensor.role is Role.BIAS:
            return _TermRank.LEADING_BIAS
        return _TERM_RANKS[operand.tensor.role]
    if isinstance(operand, Entry | Slice) and _is_typed_bias(operand.tensor):
        return _TermRank.ADDITIVE
    if term.is_number:  # 1 − a, but variance + ε.
        return _TermRank.ADDITIVE if 0 < term.doit() < 0.5 else _TermRank.CONSTANT
    if isinstance(term, CausalMask | CausalMaskMatrix):
        return _TermRank.ADDITIVE

    entries = find_nodes(term, Entry)
    roles = {entry.tensor.role for entry in entries}
    if Role.RECURRENT_TERM in roles:
        return _TermRank.GATED_RECURRENT
    if Role.GRADIENT in roles:
        is_recurrent = any(subscript.is_Add for entry in entries for subscript in entry.subscripts)
    else:
        is_recurrent = {Role.GATE, Role.HIDDEN_STATE} <= roles
    if is_recurrent or Role.RECURRENT_WEIGHT in roles:
        return _TermRank.RECURRENT
    if Role.WEIGHT_DECAY in roles:
        return _TermRank.PENALTY
    if Role.CELL_STATE in roles and Role.GRADIENT not in roles:
        return _TermRank.CELL_STATE
    return _TermRank.DEFAULT


def _is_typed_bias(tensor: Tensor) -> bool:
    """Whether `tensor` is a vector or a number that typed equations declare, such as b or ε."""
    is_declared = tensor.kind in (TensorKind.PARAMETER, TensorKind.CONSTANT)
    return tensor.is_typed and is_declared and len(tensor.axes) <= 1


def _get_depth(term: Expr) -> int:
    """Return the layer number of a plain tensor, so that a residual sum prints as x + f(x)."""
    if not isinstance(term, Entry | Slice) or not isinstance(term.tensor.layer, int):
        return 0
    is_sublayer_output = term.tensor.role is Role.ACTIVATION and term.tensor.part
    return term.tensor.layer + 1 if is_sublayer_output else term.tensor.layer


@lru_cache(maxsize=1 << 12)
def order_factors(
    expression: Expr, weights_first: bool = True
) -> tuple[Sequence[Expr], Sequence[Expr]]:
    """Return the numerator's and the denominator's factors: numbers, weights, gradients, others."""
    numerator: list[Expr] = []
    denominator: list[Expr] = []
    for factor in Mul.make_args(expression):
        if factor.is_Rational:
            if factor.p != 1:
                numerator.append(S(factor.p))
            if factor.q != 1:
                denominator.append(S(factor.q))
        elif isinstance(factor, Pow) and factor.exp is S.NegativeOne:
            denominator.append(factor.base)
        elif isinstance(factor, Pow) and factor.exp.is_Number and factor.exp < 0:
            denominator.append(Pow(factor.base, -factor.exp, evaluate=False))
        else:
            numerator.append(factor)
    rank_factor = partial(_rank_factor, weights_first=weights_first)
    return sorted(numerator, key=rank_factor), sorted(denominator, key=rank_factor)


def _rank_factor(factor: Expr, weights_first: bool) -> tuple[_FactorRank, int]:
    """Return the rank, and the position among the factors of that rank."""
    if isinstance(factor, Entry | Slice) and factor.tensor.is_stepwise and not factor.tensor.base:
        is_gate = factor.tensor.role is Role.GATE and factor.tensor.part not in _CANDIDATE_PARTS
        return _FactorRank.GRADIENT, 2 if is_gate else 5
    if isinstance(factor, Entry):
        tensor = factor.tensor
        role = tensor.base.role if tensor.base and tensor.role is Role.AUGMENTED else tensor.role
        if role in _WEIGHT_ROLES and not weights_first:
            return _FactorRank.TRAILING_WEIGHT, 0
        return _FACTOR_RANKS.get(role, _FactorRank.DEFAULT), 0
    if factor.is_number or (isinstance(factor, Symbol) and factor.is_integer):
        return _FactorRank.NUMBER, 0 if factor.is_Number else 1
    if isinstance(factor, Pow) and isinstance(factor.base, AxisLength):
        return _FactorRank.NUMBER, 1
    if isinstance(factor, KroneckerDelta):
        return _FactorRank.SELECTOR, 0
    entries = find_nodes(factor, Entry)
    if isinstance(factor, Call) and factor.function.antiderivative:
        # Derivatives are in the order of the chain rule: the last layer's first.
        layers = (entry.tensor.layer for entry in entries if isinstance(entry.tensor.layer, int))
        return _FactorRank.GRADIENT, _DERIVATIVE_OFFSET - next(layers, 0)
    ranks = (_rank_factor(entry, weights_first)[0] for entry in entries)
    rank = min((r for r in ranks if r > _FactorRank.HYPERPARAMETER), default=_FactorRank.DEFAULT)
    return rank, _measure_complexity(factor)


def _measure_complexity(expression: Expr) -> int:
    """Count the nodes, with an entry as one and a reduction as two, so simple terms come first."""
    if isinstance(expression, Entry | Slice):
        return 1
    weight = 2 if isinstance(expression, IndexSum | MatMul | ReduceSum) else 1
    return weight + sum(_measure_complexity(part) for part in expression.args if not part.is_Number)
