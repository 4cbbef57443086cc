"""Imports a fitted scikit-learn estimator, with the scalers of its input and its target."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from attrs import evolve

from chalknet.errors import ChalknetError, error_context, import_extra
from chalknet.importers.sklearn_models.training import Estimator, apply_training_settings
from chalknet.importers.tracing import formulas
from chalknet.importers.tracing.model_builder import build_model_from_trace, invert_affine_steps
from chalknet.importers.tracing.steps import AffineStep, Array
from chalknet.importers.tracing.traced_tensor import TracedTensor
from chalknet.model.data.values import Floats
from chalknet.model.import_source import ImportSource
from chalknet.model.model import Model

_LINEAR_MODELS = ("LinearRegression", "LogisticRegression", "Perceptron")
_PREDICTORS = ("MLPClassifier", "MLPRegressor", *_LINEAR_MODELS)
_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
_ACTIVATIONS = {
    "identity": "z",
    "logistic": "sigmoid(z)",
    "softmax": formulas.SOFTMAX,
    **{name: f"{name}(z)" for name in ("tanh", "relu", "exp")},
}


class _DenseLayer(NamedTuple):
    #: One row per unit.
    weights: Array
    bias: Array | None
    activation: str


def import_sklearn_estimator(estimator: Estimator) -> tuple[Model, ImportSource]:
    scalers, predictor, target_transformers = _split_estimator(estimator)
    for part, supported_names in ((predictor, _PREDICTORS), *((s, _SCALERS) for s in scalers)):
        with nullcontext() if part is estimator else error_context(type(part).__name__):
            _validate_estimator(part, supported_names)
    layers = _read_layers(predictor)
    x = TracedTensor.create_input((1, layers[0].weights.shape[-1]), 1)
    for scaler in scalers:
        for step in _read_scaler_steps(scaler):
            x = x.apply_affine(step.operator, step.operand)
        if getattr(scaler, "clip", False):
            x = x.apply_activation(formulas.format_clip(*getattr(scaler, "feature_range", (-1, 1))))
    for layer in layers:
        x = x.apply_dense(layer.weights, layer.bias).apply_activation(layer.activation)
    step_count = len(x.steps)
    for transformer in target_transformers:
        x = _invert_target_transformer(x, transformer)
    activation = layers[-1].activation
    labels = list(getattr(predictor, "classes_", ()))
    # One sigmoid per label gives independent decisions, not a choice of one class.
    is_multilabel = activation == "sigmoid(z)" and x.example_size > 1
    input_names = getattr(scalers[0] if scalers else predictor, "feature_names_in_", ())
    is_float32 = all(layer.weights.dtype == np.float32 for layer in layers)
    dtype = "float32" if is_float32 else "float64"
    model = build_model_from_trace(x, dtype, list(map(str, input_names)))
    if len(labels) > 1 and not is_multilabel:
        model = evolve(model, classes=tuple(map(str, labels)))
    model = apply_training_settings(model, predictor, transforms_target=len(x.steps) > step_count)
    return model, _build_source(copy.deepcopy(estimator), activation, x.example_size, labels)


def _build_source(
    estimator: Estimator, activation: str, output_count: int, labels: list[object]
) -> ImportSource:
    def predict(rows: Floats) -> Floats:
        # A scaler may work in place, and one fitted on a data frame warns about column names.
        rows = np.array(rows, np.float64)
        with warnings.catch_warnings(action="ignore"):
            if not labels:
                outputs = estimator.predict(rows)
            elif activation == "step(z)":
                outputs = estimator.predict(rows) == labels[1]
            elif activation == "z":
                outputs = estimator.decision_function(rows)
            else:
                outputs = estimator.predict_proba(rows)[:, -output_count:]
        return np.asarray(outputs, np.float64).reshape(len(rows), output_count)

    return ImportSource("the scikit-learn estimator", predict, "float64")


def _get_class_name(estimator: Estimator) -> str:
    """Return the class name, or "" for a user's subclass, which may override `predict`."""
    return type(estimator).__name__ if type(estimator).__module__.startswith("sklearn.") else ""


def _flatten_pipeline(estimator: Estimator) -> Iterator[Estimator]:
    if _get_class_name(estimator) == "Pipeline":
        for _, step in estimator.steps:
            yield from _flatten_pipeline(step)
    elif estimator is not None and not isinstance(estimator, str):
        yield estimator


def _split_estimator(estimator: Estimator) -> tuple[list[Estimator], Estimator, list[Estimator]]:
    """Return the input's transformers, the predictor, and the target's transformers in reverse."""
    *scalers, last = list(_flatten_pipeline(estimator)) or [estimator]
    if _get_class_name(last) != "TransformedTargetRegressor":
        return scalers, last, []
    _validate_estimator(last, (_get_class_name(last),))
    inner_scalers, predictor, target_transformers = _split_estimator(last.regressor_)
    return (
        scalers + inner_scalers,
        predictor,
        [*target_transformers, *reversed(list(_flatten_pipeline(last.transformer_)))],
    )


def _validate_estimator(estimator: Estimator, supported_names: tuple[str, ...]) -> None:
    if _get_class_name(estimator) not in supported_names:
        raise ChalknetError(f"is not supported here. Use one of {', '.join(supported_names)}.")
    validation = import_extra("sklearn.utils.validation", "A scikit-learn estimator", "sklearn")
    try:
        validation.check_is_fitted(estimator)
    except validation.NotFittedError:
        raise ChalknetError("is not fitted, so it has no weights. Call fit first.") from None


def _read_layers(predictor: Estimator) -> list[_DenseLayer]:
    if _get_class_name(predictor) not in _LINEAR_MODELS:
        names = [predictor.activation] * (len(predictor.coefs_) - 1) + [predictor.out_activation_]
        parts = zip(predictor.coefs_, predictor.intercepts_, names, strict=True)
        return [_DenseLayer(weights.T, bias, _ACTIVATIONS[name]) for weights, bias, name in parts]
    coefficients = predictor.coef_
    is_sparse = hasattr(coefficients, "toarray")
    weights = np.atleast_2d(coefficients.toarray() if is_sparse else coefficients)
    single_output, multiple_outputs = {
        "LinearRegression": ("z", "z"),
        "LogisticRegression": ("sigmoid(z)", formulas.SOFTMAX),
        "Perceptron": ("step(z)", "z"),
    }[_get_class_name(predictor)]
    bias = predictor.intercept_ if predictor.fit_intercept or np.any(predictor.intercept_) else None
    return [_DenseLayer(weights, bias, single_output if len(weights) == 1 else multiple_outputs)]


def _read_scaler_steps(scaler: Estimator) -> list[AffineStep]:
    """Return the steps of `transform`. The flags decide, since with_mean=False still sets mean_."""
    match _get_class_name(scaler):
        case "StandardScaler":
            steps = [("-", "mean_", scaler.with_mean), ("/", "scale_", scaler.with_std)]
        case "RobustScaler":
            steps = [("-", "center_", scaler.with_centering), ("/", "scale_", scaler.with_scaling)]
        case "MinMaxScaler":
            steps = [("*", "scale_", True), ("+", "min_", True)]
        case _:
            steps = [("/", "scale_", True)]
    return [
        AffineStep(operator, getattr(scaler, name))
        for operator, name, is_enabled in steps
        if is_enabled
    ]


def _invert_target_transformer(y: TracedTensor, transformer: Estimator) -> TracedTensor:
    with error_context(f"the target's {type(transformer).__name__}"):
        if _get_class_name(transformer) == "FunctionTransformer":
            if (inverse := transformer.inverse_func) is None:
                return y
            name = getattr(inverse, "__name__", "inverse_func")
            formula = formulas.find_parameterless_formula(name)
            if not formula or not isinstance(inverse, np.ufunc) or transformer.inv_kw_args:
                raise ChalknetError(
                    f"the function {name} is not supported. "
                    "Use np.exp, np.expm1 or np.square as inverse_func, or a scaler."
                )
            return y.apply_activation(formula)
        _validate_estimator(transformer, _SCALERS)
    for step in invert_affine_steps(_read_scaler_steps(transformer)):
        y = y.apply_affine(step.operator, step.operand)
    return y
