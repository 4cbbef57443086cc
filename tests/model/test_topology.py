import pytest

from chalknet import Activation, Add, Dense, Network, Residual, StopGradient, Tied
from chalknet.model.topology import Topology


def create_topology(*layers, **settings):
    return Topology(Network(2, layers, **settings).model)


def test_names_alone_make_no_graph():
    assert create_topology(Dense(2, name="h"), Dense(2, inputs=["h"])).is_dense_chain


@pytest.mark.parametrize(
    ("second", "settings"),
    [
        (Tied("h"), {}),
        (Residual(), {}),
        (StopGradient(), {}),
        (Dense(2, name="g"), {"output_layers": ["h", "g"]}),
        (Dense(2), {"loss": "sum[i]((a[i] - y[i])^2) + sum[j](h[j])"}),
    ],
    ids=["tied", "residual", "stop-gradient", "two outputs", "a loss on a hidden layer"],
)
def test_layers_in_a_row_are_not_always_a_chain(second, settings):
    assert not create_topology(Dense(2, name="h"), second, **settings).is_chain


@pytest.mark.parametrize(
    ("branch", "shortcut", "expected"),
    [
        ("relu", None, [(0, None)]),
        ("relu", "identity", [(0, 2)]),
        ("relu", "tanh", []),
        ("identity", "identity", []),
    ],
)
def test_a_residual_block_has_an_identity_or_a_linear_shortcut(branch, shortcut, expected):
    layers = [Dense(2, branch, name="f")]
    layers += [Dense(2, shortcut, name="p", inputs=["x"])] if shortcut else []
    total = Add(inputs=["p" if shortcut else "x", "f"])
    blocks = create_topology(*layers, total, Activation("relu")).find_residual_blocks()
    assert [(b.source.layer, b.projection and b.projection.number) for b in blocks] == expected
