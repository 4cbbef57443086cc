"""The lines of both passes through a circuit, for notes and for answer keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sympy import Expr, Piecewise, S

from chalknet.interpreter.arbitrary_precision import Number, get_interpreter
from chalknet.ir.nodes import find_nodes
from chalknet.ir.tensors import Entry
from chalknet.lessons.circuits.circuit_writer import CircuitWriter, join_factors, join_terms
from chalknet.lessons.components.worked_steps import REFERENCE_DIGITS, chain_relations, get_relation
from chalknet.lessons.document.blocks import Block, Prose
from chalknet.lessons.lesson import Lesson
from chalknet.passes.circuit import Circuit
from chalknet.passes.gate_splitting import Gate, Operation
from chalknet.typesetting.layout.boxes import EQUALS, PLUS, Box, Row, build_row
from chalknet.typesetting.layout.line_breaking import Statement, arrange_in_columns
from chalknet.typesetting.layout.numerals import PrintedNumber

#: The operations whose pattern in the backward pass the notes state, at their first gate.
_EXPLAINED_OPERATIONS = (Operation.ADD, Operation.MULTIPLY, Operation.MAX, Operation.MIN)


class CircuitNumbers(NamedTuple):
    """The numbers of the entries of a circuit's `forward` and `backward` equations."""

    get_result: Callable[[Entry], PrintedNumber]
    #: Returns None where a formula must keep the symbol.
    get_operand: Callable[[Entry], PrintedNumber | None]
    get_true_value: Callable[[Entry], Number]
    #: Whether the printed number is the true value.
    is_exact: Callable[[Entry], bool]
    #: Whether it equals its formula on the printed operands.
    is_unrounded: Callable[[Entry], bool]


class WorkedGates:
    """Without `numbers`, the lines have only symbols."""

    def __init__(self, lesson: Lesson, circuit: Circuit, numbers: CircuitNumbers | None) -> None:
        self._lesson = lesson
        self._circuit = circuit
        self._numbers = numbers
        self._symbols = CircuitWriter.for_lesson(lesson, circuit)
        self._operands = CircuitWriter.for_lesson(lesson, circuit, value=self._get_operand)

    def _get_stem(self, entry: Entry) -> Entry:
        return self._circuit.stems.get(entry, entry)

    def _get_operand(self, entry: Entry) -> PrintedNumber | None:
        return self._numbers and self._numbers.get_operand(self._get_stem(entry))

    def _get_true_value(self, entry: Entry) -> Number:
        assert self._numbers
        return self._numbers.get_true_value(self._get_stem(entry))

    def _select_case(self, expression: Expr) -> Expr:
        """Replace each definition by cases with the case that the numbers select."""
        if not self._numbers:
            return expression
        select = get_interpreter(REFERENCE_DIGITS).select_branch
        while cases := find_nodes(expression, Piecewise):
            expression = expression.xreplace({cases[0]: select(cases[0], self._get_true_value)})
        return expression

    def _typeset_line(
        self, target: Entry, formula: Box, substituted: Box, operands: Sequence[Entry]
    ) -> Statement:
        """Return target = formula = substituted = result, without sides that repeat."""
        name = self._symbols.typeset_symbol(target)
        steps: list[tuple[Box, Box]] = [(EQUALS, formula)]
        if numbers := self._numbers:
            shown = (self._get_stem(e) for e in operands if self._get_operand(e) is not None)
            steps.append((get_relation(all(map(numbers.is_exact, shown))), substituted))
            result = numbers.get_result(target).to_box()
            steps.append((get_relation(numbers.is_unrounded(target)), result))
        else:
            steps.append((EQUALS, substituted))
        return Statement(name, chain_relations(name, steps))

    def typeset_inputs(self) -> list[Statement]:
        assert self._numbers
        return [
            Statement(
                self._symbols.typeset_symbol(wire),
                build_row(
                    get_relation(self._numbers.is_exact(wire)),
                    self._numbers.get_result(wire).to_box(),
                ),
            )
            for wire in self._circuit.inputs
        ]

    def typeset_forward_line(self, gate: Gate) -> Statement:
        """The branches of a wire are not told apart yet."""
        gate = gate._replace(operands=tuple(map(self._get_stem, gate.operands)))
        substituted, operands = self._operands.typeset_gate(gate).box, gate.wires
        if gate.operation is Operation.CASES:
            case = self._select_case(gate.value)
            substituted, operands = self._operands.typeset_expression(case), find_nodes(case, Entry)
        formula = self._symbols.typeset_gate(gate).box
        return self._typeset_line(gate.output, formula, substituted, operands)

    def _typeset_local_derivative(self, gate: Gate, wire: Entry) -> Statement:
        """With numbers, a sentence stands for the cases of a maximum or a minimum."""
        formula = self._circuit.local_formulas[wire]
        case = self._select_case(formula)
        is_extremum = gate.operation in (Operation.MAX, Operation.MIN)
        return self._typeset_line(
            self._circuit.local_derivatives[wire],
            self._symbols.typeset_expression(case if is_extremum else formula),
            self._operands.typeset_expression(case),
            find_nodes(case, Entry),
        )

    def _typeset_chain_rule(self, gate: Gate, wire: Entry) -> Statement:
        circuit = self._circuit
        factors = [circuit.gradients[gate.output], circuit.local_derivatives[wire]]
        formula = join_factors(list(map(self._symbols.typeset_fragment, factors))).box
        substituted = list(map(self._operands.typeset_fragment, factors))
        local = circuit.local_formulas[wire]
        if not self._numbers and not local.has(Piecewise):
            substituted[1] = self._symbols.typeset_fragment(local)
        if gate.output == circuit.output:
            substituted[0] = self._symbols.typeset_fragment(S.One)
        product = join_factors(substituted).box
        return self._typeset_line(circuit.gradients[wire], formula, product, factors)

    def _typeset_branch_sum(self, stem: Entry) -> Statement:
        terms = [self._circuit.gradients[branch] for branch in self._circuit.branches[stem]]
        formula, substituted = (
            join_terms(PLUS, list(map(writer.typeset_fragment, terms))).box
            for writer in (self._symbols, self._operands)
        )
        return self._typeset_line(self._circuit.gradients[stem], formula, substituted, terms)

    def _is_at_breakpoint(self, gate: Gate) -> bool:
        """Whether a local derivative of `gate` changes its case at exactly these values."""
        if not self._numbers:
            return False
        evaluate = get_interpreter(REFERENCE_DIGITS).evaluate_expression
        margins = self._circuit.list_breakpoint_margins(gate)
        return not all(evaluate(margin, self._get_true_value) for margin in margins)

    def build_backward_blocks(self, explains_gates: bool) -> Iterator[Block]:
        """For each gate, last first: its local derivatives, and the chain rule for each operand."""
        lesson, circuit = self._lesson, self._circuit
        unexplained = set(_EXPLAINED_OPERATIONS) if explains_gates else set()
        for gate in reversed(circuit.gates):
            sentences: list[Prose] = [self._introduce_gate(gate)]
            is_scaling = gate.operation is Operation.MULTIPLY and len(gate.wires) == 1
            if gate.operation in unexplained and not is_scaling:
                unexplained.remove(gate.operation)
                sentences.append(lesson.wording(f"gate-gradients.{gate.operation}"))
            if self._is_at_breakpoint(gate):
                sentences.append(lesson.wording("gate-gradients.breakpoint"))
            yield lesson.join_sentences(*sentences)
            yield from self._display_gate_gradients(gate)
            for stem in circuit.find_completed_stems(gate):
                name = self._symbols.typeset_symbol(stem)
                yield lesson.build_paragraph("gate-gradients.sum", wire=name)
                yield from lesson.display_aligned([self._typeset_branch_sum(stem)])

    def _introduce_gate(self, gate: Gate) -> Prose:
        if gate.operation is Operation.CASES:
            equation = self._symbols.typeset_symbol(gate.output)
        else:
            name = self._symbols.typeset_symbol(gate.output)
            equation = Row((name, EQUALS, self._symbols.typeset_gate_inline(gate)))
        return self._lesson.wording("gate-gradients.gate", equation=equation)

    def _display_gate_gradients(self, gate: Gate) -> Iterator[Block]:
        derivatives = [self._typeset_local_derivative(gate, wire) for wire in gate.wires]
        products = [self._typeset_chain_rule(gate, wire) for wire in gate.wires]
        if lines := arrange_in_columns([derivatives, products], self._lesson.width_em):
            return self._lesson.build_displays(lines)
        pairs = zip(derivatives, products, strict=True)
        return self._lesson.display_aligned([statement for pair in pairs for statement in pair])
