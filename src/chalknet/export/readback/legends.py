"""A display's legend, from the symbol table and the tensors that its boxes are linked to.

Only names go into a legend. The order of symbols, their indices, the operators and the numbers all
come from the LaTeX.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Literal

from sympy import Expr, S

from chalknet.ir.equations import collect_axes
from chalknet.ir.functions import Function
from chalknet.ir.nodes import Payload
from chalknet.ir.roles import Role
from chalknet.ir.tangents import list_variables
from chalknet.ir.tensors import Tensor
from chalknet.lessons.lesson import Lesson
from chalknet.model.training.losses import COST, LOSS
from chalknet.typesetting.layout import boxes
from chalknet.typesetting.layout.boxes import Box, EntryBox, Lines
from chalknet.typesetting.notations.name_table import BIAS_ROLES
from chalknet.typesetting.notations.symbol_table import Occurrence, SymbolTable
from chalknet.typesetting.writers.array_writer import ArrayWriter
from chalknet.verification.readback.names import DisplayLegend, LayerFunction, Name, TensorName

_EXAMPLE_PLACEHOLDER = "\ue001"
_SPELLINGS = str.maketrans({"−": "-", " ": None})


def find_entry_boxes(lines: Lines) -> list[EntryBox]:
    pending: list[object] = list({id(line.cells): line.cells for line in lines}.values())
    entry_boxes = []
    while pending:
        box = pending.pop()
        if isinstance(box, EntryBox):
            entry_boxes.append(box)
            pending.append(box.body)  # A subscript may be an entry.
        elif isinstance(box, tuple) and type(box) not in boxes.LEAF_BOX_TYPES:
            pending += box
    return entry_boxes


def _spell_box(box: object) -> str:
    if isinstance(box, EntryBox):
        return _spell_box(box.body)
    if type(box) in boxes.LEAF_BOX_TYPES:
        return str(getattr(box, "text", "")).translate(_SPELLINGS)
    return "".join(map(_spell_box, box)) if isinstance(box, tuple) else ""


def convert_to_name(box: Box) -> Name:
    scripts = box if isinstance(box, boxes.Scripts) else boxes.Scripts(box)
    base, accents = scripts.base, []
    while isinstance(base, boxes.Accent):
        accents.append(base.mark)
        base = base.base
    is_bold = isinstance(base, boxes.Letter) and base.face.startswith("bold")
    labels = tuple(filter(None, _spell_box(scripts.subscript).split(",")))
    superscript = _spell_box(scripts.superscript)
    return Name(_spell_box(base), tuple(accents[::-1]), is_bold, superscript, labels)


@lru_cache(maxsize=1 << 12)
def _name_tensor(symbols: SymbolTable, tensor: Tensor, free_axes: frozenset[int]) -> TensorName:
    writer = ArrayWriter(symbols)
    has_example = tensor.is_batched and 0 not in free_axes
    example = boxes.Letter(_EXAMPLE_PLACEHOLDER) if has_example else None
    occurrence = Occurrence(tensor, writer.typeset_expression, (), example, len(free_axes))
    name = convert_to_name(symbols.format_tensor(occurrence))
    example_script: Literal["", "superscript", "subscript"] = ""
    if _EXAMPLE_PLACEHOLDER in name.labels:
        example_script, name = "subscript", name._replace(labels=name.labels[:-1])
    elif has_example:
        mark = name.superscript.removesuffix(f"({_EXAMPLE_PLACEHOLDER})").removesuffix(",")
        example_script, name = "superscript", name._replace(superscript=mark)
    has_zero_suffix = tensor.root.role in BIAS_ROLES and symbols.notation.has_bias_as_weight_zero
    if has_zero_suffix:
        name = name._replace(labels=name.labels[:-1])
    order = symbols.notation.layout.get_axis_order(tensor)
    subscript_axes = tuple(
        axis
        for axis in order
        if axis not in free_axes
        and not (axis == 0 and tensor.is_batched)
        and not symbols.is_implicit_axis(tensor.axes[axis])
    )
    array_axes = tuple(axis for axis in order if axis in free_axes)
    return TensorName(name, tensor, subscript_axes, array_axes, example_script, has_zero_suffix)


def _list_names(
    symbols: SymbolTable, tensor: Tensor, free_axes: frozenset[int]
) -> Iterator[TensorName]:
    """The reader interprets d, ∂ and ∇ itself, so a derivative adds the names of its parts."""
    base = tensor.base
    if base and tensor.role in (Role.JACOBIAN, Role.TANGENT, Role.LAPLACIAN):
        parts = (tensor.root, tensor.front or symbols.model.output, *list_variables(tensor))
        for part in parts:
            yield from _list_names(symbols, part, frozenset())
            yield from _list_names(symbols, part, frozenset(range(len(part.axes))))
    elif base and tensor.role is Role.GRADIENT and not symbols.uses_delta_for(base.root):
        yield _name_tensor(symbols, replace(base, axes=tensor.axes), free_axes)
    else:
        yield _name_tensor(symbols, tensor, free_axes)


class LegendBuilder:
    def __init__(self, lesson: Lesson) -> None:
        self._lesson = lesson

    def build_legend(self, entry_boxes: Iterable[EntryBox]) -> DisplayLegend:
        occurrences = dict.fromkeys(
            (box.origin.symbols, box.entry.tensor, _find_free_axes(box.entry.subscripts))
            for box in entry_boxes
            if box.origin and not box.is_number
        )
        symbols = next((table for table, _, _ in occurrences), self._lesson.symbols)
        names = (name for occurrence in occurrences for name in _list_names(*occurrence))
        legend = DisplayLegend(
            symbols.notation.layout,
            list(dict.fromkeys(names)),
            {_name_tensor(symbols, t, frozenset()).name: t for t in (COST, LOSS)},
            dict(self._functions),
            dict(self._sizes),
            symbols.allocation.mask_letter,
            symbols.allocation.identity_letter,
            has_gradient_prefix=symbols.notation.gradients == "d"
            and any(tensor.role is Role.GRADIENT for _, tensor, _ in occurrences),
            has_weight_decay=bool(self._lesson.model.weight_decay) and not symbols.isolated_node,
        )
        for layer in {tensor.layer for _, tensor, _ in occurrences}:
            if not isinstance(layer, int | None):
                from chalknet.passes.textbook.general_layer import create_symbolic_activation

                function = create_symbolic_activation(layer)
                legend.functions |= self._name_function(function)
        for _, tensor, _ in occurrences:
            if tensor.is_batched and not isinstance(tensor.axes[0].last, int):
                legend.sizes[self._name_size(tensor.axes[0].last)] = tensor.axes[0]
            if tensor.root.role is Role.QUERY and symbols.isolated_node:
                legend.sizes[Name("d", labels=("k",))] = tensor.axes[-1]
        return legend

    def _name_function(self, function: Function) -> dict[Name, Function]:
        return {convert_to_name(self._lesson.typeset_function(function)): function}

    def _name_size(self, size: Expr) -> Name:
        return convert_to_name(self._lesson.symbols.format_size(size))

    @cached_property
    def _functions(self) -> dict[Name, Function | LayerFunction]:
        functions: dict[Name, Function | LayerFunction] = {}
        for function in self._lesson.model.functions:
            functions |= self._name_function(function)
        return functions

    @cached_property
    def _sizes(self) -> dict[Name, Expr]:
        sizes = (S(axis.last) for axis in collect_axes(self._lesson.model.equations).values())
        return {self._name_size(symbol): symbol for size in sizes for symbol in size.free_symbols}

    def name_layer_functions(self) -> dict[Name, LayerFunction]:
        """Return the functions that the section `composition` defines."""
        from chalknet.lessons.forward.composition import list_layer_functions

        model = self._lesson.model
        functions = {
            convert_to_name(f.name): LayerFunction(f.arguments, f.equations[-1].tensor)
            for f in list_layer_functions(self._lesson)
            if not f.is_repeat
        }
        if len(model.output_tensors) == 1:
            functions[Name("model")] = LayerFunction(model.input_tensors, model.output_tensors[0])
        return functions


def _find_free_axes(subscripts: Iterable[Expr]) -> frozenset[int]:
    return frozenset(axis for axis, index in enumerate(subscripts) if isinstance(index, Payload))
