"""The executor on equations that belong to no model."""

import numpy as np
import pytest

from chalknet.ir.axes import Axis, Index
from chalknet.ir.equations import Equation
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Tensor, TensorKind
from chalknet.model.data.values import ExactArray
from chalknet.runtime.execution.executor import Executor


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_several_inputs_and_outputs_are_passed_by_id(dtype):
    i = Index("i", Axis("n", 3))
    left, right = (Tensor(name, (i.axis,), TensorKind.INPUT) for name in ("left", "right"))
    gain = Tensor("gain", (i.axis,), TensorKind.PARAMETER)
    mixed = Tensor("mixed", (i.axis,), TensorKind.INTERMEDIATE)
    score = Tensor("score", (), TensorKind.INTERMEDIATE)
    equations = (
        Equation(mixed[i], gain[i] * left[i] + right[i]),
        Equation(score[()], IndexSum(left[i] * right[i], i)),
    )
    executor = Executor(equations, {"gain": ExactArray.from_data([1, 2, 3])})
    batch = {
        "right": np.array([[1, 0, 2], [0, 1, 1]], dtype),
        "left": np.array([[1, 2, 3], [4, 5, 6]], dtype),
    }
    results = executor(batch, ["mixed", "score"])
    assert results["mixed"].tolist() == [[2, 4, 11], [4, 11, 19]]
    assert results["score"].tolist() == [7, 11]
    assert results["mixed"].dtype == dtype
    example = {key: array[0] for key, array in batch.items()}
    assert executor(example, ["score"], batch=False)["score"] == 7
