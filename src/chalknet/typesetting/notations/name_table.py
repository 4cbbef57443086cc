"""The names of one network's tensors in one notation: letters, layer numbers and identifiers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import cache, cached_property

from sympy import Expr, Symbol

from chalknet.codegen.identifiers import IdentifierAllocator, has_arbitrary_name
from chalknet.ir.axes import Axis, Size
from chalknet.ir.equations import collect_axes
from chalknet.ir.functions import Function, collect_functions
from chalknet.ir.roles import AUXILIARY_ROLES, Role
from chalknet.ir.tensors import Tensor
from chalknet.model.model import Model
from chalknet.model.node import Node
from chalknet.model.scaling import SCALING_ROLES
from chalknet.model.structure import get_layer_kind
from chalknet.passes.batch import is_batch_invariant
from chalknet.typesetting.notations.letter_allocation import LetterAllocation, get_accent
from chalknet.typesetting.notations.notation import GREEK_LETTER_NAMES, Notation, capitalize_letter
from chalknet.typesetting.notations.typed_names import TypedSymbol, parse_typed_name
from chalknet.typesetting.notations.typed_symbols import (
    TypedSymbols,
    compute_layer_number,
    get_local_input_names,
)

BIAS_ROLES = (Role.BIAS, Role.RECURRENT_BIAS)
_UNNUMBERED_ROLES = (Role.INPUT, Role.SCALED_INPUT, Role.OFFSET, Role.SCALE)
_ASCII_NAMES = GREEK_LETTER_NAMES | {"ŷ": "y_hat", "Ŷ": "Y_hat", "ℓ": "ell", "λ": "lam"}


def collect_size_letters(sizes: Collection[Size | None]) -> set[str]:
    """Return the initial of each symbol in `sizes`."""
    symbolic = (size for size in sizes if isinstance(size, Expr))
    return {symbol.name[0] for size in symbolic for symbol in size.atoms(Symbol)}


def _adapt_to_tensor_axes(notation: Notation, model: Model) -> Notation:
    """Drop the conventions that assume that every subscript is a unit."""
    ends_with_units = get_layer_kind(model.nodes[-1]) in ("dense", "activation")
    return replace(
        notation,
        last_before="",
        last_after=notation.last_after if ends_with_units else "",
        lettered=False,
        # As a subscript, a layer number would read as a time step or a channel.
        mark="(l)" if notation.mark in ("_l", "none") else notation.mark,
    )


class NameTable:
    def __init__(self, notation: Notation, model: Model, isolated_node: Node | None = None) -> None:
        """The tensors of `isolated_node` have no layer number, and its input is called x."""
        self.model = model
        self.isolated_node = isolated_node
        self.layer_count = len(model.layers)
        axes = [
            axis
            for tensor in (*model.input_tensors, *(e.tensor for e in model.equations))
            for axis in tensor.axes
        ]
        #: Whether every subscript is a unit, and none a channel, a position, a step or a head.
        self.has_only_feature_axes = all(axis.kind == "feature" for axis in axes)
        if not self.has_only_feature_axes:
            notation = _adapt_to_tensor_axes(notation, model)
        if len(model.output_tensors) > 1:  # The last layer is only one of the outputs.
            notation = replace(notation, last_before="", last_after="")
        self.typed = TypedSymbols(model, notation)
        notation = self.typed.adapt_notation(notation)
        self.symbolic_sizes = {axis.last for axis in axes if not isinstance(axis.last, int)}
        size_letters = collect_size_letters(self.symbolic_sizes)
        self.allocation = LetterAllocation(
            notation, model, size_letters, self.has_only_feature_axes, self.typed
        )
        self.notation = self.allocation.notation
        #: A single layer has a number only if it is the dense layer that the notation is made for.
        self.is_single_unnumbered_layer = self.layer_count == 1 and (
            self.allocation.has_layer_letters
            or not self.has_only_feature_axes
            or get_layer_kind(model.nodes[0]) is None
        )
        #: Where the loss and the cost share a letter, the subscript that marks the loss: Eₙ.
        self.example_letter = self._select_example_letter(size_letters)
        #: The letter and subscript of each function that is not printed by its name.
        self.function_symbols = self._assign_function_symbols()
        self._implicit_axis_names = self._find_implicit_axis_names()
        # A wide layer asks for the same few symbols thousands of times.
        self.get_layer_number = cache(self._compute_layer_number)
        self.get_tensor_letter = cache(self._select_tensor_letter)

    def _select_example_letter(self, size_letters: Collection[str]) -> str:
        if self.notation.loss != self.notation.cost:
            return ""
        *unit_letters, preferred = list(self.notation.indices)
        allocation = self.allocation
        unavailable = {
            *allocation.assigned_letters,
            allocation.size_letter,
            *size_letters,
            *unit_letters,
            *self.typed.index_letters,
        }
        return next((c for c in preferred + "nbpqικ" if c not in unavailable), preferred)

    def _assign_function_symbols(self) -> dict[Function, tuple[str, int | None]]:
        applied = dict.fromkeys(f for e in self.model.equations for f in collect_functions(e.value))
        custom = [function for function in applied if function.is_custom]
        letters = self.allocation.function_letters
        symbols: dict[Function, tuple[str, int | None]] = {
            function: (letters[0], index + 1)
            if len(custom) > len(letters)
            else (letters[index], None)
            for index, function in enumerate(custom)
        }
        if self.notation.lettered:
            activations = (node.activation for node in self.model.nodes)
            if first := next(
                (f for f in activations if f in applied and not f.is_vector_valued), None
            ):
                symbols[first] = self.notation.activation, None
        return symbols

    def _find_implicit_axis_names(self) -> set[str]:
        if self.has_only_feature_axes:
            return set()
        outputs = (node.output for node in self.model.nodes)
        state_axes = {t.axes[-1].name for t in outputs if t.role is Role.HIDDEN_STATE}
        return {
            axis.name
            for axis in collect_axes(self.model.equations).values()
            if axis.last == 1 and (axis.kind == "channel" or axis.name in state_axes)
        }

    def is_implicit_axis(self, axis: Axis) -> bool:
        """A single channel, or a recurrence's single unit, needs neither a subscript nor a sum."""
        return axis.name in self._implicit_axis_names

    def _compute_layer_number(self, tensor: Tensor) -> Size | None:
        """Return the layer number that `tensor` is printed with, if any."""
        notation = self.notation
        if self.isolated_node or tensor.layer is None or tensor.role in _UNNUMBERED_ROLES:
            return None
        if self._get_last_layer_letter(tensor):
            return None
        omits_number = notation.mark == "none" or self.is_single_unnumbered_layer
        if (
            omits_number
            and self.layer_count == tensor.layer == 1
            and tensor.role is not Role.LAYER_SIZE
        ):
            return None
        return compute_layer_number(tensor, notation)

    def _get_last_layer_letter(self, tensor: Tensor) -> str:
        """Return the notation's special letter for the last layer's z or a, such as ŷ, or ""."""
        if tensor.layer != self.layer_count or tensor.symbol:
            return ""
        if tensor.role is Role.PRE_ACTIVATION:
            return self.notation.last_before
        is_prediction = not self.model.output_scaling_equations and not self.isolated_node
        return self.notation.last_after if tensor.role is Role.ACTIVATION and is_prediction else ""

    def _is_isolated_input(self, tensor: Tensor) -> bool:
        node = self.isolated_node
        return node is not None and tensor.id == node.input.id and not self._local_input_names

    @cached_property
    def _local_input_names(self) -> dict[str, str]:
        return get_local_input_names(self.isolated_node) if self.isolated_node else {}

    def get_typed_symbol(self, tensor: Tensor) -> TypedSymbol | None:
        """Return None if the notation names `tensor`."""
        if self._is_isolated_input(tensor):
            return None
        if name := self._local_input_names.get(tensor.id):
            return None if name == "x" == tensor.symbol else parse_typed_name(name)
        return self.typed.get_symbol(tensor)

    def get_capital_symbol(self, tensor: Tensor, rank: int) -> TypedSymbol | None:
        """Return the capital for a batch or a matrix, unless that has another meaning."""
        symbol = self.get_typed_symbol(tensor)
        if symbol is None:
            capital = parse_typed_name(capitalize_letter(self.get_tensor_letter(tensor, rank)))
            is_typed = not get_accent(tensor) and capital in self.typed.symbols
            return None if is_typed else capital
        typed_capital = symbol.capitalize()
        if typed_capital is None or typed_capital in self.typed.symbols:
            return None
        is_shared = self.allocation.letters_by_capital.get(typed_capital.letter) == symbol.letter
        is_free = typed_capital.letter not in self.allocation.assigned_letters
        return typed_capital if is_shared or is_free else None

    def _select_tensor_letter(self, tensor: Tensor, rank: int) -> str:
        if symbol := self.get_typed_symbol(tensor):
            return symbol.letter
        if self._is_isolated_input(tensor):
            return self.notation.input
        return self._get_last_layer_letter(tensor) or self.allocation.get_letter(tensor, rank)

    def get_part_subscript(self, tensor: Tensor) -> str:
        is_isolated_sublayer = self.isolated_node and tensor.part in ("att", "ff")
        if is_isolated_sublayer or self._is_isolated_input(tensor):
            return ""
        if tensor.is_implicit and self._pre_activation_counts[tensor.layer] == 1:
            return ""
        return self.allocation.get_part_subscript(tensor)

    @cached_property
    def _pre_activation_counts(self) -> Counter[Size | None]:
        tensors = (equation.tensor for equation in self.model.equations)
        return Counter(tensor.layer for tensor in tensors if tensor.role is Role.PRE_ACTIVATION)

    @cached_property
    def _nodes_by_number(self) -> dict[Size | None, Node]:
        return {node.number: node for node in self.model.nodes}

    def get_reserved_letters(self, tensors: Collection[Tensor]) -> set[str]:
        """Return the letters that no index may have in an equation of `tensors`.

        Those of all tensors of their layers count, so that a layer's equations share their indices.
        """
        letters = set(self.allocation.global_letters)
        if self.notation.gradients == "d":
            letters.add("d")
        if not self.allocation.has_layer_letters and not self.typed.tensors:
            return letters
        named = {tensor.root for tensor in tensors}
        for tensor in tensors:
            if node := self.isolated_node or self._nodes_by_number.get(tensor.layer):
                named.update(equation.tensor for equation in node.equations)
                operands = (*node.inputs, *(tensor for _, tensor in node.parameter_bindings))
                named.update(filter(self.get_typed_symbol, operands))
        return letters | {self.get_tensor_letter(tensor, 0) for tensor in named}

    def get_identifier(self, named: Tensor | Function) -> str:
        """Return the name in a code listing, which follows the notation's letters."""
        if isinstance(named, Tensor):
            if has_arbitrary_name(named):
                return self._identifier_allocator.get_identifier(named)
            return self._build_tensor_identifier(named)
        original = named.antiderivative or named
        letter, subscript = self.function_symbols.get(original, (original.name, None))
        name = f"{_ASCII_NAMES.get(letter, letter)}{subscript or ''}"
        return name if original is named else f"{name}_prime"

    @cached_property
    def _identifier_allocator(self) -> IdentifierAllocator:
        model = self.model
        equations = (*model.equations, *(e for term in model.loss_terms for e in term.equations))
        tensors = {
            t for e in equations for t in (e.tensor, *e.operands) if not has_arbitrary_name(t)
        }
        tensors |= {tensor.derive_tensor(Role.GRADIENT) for tensor in tensors}
        batch_axis = Axis("m", 1, "example")
        tensors |= {t.with_leading_axis(batch_axis) for t in tensors if not is_batch_invariant(t)}
        functions = [f for e in equations for f in collect_functions(e.value)]
        names = [*map(self._build_tensor_identifier, tensors), *collect_axes(equations)]
        names += (self.get_identifier(f) + end for f in functions for end in ("", "_prime"))
        return IdentifierAllocator(self._build_tensor_identifier, names)

    def _build_tensor_identifier(self, tensor: Tensor) -> str:
        root = tensor.root
        if root.role in AUXILIARY_ROLES or (root.role is Role.ARGMAX and root.part):
            stem = "argmax" if root.role is Role.ARGMAX else root.stem
            return f"{'d' * (tensor.role is Role.GRADIENT)}{stem}{root.layer or ''}"
        if tensor.role in SCALING_ROLES:
            return f"{'input' if root.role is Role.INPUT else 'output'}_{tensor.role}"
        if root.role in (Role.LOSS, Role.COST, Role.LEARNING_RATE, Role.WEIGHT_DECAY):
            return f"{root.role.value}{root.layer or ''}"
        if (
            root.role is Role.TARGET
            and self.notation.target == "t"
            and not self.has_only_feature_axes
        ):
            return "Target" if tensor.is_batched else "target"  # t is the time step.
        is_delta = tensor.role is Role.GRADIENT and self.uses_delta_for(root)
        if self.typed.get_symbol(root) and not is_delta:
            name = self._build_typed_identifier(root, tensor.is_batched)
        else:
            name = self._build_notation_identifier(root, tensor.is_batched, is_delta)
        if tensor.role is Role.AUGMENTED:
            return name if tensor.is_parameter else f"{name}_with_1"
        if is_delta or tensor.role is root.role:
            return name
        return f"d{name}" if tensor.role is Role.GRADIENT else f"{tensor.role}_{name}"

    def _build_typed_identifier(self, root: Tensor, is_batched: bool) -> str:
        name = "".join(_ASCII_NAMES.get(character, character) for character in root.symbol)
        if root.layer:
            number = self.get_layer_number(root)
            name += "_" * name[-1].isdigit() + str(1 if number is None else number)
        if not is_batched:
            return name
        return name.capitalize() if self.get_capital_symbol(root, 1) else f"{name}_batch"

    def _build_notation_identifier(self, root: Tensor, is_batched: bool, is_delta: bool) -> str:
        letter = "δ" if is_delta else self.get_tensor_letter(root, len(root.axes))
        stem = _ASCII_NAMES.get(letter, letter)
        words = (
            stem.capitalize() if is_batched else stem,
            get_accent(root),
            self.get_part_subscript(root),
        )
        name = "_".join(filter(None, words))
        if self.is_single_unnumbered_layer and root.layer == 1:
            name += "1"  # A bare letter could be a loop variable.
        elif (number := self.get_layer_number(root)) is not None:
            name += str(number)
        if root.role in BIAS_ROLES and self.notation.has_bias_as_weight_zero:
            name += "_0"
        return name

    def uses_delta_for(self, tensor: Tensor) -> bool:
        """Return whether the gradient with respect to `tensor` is written δ."""
        return self.notation.gradients == "delta" and tensor.role is Role.PRE_ACTIVATION
