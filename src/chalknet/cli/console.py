"""Notices and progress bars on standard error, and access to the parsed options."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def print_notice(text: str) -> None:
    print(text, file=sys.stderr)


def report_written(paths: Iterable[Path]) -> None:
    print_notice(f"Wrote {', '.join(map(str, paths))}.")


def show_progress(items: Iterable[T], description: str, unit: str) -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, description, unit=unit, leave=False)


def select_options(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return those of the options `names` that the command has, and that are not None."""
    return {name: value for name in names if (value := vars(arguments).get(name)) is not None}
