"""The operations that a trace records for one example."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from numpy.typing import ArrayLike, NDArray

from chalknet.model.layers.base import Layer

Array = NDArray[Any]
DataKind = Literal["vector", "image", "sequence", "tokens"]
#: The stride, padding and dilation of a convolution or a pooling, by the layer's field names.
WindowSettings = dict[str, ArrayLike]


class ExampleSpec(NamedTuple):
    """The kind and shape of one example, in chalknet's layout."""

    kind: DataKind
    shape: tuple[int, ...]

    @property
    def element_count(self) -> int:
        return math.prod(self.shape)

    @property
    def feature_count(self) -> int:
        """The number of channels of an image, or else the length of the last axis."""
        return self.shape[0 if self.kind == "image" else -1]


@dataclass(frozen=True, eq=False)
class LinearStep:
    """W x, with a row or kernel of `weights` per unit. A bias is a following `AffineStep`."""

    weights: Array
    output_spec: ExampleSpec
    window_settings: WindowSettings = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class AffineStep:
    """x + c, x − c, x · c or x / c, where c is a scalar or has an entry per example element."""

    operator: str
    operand: Array


@dataclass(frozen=True, eq=False)
class ActivationStep:
    """An activation, which `is_fused` if it combines several branches of the trace."""

    formula: str
    is_fused: bool = False


@dataclass(frozen=True, eq=False)
class LayerStep:
    """A complete layer, into which nothing is folded."""

    layer: Layer
    output_spec: ExampleSpec


@dataclass(frozen=True, eq=False)
class PaddingStep:
    """Zero padding of each spatial axis, to be merged into the next convolution or pooling."""

    pad_widths: Array


class ResidualFork:
    """The start of a residual connection."""


@dataclass(frozen=True, eq=False)
class ResidualJoin:
    """The addition that ends a residual connection."""

    fork: ResidualFork


TraceStep = (
    LinearStep | AffineStep | ActivationStep | LayerStep | PaddingStep | ResidualFork | ResidualJoin
)
