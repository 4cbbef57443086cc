"""The wires, gates and derivatives of a computational graph, as boxes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sympy import Expr, S, exp

from chalknet.ir.functions import Call
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry
from chalknet.lessons.lesson import Lesson
from chalknet.model.computational_graph import get_result_name
from chalknet.passes.circuit import Circuit
from chalknet.passes.gate_splitting import Gate, Operation, WireName
from chalknet.typesetting.layout.boxes import (
    DOT,
    EQUALS,
    MINUS,
    PLUS,
    THIN_SPACE,
    UNARY_MINUS,
    Box,
    FractionBox,
    Numeral,
    Operator,
    OperatorName,
    Row,
    Scripts,
    build_row,
    enclose_in_delimiters,
    flatten_rows,
    join_boxes,
)
from chalknet.typesetting.layout.line_breaking import Statement
from chalknet.typesetting.notations.symbol_table import PARTIAL
from chalknet.typesetting.notations.typed_names import parse_typed_name
from chalknet.typesetting.writers.array_writer import ArrayWriter
from chalknet.typesetting.writers.scalar_writer import (
    POWER_BINDING,
    PREFIX_BINDING,
    PRODUCT_BINDING,
    SUM_BINDING,
    BoxFragment,
)

_SIGNS = {Operation.ADD: "+", Operation.SUBTRACT: "−", Operation.MULTIPLY: "×"}
_SIGNS |= {Operation.DIVIDE: "÷", Operation.COPY: "="}
#: Stands for the operand in a gate's symbol.
_SLOT = Operator("·")


@dataclass
class CircuitWriter(ArrayWriter):
    """Every name is as typed and every gradient is ∂f/∂x, whatever the notation."""

    #: None for a graph that is too large to draw.
    circuit: Circuit | None = None
    result_name: str = "f"
    #: The gates to write out in place of their outputs.
    inlined_gates: Mapping[Expr, Gate] = field(default_factory=dict)
    #: What to print for some wires.
    replacements: Mapping[Expr, BoxFragment] = field(default_factory=dict)

    @staticmethod
    def for_lesson(lesson: Lesson, circuit: Circuit | None, **settings: Any) -> CircuitWriter:
        writer = lesson.create_writer()
        name = get_result_name(lesson.model)
        return CircuitWriter(
            writer.symbols, writer.translate_word, circuit=circuit, result_name=name, **settings
        )

    def typeset_fragment(self, node: Expr) -> BoxFragment:
        if node in self.inlined_gates:
            return self.typeset_gate(self.inlined_gates[node])
        return self.replacements.get(node) or super().typeset_fragment(node)

    def typeset_symbol(self, entry: Expr) -> Box:
        circuit, tensor = self.circuit, entry.tensor
        if circuit and entry in circuit.names:
            return _typeset_name(circuit.names[entry])
        if circuit and entry in circuit.derivative_wires:
            return _build_derivative(*map(self.typeset_symbol, circuit.derivative_wires[entry]))
        if tensor.role is Role.GRADIENT:
            variable = self.typeset_symbol(tensor.base[entry.subscripts])
            return _build_derivative(_typeset_name(WireName(self.result_name)), variable)
        name = self.result_name if tensor == self.symbols.model.output else tensor.symbol
        if not name:
            return super().typeset_symbol(entry)
        return parse_typed_name(name).build_box(list(map(self.typeset_subscript, entry.subscripts)))

    def typeset_gate_equation(self, gate: Gate) -> Statement:
        return Statement(
            self.typeset_symbol(gate.output), build_row(EQUALS, self.typeset_gate(gate).box)
        )

    def typeset_gate(self, gate: Gate) -> BoxFragment:
        """Typeset the right side, with the operands in the order of the text."""
        operands = list(map(self.typeset_fragment, gate.operands))
        match gate.operation:
            case Operation.ADD:
                return join_terms(PLUS, operands)
            case Operation.SUBTRACT:
                return join_terms(MINUS, operands)
            case Operation.MULTIPLY:
                return join_factors(operands)
            case Operation.DIVIDE:
                return BoxFragment(FractionBox(operands[0].box, operands[1].box), PRODUCT_BINDING)
            case Operation.MEAN:
                total, count = join_terms(PLUS, operands).box, Numeral(str(len(operands)))
                factor = BoxFragment(FractionBox(Numeral("1"), count, True), PRODUCT_BINDING)
                return join_factors([factor, BoxFragment(total, SUM_BINDING)])
            case Operation.NEGATE:
                operand = operands[0].parenthesize_below(PREFIX_BINDING)
                return BoxFragment(build_row(UNARY_MINUS, operand), SUM_BINDING)
            case Operation.MAX | Operation.MIN:
                name = OperatorName(gate.operation.value)
                return self.typeset_call(name, self.typeset_list(gate.operands))
            case Operation.COPY | Operation.POWER | Operation.CALL | Operation.CASES:
                return self.typeset_fragment(gate.value)

    def typeset_gate_inline(self, gate: Gate) -> Box:
        """As `typeset_gate`, but a quotient has a slash."""
        if gate.operation is not Operation.DIVIDE:
            return self.typeset_gate(gate).box
        sides = (self.typeset_fragment(o).parenthesize_below(POWER_BINDING) for o in gate.operands)
        return join_boxes(Operator("/"), sides)

    def typeset_gate_symbol(self, gate: Gate) -> Box:
        """Return what a drawing shows inside `gate`, such as +, × 2 or exp."""
        operation = gate.operation
        constants = [operand for operand in gate.operands if not isinstance(operand, Entry)]
        is_commutative = operation in (Operation.ADD, Operation.MULTIPLY)
        if operation in _SIGNS and (is_commutative or isinstance(gate.operands[0], Entry)):
            shown = (
                self.typeset_fragment(c).parenthesize_below(PRODUCT_BINDING) for c in constants
            )
            suffix = [box for constant in list(shown)[:1] for box in (THIN_SPACE, constant)]
            return build_row(Operator(_SIGNS[operation]), *suffix)
        if operation is Operation.NEGATE:
            return build_row(
                Operator("×"), enclose_in_delimiters(self.typeset_expression(S.NegativeOne))
            )
        if operation is Operation.DIVIDE:
            numerator = self.typeset_fragment(constants[0]).parenthesize_below(PRODUCT_BINDING)
            return build_row(numerator, Operator("/"), enclose_in_delimiters(_SLOT))
        if operation is Operation.CASES:
            return OperatorName(self.translate_word("if"))
        if operation is Operation.MEAN or (
            operation in (Operation.MAX, Operation.MIN) and not constants
        ):
            return OperatorName(operation.value)
        if isinstance(gate.formula, Call):
            return self.symbols.format_function(gate.formula.function, self.typeset_expression)
        if isinstance(gate.formula, exp):
            return OperatorName("exp")
        is_bare = operation in (Operation.MAX, Operation.MIN, Operation.CALL)
        slot = BoxFragment(_SLOT if is_bare else enclose_in_delimiters(_SLOT))
        box = replace(self, replacements=dict.fromkeys(gate.wires, slot)).typeset_gate(gate).box
        first = flatten_rows(box)[0]
        return first if operation is Operation.CALL and isinstance(first, OperatorName) else box


def _typeset_name(name: WireName) -> Box:
    box = parse_typed_name(name.name).build_box([Numeral(str(n)) for n in name.subscripts])
    if not name.branch:
        return box
    scripts = box if isinstance(box, Scripts) else Scripts(box)
    branch = enclose_in_delimiters(Numeral(str(name.branch)))
    return scripts._replace(superscript=Row(tuple(filter(None, (scripts.superscript, branch)))))


def _build_derivative(numerator: Box, denominator: Box) -> Box:
    return FractionBox(build_row(PARTIAL, numerator), build_row(PARTIAL, denominator))


def join_terms(sign: Box, terms: Sequence[BoxFragment]) -> BoxFragment:
    """A later term that is negative or a sum gets brackets, so that each stays one operand."""
    first, *others = terms
    boxes = [first.box, *(term.parenthesize_below(PREFIX_BINDING) for term in others)]
    return BoxFragment(join_boxes(sign, boxes), SUM_BINDING)


def join_factors(factors: Sequence[BoxFragment]) -> BoxFragment:
    boxes = (factor.parenthesize_below(PRODUCT_BINDING) for factor in factors)
    return BoxFragment(join_boxes(DOT, boxes), PRODUCT_BINDING)
