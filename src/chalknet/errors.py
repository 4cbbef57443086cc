"""The errors that users see, and the phrases that their messages share."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType


class ChalknetError(ValueError):
    """Bad input. The message is one line that names the location, the cause and the fix."""


class CheckFailed(ChalknetError):
    """Two independent evaluations of a tensor disagree, so nothing was written."""


class NonFiniteError(ChalknetError):
    """A floating-point result is infinite or NaN."""


@contextmanager
def error_context(location: object) -> Iterator[None]:
    """Prefix `location` to the message of any `ChalknetError` that the block raises."""
    try:
        yield
    except ChalknetError as error:
        raise type(error)(f"{' '.join(str(location).splitlines())}: {error}") from None


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Convert an `OSError` that the block raises to a `ChalknetError`."""
    try:
        yield
    except FileNotFoundError:
        raise ChalknetError("there is no such file. Check the name and the directory.") from None
    except OSError as error:
        raise ChalknetError(f"can't be read: {error.strerror}. Check the path.") from None


def quote_value(value: object) -> str:
    """Return `repr(value)` on one line of at most 60 characters."""
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else text[:57] + "..."


def format_count(number: object, noun: str) -> str:
    """Return the count with the noun in the matching number: '1 unit', '2,000 units'."""
    digits = f"{number:,}" if isinstance(number, int) else str(number)
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{digits} {noun if number == 1 else plural}"


def abbreviate_list(names: Sequence[str]) -> str:
    """Join the first eight of `names`, and count the rest."""
    listed = ", ".join(names[:8])
    return f"{listed} and {len(names) - 8} more" if len(names) > 8 else listed


def build_unknown_name_error(
    kind: str, name: object, choices: Collection[str], also: str = ""
) -> ChalknetError:
    """Suggest the closest of `choices` to `name`, or else list them, followed by `also`."""
    import difflib

    matches = difflib.get_close_matches(str(name)[:80].lower(), choices, n=1)
    remedy = f"Choose from {', '.join(choices)}{also}."
    if matches:
        remedy = f"Did you mean {matches[0]!r}?"
    return ChalknetError(f"unknown {kind} {quote_value(name)}. {remedy}")


def import_extra(module: str, purpose: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an error that names the `extra` to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        cause = "is not installed" if error.name == module else "fails to load"
        raise ChalknetError(
            f"{purpose} needs the package {module}, which {cause}. "
            f"Install the extra: pip install '.[{extra}]' in chalknet's source directory."
        ) from error
