"""The scripts of one symbol, sorted into its layer, its example, its indices and its powers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from chalknet.ir.tensors import Tensor
from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula, Symbol
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.evaluation.errors import (
    InapplicableReadingError,
    MissingLayerError,
    UnboundIndexError,
    UnsupportedError,
)
from chalknet.verification.proofreading.evaluation.evaluator import Evaluator
from chalknet.verification.proofreading.network.definitions import Definition, Definitions

#: The accents that select a gradient, the value after an update, and the update's change.
GRADIENT_ACCENTS, UPDATED, CHANGE = ("d", "bar"), "updated ", "Δ"
_LAYER_LETTERS = frozenset("lℓL")
_OTHER_LAYER_LETTERS = frozenset("kK")
_UPDATE_LABELS = ("new", "old", "′", "+")


@dataclass
class Occurrence:
    definition: Definition
    #: The accents beyond those of the definition.
    accents: tuple[str, ...]
    subscripts: list[Formula]
    superscripts: list[Formula]
    layer: Formula | None = None
    example: Formula | None = None

    @property
    def sample_tensor(self) -> Tensor | None:
        """One of the tensors that it may name, for its rank and kind."""
        tensors = list(self.definition.tensors.values())
        return max(tensors[::-1], key=lambda tensor: len(tensor.axes), default=None)


def match_symbol(node: Formula, definitions: Definitions) -> Occurrence | None:
    """Return the first definition that `node` matches, with the scripts that remain."""
    base, subscripts, superscripts = syntax.split_scripts(node)
    if not isinstance(base, Symbol):
        return None
    candidates = definitions.find_definitions(base.name)
    for definition in sorted(candidates, key=lambda d: not d.accents):
        count = len(definition.accents)
        accents = base.accents[count:]
        if base.accents[:count] != definition.accents:
            continue
        lower = _remove_label(subscripts, definition.label)
        upper = _remove_label(superscripts, definition.upper_label)
        is_known = set(accents) <= {*GRADIENT_ACCENTS, UPDATED, CHANGE}
        if is_known and lower is not None and upper is not None:
            return Occurrence(definition, accents, lower, upper)
    return None


def _remove_label(items: Sequence[Formula], label: str) -> list[Formula] | None:
    text = ""
    for count in range(len(items) + 1):
        if text == label:
            return list(items[count:])
        if count < len(items):
            text += syntax.format_node(syntax.strip_parentheses(items[count]))
    return None


def sort_scripts(occurrence: Occurrence, evaluator: Evaluator) -> None:
    """Move the layer, the example and a time step out of the scripts of `occurrence`."""
    definition, tensor = occurrence.definition, occurrence.sample_tensor
    is_parameter = tensor is not None and tensor.is_parameter
    has_steps = tensor is not None and any(axis.kind == "step" for axis in tensor.axes)
    takes_layer = definition.kind in ("activation", "function") or (
        bool(definition.tensors) and None not in definition.tensors
    )
    if is_parameter:
        _remove_update_labels(occurrence)
    items = [part for item in occurrence.superscripts for part in _detach_marks(item)]
    occurrence.superscripts = []
    for item in items:
        brackets = item.delimiter if isinstance(item, nodes.Bracketed) else ""
        body = item.body if isinstance(item, nodes.Bracketed) else item
        names = syntax.collect_names(body)
        is_step = brackets == "⟨" or (brackets == "(" and bool(names & {"t", "τ"}))
        if is_step and not has_steps:
            raise UnsupportedError(f"the step {syntax.format_node(body)} has no meaning here")
        if is_step:
            occurrence.subscripts.insert(0, body)
        elif takes_layer and not occurrence.layer and _is_layer(item, occurrence, evaluator):
            occurrence.layer = body
        elif (brackets == "(" or item == Symbol("x")) and not occurrence.example:
            occurrence.example = body
        elif brackets == "[":
            raise UnsupportedError(f"{definition.name} takes no layer mark")
        else:
            occurrence.superscripts.append(item)
    if takes_layer and not occurrence.layer and _has_layer_subscript(occurrence, evaluator):
        occurrence.layer = occurrence.subscripts.pop(0)
    if tensor and len(occurrence.subscripts) < len(tensor.axes):
        occurrence.subscripts = [i for s in occurrence.subscripts for i in syntax.list_items(s)]


def _detach_marks(item: Formula) -> Sequence[Formula]:
    """In g^{[1]'} and W^{(1)^T}, the prime and the transpose belong to the symbol."""
    base, subscripts, marks = syntax.split_scripts(item)
    are_marks = all(mark == syntax.PRIME or syntax.is_transpose_mark(mark) for mark in marks)
    return (base, *marks) if are_marks and not subscripts else (item,)


def _remove_update_labels(occurrence: Occurrence) -> None:
    for scripts in (occurrence.subscripts, occurrence.superscripts):
        texts = [syntax.format_node(syntax.strip_parentheses(item)) for item in scripts]
        for label in (label for label in _UPDATE_LABELS if label in "".join(texts)):
            count = 1 if label in texts else len(label)
            starts = (i for i in range(len(texts)) if "".join(texts[i : i + count]) == label)
            if (start := next(starts, None)) is not None:
                del scripts[start : start + count]
                occurrence.accents += () if label == "old" else (UPDATED,)
                break


def _is_layer(item: Formula, occurrence: Occurrence, evaluator: Evaluator) -> bool:
    mark, tensor = occurrence.definition.mark, occurrence.sample_tensor
    names = syntax.collect_names(item)
    if names & _LAYER_LETTERS or (isinstance(item, nodes.Bracketed) and item.delimiter == "["):
        return True
    if isinstance(item, nodes.Bracketed):
        if tensor is None or tensor.is_parameter or occurrence.definition.kind == "size":
            return True
        if mark == "_l" and occurrence.subscripts:
            return False
        if mark == "(l)" and names <= _OTHER_LAYER_LETTERS:
            return True
        options = (True, False) if mark == "(l)" or not names else (False, True)
        return evaluator.reading.choose_option(("layer or example", item), options)
    if names <= _OTHER_LAYER_LETTERS and names:
        return mark == "l"
    if not isinstance(item, nodes.Number) or tensor is None or mark == "_l":
        return False
    if mark == "l" and len(occurrence.definition.tensors) > 1:
        return True
    return evaluator.reading.choose_option("layer or power", (mark == "l", mark != "l"))


def _has_layer_subscript(occurrence: Occurrence, evaluator: Evaluator) -> bool:
    if not occurrence.subscripts:
        return False
    first, tensor = occurrence.subscripts[0], occurrence.sample_tensor
    names = syntax.collect_names(first)
    if occurrence.definition.kind != "tensor":
        return True
    if occurrence.definition.mark == "_l":
        is_certain = names <= _LAYER_LETTERS or not occurrence.definition.may_be_free
        return is_certain or evaluator.reading.choose_option(("layer", first), (True, False))
    if len(occurrence.subscripts) > 1 or not names <= _LAYER_LETTERS:
        return False
    if isinstance(first, nodes.Number) and len(first.digits) > 1:
        return False
    assert tensor is not None
    is_matrix = tensor.is_parameter and len(tensor.axes) > 1 and tensor.shape[0] != 1
    is_layer = evaluator.reading.choose_option("layer or index", (bool(names), not names))
    if (
        not is_layer
        and (is_matrix or occurrence.definition.is_batch)
        and first != nodes.Number("0")
    ):
        raise InapplicableReadingError(
            "the subscript of a matrix is a layer, so the others are too"
        )
    return is_layer


def evaluate_layer(layer: Formula, last_layer: int, evaluator: Evaluator) -> int:
    """Return the printed number. A free letter raises `UnboundIndexError` with its values."""
    try:
        with evaluator.bind_index("K", evaluator.bindings.get("K", last_layer)):
            return evaluator.evaluate_integer(layer)
    except UnboundIndexError as error:
        if error.name.isascii() and error.name not in "lkijnmr":
            raise UnsupportedError(f"the layer {error.name} is unknown") from None
        raise UnboundIndexError(error.name, error.values or range(last_layer + 2)) from None


def select_tensor(occurrence: Occurrence, last_layer: int, evaluator: Evaluator) -> Tensor:
    """Without a layer mark, each layer is a reading."""
    definition = occurrence.definition
    tensors = definition.tensors
    if occurrence.layer:
        number = evaluate_layer(occurrence.layer, last_layer, evaluator)
        if number not in tensors:
            raise MissingLayerError(f"the network has no {definition.name} in layer {number}")
        return tensors[number]
    if not tensors:
        raise MissingLayerError(f"the network has no {definition.name}")
    options = list(tensors.values())[::-1]
    if len(options) == 2 and options[-1].layer in (None, 0):
        options.pop()
    key = definition.name.lower(), definition.label, tuple(occurrence.subscripts)
    return evaluator.reading.choose_option(key, options)
