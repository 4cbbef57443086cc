"""The letters of one network in one notation: no letter is assigned to two meanings.

Letters are assigned in order of priority: those that the user typed, the notation's, those of
constants and functions, then those of the tensors of particular layer types. Indices and symbolic
sizes avoid all of these.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from string import ascii_lowercase
from typing import Any, Literal

from chalknet.errors import ChalknetError
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.model import Model
from chalknet.model.structure import get_layer_kind, is_dense
from chalknet.typesetting.notations.notation import (
    BATCHED_KEYS,
    LETTER_KEY_GROUPS,
    Notation,
    capitalize_letter,
)
from chalknet.typesetting.notations.typed_symbols import TypedSymbols

#: For each role, the letters in order of preference.
_PREFERRED_LETTERS = {
    Role.HIDDEN_STATE: "h",
    Role.CELL_STATE: "cs",
    Role.RECURRENT_WEIGHT: "UR",
    Role.RECURRENT_TERM: "vρ",
    Role.EMBEDDING: "EΛ",
    Role.QUERY: "q",
    Role.KEY: "k",
    Role.VALUE: "v",
    Role.SCORE: "s",
    Role.ATTENTION_WEIGHT: "p",
    Role.HEAD_OUTPUT: "o",
    Role.CONCATENATED_HEADS: "cg",
    Role.MEAN: "μ",
    Role.DEVIATION: "σρ",
    Role.GAIN: "γg",
    Role.SHIFT: "βb",
    Role.RESIDUAL_SUM: "r",
    Role.NORM_OUTPUT: "nν",
    Role.ARGMAX: "κ",
}
#: The notation's key for each role that it names. A matrix of weights has the key `matrix`.
_NOTATION_KEYS = {
    Role.INPUT: "input",
    Role.NORMALIZED: "input",
    Role.PRE_ACTIVATION: "before",
    Role.ACTIVATION: "after",
    Role.WEIGHT: "weight",
    Role.BIAS: "bias",
    Role.RECURRENT_BIAS: "bias",
    Role.TARGET: "target",
    Role.LOSS: "loss",
    Role.COST: "cost",
    Role.LEARNING_RATE: "rate",
}
#: For each key of a notation, the letters to try if its own is a typed symbol.
_SUBSTITUTE_LETTERS = {
    "input": "xus",
    "before": "zus",
    "after": "aho",
    "weight": "wθ",
    "matrix": "WΘ",
    "bias": "bβc",
    "target": "ytτ",
    "activation": "gfφ",
    "loss": "LℓE",
    "cost": "JCR",
    "rate": "ηαε",
}
#: The keys whose tensors have a layer number.
_NUMBERED_KEYS = ("before", "after", "weight", "matrix", "bias")
#: The fallback when all of a role's preferred letters are assigned.
_SPARE_LETTERS = "ρωζκξυθψχφ" + ascii_lowercase + "ΛΞΠΦΨΩΘΓ"
#: The roles that keep their lower-case letter in a batch and as a matrix.
UNCAPITALIZED_ROLES = (Role.LOSS, Role.MEAN, Role.DEVIATION, Role.OFFSET, Role.SCALE, Role.ARGMAX)

#: A role, and what tells its letters apart: a custom tensor's name, a gate's part, or "output".
_LetterKey = tuple[Role, str]


def _get_letter_key(tensor: Tensor) -> _LetterKey:
    if tensor.role is Role.CUSTOM:
        return tensor.role, tensor.stem
    if tensor.role in (Role.OFFSET, Role.SCALE) and tensor.root.role is not Role.INPUT:
        return tensor.role, "output"
    return tensor.role, tensor.part if tensor.role is Role.GATE else ""


def get_accent(tensor: Tensor) -> Literal["hat", "tilde"] | None:
    """A candidate state and a second bias have a tilde, and a normalized input has a hat."""
    is_candidate = tensor.role is Role.GATE and tensor.part in ("c", "h")
    if is_candidate or tensor.role is Role.RECURRENT_BIAS:
        return "tilde"
    return "hat" if tensor.role is Role.NORMALIZED else None


class LetterAllocation:
    def __init__(
        self,
        notation: Notation,
        model: Model,
        size_letters: Collection[str],
        reserves_activation: bool,
        typed: TypedSymbols,
    ) -> None:
        """With `reserves_activation`, the notation's letter for an activation is assigned too."""
        #: Every letter that names a tensor, a constant or a function.
        self.assigned_letters = {"δ", "Δ"} if notation.gradients == "delta" else set()
        #: For each letter that is assigned as the capital of another, that other letter.
        self.letters_by_capital: dict[str, str] = {}
        self._typed = typed
        self._avoided_letters = {*size_letters, *typed.index_letters}
        #: The letter of the number of examples.
        self.batch_size_letter = self._assign_letter("mNB" if "m" in typed.letters else "m")
        if notation.loss == notation.cost:
            self._avoided_letters.add(notation.indices[3])
        unused_keys = set() if reserves_activation else {"activation"}
        if model.output_scaling_equations:
            unused_keys.add("last_after")
        #: The notation, with a replacement for each letter that has a second meaning.
        self.notation = self._assign_notation_letters(notation, model, unused_keys)
        self._letters: dict[_LetterKey, str] = {}
        self._assign_constants(model)
        #: Whether the letter e is Euler's number.
        self.has_euler = "e" not in {*notation.indices, *typed.index_letters, *typed.letters}
        self.has_euler = self.has_euler and self._claim_letters("e")
        #: Whether the letter σ is the sigmoid.
        has_sigmoid = any(function.name == "sigmoid" for function in model.functions)
        self.has_sigma = (has_sigmoid and "σ" not in typed.letters) and (
            self._claim_letters("σ") or (self.notation.activation == "σ" and not notation.lettered)
        )
        custom_count = sum(function.is_custom for function in model.functions)
        #: For custom activations: a letter each, or a single letter that takes a subscript.
        self.function_letters = [
            self._assign_letter("φψχξ") for _ in range(custom_count if custom_count <= 4 else 1)
        ]
        #: The letters that no index may have in any equation.
        self.global_letters = frozenset(self.assigned_letters)
        self._assign_layer_tensors(model)
        #: Whether some layer has a tensor that the notation does not name.
        self.has_layer_letters = self.assigned_letters != self.global_letters or any(
            tensor.layer for tensor in typed.tensors
        )
        self._avoided_letters |= set(notation.indices)
        self.identity_letter = self._assign_letter("IEΨ")
        self.mask_letter = self._assign_letter("MΦΨ")
        if not reserves_activation and any(map(is_dense, model.nodes)):
            # Only the general rule for dense layers prints it, so it has the lowest priority.
            letter = self._assign_letter(notation.activation + "gφ")
            self.notation = replace(self.notation, activation=letter)
        self.assigned_letters |= typed.letters
        unavailable = {*self.assigned_letters, *notation.indices, *typed.index_letters}
        #: The letter of a layer's size in the general rule.
        self.size_letter = next(c for c in "nDN" + _SPARE_LETTERS if c not in unavailable)
        self._letters[Role.LAYER_SIZE, ""] = self.size_letter

    def _claim_letters(self, *letters: str) -> bool:
        """Mark all of `letters` as assigned. Return False, and mark none, if any already is."""
        if not self.assigned_letters.isdisjoint(letters):
            return False
        self.assigned_letters.update(letters)
        return True

    def _assign_letter(
        self, choices: str, with_capital: bool = False, excluded: Collection[str] | None = None
    ) -> str:
        """Claim the first free letter of `choices`, or else a spare one, and return it.

        It is none of `excluded`, which defaults to all typed letters.
        """
        excluded = self._typed.letters if excluded is None else excluded
        preferred = sorted(choices, key=self._avoided_letters.__contains__)
        spare = (c for c in _SPARE_LETTERS if c not in self._avoided_letters and c not in "dijkltu")
        for letter in (*preferred, *spare):
            capital = capitalize_letter(letter) if with_capital else letter
            if letter not in excluded and self._claim_letters(letter, capital):
                self.letters_by_capital[capital] = letter
                return letter
        raise ChalknetError("the typed names leave no letter for the notation. Use longer names.")

    def _assign_notation_letters(
        self, notation: Notation, model: Model, unused_keys: Collection[str]
    ) -> Notation:
        tensors = [*model.graph.parameters, *(equation.tensor for equation in model.equations)]
        letters: dict[str, Any] = {}
        for group in LETTER_KEY_GROUPS:
            replacements: dict[str, str] = {}
            for key in group:
                if (letter := getattr(notation, key)) and key not in unused_keys:
                    if letter not in replacements:
                        excluded = self._find_excluded_letters(key, tensors)
                        choices = _SUBSTITUTE_LETTERS.get(key, "") if letter in excluded else letter
                        replacements[letter] = self._assign_letter(
                            choices, key in BATCHED_KEYS, excluded
                        )
                    letters[key] = replacements[letter]
        return replace(notation, **letters)

    def _find_excluded_letters(self, key: str, tensors: Iterable[Tensor]) -> set[str]:
        """Return the typed letters that the notation's `key` can't share."""
        if key not in _NUMBERED_KEYS:
            return self._typed.letters
        key = "weight" if key == "matrix" else key
        named = (t for t in tensors if _NOTATION_KEYS.get(t.role) == key and not t.symbol)
        return self._typed.find_conflicting_letters(named)

    def _assign_constants(self, model: Model) -> None:
        if model.input_scaling_equations:
            self._letters[Role.SCALED_INPUT, ""] = self._assign_letter("u", with_capital=True)
            self._letters[Role.OFFSET, ""] = self._assign_letter("μ")
            self._letters[Role.SCALE, ""] = self._assign_letter("s")
        if model.output_scaling_equations:
            self._letters[Role.PREDICTION, ""] = self._assign_letter("ŷ", with_capital=True)
            self._letters[Role.OFFSET, "output"] = self._assign_letter("ν")
            self._letters[Role.SCALE, "output"] = self._assign_letter("τ")
        if model.weight_decay:
            self._letters[Role.WEIGHT_DECAY, ""] = self._assign_letter("λ")

    def _assign_layer_tensors(self, model: Model) -> None:
        tensors = [
            tensor
            for node in model.nodes
            for tensor in (*node.parameters, *(equation.tensor for equation in node.equations))
            if tensor.role not in _NOTATION_KEYS and not tensor.symbol
        ]
        is_parameter = {_get_letter_key(tensor): tensor.is_parameter for tensor in tensors}
        if any(get_layer_kind(node) == "max_pool" for node in model.nodes):
            is_parameter[Role.ARGMAX, ""] = False
        if self.notation.after == "h":
            self._letters[Role.HIDDEN_STATE, ""] = "h"  # A hidden state is its layer's output.
        self._assign_gates(tensor for tensor in tensors if tensor.role is Role.GATE)
        for key in sorted(is_parameter, key=lambda key: key[0] not in _PREFERRED_LETTERS):
            if key in self._letters:
                continue
            role, name = key
            initial = (name or role.value)[0].lower()
            is_index_letter = initial in "dijklntu" + self.notation.indices
            choices = _PREFERRED_LETTERS.get(role, "" if is_index_letter else initial)
            with_capital = not is_parameter[key] and role not in UNCAPITALIZED_ROLES
            named = (tensor for tensor in tensors if _get_letter_key(tensor) == key)
            excluded = self._typed.find_conflicting_letters(named)
            self._letters[key] = self._assign_letter(choices, with_capital, excluded)

    def _assign_gates(self, gates: Iterable[Tensor]) -> None:
        """A gate is the letter of its part; if that is assigned, Γ with the part as a subscript."""
        shared_letter = None
        for gate in gates:
            key = _get_letter_key(gate)
            if key in self._letters:
                continue
            is_typed = gate.part in self._typed.unnumbered_letters
            if get_accent(gate) or (not is_typed and self._claim_letters(gate.part)):
                self._letters[key] = gate.part
            else:
                shared_letter = shared_letter or self._assign_letter("ΓG")
                self._letters[key] = shared_letter

    def get_letter(self, tensor: Tensor, rank: int = 0) -> str:
        """Return the letter of `tensor`, where it is printed as an array of `rank` axes."""
        if tensor.role is Role.WEIGHT and rank > 1:
            return self.notation.matrix
        if tensor.role in _NOTATION_KEYS:
            return str(getattr(self.notation, _NOTATION_KEYS[tensor.role]))
        return self._letters.get(_get_letter_key(tensor)) or _PREFERRED_LETTERS[tensor.role][0]

    def get_part_subscript(self, tensor: Tensor) -> str:
        """Return the subscript that names the part, unless `tensor` is a gate with that letter."""
        is_named_by_part = tensor.role is Role.GATE and self.get_letter(tensor) == tensor.part
        return "" if is_named_by_part else tensor.part
