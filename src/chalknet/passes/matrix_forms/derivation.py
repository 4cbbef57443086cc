"""The steps from a typed index equation to its matrix form, or else its `einsum` calls."""

from __future__ import annotations

from enum import StrEnum
from string import ascii_lowercase
from typing import NamedTuple

from sympy import Expr, Mul

from chalknet.ir.axes import Index
from chalknet.ir.contractions import Contraction
from chalknet.ir.equations import Equation
from chalknet.ir.layout import Layout
from chalknet.ir.matrices import (
    AxisCall,
    Broadcast,
    MatMul,
    NormPower,
    OuterProduct,
    Slice,
    TraceProduct,
    Transpose,
    get_axes,
)
from chalknet.ir.nodes import Payload, find_nodes, rewrite_bottom_up, walk_preorder
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Entry
from chalknet.passes.matrix_forms.forms import vectorize_dot_products, vectorize_for_display


class Rule(StrEnum):
    """What justifies a step, the most specific first. The value is the stem of a wording key."""

    #: Σ_u Σ_j A[v, u] x[u, j] w[j] = Σ_u A[v, u] Σ_j x[u, j] w[j]
    REORDER_SUMS = "reorder_sums"
    #: Σ_j A[i, j] B[j, k] = (A B)[i, k]
    MATRIX_PRODUCT = "matrix_product"
    #: Σ_j A[i, j] x[j] = (A x)[i]
    MATRIX_VECTOR = "matrix_vector"
    #: u[i] v[j] = (u vᵀ)[i, j]
    OUTER_PRODUCT = "outer_product"
    #: Σ_j u[j]² = ‖u‖²
    NORM = "norm"
    #: Σ_i Σ_j A[i, j] B[i, j] = tr(Aᵀ B)
    TRACE = "trace"
    #: Σ_j u[j] v[j] = uᵀ v
    DOT_PRODUCT = "dot_product"
    #: v[i] A[i, j] = (diag(v) A)[i, j]
    DIAGONAL = "diagonal"
    #: A sum of vectors or matrices keeps its sum sign.
    REDUCTION = "reduction"
    SOFTMAX = "softmax"
    #: A[j, i] = Aᵀ[i, j]
    TRANSPOSE = "transpose"
    #: A vector is added to, or scales, every row or example.
    BROADCAST = "broadcast"
    #: A[i, j] for all j is the vector A_i.
    ROW = "row"
    #: u[i] v[i] = (u ⊙ v)[i], and a function acts on each entry.
    ELEMENTWISE = "elementwise"


class FormStep(NamedTuple):
    rule: Rule
    equation: Equation
    #: The other rules that the step uses for the first time.
    other_rules: tuple[Rule, ...] = ()


class EinsumCall(NamedTuple):
    """`node` is einsum(pattern, *operands), where each operand is read at its pattern's letters."""

    pattern: str
    operands: tuple[Expr, ...]
    node: IndexSum


def derive_form_steps(equation: Equation, layout: Layout) -> tuple[FormStep, ...]:
    """Return the steps that end in the printed matrix form, or none if that is `equation`."""
    matrix_form = vectorize_for_display(equation, layout)
    if matrix_form == equation:
        return ()
    steps = []
    if (factored := _factor_sums(equation)) != equation:
        steps.append(FormStep(Rule.REORDER_SUMS, factored))
    used: set[Rule] = set()
    dot_products = vectorize_dot_products(equation, layout)
    # A sum that the matrix form keeps, as in Σ_k g_k E_k, doesn't become a dot product first.
    is_detour = len(find_nodes(dot_products.value, IndexSum)) < len(
        find_nodes(matrix_form.value, IndexSum)
    )
    for form in dict.fromkeys((matrix_form,) if is_detour else (dot_products, matrix_form)):
        if form != equation:
            rules = _find_rules(form.value)
            new_rules = [rule for rule in Rule if rule in rules - used] or [Rule.ELEMENTWISE]
            if form != matrix_form:
                new_rules.sort(key=lambda rule: rule is not Rule.DOT_PRODUCT)
            steps.append(FormStep(new_rules[0], form, tuple(new_rules[1:])))
            used |= rules
    return tuple(steps)


def _factor_sums(equation: Equation) -> Equation:
    """Move each factor out of the inner sums that it doesn't depend on."""

    def factor_sum(node: Expr) -> Expr | None:
        if isinstance(node, IndexSum) and isinstance(node.body, IndexSum):
            return Contraction.from_expression(node).to_expression()
        return None

    return equation._replace(value=rewrite_bottom_up(equation.value, factor_sum))


def _find_rules(array: Expr) -> set[Rule]:
    return set(filter(None, map(_get_rule, walk_preorder(array))))


def _get_rule(node: Expr) -> Rule | None:
    match node:
        case MatMul():
            return (Rule.DOT_PRODUCT, Rule.MATRIX_VECTOR, Rule.MATRIX_PRODUCT)[len(node.axes)]
        case OuterProduct():
            return Rule.OUTER_PRODUCT
        case TraceProduct():
            return Rule.TRACE
        case NormPower():
            return Rule.NORM
        case AxisCall():
            return Rule.SOFTMAX
        case Transpose():
            return Rule.TRANSPOSE
        case IndexSum() if get_axes(node):
            return Rule.REDUCTION
        case Slice() if not all(isinstance(s, Payload) for s in node.entry.subscripts):
            return Rule.ROW
        case Mul():
            scales = (factor for factor in node.args if isinstance(factor, Broadcast))
            if any(scale.args[2].value.kind != "example" for scale in scales):
                return Rule.DIAGONAL
            return Rule.ELEMENTWISE if sum(map(bool, map(get_axes, node.args))) > 1 else None
        case Broadcast() if isinstance(node.args[0], Slice):
            return Rule.BROADCAST
    return None


def get_einsum_calls(equation: Equation) -> list[EinsumCall]:
    """Return a call for each outermost sum of an index equation that multiplies plain entries."""
    calls = []
    pending = [equation.value]
    while pending:
        node = pending.pop()
        if isinstance(node, IndexSum) and (call := _build_einsum_call(node, equation.indices)):
            calls.append(call)
        else:
            pending += reversed(node.args)
    return calls


def _build_einsum_call(node: IndexSum, target_indices: tuple[Index, ...]) -> EinsumCall | None:
    factors = Contraction.from_expression(node).factors
    if not all(isinstance(factor, Entry) for factor in factors):
        return None
    subscripts = [subscript for factor in factors for subscript in factor.subscripts]
    if not all(isinstance(subscript, Index) for subscript in subscripts):
        return None
    indices = dict.fromkeys((*target_indices, *find_nodes(node, Index), *subscripts))
    letters: dict[Index, str] = {}
    for index in indices:
        choices = index.name[0] + "kpq" + ascii_lowercase
        letters[index] = next(letter for letter in choices if letter not in letters.values())
    inputs = ("".join(letters[index] for index in factor.subscripts) for factor in factors)
    output = "".join(letters[index] for index in indices if index in node.free_symbols)
    return EinsumCall(f"{','.join(inputs)}->{output}", factors, node)
