"""Comments that control proofreading, such as `% chalknet: network xor.toml --loss mse`."""

from __future__ import annotations

import re
import shlex

from chalknet.errors import ChalknetError, build_unknown_name_error, error_context
from chalknet.parsing.documents.items import Directive, Location

_MARKER = re.compile(r"[%\s]*chalknet\s*:\s*(\w*)(.*)", re.DOTALL | re.IGNORECASE)
#: The text after one of these is the author's own note.
_ACTIONS = ("skip", "off", "on")
_SETTINGS = ("network", "notation", "activation", "loss")
#: These mark a generated region, and don't affect proofreading.
_REGION_MARKERS = ("show", "end")


def parse_directive(comment: str, location: Location) -> Directive | None:
    """Return None if `comment`, without its delimiters, is not a directive."""
    match = _MARKER.match(comment)
    if not match or (name := match[1].lower()) in _REGION_MARKERS:
        return None
    if name in _ACTIONS:
        return Directive(location, name, {})
    with error_context(location):
        if name not in _SETTINGS:
            raise build_unknown_name_error("directive", name, (*_ACTIONS, *_SETTINGS))
        return Directive(location, "set", _parse_settings(name, match[2].lstrip(" =:")))


def _parse_settings(first_name: str, text: str) -> dict[str, str]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.escape = lexer.commenters = ""
    try:
        words = list(lexer)
    except ValueError:
        raise ChalknetError("a quotation mark in the directive is not closed.") from None
    name = first_name
    values: dict[str, list[str]] = {name: []}
    for word in words:
        if word.startswith("--"):
            name, _, word = word[2:].partition("=")
            if name not in _SETTINGS:
                raise build_unknown_name_error("option in a directive:", name, _SETTINGS)
            values[name] = []
        if word:
            values[name].append(word)
    for name in values:
        if not values[name]:
            raise ChalknetError(f"the directive gives no {name}. Add one after that word.")
    return {name: " ".join(words) for name, words in values.items()}
