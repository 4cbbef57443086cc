"""The sentences that explain unusual operators and subscripts, each at its first use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from chalknet.ir.array_nodes import CausalMaskMatrix
from chalknet.ir.concatenation import Shift, split_concatenation
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.matrices import AxisCall, Broadcast, Slice
from chalknet.ir.nodes import Payload, find_nodes
from chalknet.ir.selection import CausalMask, IndexArgMax, IndexMax
from chalknet.ir.subscripts import is_always_in_range, parse_affine
from chalknet.ir.tensors import Entry
from chalknet.lessons.document.blocks import Block
from chalknet.lessons.lesson import Lesson
from chalknet.model.typed_order import get_typed_order
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.typesetting.layout.boxes import HADAMARD, Letter, Operator, OperatorName
from chalknet.typesetting.writers.array_writer import ONES_VECTOR
from chalknet.typesetting.writers.named_operations import CROSS_CORRELATION

_FUNCTION_NAMES = (
    "pad crop spread flip maxpool argmaxpool unpool flatten reshape concat split onehot argmax"
    " upsample sumpool sg"
)
_SYMBOLS_BY_KEY = {"star": CROSS_CORRELATION, "hadamard": HADAMARD, "ones": ONES_VECTOR.box}
_SYMBOLS_BY_KEY |= {name: OperatorName(name) for name in _FUNCTION_NAMES.split()}
#: The symbols of the conventions that only typed equations need.
_TYPED_SYMBOLS_BY_KEY = {
    "hadamard_division": Operator("⊘", "binary"),
    "hadamard_power": Operator("⊙"),
    "index_argmax": OperatorName("argmax"),
    "argmin": OperatorName("argmin"),
}
_SOFTMAX_KEYS = ("along_columns", "along_rows")


def _find_symbols(box: object) -> Iterator[object]:
    if isinstance(box, OperatorName | Letter | Operator):
        yield box
    elif isinstance(box, tuple):
        for part in box:
            yield from _find_symbols(part)


def _find_subscript_conventions(entry: Entry) -> Iterator[str]:
    """Yield a wording key for each subscript of `entry` that can be out of range."""
    for subscript, axis in zip(entry.subscripts, entry.tensor.axes, strict=True):
        if not is_always_in_range(subscript, axis):
            affine = parse_affine(subscript)
            if axis.kind == "step":
                yield "last" if affine.constant > 0 else "first"
            else:
                yield "between" if affine.divisor > 1 else "outside"


def _is_column(array: Slice) -> bool:
    """Return whether a whole axis of a typed array precedes an index, as in W[:, j]."""
    pairs = zip(array.entry.subscripts, array.tensor.axes, strict=True)
    is_whole = [isinstance(s, Payload) for s, axis in pairs if axis.kind != "example"]
    return array.tensor.is_typed and is_whole != sorted(is_whole)


def _find_typed_conventions(
    lesson: Lesson, equations: Equations, symbols: set[object]
) -> Iterator[str]:
    yield from (key for key, symbol in _TYPED_SYMBOLS_BY_KEY.items() if symbol in symbols)
    for value in (equation.value for equation in equations):
        for call in find_nodes(value, AxisCall):
            if len(call.axes) == 2:
                yield _SOFTMAX_KEYS[int(call.args[2])]
        if any(map(_is_column, find_nodes(value, Slice))):
            yield "whole_axis"
        broadcasts = (node for node in find_nodes(value, Broadcast) if len(node.axes) == 2)
        if any(node.args[2].value.kind == "example" for node in broadcasts):
            yield "batch_broadcast"


def _find_conventions(lesson: Lesson, equations: Equations) -> Iterator[str]:
    """Yield the wording keys of the conventions that `equations` use."""
    symbols = set(_find_symbols(tuple(s.right for s in lesson.typeset_equations(equations))))
    values = [equation.value for equation in equations]
    keys = [key for key, symbol in _SYMBOLS_BY_KEY.items() if symbol in symbols]
    if get_typed_order(lesson.model):
        keys += _find_typed_conventions(lesson, equations, symbols)
        argmaxes = (node for value in values for node in find_nodes(value, IndexArgMax))
        has_window = any(node.ignores_padding or len(node.indices) > 1 for node in argmaxes)
        keys = [key for key in keys if key != ("index_argmax" if has_window else "argmax")]
    yield from keys
    if any(value.has(CausalMask, CausalMaskMatrix) for value in values):
        yield "mask"
    for value in values:
        if any(node.is_slice for node in find_nodes(value, Shift)):
            yield "slice"
        # A concatenation is printed with a case for each segment.
        for entry in () if split_concatenation(value) else find_nodes(value, Entry):
            yield from _find_subscript_conventions(entry)
    pooled = (maximum.body for value in values for maximum in find_nodes(value, IndexMax))
    if any(
        list(_find_subscript_conventions(entry)) for entry in pooled if isinstance(entry, Entry)
    ):
        yield "never"


def explain_new_conventions(lesson: Lesson, equations: Iterable[Equation]) -> Iterator[Block]:
    explained = lesson.section_state.get("conventions", ())
    keys = dict.fromkeys(_find_conventions(lesson, tuple(equations)))
    if new_keys := [key for key in keys if key not in explained]:
        mark_conventions_explained(lesson, *new_keys)
        mask = Letter(lesson.symbols.allocation.mask_letter)
        symbols = _SYMBOLS_BY_KEY | _TYPED_SYMBOLS_BY_KEY
        sentences = (
            lesson.wording(f"conventions.{key}", symbol=symbols.get(key, mask)) for key in new_keys
        )
        yield lesson.join_sentences(*sentences)


def mark_conventions_explained(lesson: Lesson, *keys: str) -> None:
    lesson.section_state.setdefault("conventions", set()).update(keys)


def to_matrix_form(lesson: Lesson, equations: Equations) -> Equations:
    return Forms(equations, lesson.notation.layout.with_separate_bias()).vectors


def display_with_conventions(
    lesson: Lesson, equations: Equations, dense: bool = False, of_a_batch: bool = False
) -> Iterator[Block]:
    """Display `equations`, several to a line if `dense`, and explain their new conventions."""
    display = lesson.display_packed if dense else lesson.display_aligned
    yield from display(lesson.typeset_equations(equations, of_a_batch=of_a_batch))
    yield from explain_new_conventions(lesson, equations)
