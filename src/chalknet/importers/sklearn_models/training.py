"""The loss, penalty and solver of a scikit-learn estimator, as `Model` settings."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from attrs import evolve

from chalknet.model.model import Model

#: scikit-learn has no type annotations, and its attributes vary by class and version.
Estimator: TypeAlias = Any


def apply_training_settings(model: Model, predictor: Estimator, transforms_target: bool) -> Model:
    """Return `model` with the settings of `predictor`, or the reasons why they are unsupported.

    The default losses already match: half the squared error for a regressor, and the
    cross-entropy after a softmax.
    """
    loss_differences = []
    if (loss := getattr(predictor, "loss", "squared_error")) not in ("squared_error", "log_loss"):
        loss_differences.append(f"uses loss={loss!r}")
    if getattr(predictor, "class_weight", None):
        loss_differences.append("weights its loss by class_weight")
    if transforms_target:
        loss_differences.append("is fitted to transformed targets (TransformedTargetRegressor)")
    is_binary = model.layers[-1].function.name == "sigmoid" and not loss_differences
    optimizer = _describe_optimizer(predictor)
    is_constrained = getattr(predictor, "positive", False)
    constraint = "constrains its coefficients (positive=True)" if is_constrained else None

    def format_reasons(*differences: str | None) -> tuple[str, ...]:
        return tuple(f"{type(predictor).__name__} {text}" for text in differences if text)

    return evolve(
        model,
        loss="binary_cross_entropy" if is_binary else None,
        learning_rate=None if optimizer else float(predictor.learning_rate_init),
        loss_unsupported=format_reasons(*loss_differences),
        penalty_unsupported=format_reasons(_describe_penalty(predictor)),
        optimizer_unsupported=format_reasons(optimizer),
        training_unsupported=format_reasons(constraint),
    )


def _describe_penalty(predictor: Estimator) -> str | None:
    """scikit-learn divides an L2 penalty by the example count, which `weight_decay` does not."""
    match type(predictor).__name__:
        case "MLPClassifier" | "MLPRegressor" if predictor.alpha:
            return (
                f"has an L2 penalty (alpha={predictor.alpha}) that equals weight_decay = alpha / n "
                "for a batch of n examples"
            )
        case "LogisticRegression":
            return _describe_logistic_penalty(predictor)
        case "Perceptron" if predictor.penalty and predictor.alpha:
            return f"has penalty={predictor.penalty!r} (alpha={predictor.alpha})"
    return None


def _describe_logistic_penalty(predictor: Estimator) -> str | None:
    # Since scikit-learn 1.8, `l1_ratio` selects the penalty unless `penalty` is given.
    penalty = getattr(predictor, "penalty", "deprecated")
    if penalty is None or math.isinf(predictor.C):
        return None
    if penalty == "l1" or (penalty != "l2" and predictor.l1_ratio):
        return f"has an L1 penalty (C={predictor.C})"
    if predictor.solver == "liblinear" and predictor.fit_intercept:
        return f"has an L2 penalty (C={predictor.C}) that solver='liblinear' applies to the bias"
    return (
        f"has an L2 penalty (C={predictor.C}) that equals weight_decay = 1 / (C * n) for n "
        "training examples"
    )


def _describe_optimizer(predictor: Estimator) -> str | None:
    """Return None only for gradient descent at a constant learning rate."""
    match type(predictor).__name__:
        case "LinearRegression":
            return "is fitted by a least-squares solver"
        case "Perceptron":
            return "updates its weights after each example"
    if predictor.solver != "sgd":
        return f"uses solver={predictor.solver!r}"
    if predictor.momentum:
        return f"uses momentum={predictor.momentum}"
    if predictor.learning_rate != "constant":
        return f"uses learning_rate={predictor.learning_rate!r}"
    return None
