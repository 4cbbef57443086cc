"""Keras 3 files, compared with the Keras models that saved them."""

import io
import subprocess
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers

import chalknet

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def save_model(tmp_path):
    def save(model):
        generator = np.random.default_rng(0)
        for variable in model.weights:
            if variable.name in ("kernel", "bias", "beta", "moving_mean"):
                variable.assign(generator.uniform(-1, 1, variable.shape))
            elif variable.name in ("gamma", "moving_variance"):
                variable.assign(generator.uniform(0.01, 2, variable.shape))
        model.save(tmp_path / "model.keras")
        return tmp_path / "model.keras"

    return save


def build_sequential(*parts, shape=(3,)):
    return keras.Sequential([keras.Input(shape), *parts])


def predict_with_keras(model, rows):
    return model(rows.reshape(-1, *model.input_shape[1:]), training=False).detach().numpy()


ACTIVATION_NAMES = [
    *("linear", "relu", "leaky_relu", "relu6", "elu", "selu", "celu", "gelu", "swish", "mish"),
    *("sigmoid", "tanh", "softplus", "softsign", "softmax", "log_softmax", "log_sigmoid"),
    *("exponential", "hard_sigmoid", "hard_silu", "hard_tanh", "tanh_shrink", "squareplus"),
]


@pytest.mark.parametrize("name", ACTIVATION_NAMES)
def test_named_activations(name, save_model, rows, assert_outputs):
    model = build_sequential(layers.Dense(3, name))
    assert_outputs(chalknet.load(save_model(model)), rows, predict_with_keras(model, rows))


LAYERS = {
    "leaky": layers.LeakyReLU,
    "relu": layers.ReLU,
    "capped": lambda: layers.ReLU(max_value=2),
    "general relu": lambda: layers.ReLU(max_value=3, negative_slope=0.1, threshold=1),
    "prelu": lambda: layers.PReLU(keras.initializers.Constant(0.2)),
    "elu": lambda: layers.ELU(0.5),
    "softmax": layers.Softmax,
    "activation": lambda: layers.Activation("tanh"),
    "layer as activation": lambda: layers.Dense(3, layers.LeakyReLU(0.1)),
    "dropout": lambda: layers.Dropout(0.5),
    "noise": lambda: layers.GaussianNoise(1),
    "batch norm": layers.BatchNormalization,
    "no scale": lambda: layers.BatchNormalization(scale=False),
    "no centre": lambda: layers.BatchNormalization(center=False),
    "nested": lambda: keras.Sequential([layers.Dense(5, "tanh"), layers.Dense(3)]),
    "rescaling": lambda: layers.Rescaling([1, 2, 3], np.array([0.5, 0, -1])),
    "typed statistics": lambda: layers.Normalization(mean=[1, 2, 3], variance=[4, 5, 6]),
    "one statistic": lambda: layers.Normalization(axis=None, mean=1, variance=2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, save_model, rows, assert_outputs):
    # The names are in reverse order and the kernels square, so neither reveals the layout.
    first, last = layers.Dense(3, name="dense_1"), layers.Dense(3, use_bias=False, name="dense")
    model = build_sequential(first, LAYERS[name](), last)
    assert_outputs(chalknet.load(save_model(model)), rows, predict_with_keras(model, rows))


def test_scalings_at_both_ends(save_model, rows, assert_outputs):
    before, after = layers.Normalization(), layers.Normalization(invert=True)
    before.adapt(rows / 4 + 1)
    after.adapt(rows[:, :2] * 10 + 100)
    model = build_sequential(layers.Rescaling(0.25, 1), before, layers.Dense(2, "tanh"), after)
    net = chalknet.load(save_model(model))
    assert_outputs(net, rows, predict_with_keras(model, rows))
    assert net.model.input_scaling and net.model.output_scaling and len(net.layers) == 1
    assert net.model.dtype == "float32"
    assert np.array_equal(net.parameters["W1"], model.layers[2].get_weights()[0].T)


def test_images_and_many_layers(save_model, assert_outputs):
    pixels = np.random.default_rng(0).random((5, 12))
    by_channel = layers.Normalization(mean=[1, 2, 3], variance=[4, 5, 6])
    many = [layers.Dense(2, "tanh") for _ in range(12)]
    model = build_sequential(by_channel, layers.Flatten(), *many, shape=(2, 2, 3))
    assert_outputs(chalknet.load(save_model(model)), pixels, predict_with_keras(model, pixels))


@pytest.mark.parametrize(("convolved", "x"), [(True, [[[1, 2]], [[3, 4]]]), (False, [1, 3, 2, 4])])
def test_flatten_orders_the_channels_last(convolved, x, tmp_path):
    """The channels are [1, 2] and [3, 4]. Channels first, the same weights would give 4321."""
    identity = [layers.Conv2D(2, 1, use_bias=False)] if convolved else []
    kernels = [np.eye(2)[None, None]] if convolved else []
    model = build_sequential(
        *identity, layers.Flatten(), layers.Dense(1, use_bias=False), shape=(1, 2, 2)
    )
    model.set_weights([*kernels, np.array([[1], [10], [100], [1000]])])
    model.save(tmp_path / "model.keras")
    assert predict_with_keras(model, np.array([1.0, 3, 2, 4])) == [4231]
    assert chalknet.load(tmp_path / "model.keras")(x) == [4231]
    first = [chalknet.Flatten(), chalknet.Dense(1, "identity", [[1, 10, 100, 1000]], False)]
    assert chalknet.Network([2, 1, 2], first)([[[1, 2]], [[3, 4]]]) == [4321]


CNNS = {
    "classifier": lambda: [
        *(layers.RandomFlip(), layers.RandomRotation(0.3), layers.RandomZoom(0.3)),
        *(layers.RandomTranslation(0.3, 0.3), layers.RandomContrast(0.3)),
        *(layers.RandomBrightness(0.3), layers.SpatialDropout2D(0.5)),
        layers.Normalization(mean=[1, 2, 3], variance=[4, 5, 6]),
        layers.Conv2D(2, (2, 3), (2, 1), "same", activation="tanh"),
        *(layers.BatchNormalization(), layers.MaxPooling2D(2, padding="same")),
        *(layers.Flatten(), layers.BatchNormalization(), layers.Dense(3, "softmax")),
    ],
    "image out": lambda: [
        layers.ZeroPadding2D(((1, 0), (0, 2))),
        layers.Conv2D(2, 2, dilation_rate=2, use_bias=False),
        *(layers.BatchNormalization(), layers.ReLU(), layers.AveragePooling2D((2, 3), 1)),
    ],
    "reshaped": lambda: [layers.Reshape((7, 6, 3)), layers.Reshape((6, 7, 3)), layers.Conv2D(2, 3)],
    "global": lambda: [layers.Conv2D(2, 3), layers.GlobalAveragePooling2D(), layers.Dense(2)],
    "signal": lambda: [
        *(layers.Conv1D(2, 3, padding="causal", dilation_rate=2), layers.MaxPooling1D()),
        *(layers.ZeroPadding1D(), layers.Conv1D(3, 2), layers.GlobalMaxPooling1D(keepdims=True)),
    ],
}


@pytest.mark.parametrize("name", CNNS)
def test_cnns_have_their_channels_first(name, save_model):
    shape = (7, 3) if name == "signal" else (6, 7, 3)
    model = build_sequential(*CNNS[name](), shape=shape)
    net, x = chalknet.load(save_model(model)), np.random.default_rng(0).normal(size=(4, *shape))
    expected = np.moveaxis(predict_with_keras(model, x), -1, 1).astype(float)
    np.testing.assert_allclose(net(np.moveaxis(x, -1, 1)), expected, atol=2e-5, strict=True)


def test_channels_first_data_format(save_model, assert_outputs):
    first = {"data_format": "channels_first"}
    parts = layers.Conv2D(2, 2, **first), layers.MaxPooling2D(**first), layers.Flatten(**first)
    model = build_sequential(*parts, layers.Dense(2), shape=(3, 5, 7))
    x = np.random.default_rng(0).normal(size=(4, 3, 5, 7))
    assert_outputs(chalknet.load(save_model(model)), x, predict_with_keras(model, x))


def test_dynamic_size_is_passed_channels_first(save_model, get_load_error):
    path = save_model(build_sequential(layers.Conv2D(2, 2), shape=(None, None, 3)))
    assert "--inputs" in get_load_error(path)
    assert chalknet.load(path, inputs=(3, 4, 5)).model.output.shape == (2, 3, 4)
    assert "with the channels first" in get_load_error(path, inputs=(4, 5, 3))


def build_functional(forward, inputs=None):
    inputs = inputs or keras.Input((3,))
    return keras.Model(inputs, forward(inputs))


@pytest.mark.parametrize("ending", ["layer", "nested model", "reused layer"])
def test_functional_chain_with_reuse(ending, save_model, rows, assert_outputs):
    shared = layers.Dense(3, "tanh")
    inner, other = build_functional(layers.Dense(3, "elu")), build_sequential(layers.Dense(3))
    last = {"layer": layers.Dense(2), "nested model": inner, "reused layer": shared}[ending]
    model = build_functional(lambda x: last(inner(shared(other(inner(shared(x)))))))
    assert_outputs(chalknet.load(save_model(model)), rows, predict_with_keras(model, rows))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_other_precisions(dtype, save_model):
    model = build_sequential(layers.Dense(2, dtype=dtype))
    net = chalknet.load(save_model(model))
    assert np.array_equal(net.parameters["W1"], model.layers[0].kernel.value.detach().double().T)
    assert net.model.dtype == dtype


def test_lora_is_merged(save_model, rows, assert_outputs):
    model = build_sequential(layers.Dense(2, lora_rank=1))
    model.layers[0].lora_kernel_b.assign(np.ones((1, 2)))
    assert_outputs(chalknet.load(save_model(model)), rows, predict_with_keras(model, rows))


class Dense(layers.Dense):
    def call(self, x):
        return 2 * super().call(x)


class Subclass(keras.Model):
    def call(self, x):
        return x


def double_input(x):
    return 2 * x


def build_quantized_model():
    model = build_sequential(layers.Dense(2))
    model.quantize("int8")
    return model


REFUSED = {
    "groups=2": lambda: build_sequential(layers.Conv1D(2, 2, groups=2), shape=(3, 2)),
    "out of the count": lambda: build_sequential(
        layers.AveragePooling1D(2, 1, "same"), shape=(3, 2)
    ),
    "output that reorders": lambda: build_sequential(
        layers.Conv1D(2, 2), layers.Flatten(), shape=(3, 2)
    ),
    "layer SeparableConv1D": lambda: build_sequential(layers.SeparableConv1D(1, 2), shape=(3, 1)),
    "LSTM in a saved model": lambda: build_sequential(layers.LSTM(1), shape=(3, 1)),
    "layer Lambda": lambda: build_sequential(layers.Lambda(double_input)),
    "layer LayerNormalization": lambda: build_sequential(layers.LayerNormalization()),
    "not a built-in Keras layer": lambda: build_sequential(Dense(2)),
    "custom activation 'double_input'": lambda: build_sequential(layers.Dense(2, double_input)),
    "activation 'sparsemax'": lambda: build_sequential(layers.Dense(2, "sparsemax")),
    "Flatten them first": lambda: build_sequential(
        layers.Conv1D(2, 1), layers.Dense(2), shape=(2, 3)
    ),
    "no fixed input size": lambda: keras.Sequential([layers.Dense(2)]),
    "joining branches with Add": lambda: build_functional(
        lambda x: layers.add([x, layers.Dense(3)(x)])
    ),
    "Multiply": lambda: build_functional(lambda x: layers.Dense(3)(x) * 2),
    "several outputs": lambda: build_functional(lambda x: [layers.Dense(1)(x), layers.Dense(1)(x)]),
    "several inputs": lambda: build_functional(
        layers.Add(), [keras.Input((3,)), keras.Input((3,))]
    ),
    "training=True": lambda: build_functional(lambda x: layers.Dropout(0.5)(x, training=True)),
    "used twice": lambda: build_sequential(d := layers.Dense(3), d, layers.Dense(3)),
    "two nested models": lambda: build_sequential(
        d := layers.Dense(3), build_sequential(d, layers.Dense(3))
    ),
    "is a subclass": Subclass,
    "quantized": build_quantized_model,
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("expected_message", REFUSED)
def test_unsupported_model_is_refused(expected_message, tmp_path, get_load_error):
    REFUSED[expected_message]().save(tmp_path / "model.keras")
    assert expected_message in get_load_error(tmp_path / "model.keras")


def test_model_object_is_refused(get_load_error):
    assert "model.save" in get_load_error(build_sequential(layers.Dense(2)))


def test_damaged_files(save_model, get_load_error):
    path = save_model(build_sequential(layers.Dense(2)))
    content = path.read_bytes()
    for length in (0, 100, len(content) - 30):
        path.write_bytes(content[:length])
        assert "cut short" in get_load_error(path)


def test_external_link_is_refused(save_model, tmp_path, get_load_error):
    path = save_model(build_sequential(layers.Dense(2)))
    with zipfile.ZipFile(path) as archive:
        config, weights = archive.read("config.json"), archive.read("model.weights.h5")
    (tmp_path / "other.h5").write_bytes(weights)
    with h5py.File(changed := io.BytesIO(), "w") as file:
        file["layers"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "layers")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", config)
        archive.writestr("model.weights.h5", changed.getvalue())
    assert "external HDF5 link" in get_load_error(path)


def test_no_framework_is_imported(save_model):
    path = save_model(build_sequential(layers.Dense(2)))
    script = "import sys, chalknet; chalknet.load(sys.argv[1]); print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert not {"keras", "tensorflow", "torch", "sklearn", "onnx", "safetensors"} & set(
        module_names
    )


def test_renormalization_and_low_rank_updates_are_read_as_keras_applies_them(
    save_model, rows, assert_outputs
):
    model = build_sequential(layers.Dense(3, lora_rank=2), layers.BatchNormalization(renorm=True))
    model.layers[0].lora_kernel_b.assign(np.ones((2, 3)))
    assert_outputs(chalknet.load(save_model(model)), rows, predict_with_keras(model, rows))


@pytest.mark.parametrize(
    ("input_shape", "output_shape"), [((1, 3), (1, 4)), ((3,), (2, 2))], ids=["one step", "reshape"]
)
def test_output_has_the_shape_that_keras_gives(input_shape, output_shape, save_model, rows):
    model = build_sequential(layers.Dense(4), layers.Reshape(output_shape), shape=input_shape)
    actual = chalknet.load(save_model(model))(rows.reshape(-1, *input_shape))
    np.testing.assert_allclose(
        actual, predict_with_keras(model, rows).astype(float), atol=2e-5, strict=True
    )
