"""`.sympy` is stock SymPy: it substitutes, differentiates and lambdifies to the right numbers."""

import numpy as np
import pytest
import sympy
from support import layer_families, torch_oracle
from support.dense_networks import (
    NONSMOOTH_ACTIVATIONS,
    NOTATIONS,
    SMOOTH_ACTIVATIONS,
    create_random_network,
)

import chalknet
from chalknet import ChalknetError, Dense, Network

LAYERED_NETWORKS = {
    "rnn": Network([3, 1], [chalknet.RNN(2)]),
    "gru": Network([2, 1], [chalknet.GRU(1), chalknet.LastStep()]),
    "lstm": Network([2, 1], [chalknet.LSTM(1), chalknet.Flatten(), chalknet.Dense(1)]),
    "pooling": Network([1, 3], [chalknet.Conv1D(1, 2), chalknet.MaxPool(2)]),
}


def name_entries(name, array):
    indices = np.ndindex(array.shape)
    return {"_".join([name, *(str(n + 1) for n in index)]): array[index] for index in indices}


def collect_symbol_values(net, x):
    values = name_entries("x", np.asarray(x))
    for label, array in net.parameters.items():
        values |= name_entries(label.replace("W", "w"), array)
    return values


def evaluate_with_lambdify(equations, values):
    for equation in equations:
        symbols = sorted(equation.rhs.free_symbols, key=str)
        result = sympy.lambdify(symbols, equation.rhs)(*(values[s.name] for s in symbols))
        targets = equation.lhs if equation.lhs.is_Matrix else [equation.lhs]
        values |= {str(t): float(v) for t, v in zip(targets, np.ravel(result), strict=True)}
    return values


def substitute_in_order(equations, values):
    """Raise KeyError if an equation reads a symbol that no earlier equation defines."""
    for equation in equations:
        sides = [list(side) if side.is_Matrix else [side] for side in equation.args]
        for target, value in zip(*sides, strict=True):
            numbers = {symbol: sympy.Float(values[symbol.name]) for symbol in value.free_symbols}
            values[str(target)] = float(value.xreplace(numbers))


@pytest.mark.parametrize("seed", range(8))
def test_every_explicit_form_lambdifies_to_pytorchs_output(seed):
    net = create_random_network(
        seed, SMOOTH_ACTIVATIONS + NONSMOOTH_ACTIVATIONS, max_width=3, max_depth=2
    )
    x = net.model.examples[0].x.floats + 0.01
    forward = net.forward()
    expected = torch_oracle.compute_output(net, x)
    for form in (forward.neurons, forward.stacked, forward.matrices, forward.closed_form):
        values = evaluate_with_lambdify(
            form(notation=NOTATIONS[seed]).sympy, collect_symbol_values(net, x)
        )
        actual = [values[f"a{len(net.layers)}_{i + 1}"] for i in range(len(expected))]
        np.testing.assert_allclose(actual, expected, 1e-12, 1e-14)


def test_closed_form_differentiates_to_pytorchs_gradient():
    net = Network(2, [Dense(2, "relu", [[1, 0.5], [-1, 0]], [0.1, 0]), Dense(1)]).initialized(0)
    x = [0.9, -0.8]
    (closed_form,) = net.forward().closed_form().sympy
    loss = (closed_form.rhs - 1) ** 2 / 2
    values = {symbol: collect_symbol_values(net, x)[symbol.name] for symbol in loss.free_symbols}
    expected = torch_oracle.compute_gradients(net, [x], [[1]])[1]
    assert abs(expected["W1"]).max() > 0
    for i, j in np.ndindex(2, 2):
        derivative = loss.diff(sympy.Symbol(f"w1_{i + 1}_{j + 1}", real=True)).subs(values)
        assert float(derivative) == pytest.approx(expected["W1"][i, j], abs=1e-14)


def test_symbols_are_real_identifiers_and_matrices_are_explicit():
    equations = chalknet.load("11-2").forward().batched(3).matrices(notation="d2l").sympy
    assert isinstance(equations, tuple)
    assert isinstance(equations[0].rhs, sympy.ImmutableMatrix) and equations[0].rhs.shape == (3, 2)
    assert all(s.is_real and s.name.isidentifier() for e in equations for s in e.free_symbols)


def test_symbolic_sizes_give_index_equations_that_read_arrays():
    n = sympy.Symbol("n")
    z, a = Network(n, [Dense("h", "tanh")]).forward().matrices().sympy
    symbols = {str(s): s for s in z.rhs.free_symbols if isinstance(s, sympy.Symbol)}
    function = sympy.lambdify([symbols[name] for name in ("w1", "x", "b1", "n", "i")], z.rhs)
    assert function(np.array([[1, 2, 3], [4, 5, 6]]), [1, 10, 100], [0.5, 0.25], 3, 1) == 654.25
    assert a.rhs == sympy.tanh(z.lhs)


def test_general_rule_has_a_symbol_for_the_layer():
    (rule,) = chalknet.load("2-3-1").forward().layer("k").general().sympy
    assert str(rule.lhs) == "a_k[i]"
    assert str(next(iter(rule.atoms(sympy.Sum)))) == "Sum(a_km1[j]*w_k[i, j], (j, 0, n_km1 - 1))"


def test_with_values_substitutes_exact_numbers():
    (z, _) = (
        Network(2, [Dense(1, weights=[[0.1, "1/3"]], bias=False)])
        .forward()
        .with_values()
        .neurons()
        .sympy
    )
    assert str(z.rhs) == "x_1/10 + x_2/3"


def test_backward_pass_evaluates_to_pytorchs_gradient():
    net = chalknet.load("2-3-2", activation="tanh,softmax").initialized(0)
    x = [0.5, -1]
    values = evaluate_with_lambdify(
        net.forward().matrices().sympy, collect_symbol_values(net, x) | {"y_1": 0, "y_2": 1}
    )
    values = evaluate_with_lambdify(net.backward().matrices().sympy, values)
    loss, gradients = torch_oracle.compute_gradients(net, [x], [[0, 1]])
    assert (values["loss"], values["dw1_3_2"]) == pytest.approx((loss, gradients["W1"][2, 1]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: chalknet.load("-".join("2" * 51)).forward().closed_form(), "layer-by-layer"),
        (lambda: chalknet.load("10-1000-1000-4").forward().neurons(full=True).latex(), "--full"),
        (lambda: chalknet.load("2-1").forward().layer(2), "has 1 layer"),
        (lambda: chalknet.load("2-1").forward().neurons(notaton="ng"), "Did you mean 'notation'"),
    ],
)
def test_invalid_request_is_rejected(call, message):
    with pytest.raises(ChalknetError, match=message):
        call()


@pytest.mark.parametrize("name", LAYERED_NETWORKS)
@pytest.mark.parametrize(("form", "is_batch"), [("neurons", True), ("matrices", False)])
def test_equations_are_in_evaluation_order(name, form, is_batch):
    net = LAYERED_NETWORKS[name].initialized(0)
    x, y = layer_families.generate_data(net, 2 if is_batch else 1)
    _, loss, gradients = layer_families.compute_torch_results(net, x, y)
    if not is_batch:
        x, y = x[0], y[0]
    values = collect_symbol_values(net, x) | name_entries("y", y)
    for network_pass in (net.forward(), net.backward()):
        network_pass = network_pass.batched(2) if is_batch else network_pass
        substitute_in_order(getattr(network_pass, form)().sympy, values)
    assert values["cost" if is_batch else "loss"] == pytest.approx(loss)
    for label, array in gradients.items():
        for symbol, expected in name_entries("d" + label.replace("W", "w"), array).items():
            assert values[symbol] == pytest.approx(expected, abs=1e-12), symbol


def test_dot_products_print_a_row_of_weights_per_neuron():
    forward = chalknet.load("2-1").forward()
    for network_pass in (forward, forward.batched(2)):
        formulas = network_pass.dot_products()
        assert r"\bigl(w^{[1]}_{i}\bigr)^{\top} x" in formulas.latex()
        assert formulas.sympy == network_pass.neurons().sympy


def test_general_rule_has_a_case_for_each_residual_connection():
    layers = [Dense(2), chalknet.Residual(), Dense(3), Dense(2), chalknet.Residual(2)]
    net = Network(2, layers)
    general = net.forward().general()
    dense, *residuals = general.sympy
    assert dense == Network(2, [Dense(2)]).forward().general().sympy[0]
    # Layer 2 adds the outputs of layers 0 and 1, and layer 5 those of layers 2 and 4.
    assert [str(rule.rhs) for rule in residuals] == ["a_lm1[i] + a_lm2[i]", "a_lm1[i] + a_lm3[i]"]
    for label in ("dense layer", "around one layer", "around 2 layers"):
        assert label in general.latex()
    with pytest.raises(ChalknetError, match=r"general backward rule .* layer 2 \(residual\)"):
        net.backward().general()
