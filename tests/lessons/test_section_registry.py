"""Which sections apply to which networks."""

import pytest
from support.dense_networks import create_seeded_network
from support.external_tools import EXAMPLES_DIRECTORY
from support.rendered_notes import list_section_names

import chalknet
from chalknet import (
    GRU,
    ChalknetError,
    Embedding,
    Network,
    Positions,
    Residual,
    Scaling,
    Transformer,
)
from chalknet.lessons.section_registry import SECTION_BUILDERS_BY_PART, SECTION_NAMES


def test_the_lesson_runs_from_one_neuron_to_the_batch():
    assert " ".join(list_section_names(chalknet.load("3-4-2"))) == (
        "network legend neuron neurons sum dot stack layer layers general composition loop batch "
        "activations parameters absorb collapse code"
    )


NETWORKS_BY_SECTION = {
    "steps": create_seeded_network("1-3-1", "tanh,linear"),
    "perceptron": create_seeded_network("2-1", "step"),
    "scaling": create_seeded_network("2-1", input_scaling=Scaling(1, 2)),
}
IMAGE_NETWORK = chalknet.load(EXAMPLES_DIRECTORY / "edge-detector.toml")
MIXED_LAYERS = [Embedding(3, 2), Positions(), GRU(2), Residual(), Transformer(2, heads=2)]
NETWORKS_BY_SECTION |= dict.fromkeys(
    [
        *SECTION_BUILDERS_BY_PART["tokens"],
        *SECTION_BUILDERS_BY_PART["recurrence"],
        *SECTION_BUILDERS_BY_PART["attention"],
        *SECTION_BUILDERS_BY_PART["assembly"],
    ],
    Network(2, MIXED_LAYERS),
)
NETWORKS_BY_SECTION |= dict.fromkeys(
    ["time", "attention-gradients", "norm-gradients"], Network(2, MIXED_LAYERS)
)
NETWORKS_BY_SECTION |= dict.fromkeys(
    [*SECTION_BUILDERS_BY_PART["convolution"], "flatten", "flip", "unpooling", "gradients"],
    IMAGE_NETWORK,
)
NETWORKS_BY_SECTION |= dict.fromkeys(
    ["merges", "merge-gradients", "stop-gradient"],
    chalknet.load(EXAMPLES_DIRECTORY / "graphs" / "actor-critic.toml"),
)
NETWORKS_BY_SECTION |= dict.fromkeys(
    ["tied", "tied-gradients"], chalknet.load(EXAMPLES_DIRECTORY / "graphs" / "siamese.toml")
)
NETWORKS_BY_SECTION["cross-attention"] = chalknet.load(
    EXAMPLES_DIRECTORY / "graphs" / "encoder-decoder.toml"
)
NETWORKS_BY_SECTION["forks"] = Network(2, MIXED_LAYERS)
NETWORKS_BY_SECTION |= dict.fromkeys(
    [*SECTION_BUILDERS_BY_PART["typed"], "loss-gradient", "layer-chain", "layer-gradients"],
    chalknet.load(EXAMPLES_DIRECTORY / "equations" / "tied-autoencoder.toml"),
)


@pytest.mark.parametrize("name", SECTION_NAMES)
def test_each_section_stands_alone(name):
    net = NETWORKS_BY_SECTION.get(name, create_seeded_network("2-3-2", "tanh,softmax"))
    assert list_section_names(net, sections=name, compare="d2l") == [name]


@pytest.mark.parametrize(
    ("name", "message"),
    [("boundary", "needs two inputs"), ("worked", "--seed"), ("stak", "Did you mean 'stack'")],
)
def test_a_section_that_does_not_apply_says_what_it_needs(name, message):
    with pytest.raises(ChalknetError, match=message):
        chalknet.load("3-2").notes(name)
