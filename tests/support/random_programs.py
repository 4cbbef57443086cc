"""Random valid programs, each with an evaluation in PyTorch that shares no code with chalknet.

A program is generated as plain tuples. `build_equations` translates them to the IR, and
`evaluate_in_torch` evaluates them entry by entry with Python loops.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import sympy
import torch
from hypothesis import strategies as st

from chalknet.ir.axes import Axis, Index
from chalknet.ir.equations import Equation
from chalknet.ir.selection import IndexMax
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Tensor, TensorKind
from chalknet.model.activations import hyperbolic_tangent, sigmoid, softmax

AXIS_SIZES = {"n": 2, "d": 3}
#: The axis of each index letter. Two letters on one axis allow transposes and diagonals.
INDEX_AXES = {"i": "n", "k": "n", "j": "d", "p": "d"}
FUNCTIONS = {"tanh": (hyperbolic_tangent, torch.tanh), "sigmoid": (sigmoid, torch.sigmoid)}
#: The axes of the input `x` and of the parameters.
FREE_TENSORS = {"x": "d", "A": "nd", "B": "nn", "C": "dd", "c": "n", "T": "ndd"}


class Definition(NamedTuple):
    name: str
    indices: str
    expression: tuple


@st.composite
def generate_programs(draw, operations, subscript_kinds):
    """Return up to three definitions, followed by a scalar `out` that reads all of them."""
    tensors, definitions = dict(FREE_TENSORS), []

    def generate_entry(scope, required):
        names = [name for name, axes in tensors.items() if can_index(axes, scope, required)]
        name = draw(st.sampled_from(names))
        subscripts = []
        for axis in tensors[name]:
            candidates = [letter for letter in scope if INDEX_AXES[letter] == axis]
            unused = [letter for letter in candidates if letter not in dict(subscripts)]
            kind = draw(st.sampled_from(subscript_kinds))
            if required in unused:
                subscripts.append((required, 0))
            elif kind == "constant" or not candidates:
                subscripts.append((None, draw(st.integers(1, AXIS_SIZES[axis]))))
            else:
                letter = draw(
                    st.sampled_from(candidates if kind == "repeated" else unused or candidates)
                )
                subscripts.append((letter, draw(st.sampled_from([-1, 1])) * (kind == "shifted")))
        return ("entry", name, tuple(subscripts))

    def can_index(axes, scope, required):
        if required and INDEX_AXES[required] not in axes:
            return False
        available = [INDEX_AXES[letter] for letter in scope]
        has_indices = all(axes.count(axis) <= available.count(axis) for axis in axes)
        return has_indices or "constant" in subscript_kinds

    def generate_expression(scope, required, depth):
        """Return an expression in the indices of `scope`, in which `required` is free."""
        operation = draw(st.sampled_from(["entry", *operations])) if depth else "entry"
        unbound = [letter for letter in INDEX_AXES if letter not in scope]
        if operation in ("add", "subtract", "multiply"):
            other = draw(st.sampled_from(scope))
            operands = [generate_expression(scope, index, depth - 1) for index in (required, other)]
            return (operation, *operands)
        if operation in FUNCTIONS or operation == "square":
            return (operation, generate_expression(scope, required, depth - 1))
        if operation == "softmax":
            return (operation, required, generate_expression(scope, required, depth - 1))
        if operation in ("sum", "max") and unbound:
            bound = draw(st.sampled_from(unbound))
            factors = [generate_expression(scope + bound, i, depth - 1) for i in (required, bound)]
            return (operation, bound, ("multiply", *factors))
        return generate_entry(scope, required)

    for number in range(draw(st.integers(1, 3))):
        indices = draw(st.sampled_from(["i", "j", "ij", "ik", "ji"]))
        expression = generate_expression(indices, indices[0], 3)
        definitions.append(Definition(f"v{number}", indices, expression))
        tensors[f"v{number}"] = "".join(INDEX_AXES[letter] for letter in indices)
    output = ("sum", "j", ("square", ("entry", "x", (("j", 0),))))
    for name, indices, _ in definitions:
        term = ("tanh", ("entry", name, tuple((letter, 0) for letter in indices)))
        for letter in indices:
            term = ("sum", letter, term)
        output = ("add", output, term)
    return [*definitions, Definition("out", "", output)]


def generate_values(seed):
    random = np.random.default_rng(seed)
    shapes = {name: [AXIS_SIZES[axis] for axis in axes] for name, axes in FREE_TENSORS.items()}
    return {name: random.uniform(-1, 1, shape).round(6) for name, shape in shapes.items()}


def build_equations(definitions):
    """Return the IR's equations, and its tensors by name."""
    axes = {name: Axis(name, size) for name, size in AXIS_SIZES.items()}
    indices = {letter: Index(letter, axes[axis]) for letter, axis in INDEX_AXES.items()}
    tensors = {
        name: Tensor(
            name,
            tuple(axes[axis] for axis in letters),
            TensorKind.INPUT if name == "x" else TensorKind.PARAMETER,
        )
        for name, letters in FREE_TENSORS.items()
    }

    def translate(expression):
        match expression:
            case ("entry", name, subscripts):
                return tensors[name][tuple(indices.get(i, 0) + shift for i, shift in subscripts)]
            case ("add", left, right):
                return translate(left) + translate(right)
            case ("subtract", left, right):
                return translate(left) - translate(right) * sympy.Rational(1, 3)
            case ("multiply", left, right):
                return translate(left) * translate(right)
            case ("square", operand):
                return translate(operand) ** 2
            case ("sum", letter, body):
                return IndexSum(translate(body), indices[letter])
            case ("max", letter, body):
                return IndexMax(translate(body), indices[letter])
            case ("softmax", letter, body):
                return softmax()(translate(body), along=indices[letter])
            case (name, operand):
                return FUNCTIONS[name][0]()(translate(operand))

    equations = []
    for name, letters, expression in definitions:
        subscripts = tuple(indices[letter] for letter in letters)
        tensors[name] = Tensor.from_name(name, 1, [index.axis for index in subscripts])
        equations.append(Equation(tensors[name][subscripts], translate(expression)))
    return tuple(equations), tensors


def evaluate_in_torch(definitions, values):
    """Return every tensor's value, and the gradient of `out` by each free tensor."""
    tensors = {name: torch.tensor(array, requires_grad=True) for name, array in values.items()}

    def evaluate_along(letter, body, bindings):
        positions = range(1, AXIS_SIZES[INDEX_AXES[letter]] + 1)
        return torch.stack([evaluate(body, bindings | {letter: n}) for n in positions])

    def evaluate(expression, bindings):
        match expression:
            case ("entry", name, subscripts):
                offsets = tuple(bindings.get(i, 0) + shift - 1 for i, shift in subscripts)
                pairs = zip(offsets, tensors[name].shape, strict=True)
                in_range = all(0 <= offset < size for offset, size in pairs)
                return tensors[name][offsets] if in_range else torch.zeros((), dtype=torch.float64)
            case ("add", left, right):
                return evaluate(left, bindings) + evaluate(right, bindings)
            case ("subtract", left, right):
                return evaluate(left, bindings) - evaluate(right, bindings) / 3
            case ("multiply", left, right):
                return evaluate(left, bindings) * evaluate(right, bindings)
            case ("square", operand):
                return evaluate(operand, bindings) ** 2
            case ("sum", letter, body):
                return evaluate_along(letter, body, bindings).sum()
            case ("max", letter, body):
                return evaluate_along(letter, body, bindings).max(0).values
            case ("softmax", letter, body):
                return evaluate_along(letter, body, bindings).softmax(0)[bindings[letter] - 1]
            case (name, operand):
                return FUNCTIONS[name][1](evaluate(operand, bindings))

    for name, letters, expression in definitions:
        shape = [AXIS_SIZES[INDEX_AXES[letter]] for letter in letters]
        grid = product(*(range(1, size + 1) for size in shape))
        entries = [evaluate(expression, dict(zip(letters, point, strict=True))) for point in grid]
        tensors[name] = torch.stack(entries).reshape(shape)
    tensors["out"].backward()
    gradients = {name: tensors[name].grad for name in values if tensors[name].grad is not None}
    results = {name: tensor.detach().numpy() for name, tensor in tensors.items()}
    return results, {name: gradient.numpy() for name, gradient in gradients.items()}
