"""Solves a dense network's exercises in plain NumPy, optionally with a known mistake."""

import csv
import json

import numpy as np


def compute_softmax(z, axis=1):
    return np.exp(z) / np.exp(z).sum(axis, keepdims=True)


def compute_sigmoid(z):
    return 1 / (1 + np.exp(-z))


FUNCTIONS = {
    "sigmoid": compute_sigmoid,
    "tanh": np.tanh,
    "softmax": compute_softmax,
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
}
DERIVATIVES = {
    "sigmoid": lambda z, a: a * (1 - a),
    "tanh": lambda z, a: 1 - a * a,
    "relu": lambda z, a: 1.0 * (z > 0),
    "identity": lambda z, a: 1,
}


def solve_exercise(layers, x, y=None, rate=None, mistake=None, digits=None):
    """Return all arrays by name, with one example per row.

    `layers` has (W, b, activation), and `mistake` is (name, layer).
    With `digits`, each result is rounded before it is used.
    """
    values = {"a0": x}
    m, last = len(x), len(layers)

    def has_mistake(name, layer):
        return mistake in ((name, layer), (name, "all"))

    def record(name, value):
        values[name] = value if digits is None else np.round(value, digits)
        return values[name]

    for n, (W, b, g) in enumerate(layers, 1):
        source = values[f"z{n - 1}" if n > 1 and has_mistake("z-for-a", n) else f"a{n - 1}"]
        bias = (
            0
            if has_mistake("no-bias", n)
            else b[:, None]
            if has_mistake("bias-by-example", n)
            else b
        )
        z = record(f"z{n}", source @ (W if has_mistake("transposed", n) else W.T) + bias)
        z = values[f"z{n - 1}"][:, : len(W)] if has_mistake("earlier-layer", n) else z
        a = compute_softmax(z, 0) if has_mistake("softmax-axis", n) else FUNCTIONS[g](z)
        a = record(f"a{n}", z if has_mistake("no-activation", n) else a)
    if y is None:
        return values
    with np.errstate(all="ignore"):
        terms = -y * np.log(a) if g == "softmax" else (a - y) ** 2 / 2
    values["cost"] = record("loss", terms.sum(1)).mean()
    da = (y - a) if has_mistake("wrong-sign", last) else (a - y)
    for n, (W, b, g) in reversed(list(enumerate(layers, 1))):
        z, a = values[f"z{n}"], values[f"a{n}"]
        if has_mistake("a-for-z", n):
            z, a = a, FUNCTIONS[g](a)
        dz = record(
            f"dz{n}",
            da if g == "softmax" or has_mistake("no-slope", n) else da * DERIVATIVES[g](z, a),
        )
        divisor = 1 if has_mistake("no-mean", n) else m * m if has_mistake("mean-twice", n) else m
        dw = record(f"dw{n}", dz.T @ values[f"a{n - 1}"] / divisor)
        db = record(f"db{n}", dz.sum(0) / divisor)
        step = (
            1
            if has_mistake("no-rate", n)
            else (rate or 0) * (-1 if has_mistake("uphill", n) else 1)
        )
        new = record(f"new_w{n}", W - step * dw)
        record(f"new_b{n}", b - step * db)
        back = (
            new
            if has_mistake("early-update", n)
            else W.T
            if has_mistake("transposed-back", n)
            else W
        )
        da = dz @ back
    return values


def load_variant(directory, student):
    """A variant's layers, its examples by question, and its rate, from its network file alone."""
    file = json.loads((directory / "variants" / f"{student}.json").read_text("utf-8"))
    layers = [
        (
            np.array(layer["weights"], float),
            np.array(layer["bias"], float),
            layer.get("activation", "sigmoid"),
        )
        for layer in file["layers"]
    ]
    examples = {}
    for example in file["examples"]:
        examples.setdefault(example["name"].split()[0], []).append(example)
    data = {
        name: [np.array([e[k] for e in group], float) if k in group[0] else None for k in "xy"]
        for name, group in examples.items()
    }
    return layers, data, file.get("learning_rate")


def get_answer_value(values, column, batch):
    """The number for a column such as q2_dW1_1_2, in the default notation."""
    name = column.lower().split("_", 1)[1]
    index = []
    while name[-1].isdigit() and name[-2] == "_":
        name, index = name[:-2], [int(name[-1]) - 1, *index]
    array = np.asarray(values[name])
    if name.lstrip("d")[0] in "zal":
        index = index[::-1] if batch else [0, *index]
    return float(array[tuple(index)])


def read_csv_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_csv_rows(path, table, **settings):
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(table[0]), **settings)
        writer.writeheader()
        writer.writerows(table)
