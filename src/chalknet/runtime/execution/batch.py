"""The inputs and targets of several examples, by tensor id."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from chalknet.model.data.values import ExactArray
from chalknet.runtime.execution.backends import Array, get_array_backend


class Batch:
    """Every array has one row per example. The inputs' floats have one dtype and one back end."""

    def __init__(
        self,
        inputs: Mapping[str, ExactArray | Array],
        targets: Mapping[str, ExactArray] | None = None,
    ) -> None:
        self.inputs = inputs
        self.targets = targets or {}
        self.floats = {key: get_floats(data) for key, data in inputs.items()}
        first = next(iter(self.floats.values()))
        self.row_count = len(first)
        self.dtype = first.dtype
        self.backend = get_array_backend(first)
        #: The targets in the dtype and back end of the inputs.
        self.target_floats: dict[str, Array] = {}
        for key, y in self.targets.items():
            self.target_floats[key] = self.backend.module.asarray(y.floats, self.dtype)

    def to_exact_inputs(self) -> dict[str, ExactArray]:
        to_host = self.backend.to_host
        return {key: ExactArray.from_data(to_host(data)) for key, data in self.inputs.items()}

    def is_finite(self) -> bool:
        return all(self.backend.module.isfinite(x).all() for x in self.floats.values())

    def widen_to_float64(self) -> Batch:
        """Return a float32 batch in float64, with decimals of up to six digits restored.

        Ties are resolved in float64, since float32's error bounds would include ordinary values.
        """
        xp = self.backend.module
        inputs = {}
        for key, x in self.floats.items():
            widened = x.astype(np.float64)
            with np.errstate(all="ignore"):
                scale = 10.0 ** (5 - xp.floor(xp.log10(abs(widened))))
                decimals = xp.rint(widened * scale) / scale
                inputs[key] = xp.where(decimals.astype(x.dtype) == x, decimals, widened)
        return Batch(inputs, self.targets)

    def select_distinct_rows(self, rows: Array) -> tuple[Batch, Array]:
        """Return the distinct examples among `rows`, on the host, and each row's index in those."""
        floats = self.floats | self.target_floats
        inputs = {key: self.backend.to_host(x[rows]) for key, x in floats.items()}
        columns = [x.reshape(len(rows), -1) for x in inputs.values()]
        matrix = np.ascontiguousarray(np.concatenate(columns, axis=1))
        keys = matrix.view(f"V{matrix[0].nbytes}").ravel().tolist()
        # Rows with equal floats may differ in their fractions.
        exact_rows = {}
        for input_id, data in {**self.inputs, **self.targets}.items():
            if isinstance(data, ExactArray) and data.fractions:
                examples = data.split_rows()
                exact_rows[input_id] = [examples[row] for row in rows]
                pairs = zip(keys, exact_rows[input_id], strict=True)
                keys = [(key, *example.fractions.items()) for key, example in pairs]
        indices = {key: index for index, key in enumerate(dict.fromkeys(keys))}
        inverse = np.fromiter(map(indices.__getitem__, keys), np.intp, len(keys))
        representatives = np.empty(len(indices), np.intp)
        representatives[inverse] = np.arange(len(keys))
        distinct = {input_id: x[representatives] for input_id, x in inputs.items()}
        for input_id, examples in exact_rows.items():
            distinct[input_id] = ExactArray.stack_rows([examples[n] for n in representatives])
        targets = {key: ExactArray.from_data(distinct.pop(key)) for key in self.targets}
        return Batch(distinct, targets), inverse


def get_floats(data: ExactArray | Array) -> Array:
    return data.floats if isinstance(data, ExactArray) else data
