"""Ties are resolved by tensor id, so a graph may have several inputs and outputs."""

import numpy as np
import pytest

from chalknet import Activation, Add, Dense, Network
from chalknet.model.data.values import ExactArray
from chalknet.runtime.execution.batch import Batch
from chalknet.runtime.execution.executor import Executor
from chalknet.runtime.ties.precision_fallback import GuardedEvaluator
from chalknet.runtime.ties.tie_resolution import TieResolver


def create_model(activation):
    """The outputs are g(0.1 left₁ + 0.2 left₂ − 0.3 right), and the last term of that sum."""
    layers = [
        Dense(1, "identity", [[0.1, 0.2]], [0], name="first", inputs="left"),
        Dense(1, "identity", [[-0.3]], [0], name="second", inputs="right"),
        Add(inputs=["first", "second"]),
        Activation(activation, name="head"),
    ]
    return Network({"left": 2, "right": 1}, layers, output_layers=["head", "second"]).model


LEFT, RIGHT = create_model("relu").input_tensors


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("repeat_count", [1, 50])
def test_a_discontinuity_is_decided_exactly(dtype, repeat_count):
    model = create_model("sign")
    left = np.tile(np.array([[1, 1], [1, 1], [1, 1], [np.nan, 1]], dtype), (repeat_count, 1))
    right = np.tile(np.array([[1], [2], [0], [1]], dtype), (repeat_count, 1))
    sign_id, term_id = (tensor.id for tensor in model.program.outputs)
    results = GuardedEvaluator(model)(Batch({LEFT.id: left, RIGHT.id: right}), [sign_id, term_id])
    np.testing.assert_array_equal(results[sign_id].ravel(), [0, -1, 1, np.nan] * repeat_count)
    np.testing.assert_allclose(results[term_id], -0.3 * right, 1e-6)


def test_a_breakpoint_is_resolved_with_the_fractions_of_each_input():
    model = create_model("relu")
    resolver = TieResolver(model, Executor(model.equations, model.require_values()))
    # The first two rows have the same floats.
    right = ExactArray.from_data([[1], ["0.99999999999999999999"], [0], ["1/3"]])
    left = ExactArray.from_data([[1, 1], [1, 1], [1, 1], ["1/3", "1/3"]])
    output = resolver(Batch({RIGHT.id: right, LEFT.id: left}))[model.program.outputs[0].id]
    np.testing.assert_allclose(output.ravel(), [0, 3e-21, 0.3, 0], 1e-15)
