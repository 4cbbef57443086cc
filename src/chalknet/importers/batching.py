"""Evaluation of a source model that accepts only one batch size."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from chalknet.model.data.values import Floats


def run_in_batches(
    predict: Callable[[Floats], ArrayLike], inputs: Floats, batch_size: int | None
) -> Floats:
    """Return one flat row of outputs per example. A `batch_size` of None allows any size."""
    rows = np.asarray(inputs, np.float64).reshape(len(inputs), -1)
    batch_size = batch_size or len(rows)
    batch_count = -(-len(rows) // batch_size)
    # np.resize pads the last batch by repeating the first rows.
    batches = np.resize(rows, (batch_count, batch_size, rows.shape[1]))
    outputs = np.array([predict(batch) for batch in batches], np.float64)
    return outputs.reshape(batch_count * batch_size, -1)[: len(rows)]
