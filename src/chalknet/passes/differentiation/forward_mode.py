"""Forward-mode differentiation of index equations.

For t[i] = f(..., q[j], ...), the tangent of t[i] is the sum of ∂f/∂q[j] · (tangent of q[j]) over
each occurrence of an entry of q. The tangent of a recurrence is a recurrence in the same direction.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from sympy import Expr, S, exp

from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call, VectorCall
from chalknet.ir.nodes import find_nodes, rewrite_bottom_up
from chalknet.ir.roles import Role
from chalknet.ir.scans import group_mutually_dependent
from chalknet.ir.tensors import Entry, Tensor
from chalknet.passes import rewrites
from chalknet.passes.differentiation.autodiff import compute_jvp

#: Returns the tangent of an entry, which is an entry itself unless it is a seed.
TangentFunction = Callable[[Entry], Expr]


def differentiate_equation(
    equation: Equation, active: Collection[Tensor], get_tangent: TangentFunction
) -> Equations:
    """Return the equations of any argmaxes, then that of the tangent of the equation's target.

    Only the tensors in `active` have a tangent that isn't 0.
    """
    target = get_tangent(equation.target)
    value, argmax_equations = compute_jvp(equation, target, set(active), get_tangent)
    if isinstance(equation.value, VectorCall) and _is_plain_call(equation) and value != 0:
        value = _reuse_softmax_output(value, equation)
    return (*argmax_equations, Equation(target, value))


def _reuse_softmax_output(tangent: Expr, forward: Equation) -> Expr:
    """In the tangent of `forward`, softmax(z)[k] is a[k], or after a log-softmax exp(a[k])."""

    def reuse_output(node: Expr) -> Expr | None:
        if not isinstance(node, VectorCall):
            return None
        output = forward.tensor[node.argument_at_output.subscripts]
        return output if node.function == forward.value.function else exp(output)

    return rewrites.factor_common_terms(rewrite_bottom_up(tangent, reuse_output))


def _is_plain_call(equation: Equation) -> bool:
    """Whether it is a[i, …] = g(z[i, …]), so that a can stand for the call."""
    match call := equation.value:
        case VectorCall():
            argument = call.argument_at_output
        case Call():
            argument = call.argument
        case _:
            return False
    return isinstance(argument, Entry) and argument.subscripts == equation.target.subscripts


def sweep_forward(
    equations: Equations,
    seeds: Collection[Tensor],
    differentiate: Callable[[Equation, set[Tensor]], Equations],
) -> Iterator[Equation]:
    """Yield what `differentiate` gives for each equation and the tensors with a nonzero tangent.

    Those tensors start as `seeds`. Within a recurrence, they are a fixed point.
    """
    active = set(seeds)
    for group, is_cyclic in group_mutually_dependent(equations):
        while True:
            results = [differentiate(equation, active) for equation in group]
            pairs = zip(group, results, strict=True)
            added = {
                equation.tensor for equation, result in pairs if result[-1].value != 0
            } - active
            active |= added
            if not added or not is_cyclic:
                break
        yield from (equation for result in results for equation in result)


def derive_tangents(equations: Equations, variables: Collection[Tensor]) -> Equations:
    """Return each tensor's derivative along one direction, given the tangents of `variables`.

    A tangent that is 0 everywhere has no equation.
    """

    def get_tangent(entry: Entry) -> Entry:
        return entry.tensor.derive_tensor(Role.TANGENT)[entry.subscripts]

    def differentiate(equation: Equation, active: set[Tensor]) -> Equations:
        *argmax_equations, tangent = differentiate_equation(equation, active, get_tangent)
        calls = find_nodes(tangent.value, Call)
        zeros = {call: S.Zero for call in calls if call.function.formula == 0}
        return (*argmax_equations, tangent._replace(value=tangent.value.xreplace(zeros)))

    return tuple(e for e in sweep_forward(equations, variables, differentiate) if e.value != 0)


def derive_hvp(forward: Equations, vjp: Equations, variables: Collection[Tensor]) -> Equations:
    """Return `vjp`, and the tangents of both passes, which end in Hessian-vector products.

    They read the results of `forward`, its output's cotangent, and the tangents of `variables`.
    """

    def reuse_outputs(equations: Equations) -> Equations:
        reuse = rewrites.reuse_activation_outputs
        return tuple(e._replace(value=reuse(e.value, activations)) for e in equations)

    activations = tuple(equation for equation in forward if _is_plain_call(equation))
    vjp = reuse_outputs(vjp)
    tangents = reuse_outputs(derive_tangents((*forward, *vjp), variables))
    return tuple({equation.tensor.id: equation for equation in (*vjp, *tangents)}.values())
