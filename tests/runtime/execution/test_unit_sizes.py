"""Every layer type with sizes of 1, where an axis is easily dropped or left empty."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import layer_families
from support.generated_code import build_workbook_bytes, load_module
from support.unit_sizes import FACTORIES, create_network, list_sizes

from chalknet.model.layers import LAYERS


def assert_agrees_with_pytorch(net, style=None):
    """Compare the network itself, or its generated code in `style`."""
    x, y = layer_families.generate_data(net, 2)
    output, _, expected = layer_families.compute_torch_results(net, x, y)
    module = {"predict": net, "gradients": net.gradients}
    if style:
        module = load_module(net, style, backward=True)
    np.testing.assert_allclose(module["predict"](x), output, 0, 1e-9, strict=True)
    gradients = module["gradients"](x, y)[1]
    for name, array in expected.items():
        np.testing.assert_allclose(np.array(gradients[name], float), array, 0, 1e-9, strict=True)


def test_every_layer_type_has_a_factory():
    assert FACTORIES.keys() == LAYERS.keys()


@pytest.mark.parametrize("layer_type", FACTORIES)
def test_all_sizes_of_one(layer_type):
    assert_agrees_with_pytorch(create_network(layer_type, list_sizes(layer_type)))


@settings(max_examples=2, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
@given(st.data())
def test_some_sizes_of_one_through_notes_code_and_workbook(data):
    layer_type = data.draw(st.sampled_from(list(FACTORIES)))
    unit_sizes = data.draw(st.sets(st.sampled_from(list_sizes(layer_type)), min_size=1))
    net = create_network(layer_type, unit_sizes)
    assert_agrees_with_pytorch(net, data.draw(st.sampled_from(["loops", "vector", "batch"])))
    net = net.with_examples(*layer_families.generate_data(net, 1))
    latex = net.notes(backward=True).latex()  # This runs the check first.
    assert "The backward pass in code" in latex
    assert build_workbook_bytes(net).startswith(b"PK")


@pytest.mark.parametrize("unit_sizes", [["tokens"], list_sizes("embedding")])
def test_an_embedding_of_one_token_passes_the_check(unit_sizes):
    assert create_network("embedding", unit_sizes).check()
