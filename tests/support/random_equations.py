"""Random typed equations, as text and as plain loops over PyTorch scalars."""

import random
import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import chalknet as cn

INDICES = "ijkt"
#: Names that mean something else in Python, in generated code or in SymPy.
AWKWARD_NAMES = ("lambda", "np", "X", "dW", "W", "w", "γ", "gamma", "e", "m", "n", "cost", "H", "h")


class Term(NamedTuple):
    text: str
    #: Takes a function that reads an entry, and the values of the indices.
    evaluate: Callable


def to_scalar(number):
    return torch.tensor(float(number), dtype=torch.float64)


UNARY = {
    "tanh({0})": torch.tanh,
    "sigmoid({0})": torch.sigmoid,
    "relu({0})": F.relu,
    "elu({0})": F.elu,
    "sin({0})": torch.sin,
    "abs({0})": torch.abs,
    "(-{0})": torch.neg,
    "{0}^2": torch.square,
    "max(0, {0})": F.relu,
    "min(1/4, {0})": lambda u: 0.25 - F.relu(0.25 - u),
    "sqrt(1 + {0}^2)": lambda u: torch.sqrt(1 + u * u),
    "log(1 + exp({0}))": lambda u: torch.log1p(torch.exp(u)),
    "(1 / (1 + exp(-{0})))": torch.sigmoid,
    "(exp({0}) / (2 + exp({0})))": lambda u: u.exp() / (2 + u.exp()),
    "(sqrt({0}) if {0} > 0.0123 else {0})": lambda u: u.sqrt() if u > 0.0123 else u,
    "({0}^2 / 2 if abs({0}) <= 1 else abs({0}) - 1/2)": lambda u: F.huber_loss(u, 0 * u.detach()),
}
BINARY = {
    "({0} + {1})": torch.add,
    "({0} - {1})": torch.sub,
    "({0} * {1})": torch.mul,
    "({1} * {0})": torch.mul,
    "({0} / (1 + {1}^2))": lambda u, v: u / (1 + v * v),
    "max({0}, {1})": torch.maximum,
    "({0} if {1} > 0.0321 else 2 * {1})": lambda u, v: u if v > 0.0321 else 2 * v,
    "({0} if {0} + 0.0117 < {1} else -{1})": lambda u, v: u if u + 0.0117 < v else -v,
}
REDUCTIONS = {
    "sum": torch.sum,
    "mean": torch.mean,
    "max": lambda values: values[values.argmax()],
    "min": lambda values: values[values.argmin()],
    "logsumexp": partial(torch.logsumexp, dim=0),
}
NORMALIZATIONS = {
    "softmax[{0}]({1})": F.softmax,
    "log_softmax[{0}]({1})": F.log_softmax,
    "(exp({1}) / sum[{0}](exp({1})))": F.softmax,
}
#: Each takes the axis's size, then the values of two indices.
AFFINE_SUBSCRIPTS = {
    "{1} + 1": lambda n, p, q: p + 1,
    "{1} - 1": lambda n, p, q: p - 1,
    "{1} - 2": lambda n, p, q: p - 2,
    "2 * {1} - 1": lambda n, p, q: 2 * p - 1,
    "{0} + 1 - {1}": lambda n, p, q: n + 1 - p,
    "{1} + {2} - 1": lambda n, p, q: p + q - 1,
    "({1} + 1) / 2": lambda n, p, q: Fraction(p + 1, 2),
}


def subtract_last(*values):
    return sum(values[:-1]) - values[-1]


def combine_terms(template, function, *terms):
    compares_terms = re.search(r" if (abs|\{0\}|\{1\} > 0)", template)
    if compares_terms and any(" if " in term.text for term in terms):  # The language forbids that.
        template, function = "-{0}" if len(terms) == 1 else "{0} - {1}", subtract_last

    def evaluate(read, values):
        return function(*(term.evaluate(read, values) for term in terms))

    return Term("(" + template.format(*(term.text for term in terms)) + ")", evaluate)


class RandomEquations:
    """A typed layer and a typed loss. An index has the same size wherever it is used."""

    def __init__(self, seed, min_size=2, max_size=3, max_depth=2):
        self._random = random.Random(seed)
        self._max_depth = max_depth
        self.sizes = {index: self._random.randint(min_size, max_size) for index in INDICES}
        self._used_indices = set()
        self._names = self._random.sample(AWKWARD_NAMES, 4) + [f"p{n}" for n in range(99)]
        self.parameters, self.constants, self.definitions = {}, {}, {}
        self.shapes = {"x": self._get_shape(self._choose_indices())}
        previous = "x"
        for _ in range(self._random.randint(1, 2)):
            is_recurrent = self._random.random() < 0.3
            previous = (self._define_recurrence if is_recurrent else self._define_array)(previous)
        self._output = previous
        lines = (
            f"{name}{f'[{chr(44).join(indices)}]' if indices else ''} = {term.text}"
            for name, (indices, term) in self.definitions.items()
        )
        self.text = "\n".join(lines)
        self._layer_sizes = {index: self.sizes[index] for index in sorted(self._used_indices)}
        self.loss = self._build_loss()

    def build_network(self):
        layer = cn.EquationLayer(
            self.text, parameters=self.parameters, constants=self.constants, sizes=self._layer_sizes
        )
        inputs = list(self.shapes["x"]) or {"x": []}
        return cn.Network(inputs, [layer], loss=self.loss.text, learning_rate=0.001)

    def draw_array(self, shape):
        values = [self._random.randint(-999, 999) / 1000 for _ in range(int(np.prod(shape)))]
        return np.reshape(values, shape)

    def evaluate_example(self, parameters, x, y):
        """Return the output and the loss."""
        arrays = {name: torch.tensor(value) for name, value in self.constants.items()}
        arrays |= {**parameters, "x": x, "y": y}

        @cache
        def read(name, positions):
            name = self._output if name == "a" else name
            if not all(
                p in range(1, n + 1) for p, n in zip(positions, self.shapes[name], strict=True)
            ):
                return to_scalar(0)
            if name in arrays:
                return arrays[name][tuple(int(position) - 1 for position in positions)]
            indices, term = self.definitions[name]
            return term.evaluate(read, dict(zip(indices, map(int, positions), strict=True)))

        shape = self.shapes["a"]
        entries = [read("a", p) for p in product(*(range(1, n + 1) for n in shape))]
        return torch.stack(entries).reshape(shape), self.loss.evaluate(read, {})

    def _choose_indices(self, candidates=INDICES):
        return self._random.sample(candidates, self._random.choice((0, 1, 1, 1, 2, 2, 3)))

    def _get_shape(self, indices):
        return tuple(self.sizes[index] for index in indices)

    def _declare_array(self, indices):
        name = self._names.pop(0)
        self.shapes[name] = self._get_shape(indices)
        self._used_indices.update(indices)
        return name

    def _define_array(self, operand):
        indices = self._choose_indices()
        term = self._build_term(
            indices, indices, partial(self._read_array, operand), self._max_depth
        )
        name = self._declare_array(indices)
        self.definitions[name] = indices, term
        return name

    def _define_recurrence(self, operand):
        """The state, and perhaps a second array of the same step, each with `t` on any axis."""
        names, targets = [], []
        for _ in range(self._random.randint(1, 2)):
            indices = ["t", *self._random.sample("ijk", self._random.randint(0, 2))]
            targets.append(self._random.sample(indices, len(indices)))
            names.append(self._declare_array(targets[-1]))
        shift = self._random.choice((-1, 1))
        for number, (name, indices) in enumerate(zip(names, targets, strict=True)):
            offset = shift if number == 0 or self._random.random() < 0.3 else 0
            step = targets[number - 1].index("t"), offset
            read_state = partial(self._read_array, names[number - 1], step=step)
            state = self._build_term(indices, ["t"], read_state, 1, has_state=True)
            other = self._build_term(indices, indices, partial(self._read_array, operand), 1)
            self.definitions[name] = indices, combine_terms(*self._choose(BINARY), state, other)
        return names[-1]

    def _build_loss(self):
        indices = self.definitions[self._output][0]
        self.shapes["a"] = self.shapes["y"] = self.shapes[self._output]
        a, y = (self._build_entry(name, map(self._build_plain, indices)) for name in "ay")
        difference = combine_terms(*self._choose(BINARY), a, y)
        return self._reduce_term(combine_terms(*self._choose(UNARY), difference), indices)

    def _choose(self, table):
        return self._random.choice(list(table.items()))

    def _build_term(self, scope, required, read_operand, depth, has_state=False):
        """Return a term that depends on the indices `required`, and reads the operand once."""
        build = partial(self._build_term, depth=depth - 1, has_state=has_state)
        unbound = [index for index in INDICES if index not in scope]
        normalized = [index for index in required if not (has_state and index == "t")]
        kind = self._random.choice(("unary", "binary", "reduce", "reduce", "normalize", "index"))
        if depth == 0:
            factors = read_operand(scope), self._read_parameter(scope, required)
            return combine_terms(*self._random.choice(list(BINARY.items())[:4]), *factors)
        if kind == "reduce" and unbound:
            bound = self._random.sample(unbound, min(len(unbound), self._random.choice((1, 1, 2))))
            self._used_indices.update(bound)
            body = build([*scope, *bound], [*required, *bound], read_operand)
            return self._reduce_term(body, bound)
        term = build(scope, required, read_operand)
        if kind == "normalize" and normalized:
            return self._normalize_term(term, self._random.choice(normalized))
        if kind == "index" and scope:
            return self._apply_index_values(term, *self._random.choices(scope, k=2))
        if kind == "binary":
            other = build(scope, [], partial(self._read_array, "x"))
            return combine_terms(*self._choose(BINARY), term, other)
        return combine_terms(*self._choose(UNARY), term)

    def _reduce_term(self, body, indices):
        if not indices:
            return body
        name, reduce = (
            self._choose(REDUCTIONS) if self._random.random() < 0.6 else ("sum", torch.sum)
        )

        def evaluate(read, values):
            ranges = product(*(range(1, size + 1) for size in self._get_shape(indices)))
            bindings = (values | dict(zip(indices, p, strict=True)) for p in ranges)
            return reduce(torch.stack([body.evaluate(read, binding) for binding in bindings]))

        return Term(f"{name}[{', '.join(indices)}]({body.text})", evaluate)

    def _normalize_term(self, term, index):
        template, function = self._choose(NORMALIZATIONS)

        def evaluate(read, values):
            positions = range(1, self.sizes[index] + 1)
            vector = torch.stack([term.evaluate(read, values | {index: p}) for p in positions])
            return function(vector, 0)[values[index] - 1]

        return Term(template.format(index, term.text), evaluate)

    def _apply_index_values(self, term, first, second):
        p, q = (Term(i, lambda _, values, i=i: to_scalar(values[i])) for i in (first, second))
        templates = {
            "{0} * {1} / ({2} + 1)": lambda u, p, q: u * p / (q + 1),
            "{0} * 2^(-{1})": lambda u, p, q: u * 2**-p,
            "{0} if {1} <= {2} else {0} / 3": lambda u, p, q: u if p <= q else u / 3,
            "{0} if {1} > 1 else 1/2": lambda u, p, q: u if p > 1 else to_scalar(0.5),
        }
        return combine_terms(*self._choose(templates), term, p, q)

    def _read_parameter(self, scope, required):
        """Return a product of new parameters or constants that has the indices `required`."""
        indices = self._random.sample(required, len(required))
        own, rest = indices[:3], indices[3:]
        if own and len(own) < 3 and self._random.random() < 0.15:
            own.append(self._random.choice(scope))  # Perhaps a diagonal.
        name = self._declare_array(own)
        is_constant = self.parameters and self._random.random() < 0.2
        table = self.constants if is_constant else self.parameters
        table[name] = self.draw_array(self.shapes[name])
        entry = self._build_entry(name, map(self._build_plain, own))
        if not rest:
            return entry
        return combine_terms("{0} * {1}", torch.mul, entry, self._read_parameter(scope, rest))

    def _read_array(self, name, scope, step=None):
        """`step` is a state's step axis, and the shift along it."""
        subscripts = []
        scope = [index for index in scope if not (step and index == "t")]
        for axis, size in enumerate(self.shapes[name]):
            matching = [index for index in scope if self.sizes[index] == size]
            if step and axis == step[0]:
                subscripts.append(Term(f"t + {step[1]}", lambda values: values["t"] + step[1]))
            elif matching and self._random.random() < 0.7:
                subscripts.append(self._build_plain(self._random.choice(matching)))
            elif scope and self._random.random() < 0.7:
                subscripts.append(self._build_affine(size, *self._random.choices(scope, k=2)))
            else:
                position = self._random.randint(1, size)
                subscripts.append(Term(str(position), lambda _, position=position: position))
        return self._build_entry(name, subscripts)

    def _build_plain(self, index):
        return Term(index, lambda values: values[index])

    def _build_affine(self, size, first, second):
        template, function = self._choose(AFFINE_SUBSCRIPTS)
        text = template.format(size, first, second)
        return Term(text, lambda values: function(size, values[first], values[second]))

    def _build_entry(self, name, subscripts):
        subscripts = list(subscripts)
        text = f"{name}[{', '.join(s.text for s in subscripts)}]" if subscripts else name
        return Term(text, lambda read, v: read(name, tuple(s.evaluate(v) for s in subscripts)))
