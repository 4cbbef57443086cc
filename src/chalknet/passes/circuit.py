"""A circuit of scalar gates, and backpropagation through it.

    ∂f/∂operand = ∂f/∂output · ∂output/∂operand        ∂f/∂wire = Σ ∂f/∂branch

A wire that several operands read has a branch for each, so that every local derivative and every
gradient belongs to one edge of the drawing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from sympy import Expr, S, sign
from sympy.core.relational import Relational

from chalknet import limits
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call
from chalknet.ir.nodes import find_nodes, rewrite_bottom_up
from chalknet.ir.roles import Role
from chalknet.ir.selection import UnrolledMax
from chalknet.ir.sums import UnrolledSum
from chalknet.ir.tensors import Entry
from chalknet.model.computational_graph import with_example_sizes
from chalknet.model.model import Model
from chalknet.passes.differentiation.autodiff import derive_gradients
from chalknet.passes.gate_splitting import (
    CircuitSizeError,
    Gate,
    GateSplitter,
    Operation,
    WireName,
    create_port,
    create_scalar,
)
from chalknet.passes.rewrites import reuse_activation_outputs
from chalknet.passes.unroll import count_equation_terms

#: The first of these that no typed name starts with names the other wires.
_WIRE_LETTERS = "qpuvrsgkabcdhtz"


class Circuit:
    def __init__(
        self, model: Model, gates: Sequence[Gate], names: Mapping[Entry, WireName]
    ) -> None:
        #: The computational graph, with numeric sizes.
        self.model = model
        self.output = gates[-1].output
        #: The wires that the equations name.
        self.typed_wires = set(names)
        self.names = _name_all_wires(gates, names)
        #: In evaluation order, with the operands of the text.
        self.unbranched_gates = gates
        #: The entries of the model's inputs that a gate reads.
        self.inputs = [
            wire
            for tensor in model.input_tensors
            for wire in sorted((w for w in names if w.tensor == tensor), key=names.__getitem__)
        ]
        #: Of each wire that several operands read.
        self.branches: dict[Entry, list[Entry]] = {}
        #: The wire that each branch is a copy of.
        self.stems: dict[Entry, Entry] = {}
        read_counts = Counter(wire for gate in gates for wire in gate.wires)

        def connect_operand(operand: Expr) -> Expr:
            return self._add_branch(operand) if read_counts[operand] > 1 else operand

        #: The same, with a branch for each read of a wire that has several.
        self.gates = [g._replace(operands=tuple(map(connect_operand, g.operands))) for g in gates]
        numbered = {wire: create_scalar(f"wire{n}").tensor for n, wire in enumerate(self.names, 1)}
        #: The derivative of the circuit's output by each wire.
        self.gradients = {w: t.derive_tensor(Role.GRADIENT)[()] for w, t in numbered.items()}
        #: For each wire that a gate reads, the derivative of that gate's output by it.
        self.local_derivatives = {
            wire: numbered[wire].derive_tensor(Role.JACOBIAN)[()]
            for gate in self.gates
            for wire in gate.wires
        }
        #: For each of both kinds of derivative, the wire that it is of and the wire that it is by.
        self.derivative_wires = {entry: (self.output, w) for w, entry in self.gradients.items()}
        for gate in self.gates:
            self.derivative_wires |= {
                self.local_derivatives[w]: (gate.output, w) for w in gate.wires
            }

    def _add_branch(self, stem: Entry) -> Entry:
        branch = create_scalar(f"branch{len(self.stems) + 1}")
        self.stems[branch] = stem
        self.branches.setdefault(stem, []).append(branch)
        self.names[branch] = self.names[stem]._replace(branch=len(self.branches[stem]))
        return branch

    @cached_property
    def local_formulas(self) -> dict[Entry, Expr]:
        """The value of each of `local_derivatives`, in the gate's operands and its output."""
        return dict(pair for gate in self.gates for pair in _differentiate_gate(gate))

    @cached_property
    def forward(self) -> Equations:
        """One equation for each gate. They read stems, not branches."""
        return tuple(Equation(gate.output, gate.value) for gate in self.unbranched_gates)

    @cached_property
    def backward(self) -> Equations:
        gradients = self.gradients
        equations = [Equation(gradients[self.output], S.One)]
        for gate in reversed(self.gates):
            for wire in gate.wires:
                local = self.local_derivatives[wire]
                equations.append(Equation(local, self.local_formulas[wire].xreplace(self.stems)))
                equations.append(Equation(gradients[wire], gradients[gate.output] * local))
            for stem in self.find_completed_stems(gate):
                terms = (gradients[branch] for branch in self.branches[stem])
                equations.append(Equation(gradients[stem], UnrolledSum(*terms)))
        return tuple(equations)

    def list_breakpoint_margins(self, gate: Gate) -> list[Expr]:
        """Return expressions in stems, of which one is 0 where `gate` is not differentiable."""
        if gate.operation in (Operation.MAX, Operation.MIN):
            # The distance from the extremum to the runner-up.
            direction = 1 if gate.operation is Operation.MAX else -1
            values = [direction * operand for operand in gate.operands]
            rests = (UnrolledMax(*values[:k], *values[k + 1 :]) for k in range(len(values)))
            margins = [UnrolledMax(*(UnrolledSum(direction * gate.output, -r) for r in rests))]
        else:
            formulas = [gate.value, *(self.local_formulas[wire] for wire in gate.wires)]
            margins = [n.lhs - n.rhs for f in formulas for n in find_nodes(f, Relational)]
            margins += [node.args[0] for f in formulas for node in find_nodes(f, sign)]
        return [margin.xreplace(self.stems) for margin in margins]

    def find_completed_stems(self, gate: Gate) -> list[Entry]:
        """Return the wires whose first branch `gate` reads, which backpropagation reaches last."""
        return [self.stems[wire] for wire in gate.wires if self.names[wire].branch == 1]


def _name_all_wires(
    gates: Sequence[Gate], names: Mapping[Entry, WireName]
) -> dict[Entry, WireName]:
    initials = {name.name[0] for name in names.values()}
    all_names = dict(names)
    letter = next((letter for letter in _WIRE_LETTERS if letter not in initials), "gate")
    unnamed = [gate.output for gate in gates if gate.output not in all_names]
    for number, wire in enumerate(unnamed, 1):
        all_names[wire] = WireName(letter, (number,) if len(unnamed) > 1 else ())
    return all_names


def _differentiate_gate(gate: Gate) -> Iterator[tuple[Entry, Expr]]:
    """Yield each wire that `gate` reads with its local derivative. σ′(z) becomes a (1 − a)."""
    ports = {create_port(k).tensor: w for k, w in enumerate(gate.operands) if isinstance(w, Entry)}
    equation = Equation(gate.output, gate.formula)
    seed, *gradients = derive_gradients((equation,), ports.keys())
    by_port = {e.tensor.base: e.value.xreplace({seed.target: S.One}) for e in gradients}

    def inline_derivative(node: Expr) -> Expr | None:
        is_derivative = isinstance(node, Call) and node.function.antiderivative
        return node.inline_formula() if is_derivative else None

    for port, wire in ports.items():
        derivative = reuse_activation_outputs(by_port.get(port, S.Zero), (equation,))
        yield wire, gate.substitute_operands(rewrite_bottom_up(derivative, inline_derivative))


def build_circuit(model: Model) -> Circuit | None:
    """Return the circuit of a model that `has_circuit`, or None if it is too large to draw."""
    return model.run_pass(_split_into_circuit)


def _split_into_circuit(model: Model) -> Circuit | None:
    sized = with_example_sizes(model)
    if max(map(count_equation_terms, sized.equations)) <= limits.CIRCUIT_GATES.maximum:
        with suppress(CircuitSizeError):
            splitter = GateSplitter(sized)
            return Circuit(sized, splitter.gates, splitter.names)
    return None
