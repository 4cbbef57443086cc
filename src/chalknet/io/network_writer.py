"""Serialization of a model as a network file, which reads back without loss."""

from __future__ import annotations

import json
import re
from fractions import Fraction
from typing import Any

import numpy as np
from attrs import fields
from sympy import Symbol

from chalknet.errors import ChalknetError
from chalknet.io.format_versions import select_format_version
from chalknet.io.network_reader import NETWORK_SUFFIXES
from chalknet.ir.functions import Function
from chalknet.model.data.frozen_mapping import FrozenMapping
from chalknet.model.data.values import ExactArray
from chalknet.model.layers.equations import SymbolicArray
from chalknet.model.model import Model
from chalknet.model.scaling import Scaling

Table = dict[str, Any]
#: An array of scalars as tomli-w prints it, with one item per line. The groups are the items'
#: indentation and their lines. No string spans lines, so nothing inside one can match.
_SCALAR_ARRAY = re.compile(r"\[\n( +)([^] ].*,\n(?:\1[^] ].*,\n)*) *]")
#: A key whose string has a line break. The groups are the key and the escaped content.
_STRING_WITH_LINES = re.compile(r'^([\w-]+) = "((?=.*\\n).*)"$', re.MULTILINE)


def serialize_network(model: Model, suffix: str) -> str:
    """Return the text of a .toml or .json file. A matrix has one line per row."""
    if suffix not in NETWORK_SUFFIXES:
        raise ChalknetError("a network file's name must end in .toml or .json. Rename it.")
    layers = []
    for layer in model.layers:
        table = _serialize_fields(layer, model.dtype)
        layers.append(table if layer.type in ("dense", "tied") else {"type": layer.type, **table})
    settings = _serialize_fields(model)
    header = {"format": select_format_version(settings, layers), **settings}
    groups = {"layers": layers, "examples": list(map(_serialize_fields, model.examples))}
    return _format_toml(header, groups) if suffix == ".toml" else _format_json(header, groups)


def _serialize_fields(item: Any, dtype: str | None = None) -> dict[str, Any]:
    """Return the fields that differ from their defaults, as numbers, strings and lists."""
    return {
        field.name: _serialize_value(value, dtype)
        for field in fields(type(item))
        if field.name not in ("layers", "examples")
        and (value := getattr(item, field.name)) != field.default
    }


def _serialize_value(value: Any, dtype: str | None) -> Any:
    if isinstance(value, ExactArray):
        floats = value.floats
        if dtype == "float32":
            floats = floats.astype(np.float32).astype(str).astype(np.float64)
        cells = floats.astype(object)
        is_integer = (floats == np.round(floats)) & (abs(floats) < 1e15)
        cells[is_integer] = floats[is_integer].astype(np.int64).tolist()
        for index, fraction in value.fractions.items():
            cells[index] = str(fraction)
        return cells.tolist()
    if isinstance(value, SymbolicArray):
        return value.shape is None or {"shape": _serialize_value(value.shape, dtype)}
    if isinstance(value, FrozenMapping):
        return {name: _serialize_value(values, dtype) for name, values in value.items()}
    if isinstance(value, tuple):
        return tuple(_serialize_value(item, dtype) for item in value)
    if isinstance(value, Scaling):
        return _serialize_fields(value)
    if isinstance(value, Function):
        return value.text
    return str(value) if isinstance(value, Fraction | Symbol) else value


def _format_toml(header: Table, groups: dict[str, list[Table]]) -> str:
    import tomli_w

    sections = [tomli_w.dumps(header, indent=2)]
    for name, tables in groups.items():
        # Given a list of tables, tomli-w formats the first one twice to test whether it fits on a
        # line. So each is written as the table [name], and then marked as a list item.
        for table in tables:
            text = tomli_w.dumps({name: table}, indent=2).removeprefix(f"[{name}]\n")
            sections.append(f"[[{name}]]\n{text}")
    text = _SCALAR_ARRAY.sub(_join_array_lines, "\n".join(sections))
    # This comes last, since the other patterns assume that no string spans lines.
    return text if header["format"] == 1 else _STRING_WITH_LINES.sub(_format_multiline_string, text)


def _format_multiline_string(match: re.Match[str]) -> str:
    """Only line breaks are unescaped, so quotes and carriage returns read back as they were."""
    key, escaped = match.groups()
    content = re.sub(r"\\.", lambda escape: "\n" if escape[0] == r"\n" else escape[0], escaped)
    return f'{key} = """\n{content}"""'


def _join_array_lines(match: re.Match[str]) -> str:
    indent, lines = match.groups()
    items = lines.removesuffix(",\n").replace(f"\n{indent}", " ")
    return f"[{items}]"


def _format_json(header: Table, groups: dict[str, list[Table]]) -> str:
    """The option `indent` of `json.dumps` would put every number on a separate line."""
    members = [_format_json_members(header, "  ")]
    for name, tables in groups.items():
        objects = [f"    {{\n{_format_json_members(table, '      ')}\n    }}" for table in tables]
        if objects:
            members.append(f'  "{name}": [\n' + ",\n".join(objects) + "\n  ]")
    return "{\n" + ",\n".join(members) + "\n}\n"


def _format_json_members(table: Table, indent: str) -> str:
    return ",\n".join(f'{indent}"{k}": {_format_json_value(v, indent)}' for k, v in table.items())


def _format_json_value(value: object, indent: str) -> str:
    if isinstance(value, dict):
        members = (
            ": ".join(_format_json_value(side, indent) for side in item) for item in value.items()
        )
        return f"{{ {', '.join(members)} }}"
    if isinstance(value, list) and _has_several_rows(value):
        rows = ",\n".join(f"{indent}  {_format_json_value(row, indent + '  ')}" for row in value)
        return f"[\n{rows}\n{indent}]"
    return json.dumps(value, ensure_ascii=False)


def _has_several_rows(array: list[Any]) -> bool:
    return isinstance(array[0], list) and (len(array) > 1 or _has_several_rows(array[0]))
