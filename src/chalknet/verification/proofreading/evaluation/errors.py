"""The ways in which the evaluation of a formula ends without a value."""

from __future__ import annotations

from collections.abc import Sequence

from chalknet.errors import ChalknetError


class EvaluationError(ChalknetError):
    """The message is a clause that a verdict can quote."""


class ShapeError(EvaluationError):
    """The operands' shapes conflict, so the formula is wrong in this reading."""


class UnsupportedError(EvaluationError):
    """The formula has an unknown symbol or construct, so it may be right or wrong."""


class InapplicableReadingError(UnsupportedError):
    """This reading is not what the author meant, as when a subscript is out of range."""


class MissingLayerError(InapplicableReadingError):
    """A symbol refers to a layer that the network does not have."""


class UnboundIndexError(UnsupportedError):
    """An index must be one integer, as a layer number must. Its binder loops over `values`."""

    def __init__(self, name: str, values: Sequence[int] = ()) -> None:
        super().__init__(f"the range of {name} is unknown")
        self.name = name
        self.values = values
