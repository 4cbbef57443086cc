"""With weight decay, the loss, the regularized loss and the cost each have their own symbol."""

import re

import pytest
from support import dense_networks
from support.latex_shape_checker import read_statements
from support.rendered_notes import render_latex

import chalknet as cn


def read_notes(net, sections, notation):
    return read_statements(render_latex(net, sections, notation=notation))


def find_weight_derivatives(statements):
    """Return (objective, has the penalty, is a batch mean) for each derivative by a weight."""
    pattern = (
        r"\\frac\{\\partial(.*?)\}\{\\partial(?:\\mathbf\{)?[wW][^=]*=([^=]*?)(?:=|\\approx|$)"
    )
    matches = filter(None, (re.match(pattern, statement) for statement in statements))
    return {
        (match[1], "\\lambda" in match[2], bool(re.match(r"\\t?frac\{1\}", match[2])))
        for match in matches
    }


@pytest.mark.parametrize("example_count", [1, 2])
@pytest.mark.parametrize(
    ("notation", "loss", "regularized", "cost"),
    [("nielsen", "C_{i}", r"\tilde{C}_{i}", "C"), ("d2l", "L", r"\tilde{L}", "J")],
)
def test_each_derivative_has_one_value(example_count, notation, loss, regularized, cost):
    net = dense_networks.create_seeded_network("1-1", examples=example_count, weight_decay=0.1)
    statements = read_notes(net, "loss,chain,outer,batch-gradients,training", notation)
    assert find_weight_derivatives(statements) == {
        (loss, False, False),
        (regularized, True, False),
        (cost, True, True),
    }
    # The loss section defines both, and the step prints its own before and after the update.
    names = [re.split(r"=", statement)[0] for statement in statements]
    assert (names.count(regularized), names.count(cost)) == {1: (3, 1), 2: (1, 3)}[example_count]


def test_a_layer_alone_has_the_derivative_of_the_plain_loss():
    net = cn.Network([1, 3], [cn.Conv1D(1, 2)], weight_decay=0.1)
    assert find_weight_derivatives(read_notes(net, "flip,gradients", "nielsen")) == {
        ("C_{i}", False, False),
        (r"\tilde{C}_{i}", True, False),
    }
