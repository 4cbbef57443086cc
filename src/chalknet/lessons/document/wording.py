"""The phrases of `wording.toml`, with the overrides of a templates directory."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeAlias, cast

from chalknet.errors import ChalknetError, build_unknown_name_error, error_context, quote_value
from chalknet.lessons.document.blocks import Emphasis, Prose
from chalknet.text_files import read_text
from chalknet.typesetting.layout.boxes import Box

WORDING_FILE_NAME = "wording.toml"
#: A {slot}, *emphasized* words, or literal text, in which an unmatched { or * is a token.
_TOKEN = re.compile(r"\{(\w+)\}|\*([^*{}]+)\*|([^*{]+|[*{])")
_SINGULAR_SUFFIX = "_one"

ProseLike: TypeAlias = Prose | str | int | Box


class Wording:
    def __init__(self, directory: Path | None = None, file: str = WORDING_FILE_NAME) -> None:
        self.phrases = dict(_load_default_phrases(file))
        if directory and (directory / file).exists():
            with error_context(directory / file):
                self.phrases |= self._read_overrides(directory / file)

    def _read_overrides(self, path: Path) -> dict[str, str]:
        content = read_text(path)
        try:
            phrases = _flatten_keys(tomllib.loads(content))
        except ValueError as error:
            raise ChalknetError(f"is not valid TOML: {error}. Correct it there.") from None
        for key, text in phrases.items():
            if key not in self.phrases:
                raise build_unknown_name_error("key", key, self.phrases)
            if not isinstance(text, str):
                raise ChalknetError(f"{key} is {quote_value(text)}. Write it as text, in quotes.")
            plural = key.removesuffix(_SINGULAR_SUFFIX)
            defaults = (self.phrases.get(name, "") for name in (plural, plural + _SINGULAR_SUFFIX))
            slots = _find_slots(" ".join(defaults))
            for slot in _find_slots(text) - slots:
                raise ChalknetError(
                    f"{key} has no placeholder {{{slot}}}. "
                    f"It has: {', '.join(sorted(slots)) or 'none'}."
                )
        return phrases

    def __call__(self, key: str, /, **slots: object) -> Prose:
        """Return the phrase `key` with its slots filled. If `count` is 1, prefer `key_one`."""
        if slots.get("count") == 1 and key + _SINGULAR_SUFFIX in self.phrases:
            key += _SINGULAR_SUFFIX
        text = " ".join(self.phrases[key].split())
        parts: list[str | Emphasis | Box] = []
        for slot, emphasized, literal in _TOKEN.findall(text):
            if slot:
                parts += to_prose(slots[slot])
            else:
                parts.append(literal or Emphasis(emphasized))
        return _merge_adjacent_text(parts)

    def text(self, key: str, /, **slots: object) -> str:
        return "".join(part for part in self(key, **slots) if isinstance(part, str))


def to_prose(value: object) -> Prose:
    """Convert a `ProseLike`, or one of the editable page's conditional parts."""
    if isinstance(value, int):
        return (f"{value:,}",)
    # Boxes are named tuples, so `isinstance` can't tell them from prose.
    return cast(Prose, value if type(value) is tuple else (value,))


def join_prose(separator: str, items: Iterable[Prose]) -> Prose:
    return _merge_adjacent_text([part for item in items for part in (separator, *item)][1:])


def _merge_adjacent_text(parts: Iterable[str | Emphasis | Box]) -> Prose:
    merged: list[str | Emphasis | Box] = []
    for part in parts:
        if isinstance(part, str) and merged and isinstance(merged[-1], str):
            merged[-1] += part
        else:
            merged.append(part)
    return tuple(merged)


def _find_slots(text: str) -> set[str]:
    return {slot for slot, _, _ in _TOKEN.findall(text) if slot}


def _flatten_keys(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    phrases: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            phrases |= _flatten_keys(value, f"{prefix}{key}.")
        else:
            phrases[prefix + key] = value
    return phrases


@cache
def _load_default_phrases(file: str) -> dict[str, str]:
    return _flatten_keys(tomllib.loads((files("chalknet.templates") / file).read_text("utf-8")))
