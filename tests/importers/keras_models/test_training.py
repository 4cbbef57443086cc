"""Values, the loss and a training step equal Keras's, or are refused by name."""

import keras
import numpy as np
import pytest
from keras import layers, losses, optimizers, regularizers

import chalknet
from chalknet import ChalknetError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

X = np.array([[0.5, -1], [1.5, 0.25], [-2, 1]], np.float32)
VALUES = np.array([[0.25, 1], [1, 0], [0, 0.5]], np.float32)
CLASSES = np.array([1, 0, 1])


def build_model(*parts, loss="mse", optimizer=None, shape=(2,), **options):
    model = keras.Sequential([keras.Input(shape), *parts])
    model.compile(optimizer or optimizers.SGD(0.25), loss, **options)
    generator = np.random.default_rng(0)
    for variable in model.weights:
        if variable.name in ("kernel", "bias"):
            variable.assign(generator.uniform(-1, 1, variable.shape))
    return model


@pytest.fixture
def load_model(tmp_path):
    def save_and_load(model):
        model.save(tmp_path / "model.keras")
        return chalknet.load(tmp_path / "model.keras")

    return save_and_load


def assert_step_equals_keras(net, model, y):
    trained = net.train(X, y, steps=1)
    assert trained.losses[0] == pytest.approx(float(model.train_on_batch(X, y)), 1e-5)
    expected = model(X).detach().numpy()
    assert not np.allclose(net(X), expected, atol=1e-4)
    np.testing.assert_allclose(trained.network(X), expected, atol=2e-6)


def assert_only_inference_is_supported(net, model, expected_message):
    expected = model(X, training=False).detach().numpy()
    np.testing.assert_allclose(net(X), expected, atol=2e-6)
    with pytest.raises(ChalknetError, match=expected_message):
        net.gradients(X, expected)
    with pytest.raises(ChalknetError, match=expected_message):
        net.train(X, expected, steps=1, learning_rate=0.1)


def test_mean_absolute_error_step(load_model):
    parts = (layers.Dense(units, "sigmoid", use_bias=False) for units in (5, 1))
    model = build_model(*parts, loss="mae", optimizer="sgd")
    model.set_weights([np.full((2, 5), 0.1), np.full((5, 1), 0.2)])
    trained = load_model(model).train([0, 0], [0], steps=1).network
    np.testing.assert_allclose(trained.parameters["W2"], 0.19882499, atol=2e-8)


SUPPORTED_LOSSES = {
    "string": ("linear", {"loss": "mean_squared_error"}, VALUES),
    "function": ("tanh", {"loss": losses.mean_absolute_error}, VALUES),
    "class in a list": ("linear", {"loss": [losses.MeanSquaredError("mean")]}, VALUES),
    "tuple": ("linear", {"loss": ("MAE",), "loss_weights": (1,)}, VALUES),
    "squared error after softmax": ("softmax", {"loss": "mse"}, VALUES),
    "weighted": ("linear", {"loss": "mse", "loss_weights": [2]}, VALUES),
    "binary": ("sigmoid", {"loss": "binary_crossentropy"}, VALUES[:, :1]),
    "summed binary": ("sigmoid", {"loss": "bce", "loss_weights": 2.0}, VALUES),
    "categorical": ("softmax", {"loss": losses.CategoricalCrossentropy()}, np.eye(2)[CLASSES]),
    "sparse": ("softmax", {"loss": "sparse_categorical_crossentropy"}, CLASSES),
}


@pytest.mark.parametrize("name", SUPPORTED_LOSSES)
def test_compiled_loss_gives_the_same_step(name, load_model):
    activation, options, y = SUPPORTED_LOSSES[name]
    model = build_model(layers.Dense(1 if name == "binary" else 2, activation), **options)
    assert_step_equals_keras(load_model(model), model, y)


def mean_squared_error(y_true, y_pred):
    return (y_true - y_pred) ** 4


UNSUPPORTED_LOSSES = {
    "'huber' has no equivalent": ("linear", {"loss": "huber"}),
    "'mean_squared_error' is user-defined": ("linear", {"loss": mean_squared_error}),
    "'lambda' is user-defined": ("linear", {"loss": lambda y, a: a - y}),
    "reduction='sum'": ("linear", {"loss": losses.MeanSquaredError("sum")}),
    "loss_weights=0.3": ("linear", {"loss": "mse", "loss_weights": [0.3]}),
    "from_logits=True": ("linear", {"loss": losses.BinaryCrossentropy(from_logits=True)}),
    "label_smoothing=0.1": ("softmax", {"loss": losses.CategoricalCrossentropy(False, 0.1)}),
    "ignore_class=0": ("softmax", {"loss": losses.SparseCategoricalCrossentropy(False, 0)}),
    "axis=0": ("softmax", {"loss": losses.CategoricalCrossentropy(axis=0)}),
    "averages over the outputs": ("sigmoid", {"loss": "binary_crossentropy"}),
    "not those of a softmax": ("sigmoid", {"loss": "categorical_crossentropy"}),
}


@pytest.mark.parametrize("expected_message", UNSUPPORTED_LOSSES)
def test_other_loss_is_refused_unless_overridden(expected_message, load_model):
    activation, options = UNSUPPORTED_LOSSES[expected_message]
    model = build_model(layers.Dense(2, activation), **options)
    net = load_model(model)
    assert_only_inference_is_supported(net, model, expected_message)
    expected_loss = np.mean((model(X).detach().numpy() - VALUES) ** 2)
    assert net.replace(loss="mse").gradients(X, VALUES).loss == pytest.approx(expected_loss, 1e-5)


def build_partly_frozen_block():
    block = keras.Sequential([keras.Input((2,)), layers.Dense(2, "tanh"), layers.Dense(2, "tanh")])
    block.trainable = False
    block.layers[0].trainable = True
    return block


SUPPORTED_LAYERS = {
    "L2 on every kernel": lambda: [
        layers.Dense(2, "tanh", kernel_regularizer=regularizers.L2(0.3)),
        layers.Dense(2, kernel_regularizer=regularizers.L1L2(l2=0.3)),
    ],
    "dropout at rate 0": lambda: [layers.Dense(2), layers.Dropout(0)],
    "scalings at both ends": lambda: [
        layers.Normalization(mean=[1, 2], variance=[4, 5]),
        layers.Dense(2, "tanh"),
        layers.Rescaling(2, 1),
    ],
    "frozen layer": lambda: [layers.Dense(2, "tanh", trainable=False), layers.Dense(2)],
    "partly frozen nested model": lambda: [build_partly_frozen_block(), layers.Dense(2)],
    "frozen regularized layer": lambda: [
        layers.Dense(2, "tanh"),
        layers.Dense(2, trainable=False, kernel_regularizer="l1", kernel_constraint="non_neg"),
    ],
    "frozen batch normalization": lambda: [
        layers.BatchNormalization(trainable=False, moving_mean_initializer="ones"),
        layers.Dense(2),
    ],
    "rescaling between activations": lambda: [
        *(layers.Dense(2, "tanh"), layers.Rescaling(2, 1), layers.ELU(), layers.Dense(2))
    ],
    "constant offset as bias": lambda: [
        *(layers.Dense(2, use_bias=False), layers.Rescaling(1, 0.5), layers.ELU())
    ],
}


@pytest.mark.parametrize("name", SUPPORTED_LAYERS)
def test_layers_give_the_same_step(name, load_model):
    model = build_model(*SUPPORTED_LAYERS[name]())
    assert_step_equals_keras(load_model(model), model, VALUES)


UNSUPPORTED_LAYERS = {
    r"Dropout\) is random": lambda: layers.Dropout(0.5),
    r"GaussianNoise\) is random": lambda: layers.GaussianNoise(1),
    "batch statistics": layers.BatchNormalization,
    "trainable negative slope": layers.PReLU,
    "lora_rank=1": lambda: layers.Dense(2, lora_rank=1),
    "kernel_constraint": lambda: layers.Dense(2, kernel_constraint="max_norm"),
    "kernel_regularizer": lambda: layers.Dense(2, kernel_regularizer="l1"),
    "not apply equally": lambda: layers.Dense(2, kernel_regularizer="l2"),
    "bias_regularizer": lambda: layers.Dense(2, bias_regularizer="l2"),
    "activity_regularizer": lambda: layers.Activation("tanh", activity_regularizer="l2"),
    "penalizes its activations": lambda: layers.ActivityRegularization(l2=0.1),
    "folds into W2 .*scaling": lambda: layers.Rescaling(2),
    "folds into W2, b2 .*scaling": lambda: layers.Normalization(mean=1, variance=4),
}


@pytest.mark.parametrize("expected_message", UNSUPPORTED_LAYERS)
def test_layer_that_trains_differently_is_refused(expected_message, load_model):
    middle = UNSUPPORTED_LAYERS[expected_message]()
    model = build_model(layers.Dense(2, "tanh"), middle, layers.Dense(2))
    assert_only_inference_is_supported(load_model(model), model, expected_message)


def test_shared_layer_trains_as_in_keras(load_model):
    inputs, shared = keras.Input((2,)), layers.Dense(2, "tanh", name="tied")
    model = keras.Model(inputs, shared(shared(inputs)))
    model.compile(optimizers.SGD(0.25), "mse")
    net = load_model(model)
    assert_step_equals_keras(net, model, VALUES)
    assert net.model.tied == (("W1", "W2"), ("b1", "b2"))


UNSUPPORTED_OPTIMIZERS = {
    "'Adam'": optimizers.Adam,
    "momentum=0.9": lambda: optimizers.SGD(momentum=0.9),
    "clipnorm=1": lambda: optimizers.SGD(clipnorm=1),
    "weight_decay=0.1": lambda: optimizers.SGD(weight_decay=0.1),
    "schedule": lambda: optimizers.SGD(optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)),
}


@pytest.mark.parametrize("expected_message", UNSUPPORTED_OPTIMIZERS)
def test_other_optimizer_needs_an_explicit_learning_rate(expected_message, load_model):
    model = build_model(layers.Dense(2), optimizer=UNSUPPORTED_OPTIMIZERS[expected_message]())
    net = load_model(model)
    with pytest.raises(ChalknetError, match=expected_message):
        net.train(X, VALUES, steps=1)
    model.compile(optimizers.SGD(0.25), "mse")
    assert_step_equals_keras(net.replace(learning_rate=0.25), model, VALUES)


def test_learning_rate_changed_after_compiling(load_model):
    model = build_model(layers.Dense(2))
    model.optimizer.learning_rate = 0.03
    assert_step_equals_keras(load_model(model), model, VALUES)


@pytest.mark.parametrize(
    "dtype", ["mixed_float16", "mixed_bfloat16", "float16", "bfloat16", "int32"]
)
def test_layer_dtype_is_refused(dtype, load_model):
    model = build_model(layers.Dense(2), layers.Activation("relu", dtype=dtype, name="cast"))
    with pytest.raises(ChalknetError, match=f"layer 'cast': the dtype '{dtype}'"):
        load_model(model)


@pytest.mark.parametrize("dtype", ["int32", "uint8", "bool", "float16"])
def test_input_dtype_is_refused(dtype, load_model):
    inputs = keras.Input((2,), dtype=dtype, name="pixels")
    with pytest.raises(ChalknetError, match=f"layer 'pixels': the dtype '{dtype}'"):
        load_model(keras.Model(inputs, layers.Dense(2)(inputs)))
