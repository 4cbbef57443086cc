"""A program: index equations with declared inputs, parameters and outputs, validated together."""

from __future__ import annotations

from dataclasses import dataclass

from chalknet.ir.equations import Equations
from chalknet.ir.nodes import InvalidProgramError
from chalknet.ir.tensors import Tensor
from chalknet.ir.validation import validate_dataflow, validate_equation, validate_scans

__all__ = ["InvalidProgramError", "Program"]


@dataclass(frozen=True)
class Program:
    """Equations for one example, in evaluation order. Construction raises `InvalidProgramError`.

    Besides `inputs` and `parameters`, an equation may read any tensor of the kind `CONSTANT`.
    """

    inputs: tuple[Tensor, ...]
    parameters: tuple[Tensor, ...]
    equations: Equations
    outputs: tuple[Tensor, ...]

    def __post_init__(self) -> None:
        for equation in self.equations:
            validate_equation(equation)
        validate_dataflow((*self.inputs, *self.parameters), self.equations, self.outputs)
        validate_scans(self.equations)
