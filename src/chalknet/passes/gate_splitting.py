"""The splitting of a computational graph's equations into scalar gates.

The gates come from the syntax tree, since SymPy would collect x * x and distribute 2 * (x + y).
Arrays are unrolled, so that every wire carries one number.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import StrEnum, auto
from itertools import product
from typing import NamedTuple

from sympy import Add, Expr, Integer, Piecewise, S, exp, log

from chalknet import limits
from chalknet.ir.axes import Axis
from chalknet.ir.functions import stop_gradient
from chalknet.ir.selection import UnrolledMax
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.activation_formulas import ACTIVATION_TABLE
from chalknet.model.computational_graph import get_equations_text, get_result_name
from chalknet.model.model import Model
from chalknet.parsing.equations.axis_inference import AxisInference
from chalknet.parsing.equations.name_resolution import (
    Access,
    Definition,
    IndexBinding,
    ResolvedEquations,
)
from chalknet.parsing.equations.reductions import NORMALIZATIONS
from chalknet.parsing.equations.scheduling import schedule_equations
from chalknet.parsing.equations.syntax import Source, normalize_name
from chalknet.parsing.formulas import FormulaParser

IndexValues = Mapping[IndexBinding, int]


class Operation(StrEnum):
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    POWER = auto()
    NEGATE = auto()
    COPY = auto()
    MEAN = auto()
    MAX = auto()
    MIN = auto()
    #: A function of one argument, such as exp.
    CALL = auto()
    #: `a if condition else b`, as a whole, since the case that is not selected may be undefined.
    CASES = auto()


_OPERATIONS = {
    ast.Add: Operation.ADD,
    ast.Sub: Operation.SUBTRACT,
    ast.Mult: Operation.MULTIPLY,
    ast.Div: Operation.DIVIDE,
    ast.Pow: Operation.POWER,
    ast.USub: Operation.NEGATE,
    ast.UAdd: Operation.COPY,
}


class Gate(NamedTuple):
    operation: Operation
    #: Wires and constants, in the order of the text.
    operands: tuple[Expr, ...]
    output: Entry
    #: The output, in which `create_port(k)` stands for the wire that is operand k.
    formula: Expr

    @property
    def wires(self) -> list[Entry]:
        """The operands that are not constant."""
        return [operand for operand in self.operands if isinstance(operand, Entry)]

    @property
    def value(self) -> Expr:
        return self.substitute_operands(self.formula)

    def substitute_operands(self, expression: Expr) -> Expr:
        return expression.xreplace({create_port(k): v for k, v in enumerate(self.operands)})


class WireName(NamedTuple):
    name: str
    subscripts: tuple[int, ...] = ()
    #: Counted from 1 among the branches of a wire that several operands read, or else 0.
    branch: int = 0


def create_scalar(name: str) -> Entry:
    return Tensor.from_name(name)[()]


def create_port(position: int) -> Entry:
    return create_scalar(f"port{position}")


class _FormulaBuilder(FormulaParser):
    """Translates one operation, whose operands are given."""

    def __init__(self, source: Source, operands: Mapping[ast.expr, Expr]) -> None:
        super().__init__(source.text, ACTIVATION_TABLE)
        self._operands = operands
        self._segments = source

    def _translate_node(self, node: ast.expr, depth: int) -> Expr:
        if node in self._operands:
            return self._operands[node]
        if isinstance(node, ast.Constant):
            return self._parse_literal(str(node.value))
        return super()._translate_node(node, depth)

    def _build_call(self, name: str, arguments: list[Expr]) -> Expr:
        if name != stop_gradient().name:
            return super()._build_call(name, arguments)
        return stop_gradient()(arguments[0]) if arguments[0].has(Entry) else arguments[0]

    def _get_source(self, node: ast.expr) -> str:
        return self._segments.get_segment(node)


class GateSplitter:
    """`model` is a computational graph with a scalar result and numeric sizes."""

    def __init__(self, model: Model) -> None:
        self._inputs = {normalize_name(n): t for n, t in model.input_tensors_by_name.items()}
        aliases = {"x": model.input} if len(self._inputs) == 1 else {}
        source = Source(get_equations_text(model))
        self._equations = equations = ResolvedEquations(source, None, self._inputs)
        self._inputs |= {n: t for n, t in aliases.items() if n not in equations.definitions}
        known = {name: tensor.axes for name, tensor in self._inputs.items()}
        sizes = getattr(model.layers[0], "sizes", {})
        self._axes = AxisInference(equations, schedule_equations(equations), known, sizes, Axis)
        self._result_name = get_result_name(model)
        #: In evaluation order.
        self.gates: list[Gate] = []
        #: Of the wires that the user has named.
        self.names: dict[Entry, WireName] = {}
        self._results: dict[object, Expr] = {}
        for name, definition in equations.definitions.items():
            if not definition.target.subscripts:
                self._read_entry(name, ())

    def _read_entry(self, name: str, subscripts: tuple[int, ...]) -> Expr:
        if name in self._inputs:
            entry = self._inputs[name][subscripts]
            self.names[entry] = WireName(entry.tensor.symbol, subscripts)
            return entry
        if (name, subscripts) not in self._results:
            definition = self._equations.definitions[name]
            bindings = (i for s in definition.target.subscripts for i in s.coefficients)
            count = len(self.gates)
            indices = dict(zip(bindings, subscripts, strict=True))
            if definition.concatenated_index:
                value = self._read_segment(definition, indices)
            else:
                value = self._split_node(definition.value, indices)
            is_new = len(self.gates) > count and value not in self.names
            if isinstance(value, Entry) and not is_new:
                value = self._add_gate(Operation.COPY, [value], lambda port: port)
            if isinstance(value, Entry):
                self.names[value] = WireName(name or self._result_name, subscripts)
            self._results[name, subscripts] = value
        return self._results[name, subscripts]

    def _read_segment(self, concatenation: Definition, indices: IndexValues) -> Expr:
        assert concatenation.concatenated_index
        position = indices[concatenation.concatenated_index]
        for access, segment in zip(concatenation.reads, concatenation.segment_indices, strict=True):
            size = self._axes.get_index_axis(segment).size
            if position <= size:
                return self._read_access(access, {**indices, segment: position})
            position -= size
        raise AssertionError("the position is beyond the last segment")

    def _read_access(self, access: Access, indices: IndexValues) -> Expr:
        """An entry that is out of range is 0."""
        positions = [
            s.constant + sum(factor * indices[index] for index, factor in s.coefficients.items())
            for s in access.subscripts
        ]
        pairs = zip(positions, self._axes.get_array_axes(access.name), strict=True)
        if any(p.denominator > 1 or not 1 <= p <= axis.size for p, axis in pairs):
            return S.Zero
        return self._read_entry(access.name, tuple(map(int, positions)))

    def _split_node(self, node: ast.expr, indices: IndexValues) -> Expr:
        """Return the wire or the constant of `node`. The terms of a sum share what they can."""
        key = node, self._select_used_indices(node, indices)
        if key not in self._results:
            self._results[key] = self._split_new_node(node, indices)
        return self._results[key]

    def _select_used_indices(self, node: ast.AST, indices: IndexValues) -> frozenset[object]:
        if not indices:
            return frozenset()
        used = {self._equations.indices.get(n) for n in ast.walk(node) if isinstance(n, ast.Name)}
        return frozenset(item for item in indices.items() if item[0] in used)

    def _split_new_node(self, node: ast.expr, indices: IndexValues) -> Expr:
        if node in self._equations.accesses:
            return self._read_access(self._equations.accesses[node], indices)
        if node in self._equations.indices:
            return Integer(indices[self._equations.indices[node]])
        children: list[ast.expr] = []
        operation = Operation.CALL
        match node:
            case ast.Call(ast.Subscript(ast.Name(name), bound), [argument]):
                return self._split_indexed_call(name, bound, argument, indices)
            case ast.Call(ast.Name(name), children) if name.lower() in ("max", "min"):
                operation = Operation(name.lower())
            case ast.Call(_, children):
                pass
            case ast.BinOp(left, operator, right):
                operation, children = _OPERATIONS[type(operator)], [left, right]
            case ast.UnaryOp(sign, operand):
                operation, children = _OPERATIONS[type(sign)], [operand]
            case ast.IfExp():
                operation, children = Operation.CASES, list(self._find_case_operands(node))
        values = [self._split_node(child, indices) for child in children]
        operands = list(dict.fromkeys(values)) if operation is Operation.CASES else values

        def build_formula(*ports: Expr) -> Expr:
            if operation is Operation.CASES:
                ports = tuple(ports[operands.index(value)] for value in values)
            by_child = dict(zip(children, ports, strict=True))
            return _FormulaBuilder(self._equations.source, by_child).parse_expression(node, 0)

        return self._add_gate(operation, operands, build_formula)

    def _find_case_operands(self, node: ast.AST) -> Iterator[ast.expr]:
        is_reduction = isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript)
        is_read = node in self._equations.accesses or node in self._equations.indices
        if isinstance(node, ast.expr) and (is_reduction or is_read):
            yield node
        else:
            for child in ast.iter_child_nodes(node):
                yield from self._find_case_operands(child)

    def _split_indexed_call(
        self, name: str, bound: ast.expr, argument: ast.expr, indices: IndexValues
    ) -> Expr:
        nodes = bound.elts if isinstance(bound, ast.Tuple) else [bound]
        bindings = [self._equations.indices[node] for node in nodes]
        ranges = (range(1, self._axes.get_index_axis(index).size + 1) for index in bindings)
        terms = [
            self._split_node(argument, {**indices, **dict(zip(bindings, values, strict=True))})
            for values in product(*ranges)
        ]
        if name not in ("logsumexp", *NORMALIZATIONS):
            return self._reduce_terms(name, terms)
        powers = [self._add_shared_gate(argument, Operation.CALL, [term], exp) for term in terms]
        total = self._add_shared_gate(argument, Operation.ADD, powers, Add)
        if name == "softmax":
            operands = [powers[indices[bindings[0]] - 1], total]
            return self._add_gate(Operation.DIVIDE, operands, lambda power, total: power / total)
        logarithm = self._add_shared_gate(argument, Operation.CALL, [total], log)
        if name == "logsumexp":
            return logarithm
        operands = [terms[indices[bindings[0]] - 1], logarithm]
        return self._add_gate(Operation.SUBTRACT, operands, lambda term, shift: term - shift)

    def _reduce_terms(self, name: str, terms: Sequence[Expr]) -> Expr:
        if len(terms) == 1:
            return terms[0]
        if name == "sum":
            return self._add_gate(Operation.ADD, terms, Add)
        if name == "mean":
            return self._add_gate(Operation.MEAN, terms, lambda *ports: Add(*ports) / len(ports))
        sign = 1 if name == "max" else -1

        def select_first_extremum(*ports: Expr) -> Expr:
            """At a tie along an index, the first candidate gets the whole gradient."""
            largest = UnrolledMax(*(sign * port for port in ports))
            cases = ((port, sign * port >= largest) for port in ports[:-1])
            return Piecewise(*cases, (ports[-1], True))

        return self._add_gate(Operation(name), terms, select_first_extremum)

    def _add_shared_gate(
        self,
        node: ast.expr,
        operation: Operation,
        operands: Sequence[Expr],
        build_formula: Callable[..., Expr],
    ) -> Expr:
        """As `_add_gate`, but once for all entries of the softmax whose argument is `node`."""
        key = node, build_formula, tuple(operands)
        if key not in self._results:
            self._results[key] = self._add_gate(operation, operands, build_formula)
        return self._results[key]

    def _add_gate(
        self, operation: Operation, operands: Sequence[Expr], build_formula: Callable[..., Expr]
    ) -> Expr:
        """Return the output of a new gate or, if every operand is constant, the result."""
        if not any(isinstance(operand, Entry) for operand in operands):
            return build_formula(*operands)
        if len(self.gates) == limits.CIRCUIT_GATES.maximum:
            raise CircuitSizeError
        ports = (create_port(k) if isinstance(v, Entry) else v for k, v in enumerate(operands))
        output = create_scalar(f"gate{len(self.gates) + 1}")
        self.gates.append(Gate(operation, tuple(operands), output, build_formula(*ports)))
        return output


class CircuitSizeError(Exception):
    """The circuit has more gates than `limits.CIRCUIT_GATES` allows."""
