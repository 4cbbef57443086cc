"""The calls that only a network explains: g(z) for an activation, and J(w, b) for its cost."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from chalknet.interpreter.array_compilation import compile_activation
from chalknet.ir.functions import Function
from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula, Symbol
from chalknet.verification.proofreading.evaluation import functions, products, syntax
from chalknet.verification.proofreading.evaluation.derivatives import build_derivative
from chalknet.verification.proofreading.evaluation.errors import MissingLayerError, UnsupportedError
from chalknet.verification.proofreading.evaluation.evaluator import Evaluator
from chalknet.verification.proofreading.evaluation.legend import FunctionCall
from chalknet.verification.proofreading.evaluation.values import Value
from chalknet.verification.proofreading.network.context import Context
from chalknet.verification.proofreading.network.definitions import Definition
from chalknet.verification.proofreading.network.occurrences import (
    Occurrence,
    evaluate_layer,
    match_symbol,
    sort_scripts,
)

#: These name an activation in every notation, unless they name a tensor.
ACTIVATION_LETTERS = ("g", "f", "φ", "σ")
_OBJECTIVE_KINDS = ("loss", "cost", "objective")


def resolve_call(
    head: Formula, argument: Formula, context: Context, evaluator: Evaluator
) -> FunctionCall | None:
    base, subscripts, superscripts = decorated = syntax.split_scripts(head)
    name = functions.normalize_function_name(decorated.name)
    if name == "log" and not subscripts and not syntax.collect_names(argument):
        return _resolve_logarithm(decorated, evaluator)
    if not products.is_argument_list(syntax.split_scripts(argument).base):
        return None
    occurrence = match_symbol(head, context.definitions)
    is_unassigned = not occurrence or (name == "σ" and occurrence.definition.kind == "tensor")
    if is_unassigned and name in ACTIVATION_LETTERS and base == Symbol(name):
        definition = Definition(name, "activation", mark=context.definitions.mark)
        occurrence = Occurrence(definition, (), list(subscripts), list(superscripts))
    if not occurrence:
        return _resolve_layer_function(decorated, context, evaluator)
    kind = occurrence.definition.kind
    if kind in _OBJECTIVE_KINDS:
        superscript_names = {
            getattr(s, "name", "") for s in syntax.split_scripts(argument).superscripts
        }
        if not superscript_names.isdisjoint("T⊤"):  # A factor, as in ∇L (W)ᵀ.
            return None
        return lambda arguments: _evaluate_objective(head, arguments, context, evaluator)
    if kind == "function":
        return _build_named_call(occurrence.definition.referent, decorated, evaluator)
    if kind == "activation":
        return _resolve_activation(occurrence, argument, context, evaluator)
    if kind == "tensor" and _lists_dependencies(argument, occurrence, context):
        return lambda _: evaluator.evaluate(head)
    return None


def _resolve_logarithm(head: syntax.Decorated, evaluator: Evaluator) -> FunctionCall | None:
    for base, function in ((2, np.log2), (10, np.log10)):
        if evaluator.reading.choose_assumption(f"log has the base {base}"):
            return products.build_elementwise_call(function, head, evaluator)
    return None


def _lists_dependencies(argument: Formula, occurrence: Occurrence, context: Context) -> bool:
    """Whether `argument` is the (x) of y(x), or the (x, w) of y(x, w), rather than a factor."""
    body = syntax.strip_parentheses(argument)
    tensor = occurrence.sample_tensor
    first = body.items[0] if isinstance(body, nodes.Listing) else body
    read = match_symbol(first, context.definitions) if isinstance(first, Symbol) else None
    is_input = read is not None and read.sample_tensor in context.model.input_tensors
    return is_input and tensor is not None and not tensor.is_parameter


def _build_named_call(name: str, head: syntax.Decorated, evaluator: Evaluator) -> FunctionCall:
    if name in functions.VECTOR_FUNCTIONS:
        return products.build_vector_call(name, head, evaluator)
    return products.build_elementwise_call(functions.ELEMENTWISE_FUNCTIONS[name], head, evaluator)


def _build_call(function: Function, head: syntax.Decorated, evaluator: Evaluator) -> FunctionCall:
    if not function.is_vector_valued:
        activation = compile_activation(function.formula)
        return products.build_elementwise_call(activation, head, evaluator)
    name = functions.normalize_function_name(function.name)
    if syntax.PRIME in head.superscripts or name not in functions.VECTOR_FUNCTIONS:
        raise MissingLayerError(f"{function.name} has no elementwise derivative")
    return products.build_vector_call(name, head, evaluator)


def _resolve_layer_function(
    head: syntax.Decorated, context: Context, evaluator: Evaluator
) -> FunctionCall | None:
    """Resolve a name such as LeakyReLU, whose constant the network gives."""
    name = functions.normalize_function_name(head.name)
    if len(name) < 3 or name in (*functions.ELEMENTWISE_FUNCTIONS, *functions.VECTOR_FUNCTIONS):
        return None
    for function in context.model.functions:
        if functions.normalize_function_name(function.text.partition("(")[0]) == name:
            return _build_call(function, head, evaluator)
    return None


def _resolve_activation(
    occurrence: Occurrence, argument: Formula, context: Context, evaluator: Evaluator
) -> FunctionCall:
    sort_scripts(occurrence, evaluator)
    definition, reading, layers = occurrence.definition, evaluator.reading, context.model.nodes
    head = syntax.Decorated(
        Symbol(definition.name), tuple(occurrence.subscripts), tuple(occurrence.superscripts)
    )
    if occurrence.layer:
        last = len(layers) + int(context.notation.first_after) - 1
        number = evaluate_layer(occurrence.layer, last, evaluator)
        if not 0 <= last - number < len(layers):
            raise MissingLayerError(f"the network has no activation in layer {number}")
        return _build_call(layers[number - last - 1].activation, head, evaluator)
    activations = list(dict.fromkeys(node.activation for node in layers))
    if definition.name == "σ" and definition.may_be_free:
        activations = [function for function in activations if function.name != "sigmoid"]
        if not activations or not reading.choose_alternative(("σ is any activation", argument)):
            return _build_named_call("sigmoid", head, evaluator)
        if not context.has_generic_sigma:
            reading.add_assumption("σ is the layer's activation, which is not the sigmoid")
    return _build_call(
        reading.choose_option(("activation", argument), activations), head, evaluator
    )


def _evaluate_objective(
    head: Formula, arguments: Sequence[Formula], context: Context, evaluator: Evaluator
) -> Value:
    """The arguments only say what the loss depends on, and of which example it is."""
    base, _, superscripts = syntax.split_scripts(head)
    if superscripts == (syntax.PRIME,) and len(arguments) == 1:
        return evaluator.evaluate(build_derivative(base, arguments))
    if not all(syntax.split_scripts(argument).name for argument in arguments):
        raise UnsupportedError("the loss is evaluated at another point than the network's")
    for argument in arguments:
        occurrence = match_symbol(argument, context.definitions)
        if occurrence and occurrence.sample_tensor and not occurrence.sample_tensor.is_parameter:
            sort_scripts(occurrence, evaluator)
            example = occurrence.example or next(iter(occurrence.subscripts), None)
            if example and isinstance(head, Symbol):
                return evaluator.evaluate(nodes.Scripted(head, None, nodes.Bracketed("(", example)))
    return evaluator.evaluate(head)
