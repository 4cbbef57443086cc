from dataclasses import replace

import pytest
from support.sample_equations import (
    AFFINE,
    INPUTS,
    RECURRENCE,
    a,
    b,
    create_variable,
    f,
    g,
    h,
    i,
    j,
    k,
    p,
    t,
    u,
    v,
    w,
    x,
    z,
)
from sympy import Rational

import chalknet
from chalknet import GRU, LSTM, Attention, Conv1D, Dense, Embedding, Flatten, MaxPool, Transformer
from chalknet.ir.equations import Equation
from chalknet.ir.matrices import Slice
from chalknet.ir.program import InvalidProgramError, Program
from chalknet.ir.selection import IndexMax
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Entry
from chalknet.passes.differentiation.autodiff import derive_gradients


def build_program(*equations, outputs=()):
    return Program((x, f), (w, b, g), equations, outputs)


@pytest.mark.parametrize(
    "equation",
    [
        AFFINE,
        RECURRENCE,
        Equation(v[j], x[j] * x[3] + g[j, j] + x[2 * j - 1] - IndexMax(x[p], p)),
        Equation(h[t, i], f[t, i] + h[t + 1, i]),
    ],
)
def test_a_valid_equation_is_accepted(equation):
    assert build_program(equation, outputs=(equation.tensor,)).outputs == (equation.tensor,)


@pytest.mark.parametrize(
    ("equations", "message"),
    [
        ([Equation(z[i], w[i, j])], "layer 1: the equation for z uses the index j"),
        (
            [Equation(z[i], x[i])],
            "subscript i on axis 1 of x, of size 3, but that index ranges over 2",
        ),
        ([Equation(v[j], x[4])], "subscript 4 on axis 1 of x, of size 3, which is out of range"),
        ([Equation(v[j], x[0])], "out of range"),
        ([Equation(v[j], x[Rational(3, 2)])], "out of range"),
        ([Equation(v[j], x[j**2])], "not affine"),
        ([Equation(v[j], g[j, x[j]])], "only the first axis"),
        ([Equation(z[i], Entry(w.payload, i))], "gives w 1 subscripts, but its rank is 2"),
        ([Equation(z[i], IndexSum(b[i], i))], "reduces over the index i, which is already bound"),
        ([Equation(z[1], b[1])], "left side that is not an index"),
        ([Equation(create_variable("d", INPUTS, INPUTS)[j, j], x[j])], "repeats an index"),
        ([Equation(z[i], Slice.from_tensor(b, (0,)))], "has a Slice"),
        ([Equation(2 * z[i], b[i])], "is not an entry"),
        ([AFFINE, AFFINE], "already has a value"),
        ([Equation(b[i], w[i, 1])], "already has a value"),
        ([Equation(a[i], z[i])], "reads z, which is never defined"),
        ([AFFINE, Equation(v[j], replace(z, axes=(INPUTS,))[j])], "differs from its definition"),
        ([Equation(z[i], IndexSum(z[k], k))], "reads z before it is computed"),
        ([Equation(a[i], z[i]), Equation(z[i], a[i])], "reads z before it is computed"),
        ([Equation(h[t, i], h[t, i] + h[t - 1, i])], "reads h before it is computed"),
        ([Equation(h[t, i], h[t - 2, i])], "Only the adjacent step"),
        ([Equation(h[t, i], IndexSum(h[u, i], u))], "Only the adjacent step"),
        ([Equation(h[t, i], h[t - 1, i] + h[t + 1, i])], "both directions"),
    ],
)
def test_an_invalid_program_is_rejected(equations, message):
    with pytest.raises(InvalidProgramError, match=message):
        build_program(*equations)


def test_an_undefined_output_is_rejected():
    with pytest.raises(InvalidProgramError, match="the output a is never defined"):
        build_program(AFFINE, outputs=(a,))


def test_a_wrong_subscript_count_is_rejected_at_once():
    with pytest.raises(InvalidProgramError, match="w has rank 2, but 1 subscripts"):
        w[i]


@pytest.mark.parametrize(
    ("inputs", "layers"),
    [
        ([2, 9], [Conv1D(2, 3, stride=2, padding=1), MaxPool(), Flatten(), Dense(2, "softmax")]),
        (3, [Embedding(5, 4), GRU(2), LSTM(2), Attention(causal=True)]),
        ([3, 4], [Transformer(5, heads=2)]),
    ],
)
def test_built_in_layers_and_their_gradients_are_valid_programs(inputs, layers):
    model = chalknet.Network(inputs, layers).model
    backward = derive_gradients(model.equations, list(model.parameters))
    gradients = tuple(equation.tensor for equation in backward if equation.tensor.is_parameter)
    program = Program(
        (model.input,), tuple(model.parameters), model.equations + backward, gradients
    )
    assert {tensor.base for tensor in program.outputs} == set(model.parameters)
