"""Train the three networks on real data, and save them as network files beside this script.

    python examples/train_real_models.py [OUTPUT_DIRECTORY]

It needs the extra `sklearn`. The data sets come with scikit-learn, so nothing is downloaded.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_diabetes, load_digits, load_iris
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import chalknet
from chalknet import Network

SEED = 0
TRAINING = {"solver": "lbfgs", "max_iter": 5000, "random_state": SEED}

DIABETES_INPUTS = (
    *("age", "sex", "body mass index", "blood pressure", "total cholesterol", "LDL", "HDL"),
    *("cholesterol / HDL", "log triglycerides", "blood sugar"),
)


def train_iris() -> Network:
    data = load_iris()
    x, y = data.data, data.target_names[data.target]
    classifier = MLPClassifier((5,), "tanh", alpha=0.5, **TRAINING)
    model = make_pipeline(StandardScaler(), classifier).fit(x, y)
    net = chalknet.load(model, inputs=data.feature_names).with_examples(x, y.tolist())
    return net.replace(
        title="Three species of iris",
        description=(
            f"Trained on all {len(x)} flowers, of which it classifies "
            f"{np.sum(model.predict(x) == y)} correctly. Data: Anderson’s measurements, published "
            "by R. A. Fisher (1936), as they come with scikit-learn."
        ),
    )


def train_diabetes() -> Network:
    x, y = load_diabetes(return_X_y=True, scaled=False)
    x, x_test, y, y_test = train_test_split(x, y, test_size=60, random_state=SEED)
    regressor = MLPRegressor(hidden_layer_sizes=(6,), activation="tanh", alpha=5, **TRAINING)
    model = TransformedTargetRegressor(
        make_pipeline(StandardScaler(), regressor), transformer=StandardScaler()
    ).fit(x, y)
    net = chalknet.load(model, inputs=DIABETES_INPUTS).with_examples(x_test, y_test[:, None])
    return net.replace(
        title="Diabetes progression after one year",
        outputs=("progression",),
        learning_rate=1e-5,  # The loss is in the outputs' own units, which are large.
        description=(
            f"Trained on {len(x)} patients. The examples are {len(x_test)} others, on whom R² is "
            f"{model.score(x_test, y_test):.2f}. Data: Efron, Hastie, Johnstone and Tibshirani "
            "(2004), in its original units, as it comes with scikit-learn."
        ),
    )


def train_digits() -> Network:
    data = load_digits()
    x, x_test, y, y_test = train_test_split(
        data.data, data.target, test_size=360, stratify=data.target, random_state=SEED
    )
    # One scale for all pixels, whose values run from 0 to 16.
    scaler = MinMaxScaler().fit([[0] * 64, [16] * 64])
    classifier = MLPClassifier((16,), "relu", alpha=0.5, **TRAINING).fit(scaler.transform(x), y)
    model = make_pipeline(scaler, classifier)
    _, first_indices = np.unique(y_test, return_index=True)
    names = [f"row {row} column {column}" for row in range(1, 9) for column in range(1, 9)]
    net = chalknet.load(model, inputs=names).with_examples(
        x_test[first_indices], y_test[first_indices].tolist()
    )
    return net.replace(
        title="Handwritten digits",
        description=(
            f"Trained on {len(x):,} images of 8 × 8 pixels. It reads "
            f"{np.sum(model.predict(x_test) == y_test)} of {len(x_test)} others correctly; the "
            "examples are the first of those for each digit. Data: E. Alpaydin and C. Kaynak "
            "(1998), Optical Recognition of Handwritten Digits, as it comes with scikit-learn."
        ),
    )


def main(output_directory: Path) -> None:
    trainers = {"iris": train_iris, "diabetes": train_diabetes, "digits": train_digits}
    for name, train in trainers.items():
        net = train()
        path = output_directory / f"{name}.toml"
        # The examples are for plain gradient descent on the default loss, without the penalty.
        net = net.replace(loss_unsupported=(), penalty_unsupported=(), optimizer_unsupported=())
        if not (report := net.check()):
            sys.exit(str(report))
        net.save(path, force=True)
        print(f"Wrote {path}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
