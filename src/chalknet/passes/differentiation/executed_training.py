"""The loss and the gradients as they run in floats."""

from __future__ import annotations

from functools import cached_property

from sympy import S

from chalknet.ir.equations import Equation, Equations, eliminate_dead_code
from chalknet.ir.roles import Role
from chalknet.model.model import Model
from chalknet.model.training.losses import LOSSES
from chalknet.passes.differentiation.training import (
    TrainingEquations,
    derive_vjp,
    get_output_cotangent,
)
from chalknet.passes.numerics.executed_form import derive_executed_form, get_executed_forward
from chalknet.passes.optimization.contractions import inline_shared_arrays
from chalknet.passes.rewrites import inline_equations


class ExecutedTraining:
    """Where the executed form differs from the printed one, the gradients are derived from it.

    Rewriting the printed gradients would not do: −y / a is already infinite where a underflows.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self._training = TrainingEquations.for_model(model)
        # The gradient by a named W + B A would otherwise be a matrix for each example.
        self.forward = inline_shared_arrays(get_executed_forward(model))

    @staticmethod
    def for_model(model: Model) -> ExecutedTraining:
        return model.run_pass(ExecutedTraining)

    @cached_property
    def costs(self) -> Equations:
        formulas = [term.equations for term in self.model.loss_terms if term.text not in LOSSES]
        typed = tuple(equation for equations in formulas for equation in equations)
        others = tuple(e for e in self._training.stable_costs if e not in typed)
        executed = derive_executed_form(typed, self.forward)
        if executed == typed:
            return self._training.stable_costs
        return eliminate_dead_code((*executed, *others), [others[-1].tensor.id])

    @property
    def is_rederived(self) -> bool:
        """If so, the gradient of an intermediate result may differ from the printed one."""
        printed = self.model.equations, self._training.stable_costs
        return (self.forward, self.costs) != printed and not self._training.is_perceptron

    @cached_property
    def backward(self) -> Equations:
        """The loss, the cost and the gradients."""
        if not self.is_rederived:
            return (*self.costs, *self._training.backward_with_outputs)
        forward = (*self.forward, *self.costs)
        seed = Equation(get_output_cotangent(forward)[()], S.One)
        chain = (seed, *derive_vjp(forward, set(self.model.differentiated_tensors.values())))
        gradients = inline_equations(chain, lambda e: e.tensor.root.role in (Role.LOSS, Role.COST))
        return (*self.costs, *gradients)

    @cached_property
    def equations(self) -> Equations:
        """The forward pass, without results that may overflow unread, and then `backward`."""
        results = (*self.model.output_tensors, *(equation.tensor for equation in self.backward))
        equations = (*self.forward, *self.backward)
        return eliminate_dead_code(equations, (tensor.id for tensor in results))
