"""The options of `chalknet notes`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from pathlib import Path
from typing import Any

from chalknet import limits
from chalknet.errors import ChalknetError, build_unknown_name_error, quote_value
from chalknet.lessons.document.page_geometry import PAGE_GEOMETRIES
from chalknet.model.data.values import ExactNumber, parse_optional_positive
from chalknet.typesetting.notations.notation import NOTATION_PRESETS, Notation, parse_notation

#: The options that `Network` applies to itself first.
NETWORK_OPTION_NAMES = (
    "input",
    "target",
    "data",
    "seed",
    "loss",
    "learning_rate",
    "weight_decay",
    "freeze",
    "fold",
)


@dataclass(frozen=True)
class NotesOptions:
    """The fields have these types after parsing: `from_mapping` also accepts their text forms."""

    notation: Notation = NOTATION_PRESETS["ng"]
    layout: str = "article"
    #: The minimum number of decimals in worked numbers.
    digits: int = 3
    exact: bool = False
    full: bool = False
    backward: bool = False
    #: Names of sections or of groups. If empty, all sections that apply are written.
    sections: Sequence[str] = ()
    colour: bool = True
    #: A second notation, to translate into.
    compare: Notation | None = None
    #: Whether the diagram shows "symbols" or "values".
    diagram: str = "symbols"
    bias_units: bool = False
    #: The neuron whose inputs the diagram highlights: (layer, unit).
    highlight: Sequence[int] = ()
    #: The weight that the chain rule is shown for: (layer, unit, source).
    weight: Sequence[int] = ()
    #: The maximum error of the appendix's formula. None means 1e-4 of the outputs' range.
    tolerance: ExactNumber | None = None
    #: Whether an HTML page is only the notes, with no script.
    plain: bool = False
    templates: Path | None = None
    font: str = ""
    #: What LaTeX labels start with.
    prefix: str = "chalknet"

    @staticmethod
    def from_mapping(settings: Mapping[str, Any]) -> NotesOptions:
        option_names = [field.name for field in fields(NotesOptions)]
        for key in settings.keys() - option_names:
            raise build_unknown_name_error("option", key, [*option_names, *NETWORK_OPTION_NAMES])
        return NotesOptions(**settings)

    def __post_init__(self) -> None:
        sections = self.sections.split(",") if isinstance(self.sections, str) else self.sections
        self._set_fields(
            notation=parse_notation(self.notation),
            compare=self.compare and parse_notation(self.compare),
            sections=tuple(name.strip().lower() for name in sections),
            highlight=_parse_indices(self.highlight, "highlight", "layer,unit", "1,2"),
            weight=_parse_indices(self.weight, "weight", "layer,unit,source", "1,2,1"),
            tolerance=parse_optional_positive(self.tolerance, "tolerance"),
            templates=self.templates and Path(self.templates),
        )
        for name, choices in (("layout", PAGE_GEOMETRIES), ("diagram", ("symbols", "values"))):
            if getattr(self, name) not in choices:
                raise build_unknown_name_error(name, getattr(self, name), choices)
        if not isinstance(self.digits, Integral) or self.digits < 0:
            raise ChalknetError(
                f"digits is {quote_value(self.digits)}. Give a whole number from 0."
            )
        limits.DIGITS.enforce(self.digits)
        self._set_fields(digits=int(self.digits))
        if self.templates and not self.templates.is_dir():
            raise ChalknetError(
                f"{self.templates}: the templates directory doesn't exist. Check the path."
            )
        for name, pattern in (("font", r"[\w .-]{0,80}"), ("prefix", r"(?a:[\w:.-]{1,40})")):
            if not re.fullmatch(pattern, getattr(self, name)):
                value = quote_value(getattr(self, name))
                raise ChalknetError(f"the {name} is {value}. Use letters, digits and hyphens.")

    def _set_fields(self, **values: object) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)


def _parse_indices(value: object, name: str, pattern: str, example: str) -> tuple[int, ...]:
    """Parse "1,2" or (1, 2): as many positive integers as `pattern` has names, or none."""
    parts = value.split(",") if isinstance(value, str) else value
    if isinstance(parts, Sequence) and len(parts) in (0, len(pattern.split(","))):
        texts = [str(part).strip() for part in parts]
        if all(re.fullmatch(r"[1-9][0-9]{0,9}", text) for text in texts):
            return tuple(map(int, texts))
    raise ChalknetError(f"{name} is {quote_value(value)}. Give {pattern}, such as {example}.")
