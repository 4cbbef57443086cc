"""`--input`, `--target` and `--value`: examples on the command line."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from chalknet.errors import ChalknetError, error_context, format_count, quote_value
from chalknet.model.data.examples import Example
from chalknet.model.data.values import parse_number
from chalknet.model.model import Model


class _OptionValue(NamedTuple):
    """The inputs or the targets of one example."""

    #: The options as typed, for error messages.
    source: str
    #: One text, or a text for each name.
    texts: str | dict[str, str]

    def parse_texts(self, parse: Callable[[str], object]) -> object:
        if isinstance(self.texts, str):
            return parse(self.texts)
        return {name: parse(text) for name, text in self.texts.items()}


def parse_example_options(
    model: Model, inputs: Sequence[str], targets: Sequence[str]
) -> tuple[Example, ...]:
    if targets and not model.target_tensors:
        raise ChalknetError("the loss has no target y. Leave out --target.")
    xs = _group_by_example("--input", inputs, model.input_tensors_by_name)
    ys = _group_by_example("--target", targets, model.targets_by_name, model.classes)
    if ys and len(ys) != len(xs):
        raise ChalknetError(
            f"found {format_count(len(ys), 'target')} for "
            f"{format_count(len(xs), 'input')}. Give one --target for each --input."
        )
    examples = []
    parse_target = partial(_parse_target, classes=model.classes)
    for x, y in zip_longest(xs, ys, fillvalue=_OptionValue("", "")):
        with error_context(f"{x.source} {y.source}" if y.texts else x.source):
            target = y.parse_texts(parse_target) if y.texts else None
            example = Example(x.parse_texts(_parse_array), target)
            examples.append(model.validate_example(example))
    return tuple(examples)


def parse_value_options(texts: Sequence[str] | None) -> dict[str, object] | None:
    """Parse each `--value NAME=NUMBER_OR_LIST`. Brackets keep their rank: [[1, 2]] is a matrix."""
    values: dict[str, object] = {}
    for text in texts or ():
        with error_context(f"--value {text[:60]}"):
            assignments = _split_assignments(text, ())
            if not assignments or not all(value for _, value in assignments):
                raise ChalknetError(
                    "expected a name, = and a number or a list, as in x=-2 or w=1,2."
                )
            for name, value in assignments:
                if name in values:
                    raise ChalknetError(f"{name} has a value already. Give one.")
                values[name] = _parse_value(value)
    return values or None


def _parse_value(text: str) -> object:
    array = inner = _parse_array(text)
    depth = len(re.findall(r"[(\[]", re.split(r"[^\s(\[]", text)[0]))
    while isinstance(inner, list) and inner:
        inner, depth = inner[0], depth - 1
    if depth < 0 and len(array) == 1:
        return array[0]
    for _ in range(depth):
        array = [array]
    return array


def _group_by_example(
    option: str, texts: Sequence[str], names: Collection[str], classes: Collection[str] = ()
) -> list[_OptionValue]:
    """The kth value of each name belongs to example k. A text without a name is a whole example."""
    assignments = [[] if t.strip() in classes else _split_assignments(t, names) for t in texts]
    if not any(assignments):
        return [_OptionValue(f"{option} {text[:60]}", text) for text in texts]
    if not all(assignments):
        unnamed = texts[assignments.index([])]
        raise ChalknetError(
            f"{option} {quote_value(unnamed)} has no name, but another {option} has one. "
            "Write each as NAME=VALUES."
        )
    examples: list[dict[str, str]] = []
    for name, text in (pair for pairs in assignments for pair in pairs):
        if all(name in example for example in examples):
            examples.append({})
        next(example for example in examples if name not in example)[name] = text
    return [
        _OptionValue(" ".join(f"{option} {name}={text[:30]}" for name, text in e.items()), e)
        for e in examples
    ]


def _split_assignments(text: str, names: Collection[str]) -> list[tuple[str, str]]:
    """Split `state=1,2,3 action=0,1`. The result is empty unless `text` starts with a name."""
    alternatives = "|".join([*map(re.escape, filter(None, names)), r"[^\W\d][\w-]*"])
    prefix, *parts = re.split(rf"(?:^|[\s,;])({alternatives})\s*=", text.strip())
    values = (value.strip().rstrip(",;") for value in parts[1::2])
    return [] if prefix else list(zip(parts[::2], values, strict=True))


def _parse_array(text: str) -> Sequence[object]:
    """Parse one row, or rows in brackets: [[1, 2], [3, 4]], with or without the commas."""
    bracketed = text.replace("(", "[").replace(")", "]")
    if bracketed.count("[") < 2:
        return _split_row(text)
    rows = re.sub(r"\[[^][]*]", lambda row: json.dumps(_split_row(row[0])), bracketed)
    rows = re.sub(r"][\s,;]*(?=])", "]", re.sub(r"][\s,;]*\[", "],[", rows))
    try:
        nested: list[object] = json.loads(f"[{rows}]")
    except (ValueError, RecursionError):
        raise ChalknetError(
            "the brackets don't make rows. Write [[1,2],[3,4]], or all the numbers as 1,2,3,4."
        ) from None
    while len(nested) == 1 and isinstance(nested[0], list):
        nested = nested[0]
    return nested


def _split_row(text: str) -> list[str]:
    """Split 3,5 or 3 5 or [3, 5]. Between semicolons, a comma stays and is rejected later."""
    content = text.strip().strip("()[]").strip().rstrip(",;")
    separator = next((character for character in ";," if character in content), r"\s+")
    return re.split(separator, content)


def _parse_target(text: str, classes: tuple[str, ...]) -> object:
    if text.strip() in classes:
        return text
    first, *rest = _parse_array(text)
    if rest:
        return [first, *rest]
    return text if classes and not re.match(r"[-+.\d]", str(first)) else parse_number(first)
