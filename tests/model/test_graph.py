"""A graph with several inputs and outputs, branches and tied parameters agrees with PyTorch."""

import numpy as np
import pytest
import torch
from attrs import frozen

from chalknet import ChalknetError, Dense, Network, Residual
from chalknet.ir.axes import Axis
from chalknet.ir.equations import Equation
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Tensor, TensorKind
from chalknet.model.graph import Graph
from chalknet.model.layers.base import Layer
from chalknet.model.node import create_node
from chalknet.model.training.initializers import sample_missing_parameters
from chalknet.model.training.losses import LOSS
from chalknet.passes.differentiation.autodiff import derive_gradients
from chalknet.runtime.execution.executor import Executor

LEFT = Tensor.from_role(Role.INPUT, 0, [Axis("left_size", 3)])
RIGHT = Tensor.from_name("right", None, [Axis("right_size", 3)], TensorKind.INPUT)


@frozen
class ProductAndDifference(Layer):
    type = "product_and_difference"
    output_count = 2

    def build_equations(self, inputs, scope):
        first, second = inputs
        (i,) = first.get_generic_entry().subscripts
        return (
            Equation(scope.create_tensor("product", first.axes)[i], first[i] * second[i]),
            Equation(scope.create_tensor("difference", first.axes)[i], first[i] - second[i]),
        )


def build_siamese_graph():
    """Two encoders share their weights, and the first one's output branches."""
    left = create_node(1, Dense(2, "tanh"), [LEFT])
    right = create_node(2, Dense(2, "sigmoid"), [RIGHT], {"weights": left.parameters[0]})
    mixed = create_node(3, ProductAndDifference(), [left.output, right.output])
    product, difference = mixed.outputs
    joined = create_node(4, Residual(), [product, left.output])
    head = create_node(5, Dense(4, "identity"), [difference])
    return Graph((LEFT, RIGHT), (left, right, mixed, joined, head), (joined.output, head.output))


def evaluate_siamese_in_torch(values):
    left = torch.tanh(values[LEFT.id] @ values["w1"].T + values["b1"])
    right = torch.sigmoid(values[RIGHT.id] @ values["w1"].T + values["b2"])
    return left * right + left, (left - right) @ values["w5"].T + values["b5"]


@pytest.mark.parametrize("batch_shape", [(), (5,)])
def test_values_and_gradients_agree_with_pytorch(batch_shape):
    graph = build_siamese_graph()
    program = graph.program
    assert [parameter.id for parameter in program.parameters] == ["w1", "b1", "b2", "w5", "b5"]
    parameter_values = sample_missing_parameters(graph, seed=0)
    generator = np.random.default_rng(0)
    inputs = {x.id: generator.normal(size=(*batch_shape, 3)) for x in program.inputs}

    arrays = inputs | {name: values.floats for name, values in parameter_values.items()}
    leaves = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    outputs = evaluate_siamese_in_torch(leaves)
    sum((output**2).sum(-1) for output in outputs).mean().backward()
    expected = {t.id: output.detach() for t, output in zip(program.outputs, outputs, strict=True)}
    for parameter in program.parameters:
        expected[parameter.derive_tensor(Role.GRADIENT).id] = leaves[parameter.id].grad

    entries = [output.get_generic_entry() for output in program.outputs]
    loss = Equation(LOSS[()], sum(IndexSum(entry**2, *entry.subscripts) for entry in entries))
    forward = (*program.equations, loss)
    executor = Executor(forward + derive_gradients(forward, program.parameters), parameter_values)
    actual = executor(inputs, list(expected), batch=bool(batch_shape))
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, 1e-12, 1e-14, err_msg=name)


def test_residual_connection_is_a_node_with_two_inputs():
    first, second, residual = Network(2, [Dense(3), Dense(3), Residual()]).model.nodes
    assert residual.inputs == (second.output, first.output)


def test_tied_parameter_has_one_value():
    first = create_node(1, Dense(1, weights=[[1, 2, 3]]), [LEFT])

    def get_values(weights):
        shared = {"weights": first.parameters[0]}
        second = create_node(2, Dense(1, weights=weights), [RIGHT], shared)
        return Graph((LEFT, RIGHT), (first, second), (second.output,)).parameter_values

    assert {name: a.floats.tolist() for name, a in get_values(None).items()} == {"w1": [[1, 2, 3]]}
    with pytest.raises(ChalknetError, match="layer 2: weights is tied to W1"):
        get_values([[4, 5, 6]])


@pytest.mark.parametrize(
    ("slot", "message"),
    [("weights", "shape 4 × 3, but W1 has 2 × 3"), ("weigths", "Did you mean 'weights'")],
)
def test_invalid_binding_is_rejected(slot, message):
    weights = create_node(1, Dense(2), [LEFT]).parameters[0]
    with pytest.raises(ChalknetError, match=f"layer 2: .*{message}"):
        create_node(2, Dense(4), [RIGHT], {slot: weights})


def test_nodes_must_be_in_evaluation_order():
    first = create_node(1, Dense(2), [LEFT])
    second = create_node(2, Dense(2), [first.output])
    with pytest.raises(ChalknetError, match=r"layer 2: .*before it is computed"):
        _ = Graph((LEFT,), (second, first), (second.output,)).program
