"""Errors for unsupported operations and unreadable files."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from chalknet.errors import ChalknetError

#: For each family of unsupported layers, a pattern that matches its lower-case class names.
_UNSUPPORTED_FAMILIES = {
    "transposed convolutions": r"conv.*transpose",
    "layers in three dimensions": r"(conv|pool).*3d",
    "recurrent cells on their own": r"(lstm|gru|rnn)cell",
    "decoders with cross-attention": r"transformerdecoder",
    "quantized layers": r"quantize",
}
#: Layers that exporters decompose in too many ways for a file importer to recognize them.
_TORCH_ONLY_PATTERN = r"lstm|gru|rnn|bidirectional|attention|embedding"
_DEFAULT_FIX = "Give a model that is one chain of the layers in docs/importing.md."


def build_unsupported_error(name: str, usage: str = "", fix: str = _DEFAULT_FIX) -> ChalknetError:
    """Return the error for operation `name`, or for its `usage` if other usages are supported."""
    subject = f"{name} {usage}" if usage else name
    return ChalknetError(f"{subject} is not supported. {fix}")


def reject_unsupported_layers(names: Iterable[str], in_file: bool = True) -> None:
    """Reject a layer by its class name, before tracing fails at one of its inner operations."""
    for name in names:
        if in_file and re.search(_TORCH_ONLY_PATTERN, name.lower()):
            fix = "Pass a torch module to chalknet.load, or write a network file."
            raise build_unsupported_error(name, "in a saved model", fix)
        for family, pattern in _UNSUPPORTED_FAMILIES.items():
            if re.search(pattern, name.lower()):
                raise ChalknetError(
                    f"{name} is not supported, nor are other {family}. {_DEFAULT_FIX}"
                )


def summarize_error(error: BaseException) -> str:
    """Return the first line of another library's message, truncated to 160 characters."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:160].rstrip(". ")


@contextmanager
def translate_errors(build_error: Callable[[str], ChalknetError]) -> Iterator[None]:
    """Raise `build_error(summary)` for an exception from foreign code, which may have any type."""
    try:
        yield
    except ChalknetError:
        raise
    except Exception as error:
        raise build_error(summarize_error(error)) from error


def translate_conversion_errors(name: str, usage: str) -> AbstractContextManager[None]:
    """Report a failure to convert the parsed operation `name` as unsupported, not as damage."""
    return translate_errors(lambda cause: build_unsupported_error(name, f"{usage} ({cause})"))


def translate_failure(problem: str, fix: str) -> AbstractContextManager[None]:
    return translate_errors(lambda cause: ChalknetError(f"{problem} ({cause}). {fix}"))


def translate_parse_errors(format_name: str) -> AbstractContextManager[None]:
    problem = f"is damaged, cut short or not {format_name}"
    return translate_failure(problem, "Save or copy it again.")
