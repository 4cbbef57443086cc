"""Both passes through a circuit as a calculation, with the mistakes of backpropagation by hand."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from sympy import Expr

from chalknet.exercises.calculations.calculation import Calculation, InjectedMistake
from chalknet.ir.equations import Equation
from chalknet.ir.tensors import Entry
from chalknet.passes.circuit import Circuit
from chalknet.passes.gate_splitting import Gate, Operation


class CircuitCalculation(Calculation):
    def __init__(self, circuit: Circuit, backward: bool) -> None:
        super().__init__((*circuit.forward, *(circuit.backward if backward else ())))
        self._circuit = circuit

    def _reuse_outputs(self, equation: Equation) -> Equation:
        """Each gate is worked on its own."""
        return equation

    def enumerate_mutations(self) -> Iterator[tuple[str, Equation]]:
        circuit, gradients = self._circuit, self._circuit.gradients
        if len(self.equations) == len(circuit.gates):
            return
        for gate in circuit.gates:
            for wire in gate.wires:
                for name, value in self._list_wrong_gradients(gate, wire):
                    yield name, Equation(gradients[wire], value)
        for stem, branches in circuit.branches.items():
            for branch in branches:
                yield "paths-not-added", Equation(gradients[stem], gradients[branch])

    def _list_wrong_gradients(self, gate: Gate, wire: Entry) -> Iterator[tuple[str, Expr]]:
        circuit = self._circuit
        upstream, local = circuit.gradients[gate.output], circuit.local_derivatives[wire]
        if gate.operation is Operation.MULTIPLY and len(gate.wires) > 1:
            yield "not-swapped", upstream * circuit.stems.get(wire, wire)
        yield "no-upstream", local
        yield "no-local", upstream
        yield "wrong-sign", -upstream * local

    @cached_property
    def injected_mistakes(self) -> list[InjectedMistake]:
        """Every wire is asked for, so a repeated mistake is found at each wire on its own."""
        return [self.inject_mistake(name, (e,)) for name, e in self.enumerate_mutations()]
