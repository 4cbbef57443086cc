"""What each symbol names, from the notation, the network's typed names and the author's table."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from chalknet.errors import build_unknown_name_error
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.model import Model
from chalknet.model.training.losses import DECAY, RATE
from chalknet.parsing.latex.vocabulary import SYNONYMS
from chalknet.verification.proofreading.evaluation import functions
from chalknet.verification.proofreading.evaluation.syntax import (
    Decorated,
    collect_names,
    format_node,
    strip_parentheses,
)
from chalknet.verification.proofreading.network.notation_data import NotationData
from chalknet.verification.proofreading.network.trials import PENALTY
from chalknet.verification.proofreading.symbols_file import AuthorSymbols, Meaning

Kind = Literal[
    "tensor", "size", "loss", "cost", "objective", "examples", "constant", "activation", "function"
]


@dataclass(frozen=True)
class Definition:
    name: str
    kind: Kind
    #: By printed layer number. The key None is for a symbol that takes no layer mark.
    tensors: Mapping[int | None, Tensor] = field(default_factory=dict)
    accents: tuple[str, ...] = ()
    #: The scripts that belong to the name, as the hh of W_{hh} does.
    label: str = ""
    upper_label: str = ""
    #: "_l" if the layer is a subscript, "l" if it is a bare superscript.
    mark: str = ""
    is_gradient: bool = False
    #: Whether it holds all examples of a batch.
    is_batch: bool = False
    #: The id of a constant, or the name of a function.
    referent: str = ""
    #: Whether it may also be a variable of an identity, as the notation's letters may.
    may_be_free: bool = True


_ROLE_LETTERS = {
    Role.HIDDEN_STATE: "h",
    Role.CELL_STATE: "c",
    Role.RECURRENT_WEIGHT: "U",
    Role.EMBEDDING: "E",
    Role.QUERY: "q",
    Role.KEY: "k",
    Role.VALUE: "v",
    Role.SCORE: "s",
    Role.ATTENTION_WEIGHT: "p",
    Role.HEAD_OUTPUT: "o",
    Role.MEAN: "μ",
    Role.DEVIATION: "σ",
    Role.GAIN: "γ",
    Role.SHIFT: "β",
    Role.RESIDUAL_SUM: "r",
}
_SCALAR_MEANINGS: dict[str, tuple[Kind, str]] = {
    **dict.fromkeys(("L", "loss"), ("loss", "")),
    **dict.fromkeys(("J", "cost"), ("cost", "")),
    **dict.fromkeys(("alpha", "rate"), ("constant", RATE.id)),
    **dict.fromkeys(("lambda", "decay"), ("constant", DECAY.id)),
    "m": ("examples", ""),
    "penalty": ("constant", PENALTY),
}
_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar"}


def _define_letter(letter: str, kind: Kind, **fields: object) -> Definition:
    """`letter` may have an accent, as ŷ has."""
    name, *marks = list(unicodedata.normalize("NFD", letter))
    accents = tuple(_ACCENTS.get(mark, mark) for mark in marks)
    return Definition(name, kind, accents=accents, **fields)  # type: ignore[arg-type]


def _define_typed_name(text: str, tensors: Mapping[int | None, Tensor], mark: str) -> Definition:
    """gamma is γ, W_q and Wq have a label, and x_hat has an accent."""
    stem, *suffixes = re.findall(r"[^\W\d_]+|\d+", text) or [text]
    stem = SYNONYMS.get("\\" + stem, stem) if len(stem) > 1 else stem
    if re.fullmatch("[A-Z][a-z]", stem):
        stem, suffixes = stem[0], [stem[1], *suffixes]
    accents = tuple(suffix for suffix in suffixes if suffix in _ACCENTS.values())
    label = "".join(suffix for suffix in suffixes if suffix not in accents)
    return Definition(stem, "tensor", tensors, accents, label, mark=mark)


class Definitions:
    def __init__(self, model: Model, notation: NotationData, symbols: AuthorSymbols) -> None:
        """Raises `ChalknetError` if a meaning in `symbols` is unknown."""
        self._model = model
        self._notation = notation
        self.mark = str(notation.mark)
        if self.mark == "none" and len(model.nodes) > 1:
            self.mark = "_l"
        #: The printed number of the last layer.
        self.last_layer = len(model.nodes) + int(notation.first_before) - 1
        #: For each name of the default notation, the tensors by the model's layer number.
        self.families = self._collect_families()
        self._by_name: dict[str, list[Definition]] = {}
        declared = [self._define_declared(*entry) for entry in symbols.meanings]
        for definition in (*declared, *self._define_typed(), *self._define_notation()):
            self._by_name.setdefault(definition.name, []).append(definition)
        for definitions in self._by_name.values():
            definitions.sort(key=lambda d: -len(d.label + d.upper_label))

    def find_definitions(self, name: str) -> list[Definition]:
        """Labelled definitions come first, and then the author's before the notation's."""
        return self._by_name.get(name, [])

    def list_definitions(self) -> list[Definition]:
        return [definition for group in self._by_name.values() for definition in group]

    def _collect_families(self) -> dict[str, dict[int, Tensor]]:
        families: dict[str, dict[int, Tensor]] = {"a": {0: self._model.nodes[0].input}}
        stems = {Role.PRE_ACTIVATION: "z", Role.WEIGHT: "w", Role.BIAS: "b", **_ROLE_LETTERS}
        for number, node in enumerate(self._model.nodes, 1):
            families["a"][number] = node.output
            bound = (tensor for _, tensor in node.parameter_bindings)
            for tensor in (*bound, *(equation.tensor for equation in node.equations)):
                names = [tensor.symbol] if tensor.symbol else []
                if tensor.role is Role.GATE:
                    names.append(tensor.part)
                elif tensor.role in stems:
                    names.append("_".join(filter(None, (stems[tensor.role], tensor.part))))
                elif tensor.role is Role.CUSTOM:
                    names.append(tensor.stem)
                for name in filter(None, names):
                    families.setdefault(name, {}).setdefault(number, tensor)
        return families

    def _number_layers(self, family: Mapping[int, Tensor]) -> dict[int | None, Tensor]:
        numbered: dict[int | None, Tensor] = {}
        for layer, tensor in family.items():
            key = "first_before" if tensor.role is Role.PRE_ACTIVATION else "first_after"
            first = getattr(self._notation, "first_weight" if tensor.is_parameter else key)
            numbered[layer + first - 1] = tensor
        return numbered

    def _define_typed(self) -> Iterator[Definition]:
        for tensor in self._model.input_tensors:
            if tensor.symbol:
                yield _define_typed_name(tensor.symbol, {None: tensor}, self.mark)
        for name, family in self.families.items():
            typed = {layer: t for layer, t in family.items() if t.symbol == name and layer}
            if typed:
                yield _define_typed_name(name, self._number_layers(typed), self.mark)

    def _define_notation(self) -> Iterator[Definition]:
        notation, model = self._notation, self._model
        letters = {"z": [notation.before], "a": [notation.after], "b": [notation.bias]}
        letters["w"] = [notation.weight, notation.matrix, str(notation.matrix).upper(), "θ"]
        if notation.bias in (notation.weight, notation.matrix):
            letters["b"] = []
        tensors: list[Definition] = []
        for name, family in self.families.items():
            stem, _, label = name.partition("_")
            numbered = self._number_layers({n: t for n, t in family.items() if not t.symbol})
            for letter in dict.fromkeys(letters.get(stem, [stem]) if numbered else ()):
                definition = Definition(str(letter), "tensor", numbered, mark=self.mark)
                tensors.append(replace(definition, label=label))
            if stem == "z" and numbered:
                tensors.append(replace(definition, name="δ", label=label, is_gradient=True))
        last = len(model.nodes)
        singles = {
            notation.last_before: self.families.get("z", {}).get(last),
            notation.last_after: model.output_tensors[-1],
            "ŷ": model.output_tensors[-1],
            notation.input: model.input_tensors[0],
            notation.target: next(iter(model.target_tensors), None),
        }
        for letter, tensor in singles.items():
            if letter and tensor:
                tensors.append(_define_letter(str(letter), "tensor", tensors={None: tensor}))
        yield from tensors
        if notation.loss == notation.cost:
            yield Definition(str(notation.loss), "objective")
        yield from (Definition(str(notation.loss), "loss"), Definition(str(notation.cost), "cost"))
        for definition in tensors:
            tensor = next(iter(definition.tensors.values()))
            is_sequence = len(tensor.axes) > 1
            if not tensor.is_parameter:
                yield replace(definition, name=definition.name.upper(), is_batch=not is_sequence)
        yield Definition("m", "examples")
        yield from (
            Definition(str(letter), "constant", referent=RATE.id)
            for letter in (notation.rate, *"αη")
        )
        if model.weight_decay:
            yield Definition("λ", "constant", referent=DECAY.id)
        layers = self._number_layers(self.families["a"])
        yield Definition("n", "size", {None: model.input_tensors[0]}, label="x")
        yield Definition("n", "size", {None: model.output_tensors[-1]}, label="y")
        yield from (Definition(letter, "size", layers, mark=self.mark) for letter in "nD")
        yield Definition(str(notation.activation), "activation", mark=self.mark)

    def _define_declared(self, symbol: Decorated, meaning: Meaning) -> Definition:
        name, accents = symbol.name, getattr(symbol.base, "accents", ())
        lower, upper = list(symbol.subscripts), list(symbol.superscripts)
        mark = self.mark
        if meaning.origin == "l" and lower and collect_names(lower[-1]) == {"l"}:
            mark = "_l"
            lower.pop()
        elif meaning.origin == "l" and upper and collect_names(upper[-1]) == {"l"}:
            mark = format_node(upper.pop())
        definition = Definition(
            name,
            "tensor",
            accents=accents,
            label="".join(map(format_node, lower)),
            upper_label="".join(format_node(strip_parentheses(item)) for item in upper),
            mark=mark,
            may_be_free=False,
        )
        if meaning.name in _SCALAR_MEANINGS:
            kind, referent = _SCALAR_MEANINGS[meaning.name]
            return replace(definition, kind=kind, referent=referent)
        if meaning.name == "g" or meaning.name in (
            *functions.ELEMENTWISE_FUNCTIONS,
            *functions.VECTOR_FUNCTIONS,
        ):
            kind = "activation" if meaning.name == "g" else "function"
            return replace(definition, kind=kind, referent=meaning.name)
        return self._bind_tensors(definition, meaning)

    def _bind_tensors(self, definition: Definition, meaning: Meaning) -> Definition:
        model, last = self._model, len(self._model.nodes)
        singles = {"x": model.input_tensors[0], "yhat": model.output_tensors[-1]}
        singles |= zip("y", model.target_tensors, strict=False)
        singles |= {tensor.symbol: tensor for tensor in model.input_tensors if tensor.symbol}
        families = {"n": self.families["a"], "w": {}, "b": {}, "z": {}, **self.families}
        known = {*singles, *families}
        spellings = (
            (stem, is_gradient)
            for text, is_gradient in ((meaning.name, False), (meaning.name[1:], True))
            for stem in (text, text[:1].lower() + text[1:])
            if stem in known and (not is_gradient or meaning.name[0] == "d")
        )
        stem, is_gradient = next(spellings, ("", False))
        if not stem:
            names = [*sorted(known), *_SCALAR_MEANINGS, "g"]
            raise build_unknown_name_error(f"meaning of {definition.name}:", meaning.name, names)
        tensors: dict[int | None, Tensor]
        if stem in singles:
            tensors = {None: singles[stem]}
        elif meaning.origin is None:
            tensors = self._number_layers(families[stem])
        elif meaning.origin == "l":
            tensors = {layer - meaning.offset: tensor for layer, tensor in families[stem].items()}
        else:
            tensor = families[stem].get(meaning.offset + (last if meaning.origin else 0))
            tensors = {None: tensor} if tensor else {}
        is_capital = not meaning.name.endswith(stem)
        is_batch = is_capital and not any(t.is_parameter or t.axes[1:] for t in tensors.values())
        kind: Kind = "size" if stem == "n" else "tensor"
        return replace(
            definition, kind=kind, tensors=tensors, is_gradient=is_gradient, is_batch=is_batch
        )
