"""Whether an imported torch module trains as its source does, and if not, why."""

from __future__ import annotations

import re

import torch

from chalknet.errors import ChalknetError
from chalknet.importers.import_errors import translate_errors
from chalknet.importers.pytorch.gradient_audit import (
    audit_gradients,
    describe_parameter,
    list_module_hooks,
    list_parameter_differences,
)
from chalknet.importers.pytorch.module_call import ModuleCall
from chalknet.importers.pytorch.state_detection import find_state
from chalknet.importers.pytorch.tracer import Tracer
from chalknet.importers.tracing.model_builder import are_equivalent, build_model_from_trace
from chalknet.importers.tracing.parameter_mapping import (
    NamedArrays,
    extend_settings,
    map_parameters,
)
from chalknet.model.data.values import Floats
from chalknet.model.model import Model


def apply_training_analysis(model: Model, call: ModuleCall, original: torch.nn.Module) -> Model:
    """Return `model` with its frozen parameters, and the reasons why its gradients would differ."""
    report = audit_gradients(call)
    training_reasons = [*report.training_reasons, *list_parameter_differences(original)]
    if any(submodule.training for submodule in original.modules()):
        training_reasons += _list_training_mode_differences(model, call, original)
    jacobian_reasons = [
        *report.jacobian_reasons,
        *list_module_hooks(original),
        *_list_tie_differences(model),
    ]
    model = extend_settings(
        model,
        jacobian_unsupported=jacobian_reasons,
        training_unsupported=[r for r in training_reasons if r not in jacobian_reasons],
    )
    names = {describe_parameter(call.module, name): name for name in report.used_parameters}
    trainable: dict[str, Floats] = {}
    fixed: dict[str, Floats] = {}
    for description, name in names.items():
        parameter = call.module.get_parameter(name)
        if parameter.is_floating_point():
            arrays = trainable if parameter.requires_grad else fixed
            arrays[description] = parameter.detach().numpy()

    def rebuild(arrays: NamedArrays) -> Model:
        marked = call.copy_module()
        for description, array in arrays.items():
            marked.module.get_parameter(names[description]).copy_(torch.from_numpy(array))
        return _trace_model(marked)

    return map_parameters(model, trainable, fixed, rebuild)


def _trace_model(call: ModuleCall) -> Model:
    """Import one call of a module whose parameters or mode were changed for an analysis."""
    with translate_errors(ChalknetError):
        return build_model_from_trace(Tracer().trace_call(call, call.create_sample_batches()[0]))


def _list_training_mode_differences(
    model: Model, call: ModuleCall, original: torch.nn.Module
) -> list[str]:
    """Compare `model`, traced in evaluation mode, with the module in the modes of `original`."""
    training = call.copy_module()
    for submodule, source in zip(training.module.modules(), original.modules(), strict=True):
        submodule.training = source.training
    report = audit_gradients(training)
    if reasons := [*report.jacobian_reasons, *report.training_reasons]:
        return reasons
    try:
        if state := find_state(training):
            return [f"forward updates {state} in training mode; call eval() before loading"]
        if are_equivalent(_trace_model(training), model):
            return []
        cause = ""
    except ChalknetError as error:
        cause = f" ({error})"
    return [
        f"forward computes another function in training mode{cause}; call eval() before loading"
    ]


def _list_tie_differences(model: Model) -> list[str]:
    """Return a reason for each max or min that could not be written as a piecewise formula.

    At a tie, torch averages the operands' derivatives, whereas a formula takes the one nearer 0.
    """
    reasons = []
    for node in model.nodes:
        formulas = " ".join(function.text for function in node.functions)
        if match := re.search(r"\b(max|min)\(", formulas):
            reasons.append(
                f"layer {node.number} applies torch.{match[1]}imum to nonlinear operands, whose "
                "derivatives torch averages at a tie"
            )
    return reasons
