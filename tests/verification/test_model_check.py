"""The check passes correct networks and detects injected faults. Shapes are square on purpose."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support import layer_families
from support.dense_networks import NOTATIONS, create_random_network, create_seeded_network
from support.equation_check import check_equations
from support.external_tools import EXAMPLES_DIRECTORY
from sympy import Integer, S

import chalknet
from chalknet import LSTM, Attention, CheckFailed, Conv2D, Dense, MaxPool, Network
from chalknet.codegen.array_printer import ArrayPrinter
from chalknet.codegen.loop_printer import LoopPrinter
from chalknet.ir.array_nodes import CausalMaskMatrix, Gather
from chalknet.ir.equations import Equation
from chalknet.ir.functions import Call
from chalknet.ir.matrices import AxisCall, Broadcast, MatMul, ReduceSum, Slice, Transpose, get_axes
from chalknet.ir.nodes import Payload, rewrite_bottom_up
from chalknet.ir.tensors import Entry
from chalknet.model import activations
from chalknet.model.import_source import ImportSource
from chalknet.model.training.losses import RATE
from chalknet.passes.differentiation import training
from chalknet.passes.matrix_forms import forms
from chalknet.passes.textbook import closed_form
from chalknet.runtime.execution.optimizing_printer import OptimizingPrinter
from chalknet.typesetting.printers.latex import LatexPrinter
from chalknet.verification import closed_forms


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_pass_in_every_notation(seed):
    net = create_random_network(seed, max_width=7, examples=2).replace(
        weight_decay=0.1 * (seed % 3 == 0)
    )
    check = Network.check if seed in (2, 3) else check_equations
    report = check(net, NOTATIONS[seed % 8])
    assert report, report


@pytest.mark.parametrize("name", ["xor", "fitness", "perceptron", "houses"])
def test_no_false_positive_at_breakpoints_ties_or_large_inputs(name):
    report = chalknet.load(EXAMPLES_DIRECTORY / f"{name}.toml").check()
    assert report, report


@pytest.mark.parametrize(
    "formula", ["log(z)", "sqrt(z)", "z**3", "1/z", "exp(z)", "sin(30*z)", "2*z"]
)
def test_no_false_positive_for_users_formulas(formula):
    check = Network.check if formula in ("log(z)", "exp(z)") else check_equations
    report = check(chalknet.load("3-4-2", activation=formula))
    assert report, report


def test_no_false_positive_where_large_terms_cancel():
    layers = [Dense(2, "tanh", [[1e9, -1e9, 0.1], [1e-9, 3e-9, 0]]), Dense(2, "softmax")]
    net = Network(3, layers).initialized(0).with_examples([[0.1, 0.1, 1], [1e6, 3, -1e3]], [0, 1])
    assert net.check(), net.check()


def test_the_report_says_what_was_compared():
    text = repr(create_seeded_network("784-128-10", "relu,softmax").check(backward=False))
    assert "symbolically, at the sizes 3-4-2" in text
    assert "on the network's parameters and its examples, on a sample of the entries" in text
    assert "largest difference" in text
    assert "finite differences" not in text


def test_a_deep_network_is_proved_on_fewer_layers_but_run_at_full_depth():
    report = create_seeded_network("-".join(["2"] * 31)).check(backward=False)
    assert "with repeated layers cut to three" in repr(report)
    assert (
        next(c.value_count for c in report.comparisons if c.subject.startswith("net(X)")) == 30 * 4
    )


@pytest.mark.parametrize(
    ("family", "seed"),
    [("images", 0), ("images", 1), ("sequences", 0), ("sequences", 1), ("attention", 0)],
)
def test_images_and_sequences_pass(family, seed):
    notation = NOTATIONS[(seed + 3 * len(family)) % 8]
    net = layer_families.with_random_values(layer_families.FAMILIES[family](seed + 4))
    report = net.check(notation) if seed == 0 else check_equations(net, notation)
    assert report, report


def inject_fault(monkeypatch, module, name, rule):
    """Pass every equation that `module.name` returns through a rewriting rule."""
    original = getattr(module, name)

    def mutate_equation(equation):
        return equation._replace(
            value=rewrite_bottom_up(equation.value, lambda node: rule(equation, node))
        )

    def run_faulty_pass(*arguments):
        result = original(*arguments)
        return (
            mutate_equation(result)
            if isinstance(result, Equation)
            else tuple(map(mutate_equation, result))
        )

    monkeypatch.setattr(module, name, run_faulty_pass)


def drop_transpose(equation, node):
    return node.args[0] if isinstance(node, Transpose) else None


def drop_bias(equation, node):
    inner = node.args[0] if isinstance(node, Broadcast) else node
    return S.Zero if inner == 0 or (isinstance(inner, Slice) and inner.tensor.id == "b2") else None


def swap_softmax_axis(equation, node):
    return (
        AxisCall(*node.args[:2], 1 - node.args[2])
        if isinstance(node, AxisCall) and node.axes[1:]
        else None
    )


def read_previous_z(equation, node):
    if isinstance(node, Entry) and node.tensor.id == "z2" and equation.tensor.id == "a2":
        return Entry(Payload(replace(node.tensor, id="z1", layer=1)), *node.subscripts)
    return None


def swap_factors(equation, node):
    is_matrix_vector = (
        isinstance(node, MatMul) and len(get_axes(node.args[0])) == 2 and not node.axes[1:]
    )
    return MatMul(*node.args[::-1]) if is_matrix_vector else None


@pytest.mark.parametrize(
    ("fault", "notation", "tensor_id"),
    [
        (drop_transpose, "goodfellow", "z1"),
        (drop_bias, "ng", "z2"),
        (swap_softmax_axis, "ng", "a2"),
        (swap_softmax_axis, "d2l", "a2"),
        (read_previous_z, "ng", "a2"),
        (swap_factors, "ng", "z1"),
    ],
)
def test_a_fault_in_the_matrix_form_is_caught_by_both_routes(
    monkeypatch, fault, notation, tensor_id
):
    inject_fault(monkeypatch, forms, "vectorize_equation", fault)
    report = create_seeded_network("2-2-2", "tanh,softmax", examples=2).check(
        notation, backward=False
    )
    assert not report
    assert report.failures[0].failure.startswith(tensor_id + "[")
    assert {failure.max_difference is None for failure in report.failures} == {True, False}


def test_a_dropped_transpose_is_caught_in_a_large_square_network(monkeypatch):
    inject_fault(monkeypatch, forms, "vectorize_equation", drop_transpose)
    assert "z1" in chalknet.load("100-100-100").check("pytorch", backward=False).verdict


def test_a_failed_check_writes_nothing(monkeypatch, tmp_path):
    inject_fault(monkeypatch, forms, "vectorize_equation", drop_bias)
    (tmp_path / "notes.tex").write_text("old")
    with pytest.raises(CheckFailed, match=r"z2\[1, 1\] expands"):
        chalknet.load("2-2-2").write(tmp_path / "notes.tex", tmp_path / "notes.md", force=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_dropped_derivative_is_caught_by_finite_differences_alone(monkeypatch):
    def rule(equation, node):
        is_derivative = isinstance(node, Call) and node.function.antiderivative
        return S.One if is_derivative and equation.tensor.id == "dz1" else None

    inject_fault(monkeypatch, training, "derive_gradients", rule)
    failures = create_seeded_network("2-2-2").check().failures
    assert all("finite differences" in failure.reference for failure in failures)
    assert [failure.failure.partition("[")[0] for failure in failures] == ["dw1", "dx"]


def test_a_doubled_mean_is_caught(monkeypatch):
    def rule(equation, node):
        is_mean = node == chalknet.ir.axes.create_size_symbol("m") and equation.tensor.id == "dw2"
        return node**2 if is_mean else None

    inject_fault(monkeypatch, forms, "batch_equations", rule)
    report = create_seeded_network("2-2-2", examples=2).check()
    assert report.failures[0].failure.startswith("dw2[")
    assert len(report.failures) > 1


def test_a_bias_summed_over_both_axes_is_caught(monkeypatch):
    def rule(equation, node):
        if isinstance(node, ReduceSum) and node.axes and equation.tensor.id == "db1":
            return Broadcast(ReduceSum(node, Integer(0)), Integer(0), Payload(node.axes[0]))
        return None

    inject_fault(monkeypatch, forms, "vectorize_equation", rule)
    assert create_seeded_network("2-2-2", examples=2).check().failures[0].failure.startswith("db1[")


@pytest.mark.parametrize(
    ("printer", "subject"),
    [(OptimizingPrinter, "lambdified"), (LoopPrinter, "loops listing"), (ArrayPrinter, "listing")],
)
def test_a_fault_in_a_code_printer_is_caught(monkeypatch, printer, subject):
    original = printer.print_binary_operation

    def print_minus_for_plus(self, left, operator, right, precedence):
        return original(self, left, operator.replace("+", "-"), right, precedence)

    monkeypatch.setattr(printer, "print_binary_operation", print_minus_for_plus)
    assert any(
        subject in failure.subject
        for failure in create_seeded_network("2-2-2").check(backward=False).failures
    )


def test_a_kernel_with_a_small_error_is_caught():
    sigmoid = activations.sigmoid()
    (name, step), (result, last) = sigmoid.kernel
    wrong = replace(
        sigmoid, name="off", kernel=((name, step), (result, last * S(10**12 + 1) / 10**12))
    )
    assert "a1[" in Network(2, [Dense(2, wrong)]).check(backward=False).verdict


def test_a_wrong_collapse_is_caught(monkeypatch):
    monkeypatch.setattr(
        closed_forms, "distribute_matmul", lambda form: closed_form.distribute_matmul(form).args[0]
    )
    assert "collapsed" in chalknet.load("2-2-2").check(backward=False).verdict


@pytest.mark.parametrize(("error", "agrees"), [(0, True), (1e-3, False)])
def test_an_imported_network_is_compared_with_its_source(error, agrees):
    net = Network(2, [Dense(1, "identity", [[2, 3]], [1])], dtype="float32")
    source = ImportSource(
        "the original", lambda x: np.float32(x @ [[2], [3 + error]] + 1), "float32"
    )
    report = Network.from_model(net.model, source).check(backward=False)
    assert bool(report) == agrees
    assert "the predictions of the original" in repr(report)


@pytest.mark.parametrize(
    "net",
    [
        chalknet.load("2-3-1", activation="relu,softmax"),
        chalknet.load("3-3-3-3-3-3-1", activation="z^3"),
        chalknet.load("2-1").initialized(0).with_examples([1e39, 1]),
        Network(2, [Dense(1, "sqrt(z)", [[1, 1]], [-5])]),
    ],
    ids=["a softmax of one", "overflow", "past float32", "outside the domain"],
)
def test_no_false_positive_in_edge_cases(net):
    assert net.check(), net.check()


def shift_window(equation, node):
    if isinstance(node, Gather):
        first, *rest = node.gather_map.subscripts
        subscripts = (first._replace(constant=first.constant + 1), *rest)
        return Gather(node.args[0], Payload(replace(node.gather_map, subscripts=subscripts)))
    return None


def drop_mask(equation, node):
    return 0 * node if isinstance(node, CausalMaskMatrix) else None


def read_current_state(equation, node):
    if isinstance(node, Entry) and node.tensor.id == "c1" and equation.tensor.id == "dz_f1":
        return node.tensor[(equation.indices[0], *node.subscripts[1:])]
    return None


@pytest.mark.parametrize(
    ("fault", "net", "tensor_id"),
    [
        (shift_window, Network([3, 32, 32], [Conv2D(8, 3, stride=2, padding=1)]), "z1"),
        (shift_window, Network([1, 30, 30], [MaxPool(3)]), "a1"),
        (drop_mask, Network([20, 16], [Attention(4, causal=True)]), "share1"),
    ],
)
def test_a_fault_in_a_window_or_a_mask_is_caught_by_both_routes(monkeypatch, fault, net, tensor_id):
    inject_fault(monkeypatch, forms, "vectorize_equation", fault)
    report = net.check(backward=False)
    assert report.failures[0].failure.startswith(tensor_id + "[")
    assert {failure.max_difference is None for failure in report.failures} == {True, False}


def test_a_wrong_step_in_a_recurrences_gradient_is_caught(monkeypatch):
    inject_fault(monkeypatch, training, "_rewrite_as_textbook", read_current_state)
    assert "the finite difference in" in Network([10, 6], [LSTM(8)]).check().verdict


def test_an_update_that_climbs_the_gradient_is_caught(monkeypatch):
    def negate_rate(equation, node):
        return -node if isinstance(node, Entry) and node.tensor == RATE else None

    inject_fault(monkeypatch, training, "derive_updates", negate_rate)
    assert "backward: the updates" in chalknet.load("2-1").check().verdict


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [(r"^[^&]*&", "", "is malformed"), (r"\^\{\[\w\]\}", "'", "could be read back")],
    ids=["no left sides", "primes for layers"],
)
def test_unreadable_latex_is_caught(monkeypatch, pattern, replacement, message):
    render_cells = LatexPrinter.render_cells
    monkeypatch.setattr(
        LatexPrinter, "render_cells", lambda *a: re.sub(pattern, replacement, render_cells(*a))
    )
    assert message in chalknet.load("2-2-1").check(backward=False).verdict
