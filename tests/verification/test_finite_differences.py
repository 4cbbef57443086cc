"""Finite differences along one direction, which very deep networks get."""

import pytest

import chalknet
from chalknet.ir.roles import Role
from chalknet.passes.differentiation.training import TrainingEquations
from chalknet.verification import finite_differences
from chalknet.verification.model_check import verify_model


@pytest.fixture(autouse=True)
def force_joint_comparison(monkeypatch):
    monkeypatch.setattr(finite_differences, "SEPARATE_BUDGET", 0)


def compare_gradients(model):
    comparisons = verify_model(model, backward=True).comparisons
    return next(c for c in comparisons if c.subject == "backward: per-neuron gradients")


def test_correct_gradients_pass_along_a_random_direction():
    comparison = compare_gradients(chalknet.load("2-2-1").model)
    assert comparison.failure is None
    assert "along a random direction" in comparison.scope


def test_a_wrong_gradient_is_found_and_named():
    model = chalknet.load("2-2-1").model
    training = TrainingEquations.for_model(model)
    training.backward = tuple(
        e._replace(value=2 * e.value) if e.tensor.root.role is Role.BIAS else e
        for e in training.backward
    )
    assert "but the finite difference in b" in compare_gradients(model).failure
