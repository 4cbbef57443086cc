"""Networks with exact parameters and an example exactly on a non-differentiable point."""

import chalknet as cn
from chalknet import Dense, Network, Scaling


def create_unit(activation, bias=-0.3, **settings):
    """z = 0.1 x₁ + 0.2 x₂ + bias"""
    return Network(2, [Dense(1, activation, [[0.1, 0.2]], [bias])], **settings)


def create_stack(*layers):
    return Network(2, list(layers))


#: By name: the network, x, y, and the first layer's weight gradient, calculated by hand.
CASES = {
    "relu": (create_unit("relu"), [1, 1], [1], [0, 0]),
    "leaky relu": (create_unit("leaky_relu"), [1, 1], [1], [-0.01, -0.01]),
    "elu": (create_unit("elu(0.5)"), [1, 1], [1], [-0.5, -0.5]),
    "abs": (create_unit("abs(z)"), [1, 1], [1], [0, 0]),
    "abs with a factor": (create_unit("abs(3*z - 0.9)", 0), [1, 1], [1], [0, 0]),
    "clamp": (create_unit("max(0.3, min(1, z))", 0), [1, 1], [1], [0, 0]),
    "max of a curve": (create_unit("max(0, tanh(z - 0.3))", 0), [1, 1], [1], [0, 0]),
    "jump with a derivative": (create_unit("z if z > 0.3 else 0", 0), [1, 1], [1], [0, 0]),
    "perceptron": (create_unit("step"), [1, 1], [0], [0, 0]),
    "absolute error": (create_unit("identity", 0, loss="absolute_error"), [1, 1], [0.3], [0, 0]),
    "input scaling": (
        create_unit("relu", input_scaling=Scaling([2019.1, 0], [0.1, 1])),
        [2019.2, 1],
        [1],
        [0, 0],
    ),
    "activation layer": (
        create_stack(Dense(1, "identity", [[0.1, 0.2]], [-0.3]), cn.Activation("relu")),
        [1, 1],
        [1],
        [0, 0],
    ),
    "cancellation in an earlier layer": (
        create_stack(Dense(1, "relu", [[1000.1, 0]], [-1000]), Dense(1, "relu", [[1]], [-0.1])),
        [1, 1],
        [1],
        [0, 0],
    ),
    "after tanh": (
        create_stack(Dense(1, "tanh", [[0.1, 0.2]], [-0.3]), Dense(1, "relu", [[5]], False)),
        [1, 1],
        [1],
        [0, 0],
    ),
    "convolution": (
        Network([1, 2], [cn.Conv1D(1, 2, "relu", weights=[0.1, 0.2], bias=-0.3)]),
        [[1, 1]],
        [[1]],
        [0, 0],
    ),
    # Both windows give 0.3, so the gradient is the first window's: (0.3 − 1) · (1, 0).
    "max pooling": (
        Network(
            [1, 4],
            [cn.Conv1D(1, 2, "identity", stride=2, weights=[0.3, 0.1], bias=False), cn.MaxPool(2)],
        ),
        [[1, 0, 0, 3]],
        [[1]],
        [-0.7, 0],
    ),
    # h₁ = 0.2, and z₂ = 0.1 + h₁ − 0.3.
    "recurrence": (
        Network([2, 1], [cn.RNN(1, "relu", [[0.1]], [[1]], [-0.3]), cn.LastStep()]),
        [[5], [1]],
        [1],
        [0],
    ),
}
