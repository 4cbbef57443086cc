"""Where autograd or training mode makes a torch module differ from its inference equations."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch.nn import functional

from chalknet.importers.import_errors import summarize_error
from chalknet.importers.pytorch.dataflow import (
    Args,
    DataflowTracker,
    Kwargs,
    TorchFunction,
    describe_submodule,
    find_tensors,
    get_operands,
    get_operation_name,
    track_call_stack,
)
from chalknet.importers.pytorch.module_call import ModuleCall, get_main_output

_INPUT = "the input"


class GradientReport(NamedTuple):
    #: Why the derivatives by the input differ from those of the inference equations.
    jacobian_reasons: list[str]
    #: Why only the parameters' gradients differ.
    training_reasons: list[str]
    #: The names of the parameters that affect the output.
    used_parameters: list[str]


class _GradientAudit(DataflowTracker):
    """Labels a result with the reason why its operation trains differently, if there is one."""

    def __init__(self, call_stack: list[str]) -> None:
        super().__init__()
        self.call_stack = call_stack
        #: For each reason, whether it affects the Jacobian.
        self.reasons: dict[str, bool] = {}

    def run_operation(
        self, func: TorchFunction, args: Args, kwargs: Kwargs
    ) -> tuple[object, list[str]]:
        name = get_operation_name(func)
        operands = get_operands(name, args, kwargs)
        differentiable = [operand for operand in operands if operand.requires_grad]
        random_state = torch.get_rng_state()
        result = func(*args, **kwargs)
        location = self.call_stack[-1] if self.call_stack else "forward"
        differences = dict.fromkeys(_list_option_differences(func, args, kwargs), False)
        if not torch.equal(random_state, torch.get_rng_state()):
            differences[f"is random in training mode ({name}); call eval() before loading"] = False
        if differentiable and (difference := _describe_gradient_change(name, result)):
            differences[difference] = _INPUT in self.get_labels(differentiable)
        reasons = {
            f"{location} {text}": affects_input for text, affects_input in differences.items()
        }
        for reason, affects_input in reasons.items():
            self.reasons[reason] = affects_input or self.reasons.get(reason, False)
        if name == "register_hook":  # It returns a handle, and changes its operand's gradient.
            self.add_labels(args[0], reasons)
        return result, list(reasons)


def _describe_gradient_change(name: str, result: object) -> str | None:
    """Describe how the operation `name`, in the current grad mode, stops or alters a gradient."""
    if name in ("detach", "data"):
        return f"stops the gradient with {'detach()' if name == 'detach' else '.data'}"
    if name == "register_hook":
        return "registers a gradient hook on a tensor (register_hook)"
    if not torch.is_grad_enabled():
        return "computes without autograd (torch.no_grad() or an autograd.Function)"
    if isinstance(result, torch.Tensor) and result.is_floating_point() and not result.requires_grad:
        return f"stops the gradient with {name}()"
    return None


def _list_option_differences(func: TorchFunction, args: Args, kwargs: Kwargs) -> Iterator[str]:
    if func not in (functional.embedding, functional.batch_norm):
        return
    options = inspect.signature(func).bind(*args, **kwargs).arguments
    if options.get("training"):
        yield "uses batch statistics in training mode; call eval() before loading"
    if func is functional.embedding and options["weight"].requires_grad:
        if options.get("padding_idx") is not None:
            yield f"gives no gradient to the row at padding_idx={options['padding_idx']}"
        if options.get("scale_grad_by_freq"):
            yield "rescales its gradient (scale_grad_by_freq=True)"


def audit_gradients(call: ModuleCall) -> GradientReport:
    """Call a copy of the module with autograd on, and report what reaches its output."""
    call = call.copy_module()
    parameters = dict(call.module.named_parameters())
    batch = call.create_sample_batches()[0]
    with torch.enable_grad(), track_call_stack(call.module) as call_stack:
        # A leaf that requires grad can't be changed in place, but its clone can.
        batch = batch.clone().requires_grad_(batch.is_floating_point()).clone()
        audit = _GradientAudit(call_stack)
        audit.add_labels(batch, [_INPUT])
        for name, parameter in parameters.items():
            audit.add_labels(parameter, [name])
        try:
            with audit:
                output = get_main_output(call(batch))
        except Exception as error:  # The user's forward may raise anything.
            reason = f"forward fails with autograd on ({summarize_error(error)})"
            return GradientReport([reason], [], list(parameters))
    labels = audit.get_labels(output)
    reasons = [label for label in labels if label in audit.reasons]
    return GradientReport(
        [*_list_custom_functions(output), *(r for r in reasons if audit.reasons[r])],
        [reason for reason in reasons if not audit.reasons[reason]],
        [name for name in parameters if name in labels],
    )


def _list_custom_functions(output: object) -> Iterator[str]:
    """Yield a reason for each `autograd.Function` in the graph, since its backward is arbitrary."""
    pending = [tensor.grad_fn for tensor in find_tensors(output)]
    visited = set()
    while pending:
        node = pending.pop()
        if node is None or node in visited:
            continue
        visited.add(node)
        pending.extend(child for child, _ in node.next_functions)
        name = type(node).__name__.removesuffix("Backward")
        # torch implements module hooks with this Function; `list_module_hooks` names them.
        is_hook = name == "BackwardHookFunction"
        if isinstance(node, torch.autograd.function.BackwardCFunction) and not is_hook:
            yield f"the autograd.Function {name} defines its own backward pass"


def list_module_hooks(module: torch.nn.Module) -> Iterator[str]:
    """Yield a reason for each backward hook, since it may replace the gradient."""
    for name, submodule in module.named_modules():
        if submodule._backward_hooks or submodule._backward_pre_hooks:
            yield f"{describe_submodule(name, submodule)} has a backward hook"
    registry = torch.nn.modules.module
    if registry._global_backward_hooks or registry._global_backward_pre_hooks:
        yield "a backward hook is registered for all modules"


def list_parameter_differences(module: torch.nn.Module) -> Iterator[str]:
    """Yield the reasons that a copy of `module` loses: parameter hooks and narrow dtypes."""
    for name, parameter in module.named_parameters():
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            yield f"{describe_parameter(module, name)} has a gradient hook"
        if is_half_precision(parameter):
            yield f"{describe_parameter(module, name)} is rounded to {parameter.dtype}"


def is_half_precision(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() < 4


def describe_parameter(module: torch.nn.Module, name: str) -> str:
    """Return "fc.weight (Linear)", with the parametrizations or pruning methods of its owner."""
    owner = module.get_submodule(name.rpartition(".")[0])
    if isinstance(owner, torch.nn.utils.parametrize.ParametrizationList):
        return f"{name} ({', '.join(type(item).__name__.lstrip('_') for item in owner)})"
    hooks = (type(hook) for hook in owner._forward_pre_hooks.values())
    kinds = [type(owner), *(kind for kind in hooks if kind.__module__.startswith("torch.nn.utils"))]
    return f"{name} ({', '.join(kind.__name__ for kind in kinds)})"
