"""Weight files, compared with the models whose arrays they hold."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from sklearn.neural_network import MLPRegressor
from torch import nn

import chalknet


@pytest.fixture
def save_npz(tmp_path):
    def save(*unnamed, **named):
        np.savez(tmp_path / "weights.npz", *unnamed, **named)
        return tmp_path / "weights.npz"

    return save


@pytest.fixture
def save_safetensors(tmp_path):
    def save(module):
        save_file(module.state_dict(), tmp_path / "weights.safetensors")
        return tmp_path / "weights.safetensors"

    return save


def predict_with_torch(module, rows):
    return module.double()(torch.tensor(rows)).detach().numpy()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_square_layers_in_natural_order(dtype, save_safetensors, rows, assert_outputs):
    parts = (part for n in range(7) for part in (nn.Linear(3, 3, bias=n != 2), nn.Tanh()))
    module = nn.Sequential(*parts).to(dtype)
    net = chalknet.load(save_safetensors(module), activation="tanh")
    assert_outputs(net, rows, predict_with_torch(module, rows), 1e-12)
    assert net.model.dtype == ("float64" if dtype == torch.float64 else "float32")


def test_shapes_determine_the_layer_order(save_safetensors, build_subclass, rows, assert_outputs):
    module = build_subclass(lambda m, x: m.out(m.square(m.first(x).relu()).tanh()))
    del module.mean, module.std
    net = chalknet.load(save_safetensors(module), activation="max(0, z),tanh,identity")
    assert_outputs(net, rows, predict_with_torch(module, rows), 1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("matrix", "bias", "has_row_per_unit"),
    [
        ("fc{}.weight", "fc{}.bias", True),
        ("params/Dense_{}/kernel", "params/Dense_{}/bias", False),
        ("dense_{}/kernel:0", "dense_{}/bias:0", False),
        ("coefs_{}", "intercepts_{}", False),
        ("mlp/~/linear_{}/w", "mlp/~/linear_{}/b", False),
        ("W{}", "b{}", True),
        ("W{}", "b{}", False),
        ("weights_{}", "biases_{}", False),
        ("W_layer{}", "b_layer{}", True),
    ],
)
def test_key_layouts(matrix, bias, has_row_per_unit, save_npz, rows, assert_outputs):
    estimator = MLPRegressor(hidden_layer_sizes=(3, 5), max_iter=5, random_state=0)
    estimator.fit(rows, rows[:, :2])
    arrays = {
        matrix.format(n): w.T if has_row_per_unit else w for n, w in enumerate(estimator.coefs_)
    }
    arrays |= {bias.format(n): b[:, None] for n, b in enumerate(estimator.intercepts_)}
    net = chalknet.load(save_npz(**arrays), activation=["relu", "relu", "identity"])
    assert_outputs(net, rows, estimator.predict(rows), 1e-12)


def test_unnamed_arrays(save_npz, rows, assert_outputs):
    module = nn.Sequential(nn.Linear(3, 4, bias=False), nn.Linear(4, 4), nn.Linear(4, 2))
    path = save_npz(*(parameter.detach().numpy().T for parameter in module.parameters()))
    assert_outputs(
        chalknet.load(path, activation="identity"), rows, predict_with_torch(module, rows), 1e-12
    )


def test_input_count_determines_the_orientation(save_npz, get_load_error):
    path = save_npz(W=np.arange(6.0).reshape(2, 3))
    assert "both as they are and transposed" in get_load_error(path, activation="relu")
    assert chalknet.load(path, activation="relu", inputs=2).model.sizes == [2, 3]
    assert chalknet.load(path, activation="relu", inputs=["a", "b", "c"]).model.sizes == [3, 2]


def test_activations_must_be_named(save_safetensors, get_load_error):
    path = save_safetensors(nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)))
    assert "2 layers, but no activations" in get_load_error(path)
    assert "3 activations for 2 layers" in get_load_error(path, activation="relu,relu,relu")
    assert "Did you mean 'relu'" in get_load_error(path, activation="rellu")


SQUARE, WIDE = np.arange(4.0).reshape(2, 2), np.ones((2, 3))


@pytest.mark.parametrize(
    ("arrays", "expected_message"),
    [
        ({"W1": SQUARE, "b1": np.ones(2)}, "both as they are and transposed"),
        ({"encoder.weight": WIDE, "decoder.weight": WIDE.T}, "more than one order"),
        ({"0.weight": WIDE, "1.weight": WIDE}, "don't form one chain"),
        ({"0.weight": WIDE, "0.bias": np.ones(3)}, "don't fit their biases"),
        ({"0.weight": SQUARE, "1.kernel": SQUARE}, "mix two"),
        ({"W1": WIDE, "b2": np.ones(2)}, "'b2' has no matrix"),
        ({"W1": WIDE, "w_1": WIDE}, "clash"),
        ({"0.weight": WIDE, "mean": np.ones(3)}, "'mean' names neither"),
        ({"0.weight": WIDE * np.nan}, "'0.weight': a parameter is nan"),
        ({"0.weight": WIDE.astype(np.int8)}, "holds int8"),
        ({"W": np.array([WIDE, None], object)}, "is a pickle"),
        ({}, "holds no weights"),
    ],
)
def test_refused_arrays(arrays, expected_message, save_npz, get_load_error):
    assert expected_message in get_load_error(save_npz(**arrays), activation="relu")


@pytest.mark.parametrize(
    ("part", "expected_message"),
    [
        (nn.BatchNorm1d(4), "belongs to a BatchNorm"),
        (nn.Conv1d(4, 4, 2), "convolution"),
        (nn.RNNCell(4, 4), "recurrent"),
        (nn.LayerNorm(4), "'1.weight' is not a dense layer's matrix"),
    ],
)
def test_refused_layers(part, expected_message, save_safetensors, get_load_error):
    assert expected_message in get_load_error(
        save_safetensors(nn.Sequential(nn.Linear(3, 4), part)), activation="relu"
    )


def test_truncated_files(save_npz, save_safetensors, get_load_error):
    for path in (save_npz(W1=WIDE), save_safetensors(nn.Linear(3, 2))):
        content = path.read_bytes()
        for length in (0, 20, len(content) - 1):
            path.write_bytes(content[:length])
            assert "cut short" in get_load_error(path, activation="relu")


def test_shared_layer_saved_once_is_restored(tmp_path, rows, assert_outputs):
    shared = nn.Linear(3, 3)
    module = nn.Sequential(shared, nn.Tanh(), nn.Linear(3, 3), nn.Tanh(), shared, nn.Tanh())
    save_model(module, tmp_path / "weights.safetensors")
    net = chalknet.load(tmp_path / "weights.safetensors", activation="tanh")
    assert_outputs(net, rows, predict_with_torch(module, rows), 1e-12)
    assert list(net.gradients(rows, rows).gradients) == ["W1", "b1", "W2", "b2"]


def test_integer_weights_are_exact_or_refused(save_npz, get_load_error):
    net = chalknet.load(save_npz(coef_=np.array([[2**24 + 1]], np.int32)), activation="identity")
    assert net([1]) == [2**24 + 1]
    assert "int64" in get_load_error(
        save_npz(coef_=np.array([[2**53 + 1]], np.int64)), activation="identity"
    )
