"""Networks for the proofreader's tests, and a verdict on one formula."""

import tomllib
from dataclasses import replace
from functools import cache

from chalknet import RNN, Conv2D, Dense, Flatten
from chalknet.model.layers.equations import EquationLayer
from chalknet.model.model import Model
from chalknet.parsing.latex.statements import split_statements
from chalknet.parsing.latex.tokens import tokenize_latex
from chalknet.typesetting.notations.notation import parse_notation
from chalknet.verification.proofreading.reader import Proofreader
from chalknet.verification.proofreading.symbols_file import parse_symbols

RADIAL_BASIS = "q[i] = sum[j]((x[j] - C[i,j])^2); a[i] = exp(-gamma[i] * q[i])"
#: Each network's inputs, layers and loss.
NETWORKS = {
    "shallow": (3, [Dense(4), Dense(2)], "half_squared_error"),
    "deep": (3, [Dense(4), Dense(5), Dense(2)], "half_squared_error"),
    "classifier": (3, [Dense(4, "tanh"), Dense(1)], "binary_cross_entropy"),
    "logistic": (3, [Dense(1)], "binary_cross_entropy"),
    "softmax": (784, [Dense(128, "relu"), Dense(10, "softmax")], "cross_entropy"),
    "regression": (3, [Dense(4, "tanh"), Dense(2, "identity")], "half_squared_error"),
    "recurrent": ([4, 2], [RNN(3)], "half_squared_error"),
    "convolution": ([1, 4, 4], [Conv2D(2, 2), Flatten(), Dense(2)], "half_squared_error"),
    "typed": (
        3,
        [EquationLayer(RADIAL_BASIS, {"C": True, "gamma": True}, sizes={"i": 2})],
        "half_squared_error",
    ),
}


@cache
def build_model(name):
    inputs, layers, loss = NETWORKS[name]
    return Model(inputs=inputs, layers=layers, loss=loss)


def judge_formula(latex, network="shallow", notation="ng", symbols_toml=""):
    model = build_model(network) if isinstance(network, str) else network
    symbols = parse_symbols(tomllib.loads(symbols_toml))
    notation = replace(parse_notation(notation), **symbols.notation_overrides)
    statement = split_statements(list(tokenize_latex(latex)))[0]
    return Proofreader(model, notation, symbols).judge_statement(statement, latex)
