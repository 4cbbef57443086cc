"""Resolution of the names in typed equations to arrays and indices."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from chalknet import limits
from chalknet.errors import build_unknown_name_error, format_count, quote_value
from chalknet.parsing.equations.diagnostics import (
    CONCATENATION_EXAMPLE,
    diagnose_node,
    diagnose_unbound_index,
    diagnose_unknown_name,
)
from chalknet.parsing.equations.reductions import CONCATENATION, NORMALIZATIONS, REDUCTIONS
from chalknet.parsing.equations.syntax import Source, Statement, parse_statements
from chalknet.parsing.formulas import NAMED_NUMBERS

#: What a last equation without a left side defines. No typed name can equal it.
UNNAMED_RESULT = ""


@dataclass(eq=False)
class IndexBinding:
    """An index, from the left side or the reduction that introduces it to the end of its scope."""

    node: ast.Name
    #: The size that follows it, as in sum[j: 3].
    size: int | None = None
    is_used: bool = False

    @property
    def name(self) -> str:
        return self.node.id


class Subscript(NamedTuple):
    """Σ coefficient · index + constant."""

    coefficients: dict[IndexBinding, Fraction]
    constant: Fraction
    #: Whether it is written as a sum, as k + 0 is, so that its array may have another size than k.
    is_sum: bool = False

    @property
    def shifted_index(self) -> IndexBinding | None:
        """The t of t, t − 1 or t + 2."""
        is_shift = list(self.coefficients.values()) == [1]
        return next(iter(self.coefficients)) if is_shift else None

    def scale_terms(self, factor: Fraction) -> Subscript:
        coefficients = {index: factor * c for index, c in self.coefficients.items() if factor}
        return Subscript(coefficients, factor * self.constant)

    def add_terms(self, other: Subscript) -> Subscript:
        coefficients = dict(self.coefficients)
        for index, coefficient in other.coefficients.items():
            coefficients[index] = coefficients.get(index, 0) + coefficient
        nonzero = {index: c for index, c in coefficients.items() if c}
        return Subscript(nonzero, self.constant + other.constant)


class Access(NamedTuple):
    """An occurrence of an array, such as W[i, j]."""

    name: str
    subscripts: tuple[Subscript, ...]
    node: ast.expr


@dataclass(eq=False)
class Definition:
    """One equation."""

    target: Access
    value: ast.expr
    reads: list[Access] = field(default_factory=list)
    #: If it is a concatenation: its index, and the index along each of the arrays in `reads`.
    concatenated_index: IndexBinding | None = None
    segment_indices: list[IndexBinding] = field(default_factory=list)


class ResolvedEquations:
    """Typed equations in which each name is an array, an index, a function or a named number.

    `declared` are the arrays that may be read without a definition. If it is None, every name may,
    but of the named numbers only those in `shadowed`.
    """

    def __init__(
        self, source: Source, declared: Collection[str] | None, shadowed: Collection[str] = ()
    ) -> None:
        self.source = source
        self._shadowed = shadowed
        self._declared = declared
        #: By the name that each defines, in the order of the text.
        self.definitions: dict[str, Definition] = {}
        #: What each node that names an array or an index refers to.
        self.accesses: dict[ast.expr, Access] = {}
        self.indices: dict[ast.expr, IndexBinding] = {}

        statements = parse_statements(source)
        scopes = [self._declare_target(s, is_last=s is statements[-1]) for s in statements]
        for definition, scope in zip(self.definitions.values(), scopes, strict=True):
            match definition.value:
                case ast.Call(ast.Subscript(ast.Name(name), index), arrays, []) if (
                    name == CONCATENATION
                ):
                    self._resolve_concatenation(definition, index, arrays, scope)
                case _:
                    self._resolve_node(definition.value, scope, definition.reads)
            self._require_used(scope, "the right side", definition.reads)

    @property
    def output_name(self) -> str:
        return next(reversed(self.definitions))

    @property
    def reads(self) -> list[Access]:
        return [access for definition in self.definitions.values() for access in definition.reads]

    def _declare_target(self, statement: Statement, is_last: bool) -> dict[str, IndexBinding]:
        node = statement.target or statement.value
        match statement.target:
            case ast.Name(name):
                scope = {}
            case ast.Subscript(ast.Name(name), subscripts):
                scope = self._bind_indices(subscripts, "on the left side")
            case None if is_last:
                name, scope = UNNAMED_RESULT, {}
            case _:
                message = "expected a name and its indices, then =, as in a[i] = 2 * x[i]."
                raise self.source.build_error(node, message)
        if name in self.definitions or name in (self._declared or ()):
            raise self.source.build_error(node, f"{name} already has a value. Use another name.")
        plain = tuple(Subscript({index: Fraction(1)}, Fraction(0)) for index in scope.values())
        self.definitions[name] = Definition(Access(name, plain, node), statement.value)
        return scope

    def _bind_indices(self, node: ast.expr, location: str) -> dict[str, IndexBinding]:
        scope: dict[str, IndexBinding] = {}
        for item in self._split_subscripts(node):
            name, size = item, None
            match item:
                case ast.Slice(ast.Name() as name, ast.Constant() as literal, None):
                    size = self._parse_index_size(literal)
            if not isinstance(name, ast.Name) or name.id in scope:
                found = quote_value(self.source.get_segment(item))
                message = f"expected distinct indices {location}, such as i, j; found {found}."
                raise self.source.build_error(item, message)
            scope[name.id] = self.indices[item] = IndexBinding(name, size)
        return scope

    def _parse_index_size(self, node: ast.Constant) -> int:
        digits = str(node.value)
        if not digits.isdigit() or len(digits) > 20 or not 0 < int(digits) <= limits.UNITS.maximum:
            message = f"the size is {quote_value(digits)}. Give a whole number from 1 to 10^9."
            raise self.source.build_error(node, message)
        return int(digits)

    def _split_subscripts(self, node: ast.expr) -> list[ast.expr]:
        items = node.elts if isinstance(node, ast.Tuple) else [node]
        if len(items) > limits.RANK.maximum:
            raise self.source.build_error(node, limits.RANK.describe_excess(len(items)))
        return items

    def _require_used(
        self, scope: Mapping[str, IndexBinding], location: str, reads: list[Access]
    ) -> None:
        for name, index in scope.items():
            if not index.is_used:
                remedy = "Remove it."
                if bare := next((read for read in reads if not read.subscripts), None):
                    remedy = f"Give each array its subscripts, as in {bare.name}[{name}]."
                message = f"the index {name} is unused: {location} doesn't depend on it. {remedy}"
                raise self.source.build_error(index.node, message)

    def _resolve_node(
        self, node: ast.expr, scope: Mapping[str, IndexBinding], reads: list[Access]
    ) -> None:
        if message := diagnose_node(node, self._is_named_array, scope):
            raise self.source.build_error(node, message)
        match node:
            case ast.Call(ast.Subscript(ast.Name(name), indices), arguments):
                self._resolve_indexed_call(node, name, indices, arguments, scope, reads)
            case ast.Call(ast.Name(name), arguments):
                for argument in arguments:
                    self._resolve_node(argument, scope, reads)
            case ast.Subscript(ast.Name(name), subscripts):
                items = self._split_subscripts(subscripts)
                parsed = tuple(self._parse_subscript(item, scope) for item in items)
                reads.append(self._record_access(Access(name, parsed, node)))
            case ast.IfExp(test, body, otherwise):
                for operand in (*self._list_compared_operands(test), body, otherwise):
                    self._resolve_node(operand, scope, reads)
            case ast.Name(name) if name in scope and not self._is_named_array(name):
                self._look_up_index(node, scope)
            case ast.Name(name) if name not in NAMED_NUMBERS or self._is_named_array(name):
                reads.append(self._record_access(Access(name, (), node)))
            case _:
                for child in _iterate_operands(node):
                    self._resolve_node(child, scope, reads)

    def _resolve_concatenation(
        self,
        definition: Definition,
        index: ast.expr,
        arrays: list[ast.expr],
        scope: Mapping[str, IndexBinding],
    ) -> None:
        """In each of the `arrays`, `index` is bound again, since it has that array's size there."""
        if not isinstance(index, ast.Name) or len(arrays) < 2:
            message = f"concat takes one index and two or more arrays: {CONCATENATION_EXAMPLE}."
            raise self.source.build_error(definition.value, message)
        definition.concatenated_index = self._look_up_index(index, scope)
        for number, array in enumerate(arrays, 1):
            segment_name = ast.Name(f"{index.id} of argument {number}")
            segment = IndexBinding(ast.copy_location(segment_name, array))
            self._resolve_node(array, {**scope, index.id: segment}, definition.reads)
            subscripts = self.accesses[array].subscripts if array in self.accesses else ()
            plain = Subscript({segment: Fraction(1)}, Fraction(0))
            if [s for s in subscripts if segment in s.coefficients] != [plain]:
                raise self.source.build_error(
                    array,
                    f"each argument of concat is an array with one subscript {index.id}. "
                    "Give any other expression an equation of its own.",
                )
            definition.segment_indices.append(segment)

    def _list_compared_operands(self, condition: ast.expr) -> list[ast.expr]:
        if isinstance(condition, ast.BoolOp):
            return [o for part in condition.values for o in self._list_compared_operands(part)]
        is_comparison = isinstance(condition, ast.Compare)
        return list(_iterate_operands(condition)) if is_comparison else [condition]

    def _resolve_indexed_call(
        self,
        node: ast.expr,
        name: str,
        indices: ast.expr,
        arguments: list[ast.expr],
        scope: Mapping[str, IndexBinding],
        reads: list[Access],
    ) -> None:
        if name not in (*REDUCTIONS, *NORMALIZATIONS):
            if self._is_named_array(name):
                raise self.source.build_error(node, f"an operator is missing after {name}[…].")
            error = build_unknown_name_error("reduction", name, (*REDUCTIONS, *NORMALIZATIONS))
            raise self.source.build_error(node, error)
        if len(arguments) != 1:
            message = f"{name}[…] takes one argument; found {len(arguments)}."
            raise self.source.build_error(node, message)
        if name in REDUCTIONS:
            bound = self._bind_indices(indices, f"after {name}")
            if (count := len({**scope, **bound})) > limits.NESTED_INDICES.maximum:
                raise self.source.build_error(node, limits.NESTED_INDICES.describe_excess(count))
            self._resolve_node(arguments[0], {**scope, **bound}, reads)
            self._require_used(bound, f"the argument of {name}", reads)
            return
        if not isinstance(indices, ast.Name):
            raise self.source.build_error(indices, f"{name} takes one index: {name}[k](s[k]).")
        index = self._look_up_index(indices, scope)
        index.is_used = False
        self._resolve_node(arguments[0], scope, reads)
        self._require_used({index.name: index}, f"the argument of {name}", reads)

    def _is_named_array(self, name: str) -> bool:
        return name in self.definitions or name in (self._declared or self._shadowed)

    def _record_access(self, access: Access) -> Access:
        if self._declared is not None and not self._is_named_array(access.name):
            choices = [name for name in (*self._declared, *self.definitions) if name]
            raise self.source.build_error(access.node, diagnose_unknown_name(access.name, choices))
        self.accesses[access.node] = access
        return access

    def _look_up_index(self, node: ast.Name, scope: Mapping[str, IndexBinding]) -> IndexBinding:
        if node.id not in scope:
            raise self.source.build_error(node, diagnose_unbound_index(node.id, scope))
        index = self.indices[node] = scope[node.id]
        index.is_used = True
        return index

    def _parse_subscript(self, node: ast.expr, scope: Mapping[str, IndexBinding]) -> Subscript:
        subscript = self._parse_affine(node, scope)
        numbers = (subscript.constant, *subscript.coefficients.values())
        largest = max(max(abs(n.numerator), n.denominator) for n in numbers)
        if largest > limits.STRIDE.maximum:
            raise self.source.build_error(node, limits.STRIDE.describe_excess(largest))
        is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
        return subscript._replace(is_sum=is_sum)

    def _parse_affine(self, node: ast.expr, scope: Mapping[str, IndexBinding]) -> Subscript:
        match node:
            case ast.Name():
                return Subscript({self._look_up_index(node, scope): Fraction(1)}, Fraction(0))
            case ast.Constant(str(digits)) if digits.isdigit() and len(digits) < 20:
                return Subscript({}, Fraction(digits))
            case ast.UnaryOp(ast.USub(), operand):
                return self._parse_affine(operand, scope).scale_terms(Fraction(-1))
            case ast.BinOp(left_node, operator, right_node):
                left = self._parse_affine(left_node, scope)
                right = self._parse_affine(right_node, scope)
                match operator:
                    case ast.Add():
                        return left.add_terms(right)
                    case ast.Sub():
                        return left.add_terms(right.scale_terms(Fraction(-1)))
                    case ast.Mult() if not left.coefficients:
                        return right.scale_terms(left.constant)
                    case ast.Mult() if not right.coefficients:
                        return left.scale_terms(right.constant)
                    case ast.Div() if right.constant and not right.coefficients:
                        return left.scale_terms(1 / right.constant)
        raise self.source.build_error(
            node,
            f"the subscript {quote_value(self.source.get_segment(node))} is not affine. "
            "Use indices and whole numbers, as in 2 * r + u - 1.",
        )

    def validate_rank(self, access: Access, rank: int) -> None:
        if len(access.subscripts) != rank:
            found = format_count(len(access.subscripts), "subscript")
            example = f"{access.name}[{', '.join('ijklmnop'[:rank])}]" if rank else access.name
            message = f"{access.name} has rank {rank}, but {found} here. Write it as in {example}."
            raise self.source.build_error(access.node, message)


def _iterate_operands(node: ast.expr) -> Iterator[ast.expr]:
    return (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
