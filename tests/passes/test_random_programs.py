"""Every compiled form of a random program against its evaluation in PyTorch."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import random_programs

from chalknet.codegen.expression_printer import get_default_identifier
from chalknet.codegen.listing import Listing
from chalknet.interpreter.arbitrary_precision import ValueTable, unroll_in_evaluation_order
from chalknet.ir.layout import Layout
from chalknet.ir.roles import Role
from chalknet.model.data.values import ExactArray
from chalknet.passes.batch import is_batch_invariant
from chalknet.passes.differentiation.autodiff import derive_gradients
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.runtime.execution.executor import Executor

SEEDED = settings(
    max_examples=5,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
LAYOUTS = [Layout(), Layout(weights="columns", vectors="rows", examples="rows")]


def evaluate_expected(definitions, tensors, values):
    """Return PyTorch's values and gradients, keyed by the IR's tensors."""
    results, derivatives = random_programs.evaluate_in_torch(definitions, values)
    expected = {tensors[name]: results[name] for name, _, _ in definitions}
    # SymPy cancels c[i] − c[i], which leaves no gradient equation for c.
    read = {
        tensor
        for equation in random_programs.build_equations(definitions)[0]
        for tensor in equation.operands
    }
    for name, derivative in derivatives.items():
        if tensors[name] in read:
            expected[tensors[name].derive_tensor(Role.GRADIENT)] = derivative
    return expected


def assert_all_close(actual, expected):
    for tensor, array in expected.items():
        assert np.shape(actual[tensor.id]) == array.shape, tensor.id
        np.testing.assert_allclose(actual[tensor.id], array, 1e-9, 1e-11, err_msg=tensor.id)


def assert_routes_agree_with_pytorch(definitions, layout):
    forward, tensors = random_programs.build_equations(definitions)
    values = random_programs.generate_values(seed=0)
    equations = forward + derive_gradients(forward, [tensors[name] for name in values])
    expected = evaluate_expected(definitions, tensors, values)
    names = [tensor.id for tensor in expected]
    arrays = {name: ExactArray(array) for name, array in values.items()}
    runner, forms = Executor(equations, arrays), Forms(equations, layout)

    table = ValueTable(arrays).evaluate_equations(unroll_in_evaluation_order(equations))
    interpreted = {
        t.id: np.array(table.list_tensor_values(t), float).reshape(t.shape) for t in expected
    }
    assert_all_close(interpreted, expected)
    assert_all_close(runner({"x": values["x"]}, names, batch=False), expected)
    for style in ("loops", "vector"):
        listing = Listing(forms, style, get_default_identifier)
        assert_all_close(listing.execute_source(values, random_programs.AXIS_SIZES), expected)

    inputs = [random_programs.generate_values(seed)["x"] for seed in range(4)]
    examples = [evaluate_expected(definitions, tensors, values | {"x": x}) for x in inputs]
    stacked = {tensor: np.array([example[tensor] for example in examples]) for tensor in expected}
    expected = {
        t: array.mean(0) if is_batch_invariant(t) else array for t, array in stacked.items()
    }
    batch = {"x": np.array(inputs)}
    assert_all_close(runner(batch, names), expected)
    listing = Listing(forms, "batch", get_default_identifier)
    assert_all_close(
        listing.execute_source(values | batch, random_programs.AXIS_SIZES | {"m": 4}), expected
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("operations", "subscript_kinds"),
    [
        (["add", "multiply", "tanh", "sum", "sum"], ["index"]),
        (["subtract", "square", "sigmoid", "sum", "max", "softmax"], ["index"]),
        (["add", "multiply", "sum", "max"], ["index", "constant", "repeated", "shifted"]),
    ],
)
@SEEDED
@given(data=st.data())
def test_values_and_gradients_agree_with_pytorch(operations, subscript_kinds, layout, data):
    definitions = data.draw(random_programs.generate_programs(operations, subscript_kinds))
    assert_routes_agree_with_pytorch(definitions, layout)
