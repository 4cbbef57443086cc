"""scikit-learn estimators and scalers, compared with their own predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression, Perceptron
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    PowerTransformer,
    RobustScaler,
    StandardScaler,
)
from sklearn.tree import DecisionTreeRegressor
from support.equation_check import check_equations

import chalknet

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SMALL_MLP = {"hidden_layer_sizes": (3, 4), "max_iter": 10, "random_state": 0}
INDICES = np.arange(40)
BINARY = np.array(["no", "yes"])[INDICES % 2]
MULTICLASS = np.array([10, 20, 30])[INDICES % 3]
MULTILABEL = np.c_[INDICES % 2, INDICES % 3 > 0]
ONE_OUTPUT = 100.0 + INDICES**2
TWO_OUTPUTS = np.c_[ONE_OUTPUT, -INDICES]


@pytest.mark.parametrize(
    ("estimator", "y", "classes", "activation"),
    [
        (MLPClassifier(**SMALL_MLP), BINARY, ("no", "yes"), "sigmoid"),
        (MLPClassifier(**SMALL_MLP, activation="tanh"), MULTICLASS, ("10", "20", "30"), "softmax"),
        (MLPClassifier(**SMALL_MLP, activation="logistic"), MULTILABEL, (), "sigmoid"),
        (LogisticRegression(), BINARY, ("no", "yes"), "sigmoid"),
        (LogisticRegression(fit_intercept=False), MULTICLASS, ("10", "20", "30"), "softmax"),
    ],
)
def test_classifiers(estimator, y, classes, activation, rows, assert_outputs):
    net = chalknet.load(estimator.fit(rows, y))
    probabilities = estimator.predict_proba(rows)
    assert_outputs(net, rows, probabilities[:, 1] if y is BINARY else probabilities, 1e-12)
    assert (net.model.classes, net.layers[-1].function.name) == (classes, activation)
    assert net.check() if y is MULTILABEL else check_equations(net)


def test_perceptron(rows, assert_outputs):
    binary, multiclass = (Perceptron(random_state=0).fit(rows, y) for y in (BINARY, MULTICLASS))
    assert_outputs(chalknet.load(binary), rows, binary.predict(rows) == "yes", 0)
    net = chalknet.load(multiclass.sparsify())
    assert_outputs(net, rows, multiclass.decision_function(rows), 1e-12)
    predicted = np.array(net.model.classes)[net(rows).argmax(1)]
    assert list(predicted) == list(map(str, multiclass.predict(rows)))


def test_a_perceptron_on_its_boundary_gives_the_first_class(rows, assert_outputs):
    estimator = Perceptron(fit_intercept=False, random_state=0).fit(rows, BINARY)
    origin = np.zeros((1, 3))
    assert_outputs(chalknet.load(estimator), origin, estimator.predict(origin) == "yes", 0)


SCALERS = [
    *(StandardScaler(), StandardScaler(with_mean=False), StandardScaler(with_std=False)),
    *(MinMaxScaler(), MinMaxScaler((-1, 3)), MinMaxScaler((-1, 2), clip=True)),
    *(MaxAbsScaler(), MaxAbsScaler(clip=True)),
    *(RobustScaler(), RobustScaler(with_centering=False), RobustScaler(with_scaling=False)),
    make_pipeline(MinMaxScaler(), RobustScaler(unit_variance=True), StandardScaler()),
]


@pytest.mark.parametrize("scaler", SCALERS, ids=lambda scaler: " ".join(repr(scaler).split()))
def test_scalers_at_both_ends(scaler, rows, assert_outputs):
    inner = make_pipeline(clone(scaler), MLPRegressor(**SMALL_MLP))
    estimator = TransformedTargetRegressor(inner, transformer=clone(scaler)).fit(rows, TWO_OUTPUTS)
    net = chalknet.load(estimator)
    assert_outputs(net, 2 * rows, estimator.predict(2 * rows), 1e-11)
    assert net.model.input_scaling and net.model.output_scaling


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (LinearRegression(), ONE_OUTPUT),
        (LinearRegression(fit_intercept=False), TWO_OUTPUTS),
        (MLPRegressor(**SMALL_MLP, activation="identity"), ONE_OUTPUT),
        (MLPRegressor(**SMALL_MLP, loss="poisson"), INDICES),
        (make_pipeline("passthrough", StandardScaler(copy=False), LinearRegression()), ONE_OUTPUT),
        (make_pipeline(MaxAbsScaler(), TransformedTargetRegressor()), ONE_OUTPUT),
        (TransformedTargetRegressor(func=np.log1p, inverse_func=np.expm1), ONE_OUTPUT),
    ],
)
def test_regressors(estimator, y, rows, assert_outputs):
    net, before = chalknet.load(estimator.fit(rows.copy(), y)), rows.copy()
    assert_outputs(net, rows, estimator.predict(rows.copy()), 1e-11)
    assert np.array_equal(rows, before)


@pytest.mark.filterwarnings("error::UserWarning")
def test_names_and_exact_scalings(rows, assert_outputs):
    table = pd.DataFrame(rows, columns=["age", "blood pressure", "mass"]).assign(constant=1.0)
    estimator = make_pipeline(StandardScaler(), LogisticRegression()).fit(table, BINARY)
    net, expected = chalknet.load(estimator), estimator.predict_proba(table)[:, 1]
    assert net.model.input_names == tuple(table.columns)
    assert np.array_equal(net.model.input_scaling.offset.floats, estimator[0].mean_)
    assert np.array_equal(net.model.input_scaling.scale.floats, estimator[0].scale_)
    assert np.array_equal(net.parameters["W1"], estimator[1].coef_)
    estimator.fit(table * 2, MULTICLASS)
    assert_outputs(net, table.to_numpy(), expected, 1e-12)


def test_float32_parameters(rows, assert_outputs):
    estimator = MLPRegressor(**SMALL_MLP).fit(
        rows.astype(np.float32), ONE_OUTPUT.astype(np.float32)
    )
    net = chalknet.load(estimator)
    assert net.model.dtype == "float32"
    assert_outputs(net, rows, estimator.predict(rows), 1e-12)


class Shifted(LinearRegression):
    def predict(self, X):
        return super().predict(X) + 1


@pytest.mark.parametrize(
    ("estimator", "expected_message"),
    [
        (DecisionTreeRegressor(), "DecisionTreeRegressor: is not supported"),
        (Shifted(), "Shifted: is not supported"),
        (make_pipeline(PCA(2), LinearRegression()), "Pipeline: PCA: is not supported"),
        (make_pipeline(StandardScaler()), "StandardScaler: is not supported"),
        (TransformedTargetRegressor(transformer=PowerTransformer()), "target's PowerTransformer"),
        (TransformedTargetRegressor(func=np.negative, inverse_func=lambda y: -y), "<lambda>"),
    ],
)
def test_unsupported_estimator_is_refused(estimator, expected_message, rows, get_load_error):
    assert expected_message in get_load_error(estimator.fit(rows, INDICES + 1.0))


@pytest.mark.parametrize(
    "estimator",
    [MLPClassifier(), make_pipeline(StandardScaler(), Perceptron()), TransformedTargetRegressor()],
)
def test_unfitted_estimator_is_refused(estimator, get_load_error):
    assert "Call fit first" in get_load_error(estimator)
