"""The terms of a network's loss, from the keys `loss` and `loss_weights`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TypeAlias

from chalknet.errors import ChalknetError, build_unknown_name_error, error_context, quote_value
from chalknet.ir.equations import get_free_tensors
from chalknet.ir.functions import Function
from chalknet.ir.tensors import Tensor
from chalknet.model.data.frozen_mapping import FrozenMapping
from chalknet.model.data.values import ExactNumber, parse_positive
from chalknet.model.graph import Graph
from chalknet.model.node import Node
from chalknet.model.training.losses import LOSSES, LossTerm, build_loss_term, parse_loss_text

#: A name or a formula for every output, or one for each output layer.
LossSetting: TypeAlias = str | FrozenMapping[str] | None


def parse_loss(value: object) -> LossSetting:
    if isinstance(value, Mapping):
        return FrozenMapping({str(name): parse_loss_text(text) for name, text in value.items()})
    return None if value is None else parse_loss_text(value)


def parse_loss_weights(value: object) -> FrozenMapping[ExactNumber]:
    if not isinstance(value, Mapping):
        raise ChalknetError(
            f"loss_weights is {quote_value(value)}. Give a table by layer: {{ value = 0.5 }}."
        )
    weights = {str(k): parse_positive(v, "loss_weights", allow_zero=True) for k, v in value.items()}
    return FrozenMapping(weights)


def build_loss_terms(
    graph: Graph, loss: LossSetting, weights: Mapping[str, ExactNumber]
) -> tuple[LossTerm, ...]:
    """Return a term for each output, or one for a formula that reads several outputs by name."""
    nodes = graph.output_nodes
    names = [node.layer.name for node in nodes if node.layer.name]
    for name in (*(loss if isinstance(loss, Mapping) else ()), *weights):
        if name not in names:
            raise build_unknown_name_error("output layer", name, names, " in output_layers")
    named = {tensor.symbol or "x": tensor for tensor in graph.inputs}
    named |= {node.layer.name: node.output for node in graph.nodes if node.layer.name}
    is_formula = isinstance(loss, str) and loss not in ("", *LOSSES)
    is_joint = is_formula and len(nodes) > 1 and not re.search(r"\ba\b", str(loss))
    if weights and (is_joint or len(nodes) == 1):
        raise ChalknetError("loss_weights needs a loss for each of several outputs. Remove it.")
    if is_joint:
        terms = [build_loss_term(str(loss), None, named)]
    else:
        terms = []
        for node, output in zip(nodes, graph.outputs, strict=True):
            text = loss.get(node.layer.name) if isinstance(loss, Mapping) else loss
            if len(nodes) == 1:
                terms.append(_build_output_term(text, node, output, named, None))
                continue
            with error_context(f"output {quote_value(node.layer.name)}"):
                term = _build_output_term(text, node, output, named, int(node.number))
            terms.append(term._replace(weight=weights.get(node.layer.name, 1)))
    if not any(term.weight for term in terms):
        raise ChalknetError("loss_weights is 0 for every output. Give one a positive weight.")
    _require_layer_read(graph, terms)
    return tuple(terms)


def _build_output_term(
    text: str | None, node: Node, output: Tensor, named: Mapping[str, Tensor], number: int | None
) -> LossTerm:
    is_scaled = output != node.output
    ends_in_softmax = node.function.name == "softmax" and not is_scaled
    text = text or ("cross_entropy" if ends_in_softmax else "half_squared_error")
    term = build_loss_term(text, output, named, number)
    _validate_activation(term, node.function, is_scaled)
    return term


def _validate_activation(term: LossTerm, last_activation: Function, is_scaled: bool) -> None:
    name, required = term.text, term.required_activation
    if required and is_scaled:
        raise ChalknetError(
            f"the loss {name} needs probabilities, but the outputs are scaled. "
            "Remove output_scaling, or change the loss to mse."
        )
    if required and required != last_activation.name:
        names_by_activation = {loss.required_activation: key for key, loss in LOSSES.items()}
        raise ChalknetError(
            f"the loss {name} needs a {required} as the last activation, but that is "
            f"{last_activation.text}. Change the activation to {required}, or the loss to "
            f"{names_by_activation.get(last_activation.name, 'mse')}."
        )


def _require_layer_read(graph: Graph, terms: list[LossTerm]) -> None:
    """A loss may ignore an output, but one that ignores every layer could train nothing."""
    read = get_free_tensors(equation for term in terms for equation in term.equations)
    if not any(tensor in read for tensor in (*graph.outputs, *(n.output for n in graph.nodes))):
        name = graph.output_nodes[0].layer.name if len(graph.outputs) > 1 else "a"
        raise ChalknetError(f"loss: the formula doesn't depend on the output {name}. Use it.")
