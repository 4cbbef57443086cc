"""Closed forms: each layer's equations substituted into the next layer's."""

from __future__ import annotations

from itertools import product

from sympy import Add, Expr

from chalknet import limits
from chalknet.ir.axes import Span, get_full_range
from chalknet.ir.equations import Equation, Equations, eliminate_dead_code
from chalknet.ir.functions import VectorCall
from chalknet.ir.matrices import MatMul
from chalknet.model.model import Model
from chalknet.model.node import Node, count_elements
from chalknet.model.structure import get_merge_kind, is_dense
from chalknet.passes.rewrites import inline_equations
from chalknet.passes.unroll import count_expression_terms, unroll_equation

#: The most layers that the notes nest in one formula.
MAX_NESTED_LAYERS = 4


def build_closed_form(equations: Equations) -> Equation:
    """Return the last equation in terms of the inputs and parameters alone."""
    limits.CLOSED_FORM_LAYERS.enforce(len(equations) // 2)
    return inline_equations(equations, lambda equation: equation.target != equations[-1].target)[0]


def split_by_output(model: Model, equations: Equations) -> list[Equations]:
    """Return, for each output, those of the forward `equations` that it depends on."""
    return [eliminate_dead_code(equations, [output.id]) for output in model.output_tensors]


def has_indexed_closed_form(model: Model) -> bool:
    """A concat reads 0 outside each operand, which substituting an operand's formula would lose."""
    return "concat" not in map(get_merge_kind, model.nodes)


def build_closed_forms(model: Model, equations: Equations) -> Equations:
    """Return each output in terms of the inputs and parameters, if need be unit by unit."""
    if has_indexed_closed_form(model):
        return tuple(map(build_closed_form, split_by_output(model, equations)))
    values: dict[Expr, Expr] = {}
    for equation in equations:
        values |= {target: value.xreplace(values) for target, value in unroll_equation(equation)}
    return tuple(
        Equation(*item) for item in values.items() if item[0].tensor in model.output_tensors
    )


def count_network_terms(model: Model) -> int:
    """Return a bound on the number of terms in the closed forms of all outputs."""
    return sum(
        count_closed_form_terms(equations) * count_elements(equations[-1].tensor)
        for equations in split_by_output(model, model.equations)
    )


def find_collapsible_layers(model: Model) -> tuple[Node, Node] | None:
    """Return a dense layer and one that reads it, preferably with no activation between them."""
    dense_nodes = {node.output: node for node in model.nodes if is_dense(node)}
    pairs = [(dense_nodes[n.input], n) for n in dense_nodes.values() if n.input in dense_nodes]
    return min(pairs, key=lambda pair: pair[0].activation.name != "identity", default=None)


def remove_activation(first: Node, second: Node) -> Equations:
    """Return the equations up to the z of `second`, with no activation in `first`."""
    z, a = first.equations
    return z, a._replace(value=z.target), second.equations[0]


def distribute_matmul(expression: Expr) -> Expr:
    """Multiply out a matrix form: B (A x + a) + b becomes (B A) x + B a + b."""
    if isinstance(expression, Add):
        return Add(*map(distribute_matmul, expression.args))
    if not isinstance(expression, MatMul):
        return expression
    left, right = expression.args
    if isinstance(left, Add) or isinstance(right, Add):
        pairs = product(Add.make_args(left), Add.make_args(right))
        return Add(*(distribute_matmul(MatMul(*pair)) for pair in pairs))
    if isinstance(right, MatMul):
        return MatMul(MatMul(left, right.args[0]), right.args[1])
    if isinstance(left, MatMul):
        return MatMul(left.args[0], MatMul(left.args[1], right))
    return expression


def count_closed_form_terms(equations: Equations, span: Span = get_full_range) -> int:
    """Return the number of terms in the unrolled closed form of one output."""
    term_count = 1
    for equation in equations:
        # A softmax repeats its argument in the numerator.
        numerator_count = int(equation.value.has(VectorCall))
        term_count *= count_expression_terms(equation.value, span) + numerator_count
    return term_count
