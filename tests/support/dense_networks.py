"""Seeded networks for property tests."""

import random

import chalknet
from chalknet import Activation, Dense, Network

SMOOTH_ACTIVATIONS = ["identity", "sigmoid", "tanh", "gelu", "silu", "softplus", "softmax"]
NONSMOOTH_ACTIVATIONS = ["relu", "leaky_relu", "elu"]
DISCONTINUOUS_ACTIVATIONS = ["step", "threshold", "sign"]
ACTIVATIONS = SMOOTH_ACTIVATIONS + NONSMOOTH_ACTIVATIONS + DISCONTINUOUS_ACTIVATIONS
NOTATIONS = ["ng", "theta", "nielsen", "goodfellow", "bishop", "d2l", "pytorch", "prince"]


def create_random_network(seed, activations=ACTIVATIONS, max_width=4, max_depth=3, examples=1):
    """Return a dense network with short decimal parameters, and `examples` labelled examples."""
    generator = random.Random(seed)

    def draw_decimals(count, scale=10):
        return [generator.randint(-12, 12) / scale for _ in range(count)]

    inputs = size = generator.randint(1, max_width)
    layers = []
    for _ in range(generator.randint(1, max_depth)):
        units = generator.randint(1, max_width)
        scale = generator.choice([10, 10, 100, 4])
        weights = [draw_decimals(size, scale) for _ in range(units)]
        bias = draw_decimals(units) if generator.random() < 0.8 else False
        if generator.random() < 0.12:
            layers += [
                Dense(units, "identity", weights, bias),
                Activation(generator.choice(activations)),
            ]
        else:
            layers.append(Dense(units, generator.choice(activations), weights, bias))
        size = units
    x = [draw_decimals(inputs, generator.choice([1, 4, 10])) for _ in range(examples)]
    classes = [generator.randrange(max(size, 2)) for _ in range(examples)]
    if size == 1 and layers[-1].function.name == "softmax":
        classes = [1] * examples
    return Network(inputs, layers).with_examples(x, encode_one_hot(classes, size))


def encode_one_hot(classes, size):
    return [[c] if size == 1 else [int(unit == c) for unit in range(size)] for c in classes]


def create_seeded_network(shorthand, activation=None, examples=1, **settings):
    net = chalknet.load(shorthand, activation=activation).replace(**settings).initialized(0)
    size = net.model.sizes[0]
    x = [[((7 * j + 3 * e) % 9 - 4) / 4 for j in range(size)] for e in range(examples)]
    return net.with_examples(
        x, encode_one_hot([e % 2 for e in range(examples)], net.model.sizes[-1])
    )
