"""Inference on `numpy.ma` arrays."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from chalknet.model.data.named_values import NamedValues, list_values, map_values, pack_results
from chalknet.model.data.values import is_masked_array
from chalknet.model.model import Model
from chalknet.runtime.execution.backends import Array
from chalknet.runtime.execution.executor import to_float_array
from chalknet.runtime.execution.inputs import count_rows


def predict_masked(predict: Callable[..., Array], data: NamedValues[Array], model: Model) -> Array:
    """Mask all outputs of each example that has a masked entry. It is never evaluated."""
    arrays = map_values(lambda x: x if is_masked_array(x) else to_float_array(x), data)
    is_batched = count_rows(arrays, model) is not None
    given: list[Array] = list_values(arrays)
    inputs: list[Array] = [np.ma.asarray(x if is_batched else x[None]) for x in given]
    masks = [np.ma.getmaskarray(x).any(axis=tuple(range(1, x.ndim))) for x in inputs]
    is_masked = np.any(masks, axis=0)
    unmasked = [to_float_array(x.data[~is_masked]) for x in inputs]
    dtype = np.result_type(*unmasked)
    outputs = [np.full((len(is_masked), *t.shape), np.nan, dtype) for t in model.output_tensors]
    if not is_masked.all():
        results = predict(*unmasked)
        for output, result in zip(outputs, results if outputs[1:] else [results], strict=True):
            output[~is_masked] = result
    masked_outputs = [np.ma.array(output, mask=False) for output in outputs]
    for masked in masked_outputs:
        masked[is_masked] = np.ma.masked
    return pack_results([masked if is_batched else masked[0] for masked in masked_outputs])
