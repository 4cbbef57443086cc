"""The known student mistakes, each as a mutation of one index equation.

An injector takes an equation and all equations of its calculation, and yields each mutated
right-hand side. The caller checks whether the mutated subscripts are in range.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from sympy import Add, Expr, Pow, S, log

from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Application, Call, VectorCall
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.selection import CausalMask
from chalknet.ir.subscripts import is_affine
from chalknet.ir.sums import IndexSum, substitute_indices
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.training.losses import RATE
from chalknet.passes.differentiation.training import derive_updates

MistakeInjector = Callable[[Equation, Equations], Iterator[Expr]]


def is_forward_equation(equation: Equation) -> bool:
    is_training = equation.tensor.role in (Role.GRADIENT, Role.UPDATED)
    return not is_training and not is_loss_tensor(equation.tensor)


def is_loss_tensor(tensor: Tensor) -> bool:
    """Whether it is a loss, the cost, or an intermediate of a typed loss, which has no layer."""
    return tensor.role in (Role.LOSS, Role.COST) or (tensor.base, tensor.layer) == (None, None)


def _is_delta(equation: Equation) -> bool:
    return equation.tensor.role is Role.GRADIENT and not equation.tensor.is_parameter


def _find_weight_entries(equation: Equation) -> list[Entry]:
    entries = find_nodes(equation.value, Entry)
    return [e for e in entries if e.tensor.is_parameter and len(e.subscripts) > 1]


def _find_activation_equations(equations: Equations) -> dict[Tensor, Equation]:
    """Return the equations a = g(z), keyed by a."""
    return {
        e.tensor: e
        for e in equations
        if is_forward_equation(e)
        and isinstance(e.value, Application)
        and isinstance(e.value.argument, Entry)
    }


def _find_derivatives(equation: Equation) -> list[Call]:
    return [call for call in find_nodes(equation.value, Call) if call.function.antiderivative]


def _get_axis_kinds(tensor: Tensor) -> list[str]:
    return [axis.kind for axis in tensor.axes]


def _get_argument(call: Expr) -> Expr:
    return call.argument_at_output if isinstance(call, VectorCall) else call.argument


def transpose_weights(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """w[j, i] for w[i, j], in either pass; or a transposed outer product."""
    tensor = equation.tensor
    if is_forward_equation(equation) or _is_delta(equation):
        for w in _find_weight_entries(equation):
            *others, i, j = w.subscripts
            if len({axis.kind for axis in w.tensor.axes[-2:]}) == 1:
                yield equation.value.xreplace({w: w.tensor[(*others, j, i)]})
    elif tensor.role is Role.GRADIENT and _get_axis_kinds(tensor) == ["feature"] * 2:
        i, j = equation.indices
        yield substitute_indices(equation.value, {i: j, j: i})


def omit_bias(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """A sum without its additive parameters."""
    terms = (term for total in find_nodes(equation.value, Add) for term in total.args)
    biases = [term for term in terms if isinstance(term, Entry) and term.tensor.is_parameter]
    if biases and is_forward_equation(equation):
        yield equation.value.xreplace(dict.fromkeys(biases, S.Zero))


def broadcast_bias_by_example(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """b[e] for b[i]: the bias broadcast along the wrong axis of a square batch."""
    if is_forward_equation(equation) and equation.tensor.is_batched:
        e = equation.indices[0]
        for b in find_nodes(equation.value, Entry):
            if b.tensor.is_parameter and b.tensor.shape == (e.axis.size,):
                yield equation.value.xreplace({b: b.tensor[e]})


def omit_activation(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """a = z."""
    if is_forward_equation(equation):
        for call in find_nodes(equation.value, Application):
            yield equation.value.xreplace({call: _get_argument(call)})


def substitute_preactivation(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """z in place of a."""
    sources = _find_activation_equations(equations)
    operands = [a for a in find_nodes(equation.value, Entry) if a.tensor in sources]
    yield equation.value.xreplace(
        {a: _get_argument(sources[a.tensor].get_value_at(a)) for a in operands}
    )


def substitute_activation_in_derivative(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """g′(a) for g′(z), which applies the activation twice."""
    outputs = {e.operands[0]: a for a, e in _find_activation_equations(equations).items()}
    replacements = {
        derivative: derivative.function(outputs[z.tensor][z.subscripts])
        for derivative in _find_derivatives(equation)
        if isinstance(z := derivative.argument, Entry) and z.tensor in outputs
    }
    yield equation.value.xreplace(replacements)


def substitute_previous_layer(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """a2 = g(z1): a line copied from the layer before, with a name left unchanged."""
    if not is_forward_equation(equation):
        return
    tensors = dict.fromkeys(
        tensor for e in equations if is_forward_equation(e) for tensor in (*e.operands, e.tensor)
    )
    for entry in find_nodes(equation.value, Entry):
        for tensor in tensors:
            if _is_previous_counterpart(tensor, entry.tensor):
                yield equation.value.xreplace({entry: tensor[entry.subscripts]})


def _is_previous_counterpart(previous: Tensor, tensor: Tensor) -> bool:
    """Whether `previous` is to the preceding layer what `tensor` is to its layer."""
    if tensor.is_parameter or not isinstance(tensor.layer, int):
        return False
    has_same_role = previous.role is tensor.role and previous.part == tensor.part
    is_input = previous.role is Role.INPUT and tensor.role is Role.ACTIVATION
    return (
        (has_same_role or is_input)
        and previous.layer == tensor.layer - 1
        and _get_axis_kinds(previous) == _get_axis_kinds(tensor)
    )


def swap_softmax_axis(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """Normalised along another index: over the examples, or over the queries."""
    for call in find_nodes(equation.value, VectorCall):
        for index in equation.indices:
            if index != call.args[3] and index.axis.kind != "head":
                yield equation.value.xreplace({call: call.function(call.argument_at_output, index)})


def flip_kernel(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """The convolution of signal processing, which reverses the kernel."""
    if not is_forward_equation(equation):
        return
    for w in _find_weight_entries(equation):
        pairs = zip(w.subscripts, w.tensor.axes, strict=True)
        flipped = (axis.last + 1 - s if axis.kind == "window" else s for s, axis in pairs)
        yield equation.value.xreplace({w: w.tensor[tuple(flipped)]})


def omit_recurrent_state(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """Each step as if it were the first."""
    entries = find_nodes(equation.value, Entry) if is_forward_equation(equation) else []
    previous_states = [
        e for e in entries if e.tensor.is_stepwise and any(map(is_affine, e.subscripts))
    ]
    value = equation.value.xreplace(dict.fromkeys(previous_states, S.Zero))
    yield value.xreplace({s: S.Zero for s in find_nodes(value, IndexSum) if s.body == 0})


def omit_attention_scale(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """Attention's scores without 1/√d."""
    if equation.tensor.role is Role.SCORE:
        yield from find_nodes(equation.value, IndexSum)[:1]


def omit_causal_mask(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """Causal attention without its mask."""
    yield equation.value.xreplace(dict.fromkeys(find_nodes(equation.value, CausalMask), S.Zero))


def omit_activation_derivative(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """δ without its factor g′(z)."""
    yield equation.value.xreplace(dict.fromkeys(_find_derivatives(equation), S.One))


def _scale_batch_sums(equation: Equation, power: int) -> Expr:
    sums = (s for s in find_nodes(equation.value, IndexSum) if s.index.axis.kind == "example")
    return equation.value.xreplace({s: s * S(s.index.axis.size) ** power for s in sums})


def omit_batch_mean(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """A sum over the batch where the mean belongs."""
    yield _scale_batch_sums(equation, 1)


def duplicate_batch_mean(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """A second 1/m: in a mean, or already in the last layer's δ."""
    first_delta = next((e.tensor for e in equations if _is_delta(e)), None)
    if equation.tensor.is_batched and equation.tensor == first_delta:
        yield equation.value / equation.tensor.shape[0]
    else:
        yield _scale_batch_sums(equation, -1)


def use_updated_weights(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """δ backpropagated through weights that have already been updated."""
    updated = {e.tensor.base for e in equations if e.tensor.role is Role.UPDATED}
    for w in _find_weight_entries(equation):
        if _is_delta(equation) and w.tensor in updated:
            yield equation.value.xreplace({w: derive_updates([w.tensor])[0].get_value_at(w)})


def flip_sign(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """y − a for a − y, a step up the gradient, or a cross-entropy without its minus."""
    role = equation.tensor.role
    if role is Role.UPDATED:
        yield equation.value.xreplace({RATE[()]: -RATE[()]})
    elif role is Role.GRADIENT or (role is Role.LOSS and equation.value.has(log)):
        yield -equation.value


def omit_learning_rate(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """A step of the whole gradient."""
    yield equation.value.xreplace({RATE[()]: S.One})


def omit_gradient_path(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """A sum of the gradients of several paths, without one of them."""
    for total in find_nodes(equation.value, Add) if equation.tensor.role is Role.GRADIENT else ():
        entries = (find_nodes(term, Entry) for term in total.args)
        if all(any(e.tensor.role is Role.GRADIENT for e in group) for group in entries):
            yield from (equation.value.xreplace({total: total - term}) for term in total.args)


def omit_square(equation: Equation, equations: Equations) -> Iterator[Expr]:
    """u for u²."""
    for power in find_nodes(equation.value, Pow) if is_forward_equation(equation) else ():
        if power.exp == 2:
            yield equation.value.xreplace({power: power.base})


#: The names are stored with worksheets, and are keys of the wording.
MISTAKE_INJECTORS: dict[str, MistakeInjector] = {
    "transposed": transpose_weights,
    "no-bias": omit_bias,
    "bias-by-example": broadcast_bias_by_example,
    "no-activation": omit_activation,
    "z-for-a": substitute_preactivation,
    "a-for-z": substitute_activation_in_derivative,
    "earlier-layer": substitute_previous_layer,
    "softmax-axis": swap_softmax_axis,
    "flipped-kernel": flip_kernel,
    "no-state": omit_recurrent_state,
    "no-scale": omit_attention_scale,
    "no-mask": omit_causal_mask,
    "no-slope": omit_activation_derivative,
    "no-mean": omit_batch_mean,
    "mean-twice": duplicate_batch_mean,
    "early-update": use_updated_weights,
    "wrong-sign": flip_sign,
    "no-rate": omit_learning_rate,
}
#: For typed equations and graphs. In other networks, more mistakes would change a seed's variants.
GRAPH_MISTAKE_INJECTORS: dict[str, MistakeInjector] = {
    **MISTAKE_INJECTORS,
    "paths-not-added": omit_gradient_path,
    "no-square": omit_square,
}
