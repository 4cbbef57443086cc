"""The order in which typed equations read their tensors, which SymPy's expressions forget."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from sympy import Rational

from chalknet.ir.equations import Equations
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.ir.typed_order import (
    CALL_MARKER,
    LEADING_MINUS,
    ScaledSum,
    Signature,
    TypedOrder,
    build_signature,
)
from chalknet.model.layers.equations import EquationLayer
from chalknet.model.model import Model
from chalknet.model.training.losses import LOSSES
from chalknet.parsing.equations.name_resolution import ResolvedEquations
from chalknet.parsing.equations.syntax import Source, normalize_name
from chalknet.parsing.numbers import parse_rational

_SUM_OPERATORS = (ast.Add, ast.Sub)
_PRODUCT_OPERATORS = (ast.Mult, ast.Div)


def get_typed_order(model: Model) -> TypedOrder | None:
    """Return the order of `model`'s typed layers and losses, or None if it has none."""
    return model.run_pass(_build_typed_order)


def _build_typed_order(model: Model) -> TypedOrder | None:
    texts = list(_list_typed_texts(model))
    if not texts:
        return None
    chains: dict[tuple[type, ...], list[list[Signature]]] = {}
    function_names, decimals = set(), set()
    scaled_sums: list[ScaledSum] = []
    for text, tensors in texts:
        resolved = ResolvedEquations(Source(text), None, tensors)
        ids = {n: tensors[a.name].id for n, a in resolved.accesses.items() if a.name in tensors}
        for node in (
            n for equation in resolved.definitions.values() for n in ast.walk(equation.value)
        ):
            for operators in (_SUM_OPERATORS, _PRODUCT_OPERATORS):
                if len(operands := _split_operands(node, operators)) > 1:
                    signatures = [_build_typed_signature(operand, ids) for operand in operands]
                    if _starts_with_minus(node):
                        signatures.insert(0, LEADING_MINUS)
                    chains.setdefault(operators, []).append(signatures)
            scaled_sums += _find_scaled_sum(node, ids)
            match node:
                case ast.Call(ast.Subscript(ast.Name(name))):
                    function_names.add(name)
                case ast.Constant(str(literal)) if "." in literal:
                    decimals.add(Rational(parse_rational(literal)))
    expansions: dict[str, Signature] = {}
    for equation in model.equations:
        if equation.tensor.is_implicit:
            expansions[equation.tensor.id] = build_signature(equation.value, expansions)
    sums, products = (chains.get(key, []) for key in (_SUM_OPERATORS, _PRODUCT_OPERATORS))
    return TypedOrder(
        sums, products, expansions, frozenset(function_names), frozenset(decimals), scaled_sums
    )


def _find_scaled_sum(node: ast.AST, ids: Mapping[ast.expr, str]) -> Iterator[ScaledSum]:
    """Yield the sum of `node`, if that is a number times a sum or a sum divided by a number."""
    match node:
        case ast.BinOp(ast.Constant(str(literal)), ast.Mult(), total):
            exponent = 1
        case ast.BinOp(total, ast.Mult() | ast.Div() as operator, ast.Constant(str(literal))):
            exponent = -1 if isinstance(operator, ast.Div) else 1
        case _:
            return
    number = Rational(parse_rational(literal))
    terms = _split_operands(total, _SUM_OPERATORS)
    if len(terms) > 1 and number not in (0, 1) and not _starts_with_minus(total):
        literals = (str(term.value) for term in terms if isinstance(term, ast.Constant))
        constants = frozenset(Rational(parse_rational(text)) for text in literals)
        signatures = [_build_typed_signature(term, ids) for term in terms]
        yield ScaledSum(number**exponent, signatures, constants)


def _starts_with_minus(node: ast.AST) -> bool:
    while isinstance(node, ast.BinOp):
        node = node.left
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)


def _split_operands(node: ast.AST, operators: tuple[type, ...]) -> list[ast.AST]:
    """Return the terms of a sum, or the factors of a product, without their signs."""
    operands, pending = [], [node]
    while pending:
        match pending.pop():
            case ast.BinOp(left, operator, right) if isinstance(operator, operators):
                pending += (right, left)
            case ast.UnaryOp(_, operand):
                pending.append(operand)
            case other:
                operands.append(other)
    return operands


def _build_typed_signature(operand: ast.AST, ids: Mapping[ast.expr, str]) -> Signature:
    """`ids` has the id of the tensor that each node reads."""
    tokens = []
    for node in ast.walk(operand):
        match node:
            case ast.expr() if node in ids:
                tokens.append(ids[node])
            case ast.Call(ast.Name(name)) if name != "sqrt":
                tokens.append(CALL_MARKER)
            case ast.Call(ast.Subscript(ast.Name("logsumexp"))):
                tokens += [CALL_MARKER] * 2
    return tuple(sorted(tokens))


def _list_typed_texts(model: Model) -> Iterator[tuple[str, Mapping[str, Tensor]]]:
    """Yield each text, with the tensor that each of its names stands for."""
    layers = {node.layer.name: node.layer for node in model.nodes}
    for node in model.nodes:
        if isinstance(node.layer, EquationLayer):
            # A tied layer's text has the input names of the original.
            input_names = layers[node.layer.tied_to].inputs if node.layer.tied_to else ()
            names = map(normalize_name, input_names or node.layer.inputs)
            inputs = {"x": node.input, **dict(zip(names, node.inputs, strict=False))}
            node_tensors = _index_by_symbol(node.equations, node.inputs)
            yield node.layer.equations, {"a": node.output, **inputs, **node_tensors}
    named = {tensor.symbol or "x": tensor for tensor in model.input_tensors}
    named |= {node.layer.name: node.output for node in model.nodes}
    for term in model.loss_terms:
        if term.text not in LOSSES:
            operands = (operand for equation in term.equations for operand in equation.operands)
            targets = (tensor for tensor in operands if tensor.role is Role.TARGET)
            tensors = dict(zip(["y"], targets, strict=False))
            tensors |= {"a": term.output} if term.output else {}
            tensors |= {equation.tensor.symbol: equation.tensor for equation in term.equations}
            yield term.text, named | tensors


def _index_by_symbol(equations: Equations, inputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
    tensors = (t for equation in equations for t in (equation.tensor, *equation.operands))
    return {tensor.symbol: tensor for tensor in tensors if tensor not in inputs}
