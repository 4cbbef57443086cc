"""The checks of the backward pass and of the Jacobian."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from chalknet.interpreter.arbitrary_precision import UndefinedValueError, ValueTable
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.roles import Role
from chalknet.ir.sums import build_nested_sum
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.data.examples import stack_examples
from chalknet.model.data.named_values import bind_values, map_values
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.model.training.gradient_support import join_reasons
from chalknet.model.training.losses import LOSS, RATE
from chalknet.passes.differentiation.executed_training import ExecutedTraining
from chalknet.passes.differentiation.training import (
    TrainingEquations,
    derive_output_jacobian,
    derive_vjp,
    get_output_cotangent,
)
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.textbook.representative_layers import (
    derive_layer_backward,
    find_representative_layers,
    get_differentiable_inputs,
    has_printed_jacobian,
)
from chalknet.passes.unroll import count_equation_terms
from chalknet.runtime.execution.compiled_program import RUNTIME_LAYOUT
from chalknet.runtime.execution.executor import Executor
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.runtime.inference.jacobian import select_output_equations
from chalknet.runtime.training.gradient_descent import GradientDescent, Trainer
from chalknet.runtime.training.targets import parse_batch
from chalknet.verification.finite_differences import Derivative, RandomPoint
from chalknet.verification.numeric_comparison import NumericComparator
from chalknet.verification.report import Comparison
from chalknet.verification.synthetic_inputs import AxisSizes
from chalknet.verification.verifier import MAX_VERIFIED_EXAMPLES, Verifier

#: About how many terms the finite differences may evaluate before parameter entries are sampled.
ENTRY_SAMPLING_BUDGET = 30_000
#: The same for whole tensors. The cost is quadratic in depth.
TENSOR_SAMPLING_BUDGET = 300_000


def verify_gradients(verifier: Verifier) -> Iterator[Comparison]:
    model = verifier.model
    if model.unsupported_reasons:
        yield from _verify_supported_derivatives(verifier)
        return
    training = TrainingEquations.for_model(model)
    printed = (*model.equations, *training.costs, *training.backward, *training.updates)
    yield from verifier.verify_expansions(Forms(printed, verifier.layout), "backward: ")
    executed = Forms(ExecutedTraining.for_model(model).equations, verifier.layout)
    yield from verifier.verify_generated_code(executed, "backward: ")
    if not training.is_perceptron:
        yield from _verify_jacobian_and_layer_forms(verifier)
    if verifier.is_notation_only:
        return
    yield _verify_training_step(verifier, training)
    if training.updates:
        yield _verify_updates(verifier, training)
    if training.is_perceptron:
        return
    try:
        yield from _verify_parameter_gradients(verifier, training)
        yield from _verify_jacobian_values(verifier)
        for kind, node in find_representative_layers(model).items():
            subject = f"backward: {kind} on its own"
            yield _verify_vjp(verifier, subject, node.equations, get_differentiable_inputs(node))
    except UndefinedValueError:
        yield Comparison("backward: per-neuron gradients", "finite differences", "as drawn", 0, 0)


def _verify_supported_derivatives(verifier: Verifier) -> Iterator[Comparison]:
    """Report the refused derivatives as not compared, and check the Jacobian if it is supported."""
    model = verifier.model

    def report_skipped(subject: str, reasons: Sequence[str]) -> Comparison:
        reason = f"the result would differ from the source model's: {join_reasons(reasons)}"
        return Comparison(subject, "finite differences", "where refused", 0, skip_reason=reason)

    yield report_skipped("backward: gradients and training", model.unsupported_reasons)
    if model.jacobian_unsupported:
        yield report_skipped("Jacobian", model.jacobian_unsupported)
        return
    yield from _verify_jacobian_and_layer_forms(verifier)
    if not verifier.is_notation_only:
        with suppress(UndefinedValueError):
            yield from _verify_jacobian_values(verifier)


def _verify_jacobian_and_layer_forms(verifier: Verifier) -> Iterator[Comparison]:
    """Verify the Jacobian's matrix form and code, and the backward pass of each kind of layer."""
    model = verifier.model
    for output in _list_printed_jacobian_outputs(model):
        forms = Forms((*model.equations, *derive_output_jacobian(model, output)), verifier.layout)
        yield verifier.verify_matrix_form("Jacobian: matrix form", forms)
    if not verifier.is_notation_only:
        for prefix, forward, variables in _iterate_jacobians(model):
            forms = Forms((*forward, *derive_vjp(forward, variables)), RUNTIME_LAYOUT)
            yield from verifier.verify_generated_code(forms, prefix, with_listings=False)
    for kind, node in find_representative_layers(model).items():
        forms = Forms((*node.equations, *derive_layer_backward(node)), verifier.layout)
        subject = f"backward: {kind} on its own"
        yield verifier.verify_matrix_form(subject, forms, start=len(node.equations))


def _verify_training_step(verifier: Verifier, training: TrainingEquations) -> Comparison:
    """Verify the program that `train` runs, whose gradients are inlined into the updates."""
    equations = ExecutedTraining.for_model(training.model).equations
    lengths = verifier.sizes.get_axis_lengths(equations)
    descent = GradientDescent(training, {}, lengths)
    operands = verifier.generate_operands(descent.equations, is_batched=True)
    floats = {name: verifier.backend.module.asarray(v.floats) for name, v in operands.items()}
    # That program returns no intermediate results, so the unfused one supplies them.
    with np.errstate(all="ignore"), suppress(UndefinedValueError):
        results = Executor(equations, {}, lengths)(floats, [e.tensor.id for e in equations])
        for name, array in results.items():
            operands[name] = ExactArray(np.array(verifier.backend.to_host(array)))
    forms = descent.executor.forms
    return NumericComparator(forms, verifier.sizes, verifier.sizes.random_scope).run_and_compare(
        "backward: the step that train runs",
        forms.batch,
        operands,
        partial(descent.executor, floats, descent.result_names),
    )


def _verify_updates(verifier: Verifier, training: TrainingEquations) -> Comparison:
    """The rule is stated here a second time, since every other route starts from `updates`."""
    operands = verifier.generate_operands(training.updates)
    table = ValueTable(operands)
    results = RandomPoint(verifier, training.updates, ()).results
    updated = [e for e in results if isinstance(e, Entry) and e.tensor.role is Role.UPDATED]
    failure = None
    for entry in updated:
        parameter = entry.tensor.root
        gradient = parameter.derive_tensor(Role.GRADIENT)[entry.subscripts]
        if results[entry] != table[parameter[entry.subscripts]] - table[RATE[()]] * table[gradient]:
            failure = f"{entry} is not its parameter minus the learning rate times {gradient}"
            break
    reference, scope = "the definition of gradient descent", verifier.sizes.random_scope
    return Comparison("backward: the updates", reference, scope, len(updated), None, failure)


def _list_derivatives(output: Entry, gradients: Sequence[Entry]) -> list[Derivative]:
    return [Derivative(output, entry.tensor.root[entry.subscripts], entry) for entry in gradients]


def _verify_parameter_gradients(
    verifier: Verifier, training: TrainingEquations
) -> Iterator[Comparison]:
    """Compare the printed gradients with finite differences, and the executed ones with those."""
    sizes = verifier.sizes
    forward = (*verifier.model.equations, *training.costs)
    point = RandomPoint(verifier, forward, training.backward)
    printed = point.results
    variables = set(verifier.model.differentiated_tensors.values())
    gradients = [e for e in printed if isinstance(e, Entry) and e.tensor.base in variables]
    term_count = sum(count_equation_terms(equation, sizes) for equation in forward)
    sample = _sample_entries(
        gradients,
        sample_size=max(8, ENTRY_SAMPLING_BUDGET // (4 * term_count)),
        max_tensor_count=max(64, TENSOR_SAMPLING_BUDGET // term_count),
    )
    derivatives = _list_derivatives(training.costs[-1].target, sample)
    subject = "backward: per-neuron gradients"
    yield point.compare_derivatives(subject, derivatives, is_sample=len(sample) < len(gradients))

    executed = ExecutedTraining.for_model(verifier.model)

    def is_compared(tensor: Tensor) -> bool:
        return not executed.is_rederived or tensor.base is None or tensor.base in variables

    subject = "backward: the loss from z, and derivatives from a"
    equations = executed.equations if executed.is_rederived else executed.backward
    yield point.compare_rewritten(subject, equations, is_compared)


def _verify_jacobian_values(verifier: Verifier) -> Iterator[Comparison]:
    """Compare the printed Jacobian, and the VJP of `net.jacobian`, with finite differences."""
    model = verifier.model
    for output in _list_printed_jacobian_outputs(model):
        jacobian = derive_output_jacobian(model, output)
        point = RandomPoint(verifier, model.equations, jacobian)
        derivatives = [
            Derivative(output[e.subscripts[:1]], x[e.subscripts[1:]], e)
            for e in point.results
            for x in model.input_tensors
            if isinstance(e, Entry) and e.tensor.role is Role.JACOBIAN and e.tensor.base == x
        ]
        yield point.compare_derivatives("Jacobian: per-neuron form", derivatives)
    for prefix, forward, variables in _iterate_jacobians(model):
        subject = f"{prefix}the equations that net.jacobian runs"
        yield _verify_vjp(verifier, subject, forward, variables)


def _list_printed_jacobian_outputs(model: Model) -> tuple[Tensor, ...]:
    return model.output_tensors if has_printed_jacobian(model) else ()


def _iterate_jacobians(model: Model) -> Iterator[tuple[str, Equations, list[Tensor]]]:
    """Yield each output's prefix for subjects, its equations, and the inputs that they read."""
    for node, output in zip(model.graph.output_nodes, model.output_tensors, strict=True):
        forward, variables = select_output_equations(model, output)
        suffix = f" of {node.layer.name}" if model.output_tensors[1:] else ""
        if variables:
            yield f"Jacobian{suffix}: ", forward, variables


def _verify_vjp(
    verifier: Verifier, subject: str, forward: Equations, variables: Sequence[Tensor]
) -> Comparison:
    """A vector-Jacobian product is the gradient of Σ cotangent · output."""
    output = forward[-1].tensor.get_generic_entry()
    cotangent = get_output_cotangent(forward)[output.subscripts]
    loss = Equation(LOSS[()], build_nested_sum(cotangent * output, *output.subscripts))
    point = RandomPoint(verifier, (*forward, loss), derive_vjp(forward, variables))
    gradients = [e for e in point.results if isinstance(e, Entry) and e.tensor.base in variables]
    derivatives = _list_derivatives(loss.target, _sample_entries(gradients, 4))
    return point.compare_derivatives(subject, derivatives)


def _sample_entries(
    entries: list[Entry], sample_size: int, max_tensor_count: int | None = None
) -> list[Entry]:
    """Return a seeded sample, plus one entry of each tensor, up to `max_tensor_count`."""
    if len(entries) <= sample_size:
        return entries
    shuffled = random.Random(0).sample(entries, len(entries))
    one_per_tensor = list({entry.tensor: entry for entry in shuffled}.values())
    return list(dict.fromkeys([*one_per_tensor[:max_tensor_count], *shuffled[:sample_size]]))


def verify_example_gradients(verifier: Verifier) -> Iterator[Comparison]:
    """Verify the code that `net.gradients` runs, on the model's parameters and examples."""
    model = verifier.model
    examples = model.labelled_examples[:MAX_VERIFIED_EXAMPLES]
    if not examples or not model.has_all_values:
        return
    trainer = Trainer(ForwardPass(model))
    x, y = stack_examples(examples)
    _, y = parse_batch(model, x, y)
    floats = map_values(lambda array: verifier.backend.module.asarray(array.floats), x)
    forms = Forms(ExecutedTraining.for_model(model).equations, RUNTIME_LAYOUT)
    sizes = AxisSizes(forms.source, len(examples), keep_true_sizes=True)
    scope = "on the network's parameters and its examples"
    # Snapping may move a tensor, or an argmax, by more than its own equation's rounding error.
    decisions = trainer.tie_resolver.decisions
    snapped_ids = {tensor.id for tensor in (*decisions.points, *decisions.pools)}
    yield NumericComparator(forms, sizes, scope).run_and_compare(
        "backward: net.gradients(X, Y)",
        tuple(e for e in forms.batch if e.tensor.id not in snapped_ids),
        trainer.values | bind_values(model.input_tensors, x) | bind_values(model.target_tensors, y),
        partial(trainer.compute_gradients, floats, y),
    )
