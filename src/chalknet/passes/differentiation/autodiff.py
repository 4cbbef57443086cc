"""Reverse-mode differentiation of index equations.

For t[i] = f(..., q[j], ...), each occurrence of an entry of q adds dt[i] · ∂f/∂q[j] to dq[j],
summed over the remaining indices. An affine subscript, as in x[r + u], is solved for r. The
gradient of a recurrence is a recurrence in the opposite direction.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from sympy import Add, And, Dummy, Expr, Max, Min, Mul, Piecewise, Pow, S, exp, sign
from sympy.logic.boolalg import Boolean

from chalknet.ir.axes import Axis, AxisLength, Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call, VectorCall, differentiate_formula
from chalknet.ir.nodes import (
    ExpressionNode,
    Payload,
    find_nodes,
    remove_factors,
    require_known_node,
)
from chalknet.ir.roles import Role
from chalknet.ir.scans import group_scans
from chalknet.ir.selection import CausalMask, IndexArgMax, IndexMax
from chalknet.ir.subscripts import FlatIndex, ShiftedIndex, is_affine, parse_affine
from chalknet.ir.sums import (
    IndexSum,
    KroneckerDelta,
    UnrolledSum,
    build_nested_sum,
    create_fresh_index,
    substitute_indices,
)
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.activations import softmax, step
from chalknet.passes.optimization.auxiliaries import can_be_undefined

#: The indices that are bound at some node of an equation.
Scope = tuple[Index, ...]


class _Contribution(NamedTuple):
    """What one occurrence of `entry` adds to its gradient, before summing over `scope`."""

    entry: Entry
    value: Expr
    scope: Scope


def derive_gradients(equations: Equations, by: Collection[Tensor]) -> Equations:
    """Differentiate the last equation's target by the tensors `by` and all that depend on them.

    The first equation of the result is the seed. Without it, the result is a vector-Jacobian
    product that reads the target's gradient.
    """

    def get_gradient(tensor: Tensor) -> Tensor:
        return tensor.derive_tensor(Role.GRADIENT)

    output = equations[-1].target
    seed = Equation(get_gradient(output.tensor)[output.subscripts], S.One)
    return _ReverseSweep(equations, by, get_gradient, ()).derive_equations(seed)


def derive_jacobians(equations: Equations, by: Collection[Tensor]) -> Equations:
    """As `derive_gradients`, for a vector: row p of each result is the derivative of output p."""
    output = equations[-1].target
    (i,) = output.subscripts
    p = Index("p", i.axis)

    def get_jacobian(tensor: Tensor) -> Tensor:
        jacobian = replace(tensor.derive_tensor(Role.JACOBIAN), front=output.tensor)
        return jacobian.with_leading_axis(p.axis)

    seed = Equation(get_jacobian(output.tensor)[p, i], KroneckerDelta(p, i))
    return _ReverseSweep(equations, by, get_jacobian, (p,)).derive_equations(seed)


def compute_jvp(
    equation: Equation, target: Entry, active: set[Tensor], get_tangent: Callable[[Entry], Expr]
) -> tuple[Expr, Equations]:
    """Return the value of `target`, the tangent of the equation, and the argmaxes that it reads.

    The partial derivatives are those of reverse mode, times the tangent of each `active` entry.
    """
    if active.isdisjoint(equation.operands):
        return S.Zero, ()
    value, argmax_equations = _expand_maxima(equation)
    free_indices = Equation(target, value).indices
    terms = (
        build_nested_sum(partial * get_tangent(entry), *scope[len(free_indices) :])
        for entry, partial, scope in _compute_vjp(value, S.One, free_indices, active)
    )
    return Add(*terms), argmax_equations


class _ReverseSweep:
    """Accumulates each tensor's cotangent, visiting the equations from last to first."""

    def __init__(
        self,
        equations: Equations,
        variables: Collection[Tensor],
        get_cotangent: Callable[[Tensor], Tensor],
        row_indices: Scope,
    ) -> None:
        """`row_indices` are the leading indices that a cotangent has beyond those of its tensor."""
        self._variables = variables
        self._get_cotangent = get_cotangent
        self._row_indices = row_indices
        self._groups = [scan.equations for scan in group_scans(equations)]
        #: The tensors that depend on `variables`.
        self._active = set(variables)
        for group in self._groups:
            if any(self._active.intersection(equation.operands) for equation in group):
                self._active.update(equation.tensor for equation in group)
        self._active &= find_reachable_tensors(equations, _blocks_gradient)
        self._equations = equations
        self._first_readers = {
            operand: equation
            for group in reversed(self._groups)
            for equation in reversed(group)
            if equation.tensor in self._active
            for operand in equation.operands
        }
        self._pending_terms: dict[Tensor, list[Expr]] = {}
        self._result: list[Equation] = []

    def derive_equations(self, seed: Equation) -> Equations:
        for group in reversed(self._groups):
            if active := tuple(equation for equation in group if equation.tensor in self._active):
                self._differentiate_group(active)
        defined = {equation.tensor for equation in (seed, *self._result)}
        for variable in self._variables:
            target = self._get_cotangent_entry(variable.get_generic_entry())
            if target.tensor not in defined:
                self._result.append(Equation(target, S.Zero))
        return (seed, *self._result)

    def _differentiate_group(self, group: Equations) -> None:
        if len(group) > 1:
            self._reshape_before_scan(group[-1].tensor)
        argmax_equations: list[Equation] = []
        for equation in reversed(group):
            argmax_equations += self._propagate_cotangent(equation)
        is_recurrent = any(group[-1].tensor in equation.operands for equation in group)
        self._result += argmax_equations if is_recurrent else ()
        for equation in reversed(group):
            self._emit_cotangent(equation.tensor)
        self._result += () if is_recurrent else argmax_equations
        for equation in group:
            weights_first = sorted(
                equation.operands, key=lambda t: (-len(t.axes), t.role is not Role.WEIGHT)
            )
            for operand in weights_first:
                if operand in self._variables and self._first_readers[operand] is equation:
                    self._emit_cotangent(operand)

    def _reshape_before_scan(self, state: Tensor) -> None:
        """Give a flattened cotangent of `state` an equation of its own, outside the loop."""
        if any(term.has(FlatIndex) for term in self._pending_terms.get(state, ())):
            output = replace(state.with_part("out"), is_stepwise=False)
            self._pending_terms[output] = self._pending_terms[state]
            self._pending_terms[state] = [self._get_cotangent_entry(output.get_generic_entry())]
            self._emit_cotangent(output)

    def _propagate_cotangent(self, equation: Equation) -> Equations:
        """Add a term to each operand's cotangent. Return the argmax equations that these read."""
        value, argmax_equations = _expand_maxima(equation)
        if self._is_textbook_softmax(equation):
            value = value.inline_formula()
        cotangent = self._get_cotangent_entry(equation.target)
        for contribution in _compute_vjp(value, cotangent, equation.indices, self._active):
            terms = self._pending_terms.setdefault(contribution.entry.tensor, [])
            terms.append(_sum_contribution(contribution, cotangent))
        return argmax_equations

    def _is_textbook_softmax(self, equation: Equation) -> bool:
        """Whether it is a = softmax(z), whose gradient is derived from the exponentials.

        `reuse_softmax_output` then replaces those, which it can't tell from any others of z.
        """
        if not is_plain_softmax(equation):
            return False
        z = equation.operands[0]
        readers = (e for e in self._equations if z in e.operands and e.tensor != equation.tensor)
        return not any(reader.value.has(exp, VectorCall) for reader in readers)

    def _emit_cotangent(self, tensor: Tensor) -> None:
        if tensor in self._pending_terms:
            target = self._get_cotangent_entry(tensor.get_generic_entry())
            self._result.append(Equation(target, Add(*self._pending_terms.pop(tensor))))

    def _get_cotangent_entry(self, entry: Entry) -> Entry:
        return self._get_cotangent(entry.tensor)[(*self._row_indices, *entry.subscripts)]


def is_plain_softmax(equation: Equation) -> bool:
    """Whether `equation` is a[i] = softmax(z)[i], with the same subscripts on both sides."""
    if not isinstance(equation.value, VectorCall):
        return False
    terms = Add.make_args(equation.value.argument_at_output)
    z = Add(*(term for term in terms if not isinstance(term, CausalMask)))
    return isinstance(z, Entry) and z.subscripts == equation.target.subscripts


def find_reachable_tensors(equations: Equations, is_barrier: Callable[[Expr], bool]) -> set[Tensor]:
    """Return the tensors from which a path through no `is_barrier` node leads to the last one."""
    definitions = {equation.tensor: equation.value for equation in equations}
    reached: set[Tensor] = set()
    pending = [equations[-1].tensor.get_generic_entry()]
    while pending:
        node = pending.pop()
        if not isinstance(node, Entry):
            pending += () if is_barrier(node) else node.args
        elif node.tensor not in reached and node.tensor.role is not Role.PEAK:
            reached.add(node.tensor)
            pending.append(definitions.get(node.tensor, S.Zero))
    return reached


def is_stop_gradient(node: Expr) -> bool:
    return isinstance(node, Call) and node.function.stops_gradient


def _blocks_gradient(node: Expr) -> bool:
    return is_stop_gradient(node) or isinstance(node, KroneckerDelta | Boolean)


def has_zero_derivative(node: Expr) -> bool:
    """Whether `node` is a stop-gradient, a condition or a piecewise constant function."""
    is_flat_call = isinstance(node, Call) and node.function.derivative.formula == 0
    return is_flat_call or isinstance(node, sign) or _blocks_gradient(node)


def _expand_maxima(equation: Equation) -> tuple[Expr, Equations]:
    """Rewrite each max_j f[j] as Σ_j [j = argmax] f[j], where the argmax is a constant.

    Returns the new right-hand side, and the equations that define the argmax tensors.
    """
    argmax_equations: list[Equation] = []

    def expand_node(node: Expr, scope: Scope) -> Expr:
        if not node.has(IndexMax):
            return node
        bound = node.bound_indices if isinstance(node, ExpressionNode) else ()
        if not isinstance(node, IndexMax):
            return node.func(*(expand_node(argument, scope + bound) for argument in node.args))
        indices = tuple(index for index in dict.fromkeys(scope) if index in node.free_symbols)
        argmax = Tensor.from_role(Role.ARGMAX, equation.tensor.layer, [i.axis for i in indices])
        if node is not equation.value or equation.tensor.role is not Role.ACTIVATION:
            argmax = argmax.with_part(f"{equation.tensor.id}_{len(argmax_equations)}_")
        argmax_equations.append(Equation(argmax[indices], IndexArgMax(*node.args)))
        position = bound[0]
        if node.ignores_padding or len(bound) > 1:
            window = Axis.from_parts(f"window{argmax.part}{argmax.layer}", [i.axis for i in bound])
            position = FlatIndex.from_parts(window, *bound)
        body = KroneckerDelta(argmax[indices], position) * expand_node(node.body, scope + bound)
        return reduce(IndexSum, reversed(bound), body)

    return expand_node(equation.value, equation.indices), tuple(argmax_equations)


def _compute_vjp(
    node: Expr, cotangent: Expr, scope: Scope, active: set[Tensor]
) -> Iterator[_Contribution]:
    """Propagate the `cotangent` of `node` to each occurrence of an entry of an `active` tensor."""
    if not any(entry.tensor in active for entry in find_nodes(node, Entry)):
        return
    match node:
        case Entry():
            yield _Contribution(node, cotangent, scope)
        case _ if _blocks_gradient(node):
            return
        case VectorCall():
            yield from _compute_softmax_vjp(node, cotangent, scope, active)
        case IndexSum():
            index = create_fresh_index(node.index.name, node.index.axis, cotangent, *scope)
            body = substitute_indices(node.body, {node.index: index})
            yield from _compute_vjp(body, cotangent, (*scope, index), active)
        case Piecewise():
            yield from _compute_cases_vjp(node.args, cotangent, scope, active)
        case Max() | Min() if node.has(Piecewise):
            yield from _compute_weighted_extremum_vjp(node, cotangent, scope, active)
        case Max() | Min():
            yield from _compute_cases_vjp(_list_extremum_cases(node), cotangent, scope, active)
        case _:
            require_known_node(node, (Call,), "differentiation")
            for position, argument in enumerate(node.args):
                if argument.has(Entry):
                    partial = _derive_partial(node, position)
                    yield from _compute_vjp(argument, cotangent * partial, scope, active)


def _compute_softmax_vjp(
    call: VectorCall, cotangent: Expr, scope: Scope, active: set[Tensor]
) -> Iterator[_Contribution]:
    """∂ log a[i] / ∂u[k] is [i = k] − a[k], for a = softmax(u). No exponential can overflow."""
    if call.function == softmax():
        cotangent *= call
    yield from _compute_vjp(call.argument_at_output, cotangent, scope, active)
    k = create_fresh_index("k", call.index.axis, cotangent, *scope)
    probability = VectorCall(Payload(softmax()), call.argument, call.index, k)
    argument = substitute_indices(call.argument, {call.index: k})
    yield from _compute_vjp(argument, -cotangent * probability, (*scope, k), active)


def _compute_cases_vjp(
    cases: Sequence[tuple[Expr, Boolean]], cotangent: Expr, scope: Scope, active: set[Tensor]
) -> Iterator[_Contribution]:
    """Differentiate each case under its own condition, so that no unselected one gives a NaN.

    The singular factors of `cotangent` move under the conditions too: sqrt(max(0, u)) has the
    derivative 0 for u < 0, not 0 / 0.
    """
    singular_factors = list(filter(_is_singular, Mul.make_args(cotangent)))
    singular, regular = Mul(*singular_factors), remove_factors(cotangent, singular_factors)
    # The placeholder keeps the indices of `cotangent` from being chosen as summation indices.
    placeholder = UnrolledSum(Dummy(), *cotangent.free_symbols)
    derivatives: dict[tuple[Entry, Scope], list[Expr]] = {}
    for number, (value, _) in enumerate(cases):
        for entry, term, inner_scope in _compute_vjp(value, placeholder, scope, active):
            by_case = derivatives.setdefault((entry, inner_scope), [S.Zero] * len(cases))
            by_case[number] += singular * term.xreplace({placeholder: S.One})
    conditions = [condition for _, condition in cases]
    for (entry, inner_scope), by_case in derivatives.items():
        derivative = Piecewise(*zip(by_case, conditions, strict=True))
        yield _Contribution(entry, regular * derivative, inner_scope)


def _is_singular(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.base.has(Entry) and not factor.exp.is_nonnegative)


def _compute_weighted_extremum_vjp(
    extremum: Max | Min, cotangent: Expr, scope: Scope, active: set[Tensor]
) -> Iterator[_Contribution]:
    """As `_list_extremum_cases` decides, but by factors: SymPy mishandles cases in a condition."""
    first, rest = _split_extremum(extremum)
    margin = rest - first if isinstance(extremum, Max) else first - rest
    weight = (1 + sign(margin)) / 2 if first.has(Entry) else step()(margin)
    yield from _compute_vjp(first, cotangent * (1 - weight), scope, active)
    yield from _compute_vjp(rest, cotangent * weight, scope, active)


def _split_extremum(extremum: Max | Min) -> tuple[Expr, Expr]:
    """Return one operand, which is a constant if any is, and the extremum of the others."""
    first, *others = sorted(extremum.args, key=lambda argument: bool(argument.has(Entry)))
    return first, extremum.func(*others)


def _list_extremum_cases(extremum: Max | Min) -> list[tuple[Expr, Boolean]]:
    """A number wins a tie, as in PyTorch's ReLU. Two variables share it, as in its `maximum`."""
    first, rest = _split_extremum(extremum)
    selects_first, selects_rest = first > rest, rest > first
    if isinstance(extremum, Min):
        selects_first, selects_rest = first < rest, rest < first
    if not first.has(Entry):
        return [(rest, selects_rest), (first, S.true)]
    # With a sum on both sides, SymPy's canonical form of a condition may alternate without end.
    if first.is_Add and rest.is_Add:
        margin = rest - first if isinstance(extremum, Min) else first - rest
        selects_first, selects_rest = margin > 0, margin < 0
    return [(first, selects_first), (rest, selects_rest), ((first + rest) / 2, S.true)]


def _derive_partial(node: Expr, position: int) -> Expr:
    """Return the derivative of one operation by its operand at `position`."""
    before, after = node.args[:position], node.args[position + 1 :]
    if isinstance(node, Add):
        return S.One
    if isinstance(node, Mul):
        return Mul(*before, *after)
    if isinstance(node, Pow) and position == 0:  # SymPy's p uᵖ / u is undefined at u = 0.
        return node.exp * node.base ** (node.exp - 1)
    operand = Dummy(real=True)
    derivative = differentiate_formula(node.func(*before, operand, *after), operand)
    return derivative.xreplace({operand: node.args[position]})


def _sum_contribution(contribution: _Contribution, cotangent: Entry) -> Expr:
    """Return the contribution's sum, as a function of the tensor's conventional indices.

    `cotangent` is that of the equation's target.
    """
    entry, value, scope = contribution
    renaming: dict[Index, Index] = {}
    pairs = zip(entry.subscripts, entry.tensor.get_generic_entry().subscripts, strict=True)
    for axis, (subscript, conventional) in enumerate(pairs):
        if isinstance(subscript, Index) and subscript not in renaming:
            renaming[subscript] = conventional
            continue
        position = Index(f"solved{axis}", conventional.axis)
        renaming[position] = conventional
        if isinstance(subscript, ShiftedIndex) and _is_invertible(subscript, contribution):
            inverse = ShiftedIndex(position, -subscript.offset)
            value = substitute_indices(value, {subscript.index: inverse})
            scope = tuple(other for other in scope if other != subscript.index)
        elif isinstance(subscript, ShiftedIndex):
            value *= KroneckerDelta(position, subscript.index + subscript.offset)
        elif is_affine(subscript) and _is_solvable(subscript, contribution, cotangent):
            index, _ = parse_affine(subscript).coefficients[0]
            solution = index + (position - subscript) / subscript.coeff(index)
            value = substitute_indices(_guard_singularity(value, index), {index: solution})
            scope = tuple(other for other in scope if other != index)
        elif isinstance(subscript, Entry):
            value *= KroneckerDelta(subscript, position)
        else:
            value *= KroneckerDelta(position, subscript)
    summed_indices = (index for index in scope if index not in renaming)
    return substitute_indices(build_nested_sum(value, *summed_indices), renaming)


def _is_invertible(subscript: ShiftedIndex, contribution: _Contribution) -> bool:
    """Whether the shifted index can be eliminated, rather than summed over.

    Some factor must be 0 wherever it is out of range, and it may occur only in whole subscripts.
    """
    entry, value, _ = contribution
    index = subscript.index
    factors = Mul.make_args(value)
    has_range = any(isinstance(f, Entry) and index in f.subscripts for f in factors)
    entries = find_nodes(value, Entry)
    subscripts = (s for other in entries for s in other.subscripts if s.has(index))
    is_whole = all(s == index or isinstance(s, ShiftedIndex) for s in subscripts)
    is_operand = value.xreplace({other: Dummy() for other in entries}).has(index)
    occurs_once = sum(other.has(index) for other in entry.subscripts) == 1
    return has_range and is_whole and occurs_once and not is_operand


def _is_solvable(subscript: Expr, contribution: _Contribution, cotangent: Entry) -> bool:
    """Whether the subscript's first index can be eliminated, rather than summed over.

    That relies on `cotangent` being 0 wherever the index is out of range.
    """
    affine = parse_affine(subscript)
    index, coefficient = affine.coefficients[0]
    occurs_once = sum(other.has(index) for other in contribution.entry.subscripts) == 1
    value = contribution.value
    can_guard = abs(coefficient) == 1 == affine.divisor or not _needs_guard(value, index)
    return occurs_once and index in cotangent.subscripts and can_guard


def _needs_guard(value: Expr, index: Index) -> bool:
    """Whether `value` could be undefined, rather than 0, where `index` is out of range."""
    factors = (factor for factor in Mul.make_args(value) if index in factor.free_symbols)
    return any(can_be_undefined(factor) or factor.has(VectorCall) for factor in factors)


def _guard_singularity(value: Expr, index: Index) -> Expr:
    if not _needs_guard(value, index):
        return value
    is_in_range = And(index >= 1, index <= AxisLength.from_axis(index.axis))
    return Piecewise((value, is_in_range), (0, True))
