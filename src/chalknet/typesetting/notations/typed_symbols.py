"""The symbols that a user typed in one network. They keep their letters, and the notation's yield.

A layer number tells two tensors of one letter apart, so a typed W and a dense layer's W can stay.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from chalknet.ir.axes import Index, Size
from chalknet.ir.equations import get_free_tensors
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.layers.attention import Attention
from chalknet.model.layers.equations import EquationLayer
from chalknet.model.model import Model
from chalknet.model.node import Node
from chalknet.typesetting.notations.notation import Notation
from chalknet.typesetting.notations.typed_names import TypedSymbol, parse_typed_name


def compute_layer_number(tensor: Tensor, notation: Notation) -> Size | None:
    """Return the number of the layer of `tensor`, counted as `notation` counts for its role."""
    if tensor.layer is None or tensor.role is Role.INPUT:
        return None
    if tensor.role is Role.PRE_ACTIVATION:
        return tensor.layer + notation.first_before - 1
    return (
        tensor.layer + (notation.first_weight if tensor.is_parameter else notation.first_after) - 1
    )


class TypedSymbols:
    def __init__(self, model: Model, notation: Notation) -> None:
        self._notation = notation
        self._has_layer_numbers = len(model.nodes) > 1
        equations = [*model.equations, *(e for term in model.loss_terms for e in term.equations)]
        tensors = (*model.input_tensors, *model.graph.bound_tensors, *(e.tensor for e in equations))
        #: The tensors that have a typed name. An input called x is the notation's input.
        self.tensors = [tensor for tensor in tensors if has_typed_name(tensor)]
        self._symbols_by_id: dict[str, TypedSymbol] = {}
        namesakes: dict[TypedSymbol, list[Tensor]] = {}
        for tensor in self.tensors:
            symbol = parse_typed_name(tensor.symbol)
            while any(self._is_confusable(tensor, other) for other in namesakes.get(symbol, ())):
                symbol = symbol._replace(prime_count=symbol.prime_count + 1)
            namesakes.setdefault(symbol, []).append(tensor)
            self._symbols_by_id[tensor.id] = symbol
        self.symbols = set(namesakes)
        #: The symbols that are a bare letter.
        self.letters = self.collect_letters(self.tensors)
        #: Those that belong to no layer, such as a named input's.
        self.unnumbered_letters = self.collect_letters(t for t in self.tensors if not t.layer)
        #: The letters of the indices in the equations that have a typed name.
        self.index_letters: set[str] = set()
        for equation in equations if self.tensors else ():
            if any(map(has_typed_name, (equation.tensor, *get_free_tensors([equation])))):
                self.index_letters |= {i.name[0] for e in equation for i in find_nodes(e, Index)}

    def _is_confusable(self, first: Tensor, second: Tensor) -> bool:
        """Return whether no layer number tells the two tensors apart."""
        if not self._has_layer_numbers or first.layer == second.layer:
            return True
        numbers = {compute_layer_number(tensor, self._notation) for tensor in (first, second)}
        return len(numbers) == 1

    def get_symbol(self, tensor: Tensor) -> TypedSymbol | None:
        if not has_typed_name(tensor):
            return None
        return self._symbols_by_id.get(tensor.id) or parse_typed_name(tensor.symbol)

    def collect_letters(self, tensors: Iterable[Tensor]) -> set[str]:
        return {symbol.letter for symbol in map(self.get_symbol, tensors) if symbol} - {""}

    def find_conflicting_letters(self, tensors: Iterable[Tensor]) -> set[str]:
        """Return the letters that would give one of `tensors` the symbol of a typed tensor."""
        tensors = list(tensors) if self.tensors else []
        confusable = (t for t in self.tensors if any(self._is_confusable(t, u) for u in tensors))
        return self.unnumbered_letters | self.collect_letters(confusable)

    def adapt_notation(self, notation: Notation) -> Notation:
        """Drop the conventions under which a typed symbol would have a second meaning."""
        stems = {symbol.stem for symbol in self.symbols}
        has_d_prefix = any(stem[0] == "d" and len(stem) <= 2 for stem in stems)
        is_ambiguous = {"d": has_d_prefix, "delta": not stems.isdisjoint("δΔ")}
        if is_ambiguous.get(notation.gradients):
            notation = replace(notation, gradients="partial")
        if notation.mark in ("_l", "none") and any(symbol.labels for symbol in self.symbols):
            notation = replace(notation, mark="(l)")
        for key in ("last_before", "last_after"):
            if getattr(notation, key) in self.letters:
                notation = replace(notation, **{key: ""})  # type: ignore[arg-type]
        return notation


def has_typed_name(tensor: Tensor) -> bool:
    return bool(tensor.symbol) and (tensor.symbol, tensor.role) != ("x", Role.INPUT)


def get_local_input_names(node: Node) -> dict[str, str]:
    """Return the names by which typed equations read their inputs, by tensor id; none for x.

    Cross-attention's inputs are named after what is projected from them: x_q and x_kv.
    """
    layer = node.layer
    if isinstance(layer, Attention) and len(set(node.inputs)) > 1:
        names: dict[str, str] = {}
        for tensor, part in zip(layer.assign_inputs(node.inputs), "qkv", strict=True):
            names[tensor.id] = names.get(tensor.id, "x_") + part
        return names
    if not isinstance(layer, EquationLayer) or not layer.inputs:
        return {}
    words = set(re.findall(r"\w+", re.sub("#.*", "", layer.equations)))
    defined = {equation.tensor.symbol for equation in node.equations}
    if len(node.inputs) == 1 and "x" in words - {*layer.parameters, *layer.constants, *defined}:
        return {}
    return {tensor.id: name for tensor, name in zip(node.inputs, layer.inputs, strict=True)}
