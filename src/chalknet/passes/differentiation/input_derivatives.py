"""The first and second derivatives of every layer by the network's inputs, in forward mode.

    ∂a[i]/∂x[p]        = g′(z[i]) ∂z[i]/∂x[p]
    ∂²a[i]/∂x[p]∂x[q]  = g″(z[i]) ∂z[i]/∂x[p] ∂z[i]/∂x[q] + g′(z[i]) ∂²z[i]/∂x[p]∂x[q]
    ∇²a[i]             = g″(z[i]) Σ_p (∂z[i]/∂x[p])² + g′(z[i]) ∇²z[i]

Each line reads only the layer before, so their number grows linearly with the depth.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import combinations_with_replacement, count

from sympy import Add, Expr, Mul

from chalknet.errors import ChalknetError
from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.sums import KroneckerDelta, build_nested_sum
from chalknet.ir.tangents import get_derivative_tensor
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.model import Model
from chalknet.passes.differentiation.forward_mode import (
    TangentFunction,
    differentiate_equation,
    sweep_forward,
)
from chalknet.passes.differentiation.result_reuse import reuse_typed_results


def _get_derivative(variable: Entry, entry: Entry) -> Expr:
    if entry.tensor == variable.tensor:
        return Mul(*map(KroneckerDelta, entry.subscripts, variable.subscripts))
    derivative = get_derivative_tensor(entry.tensor, variable.tensor)
    return derivative[(*entry.subscripts, *variable.subscripts)]


def _get_laplacian(entry: Entry) -> Entry:
    return entry.tensor.derive_tensor(Role.LAPLACIAN)[entry.subscripts]


def _differentiate_equation(
    equation: Equation, active: set[Tensor], get_tangent: TangentFunction
) -> Equations:
    """The derivative of a typed a = exp(u) is written with a."""
    *argmax_equations, tangent = differentiate_equation(equation, active, get_tangent)
    if equation.tensor.is_typed and equation.tensor.base is None:
        tangent = tangent._replace(value=reuse_typed_results(tangent.value, (equation,)))
    return (*argmax_equations, tangent)


class InputDerivatives:
    """A derivative that is 0 everywhere has an equation, which no other one reads."""

    def __init__(self, model: Model) -> None:
        model.require_jacobian()
        self.model = model
        self.inputs = [t for t in model.input_tensors if not model.get_vocabulary_size(t)]
        if not self.inputs or any(len(tensor.axes) > 1 for tensor in self.inputs):
            raise ChalknetError(
                "second derivatives are written only by inputs that are vectors or numbers, not "
                "images, sequences or token ids. For their values, use net.hessian(x)."
            )
        taken = {i.name for e in model.equations for side in e for i in find_nodes(side, Index)}
        candidates = (letter + "'" * primes for primes in count() for letter in "pqrs")
        letters = (letter for letter in candidates if letter not in taken)
        self._first_letter, self._second_letter = next(letters), next(letters)

    @staticmethod
    def for_model(model: Model) -> InputDerivatives:
        """Return the instance that the check and the notes share."""
        return model.run_pass(InputDerivatives)

    def get_variable(self, x: Tensor, is_second: bool = False) -> Entry:
        """Return x[p], or for the second differentiation x[q]."""
        letter = self._second_letter if is_second else self._first_letter
        return x[tuple(Index(letter, axis) for axis in x.axes)]

    def get_second_derivative(self, entry: Entry, u: Entry, v: Entry) -> Expr:
        """Return ∂²entry/∂u∂v, which has an equation only with the earlier input first."""
        u, v = sorted((u, v), key=lambda variable: self.inputs.index(variable.tensor))
        return _get_derivative(v, _get_derivative(u, entry))

    def define_laplacian(self, tensor: Tensor) -> Equation:
        """Return ∇²t = Σ_p ∂²t/∂x[p]², for the forward tensor t."""
        entry = tensor.get_generic_entry()
        terms = (
            build_nested_sum(self.get_second_derivative(entry, x, x), *x.subscripts)
            for x in map(self.get_variable, self.inputs)
        )
        return Equation(_get_laplacian(entry), Add(*terms))

    @cached_property
    def _first_by_input(self) -> dict[Tensor, dict[Tensor, Equation]]:
        """By input, the equation of each forward tensor's derivative."""
        return {
            x: {e.tensor.base: e for e in equations if e.tensor.base}
            for x, equations in zip(self.inputs, self._first_sweeps, strict=True)
        }

    @cached_property
    def _first_sweeps(self) -> list[Equations]:
        sweeps = []
        for x in self.inputs:
            get_tangent = partial(_get_derivative, self.get_variable(x))
            differentiate = partial(_differentiate_equation, get_tangent=get_tangent)
            sweeps.append(tuple(sweep_forward(self.model.equations, {x}, differentiate)))
        return sweeps

    def _list_dependents(self, x: Tensor) -> set[Tensor]:
        return {x, *(tensor for tensor, e in self._first_by_input[x].items() if e.value != 0)}

    @cached_property
    def first(self) -> Equations:
        """∂t/∂x[p] for each forward tensor t, one input after the other."""
        return _drop_repeats(equation for sweep in self._first_sweeps for equation in sweep)

    @cached_property
    def second(self) -> Equations:
        """∂²t/∂x[p]∂x[q], for each pair of inputs. They read `first`."""
        equations: list[Equation] = []
        for x, other in combinations_with_replacement(self.inputs, 2):
            get_tangent = partial(_get_derivative, self.get_variable(other, is_second=True))
            differentiate = partial(_differentiate_equation, get_tangent=get_tangent)
            first = tuple(self._first_by_input[x].values())
            equations += sweep_forward(first, self._list_dependents(other), differentiate)
        return _drop_repeats(equations, self.first)

    @cached_property
    def laplacian(self) -> Equations:
        """∇²t = Σ_p ∂²t/∂x[p]², over all inputs. They read `first`, but not `second`."""
        dependents = {x: self._list_dependents(x) for x in self.inputs}

        def differentiate(equation: Equation, active: set[Tensor]) -> Equations:
            # A second derivative is linear in its operands' second derivatives, with the first
            # derivative's coefficients. The remaining terms differentiate those coefficients.
            *argmax_equations, linear = _differentiate_equation(equation, active, _get_laplacian)
            terms = [linear.value]
            for x in self.inputs:
                variable = self.get_variable(x)
                *others, quadratic = _differentiate_equation(
                    self._first_by_input[x][equation.tensor],
                    dependents[x],
                    partial(_get_derivative, variable),
                )
                argmax_equations += others
                summands = Add.make_args(quadratic.value)
                terms += (build_nested_sum(term, *variable.subscripts) for term in summands)
            return (*argmax_equations, linear._replace(value=Add(*terms)))

        return _drop_repeats(sweep_forward(self.model.equations, (), differentiate), self.first)


def _drop_repeats(equations: Iterable[Equation], defined: Sequence[Equation] = ()) -> Equations:
    """Every sweep defines the argmaxes that it reads."""
    defined_ids = {equation.tensor.id for equation in defined}
    return tuple({e.tensor.id: e for e in equations if e.tensor.id not in defined_ids}.values())
