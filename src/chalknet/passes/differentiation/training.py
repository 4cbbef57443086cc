"""The equations of training: the loss, its gradients in textbook form, and the update."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

from sympy import Add, Expr

from chalknet.errors import ChalknetError
from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation, Equations, eliminate_dead_code
from chalknet.ir.functions import Call, Function
from chalknet.ir.nodes import find_nodes, rewrite_bottom_up
from chalknet.ir.roles import Role
from chalknet.ir.sums import KroneckerDelta
from chalknet.ir.tensors import Entry, Tensor, TensorKind
from chalknet.model.activations import identity
from chalknet.model.computational_graph import require_scalar_result
from chalknet.model.layers.equations import EquationLayer
from chalknet.model.model import Model
from chalknet.model.node import Node
from chalknet.model.structure import is_sequential_unitwise
from chalknet.model.training.losses import (
    LOSSES,
    RATE,
    LossTerm,
    build_cost_equations,
    create_target_tensor,
)
from chalknet.passes import rewrites
from chalknet.passes.differentiation.autodiff import (
    derive_gradients,
    derive_jacobians,
    is_plain_softmax,
)
from chalknet.passes.differentiation.typed_gradients import TypedGradientRewriter

#: The roles whose gradients a textbook merges into the next equation.
_MERGED_ROLES = (Role.ACTIVATION, Role.SCALED_INPUT, Role.PREDICTION, Role.GATE, Role.NORM_OUTPUT)
_LOSS_ROLES = (Role.LOSS, Role.COST)
_STATISTIC_ROLES = (Role.MEAN, Role.DEVIATION)


class TrainingEquations:
    """The equations that follow from a model's forward pass and its loss, derived on first use."""

    def __init__(self, model: Model) -> None:
        model.require_gradients()
        self.model = model
        if model.is_computational_graph:
            require_scalar_result(model)
        if not model.differentiated_tensors:
            raise ChalknetError("the network has no parameters to learn. Add a dense layer.")

    @staticmethod
    def for_model(model: Model) -> TrainingEquations:
        """Return the instance that the check, the code and the notes share."""
        return model.run_pass(TrainingEquations)

    @cached_property
    def costs(self) -> Equations:
        """The loss of one example, and the cost, as a textbook defines them."""
        weights = [parameter for parameter in self.model.parameters if parameter.is_weight]
        decayed = weights if self.model.weight_decay else []
        return build_cost_equations(self.model.loss_terms, decayed)

    @cached_property
    def is_perceptron(self) -> bool:
        """Whether the model is one layer of threshold units.

        Raises for any other chain of built-in layers with those. In a graph or in typed equations
        other paths may carry a gradient, and a parameter that has none gets zeros.
        """
        if not _is_built_in_chain(self.model):
            return False
        for node in self.model.nodes:
            for function in filter(_is_piecewise_constant, node.functions):
                if _is_single_layer_perceptron(self.model, node):
                    return True
                raise ChalknetError(
                    f"layer {node.number}'s activation {function.text} is flat on both sides of "
                    "its jump, so no gradient passes through it, and the perceptron rule trains "
                    "only a single layer. Use a sigmoid or tanh instead."
                )
        return False

    @cached_property
    def chain_rule(self) -> Equations:
        """Every step of the chain rule, before any is merged or simplified."""
        forward = (*self.model.equations, *self.costs)
        chain = derive_gradients(forward, dict.fromkeys(self.model.differentiated_tensors.values()))
        return rewrites.inline_equations(chain, lambda e: e.tensor.root.role in _LOSS_ROLES)

    def _get_activation_equation(self, term: LossTerm) -> Equation:
        return next(e for e in self.model.equations[::-1] if e.tensor == term.output)

    def _get_chain_rule_step(self, variable: Tensor) -> Equation:
        return next(equation for equation in self.chain_rule if equation.tensor.base == variable)

    def derive_output_simplifications(self, term: LossTerm) -> list[Expr]:
        """The steps from the chain rule to δ = a − y, for a cross-entropy and its activation."""
        if not term.required_activation:
            return []
        activation = self._get_activation_equation(term)
        other_losses = (
            e for other in self.model.loss_terms if other != term for e in other.equations
        )
        if any(activation.tensor in e.operands for e in (*self.model.equations, *other_losses)):
            return []
        if not any(equation.tensor.base in activation.operands for equation in self.chain_rule):
            return []
        by_output, by_z = map(self._get_chain_rule_step, (activation.tensor, *activation.operands))
        by_z = by_z._replace(value=by_z.value - _drop_terms_with(by_output.tensor, by_z.value))
        if term.required_activation == "sigmoid":
            product = by_output.substitute_into(by_z.value)
            product = rewrites.reuse_activation_outputs(product, (activation,))
            return [product, rewrites.cancel_fraction(product)]
        by_z_from_a = rewrites.reuse_softmax_output(by_z.value, activation)
        product = rewrites.normalize_sums(by_output.substitute_into(by_z_from_a))
        terms = rewrites.distribute_product(product)
        return [by_z_from_a, terms, rewrites.apply_unit_target_sum(terms)]

    @cached_property
    def backward(self) -> Equations:
        """δ for each layer, and the gradient of each parameter, last layer first."""
        if self.is_perceptron:
            return self._derive_perceptron_rule()
        chain = self.chain_rule
        for term in self.model.loss_terms:
            if steps := self.derive_output_simplifications(term):
                activation = self._get_activation_equation(term)
                (z,) = activation.operands
                by_output = activation.tensor.derive_tensor(Role.GRADIENT)
                # The terms from any other readers of z stay.
                chain = tuple(
                    e._replace(value=steps[-1] + _drop_terms_with(by_output, e.value))
                    if e.tensor.base == z
                    else e
                    for e in chain
                    if e.tensor.base != term.output
                )
        return _rewrite_as_textbook(chain, (*self.model.equations, *self.costs))

    def _derive_perceptron_rule(self) -> Equations:
        """Rosenblatt's rule is the gradient rule with the error a − y as δ."""
        z = next(node for node in self.model.nodes if node.parameters).equations[0]
        output = self.model.output
        error = output[z.indices] - create_target_tensor(output)[z.indices]
        gradients = (equation for equation in self.chain_rule if equation.tensor.is_parameter)
        return (Equation(z.tensor.derive_tensor(Role.GRADIENT)[z.indices], error), *gradients)

    @cached_property
    def updates(self) -> Equations:
        return derive_updates(list(self.model.parameters))

    def derive_perceptron_updates(self, parameters: Sequence[Tensor]) -> Equations:
        """Return w ← w − η (a − y) x, with the gradient tensors inlined."""
        equations = (*self.backward, *derive_updates(parameters))
        return rewrites.inline_equations(equations, lambda e: e.tensor.role is Role.GRADIENT)

    @property
    def displayed_equations(self) -> Equations:
        """The forward pass, the loss and the backward pass, as printed."""
        return (*self.model.equations, *self.costs, *self.backward)

    @cached_property
    def backward_with_outputs(self) -> Equations:
        """The backward pass with σ′(z) as a(1 − a), and so on."""
        activations = {e.operands[0]: e for e in self.model.equations if isinstance(e.value, Call)}

        def reuse_outputs(equation: Equation) -> Equation:
            forward = tuple(activations[z] for z in equation.operands if z in activations)
            value = rewrites.reuse_activation_outputs(equation.value, forward)
            return Equation(equation.target, value)

        return tuple(map(reuse_outputs, self.backward))

    @cached_property
    def stable_costs(self) -> Equations:
        """`costs`, with a cross-entropy computed from the logits."""
        stable = {}
        for term in self.model.loss_terms:
            if term.required_activation:
                (loss,), activation = term.equations, self._get_activation_equation(term)
                value = rewrites.stabilize_logarithms(loss.value, activation)
                stable[loss] = Equation(loss.target, value)
        return tuple(stable.get(equation, equation) for equation in self.costs)

    @property
    def executed_equations(self) -> Equations:
        """The forward pass, the loss and the backward pass, as the code computes them."""
        return (*self.model.equations, *self.stable_costs, *self.backward_with_outputs)


def is_trainable(model: Model) -> bool:
    try:
        return bool(TrainingEquations.for_model(model).backward)
    except ChalknetError:
        return False


def _drop_terms_with(tensor: Tensor, value: Expr) -> Expr:
    """Return the sum of the terms of `value` that don't read `tensor`."""
    terms = Add.make_args(value)
    return Add(*(t for t in terms if all(e.tensor != tensor for e in find_nodes(t, Entry))))


def _is_piecewise_constant(function: Function) -> bool:
    return not function.is_vector_valued and bool(function.derivative.formula == 0)


def _is_built_in_chain(model: Model) -> bool:
    """Whether each layer reads the one before, and none has typed equations."""
    has_one_path = len(model.input_tensors) == len(model.output_tensors) == 1
    is_sequential = all(node.inputs[0].layer == node.number - 1 for node in model.nodes)
    is_typed = any(isinstance(node.layer, EquationLayer) for node in model.nodes)
    return has_one_path and is_sequential and not is_typed


def _is_single_layer_perceptron(model: Model, threshold: Node) -> bool:
    """Whether the model is one dense layer on a vector, then `threshold`, and else identities."""
    weighted = [node for node in model.nodes if node.parameters]
    if len(weighted) > 1 or model.output_scaling_equations or len(model.input.axes) > 1:
        return False
    if not all(map(is_sequential_unitwise, model.nodes)):
        return False
    others = (node.activation for node in model.nodes if node is not threshold)
    return threshold.number >= weighted[0].number and all(f == identity() for f in others)


def derive_updates(parameters: Sequence[Tensor]) -> Equations:
    """Return the gradient descent step w ← w − η · dw for each of `parameters`."""
    updates = []
    for parameter in parameters:
        indices = parameter.get_generic_entry().subscripts
        step = RATE[()] * parameter.derive_tensor(Role.GRADIENT)[indices]
        updates.append(
            Equation(parameter.derive_tensor(Role.UPDATED)[indices], parameter[indices] - step)
        )
    return tuple(updates)


def derive_model_jacobian(model: Model) -> Equations:
    """Return `derive_output_jacobian` for each output."""
    return tuple(
        e for output in model.output_tensors for e in derive_output_jacobian(model, output)
    )


def derive_output_jacobian(model: Model, output: Tensor) -> Equations:
    """Return the derivatives of `output` by each layer's z, last first, and by the inputs."""
    model.require_jacobian()
    forward = eliminate_dead_code(model.equations, [output.id])
    jacobians = _rewrite_as_textbook(derive_jacobians(forward, set(model.input_tensors)), forward)
    if len(model.output_tensors) == 1:
        return jacobians

    def add_output_to_id(node: Expr) -> Expr | None:
        if not isinstance(node, Entry) or node.tensor.role is not Role.JACOBIAN:
            return None
        return replace(node.tensor, id=f"{node.tensor.id}_of_{output.id}")[node.subscripts]

    return tuple(
        Equation(*(rewrite_bottom_up(side, add_output_to_id) for side in e)) for e in jacobians
    )


def derive_vjp(forward: Equations, by: Collection[Tensor]) -> Equations:
    """Return the gradients inside `forward`, in terms of `get_output_cotangent(forward)`."""
    forward = append_external_output(forward)
    return _rewrite_as_textbook(derive_gradients(forward, by)[1:], forward)


def append_external_output(forward: Equations) -> Equations:
    """If the output is a state, append the copy of it that later layers read."""
    output, external = forward[-1].tensor, get_output_cotangent(forward).root
    if external == output:
        return forward
    entry = output.get_generic_entry()
    return (*forward, Equation(external[entry.subscripts], entry))


def derive_typed_loss_gradients(model: Model) -> Equations:
    """Return the gradients inside a typed loss, and by the outputs that nothing else reads."""
    typed = (e for term in model.loss_terms if term.text not in LOSSES for e in term.equations)
    operands = {operand for equation in typed for operand in equation.operands}
    # An output that a layer reads has a second gradient, which only the backward pass finds.
    operands.difference_update(tensor for node in model.nodes for tensor in node.inputs)
    outputs = [tensor for tensor in model.output_tensors if tensor in operands]
    if not outputs:
        return ()
    loss = TrainingEquations.for_model(model).costs[:-1]
    chain = derive_gradients(loss, outputs)
    chain = rewrites.inline_equations(chain, lambda e: e.tensor.root.role in _LOSS_ROLES)
    return _rewrite_as_textbook(chain, loss)


def get_output_cotangent(forward: Equations) -> Tensor:
    """Return the gradient that the output gets from later layers.

    For a hidden state that is a tensor of its own, since the state also gets one from step t + 1.
    """
    output = forward[-1].tensor
    if output.kind is TensorKind.STATE:
        output = output.with_part("out")
    return output.derive_tensor(Role.GRADIENT)


def _rewrite_as_textbook(chain: Equations, forward: Equations) -> Equations:
    """Reuse forward results in the gradients, and merge each one by a into the one by z."""
    softmaxes = list(filter(is_plain_softmax, forward))
    norms = [equation for equation in forward if equation.tensor.role is Role.NORMALIZED]
    # Two softmaxes of one matrix may run along different axes.
    input_counts = Counter(equation.operands[0] for equation in softmaxes)
    softmax_by_input = {e.operands[0]: e for e in softmaxes if input_counts[e.operands[0]] == 1}
    typed = TypedGradientRewriter(forward)

    def reuse_forward_results(equation: Equation) -> Equation:
        value, variable = equation.value, equation.tensor.root
        statistics = {operand for operand in equation.operands if operand.role in _STATISTIC_ROLES}
        for norm in norms:
            if statistics.intersection(norm.operands):
                value = rewrites.reuse_normalized_input(value, norm)
        if variable.role is Role.GATE:
            value = rewrites.factor_common_terms(value)
        if variable in softmax_by_input:
            value = rewrites.reuse_softmax_output(value, softmax_by_input[variable])
        return typed.rewrite_gradient(Equation(equation.target, value))

    chain = tuple(map(reuse_forward_results, chain))
    if norms:
        chain = rewrites.inline_equations(chain, lambda e: e.tensor.root.role in _STATISTIC_ROLES)
        chain = tuple(e._replace(value=rewrites.factor_inverse_deviation(e.value)) for e in chain)
    chain = _merge_gradients(chain, {e.tensor for e in softmaxes}, typed.activations)
    return tuple(map(typed.restore_index_letters, chain))


def _merge_gradients(
    chain: Equations, softmax_outputs: set[Tensor], typed_activations: set[Tensor]
) -> Equations:
    """Inline the gradients of activations, except those read twice or at affine subscripts."""

    def is_merged(variable: Tensor) -> bool:
        return variable.role in _MERGED_ROLES or variable in typed_activations

    reads: dict[Tensor, list[tuple[Entry, Equation]]] = {}
    for equation in chain:
        for entry in find_nodes(equation.value, Entry):
            reads.setdefault(entry.tensor, []).append((entry, equation))

    def should_inline(equation: Equation) -> bool:
        variable, value = equation.tensor.root, equation.value
        uses = reads.get(equation.tensor, [])
        if isinstance(value, KroneckerDelta) and variable.kind is not TensorKind.INPUT:
            return True
        if not is_merged(variable) or variable in softmax_outputs or not uses:
            return False
        if isinstance(value, Entry) and _has_plain_indices(value):
            return all(_has_plain_indices(entry) for entry, _ in uses)
        entry, reader = uses[0]
        if len(uses) > 1 or not _has_plain_indices(entry) or reader.tensor.is_parameter:
            return False
        if reader.value == entry:
            # Of two equal gradients the first keeps its name, so that it is listed with its layer.
            return not is_merged(reader.tensor.root)
        return variable.is_stepwise or all(map(_has_plain_indices, find_nodes(value, Entry)))

    return rewrites.inline_equations(chain, should_inline)


def _has_plain_indices(entry: Entry) -> bool:
    return all(isinstance(subscript, Index) for subscript in entry.subscripts)
