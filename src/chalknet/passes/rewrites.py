"""Named rewrites that turn correct equations into the textbook's forms. The check covers each."""

from __future__ import annotations

from collections.abc import Callable

from sympy import Add, Dummy, Expr, Mul, Pow, S, cancel, exp, log

from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call, VectorCall
from chalknet.ir.nodes import find_nodes, rewrite_bottom_up
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum, PaddedEntry, build_sum, substitute_indices
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.activations import log_softmax, sigmoid, softmax, softplus


def inline_equations(equations: Equations, should_inline: Callable[[Equation], bool]) -> Equations:
    """Drop the equations that `should_inline` selects, and substitute them where they are read."""
    inlined: dict[Tensor, Equation] = {}
    kept = []
    for equation in equations:
        value = equation.value
        for operand in equation.operands:
            if operand in inlined:
                value = inlined[operand].substitute_into(value)
        equation = Equation(equation.target, normalize_sums(value))
        if should_inline(equation):
            inlined[equation.tensor] = equation
        else:
            kept.append(equation)
    return tuple(kept)


def restore_typed_equations(equations: Equations) -> Equations:
    """Return `equations` as they were typed, without the pre-activations that have no name."""
    implicit = [equation for equation in equations if equation.tensor.is_implicit]
    restored = []
    for target, value in equations:
        for definition in reversed(implicit):
            value = definition.substitute_into(value)
        if not target.tensor.is_implicit:
            restored.append(Equation(target, value))
    return tuple(restored)


def normalize_sums(expression: Expr) -> Expr:
    """Factor constants out of sums, and rename a summed index to k if its letter is also free."""
    free_names = {symbol.name for symbol in expression.free_symbols}

    def normalize_sum(node: Expr) -> Expr | None:
        if not isinstance(node, IndexSum):
            return None
        k = Index("k", node.index.axis)
        if node.index.name in (*free_names, "k'") and k not in node.body.free_symbols:
            return build_sum(substitute_indices(node.body, {node.index: k}), k)
        return build_sum(node.body, node.index)

    return rewrite_bottom_up(expression, normalize_sum)


def remove_unit_sums(equation: Equation) -> Equation:
    """Replace each sum over an axis of size 1 by its one term."""

    def remove_sum(node: Expr) -> Expr | None:
        if isinstance(node, IndexSum) and node.index.axis.size == 1:
            return substitute_indices(node.body, {node.index: S.One})
        return None

    return equation._replace(value=rewrite_bottom_up(equation.value, remove_sum))


def factor_common_terms(expression: Expr) -> Expr:
    """a b + a c becomes a (b + c)."""
    terms = Add.make_args(expression)
    common = set.intersection(*(set(Mul.make_args(term)) for term in terms))
    # Division would turn an indicator's case 0 into an infinity.
    cofactors = (Mul(*(f for f in Mul.make_args(term) if f not in common)) for term in terms)
    return Mul(*common) * Add(*cofactors)


def distribute_product(expression: Expr) -> Expr:
    """a (b + c) becomes a b + a c."""
    total = next((factor for factor in Mul.make_args(expression) if factor.is_Add), S.One)
    return Add(*(term * (expression / total) for term in Add.make_args(total)))


def cancel_fraction(expression: Expr) -> Expr:
    """Put `expression` over one denominator, and cancel common factors."""
    placeholders = {entry: Dummy() for entry in find_nodes(expression, Entry)}
    result = cancel(expression.xreplace(placeholders))
    return result.xreplace({placeholder: entry for entry, placeholder in placeholders.items()})


def apply_unit_target_sum(expression: Expr) -> Expr:
    """Σ_k y[k] becomes 1, for a target that is one-hot or a distribution."""
    sums = _find_sums_of(expression, lambda tensor: tensor.role is Role.TARGET)
    return expression.xreplace(dict.fromkeys(sums, S.One))


def _find_sums_of(expression: Expr, is_selected: Callable[[Tensor], bool]) -> list[IndexSum]:
    """Return the sums whose body is just an entry of a selected tensor."""
    sums = find_nodes(expression, IndexSum)
    return [node for node in sums if isinstance(node.body, Entry) and is_selected(node.body.tensor)]


def reuse_activation_outputs(expression: Expr, forward: Equations) -> Expr:
    """σ′(z) becomes σ(z)(1 − σ(z)), and each g(z[i]) that `forward` defines becomes its a[i]."""
    outputs = {
        (equation.value.function, equation.value.argument.tensor): equation.tensor
        for equation in forward
        if isinstance(equation.value, Call) and isinstance(equation.value.argument, Entry)
    }

    def reuse_output(node: Expr) -> Expr | None:
        if not isinstance(node, Call) or not isinstance(node.argument, Entry):
            return None
        argument = node.argument.tensor
        if (node.function, argument) in outputs:
            return outputs[node.function, argument][node.argument.subscripts]
        activation = node.function.antiderivative
        if activation and (activation, argument) in outputs and derivative_uses_output(node):
            return rewrite_bottom_up(node.inline_formula(), reuse_output)
        return None

    return rewrite_bottom_up(expression, reuse_output)


def derivative_uses_output(derivative: Call) -> bool:
    """Whether g′(z) is written in terms of g(z), as for the sigmoid and tanh."""
    calls = find_nodes(derivative.inline_formula(), Call)
    return any(call.function == derivative.function.antiderivative for call in calls)


def reuse_softmax_output(expression: Expr, forward: Equation) -> Expr:
    """exp(z[i]) / Σ exp(z) becomes a[i] after a softmax, and exp(a[i]) after a log-softmax."""
    if not isinstance(forward.value, VectorCall):
        return expression
    z, a = forward.operands[0], forward.tensor
    denominator = Dummy(positive=True)
    is_logarithm = forward.value.function == log_softmax()

    def is_exponential(node: Expr) -> bool:
        return isinstance(node, exp) and [e.tensor for e in find_nodes(node.exp, Entry)] == [z]

    def reuse_output(node: Expr) -> Expr | None:
        if is_exponential(node):
            output = a[find_nodes(node.exp, Entry)[0].subscripts]
            return denominator * (exp(output) if is_logarithm else output)
        return build_sum(node.body, node.index) if isinstance(node, IndexSum) else None

    sums = [node for node in find_nodes(expression, IndexSum) if is_exponential(node.body)]
    if not sums:
        return expression
    result = rewrite_bottom_up(expression.xreplace(dict.fromkeys(sums, denominator)), reuse_output)
    result = factor_common_terms(normalize_sums(result))
    # The denominator doesn't cancel if another equation reads exp(z) too.
    return expression if result.has(denominator) else result


def reuse_normalized_input(expression: Expr, forward: Equation) -> Expr:
    """Write a layer norm's gradient in terms of x̂ = (x − μ) / σ, whose entries sum to 0."""
    normalized = forward.tensor
    operands = {operand.role: operand for operand in forward.operands}
    mean, deviation = operands.pop(Role.MEAN), operands.pop(Role.DEVIATION)
    (x,) = operands.values()

    square_roots = {}
    for power in find_nodes(expression, Pow):
        means = [entry for entry in find_nodes(power.base, Entry) if entry.tensor == mean]
        if means and abs(power.exp) == S.Half:
            square_roots[power] = deviation[means[0].subscripts] ** (2 * power.exp)

    def reuse_normalized(node: Expr) -> Expr | None:
        entries = {entry.tensor: entry for entry in find_nodes(node, Entry)}
        if isinstance(node, Add) and entries.keys() == {x, mean}:
            centered = deviation[entries[mean].subscripts] * normalized[entries[x].subscripts]
            return node.xreplace({entries[x]: entries[mean] + centered})
        if isinstance(node, IndexSum):
            factored = build_sum(node.body, node.index)
            vanishing = _find_sums_of(factored, lambda tensor: tensor == normalized)
            return factored.xreplace(dict.fromkeys(vanishing, S.Zero))
        return None

    return rewrite_bottom_up(expression.xreplace(square_roots), reuse_normalized)


def factor_inverse_deviation(expression: Expr) -> Expr:
    """Factor a layer norm's 1 / σ out of the terms that share it."""
    groups: dict[Expr, list[Expr]] = {}
    for term in Add.make_args(expression):
        powers = (f for f in Mul.make_args(term) if f.is_Pow and isinstance(f.base, Entry))
        common = next(
            (power for power in powers if power.base.tensor.role is Role.DEVIATION), S.One
        )
        groups.setdefault(common, []).append(term / common)
    return Add(*(common * Add(*terms) for common, terms in groups.items()))


def stabilize_logarithms(expression: Expr, forward: Equation) -> Expr:
    """Compute logarithms of a sigmoid's or a softmax's output from z, so that they stay finite."""

    def stabilize_logarithm(node: Expr) -> Expr | None:
        output = next((e for e in find_nodes(node, Entry) if e.tensor == forward.tensor), None)
        if not isinstance(node, log) or output is None:
            return None
        call, operand = forward.get_value_at(output), node.args[0]
        if call.function == softmax() and operand == output:
            return log_softmax()(call.argument_at_output, along=output.subscripts[-1])
        if call.function == sigmoid() and operand in (output, 1 - output):
            return -softplus()(-call.argument if operand == output else call.argument)
        return None

    return rewrite_bottom_up(expression, stabilize_logarithm)


def absorb_bias(equations: Equations) -> Equations:
    """Σ_j w[i, j] x[j] + b[i] becomes Σ_j θ[i, j] x[j] from j = 0, with θ[i, 0] = b[i], x[0] = 1.

    The gradients and updates of w and b merge likewise. Wherever else w occurs, it is θ without
    column 0. Only a dense layer on a vector changes.
    """
    affine_maps = _find_absorbable_maps(equations)
    thetas: dict[Tensor, Tensor] = {}
    #: A tied layer has an input for each application.
    layer_inputs: dict[Tensor, list[Tensor]] = {}
    result = []
    for equation in equations:
        if equation in affine_maps:
            w, b, x = affine_maps[equation]
            if not any(x in inputs for inputs in layer_inputs.values()):
                j = Index("j", x.axes[0].with_zero_index())
                result.append(Equation(x.with_zero_index()[j], PaddedEntry(S.One, x[j], j)))
            thetas[w] = w.with_zero_index(b)
            layer_inputs.setdefault(w, []).append(x)
            equation = equation._replace(value=equation.value - b[equation.indices])
        elif any(equation.tensor.root == theta.front for theta in thetas.values()):
            continue
        result.append(_substitute_theta(equation, thetas, layer_inputs))
    return tuple(result)


def _find_absorbable_maps(equations: Equations) -> dict[Equation, tuple[Tensor, Tensor, Tensor]]:
    """Return the w, b and x of each z = W x + b whose w and b occur only in such equations."""
    maps = {}
    for equation in equations:
        operands = {operand.role: operand for operand in equation.operands}
        is_vector = equation.tensor.role is Role.PRE_ACTIVATION and len(equation.tensor.axes) == 1
        if is_vector and {Role.WEIGHT, Role.BIAS} <= operands.keys():
            w, b = operands.pop(Role.WEIGHT), operands.pop(Role.BIAS)
            (x,) = operands.values()
            maps[equation] = w, b, x
    # Ties may pair one w with two biases, or apply it to a sequence as well.
    readers: dict[Tensor, set[Equation]] = {}
    for equation in equations:
        if equation.tensor.base is None and equation.tensor.role is not Role.COST:
            for operand in equation.operands:
                readers.setdefault(operand, set()).add(equation)
    return {
        equation: (w, b, x)
        for equation, (w, b, x) in maps.items()
        if readers[w] == readers[b] and readers[w] <= maps.keys()
    }


def _substitute_theta(
    equation: Equation, thetas: dict[Tensor, Tensor], layer_inputs: dict[Tensor, list[Tensor]]
) -> Equation:
    """Replace each weight matrix by its θ. In z, dθ and θ's update, j then starts at 0."""

    def get_augmented(tensor: Tensor) -> Tensor:
        if tensor.base is None:
            return thetas[tensor]
        return get_augmented(tensor.base).derive_tensor(tensor.role)

    def replace_weight(node: Expr) -> Expr | None:
        if isinstance(node, Entry) and node.tensor.root in thetas:
            return get_augmented(node.tensor)[node.subscripts]
        return None

    roots = (tensor.root for tensor in (equation.tensor, *equation.operands))
    w = next((root for root in roots if root in thetas), None)
    if w is None:
        return equation
    target, value = (rewrite_bottom_up(side, replace_weight) for side in equation)
    if equation.tensor.role is not Role.PRE_ACTIVATION and equation.tensor.root not in thetas:
        return Equation(target, value)
    from_zero = {
        Index("j", x.axes[0]): Index("j", x.axes[0].with_zero_index()) for x in layer_inputs[w]
    }

    def extend_to_zero(node: Expr) -> Expr | None:
        if isinstance(node, Entry) and node.tensor in layer_inputs[w]:
            return node.tensor.with_zero_index()[node.subscripts]
        is_theta = isinstance(node, Entry) and node.tensor == thetas[w]
        if is_theta and equation.tensor.role is Role.GRADIENT:  # Weight decay skips the bias.
            return PaddedEntry(S.Zero, node, node.subscripts[-1])
        return from_zero.get(node)

    return Equation(*(rewrite_bottom_up(side, extend_to_zero) for side in (target, value)))
