"""Gates follow the text, and their gradients are PyTorch's."""

import pytest
import torch

import chalknet
from chalknet.interpreter.arbitrary_precision import ValueTable
from chalknet.model.data.named_values import bind_values
from chalknet.passes import circuit as circuit_module
from chalknet.passes.circuit import build_circuit
from chalknet.verification.circuits import verify_circuit


def split_text(text, **values):
    return build_circuit(chalknet.load(text, values=values).model)


@pytest.mark.parametrize(
    ("text", "operations"),
    [
        ("f = x * x", "multiply"),
        ("f = 2 * (x + y)", "add multiply"),
        ("f = 1 / (1 + exp(-u))", "negate call add divide"),
        ("f = (2 + 3) * x", "multiply"),
        ("u = x; f = max(u, y) - u", "copy max subtract"),
        ("L = sum[i]((w[i] - 2 * y)^2)", "multiply subtract power subtract power add"),
    ],
)
def test_gates_follow_the_text(text, operations):
    assert [gate.operation for gate in split_text(text).gates] == operations.split()


def test_typed_names_are_kept_and_never_reused():
    circuit = split_text("q = x + y; f = (q + 1) * q")
    assert [circuit.names[gate.output].name for gate in circuit.gates] == ["q", "p", "f"]
    assert [len(branches) for branches in circuit.branches.values()] == [2]


def run_recurrence(w, x):
    h = torch.zeros((), dtype=torch.float64)
    for value in x:
        h = torch.tanh(w * h + value)
    return h


@pytest.mark.parametrize(
    ("text", "values", "function"),
    [
        (
            "f = (x + sigmoid(y)) / (sigmoid(x) + (x + y)^2)",
            {"x": 3, "y": -4},
            lambda x, y: (x + y.sigmoid()) / (x.sigmoid() + (x + y) ** 2),
        ),
        (
            "f = min(x * x, y) + abs(x)^y + (log(y) if y > 0 else y)",
            {"x": -1.5, "y": 2},
            lambda x, y: torch.minimum(x * x, y) + x.abs() ** y + y.log(),
        ),
        (
            "s[i] = sum[j](W[i, j] * x[j]); p[i] = softmax[i](s[i]); L = mean[i](s[i]) - log(p[1])",
            {"W": [[1, 0.5], [0, 2]], "x": [1, 2]},
            lambda W, x: (W @ x).mean() - (W @ x).log_softmax(0)[0],
        ),
        (
            "h[t] = tanh(w * h[t - 1] + x[t]); L = h[3]",
            {"w": 0.5, "x": [1, -1, 0.25]},
            run_recurrence,
        ),
        (
            "c[k] = concat[k](u[k], v[k]); L = max[k](c[k]) * logsumexp[k](c[k])",
            {"u": [1, 3], "v": [3]},
            lambda u, v: torch.cat([u, v]).max(0).values * torch.cat([u, v]).logsumexp(0),
        ),
        (
            "f = x * stop_gradient(x * y) + y",
            {"x": 2, "y": 3},
            lambda x, y: x * (x * y).detach() + y,
        ),
    ],
)
def test_both_passes_match_pytorch(text, values, function):
    circuit = split_text(text, **values)
    model = circuit.model
    table = ValueTable(bind_values(model.input_tensors, model.examples[0].x))
    table.evaluate_equations((*circuit.forward, *circuit.backward))
    tensors = {
        k: torch.tensor(v, dtype=torch.float64, requires_grad=True) for k, v in values.items()
    }
    result = function(**tensors)
    result.backward()
    assert float(table[circuit.output]) == pytest.approx(result.item())
    assert len(circuit.inputs) == sum(tensor.numel() for tensor in tensors.values())
    for wire in circuit.inputs:
        expected = tensors[wire.tensor.symbol].grad[wire.offsets].item()
        assert float(table[circuit.gradients[wire]]) == pytest.approx(expected)
    assert not any(comparison.failure for comparison in verify_circuit(model, backward=True))


def test_the_check_finds_a_wrong_local_derivative(monkeypatch):
    monkeypatch.setattr(
        circuit_module, "_differentiate_gate", lambda gate: ((wire, wire) for wire in gate.wires)
    )
    assert "finite difference" in chalknet.load("f = x * y").check().verdict


def test_the_check_finds_a_wrong_gate():
    net = chalknet.load("f = x * y")
    circuit = build_circuit(net.model)
    circuit.forward = tuple(e._replace(value=-e.value) for e in circuit.forward)
    assert "the gates give" in net.check().verdict
