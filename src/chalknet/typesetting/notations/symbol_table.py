"""The symbols, as boxes, of one network's tensors, sizes and functions in one notation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from sympy import Expr, S, Symbol

from chalknet.ir.axes import Size
from chalknet.ir.functions import Function
from chalknet.ir.roles import Role
from chalknet.ir.selection import CausalMask
from chalknet.ir.tangents import list_variables
from chalknet.ir.tensors import Tensor, TensorKind
from chalknet.model.model import Model
from chalknet.model.node import Node
from chalknet.model.scaling import SCALING_ROLES
from chalknet.model.structure import is_unitwise
from chalknet.model.training.losses import COST
from chalknet.typesetting.layout.boxes import (
    COMMA,
    PRIME,
    THIN_SPACE,
    Accent,
    Box,
    FontFace,
    FractionBox,
    Letter,
    Numeral,
    Operator,
    OperatorName,
    Row,
    Scripts,
    build_row,
    enclose_in_delimiters,
    join_boxes,
)
from chalknet.typesetting.notations.letter_allocation import UNCAPITALIZED_ROLES, get_accent
from chalknet.typesetting.notations.name_table import BIAS_ROLES, NameTable
from chalknet.typesetting.notations.notation import Notation
from chalknet.typesetting.notations.typed_names import TypedSymbol, parse_typed_name

_FUNCTION_NAMES = {"relu": "ReLU", "leaky_relu": "LeakyReLU", "elu": "ELU", "gelu": "GELU"}
_FUNCTION_NAMES |= {"silu": "SiLU", "log_softmax": "logsoftmax"}
PARTIAL = Operator("∂")
NABLA = Operator("∇")

#: Typesets an index, a size or a layer number.
BoxBuilder = Callable[[Expr], Box]


def _build_letter_box(text: str, face: FontFace = "italic") -> Box:
    if text in "ŷŶ":
        return Accent(Letter("y" if text == "ŷ" else "Y", face), "hat")
    return Letter(text, face)


def build_partial_derivative(numerator: Box, denominator: Box) -> Box:
    return FractionBox(build_row(PARTIAL, numerator), build_row(PARTIAL, denominator))


@lru_cache(maxsize=256)
def _needs_commas(tensor: Tensor, has_only_letters: bool, is_plain: bool) -> bool:
    """Return whether commas separate the subscripts.

    They do in an image or a sequence, and between numbers that may pass 9: w₁₁₁ is ambiguous.
    """
    axes = [axis for axis in tensor.axes if axis.kind != "example"]
    if not is_plain and any(axis.kind != "feature" for axis in axes):
        return True
    return not has_only_letters and any(not isinstance(a.last, int) or a.last > 9 for a in axes)


class _LayerNumberSymbol(Symbol):  # type: ignore[misc]
    """A symbol in a layer number, which `format_size` must tell from a size of the same name."""


class Occurrence(NamedTuple):
    """How a tensor occurs in a formula."""

    tensor: Tensor
    typeset: BoxBuilder
    #: In printed order.
    subscripts: Sequence[Box] = ()
    #: The index of one example of a batch.
    example: Box | None = None
    #: The number of axes of the printed array: 0 for an entry.
    rank: int = 0

    @property
    def is_whole_batch(self) -> bool:
        return self.tensor.is_batched and self.example is None

    def build_example_range(self) -> Box:
        """Return 1:m, for a whole batch that no capital letter marks."""
        return build_row(Numeral("1"), Operator(":"), self.typeset(S(self.tensor.axes[0].last)))

    @property
    def is_capitalized(self) -> bool:
        is_shared = self.tensor.root.kind in (TensorKind.PARAMETER, TensorKind.CONSTANT)
        return self.is_whole_batch or (self.rank > 1 and not is_shared)


class SymbolTable(NameTable):
    def __init__(
        self, notation: Notation, model: Model, of_a_batch: bool = False, alone: Node | None = None
    ) -> None:
        super().__init__(notation, model, alone)
        #: Whether the gradients with respect to parameters are those of a batch's cost.
        self.is_batch_objective = of_a_batch

    @cached_property
    def has_plain_arrays(self) -> bool:
        """Whether no layer takes an axis for steps, channels or positions, whatever its kind."""
        return all(
            is_unitwise(node)
            or (node.output.is_typed and not any(e.tensor.is_stepwise for e in node.equations))
            for node in self.model.nodes
        )

    def format_size(self, symbol: Symbol) -> Box:
        """Return a symbolic size or layer number, as a subscript if its letter is assigned.

        Where h and b name tensors, the layer size h is nₕ, the batch size b is m_b, and the layer
        number b is l_b.
        """
        letter = symbol.name[0]
        digits = symbol.name[1:].lstrip("_")
        box = Scripts(Letter(letter), Numeral(digits)) if digits else Letter(letter)
        batch_size_letter = self.allocation.batch_size_letter
        if isinstance(symbol, _LayerNumberSymbol):
            base = "l"
        elif symbol.name == "m" and symbol not in self.symbolic_sizes:
            return Letter(batch_size_letter)
        elif letter == batch_size_letter or not symbol.is_integer:
            return box
        elif symbol in self.symbolic_sizes:
            base = self.allocation.size_letter
        else:
            base = batch_size_letter
        return Scripts(Letter(base), box) if letter != base and self._is_assigned(letter) else box

    def _is_assigned(self, letter: str) -> bool:
        if letter == self.allocation.mask_letter:
            return any(equation.value.has(CausalMask) for equation in self.model.equations)
        return letter in self.allocation.assigned_letters

    def format_tensor(self, occurrence: Occurrence) -> Box:
        tensor, typeset, subscripts, example, rank = occurrence
        role = tensor.role
        if role is Role.COST and self.model.weight_decay and not self.is_batch_objective:
            return self._format_loss(is_regularized=True)
        if role is Role.LOSS and self.example_letter:
            if occurrence.is_whole_batch:
                example = occurrence.build_example_range()
            if (number := self.get_layer_number(tensor)) is None:
                return self._format_loss(example)
            letter, lower = Letter(self.notation.loss), [example or Letter(self.example_letter)]
            return self._attach_scripts(letter, number, typeset, lower)  # One output's term.
        if tensor.base is None or role is Role.AUGMENTED or role in SCALING_ROLES:
            return self._format_name(tensor, occurrence)
        if role is Role.UPDATED:  # An update is written with an arrow: w ← w − η dw.
            return self._format_name(tensor.base, occurrence)
        if role is Role.TANGENT:
            return self._format_input_derivative(occurrence)
        if role is Role.LAPLACIAN:
            operand = self.format_tensor(occurrence._replace(tensor=tensor.base))
            return build_row(Scripts(NABLA, None, Numeral("2")), operand)
        if role is Role.JACOBIAN:
            output = tensor.front or self.model.output
            rank = min(rank, 1)
            return build_partial_derivative(
                self.format_tensor(Occurrence(output, typeset, subscripts[:1], rank=rank)),
                self.format_tensor(Occurrence(tensor.base, typeset, subscripts[1:], rank=rank)),
            )
        return self._format_gradient(tensor.base, occurrence)

    def _format_input_derivative(self, occurrence: Occurrence) -> Box:
        """Return ∂a/∂xₚ or ∂²a/∂xₚ∂x_q. The inputs' subscripts are the last ones."""
        subscripts = list(occurrence.subscripts)
        names: list[Box] = []
        for x in reversed(list_variables(occurrence.tensor)):
            position = [subscripts.pop() for _ in x.axes if not self.is_implicit_axis(x.axes[0])]
            names.insert(0, self.format_tensor(Occurrence(x, occurrence.typeset, position)))
        root = occurrence._replace(tensor=occurrence.tensor.root, subscripts=subscripts)
        if len(names) == 1:
            return build_partial_derivative(self.format_tensor(root), names[0])
        first, second = names
        two = Numeral("2")
        denominator = build_row(PARTIAL, first, THIN_SPACE, PARTIAL, second)
        if first == second and isinstance(first, Letter):
            denominator = build_row(PARTIAL, Scripts(first, None, two))
        elif first == second and isinstance(first, Scripts) and not first.superscript:
            denominator = build_row(PARTIAL, first._replace(superscript=two))
        numerator = build_row(Scripts(PARTIAL, None, two), self.format_tensor(root))
        return FractionBox(numerator, denominator)

    def _get_face(self, occurrence: Occurrence) -> FontFace:
        return self.notation.face if occurrence.rank else "italic"

    def _format_name(self, tensor: Tensor, occurrence: Occurrence) -> Box:
        """Return the letter of `tensor` with its accents, and the scripts of `occurrence`."""
        root = tensor if tensor.role in SCALING_ROLES else tensor.root
        typed_symbol = self.get_typed_symbol(root) if root.role not in SCALING_ROLES else None
        symbol = typed_symbol or parse_typed_name(self.get_tensor_letter(root, occurrence.rank))
        is_capitalized = occurrence.is_capitalized
        if is_capitalized and root.role not in UNCAPITALIZED_ROLES:
            is_scalar = (
                typed_symbol and occurrence.is_whole_batch and not occurrence.tensor.axes[1:]
            )
            if not is_scalar and (capital := self.get_capital_symbol(root, occurrence.rank)):
                symbol = capital
            elif occurrence.is_whole_batch:
                occurrence = occurrence._replace(example=occurrence.build_example_range())
        box = symbol.build_base_box(self._get_face(occurrence))
        if tensor.role is Role.AUGMENTED and (is_capitalized or not self.notation.absorbed):
            box = Accent(box, "tilde")
        if accent := get_accent(root):
            box = Accent(box, accent)
        if root.role in BIAS_ROLES and self.notation.has_bias_as_weight_zero:
            occurrence = occurrence._replace(subscripts=[*occurrence.subscripts, Numeral("0")])
        number = self.get_layer_number(root)
        return self._attach_tensor_scripts(box, root, number, occurrence, symbol)

    def _format_gradient(self, variable: Tensor, occurrence: Occurrence) -> Box:
        notation = self.notation
        root = variable.root
        if self.uses_delta_for(root):
            delta = Letter("Δ" if occurrence.is_capitalized else "δ", self._get_face(occurrence))
            number = None
            if root.layer is not None and not (
                self.isolated_node or self.is_single_unnumbered_layer
            ):
                number = root.layer + notation.first_before - 1
            return self._attach_tensor_scripts(delta, root, number, occurrence)
        name = self._format_name(variable, occurrence)
        if notation.gradients == "d":
            return build_row(Letter("d"), name)
        # An isolated layer has no weight decay term.
        is_regularized = self.model.weight_decay and not self.isolated_node
        if variable.is_parameter and (is_regularized or self.is_batch_objective):
            objective = self.format_tensor(Occurrence(COST, occurrence.typeset))
        else:
            objective = self._format_loss(occurrence.example)
        if notation.gradients == "nabla" and occurrence.rank:
            return build_row(Scripts(NABLA, name), objective)
        return build_partial_derivative(objective, name)

    def _format_loss(self, example: Box | None = None, is_regularized: bool = False) -> Box:
        """Return one example's loss, with a tilde if it includes the weight decay term.

        Where the cost has the same letter, the loss has `example` as a subscript: Eₙ.
        """
        box = _build_letter_box(self.notation.loss)
        if is_regularized:
            box = Accent(box, "tilde")
        return Scripts(box, example or Letter(self.example_letter)) if self.example_letter else box

    def _attach_tensor_scripts(
        self,
        base: Box,
        root: Tensor,
        layer_number: Size | None,
        occurrence: Occurrence,
        symbol: TypedSymbol | None = None,
    ) -> Box:
        lower: list[Box] = []
        if symbol and symbol.labels:
            lower += symbol.build_label_boxes(self._has_unlabelled_namesake(symbol))
        if root.role is Role.ARGMAX and root.part:
            lower += self._label_argmax(root)
        elif part := self.get_part_subscript(root):
            # The part of a typed layer's pre-activation is the name of the array that reads it.
            lower.append(
                parse_typed_name(part).build_box() if root.is_typed else OperatorName(part)
            )
        if subscripts := occurrence.subscripts:
            has_only_letters = all(isinstance(box, Letter) for box in subscripts)
            has_commas = any(isinstance(box, Row) for box in subscripts) or _needs_commas(
                occurrence.tensor, has_only_letters, self.has_plain_arrays
            )
            lower.append(join_boxes(COMMA, subscripts) if has_commas else Row(tuple(subscripts)))
        prime_count = symbol.prime_count if symbol else 0
        return self._attach_scripts(
            base, layer_number, occurrence.typeset, lower, occurrence.example, prime_count
        )

    def _label_argmax(self, argmax: Tensor) -> list[Box]:
        """Return the name of the array whose equation has the maximum, and its number after 1."""
        owner_id, _, count = argmax.part.removesuffix("_").rpartition("_")
        implicit = (e.tensor for e in self.model.equations if e.tensor.is_implicit)
        owner = next((t for t in (*self.typed.tensors, *implicit) if t.id == owner_id), None)
        labels = [parse_typed_name(owner.symbol or owner.stem).build_box()] if owner else []
        return (
            labels
            if count == "0"
            else [*labels, enclose_in_delimiters(Numeral(str(int(count) + 1)))]
        )

    def _has_unlabelled_namesake(self, symbol: TypedSymbol) -> bool:
        """Return whether the stem of `symbol` also names a tensor, whose entries look like it."""
        stem = symbol._replace(labels=())
        tensors = (
            *self.model.input_tensors,
            *self.model.output_tensors,
            *self.model.target_tensors,
        )
        letters = {self.get_tensor_letter(tensor, 0) for tensor in tensors} - {""}
        return stem in self.typed.symbols or stem.letter in letters

    def _attach_scripts(
        self,
        base: Box,
        layer_number: Size | None,
        typeset: BoxBuilder,
        lower: Sequence[Box] = (),
        example: Box | None = None,
        prime_count: int = 0,
    ) -> Box:
        """Attach the layer number in the notation's style, the `lower` scripts, and `example`."""
        mark = self.notation.mark
        upper: list[Box] = [PRIME] * prime_count
        if layer_number is not None:
            number = self._format_layer_number(layer_number, typeset)
            if mark in ("_l", "none"):
                lower = [number, *lower]
            else:
                upper.append(number if mark == "l" else enclose_in_delimiters(number, mark[::2]))
        if example is not None:
            if layer_number is not None and mark == "l":
                upper.append(COMMA)
            upper.append(enclose_in_delimiters(example))
        if not lower and not upper:
            return base
        return Scripts(
            base, join_boxes(COMMA, lower) if lower else None, Row(tuple(upper)) if upper else None
        )

    def _format_layer_number(self, number: Size, typeset: BoxBuilder) -> Box:
        if isinstance(number, int):
            return Numeral(str(number))
        marked = {s: _LayerNumberSymbol(s.name, **s.assumptions0) for s in number.free_symbols}
        return typeset(number.xreplace(marked))

    def format_function(self, function: Function, typeset: BoxBuilder) -> Box:
        """Return the symbol of `function`, with a prime for each differentiation."""
        if function.antiderivative is None:
            return self._format_function_name(function, typeset)
        box = self.format_function(function.antiderivative, typeset)
        if not isinstance(box, Scripts):
            return Scripts(box, None, PRIME)
        return box._replace(
            superscript=build_row(box.superscript, PRIME) if box.superscript else PRIME
        )

    def _format_function_name(self, function: Function, typeset: BoxBuilder) -> Box:
        face: FontFace = "upright" if self.notation.brackets == "[]" else "italic"
        if function.formula is None:  # The activation of a general layer.
            box: Box = Letter(self.notation.activation, face)
            if function.subscript is None:
                return box
            return self._attach_scripts(
                box, function.subscript + self.notation.first_after - 1, typeset
            )
        if function in self.function_symbols:
            letter, subscript = self.function_symbols[function]
            box = Letter(letter, face)
            return Scripts(box, Numeral(str(subscript))) if subscript else box
        if function.name == "sigmoid" and self.allocation.has_sigma:
            return Letter("σ")
        name = function.text.partition("(")[0]
        box = OperatorName(_FUNCTION_NAMES.get(name, name))
        return box if function.subscript is None else Scripts(box, typeset(function.subscript))
