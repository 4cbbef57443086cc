"""Entry keys and dependencies, for windows, attention scores and recurrent states."""

from itertools import product

import pytest
from support.external_tools import EXAMPLES_DIRECTORY

import chalknet
from chalknet import RNN, Attention, Concat, Conv2D, Dense, Flatten, Network, Residual
from chalknet.export.page.links import (
    build_dependency_links,
    list_tensor_entries,
    map_to_diagram_tensors,
)
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor

pytestmark = pytest.mark.usefixtures("without_readback")


def get_dependency_keys(tab, selector, name):
    keys = tab.get_entry_keys(f"{selector} .made")
    return {key for key in keys if key.startswith(f"{name}:") and "*" not in key}


def format_cell_keys(name, rows, columns):
    return {f"{name}{row},{column}" for row, column in product(rows, columns)}


def test_an_output_cell_highlights_its_window_and_the_kernel(open_page):
    tab = open_page(
        chalknet.load(EXAMPLES_DIRECTORY / "edge-detector.toml"), sections=("cell", "worked")
    )
    assert "dense layers" in tab.page.inner_text("#fixed")
    tab.page.locator('#bench g[data-e="z1:1,3,1"]').hover(position={"x": 2, "y": 2})
    for selector in ("#bench", "#cell", "#worked"):
        assert get_dependency_keys(tab, selector, "x") == format_cell_keys(
            "x:1,", (3, 4), (1, 2)
        ), selector
        assert get_dependency_keys(tab, selector, "w1") == format_cell_keys(
            "w1:1,1,", (1, 2), (1, 2)
        ), selector
    assert tab.get_entry_keys("#bench .lit") == {"z1:1,3,1"}
    tab.page.locator('#worked .matrix [data-e="a2:1,1,2"]').first.hover()
    assert get_dependency_keys(tab, "#worked", "a1") == format_cell_keys("a1:1,", (1, 2), (2, 3))


def test_a_score_highlights_its_query_and_its_key(open_page):
    tab = open_page(chalknet.load(EXAMPLES_DIRECTORY / "three-tokens.toml"), sections="worked")
    tab.page.locator('#worked .matrix [data-e="score1:2,3"]').first.hover()
    assert get_dependency_keys(tab, "#worked", "q1") == {"q1:2,1", "q1:2,2"}
    assert get_dependency_keys(tab, "#worked", "k1") == {"k1:3,1", "k1:3,2"}
    assert get_dependency_keys(tab, "#worked", "v1") == set()
    tab.page.locator('#worked .matrix [data-e="a1:3,2"]').first.hover()
    assert get_dependency_keys(tab, "#worked", "share1") == format_cell_keys(
        "share1:", [3], (1, 2, 3)
    )
    assert get_dependency_keys(tab, "#worked", "v1") == format_cell_keys("v1:", (1, 2, 3), [2])


def find_output_dependencies(network, *subscripts):
    entry = network.model.output[subscripts]
    (keys,) = build_dependency_links(network.model.equations, [entry]).values()
    return set(keys)


def test_links_follow_strides_flattening_heads_and_time_steps():
    strided = Conv2D(2, 2, stride=2, dilation=[1, 2], padding=1)
    window = format_cell_keys("x:*,", (2, 3), (4, 6))
    assert find_output_dependencies(Network([2, 6, 6], [strided]), 1, 2, 3) == {
        *window,
        "w1:1,*,*,*",
        "b1:1",
        "z1:1,2,3",
    }
    assert find_output_dependencies(Network([2, 3, 4], [Flatten()]), 19) == {"x:2,2,3"}
    assert find_output_dependencies(Network([3, 4], [Attention(2, projected=False)]), 2, 3) == {
        "head1:2,2,1"
    }
    assert {"x:3,*", "h1:2,*"} <= find_output_dependencies(Network([4, 2], [RNN(2)]), 3, 1)


def test_the_diagram_represents_a_tensor_by_its_role_and_never_by_its_name():
    z = Tensor.from_role(Role.PRE_ACTIVATION, 1)
    weight = Tensor.from_role(Role.WEIGHT, 1, is_parameter=True)
    tensors = [z, z.derive_tensor(Role.GRADIENT), weight, weight.derive_tensor(Role.UPDATED)]
    tensors.append(Tensor.from_role(Role.DEVIATION, 1))
    tensors += [Tensor.from_name(name, 1) for name in ("z", "dz", "new_w", "gradient")]
    expected = {"z1": "a1", "dz1": "a1", "new_w1": "w1"}
    assert map_to_diagram_tensors(tensor[()] for tensor in tensors) == expected


def test_a_residual_network_gets_the_dense_lesson_on_a_read_only_page(open_page):
    layers = [Dense(2, "tanh"), Dense(2, "relu"), Residual(), Dense(1, "sigmoid")]
    network = Network(2, layers).initialized(0).with_examples([[1, 2], [0, -1]], [[1], [0]])
    tab = open_page(network, backward=True, compare="theta")
    assert "residual" in tab.page.inner_text("#fixed")
    assert {"neurons", "stack", "batch", "training", "jacobian"} <= tab.get_section_texts().keys()
    tab.page.locator('#worked [data-e="a3:2"]:visible').first.hover()
    assert {"a1:2", "a2:2"} <= tab.get_entry_keys("#worked .made")
    tab.page.click("#numbers")
    tab.page.select_option("#notation", "theta")
    weight = network.parameters["W1"][0, 0]
    assert f"{abs(weight):.3f}".rstrip("0") in tab.get_section_texts()["neurons"]
    tab.page.click('[data-walk="backward"]')
    assert tab.get_entry_keys('#scene [data-e^="loss:"]')


def test_an_entry_of_a_concatenation_depends_on_its_one_source():
    model = Network(2, [Dense(1, name="h"), Concat(inputs=["x", "h"])]).model
    links = build_dependency_links(model.equations, list_tensor_entries(model.output))
    assert links == {"a2:1": ["x:1"], "a2:2": ["x:2"], "a2:3": ["a1:1"]}
