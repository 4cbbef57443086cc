"""Compares each way of running a network of one input and one output with expected results."""

from typing import NamedTuple

import numpy as np
import torch
from support.generated_code import load_module


class Case(NamedTuple):
    net: object
    x: np.ndarray
    y: np.ndarray
    output: np.ndarray
    loss: float
    #: By label.
    gradients: dict
    jacobian: np.ndarray


def create_case(net, x, y, values, evaluate_example):
    """`evaluate_example` takes the parameters by name, x and y, and gives the output and loss."""
    parameters = {name: torch.tensor(value, requires_grad=True) for name, value in values.items()}
    rows = [torch.tensor(row, requires_grad=True) for row in x]
    pairs = zip(rows, torch.tensor(y), strict=True)
    outputs, losses = zip(*(evaluate_example(parameters, *pair) for pair in pairs), strict=True)
    loss = torch.stack(losses).mean()
    gradients = differentiate(loss, list(parameters.values()))
    jacobian = [
        [differentiate(entry, [row])[0] for entry in output.flatten()]
        for row, output in zip(rows, outputs, strict=True)
    ]
    output = torch.stack(outputs).detach().numpy()
    by_label = {f"{name}1": gradient for name, gradient in zip(values, gradients, strict=True)}
    jacobian = np.reshape(jacobian, output.shape + x.shape[1:])
    return Case(net, x, y, output, loss.item(), by_label, jacobian)


def differentiate(scalar, variables):
    if not scalar.requires_grad:
        return [np.zeros(variable.shape) for variable in variables]
    gradients = torch.autograd.grad(scalar, variables, retain_graph=True, materialize_grads=True)
    return [gradient.numpy() for gradient in gradients]


def assert_close(actual, expected, tolerance=1e-9):
    actual = np.array(actual, float)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, equal_nan=False)


def assert_gradients(case, loss, gradients):
    assert_close(loss, case.loss)
    assert len(gradients) == len(case.gradients)
    for actual, expected in zip(gradients.values(), case.gradients.values(), strict=True):
        assert_close(actual, expected)


def compare_predictions(case):
    assert_close(case.net(case.x), case.output)
    assert_close(case.net(case.x[0]), case.output[0])
    assert_close(case.net.trace(case.x).output, case.output)
    single = case.net(case.x.astype(np.float32))
    assert single.dtype == np.float32
    assert_close(single, case.output, 1e-3)


def compare_gradients(case):
    assert_gradients(case, *case.net.gradients(case.x, case.y)[:2])


def compare_jacobian(case):
    assert_close(case.net.jacobian(case.x), case.jacobian)


def compare_training(case):
    """The second step runs the fused program, even in a network with breakpoints."""
    rate = float(case.net.model.learning_rate)
    once = case.net.train(case.x, case.y, steps=1).network
    before, after = (net.model.require_values() for net in (case.net, once))
    parameters = case.net.model.parameters
    steps = {t.id: (before[t.id].floats - after[t.id].floats) / rate for t in parameters}
    assert_gradients(case, case.loss, steps)
    twice = case.net.train(case.x, case.y, steps=2)
    assert_close(twice.losses[:2], [case.loss, once.gradients(case.x, case.y).loss])


def compare_exact(case):
    assert_close(case.net.trace(case.x[0], exact=True).output, case.output[0])
    assert_gradients(case, *case.net.gradients(case.x, case.y, exact=True)[:2])


def compare_module(case, style, notation="ng"):
    module = load_module(case.net, style, backward=True, notation=notation)
    assert_close(module["predict"](case.x), case.output)
    assert_gradients(case, *module["gradients"](case.x, case.y))
