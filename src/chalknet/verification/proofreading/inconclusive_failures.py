"""Why a relation that fails at random values may still be right: as a definition, for example."""

from __future__ import annotations

from chalknet.ir.roles import Role
from chalknet.ir.tensors import TensorKind
from chalknet.parsing.latex import nodes
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.evaluation.derivatives import Derivative, parse_derivative
from chalknet.verification.proofreading.evaluation.errors import UnsupportedError
from chalknet.verification.proofreading.evaluation.evaluator import Evaluator
from chalknet.verification.proofreading.links import Link
from chalknet.verification.proofreading.network.calls import ACTIVATION_LETTERS
from chalknet.verification.proofreading.network.network_legend import NetworkLegend
from chalknet.verification.proofreading.network.occurrences import match_symbol

#: Any other number may be the value of a weight, a size or a learning rate.
_STRUCTURAL_NUMBERS = (0, 0.5, 1, 2)


def find_caveat(link: Link, legend: NetworkLegend, evaluator: Evaluator) -> str:
    """Return why the failure of `link` is inconclusive, or ""."""
    usage, context = legend.usage, legend.context
    if link.relation == "≈":
        return "it is an approximation"
    if link.numeric_side_count and not link.is_function_identity:
        return "it gives a value or a condition, not an identity"
    if link.is_function_identity:
        return "it may be an equation to solve" if link.numeric_side_count else ""
    if usage.free_names:
        return f"the symbol {usage.free_names[0]} is unknown"
    if caveat := _find_definition(link, legend):
        return caveat
    numbers = (n.digits for n in evaluator.numbers if float(n.digits) not in _STRUCTURAL_NUMBERS)
    if digits := next(numbers, ""):
        return f"{digits} may be a value that the network does not have"
    has_parameter = usage.has_gradient or any(t.is_parameter for t in usage.tensors)
    if evaluator.has_literal_positions and not has_parameter and "∂" not in link.names:
        return "it may have particular values in place of the parameters"
    numerators = (d.numerator for d in map(_find_derivative, link.nodes) if d and d.numerator)
    target = context.notation.target
    is_target_varied = any(tensor.role is Role.TARGET for tensor in usage.differentiated)
    if is_target_varied or any(
        syntax.split_scripts(n).base == nodes.Symbol(str(target)) for n in numerators
    ):
        return f"it differentiates {target}, which is the target in this notation"
    operands = (node for side in (link.left, link.right) for node in syntax.walk_operands(side))
    symbol_count = sum(bool(match_symbol(node, context.definitions)) for node in operands)
    if usage.has_unmarked_layer and symbol_count < 3 and "∂" not in link.names:
        return "it has no layer marks, and may not be about the network"
    layers = {tensor.layer for tensor in usage.tensors if tensor.is_weight}
    notation = context.notation
    letters = {*ACTIVATION_LETTERS, notation.activation} - {notation.before, notation.after}
    has_function = not link.names.isdisjoint(("∂", "∇", "tanh", "ReLU", "max", *letters))
    is_composition = len(layers) > 1 and not evaluator.has_literal_positions
    if is_composition and not usage.has_gradient and not has_function:
        return "it may be about the network without its activations"
    if context.layout.absorbed and "Δ" in link.names:
        return "Δ may be a sum over the examples"
    has_steps = any(axis.kind == "step" for tensor in usage.tensors for axis in tensor.axes)
    if has_steps and sum(node == nodes.Symbol("∂") for node in link.nodes) > 2:
        return "in a recurrence, ∂ may hold the earlier steps fixed"
    if has_steps and "∂" in link.names and link.subscript_names and "t" not in link.names:
        return "its subscripts may leave out the time step"
    if link.is_update and any(f.discontinuities for f in context.model.functions):
        return "it may be another learning rule than gradient descent"
    return ""


def _find_derivative(node: nodes.Formula) -> Derivative | None:
    try:
        return parse_derivative(node)
    except UnsupportedError:
        return None


def _find_definition(link: Link, legend: NetworkLegend) -> str:
    definitions = legend.context.definitions
    head = link.left.items[0] if isinstance(link.left, nodes.Product) else link.left
    occurrence = match_symbol(head, definitions)
    name = syntax.split_scripts(head).name
    if head is not link.left:
        is_generic = occurrence.definition.kind == "activation" if occurrence else False
        is_letter = not occurrence and name in ACTIVATION_LETTERS and name != "σ"
        is_call = isinstance(link.left, nodes.Product) and len(link.left.items) == 2
        return f"it may define {name}" if is_call and (is_generic or is_letter) else ""
    if not occurrence:
        return ""
    tensor, definition = occurrence.sample_tensor, occurrence.definition
    is_gradient = definition.is_gradient or "bar" in occurrence.accents
    if tensor and tensor.is_parameter and not is_gradient:
        is_read_again = name in syntax.collect_names(link.right) and not occurrence.accents
        is_step = (link.is_update and is_read_again) or "new" in syntax.format_node(head)
        return "" if is_step else f"it assigns a value to {name}"
    if link.is_accumulation:
        return f"it assigns a new value to {name}"
    is_given = tensor is not None and tensor.kind is TensorKind.INPUT and not is_gradient
    if is_given or definition.kind in ("size", "examples", "constant"):
        return f"{name} is given, so this is a definition or a condition"
    other = match_symbol(link.right, definitions)
    if other and not is_gradient and definition.kind == "tensor":
        return "it may be a condition"
    return ""


def find_weak_caveat(link: Link, legend: NetworkLegend) -> str:
    """Return a caveat that a known mistake removes, if correcting it makes `link` hold."""
    if link.is_function_identity:
        is_derivative = not syntax.collect_names(link.left).isdisjoint("′∂d")
        return "" if is_derivative else "it may define the function"
    head = link.left.items[0] if isinstance(link.left, nodes.Product) else link.left
    occurrence = match_symbol(head, legend.context.definitions)
    if occurrence and occurrence.definition.kind in ("loss", "cost", "objective"):
        return f"the network's loss is {legend.context.model.loss_name}, and it may define another"
    if legend.usage.has_unmarked_layer:
        return "it has no layer marks, and holds for none of this network's layers"
    if any(isinstance(node, nodes.Cases) for node in link.nodes) and "∂" not in link.names:
        return "its cases may define a decision rule"
    roles = {tensor.role for tensor in legend.usage.tensors}
    textbook = {Role.INPUT, Role.TARGET, Role.WEIGHT, Role.BIAS, Role.LOSS, Role.PRE_ACTIVATION}
    is_declared = bool(legend.context.symbols.meanings)
    is_typed = any(tensor.symbol for tensor in legend.usage.tensors)
    if roles - {*textbook, Role.ACTIVATION} and not is_declared and not is_typed:
        return "its letters may stand for other tensors of the layer"
    return ""
