"""The legend and the values of a computational graph's displays, in which each wire is a scalar."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from chalknet.export.readback.legends import convert_to_name
from chalknet.interpreter.arbitrary_precision import to_float
from chalknet.ir.equations import Equation
from chalknet.lessons.circuits.circuit_writer import CircuitWriter
from chalknet.lessons.circuits.sections import evaluate_circuit_example
from chalknet.lessons.lesson import Lesson
from chalknet.passes.circuit import build_circuit
from chalknet.passes.gate_splitting import create_scalar
from chalknet.verification.readback.instances import Definitions, Instance
from chalknet.verification.readback.names import DisplayLegend, TensorName
from chalknet.verification.readback.sizes import InstanceSizes
from chalknet.verification.readback.statements import DisplayContext, WorkedExample


def build_circuit_context(lesson: Lesson, legend: DisplayLegend) -> DisplayContext | None:
    """Return None for a graph that is too large to be split into gates."""
    circuit = build_circuit(lesson.model)
    if circuit is None:
        return None
    scalars = {wire: create_scalar(f"wire{number}") for number, wire in enumerate(circuit.names)}
    writer = CircuitWriter.for_lesson(lesson, circuit)
    names = [
        TensorName(convert_to_name(writer.typeset_symbol(wire)), scalar.tensor)
        for wire, scalar in scalars.items()
    ]
    equations: list[Equation] = []
    for gate in circuit.gates:
        equations += (Equation(w, circuit.stems[w]) for w in gate.wires if w in circuit.stems)
        equations.append(Equation(gate.output, gate.value))
    forward = tuple(Equation(*(side.xreplace(scalars) for side in e)) for e in equations)
    definitions = Definitions(forward, InstanceSizes(()))
    examples = []
    if evaluation := evaluate_circuit_example(lesson):
        fixed = {
            scalars[wire].tensor.id: np.array(to_float(evaluation.get_true_value(wire)))
            for wire in circuit.inputs
        }
        values = Instance(definitions, fixed=fixed)
        examples.append(WorkedExample(values, None, 2 * 10.0 ** (1 - evaluation.decimals)))
    return DisplayContext(replace(legend, tensors=names, objectives={}), definitions, examples)
