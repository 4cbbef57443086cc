"""The shallower model that the check's proofs run on."""

from support.equation_check import check_equations

from chalknet import Add, Dense, Network
from chalknet.verification.depth_reduction import reduce_depth


def create_residual_network(activations, **settings):
    layers = [Dense(2, "relu", name="sum0")]
    for number, activation in enumerate(activations, 1):
        layers.append(Dense(2, activation, name=f"branch{number}"))
        layers.append(Add(name=f"sum{number}", inputs=[f"sum{number - 1}", f"branch{number}"]))
    return Network(2, layers, **settings)


def list_branches(network):
    names = (layer.name for layer in reduce_depth(network.model).layers)
    return [int(name.removeprefix("branch")) for name in names if name.startswith("branch")]


def test_a_run_of_residual_blocks_is_cut_to_three():
    network = create_residual_network(["tanh"] * 8)
    assert list_branches(network) == [1, 2, 8]
    sums = reduce_depth(network.model).nodes[2::2]
    assert [[x.layer for x in node.inputs] for node in sums] == [[1, 2], [3, 4], [5, 6]]


def test_a_block_that_differs_stays():
    network = create_residual_network([*["tanh"] * 5, "sigmoid", *["tanh"] * 2])
    assert list_branches(network) == [1, 2, 5, 6, 7, 8]


def test_a_layer_that_the_loss_reads_stays():
    network = create_residual_network(["tanh"] * 8, loss="sum[i]((a[i] - sum5[i])^2)")
    assert list_branches(network) == [1, 2, 5, 6, 7, 8]
    assert check_equations(network)
