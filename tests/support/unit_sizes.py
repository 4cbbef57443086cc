"""A network for each layer type. Its keyword arguments are its sizes, which may be set to 1."""

import inspect

import chalknet as cn
from chalknet import Dense, Network


def create_pooling_factory(layer_class):
    def create_network(channels=2, rows=3, columns=2, window=2):
        pool = layer_class([min(window, rows), min(window, columns)], 1)
        return Network([channels, rows, columns], [cn.Conv2D(channels, 1, "tanh"), pool])

    return create_network


def create_recurrence_factory(layer_class):
    return lambda steps=2, inputs=3, units=2: Network([steps, inputs], [layer_class(units)])


def create_summary_factory(layer_class):
    return lambda steps=3, units=2: Network([steps, 2], [Dense(units), layer_class(), Dense(2)])


def create_merge_factory(layer_class):
    def create_network(steps=2, inputs=3, units=2):
        branches = [Dense(units, "tanh", name=name, inputs=["x"]) for name in "uv"]
        return Network([steps, inputs], [*branches, layer_class(inputs=["u", "v"]), Dense(2)])

    return create_network


def create_gated_network(inputs=3, units=2):
    equations = "a[i] = x[i] * sigmoid(sum[j](G[i, j] * x[j]))"
    gate = cn.EquationLayer(equations, parameters=["G"])
    return Network(inputs, [Dense(units, "tanh"), gate])


def create_stop_gradient_network(steps=2, units=3):
    """The first layer gets a gradient through the skip connection alone."""
    layers = [Dense(units, "tanh"), cn.StopGradient(), Dense(units, "tanh"), cn.Residual(2)]
    return Network([steps, 2], layers)


FACTORIES = {
    "dense": lambda inputs=3, hidden=2, outputs=2: Network(
        inputs, [Dense(hidden, "relu"), Dense(outputs, "softmax")]
    ),
    "activation": lambda units=2: Network(2, [Dense(units, "identity"), cn.Activation("tanh")]),
    "conv1d": lambda channels=2, length=3, filters=2, kernel=2: Network(
        [channels, length], [cn.Conv1D(filters, min(kernel, length), "tanh", stride=2)]
    ),
    "conv2d": lambda channels=2, rows=3, columns=2, filters=2, kernel=2: Network(
        [channels, rows, columns],
        [cn.Conv2D(filters, [min(kernel, rows), min(kernel, columns)], "tanh")],
    ),
    "max_pool": create_pooling_factory(cn.MaxPool),
    "avg_pool": create_pooling_factory(cn.AvgPool),
    "flatten": lambda channels=2, rows=3, columns=2: Network(
        [channels, rows, columns], [cn.Conv2D(channels, 1), cn.Flatten(), Dense(2)]
    ),
    "last_step": create_summary_factory(cn.LastStep),
    "mean_step": create_summary_factory(cn.MeanStep),
    "rnn": create_recurrence_factory(cn.RNN),
    "gru": create_recurrence_factory(cn.GRU),
    "lstm": create_recurrence_factory(cn.LSTM),
    "embedding": lambda steps=2, tokens=3, units=2: Network(steps, [cn.Embedding(tokens, units)]),
    "positions": lambda steps=2, units=3: Network([steps, units], [cn.Positions()]),
    "attention": lambda steps=3, inputs=3, heads=2, size=2: Network(
        [steps, inputs], [cn.Attention(heads, size, causal=True, bias=True)]
    ),
    "layer_norm": lambda steps=2, units=3: Network([steps, 2], [Dense(units), cn.LayerNorm()]),
    "residual": lambda steps=2, units=3: Network([steps, units], [Dense(units), cn.Residual()]),
    "transformer": lambda steps=2, heads=2, size=2, hidden=3: Network(
        [steps, heads * size], [cn.Transformer(hidden, heads)]
    ),
    "add": create_merge_factory(cn.Add),
    "multiply": create_merge_factory(cn.Multiply),
    "concat": create_merge_factory(cn.Concat),
    "equations": create_gated_network,
    "stop_gradient": create_stop_gradient_network,
    "tied": lambda steps=2, units=3: Network(
        [steps, units], [Dense(units, "tanh", name="h"), cn.Tied("h")]
    ),
    "upsample": lambda channels=2, rows=3, columns=2, scale=2: Network(
        [channels, rows, columns], [cn.Conv2D(channels, 1, "tanh"), cn.Upsample(scale)]
    ),
}


def list_sizes(layer_type):
    return list(inspect.signature(FACTORIES[layer_type]).parameters)


def create_network(layer_type, unit_sizes):
    """Return the network with each of `unit_sizes` set to 1, and with drawn parameters."""
    return FACTORIES[layer_type](**dict.fromkeys(unit_sizes, 1)).initialized(0)
