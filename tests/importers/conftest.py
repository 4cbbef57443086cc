import os

import numpy as np
import pytest
import torch

import chalknet
from chalknet.errors import ChalknetError

os.environ["KERAS_BACKEND"] = "torch"


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def rows():
    """Examples of three inputs that span every activation's breakpoints, exact in float32."""
    return np.random.default_rng(0).normal(0, 4, (40, 3)).astype(np.float32).astype(np.float64)


@pytest.fixture
def assert_outputs():
    """Asserts that the network, and its source if that can run, give the expected outputs."""

    def compare(net, rows, expected, tolerance=2e-5):
        expected = np.asarray(expected, np.float64).reshape(len(rows), -1)
        options = {"rtol": tolerance, "atol": tolerance, "strict": True}
        np.testing.assert_allclose(net(rows), expected, **options)
        if net.source.predict:
            np.testing.assert_allclose(net.source.predict(rows), expected, **options)

    return compare


@pytest.fixture
def get_load_error():
    """Returns the message with which `load` rejects a source, which must be one line."""

    def load_and_get_error(source, **options):
        with pytest.raises(ChalknetError) as caught:
            chalknet.load(source, **options)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return load_and_get_error


class CustomModule(torch.nn.Module):
    """A subclass whose forward is `function(self, x)`."""

    def __init__(self, function):
        super().__init__()
        # Defined in another order than that of their calls.
        self.out = torch.nn.Linear(4, 2)
        self.square = torch.nn.Linear(4, 4)
        self.first = torch.nn.Linear(3, 4)
        self.register_buffer("mean", torch.tensor([1.0, -2.0, 0.5]))
        self.register_buffer("std", torch.tensor([2.0, 0.3, 5.0]))
        self.function = function

    def forward(self, x):
        return self.function(self, x)


@pytest.fixture
def build_subclass():
    return CustomModule


@pytest.fixture
def build_batch_norm():
    """A BatchNorm in which no statistic or parameter is at its neutral value."""

    def build(units, **options):
        norm = torch.nn.BatchNorm1d(units, eps=0.01, **options)
        for tensor in (*norm.parameters(), norm.running_mean, norm.running_var):
            tensor.data.uniform_(0.5, 2)
        return norm

    return build
