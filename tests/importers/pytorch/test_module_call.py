"""State, dtypes, output shapes and tensor attributes of torch modules, against torch itself."""

from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import chalknet
from chalknet import ChalknetError
from chalknet.verification.source_comparison import compare_with_source_model


def accumulate_output(module, x):
    output = module.first(x)
    if module.memory is not None and len(module.memory) == len(x):
        output = output + module.memory
    module.memory = output.detach()
    return output


def count_in_python(module, x):
    module.memory += 1
    return module.first(x) * (1 if module.memory < 100 else 2)


def count_in_buffer(module, x):
    module.mean.data.add_(1)
    return module.first(x) * (1 if module.mean[0] < 100 else 2)


def count_in_object(module, x):
    module.memory.count += 1
    return module.first(x) * (1 if module.memory.count < 100 else 2)


def delay_output(module, x):
    module.memory.append(module.first(x))
    return module.memory[-1] + module.memory[0].mean()


def build_closure():
    previous = {}

    def forward(module, x):
        output = module.first(x) + previous.get(len(x), 0)
        previous[len(x)] = output
        return output

    return forward


@pytest.mark.parametrize(
    ("forward", "memory", "expected_message"),
    [
        (accumulate_output, None, "the attribute memory"),
        (count_in_python, 0, "the attribute memory"),
        (count_in_buffer, None, "the attribute mean"),
        (count_in_object, SimpleNamespace(count=0), "the attribute memory.count"),
        (delay_output, deque([torch.zeros(1)] * 20, 20), "the attribute memory["),
        (build_closure(), None, "a tensor from the previous call"),
    ],
)
def test_stateful_module_is_refused(
    forward, memory, expected_message, build_subclass, get_load_error
):
    module = build_subclass(forward)
    module.memory = memory
    assert f"keeps state between calls, in {expected_message}" in get_load_error(module, inputs=3)


def test_different_first_call_is_refused(build_subclass, get_load_error):
    def forward(module, x):
        gain, module.gain = module.gain, 1
        return module.first(x) * gain

    module = build_subclass(forward)
    module.gain = 2
    assert "keeps a state" in get_load_error(module)


def test_caches_and_stored_activations_are_not_state(build_subclass, rows, assert_outputs):
    def forward(module, x):
        if module.cache is None:
            module.cache = torch.arange(4.0)
        module.batch_size, module.activations["first"] = len(x), module.first(x)
        return module.activations["first"] + module.cache

    module = build_subclass(forward)
    module.cache, module.activations = None, {}
    assert_outputs(chalknet.load(module), rows, module(torch.tensor(rows).float()).detach())
    # The module now holds results of autograd, which deepcopy refuses.
    assert chalknet.load(module).model.has_all_values


def run_under_autocast(module, x):
    with torch.autocast("cpu"):
        return module.first(x)


def scale_data_in_place(module, x):
    output = module.first(x)
    output.data.mul_(2)
    return output


@pytest.mark.parametrize(
    ("forward", "expected_message"),
    [
        (run_under_autocast, "first (Linear): computing in torch.bfloat16 under autocast"),
        (lambda m, x: m.first(x.half().float()), "torch.float16"),
        (lambda m, x: m.first(x.int().float()), "torch.int32"),
        (lambda m, x: m.first(x.byte().float()), "torch.uint8"),
        (torch.inference_mode()(lambda m, x: m.first(x)), "torch.inference_mode inside forward"),
        (scale_data_in_place, "changed in place"),
    ],
)
def test_lossy_operation_is_refused(forward, expected_message, build_subclass, get_load_error):
    assert expected_message in get_load_error(build_subclass(forward))


def test_truncation_is_refused_despite_an_unused_embedding(build_subclass, get_load_error):
    module = build_subclass(lambda m, x: m.first(x.long().float()))
    module.unused = nn.Embedding(2, 2)
    assert "torch.int64" in get_load_error(module, inputs=3)


def test_callers_autocast_is_ignored():
    module = nn.Linear(3, 2)
    with torch.autocast("cpu"):
        net = chalknet.load(module)
    assert net == chalknet.load(module)


def test_device_and_layout_attributes_can_be_read(build_subclass, rows, assert_outputs):
    def forward(module, x):
        flags = [x.is_xpu, x.is_mps, x.is_meta, x.is_sparse, x.is_quantized, x.is_complex()]
        assert not any(flags) and x.is_cpu and x.get_device() == -1
        assert x.stride(1) == 1 and x.element_size() == x.itemsize and x.nelement()
        return module.first(x) + x.new_full((4,), 2)

    module = build_subclass(forward)
    assert_outputs(chalknet.load(module), rows, module(torch.tensor(rows).float()).detach())


def test_transformer_with_tanh_gelu_agrees_with_its_source():
    block = nn.TransformerEncoderLayer(4, 2, 5, 0, nn.GELU("tanh"), batch_first=True)
    net = chalknet.load(block.double().eval(), inputs=(3, 4))
    (comparison,) = compare_with_source_model(net.compiled, net.source)
    assert comparison.failure is None
    assert comparison.max_difference < 1e-12


OUTPUT_SHAPE_CASES = {
    "one step": (lambda m, x: m.first(x), (1, 3)),
    "one scaled step": (lambda m, x: 2 * m.first(x - m.mean).tanh() + 1, (1, 3)),
    "two leading axes": (lambda m, x: m.first(x), (2, 1, 3)),
    "two axes of one": (lambda m, x: m.first(x), (1, 1, 3)),
    "squeezed": (lambda m, x: m.first(x) @ m.out.weight[0], (3,)),
    "unsqueezed": (lambda m, x: m.first(x)[None], (3,)),
    "unflattened": (lambda m, x: m.first(x).unflatten(1, (2, 2)), (3,)),
    "merged with the batch": (lambda m, x: m.first(x).view(-1), (3,)),
    "kept step axis": (lambda m, x: m.first(x).mean(1, keepdim=True), (2, 3)),
    "activation only": (lambda m, x: x.tanh(), (2, 2, 3)),
}


@pytest.mark.parametrize("name", OUTPUT_SHAPE_CASES)
def test_output_has_the_shape_of_the_source(name, build_subclass):
    forward, shape = OUTPUT_SHAPE_CASES[name]
    module = build_subclass(forward).double()
    net = chalknet.load(module, inputs=shape)
    for example_count in (1, 5, 5):  # The repeated size takes the cached route.
        x = torch.randn(example_count, *shape).double()
        np.testing.assert_allclose(net(x.numpy()), module(x).detach().numpy(), strict=True)


def test_one_step_is_a_sequence():
    net = chalknet.load(nn.Linear(2, 2), inputs=(1, 2))
    assert net.model.input.shape == net.model.output.shape == net([[1, 2]]).shape == (1, 2)


def test_output_shape_survives_training_and_saving(build_subclass, tmp_path):
    net = chalknet.load(build_subclass(OUTPUT_SHAPE_CASES["unflattened"][0]))
    x = np.ones((5, 3))
    net.train(x, np.zeros((5, 2, 2)), steps=1).network.save(tmp_path / "trained.toml")
    restored = chalknet.load(tmp_path / "trained.toml")
    assert restored(x).shape == (5, 2, 2)
    assert restored(x[0]).shape == (2, 2)


@pytest.mark.parametrize("shape", [(2, 2), (-1, 3), (-1, -1), (-1, 0), "4", (-1, 2.0)])
def test_invalid_output_shape_is_rejected(shape):
    with pytest.raises(ChalknetError, match="output_shape"):
        chalknet.load("2-4").replace(output_shape=shape)


def test_page_of_a_module_with_examples_has_the_sections_of_its_notes(tmp_path):
    net = chalknet.load(nn.Sequential(nn.Linear(1, 1), nn.Dropout())).with_examples([[1], [2]])
    net.write(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert 'id="weights"' in page
    assert 'id="matrices"' not in page
