"""Exact numbers and arrays, parsed from what users type."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from numbers import Integral, Rational, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from chalknet.errors import ChalknetError, error_context, format_count, quote_value
from chalknet.parsing.numbers import parse_rational, require_float_range

Floats = NDArray[np.float64]
#: A float stands for its shortest decimal. Any other rational is a `Fraction`.
ExactNumber: TypeAlias = float | Fraction
#: A zero-based index into an array.
Offsets: TypeAlias = tuple[int, ...]

_MAX_RANK = 6


@lru_cache(maxsize=1 << 14, typed=True)
def to_shortest_fraction(value: float) -> Fraction:
    """Return the shortest decimal that rounds to `value`: 0.1 gives 1/10."""
    return Fraction(Decimal(str(value)))


def to_fraction(value: ExactNumber) -> Fraction:
    return value if isinstance(value, Fraction) else to_shortest_fraction(value)


def parse_number(value: object) -> ExactNumber:
    """Return a float if its shortest decimal equals `value`, and otherwise a fraction."""
    if isinstance(value, str | Decimal):
        exact = parse_rational(str(value))
        is_float = "/" not in str(value) and to_shortest_fraction(float(exact)) == exact
        return float(exact) if is_float else exact
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ChalknetError(
            f'{quote_value(value)} is not a number. Write one such as 0.25 or "1/4".'
        )
    if isinstance(value, Integral) and abs(int(value)) < 2**53:
        return float(value)
    if isinstance(value, Rational):
        return require_float_range(Fraction(int(value.numerator), int(value.denominator)))
    number = float(str(value)) if isinstance(value, np.floating) else float(value)
    if not math.isfinite(number):
        raise ChalknetError(f"{number} is not a finite number. Replace it with a finite value.")
    return number


def parse_positive(value: object, name: str, allow_zero: bool = False) -> ExactNumber:
    """Parse the value of the setting `name`."""
    with error_context(name):
        number = parse_number(value)
        if number < 0 or (number == 0 and not allow_zero):
            raise ChalknetError(f"{value} is not above 0. Give a positive number.")
    return number


def parse_optional_positive(value: object, name: str = "the number") -> ExactNumber | None:
    return None if value is None else parse_positive(value, name)


def is_masked_array(data: object) -> bool:
    # Naming `np.ma.MaskedArray` would import `numpy.ma`, which slows the cold start.
    return isinstance(data, np.ndarray) and hasattr(data, "filled")


def reject_masked(data: Any) -> None:
    """Raise if `data` has masked entries, whose hidden values `np.asarray` would expose."""
    if is_masked_array(data) and np.ma.is_masked(data):
        raise ChalknetError(
            "a masked array has masked entries, which only net(X) accepts. "
            "Drop those rows, or replace the entries with the array's filled(value)."
        )
    if isinstance(data, list | tuple) and data and not isinstance(data[0], float | int | str):
        for item in data:
            reject_masked(item)


@dataclass(frozen=True, eq=False)
class ExactArray:
    """A read-only array of rationals. Each is its float's shortest decimal, or in `fractions`."""

    floats: Floats
    fractions: Mapping[Offsets, Fraction] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Arithmetic on an array of rank 0 returns a NumPy scalar.
        object.__setattr__(self, "floats", np.asarray(self.floats))
        self.floats.flags.writeable = False

    @staticmethod
    def from_data(data: Any) -> ExactArray:
        """Parse a number, nested lists, or an array of any library that has `tolist`."""
        if isinstance(data, ExactArray):
            return data
        reject_masked(data)
        dtype = getattr(data, "dtype", None)
        if hasattr(data, "tolist") and dtype != np.float64:
            # The detour through text gives each float32 its own shortest decimal.
            data = data.astype(str).astype(np.float64) if dtype == np.float32 else data.tolist()
        if isinstance(data, np.ndarray) and np.isfinite(data).all():
            return ExactArray(np.array(data, order="C"))
        fractions: dict[Offsets, Fraction] = {}
        nested_floats = _parse_nested_lists(data, (), fractions)
        return ExactArray(np.array(nested_floats, dtype=np.float64), fractions)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.floats.shape

    def __getitem__(self, offsets: Offsets) -> Fraction:
        return self.fractions.get(offsets) or to_shortest_fraction(self.floats.item(offsets))

    def to_fractions(self) -> NDArray[Any]:
        """Return an object array of `Fraction`."""
        entries = [self[offsets] for offsets in np.ndindex(self.shape)]
        return np.array(entries, dtype=object).reshape(self.shape)

    def reshape(self, shape: tuple[int, ...]) -> ExactArray:
        floats = self.floats.reshape(shape)
        fractions = {}
        for offsets, value in self.fractions.items():
            flat_index = np.ravel_multi_index(offsets, self.shape) if offsets else 0
            fractions[tuple(map(int, np.unravel_index(flat_index, floats.shape)))] = value
        return ExactArray(floats, fractions)

    @staticmethod
    def stack_rows(rows: Sequence[ExactArray]) -> ExactArray:
        fractions = {
            (row_index, *offsets): value
            for row_index, row in enumerate(rows)
            for offsets, value in row.fractions.items()
        }
        return ExactArray(np.array([row.floats for row in rows]), fractions)

    def split_rows(self) -> list[ExactArray]:
        fractions_by_row: dict[int, dict[Offsets, Fraction]] = {}
        for offsets, value in self.fractions.items():
            fractions_by_row.setdefault(offsets[0], {})[offsets[1:]] = value
        return [
            ExactArray(np.asarray(row), fractions_by_row.get(row_index, {}))
            for row_index, row in enumerate(self.floats)
        ]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ExactArray)
            and np.array_equal(self.floats, other.floats)
            and all(self[key] == other[key] for key in (*self.fractions, *other.fractions))
        )

    def __hash__(self) -> int:
        return hash(self.shape)


def parse_array(data: object, name: str = "the array") -> ExactArray:
    """Parse the field `name`, which errors mention."""
    with error_context(name):
        return ExactArray.from_data(data)


def _parse_nested_lists(data: Any, offsets: Offsets, fractions: dict[Offsets, Fraction]) -> object:
    """Return `data` as nested floats, and add the entries that need one to `fractions`."""
    if not _is_sequence(data):
        try:
            value = parse_number(data)
        except ChalknetError as error:
            raise ChalknetError(f"{_describe_offsets(offsets)}: {error}") from None
        if isinstance(value, Fraction):
            fractions[offsets] = value
        return float(value)
    if len(offsets) >= _MAX_RANK:
        raise ChalknetError("the lists are nested too deeply. Give one row of numbers per unit.")
    if all(type(item) is float for item in data) and math.isfinite(sum(data)):
        return data
    rows = [
        _parse_nested_lists(item, (*offsets, index), fractions) for index, item in enumerate(data)
    ]
    first_shape = _infer_shape(rows[0])
    for row_number, shape in enumerate(map(_infer_shape, rows), 1):
        if shape != first_shape:
            raise ChalknetError(
                f"row {row_number} has {describe_shape(shape)}, but row 1 has "
                f"{describe_shape(first_shape)}. Give every row the same length."
            )
    return rows


def _is_sequence(data: object) -> bool:
    return isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.ndim > 0)


def _infer_shape(data: Any) -> tuple[int, ...]:
    if not _is_sequence(data):
        return ()
    return (len(data), *_infer_shape(data[0])) if len(data) else (0,)


def _describe_offsets(offsets: Offsets) -> str:
    if not offsets:
        return "the value"
    rows = "".join(f"row {offset + 1}, " for offset in offsets[:-1])
    return f"{rows}entry {offsets[-1] + 1}"


def describe_shape(shape: Sequence[object]) -> str:
    """Return a shape in words: '3 numbers', '2 rows of 3'."""
    if len(shape) == 2:
        return f"{format_count(shape[0], 'row')} of {shape[1]}"
    if len(shape) > 2:
        return "an array of shape " + " × ".join(map(str, shape))
    return format_count(shape[0], "number") if shape else "a single number"
