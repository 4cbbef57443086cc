"""The saved examples hold scikit-learn's data, and score what their descriptions state."""

import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_digits, load_iris
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from support.equation_check import check_equations

import chalknet

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module", params=["committed", "trained now"])
def example_directory(request, tmp_path_factory):
    if request.param == "committed":
        return EXAMPLES
    directory = tmp_path_factory.mktemp("examples")
    with mock.patch.object(chalknet.Network, "check", check_equations):
        runpy.run_path(str(EXAMPLES / "train_real_models.py"))["main"](directory)
    return directory


def load_with_examples(path):
    net = chalknet.load(path)
    x, y = (np.array([getattr(e, key).floats for e in net.model.examples]) for key in "xy")
    return net, x, y


def test_iris(example_directory):
    net, x, y = load_with_examples(example_directory / "iris.toml")
    data = load_iris()
    assert net.model.sizes == [4, 5, 3]
    assert np.array_equal(x, data.data) and np.array_equal(y.argmax(1), data.target)
    assert f"classifies {np.sum(net(x).argmax(1) == data.target)} " in net.model.description


def test_diabetes(example_directory):
    net, x, y = load_with_examples(example_directory / "diabetes.toml")
    patients = np.column_stack(load_diabetes(return_X_y=True, scaled=False))
    assert net.model.sizes == [10, 6, 1]
    assert set(map(tuple, np.c_[x, y])) <= set(map(tuple, patients))
    assert f"R² is {r2_score(y, net(x)):.2f}." in net.model.description


def test_digits(example_directory):
    net, _, y = load_with_examples(example_directory / "digits.toml")
    data = load_digits()
    _, x, _, labels = train_test_split(
        data.data, data.target, test_size=360, stratify=data.target, random_state=0
    )
    assert net.model.sizes == [64, 16, 10] and np.array_equal(y, np.eye(10))
    assert f"reads {np.sum(net(x).argmax(1) == labels)} of 360" in net.model.description
