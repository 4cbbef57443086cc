"""The source of an imported model, with which the check compares it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class ImportSource(NamedTuple):
    #: For the report: "the torch module", "ONNX Runtime".
    name: str
    #: Maps a float64 batch of the model's inputs to the source's outputs, one flat row each.
    #: None where the source is only weights, or its runtime is not installed.
    predict: Callable[[Any], Any] | None
    #: The precision that `predict` computes in: "float32" or "float64".
    dtype: str
    #: One example's shape in the source, which may reshape it before its first layer.
    shape: tuple[int, ...] = ()
