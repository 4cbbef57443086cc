"""Conversion of a column of class names or class numbers to target vectors."""

from __future__ import annotations

from functools import cache

import numpy as np

from chalknet.errors import build_unknown_name_error
from chalknet.io.tables.columns import normalize_name
from chalknet.io.tables.number_parsing import NumberParser, parse_cells, parse_number_candidates
from chalknet.io.tables.row_sources import Column
from chalknet.ir.tensors import Tensor
from chalknet.model.data.examples import parse_target
from chalknet.model.data.values import Floats
from chalknet.model.model import Model


def encode_class_labels(
    cells: Column, model: Model, target: Tensor, parser: NumberParser
) -> Floats:
    """Return one target vector per cell. Each distinct label is parsed once."""

    @cache
    def encode_label(label: str) -> Floats:
        y = _resolve_label(label, model.classes, parser)
        return parse_target(y, target.shape[-1:], model.get_target_classes(target)).floats

    return np.array(parse_cells(cells, encode_label))


def _resolve_label(label: str, classes: tuple[str, ...], parser: NumberParser) -> str | float:
    """Return the name of the class that `label` denotes, or else its number."""
    if label.strip() in classes:
        return label
    matches = [name for name in classes if normalize_name(name) == normalize_name(label)]
    if len(matches) == 1:
        return matches[0]
    if classes and label.strip() and not parse_number_candidates(label):
        raise build_unknown_name_error("class", label, classes)
    value = parser.parse_cell(label)
    names_by_value = {
        candidates["."]: name
        for name in classes
        if "%" not in name and "." in (candidates := parse_number_candidates(name))
    }
    # If the classes are named 1, 2 and 3, the label 0 is an error, and not an index.
    if names_by_value and value not in names_by_value:
        raise build_unknown_name_error("class", label, classes)
    return names_by_value.get(value, value)
