"""Gradients and a training step equal scikit-learn's, or are refused by name."""

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Perceptron
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

import chalknet
from chalknet import ChalknetError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

INDICES = np.arange(40)
TARGETS = {
    "binary": INDICES % 2,
    "multiclass": INDICES % 3,
    "multilabel": np.c_[INDICES % 2, INDICES % 3 > 0],
    "one output": INDICES / 10,
    "two outputs": np.c_[INDICES / 10, INDICES % 3],
}
GRADIENT_DESCENT = {
    "hidden_layer_sizes": (4,),
    "activation": "tanh",
    "solver": "sgd",
    "momentum": 0,
    "alpha": 0,
    "learning_rate_init": 0.05,
    "max_iter": 2,
    "random_state": 0,
}


def build_regressor(**options):
    return MLPRegressor(**{**GRADIENT_DESCENT, **options})


@pytest.mark.parametrize("alpha", [0, 2])
@pytest.mark.parametrize("task", TARGETS)
def test_training_step_equals_partial_fit(task, alpha, rows):
    estimator_type = MLPRegressor if "output" in task else MLPClassifier
    estimator = estimator_type(**{**GRADIENT_DESCENT, "alpha": alpha}).fit(rows, TARGETS[task])
    net = chalknet.load(estimator)
    if alpha:
        with pytest.raises(ChalknetError, match=r"alpha=2.*weight_decay = alpha / n"):
            net.gradients(rows, TARGETS[task])
        net = net.replace(weight_decay=alpha / len(rows))
    parameters = net.train(rows, TARGETS[task], steps=1).network.parameters
    estimator.partial_fit(rows, TARGETS[task])
    for index in range(2):
        np.testing.assert_allclose(parameters[f"W{index + 1}"], estimator.coefs_[index].T, 1e-10)
        np.testing.assert_allclose(parameters[f"b{index + 1}"], estimator.intercepts_[index], 1e-10)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("inverse_strength", [np.inf, 0.05])
def test_gradient_vanishes_at_the_logistic_regression_optimum(task, inverse_strength, rows):
    estimator = LogisticRegression(C=inverse_strength, solver="newton-cg", tol=1e-12)
    net = chalknet.load(estimator.fit(rows, TARGETS[task]))
    if inverse_strength < np.inf:
        with pytest.raises(ChalknetError, match=r"C=0.05.*weight_decay = 1 / \(C \* n\)"):
            net.gradients(rows, TARGETS[task])
        net = net.replace(weight_decay=1 / (inverse_strength * len(rows)))
    trained = net.train(rows, TARGETS[task], steps=1, learning_rate=1).network
    np.testing.assert_allclose(trained.parameters["W1"], estimator.coef_, atol=1e-8)


UNSUPPORTED_OBJECTIVES = [
    (build_regressor(loss="poisson"), "loss='poisson'"),
    (Perceptron(), "loss='perceptron'"),
    (Perceptron(penalty="l1"), "penalty='l1'"),
    (LogisticRegression(C=np.inf, class_weight={0: 2, 1: 1, 2: 1}), "class_weight"),
    (LogisticRegression(l1_ratio=0.5, solver="saga"), "L1 penalty"),
    (LinearRegression(positive=True), "positive=True"),
    (TransformedTargetRegressor(transformer=StandardScaler()), "transformed targets"),
    (TransformedTargetRegressor(func=np.log1p, inverse_func=np.expm1), "transformed targets"),
]


@pytest.mark.parametrize(("estimator", "expected_message"), UNSUPPORTED_OBJECTIVES)
def test_unsupported_objective_is_refused(estimator, expected_message, rows):
    net = chalknet.load(estimator.fit(rows, INDICES % 3))
    with pytest.raises(ChalknetError, match=expected_message):
        net.gradients(rows, net(rows))


@pytest.mark.parametrize(
    ("estimator", "expected_message"),
    [
        (build_regressor(solver="adam"), "solver='adam'"),
        (build_regressor(momentum=0.9), "momentum=0.9"),
        (build_regressor(learning_rate="invscaling"), "invscaling"),
        (TransformedTargetRegressor(), "least-squares solver"),
    ],
)
def test_other_solvers_need_an_explicit_learning_rate(estimator, expected_message, rows):
    y = TARGETS["one output"]
    net = chalknet.load(estimator.fit(rows, y))
    expected_loss = np.mean((estimator.predict(rows) - y) ** 2) / 2
    with pytest.raises(ChalknetError, match=expected_message):
        net.train(rows, y, steps=1)
    assert net.train(rows, y, steps=1, learning_rate=0.01).losses[0] == pytest.approx(expected_loss)
