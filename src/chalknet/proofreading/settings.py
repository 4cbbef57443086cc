"""The network and notation that formulas are read in, and how directives change them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from chalknet.errors import ChalknetError, error_context, quote_value
from chalknet.importers.shorthand import is_shorthand
from chalknet.model.model import Model
from chalknet.model.training.overrides import apply_overrides
from chalknet.parsing.documents.files import resolve_inside
from chalknet.typesetting.notations.notation import Notation, parse_notation

_TABLE_SUFFIXES = (".toml", ".json")


class Loaders(NamedTuple):
    """The functions of `chalknet.io` that are needed, which only the public interface imports."""

    load_model: Callable[[str | Path, str | None, None], tuple[Model, object]]
    is_equations: Callable[[str], bool]
    read_table: Callable[[Path], Any]

    def load_table(self, source: object) -> object:
        """Return the content of a .toml or .json file. Anything else is returned as it is."""
        is_path = isinstance(source, str | os.PathLike)
        if is_path and (path := Path(str(source))).suffix.lower() in _TABLE_SUFFIXES:
            return self.read_table(path)
        return source

    def load_notation(self, source: Any) -> Notation:
        if Path(str(source)).suffix.lower() not in _TABLE_SUFFIXES:
            return parse_notation(source)
        with error_context(source):
            table = self.read_table(Path(source))
            return parse_notation(table if isinstance(table, dict) else "?")


class Settings(NamedTuple):
    model: Model | None
    #: None selects the preset that fits best.
    notation: Notation | None = None
    #: What `model` was loaded from, if known, and the loss that replaced its own.
    source: str | Path | None = None
    loss: str | None = None

    def apply_directive(
        self, changes: Mapping[str, str], directory: Path | None, loaders: Loaders
    ) -> Settings:
        """Another network has its own activation and loss, and keeps the notation."""
        model, notation, source, loss = self
        if name := changes.get("network"):
            is_inline = is_shorthand(name) or loaders.is_equations(name)
            source, loss = name if is_inline else _resolve_file(directory, name), None
        if "network" in changes or "activation" in changes:
            if source is None:
                raise ChalknetError(
                    "an activation needs its network. Write, say: network 3-4-2 --activation tanh"
                )
            model, _ = loaders.load_model(source, changes.get("activation"), None)
        loss = changes.get("loss", loss)
        if loss and changes.keys() != {"notation"}:
            if model is None:
                raise ChalknetError("a loss needs its network. Add --network, or name one first.")
            overrides: dict[str, Any] = apply_overrides({"loss": loss})
            model = attrs.evolve(model, **overrides)
        if name := changes.get("notation"):
            is_file = Path(name).suffix.lower() in _TABLE_SUFFIXES
            notation = loaders.load_notation(_resolve_file(directory, name) if is_file else name)
        return Settings(model, notation, source, loss)


def _resolve_file(directory: Path | None, name: str) -> Path:
    with error_context(quote_value(name)):
        return resolve_inside(directory, name)
