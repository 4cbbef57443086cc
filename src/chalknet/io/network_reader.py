"""Reading a network file: TOML, or JSON of the same shape."""

from __future__ import annotations

import json
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from attrs import NOTHING, fields

from chalknet import limits
from chalknet.errors import (
    ChalknetError,
    build_unknown_name_error,
    error_context,
    quote_value,
    translate_read_errors,
)
from chalknet.io.format_versions import LATEST_FORMAT_VERSION, validate_format_version
from chalknet.model.data.examples import Example
from chalknet.model.layers import LAYERS
from chalknet.model.layers.base import WIRING_FIELDS, Layer
from chalknet.model.model import Model
from chalknet.model.scaling import Scaling
from chalknet.model.training.overrides import apply_overrides
from chalknet.text_files import read_text

NETWORK_SUFFIXES = (".toml", ".json")

#: Text that pasting from a word processor or a web page leaves in a file, with its fix.
_PASTE_ARTIFACTS = (
    ("“", 'Use straight quotes (").'),
    ("\xa0", "Replace the no-break spaces with plain ones."),
    ("```", "Remove the lines of backticks."),
)

T = TypeVar("T")


def read_network(path: Path) -> Model:
    with error_context(path):
        return parse_network(read_toml_or_json(path))


def read_toml_or_json(path: Path) -> Any:
    """Return a file's contents. A decimal that a float might not represent stays a string."""
    with translate_read_errors():
        limits.FILE_SIZE.enforce(path.stat().st_size)
    content = read_text(path)
    if not content.strip():
        raise ChalknetError("is empty. Check that it was saved.")
    file_format = path.suffix.lower()[1:].upper()
    try:
        if file_format == "JSON":
            return json.loads(
                content, parse_float=_parse_decimal, object_pairs_hook=_reject_duplicate_keys
            )
        # Python reads integers of any length in these bases, and then can't print them.
        limits.NUMBER_LENGTH.enforce(max(map(len, re.findall(r"0[xob]\w+", content)), default=0))
        return tomllib.loads(content, parse_float=_parse_decimal)
    except ChalknetError:
        raise
    except (ValueError, RecursionError) as error:
        fix = _suggest_syntax_fix(content, error)
        raise ChalknetError(f"is not valid {file_format}: {str(error)[:120]}. {fix}") from None


def _suggest_syntax_fix(content: str, error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        before, after = content[: error.pos].rstrip(), content[error.pos :]
        if after.startswith(("//", "/*", "#")):
            return "Remove the comment, or use TOML, which allows comments."
        if before.endswith(",") and after.startswith(("]", "}")):
            return "Remove the trailing comma before it."
    return next((fix for text, fix in _PASTE_ARTIFACTS if text in content), "Correct it there.")


def _parse_decimal(text: str) -> float | str:
    value = float(text)
    is_short = len(text) <= 15 and 1e-290 < abs(value) < 1e290
    return value if is_short or repr(value) == text else text.replace("_", "")


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ChalknetError(f"the key {quote_value(key)} occurs twice. Keep one.")
        table[key] = value
    return table


def parse_network(document: object) -> Model:
    table = {
        key: value
        for key, value in _require_table(document, "the file").items()
        if value is not None
    }
    validate_format_version(table.pop("format", LATEST_FORMAT_VERSION))
    _validate_keys(Model, table, "format")
    table["layers"] = _parse_layers(table)
    table["examples"] = [
        _parse_example(n, item) for n, item in _enumerate_tables(table, "examples")
    ]
    for key in {"input_scaling", "output_scaling"} & table.keys():
        with error_context(key):
            table[key] = _construct(Scaling, _require_table(table[key], "it"))
    table |= apply_overrides(table)
    return Model(**table)


def _enumerate_tables(table: dict[str, Any], key: str) -> list[tuple[int, object]]:
    items = table.get(key, [])
    items = [items] if isinstance(items, dict) else items
    if not isinstance(items, list):
        raise ChalknetError(
            f"{key} is {quote_value(items)}. Give a list of tables, each as [[{key}]]."
        )
    return list(enumerate(items, 1))


def _parse_layers(document: dict[str, Any]) -> list[Layer]:
    """A tied layer may repeat settings of the layer that it names, and inherits the others."""
    layers = []
    settings_by_name: dict[str, dict[str, Any]] = {}
    for number, item in _enumerate_tables(document, "layers"):
        table = _require_table(item, f"layer {number}")
        settings = {key: value for key, value in table.items() if key not in WIRING_FIELDS}
        if "tied_to" in table:
            inherited = settings_by_name.get(str(table["tied_to"]))
            table = {**inherited, **table} if inherited and settings else {"type": "tied", **table}
        settings_by_name[str(table.get("name"))] = settings
        with error_context(f"layer {number}"):
            layers.append(_parse_layer(dict(table)))
    return layers


def _parse_layer(table: dict[str, Any]) -> Layer:
    kind = table.pop("type", "equations" if "equations" in table else "dense")
    if not isinstance(kind, str) or kind.strip().lower() not in LAYERS:
        raise build_unknown_name_error("type", kind, LAYERS)
    return _construct(LAYERS[kind.strip().lower()], table, "type")


def _parse_example(number: int, item: object) -> Example:
    table = _require_table(item, f"example {number}")
    with error_context(f"example {number}"):
        return _construct(Example, table)


def _require_table(item: object, description: str) -> dict[str, Any]:
    if not isinstance(item, dict):
        raise ChalknetError(
            f"{description} is {quote_value(item)}. Give a table of keys and values."
        )
    return item


def _construct(cls: type[T], table: dict[str, Any], *extra_keys: str) -> T:
    _validate_keys(cls, table, *extra_keys)
    return cls(**table)


def _validate_keys(cls: Any, table: dict[str, Any], *extra_keys: str) -> None:
    """Compare the keys with the fields of `cls`. `extra_keys` are only offered as suggestions."""
    field_names = [field.name for field in fields(cls)]
    for key in table:
        if key in field_names:
            continue
        if key in (field.name for field in fields(Model)):
            raise ChalknetError(
                f"the key {key!r} belongs to the whole network. Move it above the first table."
            )
        raise build_unknown_name_error("key", key, [*field_names, *extra_keys])
    for field in fields(cls):
        if field.default is NOTHING and field.name not in table:
            raise ChalknetError(f"the key {field.name!r} is missing. Add it.")
